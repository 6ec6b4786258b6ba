//! Starting the watcher: a process that outlives the application, records how it ended, and writes its `--output`.
//!
//! An application that knows nothing of its session cannot close it before a signal ends it, and we install no handler.
//! The watcher is `pmuscope await-exit PID`. Its standard input is the [`Lifeline`]. On its standard output it writes an
//! empty line once it is ready, or else why it cannot watch.

use std::ffi::{CString, OsStr};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pmuscope_counter::{Held, adopts_orphans, start_orphan};
use pmuscope_events::Problem;
use pmuscope_segment::Lifeline;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::pipe::{PipeFlags, pipe_with};

use crate::imports;

/// The variables that give the watcher its two paths. Those tend to have the application's name in them, so as arguments
/// they would make `pgrep -f` find the watcher too.
pub const SEGMENT_VARIABLE: &str = "PMUSCOPE_WATCHED_SEGMENT";
/// See [`SEGMENT_VARIABLE`].
pub const OUTPUT_VARIABLE: &str = "PMUSCOPE_WATCHED_OUTPUT";

const LIBRARY: &str = "libpmuscope.so";
const READY_WAIT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// A watcher that is yet to be started.
#[derive(Debug)]
pub(crate) struct Watcher {
    command: PathBuf,
    segment: PathBuf,
    output: Option<PathBuf>,
}

impl Watcher {
    pub(crate) fn new(segment: &Path, output: Option<PathBuf>) -> Result<Self, Problem> {
        Ok(Self { command: installed_command()?, segment: segment.to_owned(), output })
    }

    /// Starts the process and waits until it is ready. The caller is the control thread, whose CPUs and scheduling
    /// policy the watcher inherits.
    pub(crate) fn start(&self) -> Result<Lifeline, Problem> {
        if adopts_orphans() {
            let problem = Problem::new("the application adopts orphans, so a watcher would be its child");
            return Err(problem.fix("start it under an init, as `docker run --init` does"));
        }
        self.try_start().map_err(|error| {
            Problem::new(format!("{} cannot watch the application: {error}", self.command.display()))
                .fix("let the application start that program, with /proc mounted")
        })
    }

    fn try_start(&self) -> io::Result<Lifeline> {
        let (lifeline, its_file) = Lifeline::hold()?;
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        let (reader, writer) = (Held::new(reader)?, Held::new(writer)?);

        let program = CString::new(self.command.as_os_str().as_bytes())?;
        let arguments = [c"pmuscope".into(), c"await-exit".into(), CString::new(std::process::id().to_string())?];
        let mut environment = vec![variable(SEGMENT_VARIABLE, &self.segment)?];
        if let Some(output) = &self.output {
            environment.push(variable(OUTPUT_VARIABLE, output)?);
        }
        start_orphan(&program, &arguments, &environment, [its_file.get()?.as_fd(), writer.get()?.as_fd()])?;
        drop(writer);
        wait_until_ready(&reader)?;
        Ok(lifeline)
    }
}

/// The command that was installed with the C library that this process has loaded.
fn installed_command() -> Result<PathBuf, Problem> {
    let fix = "install the library and the command together, with `cargo xtask dist`";
    let mut library = PathBuf::new();
    imports::for_each_object(&mut |path, _| {
        let path = Path::new(OsStr::from_bytes(path));
        if path.file_name().is_some_and(|name| name.as_bytes().starts_with(LIBRARY.as_bytes())) {
            library = path.to_owned();
        }
    });
    let Ok(library) = library.canonicalize() else {
        return Err(Problem::new(format!("the application has not loaded {LIBRARY}")).fix(fix));
    };
    let command = library.ancestors().nth(2).unwrap_or(&library).join("bin/pmuscope");
    // A library that was copied to /tmp/lib must not run whatever another user has put in /tmp/bin.
    let owner_of = |path: &Path| path.symlink_metadata().map(|found| found.uid()).ok();
    let owners = [Some(0), owner_of(&library)];
    if !command.ancestors().take(2).all(|path| owners.contains(&owner_of(path))) {
        let reason = format!("{} is missing, or has another owner than the library", command.display());
        return Err(Problem::new(reason).fix(fix));
    }
    Ok(command)
}

fn variable(name: &str, path: &Path) -> io::Result<CString> {
    Ok(CString::new([name.as_bytes(), b"=", path.as_os_str().as_bytes()].concat())?)
}

fn wait_until_ready(reader: &Held) -> io::Result<()> {
    let mut awaited = [PollFd::new(reader.get()?, PollFlags::IN)];
    if retry_on_intr(|| poll(&mut awaited, Some(&READY_WAIT)))? == 0 {
        return Err(io::ErrorKind::TimedOut.into());
    }
    let mut line = [0; 256];
    let length = reader.get()?.read(&mut line)?;
    match &line[..length] {
        b"\n" => Ok(()),
        b"" => Err(io::Error::other("it did not start")),
        reason => Err(io::Error::other(String::from_utf8_lossy(reason).trim_end())),
    }
}
