//! From one interval's samples and packets to its snapshot.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_analysis::{PathNode, ProfileSum, Weight, path_rows};
use pmuscope_counter::ticks_per_second;
use pmuscope_events::{Host, Problem, printable};
use pmuscope_profile::SampledSpan;
use pmuscope_snapshot::{DRIVER, Note, Packets, ReceivePath, Snapshot, UNATTRIBUTED, Value, Verdicts};

use crate::bpf::ProgramInfo;
use crate::classify::{PathPart, Placed};
use crate::hooks::Hook;
use crate::softnet::Softnet;
use crate::tally::SampleTally;

const REDIRECT: &str = "redirect";
const STACK: &str = "stack";
/// The node for somebody's probes on the path.
pub const TRACING: &str = "tracing";
/// The node for the work and the programs of interfaces that are not measured.
const OTHER: &str = "other";
/// The poll function of the loopback, of a veth that has no XDP program, and of the packets that RPS steers.
const BACKLOG: &str = "process_backlog";
/// libxdp's program, which only calls its extensions.
const DISPATCHER: &str = "xdp_dispatcher";
/// Any further versions of a program share the last one's node, so that an exporter's series do not grow without end.
const MAX_VERSIONS: usize = 64;
/// Other interfaces matter once they have this share of the measured ones' packets, or of the samples.
const NOTICEABLE: f64 = 0.01;

/// What the run has learnt about which node a sample is in.
#[derive(Default)]
pub(crate) struct NodeNames {
    /// The hook and the node of each program, by its id.
    of_programs: HashMap<u32, (Hook, Arc<str>)>,
    /// For each node's plain name, the tags of the programs that have had it.
    versions: HashMap<String, Vec<u64>>,
    /// The poll functions under which the measured interfaces' programs have run as packets came in.
    polls: HashSet<Arc<str>>,
}

#[derive(Default)]
pub(crate) struct Interval {
    pub(crate) tally: SampleTally,
    interfaces: Vec<Packets>,
    /// Each program's node, with its first hook and its packets.
    programs: IndexMap<Arc<str>, (Hook, Value<u64>)>,
    /// The packets of the interfaces that are not measured.
    pub(crate) unmeasured: IndexMap<String, u64>,
    /// The measured interfaces, such as a bridge, whose packets have been counted at another on their way in.
    pub(crate) counted_below: HashSet<String>,
    /// Whether a measured interface has received packets with no program to show which poll function is its own.
    pub(crate) has_unknown_poll: bool,
    pub(crate) softnet: Softnet,
    pub(crate) verdicts: Vec<Verdicts>,
    /// Whether a program was attached before its probe was.
    pub(crate) has_late_probe: bool,
    pub(crate) notes: Vec<Note>,
}

/// Whether this is the node of an XDP or tc program.
pub fn is_program(node: &str) -> bool {
    node.starts_with("xdp.") || node.starts_with("tc.")
}

impl NodeNames {
    /// A program's node. The dispatcher has none, and its few instructions are a part of the driver.
    pub(crate) fn of(&mut self, hook: Hook, id: u32, program: &ProgramInfo) -> Option<Arc<str>> {
        let (_, node) = self.of_programs.entry(id).or_insert_with(|| {
            if program.name == DISPATCHER {
                return (hook, DRIVER.into());
            }
            let plain = format!("{}.{}", if hook == Hook::Xdp { "xdp" } else { "tc" }, program.name);
            let tags = self.versions.entry(plain.clone()).or_default();
            if !tags.contains(&program.tag) && tags.len() < MAX_VERSIONS {
                tags.push(program.tag);
            }
            match tags.iter().position(|tag| *tag == program.tag).unwrap_or(MAX_VERSIONS - 1) {
                0 => (hook, plain.into()),
                earlier => (hook, format!("{plain}#{}", earlier + 1).into()),
            }
        });
        if is_program(node) { Some(Arc::clone(node)) } else { None }
    }

    pub(crate) fn has_node(&self, id: u32) -> bool {
        self.of_programs.contains_key(&id)
    }

    pub(crate) fn keep_only(&mut self, programs: &HashSet<u32>) {
        self.of_programs.retain(|id, _| programs.contains(id));
    }

    /// Takes a sample's poll function for a measured interface's, if it was running one of their programs on the way in.
    fn learn_poll(&mut self, placed: &Placed) {
        if let PathPart::Program(id) = placed.part
            && let Some((Hook::Xdp | Hook::TcIngress, _)) = self.of_programs.get(&id)
        {
            self.polls.extend(placed.poll.clone());
        }
    }

    /// The node of some samples, unless they are no part of the path.
    fn of_samples(&self, placed: &Placed, interval: &Interval) -> Option<&str> {
        Some(match placed.part {
            PathPart::Program(id) => match self.of_programs.get(&id) {
                Some((_, node)) => node,
                None if placed.is_receiving => OTHER,
                None => return None,
            },
            _ if placed.poll.as_ref().is_some_and(|poll| !self.may_be_measured(poll, interval)) => OTHER,
            PathPart::Driver => DRIVER,
            PathPart::Redirect => REDIRECT,
            PathPart::Stack => STACK,
            PathPart::Tracing => TRACING,
            PathPart::Unattributed => UNATTRIBUTED,
        })
    }

    /// Whether a poll function may be working on the packets of a measured interface.
    fn may_be_measured(&self, poll: &str, interval: &Interval) -> bool {
        let is_steered = poll == BACKLOG && interval.softnet.steered > 0;
        self.polls.contains(poll) || self.polls.is_empty() || interval.has_unknown_poll || is_steered
    }
}

impl Interval {
    pub(crate) fn add_to_interface(&mut self, packets: Packets) {
        match self.interfaces.iter_mut().find(|own| own.interface == packets.interface) {
            Some(own) => own.count = own.count.plus(&packets.count),
            None => self.interfaces.push(packets),
        }
    }

    pub(crate) fn add_to_program(&mut self, node: Arc<str>, hook: Hook, packets: Value<u64>) {
        let (_, own) = self.programs.entry(node).or_insert((hook, Value::Exact(0)));
        *own = own.plus(&packets);
    }

    pub(crate) fn into_snapshot(
        mut self,
        host: &Host,
        names: &mut NodeNames,
        span: SampledSpan,
        seconds: f64,
    ) -> Snapshot {
        let entered = self.interfaces.iter().filter(|own| !self.counted_below.contains(&own.interface));
        let received = entered.fold(Value::Exact(0), |sum, own| sum.plus(&own.count));
        for placed in self.tally.0.keys() {
            names.learn_poll(placed);
        }
        let nodes = self.nodes(names, &span, &received);
        let company = self.remark_on_other_packets(names, &nodes, received.get().unwrap_or(0));
        let rows = path_rows(nodes, &span.profiling);
        for problem in span.profiling.notes_on_losses().into_iter().chain(self.remarks(&received)).chain(company) {
            Note::add(&mut self.notes, &problem, None);
        }
        Snapshot {
            app: "xdp".to_owned(),
            host: host.describe(ticks_per_second()),
            epoch: 1,
            seconds,
            counting: true,
            profiling: Some(span.profiling),
            xdp: Some(ReceivePath { interfaces: self.interfaces, elapsed: None, verdicts: self.verdicts }),
            rows,
            notes: self.notes,
            ..Snapshot::of_metrics(&IndexMap::new())
        }
    }

    /// The nodes in the order of the path. One that has packets is there even with no sample, so that intervals add up.
    fn nodes(&self, names: &NodeNames, span: &SampledSpan, received: &Value<u64>) -> IndexMap<Arc<str>, PathNode> {
        let mut sums: HashMap<&str, (PathNode, ProfileSum)> = HashMap::new();
        for (placed, by_cpu) in &self.tally.0 {
            let Some(name) = names.of_samples(placed, self) else { continue };
            let ((node, profile), running) = (sums.entry(name).or_default(), &placed.functions[0]);
            for (cpu, samples) in by_cpu {
                let scale = span.scales.get(cpu).copied().unwrap_or(1.0);
                let weight = Weight { count: (samples.weight.count as f64 * scale) as u64, ..samples.weight };
                node.add_samples(*cpu, weight, samples.squares * scale * scale);
                profile.function(&running.name, &running.object.into()).all.add(weight);
                profile.add_stack(placed.functions.iter().rev().map(|own| Arc::clone(&own.name)).collect(), weight);
            }
        }
        let programs = |is_xdp: bool| {
            let on_hook = self.programs.iter().filter(move |(_, (hook, _))| (*hook == Hook::Xdp) == is_xdp);
            on_hook.map(|(name, (_, packets))| (&**name, packets))
        };
        let none = Value::Exact(0);
        let order =
            [(DRIVER, received)].into_iter().chain(programs(true)).chain([(REDIRECT, received)]).chain(programs(false));
        let mut nodes = IndexMap::new();
        for (name, packets) in
            order.chain([(STACK, received), (TRACING, received), (OTHER, &none), (UNATTRIBUTED, &none)])
        {
            let (mut node, profile) = match sums.remove(name) {
                Some(sum) => sum,
                None if [OTHER, UNATTRIBUTED].contains(&name) => continue,
                None => Default::default(),
            };
            node.packets = packets.clone();
            node.profile = Some(Box::new(profile.finish(&span.profiling.event, packets.get().unwrap_or(0))));
            nodes.insert(name.into(), node);
        }
        nodes
    }

    fn measured_names(&self) -> String {
        printable(&Vec::from_iter(self.interfaces.iter().map(|own| own.interface.as_str())).join(", "))
    }

    /// Says so if the samples, which are of whole CPUs, include the work for packets that are not counted.
    fn remark_on_other_packets(
        &self,
        names: &NodeNames,
        nodes: &IndexMap<Arc<str>, PathNode>,
        received: u64,
    ) -> Option<Problem> {
        let noticeable = self.unmeasured.iter().filter(|(_, packets)| **packets as f64 > NOTICEABLE * received as f64);
        let mut others = printable(&Vec::from_iter(noticeable.take(8).map(|(name, _)| name.as_str())).join(", "));
        if others.is_empty() {
            let samples = |node: &PathNode| node.profile.as_ref().map_or(0.0, |profile| profile.samples as f64);
            let is_set_apart =
                nodes.get(OTHER).map_or(0.0, samples) > NOTICEABLE * nodes.values().map(samples).sum::<f64>();
            let entries: u64 = self.interfaces.iter().filter_map(|own| own.count.get()).sum();
            let is_mixed_in = f64::from(self.softnet.handled) > (1.0 + NOTICEABLE) * entries as f64;
            if received == 0 || !(is_set_apart || (is_mixed_in && names.may_be_measured(BACKLOG, self))) {
                return None;
            }
            "other interfaces, perhaps of other network namespaces,".clone_into(&mut others);
        }
        let problem = Problem::new(format!(
            "{others} received packets too, whose work is in `{OTHER}` unless it has the same driver as {}",
            self.measured_names()
        ));
        Some(problem.fix("name all the interfaces of that driver that have traffic"))
    }

    fn remarks(&self, received: &Value<u64>) -> Vec<Problem> {
        let mut remarks = Vec::new();
        let measured = self.measured_names();
        if let Some(problem) = received.problem() {
            remarks.push(Problem::clone(problem).context("there is no cost per packet"));
        } else if received.get() == Some(0) {
            let problem = Problem::new(format!("there is no cost per packet, as {measured} received no packets"));
            remarks.push(problem.fix("send traffic, or choose another counter with --packet-counter"));
        }
        for verdicts in &self.verdicts {
            remarks.extend(verdicts.counts.values().iter().find_map(Value::problem).map(|why| Problem::clone(why)));
        }
        if self.has_late_probe {
            let problem = Problem::new("a program was attached meanwhile, and its verdicts lack its first packets");
            remarks.push(problem.fix("measure again"));
        }
        remarks
    }
}
