//! From options to an epoch's plan, and from that to what one thread counts.

use std::sync::Arc;

use pmuscope_counter::{Group, Method, Target, fit, off_pmu};
use pmuscope_events::{Bundle, DEFAULT_BUNDLE, Encoding, Event, Host, Plan, Problem, SourceKind};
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
    plan: Plan,
    settings: Counting,
}

impl Epoch {
    /// A session's first.
    pub(crate) fn first(host: Host, settings: Counting, is_counting: bool) -> Result<Self, Problem> {
        let plan = Plan::resolve(&host, bundle(settings.what.as_ref())?)?;
        Ok(Self { number: 1, host: host.into(), is_counting, plan, settings })
    }

    /// The one after, in which what `changes` leaves out stays as it is.
    pub(super) fn next(&self, changes: Counting, is_counting: bool) -> Result<Self, Problem> {
        let plan = match &changes.what {
            // Opening a FIFO would block the control thread for good.
            Some(What::Bundle(path))
                if Bundle::is_file(path) && std::fs::metadata(path).is_ok_and(|m| !m.is_file()) =>
            {
                return Err(Problem::new(format!("cannot read the bundle {path}: it is not a regular file")));
            }
            Some(what) => Plan::resolve(&self.host, bundle(Some(what))?)?,
            None => self.plan.clone(),
        };
        let settings = self.settings.clone().overridden_by(changes);
        Ok(Self { number: self.number + 1, host: Arc::clone(&self.host), is_counting, plan, settings })
    }

    /// The session's description from now on.
    pub(crate) fn describe(&self, session: SessionDescription) -> SessionDescription {
        let (Plan { bundle, events }, started) = (&self.plan, now());
        SessionDescription {
            epoch: self.number,
            started,
            stopped: (!self.is_counting).then_some(started),
            counting: self.is_counting,
            bundle: bundle.name.clone(),
            events: events.keys().map(|key| key.as_str().into()).collect(),
            clock: events
                .iter()
                .find(|(_, event)| matches!(event, Ok(Event::Ticks)))
                .map(|(key, _)| key.as_str().into()),
            metrics: bundle.metrics.iter().map(|(name, metric)| (name.as_str().into(), metric.clone())).collect(),
            ..session
        }
    }

    /// Opens as much of the plan as a thread on `cpu` can count, and describes the cells that it needs for that.
    ///
    /// The groups are, where they apply: unsampled; counted, with the clock after the counters; off the PMU; and weighted.
    pub(super) fn open_thread(&self, name: &str, target: Target, cpu: usize) -> (ThreadDescription, Option<Group>) {
        let mut thread = ThreadDescription { name: name.into(), read: "none".into(), sample: 1, ..Default::default() };
        if !self.is_counting {
            return (thread, None);
        }

        let mut absent: Vec<(&str, Problem)> = Vec::new();
        let mut wanted: Vec<(&str, &Encoding)> = Vec::new();
        let mut clock: Vec<Arc<str>> = Vec::new();
        for (key, event) in &self.plan.events {
            match event.as_ref().map(|event| event.on_cpu(&self.host, cpu)) {
                Ok(None) => clock.push(key.as_str().into()),
                Ok(Some(Ok(encoding))) => wanted.push((key, encoding)),
                Ok(Some(Err(problem))) => absent.push((key, problem)),
                Err(problem) => absent.push((key, problem.clone())),
            }
        }
        let fitted = fit(&self.host, target, &wanted.iter().map(|(_, encoding)| *encoding).collect::<Vec<_>>());
        absent.extend(fitted.refused.into_iter().map(|(event, problem)| (wanted[event].0, problem)));
        thread.absent = absent.into_iter().map(|(key, problem)| (key.into(), problem.into())).collect();

        let opened = || fitted.slots.iter().map(|event| wanted[*event]);
        let core_type = opened().find(|(_, encoding)| encoding.kind == SourceKind::Core && self.host.is_hybrid());
        thread.instance = core_type.map(|(_, encoding)| encoding.instance.as_str().into());
        thread.always_count =
            opened().filter(|(_, encoding)| encoding.always_counts()).map(|(key, _)| key.into()).collect();
        if self.settings.histogram == Some(true) {
            let first_listed = fitted.slots.iter().min().map(|event| wanted[*event].0.into());
            thread.histogram = clock.first().cloned().or(first_listed);
        }
        let counted = opened().map(|(key, _)| key.into()).chain(clock.iter().cloned()).collect();
        thread.groups = vec![
            GroupDescription { role: Role::Unsampled, events: Vec::new() },
            GroupDescription { role: Role::Counted, events: counted },
        ];
        match fitted.group.as_ref().map(Group::method) {
            Some(method) => {
                thread.read = method.name().to_owned();
                if let Method::Syscall(why) = method {
                    thread.syscall = Some(why.clone());
                }
                let role = Role::OffPmu(off_pmu(thread.instance.is_some()).into());
                thread.groups.push(GroupDescription { role, events: clock });
            }
            None if !clock.is_empty() => thread.read = "clock".to_owned(),
            None => {}
        }
        let is_default = self.settings.what.as_ref().is_none_or(|what| *what == What::Bundle(DEFAULT_BUNDLE.into()));
        (thread.sample, thread.budget_percent) = match self.settings.sampling {
            Some(Sampling::Every(sample)) => (sample, None),
            Some(Sampling::Budget(percent)) => (1, Some(percent)),
            None if is_default && thread.syscall.is_some() => (SAMPLE_WITH_SYSCALL, None),
            None => (1, None),
        };
        if thread.budget_percent.is_some() {
            thread.groups.push(GroupDescription { role: Role::Weighted, events: thread.groups[1].events.clone() });
        }
        (thread, fitted.group)
    }
}

fn bundle(what: Option<&What>) -> Result<Bundle, Problem> {
    match what {
        Some(What::Events(events)) => Ok(Bundle::of_events(events)),
        Some(What::Bundle(name)) => Bundle::load(name),
        None => Bundle::load(DEFAULT_BUNDLE),
    }
}
