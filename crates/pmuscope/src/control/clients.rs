//! The telemetry clients, none of which is ever waited for.

use std::sync::Arc;
use std::time::Instant;

use pmuscope_counter::Held;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::profiler;
use crate::steering::{RunningProfile, Workers};
use crate::telemetry::{self, MAX_REPLY_BYTES, MAX_REQUEST_BYTES};

/// A client past this many displaces another, so that clients which only sit there cannot lock an operator out.
pub(super) const MAX_CLIENTS: usize = 64;

pub(super) struct Clients {
    /// The clients, in the order in which they connected.
    clients: Vec<ControlClient>,
    /// The buffer is kept, since freeing memory can interrupt the workers.
    reply: String,
}

struct ControlClient {
    socket: Held,
    /// When the last request came, if any has.
    asked: Option<Instant>,
    /// A request is read only once there is room for its reply, so none is ever queued here.
    has_room: bool,
    profile: Option<RunningProfile>,
}

impl Clients {
    pub(super) fn new() -> Self {
        Self { clients: Vec::with_capacity(MAX_CLIENTS), reply: String::with_capacity(2 * MAX_REPLY_BYTES) }
    }

    /// Greets a new client. It may displace the oldest that has never asked, or else the one that asked longest ago.
    /// It never displaces a profiler.
    pub(super) fn add(&mut self, socket: Held) {
        if self.clients.len() == MAX_CLIENTS {
            let quietest = (0..MAX_CLIENTS).min_by_key(|position| self.clients[*position].rank());
            self.clients.remove(quietest.unwrap_or(0));
        }
        self.reply.clear();
        telemetry::greet(&mut self.reply);
        if send(&socket, &self.reply) {
            self.clients.push(ControlClient { socket, asked: None, has_room: false, profile: None });
        }
    }

    /// What to poll for each client, in order. A client whose socket the application has closed gives an error.
    pub(super) fn awaited(&self) -> impl Iterator<Item = Result<PollFd<'_>, Errno>> {
        self.clients.iter().map(|client| {
            let events = if client.has_room { PollFlags::IN } else { PollFlags::OUT };
            Ok(PollFd::new(client.socket.get()?, events))
        })
    }

    pub(super) fn hang_up(&mut self) {
        self.clients.clear();
    }

    pub(super) fn forget_lost(&mut self) {
        self.clients.retain(|client| client.socket.get().is_ok());
    }

    /// Gives one turn to each client that is ready, and drops those that have gone. Says whether any has steered.
    pub(super) fn serve(&mut self, workers: &Arc<Workers>, are_ready: &[bool]) -> bool {
        let (mut are_ready, mut has_steered) = (are_ready.iter(), false);
        let mut has_profiler = self.clients.iter().any(|client| client.profile.is_some());
        self.clients.retain_mut(|client| {
            let is_ready = are_ready.next() == Some(&true);
            if !is_ready || !client.has_room {
                client.has_room |= is_ready;
                return true;
            }
            if let Some(profile) = &mut client.profile {
                return match profiler::serve(&client.socket, profile) {
                    Ok(Some(reply)) => {
                        (has_steered, client.has_room) = (true, false);
                        send(&client.socket, &reply)
                    }
                    Err(Errno::AGAIN | Errno::INTR) => true,
                    _ => false,
                };
            }
            // One byte more shows that a request is too long. The kernel drops the rest of it.
            let mut request = [0; MAX_REQUEST_BYTES + 1];
            match client.socket.get().and_then(|socket| net::recv(socket, &mut request, RecvFlags::DONTWAIT)) {
                Ok((length @ 1.., _)) => {
                    if request[..length] != *profiler::START {
                        has_steered |= telemetry::answer(workers, &request[..length], &mut self.reply);
                    } else if std::mem::replace(&mut has_profiler, true) {
                        self.reply.clone_from(&profiler::reply(Err(profiler::another_is_running())));
                    } else {
                        client.profile = Some(RunningProfile::new(Arc::clone(workers)));
                        self.reply.clone_from(&profiler::reply(Ok(())));
                    }
                    (client.asked, client.has_room) = (Some(Instant::now()), false);
                    send(&client.socket, &self.reply)
                }
                Err(Errno::AGAIN | Errno::INTR) => true,
                _ => false,
            }
        });
        has_steered
    }
}

impl ControlClient {
    /// The client with the least rank is the first to be displaced.
    fn rank(&self) -> (bool, Option<Instant>) {
        (self.profile.is_some(), self.asked)
    }
}

/// Says whether the client is still there.
fn send(socket: &Held, reply: &str) -> bool {
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    socket.get().and_then(|socket| net::send(socket, reply.as_bytes(), flags)).is_ok()
}
