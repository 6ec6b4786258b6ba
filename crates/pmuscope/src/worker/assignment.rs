//! Everything that a worker needs in order to count one plan, made ready by whichever thread makes the system calls.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use pmuscope_counter::{Group, Switch, SwitchWatch, ThreadLogs, Widths};
use pmuscope_events::Encoding;
use pmuscope_segment::{Block, Cells, ClaimWriter, Role, ThreadDescription};

use super::budget::Budget;
use super::caller::Caller;
use super::costs::{Costs, Quality};
use super::tracer::Tracer;

/// What a worker is to count from its next `begin`. The default is nothing.
#[derive(Debug, Default)]
pub(crate) struct Assignment {
    pub(super) plan: Option<Arc<ThreadPlan>>,
    /// Which of the plan's groups has the counters.
    turn: usize,
    /// The worker is to leave that group alone, and count only calls and packets.
    pub(crate) is_pause: bool,
    /// Where the worker claims its samples, while a profile runs.
    claims: Option<Arc<ClaimWriter>>,
    is_revoked: AtomicBool,
}

/// What one thread counts in one epoch.
#[derive(Debug)]
pub(super) struct ThreadPlan {
    pub(super) block: Arc<Block>,
    pub(super) unsampled: Cells,
    pub(super) off_pmu: Cells,
    pub(super) has_clock: bool,
    pub(super) sample: u32,
    pub(super) budget_percent: Option<f64>,
    traced: Option<Arc<Traced>>,
    /// What measures the thread's time off the CPU, if it counts the clock and the host allows.
    switch_watch: Option<WatchCell>,
    /// What the kernel logs for the thread, if there is a trigger and the host allows.
    pub(super) logs: Option<Arc<ThreadLogs>>,
    /// Never empty.
    turns: Vec<Turn>,
}

/// A watch that is the worker's alone.
#[derive(Debug)]
struct WatchCell(UnsafeCell<SwitchWatch>);

// SAFETY: no thread but the plan's worker looks into the cell.
unsafe impl Sync for WatchCell {}

/// What has been opened for one thread.
#[derive(Debug, Default)]
pub(crate) struct Opened {
    /// The first group is on.
    pub(crate) groups: Vec<Group>,
    /// The events of each group.
    pub(crate) encodings: Vec<Vec<Encoding>>,
    pub(crate) switch_watch: Option<SwitchWatch>,
    pub(crate) logs: Option<ThreadLogs>,
}

/// The tracing of a block. A probe that takes the block over goes on with it.
#[derive(Debug)]
pub(crate) struct Traced {
    /// The worker's alone.
    tracer: UnsafeCell<Tracer>,
    /// What `lib.pmu.read` takes, by index.
    events: Vec<Arc<str>>,
}

// SAFETY: no thread but the block's worker looks into the cell.
unsafe impl Sync for Traced {}

impl Traced {
    pub(crate) fn new(tracer: Tracer, events: Vec<Arc<str>>) -> Self {
        Self { tracer: tracer.into(), events }
    }
}

/// One group, and its cells.
#[derive(Debug)]
pub(super) struct Turn {
    /// The worker's alone, like `progress`. A thread with no counters has none.
    group: UnsafeCell<Option<Group>>,
    progress: UnsafeCell<Option<Progress>>,
    pub(super) counted: Cells,
    pub(super) weighted: Cells,
    /// Which total of the counted cells the histograms are of, if the group has that event.
    pub(super) histogram: Option<usize>,
    /// Which total each index of `lib.pmu.read` is.
    pub(super) traced: Vec<Option<usize>>,
    setting: Setting,
    /// What the session's workers have measured in that setting.
    known_costs: Vec<Arc<Costs>>,
    /// The costs that the worker has taken from those or measured, once it has.
    pub(super) costs: OnceLock<Costs>,
    switch: Option<Arc<Switch>>,
}

/// What a worker keeps of a group from one of its turns to the next.
#[derive(Debug)]
pub(super) struct Progress {
    pub(super) sample: u32,
    pub(super) budget: Option<Budget>,
}

/// Everything that the cost of a group's calls depends on, but for the counters that the kernel gives the group.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Setting {
    encodings: Vec<Encoding>,
    has_clock: bool,
    core_type: Option<Arc<str>>,
    method: Option<&'static str>,
    /// The address of a C caller's rehearsal.
    caller: Option<usize>,
    histogram: Option<usize>,
    is_sampled: bool,
    has_budget: bool,
    has_tracer: bool,
}

/// The things in an assignment that only its worker may use, for as long as it holds the assignment.
#[derive(Default)]
pub(super) struct WorkersParts {
    pub(super) group: Option<NonNull<Group>>,
    pub(super) tracer: Option<NonNull<Tracer>>,
    pub(super) switch_watch: Option<NonNull<SwitchWatch>>,
}

impl Turn {
    /// The costs that have been measured for counters with these widths, or with `None` for general reads.
    pub(super) fn known_costs(&self, fast_widths: Option<Widths>, least: Quality) -> Option<&Costs> {
        self.known_costs
            .iter()
            .map(Arc::as_ref)
            .find(|costs| costs.fast_widths == fast_widths && costs.quality >= least)
    }

    pub(super) fn take_progress(&self) -> Option<Progress> {
        // SAFETY: only the worker reaches a `Turn`, and it keeps no reference into the cell.
        unsafe { self.progress.get().replace(None) }
    }

    pub(super) fn save_progress(&self, progress: Progress) {
        // SAFETY: only the worker reaches a `Turn`, and it keeps no reference into the cell.
        unsafe { *self.progress.get() = Some(progress) };
    }
}

// SAFETY: the group is opened and dropped by any thread. It was opened for a `Registration`, so it has no state of the
// opener's.
unsafe impl Send for Turn {}
// SAFETY: no thread but the worker looks into the cells.
unsafe impl Sync for Turn {}

impl Assignment {
    /// The first turn. `description` describes both the block and what has been opened.
    pub(crate) fn new(
        block: Arc<Block>,
        description: &ThreadDescription,
        Opened { groups, encodings, switch_watch, logs }: Opened,
        traced: Option<Arc<Traced>>,
        caller: Option<Caller>,
        known_costs: impl Fn(&Setting) -> Vec<Arc<Costs>>,
    ) -> Self {
        let of = |is_wanted: fn(&Role) -> bool| {
            description.groups.iter().zip(block.groups.iter().copied()).filter(move |(group, _)| is_wanted(&group.role))
        };
        // Cells that the block lacks are never used: they come with a group, or with a budget.
        let nth = |is_wanted, n| of(is_wanted).nth(n).map_or(Cells::NONE, |(_, cells)| cells);
        let Some((first, _)) = of(|role| *role == Role::Counted).next() else { return Self::default() };
        let has_clock = first.events.len() > groups.first().map_or(0, Group::slots);
        let (mut groups, mut encodings) = (groups.into_iter(), encodings.into_iter());
        let turns = of(|role| *role == Role::Counted).enumerate().map(|(turn, (described, counted))| {
            let (group, total_of) = (groups.next(), |wanted| described.events.iter().position(|key| key == wanted));
            let setting = Setting {
                encodings: encodings.next().unwrap_or_default(),
                has_clock,
                core_type: description.instance.clone(),
                method: group.as_ref().map(|group| group.method().name()),
                caller: caller.map(|caller| caller.rehearse as usize),
                histogram: description.histogram.as_ref().and_then(total_of),
                is_sampled: description.sample > 1,
                has_budget: description.budget_percent.is_some(),
                has_tracer: traced.is_some(),
            };
            Turn {
                switch: group.as_ref().map(|group| Arc::clone(group.switch())),
                group: group.into(),
                progress: None.into(),
                counted,
                weighted: nth(|role| *role == Role::Weighted, turn),
                histogram: setting.histogram,
                traced: traced.iter().flat_map(|traced| &traced.events).map(total_of).collect(),
                known_costs: known_costs(&setting),
                setting,
                costs: OnceLock::new(),
            }
        });
        let plan = ThreadPlan {
            turns: turns.collect(),
            unsampled: nth(|role| *role == Role::Unsampled, 0),
            off_pmu: nth(|role| matches!(role, Role::OffPmu(_)), 0),
            has_clock,
            sample: description.sample,
            budget_percent: description.budget_percent,
            block: Arc::clone(&block),
            traced,
            switch_watch: switch_watch.map(|watch| WatchCell(watch.into())),
            logs: logs.map(Arc::new),
        };
        Self { plan: Some(plan.into()), ..Self::default() }
    }

    pub(crate) fn has_plan(&self) -> bool {
        self.plan.is_some()
    }

    /// The costs of each group that has had a turn.
    pub(crate) fn calibrations(&self) -> impl Iterator<Item = (&Setting, &Costs)> {
        self.turns().filter_map(|turn| Some((&turn.setting, turn.costs.get()?)))
    }

    /// For each group that has had a turn, whether its costs are those of fast laps.
    pub(crate) fn are_costs_fast(&self) -> impl Iterator<Item = Option<bool>> {
        self.turns().map(|turn| turn.costs.get().map(Costs::is_fast))
    }

    fn turns(&self) -> impl Iterator<Item = &Turn> {
        self.plan.iter().flat_map(|plan| &plan.turns)
    }

    /// During a pause the worker has only its tracer.
    pub(super) fn workers_parts(&self) -> WorkersParts {
        let Some((plan, turn)) = self.plan.as_ref().zip(self.turn()) else { return WorkersParts::default() };
        let tracer = plan.traced.as_ref().and_then(|traced| NonNull::new(traced.tracer.get()));
        if self.is_pause {
            return WorkersParts { tracer, ..WorkersParts::default() };
        }
        // SAFETY: only the worker calls this, as it takes the assignment, when it has no other reference to the group.
        let group = unsafe { (*turn.group.get()).as_mut() }.map(NonNull::from);
        let switch_watch = plan.switch_watch.as_ref().and_then(|watch| NonNull::new(watch.0.get()));
        WorkersParts { group, tracer, switch_watch }
    }

    pub(super) fn turn(&self) -> Option<&Turn> {
        self.plan.as_ref()?.turns.get(self.turn)
    }

    pub(super) fn turn_number(&self) -> usize {
        self.turn
    }

    pub(crate) fn has_turns(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.turns.len() > 1)
    }

    pub(crate) fn claims(&self) -> Option<&ClaimWriter> {
        self.claims.as_deref()
    }

    /// The same plan and turn, with a profile or without one.
    pub(crate) fn with_claims(&self, claims: Option<Arc<ClaimWriter>>) -> Self {
        Self { plan: self.plan.clone(), turn: self.turn, is_pause: self.is_pause, claims, is_revoked: false.into() }
    }

    /// What makes the worker let go of this turn's group.
    pub(crate) fn pause(&self) -> Self {
        Self { is_pause: true, ..self.with_claims(self.claims.clone()) }
    }

    /// Gives the counters to the next group, and returns its turn. The worker must be holding this pause.
    pub(crate) fn pass_on(&self) -> Self {
        let turn = (self.turn + 1) % self.plan.as_ref().map_or(1, |plan| plan.turns.len());
        let next = Self { turn, is_pause: false, ..self.with_claims(self.claims.clone()) };
        if let Some(switch) = self.switch() {
            switch.turn_off();
        }
        if let Some(switch) = next.switch() {
            switch.turn_on();
        }
        next
    }

    /// Gives its counters back, whether or not the worker has let go of it.
    pub(crate) fn revoke(&self) {
        self.is_revoked.store(true, SeqCst);
        if let Some(switch) = self.switch() {
            switch.turn_off();
        }
    }

    /// Disabling a group freezes its times, so that a lap cut short by it looks whole. The worker asks this after a
    /// read, and the answer is yes if the read can have seen the group disabled.
    #[inline(always)]
    pub(super) fn is_revoked(&self) -> bool {
        // The kernel disables it on the worker's own CPU, or while the worker is on none.
        std::sync::atomic::compiler_fence(SeqCst);
        self.is_revoked.load(Relaxed)
    }

    fn switch(&self) -> Option<&Switch> {
        self.turn()?.switch.as_deref()
    }
}
