//! The receive path for `top` and `export`, which follow it for as long as they run.

use std::time::{Duration, Instant};

use pmuscope_analysis::join_intervals;
use pmuscope_events::{Host, Problem};
use pmuscope_profile::ProfileOptions;
use pmuscope_snapshot::Snapshot;
use pmuscope_xdp::{PathMonitor, PathOptions};

/// An interval ends after this long even if nobody asks for it, since its samples pile up until then.
const LONGEST_INTERVAL: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub(crate) struct XdpFlags {
    /// Sample the kernel's receive path, as `pmuscope xdp` does [default: on all interfaces that have a program].
    #[arg(long, value_name = "IFACE", num_args = 0..)]
    xdp: Option<Vec<String>>,
    /// The event to sample it on [default: cycles where they count, and else cpu-clock].
    #[arg(long, value_name = "EVENT", requires = "xdp")]
    xdp_event: Option<String>,
}

pub(crate) struct PathTotals {
    monitor: PathMonitor,
    interval_start: Instant,
    /// The latest interval, and all of them together.
    pub(crate) interval: Snapshot,
    pub(crate) total: Snapshot,
}

impl XdpFlags {
    /// Starts to sample, if the flags ask for that.
    pub(crate) fn start(&self, host: &Host) -> Result<Option<PathTotals>, Problem> {
        let Some(interfaces) = self.xdp.clone() else { return Ok(None) };
        let sampling = ProfileOptions { event: self.xdp_event.clone(), ..ProfileOptions::default() };
        let mut monitor =
            PathMonitor::start(host.clone(), PathOptions { interfaces, sampling, ..PathOptions::default() })?;
        let interval = monitor.take_interval();
        Ok(Some(PathTotals { monitor, interval_start: Instant::now(), total: interval.clone(), interval }))
    }
}

impl PathTotals {
    /// Reads the samples' rings, and says how long they may go unread.
    pub(crate) fn poll(&mut self) -> Duration {
        self.monitor.poll();
        if self.interval_start.elapsed() >= LONGEST_INTERVAL {
            self.update();
        }
        self.monitor.poll_interval()
    }

    /// Ends an interval. The total keeps no call chain and no interface that has gone, so that it does not grow without end.
    pub(crate) fn update(&mut self) {
        (self.interval, self.interval_start) = (self.monitor.take_interval(), Instant::now());
        for profile in self.interval.rows.iter_mut().filter_map(|row| row.counts.profile.as_mut()) {
            profile.stacks.clear();
        }
        self.total = join_intervals(&self.total, &self.interval);
        if let (Some(total), Some(now)) = (&mut self.total.xdp, &self.interval.xdp) {
            total.interfaces.retain(|own| now.interfaces.iter().any(|other| other.interface == own.interface));
        }
    }
}
