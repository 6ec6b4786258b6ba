//! Opening as many of the requested events as a thread can count.

use pmuscope_events::{Encoding, Host, Problem, SourceKind};
use rustix::io::Errno;

use crate::diagnose;
use crate::group::{Group, Refusal};
use crate::sys::{self, Place};
use crate::target::Target;

/// What came of a request. Events are named by their position in it.
#[derive(Debug)]
pub struct Fitted {
    /// The events that opened, enabled. `None` if none did.
    pub group: Option<Group>,
    /// The event in each slot of the group.
    pub slots: Vec<usize>,
    /// The others, in order.
    pub refused: Vec<(usize, Problem)>,
}

/// Opens one group, leaving out what the kernel refuses and what the counters cannot hold.
pub fn fit(host: &Host, target: Target, request: &[&Encoding]) -> Fitted {
    let all: Vec<usize> = (0..request.len()).collect();
    match open(host, target, request, &all) {
        Ok((group, slots)) => Fitted { group, slots, refused: Vec::new() },
        Err(_) => fit_one_by_one(host, target, request).unwrap_or_else(|problem| Fitted {
            group: None,
            slots: Vec::new(),
            refused: all.into_iter().map(|event| (event, problem.clone())).collect(),
        }),
    }
}

/// Keeps each event that can join the ones before it. Only the kernel knows which counters an event can use, so a
/// later one may fit where an earlier one did not.
fn fit_one_by_one(host: &Host, target: Target, request: &[&Encoding]) -> Result<Fitted, Problem> {
    let (mut kept, mut refused, mut crowded_out) = (Vec::new(), Vec::new(), Vec::new());
    for (event, encoding) in request.iter().enumerate() {
        match open(host, target, request, &[kept.as_slice(), &[event]].concat()) {
            Ok(_) => kept.push(event),
            // Holding on to the last descriptors would starve the application of them.
            Err(Refusal::Open(errno @ (Errno::MFILE | Errno::NFILE))) => {
                return Err(diagnose::open(host, encoding, errno));
            }
            // The kernel gives EINVAL both for a bad event and for a group that could never fit.
            Err(Refusal::Open(Errno::INVAL))
                if !kept.is_empty() && sys::open(encoding, encoding.config, target.tid(), Place::Alone).is_ok() =>
            {
                crowded_out.push((event, true));
            }
            Err(Refusal::Open(errno)) => refused.push((event, diagnose::open(host, encoding, errno))),
            Err(Refusal::NoRoom) => crowded_out.push((event, false)),
        }
    }
    let fit = kept.iter().filter(|event| request[**event].kind == SourceKind::Core).count();
    let too_few = |never_fits| diagnose::too_few_counters(host, fit + crowded_out.len(), fit, never_fits);
    refused.extend(crowded_out.iter().map(|(event, never_fits)| (*event, too_few(*never_fits))));
    refused.sort_by_key(|(event, _)| *event);
    let (group, slots) = open(host, target, request, &kept).map_err(|_| diagnose::off_pmu(host.is_hybrid()))?;
    Ok(Fitted { group, slots, refused })
}

/// Opens some of the requested events, and says which is in each slot.
fn open(
    host: &Host,
    target: Target,
    request: &[&Encoding],
    events: &[usize],
) -> Result<(Option<Group>, Vec<usize>), Refusal> {
    // Hardware leads, as the kernel schedules a group by its leader. Intel's top-down events need `slots` to, and
    // arm64's fast reads expect `cycles` first.
    let mut slots = events.to_vec();
    slots.sort_by_key(|event| {
        let encoding = request[*event];
        (encoding.kind != SourceKind::Core, !encoding.is_slots(), !encoding.is_cycles())
    });
    let encodings: Vec<&Encoding> = slots.iter().map(|event| request[*event]).collect();
    // A 64-bit counter never interrupts to wrap. An older Arm core has just one, which may be taken.
    let has_choice = encodings.iter().any(|encoding| encoding.long_bits.iter().any(|bits| *bits != 0));
    let group = (!encodings.is_empty()).then(|| match Group::open(host, target, &encodings, true) {
        Err(Refusal::NoRoom | Refusal::Open(Errno::INVAL)) if has_choice => {
            Group::open(host, target, &encodings, false)
        }
        result => result,
    });
    Ok((group.transpose()?, slots))
}
