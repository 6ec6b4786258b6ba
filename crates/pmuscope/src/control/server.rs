//! The control thread's loop: waiting for clients, wake-ups and timers, and doing what is due.
//!
//! The loop allocates nothing until there is work, for the reason that [`pmuscope_counter::LibraryThread`] gives.

use std::sync::mpsc::{Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pmuscope_events::{Problem, locked};
use pmuscope_segment::Lifeline;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::clients::{Clients, MAX_CLIENTS};
use super::files::Files;
use super::last_thread::{KnownThreads, is_application_alive};
use crate::steering::{Lasts, SteeringCommand, Workers};
use crate::waker::{Stage, Waker};
use crate::watcher::Watcher;

/// How long to wait when the application has run out of descriptors or memory.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(250);
/// How long to leave descriptors and files alone after they have gone. A daemon that has closed its descriptors counts on
/// the numbers that it gets next, and whatever has removed the files may still be removing their directory.
/// The pause doubles after each repair that fails.
const REPAIR_PAUSE: Duration = Duration::from_millis(100);
/// When to look again for what a slow worker held at the last switch. It doubles each time.
const FIRST_RECLAIM: Duration = Duration::from_millis(50);
/// When to look whether the application has a thread left. It doubles up to the second.
const FIRST_LOOK: Duration = Duration::from_millis(1);
const LONGEST_LOOK: Duration = Duration::from_millis(500);

/// The places in the poll. The clients come last.
const WAKER: usize = 0;
const LISTENER: usize = 1;
const WATCH: usize = 2;
const CLIENTS: usize = 3;
const PLACES: usize = CLIENTS + MAX_CLIENTS;

/// What the control thread shares with the application's threads.
#[derive(Debug)]
pub(crate) struct ControlLink {
    pub(super) waker: Arc<Waker>,
    pub(crate) known_threads: Arc<KnownThreads>,
    /// The sender is `None` once the control thread has stopped serving.
    pub(super) requests: Mutex<Option<Sender<Request>>>,
}

/// What another thread leaves for the control thread to do. `done` is always called, with the outcome.
pub(crate) struct Request {
    pub(crate) job: ControlJob,
    pub(crate) done: Box<dyn FnOnce(Result<(), Problem>) + Send>,
}

pub(crate) enum ControlJob {
    /// A command and its options, whose sender need then not wait for the workers.
    Steer(SteeringCommand, String),
    /// Starting the session's watcher, unless it has one.
    Start(Watcher),
}

pub(super) struct Server {
    workers: Arc<Workers>,
    link: Arc<ControlLink>,
    requests: Receiver<Request>,
    files: Files,
    clients: Clients,
    timers: Timers,
    /// Held for as long as the session has a watcher.
    lifeline: Option<Lifeline>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stopped {
    OnRequest,
    AsLastThread,
    /// Without /proc the thread cannot tell whether it is the last thread, and it must not keep the process alive.
    InDoubt,
}

/// When each job is next due. Some have the pause that led up to that too.
#[derive(Default)]
struct Timers {
    accept: Option<Instant>,
    repair: Option<(Instant, Duration)>,
    rotate: Option<Instant>,
    save: Option<Instant>,
    follow: Option<Instant>,
    reclaim: Option<(Instant, Duration)>,
    look: Option<(Instant, Duration)>,
}

impl Timers {
    fn next(&self) -> Option<Instant> {
        let [repair, reclaim, look] = [self.repair, self.reclaim, self.look].map(|timer| timer.map(|(at, _)| at));
        [self.accept, repair, self.rotate, self.save, self.follow, reclaim, look].into_iter().flatten().min()
    }
}

impl Server {
    pub(super) fn new(
        workers: Arc<Workers>,
        link: Arc<ControlLink>,
        requests: Receiver<Request>,
        files: Files,
    ) -> Self {
        Self { workers, link, requests, files, clients: Clients::new(), timers: Timers::default(), lifeline: None }
    }

    /// Serves until it is told to quit, or the application has no thread left.
    pub(super) fn run(&mut self) -> Stopped {
        let reason = loop {
            let woken = self.wait();
            let pause = match woken {
                Ok(_) => Duration::ZERO,
                Err(Errno::BADF) => REPAIR_PAUSE,
                // Memory is short, or the limit on descriptors has been lowered.
                Err(_) => SHORTAGE_PAUSE,
            };
            if self.link.waker.wait_for(Stage::Quitting, pause) {
                break Stopped::OnRequest;
            }
            match woken {
                Ok(are_ready) => self.answer(&are_ready),
                Err(_) => self.reopen_descriptors(),
            }
            self.run_timers();
            if let Some(reason) = self.reason_to_stop() {
                break reason;
            }
        };
        *locked(&self.link.requests) = None;
        for request in self.requests.try_iter() {
            (request.done)(Err(Problem::new("the session is closed")));
        }
        reason
    }

    /// Removes the socket and hangs up, so that no client waits for an answer.
    pub(super) fn stop_listening(&mut self) {
        self.files.listener = None;
        self.clients.hang_up();
    }

    /// Lets the watcher exit. If the control thread ends without this, the watcher takes the application to be dying.
    pub(super) fn dismiss_watcher(&mut self) {
        self.lifeline = None;
    }

    /// Says for each place whether it is ready. It fails with EBADF if the application has closed a descriptor.
    fn wait(&self) -> Result<[bool; PLACES], Errno> {
        let pipe = self.link.waker.pipe();
        let waker = pipe.reader.get()?;
        // A place that is not in use waits for nothing.
        let mut watched: [PollFd<'_>; PLACES] = std::array::from_fn(|_| PollFd::new(waker, PollFlags::empty()));
        watched[WAKER] = PollFd::new(waker, PollFlags::IN);
        if let Some(listener) = &self.files.listener {
            let events = if self.timers.accept.is_none() { PollFlags::IN } else { PollFlags::empty() };
            watched[LISTENER] = PollFd::new(listener.socket.get()?, events);
        }
        if let Some(watch) = &self.files.watch {
            watched[WATCH] = PollFd::new(watch.instance.get()?, PollFlags::IN);
        }
        let mut count = CLIENTS;
        for client in self.clients.awaited() {
            watched[count] = client?;
            count += 1;
        }
        let timeout =
            self.timers.next().and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut watched[..count], timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) if pipe.is_lost() => Err(Errno::BADF),
            Ok(_) | Err(Errno::INTR) => Ok(watched.map(|watched| !watched.revents().is_empty())),
            Err(errno) => Err(errno),
        }
    }

    fn answer(&mut self, are_ready: &[bool; PLACES]) {
        if are_ready[WAKER] {
            self.link.waker.pipe().silence();
            self.look_for_work();
        }
        if are_ready[WATCH]
            && let Some(watch) = &self.files.watch
        {
            watch.silence();
            if self.timers.repair.is_none_or(|(_, pause)| pause > REPAIR_PAUSE) {
                self.repair_after(REPAIR_PAUSE);
            }
        }
        if self.clients.serve(&self.workers, &are_ready[CLIENTS..]) {
            self.reclaim_after(FIRST_RECLAIM);
            self.timers.save = Some(Instant::now());
        }
        if are_ready[LISTENER] {
            self.accept();
        }
    }

    /// Another thread has changed something, and does not say what.
    fn look_for_work(&mut self) {
        // A request that a `done` makes waits for the next wake-up, so that clients and timers get their turn.
        for Request { job, done } in Vec::from_iter(self.requests.try_iter()) {
            done(self.carry_out(job));
        }
        let now = Instant::now();
        (self.timers.rotate, self.timers.save) = (Some(now), Some(now));
        self.timers.reclaim = Some((now, FIRST_RECLAIM / 2));
        if !self.files.start_watching(&self.workers) {
            self.repair_after(REPAIR_PAUSE);
        }
        self.link.waker.advance_to(Stage::Serving);
    }

    fn carry_out(&mut self, job: ControlJob) -> Result<(), Problem> {
        match job {
            ControlJob::Steer(command, options) => drop(self.workers.steer(command, &options)?),
            ControlJob::Start(watcher) if self.lifeline.is_none() => self.lifeline = Some(watcher.start()?),
            ControlJob::Start(_) => {}
        }
        Ok(())
    }

    fn reopen_descriptors(&mut self) {
        // Without a pipe the next wait fails too, and so this is tried again.
        if self.link.waker.repair().is_ok() {
            self.clients.forget_lost();
            if !self.files.reopen(&self.workers) {
                self.repair_after(REPAIR_PAUSE);
            }
        }
        self.look_for_work();
    }

    fn accept(&mut self) {
        let Some(listener) = &self.files.listener else { return };
        match listener.accept() {
            Ok(socket) => {
                // A worker may have been pinned since it opened its probe.
                self.workers.place_control_thread();
                self.clients.add(socket);
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED | Errno::BADF) => {}
            Err(_) => self.timers.accept = Some(Instant::now() + SHORTAGE_PAUSE),
        }
    }

    fn run_timers(&mut self) {
        let now = Instant::now();
        self.timers.accept.take_if(|at| *at <= now);
        if let Some((_, pause)) = self.timers.repair.take_if(|(at, _)| *at <= now)
            && !self.files.repair(&self.workers)
        {
            self.repair_after(pause.saturating_mul(2));
        }
        if self.timers.rotate.is_some_and(|at| at <= now) {
            self.timers.rotate = self.workers.rotate();
        }
        if let Some((_, pause)) = self.timers.reclaim.take_if(|(at, _)| *at <= now) {
            self.reclaim_after(pause.saturating_mul(2));
        }
        if self.timers.save.is_some_and(|at| at <= now) {
            self.timers.save = self.workers.save_triggered().map(|pause| now + pause);
        }
        // A new follower may have a shorter period than the one that the timer was set for.
        if let Some(period) = self.workers.follow_period()
            && self.timers.follow.is_none_or(|at| at <= now || at > now + period)
        {
            self.workers.tell_followers();
            self.timers.follow = Some(now + period);
        }
    }

    fn repair_after(&mut self, pause: Duration) {
        self.timers.repair = Instant::now().checked_add(pause).map(|at| (at, pause));
    }

    fn reclaim_after(&mut self, pause: Duration) {
        let at = if self.workers.reclaim() { Instant::now().checked_add(pause) } else { None };
        self.timers.reclaim = at.map(|at| (at, pause));
    }

    /// `None` while the application has a thread left.
    fn reason_to_stop(&mut self) -> Option<Stopped> {
        if !self.link.known_threads.is_empty() {
            self.timers.look = None;
            return None;
        }
        let now = Instant::now();
        let pause = match self.timers.look {
            Some((at, _)) if at > now => return None,
            Some((_, pause)) => (2 * pause).min(LONGEST_LOOK),
            None => FIRST_LOOK,
        };
        self.timers.look = Some((now + pause, pause));
        match is_application_alive() {
            Some(true) => None,
            Some(false) => Some(Stopped::AsLastThread),
            None => {
                let reason = "the control thread has ended, as it cannot tell whether it is the process's last";
                let fix = "mount /proc, or open the session on a thread that lasts";
                self.workers.add_note(Lasts::Session, Problem::new(reason).fix(fix));
                Some(Stopped::InDoubt)
            }
        }
    }
}
