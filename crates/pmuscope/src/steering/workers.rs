//! Which probe writes which block of the segment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use pmuscope_counter::{Owner, TargetThread};
use pmuscope_events::{Host, Problem, locked};
use pmuscope_segment::{Block, ClaimWriter, MAX_THREADS, Process, Segment, SessionDescription, ThreadDescription};
use pmuscope_snapshot::ControlAddress;
use pmuscope_trace::Drain;
use rustix::thread::Pid;

use super::calibrations::Calibrations;
use super::epoch::Epoch;
use super::follower::Follower;
use super::missing::Missing;
use super::notes::{Lasts, Notes};
use super::report::Reporting;
use super::schedule::Schedule;
use crate::error::Error;
use crate::placement::Placement;
use crate::trace::Selection;
use crate::waker::Waker;
use crate::worker::{Assignment, Caller, Opened, Sender, Traced, Tracer};

/// The part of a session that its probes and its control thread keep alive.
#[derive(Debug)]
pub struct Workers {
    pub(crate) segment: Arc<Segment>,
    /// A forked child must not take the lock, which a thread that it does not have may be holding.
    pub(crate) owner: Owner,
    pub(crate) host: Arc<Host>,
    /// The number of the session's row 0. Each session has a range of its own.
    pub(crate) first_node: u64,
    pub(super) followers: Mutex<Vec<Follower>>,
    /// The ids of the nodes that end with this epoch. Its lock also keeps other threads from changing names, and the
    /// lock of `state` is never taken after it.
    pub(super) retired: Mutex<BTreeSet<usize>>,
    /// Whether any epoch has traced. Until one has, a worker can add a node without waiting for the lock of `state`. This
    /// is set under the lock of `retired`, and before the trace's patterns are first held against the names.
    pub(super) has_traced: AtomicBool,
    /// The trace that the session is saving. Its lock is taken with or without that of `state`, and never before it.
    pub(super) drain: Mutex<Drain>,
    state: Mutex<SteeringState>,
}

#[derive(Debug)]
pub(super) struct SteeringState {
    pub(super) epoch: Epoch,
    /// The description that readers see, without its notes.
    pub(super) description: SessionDescription,
    pub(super) notes: Notes,
    /// A probe's number is its position here, plus one.
    pub(super) slots: Vec<WorkerSlot>,
    pub(super) is_closed: bool,
    /// The threads that count nothing in this epoch, though they have asked to.
    pub(super) missing: Missing,
    pub(super) reporting: Reporting,
    /// By tid, where each thread claims its samples while a profile runs. That outlasts a probe.
    pub(super) profiled: BTreeMap<u32, Arc<ClaimWriter>>,
    pub(super) schedule: Option<Schedule>,
    pub(super) calibrations: Calibrations,
    pub(super) waker: Option<Arc<Waker>>,
    pub(super) marks: Vec<Arc<str>>,
    /// The events that `lib.pmu.read` has recorded from counters other than the session's, by id.
    pub(super) outside_counters: Vec<Arc<str>>,
    /// `None` unless the epoch traces.
    pub(super) selection: Option<Selection>,
    placement: Option<Placement>,
    misplaced: Option<Problem>,
}

/// A place for one probe at a time.
#[derive(Debug, Default)]
pub(super) struct WorkerSlot {
    pub(super) thread: Option<WorkerThread>,
    /// This epoch's block, which outlasts the thread.
    pub(super) totals: Option<WorkerBlock>,
}

#[derive(Debug)]
pub(crate) struct WorkerThread {
    pub(crate) name: String,
    /// The name under which a table adds the thread up with others, if it has an ambient probe.
    pub(crate) pool: Option<Arc<str>>,
    pub(crate) tid: Pid,
    pub(crate) caller: Option<Caller>,
    pub(crate) target: TargetThread,
    pub(crate) sender: Sender<Assignment>,
}

#[derive(Debug)]
pub(super) struct WorkerBlock {
    pub(super) block: Arc<Block>,
    /// This is boxed so that the slots are quick to move as a pool grows.
    description: Box<ThreadDescription>,
    tracer: Option<Arc<Traced>>,
    /// For each group that has had a turn, whether its costs in the block are those of a fast lap. It is known once the
    /// thread has left.
    is_fast: Vec<Option<bool>>,
}

impl Workers {
    pub(crate) fn new(segment: Segment, description: SessionDescription, epoch: Epoch, first_node: u64) -> Self {
        let host = Arc::clone(&epoch.host);
        let state = SteeringState {
            selection: epoch.selection(),
            epoch,
            description,
            notes: Notes::default(),
            slots: Vec::new(),
            is_closed: false,
            missing: Missing::default(),
            reporting: Reporting::default(),
            profiled: BTreeMap::new(),
            schedule: None,
            calibrations: Calibrations::default(),
            waker: None,
            marks: Vec::new(),
            outside_counters: Vec::new(),
            placement: None,
            misplaced: None,
        };
        let (segment, owner) = (segment.into(), Owner::current());
        let (followers, retired, drain) = Default::default();
        let has_traced = state.selection.is_some().into();
        Self { segment, owner, host, first_node, followers, retired, has_traced, drain, state: state.into() }
    }

    /// Records that the control thread has started, and listens at `socket`.
    pub(crate) fn set_control(&self, placement: Placement, socket: String, waker: Arc<Waker>) {
        let mut state = self.lock();
        state.description.control = Some(ControlAddress { cpus: String::new(), socket });
        (state.placement, state.waker) = (Some(placement), Some(waker));
        state.place();
        self.publish(&state);
    }

    /// Records that the control thread listens at another path.
    pub(crate) fn set_socket(&self, socket: String) {
        let mut state = self.lock();
        if let Some(control) = &mut state.description.control {
            control.socket = socket;
        }
        self.publish(&state);
    }

    /// Whether no thread is changing the workers at this moment.
    pub(crate) fn is_free(&self) -> bool {
        !matches!(self.state.try_lock(), Err(TryLockError::WouldBlock))
    }

    /// Adds a note to the snapshots, unless it is there already.
    pub fn add_note(&self, lasts: Lasts, note: Problem) {
        self.set_note(lasts, Some(note));
    }

    /// Gives a topic its note, or with `None` ends the note, whose cause has gone.
    pub(crate) fn set_note(&self, topic: Lasts, note: Option<Problem>) {
        self.set_note_in(&mut self.lock(), topic, note);
    }

    pub(super) fn set_note_in(&self, state: &mut SteeringState, lasts: Lasts, note: Option<Problem>) {
        let has_changed = match note {
            Some(note) => state.notes.add(lasts, note),
            None => state.notes.end(lasts),
        };
        if has_changed {
            self.publish(state);
        }
    }

    /// Records that the calling thread's work is in no row, so that every sum says that it lacks a thread.
    pub(crate) fn leave_out_caller(&self, why: &Problem) {
        self.leave_out(&mut self.lock(), rustix::thread::gettid(), why);
    }

    fn leave_out(&self, state: &mut SteeringState, tid: Pid, why: &Problem) {
        if state.missing.add(tid, why) {
            self.publish(state);
        }
    }

    /// Makes the control thread look at what another thread has changed.
    pub(crate) fn wake_control_thread(&self) {
        if let Some(waker) = &self.lock().waker {
            waker.wake();
        }
    }

    /// Moves the control thread away from the workers, where they are now.
    pub(crate) fn place_control_thread(&self) {
        let mut state = self.lock();
        if state.place() {
            self.publish(&state);
        }
    }

    /// Stops moving the control thread, which is about to end.
    pub(crate) fn take_placement(&self) -> Option<Placement> {
        self.lock().placement.take()
    }

    /// Gives the calling thread a vacant slot whose block has the same description, or else a new one, and returns its
    /// number. `adopt` runs once its assignment is in its mailbox. `None` once closed.
    pub(crate) fn join(&self, mut thread: WorkerThread, adopt: impl FnOnce()) -> Result<Option<usize>, Error> {
        let mut state = self.lock();
        if state.is_closed {
            return Ok(None);
        }
        // A group that takes turns is calibrated in its first, after its thread has joined.
        if state.schedule.is_some() {
            state.learn_calibrations();
        }
        let cpu = rustix::thread::sched_getcpu();
        let (mut description, opened) =
            state.epoch.open_thread(&thread.name, thread.target, cpu, thread.pool.is_some());
        description.pool.clone_from(&thread.pool);
        let has_our_costs = |totals: &WorkerBlock| {
            let mut groups = totals.is_fast.iter().zip(&opened.groups);
            groups.all(|(is_fast, group)| is_fast.is_none_or(|is_fast| is_fast == group.opened_fast()))
        };
        let vacant = |is_suitable: &dyn Fn(Option<&WorkerBlock>) -> bool| {
            state.slots.iter().position(|slot| slot.thread.is_none() && is_suitable(slot.totals.as_ref()))
        };
        let is_ours = |totals: &WorkerBlock| *totals.description == description && has_our_costs(totals);
        let mut slot = vacant(&|totals| totals.is_some_and(is_ours))
            .or_else(|| vacant(&|totals| totals.is_none()))
            .unwrap_or(state.slots.len());
        // A pool that numbers its threads without end would fill the session. Once half of that is taken, the pool goes on
        // in its earlier threads' rows.
        if slot >= MAX_THREADS / 2 && slot == state.slots.len() && thread.pool.is_some() {
            let is_of_our_pool = |totals: &WorkerBlock| {
                let renamed =
                    ThreadDescription { name: Arc::clone(&description.name), ..(*totals.description).clone() };
                renamed == description && has_our_costs(totals)
            };
            slot = vacant(&|totals| totals.is_some_and(is_of_our_pool)).unwrap_or(slot);
        }

        let refused = |problem: Problem| problem.context(format!("cannot add `{}`", thread.name));
        if slot == MAX_THREADS {
            let problem = Problem::new(format!("the session has reached its limit of {MAX_THREADS} threads"))
                .fix("give a thread that replaces another the same name, so that it takes over its rows");
            self.leave_out(&mut state, thread.tid, &problem);
            return Err(Error::limit(refused(problem)));
        }
        let totals = match state.slots.get_mut(slot).and_then(|slot| slot.totals.take()) {
            Some(totals) => totals,
            None => {
                let added = self.add_totals(&state.epoch, state.selection.as_ref(), slot, &thread, description);
                added.map_err(|problem| {
                    self.leave_out(&mut state, thread.tid, &problem);
                    Error::host(refused(problem))
                })?
            }
        };
        let assignment = totals.assignment(opened, &thread, &state.calibrations);
        thread.sender.post(assignment.with_claims(state.profiled.get(&thread.tid()).cloned()));
        adopt();

        // Most threads need nothing that looks at all the others, so a large pool's open as quickly as a small one's.
        state.calibrations.learn_from(thread.sender.sent());
        let (has_turns, moves_control_thread) = (thread.has_turns(), state.has_to_place_for(&thread));
        if slot == state.slots.len() {
            state.slots.push(WorkerSlot::default());
        }
        state.slots[slot] = WorkerSlot { thread: Some(thread), totals: Some(totals) };
        if moves_control_thread && state.place() {
            self.publish(&state);
        }
        if has_turns {
            state.start_schedule();
        }
        // Last, so that the page faults of getting ready are not the worker's.
        state.slots[slot].count_usage(&Process::own(), true);
        Ok(Some(slot))
    }

    /// Vacates a slot, and returns the sender, which owns what the worker may still hold.
    pub(crate) fn leave(&self, slot: usize) -> Option<Sender<Assignment>> {
        let mut state = self.lock();
        let SteeringState { slots, calibrations, .. } = &mut *state;
        let slot = slots.get_mut(slot)?;
        slot.count_usage(&Process::own(), false);
        let WorkerThread { sender, .. } = slot.thread.take()?;
        calibrations.learn_from(sender.sent());
        if let Some(totals) = &mut slot.totals
            && let Some(last) = sender.sent().next_back()
        {
            let known = std::mem::take(&mut totals.is_fast);
            let known = |group: usize| known.get(group).copied().flatten();
            totals.is_fast =
                last.are_costs_fast().enumerate().map(|(group, is_fast)| known(group).or(is_fast)).collect();
        }
        // The thread's next probe must find the counters free.
        for assignment in sender.sent() {
            assignment.revoke();
        }
        Some(sender)
    }

    pub(super) fn add_totals(
        &self,
        epoch: &Epoch,
        selection: Option<&Selection>,
        slot: usize,
        thread: &WorkerThread,
        mut description: ThreadDescription,
    ) -> Result<WorkerBlock, Problem> {
        description.pool.clone_from(&thread.pool);
        let description = Box::new(description);
        let block = self.segment.add_block(epoch.number, slot as u32 + 1, thread.tid(), &description)?;
        let ring = locked(&block.ring).take().zip(selection);
        let tracer = ring.map(|(ring, selection)| {
            let has_event_list = !epoch.settings.tracing.events().is_empty();
            Traced::new(Tracer::new(ring, Arc::clone(&selection.points), has_event_list), epoch.traced_events())
        });
        Ok(WorkerBlock { block: block.into(), description, tracer: tracer.map(Arc::new), is_fast: Vec::new() })
    }

    /// Shows readers the state. This fails only for want of memory, and they then keep the last one.
    pub(super) fn publish(&self, state: &SteeringState) {
        let mut description = state.description.clone();
        description.notes.extend(state.missing.notes().chain(state.notes.shown()));
        description.notes.extend(state.misplaced.iter().chain(&state.epoch.notes).cloned());
        description.missing_threads = state.missing.count();
        description.notes.extend(state.selection.iter().flat_map(Selection::notes));
        if let Some(trace) = &mut description.trace {
            trace.marks.clone_from(&state.marks);
            trace.outside_counters.clone_from(&state.outside_counters);
        }
        let _ = self.segment.describe(&description);
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, SteeringState> {
        locked(&self.state)
    }
}

impl SteeringState {
    pub(super) fn threads(&mut self) -> impl Iterator<Item = &mut WorkerThread> {
        self.slots.iter_mut().flat_map(|slot| &mut slot.thread)
    }

    /// Keeps the costs that the workers have measured.
    pub(super) fn learn_calibrations(&mut self) {
        for thread in self.slots.iter().flat_map(|slot| &slot.thread) {
            self.calibrations.learn_from(thread.sender.sent());
        }
    }

    /// Has the control thread rotate, if a worker has been given turns and it is not doing that already.
    pub(super) fn start_schedule(&mut self) {
        let has_turns = self.threads().any(|thread| thread.has_turns());
        if has_turns && self.schedule.is_none() {
            self.schedule = Some(Schedule::new());
            if let Some(waker) = &self.waker {
                waker.wake();
            }
        }
    }

    /// Whether a new worker can change where the control thread is to run.
    fn has_to_place_for(&self, thread: &WorkerThread) -> bool {
        if self.misplaced.is_some() {
            // Workers may have left since, and have freed a CPU. A pool's thread does not stop to find that out.
            return thread.pool.is_none();
        }
        self.placement.as_ref().is_some_and(|placement| placement.is_pinned(thread.tid))
    }

    /// Places the control thread, and says whether that changed anything.
    fn place(&mut self) -> bool {
        let Some((placement, control)) = self.placement.as_ref().zip(self.description.control.as_mut()) else {
            return false;
        };
        let placed = placement.avoid(self.slots.iter().filter_map(|slot| Some(slot.thread.as_ref()?.tid)));
        let has_changed = (&placed.0, &placed.1) != (&control.cpus, &self.misplaced);
        (control.cpus, self.misplaced) = placed;
        has_changed
    }
}

impl WorkerSlot {
    /// Starts or stops adding what the kernel counts for the thread to its row.
    pub(super) fn count_usage(&self, process: &Process, is_counting: bool) {
        if let (Some(thread), Some(totals)) = (&self.thread, &self.totals) {
            totals.block.update_holder(|holder| holder.counting(process, thread.tid(), is_counting));
        }
    }
}

impl WorkerThread {
    fn has_turns(&self) -> bool {
        self.sender.sent().next_back().is_some_and(Assignment::has_turns)
    }

    pub(super) fn tid(&self) -> u32 {
        self.tid.as_raw_nonzero().get().cast_unsigned()
    }
}

impl WorkerBlock {
    pub(super) fn assignment(&self, opened: Opened, thread: &WorkerThread, calibrations: &Calibrations) -> Assignment {
        let (block, tracer) = (Arc::clone(&self.block), self.tracer.clone());
        Assignment::new(block, &self.description, opened, tracer, thread.caller, |setting| calibrations.find(setting))
    }
}
