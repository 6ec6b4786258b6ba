//! The Rust half of the plug-in API. The C library builds `pmuscope.h` and `pmuscope/plugin.h` on it.
//!
//! The headers describe each call and are the stable interface. Any release may change this module.

use std::ops::Deref;

pub use pmuscope_counter::{AtThreadExit, is_library_thread, thread_pointer};
use pmuscope_events::Problem;
pub use pmuscope_segment::NodeDescription;
pub use pmuscope_snapshot::{Resource, ResourceKind};

use crate::control::{ControlJob, Request};
pub use crate::output::write_output;
pub use crate::steering::{Follower, Lasts, SteeringCommand, Workers};
pub use crate::telemetry::{commands, plain_counts};
use crate::trace::Rule;
pub use crate::watcher::{OUTPUT_VARIABLE, SEGMENT_VARIABLE};
pub use crate::worker::{CProbe, Caller, Mistake, RawProbe, Rehearsal};
use crate::{Error, Options, Probe, Session, telemetry};

/// A session as a C host sees it. Nodes and marks are ids that count from 0.
#[derive(Debug)]
pub struct HostSession(Session);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opener {
    /// The application, which handles a failure.
    Application,
    /// Code that the application does not know of. Nobody would handle a failure, so an event of `--trace e=` that
    /// cannot be counted is absent, and the rest is still counted.
    Plugin,
}

impl HostSession {
    pub fn open(mut options: Options, opener: Opener) -> Result<Self, Error> {
        options.is_from_c = true;
        options.counting.tracing.forgives_events = opener == Opener::Plugin;
        Session::open(options).map(Self)
    }

    /// Has a watcher see to the end of the session, if the application dies without closing it.
    pub fn watch(&self) {
        self.ending.watch();
    }

    /// Whether the calling process has opened the session, and is not a forked child.
    pub fn is_own(&self) -> bool {
        self.workers.owner.is_current()
    }

    /// The session's workers, unless this is a forked child, which must not take their locks.
    pub fn workers(&self) -> Result<&Workers, Error> {
        self.check_own()?;
        Ok(&self.workers)
    }

    pub fn node_id(&self, name: &str) -> Result<usize, Error> {
        Ok(self.workers.node(name)?.node().unwrap_or(pmuscope_segment::MAX_NODES))
    }

    pub fn mark_id(&self, name: &str) -> Result<usize, Error> {
        self.workers.mark(name)
    }

    /// Opens the calling thread's probe, and gives the address by which C knows it.
    pub fn open_probe(&self, name: &str, caller: Caller) -> Result<(Probe, RawProbe), Error> {
        let probe = self.probe_for(name, Some(caller))?;
        let raw = probe.raw();
        Ok((probe, raw))
    }

    /// Has the control thread carry out a command, and then call `done` with the outcome. The caller waits for nothing.
    pub fn steer(
        &self,
        command: SteeringCommand,
        options: String,
        done: impl FnOnce(Result<(), Problem>) + Send + 'static,
    ) -> Result<(), Error> {
        self.check_own()?;
        let request = Request { job: ControlJob::Steer(command, options), done: Box::new(done) };
        if self.ending.control.as_ref().is_some_and(|control| control.post(request)) {
            return Ok(());
        }
        Err(Error::host(Problem::new("the session cannot be steered: it is closed, or has no control thread")))
    }

    /// Carries out a telemetry request on the calling thread, and returns the reply.
    pub fn answer(&self, request: &[u8]) -> String {
        let mut reply = String::new();
        if telemetry::answer(&self.workers, request, &mut reply) {
            self.workers.wake_control_thread();
        }
        reply
    }

    /// A snapshot, with every field that is stored.
    pub fn whole_snapshot(&self) -> pmuscope_snapshot::Snapshot {
        self.snapshot().0
    }
}

impl Deref for HostSession {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

pub fn trace_matches(pattern: &str, name: &str) -> bool {
    Rule::new(pattern, false, true).is_ok_and(|rule| rule.matches(name))
}

/// The words of some options, as a shell would split them.
pub fn words(text: &str) -> Result<Vec<String>, Error> {
    crate::grammar::split(text).map_err(Error::invalid)
}
