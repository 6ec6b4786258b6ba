//! Multiplexing: dividing more events than counters into groups that each fit, for one thread to count in turns.

use pmuscope_events::{Encoding, EventSet, Host, MAX_EVENTS, Problem, SourceKind, Use, split, with_leader};
use rustix::io::Errno;

use crate::diagnose;
use crate::fit::{open, try_out};
use crate::group::{Group, Refusal};
use crate::sys::{self, EventScope, GroupRole};
use crate::target::TargetThread;

/// What came of a request. Events are named by their position in it.
#[derive(Debug, Default)]
pub struct Turns {
    /// Each group, with the event in each of its slots. The first group is on, and the others are off.
    pub groups: Vec<(Group, Vec<usize>)>,
    /// The events that are in no group, and why.
    pub refused: Vec<(usize, Problem)>,
    /// The refused events that no PMU knows, which the kernel would refuse to any other thread too.
    pub unknown: EventSet,
}

/// Opens every event that the kernel takes, in as few groups as the free counters allow.
///
/// `request` has a gap for each position that is not to be opened. `uses` says what belongs together, given which
/// events can be counted.
pub fn fit_in_turns(
    host: &Host,
    target: TargetThread,
    request: &[Option<&Encoding>],
    uses: impl Fn(EventSet) -> Vec<Use>,
) -> Turns {
    let all: Vec<(usize, &Encoding)> = (0..).zip(request).filter_map(|(event, e)| Some((event, (*e)?))).collect();
    let Some((_, first)) = all.first() else { return Turns::default() };
    if all.len() <= MAX_EVENTS
        && let Ok(group) = open(host, target, all.clone())
    {
        return Turns { groups: vec![group], ..Turns::default() };
    }
    let _in_use = keep_in_use(all.iter().map(|(_, encoding)| *encoding));
    // Each trial on a running thread interrupts it, so the caller stands in. That fails only where their CPUs differ.
    if target.tid() != 0
        && !host.is_hybrid()
        && let Ok((turns, false)) = plan_and_open(host, target, TargetThread::CALLER, &all, &uses)
    {
        return turns;
    }
    match plan_and_open(host, target, target, &all, &uses) {
        Ok((turns, _)) => turns,
        Err(refusal) => {
            let problem = refusal.explain(host, first);
            Turns { refused: all.iter().map(|(event, _)| (*event, problem.clone())).collect(), ..Turns::default() }
        }
    }
}

/// Whether these events fit the counters that are free for the calling thread. The trial leaves nothing open.
pub fn fits_here(encodings: &[&Encoding]) -> bool {
    try_out(TargetThread::CALLER, encodings.iter().copied().enumerate().collect()).is_ok()
}

/// Opens one hardware event, for the caller to hold during many trials. When its first event opens and its last one
/// closes, x86 sets up and takes down buffers on every CPU, which interrupts them all.
pub fn keep_in_use<'a>(encodings: impl Iterator<Item = &'a Encoding>) -> impl Sized + 'static {
    let mut hardware = encodings.filter(|encoding| encoding.kind == SourceKind::Core);
    hardware.find_map(|encoding| sys::open(encoding, encoding.config, EventScope::Pinned(0), GroupRole::Alone).ok())
}

/// Only the kernel knows which counters an event can use and which are taken, so each set is tried out `on` a thread.
/// The flag in the result says whether an event found no counter at all.
fn plan_and_open(
    host: &Host,
    target: TargetThread,
    on: TargetThread,
    all: &[(usize, &Encoding)],
    uses: impl Fn(EventSet) -> Vec<Use>,
) -> Result<(Turns, bool), Refusal> {
    let some = |set: EventSet| {
        let set = with_leader(set, all);
        all.iter().copied().filter(|(event, _)| set >> event & 1 == 1).collect::<Vec<_>>()
    };
    let (mut turns, mut countable, mut was_crowded) = (Turns::default(), 0, false);
    for &(event, encoding) in all {
        match try_out(on, some(1 << event)) {
            Ok(()) => countable |= 1 << event,
            // Holding on to the last descriptors would starve the application of them.
            Err(refusal @ Refusal::Open(Errno::MFILE | Errno::NFILE)) => return Err(refusal),
            Err(refusal @ Refusal::Open(errno)) => {
                turns.refused.push((event, refusal.explain(host, encoding)));
                if errno == Errno::NOENT {
                    turns.unknown |= 1 << event;
                }
            }
            Err(Refusal::NoRoom) => {
                turns.refused.push((event, diagnose::no_free_counter(host)));
                was_crowded = true;
            }
        }
    }
    let fits = |set: EventSet| some(set).len() <= MAX_EVENTS && try_out(on, some(set)).is_ok();
    for set in split(countable, &uses(countable), fits).into_iter().rev() {
        if let Some((earlier, _)) = turns.groups.first() {
            earlier.switch().turn_off();
        }
        turns.groups.insert(0, open(host, target, some(set))?);
    }
    Ok((turns, was_crowded))
}
