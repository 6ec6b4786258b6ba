//! Timing each burst from its `begin` to the next, by its size. `pmuscope/plugin.h` does the same inline.
//!
//! A burst's size is the growth of one node's packets, so no lap does anything for this. The clock and those packets
//! share a word, and so take one subtraction and one test between them.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_counter::ticks_unordered;
use pmuscope_segment::{BurstTimes, EXACT_SIZES, SCRATCH_SIZES, Sizes};

use super::arm64::load_together;

const SIZE_BITS: u32 = 24;
const SIZE_MASK: u64 = (1 << SIZE_BITS) - 1;
/// Taken from the stamp of a burst in which the thread was switched out. No real burst is as long.
const SPOILT: u64 = 1 << 63;

/// The packets of a thread that has no lead, or whose plug-in gives each size itself.
static NO_PACKETS: AtomicU64 = AtomicU64::new(0);

/// Zero bytes are a timer that is off. The worker's assignment keeps whatever it points to alive.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct BurstTimer {
    /// The clock at the last `begin`, shifted up, plus the lead's packets then.
    stamp: u64,
    /// The bits of a size and of a time that send a burst to [`Worker::time_unusual`](super::state::Worker::time_unusual).
    /// They include those of every size that `times` has no place for.
    unusual: u64,
    lead: LeadPackets,
    /// This comes last, as a plug-in loads it together with the countdown.
    times: BurstTimes,
}

/// The word that holds the lead's packets, in a cell of the worker's block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct LeadPackets(*const AtomicU64);

/// A burst's ticks and its size, in one word.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct TimedBurst(u64);

impl LeadPackets {
    pub(super) const NONE: Self = Self(&raw const NO_PACKETS);

    pub(super) fn at(word: &AtomicU64) -> Self {
        Self(word)
    }

    #[inline(always)]
    fn get(self) -> u64 {
        // SAFETY: the word is a static, or is in the block that the worker's assignment keeps alive.
        unsafe { (*self.0).load(Relaxed) }
    }
}

impl TimedBurst {
    pub(super) fn size(self) -> u64 {
        self.0 & SIZE_MASK
    }

    /// The burst's time, unless it is spoilt, or the thread has moved to a CPU whose clock is behind.
    pub(super) fn ticks(self) -> Option<u64> {
        if self.0 < SPOILT { Some(self.0 >> SIZE_BITS) } else { None }
    }
}

impl BurstTimer {
    pub(super) const OFF: Self = Self { times: BurstTimes::NONE, lead: LeadPackets::NONE, stamp: 0, unusual: 0 };

    /// A timer that takes the usual instructions, and records nothing.
    pub(super) fn on_scratch(sizes: Sizes<'_>) -> Self {
        Self { times: sizes.scratch_times(), unusual: SIZE_MASK & !(SCRATCH_SIZES - 1), ..Self::OFF }
    }

    /// A timer whose first burst starts now. A burst is unusual from `large` packets or `long` ticks on, which are both
    /// powers of two.
    pub(super) fn start(sizes: Sizes<'_>, lead: LeadPackets, large: u64, long: u64) -> Self {
        let mut timer = Self { times: sizes.times(), lead, stamp: stamp(lead.get()), unusual: 0 };
        timer.set_unusual(large, long);
        timer
    }

    /// Whether the timer's bursts go to the block's real times.
    pub(super) fn is_recording(&self) -> bool {
        self.unusual & SPOILT != 0
    }

    /// The clock at the end of the last burst, to as many bits as [`TimedBurst::ticks`] has.
    pub(super) fn ended(&self) -> u64 {
        self.stamp.wrapping_sub(self.lead.get()) >> SIZE_BITS
    }

    /// Changes the limits of a timer that is recording.
    pub(super) fn set_unusual(&mut self, large: u64, long: u64) {
        self.unusual = SIZE_MASK & !(large.min(EXACT_SIZES) - 1) | !(long - 1) << SIZE_BITS | SPOILT;
    }

    /// Goes on with the burst under way, whose packets are to be in another cell.
    #[inline(always)]
    pub(super) fn follow(&mut self, lead: LeadPackets) {
        self.stamp = self.stamp.wrapping_sub(self.lead.get()).wrapping_add(lead.get());
        self.lead = lead;
    }

    /// Has the burst under way left out.
    pub(super) fn spoil(&mut self) {
        self.stamp = stamp(self.lead.get()).wrapping_sub(SPOILT);
    }

    /// Ends a burst whose size the lead has counted. It returns a burst that is unusual, and records any other.
    #[inline(always)]
    pub(super) fn end_burst(&mut self) -> Option<TimedBurst> {
        let (times, lead) = (self.times, self.lead);
        load_together(times.address() as u64, lead.0.addr() as u64);
        if times == BurstTimes::NONE {
            return None;
        }
        self.record(times, stamp(lead.get()), 0)
    }

    /// As [`BurstTimer::end_burst`], for a size that a plug-in has given.
    #[inline(always)]
    pub(super) fn end_burst_of(&mut self, size: u32) -> Option<TimedBurst> {
        let times = self.times;
        if times == BurstTimes::NONE {
            return None;
        }
        self.record(times, stamp(0), size)
    }

    /// `times` is the timer's own, loaded before the clock was read, which the compiler takes to change memory.
    #[inline(always)]
    fn record(&mut self, times: BurstTimes, now: u64, size: u32) -> Option<TimedBurst> {
        let (began, unusual) = (self.stamp, self.unusual);
        load_together(began, unusual);
        self.stamp = now;
        let burst = now.wrapping_sub(began).wrapping_add(size.into());
        if burst & unusual != 0 {
            return Some(TimedBurst(burst));
        }
        // SAFETY: the timer is on, so its block is alive and this thread's. `unusual` has caught every size that is too large.
        unsafe { times.add(burst as u16, burst >> SIZE_BITS) };
        None
    }
}

impl Default for BurstTimer {
    fn default() -> Self {
        Self::OFF
    }
}

#[inline(always)]
fn stamp(packets: u64) -> u64 {
    (ticks_unordered() << SIZE_BITS).wrapping_add(packets)
}
