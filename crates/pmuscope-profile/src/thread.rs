//! One thread's samples, and the rows that its worker has claimed them for.

use std::collections::{HashMap, VecDeque};

use pmuscope_analysis::Weight;
use pmuscope_segment::{Claim, ClaimReader, RowId};

use crate::ring::{Losses, SampleRing};
use crate::space::{AddressSpace, CodePlace};
use crate::task::{CpuTime, LiveThread};

/// A sample's instruction and then its callers, which end where the chain leaves the process's code.
pub(crate) type Chain = Box<[CodePlace]>;

/// A row's position in a snapshot, and whether its empty polls are meant.
pub(crate) type RowPart = (usize, bool);

pub(crate) struct SampledThread {
    pub(crate) task: LiveThread,
    /// `None` once the thread has ended.
    ring: Option<SampleRing>,
    pub(crate) losses: Losses,
    pub(crate) claims: Option<ClaimReader>,
    /// The samples that the worker has not come to, each after the end of its record.
    unseen: VecDeque<(u64, Chain, Weight)>,
    /// By depth, the samples of the calls that have not ended.
    in_open_calls: Vec<HashMap<Chain, Weight>>,
    /// The samples by the row that has claimed them. `None` has those that are no node's.
    pub(crate) by_row: HashMap<Option<u64>, HashMap<Chain, Weight>>,
    /// The thread's CPU time when sampling began, and at the last poll.
    pub(crate) cpu_times: Option<[CpuTime; 2]>,
    pub(crate) samples: u64,
    /// Whether the last sample has been taken from the ring and put in a row. A profile that is cut short never gets there.
    is_finished: bool,
}

impl SampledThread {
    pub(crate) fn new(task: LiveThread, ring: SampleRing, claims: Option<ClaimReader>) -> Self {
        let (losses, unseen, in_open_calls, by_row) = Default::default();
        Self {
            task,
            ring: Some(ring),
            losses,
            claims,
            unseen,
            in_open_calls,
            by_row,
            cpu_times: None,
            samples: 0,
            is_finished: false,
        }
    }

    pub(crate) fn start(&mut self) {
        self.cpu_times = self.task.cpu_time().map(|now| [now; 2]);
        if let Some(ring) = &mut self.ring {
            ring.enable();
        }
    }

    pub(crate) fn stop(&mut self) {
        if let Some(ring) = &mut self.ring {
            ring.disable(&mut self.losses);
        }
    }

    /// Takes the last samples of a thread that has ended, and frees its event.
    pub(crate) fn end(&mut self, space: &mut AddressSpace) {
        self.stop();
        self.poll(space);
        self.ring = None;
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.ring.is_none()
    }

    /// By how much the samples' counts are to be multiplied, for those that were lost and the time without a counter.
    pub(crate) fn scale(&self) -> f64 {
        let scale = (self.samples + self.losses.lost()) as f64 / self.samples as f64 / (1.0 - self.losses.off_pmu);
        if scale.is_finite() { scale } else { 1.0 }
    }

    /// How much of the event the samples in the rows stand for.
    pub(crate) fn sampled_count(&self) -> f64 {
        let count: u64 = self.by_row.values().flat_map(HashMap::values).map(|weight| weight.count).sum();
        count as f64 * self.scale()
    }

    /// The event's whole count, if the samples in the rows cover the same time.
    pub(crate) fn count_if_all_sampled(&self) -> Option<u64> {
        if self.is_finished && self.losses.throttled == 0 { self.losses.final_count } else { None }
    }

    pub(crate) fn poll(&mut self, space: &mut AddressSpace) {
        let Some(ring) = &mut self.ring else { return };
        // The claims come first, so that every sample which they are about is in the ring.
        let claims = self.claims.as_mut().and_then(ClaimReader::take);
        for sample in ring.take(&mut self.losses) {
            let mut frames = Vec::from_iter(sample.frames.into_iter().map_while(|address| space.locate(address)));
            if frames.is_empty() {
                frames.push(CodePlace::Other("[unknown]"));
            }
            self.samples += 1;
            self.unseen.push_back((sample.end, frames.into(), Weight { samples: 1, count: sample.period }));
        }
        match claims {
            Some(claims) => {
                for claim in claims {
                    self.apply(claim);
                }
            }
            None => self.give_up_claims(),
        }
    }

    fn apply(&mut self, claim: Claim) {
        match claim {
            Claim::Samples { depth, head } => {
                self.in_open_calls.resize_with(self.in_open_calls.len().max(depth + 1), HashMap::new);
                while let Some((_, frames, weight)) = self.unseen.pop_front_if(|(end, ..)| *end <= head) {
                    self.in_open_calls[depth].entry(frames).or_default().add(weight);
                }
            }
            Claim::Ended { depth, row } => self.end_calls(depth, if row.is_shown() { Some(row) } else { None }),
        }
    }

    fn end_calls(&mut self, depth: usize, row: Option<RowId>) {
        let own = self.by_row.entry(row.map(|row| row.0)).or_default();
        for (frames, weight) in self.in_open_calls.drain(depth.min(self.in_open_calls.len())..).flatten() {
            own.entry(frames).or_default().add(weight);
        }
    }

    pub(crate) fn awaits_claims(&self) -> bool {
        !self.unseen.is_empty() || self.in_open_calls.iter().any(|samples| !samples.is_empty())
    }

    /// Stops waiting for claims, after the last poll.
    pub(crate) fn finish(&mut self) {
        self.give_up_claims();
        self.is_finished = true;
    }

    /// Makes the samples that have no row yet no node's.
    fn give_up_claims(&mut self) {
        self.apply(Claim::Samples { depth: 0, head: u64::MAX });
        self.end_calls(0, None);
    }

    pub(crate) fn update_cpu_time(&mut self) {
        if let (Some([_, last]), Some(now)) = (&mut self.cpu_times, self.task.cpu_time()) {
            *last = now;
        }
    }
}
