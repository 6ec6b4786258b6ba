//! What happened between two snapshots. It is derived anew from the measured totals, as estimates cannot be subtracted.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::{Metric, Problem};

use crate::derive::Measured;
use crate::process::Usage;
use crate::row::{Group, Idle, Named, NodeRow, Row, ThreadRow, Value, Weighted};
use crate::snapshot::Snapshot;
use crate::total::ThreadSum;

static OFF_PMU: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the counters were off the PMU throughout the interval").fix("see the snapshot's notes").into()
});

impl Snapshot {
    /// What has happened since `earlier`. If that is of another session or epoch, it is all of this epoch.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        if (&self.session, self.epoch) != (&earlier.session, earlier.epoch) {
            return self.clone();
        }
        let nodes: HashMap<_, _> = earlier.nodes().map(|row| ((row.probe, &row.thread, &row.node), row)).collect();
        let threads: HashMap<_, _> = earlier.thread_rows().map(|row| (row.probe, row)).collect();
        let (metrics, rate) = (self.metrics(), self.host.ticks_per_second);
        let keys: Vec<Arc<str>> = self.nodes().take(1).flat_map(|row| &row.events.0).map(|(k, _)| k.clone()).collect();

        let mut sum = ThreadSum::new(&keys, self.clock.as_ref());
        let mut row_since = |row: &Row| match row {
            Row::Node(row) => {
                let row = node_since(row, nodes.get(&(row.probe, &row.thread, &row.node)).copied(), self, &metrics);
                sum.add(&row);
                Row::Node(row)
            }
            Row::Thread(row) => {
                let sum = std::mem::replace(&mut sum, ThreadSum::new(&keys, self.clock.as_ref()));
                let events = thread_events(row, threads.get(&row.probe).copied(), &sum.events());
                Row::Thread(ThreadRow {
                    metrics: sum.metrics(&events, &metrics, rate),
                    events,
                    busy: sum.busy(),
                    ..row.clone()
                })
            }
        };
        let rows = self.rows.iter().map(&mut row_since).collect();
        Self { seconds: self.seconds - earlier.seconds, rows, ..self.without_rows() }
    }

    fn without_rows(&self) -> Self {
        Self {
            rows: Vec::new(),
            app: self.app.clone(),
            session: self.session.clone(),
            labels: self.labels.clone(),
            host: self.host.clone(),
            bundle: self.bundle.clone(),
            control: self.control.clone(),
            clock: self.clock.clone(),
            formulas: self.formulas.clone(),
            threads: self.threads.clone(),
            notes: self.notes.clone(),
            ..*self
        }
    }
}

fn node_since(
    row: &NodeRow,
    before: Option<&NodeRow>,
    snapshot: &Snapshot,
    metrics: &IndexMap<Arc<str>, Metric>,
) -> NodeRow {
    let Some(before) = before else { return row.clone() };
    let (calls, packets) = (row.calls.saturating_sub(before.calls), row.packets.saturating_sub(before.packets));
    let idle_calls = row.idle.calls.saturating_sub(before.idle.calls);
    let (groups, idle_groups) =
        (groups_since(&row.groups, &before.groups), groups_since(&row.idle.groups, &before.idle.groups));
    let (absent, idle_absent) = (absent(&row.events), absent(&row.idle.events));
    let measured = |calls, packets, groups, absent| {
        let (clock, hybrid) = (snapshot.clock.as_deref(), row.instance.is_some());
        let lacks =
            |group: &Group| row.events.iter().any(|(k, value)| value.value.is_some() && group.raw.get(k).is_none());
        let off_pmu = <[Group]>::iter(groups).any(lacks).then(|| &*OFF_PMU);
        Measured { calls, packets, groups, absent, off_pmu, clock, hybrid }
    };
    let events = |side: &Measured<'_>| row.events.0.iter().map(|(key, _)| (Arc::clone(key), side.event(key))).collect();
    let (busy, idle) =
        (measured(calls, packets, &groups, &absent), measured(idle_calls, 0, &idle_groups, &idle_absent));
    let metric = |(name, metric)| (Arc::clone(name), busy.metric(metric, snapshot.host.ticks_per_second));
    NodeRow {
        thread: Arc::clone(&row.thread),
        instance: row.instance.clone(),
        node: Arc::clone(&row.node),
        calls,
        packets,
        events: events(&busy),
        metrics: metrics.iter().map(metric).collect(),
        idle: if idle_calls == 0 {
            Idle::default()
        } else {
            Idle { calls: idle_calls, events: events(&idle), groups: idle_groups.clone() }
        },
        histogram: row.histogram.as_ref().and_then(|histogram| histogram.since(before.histogram.as_deref())),
        groups: groups.clone(),
        ..*row
    }
}

fn groups_since(groups: &[Group], before: &[Group]) -> Vec<Group> {
    let since = |group: &Group| {
        let same_events =
            |other: &&Group| other.raw.iter().map(|(key, _)| key).eq(group.raw.iter().map(|(key, _)| key));
        let Some(before) = before.iter().find(same_events) else { return group.clone() };
        let weighted = group.weighted.as_ref().zip(before.weighted.as_ref()).map(|(now, then)| Weighted {
            calls: now.calls.saturating_sub(then.calls),
            packets: now.packets.saturating_sub(then.packets),
            raw: raw_since(&now.raw, &then.raw),
        });
        Group {
            calls: group.calls.saturating_sub(before.calls),
            packets: group.packets.saturating_sub(before.packets),
            raw: raw_since(&group.raw, &before.raw),
            cost_per_call: group.cost_per_call.clone(),
            weighted: weighted.filter(|weighted| weighted.calls > 0).map(Box::new),
        }
    };
    groups.iter().map(since).filter(|group| group.calls > 0).collect()
}

fn raw_since(now: &Named<u64>, then: &Named<u64>) -> Named<u64> {
    now.0.iter().zip(&then.0).map(|((key, now), (_, then))| (Arc::clone(key), now.saturating_sub(*then))).collect()
}

/// What is absent for the whole epoch is absent for any part of it.
fn absent(events: &Named<Value<u64>>) -> IndexMap<Arc<str>, Arc<Problem>> {
    events.0.iter().filter_map(|(key, value)| Some((Arc::clone(key), value.problem.clone()?))).collect()
}

/// The nodes' sums, and the differences of what the kernel counts.
fn thread_events(row: &ThreadRow, before: Option<&ThreadRow>, sums: &Named<Value<u64>>) -> Named<Value<u64>> {
    let since = |key: &str, now: &Value<u64>| match (sums.get(key), before.and_then(|row| row.events.get(key))) {
        (Some(sum), _) if now.value.is_some() => sum.clone(),
        (None, Some(then)) if Usage::KEYS.contains(&key) => match now.value.zip(then.value) {
            Some((now, then)) => Value::new(now.saturating_sub(then), true, 1.0),
            None => if now.value.is_some() { then } else { now }.clone(),
        },
        _ => now.clone(),
    };
    row.events.0.iter().map(|(key, now)| (Arc::clone(key), since(key, now))).collect()
}
