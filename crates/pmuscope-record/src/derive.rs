//! From a row's measured groups to its events and metrics: take out the probe's cost, scale, and say how far to trust it.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::{Metric, Problem, RowVariable};

use crate::row::{Group, Named, Value};

pub(crate) static NOT_SAMPLED: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("no call of this node has been sampled yet").fix("run for longer, or lower --sample").into()
});
static NO_PACKETS: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("the node has handled no packets").fix("read its events, which are totals").into());
static NOT_A_NUMBER: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the formula divides by zero or overflows").fix("check the counts of the events that it uses").into()
});

/// The busy or the idle side of a row.
pub(crate) struct Measured<'a> {
    /// Sampled or not.
    pub(crate) calls: u64,
    pub(crate) packets: u64,
    pub(crate) groups: &'a [Group],
    /// The events that this thread cannot count.
    pub(crate) absent: &'a IndexMap<Arc<str>, Arc<Problem>>,
    /// Why some of these calls were missed by the counters, if any were.
    pub(crate) off_pmu: Option<&'a Arc<Problem>>,
    /// The key of the clock, if it measured those calls.
    pub(crate) clock: Option<&'a str>,
    /// The missed calls may have run on another core type, about which the measured ones say nothing.
    pub(crate) hybrid: bool,
}

/// The groups that measured all of some events together.
struct Cover<'a, F> {
    row: &'a Measured<'a>,
    includes: F,
    calls: u64,
    packets: u64,
}

impl Measured<'_> {
    pub(crate) fn event(&self, key: &str) -> Value<u64> {
        match self.cover(|| std::iter::once(key)) {
            Ok(cover) => cover.value(cover.count(key)),
            Err(problem) => Value::absent(problem),
        }
    }

    /// A metric is computed over the calls in which all of its events were measured, so that a ratio compares like with like.
    pub(crate) fn metric(&self, metric: &Metric, ticks_per_second: f64) -> Value<f64> {
        let computed = self.cover(|| event_names(metric)).and_then(|cover| {
            let value = evaluate(metric, self.calls, self.packets, ticks_per_second, |name| Some(cover.count(name)))?;
            Ok(cover.value(value))
        });
        Value { unit: Some(Arc::clone(&metric.unit)), ..computed.unwrap_or_else(Value::absent) }
    }

    fn cover<'k, I: Iterator<Item = &'k str>>(
        &self,
        keys: impl Fn() -> I,
    ) -> Result<Cover<'_, impl Fn(&&Group) -> bool>, &Arc<Problem>> {
        if let Some(problem) = keys().find_map(|key| self.absent.get(key)) {
            return Err(problem);
        }
        let needs_no_event = keys().next().is_none();
        let includes = move |group: &&Group| keys().all(|key| group.raw.get(key).is_some());
        let (mut calls, mut packets) = (self.calls, self.packets);
        if !needs_no_event {
            let groups = || self.groups.iter().filter(&includes);
            (calls, packets) = (sum(groups().map(|group| group.calls)), sum(groups().map(|group| group.packets)));
        }
        let missed_some = self.groups.iter().any(|group| !includes(&group));
        match self.off_pmu {
            Some(problem) if missed_some && (self.hybrid || calls == 0) => Err(problem),
            _ if calls == 0 && self.calls > 0 => Err(&NOT_SAMPLED),
            _ => Ok(Cover { row: self, includes, calls, packets }),
        }
    }
}

impl<F: Fn(&&Group) -> bool> Cover<'_, F> {
    /// An event's count, less the probe's cost, scaled to the whole row.
    fn count(&self, key: &str) -> u64 {
        let groups = self.row.groups.iter().filter(&self.includes);
        if self.calls == self.row.calls {
            return net(groups, key);
        }
        let measured = sum(groups.filter_map(|group| {
            let (calls, packets, raw) = group.representative();
            Some(scale(less_cost(group, calls, raw, key)?, (group.calls, group.packets), (calls, packets)))
        }));
        scale(measured, (self.row.calls, self.row.packets), (self.calls, self.packets))
    }

    fn value<T>(&self, value: T) -> Value<T> {
        let exact = self.calls == self.row.calls;
        let time_coverage = if exact { None } else { self.time_coverage() };
        Value { time_coverage, ..Value::new(value, exact, self.calls as f64 / self.row.calls as f64) }
    }

    /// Long laps are the likeliest to be missed, so the share of calls can flatter an estimate.
    fn time_coverage(&self) -> Option<f64> {
        let groups = || self.row.groups.iter();
        let clock = self.row.off_pmu.and(self.row.clock)?;
        let timed = Some(net(groups(), clock)).filter(|ticks| *ticks > 0)?;
        let sampled = sum(groups().map(|group| group.calls)) as f64 / self.row.calls as f64;
        Some(sampled * net(groups().filter(&self.includes), clock) as f64 / timed as f64)
    }
}

fn net<'a>(groups: impl Iterator<Item = &'a Group>, key: &str) -> u64 {
    sum(groups.filter_map(|group| less_cost(group, group.calls, &group.raw, key)))
}

/// The cost is an average, so for a stage that does next to nothing it can exceed what was measured.
fn less_cost(group: &Group, calls: u64, raw: &Named<u64>, key: &str) -> Option<u64> {
    let cost = group.cost_per_call.get(key)? * calls as f64;
    Some(raw.get(key)?.saturating_sub(cost.round() as u64))
}

/// Scales a count from some calls and packets to others. A stage's cost follows its packets more than its calls, and a
/// per-packet figure then stays the measured one.
fn scale(count: u64, to: (u64, u64), from: (u64, u64)) -> u64 {
    if to == from {
        return count;
    }
    let (whole, part) = if from.1 > 0 { (to.1, from.1) } else { (to.0, from.0) };
    let scaled = (u128::from(count) * u128::from(whole) + u128::from(part / 2)).checked_div(part.into());
    scaled.map_or(0, |scaled| u64::try_from(scaled).unwrap_or(u64::MAX))
}

pub(crate) fn sum(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// The events that a metric reads.
pub(crate) fn event_names(metric: &Metric) -> impl Iterator<Item = &str> {
    metric.formula.names().filter(|name| RowVariable::named(name).is_none())
}

/// A metric's value for a row, given the count of each event.
pub(crate) fn evaluate<'a>(
    metric: &Metric,
    calls: u64,
    packets: u64,
    ticks_per_second: f64,
    count: impl Fn(&str) -> Option<u64>,
) -> Result<f64, &'a Arc<Problem>> {
    let value = metric.formula.evaluate(|name| match RowVariable::named(name) {
        Some(RowVariable::Calls) => Some(calls as f64),
        Some(RowVariable::Packets) => Some(packets as f64),
        Some(RowVariable::TicksPerSecond) => Some(ticks_per_second),
        None => Some(count(name)? as f64),
    });
    let per_packet = || metric.formula.names().any(|name| RowVariable::named(name) == Some(RowVariable::Packets));
    value.ok_or_else(|| if packets == 0 && per_packet() { &*NO_PACKETS } else { &*NOT_A_NUMBER })
}
