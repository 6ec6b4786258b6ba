//! The cost by burst size, apart from the `timer`'s own instructions. All of this runs in the slow path of `begin`.
//!
//! The timer gives the thread's time for each size. The nodes' costs come from bursts that are *studied*: the worker
//! copies its nodes' cells before such a burst, and afterwards adds what they have gained to the class of its size.
//! Bursts are picked at random, and after a large one, since large bursts are rare and come in runs.

use std::ops::RangeInclusive;

use pmuscope_counter::ticks_per_second;
use pmuscope_segment::{EXACT_SIZES, RowId, Sizes};

use super::rows::CheckedRow;
use super::state::{Worker, WorkerRef};
use super::study::Gap;
use super::timer::{BurstTimer, LeadPackets, TimedBurst};

/// The bursts from one study to the next. The gap grows by its least with each study, so that a short run has some too.
const GAP: RangeInclusive<u64> = 16..=512;
const MAX_GAP_WITHOUT_LEAD: u32 = 1024;
/// A loop whose bursts keep their size has little more to show, and gets gaps that are this many times as long.
const STEADY_GAPS: u32 = 8;
/// How many bursts are studied after a large one.
const FOLLOWERS: u8 = 2;
/// The size of that large one is picked at random among so many doublings, so that the rarest sizes get their turn.
const FOLLOWED_DOUBLINGS: u32 = 5;
/// How many large bursts are looked at between two studies, before only larger ones are.
const MAX_LARGE_BURSTS: u32 = 12;
/// The lead is chosen anew after so many packets, beside which those that a node holds back do not count.
const PACKETS_TO_CHOOSE_BY: u64 = 1024;
/// A loop is not taken to be saturated with smaller bursts than these.
const LEAST_FULL_BURST: u64 = 32;
/// A saturated loop times one in this many of its unsampled bursts, and at least so many after each sampled one.
const TIMED_ONE_IN: u32 = 64;
const LEAST_TIMED: u32 = 64;
/// A burst that is this long, and far longer than the others, has stalled.
const STALL_SECONDS: f64 = 0.0005;

impl Worker {
    fn sizes(&self) -> Option<Sizes<'_>> {
        self.assignment()?.plan.as_ref()?.block.sizes()
    }

    /// Prepares for the first burst of an assignment that is to be measured.
    pub(super) fn open_sizes(&mut self) {
        self.study.lower_long();
        self.study.least_gap = *GAP.start() as u32;
        // Under multiplexing, the nodes are studied in the first group's turns.
        if self.group_number == 0 {
            self.study.bursts_left = *GAP.start() as u32;
        }
        self.stop_recording_bursts();
    }

    /// Has `begin` take the timer's instructions, as the calibration expects, and record nothing.
    pub(super) fn stop_recording_bursts(&mut self) {
        self.head.timer = self.sizes().map_or(BurstTimer::OFF, BurstTimer::on_scratch);
    }

    /// Deals with a burst that is long or large, and says whether its followers are to be studied.
    #[inline(never)]
    pub(super) fn time_unusual(&mut self, burst: TimedBurst) -> bool {
        if !self.head.timer.is_recording() {
            return false;
        }
        let Some(ticks) = burst.ticks() else { return false };
        let is_stall = ticks / 4 > self.study.long && ticks as f64 > STALL_SECONDS * ticks_per_second();
        let (size, is_kept) = (burst.size(), ticks < self.study.long || self.is_long_by_itself());
        let is_sudden = size >= self.study.large && self.is_sudden(size, ticks);
        // With no switch watch, a stall is taken to be a preemption.
        let is_watched = self.switch_watch().is_some();
        if is_kept && let Some(sizes) = self.sizes() {
            if !is_stall {
                sizes.add_time(size, ticks, is_sudden);
            } else if size > 0 && is_watched {
                sizes.add_stall(size, ticks);
            }
        }
        self.head.timer.set_unusual(self.study.large, self.study.long);
        if size < self.study.followed_from {
            return false;
        }
        self.study.followed_from = u64::MAX;
        self.study.followers = FOLLOWERS;
        self.study.bursts_left = 0;
        true
    }

    /// Whether a large burst is far larger than the one before. An interrupt just before the poll makes such a burst, and
    /// lies in its time, so these bursts would make their size look slow.
    fn is_sudden(&mut self, size: u64, ticks: u64) -> bool {
        let ended = self.head.timer.ended();
        let (last_ended, last_size) = std::mem::replace(&mut self.study.last_large, (ended, size));
        self.study.large_bursts += 1;
        if self.study.large_bursts > MAX_LARGE_BURSTS {
            self.study.large = (size + 1).next_power_of_two();
        }
        ended.wrapping_sub(ticks) != last_ended || size > 2 * last_size
    }

    /// Whether a long burst was not preempted. The limit then rises, so that a loop of such bursts does not come here.
    fn is_long_by_itself(&mut self) -> bool {
        let lock = self.switch_locks().0;
        if std::mem::replace(&mut self.study.switch_lock, lock) != lock {
            return false;
        }
        // The study is given up, as one interrupt would outweigh the few bursts of a rare size.
        self.study.is_under_way = false;
        self.study.long *= 4;
        true
    }

    /// Ends any study, as the burst has been charged whole. It says whether there was one.
    #[inline(always)]
    pub(super) fn end_study(&mut self) -> bool {
        let is_under_way = self.study.is_under_way;
        if is_under_way {
            self.add_studied_burst();
        }
        is_under_way
    }

    #[inline(never)]
    fn add_studied_burst(&mut self) {
        if let Some(burst) = self.study.unusual.take() {
            self.time_unusual(burst);
        }
        if !std::mem::take(&mut self.study.is_under_way) {
            return;
        }
        let Some(sizes) = self.sizes() else { return };
        let cell = |row: RowId| self.rows.counted_words(CheckedRow::of(row));
        let lead = sizes.slots().find(|slot| Some(slot.row()) == sizes.lead());
        let size = lead.map_or(0, |lead| lead.packets_since_copy(cell(lead.row())));
        if size > 0 {
            for slot in sizes.slots() {
                slot.add_since_copy(cell(slot.row()), size);
            }
            sizes.add_studied(size);
        }
        let (studies, large) = (sizes.count_study(), least_large_size(sizes, size));
        if self.study.followers > 0 {
            self.study.followers -= 1;
            if self.study.followers > 0 {
                return;
            }
        } else {
            self.study.is_steady = std::mem::replace(&mut self.study.last_size, size) == size && size > 0;
            self.study.large = large;
            self.study.large_bursts = 0;
            // Followers are extra samples, which would bias the estimates of a worker that samples.
            if self.rows.weight == 1 && self.budget.is_none() {
                self.study.followed_from = self.study.large << self.random.u32(0..FOLLOWED_DOUBLINGS);
            }
        }
        self.plan_next_study(studies);
    }

    fn plan_next_study(&mut self, studies: u64) {
        let gap = studies.saturating_mul(*GAP.start()).clamp(*GAP.start(), *GAP.end()) as u32;
        let gap = gap.max(self.study.least_gap) * if self.study.is_steady { STEADY_GAPS } else { 1 };
        self.study.bursts_left = self.random.u32(gap / 2..gap + gap / 2);
        self.study.lower_long();
    }

    /// Has the timer go on into the burst that is starting. After a study it starts anew, which leaves the study's work out.
    #[inline(always)]
    pub(super) fn time_next_burst(&mut self, has_studied: bool) {
        match self.study.lead {
            Some(lead) if !has_studied && self.head.timer.is_recording() => {
                self.head.timer.follow(lead[usize::from(self.is_measuring)]);
            }
            _ => self.start_timer(),
        }
    }

    #[inline(never)]
    fn start_timer(&mut self) {
        self.study.switch_lock = self.switch_locks().0;
        match self.sizes().zip(self.study.lead) {
            Some((sizes, lead)) => {
                let lead = lead[usize::from(self.is_measuring)];
                // The way to an unusual burst's code would be in the last lap of a burst that is studied.
                let large = if self.study.is_under_way { EXACT_SIZES } else { self.study.large };
                self.head.timer = BurstTimer::start(sizes, lead, large, self.study.long);
            }
            None => self.stop_recording_bursts(),
        }
    }

    /// Takes the first stretch of a gap between sampled bursts, which is always timed.
    #[inline(always)]
    pub(super) fn first_stretch_of(&mut self, gap: u32) -> u32 {
        if gap < 2 * LEAST_TIMED && self.study.lead.is_some() { gap } else { self.split(gap) }
    }

    #[inline(never)]
    fn split(&mut self, gap: u32) -> u32 {
        let stretch =
            if self.study.lead.is_some() { LEAST_TIMED.max(gap / TIMED_ONE_IN) } else { gap.min(self.study.least_gap) };
        self.study.gap = Gap { stretch, rest: gap - stretch, packets_before: self.leads_packets() };
        stretch
    }

    /// Whether the stretch that has ended had only full bursts. A loop nearly always asks for a power of two.
    fn is_saturated(&self) -> bool {
        let Gap { stretch, packets_before, .. } = self.study.gap;
        let packets = self.leads_packets().wrapping_sub(packets_before);
        let size = packets / u64::from(stretch);
        let is_largest = self.sizes().is_some_and(|sizes| !sizes.has_timed(size.saturating_mul(2)));
        packets.is_multiple_of(stretch.into()) && size >= LEAST_FULL_BURST && size.is_power_of_two() && is_largest
    }

    fn leads_packets(&self) -> u64 {
        self.sizes().and_then(Sizes::lead).map_or(0, |lead| self.rows.unsampled_packets(CheckedRow::of(lead)))
    }

    /// Takes the node with which a plug-in ends its bursts as the lead. The plug-in gives each size itself. A burst that
    /// has no packets may have ended with another node, which serves only until one has had some.
    pub(super) fn take_plugins_lead(&mut self, node: u64, packets: u32) {
        if !self.study.has_plugins_lead && self.trial.is_none() {
            self.study.has_plugins_lead = packets > 0;
            self.study.lead = Some([LeadPackets::NONE; 2]);
            if let Some(sizes) = self.sizes() {
                sizes.set_lead(self.rows.row(node).id().busy());
            }
        }
    }

    /// Makes the first node that has had nearly the most packets of late the lead. Nodes are mostly added in the order
    /// of the pipeline, and a later node's packets may have been held back from earlier bursts.
    fn choose_lead(&self, sizes: Sizes<'_>) {
        let packets = |row: RowId| self.rows.calls_and_packets(CheckedRow::of(row)).1;
        let recent = || sizes.slots().map(|slot| (slot.row(), packets(slot.row()).saturating_sub(slot.packets_seen())));
        let most = recent().map(|(_, packets)| packets).max().unwrap_or(0);
        if most == 0 || (most < PACKETS_TO_CHOOSE_BY && sizes.lead().is_some()) {
            return;
        }
        if let Some((lead, _)) = recent().filter(|(_, packets)| *packets >= most - most / 10).min() {
            sizes.set_lead(lead);
        }
        for slot in sizes.slots() {
            slot.set_packets_seen(packets(slot.row()));
        }
    }

    /// Has the timer take its sizes from the block's lead, if there is one.
    pub(super) fn find_lead(&mut self) {
        if let Some(lead) = self.sizes().and_then(Sizes::lead) {
            self.study.lead = Some(self.rows.packet_words(CheckedRow::of(lead)).map(LeadPackets::at));
        }
    }
}

/// The size from which a burst is large, beside a studied one of `size`. That is over twice as large, unless `size` is so
/// near to full that the loop has had no such burst. Its full bursts are then the large ones, so that those that are sudden
/// are told from the others.
fn least_large_size(sizes: Sizes<'_>, size: u64) -> u64 {
    let over_twice = (2 * size + 1).next_power_of_two().max(2);
    if over_twice > LEAST_FULL_BURST && !sizes.has_timed(over_twice) { over_twice / 2 } else { over_twice }
}

/// Takes the next stretch of a gap. Until the worker has a lead, it looks for one after each. A saturated loop has no time
/// to spare and no size that is rare, so the rest of its gap is not timed.
#[cold]
pub(super) fn next_stretch(mut worker: WorkerRef<'_>) -> u32 {
    let rest = std::mem::take(&mut worker.study.gap.rest);
    if !worker.head.timer.is_recording() {
        find_nodes(worker.reborrow());
        worker.start_timer();
        return worker.first_stretch_of(rest);
    }
    if worker.is_saturated() {
        worker.head.timer = BurstTimer::OFF;
    }
    rest
}

/// Copies the nodes' cells, for a study of the sampled burst that is starting.
#[inline(never)]
pub(super) fn start_study(mut worker: WorkerRef<'_>) {
    if worker.study.followers == 0 {
        find_nodes(worker.reborrow());
    }
    let (Some(sizes), Some(_)) = (worker.sizes(), worker.study.lead) else {
        worker.study.bursts_left = worker.study.least_gap;
        return;
    };
    for slot in sizes.slots() {
        slot.copy(worker.rows.counted_words(CheckedRow::of(slot.row())));
    }
    worker.study.is_under_way = true;
}

/// Gives a slot to each node that has been called, and chooses the lead among them.
fn find_nodes(mut worker: WorkerRef<'_>) {
    let nodes = worker.node_count();
    let Some(sizes) = worker.sizes() else { return };
    for row in (0..nodes).map(RowId::of_node).chain([RowId::UNATTRIBUTED]) {
        if !sizes.has_slot(row) && worker.rows.calls_and_packets(CheckedRow::of(row)).0 > 0 {
            sizes.add_slot(row);
        }
    }
    if !worker.is_plugins() {
        worker.choose_lead(sizes);
        worker.find_lead();
    }
    // A thread that has had no packets looks less and less often.
    let without_lead =
        if worker.study.lead.is_none() { MAX_GAP_WITHOUT_LEAD.min(4 * worker.study.least_gap) } else { 0 };
    // Looking at every node then costs a burst about two instructions.
    worker.study.least_gap = without_lead.max(8 * nodes as u32);
}
