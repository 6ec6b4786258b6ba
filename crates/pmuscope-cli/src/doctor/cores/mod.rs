//! Checking the CPUs of running sessions for what makes a burst slow.
//!
//! `activity` watches the host for a moment, `neighbours` says what else runs on those CPUs, and `tuning` how the kernel
//! has set them up. All of them only read sysfs and /proc.

mod activity;
mod neighbours;
#[cfg(test)]
mod tests;
mod tuning;

use std::time::Duration;

use pmuscope_analysis::App;
use pmuscope_events::{Host, cpu_list};
use pmuscope_qualify::{Check, Outcome};
use pmuscope_segment::segment_dir;

use self::activity::Activity;
pub use self::activity::WorkerId;

const WATCH: Duration = Duration::from_millis(250);

pub(super) fn of_running_sessions(host: &Host) -> Vec<Check> {
    let (mut workers, mut checks) = (Vec::new(), Vec::new());
    for app in App::all(&segment_dir()).into_iter().flatten().flatten() {
        if app.state().has_ended() {
            continue;
        }
        let skipped = |why: &str| Check::new("cores", Outcome::Skipped, format!("{}: {why}", app.description.app));
        match (app.pid_here(), app.snapshot()) {
            (Some(pid), Ok(snapshot)) => {
                workers.extend(snapshot.threads.iter().map(|thread| WorkerId { pid, own_tid: thread.tid }));
            }
            (None, _) => checks.push(skipped("/proc does not show it").fix("run doctor in the host's pid namespace")),
            (_, Err(problem)) => checks.push(skipped(&problem.one_line())),
        }
    }
    checks.extend(check_cores(host, &workers, || std::thread::sleep(WATCH)));
    checks
}

/// Checks the CPUs of some workers. The host is looked at before and after `wait`.
pub fn check_cores(host: &Host, workers: &[WorkerId], wait: impl FnOnce()) -> Vec<Check> {
    let Some(activity) = Activity::watch(host, workers, wait) else {
        let check = Check::new("cores", Outcome::Skipped, "no session has a worker running");
        return vec![check.fix("run doctor while the application does, to check its CPUs for what causes spikes")];
    };
    vec![
        neighbours::pinning(&activity),
        tuning::isolation(host, &activity.cpus),
        tuning::tick(host, &activity.cpus),
        tuning::rcu_callbacks(host, &activity),
        neighbours::interrupts(host, &activity.cpus),
        neighbours::threads(host, &activity),
        neighbours::siblings(host, &activity),
        tuning::governor(host, &activity.cpus),
        tuning::idle_states(host, &activity.cpus),
    ]
}

/// A check that has found something amiss on some CPUs.
fn finding(name: &'static str, cpus: &[usize], what: impl std::fmt::Display) -> Check {
    Check::new(name, Outcome::Limited, format!("{}: {what}", titled(cpus))).figure("cpus", cpus)
}

fn all_well(name: &'static str, cpus: &[usize], what: &str) -> Check {
    Check::new(name, Outcome::Ok, format!("{}: {what}", titled(cpus)))
}

fn titled(cpus: &[usize]) -> String {
    format!("{} {}", if cpus.len() == 1 { "CPU" } else { "CPUs" }, cpu_list(cpus))
}

/// Those of `cpus` that are not among the `others`.
fn without(cpus: &[usize], others: &[usize]) -> Vec<usize> {
    cpus.iter().copied().filter(|cpu| !others.contains(cpu)).collect()
}

/// The path of one of a CPU's files, under the host's root.
fn cpu_file(cpu: usize, file: &str) -> String {
    format!("sys/devices/system/cpu/cpu{cpu}/{file}")
}

/// A command that writes a value to files under the host's root.
fn write_command(value: &str, files: &[String]) -> String {
    format!("echo {value} | sudo tee /{}", files.join(" /"))
}
