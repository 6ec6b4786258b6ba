//! How many packets a second a thread could take, and how much of that it has. `docs/capacity-reference.md` gives
//! the reasons.

use std::cmp::Reverse;
use std::sync::Arc;

use pmuscope_events::Problem;

use crate::bursts::{Bursts, PacketSource, SizeClass, interpolate};
use crate::headroom::{Basis, Capacity, Headroom};
use crate::names::is_exit;
use crate::row::Counts;
use crate::sum::{MAY_WAIT, NO_CLOCK};
use crate::usage::Usage;
use crate::value::Value;

/// The fewest bursts, or calls of a loop that has none, that a capacity may rest on.
const MIN_BURSTS: u64 = 20;
/// A class that has fewer bursts than these may be one odd event, and does not lead a pool of classes.
const MIN_LARGEST_BURSTS: u64 = 5;
/// So many calls with packets and no class with enough bursts mean that the bursts do not show the sizes.
const MIN_UNTIMED_CALLS: u64 = 100;
/// A thread blocks if it has slept so often, and for this share of the time. Any other has only been paused.
const MIN_SLEEPS: u64 = 8;
const MIN_SHARE_ASLEEP: f64 = 0.05;
/// A thread shares its CPU if other tasks have had it for this share of the time.
const MIN_SHARE_PREEMPTED: f64 = 0.1;
/// One long sleep would pass for a few preemptions, so a thread that has also slept must have had so many.
const MIN_PREEMPTIONS: u64 = 8;
/// Packets are in flight while a snapshot is taken, so the lead may seem to miss this share of them.
const IN_FLIGHT: f64 = 0.05;
/// A loop is taken to ask each of its queues for at least so many packets.
const LEAST_ASKED: f64 = 32.0;

/// A rate that a thread has shown, and the size and the number of the bursts in which it did.
struct Throughput {
    packets_per_tick: f64,
    burst: f64,
    bursts: u64,
    basis: Basis,
}

impl Headroom {
    /// Judges a thread by its bursts and its own counts, which both cover so many seconds.
    pub fn new(bursts: Bursts, thread: &Counts, clock: Option<&str>, seconds: f64, ticks_per_second: f64) -> Self {
        let rate = bursts.packets() as f64 / seconds;
        let is_blocking = blocks(thread, seconds * ticks_per_second);
        let cpu_share = if is_blocking { None } else { cpu_share(&bursts, thread, clock) };
        let found = throughput(&bursts, thread, clock, is_blocking).and_then(|found| {
            // The thread has shown that it can take the rate that it has.
            let capacity = (found.packets_per_tick * ticks_per_second).max(rate);
            if capacity.is_finite() && capacity > 0.0 { Ok((capacity, found)) } else { Err(too_few_bursts()) }
        });
        match found {
            Ok((packets_per_second, found)) => {
                let capacity = Capacity {
                    packets_per_second: Some(packets_per_second),
                    burst: Some((found.burst.round() as u64).max(1)),
                    bursts: Some(found.bursts),
                    from: Some(found.basis),
                    cpu_share,
                    problem: None,
                };
                let load = Value::Estimated { value: rate / packets_per_second, coverage: 1.0, time_coverage: None };
                Self { bursts, capacity, load }
            }
            Err(problem) => {
                Self { bursts, load: Value::Absent(Arc::new(problem.clone())), capacity: Capacity::absent(problem) }
            }
        }
    }
}

fn throughput(bursts: &Bursts, thread: &Counts, clock: Option<&str>, is_blocking: bool) -> Result<Throughput, Problem> {
    if bursts.may_wait {
        return Err(Problem::clone(&MAY_WAIT));
    }
    if bursts.packets() == 0 {
        return Err(Problem::new("the thread has had no packets").fix("send it traffic"));
    }
    let calls = bursts.entry.iter().fold(0, |calls, source| source.calls.saturating_add(calls));
    let over = |ticks: Option<u64>, basis: Basis| {
        let ticks = ticks.ok_or_else(|| no_time(thread, clock))?;
        let packets = bursts.packets() as f64;
        Ok(Throughput { packets_per_tick: packets / ticks as f64, burst: packets / calls as f64, bursts: calls, basis })
    };
    if calls < MIN_BURSTS {
        return Err(too_few_bursts());
    }
    if is_blocking {
        return over(ticks_on_cpu(bursts, thread, clock), Basis::CpuTime);
    }
    if !show_sizes(bursts) {
        return over(bursts.busy_ticks, Basis::BusyTime);
    }
    match of_largest_bursts(bursts) {
        Some(found) => Ok(found),
        None if calls >= MIN_UNTIMED_CALLS => over(bursts.busy_ticks, Basis::BusyTime),
        None => Err(too_few_bursts()),
    }
}

fn too_few_bursts() -> Problem {
    Problem::new(format!("too few bursts: it takes {MIN_BURSTS} that have packets"))
        .fix("run for longer, or send more traffic")
}

/// Why a thread's time is not known.
fn no_time(thread: &Counts, clock: Option<&str>) -> Problem {
    let why = clock.and_then(|clock| thread.events.get(clock)?.problem());
    Problem::clone(why.unwrap_or(&NO_CLOCK))
}

fn blocks(thread: &Counts, elapsed: f64) -> bool {
    let [switches, preemptions, ..] = Usage::KEYS.map(|key| thread.event(key).unwrap_or(0));
    let sleeps = switches.saturating_sub(preemptions);
    // Every switch is taken to last as long as any other.
    let asleep = thread.off_cpu_ticks().map(|off_cpu| off_cpu as f64 * sleeps as f64 / switches as f64);
    sleeps >= MIN_SLEEPS && asleep.is_none_or(|asleep| asleep >= MIN_SHARE_ASLEEP * elapsed)
}

/// The share of the time that other tasks have left to a polling thread, if they have taken much. Such a thread always
/// wants its CPU, so more traffic would get it no more of that.
fn cpu_share(bursts: &Bursts, thread: &Counts, clock: Option<&str>) -> Option<f64> {
    let [switches, preemptions, ..] = Usage::KEYS.map(|key| thread.event(key).unwrap_or(0));
    if preemptions == 0 || preemptions < switches.min(MIN_PREEMPTIONS) {
        return None;
    }
    // The share is of the thread's own time, as it may have begun to poll late in the epoch.
    let running = ticks_on_cpu(bursts, thread, clock)? as f64 + bursts.idle_probe_ticks as f64;
    let preempted = thread.off_cpu_ticks()? as f64 * preemptions as f64 / switches.max(preemptions) as f64;
    let share = running / (running + preempted);
    if 1.0 - share >= MIN_SHARE_PREEMPTED { Some(share) } else { None }
}

fn ticks_on_cpu(bursts: &Bursts, thread: &Counts, clock: Option<&str>) -> Option<u64> {
    Some(thread.event(clock?)?.saturating_add(bursts.probe_ticks))
}

/// Whether the thread begins a burst for each poll and finishes with its packets there, and its lead sees all of them.
fn show_sizes(bursts: &Bursts) -> bool {
    let Some(lead) = &bursts.lead else { return false };
    // A node that sends may be flushing the packets of earlier bursts.
    let may_flush = is_exit(&lead.node) && !bursts.entry.contains(lead);
    bursts.count > 0
        && !may_flush
        && !bursts.are_partial
        && bursts.deferred_share < 1.0
        && bursts.entry.iter().all(|source| source.idle_calls <= bursts.count.saturating_mul(2))
        && lead.packets as f64 >= (1.0 - IN_FLIGHT) * bursts.packets() as f64
}

fn of_largest_bursts(bursts: &Bursts) -> Option<Throughput> {
    let most = largest_steady_size(bursts);
    let is_usable = |class: &&SizeClass| class.ticks > 0 && class.mean_size() <= most;
    let has_enough = |class: &&SizeClass| class.bursts >= MIN_BURSTS && is_usable(class);
    let mut known = Vec::from_iter(bursts.by_size.iter().filter(has_enough));
    // A stall can only lower what sudden bursts show, and smaller bursts what a pool shows. So each of those serves
    // wherever it is larger and shows more.
    let pools = [
        pool_of_largest(bursts.by_size.iter().filter(is_usable).collect()),
        pool_of_largest(bursts.with_packets().filter(is_usable).collect()),
    ];
    for other in bursts.sudden.iter().filter(has_enough).chain(pools.iter().flatten()) {
        let shows_more = |last: &&SizeClass| {
            other.mean_size() > last.mean_size() && other.packets_per_tick() > last.packets_per_tick()
        };
        if known.last().is_none_or(shows_more) {
            known.push(other);
        }
    }
    let largest = known.last().filter(|class| class.size > 0)?;
    let (mut packets, mut ticks) = (largest.mean_size(), largest.mean_ticks());
    if takes_queues_in_turn(bursts) {
        [packets, ticks] = round_of_queues(&bursts.entry, &known, packets)?;
    }
    // A lead that comes after a stage which copies packets has more than have entered.
    let entered = (bursts.packets() as f64 / bursts.lead.as_ref()?.packets as f64).min(1.0);
    let (burst, basis) = (entered * largest.mean_size(), Basis::LargestBursts);
    let per_packet = ticks / packets;
    let per_packet = per_packet + stalls_per_packet(bursts, per_packet) + deferred_per_packet(bursts)?;
    Some(Throughput { packets_per_tick: entered / per_packet, burst, bursts: largest.bursts, basis })
}

/// The sum of as many of the largest classes as it takes to have enough bursts.
fn pool_of_largest(mut classes: Vec<&SizeClass>) -> Option<SizeClass> {
    classes.sort_by_key(|class| Reverse(class.size));
    let mut pool = SizeClass::default();
    for class in classes.into_iter().skip_while(|class| class.bursts < MIN_LARGEST_BURSTS) {
        if class.size == 0 {
            break;
        }
        pool.add(class);
        pool.size = class.size;
        if pool.bursts >= MIN_BURSTS {
            return Some(pool);
        }
    }
    None
}

/// The largest size that bursts could keep up. A stall fills all the queues of a burst, and steady traffic only the busiest.
fn largest_steady_size(bursts: &Bursts) -> f64 {
    let queues = || bursts.entry.iter().map(|queue| queue.packets as f64).filter(|packets| *packets > 0.0);
    if queues().count() < 2 || takes_queues_in_turn(bursts) {
        return f64::INFINITY;
    }
    let largest = bursts.with_packets().map(SizeClass::mean_size).fold(0.0, f64::max);
    let asked = LEAST_ASKED.max(largest / queues().count() as f64);
    (1.0 + IN_FLIGHT) * asked * bursts.packets() as f64 / queues().fold(0.0, f64::max)
}

/// The ticks that stalls have taken beyond their packets' own, spread over all packets. A stall may be work that a rare
/// packet causes, so it counts. It may also be the hypervisor's, so it must not weigh on one rare size alone.
fn stalls_per_packet(bursts: &Bursts, ticks_per_packet: f64) -> f64 {
    let (ticks, packets) = (bursts.stalled.ticks as f64, bursts.stalled.packets as f64);
    (ticks - packets * ticks_per_packet).max(0.0) / (packets + bursts.timed().packets as f64)
}

/// The ticks of the work that the largest bursts lack, for each of the lead's packets, at what that costs now.
fn deferred_per_packet(bursts: &Bursts) -> Option<f64> {
    let work = match bursts.busy_ticks {
        Some(ticks) => ticks as f64 / bursts.lead.as_ref()?.packets as f64,
        None => {
            let all: f64 = bursts.by_size.iter().chain(&bursts.sudden).map(|class| class.ticks as f64).sum();
            all / bursts.timed().packets as f64
        }
    };
    Some(bursts.deferred_share * work)
}

/// Whether each of several queues is polled in a burst of its own.
fn takes_queues_in_turn(bursts: &Bursts) -> bool {
    let polls: f64 = bursts.entry.iter().map(|queue| queue.polls() as f64).sum();
    bursts.entry.len() > 1 && polls < 1.5 * bursts.count as f64
}

/// The packets and the ticks from one poll of the busiest queue to the next, once that queue has bursts of `size`. The
/// other queues then have smaller bursts or none, which cost more for each packet.
fn round_of_queues(queues: &[PacketSource], known: &[&SizeClass], size: f64) -> Option<[f64; 2]> {
    let times = Vec::from_iter(known.iter().map(|class| [class.mean_size(), class.mean_ticks()]));
    let per_poll = |queue: &PacketSource| queue.packets as f64 / queue.polls().max(1) as f64;
    let busiest = queues.iter().max_by(|a, b| per_poll(a).total_cmp(&per_poll(b)))?;
    let (mut packets, mut ticks) = (0.0, 0.0);
    for queue in queues {
        let (polls, own_size) =
            (queue.polls() as f64 / busiest.polls() as f64, size * per_poll(queue) / per_poll(busiest));
        packets += polls * own_size;
        ticks += polls * interpolate(&times, own_size)?;
    }
    Some([packets, ticks])
}
