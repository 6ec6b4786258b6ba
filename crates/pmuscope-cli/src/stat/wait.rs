//! Waiting for whichever comes first: a time, the end of what is counted, or Ctrl-C.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use pmuscope_stat::{StatRun, Target};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGINT, SIGTERM};

use crate::interrupt;

/// How soon the end of another's process is noticed. Looking at /proc does not interrupt it.
const LOOK: Duration = Duration::from_millis(20);

pub(super) enum Ended {
    /// The command has ended with this status, or the processes that were named have.
    ByItself(Option<u8>),
    Interrupted,
}

/// What waits for the end of a run. Dropping this ends the command.
pub(super) struct Waiter {
    target: Target,
    child: Option<Child>,
    is_interrupted: Arc<AtomicBool>,
    /// Gets a byte for each signal.
    signals: UnixStream,
}

impl Waiter {
    pub(super) fn new(target: Target) -> io::Result<Self> {
        let (is_interrupted, (signals, sender)) = (interrupt::flag()?, UnixStream::pair()?);
        signals.set_nonblocking(true)?;
        for signal in [SIGCHLD, SIGINT, SIGTERM] {
            signal_hook::low_level::pipe::register(signal, sender.try_clone()?)?;
        }
        Ok(Self { target, child: None, is_interrupted, signals })
    }

    /// Starts the command, and returns its pid.
    pub(super) fn spawn(&mut self, program: &OsStr, args: &[OsString]) -> io::Result<u32> {
        Ok(self.child.insert(Command::new(program).args(args).spawn()?).id())
    }

    /// Waits for the run to end, and returns `None` if the time came first.
    pub(super) fn wait(&mut self, run: &StatRun, until: Option<Instant>) -> io::Result<Option<Ended>> {
        let look = if matches!(self.target, Target::Tasks(_)) { Some(LOOK) } else { None };
        loop {
            let _ = self.signals.read(&mut [0; 64]);
            if let Some(status) = self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
                if status.signal().is_some() {
                    let _ = writeln!(io::stderr(), "the command ended with {status}");
                }
                return Ok(Some(Ended::ByItself(Some(exit_code(status)))));
            }
            if self.is_interrupted.load(SeqCst) {
                return Ok(Some(Ended::Interrupted));
            }
            if self.target.has_ended() {
                return Ok(Some(Ended::ByItself(None)));
            }
            let left = until.map(|until| until.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Ok(None);
            }
            run.wait(self.signals.as_fd(), left.into_iter().chain(look).min())?;
        }
    }

    /// Ends the command, as perf does, and returns its status.
    pub(super) fn finish(&mut self) -> io::Result<u8> {
        let Some(mut child) = self.child.take() else { return Ok(0) };
        // Once it has been waited for, its pid may be another's.
        if child.try_wait()?.is_none() {
            kill_process(Pid::from_child(&child), Signal::TERM)?;
        }
        child.wait().map(exit_code)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

/// The status as a shell gives it.
fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
