//! What else runs on the workers' CPUs, or on their cores.

use std::collections::BTreeSet;
use std::fs;

use itertools::Itertools;
use pmuscope_events::{Host, cpu_list, cpus_in};
use pmuscope_qualify::{Check, Outcome};

use super::activity::{Activity, numbered};
use super::{all_well, finding, without, write_command};

/// How many threads or interrupts a finding names.
const NAMED: usize = 6;
/// A sibling that works for more than this share of the time takes a noticeable part of the core.
const BUSY_SIBLING: f64 = 0.1;
const NO_OTHER_CPU: &str = "leave at least one CPU without a worker, for everything else";

pub(super) fn pinning(activity: &Activity) -> Check {
    const NAME: &str = "pinning";
    let (mut names, mut cpus) = (Vec::new(), BTreeSet::new());
    for (tid, allowed) in &activity.workers {
        if allowed.len() > 1
            && let Some(task) = activity.tasks.get(tid)
        {
            names.push(format!("{} (tid {tid})", task.name));
            cpus.insert(task.cpu);
        }
    }
    if names.is_empty() {
        return all_well(NAME, &activity.cpus, "each worker is pinned to one CPU");
    }
    let found = format!("these workers last ran there, and may be moved: {}", listed(&names));
    finding(NAME, &Vec::from_iter(cpus), found).fix("give each a CPU of its own, as with `taskset -pc CPU TID`")
}

pub(super) fn interrupts(host: &Host, cpus: &[usize]) -> Check {
    const NAME: &str = "IRQ affinity";
    let irqs = numbered(&host.root().join("proc/irq"));
    if irqs.is_empty() {
        return Check::new(NAME, Outcome::Skipped, "/proc/irq shows no interrupt");
    }
    let (mut names, mut files, mut hit) = (Vec::new(), Vec::new(), BTreeSet::new());
    for irq in irqs {
        let allowed = format!("proc/irq/{irq}/smp_affinity_list");
        // An interrupt that cannot be moved, such as a CPU's own timer or NVMe queue, comes only for that CPU's own work.
        if host.root().join(&allowed).metadata().is_ok_and(|file| file.permissions().readonly()) {
            continue;
        }
        // The effective list is empty, or missing, where the interrupt controller does not report it.
        let mut targets = cpus_in(&host.file(&format!("proc/irq/{irq}/effective_affinity_list")).unwrap_or_default());
        if targets.is_empty() {
            targets = cpus_in(&host.file(&allowed).unwrap_or_default());
        }
        targets.retain(|cpu| cpus.contains(cpu));
        if !targets.is_empty()
            && let Some(handler) = handler_of(host, irq)
        {
            names.push(format!("{irq} ({handler})"));
            files.push(allowed);
            hit.extend(targets);
        }
    }
    if names.is_empty() {
        return all_well(NAME, cpus, "no device's interrupt is sent there");
    }
    let check = finding(NAME, &Vec::from_iter(hit), format!("these interrupts are sent there: {}", listed(&names)));
    let Some(others) = other_cpus(host, cpus) else { return check.fix(NO_OTHER_CPU) };
    let fix = format!(
        "boot with irqaffinity={others} isolcpus=managed_irq,domain,{0}, and set IRQBALANCE_BANNED_CPULIST={0} for \
         irqbalance; or move them now",
        cpu_list(cpus)
    );
    check.fix(fix).command(write_command(&others, &files))
}

pub(super) fn threads(host: &Host, activity: &Activity) -> Check {
    const NAME: &str = "other threads";
    let (mut names, mut tids, mut movable, mut hit) = (Vec::new(), Vec::new(), Vec::new(), BTreeSet::new());
    for (tid, task) in &activity.tasks {
        if !task.is_active || !activity.cpus.contains(&task.cpu) {
            continue;
        }
        // Of the workers on one CPU, the first is taken to own it.
        let is_there = |worker: &&u32| activity.tasks.get(worker).is_some_and(|worker| worker.cpu == task.cpu);
        if activity.workers.keys().find(is_there) == Some(tid) {
            continue;
        }
        names.push(format!("{} (tid {tid})", task.name));
        tids.push(*tid);
        hit.insert(task.cpu);
        if !task.is_kernel_thread && !activity.workers.contains_key(tid) {
            movable.push(tid);
        }
    }
    if names.is_empty() {
        if !activity.tasks.values().any(|task| task.is_kernel_thread) {
            let check = Check::new(NAME, Outcome::Skipped, "/proc shows only some of the host's threads");
            return check.fix("run doctor as root, in the host's pid namespace");
        }
        return all_well(NAME, &activity.cpus, "no other thread ran there");
    }
    let check =
        finding(NAME, &Vec::from_iter(hit), format!("these ran there too: {}", listed(&names))).figure("tids", tids);
    let Some(others) = other_cpus(host, &activity.cpus) else { return check.fix(NO_OTHER_CPU) };
    let check = check.fix(format!("isolate the CPUs, give each one worker, and keep other threads on {others}"));
    if movable.is_empty() {
        return check;
    }
    check.command(format!("for tid in {}; do sudo taskset -pc {others} $tid; done", movable.iter().join(" ")))
}

pub(super) fn siblings(host: &Host, activity: &Activity) -> Check {
    const NAME: &str = "SMT siblings";
    let (mut busy, mut hit) = (Vec::new(), BTreeSet::new());
    for &cpu in &activity.cpus {
        let Some(core) = host.siblings_of(cpu) else {
            return Check::new(NAME, Outcome::Skipped, format!("sysfs does not say which core CPU {cpu} is on"));
        };
        for sibling in without(&core, &[cpu]) {
            let Some(&share) = activity.busy.get(&sibling) else {
                return Check::new(NAME, Outcome::Skipped, format!("/proc/stat has no times for CPU {sibling}"));
            };
            if share > BUSY_SIBLING {
                busy.push(format!("CPU {sibling} ({:.0}% busy)", 100.0 * share));
                hit.insert(cpu);
            }
        }
    }
    if busy.is_empty() {
        return all_well(NAME, &activity.cpus, "no busy CPU is on the same core");
    }
    finding(NAME, &Vec::from_iter(hit), format!("on the same core as {}", listed(&busy)))
        .fix("give each worker a core of its own, and isolate the core's other CPU too, or boot with nosmt")
}

/// The list of the CPUs that have no worker and are not isolated, if there are any.
fn other_cpus(host: &Host, cpus: &[usize]) -> Option<String> {
    let others = without(&without(&host.cpus_that_are("online"), cpus), &host.isolated_cpus());
    if others.is_empty() { None } else { Some(cpu_list(&others)) }
}

/// An interrupt that is in use has a directory for each of its handlers.
fn handler_of(host: &Host, irq: u32) -> Option<String> {
    let entries = fs::read_dir(host.root().join(format!("proc/irq/{irq}"))).ok()?.flatten();
    entries.filter(|entry| entry.path().is_dir()).map(|entry| entry.file_name().to_string_lossy().into_owned()).min()
}

fn listed(names: &[String]) -> String {
    let first = names.iter().take(NAMED).join(", ");
    if names.len() > NAMED { format!("{first} and {} more", names.len() - NAMED) } else { first }
}
