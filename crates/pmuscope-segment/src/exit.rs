//! How an application ended that did not close its session. Its watcher adds that to the segment's file.
//!
//! ```text
//! the file's last two words   a magic, and the status as wait(2) gives it
//! ```

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use pmuscope_snapshot::State;

use crate::file::word_at;

const MAGIC: u64 = u64::from_le_bytes(*b"pmu-exit");

/// The signals that ask a program to stop.
const REQUESTS: [(i32, &str); 3] = [(libc::SIGTERM, "SIGTERM"), (libc::SIGINT, "SIGINT"), (libc::SIGHUP, "SIGHUP")];
/// The signals of a crash that are worth a name.
const FAULTS: [(i32, &str); 7] = [
    (libc::SIGKILL, "SIGKILL"),
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGSYS, "SIGSYS"),
];

/// An application's exit status. An exec counts as status 0. `Display` gives what follows "the application".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub ExitStatus);

impl Exit {
    /// What a watcher has recorded in a segment's file, if anything.
    pub fn recorded_in(file: &File) -> Option<Self> {
        let magic_at = (file.metadata().ok()?.len() / 8).checked_sub(2)?;
        if word_at(file, magic_at)? != MAGIC {
            return None;
        }
        Some(Self(ExitStatus::from_raw(word_at(file, magic_at + 1)? as i32)))
    }

    /// Adds the status to the file of a segment whose application is dead.
    pub fn record_in(self, file: &File) -> io::Result<()> {
        let words = [MAGIC, self.0.into_raw() as u64];
        file.write_all_at(&words.map(u64::to_ne_bytes).concat(), file.metadata()?.len())
    }

    /// [`State::Ended`] or [`State::Crashed`].
    pub fn state(self) -> State {
        let has_crashed = match self.0.code() {
            // A handler that does not raise its signal again often exits as a shell would report that signal.
            Some(code) => name_in(&FAULTS, code - 128).is_some(),
            None => self.0.signal().is_none_or(|signal| name_in(&REQUESTS, signal).is_none()),
        };
        if has_crashed { State::Crashed } else { State::Ended }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signal = match self.0.code() {
            Some(0) => return write!(f, "left by _exit(0) or an exec"),
            Some(code) => return write!(f, "left by _exit({code})"),
            None => self.0.signal().unwrap_or_default(),
        };
        match (name_in(&REQUESTS, signal), name_in(&FAULTS, signal)) {
            (Some(name), _) => write!(f, "was ended by {name}"),
            (_, Some(name)) => write!(f, "was killed by {name}"),
            _ => write!(f, "was killed by signal {signal}"),
        }
    }
}

fn name_in(signals: &[(i32, &'static str)], signal: i32) -> Option<&'static str> {
    signals.iter().find(|(number, _)| *number == signal).map(|(_, name)| *name)
}
