//! Taking a CPU's idle time out of its `ticks`. The kernel's `cpu-clock` runs on while the CPU sleeps.

use std::collections::HashMap;
use std::fs::File;
use std::io;

use pmuscope_events::Problem;
use pmuscope_snapshot::Value;
use rustix::fs::{PROC_SUPER_MAGIC, fstatfs};
use rustix::param::clock_ticks_per_second;

/// The nanoseconds for which each online CPU has been idle. Interrupts and softirqs that wake a CPU are not idle time.
pub(crate) fn read() -> HashMap<usize, u64> {
    let Ok(file) = File::open("/proc/stat") else { return HashMap::new() };
    // lxcfs mounts a file of its own here, which numbers the CPUs anew and has the container's times.
    if !fstatfs(&file).is_ok_and(|filesystem| filesystem.f_type == PROC_SUPER_MAGIC) {
        return HashMap::new();
    }
    idle_times_in(&io::read_to_string(file).unwrap_or_default())
}

/// Each CPU's idle nanoseconds, from the text of /proc/stat.
pub fn idle_times_in(text: &str) -> HashMap<usize, u64> {
    let of_line = |line: &str| {
        let mut fields = line.split_whitespace();
        let cpu = fields.next()?.strip_prefix("cpu")?.parse().ok()?;
        let (idle, iowait) = (fields.nth(3)?.parse::<u64>().ok()?, fields.next()?.parse::<u64>().ok()?);
        Some((cpu, idle.checked_add(iowait)?.checked_mul(resolution())?))
    };
    text.lines().filter_map(of_line).collect()
}

/// The part of `elapsed`, the sum of some CPUs' `cpu-clock`, in which those CPUs were not idle. Threads have no idle times.
///
/// The result is an estimate, whose coverage is lower by the share that the rounding in /proc/stat can amount to.
pub(crate) fn busy_part(elapsed: Value<f64>, idle_times: &[Option<u64>]) -> Value<f64> {
    let (Some(total), Some(coverage), [_, ..]) = (elapsed.get(), elapsed.coverage(), idle_times) else {
        return elapsed;
    };
    let Some(idle) = idle_times.iter().copied().sum::<Option<u64>>() else {
        let problem =
            Problem::new("a CPU's idle time is unknown, as /proc/stat is missing or is a container's imitation");
        return Value::Absent(problem.fix("run pmuscope on the host, or count `cycles`").into());
    };
    let busy = total - idle as f64;
    // Each CPU's rounding is independent of the others'.
    let error = resolution() as f64 * (idle_times.len() as f64).sqrt();
    if busy < error {
        let problem = Problem::new("the CPU was busy for less than the 10 ms in which the kernel gives its idle time");
        return Value::Absent(problem.fix("measure for longer, or count `cycles`").into());
    }
    Value::Estimated { value: busy, coverage: coverage * busy / (busy + error), time_coverage: None }
}

/// The unit of /proc/stat, in nanoseconds.
fn resolution() -> u64 {
    1_000_000_000 / clock_ticks_per_second().max(1)
}
