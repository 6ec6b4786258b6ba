//! Reading the records of one sampling event.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::{Counter, CounterData, Sampler};
use perf_event_open_sys::bindings::{self, perf_event_header};

/// A call chain has entries from this value up to say whose frames follow.
pub(crate) const LEAST_CONTEXT: u64 = -4095_i64 as u64;

/// The least that a ring may be cut to, where little memory may be locked.
pub(crate) const LEAST_RING_PAGES: usize = 2;

/// What a thread's samples have left out.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Losses {
    /// The lost samples that the ring has reported, and all of them once the event has stopped.
    lost_so_far: u64,
    lost_in_all: u64,
    pub(crate) throttled: u64,
    /// The share of the thread's time in which the event had no counter.
    pub(crate) off_pmu: f64,
    /// The event's count, once it has stopped. A clock counts the kernel's time too, even where that is not sampled.
    pub(crate) final_count: Option<u64>,
}

pub(crate) struct SampleRing {
    sampler: Sampler,
    data_bytes: usize,
    /// How many bytes of records have been read, which is where the kernel's `data_head` was after the last.
    position: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeAddress {
    User(u64),
    Kernel(u64),
}

pub(crate) struct Sample {
    /// Where the sample's record ends in the ring.
    pub(crate) end: u64,
    /// How much of the event the sample stands for.
    pub(crate) period: u64,
    /// The instruction that was running, and then one inside each call that led to it.
    pub(crate) frames: Vec<CodeAddress>,
}

/// A record of a thread's ring.
pub enum ThreadRecord {
    /// The period and the frames of a sample.
    Sample(u64, Vec<CodeAddress>),
    Lost(u64),
    Throttled,
}

impl ThreadRecord {
    /// Reads a record from its header's `type` and `misc`, and the bytes after that. `None` if a profile has no use for it.
    pub fn parse(kind: u32, misc: u16, body: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(body.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)));
        match (kind, &words[..]) {
            (bindings::PERF_RECORD_SAMPLE, &[address, period, ref chain @ ..]) => {
                let mode = u32::from(misc) & bindings::PERF_RECORD_MISC_CPUMODE_MASK;
                let is_user = mode == bindings::PERF_RECORD_MISC_USER;
                let mut frames = vec![if is_user { CodeAddress::User(address) } else { CodeAddress::Kernel(address) }];
                frames.extend(callers(chain.get(1..).unwrap_or_default()));
                Some(Self::Sample(period, frames))
            }
            (bindings::PERF_RECORD_LOST, &[_, lost, ..]) | (bindings::PERF_RECORD_LOST_SAMPLES, &[lost, ..]) => {
                Some(Self::Lost(lost))
            }
            (bindings::PERF_RECORD_THROTTLE, _) => Some(Self::Throttled),
            _ => None,
        }
    }
}

impl Losses {
    pub(crate) fn lost(&self) -> u64 {
        self.lost_so_far.max(self.lost_in_all)
    }
}

impl SampleRing {
    pub(crate) fn map(counter: Counter, pages: usize) -> io::Result<Self> {
        let data_bytes = pages * rustix::param::page_size();
        Ok(Self { sampler: counter.sampled(data_bytes)?, data_bytes, position: 0 })
    }

    /// This and `disable` fail only for an event that has no samples to give.
    pub(crate) fn enable(&mut self) {
        let _ = self.sampler.enable();
    }

    /// The kernel reports lost samples in the ring only before its next one, so those of the end are read here.
    pub(crate) fn disable(&mut self, losses: &mut Losses) {
        let _ = self.sampler.disable();
        if let Ok(reading) = self.sampler.read_full() {
            losses.lost_in_all = reading.lost().unwrap_or(0);
            losses.off_pmu = 1.0 - running_share(&reading);
            losses.final_count = Some(reading.count());
        }
    }

    /// Drops the next record, and says whether there was one.
    pub(crate) fn skip_record(&mut self) -> bool {
        self.sampler.next_record().is_some()
    }

    /// Takes the samples that have been written. The limit ends this even if they come as fast as it reads.
    pub(crate) fn take(&mut self, losses: &mut Losses) -> Vec<Sample> {
        let (mut samples, limit) = (Vec::new(), self.position + self.data_bytes as u64);
        while self.position < limit
            && let Some(record) = self.sampler.next_record()
        {
            self.position += (size_of::<perf_event_header>() + record.len()) as u64;
            match ThreadRecord::parse(record.ty(), record.misc(), &record.to_contiguous()) {
                Some(ThreadRecord::Sample(period, frames)) => {
                    samples.push(Sample { end: self.position, period, frames })
                }
                Some(ThreadRecord::Lost(lost)) => losses.lost_so_far = losses.lost_so_far.saturating_add(lost),
                Some(ThreadRecord::Throttled) => losses.throttled += 1,
                None => {}
            }
        }
        samples
    }
}

pub(crate) fn descriptor(counter: &Counter) -> BorrowedFd<'_> {
    // SAFETY: a counter keeps its descriptor open for as long as it lives.
    unsafe { BorrowedFd::borrow_raw(counter.as_raw_fd()) }
}

/// The share of its thread's time for which an event has had a counter. It is 1 if the thread has not run.
pub(crate) fn running_share(reading: &CounterData) -> f64 {
    match (reading.time_running(), reading.time_enabled()) {
        (Some(running), Some(enabled)) if !enabled.is_zero() => running.div_duration_f64(enabled),
        _ => 1.0,
    }
}

/// The frames of a call chain after its first, which is the sample's own. A return address lies just past its call.
fn callers(chain: &[u64]) -> impl Iterator<Item = CodeAddress> {
    let mut is_user = false;
    let frames = chain.iter().filter_map(move |&entry| {
        if entry >= LEAST_CONTEXT {
            is_user = entry == bindings::PERF_CONTEXT_USER;
            return None;
        }
        let inside_call = entry.wrapping_sub(1);
        Some(if is_user { CodeAddress::User(inside_call) } else { CodeAddress::Kernel(inside_call) })
    });
    frames.skip(1)
}
