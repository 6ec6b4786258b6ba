//! Raw counts.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_uint};

use pmuscope_events::split_list;

use crate::boundary::{c_string, guarded, place_for, refuse, text};

/// `struct pmuscope_counters`.
struct Counters {
    counters: pmuscope::Counters,
    len: usize,
    /// What was last said about them, which the caller may still be reading.
    status: CString,
}

const NULL: &CStr = c"the counters or the place for their values is NULL";
const MISSED: &CStr = c"the counters have been off: see pmuscope_counters_status";

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_counters_open(events: *const c_char, out: *mut *mut Counters) -> c_int {
    guarded(|| {
        // SAFETY: the caller's promise.
        let (out, events) = unsafe { (place_for(out)?, text("the list of events", events)?) };
        let events: Vec<&str> = split_list(events).collect();
        let counters = pmuscope::Counters::open(&events)?;
        *out = Box::into_raw(Box::new(Counters { counters, len: events.len(), status: CString::default() }));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_counters_read(counters: Option<&mut Counters>, index: c_uint, value: *mut u64) -> c_int {
    let Some(counters) = counters.filter(|_| !value.is_null()) else { return refuse(libc::EINVAL, &NULL) };
    match counters.counters.read(index as usize) {
        // SAFETY: the caller's promise.
        Some(count) => unsafe { value.write(count) },
        None if index as usize >= counters.len => {
            return refuse(libc::EINVAL, &c"there is no event at that index");
        }
        None => return refuse(libc::EAGAIN, &MISSED),
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_counters_read_all(
    counters: Option<&mut Counters>,
    values: *mut u64,
    room: usize,
) -> c_int {
    let Some(counters) = counters.filter(|_| !values.is_null()) else { return refuse(libc::EINVAL, &NULL) };
    if room < counters.len {
        return refuse(libc::ERANGE, &c"there are more events than places for their values");
    }
    let Some(counts) = counters.counters.read_all() else { return refuse(libc::EAGAIN, &MISSED) };
    // SAFETY: the caller has promised `room` values.
    unsafe { values.copy_from_nonoverlapping(counts.as_ptr(), counts.len()) };
    counts.len() as c_int
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_counters_status(counters: Option<&mut Counters>) -> *const c_char {
    let Some(counters) = counters else { return c"the counters are NULL".as_ptr() };
    counters.status = c_string(counters.counters.status());
    counters.status.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_counters_close(counters: Option<Box<Counters>>) {
    guarded(|| {
        drop(counters);
        Ok(0)
    });
}
