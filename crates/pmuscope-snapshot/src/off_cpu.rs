//! Time off the CPU by the kernel's own accounts, and the estimate for a worker that could not measure it.
//!
//! A worker that may not open a perf event has no sign of a context switch, so its `ticks` include the time for which
//! it was switched out. The kernel knows how much that was in all, but not in which nodes.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use pmuscope_events::Problem;

use crate::count::Count;
use crate::formulas::Formulas;
use crate::row::{Counts, Row};
use crate::usage::Usage;
use crate::value::Value;

/// Why a time is absent or estimated for a worker that has no sign of its context switches.
pub static UNMEASURED: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the thread was switched out, and could not measure when")
        .fix("let the application call perf_event_open; `pmuscope doctor` says how")
        .into()
});

/// The share of a thread's time from which on its time off the CPU matters.
const MATTERS: f64 = 0.01;
/// How far /proc's CPU time of a running thread is taken to lag: one tick of the scheduler at the lowest rate.
const LAG_SECONDS: f64 = 0.01;
/// The kernel's accounts and the worker's start a moment apart, so a smaller difference between them is no sleep.
const SHORTEST_LAST_SLEEP_SECONDS: f64 = 0.001;

/// How a thread's time divides, by the kernel's accounts. The times are in ticks.
#[derive(Clone, Copy, Debug)]
pub struct KernelTime {
    pub on_cpu: u64,
    pub off_cpu: u64,
    pub switches: u64,
    /// How many of the switches were preemptions.
    pub preemptions: u64,
}

/// The corrections for the rows of a thread that could not measure its time off the CPU.
#[derive(Debug)]
pub struct OffCpuEstimate {
    /// The kernel's accounts, unless /proc does not show the thread.
    kernel: Option<KernelTime>,
    /// For each node, the share of its ticks that it spent on the CPU: in its work, and in its idle polls.
    on_cpu_shares: HashMap<String, [f64; 2]>,
}

impl KernelTime {
    /// Divides the time in which a thread had its probe, given what the kernel has counted meanwhile.
    pub fn new(usage: Usage, may_lag: bool, ticks_per_second: f64) -> Self {
        let to_ticks = |nanoseconds: u64| (nanoseconds as f64 * ticks_per_second / 1e9) as u64;
        let [switches, preemptions, ..] = usage.counts;
        let off_cpu = if switches == 0 {
            0
        } else if switches == preemptions && usage.waited_nanoseconds > 0 {
            // A thread that never sleeps is off the CPU only while it waits for one, and that figure does not lag.
            to_ticks(usage.waited_nanoseconds).min(usage.ticks)
        } else {
            let lag = if may_lag { (LAG_SECONDS * ticks_per_second) as u64 } else { 0 };
            usage.ticks.saturating_sub(to_ticks(usage.cpu_nanoseconds)).saturating_sub(lag)
        };
        Self { on_cpu: usage.ticks - off_cpu, off_cpu, switches, preemptions }
    }

    /// The time off the CPU beyond what the worker has read from its CPU clock. A worker measures a sleep when it wakes,
    /// so only the kernel knows of a sleep that is under way, or that the last lap was followed by.
    pub fn last_sleep(self, by_cpu_clock: u64, ticks_per_second: f64) -> u64 {
        let ticks = self.off_cpu.saturating_sub(by_cpu_clock);
        if ticks as f64 > SHORTEST_LAST_SLEEP_SECONDS * ticks_per_second { ticks } else { 0 }
    }
}

impl OffCpuEstimate {
    /// Decides where among a thread's rows its time off the CPU lies. `rows` is called only if that time matters.
    ///
    /// A preemption is as likely at one moment as at another, so preemptions are taken from all rows in proportion. A
    /// sleep is taken from the row with the most time, as a sleep is what makes a row long.
    pub fn new(kernel: Option<KernelTime>, clock: &str, rows: impl FnOnce() -> Vec<Row>) -> Self {
        let mut estimate = Self { kernel, on_cpu_shares: HashMap::new() };
        let Some(kernel) = kernel else { return estimate };
        if !estimate.matters() {
            return estimate;
        }

        // A part is the work or the empty polls of one node: its ticks, the node, and 0 for work or 1 for polls.
        let (rows, mut parts, mut elapsed) = (rows(), Vec::new(), 0.0);
        for row in &rows {
            for (which, counts) in row.all_counts().enumerate() {
                let ticks = counts.event(clock).unwrap_or(0) as f64;
                elapsed += ticks + counts.probe_cost(clock);
                if ticks > 0.0 {
                    parts.push((ticks, row.node(), which));
                }
            }
        }
        // A sleep before the first `begin`, or one that is under way, is in no row.
        let in_rows = (elapsed - kernel.on_cpu as f64).clamp(0.0, kernel.off_cpu as f64);
        let preempted = in_rows * (kernel.preemptions as f64 / kernel.switches.max(1) as f64).min(1.0);
        let mut asleep = in_rows - preempted;

        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (ticks, node, which) in parts {
            let not_preempted = ticks * (1.0 - preempted / elapsed);
            let slept = asleep.min(not_preempted);
            asleep -= slept;
            estimate.on_cpu_shares.entry(node.to_owned()).or_insert([1.0; 2])[which] = (not_preempted - slept) / ticks;
        }
        estimate
    }

    /// Whether the thread's times are estimates: it was switched out for a share that matters, or may have been.
    pub fn matters(&self) -> bool {
        self.kernel.is_none_or(|time| time.off_cpu as f64 > MATTERS * (time.on_cpu as f64 + time.off_cpu as f64))
    }

    /// Takes a node's estimated time off the CPU out of its ticks and its metrics.
    pub fn correct_node(&self, row: &mut Row, clock: &str, formulas: &Formulas) {
        let shares = self.on_cpu_shares.get(row.node()).copied().unwrap_or([1.0; 2]);
        for (counts, share) in row.all_counts_mut().zip(shares) {
            counts.off_cpu = Some(self.correct_clock(counts, clock, share));
        }
        if self.matters() {
            // The groups still have the sleep in them, so the metrics come from the corrected events.
            let Counts { calls, packets, ref events, .. } = row.counts;
            row.metrics = formulas.metrics(row.subject.instance(), |_, metric| {
                metric.evaluate(calls, packets, |_, place| events.values()[place.event].map(Count::float))
            });
        }
    }

    /// Gives the thread's own row the kernel's figures.
    pub fn correct_thread(&self, row: &mut Row) {
        row.on_cpu = self.kernel.map(|kernel| kernel.on_cpu);
        row.counts.off_cpu = Some(match self.kernel {
            None => Value::absent(&UNMEASURED),
            Some(KernelTime { switches: 0, .. }) => Value::Exact(0),
            Some(kernel) => Value::Estimated { value: kernel.off_cpu, coverage: 1.0, time_coverage: None },
        });
        if self.matters() {
            row.busy = Some(Value::absent(&UNMEASURED));
        }
    }

    /// Keeps this share of the clock's count, and returns the rest as the time off the CPU.
    fn correct_clock(&self, counts: &mut Counts, clock: &str, on_cpu_share: f64) -> Value<u64> {
        if !self.matters() {
            let never_switched = self.kernel.is_some_and(|kernel| kernel.switches == 0);
            return if never_switched { Value::Exact(0) } else { Value::absent(&UNMEASURED) };
        }
        let Some(value) = counts.events.get_mut(clock) else { return Value::absent(&UNMEASURED) };
        let (Some(ticks), Some(coverage)) = (value.get(), value.coverage()) else { return value.map(Count::whole) };
        let on_cpu = (ticks.float() * on_cpu_share) as u64;
        *value = Value::Estimated { value: Count::Whole(on_cpu), coverage, time_coverage: None };
        let off_cpu = ticks.whole().saturating_sub(on_cpu);
        if self.kernel.is_some() { value.map(|_| off_cpu) } else { Value::absent(&UNMEASURED) }
    }
}

impl Row {
    /// Whether the row is of a worker that could not measure its time off the CPU, and that time matters. The `ticks` of
    /// its nodes are then estimates, and the raw totals behind them include that time.
    pub fn has_estimated_time(&self) -> bool {
        self.busy.as_ref().and_then(Value::problem) == Some(&UNMEASURED)
    }
}
