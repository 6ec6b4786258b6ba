//! The commands that only read. Each makes just the rows of its page, so that it frees too little to unmap anything.

use pmuscope_events::{Bundle, MAX_EVENTS};
use pmuscope_segment::{Contents, Position};
use pmuscope_snapshot::{Count, Key, Row, Thread, ThreadId, Value, Values};
use serde::Serialize;

use super::dict::Dict;
use super::page::{Reply, ReplyPage};

/// A row is one item if it can be. With more values than this it may not fit a reply, and goes on in further items.
const VALUES_PER_ITEM: usize = MAX_EVENTS + 4;
/// A position among the rows is the probe's number, the node's position and the row's part.
const PART_BITS: u32 = 10;
const NODE_BITS: u32 = Position::COUNT.next_power_of_two().ilog2();

/// One value of a row, and the list that it is in.
enum RowValue<'a> {
    Count(&'static str, &'a str, &'a Value<Count>),
    Metric(&'a Key, &'a Value<f64>),
}

pub(super) fn info(contents: &Contents<'_>, page: &mut ReplyPage<'_, '_>) -> Reply {
    let session = &contents.description;
    page.dict.put("app", &session.app);
    page.dict.put("pid", session.pid);
    page.dict.put("session", &session.session);
    page.dict.put("bundle", &session.bundle);
    page.dict.put("counting", session.counting);
    page.dict.put("threads", contents.thread_count());
    page.dict.put("missing_threads", contents.missing_threads());
    page.dict.put("nodes", contents.node_count());
    page.dict.put("ticks_per_second", session.host.ticks_per_second);
    page.dict.put("control_cpus", session.control.as_ref().map(|control| &control.cpus));
    page.dict.put("events", &session.events);

    // The labels and the notes can both be long, and a reply has one cursor, so they share a list.
    let (labels, notes) = (session.labels.iter().map(Ok), contents.notes()?);
    let details = labels.chain(notes.iter().map(Err));
    page.list_of("details", details, |item, detail| match detail {
        Ok((name, value)) => {
            item.put("label", name);
            item.put("value", value);
        }
        Err(note) => {
            item.problem("note", &note.problem);
            item.put("absent", &note.absent);
        }
    })
}

pub(super) fn bundles(_: &Contents<'_>, page: &mut ReplyPage<'_, '_>) -> Reply {
    let bundles = Bundle::names().into_iter().filter_map(|name| Bundle::load(&name).ok());
    page.list_of("bundles", bundles, |item, bundle| {
        item.put("name", bundle.name.unwrap_or_default());
        item.put("summary", &bundle.summary);
    })
}

pub(super) fn nodes(contents: &Contents<'_>, page: &mut ReplyPage<'_, '_>) -> Reply {
    let names = contents.positions().take(contents.node_count()).map(|position| contents.node_name(position));
    // The place of a node that has been retired has no name.
    let names = names.filter(|name| !name.is_empty());
    page.list_of("nodes", names, |item, name| item.put("name", &name))
}

pub(super) fn threads(contents: &Contents<'_>, page: &mut ReplyPage<'_, '_>) -> Reply {
    say_if_threads_are_missing(contents, page.dict);
    page.list("threads", |page| {
        for thread in contents.threads(page.first >> (NODE_BITS + PART_BITS)) {
            let thread = thread?;
            let (summary, row) = (thread.summary(), thread.thread_row());
            let events =
                row.iter().flat_map(|row| row.counts.events.iter()).map(|(key, n)| RowValue::Count("events", key, n));
            let metrics = row.iter().flat_map(|row| metrics(&row.metrics));
            let head = |item: &mut Dict<'_>| thread_head(item, &summary, row.as_ref());
            if !add_row(page, (thread.id.probe, Position(0)), head, &events.chain(metrics).collect::<Vec<_>>()) {
                break;
            }
        }
        Ok(())
    })
}

pub(super) fn stats(contents: &Contents<'_>, page: &mut ReplyPage<'_, '_>) -> Reply {
    let first_probe = page.first >> (NODE_BITS + PART_BITS);
    let first_node = (page.first >> PART_BITS) % (1 << NODE_BITS);
    say_if_threads_are_missing(contents, page.dict);
    page.list("rows", |page| {
        for thread in contents.threads(first_probe) {
            let thread = thread?;
            let start = Position(if thread.id.probe == first_probe { first_node as usize } else { 0 });
            for (position, row) in thread.rows(start) {
                let lists = ["events", "idle_events"].into_iter().zip(row.all_counts());
                let counts = lists
                    .flat_map(|(list, counts)| counts.events.iter().map(move |(k, n)| RowValue::Count(list, k, n)));
                let entries: Vec<_> = counts.chain(metrics(&row.metrics)).collect();
                let head = |item: &mut Dict<'_>| node_head(item, &thread.id, &row);
                if !add_row(page, (thread.id.probe, position), head, &entries) {
                    return Ok(());
                }
            }
        }
        Ok(())
    })
}

/// A client adds the rows up itself, so each page tells it what its sums will lack.
fn say_if_threads_are_missing(contents: &Contents<'_>, reply: &mut Dict<'_>) {
    if contents.missing_threads() > 0 {
        reply.put("missing_threads", contents.missing_threads());
    }
}

fn thread_head(item: &mut Dict<'_>, thread: &Thread, row: Option<&Row>) {
    item.put("thread", &thread.thread);
    item.put("tid", thread.tid);
    item.put("read", &thread.read);
    item.put("sample", thread.sample);
    if let Some(budget) = thread.budget {
        item.put("budget_percent", budget.percent);
        item.put("overhead_percent", budget.overhead_percent);
        item.put("unsampled_percent", budget.unsampled_percent);
    }
    if let Some(row) = row {
        if let Some(headroom) = &row.headroom {
            item.dict("load", |dict| write_value(dict, &headroom.load));
            item.put("capacity", headroom.capacity.packets_per_second);
        }
        put_value(item, "busy", &row.busy);
        put_value(item, "off_cpu", &row.counts.off_cpu);
    }
}

/// The numbers of a node's row that are no event's, by the names that telemetry and plug-ins get.
pub fn plain_counts(row: &Row) -> impl Iterator<Item = (&'static str, u64)> {
    let always = [("calls", row.counts.calls), ("packets", row.counts.packets), ("idle_calls", row.idle_calls())];
    let extras = [("dropped", row.dropped), ("depth", row.depth)];
    always.into_iter().chain(extras.into_iter().filter_map(|(name, count)| Some((name, count?))))
}

fn node_head(item: &mut Dict<'_>, thread: &ThreadId, row: &Row) {
    item.put("thread", &thread.name);
    item.put("tid", thread.tid);
    item.put("instance", &thread.core_type);
    item.put("node", row.node());
    for (name, count) in plain_counts(row) {
        item.put(name, count);
    }
    put_value(item, "off_cpu", &row.counts.off_cpu);
    if let Some(idle) = &row.idle {
        put_value(item, "idle_off_cpu", &idle.off_cpu);
    }
    if let Some(histogram) = &row.histogram {
        item.dict("histogram", |tail| {
            tail.put("event", &histogram.event);
            tail.put("calls", histogram.calls);
            tail.put("p50", histogram.p50);
            tail.put("p99", histogram.p99);
            tail.put("max", histogram.max);
        });
    }
}

/// Adds the parts of a row, and says whether there is room for more. Only the first part has the head.
fn add_row(
    page: &mut ReplyPage<'_, '_>,
    (probe, node): (u32, Position),
    head: impl Fn(&mut Dict<'_>),
    entries: &[RowValue<'_>],
) -> bool {
    let row = (probe << NODE_BITS | node.0 as u32) << PART_BITS;
    let parts = if entries.is_empty() { vec![entries] } else { entries.chunks(VALUES_PER_ITEM).collect() };
    (row..).zip(parts).all(|(position, entries)| {
        page.add(position, |item| {
            if position == row {
                head(item)
            } else {
                item.put("continued", true)
            }
            for list in entries.chunk_by(|a, b| a.list() == b.list()) {
                item.dict(list[0].list(), |values| {
                    for (index, entry) in list.iter().enumerate() {
                        values.dict(index, |dict| entry.write(dict));
                    }
                });
            }
        })
    })
}

impl RowValue<'_> {
    fn list(&self) -> &'static str {
        if let Self::Count(list, ..) = self { list } else { "metrics" }
    }

    fn write(&self, dict: &mut Dict<'_>) {
        match self {
            Self::Count(_, name, count) => {
                dict.put("name", name);
                write_value(dict, &count.map(Count::whole));
            }
            Self::Metric(Key { name, unit }, metric) => {
                dict.put("name", name);
                write_value(dict, metric);
                dict.put("unit", unit.as_deref().filter(|unit| !unit.is_empty()));
            }
        }
    }
}

fn metrics(metrics: &Values<f64>) -> impl Iterator<Item = RowValue<'_>> {
    metrics.entries().map(|(key, value)| RowValue::Metric(key, value))
}

/// Writes a value as a dict of its own, if the row has that value.
fn put_value(item: &mut Dict<'_>, key: &str, value: &Option<Value<impl Copy + Serialize>>) {
    if let Some(value) = value {
        item.dict(key, |dict| write_value(dict, value));
    }
}

fn write_value(dict: &mut Dict<'_>, value: &Value<impl Copy + Serialize>) {
    dict.put("status", value.status());
    dict.put("value", value.get());
    if let Value::Estimated { coverage, time_coverage, .. } = value {
        dict.put("coverage", coverage);
        dict.put("time_coverage", time_coverage);
    }
    if let Value::Absent(problem) = value {
        dict.problem("reason", problem);
    }
}
