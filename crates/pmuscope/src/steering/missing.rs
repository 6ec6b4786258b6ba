//! The threads whose work is in no row: those that were refused a probe, and those that used another thread's.

use std::collections::HashMap;

use indexmap::IndexSet;
use pmuscope_events::Problem;
use rustix::thread::Pid;

/// From this many on, the threads that have ended are counted and forgotten.
const PRUNE_FROM: usize = 1024;

/// The threads that are missing from an epoch.
#[derive(Debug, Default)]
pub(super) struct Missing {
    /// Each thread that may still be alive, with its reason's position in `reasons`.
    threads: HashMap<Pid, usize>,
    /// How many others are missing, which have ended.
    earlier: u32,
    /// Each cause once. There are only a few, as none names a thread.
    reasons: IndexSet<Problem>,
}

impl Missing {
    /// Adds a thread, and says whether it is new.
    pub(super) fn add(&mut self, tid: Pid, why: &Problem) -> bool {
        if self.threads.len() >= PRUNE_FROM && self.threads.len().is_power_of_two() {
            let before = self.threads.len();
            self.threads.retain(|tid, _| is_alive(*tid));
            self.earlier = self.earlier.saturating_add((before - self.threads.len()) as u32);
        }
        let (reason, _) = self.reasons.insert_full(why.clone());
        self.threads.insert(tid, reason).is_none()
    }

    /// Starts a new epoch, from which only the threads that are still alive are missing. The `running` ones have a probe,
    /// and are about to be given a block again.
    pub(super) fn next_epoch(&mut self, running: &[Pid]) {
        let last = std::mem::take(self);
        for (tid, reason) in last.threads {
            if is_alive(tid) && !running.contains(&tid) {
                self.add(tid, &last.reasons[reason]);
            }
        }
    }

    pub(super) fn count(&self) -> u32 {
        self.earlier.saturating_add(self.threads.len() as u32)
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = Problem> {
        self.reasons.iter().map(|why| why.clone().context("threads are missing"))
    }
}

/// Only a live thread of this process has a CPU clock that this process can read.
fn is_alive(tid: Pid) -> bool {
    pmuscope_counter::cpu_nanoseconds(tid.as_raw_nonzero().get().cast_unsigned()).is_some()
}
