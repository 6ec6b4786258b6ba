//! From options to an epoch's plan, and from that to what one thread counts.

use std::sync::Arc;

use pmuscope_counter::{Group, Method, Target, fit_in_turns, off_pmu};
use pmuscope_events::{Bundle, DEFAULT_BUNDLE, Encoding, Event, EventSet, Host, Plan, Problem, SourceKind};
use pmuscope_record::{GroupDescription, Role, SessionDescription, ThreadDescription, now};

use crate::options::{Counting, Sampling, What};

/// read(2) costs about 50 laps, so at this rate it costs less than counting every burst from user space would.
const SAMPLE_WITH_SYSCALL: u32 = 64;

/// What a session counts from one start or reset to the next.
#[derive(Clone, Debug)]
pub(crate) struct Epoch {
    pub(super) number: u64,
    pub(super) host: Arc<Host>,
    pub(super) is_counting: bool,
    bundle: Arc<Bundle>,
    plan: Plan,
    settings: Counting,
}

impl Epoch {
    /// A session's first.
    pub(crate) fn first(host: Host, settings: Counting, is_counting: bool) -> Result<Self, Problem> {
        let host = settings.events_dir.as_ref().map_or(Ok(host.clone()), |dir| host.with_events_dir(dir))?;
        let bundle = bundle(settings.what.as_ref())?;
        let plan = Plan::resolve(&host, &bundle)?;
        Ok(Self { number: 1, host: host.into(), is_counting, bundle: bundle.into(), plan, settings })
    }

    /// The one after, in which what `changes` leaves out stays as it is.
    pub(super) fn next(&self, changes: Counting, is_counting: bool) -> Result<Self, Problem> {
        let bundle = match &changes.what {
            // Opening a FIFO would block the control thread for good.
            Some(What::Bundle(path))
                if Bundle::is_file(path) && std::fs::metadata(path).is_ok_and(|m| !m.is_file()) =>
            {
                return Err(Problem::new(format!("cannot read the bundle {path}: it is not a regular file")));
            }
            Some(what) => bundle(Some(what))?.into(),
            None => Arc::clone(&self.bundle),
        };
        let host = changes.events_dir.as_ref().map(|dir| self.host.with_events_dir(dir)).transpose()?;
        let host = host.map_or_else(|| Arc::clone(&self.host), Arc::new);
        let plan = Plan::resolve(&host, &bundle)?;
        let settings = self.settings.clone().overridden_by(changes);
        Ok(Self { number: self.number + 1, host, is_counting, bundle, plan, settings })
    }

    /// What is amiss with its plan as a whole.
    pub(super) fn note(&self) -> Option<&Problem> {
        self.plan.unsupported.as_ref()
    }

    /// The session's description from now on.
    pub(crate) fn describe(&self, session: SessionDescription) -> SessionDescription {
        let (Plan { bundle, events, metrics, .. }, started) = (&self.plan, now());
        SessionDescription {
            epoch: self.number,
            started,
            stopped: (!self.is_counting).then_some(started),
            counting: self.is_counting,
            bundle: bundle.clone(),
            events: events.keys().map(|key| key.as_str().into()).collect(),
            clock: events
                .iter()
                .find(|(_, event)| matches!(event, Ok(Event::Ticks)))
                .map(|(key, _)| key.as_str().into()),
            metrics: metrics.clone(),
            ..session
        }
    }

    /// Opens as much of the plan as a thread on `cpu` can count, and describes the cells that it needs for that.
    pub(super) fn open_thread(&self, name: &str, target: Target, cpu: usize) -> (ThreadDescription, Vec<Group>) {
        let mut thread = ThreadDescription { name: name.into(), read: "none".into(), sample: 1, ..Default::default() };
        if !self.is_counting {
            return (thread, Vec::new());
        }

        let keys: Vec<Arc<str>> = self.plan.events.keys().map(|key| key.as_str().into()).collect();
        let (mut request, mut absent, mut clock) = (vec![None::<&Encoding>; keys.len()], Vec::new(), None);
        for (position, event) in self.plan.events.values().enumerate() {
            match event.as_ref().map(|event| event.on_cpu(&self.host, cpu)) {
                Ok(None) => clock = Some(position),
                Ok(Some(Ok(encoding))) => request[position] = Some(encoding),
                Ok(Some(Err(problem))) => absent.push((position, problem)),
                Err(problem) => absent.push((position, problem.clone())),
            }
        }
        let has_core_events =
            || self.plan.events.values().flatten().flat_map(Event::encodings).any(|e| e.kind == SourceKind::Core);
        let core_type =
            self.host.core_pmus().find(|pmu| pmu.covers(cpu)).filter(|_| self.host.is_hybrid() && has_core_events());
        thread.instance = core_type.map(|pmu| pmu.name.as_str().into());
        let always: EventSet = clock.map_or(0, |clock| 1 << clock);
        let turns = fit_in_turns(&self.host, target, &request, |some| {
            self.plan.uses(thread.instance.as_deref(), some | always)
        });
        absent.extend(turns.refused);
        thread.absent = absent.into_iter().map(|(event, problem)| (Arc::clone(&keys[event]), problem.into())).collect();

        let (groups, mut slots): (Vec<Group>, Vec<Vec<usize>>) = turns.groups.into_iter().unzip();
        let opened = || (0..keys.len()).filter(|event| slots.iter().flatten().any(|slot| slot == event));
        let always_counts = |event: &usize| request[*event].is_some_and(Encoding::always_counts);
        thread.always_count = opened().filter(always_counts).map(|event| Arc::clone(&keys[event])).collect();
        if self.settings.histogram == Some(true) {
            thread.histogram = clock.or_else(|| opened().next()).map(|event| Arc::clone(&keys[event]));
        }
        let syscall = groups.iter().map(Group::method).find(|method| matches!(method, Method::Syscall(_)));
        match syscall.or(groups.first().map(Group::method)) {
            Some(method) => thread.read = method.name().to_owned(),
            None if clock.is_some() => thread.read = "clock".to_owned(),
            None => {}
        }
        if let Some(Method::Syscall(why)) = syscall {
            thread.syscall = Some(why.clone());
        }
        (thread.sample, thread.budget_percent) = self.sampling(syscall.is_some());

        // In every group's cells, the clock comes after the counters.
        let cells = |role: Role, slots: &[usize]| GroupDescription {
            role,
            events: slots.iter().chain(&clock).map(|event| Arc::clone(&keys[*event])).collect(),
        };
        slots.resize(slots.len().max(1), Vec::new());
        thread.groups = vec![GroupDescription { role: Role::Unsampled, events: Vec::new() }];
        thread.groups.extend(slots.iter().map(|slots| cells(Role::Counted, slots)));
        thread.groups.extend(groups.first().map(|_| cells(Role::OffPmu(off_pmu(core_type.is_some()).into()), &[])));
        thread
            .groups
            .extend(slots.iter().filter(|_| thread.budget_percent.is_some()).map(|slots| cells(Role::Weighted, slots)));
        (thread, groups)
    }

    /// One burst in how many, to start with, and the budget.
    fn sampling(&self, is_by_syscall: bool) -> (u32, Option<f64>) {
        let is_default = self.settings.what.as_ref().is_none_or(|what| *what == What::Bundle(DEFAULT_BUNDLE.into()));
        match self.settings.sampling {
            Some(Sampling::Every(sample)) => (sample, None),
            Some(Sampling::Budget(percent)) => (1, Some(percent)),
            None if is_default && is_by_syscall => (SAMPLE_WITH_SYSCALL, None),
            None => (1, None),
        }
    }
}

fn bundle(what: Option<&What>) -> Result<Bundle, Problem> {
    match what {
        Some(What::Events(events)) => Ok(Bundle::of_events(events)),
        Some(What::Bundle(name)) => Bundle::load(name),
        None => Bundle::built_in(DEFAULT_BUNDLE),
    }
}
