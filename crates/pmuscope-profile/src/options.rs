//! What a profile is asked for.

use std::path::PathBuf;
use std::time::Duration;

/// How often the rings are read at the default frequency.
const POLL: Duration = Duration::from_millis(100);

/// What to sample, and what to find out about each sample.
#[derive(Clone, Debug)]
pub struct ProfileOptions {
    pub event: Option<String>,
    /// The one node that is to get a profile, as [`Row::is_named`](pmuscope_snapshot::Row::is_named) takes it.
    pub node: Option<String>,
    pub frequency: u64,
    pub has_call_chains: bool,
    pub has_lines: bool,
    pub debug_dirs: Vec<PathBuf>,
}

impl Default for ProfileOptions {
    /// The frequency is a prime, so that it does not keep step with a timer of the application's. At this one, the samples
    /// take half a percent of a thread's time in a virtual machine.
    fn default() -> Self {
        Self {
            event: None,
            node: None,
            frequency: 499,
            has_call_chains: false,
            has_lines: false,
            debug_dirs: Vec::new(),
        }
    }
}

impl ProfileOptions {
    /// How long the rings may go unread. A higher frequency fills them sooner.
    pub fn poll_interval(&self) -> Duration {
        POLL.mul_f64((Self::default().frequency as f64 / self.frequency as f64).min(1.0))
    }
}
