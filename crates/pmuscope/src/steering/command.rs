//! The commands that steer a session, and the plug-ins that have to know of them.

use std::time::Duration;

use pmuscope_events::{Problem, locked};

use super::follower::Follower;
use super::steer::Steered;
use super::workers::Workers;
use crate::options::Counting;

/// A way to steer a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SteeringCommand {
    /// Count from zero, with any options that are to change.
    Start,
    /// Stop counting, and keep the totals.
    Stop,
    /// Start the totals again from zero.
    Reset,
}

impl Workers {
    /// Carries out a command, and tells the followers.
    pub(crate) fn steer(&self, command: SteeringCommand, options: &str) -> Result<Steered, Problem> {
        let steered = match command {
            SteeringCommand::Start => Counting::parse(options).and_then(|changes| {
                // Workers reach a `begin` only through a plug-in's hooks, so those have to be in first.
                for follower in self.followers() {
                    (follower.follow)(true);
                }
                self.renew(&mut self.lock(), changes, true)
            }),
            _ if !options.is_empty() => Err(Problem::new("this command takes no parameters")),
            // The followers read their resources, whose totals then end or start with the epoch.
            SteeringCommand::Stop => {
                self.tell_followers();
                Ok(self.stop())
            }
            SteeringCommand::Reset => {
                self.tell_followers();
                self.renew(&mut self.lock(), Counting::default(), false)
            }
        };
        self.tell_followers();
        steered
    }

    /// Tells a follower whether the session counts, now and from now on.
    pub fn add_follower(&self, follower: Follower) {
        locked(&self.followers).push(follower);
        self.tell(follower);
        self.wake_control_thread();
    }

    pub(crate) fn tell_followers(&self) {
        for follower in self.followers() {
            self.tell(follower);
        }
    }

    /// How often the control thread has to tell the followers, if any of them has asked for that.
    pub(crate) fn follow_period(&self) -> Option<Duration> {
        locked(&self.followers).iter().filter_map(|it| it.period).min()
    }

    /// Whether the session is neither stopped nor closed.
    pub fn is_counting(&self) -> bool {
        let state = self.lock();
        state.epoch.is_counting && !state.is_closed
    }

    /// Tells a follower whether the session counts. Another thread may steer during the call, and its own call may
    /// return first, so the follower is told again until the answer has held.
    fn tell(&self, follower: Follower) {
        loop {
            let is_counting = self.is_counting();
            (follower.follow)(is_counting);
            if self.is_counting() == is_counting {
                return;
            }
        }
    }

    /// A copy of the list, since a follower may call the session and no lock may be held then.
    fn followers(&self) -> Vec<Follower> {
        locked(&self.followers).clone()
    }
}
