//! Tracing, for `pmuscope.h` and for `rte_pmu_trace_read`, which has neither a session nor a probe to go by.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};

use pmuscope::embed::{self, RawProbe};
use pmuscope::{Error, Session};

use crate::boundary::{Failure, guarded, refuse, text};
use crate::session::{self, Handle};
use crate::{pmu, probe};

/// The probe that `rte_pmu_trace_read` has opened for its thread, and its session.
struct Implicit(Cell<(RawProbe, Handle)>);

thread_local! {
    /// It holds for as long as [`session::changes`] and [`probe::changes`] add up to this.
    static FOUND: Cell<(RawProbe, u64)> = const { Cell::new((RawProbe::NULL, u64::MAX)) };
    static IMPLICIT: Implicit = const { Implicit(Cell::new((RawProbe::NULL, std::ptr::null_mut()))) };
}

impl Drop for Implicit {
    fn drop(&mut self) {
        probe::pmuscope_probe_close(self.0.get().0);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_mark_id(handle: Handle, name: *const c_char) -> c_int {
    // SAFETY: the caller's promise.
    guarded(|| Ok(embed::mark_id(&*session::find(handle)?, unsafe { text("the mark's name", name) }?)? as c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_mark(probe: RawProbe, mark: c_int, value: u64) {
    // SAFETY: the caller's promise.
    unsafe { probe.mark(mark, value) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_mark_that_is_on(probe: RawProbe, mark: usize, value: u64) {
    // SAFETY: the header has checked it.
    unsafe { probe.fire(mark, value) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_trace_read(probe: RawProbe, index: c_uint) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { probe.trace_read(index) }.into()
}

/// # Safety
/// `pattern` is null or a string.
unsafe fn select(
    handle: Handle,
    pattern: *const c_char,
    enable: c_int,
    how: fn(&Session, &str, bool) -> Result<usize, Error>,
) -> c_int {
    // SAFETY: the caller's promise.
    guarded(|| Ok(how(&*session::find(handle)?, unsafe { text("the pattern", pattern) }?, enable != 0)? as c_int))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_trace_regexp(handle: Handle, regex: *const c_char, enable: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { select(handle, regex, enable, Session::trace_regexp) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pmuscope_trace_pattern(handle: Handle, glob: *const c_char, enable: c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { select(handle, glob, enable, Session::trace_pattern) }
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_trace_save(handle: Handle) -> c_int {
    guarded(|| session::find(handle)?.trace_save().map(|_| 0).map_err(|error| Failure::new(libc::EIO, error)))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_pmu_trace_read(index: c_uint) {
    let changes = || session::changes() + probe::changes();
    if FOUND.get().1 != changes() {
        FOUND.set((RawProbe::NULL, changes()));
        guarded(|| {
            let probe = find_probe()?;
            FOUND.set((probe, changes()));
            Ok(0)
        });
    }
    let (probe, implicit) = (FOUND.get().0, IMPLICIT.try_with(|implicit| implicit.0.get().0));
    // SAFETY: it is this thread's, and no probe has been closed since it was found.
    unsafe {
        if implicit == Ok(probe) {
            // Nobody else lets it follow `pmuscope start`.
            probe.begin();
        }
        if implicit.is_ok() && probe != RawProbe::NULL && !probe.trace_read(index) {
            refuse(libc::ENOENT, &c"lib.pmu.read is off, or has no such index");
        }
    }
}

/// The application's probe on this thread, or else one of our own, in its session or else one of our own.
fn find_probe() -> Result<RawProbe, Failure> {
    let Some(handle) = session::first_or_implicit(&pmu::event_names())? else { return Ok(RawProbe::NULL) };
    let (applications, ending) = (probe::last(handle), Failure::fixed(libc::ESRCH, c"the thread is ending"));
    let (own, of) = IMPLICIT.try_with(|implicit| implicit.0.get()).map_err(|_| ending)?;
    if applications == RawProbe::NULL && of == handle {
        return Ok(own);
    }
    probe::pmuscope_probe_close(own);
    let own = if applications == RawProbe::NULL { probe::open_implicit(handle) } else { RawProbe::NULL };
    IMPLICIT.with(|implicit| implicit.0.set((own, if own == RawProbe::NULL { std::ptr::null_mut() } else { handle })));
    Ok(if own == RawProbe::NULL { applications } else { own })
}
