//! Finding out what the calling thread's PMU can do, by trying it.

use pmuscope_events::{Encoding, Host, resolve};

use crate::arch;
use crate::fit::try_out;
use crate::outside::{Subject, Watch};
use crate::target::Target;
use crate::turns::keep_in_use;

/// The most that any PMU has: Arm's 31.
const MOST: usize = 31;

/// The general-purpose counters of the CPU that the caller is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Census {
    /// How many the kernel would give a group, if nothing else held any.
    pub all: usize,
    /// How many it gives one now.
    pub free: usize,
}

impl Census {
    /// `None` if no hardware event opens.
    pub fn take(host: &Host) -> Option<Self> {
        // Intel has a fixed counter for instructions, and none for branch misses, which an Arm core may lack.
        ["branch-misses", "instructions"].into_iter().find_map(|name| {
            let event = resolve(host, name).ok()?;
            let encoding: &Encoding = event.on_cpu(host, rustix::thread::sched_getcpu())?.ok()?;
            let _in_use = keep_in_use([encoding].into_iter());
            let so_many = |count| vec![(0, encoding); count];
            // Arm's driver leaves a disabled leader out of its check, unless an exec is to enable it.
            let all = (1..=MOST).take_while(|count| Watch::open(Subject::Command, so_many(*count)).is_ok()).count();
            let free = (1..=all).take_while(|count| try_out(Target::CALLER, so_many(*count)).is_ok()).count();
            (all > 0).then_some(Self { all, free })
        })
    }
}

/// Runs a loop of about so many instructions, and returns exactly how many. `None` where no such loop is written.
#[inline(always)]
pub fn known_loop(instructions: u64) -> Option<u64> {
    let rounds = instructions / 2 + 1;
    arch::count_down(rounds).then_some(2 * rounds)
}
