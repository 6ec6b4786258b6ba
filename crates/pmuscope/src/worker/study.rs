//! What a worker keeps between the bursts that it studies. `sizes` has the steps.

use pmuscope_counter::ticks_per_second;

use super::timer::{LeadPackets, TimedBurst};

/// A burst that is shorter than this is never checked for a context switch, unless a lap has seen one.
const SHORTEST_LONG_SECONDS: f64 = 8e-6;

#[derive(Clone, Copy, Debug)]
pub(super) struct Study {
    /// The bursts until the next one is studied, from the next slow `begin` on.
    pub(super) bursts_left: u32,
    /// The least gap between two studies, or between two looks for a lead.
    pub(super) least_gap: u32,
    /// Whether the nodes' cells were copied as the burst under way began.
    pub(super) is_under_way: bool,
    /// The timer's figures for that burst, if they are unusual and have yet to be recorded.
    pub(super) unusual: Option<TimedBurst>,
    /// How many more bursts are to be studied because they follow a large one.
    pub(super) followers: u8,
    /// The size of the last burst that was picked at random, and whether the one before had it too.
    pub(super) last_size: u64,
    pub(super) is_steady: bool,
    pub(super) gap: Gap,
    /// Where the lead's packets are in an unsampled burst, and in a measured one. `None` until there is a lead.
    pub(super) lead: Option<[LeadPackets; 2]>,
    /// Whether a plug-in has ended a burst that had packets, which settles the lead.
    pub(super) has_plugins_lead: bool,
    /// From this size on, a burst is rare enough to be looked at. The limit rises if too many are.
    pub(super) large: u64,
    pub(super) large_bursts: u32,
    /// When the last of those ended, and its size.
    pub(super) last_large: (u64, u64),
    /// The next burst of this size or more has its followers studied.
    pub(super) followed_from: u64,
    /// From these ticks on, a burst is checked for a context switch. The limit keeps just above the loop's usual bursts.
    pub(super) long: u64,
    /// The switch watch's lock at the last such check.
    pub(super) switch_lock: u32,
}

/// A gap between two sampled bursts, which the worker counts down in stretches.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    /// The bursts of the stretch under way, and those that are left after it.
    pub(super) stretch: u32,
    pub(super) rest: u32,
    /// The lead's unsampled packets as the stretch began.
    pub(super) packets_before: u64,
}

impl Study {
    /// The state of a worker that studies nothing.
    pub(super) const NONE: Self = Self {
        bursts_left: u32::MAX,
        least_gap: u32::MAX,
        is_under_way: false,
        unusual: None,
        followers: 0,
        last_size: 0,
        is_steady: false,
        gap: Gap { stretch: 1, rest: 0, packets_before: 0 },
        lead: None,
        has_plugins_lead: false,
        large: 2,
        large_bursts: 0,
        last_large: (0, 0),
        followed_from: u64::MAX,
        long: 1,
        switch_lock: 0,
    };

    pub(super) fn is_due(&self) -> bool {
        self.bursts_left == 0
    }

    /// Notes that so many bursts will pass before the next slow `begin`.
    pub(super) fn count_down(&mut self, bursts: u32) {
        if self.bursts_left != Self::NONE.bursts_left {
            self.bursts_left = self.bursts_left.saturating_sub(bursts);
        }
    }

    /// Halves the limit for long bursts, down to its least.
    pub(super) fn lower_long(&mut self) {
        let least = ((SHORTEST_LONG_SECONDS * ticks_per_second()) as u64).next_power_of_two();
        self.long = (self.long / 2).max(least);
    }
}
