//! From ticks to the time of day.

use pmuscope_counter::both_clocks;
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

/// A trace's [`Line`] from its start to its last drain, as JSON. Readers of CTF pass over a hidden file.
pub const CLOCK_FILE: &str = ".clock";

/// NTP slews the system's clock by 0.05% at most. Any more, and it has been set.
const MAX_SLEW: f64 = 0.001;

/// Both clocks at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    /// The clock that records have.
    pub ticks: u64,
    /// Since 1970.
    pub nanoseconds: u64,
}

/// How the two clocks have run between two moments.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// The earlier one, in nanoseconds since 1970.
    pub started: u64,
    /// The later one.
    pub through: Moment,
    /// The slope.
    pub nanoseconds_per_tick: f64,
}

impl Moment {
    /// This one.
    pub fn now() -> Self {
        let (ticks, nanoseconds) = both_clocks(ClockId::Realtime);
        Self { ticks, nanoseconds }
    }
}

impl Line {
    /// The measured rate alone would be off by a millisecond within minutes.
    pub(super) fn between(from: Moment, through: Moment, ticks_per_second: f64) -> Self {
        let span = |later: u64, earlier: u64| later.wrapping_sub(earlier).cast_signed() as f64;
        let (slope, nominal) =
            (span(through.nanoseconds, from.nanoseconds) / span(through.ticks, from.ticks), 1e9 / ticks_per_second);
        Self {
            started: from.nanoseconds,
            through,
            nanoseconds_per_tick: if (slope / nominal - 1.0).abs() <= MAX_SLEW { slope } else { nominal },
        }
    }

    /// Nanoseconds since 1970.
    #[inline]
    pub(super) fn time(self, ticks: u64) -> u64 {
        let later = ticks.wrapping_sub(self.through.ticks).cast_signed() as f64 * self.nanoseconds_per_tick;
        self.through.nanoseconds.saturating_add_signed(later as i64)
    }

    #[inline]
    pub(super) fn length(self, ticks: u64) -> u64 {
        (ticks as f64 * self.nanoseconds_per_tick + 0.5) as u64
    }
}
