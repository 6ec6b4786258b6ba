//! The part of a block that holds the cost by burst size.
//!
//! ```text
//! head     the lead's row, how many slots are in use, how many bursts have been studied, and a bit for each node with a slot
//! times    the bursts and their ticks, for each size below 512 and then for each class, which has its packets too
//! sudden   the same for each class, of the bursts that were far larger than the one before
//! stalled  the same once, of the bursts that were far longer than the others
//! slots    for each node that is studied: its row, its packets when the lead was chosen, and a copy of its counted cell
//! cells    for the thread and then for each slot, a cell for each class
//! ```
//!
//! The *lead* is the node whose packets are a burst's size. Only the cells have a lock, so a reader may find a size's
//! bursts and its ticks a burst or two apart.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pmuscope_snapshot::{Bursts, SizeClass, least_in_class, size_class};

use crate::cells::{Patience, RowId, Totals};
use crate::limits::MAX_STUDIED_NODES;
use crate::lock::{self, TOTALS, acquire};

/// The sizes below this one each have a place in [`BurstTimes`].
pub const EXACT_SIZES: u64 = 512;
/// The sizes below this one may be added to [`Sizes::scratch_times`].
pub const SCRATCH_SIZES: u64 = 8;
/// The classes of a size of 24 bits.
const CLASSES: usize = 48;
/// Nodes have the classes from 1 packet to 256 and more.
const NODE_CLASSES: usize = 16;

const LEAD: usize = 0;
const SLOT_COUNT: usize = 1;
const STUDIES: usize = 2;
const HAS_SLOT: usize = 3;
const SCRATCH: usize = (HAS_SLOT + RowId::COUNT.div_ceil(128) as usize).next_multiple_of(16);
const EXACT: usize = SCRATCH + 2 * SCRATCH_SIZES as usize;
const LARGE: usize = EXACT + 2 * EXACT_SIZES as usize;
const SUDDEN: usize = LARGE + 3 * CLASSES;
const STALLED: usize = SUDDEN + 3 * CLASSES;
const SLOTS: usize = STALLED + 3;

const SLOT_ROW: usize = 0;
const SLOT_SEEN: usize = 1;
const SLOT_COPY: usize = 2;

/// A thread's cost by burst size. Only its worker may call the functions that write.
#[derive(Clone, Copy, Debug)]
pub struct Sizes<'a> {
    words: &'a [AtomicU64],
    /// How many totals the thread's first counted group has.
    events: usize,
}

/// One node that is studied.
#[derive(Clone, Copy, Debug)]
pub struct NodeSlot<'a> {
    words: &'a [AtomicU64],
    cells: &'a [AtomicU64],
}

/// The writer's handle on the bursts and the ticks of each size. It is a bare address, valid while its block lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct BurstTimes(*const [AtomicU64; 2]);

impl<'a> Sizes<'a> {
    pub(crate) const fn words(events: usize) -> usize {
        SLOTS + MAX_STUDIED_NODES * slot_words(events) + (1 + MAX_STUDIED_NODES) * cells_words(events)
    }

    /// `words` has at least the length that [`Sizes::words`] gives.
    pub(crate) fn new(words: &'a [AtomicU64], events: usize) -> Self {
        Self { words, events }
    }

    /// Where these words start in their extent, and their number of events.
    pub(crate) fn place_in(self, extent: &[AtomicU64]) -> (usize, usize) {
        ((self.words.as_ptr().addr() - extent.as_ptr().addr()) / size_of::<AtomicU64>(), self.events)
    }

    pub fn times(self) -> BurstTimes {
        BurstTimes(self.words[EXACT..].as_ptr().cast())
    }

    /// Times that nobody reads, for bursts that have to take the same instructions as those that count.
    pub fn scratch_times(self) -> BurstTimes {
        BurstTimes(self.words[SCRATCH..].as_ptr().cast())
    }

    /// Adds a burst of any size.
    pub fn add_time(self, size: u64, ticks: u64, is_sudden: bool) {
        if size < EXACT_SIZES && !is_sudden {
            self.add(EXACT + 2 * size as usize, &[1, ticks]);
        } else {
            let classes = if is_sudden { SUDDEN } else { LARGE };
            self.add(classes + 3 * size_class(size).min(CLASSES - 1), &[1, ticks, size]);
        }
    }

    /// Adds a burst that was far longer than the others.
    pub fn add_stall(self, size: u64, ticks: u64) {
        self.add(STALLED, &[1, ticks, size]);
    }

    fn add(self, first: usize, amounts: &[u64]) {
        for (word, amount) in self.words[first..].iter().zip(amounts) {
            word.store(word.load(Relaxed).wrapping_add(*amount), Relaxed);
        }
    }

    /// Whether a burst of this size, which is the least of its class, has been timed.
    pub fn has_timed(self, size: u64) -> bool {
        let places = [EXACT + 2 * size as usize, SUDDEN + 3 * size_class(size)];
        size < EXACT_SIZES && places.iter().any(|bursts| self.words[*bursts].load(Relaxed) > 0)
    }

    /// The bursts that have been timed.
    pub(crate) fn read_times(self) -> Bursts {
        let mut by_size = Vec::<SizeClass>::new();
        for size in 0..EXACT_SIZES {
            let [bursts @ (1..), ticks] = self.read(EXACT + 2 * size as usize) else { continue };
            let packets = bursts.saturating_mul(size);
            let class = SizeClass { size: least_in_class(size_class(size)), bursts, packets, ticks };
            match by_size.last_mut() {
                Some(last) if last.size == class.size => last.add(&class),
                _ => by_size.push(class),
            }
        }
        by_size.extend(self.read_classes(LARGE));
        let [bursts, ticks, packets] = self.read(STALLED);
        let stalled = SizeClass { size: 0, bursts, packets, ticks };
        Bursts { by_size, sudden: self.read_classes(SUDDEN).collect(), stalled, ..Bursts::default() }
    }

    /// Some bursts and their totals. A reader that is preempted between them would pair few bursts with many ticks.
    fn read<const N: usize>(self, first: usize) -> [u64; N] {
        let load = || std::array::from_fn(|word| acquire(&self.words[first + word]));
        let totals: [u64; N] = load();
        if self.words[first].load(Relaxed).wrapping_sub(totals[0]) > 1 { load() } else { totals }
    }

    fn read_classes(self, first: usize) -> impl Iterator<Item = SizeClass> {
        let classes = (0..CLASSES).map(move |class| {
            let [bursts, ticks, packets] = self.read(first + 3 * class);
            SizeClass { size: least_in_class(class), bursts, packets, ticks }
        });
        classes.filter(|class| class.bursts > 0)
    }

    pub fn lead(self) -> Option<RowId> {
        Some(RowId(self.words[LEAD].load(Relaxed))).filter(|row| row.is_shown() && row.0 < RowId::COUNT)
    }

    pub fn set_lead(self, row: RowId) {
        self.words[LEAD].store(row.0, Relaxed);
    }

    /// Counts a burst that is studied, and returns how many have been.
    pub fn count_study(self) -> u64 {
        let studies = self.words[STUDIES].load(Relaxed) + 1;
        self.words[STUDIES].store(studies, Relaxed);
        studies
    }

    pub fn slots(self) -> impl Iterator<Item = NodeSlot<'a>> {
        let count = acquire(&self.words[SLOT_COUNT]).min(MAX_STUDIED_NODES as u64) as usize;
        (0..count).map(move |index| self.slot(index))
    }

    #[inline]
    pub fn has_slot(self, row: RowId) -> bool {
        self.words[HAS_SLOT + row.0 as usize / 128].load(Relaxed) >> (row.0 / 2 % 64) & 1 == 1
    }

    /// Gives a node a slot, unless all are taken.
    pub fn add_slot(self, row: RowId) {
        let (count, bits) = (self.words[SLOT_COUNT].load(Relaxed), &self.words[HAS_SLOT + row.0 as usize / 128]);
        if count < MAX_STUDIED_NODES as u64 {
            bits.store(bits.load(Relaxed) | 1 << (row.0 / 2 % 64), Relaxed);
            self.slot(count as usize).words[SLOT_ROW].store(row.0, Relaxed);
            self.words[SLOT_COUNT].store(count + 1, Release);
        }
    }

    /// Counts a burst whose nodes have been added to their slots.
    pub fn add_studied(self, size: u64) {
        lock::add(&cell_of(self.cells(0), size)[..TOTALS], 1, size, |_| 0);
    }

    /// The classes that have studied bursts, each as its least size, with those bursts as the calls and their packets.
    pub(crate) fn read_studied(self, patience: &Patience) -> Vec<(u64, Totals)> {
        let sizes = (1..=NODE_CLASSES).map(least_in_class);
        let classes = sizes.map(|size| (size, patience.read(cell_of(self.cells(0), size))));
        classes.filter(|(_, totals)| totals.calls > 0).collect()
    }

    fn slot(self, index: usize) -> NodeSlot<'a> {
        let length = slot_words(self.events);
        NodeSlot { words: &self.words[SLOTS + index * length..][..length], cells: self.cells(1 + index) }
    }

    fn cells(self, index: usize) -> &'a [AtomicU64] {
        let (first, length) = (SLOTS + MAX_STUDIED_NODES * slot_words(self.events), cells_words(self.events));
        &self.words[first + index * length..][..length]
    }
}

impl NodeSlot<'_> {
    pub fn row(self) -> RowId {
        RowId(self.words[SLOT_ROW].load(Relaxed))
    }

    /// The node's packets when the lead was last chosen.
    pub fn packets_seen(self) -> u64 {
        self.words[SLOT_SEEN].load(Relaxed)
    }

    pub fn set_packets_seen(self, packets: u64) {
        self.words[SLOT_SEEN].store(packets, Relaxed);
    }

    /// Copies the node's counted cell, as a burst starts.
    pub fn copy(self, cell: &[AtomicU64]) {
        for (copy, word) in self.words[SLOT_COPY..].iter().zip(cell) {
            copy.store(word.load(Relaxed), Relaxed);
        }
    }

    /// By how many packets the node's counted cell has grown since it was copied.
    pub fn packets_since_copy(self, cell: &[AtomicU64]) -> u64 {
        self.growth(cell, lock::PACKETS)
    }

    /// Adds what the node's counted cell has gained since it was copied, to the class of a burst's size.
    pub fn add_since_copy(self, cell: &[AtomicU64], size: u64) {
        let calls = self.growth(cell, lock::CALLS);
        if calls > 0 {
            let total = |event: usize| self.growth(cell, TOTALS + event);
            lock::add(cell_of(self.cells, size), calls, self.packets_since_copy(cell), total);
        }
    }

    pub(crate) fn read(self, size: u64, patience: &Patience) -> Totals {
        patience.read(cell_of(self.cells, size))
    }

    fn growth(self, cell: &[AtomicU64], word: usize) -> u64 {
        cell[word].load(Relaxed).wrapping_sub(self.words[SLOT_COPY + word].load(Relaxed))
    }
}

impl BurstTimes {
    pub const NONE: Self = Self(std::ptr::null());

    #[inline(always)]
    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// Adds a burst.
    ///
    /// # Safety
    /// The block is alive, and no other thread writes it. `size` is below [`EXACT_SIZES`], and for scratch times below
    /// [`SCRATCH_SIZES`].
    #[inline(always)]
    pub unsafe fn add(self, size: u16, ticks: u64) {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the pair is in the block, and each half of an aligned pair is one atomic access. The compiler would not
        // pair atomic accesses itself.
        unsafe {
            use std::arch::asm;
            let (pair, bursts, total): (*const [AtomicU64; 2], u64, u64);
            asm!("add {}, {}, {:w}, uxth #4", lateout(reg) pair, in(reg) self.0, in(reg) size, options(pure, readonly, nostack, preserves_flags));
            asm!("ldp {}, {}, [{}]", out(reg) bursts, out(reg) total, in(reg) pair, options(nostack, readonly, preserves_flags));
            let (bursts, total) = (bursts.wrapping_add(1), total.wrapping_add(ticks));
            asm!("stp {}, {}, [{}]", in(reg) bursts, in(reg) total, in(reg) pair, options(nostack, preserves_flags));
        }
        #[cfg(not(target_arch = "aarch64"))]
        // SAFETY: the pair is in the block.
        for (word, amount) in unsafe { &*self.0.add(size.into()) }.iter().zip([1, ticks]) {
            word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
        }
    }
}

const fn slot_words(events: usize) -> usize {
    SLOT_COPY + TOTALS + events
}

const fn cells_words(events: usize) -> usize {
    NODE_CLASSES * (TOTALS + events)
}

/// The cell for a size of 1 or more, among those of a slot or of the thread.
fn cell_of(cells: &[AtomicU64], size: u64) -> &[AtomicU64] {
    let length = cells.len() / NODE_CLASSES;
    &cells[(size_class(size).clamp(1, NODE_CLASSES) - 1) * length..][..length]
}
