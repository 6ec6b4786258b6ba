//! A row in JSON. Schema 1 gives each row a `level`, which decides the fields that it has.
//!
//! The schema has no level for a sum. A sum of threads is a thread whose `tid` is 0, and a sum of CPUs has no `cpu`.

use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::bursts::NodeClass;
use crate::count::Count;
use crate::headroom::Headroom;
use crate::histogram::Histogram;
use crate::measured::Measured;
use crate::profile::Profile;
use crate::receive_path::{CpuCost, SampledCost};
use crate::row::{Counts, Row};
use crate::subject::{Locality, ResourceKind, STARTED_LATER, Subject, Sum, TOTAL, ThreadId};
use crate::value::{Value, Values};

#[derive(Deserialize)]
#[serde(tag = "level", rename_all = "lowercase")]
enum StoredRow {
    Node(StoredNode),
    Thread(StoredThread),
    System {
        instance: Arc<str>,
        cpu: Option<usize>,
        socket: Option<u32>,
        die: Option<u32>,
        core: Option<u32>,
        numa_node: Option<u32>,
        packets: Option<u64>,
        events: Values<Count>,
        metrics: Values<f64>,
    },
    Port(StoredResource),
    Ring(StoredResource),
    Pool(StoredResource),
    /// A level that a later release has added.
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
struct StoredNode {
    thread: Arc<str>,
    tid: u32,
    #[serde(default)]
    probe: u32,
    instance: Option<Arc<str>>,
    node: Arc<str>,
    calls: u64,
    packets: u64,
    dropped: Option<u64>,
    depth: Option<u64>,
    device: Option<Arc<str>>,
    groups: Box<[Measured]>,
    events: Values<u64>,
    metrics: Values<f64>,
    off_cpu: Option<Value<u64>>,
    profile: Option<Box<Profile>>,
    idle: Box<Counts>,
    histogram: Option<Box<Histogram>>,
    #[serde(default)]
    by_size: Box<[NodeClass]>,
    error: Option<f64>,
    by_cpu: Option<Vec<CpuCost>>,
}

#[derive(Deserialize)]
struct StoredThread {
    thread: Arc<str>,
    tid: u32,
    probe: u32,
    instance: Option<Arc<str>>,
    #[serde(default)]
    unhooked: bool,
    packets: Option<u64>,
    events: Values<u64>,
    metrics: Values<f64>,
    off_cpu: Option<Value<u64>>,
    profile: Option<Box<Profile>>,
    on_cpu: Option<u64>,
    busy: Value<f64>,
    #[serde(flatten)]
    headroom: Option<Box<Headroom>>,
}

#[derive(Deserialize)]
struct StoredResource {
    name: Arc<str>,
    device: Option<Arc<str>>,
    events: Values<u64>,
    metrics: Values<f64>,
}

/// Reads a snapshot's rows, and skips those of an unknown level.
pub(crate) fn read_rows<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Row>, D::Error> {
    Ok(Vec::<StoredRow>::deserialize(deserializer)?.into_iter().filter_map(StoredRow::into_row).collect())
}

impl StoredRow {
    fn into_row(self) -> Option<Row> {
        match self {
            Self::Node(stored) => {
                let StoredNode { thread, tid, probe, calls, packets, groups, events, off_cpu, profile, .. } = stored;
                let thread = ThreadId { name: thread, tid, probe, core_type: stored.instance };
                let counts = Counts { calls, packets, groups, events: events.map(Count::Whole), off_cpu, profile };
                let row = Row::new(Subject::Node(thread, stored.node), counts, stored.metrics);
                let idle = if stored.idle.calls > 0 { Some(stored.idle) } else { None };
                let StoredNode { dropped, depth, device, histogram, by_size, error, by_cpu, .. } = stored;
                let sampled = by_cpu.map(|by_cpu| Box::new(SampledCost { error, by_cpu }));
                Some(Row { idle, dropped, depth, device, histogram, by_size, sampled, ..row })
            }
            Self::Thread(stored) => {
                let StoredThread { thread, tid, probe, instance, events, off_cpu, profile, .. } = stored;
                let subject = match (&*thread, tid, probe) {
                    (TOTAL, 0, 0) => Subject::Sum(Sum::Threads(instance)),
                    (STARTED_LATER, 0, 0) => Subject::Sum(Sum::LaterThreads(instance)),
                    _ => Subject::Thread(ThreadId { name: thread, tid, probe, core_type: instance }),
                };
                let counts = Counts { events: events.map(Count::Whole), off_cpu, profile, ..Counts::default() };
                let row = Row::new(subject, counts, stored.metrics);
                let StoredThread { busy, on_cpu, headroom, unhooked: is_unhooked, packets, .. } = stored;
                Some(Row { busy: Some(busy), on_cpu, headroom, is_unhooked, interface_packets: packets, ..row })
            }
            Self::System { instance, cpu, socket, die, core, numa_node, packets, events, metrics } => {
                let core_type = if &*instance == TOTAL { None } else { Some(Arc::clone(&instance)) };
                let subject = match cpu {
                    Some(cpu) => Subject::Pmu { instance, cpu, socket },
                    None if die.or(core).or(numa_node).is_none() => Subject::Sum(Sum::Pmus(core_type, socket)),
                    None => Subject::Sum(Sum::Within(core_type, Locality { socket, die, core, numa_node })),
                };
                let counts = Counts { events, ..Counts::default() };
                Some(Row { interface_packets: packets, ..Row::new(subject, counts, metrics) })
            }
            Self::Port(stored) => Some(stored.into_row(ResourceKind::Port)),
            Self::Ring(stored) => Some(stored.into_row(ResourceKind::Ring)),
            Self::Pool(stored) => Some(stored.into_row(ResourceKind::Pool)),
            Self::Unknown => None,
        }
    }
}

impl StoredResource {
    fn into_row(self, kind: ResourceKind) -> Row {
        let counts = Counts { events: self.events.map(Count::Whole), ..Counts::default() };
        Row { device: self.device, ..Row::new(Subject::Resource(kind, self.name), counts, self.metrics) }
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { subject, counts, .. } = self;
        let level = match subject {
            Subject::Node(..) | Subject::Sum(Sum::Node(_)) => "node",
            Subject::Thread(_) | Subject::Sum(Sum::Threads(_) | Sum::LaterThreads(_)) => "thread",
            Subject::Pmu { .. } | Subject::Sum(Sum::Pmus(..) | Sum::Within(..)) => "system",
            Subject::Resource(kind, _) => kind.name(),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("level", level)?;
        if let Subject::Resource(_, name) = subject {
            map.serialize_entry("name", name)?;
        } else if level != "system" {
            let (tid, probe) = subject.thread().map_or((0, 0), |thread| (thread.tid, thread.probe));
            map.serialize_entry("thread", subject.thread_name().unwrap_or_default())?;
            map.serialize_entry("tid", &tid)?;
            if level == "thread" || probe != 0 {
                map.serialize_entry("probe", &probe)?;
            }
        }
        if self.is_unhooked {
            map.serialize_entry("unhooked", &true)?;
        }
        write_if_some(&mut map, "device", self.device.as_ref())?;
        write_if_some(&mut map, "instance", subject.instance())?;
        write_if_some(&mut map, "cpu", subject.cpu())?;
        let Locality { socket, die, core, numa_node } = subject.place();
        for (key, number) in [("socket", socket), ("die", die), ("core", core), ("numa_node", numa_node)] {
            write_if_some(&mut map, key, number)?;
        }
        if let Some(node) = subject.node() {
            map.serialize_entry("node", node)?;
            map.serialize_entry("calls", &counts.calls)?;
            map.serialize_entry("packets", &counts.packets)?;
            write_if_some(&mut map, "dropped", self.dropped)?;
            write_if_some(&mut map, "depth", self.depth)?;
            map.serialize_entry("groups", &counts.groups)?;
        }
        write_if_some(&mut map, "packets", self.interface_packets)?;
        map.serialize_entry("events", &counts.events)?;
        map.serialize_entry("metrics", &self.metrics)?;
        if let Some(sampled) = &self.sampled {
            map.serialize_entry("error", &sampled.error)?;
            map.serialize_entry("by_cpu", &sampled.by_cpu)?;
        }
        write_if_some(&mut map, "off_cpu", counts.off_cpu.as_ref())?;
        write_if_some(&mut map, "on_cpu", self.on_cpu)?;
        write_if_some(&mut map, "busy", self.busy.as_ref())?;
        write_if_some(&mut map, "profile", counts.profile.as_ref())?;
        if level == "node" {
            map.serialize_entry("idle", self.idle.as_deref().unwrap_or(&Counts::default()))?;
        }
        write_if_some(&mut map, "histogram", self.histogram.as_ref())?;
        if !self.by_size.is_empty() {
            map.serialize_entry("by_size", &self.by_size)?;
        }
        if let Some(headroom) = &self.headroom {
            map.serialize_entry("load", &headroom.load)?;
            map.serialize_entry("capacity", &headroom.capacity)?;
            map.serialize_entry("bursts", &headroom.bursts)?;
        }
        map.end()
    }
}

fn write_if_some<M: SerializeMap>(map: &mut M, key: &str, value: Option<impl Serialize>) -> Result<(), M::Error> {
    match value {
        Some(value) => map.serialize_entry(key, &value),
        None => Ok(()),
    }
}
