//! A plan's events and metrics, with every name looked up once for all rows.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::{Formula, Metric, Problem, RowVariable, Use};

use crate::snapshot::Snapshot;
use crate::value::{Key, Keys, Value, Values, shared};

/// Why a metric is absent that has no formula for a core type.
pub static NOT_ON_THIS_CPU: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the bundle has no way to measure it on this CPU").fix("see `pmuscope explain BUNDLE`").into()
});
static NO_PACKETS: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("the node has handled no packets").fix("read its events, which are totals").into());
static NOT_A_NUMBER: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the formula divides by zero or overflows").fix("check the counts of the events that it uses").into()
});

/// What every row of an epoch has.
#[derive(Debug)]
pub struct Formulas {
    events: Keys,
    metrics: Keys,
    bound: Vec<Bound>,
    /// For each core type that has formulas of its own.
    by_instance: IndexMap<Arc<str>, Vec<Bound>>,
}

/// One metric's formula.
#[derive(Debug, PartialEq)]
pub struct Bound {
    formula: Option<Formula>,
    /// For each of the formula's names, in order.
    inputs: Vec<Input>,
    /// For each of those that is an event.
    pub uses: Vec<Use>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Input {
    Calls,
    Packets,
    Constant(f64),
    /// By its position among the uses.
    Event(usize),
}

impl Formulas {
    /// Binds metrics to at most 64 events, for a snapshot that covers `seconds`.
    pub fn new<'a>(
        events: impl IntoIterator<Item = &'a Arc<str>>,
        metrics: &IndexMap<Arc<str>, Metric>,
        ticks_per_second: f64,
        seconds: f64,
    ) -> Self {
        let events: Vec<Key> = events.into_iter().cloned().map(Key::event).collect();
        let position = |name: &str| events.iter().take(u64::BITS as usize).position(|key| *key.name == *name);
        let bind = |formula: Option<&Formula>| {
            let mut uses = 0..;
            let input = |name: &str| match (position(name).and_then(|_| uses.next()), RowVariable::named(name)) {
                (Some(place), _) => Input::Event(place),
                (_, Some(RowVariable::Calls)) => Input::Calls,
                (_, Some(RowVariable::Packets)) => Input::Packets,
                (_, Some(RowVariable::Seconds)) => Input::Constant(seconds),
                (_, Some(RowVariable::TicksPerSecond)) => Input::Constant(ticks_per_second),
                (_, None) => Input::Constant(f64::NAN),
            };
            Bound {
                inputs: formula.into_iter().flat_map(Formula::names).map(input).collect(),
                uses: formula.map(|formula| Use::all_in(formula, position)).unwrap_or_default(),
                formula: formula.cloned(),
            }
        };
        let bind_all = |instance| metrics.values().map(|metric| bind(metric.formula_on(instance))).collect();
        let mut by_instance = IndexMap::new();
        for instance in metrics.values().flat_map(|metric| metric.by_instance.keys()) {
            by_instance.entry(Arc::clone(instance)).or_insert_with(|| bind_all(Some(instance)));
        }
        let key = |(name, metric): (&Arc<str>, &Metric)| Key { name: name.clone(), unit: Some(metric.unit.clone()) };
        let (bound, metrics) = (bind_all(None), shared(metrics.iter().map(key).collect()));
        Self { events: shared(events), metrics, bound, by_instance }
    }

    /// Those of a session's snapshot, as far as its rows show them.
    pub(crate) fn of(snapshot: &Snapshot, seconds: f64) -> Self {
        let first = || snapshot.nodes().take(1);
        let parse = |text: Option<&String>| Formula::try_from(text?.clone()).ok();
        let metric = |Key { name, unit }: &Key| {
            let own = snapshot
                .formulas_by_instance
                .iter()
                .filter_map(|(instance, formulas)| Some((Arc::clone(instance), parse(formulas.get(name)?.as_ref()))));
            let (formula, unit) = (parse(snapshot.formulas.get(name)), unit.clone().unwrap_or_default());
            (Arc::clone(name), Metric { formula, by_instance: own.collect(), unit, hint: None })
        };
        let events = first().flat_map(|row| row.events.keys()).map(|key| &key.name);
        let metrics = first().flat_map(|row| row.metrics.keys()).map(metric).collect();
        Self::new(events, &metrics, snapshot.host.ticks_per_second, seconds)
    }

    pub(crate) fn event_keys(&self) -> &[Key] {
        self.events.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The metrics' names and units.
    pub fn metric_keys(&self) -> &[Key] {
        self.metrics.as_deref().map_or(&[], Vec::as_slice)
    }

    /// A core type's formula for each.
    pub fn on(&self, instance: Option<&str>) -> &[Bound] {
        instance.and_then(|instance| self.by_instance.get(instance)).unwrap_or(&self.bound)
    }

    /// A value for each event, given its position and its name.
    pub(crate) fn events(&self, value: impl Fn(usize, &str) -> Value<u64>) -> Values<u64> {
        Values::new(&self.events, self.event_keys().iter().enumerate().map(|(event, key)| value(event, &key.name)))
    }

    /// A value for each metric, given its position and its formula.
    pub(crate) fn metrics(&self, instance: Option<&str>, value: impl Fn(usize, &Bound) -> Value<f64>) -> Values<f64> {
        Values::new(&self.metrics, self.on(instance).iter().enumerate().map(|(metric, bound)| value(metric, bound)))
    }
}

impl Bound {
    /// Whether it reads `calls`.
    pub fn needs_calls(&self) -> bool {
        self.inputs.contains(&Input::Calls)
    }

    /// Whether it reads `packets`.
    pub fn needs_packets(&self) -> bool {
        self.inputs.contains(&Input::Packets)
    }

    /// Its value, given the count for each of its uses by position. It can be trusted as far as the least of them.
    #[inline]
    pub fn evaluate(&self, calls: u64, packets: u64, count: impl Fn(usize, &Use) -> Value<f64>) -> Value<f64> {
        let Some(formula) = &self.formula else { return Value::absent(&NOT_ON_THIS_CPU) };
        let (mut inputs, mut least_sure) = (self.inputs.iter(), Value::Exact(0.0));
        let value = formula.evaluate(|_| match *inputs.next()? {
            Input::Calls => Some(calls as f64),
            Input::Packets => Some(packets as f64),
            Input::Constant(value) => Some(value),
            Input::Event(place) => {
                let count = count(place, &self.uses[place]);
                let number = count.get();
                if !count.is_exact() && count.coverage() <= least_sure.coverage() {
                    least_sure = count;
                }
                number
            }
        });
        match value {
            _ if least_sure.problem().is_some() => least_sure,
            Some(value) => least_sure.map(|_| value),
            None if packets == 0 && self.needs_packets() => Value::absent(&NO_PACKETS),
            None => Value::absent(&NOT_A_NUMBER),
        }
    }
}
