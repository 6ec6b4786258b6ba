//! Measuring what the probe itself adds to a node, by running the real `begin` and `lap` with nothing between them.
//!
//! This also takes every path once, so that none of them takes its first page fault in the worker's loop. It allocates
//! nothing and makes no system call of its own, since a worker that is steered does it inside `begin`.

use std::array;

use pmuscope_counter::ticks;
use pmuscope_record::{RowId, Totals};

use super::budget::Budget;
use super::lap::lap_unsampled;
use super::{Assignment, Histogram, Laps, PerEvent, Worker};

const MAX_BATCHES: usize = 15;

/// How long to measure the usual lap, and each of the ways that laps seldom go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Effort {
    usual: Batches,
    rare: Batches,
}

/// The median of the batches is kept, so interrupts and cold caches do not count. Each is an average over its rounds,
/// as some clocks tick less often than once a lap.
#[derive(Clone, Copy, Debug)]
struct Batches {
    count: usize,
    rounds: u64,
}

/// The totals of some calls.
struct Cost {
    calls: u64,
    lap: PerEvent,
    begin: PerEvent,
}

/// Which way the laps of a measurement are to go.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// The way that the thread's laps go when nothing disturbs them.
    Usual,
    /// The general way, on a thread that has a fast one.
    General,
    /// To the cells for laps that the counters missed.
    OffPmu,
}

impl Effort {
    /// For a probe that is being opened.
    pub(super) const THOROUGH: Self =
        Self { usual: Batches { count: MAX_BATCHES, rounds: 64 }, rare: Batches { count: MAX_BATCHES, rounds: 64 } };

    /// For a worker whose receive ring is filling meanwhile.
    pub(super) fn brief(is_syscall: bool) -> Self {
        let usual = if is_syscall { Batches { count: 5, rounds: 2 } } else { Batches { count: 7, rounds: 16 } };
        Self { usual, rare: Batches { count: 3, rounds: 4 } }
    }
}

/// Calibrates a worker that has just started. A block that has its costs keeps them, so that its values only grow.
pub(super) fn run(laps: &mut Laps, effort: Effort) {
    let worker = laps.worker();
    let (has_group, has_clock) = (worker.group.is_some(), worker.has_clock);
    let start = worker.node(RowId::BURST_START);

    let usual = (has_group || has_clock).then(|| measure(laps, effort.usual, Way::Usual, |_| ())).flatten();
    if laps.worker().budget.is_some() {
        time_for_budget(laps, effort.rare);
    }
    if laps.worker().has_fast_lap {
        // Forcing a detour has a cost of its own, so the laps that it is compared with go through the same motions.
        let [direct, detour] = [false, true].map(|invalid| {
            let invalid = std::hint::black_box(invalid);
            measure(laps, effort.rare, Way::Usual, |laps| laps.worker().view.invalidate_if(invalid))
        });
        let general = measure(laps, effort.rare, Way::General, |_| ());
        let worker = laps.worker();
        // The next lap is free to choose again.
        worker.leave_view();
        (worker.detour_excess, worker.general_excess) =
            (excess(detour, direct.as_ref()), excess(general, usual.as_ref()));
    }

    let mut off_pmu = None;
    if has_group && has_clock {
        let group = laps.worker().group.take();
        off_pmu = measure(laps, effort.rare, Way::OffPmu, |_| ());
        laps.worker().group = group;
    }

    let worker = laps.worker();
    if let Some(turn) = worker.assignment().and_then(Assignment::turn).filter(|_| usual.is_some()) {
        turn.is_fast.get_or_init(|| worker.has_fast_lap);
    }
    for (is_off_pmu, cost) in [(false, usual), (true, off_pmu)] {
        if let Some(cost) = cost.filter(|_| worker.totals(is_off_pmu, RowId::LAP_COST).calls == 0) {
            worker.record(is_off_pmu, RowId::BEGIN_COST, cost.calls, &cost.begin);
            worker.record(is_off_pmu, RowId::LAP_COST, cost.calls, &cost.lap);
        }
    }
    let with_costs = |histogram: Histogram, off_pmu: bool| {
        let per_call = |cost: Totals| {
            (cost.events[if off_pmu { 0 } else { histogram.event }] + cost.calls / 2) / cost.calls.max(1)
        };
        Histogram {
            costs: [RowId::LAP_COST, RowId::BEGIN_COST].map(|row| per_call(worker.totals(off_pmu, row))),
            ..histogram
        }
    };
    (worker.histogram, worker.off_pmu_histogram) =
        (worker.histogram.map(|h| with_costs(h, false)), worker.off_pmu_histogram.map(|h| with_costs(h, true)));
    // SAFETY: see `lap_unsampled`.
    unsafe { worker.unsampled.add(RowId::LAP_COST, 1, 0, 0, |_| 0) };
    worker.rewind(None);
    laps.lap(start, 0);
}

/// What one lap costs beyond another, or nothing if either could not be measured.
fn excess(cost: Option<Cost>, base: Option<&Cost>) -> PerEvent {
    let per_lap = |(cost, base): (Cost, &Cost)| {
        array::from_fn(|i| {
            let [cost_total, base_total] =
                [cost.lap[i].saturating_mul(base.calls), base.lap[i].saturating_mul(cost.calls)];
            cost_total.saturating_sub(base_total) / (cost.calls * base.calls)
        })
    };
    cost.zip(base).map_or_else(PerEvent::default, per_lap)
}

/// A batch counts only if its laps went the way that was meant. `None` if none did, as when the counters
/// are evicted right now.
#[inline(never)]
fn measure(laps: &mut Laps, batches: Batches, way: Way, before_lap: impl Fn(&mut Laps)) -> Option<Cost> {
    let worker = laps.worker();
    let (off_pmu, fast) = (way == Way::OffPmu, way == Way::Usual && worker.has_fast_lap);
    worker.rewind(Some(RowId::BEGIN_TRIAL));
    let (trial, start) = (worker.node(RowId::LAP_TRIAL), worker.node(RowId::BURST_START));
    let totals = |laps: &mut Laps| [RowId::LAP_TRIAL, RowId::BEGIN_TRIAL].map(|row| laps.worker().totals(off_pmu, row));
    laps.begin();

    let (mut kept, mut count) = ([[PerEvent::default(); 2]; MAX_BATCHES], 0);
    for _ in 0..batches.count {
        if way == Way::General {
            laps.worker().force_general();
        }
        let before = totals(laps);
        laps.lap(start, 0);
        // Opaque, so that the loop is compiled as a user's is, and not unrolled.
        for _ in 0..std::hint::black_box(batches.rounds) {
            laps.begin();
            before_lap(laps);
            laps.lap(trial, 0);
        }
        let after = totals(laps);
        if laps.worker().is_fast() == fast && (0..2).all(|row| after[row].calls - before[row].calls == batches.rounds) {
            kept[count] =
                array::from_fn(|row| array::from_fn(|i| after[row].events[i].wrapping_sub(before[row].events[i])));
            count += 1;
        }
    }
    let (kept, events) = (kept.get_mut(..count).filter(|kept| !kept.is_empty())?, laps.worker().cells(off_pmu).1);
    let mut median =
        |row: usize, event: usize| kept.select_nth_unstable_by_key(count / 2, |b| b[row][event]).1[row][event];
    let [lap, begin] =
        array::from_fn(|row| array::from_fn(|event| if event < events { median(row, event) } else { 0 }));
    Some(Cost { calls: batches.rounds, lap, begin })
}

/// Tells the budget how many ticks a lap takes, sampled and unsampled.
#[inline(never)]
fn time_for_budget(laps: &mut Laps, batches: Batches) {
    let trial = laps.worker().node(RowId::LAP_TRIAL);
    let per_round = |laps: &mut Laps, rounds: u64| {
        let batch = |_| {
            let start = ticks();
            for _ in 0..std::hint::black_box(rounds) {
                laps.begin();
                laps.lap(trial, 0);
            }
            ticks().wrapping_sub(start)
        };
        (0..batches.count).map(batch).min().unwrap_or(0) as f64 / rounds as f64
    };
    laps.worker().rewind(Some(RowId::BEGIN_TRIAL));
    // A `begin` that turns is two laps.
    let sampled = per_round(laps, batches.rounds) / 3.0;
    laps.worker().lap = Some(lap_unsampled);
    laps.worker().countdown = u64::MAX;
    let unsampled = per_round(laps, 64) / 2.0;
    let worker = laps.worker();
    worker.lap = Some(worker.sampled_lap());
    worker.budget.iter_mut().for_each(|budget| budget.set_costs(sampled, unsampled));
}

impl Worker {
    /// Makes the next `begin` the first one, which charges nothing.
    pub(super) fn rewind(&mut self, trial: Option<RowId>) {
        (self.countdown, self.between, self.in_sampled_burst, self.trial) =
            (1, self.node(RowId::BURST_START), None, trial);
        self.budget.iter_mut().for_each(Budget::forget_bursts);
    }

    fn is_fast(&self) -> bool {
        self.view.slots() > 0
    }

    /// Switches to general laps, until the kernel next schedules the group.
    fn force_general(&mut self) {
        self.leave_view();
        self.chosen_for = self.group().map(|group| group.generation());
    }

    fn totals(&self, off_pmu: bool, row: RowId) -> Totals {
        let (cells, events) = self.cells(off_pmu);
        // SAFETY: see `cells`.
        unsafe { cells.get(row, events) }
    }

    fn record(&mut self, off_pmu: bool, row: RowId, calls: u64, totals: &PerEvent) {
        let (cells, events) = self.cells(off_pmu);
        // SAFETY: see `cells`.
        unsafe { cells.add(row.min(RowId(RowId::COUNT - 1)), calls, 0, events, |event| totals[event]) };
    }
}
