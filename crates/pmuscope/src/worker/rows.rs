//! A worker's rows in its block of the segment.
//!
//! A [`CheckedRow`] is always in bounds. That the cells exist and have the totals of a [`Shape`] rests on `steps`: a worker
//! that is off has no step, and any other has those that were chosen for its rows and its features.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_events::MAX_EVENTS;
use pmuscope_segment::{Cells, RowId, Times, Totals};

use super::arm64::{is_in_bounds_and_equal, is_in_bounds_and_small, load_together, opaque, wide_product};
use super::costs::PerEvent;

/// A row that every group of a block has a cell for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CheckedRow(RowId);

impl CheckedRow {
    /// For one of [`RowId`]'s constants.
    pub(super) fn of(id: RowId) -> Self {
        Self(id.min(RowId(RowId::COUNT - 1)))
    }

    #[inline(always)]
    pub(super) fn id(self) -> RowId {
        self.0
    }

    /// The row itself, or for an idle poll the row that nobody reads. Both take the same instructions.
    #[inline(always)]
    pub(super) fn unless_idle(self) -> Self {
        let row = std::hint::select_unpredictable(self.0 == self.0.idle(), RowId::BURST_START, self.0);
        Self(RowId(opaque(row.0)))
    }
}

/// Which totals the counted cells have: one for each counter's slot, and then one for the clock.
///
/// A worker's steps take theirs from its [`Rows`], or have it as a constant for which `steps` has chosen them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Shape {
    pub(super) slots: usize,
    pub(super) has_clock: bool,
}

impl Shape {
    #[inline(always)]
    pub(super) fn totals(self) -> usize {
        self.slots + usize::from(self.has_clock)
    }

    #[inline(always)]
    pub(super) fn is_clock(self, total: usize) -> bool {
        self.has_clock && total == self.slots
    }
}

/// The groups of cells in which a measured call can go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Measure {
    /// The counters and the clock have measured it.
    Counted,
    /// The counters were off the PMU, so it has only the clock's total.
    OffPmu,
}

/// The cells that a worker writes. Only a worker that is on uses them, and its assignment then keeps the block alive
/// and this thread's alone.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Rows {
    // The laps load `first_node` together with one of its neighbours.
    unsampled: Cells,
    /// The number of row 0. Each session has a range of its own.
    first_node: u64,
    counted: Cells,
    weighted: Cells,
    /// The weight of a sampled call, which is the `sample` of the moment.
    pub(super) weight: u64,
    off_pmu: Cells,
    times: Times,
    slots: u8,
    has_clock: bool,
}

impl Rows {
    /// Where a plug-in finds the unsampled cells, and the number of their first row.
    pub(super) const UNSAMPLED_OFFSET: usize = std::mem::offset_of!(Self, unsampled);
    pub(super) const FIRST_NODE_OFFSET: usize = std::mem::offset_of!(Self, first_node);

    /// The rows of a worker that is off.
    pub(super) fn none(first_node: u64) -> Self {
        let [unsampled, counted, weighted, off_pmu] = [Cells::NONE; 4];
        Self {
            unsampled,
            first_node,
            counted,
            weighted,
            weight: 1,
            off_pmu,
            times: Times::NONE,
            slots: 0,
            has_clock: false,
        }
    }

    /// Starts to count calls and packets, in the block that has these.
    pub(super) fn open_unsampled(&mut self, unsampled: Cells, times: Times) {
        (self.unsampled, self.times) = (unsampled, times);
    }

    /// Starts to measure. The counted and the weighted cells have the totals of `shape`, and the others the clock's.
    pub(super) fn open_measured(&mut self, shape: Shape, [counted, weighted, off_pmu]: [Cells; 3]) {
        (self.slots, self.has_clock) = (shape.slots as u8, shape.has_clock);
        (self.counted, self.weighted, self.off_pmu) = (counted, weighted, off_pmu);
    }

    #[inline(always)]
    pub(super) fn shape(&self) -> Shape {
        Shape { slots: usize::from(self.slots).min(MAX_EVENTS), has_clock: self.has_clock }
    }

    #[inline(always)]
    pub(super) fn first_node(&self) -> u64 {
        self.first_node
    }

    /// The number by which callers know a row.
    #[inline(always)]
    pub(super) fn node(&self, row: RowId) -> u64 {
        self.first_node + row.0
    }

    /// A node's row. Any number that is not of this session gives the row for those.
    pub(super) fn row(&self, node: u64) -> CheckedRow {
        let row = node.wrapping_sub(self.first_node);
        CheckedRow(RowId(if row < RowId::COUNT { row } else { RowId::FOREIGN.0 | node & 1 }))
    }

    /// A node's counted cell, if the node is of this session.
    #[inline(always)]
    pub(super) fn counted_cell(&self, node: u64) -> Option<RowCell> {
        self.cell_if(self.counted, node, |row| row.0 < RowId::COUNT)
    }

    /// A node's counted cell, if the node is of this session and two locks are equal.
    #[inline(always)]
    pub(super) fn counted_cell_if_equal(&self, node: u64, locks: (u32, u64)) -> Option<RowCell> {
        self.cell_if(self.counted, node, |row| is_in_bounds_and_equal(row, locks))
    }

    /// A node's unsampled cell, if the node is of this session.
    #[inline(always)]
    pub(super) fn unsampled_cell(&self, node: u64) -> Option<RowCell> {
        self.cell_if(self.unsampled, node, |row| row.0 < RowId::COUNT)
    }

    /// A node's counted or unsampled cell, if the node is of this session and is `scope` or an idle poll of that.
    #[inline(always)]
    pub(super) fn cell_of_scope(&self, is_counted: bool, node: u64, scope: u64) -> Option<RowCell> {
        let cells = if is_counted { self.counted } else { self.unsampled };
        self.cell_if(cells, node, |row| is_in_bounds_and_small(row, node ^ scope))
    }

    pub(super) fn counted(&self, row: CheckedRow) -> RowCell {
        RowCell { row, cells: self.counted }
    }

    /// `is_wanted` holds only for a row that is in bounds.
    #[inline(always)]
    fn cell_if(&self, cells: Cells, node: u64, is_wanted: impl FnOnce(RowId) -> bool) -> Option<RowCell> {
        load_together(cells.address_of_first() as u64, self.first_node);
        let row = RowId(node.wrapping_sub(self.first_node));
        is_wanted(row).then_some(RowCell { row: CheckedRow(row), cells })
    }

    /// Adds a call that has no totals.
    #[inline(always)]
    pub(super) fn add_unsampled(&self, row: CheckedRow, packets: u32) {
        RowCell { row, cells: self.unsampled }.add(Shape::default(), packets, |_| 0);
    }

    /// Adds a call as many times as it stands for. The worker has a budget.
    #[inline(always)]
    pub(super) fn add_weighted(&self, row: CheckedRow, shape: Shape, packets: u32, totals: &PerEvent) {
        let (row, weight) = (RowId(opaque(row.0.0)), self.weight);
        load_together(self.weighted.address_of_first() as u64, weight);
        let weighted = |total: usize| weight.wrapping_mul(totals[total]);
        // SAFETY: a block that has a budget has weighted cells, with the same totals as the counted ones.
        unsafe { self.weighted.add(row, weight, wide_product(weight as u32, packets), shape.totals(), weighted) };
    }

    /// Adds any number of calls. The worker has counters if they are to be off the PMU.
    pub(super) fn add(&self, measure: Measure, row: CheckedRow, calls: u64, packets: u32, totals: &[u64]) {
        let (cells, count) = self.cells(measure);
        // SAFETY: `cells` gives a group together with its number of totals, and a `CheckedRow` is in bounds.
        unsafe { cells.add(row.0, calls, packets.into(), count, |total| totals.get(total).copied().unwrap_or(0)) };
    }

    pub(super) fn totals(&self, measure: Measure, row: RowId) -> Totals {
        let (cells, count) = self.cells(measure);
        // SAFETY: `cells` gives a group together with its number of totals, and a `CheckedRow` is in bounds.
        unsafe { cells.get(CheckedRow::of(row).0, count) }
    }

    /// A row's counted cell. The worker is measuring.
    #[inline(always)]
    pub(super) fn counted_words(&self, row: CheckedRow) -> &[AtomicU64] {
        // SAFETY: the counted cells have the totals of the shape, and a `CheckedRow` is in bounds.
        unsafe { self.counted.words(row.0, self.shape().totals()) }
    }

    /// A row's unsampled cell and its counted one.
    #[inline(always)]
    fn both_cells(&self, row: CheckedRow) -> [&[AtomicU64]; 2] {
        // SAFETY: the unsampled cells have no totals, and a `CheckedRow` is in bounds.
        [unsafe { self.unsampled.words(row.0, 0) }, self.counted_words(row)]
    }

    /// The words to which an unsampled call and a measured one add their packets.
    pub(super) fn packet_words(&self, row: CheckedRow) -> [&AtomicU64; 2] {
        self.both_cells(row).map(|cell| &cell[Cells::PACKETS])
    }

    pub(super) fn unsampled_packets(&self, row: CheckedRow) -> u64 {
        self.packet_words(row)[0].load(Relaxed)
    }

    /// A row's calls and packets, in unsampled bursts and in this group's measured ones.
    #[inline(always)]
    pub(super) fn calls_and_packets(&self, row: CheckedRow) -> (u64, u64) {
        let [unsampled, counted] = self.both_cells(row);
        let sum = |word: usize| unsampled[word].load(Relaxed).wrapping_add(counted[word].load(Relaxed));
        (sum(Cells::CALLS), sum(Cells::PACKETS))
    }

    /// Shows readers that the worker was alive at `now`.
    #[inline(always)]
    pub(super) fn set_last_seen(&self, now: u64) {
        // SAFETY: the worker is on, so its block is alive.
        unsafe { self.times.set_last_seen(now) };
    }

    /// Adds to the thread's time off the CPU. The worker has a watch.
    pub(super) fn add_thread_off_cpu(&self, ticks: u64, by_cpu_clock: u64) {
        // SAFETY: a block whose worker has a watch has the words for time off the CPU.
        unsafe { self.times.add_to_thread(ticks, by_cpu_clock) };
    }

    /// Adds to a row's time off the CPU, as many times as the call stands for.
    pub(super) fn add_off_cpu(&self, row: CheckedRow, ticks: u64) {
        if ticks > 0 && row.0.is_shown() {
            // SAFETY: only a watch finds such time, and a block whose worker has one has a word for each row.
            unsafe { self.times.add_to_row(row.0, ticks.saturating_mul(self.weight)) };
        }
    }

    fn cells(&self, measure: Measure) -> (Cells, usize) {
        if measure == Measure::OffPmu && self.slots > 0 {
            (self.off_pmu, self.has_clock.into())
        } else {
            (self.counted, self.shape().totals())
        }
    }
}

/// A row in one group of cells.
#[derive(Clone, Copy)]
pub(super) struct RowCell {
    pub(super) row: CheckedRow,
    cells: Cells,
}

impl RowCell {
    /// Adds one call. `shape` is the worker's, or the empty one for a cell from [`Rows::unsampled_cell`].
    #[inline(always)]
    pub(super) fn add(self, shape: Shape, packets: u32, total: impl Fn(usize) -> u64) {
        // SAFETY: the cells are those of a worker that is on, the shape is theirs, and a `CheckedRow` is in bounds.
        unsafe { self.cells.add(self.row.0, 1, packets.into(), shape.totals(), total) };
    }
}
