//! A worker as C sees it. `pmuscope.h` and `pmuscope_plugin.h` read the start of its state inline.

use std::ffi::c_int;
use std::mem::offset_of;

use pmuscope_record::{Cells, RowId};

use super::{Laps, Shared, Worker};

// The first six words are `struct pmuscope_probe`, which can never change. The next three are the plug-in's.
const _: () = {
    let worker = offset_of!(Shared, worker);
    assert!(offset_of!(Shared, ids) == 0 && offset_of!(Shared, mailbox) == 16 + size_of::<usize>());
    assert!(worker + offset_of!(Worker, lap) == 16 + 3 * size_of::<usize>());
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
    /// It gives what a call is to return. It must not allocate.
    pub report: extern "C" fn(Mistake) -> c_int,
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

    /// Calls with the number for a node's id. The worker is on.
    #[inline(always)]
    fn with_id(mut self, id: c_int, call: impl FnOnce(Self, u64) -> c_int) -> c_int {
        let (id, ids) = (u64::from(id.cast_unsigned()), *self.ids());
        if id < ids.count { call(self, ids.first + 2 * id) } else { Self::with_new_id(self.raw(), id, call) }
    }

    /// Any thread may have added nodes. An id that the session has not given out gets the row for foreign ones.
    #[cold]
    #[inline(never)]
    extern "C" fn with_new_id(probe: RawProbe, id: u64, call: impl FnOnce(Self, u64) -> c_int) -> c_int {
        let mut laps = Self(probe.0);
        // SAFETY: mapped, and only the worker's thread touches this field.
        let membership = unsafe { (*(*probe.0).membership.get()).as_ref() };
        laps.ids().count = membership.map_or(0, |membership| membership.roster.segment.node_count() as u64);
        let (ids, foreign, caller) = (*laps.ids(), laps.worker().node(RowId::FOREIGN), laps.worker().caller);
        if id < ids.count {
            return call(laps, ids.first + 2 * id);
        }
        call(laps, foreign);
        caller.map_or(0, |caller| (caller.report)(Mistake::NoSuchNode))
    }
}

/// How a call went wrong. The snapshot has a note on it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Mistake {
    /// The session has no node with that id.
    NoSuchNode,
    /// The scope lies past the limit, and its cost goes to the one around it.
    TooDeep,
    /// No scope of that node is open.
    NotEntered,
    /// Scopes inside it were still open, and have ended with no packets.
    InnerOpen,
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
        self.if_on(id, move |mut laps, node| {
            laps.lap(node | u64::from(is_idle), packets);
            0
        });
    }

    /// Starts a scope.
    ///
    /// # Safety
    /// As above.
    #[inline(always)]
    pub unsafe fn enter(self, id: c_int) -> c_int {
        self.if_on(id, |mut laps, node| laps.enter(node))
    }

    /// Ends one.
    ///
    /// # Safety
    /// As above.
    #[inline(always)]
    pub unsafe fn leave(self, id: c_int, packets: u32, is_idle: bool) -> c_int {
        self.if_on(id, move |mut laps, node| laps.leave(node | u64::from(is_idle), packets))
    }

    /// As [`crate::Probe::mark`].
    ///
    /// # Safety
    /// As above.
    #[inline(always)]
    pub unsafe fn mark(self, id: c_int, value: u64) {
        if !self.0.is_null() {
            Laps(self.0).mark(id.cast_unsigned() as usize, None, value);
        }
    }

    /// The same, for a caller that has found the mark to be on.
    ///
    /// # Safety
    /// As above, and it has.
    #[inline(always)]
    pub unsafe fn fire(self, id: usize, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { Laps(self.0).fire(id, value) }
    }

    /// As [`crate::Probe::trace_read`].
    ///
    /// # Safety
    /// As above.
    #[inline(always)]
    pub unsafe fn trace_read(self, index: u32) -> bool {
        !self.0.is_null() && Laps(self.0).trace_read(index)
    }

    /// Ends a burst with a lap, and begins the next.
    ///
    /// # Safety
    /// As above, and it is not null.
    #[inline(always)]
    pub unsafe fn lap_and_begin(self, id: c_int, packets: u32, is_idle: bool) {
        self.if_on(id, move |mut laps, node| {
            laps.last_lap(node | u64::from(is_idle), packets);
            0
        });
        Laps(self.0).begin();
    }

    /// How many bytes into the unsampled cells a node's is. While a [`Rehearsal`] runs, `is_trial` picks its nodes.
    pub fn cell_offset(id: usize, is_trial: bool) -> usize {
        Cells::offset(if is_trial { RowId::TRIALS[id % RowId::TRIALS.len()] } else { RowId::of_node(id) }, 0)
    }

    #[inline(always)]
    fn if_on(self, id: c_int, call: impl FnOnce(Laps, u64) -> c_int) -> c_int {
        if self.0.is_null() || !Laps(self.0).is_on() { 0 } else { Laps(self.0).with_id(id, call) }
    }
}
