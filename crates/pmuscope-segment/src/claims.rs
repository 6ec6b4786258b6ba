//! Claims: how a worker tells a profiler which node each sample fell in.
//!
//! The profiler owns a sampling event for the worker's thread. The kernel moves that event's `data_head` as it writes a
//! sample, so a call that finds the head moved knows that the new samples fell in it. A call is named only when it ends,
//! and a scope may cut into it before that. So the worker first logs the samples' depth, and later the row of the call
//! at that depth.
//!
//! The log is a sealed memfd of the profiler's: the number of entries so far, a word that the worker sets when it starts
//! to claim, and then the entries, which wrap.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pmuscope_counter::{Held, set_enabled};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::param::page_size;

use crate::cells::RowId;
use crate::mapping::Mapping;
use crate::shm::Access;

/// The word of `struct perf_event_mmap_page` that is `data_head`.
const DATA_HEAD: usize = 1024 / 8;
const COUNT: usize = 0;
const HAS_STARTED: usize = 1;
const ENTRIES: usize = 2;
/// An entry has its kind in the lowest bit, then its depth, and then a head or a row.
const DEPTH_BITS: u32 = 6;
/// The most that a ring, and so a log, may take of an application's memory.
const MAX_RING_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The samples up to this `data_head` fell in the call that was under way at this depth.
    Samples { depth: usize, head: u64 },
    /// The call at this depth has ended in this row, and so has any call inside it.
    Ended { depth: usize, row: RowId },
}

/// The application's end. Only the worker logs.
#[derive(Debug)]
pub struct ClaimWriter {
    event: Held,
    ring: Mapping,
    log: Mapping,
    /// The head that was last logged, and a bit for each depth whose samples still have no row.
    logged: AtomicU64,
    open_depths: AtomicU64,
}

/// The profiler's end.
#[derive(Debug)]
pub struct ClaimReader {
    file: File,
    log: Mapping,
    taken: u64,
}

impl Claim {
    fn to_word(self) -> u64 {
        let (kind, depth, rest) = match self {
            Self::Samples { depth, head } => (0, depth, head),
            Self::Ended { depth, row } => (1, depth, row.0),
        };
        (rest << DEPTH_BITS | depth as u64) << 1 | kind
    }

    fn from_word(word: u64) -> Self {
        let (depth, rest) = ((word >> 1) as usize % (1 << DEPTH_BITS), word >> (DEPTH_BITS + 1));
        if word & 1 == 0 { Self::Samples { depth, head: rest } } else { Self::Ended { depth, row: RowId(rest) } }
    }
}

impl ClaimWriter {
    /// Maps what a profiler has sent: an event that is neither enabled nor mapped yet, and a log as long as that event's ring of data.
    pub fn map(event: OwnedFd, log: OwnedFd) -> Result<Self, Errno> {
        // Any other kind of file could be truncated under the worker.
        set_enabled(event.as_fd(), false)?;
        let bytes = usize::try_from(fstat(&log)?.st_size).unwrap_or(0);
        if !fcntl_get_seals(&log)?.contains(SealFlags::SHRINK) || !(page_size()..=MAX_RING_BYTES).contains(&bytes) {
            return Err(Errno::INVAL);
        }
        let event = Held::new(event)?;
        // This is the ring's first mapping. Unless that is writable, the kernel overwrites samples that have not been read.
        let ring = Mapping::of_file(event.get()?, 0, page_size() + bytes, Access::Write)?;
        let log = Mapping::of_file(&log.into(), 0, bytes, Access::Write)?;
        // The page faults are taken here, and not on the worker.
        for word in log.words().iter().step_by(page_size() / 8) {
            word.store(0, Relaxed);
        }
        let logged = ring.words()[DATA_HEAD].load(Relaxed).into();
        Ok(Self { event, ring, log, logged, open_depths: 0.into() })
    }

    pub fn data_head(&self) -> &AtomicU64 {
        &self.ring.words()[DATA_HEAD]
    }

    /// Tells the profiler that the worker is claiming.
    pub fn start(&self) {
        self.log.words()[HAS_STARTED].store(1, Release);
    }

    /// Logs any new samples at a depth, and the row of the call at that depth if it has `ended`.
    ///
    /// It returns the head from which on the worker has to call this again. While some samples have no row, that is a
    /// value which the head never has.
    pub fn claim(&self, depth: usize, ended: Option<RowId>) -> u64 {
        let (head, mut open_depths) = (self.data_head().load(Relaxed), self.open_depths.load(Relaxed));
        if head != self.logged.load(Relaxed) {
            self.logged.store(head, Relaxed);
            self.add(Claim::Samples { depth, head });
            open_depths |= 1 << depth;
        }
        if let Some(row) = ended
            && open_depths >> depth != 0
        {
            self.add(Claim::Ended { depth, row });
            open_depths &= (1 << depth) - 1;
        }
        self.open_depths.store(open_depths, Relaxed);
        if open_depths == 0 { head } else { u64::MAX }
    }

    fn add(&self, claim: Claim) {
        let (words, entries) = self.log.words().split_at(ENTRIES);
        let count = words[COUNT].load(Relaxed);
        entries[count as usize % entries.len()].store(claim.to_word(), Relaxed);
        words[COUNT].store(count.wrapping_add(1), Release);
    }

    /// Stops the samples. The mapping would keep the event going for as long as a worker holds this.
    pub fn stop_sampling(&self) {
        if let Ok(event) = self.event.get() {
            let _ = set_enabled(event.as_fd(), false);
        }
    }
}

impl ClaimReader {
    /// Makes a log for a ring with so many bytes of data. A sample takes three words or more there, and two here.
    pub fn create(ring_bytes: usize) -> Result<Self, Errno> {
        let file = File::from(memfd_create("pmuscope-claims", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
        ftruncate(&file, ring_bytes as u64)?;
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self { log: Mapping::of_file(&file, 0, ring_bytes, Access::Read)?, file, taken: 0 })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn has_started(&self) -> bool {
        self.log.words()[HAS_STARTED].load(Acquire) != 0
    }

    /// The new entries, or `None` if the worker has overwritten some of them.
    pub fn take(&mut self) -> Option<Vec<Claim>> {
        let (words, entries) = self.log.words().split_at(ENTRIES);
        let end = words[COUNT].load(Acquire);
        let start = std::mem::replace(&mut self.taken, end);
        let is_kept = |end: u64| end.wrapping_sub(start) < entries.len() as u64;
        if !is_kept(end) {
            return None;
        }
        let claims =
            (start..end).map(|at| Claim::from_word(entries[at as usize % entries.len()].load(Acquire))).collect();
        if is_kept(words[COUNT].load(Acquire)) { Some(claims) } else { None }
    }
}
