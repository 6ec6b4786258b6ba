//! Waking the control thread, in a process that may close our descriptors.
//!
//! The thread polls a pipe. If the application closes that, the poll ends, and the thread waits here for a while before
//! it makes another.

use std::os::fd::RawFd;
use std::sync::{Condvar, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use pmuscope_counter::Held;
use pmuscope_events::locked;
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{Resource, getrlimit};

/// Where the pipe's reading end goes among the descriptors, if their limit allows.
const HIGH_NUMBER: u64 = 512;

#[derive(Debug)]
pub(crate) struct Waker {
    /// Only the control thread replaces the pipe.
    pipe: RwLock<Pipe>,
    stage: Mutex<Stage>,
    stage_changed: Condvar,
}

#[derive(Debug)]
pub(crate) struct Pipe {
    pub(crate) reader: Held,
    writer: Held,
}

/// How far the control thread has come in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    Starting,
    /// The thread watches the session's files.
    Serving,
    Quitting,
    /// The process is exiting, and the thread is to close the session before it quits.
    Exiting,
    Ended,
}

impl Waker {
    pub(crate) fn new() -> Result<Self, Errno> {
        Ok(Self { pipe: Pipe::new()?.into(), stage: Stage::Starting.into(), stage_changed: Condvar::new() })
    }

    /// Tells the thread that there is something to do. It returns false if the application has closed the pipe, after
    /// which the thread looks for work by itself.
    pub(crate) fn wake(&self) -> bool {
        let pipe = self.pipe();
        // Writing to a pipe that has no reader would raise SIGPIPE.
        let written = pipe.reader.get().and(pipe.writer.get()).and_then(|writer| rustix::io::write(writer, &[0]));
        matches!(written, Ok(_) | Err(Errno::AGAIN))
    }

    pub(crate) fn pipe(&self) -> RwLockReadGuard<'_, Pipe> {
        self.pipe.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a new pipe if the application has closed either end.
    pub(crate) fn repair(&self) -> Result<(), Errno> {
        if self.pipe().is_lost() {
            *self.pipe.write().unwrap_or_else(PoisonError::into_inner) = Pipe::new()?;
        }
        Ok(())
    }

    pub(crate) fn advance_to(&self, next: Stage) {
        let mut stage = locked(&self.stage);
        *stage = next.max(*stage);
        self.stage_changed.notify_all();
    }

    pub(crate) fn stage(&self) -> Stage {
        *locked(&self.stage)
    }

    /// Waits at most so long for a stage, and says whether it has been reached.
    pub(crate) fn wait_for(&self, awaited: Stage, limit: Duration) -> bool {
        let stage = locked(&self.stage);
        let waited = self.stage_changed.wait_timeout_while(stage, limit, |stage| *stage < awaited);
        *waited.unwrap_or_else(PoisonError::into_inner).0 >= awaited
    }
}

impl Pipe {
    fn new() -> Result<Self, Errno> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        // A poll that has been woken looks its numbers up again, and sleeps on if the application has given them to quiet
        // files of its own. A high number stays closed, which ends the poll.
        let high = getrlimit(Resource::Nofile).current.map_or(HIGH_NUMBER, |limit| HIGH_NUMBER.min(limit / 2));
        let reader = fcntl_dupfd_cloexec(&reader, high as RawFd).unwrap_or(reader);
        Ok(Self { reader: Held::new(reader)?, writer: Held::new(writer)? })
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.reader.get().is_err() || self.writer.get().is_err()
    }

    /// Takes out the wake-ups so far.
    pub(crate) fn silence(&self) {
        while self.reader.get().and_then(|reader| rustix::io::read(reader, &mut [0; 256])) == Ok(256) {}
    }
}
