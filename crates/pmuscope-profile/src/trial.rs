//! Trying an event before a profile: whether it counts, what a sample costs, and whether a worker has a counter left for it.

use std::time::{Duration, Instant};

use pmuscope_counter::{ticks, ticks_per_second};
use pmuscope_events::{Host, Problem};

use crate::event::{CPU_CLOCK, CYCLES, SampledEvent};
use crate::options::ProfileOptions;
use crate::ring::{LEAST_RING_PAGES, SampleRing, running_share};
use crate::task::LiveThread;

/// The command samples itself this often, and for at most this long.
const FREQUENCY: u64 = 1000;
const SAMPLES: usize = 15;
const LONGEST: Duration = Duration::from_millis(100);
/// How long an event is only counted.
const COUNTED: Duration = Duration::from_millis(5);

/// The event to sample on, and what one sample costs in nanoseconds. Unless an event is named, it is `cycles` if those count
/// here and in the `worker`.
pub(crate) fn choose_event(
    host: &Host,
    sampling: &ProfileOptions,
    worker: Option<&LiveThread>,
) -> Result<(SampledEvent, Option<f64>), Problem> {
    let named = |name: &str| SampledEvent::named(host, name, sampling.frequency, sampling.has_call_chains);
    let (mut event, mut cost) = (named(CPU_CLOCK)?, None);
    let cycle_rate = named(CYCLES).ok().and_then(|cycles| cycles_per_second(host, &cycles));
    if cycle_rate.is_some() {
        let mut cycles = named(CYCLES)?;
        cycles.steady_rate = cycle_rate;
        cost = sample_cost(host, &cycles);
        if cost.is_some() && !worker.is_some_and(|worker| is_crowded_out(host, &cycles, worker)) {
            event = cycles;
        }
    }
    let cost = cost.or_else(|| sample_cost(host, &event));
    if let Some(name) = &sampling.event {
        event = named(name)?;
        if event.is_cycles() {
            event.steady_rate = cycle_rate;
        }
    }
    Ok((event, cost))
}

/// The cycles in a second of this thread's spinning, or `None` if they do not count.
fn cycles_per_second(host: &Host, cycles: &SampledEvent) -> Option<f64> {
    let mut cycles = cycles.clone();
    // With this period there is no sample in so short a time.
    (cycles.frequency, cycles.steady_rate) = (1, Some(1e9));
    let (mut counter, _) = cycles.open(host, 0, rustix::thread::sched_getcpu(), false).ok()?;
    counter.enable().ok()?;
    let start = Instant::now();
    while start.elapsed() < COUNTED {}
    let reading = counter.read_full().ok()?;
    let rate = reading.count() as f64 / reading.time_running()?.as_secs_f64();
    rate.is_normal().then_some(rate)
}

/// What one sample costs, in nanoseconds, or `None` if there are none. Each shows as a gap in this thread's spinning.
fn sample_cost(host: &Host, event: &SampledEvent) -> Option<f64> {
    let mut event = event.clone();
    event.frequency = FREQUENCY;
    let (counter, _) = event.open(host, 0, rustix::thread::sched_getcpu(), false).ok()?;
    let mut ring = SampleRing::map(counter, LEAST_RING_PAGES).ok()?;
    ring.enable();
    let (start, mut gaps, mut last, mut gap_before) = (Instant::now(), Vec::new(), ticks(), 0);
    while gaps.len() < SAMPLES && start.elapsed() < LONGEST {
        let has_sample = ring.skip_record();
        let now = ticks();
        // The interrupt has come in this round or at the end of the last.
        let gap = now.saturating_sub(std::mem::replace(&mut last, now));
        if has_sample {
            gaps.push(gap.max(gap_before));
        }
        gap_before = gap;
    }
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).map(|gap| *gap as f64 * 1e9 / ticks_per_second())
}

/// Whether the event is kept off the PMU in a thread. A session's groups are pinned, and may take every counter.
fn is_crowded_out(host: &Host, event: &SampledEvent, task: &LiveThread) -> bool {
    let Ok((mut counter, _)) = event.clone().open(host, task.tid, task.cpu().unwrap_or(0), false) else { return false };
    let _ = counter.enable();
    std::thread::sleep(COUNTED);
    let _ = counter.disable();
    counter.read_full().is_ok_and(|reading| running_share(&reading) < 1.0)
}
