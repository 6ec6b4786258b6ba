//! From options to an epoch's plan.

use std::sync::{Arc, OnceLock};

use pmuscope_counter::{SharedLogs, ticks, ticks_per_second};
use pmuscope_events::{Bundle, DEFAULT_BUNDLE, Event, Host, Plan, Problem, TICKS, resolve};
use pmuscope_segment::{Moment, RingDescription, SessionDescription, TraceDescription, monotonic_offset, now};

use crate::options::{Counting, What};
use crate::trace::Selection;

/// What a session counts from one start or reset to the next.
#[derive(Clone, Debug)]
pub(crate) struct Epoch {
    pub(super) number: u64,
    pub(super) host: Arc<Host>,
    pub(super) is_counting: bool,
    bundle: Arc<Bundle>,
    pub(super) plan: Plan,
    /// The keys of the plan's events, by position.
    pub(super) keys: Vec<Arc<str>>,
    /// The plan's events that no PMU knows, by position, as the first thread found. Later threads do not try them.
    pub(super) unknown_events: OnceLock<Vec<(usize, Arc<Problem>)>>,
    pub(super) settings: Counting,
    /// What is amiss with the plan as a whole.
    pub(super) notes: Vec<Problem>,
    /// The logs that all threads share, if there is a trigger. They are slow to close, so the next epoch takes them over.
    pub(super) logs: Option<Arc<SharedLogs>>,
    /// Logs that no thread is given any more, until the control thread closes them.
    pub(super) retired_logs: Option<Arc<SharedLogs>>,
}

impl Epoch {
    pub(crate) fn first(mut host: Host, settings: Counting, is_counting: bool) -> Result<Self, Problem> {
        if let Some(dir) = &settings.events_dir {
            host = host.with_events_dir(dir)?;
        }
        let bundle = bundle(&host, &settings)?;
        Self::new(1, host.into(), is_counting, bundle.into(), settings, None)
    }

    /// The next epoch, in which what `changes` leaves out stays as it is.
    pub(super) fn next(&self, changes: Counting, is_counting: bool) -> Result<Self, Problem> {
        let settings = self.settings.clone().overridden_by(changes.clone());
        let host = changes.events_dir.as_ref().map(|dir| self.host.with_events_dir(dir)).transpose()?;
        let host = host.map_or_else(|| Arc::clone(&self.host), Arc::new);
        let bundle = match (&changes.what, &settings.what) {
            // Opening a FIFO would block the control thread for good.
            (Some(What::Bundle(path)), _)
                if Bundle::is_file(path) && std::fs::metadata(path).is_ok_and(|m| !m.is_file()) =>
            {
                return Err(Problem::new(format!("cannot read the bundle {path}: it is not a regular file")));
            }
            (None, Some(What::Bundle(_))) => Arc::clone(&self.bundle),
            _ => bundle(&host, &settings)?.into(),
        };
        Self::new(self.number + 1, host, is_counting, bundle, settings, self.logs.clone().or(self.retired_logs.clone()))
    }

    fn new(
        number: u64,
        host: Arc<Host>,
        is_counting: bool,
        bundle: Arc<Bundle>,
        mut settings: Counting,
        last_logs: Option<Arc<SharedLogs>>,
    ) -> Result<Self, Problem> {
        let plan = Plan::resolve(&host, &bundle)?;
        let mut notes = plan.notes();
        for event in settings.tracing.events().iter().filter(|event| !plan.events.contains_key(*event)) {
            let problem = match resolve(&host, event) {
                Err(unresolved) => {
                    unresolved.into_problem().context(format!("cannot count `{event:.255}` for --trace"))
                }
                Ok(_) => Problem::new(format!("--trace names `{event:.255}`, which the bundle does not count"))
                    .fix("name the bundle's own events, or use --events in its place"),
            };
            if !settings.tracing.forgives_events {
                return Err(problem);
            }
            notes.push(problem);
        }
        settings.tracing.prepare()?;
        let (mut logs, mut retired_logs) = (None, last_logs);
        if is_counting && settings.tracing.trigger().is_some() {
            logs = Some(retired_logs.take().unwrap_or_else(|| SharedLogs::new(&host, monotonic_offset()).into()));
        }
        let keys = plan.events.keys().map(|key| key.as_str().into()).collect();
        let unknown_events = OnceLock::new();
        Ok(Self { number, host, is_counting, bundle, plan, keys, unknown_events, settings, notes, logs, retired_logs })
    }

    /// Gives no further thread the logs, as counting has stopped.
    pub(super) fn retire_logs(&mut self) {
        if self.logs.is_some() {
            self.retired_logs = self.logs.take();
        }
    }

    /// The epoch's tracepoints, if it traces.
    pub(super) fn selection(&self) -> Option<Selection> {
        let rules = self.settings.tracing.rules();
        if rules.is_empty() {
            return None;
        }
        Some(Selection::new(rules, self.settings.tracing.trigger().is_some()))
    }

    /// The events that `lib.pmu.read` takes, by index.
    pub(super) fn traced_events(&self) -> Vec<Arc<str>> {
        let named = self.settings.tracing.events();
        if named.is_empty() { self.keys.clone() } else { named.into_iter().map(Into::into).collect() }
    }

    /// The session's description from now on.
    pub(crate) fn describe(&self, session: SessionDescription) -> SessionDescription {
        let (Plan { bundle, events, metrics, .. }, started) = (&self.plan, now());
        let clock = events.iter().find(|(_, event)| matches!(event, Ok(Event::Ticks)));
        SessionDescription {
            epoch: self.number,
            started,
            started_ticks: ticks(),
            stopped: if self.is_counting { None } else { Some(started) },
            counting: self.is_counting,
            options: Some(super::settings::as_flags(&self.settings)),
            bundle: bundle.clone(),
            events: self.keys.clone(),
            clock: clock.map(|(key, _)| key.as_str().into()),
            metrics: metrics.clone(),
            trace: self.ring().map(|_| TraceDescription {
                started: Moment::now(),
                marks: Vec::new(),
                counters: self.traced_events(),
                outside_counters: Vec::new(),
                dir: self.settings.tracing.dir.clone().unwrap_or_default().to_string_lossy().into_owned(),
            }),
            ..session
        }
    }

    pub(super) fn ring(&self) -> Option<RingDescription> {
        self.settings.tracing.ring(ticks_per_second())
    }
}

/// The events that `--trace` names are counted too, unless there is a bundle.
fn bundle(host: &Host, settings: &Counting) -> Result<Bundle, Problem> {
    let mut traced = settings.tracing.events();
    if settings.tracing.forgives_events {
        traced.retain(|event| resolve(host, event).is_ok());
    }
    let with = |events: &[String], others: Vec<String>| {
        let others = others.into_iter().filter(|other| !events.contains(other));
        Bundle::of_events(host, &events.iter().cloned().chain(others).collect::<Vec<_>>())
    };
    match (&settings.what, traced) {
        (Some(What::Events(events)), traced) => with(events, traced),
        (Some(What::Bundle(name)), _) => Bundle::load(name),
        (None, traced) if traced.is_empty() => Bundle::built_in(DEFAULT_BUNDLE),
        (None, traced) => with(&traced, vec![TICKS.into()]),
    }
}
