//! Adding rows up: a thread's nodes into the thread, and a node's threads into the node.
//!
//! Each row is scaled by itself and the results are added, as rows may have been sampled at different rates.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::{Metric, Problem, RowVariable};

use crate::derive::{NOT_SAMPLED, evaluate, event_names};
use crate::histogram::Histogram;
use crate::row::{Idle, Named, NodeRow, Status, Value};
use crate::segment::UNATTRIBUTED;
use crate::snapshot::Snapshot;

static NO_CLOCK: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("the clock is not counted").fix("add `ticks` to the events").into());
static NO_TIME: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("the thread has spent no time in any node").fix("wait for it to run").into());

/// A sum may leave out rows that have no sample yet, as long as they hold no more than this share of the calls.
const NEGLIGIBLE: f64 = 0.01;

/// The running sum of some rows' events.
#[derive(Debug)]
struct Sum {
    calls: u64,
    packets: u64,
    events: Vec<(Arc<str>, Part)>,
}

#[derive(Debug, Default)]
struct Part {
    count: u64,
    is_estimate: bool,
    measured_calls: f64,
    unsampled_calls: f64,
    problem: Option<Arc<Problem>>,
}

/// The running sum of one thread's nodes.
#[derive(Debug)]
pub(crate) struct ThreadSum {
    all: Sum,
    /// These two leave out `unattributed`, which follows busy and idle bursts alike.
    attributed: Sum,
    busy: Sum,
}

impl Sum {
    fn new<'a>(keys: impl IntoIterator<Item = &'a Arc<str>>) -> Self {
        Self { calls: 0, packets: 0, events: keys.into_iter().map(|key| (Arc::clone(key), Part::default())).collect() }
    }

    fn add(&mut self, calls: u64, packets: u64, events: &Named<Value<u64>>) {
        (self.calls, self.packets) = (self.calls.saturating_add(calls), self.packets.saturating_add(packets));
        for (key, part) in self.events.iter_mut().filter(|_| calls > 0) {
            let Some(value) = events.get(key) else { continue };
            part.count = part.count.saturating_add(value.value.unwrap_or(0));
            part.is_estimate |= value.status != Status::Exact;
            part.measured_calls += value.coverage.unwrap_or(0.0) * calls as f64;
            match &value.problem {
                _ if part.problem.is_some() => {}
                Some(problem) if *problem == *NOT_SAMPLED => part.unsampled_calls += calls as f64,
                problem => part.problem.clone_from(problem),
            }
        }
    }

    fn events(&self) -> Named<Value<u64>> {
        let value = |part: &Part| match &part.problem {
            Some(problem) => Value::absent(problem),
            None if part.unsampled_calls > NEGLIGIBLE * self.calls as f64 => Value::absent(&NOT_SAMPLED),
            None => Value::new(part.count, !part.is_estimate, part.measured_calls / self.calls as f64),
        };
        self.events.iter().map(|(key, part)| (Arc::clone(key), value(part))).collect()
    }

    fn metric(&self, events: &Named<Value<u64>>, metric: &Metric, ticks_per_second: f64) -> Value<f64> {
        let used = || event_names(metric).filter_map(|name| events.get(name));
        let computed = match used().find_map(|value| value.problem.as_ref()) {
            Some(problem) => Err(problem),
            None => evaluate(metric, self.calls, self.packets, ticks_per_second, |name| events.get(name)?.value),
        };
        let is_exact = used().all(|value| value.status == Status::Exact);
        let coverage = used().filter_map(|value| value.coverage).fold(1.0, f64::min);
        let value = computed.map_or_else(Value::absent, |value| Value::new(value, is_exact, coverage));
        Value { unit: Some(Arc::clone(&metric.unit)), ..value }
    }
}

impl ThreadSum {
    pub(crate) fn new(events: &[Arc<str>], clock: Option<&Arc<str>>) -> Self {
        Self { all: Sum::new(events), attributed: Sum::new(clock), busy: Sum::new(clock) }
    }

    pub(crate) fn add(&mut self, row: &NodeRow) {
        self.all.add(row.calls, 0, &row.events);
        self.all.add(row.idle.calls, 0, &row.idle.events);
        if &*row.node != UNATTRIBUTED {
            self.busy.add(row.calls, 0, &row.events);
            self.attributed.add(row.calls, 0, &row.events);
            self.attributed.add(row.idle.calls, 0, &row.idle.events);
        }
    }

    pub(crate) fn events(&self) -> Named<Value<u64>> {
        self.all.events()
    }

    /// The metrics that need neither calls nor packets.
    pub(crate) fn metrics(
        &self,
        events: &Named<Value<u64>>,
        metrics: &IndexMap<Arc<str>, Metric>,
        ticks_per_second: f64,
    ) -> Named<Value<f64>> {
        let is_per_node = |name| matches!(RowVariable::named(name), Some(RowVariable::Calls | RowVariable::Packets));
        let suitable = metrics.iter().filter(|(_, metric)| !metric.formula.names().any(is_per_node));
        suitable.map(|(name, metric)| (Arc::clone(name), self.all.metric(events, metric, ticks_per_second))).collect()
    }

    pub(crate) fn busy(&self) -> Value<f64> {
        let (Some((_, busy)), Some((_, all))) = (self.busy.events().0.pop(), self.attributed.events().0.pop()) else {
            return Value::absent(&NO_CLOCK);
        };
        let share = |share| Value::new(share, all.status == Status::Exact, all.coverage.unwrap_or(0.0));
        match (busy.value, all.value) {
            // Polls that find nothing can cost too little to measure.
            _ if self.busy.calls == 0 && self.attributed.calls > 0 => Value::new(0.0, true, 1.0),
            (Some(busy), Some(all @ 1..)) => share(busy as f64 / all as f64),
            _ => Value::absent(busy.problem.as_ref().or(all.problem.as_ref()).unwrap_or(&NO_TIME)),
        }
    }
}

impl Snapshot {
    /// A row for each node, over all threads. It has the groups of them all, and no thread's name.
    pub fn summed_nodes(&self) -> Vec<NodeRow> {
        let mut nodes: IndexMap<&str, Vec<&NodeRow>> = IndexMap::new();
        self.nodes().for_each(|row| nodes.entry(&row.node).or_default().push(row));
        let metrics = self.metrics();
        nodes.values().map(|rows| sum_of_threads(rows, &metrics, self.host.ticks_per_second)).collect()
    }

    /// The bundle's metrics, as far as the rows show them.
    pub(crate) fn metrics(&self) -> IndexMap<Arc<str>, Metric> {
        let metric = |(name, value): &(Arc<str>, Value<f64>)| {
            let formula = self.formulas.get(name)?.clone().try_into().ok()?;
            Some((Arc::clone(name), Metric { formula, unit: value.unit.clone().unwrap_or_default() }))
        };
        self.nodes().take(1).flat_map(|row| &row.metrics.0).filter_map(metric).collect()
    }
}

fn sum_of_threads(rows: &[&NodeRow], metrics: &IndexMap<Arc<str>, Metric>, ticks_per_second: f64) -> NodeRow {
    let keys = || rows[0].events.0.iter().map(|(key, _)| key);
    let (mut busy, mut idle) = (Sum::new(keys()), Sum::new(keys()));
    for row in rows {
        busy.add(row.calls, row.packets, &row.events);
        idle.add(row.idle.calls, 0, &row.idle.events);
    }
    // With no call to add up, the sum would be 0 even for an event that is absent.
    let events = if busy.calls == 0 { rows[0].events.clone() } else { busy.events() };
    let metric = |(name, metric)| (Arc::clone(name), busy.metric(&events, metric, ticks_per_second));
    NodeRow {
        thread: Arc::default(),
        tid: 0,
        probe: 0,
        instance: None,
        node: Arc::clone(&rows[0].node),
        calls: busy.calls,
        packets: busy.packets,
        groups: rows.iter().flat_map(|row| row.groups.clone()).collect(),
        metrics: metrics.iter().map(metric).collect(),
        events,
        idle: Idle {
            calls: idle.calls,
            groups: rows.iter().flat_map(|row| row.idle.groups.clone()).collect(),
            events: if idle.calls == 0 { Named::default() } else { idle.events() },
        },
        histogram: Histogram::merge(rows.iter().filter_map(|row| row.histogram.as_deref())),
    }
}
