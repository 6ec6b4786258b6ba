//! A worker as C sees it. `pmuscope.h` and `pmuscope/plugin.h` read the start of its state inline.

#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_counter::{thread_pointer, ticks_unordered};
use pmuscope_events::Problem;
use pmuscope_segment::{MAX_MARKS, RowId};

use super::arm64::opaque;
use super::burst::Calls;
use super::caller::{CProbe, Mistake};
use super::rows::Rows;
use super::state::{Ids, Membership, Shared, Worker, WorkerHead};

// The first ten words are `struct pmuscope_probe`, which can only ever grow. Plug-ins read some of the next eleven.
const _: () = {
    let word = size_of::<usize>();
    assert!(offset_of!(Shared, ids) == 0 && offset_of!(Shared, mailbox) == 16 + word);
    assert!(offset_of!(Shared, worker) == 16 + 3 * word && offset_of!(Worker, head) == 0);
    assert!(offset_of!(WorkerHead, lap) == 0 && offset_of!(WorkerHead, thread) == word);
    assert!(offset_of!(WorkerHead, enter) == 2 * word && offset_of!(WorkerHead, leave) == 3 * word);
    assert!(offset_of!(WorkerHead, status) == 4 * word && offset_of!(WorkerHead, countdown) == 9 * word);
    assert!(offset_of!(WorkerHead, timer) == 5 * word);
    assert!(offset_of!(Worker, rows) + Rows::UNSAMPLED_OFFSET == 14 * word);
    assert!(Rows::FIRST_NODE_OFFSET == Rows::UNSAMPLED_OFFSET + 8);
};

/// A `struct pmuscope_probe *` that is kept or returned. It may be null, and its probe may have been closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct RawProbe(*mut Shared);

impl RawProbe {
    /// No probe.
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub(super) fn new(shared: NonNull<Shared>) -> Self {
        Self(shared.as_ptr())
    }

    /// A number that tells one probe from another.
    pub fn address(self) -> usize {
        self.0.addr()
    }

    /// The probe, for making calls.
    ///
    /// # Safety
    /// It is null, or stays open for `'call`.
    #[inline(always)]
    pub unsafe fn borrow<'call>(self) -> CProbe<'call> {
        CProbe(self.0.cast(), PhantomData)
    }
}

impl<'call> CProbe<'call> {
    /// As [`crate::Probe::begin`].
    #[inline(always)]
    pub fn begin(self) {
        self.if_own(|mut calls| {
            calls.begin();
            0
        });
    }

    /// As [`crate::Probe::lap`] or [`crate::Probe::idle`].
    #[inline(always)]
    pub fn lap(self, id: c_int, packets: u32, is_idle: bool) {
        self.if_on(id, move |mut calls, node| {
            calls.lap(node | u64::from(is_idle), packets);
            0
        });
    }

    /// Starts a scope, and returns 0 or what the caller makes of a mistake.
    #[inline(always)]
    pub fn enter(self, id: c_int) -> c_int {
        self.if_on(id, |mut calls, node| {
            // The usual way does as little as it can after the call, since the scope bears that.
            if calls.head().depth.inner().is_none() {
                return enter_too_deep(calls, node);
            }
            calls.enter(node);
            0
        })
    }

    /// Ends a scope, and returns 0 or what the caller makes of a mistake.
    #[inline(always)]
    pub fn leave(self, id: c_int, packets: u32, is_idle: bool) -> c_int {
        self.if_on(id, move |mut calls, node| {
            calls.head().status = 0;
            calls.leave(node | u64::from(is_idle), packets);
            calls.head().status
        })
    }

    /// As [`crate::Probe::mark`].
    #[inline(always)]
    pub fn mark(self, id: c_int, value: u64) {
        self.if_own(|mut calls| {
            calls.mark(id.cast_unsigned() as usize, None, value);
            0
        });
    }

    /// Fires a mark that the header has found to be on.
    #[inline(always)]
    pub fn fire(self, id: usize, value: u64) {
        self.if_own(|mut calls| {
            if let Some(mut worker) = calls.if_tracing()
                && let Some(tracer) = worker.tracer()
            {
                tracer.ring.mark(ticks_unordered(), id % MAX_MARKS, value);
            }
            0
        });
    }

    /// As [`crate::Probe::trace_read`].
    #[inline(always)]
    pub fn trace_read(self, index: u32) -> bool {
        self.if_own(|mut calls| calls.trace_read(index).into()) == 1
    }

    /// As [`CProbe::trace_read`], for an index that the application has from `rte_pmu_add_event`. Unless `--trace`
    /// has an `e=` list, it records what `read` gives, under an id from [`crate::plugin::Workers::outside_counter`].
    #[inline(always)]
    pub fn trace_counter(self, index: u32, id: u8, read: fn(u32) -> Option<u64>) -> bool {
        let fire = |mut calls: Calls<'_>| {
            if let Some(mut worker) = calls.if_tracing()
                && let Some(tracer) = worker.tracer()
                && !tracer.has_event_list
                && tracer.points.has_reads.load(Relaxed)
            {
                let value = read(index);
                tracer.ring.read(ticks_unordered(), index, Some(id), value);
                return 1;
            }
            calls.trace_read(index).into()
        };
        self.if_own(fire) == 1
    }

    /// Ends a burst with a lap, and begins the next.
    ///
    /// # Safety
    /// The probe is not null and is the calling thread's, and the session has given out the id.
    #[inline(always)]
    pub unsafe fn lap_and_begin(self, id: u32, packets: u32, is_idle: bool) {
        // SAFETY: the probe is open and this thread's, and C makes one call on it at a time.
        let mut calls = unsafe { Calls::new(NonNull::new_unchecked(self.0.cast())) };
        let node = opaque(opaque(calls.ids().first + 2 * u64::from(id)) + u64::from(is_idle));
        calls.lap_and_begin(node, packets);
    }

    /// Makes the probe nobody's, as its thread is ending. The C library gives that thread's pointer to a later one.
    pub fn disown(self) {
        if let Some(mut calls) = self.own_calls() {
            calls.head().thread = 0;
        }
    }

    /// The probe's calls, if it is not null and the calling thread has opened it.
    #[inline(always)]
    fn own_calls(self) -> Option<Calls<'call>> {
        let shared = NonNull::new(self.0.cast::<Shared>())?;
        // SAFETY: an open probe is mapped, and its own thread only ever stores the same number in that word again, or
        // 0. That thread makes one call on the probe at a time.
        unsafe {
            let head = UnsafeCell::raw_get(&raw const (*shared.as_ptr()).worker).cast::<WorkerHead>();
            ((*head).thread == thread_pointer()).then(|| Calls::new(shared))
        }
    }

    #[inline(always)]
    fn if_own(self, call: impl FnOnce(Calls<'_>) -> c_int) -> c_int {
        match self.own_calls() {
            Some(calls) => call(calls),
            None => self.refuse(),
        }
    }

    /// Makes a call with the number for a node's id, if the worker counts.
    #[inline(always)]
    fn if_on(self, id: c_int, call: impl FnOnce(Calls<'_>, u64) -> c_int) -> c_int {
        let Some(mut calls) = self.own_calls() else { return self.refuse_if_on() };
        let (id, ids) = (u64::from(id.cast_unsigned()), *calls.ids());
        if id < ids.count { call(calls, ids.first + 2 * id) } else { self.with_new_id(calls, id, call) }
    }

    /// Any thread may have added nodes. An id that the session has not given out gets the row for foreign ones.
    #[cold]
    #[inline(never)]
    extern "C" fn with_new_id(
        self,
        mut calls: Calls<'_>,
        id: u64,
        call: impl FnOnce(Calls<'_>, u64) -> c_int,
    ) -> c_int {
        let Some(worker) = calls.if_on() else { return 0 };
        let (foreign, caller) = (worker.rows.node(RowId::FOREIGN), worker.shared().caller);
        calls.ids().count = self.membership().map_or(0, |(_, membership)| membership.node_count() as u64);
        let Ids { first, count, .. } = *calls.ids();
        if id < count {
            return call(calls, first + 2 * id);
        }
        call(calls, foreign);
        caller.map_or(0, |caller| (caller.report)(Mistake::NoSuchNode))
    }

    /// As [`CProbe::refuse`], for a call that does nothing on any thread while counting is off.
    #[cold]
    #[inline(never)]
    extern "C" fn refuse_if_on(self) -> c_int {
        let Some((shared, _)) = self.membership() else { return 0 };
        // SAFETY: the head is the worker's first field, and its `lap` is one aligned word, which is only looked at.
        let is_on = unsafe { (&raw const (*shared.worker.get().cast::<WorkerHead>()).lap).read_volatile() }.is_some();
        if is_on { self.refuse() } else { 0 }
    }

    /// Answers a call from another thread. It touches nothing that the probe's own thread may be using.
    #[cold]
    #[inline(never)]
    extern "C" fn refuse(self) -> c_int {
        thread_local! {
            /// The last probe that this thread has been refused, so that a loop takes the session's lock only once.
            static REFUSED: Cell<usize> = const { Cell::new(0) };
        }
        let Some((shared, membership)) = self.membership() else { return 0 };
        if REFUSED.replace(self.0.addr()) != self.0.addr() {
            let why = Problem::new("a thread used a probe that another thread had opened, and its calls did nothing");
            membership.leave_out_caller(&why.fix("open a probe on each thread"));
        }
        shared.caller.map_or(0, |caller| (caller.report)(Mistake::WrongThread))
    }

    /// The probe's state and its place in its session. `None` if it is null or has none, and in a forked child.
    fn membership(self) -> Option<(&'call Shared, &'call dyn Membership)> {
        let shared = NonNull::new(self.0.cast::<Shared>())?;
        // SAFETY: an open probe is mapped, and the number of its first node is 0 only if a fork has wiped it. Its
        // membership does not change while it is open.
        unsafe {
            if (*UnsafeCell::raw_get(&raw const (*shared.as_ptr()).ids)).first == 0 {
                return None;
            }
            Some((shared.as_ref(), (*shared.as_ref().membership.get()).as_deref()?))
        }
    }
}

#[cold]
#[inline(never)]
extern "C" fn enter_too_deep(mut calls: Calls<'_>, node: u64) -> c_int {
    calls.head().status = 0;
    calls.enter(node);
    calls.head().status
}
