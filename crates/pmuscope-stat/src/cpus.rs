//! Which CPUs the kernel has, and moving the caller among them.
//!
//! A container's sysfs may list fewer, so the kernel is asked through perf_event_open.

use std::collections::HashMap;
use std::fs;

use pmuscope_counter::{PerfTarget, Watch, affinity_of, set_affinity};
use pmuscope_events::{Encoding, Host, MAX_CPUS};
use rustix::io::Errno;
use rustix::thread::sched_getcpu;

use crate::ring;

/// Tells online CPUs from offline ones. Asking about a CPU that is online may interrupt it.
#[derive(Debug, Default)]
pub(crate) struct Hotplug {
    /// The CPUs that sysfs calls online, for where the kernel refuses to say.
    pub(crate) listed: Vec<usize>,
    /// The softirqs that each CPU had handled before any was found to be offline.
    softirqs: HashMap<usize, u64>,
    /// The CPUs that should be counted, and were offline at the start.
    pub(crate) offline: Vec<usize>,
}

impl Hotplug {
    pub(crate) fn new(host: &Host) -> Self {
        let mut listed = host.cpus_that_are("online");
        if listed.is_empty() {
            listed = Host::live().cpus_that_are("online");
        }
        Self { listed, softirqs: softirqs(), offline: Vec::new() }
    }

    pub(crate) fn is_online(&self, cpu: usize) -> bool {
        match Watch::open(PerfTarget::Cpu(cpu), vec![(0, &Encoding::dummy(false))]) {
            Ok(_) => true,
            Err(Errno::NODEV | Errno::INVAL) => false,
            _ => self.listed.contains(&cpu),
        }
    }

    /// Which of the CPUs that were offline have been online since, even if they are offline again.
    pub(crate) fn have_come_online(&self) -> Vec<usize> {
        if self.offline.is_empty() {
            return Vec::new();
        }
        let now = softirqs();
        let has_run = |cpu: usize| matches!((self.softirqs.get(&cpu), now.get(&cpu)), (Some(a), Some(b)) if a != b);
        self.offline.iter().copied().filter(|cpu| has_run(*cpu) || self.is_online(*cpu)).collect()
    }
}

/// Every CPU that is online or could come online.
pub(crate) fn possible() -> Vec<usize> {
    let known: Vec<usize> = (0..MAX_CPUS).take_while(|cpu| ring::is_possible(*cpu)).collect();
    if known.is_empty() { Host::live().cpus_that_are("online") } else { known }
}

/// The possible CPUs without the empty slots, of which a virtual machine may have hundreds.
pub(crate) fn that_can_run_tasks() -> Vec<usize> {
    let host = Host::live();
    let (offline, present) = (host.cpus_that_are("offline"), host.cpus_that_are("present"));
    let mut cpus = possible();
    cpus.retain(|cpu| present.contains(cpu) || !offline.contains(cpu));
    cpus
}

/// Runs a trial on the core type that `instance` names, if any, as a trial of another type's events says nothing.
/// It goes to no isolated CPU, and the caller's affinity is restored afterwards.
pub(crate) fn on_core_type<T>(host: &Host, instance: &str, trial: impl FnOnce() -> T) -> T {
    let elsewhere = host.core_pmus().find(|pmu| pmu.name == instance && !pmu.covers(sched_getcpu()));
    let Some(pmu) = elsewhere else { return trial() };
    let (before, isolated) = (affinity_of(None), host.isolated_cpus());
    set_affinity(None, pmu.cpus().filter(|cpu| !isolated.contains(cpu)));
    let outcome = trial();
    set_affinity(None, before);
    outcome
}

/// The softirqs that each CPU has handled. Unlike /proc/stat and /proc/interrupts, this file has offline CPUs too.
fn softirqs() -> HashMap<usize, u64> {
    softirqs_in(&fs::read_to_string("/proc/softirqs").unwrap_or_default())
}

/// Each CPU's total, from the text of /proc/softirqs.
pub fn softirqs_in(text: &str) -> HashMap<usize, u64> {
    let mut lines = text.lines();
    let titles = lines.next().unwrap_or_default().split_whitespace();
    let cpus: Vec<usize> = titles.filter_map(|title| title.strip_prefix("CPU")?.parse().ok()).collect();
    let mut totals = HashMap::new();
    for line in lines {
        for (cpu, count) in cpus.iter().zip(line.split_whitespace().skip(1)) {
            let total: &mut u64 = totals.entry(*cpu).or_default();
            *total = total.wrapping_add(count.parse().unwrap_or(0));
        }
    }
    totals
}
