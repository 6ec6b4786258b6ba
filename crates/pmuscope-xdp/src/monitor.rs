//! Following the receive path of some interfaces over time.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use pmuscope_analysis::add_verdicts;
use pmuscope_events::{Host, Problem, printable};
use pmuscope_profile::{KernelRecord, KernelSampler, ProfileOptions, monotonic_time};
use pmuscope_snapshot::{Note, Packets, Snapshot, Value};

use crate::classify::{PathPart, place};
use crate::code::KernelCode;
use crate::cpus::CpuChoice;
use crate::hooks::{Hook, Successors, attached, check_programs, offloaded};
use crate::netlink::{Link, links};
use crate::packets::PacketCounter;
use crate::rows::{Interval, NodeNames};
use crate::softnet::Softnet;
use crate::verdicts::VerdictProbe;

/// How often the hooks and the counters are read. A sample in a program that is new has them read at once.
const REFRESH: Duration = Duration::from_secs(1);
/// How long isolated CPUs are watched at the start, for whether they take packets.
const FIRST_LOOK: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default)]
pub struct PathOptions {
    /// With no names, the interfaces are all those that have a program.
    pub interfaces: Vec<String>,
    pub packet_counter: Option<String>,
    pub sampling: ProfileOptions,
    pub counts_verdicts: bool,
}

pub struct PathMonitor {
    host: Host,
    options: PathOptions,
    sampler: KernelSampler,
    cpus: CpuChoice,
    code: KernelCode,
    ports: IndexMap<String, Port>,
    successors: Successors,
    /// The packets that each interface that is not measured had received at the last refresh.
    unmeasured: HashMap<String, u64>,
    /// The kernel's counts at the start of the interval.
    softnet: Softnet,
    /// The probes of `--verdicts`, by the id of the program that each is on.
    probes: IndexMap<u32, VerdictProbe>,
    names: NodeNames,
    /// The time from each program's first sample to its last.
    sampled: HashMap<u32, Range<Duration>>,
    /// Whether a program has had its first sample since the last refresh.
    has_new_program: bool,
    started: Duration,
    refreshed: Duration,
    interval_started: Duration,
    interval: Interval,
}

/// One of the interfaces that are measured.
struct Port {
    received: PacketCounter,
    sent: PacketCounter,
    /// The programs that its packets could reach at the last refresh.
    programs: IndexSet<(Hook, u32)>,
}

impl PathMonitor {
    pub fn start(host: Host, options: PathOptions) -> Result<Self, Problem> {
        let mut ports = IndexMap::new();
        for name in &options.interfaces {
            ports.insert(name.clone(), Port::open(name, &options)?);
        }
        let (mut sampler, mut cpus) = (KernelSampler::new(host.clone(), &options.sampling)?, CpuChoice::new(&host));
        if cpus.has_isolated() {
            std::thread::sleep(FIRST_LOOK);
        }
        // The samplers come before the symbols, so that no program can be loaded unseen between the two.
        for cpu in cpus.newly_chosen(&host) {
            sampler.add(cpu).map_err(|why| why.context("cannot sample the kernel"))?;
        }
        let code = KernelCode::read()?;
        let links = links().map_err(|error| Problem::of_io(&error).context("cannot list the interfaces"))?;
        check_programs(&links, &options.interfaces)?;

        let now = monotonic_time();
        let mut monitor = Self {
            host,
            options,
            sampler,
            cpus,
            code,
            ports,
            successors: Successors::default(),
            unmeasured: HashMap::new(),
            softnet: Softnet::default(),
            probes: IndexMap::new(),
            names: NodeNames::default(),
            sampled: HashMap::new(),
            has_new_program: false,
            started: now,
            refreshed: now,
            interval_started: now,
            interval: Interval::default(),
        };
        // A refresh finds the programs and attaches any probes. Those have missed packets by then, so the first interval is dropped.
        monitor.refresh();
        monitor.take_interval();
        monitor.started = monitor.interval_started;
        Ok(monitor)
    }

    /// How long [`PathMonitor::poll`] may go uncalled.
    pub fn poll_interval(&self) -> Duration {
        self.options.sampling.poll_interval()
    }

    /// The time since the start.
    pub fn elapsed(&self) -> Duration {
        monotonic_time() - self.started
    }

    pub fn poll(&mut self) {
        self.take_samples();
        if self.has_new_program || monotonic_time() - self.refreshed >= REFRESH {
            self.refresh();
        }
    }

    /// The snapshot of the time since the last one.
    pub fn take_interval(&mut self) -> Snapshot {
        self.take_samples();
        self.refresh();
        let seconds = (self.refreshed - std::mem::replace(&mut self.interval_started, self.refreshed)).as_secs_f64();
        let before = std::mem::replace(&mut self.softnet, Softnet::read(&self.host));
        self.interval.softnet = self.softnet.since(before);
        let (interval, span) = (std::mem::take(&mut self.interval), self.sampler.end_span(seconds));
        let snapshot = interval.into_snapshot(&self.host, &mut self.names, span, seconds);
        self.code.forget_unloaded();
        let loaded: HashSet<u32> = self.ports.values().flat_map(|port| &port.programs).map(|(_, id)| *id).collect();
        self.names.keep_only(&loaded);
        self.sampled.retain(|id, _| self.code.program(*id).is_some());
        snapshot
    }

    /// Reads the rings.
    fn take_samples(&mut self) {
        let programs_before = self.sampled.len();
        for (time, record) in self.sampler.take() {
            match record {
                KernelRecord::CodeAdded { start, length, name } => self.code.add(start, length, &name),
                KernelRecord::CodeRemoved { start } => self.code.remove(start),
                KernelRecord::ProgramLoaded(id) => self.code.learn_program(id),
                KernelRecord::Sample(sample) => {
                    let Some(placed) = place(self.code.functions_of(&sample)) else { continue };
                    if let PathPart::Program(id) = placed.part {
                        self.sampled.entry(id).or_insert(time..time).end = time;
                    }
                    self.interval.tally.add(placed, sample.cpu, sample.period);
                }
            }
        }
        self.has_new_program |= self.sampled.len() > programs_before;
    }

    /// Reads the counters and the hooks, and gives the packets since the last refresh to the programs that have seen them.
    fn refresh(&mut self) {
        let now = monotonic_time();
        let since = std::mem::replace(&mut self.refreshed, now)..now;
        let seconds = (since.end - since.start).as_secs_f64();
        let take = |port: &mut Port| [port.received.take(seconds), port.sent.take(seconds)];
        let packets = Vec::from_iter(self.ports.values_mut().map(take));
        for probe in self.probes.values_mut() {
            add_verdicts(&mut self.interval.verdicts, probe.take());
        }

        let links = links().unwrap_or_default();
        self.code.follow_modules();
        self.successors.refresh(std::mem::take(&mut self.has_new_program));
        let stacked = self.find_stacked(&links);
        for (position, packets) in packets.into_iter().enumerate() {
            let Some((name, _)) = self.ports.get_index(position) else { continue };
            let roots = links.iter().find(|link| link.name == *name).map(attached).unwrap_or_default();
            let programs = self.successors.reached_from(&roots, &mut self.code);
            self.add_packets(position, programs, packets, &since);
        }
        self.ports.retain(|name, port| !port.received.is_gone() || self.options.interfaces.contains(name));
        for link in &links {
            if !self.ports.contains_key(&link.name) && !stacked.contains(&link.index) {
                let before = self.unmeasured.insert(link.name.clone(), link.received).unwrap_or(link.received);
                *self.interval.unmeasured.entry(link.name.clone()).or_default() += link.received.saturating_sub(before);
            }
            self.follow_link(link);
        }
        self.unmeasured.retain(|name, _| links.iter().any(|link| link.name == *name));
        if self.options.counts_verdicts {
            self.follow_with_probes(&links);
        }
        for cpu in self.cpus.newly_chosen(&self.host) {
            let problem = match self.sampler.add(cpu) {
                Ok(()) => {
                    Problem::new(format!("CPU {cpu} is sampled from now on, and up to a second of its work is missing"))
                        .fix("start the traffic first")
                }
                Err(why) => why.context(format!("CPU {cpu} is not sampled")),
            };
            self.note(problem);
        }
    }

    /// The interfaces that are not measured and whose packets are those of one that is, as a bond's and its ports' are. Where
    /// both are measured, the upper one's packets count as those of the lower.
    fn find_stacked(&mut self, links: &[Link]) -> HashSet<u32> {
        let mut stacked = HashSet::new();
        for upper in links {
            for lower in upper.lowers(links) {
                match [upper, lower].map(|link| self.ports.contains_key(&link.name)) {
                    [true, true] => _ = self.interval.counted_below.insert(upper.name.clone()),
                    [true, false] => _ = stacked.insert(lower.index),
                    [false, true] => _ = stacked.insert(upper.index),
                    [false, false] => {}
                }
            }
        }
        stacked
    }

    /// Adds the packets that a port has received and sent over some time, at the end of which it has these `programs`.
    fn add_packets(
        &mut self,
        position: usize,
        programs: IndexSet<(Hook, u32)>,
        [received, sent]: [Value<u64>; 2],
        since: &Range<Duration>,
    ) {
        let Some((name, port)) = self.ports.get_index_mut(position) else { return };
        let before = std::mem::replace(&mut port.programs, programs);
        // Copies of one program share a node, which a packet passes once however many of them are attached.
        let mut shares: IndexMap<(Arc<str>, Hook), f64> = IndexMap::new();
        for key @ (hook, id) in before.union(&port.programs) {
            let Some(node) = self.code.program(*id).and_then(|program| self.names.of(*hook, *id, program)) else {
                continue;
            };
            // A program that has come or gone has seen the packets from its first sample on, or up to its last.
            let sampled = self.sampled.get(id);
            let start = if before.contains(key) { since.start } else { sampled.map_or(since.end, |own| own.start) };
            let end = if port.programs.contains(key) { since.end } else { sampled.map_or(since.start, |own| own.end) };
            let share = end.saturating_sub(start.max(since.start)).div_duration_f64(since.end - since.start);
            *shares.entry((node, *hook)).or_default() += share;
        }
        for ((node, hook), share) in shares {
            let packets = if hook == Hook::TcEgress { &sent } else { &received };
            self.interval.add_to_program(node, hook, packets.map(|all| (all as f64 * share.min(1.0)).round() as u64));
        }
        if received.get() > Some(0) && port.programs.iter().all(|(hook, _)| *hook == Hook::TcEgress) {
            self.interval.has_unknown_poll = true;
        }
        if port.received.is_gone() {
            let problem = Problem::new(format!("{} has gone, with the count of its last packets", printable(name)));
            Note::add(&mut self.interval.notes, &problem, None);
        }
        let (counter, doubt) = (port.received.interface.counters.join("+"), port.received.interface.doubt.clone());
        self.interval.add_to_interface(Packets { interface: name.clone(), counter, count: received });
        let hidden = port.programs.iter().filter_map(|(_, id)| self.code.why_hidden(*id));
        for problem in hidden.chain(doubt) {
            Note::add(&mut self.interval.notes, &problem, None);
        }
    }

    /// Starts to measure an interface that has a program, unless others were named. The samples of a program do not show which
    /// interface it ran for, so an interface that shares one with a measured interface is always measured too.
    fn follow_link(&mut self, link: &Link) {
        let (is_measured, wants_all) = (self.ports.contains_key(&link.name), self.options.interfaces.is_empty());
        if link.has_offloaded_program && (is_measured || wants_all) {
            self.note(offloaded(link));
        }
        if is_measured {
            return;
        }
        let programs = self.successors.reached_from(&attached(link), &mut self.code);
        if !programs.iter().any(|(_, id)| wants_all || self.names.has_node(*id)) {
            return;
        }
        match Port::open(&link.name, &self.options) {
            Ok(port) => _ = self.ports.insert(link.name.clone(), Port { programs, ..port }),
            Err(why) => self.note(why),
        }
    }

    /// Has a probe on each XDP program that is attached to a port, and on no other.
    fn follow_with_probes(&mut self, links: &[Link]) {
        let measured = links.iter().filter(|link| self.ports.contains_key(&link.name));
        let wanted: IndexSet<u32> = measured.flat_map(|link| link.xdp.iter().copied()).collect();
        self.probes.retain(|id, _| wanted.contains(id));
        for id in wanted {
            if !self.probes.contains_key(&id)
                && let Some(program) = self.code.program(id)
            {
                self.probes.insert(id, VerdictProbe::attach(&self.host, id, program));
                self.interval.has_late_probe = true;
            }
        }
    }

    fn note(&mut self, problem: Problem) {
        Note::add(&mut self.interval.notes, &problem, None);
    }
}

impl Port {
    fn open(name: &str, options: &PathOptions) -> Result<Self, Problem> {
        let received = PacketCounter::open(name, options.packet_counter.as_deref())?;
        Ok(Self { received, sent: PacketCounter::open(name, Some("tx_packets"))?, programs: IndexSet::new() })
    }
}
