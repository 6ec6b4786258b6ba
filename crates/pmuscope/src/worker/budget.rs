//! `--budget`: choosing how often to sample from how long the sampled bursts take.
//!
//! The worker does this itself, so that no other thread has to wake. Only bursts that did some work count: time that
//! is taken from an idle poll is taken from nobody.

use pmuscope_segment::{Pace, RowId};

use super::costs::LapTicks;
use super::rows::CheckedRow;

/// From this sampling on, a sampled burst starts with a lap that only warms the caches.
pub(super) const COLD_SAMPLE: u32 = 64;
/// How many busy bursts each choice rests on. The longest is left out, as an interrupt may have stretched it.
const WINDOW: u32 = 9;
/// Any sparser would save next to nothing, and take long to notice a change in the traffic.
const MAX_SAMPLE: f64 = 4096.0;

#[derive(Clone, Debug, Default)]
pub(super) struct Budget {
    /// The ticks of the burst under way that have gone to reading the CPU clock after context switches.
    measuring_switches: u64,
    began: u64,
    /// The budget, as a share of the work's time.
    share: f64,
    lap_ticks: LapTicks,
    bursts: u32,
    total: SampledBurst,
    longest: SampledBurst,
}

/// The calls of a sampled burst. The low half counts the readings of the counters. The high half has the rows other
/// than idle polls, or-ed together, in which the probe's own all lie below a node's lowest bit.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BurstCalls(u64);

const _: () = assert!(RowId::of_node(0).0.is_power_of_two());

impl BurstCalls {
    #[inline(always)]
    pub(super) fn add(&mut self, row: CheckedRow, reads: u64) {
        self.0 = self.0.wrapping_add(reads) | row.unless_idle().id().0 << 32;
    }

    fn reads(self) -> u64 {
        self.0 & u64::from(u32::MAX)
    }

    fn has_work(self) -> bool {
        self.0 >> 32 >= RowId::of_node(0).0
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct SampledBurst {
    ticks: u64,
    laps: u64,
    measuring_switches: u64,
}

impl Budget {
    pub(super) fn new(percent: f64) -> Self {
        Self { share: percent / 100.0, ..Self::default() }
    }

    pub(super) fn set_costs(&mut self, lap_ticks: LapTicks) {
        self.lap_ticks = lap_ticks;
    }

    pub(super) fn forget_bursts(&mut self) {
        (self.bursts, self.total, self.longest) = Default::default();
    }

    pub(super) fn begin_burst(&mut self, now: u64) {
        (self.began, self.measuring_switches) = (now, 0);
    }

    /// Leaves the time off the CPU out of the burst under way, and counts the ticks that measuring it has cost.
    pub(super) fn count_switch(&mut self, off_cpu: u64, cost: u64) {
        self.began = self.began.saturating_add(off_cpu);
        self.measuring_switches += cost;
    }

    /// Returns a new pace after every window of bursts.
    pub(super) fn end_burst(&mut self, now: u64, tally: BurstCalls) -> Option<Pace> {
        if !tally.has_work() {
            return None;
        }
        // A thread that has moved may find the other CPU's clock behind.
        let ticks = now.saturating_sub(self.began);
        let burst = SampledBurst { ticks, laps: tally.reads(), measuring_switches: self.measuring_switches };
        self.total = SampledBurst {
            ticks: self.total.ticks.saturating_add(burst.ticks),
            laps: self.total.laps + burst.laps,
            measuring_switches: self.total.measuring_switches + burst.measuring_switches,
        };
        self.longest = std::cmp::max_by_key(self.longest, burst, |burst| burst.ticks);
        self.bursts += 1;
        (self.bursts == WINDOW).then(|| {
            let pace = self.pace();
            self.forget_bursts();
            pace
        })
    }

    fn pace(&self) -> Pace {
        let mean = |total: u64, longest: u64| (total - longest) as f64 / f64::from(WINDOW - 1);
        let (ticks, laps) = (mean(self.total.ticks, self.longest.ticks), mean(self.total.laps, self.longest.laps));
        // Work that is far shorter than the laps around it is lost in their noise, as it is with read(2).
        let switches = mean(self.total.measuring_switches, self.longest.measuring_switches);
        let own = laps * self.lap_ticks.sampled + switches;
        let work = (ticks - own).max(own / 16.0).max(1.0);
        // A sampled burst has a lap more than the others, and the turn into it costs about as much again.
        let unsampled = (laps - 1.0) * self.lap_ticks.unsampled / work;
        let sampling = ((own + self.lap_ticks.sampled) / work - unsampled).max(0.0);

        // The costs were measured with warm caches, so aim at half of the budget. Where unsampled laps take that
        // already, spend a little of what is left, and where they take more than all, a little of what they overspend.
        let left = self.share - unsampled;
        let allowance =
            if left > 0.0 { (left - self.share / 2.0).max(left / 8.0) } else { (-left / 8.0).min(self.share / 16.0) };
        let is_cold = (sampling / allowance).ceil() >= f64::from(COLD_SAMPLE);
        let sampling = sampling + if is_cold { self.lap_ticks.warming / work } else { 0.0 };
        let sample = (sampling / allowance).ceil().clamp(1.0, MAX_SAMPLE);
        Pace { sample: (sample as u32).max(1), overhead: unsampled + sampling / sample, unsampled }
    }
}
