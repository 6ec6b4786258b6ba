//! A worker's state, and the part of `begin` and `lap` that is inlined in its loop.

#![allow(unsafe_code)]

mod budget;
mod calibrate;
pub(crate) mod foreign;
mod lap;
mod nest;
mod tracer;
mod wrap;

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pmuscope_counter::{Counts, Group, Method, Registration, View, Wiped};
use pmuscope_events::{MAX_EVENTS, Problem};
use pmuscope_record::{Cells, RowId};

use self::budget::Budget;
use self::calibrate::Effort;
use self::foreign::Caller;
use self::lap::{LAP_CLOCK, lap_general, lap_unsampled, turn};
use self::nest::{Charge, Nest, NestExcess, charge_for};
pub(super) use self::tracer::Tracer;
use self::wrap::Histogram;
use super::assignment::{Assignment, Turn};
use super::handover::{Lender, Mailbox};
use super::roster::{Occupant, Roster};
use crate::error::Error;

/// Takes the worker, a [`crate::Node`]'s number and the packets.
///
/// The caller has the worker exclusively, on its own thread, and took the function from it.
type Lap = unsafe extern "C" fn(*mut Shared, u64, u32);

/// A number per total of the counted group: the counters' slots, and then the clock.
type PerEvent = [u64; MAX_EVENTS + 1];

/// Owns a worker's state.
#[derive(Debug)]
pub(super) struct Handle {
    pub(super) laps: Laps,
    state: Wiped<Shared>,
}

/// The way into a worker's state, for its own thread. In a forked child the state is all zeros.
#[derive(Debug)]
pub(super) struct Laps(*mut Shared);

/// It starts as `struct pmuscope_probe` does: see `foreign`.
#[derive(Debug)]
#[repr(C)]
struct Shared {
    ids: UnsafeCell<Ids>,
    /// The one thing that another thread touches.
    mailbox: Mailbox<Assignment>,
    worker: UnsafeCell<Worker>,
    membership: UnsafeCell<Option<Membership>>,
}

/// What C reads inline, where ids count from 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
struct Ids {
    /// The number of id 0. Each id is two further on.
    first: u64,
    /// How many ids are known to be good.
    count: u64,
    /// Which marks are on. It is null unless the worker traces.
    marks: *const AtomicBool,
}

/// What a worker keeps of a group from one turn to the next, so that it calibrates only in the first.
#[derive(Debug)]
pub(super) struct Tuning {
    has_fast_lap: bool,
    detour_excess: PerEvent,
    general_excess: PerEvent,
    nest_excess: NestExcess,
    histogram: Option<Histogram>,
    off_pmu_histogram: Option<Histogram>,
    budget: Option<Budget>,
    sample: u32,
}

/// A seat on the roster, which lends assignments to the mailbox for as long as it is held.
#[derive(Debug)]
struct Membership {
    roster: Arc<Roster>,
    seat: usize,
    _registration: Registration,
}

/// The fields that a lap uses come first, in the order in which it loads them. Those that `Laps` reads inline are
/// harmless when a fork has zeroed them.
#[derive(Debug)]
#[repr(C)]
struct Worker {
    lap: Option<Lap>,
    /// `begin`s until the next [`turn`].
    countdown: u64,
    /// The node that `begin` charges.
    between: u64,
    unsampled: Cells,
    first_node: u64,
    counted: Cells,
    last_ticks: u64,
    /// At the last lap: register values under `view` while `measure` is a fast lap, and counts otherwise.
    last: Counts,
    view: View,

    /// What reads the counters in a sampled burst.
    measure: Lap,
    /// Whether laps go there now, and find something to read.
    is_measuring: bool,
    charge: Charge,
    nest: Nest,
    /// The assignment's.
    tracer: Option<NonNull<Tracer>>,
    nest_excess: NestExcess,
    /// Whose code makes the calls, unless it is Rust's.
    caller: Option<Caller>,
    histogram: Option<Histogram>,
    budget: Option<Budget>,
    /// The group's time off the PMU at the last general read. `None` if it was off then.
    time_off: Option<u64>,
    /// The group's generation when `measure` was chosen.
    chosen_for: Option<u32>,
    /// Whether the thread's cost was calibrated on a fast lap. If not, it never uses one.
    has_fast_lap: bool,
    /// What a detour and a general lap cost beyond a fast lap, whose cost is the one that the reader subtracts.
    detour_excess: PerEvent,
    general_excess: PerEvent,
    off_pmu: Cells,
    /// The same histogram with that way's costs, if it is of the clock, which those laps measure too.
    off_pmu_histogram: Option<Histogram>,
    weighted: Cells,
    slots: usize,
    has_clock: bool,

    sample: u32,
    /// Whether the burst under way is sampled. `None` before the first.
    in_sampled_burst: Option<bool>,
    /// While calibrating, the row that stands in for `unattributed`. Every burst is then sampled.
    trial: Option<RowId>,
    random: fastrand::Rng,

    /// What it holds of the mailbox, which keeps the cells and the group alive.
    assignment: Option<NonNull<Assignment>>,
    /// The assignment's, unless the calibration has hidden it to see what a lap without it costs.
    group: Option<NonNull<Group>>,
}

impl Handle {
    /// A worker that counts nothing.
    pub(super) fn off(caller: Option<Caller>) -> Result<Self, Problem> {
        let (ids, worker) = (Ids::default().into(), Worker::off(0, super::random(), caller).into());
        let state = Wiped::new(Shared { ids, mailbox: Mailbox::new(), worker, membership: None.into() })?;
        Ok(Self { laps: Laps(state.as_ptr()), state })
    }

    /// Takes a seat for the calling thread, opens its counters and calibrates. To be called once.
    pub(super) fn join(&mut self, roster: &Arc<Roster>, name: &str) -> Result<(), Error> {
        let Some(shared) = self.state.get() else { return Ok(()) };
        let registration = Registration::new(&roster.host);
        // SAFETY: only this worker reads the groups. `drop` takes it off the roster before its registration and its
        // mailbox go.
        let (target, lender) = unsafe { (registration.target(), Lender::new(NonNull::from(&shared.mailbox))) };
        let occupant = Occupant { name: name.to_owned(), tid: registration.tid(), target, lender };
        self.laps.worker().first_node = roster.first_node;
        *self.laps.ids() = Ids {
            first: roster.node(RowId::of_node(0)).0,
            count: roster.segment.node_count() as u64,
            ..Ids::default()
        };
        let seat = roster.join(occupant, || self.laps.switch(|_| Effort::THOROUGH))?;
        let membership = seat.map(|seat| Membership { roster: Arc::clone(roster), seat, _registration: registration });
        // SAFETY: `self` is borrowed exclusively, and no other thread touches this field.
        unsafe { *shared.membership.get() = membership };
        Ok(())
    }
}

impl Drop for Handle {
    // Inlined, so that the handle's address goes nowhere and a loop can keep `laps` in a register.
    #[inline(always)]
    fn drop(&mut self) {
        self.state.get().into_iter().for_each(Shared::leave);
    }
}

impl Shared {
    /// The worker's last act.
    fn leave(&self) {
        // SAFETY: only the worker's thread touches this field.
        let membership = unsafe { (*self.membership.get()).as_ref() };
        let own = membership.filter(|membership| membership.roster.owner.is_current());
        // SAFETY: the handle is being dropped. Its last burst ends here, and may fire the trigger.
        own.and_then(|_| unsafe { (*self.worker.get()).tracer() }).into_iter().for_each(Tracer::begin);
        if let Some(lender) = own.and_then(|Membership { roster, seat, .. }| roster.leave(*seat)) {
            // SAFETY: the handle is being dropped.
            unsafe { lender.recall() };
        }
    }
}

impl Laps {
    #[inline(always)]
    pub(super) fn begin(&mut self) {
        let shared = self.0;
        // SAFETY: mapped, and borrowed exclusively but for the mailbox. Zeroed, it never turns: the countdown wraps.
        let node = unsafe {
            let worker = UnsafeCell::raw_get(&raw const (*shared).worker);
            (*worker).countdown = (*worker).countdown.wrapping_sub(1);
            if (*worker).countdown == 0 || (*shared).mailbox.has_mail() { turn(shared) } else { (*worker).between }
        };
        self.lap(node, 0);
    }

    #[inline(always)]
    pub(super) fn lap(&mut self, node: u64, packets: u32) {
        let shared = self.0;
        // SAFETY: mapped, and borrowed exclusively on its own thread. Zeroed, it has no function.
        unsafe {
            if let Some(lap) = (*UnsafeCell::raw_get(&raw const (*shared).worker)).lap {
                lap(shared, node, packets);
            }
        }
    }

    /// Takes up what is in the mailbox, and calibrates with the effort that suits a lap with or without a system call.
    fn switch(&mut self, effort: fn(bool) -> Effort) {
        // SAFETY: mapped.
        let mailbox = unsafe { &(*self.0).mailbox };
        while mailbox.has_mail() {
            self.worker().keep_tuning();
            // The worker stops using its last assignment here, and the new one lives until the next.
            let Some(assignment) = mailbox.take() else { return };
            let worker = self.worker();
            let off = Worker::off(worker.first_node, worker.random.fork(), worker.caller);
            *worker = Worker { assignment: Some(assignment), ..off };
            let is_calibrated = worker.start();
            let marks = worker.tracer().map_or(std::ptr::null(), |tracer| tracer.points().marks.as_ptr());
            self.ids().marks = marks;
            let worker = self.worker();
            if !is_calibrated {
                let is_syscall = worker.group().is_some_and(|group| matches!(group.method(), Method::Syscall(_)));
                calibrate::run(self, effort(is_syscall));
            }
        }
    }

    fn ids(&mut self) -> &mut Ids {
        // SAFETY: mapped, and `self` is borrowed exclusively. Zero bytes are valid.
        unsafe { &mut *UnsafeCell::raw_get(&raw const (*self.0).ids) }
    }

    /// Whether it counts. If so, this is no forked child.
    #[inline(always)]
    fn is_on(&self) -> bool {
        // SAFETY: mapped, and zero bytes are `None`.
        unsafe { (*UnsafeCell::raw_get(&raw const (*self.0).worker)).lap.is_some() }
    }

    /// The state. Nothing leads here in a forked child, which has no mail, no countdown and no roster.
    fn worker(&mut self) -> &mut Worker {
        // SAFETY: mapped, and `self` is borrowed exclusively.
        unsafe { &mut *UnsafeCell::raw_get(&raw const (*self.0).worker) }
    }
}

impl Worker {
    fn off(first_node: u64, random: fastrand::Rng, caller: Option<Caller>) -> Self {
        Self {
            lap: None,
            countdown: 0,
            between: 0,
            unsampled: Cells::NONE,
            first_node,
            counted: Cells::NONE,
            last_ticks: 0,
            last: Counts::default(),
            view: View::EMPTY,
            measure: lap_unsampled,
            is_measuring: false,
            charge: charge_for(0),
            nest: Nest::EMPTY,
            tracer: None,
            nest_excess: NestExcess::default(),
            caller,
            histogram: None,
            budget: None,
            time_off: None,
            chosen_for: None,
            has_fast_lap: false,
            detour_excess: PerEvent::default(),
            general_excess: PerEvent::default(),
            off_pmu: Cells::NONE,
            off_pmu_histogram: None,
            weighted: Cells::NONE,
            slots: 0,
            has_clock: false,
            sample: 1,
            in_sampled_burst: None,
            trial: None,
            random,
            assignment: None,
            group: None,
        }
    }

    /// Turns on, if the assignment has anything to count. Returns false if that has yet to be calibrated.
    fn start(&mut self) -> bool {
        // SAFETY: see the field.
        let Some(assignment) = self.assignment.map(|assignment| unsafe { assignment.as_ref() }) else { return true };
        let Some((duty, turn)) = assignment.duty.as_ref().zip(assignment.turn()) else { return true };
        self.unsampled = duty.unsampled;
        self.tracer = duty.traced.as_ref().and_then(|traced| NonNull::new(traced.tracer.get()));
        self.tracer().into_iter().for_each(Tracer::begin);
        self.set_sampled(false);
        self.rewind(None);
        if assignment.is_pause {
            return true;
        }
        (self.counted, self.off_pmu, self.weighted) = (turn.counted, duty.off_pmu, turn.weighted);
        // SAFETY: the cells are this worker's while it holds the assignment.
        let (group, tuning) = unsafe { ((*turn.group.get()).as_mut(), (*turn.tuning.get()).take()) };
        (self.slots, self.has_clock) = (group.as_ref().map_or(0, |group| group.slots()), duty.has_clock);
        self.group = group.map(NonNull::from);
        self.charge = charge_for(self.cells(false).1);
        let is_calibrated = tuning.is_some();
        let tuning = tuning.unwrap_or_else(|| {
            let histogram = duty.block.buckets.zip(turn.histogram);
            let histogram = histogram.map(|(buckets, event)| Histogram { buckets, event, costs: [0; 2] });
            Tuning {
                has_fast_lap: self.group().is_some_and(Group::has_fast_read),
                detour_excess: PerEvent::default(),
                general_excess: PerEvent::default(),
                nest_excess: NestExcess::default(),
                histogram,
                off_pmu_histogram: histogram.filter(|histogram| histogram.event == self.slots),
                budget: duty.budget_percent.map(Budget::new),
                sample: duty.sample,
            }
        });
        Tuning {
            has_fast_lap: self.has_fast_lap,
            detour_excess: self.detour_excess,
            general_excess: self.general_excess,
            nest_excess: self.nest_excess,
            histogram: self.histogram,
            off_pmu_histogram: self.off_pmu_histogram,
            budget: self.budget,
            sample: self.sample,
        } = tuning;
        self.measure = match self.group {
            Some(_) => lap_general,
            None if self.has_clock => LAP_CLOCK,
            None => lap_unsampled,
        };
        self.set_sampled(true);
        is_calibrated
    }

    /// Leaves its tuning with the group, unless that was off the PMU while it was being calibrated.
    fn keep_tuning(&mut self) {
        let Some(turn) = self.calibrated_turn() else { return };
        let tuning = Tuning {
            has_fast_lap: self.has_fast_lap,
            detour_excess: self.detour_excess,
            general_excess: self.general_excess,
            nest_excess: self.nest_excess,
            histogram: self.histogram,
            off_pmu_histogram: self.off_pmu_histogram,
            budget: self.budget.clone(),
            sample: self.sample,
        };
        // SAFETY: the cell is this worker's while it holds the assignment.
        unsafe { *turn.tuning.get() = Some(tuning) };
    }

    fn calibrated_turn(&self) -> Option<&Turn> {
        self.assignment().filter(|assignment| !assignment.is_pause)?.turn().filter(|turn| turn.is_fast.get().is_some())
    }

    #[inline(always)]
    fn assignment(&self) -> Option<&Assignment> {
        // SAFETY: see the field.
        self.assignment.map(|assignment| unsafe { assignment.as_ref() })
    }

    #[inline(always)]
    fn group(&mut self) -> Option<&mut Group> {
        // SAFETY: it is in the assignment's cell, which is this worker's.
        self.group.map(|mut group| unsafe { group.as_mut() })
    }

    fn node(&self, row: RowId) -> u64 {
        self.first_node + row.0
    }

    /// A group's cells and how many events it has. The assignment keeps them alive and this thread's alone.
    fn cells(&self, off_pmu: bool) -> (Cells, usize) {
        let clock = usize::from(self.has_clock);
        if off_pmu && self.slots > 0 { (self.off_pmu, clock) } else { (self.counted, self.slots + clock) }
    }
}
