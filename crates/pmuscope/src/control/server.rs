//! Serving many clients from one thread, without ever waiting for one of them.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags, SocketFlags};

use super::listener::Listener;
use crate::bell::Bell;
use crate::probe::Roster;
use crate::telemetry::{self, MAX_REPLY_BYTES, MAX_REQUEST_BYTES};

/// One more displaces another, so that clients which only sit there cannot lock an operator out.
const MAX_CLIENTS: usize = 64;
/// How long to leave the listener alone when the application has run out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// When to look again for what a slow worker held at the last switch. It doubles each time.
const FIRST_RECLAIM: Duration = Duration::from_millis(50);

pub(super) struct Server {
    roster: Arc<Roster>,
    listener: Listener,
    bell: Arc<Bell>,
    /// The one that has been quiet for longest comes first.
    clients: Vec<Client>,
    /// Kept, since freeing memory can interrupt the workers.
    reply: String,
    accept_at: Option<Instant>,
    rotate_at: Option<Instant>,
    reclaim_at: Option<(Instant, Duration)>,
    follow_at: Option<Instant>,
    save_at: Option<Instant>,
}

struct Client {
    socket: OwnedFd,
    has_asked: bool,
    /// A request is read only once there is room for its reply, so none is ever queued here.
    has_room: bool,
}

impl Server {
    pub(super) fn new(roster: Arc<Roster>, listener: Listener, bell: Arc<Bell>) -> Self {
        let (clients, reply) = (Vec::with_capacity(MAX_CLIENTS), String::with_capacity(2 * MAX_REPLY_BYTES));
        let (accept_at, rotate_at, reclaim_at, follow_at, save_at) = Default::default();
        Self { roster, listener, bell, clients, reply, accept_at, rotate_at, reclaim_at, follow_at, save_at }
    }

    /// Serves until it is told to quit. Each client gets one request a round.
    pub(super) fn run(&mut self) {
        while let Some((is_knocking, ready)) = self.wait() {
            let mut waiting = std::mem::replace(&mut self.clients, Vec::with_capacity(MAX_CLIENTS));
            let mut ready = ready.into_iter();
            let active: Vec<Client> = waiting.extract_if(.., |_| ready.next() == Some(true)).collect();
            self.clients.append(&mut waiting);
            for client in active {
                let kept = self.serve(client);
                self.clients.extend(kept);
            }
            if is_knocking {
                self.accept();
            }
            let now = Instant::now();
            self.accept_at.take_if(|at| *at <= now);
            if self.rotate_at.is_some_and(|at| at <= now) {
                self.rotate_at = self.roster.rotate();
            }
            if let Some((_, pause)) = self.reclaim_at.take_if(|(at, _)| *at <= now) {
                self.reclaim_after(pause.saturating_mul(2));
            }
            if self.save_at.is_some_and(|at| at <= now) {
                self.save_at = self.roster.save_triggered().map(|pause| now + pause);
            }
            if let Some(follower) = self.roster.follower.get().filter(|_| self.follow_at.is_none_or(|at| at <= now)) {
                self.roster.tell_follower();
                self.follow_at = Some(now + follower.period);
            }
        }
    }

    /// Whether the listener is ready, and each client. `None` when it is time to quit.
    fn wait(&mut self) -> Option<(bool, Vec<bool>)> {
        let listening = if self.accept_at.is_none() { PollFlags::IN } else { PollFlags::empty() };
        let mut watched = vec![PollFd::new(&*self.bell, PollFlags::IN), PollFd::new(&self.listener, listening)];
        let awaited = |client: &Client| if client.has_room { PollFlags::IN } else { PollFlags::OUT };
        watched.extend(self.clients.iter().map(|client| PollFd::new(&client.socket, awaited(client))));
        let deadlines =
            [self.accept_at, self.rotate_at, self.reclaim_at.map(|(at, _)| at), self.follow_at, self.save_at];
        let deadline = deadlines.into_iter().flatten().min();
        let timeout = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
        match poll(&mut watched, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            // Short of memory, or over a descriptor limit that has since been lowered.
            Err(_) => {
                let pause = Timespec::try_from(ACCEPT_PAUSE).ok();
                let _ = poll(&mut watched[..1], pause.as_ref()).map_err(|_| std::thread::sleep(ACCEPT_PAUSE));
            }
        }
        let mut ready = watched.iter().map(|watched| !watched.revents().is_empty());
        let has_rung = ready.next()?;
        if has_rung {
            (self.rotate_at, self.save_at) = (Some(Instant::now()), Some(Instant::now()));
            self.reclaim_at = Some((Instant::now(), FIRST_RECLAIM / 2));
        }
        // An application that closes descriptors behind our back ends the serving too.
        let is_over = has_rung && self.bell.answer() || watched[1].revents().contains(PollFlags::NVAL);
        (!is_over).then(|| (ready.next() == Some(true), ready.collect()))
    }

    fn accept(&mut self) {
        match net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
            Ok(socket) => {
                // A worker may have been pinned since it opened its probe.
                self.roster.place_control_thread();
                if self.clients.len() == MAX_CLIENTS {
                    self.clients.remove(self.clients.iter().position(|client| !client.has_asked).unwrap_or(0));
                }
                telemetry::greet(&mut self.reply);
                let client = self.send(Client { socket, has_asked: false, has_room: false });
                self.clients.extend(client);
            }
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(_) => self.accept_at = Some(Instant::now() + ACCEPT_PAUSE),
        }
    }

    /// Returns the client, unless it has gone.
    fn serve(&mut self, client: Client) -> Option<Client> {
        if !client.has_room {
            return Some(Client { has_room: true, ..client });
        }
        // One byte more shows that a request is too long. The kernel drops the rest of it.
        let mut request = [0; MAX_REQUEST_BYTES + 1];
        let length = match net::recv(&client.socket, &mut request, RecvFlags::DONTWAIT) {
            Ok((length @ 1.., _)) => length,
            Err(Errno::AGAIN | Errno::INTR) => return Some(client),
            _ => return None,
        };
        if telemetry::answer(&self.roster, &request[..length], &mut self.reply).has_steered {
            self.reclaim_after(FIRST_RECLAIM);
            self.save_at = Some(Instant::now());
        }
        self.send(Client { has_asked: true, has_room: false, ..client })
    }

    fn send(&self, client: Client) -> Option<Client> {
        let sent = net::send(&client.socket, self.reply.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
        sent.is_ok().then_some(client)
    }

    fn reclaim_after(&mut self, pause: Duration) {
        let at = Instant::now().checked_add(pause).filter(|_| self.roster.reclaim());
        self.reclaim_at = at.map(|at| (at, pause));
    }
}
