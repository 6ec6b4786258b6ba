//! How much time the CPUs that poll a NIC have to spare. One full queue drops packets, so the busiest is judged.

use std::collections::BTreeMap;

use pmuscope_events::{Host, Problem, cpu_list, cpus_in};
use pmuscope_snapshot::{Row, Snapshot, Usage};
use serde::{Deserialize, Serialize};

use crate::device::Device;

/// The unit of `/proc/stat` on every architecture that we run on.
const TICKS_PER_SECOND: f64 = 100.0;
/// The fewest ticks to judge a CPU by. In fewer, one tick would decide.
const MIN_TICKS: f64 = 20.0;
/// How the description of a polling loop's idle time ends.
pub(crate) const BY_EMPTY_POLLS: &str = "by its empty polls";
/// A smaller burst can be full while the ring is nearly empty.
const MIN_FULL_BURST: u64 = 8;
/// The share of the largest burst that the mean must reach. At 80% of its capacity a loop's bursts were 58% full.
const FULL_BURSTS: f64 = 0.99;
const MAX_LOAD_WITH_ROOM: f64 = 0.85;

/// The busiest polling CPU or thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdleTime {
    /// The idle share of its time, from 0 to 1.
    pub share: f64,
    /// Which CPU or thread this is, and how its idle time is known, in words.
    pub of: String,
    /// Whether the CPU is on another NUMA node than the NIC.
    #[serde(default)]
    pub is_remote: bool,
    /// Whether the thread polls without a break. Such a loop runs out of idle time long before it runs out of room.
    #[serde(default)]
    pub is_polling: bool,
    /// The size of the bursts in which the loop takes a ring's packets, if nearly all of them are full.
    #[serde(default)]
    pub full_burst: Option<u64>,
    /// The most that the thread's rate can be of its capacity, if a session says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<f64>,
}

/// Each CPU's ticks in user mode, idle, and in all.
#[derive(Clone, Debug)]
pub struct CpuTimes(BTreeMap<usize, [f64; 3]>);

impl CpuTimes {
    pub fn read(host: &Host) -> Self {
        let cpu = |line: &str| {
            let (cpu, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
            // The two columns after these are part of the first two.
            let ticks: Vec<f64> = ticks.split(' ').take(8).map_while(|ticks| ticks.parse().ok()).collect();
            let [user, nice, _, idle, iowait, ..] = ticks[..] else { return None };
            Some((cpu.parse().ok()?, [user + nice, idle + iowait, ticks.iter().sum()]))
        };
        Self(host.file("proc/stat").unwrap_or_default().lines().filter_map(cpu).collect())
    }
}

impl IdleTime {
    /// Which CPU or thread this is, without how its idle time is known.
    pub fn thread(&self) -> &str {
        self.of.strip_suffix(BY_EMPTY_POLLS).map_or(&self.of, |thread| thread.trim_end_matches(", "))
    }

    /// Judges all the CPUs that a device interrupts, since one that polls without a break gets no interrupt.
    pub fn of_interrupts(host: &Host, device: &Device, times: [&CpuTimes; 2], seconds: f64) -> Result<Self, Problem> {
        let cpus = device.interrupted_cpus(host);
        let shares = |cpu: &usize| {
            let [then, now] = [times[0].0.get(cpu)?, times[1].0.get(cpu)?];
            let [user, idle, all] = [0, 1, 2].map(|column| now[column] - then[column]);
            // Idle time is measured. The rest is sampled at ticks, and softirqs on an idle CPU fall between those.
            let all = all.max(seconds * TICKS_PER_SECOND);
            (all >= MIN_TICKS && now[2] > then[2]).then_some((*cpu, idle / all, user / all))
        };
        let Some((cpu, share, user)) = cpus.iter().filter_map(shares).min_by(|a, b| a.1.total_cmp(&b.1)) else {
            let why = if cpus.is_empty() { "the NIC has no interrupts" } else { "/proc/stat has moved too little" };
            return Err(Problem::new(why).fix("measure for a second or more, or give --app or --cpu-idle"));
        };
        if share < 0.1 && user > 0.7 {
            let reason = format!("CPU {cpu} is always in user mode, as a busy-polling loop is at any load");
            return Err(
                Problem::new(reason).fix("give the loop a pmuscope session and name it with --app, or give --cpu-idle")
            );
        }
        let of = format!("CPU {cpu}, the busiest that the NIC interrupts ({})", cpu_list(&cpus));
        Ok(Self { share: share.clamp(0.0, 1.0), of, is_remote: are_remote(&[cpu], device), ..Self::default() })
    }

    /// Judges a session's interval by its time in empty polls or asleep. With DPDK ports, only their threads count.
    pub fn of_session(interval: &Snapshot, ports: &[u64], device: &Device) -> Result<Self, Problem> {
        let prefixes: Vec<String> = ports.iter().map(|port| format!("rx.{port}.")).collect();
        let is_on_port = |row: &&Row| prefixes.iter().any(|prefix| row.node().starts_with(prefix));
        let on_ports: Vec<&Row> = interval.nodes().filter(is_on_port).collect();
        let pollers: Vec<_> = on_ports.iter().map(|row| row.probe()).collect();
        let threads = || interval.thread_rows().filter(|row| pollers.is_empty() || pollers.contains(&row.probe()));
        let busy = threads().filter_map(|row| Some((row, busy_while_offered_a_cpu(row, interval)?)));
        let rank = |(row, busy): &(&Row, f64)| load_while_offered_a_cpu(row, *busy).unwrap_or(*busy);
        let (row, busy) = busy.max_by(|a, b| rank(a).total_cmp(&rank(b))).ok_or_else(|| {
            let why = threads().find_map(|row| row.busy.as_ref()?.problem()).map(|problem| Problem::clone(problem));
            why.unwrap_or_else(|| Problem::new("it is not counting").fix(format!("pmuscope start {}", interval.app)))
                .context(&interval.app)
        })?;
        let thread = row.subject.thread().cloned().unwrap_or_default();
        let allowed =
            Host::live().proc_field(&format!("{}/task/{}/status", interval.pid, thread.tid), "Cpus_allowed_list");
        // Any other application's receive node is taken to be the first one that has packets.
        let first_node = interval.nodes().find(|node| node.probe() == row.probe() && node.counts.packets > 0);
        let receiving = if on_ports.is_empty() { Vec::from_iter(first_node) } else { on_ports };
        let load = load_while_offered_a_cpu(row, busy);
        Ok(Self {
            share: 1.0 - busy,
            of: format!("{}, the busiest thread of {}, {BY_EMPTY_POLLS}", thread.name, interval.app),
            is_remote: are_remote(&cpus_in(&allowed.unwrap_or_default()), device),
            is_polling: true,
            // A thread that sleeps between full bursts has room.
            full_burst: if load.is_some_and(has_room) { None } else { receiving.into_iter().find_map(full_burst) },
            load,
        })
    }
}

/// Whether all of `cpus` are known to be on another NUMA node than the device.
fn are_remote(cpus: &[usize], device: &Device) -> bool {
    let local = device.local_cpus();
    !cpus.is_empty() && !local.is_empty() && !cpus.iter().any(|cpu| local.contains(cpu))
}

/// Whether a load shows room. A load is an upper bound, so a high one shows nothing.
pub(crate) fn has_room(load: f64) -> bool {
    load <= MAX_LOAD_WITH_ROOM
}

/// A thread's load, over the time in which no other task had its CPU. `offered` is its busy share of that time.
fn load_while_offered_a_cpu(thread: &Row, offered: f64) -> Option<f64> {
    let (load, busy) = (thread.load()?, thread.busy.as_ref()?.get()?);
    Some(if busy > 0.0 { (load * offered / busy).min(1.0) } else { load })
}

/// The size of one queue's bursts, if they are full. A loop nearly always asks for a power of two, and a mean just below
/// one is otherwise unlikely.
fn full_burst(node: &Row) -> Option<u64> {
    let mean = node.counts.packets as f64 / (node.counts.calls + node.idle_calls()) as f64;
    let size = (mean.ceil() as u64).checked_next_power_of_two()?;
    if size >= MIN_FULL_BURST && mean >= FULL_BURSTS * size as f64 { Some(size) } else { None }
}

/// A thread's busy share, leaving out the time for which it was preempted. A thread has time to spare while it sleeps,
/// and none while another task has its CPU.
fn busy_while_offered_a_cpu(row: &Row, interval: &Snapshot) -> Option<f64> {
    let busy = row.busy.as_ref()?.get()?;
    let count = |key: &str| Some(row.counts.event(key)? as f64);
    let on_cpu = interval.clock.as_deref().and_then(count).unwrap_or(0.0);
    let off_cpu = row.counts.off_cpu_ticks().unwrap_or(0) as f64;
    if on_cpu == 0.0 {
        return Some(busy);
    }
    // Every switch is taken to last as long as any other. Where /proc does not show them, none is taken for a sleep.
    let [switches, preemptions, ..] = Usage::KEYS.map(|key| count(key).unwrap_or(0.0));
    let asleep = off_cpu * (switches - preemptions) / switches.max(1.0);
    Some((busy * (on_cpu + off_cpu)).round() / (on_cpu + asleep))
}
