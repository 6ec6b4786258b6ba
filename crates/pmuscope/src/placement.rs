//! Keeping the control thread off the workers' CPUs, and off those that are isolated for workers.

use std::collections::BTreeSet;

use pmuscope_counter::{RiskyCall, affinity_of, set_affinity};
use pmuscope_events::{Host, Problem};
use rustix::process::getpid;
use rustix::thread::{Pid, sched_getaffinity, sched_setaffinity};

type Cpus = BTreeSet<usize>;

/// The control thread, and where it may run.
#[derive(Debug)]
pub(crate) struct Placement {
    tid: Pid,
    /// The process's CPUs. A worker that may use them all has not been given any.
    process: Cpus,
    allowed: Cpus,
}

impl Placement {
    /// Places a thread that the caller has started. A problem is returned if the kernel refuses the `chosen` CPUs.
    pub(crate) fn new(host: &Host, tid: Pid, chosen: Option<&[usize]>) -> (Self, Option<Problem>) {
        // Either the caller or the main thread may have pinned itself by now.
        let process: Cpus = &affinity(None) | &affinity(Some(getpid()));
        let mut placement = Self { tid, allowed: process.clone(), process };
        let Some(chosen) = chosen else {
            placement.leave_isolated_cpus(host);
            return (placement, None);
        };
        let chosen: Cpus = chosen.iter().copied().collect();
        if !set_affinity(Some(tid), chosen.iter().copied()) {
            let reason = format!("--control-cpus {} is ignored: the process may use none of them", list(&chosen));
            return (
                placement,
                Some(Problem::new(reason).fix("choose CPUs that are online, and in the process's cpuset")),
            );
        }
        placement.allowed = affinity(Some(tid));
        (placement, None)
    }

    /// A process that has only isolated CPUs may still be permitted the others, as under `taskset`.
    fn leave_isolated_cpus(&mut self, host: &Host) {
        let isolated = Cpus::from_iter(host.isolated_cpus());
        if !self.allowed.is_subset(&isolated) {
            self.allowed = &self.allowed - &isolated;
        } else if set_affinity(Some(self.tid), &Cpus::from_iter(host.cpus_that_are("online")) - &isolated) {
            self.allowed = affinity(Some(self.tid));
        }
    }

    /// Whether a worker has been given CPUs, which the control thread is then to avoid.
    pub(crate) fn is_pinned(&self, worker: Pid) -> bool {
        self.are_a_workers_own(&affinity_of(Some(worker)))
    }

    /// `cpus` is in ascending order.
    fn are_a_workers_own(&self, cpus: &[usize]) -> bool {
        cpus.len() == 1 || self.process.iter().any(|cpu| cpus.binary_search(cpu).is_err())
    }

    /// Moves the thread away from these workers. Returns its CPUs, and a problem if it shares them with a worker.
    pub(crate) fn avoid(&self, workers: impl Iterator<Item = Pid>) -> (String, Option<Problem>) {
        let pinned = workers.map(|tid| affinity_of(Some(tid))).filter(|cpus| self.are_a_workers_own(cpus));
        let free = &self.allowed - &pinned.flatten().collect();
        // Better to disturb one worker than each in turn.
        let cpus = if free.is_empty() { self.allowed.first().copied().into_iter().collect() } else { free.clone() };
        if cpus != affinity(Some(self.tid)) {
            set_affinity(Some(self.tid), cpus);
        }
        let cpus = list(&affinity(Some(self.tid)));
        if !free.is_empty() {
            return (cpus, None);
        }
        let problem = Problem::new(format!(
            "every CPU that the control thread may use has a worker, so it shares CPU {cpus}, and telemetry and \
             steering preempt the worker there"
        ));
        let fix = "name another with --control-cpus, or use `show`, `top` and `export`, which do not wake it";
        (cpus, Some(problem.fix(fix)))
    }
}

/// Moves a thread to the CPUs of the caller, which is about to wait for it. A real-time worker might never let it run.
/// This allocates nothing.
pub(crate) fn summon(tid: Pid) {
    let _ = RiskyCall::SetAffinity.check().and_then(|()| sched_setaffinity(Some(tid), &sched_getaffinity(None)?));
}

/// The CPU that a thread is on: the only one that it may use, or else the one that it last ran on.
pub(crate) fn cpu_of(tid: Pid, last: impl FnOnce() -> Option<usize>) -> usize {
    let cpus = affinity(Some(tid));
    if cpus.len() != 1
        && let Some(cpu) = last()
    {
        return cpu;
    }
    cpus.first().copied().unwrap_or(0)
}

fn affinity(tid: Option<Pid>) -> Cpus {
    affinity_of(tid).into_iter().collect()
}

/// Writes CPUs as the kernel does: `0-3,8`.
fn list(cpus: &Cpus) -> String {
    pmuscope_events::cpu_list(&Vec::from_iter(cpus.iter().copied()))
}
