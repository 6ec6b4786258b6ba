//! The control thread: the one thread of a session. It answers telemetry, steers on a client's behalf, and rotates
//! groups.
//!
//! With nothing to rotate and no plug-in to call, it sleeps with no timeout, since it may have to share a CPU with a worker.

mod clients;
mod files;
mod last_thread;
mod listener;
mod profiler;
mod server;
mod watch;

use std::io;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use pmuscope_counter::{LibraryThread, SignalMask};
use pmuscope_events::locked;
use rustix::thread::{Pid, gettid, set_name};

use self::files::{Files, listen_beside_segment};
use self::last_thread::{KnownThreads, THREAD_NAME, leave_exit_to_another};
use self::listener::Listener;
pub(crate) use self::server::{ControlJob, Request};
use self::server::{ControlLink, Server, Stopped};
use crate::placement::{Placement, summon};
use crate::posix;
use crate::steering::{Lasts, Workers};
use crate::waker::{Stage, Waker};

const STACK_BYTES: usize = 1 << 20;
/// How long to wait for an answer that may never come: the application may have closed the thread's pipe, or a real-time
/// worker may have its CPU.
const SHORT_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) struct Control {
    thread: Mutex<Option<LibraryThread>>,
    tid: Pid,
    pub(crate) link: Arc<ControlLink>,
}

impl Control {
    /// Starts the thread, which calls `close` if it is told to by [`Control::close_for_exit`].
    pub(crate) fn start(
        workers: &Arc<Workers>,
        app: &str,
        cpus: Option<&[usize]>,
        close: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let listener = Listener::for_dpdk(app).or_else(|problem| {
            let fix = "set RUNTIME_DIRECTORY to a short path that only this user can write";
            workers.add_note(Lasts::Session, problem.context("dpdk-telemetry.py will not find this session").fix(fix));
            listen_beside_segment(workers)
        })?;
        // `/var/run` is a link, which would lead out of a container when followed from outside it.
        let socket = listener.path.canonicalize()?.to_string_lossy().into_owned();
        let control = Self::spawn(Arc::clone(workers), listener, close)?;
        let (placement, problem) = Placement::new(&workers.host, control.tid, cpus);
        if let Some(problem) = problem {
            workers.add_note(Lasts::Session, problem);
        }
        workers.set_control(placement, socket, Arc::clone(&control.link.waker));
        Ok(control)
    }

    /// Has the thread watch the session's files and look for triggers, once the segment has been revealed.
    ///
    /// The caller waits for that, because its next step may be to give up the right to watch those files.
    pub(crate) fn begin_serving(&self) {
        self.link.waker.wake();
        self.link.waker.wait_for(Stage::Serving, SHORT_WAIT);
    }

    /// Leaves a request for the thread, or returns false if the thread has ended.
    pub(crate) fn post(&self, request: Request) -> bool {
        let sender = locked(&self.link.requests);
        let is_sent = sender.as_ref().is_some_and(|sender| sender.send(request).is_ok());
        self.link.waker.wake();
        is_sent
    }

    /// Ends the thread, and removes its socket.
    pub(crate) fn end(&self, workers: &Workers) {
        let Some(thread) = locked(&self.thread).take() else { return };
        if workers.take_placement().is_some() {
            summon(self.tid);
        }
        self.link.waker.advance_to(Stage::Quitting);
        if self.link.waker.wake() || self.link.waker.wait_for(Stage::Ended, SHORT_WAIT) {
            thread.join();
        }
    }

    /// Has the thread close the session and end, if it is still running. The caller neither allocates nor frees.
    ///
    /// The result is false if the thread has been stuck for `patience` in the attempt, as it may be on a lock that the
    /// caller holds.
    pub(crate) fn close_for_exit(&self, patience: Duration) -> bool {
        if self.link.waker.stage() > Stage::Serving {
            return true;
        }
        // The close comes by `end`, which must find no thread to wait for.
        let Some(mut thread) = locked(&self.thread).take() else { return true };
        summon(self.tid);
        self.link.waker.advance_to(Stage::Exiting);
        let is_woken = self.link.waker.wake();
        let has_ended = thread.wait_unless_stuck(patience);
        if has_ended {
            *locked(&self.thread) = Some(thread);
        }
        has_ended || !is_woken
    }

    fn spawn(workers: Arc<Workers>, listener: Listener, close: impl Fn() + Send + 'static) -> io::Result<Self> {
        let waker = Arc::new(Waker::new()?);
        let known_threads = KnownThreads::new(&waker);
        known_threads.add_caller();
        let (sender, requests) = mpsc::channel();
        let link = Arc::new(ControlLink { known_threads, requests: Some(sender).into(), waker });
        let mut server = Server::new(Arc::clone(&workers), Arc::clone(&link), requests, Files::new(listener));
        // Waiting on a channel would leave the caller's thread with a block that valgrind takes for a leak.
        let its_tid = Arc::new(OnceLock::new());
        let (its_waker, ready, signals) = (Arc::clone(&link.waker), Arc::clone(&its_tid), SignalMask::of_caller());
        let thread = LibraryThread::spawn(STACK_BYTES, move || {
            posix::schedule_normally();
            let _ = set_name(THREAD_NAME);
            ready.get_or_init(gettid);
            let reason = server.run();
            let stage = its_waker.stage();
            // `end` does both of these itself.
            if stage != Stage::Quitting {
                server.stop_listening();
                // The thread's id may be another's from here on.
                workers.take_placement();
            }
            if stage == Stage::Exiting {
                close();
            }
            server.dismiss_watcher();
            its_waker.advance_to(Stage::Ended);
            if reason == Stopped::AsLastThread {
                leave_exit_to_another(signals);
            }
        })?;
        Ok(Self { thread: Some(thread).into(), tid: *its_tid.wait(), link })
    }
}
