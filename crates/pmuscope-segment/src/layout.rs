//! The format, in native-endian 64-bit words. Both ends go through these views, which check every bound.
//!
//! ```text
//! head     magic, version, when it was closed, nodes, extents, revision, whether it has a trace to recover,
//!          how many of the epoch's blocks are in private memory, and the revision of the plug-ins' report
//!          an offset per extent, or 0 if it is in private memory
//!          8 words per node: its name, padded with NUL, or only NULs if the place is free
//! extent   its length in words, its description's in bytes, and the epoch if it is a thread's block
//!          a block's pace, its writer's last sign of life, and a cell for its holder
//!          the description, as JSON
//!          from the next 128-byte line, the cells of each group that a block lists,
//!          its cost by burst size, its time off the CPU, its histograms and its ring
//! ```
//!
//! The revision's low 15 bits say which extent describes the session, and the next is set during a rename. Nothing that
//! a revision leads to is reused until another has replaced it, so a reader that finds it unchanged afterwards has read
//! one epoch. The report's revision works in the same way, and is 0 while there is no report. A count, and a block's epoch,
//! are stored after what they stand for.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use pmuscope_events::Problem;
use pmuscope_snapshot::Usage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::buckets;
use crate::cells::{Patience, RowId, cell_words};
use crate::description::{GroupDescription, ThreadDescription};
use crate::limits::{MAX_NAME_BYTES, MAX_NODES, MAX_THREADS};
use crate::lock::{self, acquire};
use crate::process::Process;
use crate::sizes::Sizes;
use crate::times::{OFF_CPU_WORDS, OffCpuWords};

/// A thread needs another block when its plan outgrows the one that it has, or it has not yet let go of that.
pub(crate) const MAX_EXTENTS: usize = 8 * MAX_THREADS;
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 1 << 20;

pub(crate) const MAGIC: u64 = u64::from_le_bytes(*b"pmuscope");
/// A file that only names its chunks has 5 in this place.
const VERSION: u64 = 6;
const NAME_WORDS: usize = MAX_NAME_BYTES / 8;
const LINE_WORDS: usize = 16;

pub(crate) const CLOSED: usize = 2;
const NODE_COUNT: usize = 3;
const EXTENT_COUNT: usize = 4;
const REVISION: usize = 5;
const TRACES: usize = 6;
const HIDDEN_BLOCKS: usize = 7;
const REPORT: usize = 8;
const OFFSETS: usize = 9;
const NAMES: usize = OFFSETS + MAX_EXTENTS;
pub(crate) const HEAD_WORDS: usize = NAMES + MAX_NODES * NAME_WORDS;

const LENGTH: usize = 0;
const DESCRIPTION_BYTES: usize = 1;
const EPOCH: usize = 2;
const PROBE: usize = 3;
const PACE: usize = 4;
const LAST_SEEN: usize = 5;
const HOLDER: usize = 6;
const DESCRIPTION: usize = HOLDER + lock::TOTALS + 3 + Usage::WORDS;

/// The problem with a segment that does not follow the format.
pub fn damaged() -> Problem {
    Problem::new("the segment is truncated or damaged")
        .fix("restart the application, or remove the file if that has ended")
}

/// Consecutive words of a segment.
#[derive(Clone, Copy, Debug)]
pub struct Part<'a> {
    /// How many bytes into the segment the words start.
    pub offset: u64,
    pub words: &'a [AtomicU64],
}

/// Whether these are the words of a segment in another version of the format.
pub(crate) fn is_of_other_release(word: impl Fn(u64) -> Option<u64>) -> bool {
    word(0) == Some(MAGIC) && word(1).is_some_and(|version| version != VERSION)
}

/// What decides how long the segment of a run that has ended is kept.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Remains {
    pub(crate) has_trace: bool,
    pub(crate) is_closed: bool,
    /// The clock at the run's last sign of life.
    pub(crate) last_seen: u64,
}

impl Remains {
    /// `word` gives one of the segment's words, so that the segment need not be mapped.
    pub(crate) fn read(word: impl Fn(u64) -> Option<u64>) -> Self {
        let head = |index: usize| word(index as u64).unwrap_or(0);
        if head(0) != MAGIC || head(1) != VERSION {
            return Self::default();
        }
        let mut last_seen = 0;
        for extent in 0..head(EXTENT_COUNT).min(MAX_EXTENTS as u64) as usize {
            let offset = head(OFFSETS + extent);
            if offset != 0 {
                last_seen = last_seen.max(word(offset / 8 + LAST_SEEN as u64).unwrap_or(0));
            }
        }
        Self { has_trace: head(TRACES) != 0, is_closed: head(CLOSED) != 0, last_seen }
    }
}

/// The start of a segment. Words that another process has formatted go through [`Head::check`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head<'a>(pub(crate) &'a [AtomicU64]);

/// Which description of the session, or which report, is the current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Revision(u64);

impl Revision {
    const RENAMING: usize = 0x8000;

    pub(crate) fn extent(self) -> usize {
        self.0 as usize % Self::RENAMING
    }

    fn next(self, extent: usize) -> u64 {
        (self.0 | 0xffff) + 1 + extent as u64
    }

    /// Whether a node's name is half written.
    pub(crate) fn is_renaming(self) -> bool {
        self.0 as usize & Self::RENAMING != 0
    }
}

impl<'a> Head<'a> {
    /// Formats `HEAD_WORDS` zero words.
    pub(crate) fn format(words: &'a [AtomicU64]) {
        words[1].store(VERSION, Relaxed);
        words[0].store(MAGIC, Release);
    }

    pub(crate) fn check(words: &'a [AtomicU64]) -> Result<Self, Problem> {
        match words {
            [magic, version, ..] if acquire(magic) == MAGIC => match version.load(Relaxed) {
                VERSION => words.get(..HEAD_WORDS).map(Self).ok_or_else(damaged),
                other => {
                    Err(Problem::new(format!("the segment has version {other}, and this release reads {VERSION}"))
                        .fix("run `show` or `trace recover` from the release that the application links"))
                }
            },
            [] | [_] => Err(damaged()),
            _ => Err(Problem::new("this is not a pmuscope segment")),
        }
    }

    pub(crate) fn revision(self) -> Revision {
        Revision(acquire(&self.0[REVISION]))
    }

    /// Whether everything that was read since `revision` belongs to it.
    pub(crate) fn is_still(self, revision: Revision) -> bool {
        fence(Acquire);
        self.revision() == revision
    }

    /// Makes an extent the session's description. Revisions must not race.
    pub(crate) fn revise(self, extent: usize) {
        self.0[REVISION].store(self.revision().next(extent), Release);
        fence(Release);
    }

    /// The revision of the plug-ins' report, if there is one. It follows all that has been read so far.
    pub(crate) fn report(self) -> Option<Revision> {
        fence(Acquire);
        Some(Revision(acquire(&self.0[REPORT]))).filter(|revision| revision.0 != 0)
    }

    /// Makes an extent the plug-ins' report. Revisions must not race.
    pub(crate) fn revise_report(self, extent: usize) {
        self.0[REPORT].store(self.report().unwrap_or(Revision(0)).next(extent), Release);
        fence(Release);
    }

    pub(crate) fn set_traces(self, traces: bool) {
        self.0[TRACES].store(traces.into(), Relaxed);
    }

    pub(crate) fn set_hidden_blocks(self, count: usize) {
        self.0[HIDDEN_BLOCKS].store(count as u64, Relaxed);
    }

    pub(crate) fn hidden_blocks(self) -> u32 {
        self.0[HIDDEN_BLOCKS].load(Relaxed).min(MAX_THREADS as u64) as u32
    }

    pub(crate) fn close(self, now: u64) {
        self.0[CLOSED].store(now, Release);
    }

    pub(crate) fn closed(self) -> Option<u64> {
        Some(acquire(&self.0[CLOSED])).filter(|time| *time != 0)
    }

    pub(crate) fn node_count(self) -> usize {
        acquire(&self.0[NODE_COUNT]).min(MAX_NODES as u64) as usize
    }

    pub(crate) fn node_name(self, node: usize) -> String {
        let bytes = load_bytes(self.name_words(node), MAX_NAME_BYTES);
        String::from_utf8_lossy(&bytes).trim_end_matches('\0').to_owned()
    }

    pub(crate) fn find_node(self, name: &str) -> Option<usize> {
        let padded = || packed(name.as_bytes()).chain(std::iter::repeat(0));
        let matches =
            |node: &usize| self.name_words(*node).iter().zip(padded()).all(|(word, name)| word.load(Relaxed) == name);
        (0..self.node_count()).find(matches)
    }

    /// Replaces a node's name, and has readers start again. Changes to the head must not race.
    pub(crate) fn rename_node(self, node: usize, name: &str) {
        let (extent, mut padded) = (self.revision().extent(), name.as_bytes().to_vec());
        padded.resize(MAX_NAME_BYTES, 0);
        self.revise(extent | Revision::RENAMING);
        store_bytes(self.name_words(node), &padded);
        self.revise(extent);
    }

    /// Adds a node in a free place or else at the end, unless the table is full. Changes to the head must not race.
    pub(crate) fn add_node(self, name: &str) -> Option<usize> {
        if let Some(free) = self.find_node("") {
            self.rename_node(free, name);
            return Some(free);
        }
        let node = self.node_count();
        if node == MAX_NODES {
            return None;
        }
        store_bytes(self.name_words(node), name.as_bytes());
        self.0[NODE_COUNT].store(node as u64 + 1, Release);
        Some(node)
    }

    pub(crate) fn extent_count(self) -> usize {
        acquire(&self.0[EXTENT_COUNT]).min(MAX_EXTENTS as u64) as usize
    }

    pub(crate) fn offset(self, extent: usize) -> Option<u64> {
        if extent < self.extent_count() { Some(self.0[OFFSETS + extent].load(Relaxed)) } else { None }
    }

    /// Publishes the next extent.
    pub(crate) fn add_extent(self, extent: usize, offset: u64) {
        self.0[OFFSETS + extent].store(offset, Relaxed);
        self.0[EXTENT_COUNT].store(extent as u64 + 1, Release);
    }

    fn name_words(self, node: usize) -> &'a [AtomicU64] {
        &self.0[NAMES + node * NAME_WORDS..][..NAME_WORDS]
    }
}

/// A description, and for a thread its cells. Words that another process has formatted go through [`Extent::at`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent<'a>(pub(crate) &'a [AtomicU64]);

/// What a worker has made of its `--budget`. It fits one word, so that the worker needs no lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    /// The worker reads its counters in one burst out of this many.
    pub sample: u32,
    /// What the probe then adds to the work, as a share of it.
    pub overhead: f64,
    /// What the probe would add if no burst were sampled.
    pub unsampled: f64,
}

/// The thread that last wrote a block, and what the kernel counted for those that have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// The thread's id, in the application's pid namespace.
    pub tid: u32,
    /// Whether that thread's counts, as they are now, are to be added to `usage`.
    pub is_counting: bool,
    /// The totals of the threads so far, which are unknown once /proc could not be read.
    pub usage: Option<Usage>,
}

/// The parts of a block that the worker writes.
#[derive(Debug)]
pub(crate) struct Body<'a> {
    pub(crate) groups: Vec<&'a [AtomicU64]>,
    pub(crate) sizes: Option<Sizes<'a>>,
    pub(crate) off_cpu: Option<OffCpuWords<'a>>,
    pub(crate) histograms: Option<&'a [AtomicU64]>,
    pub(crate) ring: Option<&'a [AtomicU64]>,
}

impl<'a> Extent<'a> {
    /// How many words an extent takes. Descriptions get room to grow, so that the extent also fits the next one.
    pub(crate) fn words(description: &[u8], thread: Option<&ThreadDescription>) -> usize {
        let body = |thread: &ThreadDescription| {
            thread.groups.iter().map(group_words).sum::<usize>()
                + thread.studied_events().map_or(0, sizes_words)
                + if thread.measures_off_cpu() { OFF_CPU_WORDS.next_multiple_of(LINE_WORDS) } else { 0 }
                + if thread.histogram.is_some() { buckets::WORDS } else { 0 }
                + thread.ring.map_or(0, |ring| ring.words())
        };
        cells_start(description.len()).next_power_of_two().max(1024) + thread.map_or(0, body)
    }

    /// Formats as many words as [`Extent::words`] asked for, or more, whatever they held.
    pub(crate) fn format(words: &'a [AtomicU64], description: &[u8]) {
        words[LENGTH].store(words.len() as u64, Relaxed);
        for word in &words[LENGTH + 1..] {
            word.store(0, Relaxed);
        }
        Self::format_zeroed(words, description);
    }

    /// As [`Extent::format`], for words that are still as the kernel has given them.
    pub(crate) fn format_zeroed(words: &'a [AtomicU64], description: &[u8]) {
        words[LENGTH].store(words.len() as u64, Relaxed);
        words[DESCRIPTION_BYTES].store(description.len() as u64, Relaxed);
        store_bytes(&words[DESCRIPTION..], description);
    }

    /// The extent at a byte offset, in the first part that has that offset.
    pub(crate) fn at(parts: &[Part<'a>], offset: u64) -> Option<Self> {
        let rest = parts.iter().find_map(|part| {
            let word = usize::try_from(offset.checked_sub(part.offset)? / 8).ok()?;
            part.words.get(word..).filter(|rest| !rest.is_empty())
        })?;
        let words = rest.get(..usize::try_from(rest.get(LENGTH)?.load(Relaxed)).ok()?)?;
        if words.len() >= DESCRIPTION { Some(Self(words)) } else { None }
    }

    /// Shows a block to the readers of an epoch.
    pub(crate) fn publish(self, epoch: u64, probe: u32) {
        self.0[PROBE].store(probe.into(), Relaxed);
        self.0[EPOCH].store(epoch, Release);
    }

    /// The number of the probe that has this extent as its block in `epoch`, if any has.
    pub(crate) fn probe(self, epoch: u64) -> Option<u32> {
        if acquire(&self.0[EPOCH]) != epoch {
            return None;
        }
        Some(self.0[PROBE].load(Relaxed) as u32).filter(|probe| *probe != 0)
    }

    pub(crate) fn set_pace(self, pace: Pace) {
        let share = |share: f64| ((share * Pace::STEPS) as u64).min(Pace::MASK);
        let fields = [u64::from(pace.sample) & Pace::MASK, share(pace.overhead), share(pace.unsampled)];
        self.0[PACE].store(fields.into_iter().fold(0, |word, field| word << Pace::BITS | field), Relaxed);
    }

    pub(crate) fn pace(self) -> Option<Pace> {
        let word = self.0[PACE].load(Relaxed);
        if word == 0 {
            return None;
        }
        let [sample, overhead, unsampled] = [2, 1, 0].map(|field| word >> (field * Pace::BITS) & Pace::MASK);
        let share = |steps: u64| steps as f64 / Pace::STEPS;
        Some(Pace { sample: sample as u32, overhead: share(overhead), unsampled: share(unsampled) })
    }

    /// The clock at the worker's last sign of life, or 0. For a session's description, it is when that was written.
    pub(crate) fn last_seen(self) -> &'a AtomicU64 {
        &self.0[LAST_SEEN]
    }

    /// Stores must not race.
    pub(crate) fn set_holder(self, holder: Holder) {
        let (cell, usage) = (&self.0[HOLDER..DESCRIPTION], holder.usage.unwrap_or_default().to_words());
        let head = [holder.tid.into(), holder.is_counting.into(), holder.usage.is_none().into()];
        let wanted = |word: usize| if word < head.len() { head[word] } else { usage[word - head.len()] };
        lock::add(cell, 1, 0, |word| wanted(word).wrapping_sub(cell[lock::TOTALS + word].load(Relaxed)));
    }

    pub(crate) fn holder(self, patience: &Patience) -> Holder {
        let cell = patience.read(&self.0[HOLDER..DESCRIPTION]);
        let [tid, is_counting, unknown, usage @ ..] = cell.events;
        let usage = Usage::from_words(std::array::from_fn(|word| usage[word]));
        let usage = if unknown == 0 && !cell.torn { Some(usage) } else { None };
        Holder { tid: tid as u32, is_counting: is_counting != 0, usage }
    }

    pub(crate) fn description<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_slice(&load_bytes(&self.0[DESCRIPTION..], self.description_bytes())).ok()
    }

    /// The words from the first group's cells on.
    pub(crate) fn cells(self) -> Option<&'a [AtomicU64]> {
        self.0.get(cells_start(self.description_bytes())..)
    }

    pub(crate) fn body(self, thread: &ThreadDescription) -> Option<Body<'a>> {
        let mut rest = self.cells()?;
        let groups = thread.groups.iter().map(|group| rest.split_off(..group_words(group))).collect::<Option<_>>()?;
        let sizes = match thread.studied_events() {
            Some(events) => Some(Sizes::new(rest.split_off(..sizes_words(events))?, events)),
            None => None,
        };
        let off_cpu_words = ..OFF_CPU_WORDS.next_multiple_of(LINE_WORDS);
        let off_cpu = if thread.measures_off_cpu() { Some(OffCpuWords(rest.split_off(off_cpu_words)?)) } else { None };
        let histograms = if thread.histogram.is_some() { Some(rest.split_off(..buckets::WORDS)?) } else { None };
        let ring = if let Some(ring) = thread.ring { Some(rest.get(..ring.words())?) } else { None };
        Some(Body { groups, sizes, off_cpu, histograms, ring })
    }

    fn description_bytes(self) -> usize {
        self.0[DESCRIPTION_BYTES].load(Relaxed).min(MAX_DESCRIPTION_BYTES as u64) as usize
    }
}

impl Holder {
    /// The holder of a block that has counted nothing yet.
    pub fn new(tid: u32) -> Self {
        Self { tid, is_counting: false, usage: Some(Usage::default()) }
    }

    /// Starts or stops adding what the kernel counts for a thread of `process`.
    #[must_use]
    pub fn counting(self, process: &Process, tid: u32, is_counting: bool) -> Self {
        if self.is_counting == is_counting {
            return self;
        }
        let apply = if is_counting { Usage::minus } else { Usage::plus };
        let usage = self.usage.zip(process.usage(tid)).map(|(sum, now)| apply(sum, now));
        Self { tid, is_counting, usage }
    }
}

impl Pace {
    const BITS: u32 = 21;
    const MASK: u64 = (1 << Self::BITS) - 1;
    /// A share is kept in thousandths of a percent.
    const STEPS: f64 = 1e5;
}

fn cells_start(description_bytes: usize) -> usize {
    (DESCRIPTION + description_bytes.div_ceil(8)).next_multiple_of(LINE_WORDS)
}

fn group_words(group: &GroupDescription) -> usize {
    (RowId::COUNT as usize * cell_words(group.events.len())).next_multiple_of(LINE_WORDS)
}

fn sizes_words(events: usize) -> usize {
    Sizes::words(events).next_multiple_of(LINE_WORDS)
}

fn packed(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = bytes.as_chunks();
    let mut last = [0; 8];
    last[..rest.len()].copy_from_slice(rest);
    let padded = if rest.is_empty() { None } else { Some(last) };
    whole.iter().copied().chain(padded).map(u64::from_ne_bytes)
}

pub(crate) fn store_bytes(words: &[AtomicU64], bytes: &[u8]) {
    for (word, value) in words.iter().zip(packed(bytes)) {
        word.store(value, Relaxed);
    }
}

pub(crate) fn load_bytes(words: &[AtomicU64], len: usize) -> Vec<u8> {
    words.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes()).take(len).collect()
}
