//! A thread's time in the kernel, where that may not be sampled. One function stands for it in the profile.

use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_analysis::{ProfileSum, Weight};
use pmuscope_snapshot::Snapshot;
use rustix::param::clock_ticks_per_second;

use crate::event::SampledEvent;
use crate::names::KERNEL;
use crate::task::CpuTime;
use crate::thread::{RowPart, SampledThread};

const FUNCTION: &str = "[kernel, not sampled]";
/// The kernel is left out if its time is no more than this share of the time that was sampled.
const NEGLIGIBLE: f64 = 0.01;
/// It takes so many of /proc's units in user mode to show the rate of an event.
const LEAST_USER_UNITS: u64 = 10;

/// How much of the event has fallen in the kernel without being sampled. It is 0 for an event that does not go with time.
pub(crate) fn estimate(thread: &SampledThread, event: &SampledEvent) -> f64 {
    let Some([first, last]) = thread.cpu_times else { return 0.0 };
    if event.why_no_kernel.is_none() || !event.is_time() {
        return 0.0;
    }
    let accounted =
        CpuTime { user: last.user.saturating_sub(first.user), kernel: last.kernel.saturating_sub(first.kernel) };
    let sampled = thread.sampled_count();
    let in_kernel = match thread.count_if_all_sampled() {
        Some(on_cpu) if event.is_clock() => by_missing_samples(on_cpu, sampled, event.frequency, accounted),
        _ => by_proc(sampled, if event.is_clock() { Some(1e9) } else { event.steady_rate }, accounted),
    };
    if in_kernel > NEGLIGIBLE * sampled { in_kernel } else { 0.0 }
}

/// The nanoseconds for which a clock's samples are missing. The clock's timer fires in the kernel too, which then drops the
/// sample. That gives a finer figure than /proc, whose unit of 10 ms can be much of a thread's time.
fn by_missing_samples(on_cpu: u64, sampled: f64, frequency: u64, accounted: CpuTime) -> f64 {
    let period = 1e9 / frequency as f64;
    let missing = ((on_cpu as f64 - sampled) / period).floor() * period;
    // Samples are also missing while a hypervisor has the CPU, so /proc sets a limit. It rounds down, and it divides the
    // time between the modes by where the scheduler's ticks fall. So the limit allows for one unit more, and for chance.
    let rounded_up = (accounted.kernel + 1) as f64;
    let most = rounded_up + 3.0 * rounded_up.sqrt();
    missing.min(most * 1e9 / clock_ticks_per_second() as f64)
}

/// The kernel's time in /proc, at the rate that the event has had in user mode. If that was too short to show a rate, the
/// event's `usual_rate` in a second stands in.
fn by_proc(sampled: f64, usual_rate: Option<f64>, accounted: CpuTime) -> f64 {
    match usual_rate {
        Some(rate) if accounted.user < LEAST_USER_UNITS => {
            rate * accounted.kernel as f64 / clock_ticks_per_second() as f64
        }
        _ if accounted.user > 0 => sampled * accounted.kernel as f64 / accounted.user as f64,
        _ => 0.0,
    }
}

/// Shares the kernel's count among the thread's nodes, by how much of each one's time its samples do not account for. If no
/// node lacks any, the count goes to the thread's `own_row`.
pub(crate) fn share_out(
    in_kernel: f64,
    thread: &SampledThread,
    own_row: Option<RowPart>,
    snapshot: &Snapshot,
    sums: &mut IndexMap<RowPart, ProfileSum>,
) {
    let mut ticks = IndexMap::new();
    for (position, row) in snapshot.rows.iter().enumerate() {
        if row.subject.node().is_some() && row.subject.thread().is_some_and(|own| own.tid == thread.task.own_tid) {
            for (counts, is_idle) in row.all_counts().zip([false, true]) {
                ticks.insert((position, is_idle), snapshot.ticks(counts).unwrap_or(0) as f64);
            }
        }
    }
    let all_ticks: f64 = ticks.values().sum();
    let whole_count = in_kernel + sums.values().map(|sum| sum.count() as f64).sum::<f64>();
    let mut shortfalls = Vec::new();
    for (part, ticks) in ticks {
        let shortfall = ticks / all_ticks * whole_count - sums.get(&part).map_or(0.0, |sum| sum.count() as f64);
        if shortfall > 0.0 {
            shortfalls.push((part, shortfall));
        }
    }
    if shortfalls.is_empty()
        && let Some(part) = own_row
    {
        shortfalls.push((part, 1.0));
    }
    let all_shortfalls: f64 = shortfalls.iter().map(|(_, shortfall)| shortfall).sum();
    let name: Arc<str> = FUNCTION.into();
    for (part, shortfall) in shortfalls {
        let weight = Weight { samples: 0, count: (in_kernel * shortfall / all_shortfalls) as u64 };
        let sum = sums.entry(part).or_default();
        sum.function(&name, &KERNEL.into()).all.add(weight);
        if sum.has_stacks() {
            sum.add_stack(vec![Arc::clone(&name)], weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel's milliseconds, given the thread's own, its samples at 1 kHz, and the hundredths of a second in /proc.
    fn milliseconds(on_cpu: f64, samples: u32, [user, kernel]: [u64; 2]) -> f64 {
        by_missing_samples((on_cpu * 1e6) as u64, f64::from(samples) * 1e6, 1000, CpuTime { user, kernel }) / 1e6
    }

    #[test]
    fn one_tick_in_proc_is_not_taken_for_a_third_of_a_short_run() {
        assert_eq!(milliseconds(32.4, 31, [2, 1]), 1.0);
        assert_eq!(milliseconds(31.9, 31, [2, 1]), 0.0);
        assert_eq!(milliseconds(32.4, 24, [3, 0]), 8.0);
    }

    #[test]
    fn a_low_count_in_proc_does_not_hide_the_kernels_time() {
        assert_eq!(milliseconds(2000.0, 1886, [194, 6]), 114.0);
    }

    #[test]
    fn little_of_a_hypervisors_time_is_taken_for_the_kernels() {
        assert!(milliseconds(1000.0, 700, [70, 0]) <= 40.0);
    }

    #[test]
    fn a_thread_that_has_hardly_left_the_kernel_has_its_cycles_at_the_usual_rate() {
        assert_eq!(by_proc(0.0, Some(3e9), CpuTime { user: 0, kernel: 50 }), 1.5e9);
        assert_eq!(by_proc(1e6, Some(3e9), CpuTime { user: 1, kernel: 50 }), 1.5e9);
        assert_eq!(by_proc(2e9, Some(3e9), CpuTime { user: 100, kernel: 50 }), 1e9);
    }
}
