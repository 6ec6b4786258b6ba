//! From a row's measured groups to its events and metrics: take out the probe's cost, scale, and say how far to trust it.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::Problem;

use crate::formulas::Formulas;
use crate::row::{Group, Named};
use crate::value::{Value, Values};

pub(crate) static NOT_SAMPLED: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("no call of this node has been sampled yet").fix("run for longer, or lower --sample").into()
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
struct Cover<'a> {
    row: &'a Measured<'a>,
    /// A bit for each of the row's groups.
    included: u64,
    calls: u64,
    packets: u64,
}

impl Measured<'_> {
    pub(crate) fn events(&self, formulas: &Formulas) -> Values<u64> {
        formulas.events(|_, key| match self.cover(|| std::iter::once(key)) {
            Ok(cover) => cover.value(cover.count(key)),
            Err(problem) => Value::absent(problem),
        })
    }

    /// A metric is computed over the calls in which all of its events were measured, so that a ratio compares like with like.
    pub(crate) fn metrics(&self, formulas: &Formulas, events: &Values<u64>) -> Values<f64> {
        let name = |event: usize| &*formulas.event_keys()[event].name;
        formulas.metrics(|metric| {
            // With one group, those are the calls that each of the events covers.
            if self.groups.len() <= 1 {
                return metric.over(self.calls, self.packets, events.values());
            }
            self.cover(|| metric.events().map(name)).map_or_else(Value::absent, |cover| {
                metric.evaluate(self.calls, self.packets, &cover.value(()), |event| Some(cover.count(name(event))))
            })
        })
    }

    #[inline]
    fn cover<'k, I: Iterator<Item = &'k str>>(&self, keys: impl Fn() -> I) -> Result<Cover<'_>, &Arc<Problem>> {
        if let Some(problem) = keys().find_map(|key| self.absent.get(key)) {
            return Err(problem);
        }
        let (mut cover, mut missed_some) = (Cover { row: self, included: 0, calls: 0, packets: 0 }, false);
        for (bit, group) in (0..u64::BITS).zip(self.groups) {
            if keys().all(|key| group.raw.get(key).is_some()) {
                cover.included |= 1 << bit;
                cover.calls = cover.calls.saturating_add(group.calls);
                cover.packets = cover.packets.saturating_add(group.packets);
            } else {
                missed_some = true;
            }
        }
        if keys().next().is_none() {
            (cover.calls, cover.packets) = (self.calls, self.packets);
        }
        match self.off_pmu {
            Some(problem) if missed_some && (self.hybrid || cover.calls == 0) => Err(problem),
            _ if cover.calls == 0 && self.calls > 0 => Err(&NOT_SAMPLED),
            _ => Ok(cover),
        }
    }
}

impl Cover<'_> {
    fn groups(&self) -> impl Iterator<Item = &Group> {
        (0..u64::BITS).zip(self.row.groups).filter(|(bit, _)| self.included >> bit & 1 == 1).map(|(_, group)| group)
    }

    /// An event's count, less the probe's cost, scaled to the whole row.
    fn count(&self, key: &str) -> u64 {
        let groups = self.groups();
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
        if self.calls == self.row.calls {
            return Value::Exact(value);
        }
        let coverage = self.calls as f64 / self.row.calls as f64;
        Value::Estimated { value, coverage, time_coverage: self.time_coverage() }
    }

    /// Long laps are the likeliest to be missed, so the share of calls can flatter an estimate.
    fn time_coverage(&self) -> Option<f64> {
        let groups = || self.row.groups.iter();
        let clock = self.row.off_pmu.and(self.row.clock)?;
        let timed = Some(net(groups(), clock)).filter(|ticks| *ticks > 0)?;
        let sampled = sum(groups().map(|group| group.calls)) as f64 / self.row.calls as f64;
        Some(sampled * net(self.groups(), clock) as f64 / timed as f64)
    }
}

fn net<'a>(groups: impl Iterator<Item = &'a Group>, key: &str) -> u64 {
    sum(groups.filter_map(|group| less_cost(group, group.calls, &group.raw, key)))
}

/// The cost is an average, so for a stage that does next to nothing it can exceed what was measured.
fn less_cost(group: &Group, calls: u64, raw: &Named<u64>, key: &str) -> Option<u64> {
    let cost = group.cost_per_call.get(key)? * calls as f64;
    Some(raw.get(key)?.saturating_sub((cost + 0.5) as u64))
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
