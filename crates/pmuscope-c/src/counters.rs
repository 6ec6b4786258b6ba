//! Raw counts.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_uint};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use pmuscope::plugin::{AtThreadExit, thread_pointer};
use pmuscope_events::split_list;

use crate::boundary::{Out, Text, c_string, guarded, place_for, refuse, register_destructor};
use crate::locks::lock;

/// `struct pmuscope_counters`.
struct CCounters {
    /// The thread pointer of the thread that opened them, or 0 once that has ended.
    thread: AtomicUsize,
    len: usize,
    /// Only that thread looks inside.
    own: UnsafeCell<ThreadState>,
}

struct ThreadState {
    counters: pmuscope::Counters,
    /// The last text from `pmuscope_counters_status`, which the caller may still be reading.
    status: CString,
}

// SAFETY: a thread other than the owner only uses `thread`, which is atomic, or drops the counters to close them.
unsafe impl Send for CCounters {}
// SAFETY: only the thread that opened the counters looks inside `own`.
unsafe impl Sync for CCounters {}

/// The counters that are open, by the address that C has.
static OPEN: Mutex<BTreeMap<usize, Arc<CCounters>>> = Mutex::new(BTreeMap::new());
static DISOWN: AtThreadExit = AtThreadExit::new(disown_all);

const NULL: &CStr = c"the counters or the place for their values is NULL";
const MISSED: &CStr = c"the counters have been off: see pmuscope_counters_status";
const WRONG_THREAD: &CStr = c"the counters belong to another thread: open a set on each";

impl CCounters {
    /// The state, if the calling thread has opened the counters.
    ///
    /// # Safety
    /// The thread holds no other reference from this function.
    #[inline(always)]
    #[expect(clippy::mut_from_ref)]
    unsafe fn own(&self) -> Option<&mut ThreadState> {
        // SAFETY: only one live thread has this thread pointer, and it has no other reference.
        (self.thread.load(Relaxed) == thread_pointer()).then(|| unsafe { &mut *self.own.get() })
    }
}

/// Makes the calling thread's counters nobody's as it ends, since the C library gives its thread pointer to a later one.
fn disown_all() {
    for counters in lock(&OPEN).values() {
        if counters.thread.load(Relaxed) == thread_pointer() {
            counters.thread.store(0, Relaxed);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_counters_open(events: Text<'_>, out: Out<'_, *const CCounters>) -> c_int {
    guarded(|| {
        let (out, events) = (place_for(out)?, events.to_str("the list of events")?);
        let events: Vec<&str> = split_list(events).collect();
        let own = ThreadState { counters: pmuscope::Counters::open(&events)?, status: CString::default() };
        let counters = Arc::new(CCounters { thread: thread_pointer().into(), len: events.len(), own: own.into() });
        *out = Arc::as_ptr(&counters);
        lock(&OPEN).insert(out.addr(), counters);
        register_destructor();
        DISOWN.register();
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_counters_read(counters: Option<&CCounters>, index: c_uint, value: *mut u64) -> c_int {
    let Some(counters) = counters else { return refuse(libc::EINVAL, &NULL) };
    if value.is_null() {
        return refuse(libc::EINVAL, &NULL);
    }
    // SAFETY: no other call of this library is under way on this thread.
    let Some(own) = (unsafe { counters.own() }) else { return refuse(libc::EPERM, &WRONG_THREAD) };
    match own.counters.read(index as usize) {
        // SAFETY: the header asks for a place for one value, and it is not NULL.
        Some(count) => unsafe { value.write(count) },
        None if index as usize >= counters.len => {
            return refuse(libc::EINVAL, &c"there is no event at that index");
        }
        None => return refuse(libc::EAGAIN, &MISSED),
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_counters_read_all(counters: Option<&CCounters>, values: *mut u64, room: usize) -> c_int {
    let Some(counters) = counters else { return refuse(libc::EINVAL, &NULL) };
    if values.is_null() {
        return refuse(libc::EINVAL, &NULL);
    }
    if room < counters.len {
        return refuse(libc::ERANGE, &c"there are more events than places for their values");
    }
    // SAFETY: no other call of this library is under way on this thread.
    let Some(own) = (unsafe { counters.own() }) else { return refuse(libc::EPERM, &WRONG_THREAD) };
    let Some(counts) = own.counters.read_all() else { return refuse(libc::EAGAIN, &MISSED) };
    // SAFETY: the caller has promised `room` values.
    unsafe { values.copy_from_nonoverlapping(counts.as_ptr(), counts.len()) };
    counts.len() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_counters_status(counters: Option<&CCounters>) -> *const c_char {
    let Some(counters) = counters else { return c"the counters are NULL".as_ptr() };
    // SAFETY: no other call of this library is under way on this thread.
    let Some(own) = (unsafe { counters.own() }) else { return WRONG_THREAD.as_ptr() };
    own.status = c_string(own.counters.status());
    own.status.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_counters_close(counters: *const CCounters) {
    guarded(|| {
        // The counters are dropped only once the lock has been released.
        let _closed = lock(&OPEN).remove(&counters.addr());
        Ok(0)
    });
}
