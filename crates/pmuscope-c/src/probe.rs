//! Probes. C has the address of a worker's state, and the [`Probe`] that owns it waits here.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::hint::black_box;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope::Probe;
use pmuscope::plugin::{AtThreadExit, CProbe, Caller, Mistake, RawProbe, Rehearsal};

use crate::boundary::{Failure, Text, attempt, guarded, refuse, register_destructor};
use crate::hooks::Plugin;
use crate::locks::lock;
use crate::session::{self, CHANGES, Handle};

struct OpenProbe {
    _probe: Probe,
    raw: RawProbe,
    session: Handle,
    /// Each probe that guests may borrow has a number of its own, and any other has 0.
    number: u64,
    /// The guests that have borrowed the probe, and have not been told of its close.
    borrowers: Vec<&'static Plugin>,
    /// The owner and each borrower have to let go before the probe is dropped.
    holders: usize,
}

// SAFETY: a probe is only kept and dropped here. One that is dropped on another thread leaves its own thread's state alone.
unsafe impl Send for OpenProbe {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProbeUser {
    Application,
    Plugin,
    /// A plug-in that gives way to the two above.
    Guest,
    /// `rte_pmu_trace_read`, on a thread that has no other probe.
    Library,
}

static PROBES: Mutex<BTreeMap<usize, OpenProbe>> = Mutex::new(BTreeMap::new());
static DISOWN: AtThreadExit = AtThreadExit::new(disown_all);

thread_local! {
    /// The number of the last probe on this thread that guests may borrow.
    static LAST: Cell<Option<u64>> = const { Cell::new(None) };
}

impl OpenProbe {
    fn is_last_in(&self, session: Handle) -> bool {
        Some(self.number) == LAST.get() && self.session == session
    }
}

/// The last probe on this thread that guests may borrow, if it is of this session.
pub(crate) fn last(session: Handle) -> RawProbe {
    lock(&PROBES).values().find(|open| open.is_last_in(session)).map_or(RawProbe::NULL, |open| open.raw)
}

/// Lends the [`last`] probe to a guest, which is told when that closes.
pub(crate) fn lend(session: Handle, guest: &'static Plugin) -> RawProbe {
    let mut probes = lock(&PROBES);
    let Some(open) = probes.values_mut().find(|open| open.is_last_in(session)) else { return RawProbe::NULL };
    if !open.borrowers.iter().any(|borrower| std::ptr::eq(*borrower, guest)) {
        open.borrowers.push(guest);
        open.holders += 1;
    }
    open.raw
}

/// Opens a probe for `rte_pmu_trace_read`.
pub(crate) fn open_implicit(handle: Handle) -> RawProbe {
    attempt(|| open(handle, c"rte_pmu".into(), rehearse_calls, ProbeUser::Library)).unwrap_or(RawProbe::NULL)
}

/// Makes the calling thread's probes nobody's as it ends, since the C library gives its thread pointer to a later one.
fn disown_all() {
    for open in lock(&PROBES).values().filter(|open| open.number != 0) {
        // SAFETY: a probe stays open for as long as it is in the map, which is locked.
        unsafe { open.raw.borrow() }.disown();
    }
}

pub(crate) fn open(handle: Handle, name: Text<'_>, rehearse: Rehearsal, owner: ProbeUser) -> Result<RawProbe, Failure> {
    let (session, name) = (session::find(handle)?, name.to_str("the thread name")?);
    let may_be_borrowed = matches!(owner, ProbeUser::Application | ProbeUser::Plugin);
    if may_be_borrowed {
        // A guest's own probe on this thread must give its counters back first.
        for opening in session::plugins(handle).iter().filter_map(|plugin| plugin.opening) {
            opening();
        }
    }
    let is_plugin = matches!(owner, ProbeUser::Plugin | ProbeUser::Guest);
    let caller = Caller { rehearse, report, is_plugin, has_gaps: owner == ProbeUser::Application };
    let (probe, raw) = session.open_probe(name, caller)?;
    let mut number = 0;
    if may_be_borrowed {
        number = CHANGES.fetch_add(1, Relaxed) + 1;
        LAST.set(Some(number));
        register_destructor();
        DISOWN.register();
    }
    let open = OpenProbe { _probe: probe, raw, session: handle, number, borrowers: Vec::new(), holders: 1 };
    lock(&PROBES).insert(raw.address(), open);
    Ok(raw)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_probe_open(handle: Handle, name: Text<'_>) -> RawProbe {
    pmuscope_probe_open_rehearsed(handle, name, None)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_probe_open_rehearsed(handle: Handle, name: Text<'_>, rehearse: Option<Rehearsal>) -> RawProbe {
    attempt(|| open(handle, name, rehearse.unwrap_or(rehearse_calls), ProbeUser::Application)).unwrap_or(RawProbe::NULL)
}

/// The header's rehearsal, for a caller that has no header and calls the functions.
extern "C" fn rehearse_calls(probe: CProbe<'_>, node: c_int, rounds: u32, is_nested: c_int) {
    let begin: extern "C" fn(CProbe<'_>) = black_box(pmuscope_begin);
    let lap: extern "C" fn(CProbe<'_>, c_int, u32) = black_box(pmuscope_lap);
    let enter: extern "C" fn(CProbe<'_>, c_int) -> c_int = black_box(pmuscope_enter);
    let leave: extern "C" fn(CProbe<'_>, c_int, u32) -> c_int = black_box(pmuscope_leave);
    let empty_scope = || enter(probe, node + 1) + leave(probe, node + 1, 0);
    let (flat_rounds, nested_rounds) = if is_nested == 0 { (rounds, 0) } else { (0, rounds) };
    for _ in 0..flat_rounds {
        begin(probe);
        lap(probe, node, 0);
    }
    for _ in 0..nested_rounds {
        begin(probe);
        empty_scope();
        lap(probe, node + 2, 0);
        empty_scope();
        empty_scope();
        lap(probe, node + 3, 0);
    }
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn pmuscope_probe_close(probe: RawProbe) {
    guarded(|| {
        let mut probes = lock(&PROBES);
        let Some(open) = probes.get_mut(&probe.address()) else { return Ok(0) };
        // With no number, the probe cannot be lent from here on.
        if std::mem::take(&mut open.number) != 0 {
            CHANGES.fetch_add(1, Relaxed);
        }
        let borrowers = std::mem::take(&mut open.borrowers);
        drop(probes);

        // A guest that is still using the probe calls this function once it has finished.
        let let_go = 1 + borrowers.iter().filter(|guest| guest.closing.is_none_or(|closing| closing(probe))).count();
        let mut probes = lock(&PROBES);
        let Some(open) = probes.get_mut(&probe.address()) else { return Ok(0) };
        open.holders = open.holders.saturating_sub(let_go);
        if open.holders == 0 {
            let closed = probes.remove(&probe.address());
            // Leaving the session may have to wait for a thread that is steering it.
            drop(probes);
            drop(closed);
        }
        Ok(0)
    });
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_begin(probe: CProbe<'_>) {
    probe.begin()
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_lap(probe: CProbe<'_>, node: c_int, packets: u32) {
    probe.lap(node, packets, false)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_idle(probe: CProbe<'_>, node: c_int) {
    probe.lap(node, 0, true)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_enter(probe: CProbe<'_>, node: c_int) -> c_int {
    probe.enter(node)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_leave(probe: CProbe<'_>, node: c_int, packets: u32) -> c_int {
    probe.leave(node, packets, false)
}

#[unsafe(no_mangle)]
extern "C" fn pmuscope_leave_idle(probe: CProbe<'_>, node: c_int) -> c_int {
    probe.leave(node, 0, true)
}

extern "C" fn report(mistake: Mistake) -> c_int {
    match mistake {
        Mistake::NoSuchNode => refuse(libc::EINVAL, &c"the session has no node with that id"),
        Mistake::TooDeep => refuse(libc::EOVERFLOW, &c"scopes nest 32 deep at most"),
        Mistake::NotEntered => refuse(libc::ENOENT, &c"that node has not been entered since the last begin"),
        Mistake::WrongThread => refuse(libc::EPERM, &c"the probe belongs to another thread: open one on each"),
        Mistake::InnerOpen => refuse(libc::EBUSY, &c"some scopes were still open, and have ended with no packets"),
    }
}
