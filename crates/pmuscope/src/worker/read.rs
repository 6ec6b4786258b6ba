//! The first step of a measured call: reading the counters, and leaving the deltas since the last reading.
//!
//! A worker's read is one of:
//! - `read_clock`, for a thread that counts only the clock;
//! - a copy of `read_fast` for the way that the counters lie on the PMU now;
//! - `read_general`, for read(2), a group that is off the PMU, or a layout that has no fast copy.
//!
//! A fast read that finds its view outdated makes a detour through the general one, which chooses the next read. The
//! first two have a twin that also charges a flat lap, for a worker that has neither a histogram nor a budget.

#![allow(unsafe_code)]

use std::ptr::fn_addr_eq;

use pmuscope_counter::{Group, Layout, Specialise, specialise, ticks, ticks_unordered};
use pmuscope_segment::RowId;

use super::assignment::Assignment;
use super::costs::{PerEvent, SlowReadCosts};
use super::rows::Shape;
use super::stack::Coverage;
use super::state::{Read, Step, Worker, WorkerRef, discard, lap_carried, lap_flat};

/// Picks what one way into the general read costs beyond a fast read.
type Excess = fn(&SlowReadCosts) -> &PerEvent;

/// What a general read has found, besides the deltas.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    Nothing,
    /// The counters have missed something, as the call's frame now says.
    Gap,
    /// The thread has been switched out or its counters have moved, and dealing with that has taken long.
    Change,
}

impl Worker {
    /// Chooses the first read of an assignment. The worker has something to measure.
    pub(super) fn choose_first_read(&mut self) {
        if self.group().is_some() {
            self.set_read(read_general, None);
        } else {
            self.set_read(read_clock, Some(lap_clock));
        }
    }

    /// Turns `last` from register values into counts, and makes the reads general.
    #[inline(always)]
    pub(super) fn leave_view(&mut self) {
        for slot in 0..self.view.slots() {
            self.last[slot] = self.view.count(slot, self.last[slot]);
        }
        self.view.clear();
        self.chosen_for = None;
        self.set_read(read_general, None);
        // The next lap must not be the fast one of the view that has gone. A carried lap picks the flat one anew.
        self.head.lap = Some(self.more_steps.carried_lap_entry);
    }

    /// Makes the reads fast, if the last general read has left a view that has a fast one, and says whether it has.
    #[cold]
    fn enter_view(&mut self) -> bool {
        self.chosen_for = self.group().map(|group| group.generation());
        let Some(view) = self.group().and_then(|group| group.view()) else { return false };
        let has_clock = self.rows.shape().has_clock;
        let Some((read, lap)) = specialise(&view, FastCopies { has_clock }) else { return false };
        for slot in 0..view.slots() {
            self.last[slot] = view.raw(slot, self.last[slot]);
        }
        self.view = view;
        self.set_read(read, Some(lap));
        true
    }

    fn set_read(&mut self, read: Read, plain_lap: Option<Step>) {
        self.steps.read = read;
        self.set_flat_lap(match plain_lap {
            Some(lap) if !self.histogram.is_on() && self.budget.is_none() => lap,
            _ => lap_flat,
        });
    }

    pub(super) fn set_flat_lap(&mut self, lap: Step) {
        self.more_steps.unclaimed_flat_lap = lap;
        if !self.is_claiming() {
            self.more_steps.flat_lap_entry = lap;
        }
    }

    /// The registers and the clock, unless the view no longer holds. `L` is the layout of the view.
    #[inline(always)]
    fn peek<const N: usize, L: Layout<N>, const CLOCK: bool>(&self) -> Option<([u64; N], u64)> {
        // SAFETY: only the copies that `enter_view` has chosen for this view come here, and `leave_view` removes them.
        // The assignment keeps the view's group alive. A context switch outdates the view, so none can lie in between.
        unsafe { L::read(&self.view, || if CLOCK { ticks_unordered() } else { 0 }) }
    }

    /// Makes a fast reading the last one, and returns the deltas of the counters and of the clock.
    #[inline(always)]
    fn advance<const N: usize, L: Layout<N>, const CLOCK: bool>(
        &mut self,
        now: [u64; N],
        ticks: u64,
    ) -> ([u64; N], u64) {
        let deltas = std::array::from_fn(|slot| L::delta(&self.view, slot, now[slot], self.last[slot]));
        for (last, raw) in self.last.iter_mut().zip(now) {
            *last = raw;
        }
        (deltas, if CLOCK { self.advance_clock(ticks) } else { 0 })
    }

    #[inline(always)]
    fn advance_clock(&mut self, now: u64) -> u64 {
        now.wrapping_sub(std::mem::replace(&mut self.last_ticks, now))
    }

    /// Reads by the method that is right in every state, for a call with this node.
    #[inline(never)]
    fn read_group(&mut self, node: u64, excess: Excess) -> Found {
        let Shape { slots, has_clock } = self.rows.shape();
        let is_revoked = |worker: &Self| worker.assignment().is_some_and(Assignment::is_revoked);
        // What it costs to find a group off the PMU depends on why it is, so that cannot be calibrated, and is left out.
        let mut before_read = (has_clock && self.time_off.is_none()).then(ticks);
        let reading = self.group().and_then(Group::read);
        let mut now = if has_clock { ticks() } else { 0 };
        if is_revoked(self) {
            // The rest of the burst is counted and not measured. The next `begin` finds the mail.
            self.time_off = None;
            self.frame().lower_coverage(Coverage::Nothing);
            return Found::Gap;
        }
        let was_switched_out = self.was_switched_out();
        if was_switched_out {
            (before_read, now) = (None, self.take_out_off_cpu(node));
        }
        let started = std::mem::replace(&mut self.last_ticks, now);
        self.deltas[slots] = match before_read {
            Some(ended) => ended.wrapping_sub(started).saturating_add_signed(self.slow_read_costs.left_out_read),
            None => now.wrapping_sub(started),
        };

        // The stretch is whole if the group was on the PMU at both ends and lost no time in between. A context switch
        // or a wrap passes this test, and an eviction or a spell on another core type does not.
        let is_whole = reading.is_some_and(|reading| Some(reading.time_off) == self.time_off);
        self.time_off = reading.map(|reading| reading.time_off);
        if !is_whole {
            self.frame().lower_coverage(Coverage::ClockOnly);
        }
        let Some(reading) = reading else { return Found::Gap };
        if is_whole {
            let excess = excess(&self.slow_read_costs);
            for slot in 0..slots {
                self.deltas[slot] = reading.counts[slot].wrapping_sub(self.last[slot]);
            }
            for (delta, excess) in self.deltas[..=slots].iter_mut().zip(excess) {
                *delta = delta.saturating_sub(*excess);
            }
        }
        self.last = reading.counts;

        let is_rescheduled = self.group().map(|group| group.generation()) != self.chosen_for;
        if self.has_fast_read && is_rescheduled && self.enter_view() || was_switched_out {
            Found::Change
        } else if is_whole {
            Found::Nothing
        } else {
            Found::Gap
        }
    }
}

/// Reads the counters again, so that the work since the last reading is in no call.
#[inline(always)]
pub(super) fn read_again(worker: WorkerRef<'_>) {
    let node = worker.rows.node(RowId::RESTART);
    worker.read_then(discard, node, 0);
}

extern "C" fn read_clock(mut worker: WorkerRef<'_>, node: u64, packets: u32, then: Step) {
    let now = ticks();
    if worker.was_switched_out() {
        return read_clock_slowly(worker, node, packets, then);
    }
    worker.deltas[0] = worker.advance_clock(now);
    then(worker, node, packets);
}

extern "C" fn lap_clock(mut worker: WorkerRef<'_>, node: u64, packets: u32) {
    let now = ticks();
    let Some(cell) = worker.rows.counted_cell_if_equal(node, worker.switch_locks()) else {
        return lap_carried(worker, node, packets);
    };
    let elapsed = worker.advance_clock(now);
    worker.head.burst.add(cell.row, packets);
    cell.add(Shape { slots: 0, has_clock: true }, packets, |_| elapsed);
}

#[cold]
#[inline(never)]
extern "C" fn read_clock_slowly(mut worker: WorkerRef<'_>, node: u64, packets: u32, then: Step) {
    let now = worker.take_out_off_cpu(node);
    worker.deltas[0] = worker.advance_clock(now);
    go_on_after(Found::Gap, worker, node, packets, then);
}

extern "C" fn read_fast<const N: usize, L: Layout<N>, const CLOCK: bool>(
    mut worker: WorkerRef<'_>,
    node: u64,
    packets: u32,
    then: Step,
) {
    let Some((now, ticks)) = worker.peek::<N, L, CLOCK>() else { return detour(worker, node, packets, then) };
    let (deltas, elapsed) = worker.advance::<N, L, CLOCK>(now, ticks);
    for (place, delta) in worker.deltas.iter_mut().zip(deltas) {
        *place = delta;
    }
    if CLOCK {
        worker.deltas[N] = elapsed;
    }
    then(worker, node, packets);
}

extern "C" fn lap_fast<const N: usize, L: Layout<N>, const CLOCK: bool>(
    mut worker: WorkerRef<'_>,
    node: u64,
    packets: u32,
) {
    let Some((now, ticks)) = worker.peek::<N, L, CLOCK>() else { return lap_by_detour(worker, node, packets) };
    let Some(cell) = worker.rows.counted_cell(node) else { return lap_flat(worker, node, packets) };
    worker.head.burst.add(cell.row, packets);
    let (deltas, elapsed) = worker.advance::<N, L, CLOCK>(now, ticks);
    cell.add(Shape { slots: N, has_clock: CLOCK }, packets, |total| deltas.get(total).copied().unwrap_or(elapsed));
}

#[cold]
#[inline(never)]
extern "C" fn lap_by_detour(worker: WorkerRef<'_>, node: u64, packets: u32) {
    let then = worker.steps.flat_lap;
    detour(worker, node, packets, then);
}

#[cold]
#[inline(never)]
extern "C" fn detour(mut worker: WorkerRef<'_>, node: u64, packets: u32, then: Step) {
    worker.leave_view();
    let found = worker.read_group(node, |costs| &costs.detour);
    go_on_after(found, worker, node, packets, then);
}

extern "C" fn read_general(mut worker: WorkerRef<'_>, node: u64, packets: u32, then: Step) {
    let in_flat_lap: Excess = |costs| &costs.general_in_flat_lap;
    let is_flat_lap = fn_addr_eq(then, worker.steps.flat_lap);
    match worker.read_group(node, std::hint::select_unpredictable(is_flat_lap, in_flat_lap, |costs| &costs.general)) {
        Found::Nothing => then(worker, node, packets),
        found => go_on_after(found, worker, node, packets, then),
    }
}

/// Takes the second step after a read that was disturbed.
fn go_on_after(found: Found, mut worker: WorkerRef<'_>, node: u64, packets: u32, mut then: Step) {
    // Only the steps that have a carry look at the call's frame.
    worker.head.lap = Some(worker.more_steps.carried_lap_entry);
    if fn_addr_eq(then, worker.steps.flat_lap) {
        then = worker.more_steps.carried_lap;
    }
    // A carried lap reads again by itself.
    let reads_again = fn_addr_eq(then, worker.more_steps.carried_lap) || fn_addr_eq(then, discard as Step);
    if found == Found::Change && !reads_again {
        let deltas = worker.deltas;
        read_again(worker.reborrow());
        worker.deltas = deltas;
    }
    if worker.time_off.is_none() && matches!(worker.rows.shape(), Shape { slots: 1.., has_clock: true }) {
        return go_on_off_pmu(worker, node, packets, then);
    }
    // This must be a jump, as whatever ran after the step would be counted in the next call.
    then(worker, node, packets);
}

/// Takes the second step while the counters are off the PMU. The steps differ widely in cost there, so they are left
/// out of every call, as the read is.
#[cold]
#[inline(never)]
extern "C" fn go_on_off_pmu(mut worker: WorkerRef<'_>, node: u64, packets: u32, then: Step) {
    then(worker.reborrow(), node, packets);
    worker.last_ticks = ticks();
}

/// Picks the fast read and the fast lap for a layout.
struct FastCopies {
    has_clock: bool,
}

impl Specialise for FastCopies {
    type Code = (Read, Step);

    fn for_layout<const N: usize, L: Layout<N>>(self) -> (Read, Step) {
        if self.has_clock {
            (read_fast::<N, L, true>, lap_fast::<N, L, true>)
        } else {
            (read_fast::<N, L, false>, lap_fast::<N, L, false>)
        }
    }
}
