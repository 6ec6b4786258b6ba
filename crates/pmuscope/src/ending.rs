//! Ending a session: at `close`, or at the process's exit if the application has left it open.
//!
//! A signal handler may call `exit` on a thread that holds one of our locks, or one of `malloc`'s. So the exiting
//! thread allocates nothing. It leaves the close to the control thread, and gives up on that if it is stuck.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, TryLockError, Weak};
use std::time::{Duration, Instant};

use pmuscope_events::{Problem, locked};

use crate::control::{Control, ControlJob, Request};
use crate::output::Output;
use crate::snapshot::Snapshot;
use crate::steering::{Lasts, Workers};
use crate::watcher::Watcher;

/// How long an exit waits for a session's locks, and for a control thread that makes no progress.
const EXIT_WAIT: Duration = Duration::from_secs(5);

/// The sessions that an exit has to close.
static OPEN: Mutex<Vec<Weak<Ending>>> = Mutex::new(Vec::new());
/// The process that last added a session. A forked child must not take the lock for nothing, as it may never be released.
static OPENER: AtomicU32 = AtomicU32::new(0);

/// A destructor of the lowest priority. It runs after the application's own exit handlers and destructors, which may
/// still count and close, and before our code is unloaded.
// SAFETY: the section holds functions that take no argument, as this one does.
#[unsafe(link_section = ".fini_array.00101")]
#[used]
static AT_EXIT: extern "C" fn() = close_all;

#[derive(Debug)]
pub(crate) struct Ending {
    workers: Arc<Workers>,
    pub(crate) control: Option<Control>,
    /// Locked for as long as a close takes.
    output: Mutex<Option<Output>>,
    /// The snapshot at the end.
    pub(crate) last: OnceLock<Snapshot>,
}

impl Ending {
    /// Starts the control thread of the application `app`, on `cpus` if those are given. Whatever stands in the way
    /// becomes a note, and the session runs on without the thread.
    pub(crate) fn new(workers: Arc<Workers>, app: &str, cpus: Option<&[usize]>, output: Option<Output>) -> Arc<Self> {
        let ending = Arc::new_cyclic(|ending: &Weak<Self>| {
            let ending = Weak::clone(ending);
            let control = Control::start(&workers, app, cpus, move || {
                if let Some(ending) = ending.upgrade() {
                    ending.close_if_open();
                }
            });
            if let Err(error) = &control {
                let reason =
                    format!("the session has no telemetry, and can neither be steered nor rotate groups: {error}");
                let fix = "let the application start a thread and create a Unix socket";
                workers.add_note(Lasts::Session, Problem::new(reason).fix(fix));
            }
            Self { workers, control: control.ok(), output: output.into(), last: OnceLock::new() }
        });
        let mut open = locked(&OPEN);
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(&ending));
        OPENER.store(std::process::id(), Relaxed);
        // The linker takes a destructor from a static library only if something refers to it.
        std::hint::black_box(&AT_EXIT);
        ending
    }

    /// Starts the session's watcher, unless it has one. Whatever stands in the way becomes a note.
    pub(crate) fn watch(&self) {
        // A session that lacks either of these has a note already.
        let (Some(control), Some(segment)) = (&self.control, self.workers.segment.path()) else { return };
        let output = locked(&self.output).as_ref().and_then(Output::path_for_watcher);
        let started = Watcher::new(segment, output).and_then(|watcher| {
            let outcome = Arc::new(OnceLock::new());
            let its_outcome = Arc::clone(&outcome);
            let done = Box::new(move |result| drop(its_outcome.set(result)));
            if control.post(Request { job: ControlJob::Start(watcher), done }) {
                outcome.wait().clone()
            } else {
                Ok(())
            }
        });
        if let Err(problem) = started {
            let context = "an end by a signal will count as a crash, and will write no --output";
            self.workers.add_note(Lasts::Session, problem.context(context));
        }
    }

    /// Ends the session unless it has ended, and writes the output. The caller is the process that opened it.
    pub(crate) fn close(&self) -> Result<Snapshot, Problem> {
        let output = locked(&self.output);
        let mut saved = Ok(());
        let last = self.last.get_or_init(|| {
            self.workers.end_accounts();
            if let Some(control) = &self.control {
                control.end(&self.workers);
            }
            saved = self.workers.close();
            Snapshot::of(&self.workers)
        });
        if let Some(output) = &*output {
            output.write(&last.to_json())?;
        }
        saved.map(|()| last.clone())
    }

    /// Closes the session unless the application has. There is nobody to tell of a failure.
    pub(crate) fn close_if_open(&self) {
        if self.last.get().is_none() && self.workers.owner.is_current() {
            let _ = self.close();
        }
    }

    fn is_free(&self) -> bool {
        !matches!(self.output.try_lock(), Err(TryLockError::WouldBlock)) && self.workers.is_free()
    }
}

extern "C" fn close_all() {
    if OPENER.load(Relaxed) != std::process::id() {
        return;
    }
    let deadline = Instant::now() + EXIT_WAIT;
    let Some(open) = retry_until(deadline, || OPEN.try_lock().ok()) else { return };
    for ending in open.iter().filter_map(Weak::upgrade) {
        if !ending.workers.owner.is_current() || retry_until(deadline, || ending.is_free().then_some(())).is_none() {
            continue;
        }
        // Where no control thread is left to close the session, the exiting thread has to.
        if ending.control.as_ref().is_none_or(|control| control.close_for_exit(EXIT_WAIT)) {
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| ending.close_if_open()));
        }
    }
}

fn retry_until<T>(deadline: Instant, attempt: impl Fn() -> Option<T>) -> Option<T> {
    loop {
        let result = attempt();
        if result.is_some() || Instant::now() >= deadline {
            return result;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
