//! Writing CSV: any records, and the rows of a snapshot.

use std::io;
use std::sync::Arc;

use indexmap::IndexSet;
use pmuscope_events::printable;
use pmuscope_snapshot::{Row, Snapshot, Subject, Sum};

/// The columns that come before the events and the metrics.
const SESSION_FIELDS: &[&str] = &["thread", "node", "calls", "packets", "idle_calls", "coverage"];
const STAT_FIELDS: &[&str] =
    &["elapsed", "seconds", "instance", "socket", "cpu", "thread", "tid", "packets", "coverage"];
const RECEIVE_PATH_FIELDS: &[&str] = &["elapsed", "seconds", "node", "packets"];
/// The last columns, where a plug-in has added to some node.
const PLUGIN_FIELDS: [&str; 3] = ["dropped", "depth", "device"];
/// The last columns, where `stat` has a row for each core, die or NUMA node.
const PLACE_FIELDS: [&str; 3] = ["die", "core", "numa_node"];

/// The columns for the rows of a snapshot, and of any later snapshots of the same run.
pub(crate) struct CsvColumns {
    leading: &'static [&'static str],
    events: IndexSet<Arc<str>>,
    metrics: IndexSet<Arc<str>>,
    trailing: Vec<&'static str>,
}

impl CsvColumns {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let (leading, trailing): (_, &[&str]) = if snapshot.stat.is_some() {
            (STAT_FIELDS, &[])
        } else if snapshot.xdp.is_some() {
            (RECEIVE_PATH_FIELDS, &["error"])
        } else if snapshot.nodes().any(|row| row.histogram.is_some()) {
            (SESSION_FIELDS, &["histogram", "p50", "p99", "max", "off_cpu"])
        } else {
            (SESSION_FIELDS, &["off_cpu"])
        };
        let mut trailing = trailing.to_vec();
        if snapshot.nodes().any(|row| row.dropped.is_some() || row.depth.is_some() || row.device.is_some()) {
            trailing.extend(PLUGIN_FIELDS);
        }
        if snapshot.rows.iter().any(|row| matches!(row.subject, Subject::Sum(Sum::Within(..)))) {
            trailing.extend(PLACE_FIELDS);
        }
        let events = rows(snapshot).flat_map(|row| row.counts.events.keys()).map(|key| key.name.clone()).collect();
        let metrics = rows(snapshot).flat_map(|row| row.metrics.keys()).map(|key| key.name.clone()).collect();
        Self { leading, events, metrics, trailing }
    }

    pub(crate) fn header(&self) -> Vec<String> {
        let names = self.events.iter().chain(&self.metrics).map(AsRef::as_ref);
        self.leading.iter().copied().chain(names).chain(self.trailing.iter().copied()).map(text).collect()
    }

    pub(crate) fn records(&self, snapshot: &Snapshot) -> impl Iterator<Item = Vec<String>> {
        rows(snapshot).map(move |row| {
            let mut record = Vec::from_iter(self.leading.iter().map(|name| field(name, row, snapshot)));
            record.extend(self.events.iter().map(|name| number(row.counts.events.number(name))));
            record.extend(self.metrics.iter().map(|name| number(row.metrics.number(name))));
            record.extend(self.trailing.iter().map(|name| field(name, row, snapshot)));
            record
        })
    }
}

/// The rows that get a record. Those of a session's whole threads do not, so that its columns can be added up.
fn rows(snapshot: &Snapshot) -> impl Iterator<Item = &Row> {
    snapshot.rows.iter().filter(|row| snapshot.stat.is_some() || row.subject.node().is_some())
}

/// A row's entry in a column that is neither an event nor a metric.
fn field(name: &str, row: &Row, snapshot: &Snapshot) -> String {
    let Row { subject, counts, histogram, .. } = row;
    match (name, &snapshot.stat, histogram) {
        ("elapsed", ..) => format!("{:.6}", snapshot.elapsed().unwrap_or(snapshot.seconds)),
        ("seconds", ..) => format!("{:.6}", snapshot.seconds),
        ("instance", ..) => text(subject.instance().unwrap_or_default()),
        ("socket", ..) => number(subject.socket()),
        ("die", ..) => number(subject.place().die),
        ("core", ..) => number(subject.place().core),
        ("numa_node", ..) => number(subject.place().numa_node),
        ("cpu", ..) => number(subject.cpu()),
        ("thread", ..) => text(subject.thread_name().unwrap_or_default()),
        ("tid", ..) => number(subject.thread().map(|thread| thread.tid)),
        ("node", ..) => text(row.node()),
        ("calls", ..) => counts.calls.to_string(),
        ("packets", None, _) => counts.packets.to_string(),
        ("packets", Some(_), _) => number(row.interface_packets),
        ("idle_calls", ..) => row.idle_calls().to_string(),
        ("coverage", ..) => number(counts.events.coverage()),
        ("histogram", _, Some(histogram)) => text(&histogram.event),
        ("p50", _, Some(histogram)) => histogram.p50.to_string(),
        ("p99", _, Some(histogram)) => histogram.p99.to_string(),
        ("max", _, Some(histogram)) => histogram.max.to_string(),
        ("off_cpu", ..) => number(counts.off_cpu_ticks()),
        ("error", ..) => number(row.sampled.as_ref().and_then(|sampled| sampled.error)),
        ("dropped", ..) => number(row.dropped),
        ("depth", ..) => number(row.depth),
        ("device", ..) => text(row.device.as_deref().unwrap_or_default()),
        _ => String::new(),
    }
}

/// Joins records with a separator. Every name in them must have been through [`text`].
pub(crate) fn encode(records: impl IntoIterator<Item = Vec<String>>, separator: u8) -> io::Result<Vec<u8>> {
    let mut writer = ::csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    for record in records {
        writer.write_record(record)?;
    }
    writer.into_inner().map_err(::csv::IntoInnerError::into_error)
}

/// A name as a field that is only text, both to a terminal and to a spreadsheet.
pub(crate) fn text(name: &str) -> String {
    let guarded = |part: &str| {
        let is_formula = part.starts_with(['\t', '\r']) || part.trim_start().starts_with(['=', '+', '-', '@']);
        format!("{}{}", if is_formula { "'" } else { "" }, printable(part))
    };
    // In some locales a spreadsheet ends a cell at a semicolon.
    name.split(';').map(guarded).collect::<Vec<_>>().join(";")
}

/// A number as a field, which is empty if the number is absent.
pub(crate) fn number(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}
