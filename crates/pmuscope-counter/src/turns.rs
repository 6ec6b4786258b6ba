//! More events than counters: groups that each fit, for one thread to count in turns.

use pmuscope_events::{Encoding, EventSet, Host, MAX_EVENTS, Problem, SourceKind, Use, members, split};
use rustix::io::Errno;

use crate::diagnose::{self, Reach};
use crate::fit::{open, try_out};
use crate::group::{Group, Refusal};
use crate::sys::{self, Place, Whose};
use crate::target::Target;

/// What came of a request. Events are named by their position in it.
#[derive(Debug, Default)]
pub struct Turns {
    /// Each with the event in each of its slots. The first is on, and the others are off.
    pub groups: Vec<(Group, Vec<usize>)>,
    /// The events that are in none.
    pub refused: Vec<(usize, Problem)>,
}

/// Opens every event that the kernel takes, in as few groups as the free counters allow.
///
/// `request` has a gap for each position that is not to be opened. `uses` says what belongs together, given which
/// events can be counted.
pub fn fit_in_turns(
    host: &Host,
    target: Target,
    request: &[Option<&Encoding>],
    uses: impl Fn(EventSet) -> Vec<Use>,
) -> Turns {
    let all: Vec<(usize, &Encoding)> =
        request.iter().enumerate().filter_map(|(event, e)| Some((event, (*e)?))).collect();
    let Some((_, first)) = all.first() else { return Turns::default() };
    if all.len() <= MAX_EVENTS
        && let Ok(group) = open(host, target, all.clone())
    {
        return Turns { groups: vec![group], refused: Vec::new() };
    }
    let _in_use = keep_in_use(all.iter().map(|(_, encoding)| *encoding));
    let attempt = |on| plan_and_open(host, target, on, &all, &uses);
    // Each trial on a running thread interrupts it, so the caller stands in. That fails only where their CPUs differ.
    let stand_in = (target.tid() != 0 && !host.is_hybrid()).then(|| attempt(Target::CALLER).ok()).flatten();
    let turns = stand_in.filter(|(_, was_crowded)| !was_crowded).map_or_else(|| attempt(target), Ok);
    turns.map(|(turns, _)| turns).unwrap_or_else(|refusal| {
        let problem = match refusal {
            Refusal::Open(errno) => diagnose::open(host, first, Reach::Own, errno),
            Refusal::NoRoom => diagnose::off_pmu(host.is_hybrid()),
        };
        Turns { groups: Vec::new(), refused: all.iter().map(|(event, _)| (*event, problem.clone())).collect() }
    })
}

/// Whether these events fit the counters that are free for the calling thread. It leaves nothing open.
pub fn fits_here(encodings: &[&Encoding]) -> bool {
    try_out(Target::CALLER, encodings.iter().copied().enumerate().collect()).is_ok()
}

/// Something to hold during many trials. When its first event opens and its last one closes, x86 sets up and takes down
/// buffers on every CPU, which interrupts them all.
pub fn keep_in_use<'a>(mut encodings: impl Iterator<Item = &'a Encoding>) -> impl Sized + 'static {
    let open = |encoding: &Encoding| sys::open(encoding, encoding.config, Whose::Pinned(0), Place::Alone).ok();
    encodings.find_map(|encoding| (encoding.kind == SourceKind::Core).then(|| open(encoding))?)
}

/// Only the kernel knows which counters an event can use and which are taken, so each set is tried out `on` a thread.
/// It also says whether an event found no counter at all.
fn plan_and_open(
    host: &Host,
    target: Target,
    on: Target,
    all: &[(usize, &Encoding)],
    uses: impl Fn(EventSet) -> Vec<Use>,
) -> Result<(Turns, bool), Refusal> {
    let some = |set: EventSet| all.iter().copied().filter(|(event, _)| set >> event & 1 == 1).collect::<Vec<_>>();
    let (mut turns, mut countable, mut was_crowded) = (Turns::default(), 0, false);
    for &(event, encoding) in all {
        match try_out(on, some(1 << event)) {
            Ok(()) => countable |= 1 << event,
            // Holding on to the last descriptors would starve the application of them.
            Err(refusal @ Refusal::Open(Errno::MFILE | Errno::NFILE)) => return Err(refusal),
            Err(Refusal::Open(errno)) => turns.refused.push((event, diagnose::open(host, encoding, Reach::Own, errno))),
            Err(Refusal::NoRoom) => {
                turns.refused.push((event, diagnose::no_free_counter(host)));
                was_crowded = true;
            }
        }
    }
    let fits = |set: EventSet| members(set).count() <= MAX_EVENTS && try_out(on, some(set)).is_ok();
    for set in split(countable, &uses(countable), fits).into_iter().rev() {
        turns.groups.iter().take(1).for_each(|(earlier, _)| earlier.switch().turn_off());
        turns.groups.insert(0, open(host, target, some(set))?);
    }
    Ok((turns, was_crowded))
}
