//! A cell holds one row's totals in one group, under the sequence lock in `lock`.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use pmuscope_events::MAX_EVENTS;

use crate::limits::MAX_NODES;
use crate::lock::{self, TOTALS};

/// A power of two, so that a cell is found with a shift and never straddles a cache line that it would fit in.
pub(crate) const fn cell_words(events: usize) -> usize {
    (TOTALS + events).next_power_of_two()
}

/// Which cell of a group. A node has an even one for its work, and the next for its idle polls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId(pub u64);

impl RowId {
    /// A lap whose only purpose is to read the counters at the start of a burst. It has an idle row too.
    pub const BURST_START: Self = Self(0);
    /// The probe's own cost in a lap: totals over calls. In a block's first group, it also marks the calibration as done.
    pub const LAP_COST: Self = Self(2);
    /// The probe's own cost in `unattributed`.
    pub const BEGIN_COST: Self = Self(3);
    /// A lap whose only purpose is to read the counters after the probe's own work.
    pub const RESTART: Self = Self(4);
    /// An unsampled call for each scope that was not entered and left in order.
    pub const UNBALANCED: Self = Self(5);
    /// Where the calibration runs its `begin`s.
    pub const BEGIN_TRIAL: Self = Self(6);
    /// Where the calibration runs its laps and scopes. These rows are laid out as nodes are.
    pub const TRIALS: [Self; 4] = [Self(8), Self(10), Self(12), Self(14)];
    /// What lies between a burst's last lap and the next `begin`. Its idle row follows the bursts that found nothing.
    pub const UNATTRIBUTED: Self = Self(28);
    /// Laps that named a node of another session.
    pub const FOREIGN: Self = Self(30);
    pub const COUNT: u64 = Self::of_node(MAX_NODES).0;

    /// The row for the work of the application's node with this index.
    pub const fn of_node(node: usize) -> Self {
        Self(32 + 2 * node as u64)
    }

    /// The index of the application's node that this row belongs to, if it is not one of the probe's own.
    pub fn node(self) -> Option<usize> {
        Some(self.0.checked_sub(Self::of_node(0).0)? as usize / 2)
    }

    pub const fn idle(self) -> Self {
        Self(self.0 | 1)
    }

    pub const fn busy(self) -> Self {
        Self(self.0 & !1)
    }

    /// Whether snapshots show this row, which is otherwise the probe's own.
    pub fn is_shown(self) -> bool {
        self >= Self::UNATTRIBUTED
    }
}

/// A copy of a cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub calls: u64,
    pub packets: u64,
    /// A total per event of the group.
    pub events: [u64; MAX_EVENTS + 1],
    /// The writer stopped in mid-update: there was one more lap, and part of it may be in these totals.
    pub torn: bool,
}

/// The writer's handle on one group's cells. It is a bare address, valid while its block lives.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Cells(*const AtomicU64);

// SAFETY: an address of atomics. Each use of it is unsafe, and promises that there is one writer.
unsafe impl Send for Cells {}
// SAFETY: sharing the address gives no access to the cells without that promise.
unsafe impl Sync for Cells {}

impl Cells {
    pub const NONE: Self = Self(std::ptr::null());
    /// Where among [`Cells::words`] the calls and the packets are.
    pub const CALLS: usize = lock::CALLS;
    pub const PACKETS: usize = lock::PACKETS;

    pub(crate) fn new(words: &[AtomicU64]) -> Self {
        Self(words.as_ptr())
    }

    #[inline(always)]
    pub fn address_of_first(self) -> usize {
        self.0.addr()
    }

    /// Adds laps to a row: their packets, and `delta(i)` for each of the group's `events`.
    ///
    /// # Safety
    /// The block is alive, no other thread writes these cells, `row` is below [`RowId::COUNT`], and `events` is how
    /// many the group has.
    #[inline(always)]
    pub unsafe fn add(self, row: RowId, calls: u64, packets: u64, events: usize, delta: impl Fn(usize) -> u64) {
        // SAFETY: a live group has a cell of that size for each row below `RowId::COUNT`.
        unsafe { update(self.address(row, events), calls, packets, events, delta) }
    }

    /// A row's cell.
    ///
    /// # Safety
    /// As for [`Cells::add`], and the block lives for `'a`.
    #[inline(always)]
    pub unsafe fn words<'a>(self, row: RowId, events: usize) -> &'a [AtomicU64] {
        // SAFETY: a live group has a cell of that size for each row below `RowId::COUNT`.
        unsafe { std::slice::from_raw_parts(self.address(row, events), TOTALS + events) }
    }

    /// A row's totals.
    ///
    /// # Safety
    /// As for [`Cells::add`].
    pub unsafe fn get(self, row: RowId, events: usize) -> Totals {
        // SAFETY: the caller keeps the block alive for this call, and has checked the row.
        let cell = unsafe { self.words(row, events) };
        let mut totals = Totals::default();
        lock::try_read(cell, &mut totals.calls, &mut totals.packets, &mut totals.events);
        totals
    }

    /// How many bytes into a group a row's cell is.
    const fn offset(row: RowId, events: usize) -> usize {
        row.0 as usize * cell_words(events) * size_of::<AtomicU64>()
    }

    #[inline(always)]
    fn address(self, row: RowId, events: usize) -> *const AtomicU64 {
        self.0.wrapping_byte_add(Self::offset(row, events))
    }
}

/// # Safety
/// `cell` has `events` totals, and no other writer.
#[cfg(not(target_arch = "aarch64"))]
#[inline(always)]
unsafe fn update(cell: *const AtomicU64, calls: u64, packets: u64, events: usize, delta: impl Fn(usize) -> u64) {
    // SAFETY: a cell is its lock, its packets and its totals, which are all atomics.
    lock::add(unsafe { std::slice::from_raw_parts(cell, TOTALS + events) }, calls, packets, delta);
}

/// Updates a cell in assembly. The compiler does not pair atomic accesses, and its release fence would wait for loads too.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn update(cell: *const AtomicU64, calls: u64, packets: u64, events: usize, delta: impl Fn(usize) -> u64) {
    use std::arch::asm;
    const _: () = assert!(lock::CALLS == 0 && lock::BEGUN == 1 && lock::PACKETS == 2 && MAX_EVENTS < 14);
    // SAFETY: every access lies within the cell's lock, packets and totals. Each half of an aligned pair is one atomic access.
    unsafe {
        // To the writer, `begun` is always equal to `calls`.
        let (calls_before, packets_before): (u64, u64);
        asm!("ldp {}, {}, [{}, #8]", out(reg) calls_before, out(reg) packets_before, in(reg) cell, options(nostack, readonly));
        let (calls, packets) = (calls_before.wrapping_add(calls), packets_before.wrapping_add(packets));
        asm!("str {}, [{}, #8]", "dmb ishst", in(reg) calls, in(reg) cell, options(nostack, preserves_flags));
        // With an odd number of totals, the first is stored together with the packets.
        let is_odd = events % 2 == 1;
        if is_odd {
            let first: u64;
            asm!("ldr {}, [{}, #24]", out(reg) first, in(reg) cell, options(nostack, readonly, preserves_flags));
            let first = first.wrapping_add(delta(0));
            asm!("stp {}, {}, [{}, #16]", in(reg) packets, in(reg) first, in(reg) cell, options(nostack, preserves_flags));
        } else {
            asm!("str {}, [{}, #16]", in(reg) packets, in(reg) cell, options(nostack, preserves_flags));
        }
        macro_rules! add_pairs {
            ($($event:literal)*) => {$(
                if $event < events {
                    const AT: usize = 8 * (TOTALS + $event);
                    let (a, b): (u64, u64);
                    asm!(
                        "ldp {}, {}, [{}, #{}]", out(reg) a, out(reg) b, in(reg) cell, const AT,
                        options(nostack, readonly, preserves_flags),
                    );
                    let (a, b) = (a.wrapping_add(delta($event)), b.wrapping_add(delta($event + 1)));
                    asm!("stp {}, {}, [{}, #{}]", in(reg) a, in(reg) b, in(reg) cell, const AT, options(nostack, preserves_flags));
                }
            )*};
        }
        if is_odd {
            add_pairs!(1 3 5 7 9 11);
        } else {
            add_pairs!(0 2 4 6 8 10);
        }
        (*cell).store(calls, std::sync::atomic::Ordering::Release);
    }
}

/// How much longer one reading may wait, in all, for writers that are descheduled, stopped or dead in mid-update.
#[derive(Debug)]
pub struct Patience(Cell<Duration>);

impl Patience {
    /// The time to give writers that may yet finish.
    pub fn for_running() -> Self {
        Self(Cell::new(Duration::from_secs(1)))
    }

    /// No time, for writers that are frozen or dead.
    pub fn none() -> Self {
        Self(Cell::new(Duration::ZERO))
    }

    /// Copies a row's cell out of a group's words, unless no lap has been there.
    #[inline]
    pub(crate) fn read_row(&self, words: &[AtomicU64], row: RowId, events: usize) -> Option<Totals> {
        let cell = &words[row.0 as usize * cell_words(events)..][..TOTALS + events];
        if cell[lock::BEGUN].load(Relaxed) != 0 { Some(self.read(cell)) } else { None }
    }

    /// Copies a cell, waiting out an update that is under way.
    #[inline]
    pub(crate) fn read(&self, cell: &[AtomicU64]) -> Totals {
        let mut totals = Totals::default();
        loop {
            for _ in 0..256 {
                if lock::try_read(cell, &mut totals.calls, &mut totals.packets, &mut totals.events) {
                    return totals;
                }
                std::hint::spin_loop();
            }
            if !self.wait() {
                return Totals { torn: true, ..totals };
            }
        }
    }

    /// Gives a writer time, unless there is none left to give.
    #[cold]
    pub(crate) fn wait(&self) -> bool {
        let (left, start) = (self.0.get(), Instant::now());
        if !left.is_zero() {
            // The writer may be waiting for this very CPU, and at a lower priority, where yielding would not help it.
            std::thread::sleep(Duration::from_micros(20));
            self.0.set(left.saturating_sub(start.elapsed()));
        }
        !left.is_zero()
    }
}
