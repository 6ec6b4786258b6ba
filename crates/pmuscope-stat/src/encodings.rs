//! How a plan's events are opened from outside: what stands in for the clock, and which modes are counted.

use pmuscope_counter::{PerfTarget, Watch, why_refused};
use pmuscope_events::{Encoding, Event, Host, Plan, Problem, Unresolved, resolve};

/// Which modes the events that have no modifier count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Modes {
    /// Both modes, or user mode alone where the kernel's is not permitted. This is what perf does.
    Permitted,
    /// Both modes, or nothing if the kernel's is not permitted.
    Both,
    User,
    Kernel,
}

/// The encodings of each of a plan's events.
///
/// From outside, the clock is the time for which the subject has run. A CPU's idle time is taken out of that later.
pub(crate) fn of_plan(host: &Host, plan: &Plan, is_of_cpus: bool) -> Vec<Vec<Encoding>> {
    let clock = resolve(host, if is_of_cpus { "cpu-clock" } else { "task-clock" }).map_err(Unresolved::into_problem);
    let events = plan.events.values().map(|event| if matches!(event, Ok(Event::Ticks)) { &clock } else { event });
    events.map(|event| event.iter().flat_map(Event::encodings).cloned().collect()).collect()
}

/// Sets the modes of the events that leave them open, and returns those modes. `None` if there is no such event.
pub(crate) fn set_modes(
    host: &Host,
    plan: &Plan,
    encodings: &mut [Vec<Encoding>],
    mut modes: Modes,
    notes: &mut Vec<Problem>,
) -> Option<Modes> {
    let is_free = |encoding: &Encoding| encoding.takes_modes() && !encoding.is_kernels_clock();
    let is_fixed = |encoding: &Encoding| !encoding.has_modifier && !is_free(encoding);
    let fixed = plan.events.iter().filter(|(_, event)| event.iter().flat_map(Event::encodings).any(is_fixed));
    let fixed = Vec::from_iter(fixed.map(|(key, _)| key.as_str())).join(", ");
    if matches!(modes, Modes::User | Modes::Kernel) && !fixed.is_empty() {
        notes.push(Problem::new(format!("these count in every mode all the same: {fixed}")));
    }
    if !encodings.iter().flatten().any(is_free) {
        return None;
    }
    if modes == Modes::Permitted
        && let Some(why) = kernel_refusal(host)
    {
        notes.push(why.context("only user mode is counted"));
        modes = Modes::User;
    }
    for encoding in encodings.iter_mut().flatten().filter(|encoding| is_free(encoding)) {
        (encoding.user, encoding.kernel) = (modes != Modes::Kernel, modes != Modes::User);
    }
    Some(modes)
}

/// Why user mode can be counted and kernel mode cannot, if that is so.
fn kernel_refusal(host: &Host) -> Option<Problem> {
    let open = |kernel| Watch::open(PerfTarget::Command, vec![(0, &Encoding::dummy(kernel))]);
    match (open(true), open(false)) {
        (Err(errno), Ok(_)) => Some(why_refused(host, &Encoding::dummy(true), Some(PerfTarget::Command), errno)),
        _ => None,
    }
}
