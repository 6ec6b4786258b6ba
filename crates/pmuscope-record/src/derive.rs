//! From a row's measured groups to its events and metrics: take out the probe's cost, scale, and say how far to trust it.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::{EventSet, Problem, Use};

use crate::formulas::Formulas;
use crate::row::{Group, Named};
use crate::value::{Value, Values};

pub(crate) static NOT_SAMPLED: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("no call of this node has been sampled yet").fix("run for longer, or lower --sample").into()
});
pub(crate) static NO_TURN: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the events take turns, and for some no call has been sampled in its group's turn yet")
        .fix("run for longer, or count fewer events")
        .into()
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

impl<'a> Measured<'a> {
    /// A side of a row whose events have been derived already.
    pub(crate) fn again(calls: u64, packets: u64, groups: &'a [Group]) -> Self {
        static NONE: LazyLock<IndexMap<Arc<str>, Arc<Problem>>> = LazyLock::new(IndexMap::new);
        Self { calls, packets, groups, absent: &NONE, off_pmu: None, clock: None, hybrid: false }
    }

    pub(crate) fn events(&self, formulas: &Formulas) -> Values<u64> {
        formulas.events(|_, key| {
            if let Some(problem) = self.absent.get(key) {
                return Value::absent(problem);
            }
            let cover = self.cover(|group| self.groups[group].raw.get(key).is_some());
            let missed_some = cover.included.count_ones() as usize != self.groups.len();
            match self.off_pmu {
                Some(problem) if missed_some && (self.hybrid || cover.calls == 0) => Value::absent(problem),
                _ if cover.calls == 0 && missed_some => Value::absent(&NO_TURN),
                _ if cover.calls == 0 && self.calls > 0 => Value::absent(&NOT_SAMPLED),
                _ => cover.value(cover.count(key)),
            }
        })
    }

    pub(crate) fn metrics(&self, formulas: &Formulas, instance: Option<&str>, events: &Values<u64>) -> Values<f64> {
        let count = self.counts_for_metrics(events);
        formulas.metrics(instance, |_, metric| {
            metric.evaluate(self.calls, self.packets, |_, place| count(place).map(|count| count as f64))
        })
    }

    /// The count that a formula is to use in each place. It is over the calls in which all of the formula's events were
    /// measured, so that a ratio compares like with like. If no group has them all, it is the same for the largest
    /// part of the formula that one has.
    #[inline]
    pub(crate) fn counts_for_metrics<'s>(&'s self, events: &'s Values<u64>) -> impl Fn(&Use) -> Value<u64> {
        let set_of = |group: &Group| {
            let keys = (0..EventSet::BITS).zip(events.keys());
            keys.filter(|(_, key)| group.raw.get(&key.name).is_some()).fold(0, |set, (event, _)| set | 1 << event)
        };
        // With one group, those are the calls that each of the events covers.
        let sets: Vec<EventSet> =
            if self.groups.len() > 1 { self.groups.iter().map(set_of).collect() } else { Vec::new() };
        move |place| {
            let Some(own) = events.values().get(place.event) else { return Value::Exact(0) };
            let scope = place.scopes.iter().find(|scope| sets.iter().any(|set| *scope & !set == 0));
            let Some(scope) = scope.filter(|_| own.problem().is_none()) else { return own.clone() };
            let cover = self.cover(|group| scope & !sets[group] == 0);
            cover.value(cover.count(&events.keys()[place.event].name))
        }
    }

    #[inline]
    fn cover(&self, is_included: impl Fn(usize) -> bool) -> Cover<'_> {
        let mut cover = Cover { row: self, included: 0, calls: 0, packets: 0 };
        for (bit, group) in (0..u64::BITS as usize).zip(self.groups).filter(|(bit, _)| is_included(*bit)) {
            cover.included |= 1 << bit;
            cover.calls = cover.calls.saturating_add(group.calls);
            cover.packets = cover.packets.saturating_add(group.packets);
        }
        cover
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
    let cost = group.cost_per_call.get(key).unwrap_or(&0.0) * calls as f64;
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
