//! Counting what devices do to the host: each IIO stack's traffic, and each socket's caches and memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::time::Duration;

use indexmap::IndexMap;
use itertools::Itertools;
use pmuscope_events::{Bundle, Host, Plan, Problem, Source, SourceKind};
use pmuscope_snapshot::{Row, Snapshot, Subject, Sum};
use pmuscope_stat::{Breakdown, Grouping, Modes, Reading, StatRun, Target};
use serde::{Deserialize, Serialize};

use crate::device::Device;

pub(crate) const IIO: &str = "uncore_iio";
pub(crate) const FREE_RUNNING: &str = "uncore_iio_free_running";
const SOFTWARE_TYPE: u32 = 1;
/// The bytes that one count of event 0x83 is worth.
const WORD_BYTES: f64 = 4.0;

static LAYOUTS: LazyLock<StacksFile> =
    LazyLock::new(|| toml::from_str(include_str!("../stacks.toml")).expect("the tests read this file"));

#[derive(Deserialize)]
struct StacksFile {
    stack: Vec<StackLayout>,
}

/// An entry of `stacks.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct StackLayout {
    cpu: Vec<String>,
    ports: u8,
    first_device: Option<u8>,
    free_running: f64,
    iotlb_misses: String,
    turns: Vec<Vec<Quantity>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Quantity {
    Written,
    Read,
    Writes,
    Reads,
    IotlbMisses,
    #[serde(skip)]
    FreeRunning,
}

/// What was counted on one NIC's socket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Uncore {
    /// Each stack's traffic on the port that the NIC would have there.
    pub stacks: Vec<IioStack>,
    pub socket: SocketRates,
    pub gaps: Vec<Problem>,
}

/// One IIO instance on one die, in a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IioStack {
    /// The stack's source in sysfs.
    pub instance: String,
    pub die: usize,
    /// Bytes that devices wrote to memory.
    pub written: Option<f64>,
    /// Bytes that devices read from memory.
    pub read: Option<f64>,
    pub writes: Option<f64>,
    pub reads: Option<f64>,
    /// Translations that missed the IOTLB, on all of the stack's ports.
    pub iotlb_misses: Option<f64>,
}

/// What only a whole socket can tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SocketRates {
    /// The percent of devices' writes that missed the last-level cache.
    pub ddio_write_misses: Option<f64>,
    /// The percent of devices' reads that missed the last-level cache.
    pub ddio_read_misses: Option<f64>,
    /// MB/s that devices wrote.
    pub dma_written: Option<f64>,
    /// MB/s that devices read.
    pub dma_read: Option<f64>,
    /// MB/s to and from memory.
    pub memory: Option<f64>,
}

impl StackLayout {
    pub(crate) fn of(host: &Host) -> Option<&'static Self> {
        LAYOUTS.stack.iter().find(|layout| host.cpus().iter().any(|cpu| layout.cpu.iter().any(|name| cpu.is(name))))
    }

    /// Which port of its stack a device is on.
    pub(crate) fn port_of(&self, device: &Device) -> Option<u8> {
        let root_port = device.bridges.first()?.address?;
        root_port.device.checked_sub(self.first_device?).filter(|port| *port < self.ports)
    }

    fn event(&self, quantity: Quantity, port: Option<u8>) -> Option<String> {
        let ports = port.map_or((1 << self.ports) - 1, |port| 1u32 << port);
        let request = |event, umask| format!("{IIO}/event={event:#x},umask={umask:#x},ch_mask={ports:#x},fc_mask=0x7/");
        Some(match quantity {
            Quantity::Written => request(0x83, 1),
            Quantity::Read => request(0x83, 4),
            Quantity::Writes => request(0x84, 1),
            Quantity::Reads => request(0x84, 4),
            Quantity::IotlbMisses => format!("{IIO}/{}/", self.iotlb_misses),
            // The event goes by its number, as the alias may bring a wrong scale.
            Quantity::FreeRunning => format!("{FREE_RUNNING}/event=0xff,umask={:#x}/", 0x20 + port?),
        })
    }

    /// Counts every stack, on one port.
    fn count(&self, host: &Host, port: Option<u8>, time: Duration) -> Uncore {
        let mut stacks: IndexMap<(String, usize), IioStack> = IndexMap::new();
        let mut gaps = Vec::new();
        for (number, turn) in self.turns.iter().enumerate() {
            let mut quantities = if has_family(host, IIO) { turn.clone() } else { Vec::new() };
            if number == 0 && has_family(host, FREE_RUNNING) {
                quantities.push(Quantity::FreeRunning);
            }
            let events: Vec<_> = quantities.into_iter().filter_map(|q| Some((q, self.event(q, port)?))).collect();
            let names: Vec<&str> = events.iter().map(|(_, event)| event.as_str()).collect();
            let started = Bundle::of_events(host, &names).and_then(|bundle| start(host, &bundle));
            std::thread::sleep(time / self.turns.len() as u32);
            let (first, run) = match started {
                Ok(started) => started,
                Err(_) if names.is_empty() => continue,
                Err(problem) => {
                    gaps.push(problem);
                    continue;
                }
            };
            let last = run.read();
            gaps.extend(run.snapshot(&first, &last, Breakdown::default()).notes.into_iter().map(|note| note.problem));
            for total in run.totals(&last).into_iter().filter(|total| total.seconds > 0.0) {
                let Some((quantity, _)) = events.iter().find(|(_, event)| event == total.event) else { continue };
                let Subject::Pmu { instance, cpu, .. } = &total.subject else { continue };
                let die = dies(host, instance).iter().position(|other| other == cpu).unwrap_or(0);
                let uncounted = IioStack { instance: instance.to_string(), die, ..IioStack::default() };
                let stack = stacks.entry((instance.to_string(), die)).or_insert(uncounted);
                let (field, worth) = match quantity {
                    Quantity::Written => (&mut stack.written, WORD_BYTES),
                    Quantity::Read => (&mut stack.read, WORD_BYTES),
                    Quantity::Writes => (&mut stack.writes, 1.0),
                    Quantity::Reads => (&mut stack.reads, 1.0),
                    Quantity::IotlbMisses => (&mut stack.iotlb_misses, 1.0),
                    Quantity::FreeRunning => (&mut stack.written, self.free_running),
                };
                *field = Some(total.count * worth / total.seconds);
            }
        }
        Uncore { stacks: stacks.into_values().collect(), gaps, ..Uncore::default() }
    }

    /// Whether sysfs has another scale for a free-running counter than the true one.
    pub(crate) fn is_misscaled(&self, source: &Source) -> bool {
        let mib =
            source.attribute("events/bw_in_port0.scale").and_then(|scale| scale.trim_matches('"').parse::<f64>().ok());
        mib.is_some_and(|mib| (mib * 1_048_576.0 / self.free_running - 1.0).abs() > 0.01)
    }
}

impl Uncore {
    /// Counts for each device, and takes `time` whether or not there is anything to count.
    pub fn count(host: &Host, devices: &[Device], time: Duration) -> Vec<Self> {
        if let Some(problem) = obstacle(host) {
            std::thread::sleep(time);
            return vec![Self { gaps: vec![problem.context("uncore counters")], ..Self::default() }; devices.len()];
        }
        let layout = if has_family(host, IIO) || has_family(host, FREE_RUNNING) { StackLayout::of(host) } else { None };
        let start = |name| start(host, &Bundle::built_in(name)?);
        let [ddio, memory] = ["ddio", "memory-bandwidth"].map(start);
        let dma = if layout.is_none() { Some(start("iio-bandwidth-pci")) } else { None };

        // A stack has counters for one port at a time.
        let mut by_port: BTreeMap<Option<u8>, Self> = BTreeMap::new();
        if let Some(layout) = layout {
            let ports: BTreeSet<Option<u8>> = devices.iter().map(|device| layout.port_of(device)).collect();
            by_port.extend(ports.iter().map(|port| (*port, layout.count(host, *port, time / ports.len() as u32))));
        }
        if by_port.is_empty() {
            std::thread::sleep(time);
        }
        let finish = |(first, run): (_, StatRun)| {
            run.snapshot(&first, &run.read(), Breakdown { sums: Some(Grouping::Socket), each: false })
        };
        let (ddio, memory, dma) = (ddio.map(finish), memory.map(finish), dma.map(|dma| dma.map(finish)));

        let for_device = |device: &Device| {
            let (socket, port) = (device.socket(host), layout.and_then(|layout| layout.port_of(device)));
            let mut uncore = by_port.get(&port).cloned().unwrap_or_default();
            uncore.gaps = uncore.gaps.into_iter().map(|gap| gap.context("the link's own counters")).collect();
            let mut metric = |snapshot, what: &str, name| {
                metric(snapshot, socket, name).map_err(|gap| uncore.gaps.push(gap.context(what))).ok()
            };
            let [dma_written, dma_read] = match &dma {
                Some(dma) => ["write_bandwidth", "read_bandwidth"].map(|name| metric(dma, "devices' traffic", name)),
                None => [None, None],
            };
            let [ddio_write_misses, ddio_read_misses] =
                ["write_miss_rate", "read_miss_rate"].map(|name| metric(&ddio, "DDIO misses", name));
            let memory = metric(&memory, "memory bandwidth", "total_bandwidth");
            uncore.socket = SocketRates { ddio_write_misses, ddio_read_misses, dma_written, dma_read, memory };
            uncore.gaps.dedup();
            uncore
        };
        devices.iter().map(for_device).collect()
    }
}

/// The CPU that each die's copy of a source is reached through, in the order of the dies.
pub(crate) fn dies(host: &Host, instance: &str) -> Vec<usize> {
    let cpus = host.sources().iter().filter(|source| source.name == instance).flat_map(Source::cpus);
    cpus.sorted_by_key(|cpu| host.socket_of(*cpu)).collect()
}

fn has_family(host: &Host, family: &str) -> bool {
    host.sources().iter().any(|source| source.family() == family)
}

/// Why nothing can be counted. A saved tree has another host's type numbers, which here would open other PMUs.
fn obstacle(host: &Host) -> Option<Problem> {
    let uncore: Vec<&Source> = host.sources().iter().filter(|source| source.kind == SourceKind::Uncore).collect();
    let live = Host::live();
    let is_here = |source: &&Source| {
        source.type_id == SOFTWARE_TYPE
            || live.sources().iter().any(|own| (&own.name, own.type_id) == (&source.name, source.type_id))
    };
    if uncore.iter().all(|source| source.name.starts_with("power") || source.name.starts_with("cstate")) {
        Some(Problem::new("this machine has no uncore PMU").fix("on bare metal, load intel_uncore or amd_uncore"))
    } else if !uncore.iter().all(is_here) {
        Some(Problem::new("this tree is of another machine, and has no readings").fix("run `pmuscope capture` there"))
    } else {
        None
    }
}

/// Starts counting, and returns the first reading with the run.
fn start(host: &Host, bundle: &Bundle) -> Result<(Reading, StatRun), Problem> {
    let mut run = StatRun::open(host.clone(), Plan::resolve(host, bundle)?, Target::System, Modes::Permitted, None)?;
    if let Some(problem) = run.why_nothing() { Err(problem) } else { Ok((run.start(), run)) }
}

/// A socket's total, or the system's where the socket is not known.
fn metric(snapshot: &Result<Snapshot, Problem>, socket: Option<u32>, name: &str) -> Result<f64, Problem> {
    let rows = &snapshot.as_ref().map_err(Problem::clone)?.rows;
    let is_own = |row: &&Row| matches!(row.subject, Subject::Sum(Sum::Pmus(_, own)) if own == socket);
    let value = rows.iter().find(is_own).or(rows.last()).and_then(|row| row.metrics.get(name));
    let absent =
        || value.and_then(|value| value.problem()).map_or(Problem::new("nothing counts it"), |p| Problem::clone(p));
    value.and_then(|value| value.get()).ok_or_else(absent)
}
