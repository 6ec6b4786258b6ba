//! A worker as C sees it. `pmuscope.h` and `pmuscope_plugin.h` read the start of its state inline.

use std::ffi::c_int;
use std::mem::offset_of;

use pmuscope_record::{Cells, RowId};

use super::nest::Unbalanced;
use super::{Laps, Shared, Worker};

// The first five words are `struct pmuscope_probe`, which can never change. The next three are the plug-in's.
const _: () = {
    let worker = offset_of!(Shared, worker);
    assert!(offset_of!(Shared, ids) == 0 && offset_of!(Shared, mailbox) == 16);
    assert!(worker + offset_of!(Worker, lap) == 16 + 2 * size_of::<usize>());
    assert!(offset_of!(Worker, countdown) == 8 && offset_of!(Worker, unsampled) == 24);
};

/// Runs so many of the calibration's rounds, on the four nodes that start at an id. The last argument is 1 for nested
/// rounds.
pub type Rehearsal = unsafe extern "C" fn(RawProbe, c_int, u32, c_int);

/// The C code that uses a probe.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    /// It makes the calls as that code does, so that their cost is the one that is subtracted.
    pub rehearse: Rehearsal,
    /// The plug-in's bursts follow each other with nothing between them.
    pub is_plugin: bool,
}

/// A `struct pmuscope_probe *`, which may be null.
///
/// Whoever passes one promises that its probe is open, and belongs to the calling thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct RawProbe(*mut Shared);

impl Laps {
    pub(in crate::probe) fn raw(&self) -> RawProbe {
        RawProbe(self.0)
    }

    /// The number for a node's id. For an id that the session has not given out, it is the row for foreign nodes.
    #[inline(always)]
    fn number(&mut self, id: c_int) -> Result<u64, u64> {
        let (id, ids) = (u64::from(id.cast_unsigned()), *self.ids());
        if id < ids.count || id < self.count_ids() { Ok(ids.first + 2 * id) } else { Err(self.foreign()) }
    }

    /// Any thread may have added nodes. The worker is on.
    #[cold]
    fn count_ids(&mut self) -> u64 {
        // SAFETY: mapped, and only the worker's thread touches this field.
        let membership = unsafe { (*(*self.0).membership.get()).as_ref() };
        self.ids().count = membership.map_or(0, |membership| membership.roster.segment.node_count() as u64);
        self.ids().count
    }

    #[cold]
    fn foreign(&mut self) -> u64 {
        self.worker().node(RowId::FOREIGN)
    }
}

/// How a call with an id went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mistake {
    /// The session has no such node.
    NoSuchNode,
    /// See there.
    Unbalanced(Unbalanced),
}

impl RawProbe {
    /// No probe.
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// It tells one probe from another.
    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// As [`crate::Probe::begin`].
    ///
    /// # Safety
    /// See the type, here and below.
    #[inline(always)]
    pub unsafe fn begin(self) {
        if !self.0.is_null() {
            Laps(self.0).begin();
        }
    }

    /// As [`crate::Probe::lap`] or [`crate::Probe::idle`].
    ///
    /// # Safety
    /// As above.
    #[inline(always)]
    pub unsafe fn lap(self, id: c_int, packets: u32, is_idle: bool) {
        let _ = self.with_node(id, |laps, node| Ok(laps.lap(node | u64::from(is_idle), packets)));
    }

    /// Starts a scope.
    ///
    /// # Safety
    /// As above.
    #[inline(always)]
    pub unsafe fn enter(self, id: c_int) -> Result<(), Mistake> {
        self.with_node(id, Laps::enter)
    }

    /// Ends one.
    ///
    /// # Safety
    /// As above.
    #[inline(always)]
    pub unsafe fn leave(self, id: c_int, packets: u32, is_idle: bool) -> Result<(), Mistake> {
        self.with_node(id, |laps, node| laps.leave(node | u64::from(is_idle), packets))
    }

    /// Ends a burst with a lap, and begins the next.
    ///
    /// # Safety
    /// As above, and it is not null.
    #[inline(always)]
    pub unsafe fn lap_and_begin(self, id: c_int, packets: u32, is_idle: bool) {
        let mut laps = Laps(self.0);
        if laps.is_on() {
            let (Ok(node) | Err(node)) = laps.number(id);
            laps.lap_and_begin(node | u64::from(is_idle), packets);
        } else {
            laps.begin();
        }
    }

    /// How many bytes into the unsampled cells a node's is. While a [`Rehearsal`] runs, `is_trial` picks its nodes.
    pub fn cell_offset(id: usize, is_trial: bool) -> usize {
        Cells::offset(if is_trial { RowId::TRIALS[id % RowId::TRIALS.len()] } else { RowId::of_node(id) }, 0)
    }

    #[inline(always)]
    fn with_node(self, id: c_int, call: impl FnOnce(&mut Laps, u64) -> Result<(), Unbalanced>) -> Result<(), Mistake> {
        let mut laps = Laps(self.0);
        if self.0.is_null() || !laps.is_on() {
            return Ok(());
        }
        let number = laps.number(id);
        let (Ok(node) | Err(node)) = number;
        let called = call(&mut laps, node).map_err(Mistake::Unbalanced);
        number.map_err(|_| Mistake::NoSuchNode).and(called)
    }
}
