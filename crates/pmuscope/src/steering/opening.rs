//! From an epoch's plan to what one thread counts.

use std::os::fd::AsRawFd;
use std::sync::{Arc, LazyLock};

use pmuscope_counter::{
    Group, Method, SwitchWatch, TargetThread, ThreadLogs, Turns, fit_in_turns, off_pmu, why_trapped,
};
use pmuscope_events::{DEFAULT_BUNDLE, Encoding, Event, EventSet, Problem, SourceKind};
use pmuscope_segment::{GroupDescription, Role, ThreadDescription};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::epoch::Epoch;
use crate::options::Sampling;
use crate::worker::Opened;

/// read(2) and a trapped read cost about 50 laps, so at this rate they cost less than fast reads in every burst would.
const SAMPLE_WITH_SLOW_READS: u32 = 64;

/// Why a group may be off the PMU, on a host with one type of core and on one with several.
static OFF_PMU: LazyLock<[Arc<Problem>; 2]> =
    LazyLock::new(|| [false, true].map(|is_hybrid| off_pmu(is_hybrid).into()));

/// What one thread is to open. Events are named by their position in the plan.
struct EventRequest<'a> {
    /// Each event's encoding, with a gap for the clock and for each absent event.
    encodings: Vec<Option<&'a Encoding>>,
    absent: Vec<(usize, Arc<Problem>)>,
    clock: Option<usize>,
}

impl EventRequest<'_> {
    fn leave_out(&mut self, position: usize, why: &Arc<Problem>) {
        if self.encodings[position].take().is_some() {
            self.absent.push((position, Arc::clone(why)));
        }
    }
}

impl Epoch {
    /// Opens as much of the plan as a thread on `cpu` can count, and describes the cells that it needs for that.
    pub(super) fn open_thread(
        &self,
        name: &str,
        target: TargetThread,
        cpu: usize,
        is_ambient: bool,
    ) -> (ThreadDescription, Opened) {
        let mut thread = ThreadDescription { name: name.into(), read: "none".into(), sample: 1, ..Default::default() };
        if !self.is_counting {
            return (thread, Opened::default());
        }
        thread.instance = self.core_type(cpu);
        let request = self.request(cpu, is_ambient);
        let turns = self.open_groups(target, &request, thread.instance.as_deref());
        let (mut groups, slots): (Vec<Group>, Vec<Vec<usize>>) = turns.groups.into_iter().unzip();
        let encodings_of = |slots: &Vec<usize>| slots.iter().filter_map(|at| request.encodings[*at].cloned()).collect();
        let encodings: Vec<Vec<Encoding>> = slots.iter().map(encodings_of).collect();

        let syscall = groups.iter().map(Group::method).find(|method| matches!(method, Method::Syscall(_)));
        match syscall.or(groups.first().map(Group::method)) {
            Some(method) => thread.read = method.name().to_owned(),
            None if request.clock.is_some() => thread.read = "clock".to_owned(),
            None => {}
        }
        if let Some(Method::Syscall(why)) = syscall {
            thread.syscall = Some(why.clone());
        } else if let Some(group) = groups.first_mut() {
            thread.trapped = why_trapped(&self.host, target, group, &encodings[0][0]);
        }
        (thread.sample, thread.budget_percent) = self.sampling(thread.syscall.is_some() || thread.trapped.is_some());
        thread.ring = self.ring();
        let has_clock = request.clock.is_some();
        self.describe_events(&mut thread, request, turns.refused, slots);

        let mut logs = None;
        if let Some(shared) = &self.logs {
            (logs, thread.log_gaps) = ThreadLogs::open(&self.host, target, shared);
        }
        // The watch opens last, as enabling a group reschedules the thread's other events, which looks like a switch.
        let mut switch_watch = None;
        if has_clock {
            let opened = SwitchWatch::open(&self.host, target);
            thread.off_cpu = Some(opened.as_ref().map(drop).map_err(|problem| problem.clone().into()));
            switch_watch = opened.ok();
        }
        (thread, Opened { groups, encodings, switch_watch, logs })
    }

    /// The name of the PMU of `cpu`, if the host has several types of core and the plan counts on them.
    fn core_type(&self, cpu: usize) -> Option<Arc<str>> {
        let mut encodings = self.plan.events.values().flatten().flat_map(Event::encodings);
        if !self.host.is_hybrid() || !encodings.any(|encoding| encoding.kind == SourceKind::Core) {
            return None;
        }
        self.host.core_pmus().find(|pmu| pmu.covers(cpu)).map(|pmu| pmu.name.as_str().into())
    }

    /// Sorts the plan's events into those that a thread on `cpu` is to open, and those that it has to do without.
    fn request(&self, cpu: usize, is_ambient: bool) -> EventRequest<'_> {
        let count = self.plan.events.len();
        let mut request = EventRequest { encodings: vec![None; count], absent: Vec::new(), clock: None };
        for (position, event) in self.plan.events.values().enumerate() {
            match event.as_ref().map(|event| event.on_cpu(&self.host, cpu)) {
                Ok(None) => request.clock = Some(position),
                Ok(Some(Ok(encoding))) => request.encodings[position] = Some(encoding),
                Ok(Some(Err(problem))) => request.absent.push((position, problem.into())),
                Err(problem) => request.absent.push((position, problem.clone().into())),
            }
        }
        for (position, problem) in self.unknown_events.get().into_iter().flatten() {
            request.leave_out(*position, problem);
        }
        // Nobody chooses how many threads get an ambient probe, so those leave the application half of its descriptors.
        if is_ambient && request.encodings.iter().any(Option::is_some) && has_few_descriptors_left() {
            let problem = Arc::new(
                Problem::new("the process has used half of its descriptors, and each event would take another")
                    .fix("raise the limit with `ulimit -n`, or LimitNOFILE= in a systemd unit"),
            );
            for position in 0..count {
                request.leave_out(position, &problem);
            }
        }
        request
    }

    fn open_groups(&self, target: TargetThread, request: &EventRequest<'_>, core_type: Option<&str>) -> Turns {
        let clock: EventSet = request.clock.map_or(0, |position| 1 << position);
        let turns =
            fit_in_turns(&self.host, target, &request.encodings, |some| self.plan.uses(core_type, some | clock));
        // An event has another encoding on another type of core, and the kernel may know that one.
        if turns.unknown != 0 && !self.host.is_hybrid() {
            let unknown = turns.refused.iter().filter(|(position, _)| turns.unknown >> position & 1 == 1);
            let _ = self.unknown_events.set(unknown.map(|(position, why)| (*position, why.clone().into())).collect());
        }
        turns
    }

    /// Says which events the thread lacks, and which are in each group of its cells. `slots` has the opened groups.
    fn describe_events(
        &self,
        thread: &mut ThreadDescription,
        request: EventRequest<'_>,
        refused: Vec<(usize, Problem)>,
        mut slots: Vec<Vec<usize>>,
    ) {
        let EventRequest { encodings, mut absent, clock } = request;
        let keys = &self.keys;
        let key = |position: usize| Arc::clone(&keys[position]);
        absent.extend(refused.into_iter().map(|(position, problem)| (position, problem.into())));
        thread.absent = absent.into_iter().map(|(position, problem)| (key(position), problem)).collect();

        let opened = || (0..keys.len()).filter(|position| slots.iter().flatten().any(|slot| slot == position));
        let always_counts = |position: &usize| encodings[*position].is_some_and(Encoding::always_counts);
        thread.always_count = opened().filter(always_counts).map(key).collect();
        let is_hardware = |position: &usize| encodings[*position].is_some_and(|event| event.kind == SourceKind::Core);
        thread.hardware = opened().filter(is_hardware).map(key).collect();
        if self.settings.histogram == Some(true) {
            thread.histogram = clock.or_else(|| opened().next()).map(key);
        }

        // In every group's cells, the clock comes after the counters.
        let cells = |role: Role, slots: &[usize]| GroupDescription {
            role,
            events: slots.iter().chain(&clock).copied().map(key).collect(),
        };
        let has_counters = !slots.is_empty();
        if !has_counters {
            slots.push(Vec::new());
        }
        thread.groups = vec![GroupDescription { role: Role::Unsampled, events: Vec::new() }];
        thread.groups.extend(slots.iter().map(|slots| cells(Role::Counted, slots)));
        if has_counters {
            thread.groups.push(cells(Role::OffPmu(Arc::clone(&OFF_PMU[usize::from(thread.instance.is_some())])), &[]));
        }
        if thread.budget_percent.is_some() {
            thread.groups.extend(slots.iter().map(|slots| cells(Role::Weighted, slots)));
        }
    }

    /// The N of `--sample` that a thread starts with, and the percentage of `--budget`.
    fn sampling(&self, has_slow_reads: bool) -> (u32, Option<f64>) {
        let is_default = self.plan.bundle.as_deref() == Some(DEFAULT_BUNDLE);
        match self.settings.sampling {
            Some(Sampling::Every(sample)) => (sample, None),
            Some(Sampling::Budget(percent)) => (1, Some(percent)),
            None if is_default && has_slow_reads => (SAMPLE_WITH_SLOW_READS, None),
            None => (1, None),
        }
    }
}

/// The kernel gives out the lowest free number, so a new descriptor's shows that so many are in use.
fn has_few_descriptors_left() -> bool {
    let Some(limit) = getrlimit(Resource::Nofile).current else { return false };
    match rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        Ok(descriptor) => u64::from(descriptor.as_raw_fd().cast_unsigned()) >= limit / 2,
        Err(errno) => errno == Errno::MFILE,
    }
}
