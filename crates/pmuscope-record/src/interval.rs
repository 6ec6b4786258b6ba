//! What happened between two snapshots. It is derived anew from the measured totals, as estimates cannot be subtracted.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::Problem;

use crate::derive::Measured;
use crate::formulas::Formulas;
use crate::row::{Group, Idle, Named, NodeRow, Row, ThreadRow, Weighted};
use crate::snapshot::Snapshot;
use crate::total::ThreadSum;
use crate::value::{Value, Values};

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
        let (formulas, clock) = (Formulas::of(self), self.clock.as_ref());
        let mut sum = ThreadSum::new(&formulas, clock);
        let mut row_since = |row: &Row| match row {
            Row::Node(row) => {
                let before = nodes.get(&(row.probe, &row.thread, &row.node));
                let row = before.map_or_else(|| row.clone(), |before| node_since(row, before, &formulas, clock));
                sum.add(&row);
                Row::Node(row)
            }
            Row::Thread(row) => {
                let sum = std::mem::replace(&mut sum, ThreadSum::new(&formulas, clock));
                let sums = sum.events(|key| row.events.get(key)?.problem());
                let (metrics, events) =
                    (formulas.thread_metrics(&sums), thread_events(row, threads.get(&row.probe).copied(), &sums));
                Row::Thread(ThreadRow { metrics, events, busy: sum.busy(), ..row.clone() })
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

fn node_since(row: &NodeRow, before: &NodeRow, formulas: &Formulas, clock: Option<&Arc<str>>) -> NodeRow {
    let (calls, packets) = (row.calls.saturating_sub(before.calls), row.packets.saturating_sub(before.packets));
    let idle_calls = row.idle.calls.saturating_sub(before.idle.calls);
    let (groups, idle_groups) =
        (groups_since(&row.groups, &before.groups), groups_since(&row.idle.groups, &before.idle.groups));
    let (absent, idle_absent) = (absent(&row.events), absent(&row.idle.events));
    let measured = |calls, packets, groups, absent| {
        let lacks =
            |group: &Group| row.events.iter().any(|(k, value)| value.get().is_some() && group.raw.get(k).is_none());
        let off_pmu = <[Group]>::iter(groups).any(lacks).then(|| &*OFF_PMU);
        Measured {
            calls,
            packets,
            groups,
            absent,
            off_pmu,
            clock: clock.map(AsRef::as_ref),
            hybrid: row.instance.is_some(),
        }
    };
    let (busy, idle) =
        (measured(calls, packets, &groups, &absent), measured(idle_calls, 0, &idle_groups, &idle_absent));
    let events = busy.events(formulas);
    NodeRow {
        thread: Arc::clone(&row.thread),
        instance: row.instance.clone(),
        node: Arc::clone(&row.node),
        calls,
        packets,
        metrics: busy.metrics(formulas, &events),
        events,
        idle: if idle_calls == 0 {
            Idle::default()
        } else {
            Idle { calls: idle_calls, events: idle.events(formulas), groups: idle_groups.clone() }
        },
        histogram: row.histogram.as_ref().and_then(|histogram| histogram.since(before.histogram.as_deref())),
        groups: groups.clone(),
        ..*row
    }
}

fn groups_since(groups: &[Group], before: &[Group]) -> Box<[Group]> {
    let since = |group: &Group| {
        let same_events = |other: &&Group| other.raw.keys() == group.raw.keys();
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
    Named::new(now.keys(), now.iter().zip(then.iter()).map(|((_, now), (_, then))| now.saturating_sub(*then)))
}

/// What is absent for the whole epoch is absent for any part of it.
fn absent(events: &Values<u64>) -> IndexMap<Arc<str>, Arc<Problem>> {
    let entries = events.keys().iter().zip(events.values());
    entries.filter_map(|(key, value)| Some((Arc::clone(&key.name), Arc::clone(value.problem()?)))).collect()
}

/// The nodes' sums, and the differences of what the kernel counts.
fn thread_events(row: &ThreadRow, before: Option<&ThreadRow>, sums: &Values<u64>) -> Values<u64> {
    let since = |key: &str, now: &Value<u64>| match (sums.get(key), before.and_then(|row| row.events.get(key))) {
        (Some(sum), _) => sum.clone(),
        (None, Some(then)) => now.get().map_or_else(|| now.clone(), |now| then.map(|then| now.saturating_sub(then))),
        (None, None) => now.clone(),
    };
    row.events.keys().iter().zip(row.events.values()).map(|(key, now)| (key.clone(), since(&key.name, now))).collect()
}
