//! From what groups counted in their turns to a count for the whole time, and the sum of that over units.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use pmuscope_counter::{Subject, Tally};
use pmuscope_events::{EventSet, Problem, Use};
use pmuscope_record::Value;

use crate::open::{Group, Unit};
use crate::run::{Reading, Run};

static NEVER_RAN: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("its group never had the counters: the time was shorter than a round of turns, or others hold them")
        .fix("measure for longer; stop a session on these CPUs, or perf; `pmuscope doctor` lists who has counters")
        .into()
});
static WENT_OFFLINE: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the kernel stopped counting, as it does when a CPU goes offline").fix("start again").into()
});

/// A sum may leave out units whose group never ran, as long as they ran for no more than this share of the time.
const NEGLIGIBLE: f64 = 0.01;

/// One unit between two readings.
pub(crate) struct Measured<'a> {
    pub(crate) unit: &'a Unit,
    /// For each of its groups.
    tallies: Result<Vec<Tally>, Arc<Problem>>,
}

/// An event's count in one unit.
struct Estimate {
    /// `None` if it was never measured.
    count: Option<f64>,
    /// In nanoseconds: the time that it stands for, and the part of that which was measured.
    time: f64,
    measured: f64,
}

impl Run {
    pub(crate) fn measured(&self, earlier: &Reading, later: &Reading) -> Vec<Measured<'_>> {
        let since = |group: &Group, then: &Tally, now: &Tally| {
            let counts = group.watch.slots.iter().zip(now.counts.iter().zip(&then.counts));
            let count = |(event, (now, then)): (&usize, (&u64, &u64))| {
                if self.is_gauge(*event) { *now } else { now.wrapping_sub(*then) }
            };
            let (enabled, running) =
                (now.enabled.saturating_sub(then.enabled), now.running.saturating_sub(then.running));
            Tally { enabled, running, counts: counts.map(count).collect() }
        };
        let measured = self.units.iter().zip(earlier.tallies.iter().zip(&later.tallies)).map(|(unit, (then, now))| {
            let tallies = then.as_ref().and_then(|then| Ok(then.iter().zip(now.as_ref()?))).map_err(Arc::clone);
            let tallies = tallies
                .map(|pairs| unit.groups.iter().zip(pairs).map(|(g, (then, now))| since(g, then, now)).collect());
            Measured { unit, tallies }
        });
        let mut measured: Vec<Measured<'_>> = measured.collect();
        divide_between_core_types(&mut measured, self.host.core_pmus().count());
        // A CPU's events are enabled all the time. The readings' own times are sure only to within their length.
        let least = later.began.saturating_duration_since(earlier.ended).as_nanos() as u64 / 100 * 99;
        for unit in measured.iter_mut().filter(|unit| matches!(unit.unit.subject, Subject::Cpu(_))) {
            if unit.tallies.iter().flatten().any(|tally| tally.enabled < least) {
                unit.tallies = Err(Arc::clone(&WENT_OFFLINE));
            }
        }
        measured
    }
}

/// A thread's group is enabled on every core type, and runs only on its own. Scaling it to all of that time would
/// extrapolate one type into another. The groups of a type take turns, so their times add up to the time spent there.
fn divide_between_core_types(units: &mut [Measured<'_>], core_types: usize) {
    let is_of_a_type =
        |unit: &&mut Measured<'_>| unit.unit.core_type.is_some() && !matches!(unit.unit.subject, Subject::Cpu(_));
    let mut by_subject: HashMap<Subject, Vec<&mut Vec<Tally>>> = HashMap::new();
    for unit in units.iter_mut().filter(is_of_a_type) {
        by_subject
            .entry(unit.unit.subject)
            .or_default()
            .extend(unit.tallies.as_mut().ok().filter(|groups| !groups.is_empty()));
    }
    let running = |groups: &[Tally]| groups.iter().map(|group| group.running).sum::<u64>();
    for types in by_subject.into_values() {
        let on_any: u64 = types.iter().map(|groups| running(groups)).sum();
        let enabled = types.first().map_or(0, |groups| groups[0].enabled);
        // Time that no type accounts for went to somebody else's events, and is shared out in proportion.
        let is_short = types.len() == core_types && (on_any as f64) < (1.0 - NEGLIGIBLE) * enabled as f64;
        for groups in types.into_iter().filter(|_| !is_short || on_any > 0) {
            let here = running(groups);
            let here = if is_short { (here as f64 * enabled as f64 / on_any as f64) as u64 } else { here };
            groups.iter_mut().for_each(|group| group.enabled = here);
        }
    }
}

impl Measured<'_> {
    /// It comes from the groups that measured it together with as much of the formula as any did.
    fn estimate(&self, place: &Use) -> Result<Estimate, &Arc<Problem>> {
        if let Some(problem) = self.unit.absent.get(&place.event) {
            return Err(problem);
        }
        let tallies = self.tallies.as_ref()?;
        let having = |scope: EventSet| {
            let has =
                move |group: &Group| group.events >> place.event & 1 == 1 && scope & group.rivals & !group.events == 0;
            self.unit.groups.iter().zip(tallies).filter(move |(group, _)| has(group))
        };
        let count = |(group, tally): (&Group, &Tally)| {
            group.watch.slots.iter().position(|slot| *slot == place.event).map_or(0.0, |slot| tally.counts[slot] as f64)
        };
        let Some(&scope) = place.scopes.iter().find(|scope| having(**scope).any(|(_, tally)| tally.running > 0)) else {
            let time = having(0).map(|(_, tally)| tally.enabled).max().unwrap_or(0) as f64;
            return Ok(Estimate { count: (time == 0.0).then_some(0.0), time, measured: 0.0 });
        };
        if let Some(whole @ (_, tally)) =
            having(scope).find(|(_, tally)| tally.running > 0 && tally.running >= tally.enabled)
        {
            return Ok(Estimate {
                count: Some(count(whole)),
                time: tally.running as f64,
                measured: tally.running as f64,
            });
        }
        let time = having(scope).map(|(_, tally)| tally.enabled).max().unwrap_or(0) as f64;
        let measured: f64 = having(scope).map(|(_, tally)| tally.running as f64).sum();
        let count = (having(scope).map(count).sum::<f64>() * time / measured).round();
        // It is an estimate even if the turns add up to the whole.
        Ok(Estimate { count: Some(count), time, measured: measured.min(time - 1.0) })
    }
}

/// The sum over those of the units that count the event, each multiplied by its `scale`.
pub(crate) fn sum(units: &[&Measured<'_>], place: &Use, scale: impl Fn(&Unit) -> f64) -> Value<f64> {
    let (mut value, mut time, mut measured, mut left_out) = (0.0, 0.0, 0.0, 0.0);
    for unit in units.iter().filter(|unit| unit.unit.events >> place.event & 1 == 1) {
        let estimate = match unit.estimate(place) {
            Ok(estimate) => estimate,
            Err(problem) => return Value::absent(problem),
        };
        value += estimate.count.unwrap_or(0.0) * scale(unit.unit);
        (time, measured) = (time + estimate.time, measured + estimate.measured);
        left_out += estimate.count.map_or(estimate.time, |_| 0.0);
    }
    if left_out > NEGLIGIBLE * time {
        Value::absent(&NEVER_RAN)
    } else if measured < time {
        Value::Estimated { value, coverage: measured / time, time_coverage: None }
    } else {
        Value::Exact(value)
    }
}
