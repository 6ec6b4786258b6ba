//! What a plug-in gives a session, to be told whether the session counts.

use std::time::Duration;

/// A plug-in that has to know whether a session counts.
#[derive(Clone, Copy, Debug)]
pub struct Follower {
    /// The thread that steers calls this before and after every command.
    pub follow: extern "C" fn(is_counting: bool),
    /// The control thread also calls `follow` at least this often.
    pub period: Option<Duration>,
}
