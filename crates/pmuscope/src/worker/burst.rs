//! The calls that are inlined in a worker's loop, and the slow path of `begin`, which decides how a burst is measured.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_counter::{ticks, ticks_per_second, ticks_unordered};
use pmuscope_segment::{MAX_MARKS, RowId};

use super::arm64::load_together;
use super::assignment::Assignment;
use super::budget::{BurstCalls, COLD_SAMPLE};
use super::caller::Rehearsed;
use super::scopes::close_scopes;
use super::sizes::{next_stretch, start_study};
use super::stack::Depth;
use super::state::{Ids, Shared, Worker, WorkerHead, WorkerRef};
use super::timer::TimedBurst;

/// Set in the countdown of a worker that samples every burst. A plug-in sees that countdown as a negative number.
const EVERY_BURST: u64 = 1 << 63;
/// Set in any other countdown of a worker that traces or is profiled, so that a plug-in counts none of its bursts inline.
const NOT_INLINE: u64 = 3 << 62;
/// The bursts from one sign of life to the next, for a worker that samples every burst. The first keeps their cost in
/// `unattributed` near one instruction a call.
const HEARTBEAT_BURSTS: RangeInclusive<u32> = 16..=1024;
/// Signs of life that come closer together than this are spaced further apart.
const HEARTBEAT_SECONDS: f64 = 0.002;

/// A worker as its loop sees it: borrowed exclusively on its own thread, and all zeros if this is a forked child.
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct Calls<'a>(NonNull<Shared>, PhantomData<&'a mut Worker>);

impl<'a> Calls<'a> {
    /// # Safety
    /// The state is mapped for `'a`, and the caller is its thread and has it exclusively.
    #[inline(always)]
    pub(super) unsafe fn new(shared: NonNull<Shared>) -> Self {
        Self(shared, PhantomData)
    }

    #[inline(always)]
    pub(super) fn of(worker: WorkerRef<'a>) -> Self {
        Self(worker.as_ptr(), PhantomData)
    }

    #[inline(always)]
    pub(crate) fn begin(&mut self) {
        let node = match self.head().timer.end_burst() {
            Some(unusual) => begin_after_unusual(Calls(self.0, PhantomData), unusual),
            None => self.next_burst(),
        };
        self.lap(node, 0);
    }

    /// Ends the burst and decides on the next. It returns the node that `begin` is to lap.
    #[inline(always)]
    fn next_burst(&mut self) -> u64 {
        // The burst is ended in a copy, so that its words are loaded together with the countdown's.
        let WorkerHead { countdown, between, depth, mut burst, .. } = *self.head();
        load_together(countdown, between);
        load_together(depth.offset(), burst.bits());
        if self.count_down() {
            return begin_slowly(Calls(self.0, PhantomData));
        }
        let node = between + burst.end();
        self.head().burst = burst;
        node
    }

    /// An odd number is an idle poll.
    #[inline(always)]
    pub(crate) fn lap(&mut self, node: u64, packets: u32) {
        if let Some(lap) = self.head().lap {
            // SAFETY: a state that has a function has not been wiped.
            lap(unsafe { WorkerRef::new(self.0) }, node, packets);
        }
    }

    #[inline(always)]
    pub(crate) fn enter(&mut self, node: u64) {
        if let Some(enter) = self.head().enter {
            // SAFETY: a state that has a function has not been wiped.
            enter(unsafe { WorkerRef::new(self.0) }, node);
        }
    }

    /// An odd number is an idle poll.
    #[inline(always)]
    pub(crate) fn leave(&mut self, node: u64, packets: u32) {
        if let Some(leave) = self.head().leave {
            // SAFETY: a state that has a function has not been wiped.
            leave(unsafe { WorkerRef::new(self.0) }, node, packets);
        }
    }

    /// Fires a mark if it is on. `session` is the first node of the mark's session, if the caller knows that.
    #[inline(always)]
    pub(crate) fn mark(&mut self, id: usize, session: Option<u64>, value: u64) {
        let marks = self.ids().marks;
        let Some(mut worker) = self.if_tracing() else { return };
        // SAFETY: a worker that traces points to its tracer's marks, of which there are `MAX_MARKS`.
        let is_on = || id < MAX_MARKS && unsafe { (*marks.add(id)).load(Relaxed) };
        if session.is_none_or(|session| session == worker.rows.first_node()) && is_on() {
            // SAFETY: only a worker that has a tracer points to marks.
            unsafe { worker.tracer().unwrap_unchecked() }.ring.mark(ticks_unordered(), id, value);
        }
    }

    /// Fires `lib.pmu.read` with one of the session's counters, and says whether it has.
    #[inline(always)]
    pub(crate) fn trace_read(&mut self, index: u32) -> bool {
        self.if_tracing().is_some_and(|worker| trace_read(worker, index))
    }

    /// Ends a burst with a lap and begins the next, with one reading for both unless `begin` has more to do.
    #[inline(always)]
    pub(super) fn lap_and_begin(mut self, node: u64, packets: u32) {
        match self.head().timer.end_burst_of(packets) {
            Some(unusual) => lap_and_begin_after_unusual(self, node, packets, unusual),
            None => self.lap_into_next_burst(node, packets),
        }
    }

    #[inline(always)]
    fn lap_into_next_burst(mut self, node: u64, packets: u32) {
        if self.count_down() {
            return lap_and_begin_slowly(self, node, packets);
        }
        // SAFETY: zero bytes are a valid `None`, and `self` is borrowed exclusively.
        let charge = unsafe { (*UnsafeCell::raw_get(&raw const (*self.0.as_ptr()).worker)).untraced_last_lap };
        match charge {
            // SAFETY: a state that has a function has not been wiped.
            Some(charge) => unsafe { WorkerRef::new(self.0) }.read_then(charge, node, packets),
            None if self.ids().marks.is_null() => self.lap(node, packets),
            None => lap_and_begin_slowly(self, node, packets),
        }
    }

    /// Records a burst that the timer has not. If its followers are to be studied, this `begin` takes its slow path.
    #[inline(always)]
    fn time_unusual(&mut self, burst: TimedBurst) {
        let Some(mut worker) = self.if_on() else { return };
        if worker.study.is_under_way {
            // The burst's last lap is still to come, and would bear the work.
            worker.study.unusual = Some(burst);
        } else if worker.time_unusual(burst) {
            worker.head.countdown = EVERY_BURST | 1;
        }
    }

    /// The worker, if it is on.
    #[inline(always)]
    pub(super) fn if_on(&mut self) -> Option<WorkerRef<'_>> {
        // SAFETY: a state that has a function has not been wiped.
        self.head().lap.map(|_| unsafe { WorkerRef::new(self.0) })
    }

    /// The worker, if it has a tracer.
    #[inline(always)]
    pub(super) fn if_tracing(&mut self) -> Option<WorkerRef<'_>> {
        // SAFETY: a state that points to marks has not been wiped.
        (!self.ids().marks.is_null()).then(|| unsafe { WorkerRef::new(self.0) })
    }

    #[inline(always)]
    pub(super) fn head(&mut self) -> &mut WorkerHead {
        // SAFETY: the head is the worker's first field, zero bytes are a valid one, and `self` is borrowed exclusively.
        unsafe { &mut *UnsafeCell::raw_get(&raw const (*self.0.as_ptr()).worker).cast() }
    }

    #[inline(always)]
    pub(super) fn ids(&mut self) -> &mut Ids {
        // SAFETY: zero bytes are valid ids, and `self` is borrowed exclusively.
        unsafe { &mut *UnsafeCell::raw_get(&raw const (*self.0.as_ptr()).ids) }
    }

    #[inline(always)]
    fn has_mail(&self) -> bool {
        // SAFETY: the mailbox is made of atomics, and zero bytes are an empty one.
        unsafe { (*self.0.as_ptr()).mailbox.has_mail() }
    }

    /// Counts a `begin`, and says whether it has to take its slow path.
    #[inline(always)]
    fn count_down(&mut self) -> bool {
        let head = self.head();
        head.countdown = head.countdown.wrapping_sub(1);
        head.countdown as u32 == 0 || head.depth != Depth::NO_SCOPE || self.has_mail()
    }

    /// A lap that costs the same whether or not its call has had scopes.
    #[inline(always)]
    fn last_lap(&mut self, node: u64, packets: u32) {
        match self.if_on() {
            Some(worker) if worker.is_measuring => {
                let charge = worker.more_steps.last_lap;
                worker.read_then(charge, node, packets)
            }
            _ => self.lap(node, packets),
        }
    }
}

impl WorkerHead {
    /// Ends the burst, and returns the node that gets what lies between it and the next.
    #[inline(always)]
    fn end_burst(&mut self) -> u64 {
        self.between + self.burst.end()
    }
}

#[cold]
#[inline(never)]
fn begin_after_unusual(mut calls: Calls<'_>, burst: TimedBurst) -> u64 {
    calls.time_unusual(burst);
    calls.next_burst()
}

#[cold]
#[inline(never)]
extern "C" fn lap_and_begin_after_unusual(mut calls: Calls<'_>, node: u64, packets: u32, burst: TimedBurst) {
    calls.time_unusual(burst);
    calls.lap_into_next_burst(node, packets);
}

#[cold]
#[inline(never)]
extern "C" fn lap_and_begin_slowly(mut calls: Calls<'_>, node: u64, packets: u32) {
    calls.last_lap(node, packets);
    if let Some(mut worker) = calls.if_on() {
        worker.take_plugins_lead(node, packets);
    }
    let start = begin_slowly(Calls(calls.0, PhantomData));
    calls.last_lap(start, 0);
}

/// The part of `begin` that is not inlined. It returns the node that `begin` is to lap.
#[cold]
#[inline(never)]
fn begin_slowly(mut calls: Calls<'_>) -> u64 {
    let has_mail = calls.has_mail();
    if !has_mail && calls.if_on().is_none() {
        // The countdown of a worker that is off has wrapped. This may be a forked child, whose state is all zeros.
        return 0;
    }
    // SAFETY: a state that is on or has mail has not been wiped.
    let mut worker = unsafe { WorkerRef::new(calls.0) };
    if worker.head.depth != Depth::NO_SCOPE {
        close_scopes(worker.reborrow());
    }
    if !has_mail && worker.head.countdown == EVERY_BURST && !worker.study.is_due() {
        worker.beat();
    }
    if !has_mail && worker.head.countdown as u32 == 0 && worker.study.gap.rest > 0 {
        let bursts = next_stretch(worker.reborrow());
        worker.count_down_from(bursts);
    }
    if !has_mail && worker.head.countdown as u32 != 0 {
        return worker.head.end_burst();
    }
    start_next_burst(worker)
}

/// Ends the burst, takes up any mail, and decides whether the next burst is sampled.
///
/// A sampled burst always starts with the end of an ordinary lap, so its first node bears the same cost as the others.
#[inline(always)]
fn start_next_burst(mut worker: WorkerRef<'_>) -> u64 {
    let idle = worker.head.burst.end();
    // Totals stand still once a stop has returned.
    let is_stopped = worker.shared().mailbox.has_mail() && worker.assignment().is_some_and(Assignment::is_revoked);
    if !is_stopped {
        let between = worker.head.between + idle;
        Calls::of(worker.reborrow()).lap(between, 0);
    }
    if worker.shared().mailbox.has_mail() && worker.trial.is_none() {
        (worker.shared().take_mail)(worker.reborrow());
    }
    let start = worker.rows.node(RowId::BURST_START);
    if worker.head.lap.is_none() {
        return start;
    }

    worker.end_timed_burst();
    let mut has_studied = worker.end_study();
    let gap = worker.unsampled_bursts();
    worker.in_sampled_burst = Some(gap == 0);
    worker.set_sampled(gap == 0);
    if gap == 0 && worker.study.is_due() && worker.trial.is_none() {
        start_study(worker.reborrow());
        has_studied = true;
    }
    if worker.rows.weight > 1 || worker.budget.is_some() {
        let bursts = worker.first_stretch_of(gap.max(1));
        worker.count_down_from(bursts);
        worker.study.count_down(gap.max(1));
        worker.give_sign_of_life(ticks_unordered());
    } else if worker.trial.is_some() {
        worker.head.countdown = u64::MAX;
    } else {
        worker.beat();
    }
    let has_gaps = worker.shared().caller.is_none_or(|caller| caller.has_gaps);
    let between = worker.trial.unwrap_or(if has_gaps { RowId::UNATTRIBUTED } else { RowId::BURST_START });
    worker.head.between = worker.rows.node(between);

    if gap == 0 && worker.rows.weight >= COLD_SAMPLE.into() {
        // The end of a lap that has gone cold would be charged to the burst's first node.
        Calls::of(worker.reborrow()).lap(start, 0);
        warm_plugin(worker.reborrow());
    }
    if worker.trial.is_none() {
        worker.time_next_burst(has_studied);
    }
    if gap == 0
        && let Some(budget) = &mut worker.budget
    {
        budget.begin_burst(ticks());
        worker.tally = BurstCalls::default();
    }
    start + idle
}

/// Runs a plug-in's measuring hooks once, before a sampled burst. Unsampled bursts take none of that code, and its
/// cache misses would go to the host's nodes.
fn warm_plugin(mut worker: WorkerRef<'_>) {
    if worker.trial.is_none() && worker.is_plugins() {
        let countdown = std::mem::replace(&mut worker.head.countdown, u64::MAX);
        worker.trial = Some(RowId::BURST_START);
        worker.stop_recording_bursts();
        rehearse(worker.reborrow(), 1, Rehearsed::Nested);
        (worker.head.countdown, worker.trial) = (countdown, None);
    }
}

/// Runs a C caller's own rounds, with its ids standing for the rows of the calibration.
pub(super) fn rehearse(mut worker: WorkerRef<'_>, rounds: u32, kind: Rehearsed) {
    let Some(caller) = worker.shared().caller else { return };
    let trials = Ids { first: worker.rows.node(RowId::TRIALS[0]), count: RowId::TRIALS.len() as u64, ..*worker.ids() };
    let ids = std::mem::replace(worker.ids(), trials);
    (caller.rehearse)(worker.for_c(), 0, rounds, kind as c_int);
    *worker.ids() = ids;
}

#[inline(never)]
extern "C" fn trace_read(mut worker: WorkerRef<'_>, index: u32) -> bool {
    if !worker.tracer().is_some_and(|tracer| tracer.points.has_reads.load(Relaxed)) {
        return false;
    }
    let Some(assignment) = worker.assignment() else { return false };
    let Some(total) = assignment.turn().and_then(|turn| turn.traced.get(index as usize)) else { return false };
    let value = match *total {
        _ if assignment.is_pause || assignment.is_revoked() => None,
        Some(slot) if slot < worker.rows.shape().slots => {
            worker.group().and_then(|group| Some(group.read()?.counts[slot]))
        }
        clock => clock.map(|_| ticks()),
    };
    worker.tracer().map(|tracer| tracer.ring.read(ticks_unordered(), index, None, value)).is_some()
}

impl Worker {
    /// Makes the next `begin` the first one, which charges nothing. With a row, the bursts from then on are trials.
    pub(super) fn rewind(&mut self, trial: Option<RowId>) {
        (self.head.countdown, self.head.between) = (1, self.rows.node(RowId::BURST_START));
        (self.in_sampled_burst, self.trial) = (None, trial);
        self.head.burst.end();
        if let Some(budget) = &mut self.budget {
            budget.forget_bursts();
        }
    }

    /// Has `begin` take its slow path again after this many bursts.
    pub(super) fn count_down_from(&mut self, bursts: u32) {
        self.head.countdown = u64::from(bursts) | if self.has_tracer() || self.is_claiming() { NOT_INLINE } else { 0 };
    }

    /// How many bursts to leave unsampled, starting with the next. Every burst has the same chance, one in `sample`.
    ///
    /// The gaps are random, or traffic with a rhythm of its own could be sampled at the same beat every time.
    fn unsampled_bursts(&mut self) -> u32 {
        let longest = 2 * (self.rows.weight as u32 - 1);
        match self.in_sampled_burst {
            _ if self.trial.is_some() => 0,
            Some(true) => self.random.u32(0..=longest),
            Some(false) => 0,
            // What is left of a gap when one comes in at a random moment. The first burst is cold, and would bias the
            // estimate if it were sampled any more often than the others.
            None => self.random.u32(0..=longest).min(self.random.u32(0..=longest + 1)),
        }
    }

    /// Lets the budget time the burst that has ended, and choose the sampling anew.
    fn end_timed_burst(&mut self) {
        if self.in_sampled_burst == Some(true)
            && let Some(budget) = &mut self.budget
            && let Some(pace) = budget.end_burst(ticks(), self.tally)
            && self.trial.is_none()
        {
            self.rows.weight = pace.sample.into();
            if let Some(plan) = self.assignment().and_then(|assignment| assignment.plan.as_ref()) {
                plan.block.set_pace(pace);
            }
        }
    }

    /// Gives a sign of life for a worker that samples every burst, and counts down to the next.
    fn beat(&mut self) {
        let now = ticks_unordered();
        // The session has measured the clock's rate already.
        let is_soon = (now.wrapping_sub(self.last_seen) as f64) < HEARTBEAT_SECONDS * ticks_per_second();
        let bursts = if is_soon { self.heartbeat * 2 } else { self.heartbeat / 2 };
        self.heartbeat = bursts.clamp(*HEARTBEAT_BURSTS.start(), *HEARTBEAT_BURSTS.end());
        let bursts = self.heartbeat.min(self.study.bursts_left).max(1);
        self.head.countdown = EVERY_BURST | u64::from(bursts);
        self.study.count_down(bursts);
        self.give_sign_of_life(now);
    }
}
