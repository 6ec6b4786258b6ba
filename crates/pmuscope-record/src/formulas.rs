//! A plan's events and metrics, with every name looked up once for all rows.

use std::sync::{Arc, LazyLock};

use pmuscope_events::{Formula, Metric, Problem, RowVariable};

use crate::snapshot::Snapshot;
use crate::value::{Key, Keys, Value, Values, shared};

static NO_PACKETS: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("the node has handled no packets").fix("read its events, which are totals").into());
static NOT_A_NUMBER: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the formula divides by zero or overflows").fix("check the counts of the events that it uses").into()
});

/// What every row of an epoch has.
#[derive(Debug)]
pub(crate) struct Formulas {
    events: Keys,
    metrics: Keys,
    bound: Vec<Bound>,
}

/// One metric's formula.
#[derive(Debug)]
pub(crate) struct Bound {
    formula: Formula,
    /// For each of the formula's names, in order.
    inputs: Vec<Input>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Input {
    Calls,
    Packets,
    Constant(f64),
    /// By its position among the events.
    Event(usize),
}

impl Formulas {
    pub(crate) fn new<'a>(
        events: impl IntoIterator<Item = &'a Arc<str>>,
        metrics: impl IntoIterator<Item = (Arc<str>, Metric)>,
        ticks_per_second: f64,
    ) -> Self {
        let events: Vec<Key> = events.into_iter().cloned().map(Key::event).collect();
        let input = |name: &str| match RowVariable::named(name) {
            Some(RowVariable::Calls) => Input::Calls,
            Some(RowVariable::Packets) => Input::Packets,
            Some(RowVariable::TicksPerSecond) => Input::Constant(ticks_per_second),
            None => events.iter().position(|key| *key.name == *name).map_or(Input::Constant(f64::NAN), Input::Event),
        };
        let bind = |(name, Metric { formula, unit })| {
            (Key { name, unit: Some(unit) }, Bound { inputs: formula.names().map(input).collect(), formula })
        };
        let (metrics, bound) = metrics.into_iter().map(bind).unzip();
        Self { events: shared(events), metrics: shared(metrics), bound }
    }

    /// Those of a snapshot, as far as its rows show them.
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let first = || snapshot.nodes().take(1);
        let metric = |Key { name, unit }: &Key| {
            let formula = snapshot.formulas.get(name)?.clone().try_into().ok()?;
            Some((Arc::clone(name), Metric { formula, unit: unit.clone().unwrap_or_default() }))
        };
        let events = first().flat_map(|row| row.events.keys()).map(|key| &key.name);
        Self::new(events, first().flat_map(|row| row.metrics.keys()).filter_map(metric), snapshot.host.ticks_per_second)
    }

    pub(crate) fn event_keys(&self) -> &[Key] {
        self.events.as_deref().map_or(&[], Vec::as_slice)
    }

    /// A value for each event, given its position and its name.
    pub(crate) fn events(&self, value: impl Fn(usize, &str) -> Value<u64>) -> Values<u64> {
        Values::new(&self.events, self.event_keys().iter().enumerate().map(|(event, key)| value(event, &key.name)))
    }

    /// A value for each metric.
    pub(crate) fn metrics(&self, value: impl Fn(&Bound) -> Value<f64>) -> Values<f64> {
        Values::new(&self.metrics, self.bound.iter().map(value))
    }

    /// A value for each metric that needs neither calls nor packets.
    pub(crate) fn thread_metrics(&self, events: &Values<u64>) -> Values<f64> {
        let all = self.metrics.iter().flat_map(|keys| keys.iter()).zip(&self.bound);
        let suitable =
            all.filter(|(_, bound)| !bound.inputs.iter().any(|i| matches!(i, Input::Calls | Input::Packets)));
        suitable.map(|(key, bound)| (key.clone(), bound.over(0, 0, events.values()))).collect()
    }
}

impl Bound {
    /// The positions of the events that it reads.
    pub(crate) fn events(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|input| if let Input::Event(event) = input { Some(*event) } else { None })
    }

    /// Its value from a row's events. It is as sure as the least sure of those that it reads.
    #[inline]
    pub(crate) fn over(&self, calls: u64, packets: u64, events: &[Value<u64>]) -> Value<f64> {
        let mut sure_as = &Value::Exact(0);
        for value in self.events().filter_map(|event| events.get(event)).filter(|value| !value.is_exact()) {
            if sure_as.is_exact() || value.coverage() < sure_as.coverage() {
                sure_as = value;
            }
        }
        self.evaluate(calls, packets, sure_as, |event| events.get(event)?.get())
    }

    /// Its value from the count of each event.
    pub(crate) fn evaluate(
        &self,
        calls: u64,
        packets: u64,
        sure_as: &Value<impl Copy>,
        count: impl Fn(usize) -> Option<u64>,
    ) -> Value<f64> {
        if let Some(problem) = sure_as.problem() {
            return Value::absent(problem);
        }
        let (mut inputs, calls, packets) = (self.inputs.iter(), calls as f64, packets as f64);
        let value = self.formula.evaluate(|_| match *inputs.next()? {
            Input::Calls => Some(calls),
            Input::Packets => Some(packets),
            Input::Constant(value) => Some(value),
            Input::Event(event) => Some(count(event)? as f64),
        });
        match value {
            Some(value) => sure_as.map(|_| value),
            None if packets == 0.0 && self.inputs.contains(&Input::Packets) => Value::absent(&NO_PACKETS),
            None => Value::absent(&NOT_A_NUMBER),
        }
    }
}
