//! Scopes: nodes that nest.
//!
//! `enter` reads the counters, and adds the deltas to the carry of the call that it interrupts. `leave` reads them, and
//! charges its own node. When the outer call ends, it is charged its carry too, less what the cuts have cost. So cells,
//! histograms, the budget and the trace see whole calls, and a call of which any part was missed counts as missed.

use pmuscope_segment::RowId;

use super::arm64::load_together;
use super::caller::Mistake;
use super::charge::{AnyTotals, Call, Everything, Features, TotalsShape};
use super::costs::{CLOCK_FRACTION_BITS, PerEvent};
use super::read::read_again;
use super::rows::{CheckedRow, Shape};
use super::stack::Depth;
use super::state::{Step, Worker, WorkerRef};
use super::tracer::{CallTimes, Timed};

/// What ends a call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Leave,
    Lap,
    /// The lap with which a plug-in ends a burst.
    LastLap,
}

impl End {
    const fn of_lap(is_last: bool) -> Self {
        if is_last { Self::LastLap } else { Self::Lap }
    }
}

/// What a call has cost so far: its carry, the deltas, and a correction. The clock's is in fractions of a tick.
#[inline(always)]
fn add_up<T: TotalsShape>(shape: Shape, carry: &PerEvent, deltas: &PerEvent, correction: &PerEvent) -> PerEvent {
    let mut sum = PerEvent::default();
    for total in 0..T::WIDTH {
        sum[total] = carry[total].wrapping_add(deltas[total]).wrapping_add(correction[total]);
    }
    if let Shape { slots: clock, has_clock: true } = shape {
        sum[clock] = sum[clock].wrapping_sub(deltas[clock]).wrapping_add(deltas[clock] << CLOCK_FRACTION_BITS);
    }
    sum
}

impl Worker {
    /// The totals of the innermost call, which is ending. The costs are averages, so a sum may lie below 0.
    #[inline(always)]
    fn totals_of_call<T: TotalsShape>(&mut self, end: End) -> PerEvent {
        let correction = match end {
            End::Leave => &PerEvent::default(),
            End::Lap => &self.scope_costs.lap,
            End::LastLap => &self.scope_costs.last_lap,
        };
        let mut sum = add_up::<T>(T::shape(self), &self.stack[self.head.depth].carry, &self.deltas, correction);
        if let Shape { slots: clock, has_clock: true } = T::shape(self) {
            // An odd step goes through every value.
            self.dither = self.dither.wrapping_add(157);
            let rounded = sum[clock].wrapping_add(self.dither.into()).cast_signed() >> CLOCK_FRACTION_BITS;
            sum[clock] = rounded.cast_unsigned();
        }
        for total in &mut sum[..T::WIDTH] {
            *total = total.cast_signed().max(0).cast_unsigned();
        }
        sum
    }

    /// Starts the call that follows a lap at the same depth.
    #[inline(always)]
    pub(super) fn start_call_after_lap<T: TotalsShape>(&mut self, is_traced: bool) {
        let carry = if is_traced { &self.scope_costs.after_traced_lap } else { &self.scope_costs.after_lap };
        self.stack[self.head.depth].carry[..T::WIDTH].copy_from_slice(&carry[..T::WIDTH]);
    }

    /// What `lap` is in a sampled burst, while its call has no carry.
    #[inline(always)]
    pub(super) fn uncarried_lap<F: Features>(&self) -> Step {
        if F::TRACER && self.has_tracer() { lap_unless_traced } else { self.more_steps.flat_lap_entry }
    }

    /// Ends the innermost call, whatever has happened in it. The deltas are its last.
    fn end_any_call(&mut self, row: CheckedRow, packets: u32, end: End) {
        let (shape, depth, is_lap) = (self.rows.shape(), self.head.depth, end != End::Leave);
        let (coverage, off_cpu) = (self.frame().end_call(is_lap), self.frame().take_off_cpu());
        let mut whole_totals = None;
        if self.is_measuring {
            let totals = self.totals_of_call::<AnyTotals>(end);
            let call = Call { cell: self.rows.counted(row), packets, reads: if is_lap { 1 } else { 2 }, off_cpu };
            whole_totals = self.charge_disturbed(call, &totals, coverage).then_some(totals);
            self.deltas = PerEvent::default();
        } else {
            self.count(row, packets);
        }
        if self.traces_nodes() {
            self.trace(depth, is_lap, row, packets, whole_totals.as_ref().map(|totals| &totals[..shape.totals()]));
        }
        if !is_lap && let Some(outer) = depth.outer() {
            // What a scope has missed, the call around it has missed too.
            self.stack[outer].lower_coverage(coverage);
            self.head.depth = outer;
        }
    }

    /// Adds the deltas to the innermost call, which goes on.
    fn keep_deltas(&mut self) {
        if self.is_measuring {
            let (carry, nothing) = (self.frame().carry, PerEvent::default());
            self.frame().carry = add_up::<AnyTotals>(self.rows.shape(), &carry, &self.deltas, &nothing);
            self.head.lap = Some(self.more_steps.carried_lap_entry);
        }
    }

    /// Whether reading the counters again would show anything.
    fn can_read(&self) -> bool {
        self.is_measuring && (self.time_off.is_some() || self.rows.shape().slots == 0)
    }
}

#[inline]
pub(super) extern "C" fn enter_measured(worker: WorkerRef<'_>, node: u64) {
    let push = worker.more_steps.enter;
    worker.read_then(push, node, 0);
}

#[inline]
pub(super) extern "C" fn leave_measured(worker: WorkerRef<'_>, node: u64, packets: u32) {
    let pop = worker.steps.leave;
    worker.read_then(pop, node, packets);
}

/// The second step of `enter`. Every depth takes the same instructions, so that the calibration holds for all.
pub(super) extern "C" fn push_scope<T: TotalsShape, const TRACER: bool>(mut worker: WorkerRef<'_>, node: u64, _: u32) {
    let shape = T::shape(&worker);
    let Worker { head, stack, deltas, scope_costs, .. } = &mut *worker;
    let Some(([interrupted, entered], inner)) = stack.with_inner(head.depth) else { return enter_too_deep(worker) };
    let so_far = add_up::<T>(shape, &interrupted.carry, deltas, &scope_costs.per_cut);
    interrupted.carry[..T::WIDTH].copy_from_slice(&so_far[..T::WIDTH]);
    entered.carry[..T::WIDTH].copy_from_slice(&scope_costs.after_enter[..T::WIDTH]);
    entered.open(node);
    worker.head.depth = inner;
    worker.head.lap = Some(worker.more_steps.carried_lap_entry);
    if TRACER && let Some(tracer) = worker.tracer() {
        tracer.enter(inner);
    }
}

/// The second step of `leave`.
pub(super) extern "C" fn pop_scope<T: TotalsShape, F: Features>(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    let inner = worker.head.depth;
    load_together(inner.offset(), worker.head.burst.bits());
    let Some((cell, outer)) = worker.stack.usual_leave(inner, &worker.rows, true, node) else {
        return leave_slowly(worker, node, packets);
    };
    let totals = worker.totals_of_call::<T>(End::Leave);
    worker.head.depth = outer;
    worker.charge::<T, F>(Call { cell, packets, reads: 2, off_cpu: 0 }, &totals);
    if F::TRACER && worker.traces_nodes() {
        trace_and_read_again::<T>(worker, inner, false, cell.row, packets, &totals);
    } else if F::TRACER {
        read_again(worker);
    }
}

/// The second step of a lap whose call has a carry. A plug-in's `IS_LAST` lap has a cost of its own.
pub(super) extern "C" fn charge_carried_lap<T: TotalsShape, F: Features, const IS_LAST: bool>(
    mut worker: WorkerRef<'_>,
    node: u64,
    packets: u32,
) {
    let depth = worker.head.depth;
    let (Some(cell), true) = (worker.rows.counted_cell(node), worker.stack[depth].is_regular()) else {
        return charge_lap_slowly::<IS_LAST>(worker, node, packets);
    };
    let totals = worker.totals_of_call::<T>(End::of_lap(IS_LAST));
    let call = Call { cell, packets, reads: 1, off_cpu: 0 };
    if IS_LAST {
        worker.charge_last::<T, F>(call, &totals);
    } else {
        worker.charge::<T, F>(call, &totals);
    }
    if F::TRACER && worker.traces_nodes() {
        worker.start_call_after_lap::<T>(true);
        return trace_and_read_again::<T>(worker, depth, true, cell.row, packets, &totals);
    }
    worker.start_call_after_lap::<T>(false);
    if depth == Depth::NO_SCOPE {
        worker.head.lap = Some(worker.uncarried_lap::<F>());
    }
    // A plug-in's calibration has the end of its last lap in the next node's cost.
    if !IS_LAST || F::TRACER {
        end_as_flat_lap(worker, cell.row);
    }
}

#[cold]
#[inline(never)]
extern "C" fn charge_lap_slowly<const IS_LAST: bool>(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    let row = worker.rows.row(node);
    worker.end_any_call(row, packets, End::of_lap(IS_LAST));
    worker.start_call_after_lap::<AnyTotals>(false);
    let is_flat = worker.head.depth == Depth::NO_SCOPE;
    worker.head.lap =
        Some(if is_flat { worker.uncarried_lap::<Everything>() } else { worker.more_steps.carried_lap_entry });
    if worker.can_read() {
        end_as_flat_lap(worker, row);
    }
}

/// Hands a call to the tracer, and keeps what that costs out of every node's counts. It is in their elapsed times.
///
/// What takes more than a record's own words is left to a tail call, so that the rest needs no stack frame.
#[inline(always)]
fn trace_and_read_again<T: TotalsShape>(
    mut worker: WorkerRef<'_>,
    depth: Depth,
    is_lap: bool,
    row: CheckedRow,
    packets: u32,
    totals: &PerEvent,
) {
    let measured = Some((worker.group_number, &totals[..T::shape(&worker).totals()]));
    let Some(tracer) = worker.tracer() else { return };
    match tracer.time(depth, is_lap, row.id()) {
        Timed::Call(times) if !tracer.record_quickly(times, row.id(), packets, measured) => {
            worker.set_deltas::<T>(totals);
            record_and_read_again(worker, row.id().0, packets, times.now, times.elapsed, times.own);
        }
        Timed::Begin => begin_and_read_again(worker),
        _ => read_again(worker),
    }
}

/// The call's totals are in the place of the deltas.
#[inline(never)]
extern "C" fn record_and_read_again(
    mut worker: WorkerRef<'_>,
    row: u64,
    packets: u32,
    now: u64,
    elapsed: u64,
    own: u64,
) {
    let (group, totals, shape) = (worker.group_number, worker.deltas, worker.rows.shape());
    if let Some(tracer) = worker.tracer() {
        tracer.record(CallTimes { now, elapsed, own }, RowId(row), packets, Some((group, &totals[..shape.totals()])));
    }
    read_again(worker);
}

#[inline(never)]
extern "C" fn begin_and_read_again(mut worker: WorkerRef<'_>) {
    if let Some(tracer) = worker.tracer() {
        tracer.begin();
    }
    read_again(worker);
}

/// Follows a lap into `row` with a flat one, so that the next call bears the end of that, as the reader expects.
#[inline(always)]
fn end_as_flat_lap(worker: WorkerRef<'_>, row: CheckedRow) {
    if row.id() != RowId::RESTART {
        let node = worker.rows.node(RowId::RESTART);
        (worker.more_steps.unclaimed_flat_lap)(worker, node, 0);
    }
}

/// The flat lap of a worker that has a tracer. A traced lap is a carried one, as its end has a cost of its own.
extern "C" fn lap_unless_traced(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    if worker.traces_nodes() {
        let lap = worker.more_steps.carried_lap_entry;
        worker.head.lap = Some(lap);
        return lap(worker, node, packets);
    }
    (worker.more_steps.flat_lap_entry)(worker, node, packets);
}

pub(super) extern "C" fn enter_unsampled<const TRACER: bool>(mut worker: WorkerRef<'_>, node: u64) {
    let Some(inner) = worker.head.depth.inner() else { return enter_too_deep(worker) };
    worker.stack[inner].open(node);
    worker.head.depth = inner;
    if TRACER && let Some(tracer) = worker.tracer() {
        tracer.enter(inner);
    }
}

pub(super) extern "C" fn leave_unsampled<const TRACER: bool>(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    let inner = worker.head.depth;
    load_together(inner.offset(), worker.head.burst.bits());
    let Some((cell, outer)) = worker.stack.usual_leave(inner, &worker.rows, false, node) else {
        return leave_slowly(worker, node, packets);
    };
    worker.head.depth = outer;
    worker.head.burst.add(cell.row, packets);
    cell.add(Shape::default(), packets, |_| 0);
    if TRACER && worker.traces_nodes() {
        worker.trace(inner, false, cell.row, packets, None);
    }
}

#[cold]
#[inline(never)]
extern "C" fn enter_too_deep(mut worker: WorkerRef<'_>) {
    worker.keep_deltas();
    let too_deep = worker.frame().too_deep();
    worker.frame().set_too_deep(too_deep.saturating_add(1));
    worker.report(Mistake::TooDeep);
}

/// The rest of a `leave` that is out of order, was disturbed, or names a node of another session.
#[cold]
#[inline(never)]
extern "C" fn leave_slowly(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    if let Some(too_deep) = worker.frame().too_deep().checked_sub(1) {
        worker.keep_deltas();
        worker.frame().set_too_deep(too_deep);
        return worker.report(Mistake::TooDeep);
    }
    let Some(depth) = worker.stack.find(worker.head.depth, node) else {
        worker.keep_deltas();
        return worker.report(Mistake::NotEntered);
    };
    if worker.head.depth > depth {
        worker.report(Mistake::InnerOpen);
    }
    while worker.head.depth > depth {
        let abandoned = worker.frame().node();
        let row = worker.rows.row(abandoned);
        worker.end_any_call(row, 0, End::Leave);
    }
    let row = worker.rows.row(node);
    worker.end_any_call(row, packets, End::Leave);
    if worker.can_read() {
        read_again(worker);
    }
}

/// Ends the scopes that a `begin` finds open, with no packets.
#[cold]
pub(super) fn close_scopes(mut worker: WorkerRef<'_>) {
    worker.frame().set_too_deep(0);
    while worker.head.depth > Depth::NO_SCOPE
        && let Some(leave) = worker.head.leave
    {
        let node = worker.frame().node();
        leave(worker.reborrow(), node, 0);
    }
    worker.report(Mistake::InnerOpen);
}
