//! From what groups counted in their turns to a count for the whole time, and the sum of that over units.

use std::sync::{Arc, LazyLock};

use pmuscope_counter::{PerfTarget, WatchReading};
use pmuscope_events::{EventSet, Problem, Use};
use pmuscope_snapshot::Value;

use crate::reading::{Reading, Tallies};
use crate::run::StatRun;
use crate::silent::why_silent;
use crate::unit::{Unit, UnitGroup};

static NEVER_RAN: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("its group never had the counters: the time was shorter than a round of turns, or others hold them")
        .fix("measure for longer; stop a session on these CPUs, or perf; `pmuscope doctor` lists who has counters")
        .into()
});

/// A sum may leave out threads whose group never ran, as long as they ran for no more than this share of the time. It
/// leaves out no CPU, whose time says nothing of how busy it was.
const NEGLIGIBLE: f64 = 0.01;

pub(crate) struct UnitInterval<'a> {
    pub(crate) unit: &'a Unit,
    /// The growth of each of the unit's groups.
    tallies: Tallies,
    /// The events whose 0 cannot be believed.
    silent: EventSet,
    /// The nanoseconds for which a CPU was idle, if they are known.
    pub(crate) idle: Option<u64>,
    /// Whether the kernel may have stopped counting some of its threads unseen.
    pub(crate) is_unverified: bool,
    /// Whether following the tasks that it started has added a share that matters to its time in the kernel.
    pub(crate) is_inflated: bool,
    /// The thread's own counts, if each thread is to have a row and this one has started others.
    pub(crate) alone: Option<Box<Alone<'a>>>,
}

/// What a thread that has started others has counted by itself.
pub(crate) struct Alone<'a> {
    /// The counts for the thread's row. One interval begins where the last one ended.
    pub(crate) own: UnitInterval<'a>,
    /// The two copies cannot be read at the same instant. The thread's part of the inherited copy lies between these.
    pub(crate) least: UnitInterval<'a>,
    pub(crate) most: UnitInterval<'a>,
}

struct Estimate {
    /// The count, unless the event was never measured.
    count: Option<f64>,
    /// The nanoseconds that the count stands for, of which it was really `measured` for a part.
    time: f64,
    measured: f64,
}

impl StatRun {
    pub(crate) fn measured(&self, earlier: &Reading, later: &Reading) -> Vec<UnitInterval<'_>> {
        let (evidence, mut all) = (self.evidence(&[earlier, later]), Vec::new());
        for (unit, (then, now)) in self.attached.units.iter().zip(earlier.units.iter().zip(&later.units)) {
            // A CPU that has been offline throughout is no part of any sum.
            if unit.was_offline && now.tallies.is_ok() {
                continue;
            }
            let (silent, is_unverified) = (self.silent_in(unit, &evidence), now.history.unknown.is_some());
            let between = |unit, then, now, distrust: &Option<Arc<Problem>>| {
                let tallies = match distrust {
                    Some(problem) => Err(Arc::clone(problem)),
                    None => self.difference(unit, then, now),
                };
                UnitInterval { unit, tallies, silent, idle: None, is_unverified, is_inflated: false, alone: None }
            };
            let mut measured = between(unit, &then.tallies, &now.tallies, &now.history.of_family);
            let time = measured.tallies.iter().flatten().map(|tally| tally.enabled).max().unwrap_or(0);
            let added = now.history.added_nanoseconds.saturating_sub(then.history.added_nanoseconds);
            measured.is_inflated = time > 0 && added as f64 > NEGLIGIBLE * time as f64;
            if let PerfTarget::Cpu(cpu) = unit.subject
                && let (Some(then), Some(now)) = (earlier.idle.get(&cpu), later.idle.get(&cpu))
            {
                measured.idle = Some(now.saturating_sub(*then));
            }
            if now.history.has_descendants
                && let (Some(alone), Some([then_before, then_after]), Some([now_before, now_after])) =
                    (&unit.alone, &then.alone, &now.alone)
            {
                let distrust = &now.history.of_subject;
                measured.alone = Some(Box::new(Alone {
                    own: between(alone, then_after, now_after, distrust),
                    least: between(alone, then_after, now_before, distrust),
                    most: between(alone, then_before, now_after, distrust),
                }));
            }
            all.push(measured);
        }
        all
    }

    fn difference(&self, unit: &Unit, then: &Tallies, now: &Tallies) -> Tallies {
        let (then, mut tallies) = (then.as_ref().map_err(Arc::clone)?, now.clone()?);
        for (tally, then) in tallies.iter_mut().zip(then) {
            tally.enabled = tally.enabled.saturating_sub(then.enabled);
            tally.running = tally.running.saturating_sub(then.running);
            for (event, count) in tally.counts.iter_mut().filter(|(event, _)| !self.is_gauge(**event)) {
                *count = count.wrapping_sub(then.counts[event]);
            }
        }
        limit_to_its_core_type(&unit.groups, &mut tallies);
        Ok(tallies)
    }
}

/// Scaling a thread's count to all of its time would extrapolate one core type into another.
fn limit_to_its_core_type(groups: &[UnitGroup], tallies: &mut [WatchReading]) {
    let stays = groups.iter().zip(&*tallies).filter(|(group, _)| group.events == 0);
    if let Some(there) = stays.map(|(_, tally)| tally.running).reduce(u64::saturating_add) {
        for tally in tallies {
            tally.enabled = there;
        }
    }
}

impl UnitInterval<'_> {
    /// Estimates an event from the groups that measured it together with as much of the formula as any did.
    fn estimate(&self, place: &Use) -> Result<Estimate, Arc<Problem>> {
        if let Some(problem) = self.unit.absent.get(&place.event) {
            return Err(Arc::clone(problem));
        }
        let tallies = self.tallies.as_ref().map_err(Arc::clone)?;
        let having = |scope: EventSet| {
            let has = move |group: &UnitGroup| {
                group.events >> place.event & 1 == 1 && scope & group.rivals & !group.events == 0
            };
            self.unit.groups.iter().zip(tallies).filter(move |(group, _)| has(group)).map(|(_, tally)| tally)
        };
        let count = |tally: &WatchReading| tally.counts[&place.event] as f64;
        let Some(&scope) = place.scopes.iter().find(|scope| having(**scope).any(|tally| tally.running > 0)) else {
            let time = having(0).map(|tally| tally.enabled).max().unwrap_or(0) as f64;
            return Ok(Estimate { count: if time == 0.0 { Some(0.0) } else { None }, time, measured: 0.0 });
        };
        if self.silent >> place.event & 1 == 1 {
            return Err(why_silent(self.unit).into());
        }
        if let Some(whole) = having(scope).find(|tally| tally.running > 0 && tally.running >= tally.enabled) {
            let time = whole.running as f64;
            return Ok(Estimate { count: Some(count(whole)), time, measured: time });
        }
        let time = having(scope).map(|tally| tally.enabled).max().unwrap_or(0) as f64;
        let measured: f64 = having(scope).map(|tally| tally.running as f64).sum();
        let count = (having(scope).map(count).sum::<f64>() * time / measured).round();
        // The count is an estimate even if the turns add up to the whole.
        Ok(Estimate { count: Some(count), time, measured: measured.min(time - 1.0) })
    }
}

/// The sum over those of the units that count the event, each multiplied by its `scale`.
pub(crate) fn sum(units: &[&UnitInterval<'_>], place: &Use, scale: impl Fn(&Unit) -> f64) -> Value<f64> {
    let (mut value, mut time, mut measured, mut left_out) = (0.0_f64, 0.0, 0.0, 0.0);
    for unit in units.iter().filter(|unit| unit.unit.events >> place.event & 1 == 1) {
        let estimate = match unit.estimate(place) {
            Ok(estimate) => estimate,
            Err(problem) => return Value::Absent(problem),
        };
        if estimate.count.is_none() && matches!(unit.unit.subject, PerfTarget::Cpu(_)) {
            return Value::absent(&NEVER_RAN);
        }
        value += estimate.count.unwrap_or(0.0) * scale(unit.unit);
        (time, measured) = (time + estimate.time, measured + estimate.measured);
        left_out += estimate.count.map_or(estimate.time, |_| 0.0);
    }
    if left_out > NEGLIGIBLE * time {
        Value::absent(&NEVER_RAN)
    } else if !value.is_finite() {
        Value::Absent(Problem::new("its count times its .scale in sysfs is too large for a number").into())
    } else if measured < time {
        Value::Estimated { value, coverage: measured / time, time_coverage: None }
    } else {
        Value::Exact(value)
    }
}
