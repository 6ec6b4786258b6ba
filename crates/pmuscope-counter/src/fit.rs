//! Opening some events as one group of a thread.

use pmuscope_events::{Encoding, Host, Problem, SourceKind};
use rustix::io::Errno;

use crate::diagnose::{self, Reach};
use crate::group::{Group, Refusal};
use crate::target::Target;

/// Events, each with the number that the caller knows it by.
pub(crate) type Request<'a> = Vec<(usize, &'a Encoding)>;

/// Opens at least one event for the calling thread, all in one group, and says which is in each slot. If that fails, it
/// names the first event that is to blame.
pub fn fit(host: &Host, request: Request<'_>) -> Result<(Group, Vec<usize>), (usize, Problem)> {
    open(host, Target::CALLER, request.clone()).map_err(|refusal| {
        let diagnose =
            |(event, encoding): (usize, &Encoding), errno| (event, diagnose::open(host, encoding, Reach::Own, errno));
        // Only the kernel knows which counters an event can use, so a later one may fit where an earlier one did not.
        let (mut kept, mut crowded_out): (Request<'_>, Vec<(usize, bool)>) = Default::default();
        for &event in &request {
            match try_out(Target::CALLER, [kept.as_slice(), &[event]].concat()) {
                Ok(()) => kept.push(event),
                // The kernel gives EINVAL both for a bad event and for a group that could never fit.
                Err(Refusal::Open(Errno::INVAL))
                    if !matches!(try_out(Target::CALLER, vec![event]), Err(Refusal::Open(_))) =>
                {
                    crowded_out.push((event.0, true));
                }
                Err(Refusal::Open(errno)) => return diagnose(event, errno),
                Err(Refusal::NoRoom) => crowded_out.push((event.0, false)),
            }
        }
        let fit = kept.iter().filter(|(_, encoding)| encoding.kind == SourceKind::Core).count();
        match (crowded_out.first(), refusal) {
            (Some(&(event, never)), _) => {
                (event, diagnose::too_few_counters(host, fit + crowded_out.len(), fit, never))
            }
            (None, Refusal::Open(errno)) => diagnose(request[0], errno),
            (None, Refusal::NoRoom) => (request[0].0, diagnose::off_pmu(host.is_hybrid())),
        }
    })
}

/// Opens and enables a group, and says which event is in each slot.
pub(crate) fn open(host: &Host, target: Target, request: Request<'_>) -> Result<(Group, Vec<usize>), Refusal> {
    let (slots, encodings) = in_slot_order(request);
    Ok((widest(&encodings, |long| Group::open(host, target, &encodings, long))?, slots))
}

/// Whether [`open`] would succeed. It maps nothing, as an unmap interrupts the process's other threads.
pub(crate) fn try_out(target: Target, request: Request<'_>) -> Result<(), Refusal> {
    let (_, encodings) = in_slot_order(request);
    widest(&encodings, |long| Group::try_out(target, &encodings, long))
}

/// Hardware leads, as the kernel schedules a group by its leader. Intel's top-down events need `slots` to, and arm64's
/// fast reads expect `cycles` first.
pub(crate) fn in_slot_order(mut request: Request<'_>) -> (Vec<usize>, Vec<&Encoding>) {
    request.sort_by_key(|(_, e)| (e.kind != SourceKind::Core, !e.is_slots(), !e.is_cycles()));
    request.into_iter().unzip()
}

/// A 64-bit counter never interrupts to wrap. An older Arm core has just one, which may be taken.
fn widest<T>(encodings: &[&Encoding], open: impl Fn(bool) -> Result<T, Refusal>) -> Result<T, Refusal> {
    let has_choice = encodings.iter().any(|encoding| encoding.long_bits.iter().any(|bits| *bits != 0));
    match open(true) {
        Err(Refusal::NoRoom | Refusal::Open(Errno::INVAL)) if has_choice => open(false),
        result => result,
    }
}
