//! The columns that a table can have, and what each shows of a row. `show`, `stat` and `top` choose among them.

use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_events::{Formula, printable};

use crate::bottleneck::{Bottleneck, Hints};
use crate::count::Count;
use crate::formulas::NOT_ON_THIS_CPU;
use crate::row::{Counts, Row};
use crate::snapshot::{Snapshot, Stat};
use crate::text::{ABSENT, decimal, percent, short};
use crate::value::{Key, Value};

#[derive(Clone, Debug)]
pub enum Column<'a> {
    Total(Tally),
    /// A tally per second, over so many seconds if that is known.
    Rate(Tally, Option<f64>),
    /// The entries that were waiting in a node's queue.
    Depth,
    Device,
    /// The mean size of a burst.
    PacketsPerCall,
    /// An event per packet, and whether the column follows that event's total, whose title then names the event.
    PerPacket(Arc<str>, bool),
    Metric(Key),
    /// How far a cost per packet that comes from samples may be off.
    Error,
    /// The median of an event per call.
    Median(Arc<str>),
    /// The 99th percentile of an event per call.
    Percentile99(Arc<str>),
    /// The most of an event in one call.
    Maximum(Arc<str>),
    /// An event as a share of this total.
    Share(&'a str, f64),
    /// The time off the CPU, for a clock with so many ticks a second.
    OffCpu(f64),
    /// The least share of the calls that any event was measured in.
    Coverage,
    /// The share that holds the row back, by these hints.
    Bottleneck(&'a Hints),
}

/// A number that adds up over time.
#[derive(Clone, Debug)]
pub enum Tally {
    Calls,
    Packets,
    Dropped,
    Event(Key),
}

/// One row's entry in a column.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    /// The number to sort by, unless it is absent.
    pub value: Option<f64>,
    pub text: String,
}

impl Column<'_> {
    /// The columns that follow from a session's plan: each metric, then the total and the count per packet of each event
    /// that no metric uses, and then the histogram.
    pub fn of_plan(snapshot: &Snapshot) -> Vec<Self> {
        let mut columns = Vec::new();
        let Some(first) = snapshot.nodes().next() else { return columns };
        for key in first.metrics.keys() {
            let is_measurable =
                |row: &Row| row.metrics.get(&key.name).and_then(Value::problem) != Some(&NOT_ON_THIS_CPU);
            if snapshot.nodes().any(is_measurable) {
                columns.push(Self::Metric(key.clone()));
            }
        }
        if first.sampled.is_some() {
            columns.push(Self::Error);
            return columns;
        }
        let of_core_types = snapshot.formulas_by_instance.values().flat_map(|formulas| formulas.values().flatten());
        let texts = snapshot.formulas.iter().map(|(_, text)| text).chain(of_core_types);
        let formulas: Vec<Formula> = texts.filter_map(|text| text.clone().try_into().ok()).collect();
        for key in first.counts.events.keys() {
            if formulas.iter().flat_map(Formula::names).any(|name| *name == *key.name) {
                continue;
            }
            // A bundle has the clock for each node's share of the time, and not for its total.
            let has_total = formulas.is_empty() || snapshot.clock.as_ref() != Some(&key.name);
            if has_total {
                columns.push(Self::Total(Tally::Event(key.clone())));
            }
            columns.push(Self::PerPacket(Arc::clone(&key.name), has_total));
        }
        if let Some(histogram) = snapshot.nodes().find_map(|row| row.histogram.as_ref()) {
            columns
                .extend([Self::Median, Self::Percentile99, Self::Maximum].map(|of| of(Arc::clone(&histogram.event))));
        }
        columns
    }

    /// The columns for what plug-ins have added to some of these rows.
    pub fn of_plugins(rows: &[&Row]) -> Vec<Self> {
        let mut columns = Vec::new();
        if rows.iter().any(|row| row.dropped.is_some()) {
            columns.push(Self::Total(Tally::Dropped));
        }
        if rows.iter().any(|row| row.depth.is_some()) {
            columns.push(Self::Depth);
        }
        columns
    }

    /// The columns for the rows of a `stat`, which differ in what they have: every metric, and then every event.
    pub(crate) fn of_stat(rows: &[Row]) -> Vec<Self> {
        let (mut metrics, mut events) = (IndexMap::new(), IndexMap::new());
        for row in rows {
            for (key, _) in row.metrics.entries().filter(|(_, value)| Stat::could_have(value)) {
                metrics.insert(&key.name, Self::Metric(key.clone()));
            }
            for key in row.counts.events.keys() {
                events.insert(&key.name, Self::Total(Tally::Event(key.clone())));
            }
        }
        metrics.into_values().chain(events.into_values()).collect()
    }

    pub fn title(&self) -> String {
        printable(&match self {
            Self::Total(Tally::Calls) => "calls".to_owned(),
            Self::Total(Tally::Packets) => "packets".to_owned(),
            Self::Total(Tally::Dropped) => "dropped".to_owned(),
            Self::Total(Tally::Event(key)) | Self::Metric(key) => with_unit(key),
            Self::Rate(Tally::Calls, _) => "calls/s".to_owned(),
            Self::Rate(Tally::Packets, _) => "pkt/s".to_owned(),
            Self::Rate(Tally::Dropped, _) => "drop/s".to_owned(),
            Self::Rate(Tally::Event(key), _) => format!("{}/s", key.name),
            Self::Depth => "depth".to_owned(),
            Self::Device => "device".to_owned(),
            Self::PacketsPerCall => "pkt/call".to_owned(),
            Self::PerPacket(_, true) => "/pkt".to_owned(),
            Self::PerPacket(event, false) => format!("{event}/pkt"),
            Self::Error => "error".to_owned(),
            Self::Median(event) => format!("{event}/call p50"),
            Self::Percentile99(_) => "p99".to_owned(),
            Self::Maximum(_) => "max".to_owned(),
            Self::Share(event, _) => format!("{event}%"),
            Self::OffCpu(_) => "off_cpu (ms)".to_owned(),
            Self::Coverage => "measured".to_owned(),
            Self::Bottleneck(_) => "bottleneck".to_owned(),
        })
    }

    /// The entry for a row, given either its own counts or those of its empty polls.
    ///
    /// An event or a metric that the row's subject does not have is blank, and any other missing value is absent.
    pub fn cell(&self, row: &Row, counts: &Counts) -> Cell {
        self.known_cell(row, counts).unwrap_or_else(|| match self {
            Self::Total(_) | Self::Rate(Tally::Dropped, _) | Self::Depth | Self::Device | Self::Metric(_) => {
                Cell::default()
            }
            _ => Cell { value: None, text: ABSENT.to_owned() },
        })
    }

    fn known_cell(&self, row: &Row, counts: &Counts) -> Option<Cell> {
        let ratio = |value: &Value<Count>, divisor: f64| value.map(|count| count.float() / divisor);
        let histogram = |event: &Arc<str>| row.histogram.as_ref().filter(|histogram| histogram.event == *event);
        let whole = |mark: &str, number: u64| Cell { value: Some(number as f64), text: format!("{mark}{number}") };
        Some(match self {
            Self::Total(tally) => {
                let total = tally.of(row, counts)?;
                Cell { value: total.get().map(Count::float), text: total.show(Count::rounded) }
            }
            Self::Rate(tally, seconds) => Cell::new(&ratio(&tally.of(row, counts)?, (*seconds)?), short),
            Self::Depth => whole("", row.depth?),
            Self::Device => Cell { value: None, text: printable(row.device.as_ref()?) },
            Self::PacketsPerCall if counts.calls > 0 => {
                Cell::new(&Value::Exact(counts.packets as f64 / counts.calls as f64), |packets| format!("{packets:.1}"))
            }
            Self::PerPacket(event, _) if counts.packets > 0 => {
                Cell::new(&ratio(counts.events.get(event)?, counts.packets as f64), decimal)
            }
            Self::Share(event, total) if *total > 0.0 => Cell::new(&ratio(counts.events.get(event)?, *total), percent),
            Self::PacketsPerCall | Self::PerPacket(..) | Self::Share(..) => return None,
            Self::Metric(key) => Cell::new(row.metrics.get(&key.name)?, decimal),
            Self::Error if counts.packets > 0 => {
                let error = row.sampled.as_ref()?.error? / counts.packets as f64;
                Cell { value: Some(error), text: format!("±{}", decimal(error)) }
            }
            Self::Error => return None,
            Self::Median(event) => whole("~", histogram(event)?.p50),
            Self::Percentile99(event) => whole("~", histogram(event)?.p99),
            Self::Maximum(event) => {
                whole(if counts.events.get(event)?.is_exact() { "" } else { "~" }, histogram(event)?.max)
            }
            Self::OffCpu(ticks_per_second) => {
                Cell::new(&counts.off_cpu.as_ref()?.map(|ticks| ticks as f64 * 1e3 / ticks_per_second), decimal)
            }
            Self::Coverage => Cell::new(&Value::Exact(counts.events.coverage()?), percent),
            Self::Bottleneck(hints) => {
                Cell { value: None, text: Bottleneck::find(String::new(), hints, &row.metrics)?.title() }
            }
        })
    }
}

impl Tally {
    fn of(&self, row: &Row, counts: &Counts) -> Option<Value<Count>> {
        match self {
            Self::Calls => Some(Value::Exact(Count::Whole(counts.calls))),
            Self::Packets => Some(Value::Exact(Count::Whole(counts.packets))),
            Self::Dropped => Some(Value::Exact(Count::Whole(row.dropped?))),
            Self::Event(key) => counts.events.get(&key.name).cloned(),
        }
    }
}

impl Cell {
    fn new(value: &Value<f64>, format: impl Fn(f64) -> String) -> Self {
        Self { value: value.get(), text: value.show(format) }
    }
}

/// The name of an event or a metric, followed by its unit unless the name says that.
fn with_unit(key: &Key) -> String {
    let (name, unit) = (key.name.replace("_per_packet", "/pkt"), key.unit.as_deref().unwrap_or(""));
    if unit.is_empty() || name.split(['_', '/']).any(|word| word == unit) { name } else { format!("{name} ({unit})") }
}
