//! The second step of a measured call: handing its totals to the node's cell, its histogram, the budget and the tracer.
//!
//! Most steps are compiled for a few numbers of [`TotalsShape`] and sets of [`Features`], and once for any. A step takes the
//! same instructions for every row, so that the calibration holds for all.

use pmuscope_events::MAX_EVENTS;

use super::costs::PerEvent;
use super::rows::{CheckedRow, Measure, RowCell, Shape};
use super::stack::{Coverage, Depth};
use super::state::{Worker, WorkerRef};
use super::tracer::Timed;

/// Which totals a step is compiled for.
pub(super) trait TotalsShape {
    /// How many numbers its arithmetic takes. Those past the totals mean nothing, and save a loop.
    const WIDTH: usize;

    fn shape(worker: &Worker) -> Shape;
}

pub(super) struct FixedTotals<const SLOTS: usize, const CLOCK: bool>;
pub(super) struct AnyTotals;

impl<const SLOTS: usize, const CLOCK: bool> TotalsShape for FixedTotals<SLOTS, CLOCK> {
    const WIDTH: usize = SLOTS + CLOCK as usize;

    #[inline(always)]
    fn shape(_: &Worker) -> Shape {
        Shape { slots: SLOTS, has_clock: CLOCK }
    }
}

impl TotalsShape for AnyTotals {
    const WIDTH: usize = MAX_EVENTS + 1;

    #[inline(always)]
    fn shape(worker: &Worker) -> Shape {
        worker.rows.shape()
    }
}

/// What a step is compiled for, besides the cell. `None` has it look at the worker.
pub(super) trait Features {
    const HISTOGRAM: Option<bool> = None;
    const BUDGET: Option<bool> = None;
    const TRACER: bool = false;
}

pub(super) struct Exactly<const HISTOGRAM: bool, const BUDGET: bool>;
pub(super) type Plain = Exactly<false, false>;
pub(super) type HistogramOnly = Exactly<true, false>;
pub(super) type BudgetOnly = Exactly<false, true>;
pub(super) struct Untraced;
pub(super) struct Everything;

impl<const HISTOGRAM: bool, const BUDGET: bool> Features for Exactly<HISTOGRAM, BUDGET> {
    const HISTOGRAM: Option<bool> = Some(HISTOGRAM);
    const BUDGET: Option<bool> = Some(BUDGET);
}

impl Features for Untraced {}

impl Features for Everything {
    const TRACER: bool = true;
}

/// A call that has ended.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) cell: RowCell,
    pub(super) packets: u32,
    /// How many times the counters were read for it.
    pub(super) reads: u64,
    /// The ticks for which the thread was switched out in it.
    pub(super) off_cpu: u64,
}

impl Worker {
    /// Charges a call that the counters have measured whole.
    #[inline(always)]
    pub(super) fn charge<T: TotalsShape, F: Features>(&mut self, call: Call, totals: &PerEvent) {
        self.head.burst.add(call.cell.row, call.packets);
        self.charge_last::<T, F>(call, totals);
    }

    /// As [`Worker::charge`], for the call that ends a plug-in's burst. Nothing follows that could be billed as idle.
    #[inline(always)]
    pub(super) fn charge_last<T: TotalsShape, F: Features>(&mut self, call: Call, totals: &PerEvent) {
        let (shape, Call { cell, packets, reads, off_cpu }) = (T::shape(self), call);
        cell.add(shape, packets, |total| totals[total]);
        if F::HISTOGRAM.unwrap_or(self.histogram.is_on()) {
            // The clock is the histogram's total wherever it is counted.
            let measured = if shape.has_clock {
                totals[shape.slots]
            } else {
                self.set_deltas::<T>(totals);
                self.deltas[self.histogram.total()]
            };
            self.histogram.add(cell.row, measured.wrapping_add(off_cpu), self.rows.weight);
        }
        if F::BUDGET.unwrap_or(self.budget.is_some()) {
            self.tally.add(cell.row, reads);
            // A budget samples long bursts more often than short ones, which would bias estimates that had no weights.
            self.rows.add_weighted(cell.row, shape, packets, totals);
        }
    }

    /// Charges a call that was disturbed in any way, and says whether its totals are whole.
    pub(super) fn charge_disturbed(&mut self, call: Call, totals: &PerEvent, coverage: Coverage) -> bool {
        let (shape, row) = (self.rows.shape(), call.cell.row);
        self.rows.add_off_cpu(row, call.off_cpu);
        match coverage {
            Coverage::Whole => self.charge::<AnyTotals, Everything>(call, totals),
            Coverage::ClockOnly => {
                let ticks = totals[shape.slots];
                self.head.burst.add(row, call.packets);
                self.rows.add(Measure::OffPmu, row, 1, call.packets, &[ticks]);
                if self.off_pmu_histogram.is_on() {
                    self.off_pmu_histogram.add(row, ticks.wrapping_add(call.off_cpu), self.rows.weight);
                }
                self.tally.add(row, call.reads);
            }
            Coverage::Nothing => self.count(row, call.packets),
        }
        coverage == Coverage::Whole
    }

    /// Counts a call that is not measured.
    #[inline(always)]
    pub(super) fn count(&mut self, row: CheckedRow, packets: u32) {
        self.head.burst.add(row, packets);
        self.rows.add_unsampled(row, packets);
    }

    /// Times a call that has ended at `depth`, and records it with its totals if it has any.
    #[inline(always)]
    pub(super) fn trace(&mut self, depth: Depth, is_lap: bool, row: CheckedRow, packets: u32, totals: Option<&[u64]>) {
        let measured = totals.map(|totals| (self.group_number, totals));
        if let Some(tracer) = self.tracer() {
            match tracer.time(depth, is_lap, row.id()) {
                Timed::Call(times) if !tracer.record_quickly(times, row.id(), packets, measured) => {
                    tracer.record(times, row.id(), packets, measured);
                }
                Timed::Begin => tracer.begin(),
                _ => {}
            }
        }
    }

    /// Leaves a call's totals in place of the deltas, for code that cannot have them in registers.
    #[inline(always)]
    pub(super) fn set_deltas<T: TotalsShape>(&mut self, totals: &PerEvent) {
        self.deltas[..T::WIDTH].copy_from_slice(&totals[..T::WIDTH]);
    }
}

/// The second step of a flat lap.
pub(super) extern "C" fn charge_flat_lap<T: TotalsShape, F: Features>(
    mut worker: WorkerRef<'_>,
    node: u64,
    packets: u32,
) {
    let Some(cell) = worker.rows.counted_cell(node) else { return charge_foreign_lap(worker, node, packets) };
    let mut deltas = PerEvent::default();
    deltas[..T::WIDTH].copy_from_slice(&worker.deltas[..T::WIDTH]);
    worker.charge::<T, F>(Call { cell, packets, reads: 1, off_cpu: 0 }, &deltas);
}

#[cold]
#[inline(never)]
extern "C" fn charge_foreign_lap(worker: WorkerRef<'_>, node: u64, packets: u32) {
    let node = worker.rows.node(worker.rows.row(node).id());
    (worker.steps.flat_lap)(worker, node, packets);
}

/// The lap of a burst that is not sampled.
pub(super) extern "C" fn lap_unsampled(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    let Some(cell) = worker.rows.unsampled_cell(node) else { return lap_unsampled_traced(worker, node, packets) };
    worker.head.burst.add(cell.row, packets);
    cell.add(Shape::default(), packets, |_| 0);
}

/// The lap of such a burst, for a worker that has a tracer or for a node of another session.
#[inline(never)]
pub(super) extern "C" fn lap_unsampled_traced(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    let (row, depth) = (worker.rows.row(node), worker.head.depth);
    worker.count(row, packets);
    if worker.traces_nodes() {
        worker.trace(depth, true, row, packets, None);
    }
}
