//! Reading the records of one sampling event.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::{Counter, Sampler};
use perf_event_open_sys::bindings::{self, perf_event_header};

/// A call chain has entries from this value up to say whose frames follow.
const LEAST_CONTEXT: u64 = -4095_i64 as u64;

pub(crate) struct SampleRing {
    sampler: Sampler,
    pub(crate) data_bytes: usize,
    /// How many bytes of records have been read, which is where the kernel's `data_head` was after the last.
    position: u64,
    pub(crate) lost: u64,
    pub(crate) throttled: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    User(u64),
    Kernel(u64),
}

pub(crate) struct Sample {
    /// Where the sample's record ends in the ring.
    pub(crate) end: u64,
    /// How much of the event the sample stands for.
    pub(crate) period: u64,
    /// The instruction that was running, and then one inside each call that led to it.
    pub(crate) frames: Vec<Address>,
}

impl SampleRing {
    pub(crate) fn map(counter: Counter, data_bytes: usize) -> io::Result<Self> {
        Ok(Self { sampler: counter.sampled(data_bytes)?, data_bytes, position: 0, lost: 0, throttled: 0 })
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the sampler keeps its descriptor open for as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.sampler.as_raw_fd()) }
    }

    /// This and `disable` fail only for an event that has no samples to give.
    pub(crate) fn enable(&mut self) {
        let _ = self.sampler.enable();
    }

    pub(crate) fn disable(&mut self) {
        let _ = self.sampler.disable();
    }

    /// Drops the next record, and says whether there was one.
    pub(crate) fn skip_record(&mut self) -> bool {
        self.sampler.next_record().is_some()
    }

    /// Takes the samples that have been written. The limit ends this even if they come as fast as it reads.
    pub(crate) fn take(&mut self) -> Vec<Sample> {
        let (mut samples, limit) = (Vec::new(), self.position + self.data_bytes as u64);
        while self.position < limit
            && let Some(record) = self.sampler.next_record()
        {
            self.position += (size_of::<perf_event_header>() + record.len()) as u64;
            let bytes = record.to_contiguous();
            let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
            match (record.ty(), &words[..]) {
                (bindings::PERF_RECORD_SAMPLE, &[address, period, ref chain @ ..]) => {
                    let mode = u32::from(record.misc()) & bindings::PERF_RECORD_MISC_CPUMODE_MASK;
                    let is_user = mode == bindings::PERF_RECORD_MISC_USER;
                    let mut frames = vec![if is_user { Address::User(address) } else { Address::Kernel(address) }];
                    frames.extend(callers(chain.get(1..).unwrap_or_default()));
                    samples.push(Sample { end: self.position, period, frames });
                }
                (bindings::PERF_RECORD_LOST, &[_, lost, ..]) | (bindings::PERF_RECORD_LOST_SAMPLES, &[lost, ..]) => {
                    self.lost = self.lost.saturating_add(lost);
                }
                (bindings::PERF_RECORD_THROTTLE, _) => self.throttled += 1,
                _ => {}
            }
        }
        samples
    }
}

/// The frames of a call chain after its first, which is the sample's own. A return address lies just past its call.
fn callers(chain: &[u64]) -> impl Iterator<Item = Address> {
    let mut is_user = false;
    let frames = chain.iter().filter_map(move |&entry| {
        if entry >= LEAST_CONTEXT {
            is_user = entry == bindings::PERF_CONTEXT_USER;
            return None;
        }
        let inside_call = entry.wrapping_sub(1);
        Some(if is_user { Address::User(inside_call) } else { Address::Kernel(inside_call) })
    });
    frames.skip(1)
}
