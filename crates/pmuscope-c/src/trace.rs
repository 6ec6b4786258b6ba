//! Tracing, for `pmuscope.h` and for `rte_pmu_trace_read`, which has neither a session nor a probe to go by.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering::Relaxed;

use pmuscope::plugin::{CProbe, RawProbe};
use pmuscope::{Error, Session};

use crate::boundary::{Failure, Text, attempt, guarded, refuse};
use crate::session::{self, Handle};
use crate::{pmu, probe};

/// The probe that `rte_pmu_trace_read` has opened for its thread, and its session.
struct ImplicitProbe(Cell<(RawProbe, Handle)>);

/// Where `rte_pmu_trace_read` fires on one thread.
#[derive(Clone, Copy)]
struct TraceTarget {
    /// The value of [`changes`] for which this holds.
    changes: u64,
    /// A plug-in's function that chooses the probe at each call, in place of `probe`.
    choose: Option<extern "C" fn() -> RawProbe>,
    probe: RawProbe,
    /// The session's id for each event that `rte_pmu_add_event` has added, by index.
    counter_ids: [Option<u8>; pmu::MAX_EVENTS],
}

impl TraceTarget {
    const NOTHING: Self =
        Self { changes: u64::MAX, choose: None, probe: RawProbe::NULL, counter_ids: [None; pmu::MAX_EVENTS] };
}

thread_local! {
    static TARGET: Cell<TraceTarget> = const { Cell::new(TraceTarget::NOTHING) };
    static IMPLICIT: ImplicitProbe = const { ImplicitProbe(Cell::new((RawProbe::NULL, 0))) };
}

impl Drop for ImplicitProbe {
    fn drop(&mut self) {
        probe::pmuscope_probe_close(self.0.get().0);
    }
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_mark_id(handle: Handle, name: Text<'_>) -> c_int {
    guarded(|| Ok(session::find(handle)?.mark_id(name.to_str("the mark's name")?)? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_mark(probe: CProbe<'_>, mark: c_int, value: u64) {
    probe.mark(mark, value)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_mark_that_is_on(probe: CProbe<'_>, mark: usize, value: u64) {
    probe.fire(mark, value)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_trace_read(probe: CProbe<'_>, index: c_uint) -> c_int {
    probe.trace_read(index).into()
}

fn select(
    handle: Handle,
    pattern: Text<'_>,
    enable: c_int,
    how: fn(&Session, &str, bool) -> Result<usize, Error>,
) -> c_int {
    guarded(|| Ok(how(&*session::find(handle)?, pattern.to_str("the pattern")?, enable != 0)? as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_trace_regexp(handle: Handle, regex: Text<'_>, enable: c_int) -> c_int {
    select(handle, regex, enable, Session::trace_regexp)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_trace_pattern(handle: Handle, glob: Text<'_>, enable: c_int) -> c_int {
    select(handle, glob, enable, Session::trace_pattern)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_trace_save(handle: Handle) -> c_int {
    guarded(|| session::find(handle)?.trace_save().map(|_| 0).map_err(|error| Failure::new(libc::EIO, error)))
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_pmu_trace_read(index: c_uint) {
    if TARGET.get().changes != changes() {
        // A failure is not tried again until something changes.
        TARGET.set(TraceTarget { changes: changes(), ..TraceTarget::NOTHING });
        if let Ok(target) = attempt(find) {
            TARGET.set(target);
        }
    }
    let target = TARGET.get();
    // A thread that is ending may have closed its probe.
    let Ok(implicit) = IMPLICIT.try_with(|implicit| implicit.0.get().0) else { return };
    let probe = target.choose.map_or(target.probe, |choose| choose());
    if probe == RawProbe::NULL {
        return;
    }
    let is_implicit = probe == implicit;
    // SAFETY: no probe has been closed since this one was found, and only this thread would close it.
    let probe = unsafe { probe.borrow() };
    if is_implicit {
        // Nobody else calls `begin` on this probe, without which it would not follow `pmuscope start`.
        probe.begin();
    }
    let has_fired = match target.counter_ids.get(index as usize).copied().flatten() {
        Some(id) => probe.trace_counter(index, id, pmu::read),
        None => probe.trace_read(index),
    };
    if !has_fired {
        refuse(libc::ENOENT, &c"lib.pmu.read is off, or has no such index");
    }
}

/// A number that grows whenever what a thread has found may no longer hold.
fn changes() -> u64 {
    session::CHANGES.load(Relaxed) + pmu::CHANGES.load(Relaxed)
}

/// Finds the session, or opens one, and chooses the calling thread's probe in it: a plug-in's choice, or else the
/// application's probe, or else one of our own.
fn find() -> Result<TraceTarget, Failure> {
    let mut target = TraceTarget { changes: changes(), ..TraceTarget::NOTHING };
    let events = pmu::event_names();
    let Some(handle) = session::first_or_implicit(!events.is_empty())? else { return Ok(target) };
    let session = session::find(handle)?;
    for (id, event) in target.counter_ids.iter_mut().zip(&events) {
        *id = session.workers()?.outside_counter(event);
    }

    target.choose = session::plugins(handle).iter().find_map(|plugin| plugin.probe);
    target.probe = probe::last(handle);
    let needs_own = target.choose.is_none() && target.probe == RawProbe::NULL;
    let (mut own, its_session) = IMPLICIT.try_with(|implicit| implicit.0.get()).map_err(|_| pmu::THREAD_ENDING)?;
    if !needs_own || its_session != handle {
        probe::pmuscope_probe_close(own);
        own = if needs_own { probe::open_implicit(handle) } else { RawProbe::NULL };
        let its_session = if own == RawProbe::NULL { 0 } else { handle };
        IMPLICIT.with(|implicit| implicit.0.set((own, its_session)));
    }
    if needs_own {
        target.probe = own;
    }
    Ok(target)
}
