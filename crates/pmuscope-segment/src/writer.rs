//! The application's end of a segment.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use pmuscope_counter::ticks;
use pmuscope_events::{Problem, locked};
use rustix::param::page_size;

use crate::buckets::Buckets;
use crate::cells::{Cells, Patience, RowId};
use crate::clock::now;
use crate::description::{LastThread, SessionDescription, ThreadDescription, to_json};
use crate::directory::socket_beside;
use crate::extras;
use crate::layout::{Extent, HEAD_WORDS, Head, Holder, MAX_DESCRIPTION_BYTES, MAX_EXTENTS, Pace, damaged};
use crate::limits::MAX_NODES;
use crate::mapping::Region;
use crate::process::Process;
use crate::reader::{Contents, Mapped, Viewpoint};
use crate::report::PluginReport;
use crate::ring::Ring;
use crate::sizes::Sizes;
use crate::store::{Place, Store};
use crate::times::Times;

/// Giving pages back interrupts every worker, which is not worth it for fewer than this many words.
const MIN_RELEASED_WORDS: usize = (1 << 20) / 8;

/// These stand in place of a probe's number for the extents of descriptions and of reports. Each kind keeps its own, so
/// that a full tmpfs still has a place for the next description.
const SESSION: u32 = 0;
const REPORT: u32 = u32::MAX;

/// One session's totals. Nothing is unmapped before it is dropped, since an unmap interrupts every worker.
#[derive(Debug)]
pub struct Segment {
    store: Store,
    head: Region,
    extents: Box<[OnceLock<Arc<Pooled>>]>,
    /// Taken to write anything but a block, and keeps what one block's description can save the next. Reading takes no
    /// lock, so it works in a forked child.
    writing: Mutex<LastThread>,
}

#[derive(Debug)]
struct Pooled {
    region: Region,
    is_taken: AtomicBool,
    /// How many words the extent's last taker needed, and how many have pages. Both are whole pages.
    used_words: AtomicUsize,
    resident_words: AtomicUsize,
    /// The probe whose thread faulted the extent in, and so is on the same NUMA node, or else [`SESSION`] or [`REPORT`].
    probe: AtomicU32,
}

/// One thread's part of a segment, in one epoch. Once dropped it is reused, so keep it until the epoch is replaced.
#[derive(Debug)]
pub struct Block {
    /// Keeps the rest of the segment mapped, and its file locked, for as long as a worker writes.
    _segment: Arc<Segment>,
    pooled: Arc<Pooled>,
    /// The cells of each of the groups that the block was described with.
    pub groups: Vec<Cells>,
    /// Where in the extent the cost by burst size starts, and how many totals it has.
    sizes: Option<(usize, usize)>,
    /// The worker's last sign of life, and its time off the CPU.
    pub times: Times,
    /// The histograms, if the block was described with them.
    pub buckets: Option<Buckets>,
    /// The ring, if the block was described with one, until it is taken. Whoever takes it must keep the block too.
    pub ring: Mutex<Option<Ring>>,
}

impl Segment {
    /// Creates a segment at `place`, or in private memory if there is none or it cannot be used. Other processes find
    /// it after [`Segment::reveal`].
    pub fn create(place: Option<&Place>, description: &SessionDescription) -> Result<Self, Problem> {
        let mut store = place.map_or_else(Store::default, |place| Store::create(place, description));
        let (head, _) = store.allocate(HEAD_WORDS).inspect_err(|_| store.unlink())?;
        if store.not_shared.get().is_some() {
            store.make_private();
        }
        Head::format(head.words());
        let extents = std::iter::repeat_with(OnceLock::new).take(MAX_EXTENTS).collect();
        let mut segment = Self { store, head, extents, writing: Mutex::default() };
        // Twice, so that a revision has somewhere to go even if the tmpfs is full by then.
        let described = segment.describe(description).and_then(|()| segment.describe(description));
        if segment.store.not_shared.get().is_some() || described.is_err() {
            segment.store.make_private();
        }
        described.map(|()| segment)
    }

    /// Lets other processes find the segment.
    pub fn reveal(&self) {
        self.store.reveal();
    }

    /// What became of earlier crashed runs to make room for this one, if anything did.
    pub fn dropped_runs(&self) -> Option<Problem> {
        self.store.dropped_runs.clone()
    }

    /// The file, if [`Segment::repair`] can make it again and nothing else ever writes to it.
    pub fn repairable_path(&self) -> Option<&Path> {
        if self.store.has_chunks() { self.path() } else { None }
    }

    /// Puts the segment back in sight if its file has been removed, emptied or closed.
    pub fn repair(&self) -> Result<(), Problem> {
        self.store.repair().map_err(|error| {
            Problem::new(format!("the segment's file has been removed, and cannot be made again: {error}"))
                .fix("make its directory writable and make room there, or restart the application")
        })
    }

    /// Gives the kernel back the pages that an earlier epoch needed and this one does not, where there are many.
    pub fn release_unused(&self) {
        let _writing = locked(&self.writing);
        for (index, pooled) in self.all_pooled() {
            // Readers look at the first page of every extent.
            let needed = if pooled.is_taken.load(Acquire) { pooled.used_words.load(Relaxed) } else { page_size() / 8 };
            let is_shared = self.head().offset(index) != Some(0);
            if pooled.resident_words.load(Relaxed) >= needed + MIN_RELEASED_WORDS
                && pooled.region.release_from(needed, is_shared).is_ok()
            {
                pooled.resident_words.store(needed, Relaxed);
            }
        }
    }

    /// Replaces the session's description. If it has another epoch, readers no longer see the blocks of the old one.
    pub fn describe(&self, description: &SessionDescription) -> Result<(), Problem> {
        let _writing = locked(&self.writing);
        let mut description = description.clone();
        description.notes.extend(self.store.notes.iter().cloned());
        let replaced = self.pooled(self.head().revision().extent());
        self.head().set_traces(description.trace.is_some());
        let (index, pooled) = self.take_extent(&to_json(&description)?, None, SESSION)?;
        pooled.extent().last_seen().store(ticks(), Relaxed);
        self.head().revise(index);
        self.count_hidden_blocks(description.epoch);
        if let Some(replaced) = replaced {
            replaced.is_taken.store(false, Release);
        }
        Ok(())
    }

    /// Replaces the plug-ins' report.
    pub fn report(&self, report: &PluginReport) -> Result<(), Problem> {
        let _writing = locked(&self.writing);
        let replaced = self.head().report().and_then(|revision| self.pooled(revision.extent()));
        let (index, _) = self.take_extent(&to_json(report)?, None, REPORT)?;
        self.head().revise_report(index);
        if let Some(replaced) = replaced {
            replaced.is_taken.store(false, Release);
        }
        Ok(())
    }

    pub fn find_node(&self, name: &str) -> Option<RowId> {
        self.head().find_node(name).map(RowId::of_node)
    }

    pub fn node_name(&self, node: usize) -> Option<String> {
        if node >= self.node_count() {
            return None;
        }
        Some(self.head().node_name(node)).filter(|name| !name.is_empty())
    }

    pub fn node_count(&self) -> usize {
        self.head().node_count()
    }

    /// The row of the node with this name, which is added if it is new. The name fits [`crate::MAX_NAME_BYTES`].
    pub fn add_node(&self, name: &str) -> Result<RowId, Problem> {
        let _writing = locked(&self.writing);
        self.find_node(name).or_else(|| self.head().add_node(name).map(RowId::of_node)).ok_or_else(|| {
            Problem::new(format!("the session has reached its limit of {MAX_NODES} nodes"))
                .fix("let similar stages share a node")
        })
    }

    /// Gives a node another name. An empty one frees its place for a later node, so no row of this epoch may use it.
    pub fn rename_node(&self, node: usize, name: &str) {
        let _writing = locked(&self.writing);
        self.head().rename_node(node, name);
    }

    /// Adds an empty block, with every page faulted in, for the probe with this number. They count from 1.
    pub fn add_block(
        self: &Arc<Self>,
        epoch: u64,
        probe: u32,
        tid: u32,
        description: &ThreadDescription,
    ) -> Result<Block, Problem> {
        let mut last_thread = locked(&self.writing);
        let (index, pooled) = self.take_extent(&last_thread.json_of(description)?, Some(description), probe)?;
        let extent = pooled.extent();
        let body = extent.body(description).ok_or_else(damaged)?;
        extent.set_holder(Holder::new(tid));
        extent.publish(epoch, probe);
        if self.head().offset(index) == Some(0) {
            self.count_hidden_blocks(epoch);
        }
        let times = Times::new(extent.last_seen(), body.off_cpu);
        let groups = body.groups.into_iter().map(Cells::new).collect();
        let (buckets, ring) = (body.histograms.map(Buckets::new), description.ring.zip(body.ring));
        let ring = ring.map(|(description, words)| Ring::of_block(words, description, epoch));
        let sizes = body.sizes.map(|sizes| sizes.place_in(extent.0));
        let (_segment, pooled) = (Arc::clone(self), Arc::clone(pooled));
        Ok(Block { _segment, pooled, groups, sizes, times, buckets, ring: ring.into() })
    }

    pub fn node_names(&self) -> impl ExactSizeIterator<Item = String> {
        (0..self.node_count()).map(|node| self.head().node_name(node))
    }

    /// Runs `read` on one epoch, and again if that was replaced meanwhile. `process` has the threads.
    pub fn read<T>(
        &self,
        process: &Process,
        read: impl FnMut(&Contents<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let extent = |index| Ok(Some(self.pooled(index).ok_or_else(damaged)?.extent()));
        let (head, patience, note) = (self.head(), Patience::for_running(), self.store.not_shared.get());
        Mapped { head, extent: &extent, process, patience, note, viewpoint: Viewpoint::Own }.read(read)
    }

    /// Where the file is, if there is one.
    pub fn path(&self) -> Option<&Path> {
        self.store.path.as_deref()
    }

    /// A path beside the file, which is cleaned up with it after a crash.
    pub fn socket_path(&self) -> Option<PathBuf> {
        self.path().map(socket_beside)
    }

    /// Stops the epoch's clock, and removes the file's name. The memory stays, for the probes that still point into it.
    pub fn close(&self) {
        self.head().close(now());
        self.store.unlink();
    }

    /// Tells other processes how many of the epoch's threads they cannot see, as there was no shared memory for them.
    fn count_hidden_blocks(&self, epoch: u64) {
        let private = self.all_pooled().filter(|(index, _)| self.head().offset(*index) == Some(0));
        self.head().set_hidden_blocks(private.filter(|(_, pooled)| pooled.extent().probe(epoch).is_some()).count());
    }

    /// Formats the free extent that suits best, or else a new one.
    fn take_extent(
        &self,
        description: &[u8],
        thread: Option<&ThreadDescription>,
        probe: u32,
    ) -> Result<(usize, &Arc<Pooled>), Problem> {
        if description.len() > MAX_DESCRIPTION_BYTES {
            return Err(Problem::new("the labels and the bundle are over the limit of 1 MiB"));
        }
        let words = Extent::words(description, thread).next_multiple_of(page_size() / 8);
        let kind = |probe: u32| (probe == SESSION, probe == REPORT);
        let suits = |(_, pooled): &(usize, &Arc<Pooled>)| {
            !pooled.is_taken.load(Acquire)
                && pooled.region.words().len() >= words
                && kind(pooled.probe.load(Relaxed)) == kind(probe)
        };
        let mut free = Vec::from_iter(self.all_pooled().filter(suits));
        free.sort_by_key(|(_, pooled)| (pooled.probe.load(Relaxed) != probe, pooled.region.words().len()));
        // A full tmpfs cannot give an extent back the pages that it has released, and another may then serve.
        let has_pages = |(index, pooled): &(usize, &Arc<Pooled>)| {
            pooled.resident_words.load(Relaxed) >= words
                || self.head().offset(*index).is_some_and(|offset| self.store.reserve_again(offset, words))
        };
        let reused = free.into_iter().find(has_pages);
        let (index, pooled) = match reused {
            Some(best) => best,
            None => self.add_extent(words)?,
        };
        pooled.used_words.store(words, Relaxed);
        pooled.resident_words.fetch_max(words, Relaxed);
        pooled.is_taken.store(true, Relaxed);
        pooled.probe.store(probe, Relaxed);
        let format = if reused.is_some() { Extent::format } else { Extent::format_zeroed };
        format(&pooled.region.words()[..words], description);
        Ok((index, pooled))
    }

    fn add_extent(&self, words: usize) -> Result<(usize, &Arc<Pooled>), Problem> {
        let index = self.head().extent_count();
        let slot = self.extents.get(index).ok_or_else(|| {
            Problem::new(format!("the segment is at its limit of {} blocks", self.extents.len()))
                .fix("open a new session")
        })?;
        let (region, offset) = self.store.allocate(words)?;
        Extent::format_zeroed(region.words(), &[]);
        let (used_words, resident_words) = (words.into(), words.into());
        let pooled = Pooled { region, is_taken: true.into(), used_words, resident_words, probe: SESSION.into() };
        let pooled = slot.get_or_init(|| Arc::new(pooled));
        self.head().add_extent(index, offset);
        Ok((index, pooled))
    }

    fn pooled(&self, extent: usize) -> Option<&Arc<Pooled>> {
        self.extents.get(extent)?.get()
    }

    fn all_pooled(&self) -> impl Iterator<Item = (usize, &Arc<Pooled>)> {
        self.extents.iter().map_while(OnceLock::get).enumerate()
    }

    fn head(&self) -> Head<'_> {
        Head(self.head.words())
    }
}

impl Pooled {
    fn extent(&self) -> Extent<'_> {
        Extent(self.region.words())
    }
}

impl Block {
    /// The thread's cost by burst size, unless it counts nothing.
    #[inline]
    pub fn sizes(&self) -> Option<Sizes<'_>> {
        self.sizes.map(|(start, events)| Sizes::new(&self.pooled.region.words()[start..], events))
    }

    /// Changes who holds the block. Changes must not race.
    pub fn update_holder(&self, update: impl FnOnce(Holder) -> Holder) {
        let extent = self.pooled.extent();
        extent.set_holder(update(extent.holder(&Patience::none())));
    }

    /// Shows readers what the worker has made of its budget.
    pub fn set_pace(&self, pace: Pace) {
        self.pooled.extent().set_pace(pace);
    }

    /// Shows readers how many entries are waiting for a node. Any thread may call this.
    pub fn set_depth(&self, node: RowId, depth: u32) {
        if !self.groups.is_empty()
            && let Some(unsampled) = self.pooled.extent().cells()
        {
            extras::set_depth(unsampled, node, depth);
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pooled.is_taken.store(false, Release);
    }
}
