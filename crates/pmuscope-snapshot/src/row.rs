//! The one kind of row, which is a subject with its values.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use crate::bursts::NodeClass;
use crate::count::Count;
use crate::headroom::Headroom;
use crate::histogram::Histogram;
use crate::measured::Measured;
use crate::names::queues_of_device;
use crate::profile::Profile;
use crate::receive_path::SampledCost;
use crate::subject::Subject;
use crate::value::{Value, Values};

/// What was counted of a node, a thread, a CPU, an uncore instance, a sum of those, or a resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub subject: Subject,
    /// The counts. A node's leave out its empty polls, and a thread's include them.
    pub counts: Counts,
    /// Those of the bundle's metrics that the subject has the inputs for.
    pub metrics: Values<f64>,
    /// A node's empty polls, if it had any. For `unattributed`, these are what followed the bursts that found nothing.
    pub idle: Option<Box<Counts>>,
    /// The packets that a node was offered and did not take, if a plug-in counts them.
    pub dropped: Option<u64>,
    /// How many entries were waiting in a node's queue when a plug-in last looked.
    pub depth: Option<u64>,
    /// The name of the device behind a node or a port, if a plug-in gives one.
    pub device: Option<Arc<str>>,
    /// The distribution of a node's cost per call, under `--histogram`.
    pub histogram: Option<Box<Histogram>>,
    /// A node's cost by the size of its thread's bursts, smallest first.
    pub by_size: Box<[NodeClass]>,
    /// The error of a node whose cost comes from samples, and its part on each CPU.
    pub sampled: Option<Box<SampledCost>>,
    /// A worker's capacity and load. A stored snapshot may lack them.
    pub headroom: Option<Box<Headroom>>,
    /// The share of a thread's time that went neither to empty polls nor to being switched out.
    pub busy: Option<Value<f64>>,
    /// The ticks for which a worker ran, by the kernel's accounts, if it could not measure its time off the CPU.
    pub on_cpu: Option<u64>,
    /// Whether the subject is a thread that has reached no hook of its plug-in, and so is no worker.
    pub is_unhooked: bool,
    /// The packets of the interface that `stat --per-packet` names.
    pub interface_packets: Option<u64>,
}

/// A row's events, and for a node the laps in which they happened. The JSON form is that of a node's `idle`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    /// A node's laps, sampled or not.
    pub calls: u64,
    /// The packets of those laps. A thread has none of its own, as a packet passes through any number of its nodes.
    #[serde(skip)]
    pub packets: u64,
    /// What each group of counters measured of a node. The events derive from this.
    pub groups: Box<[Measured]>,
    /// The count of each event, scaled to the whole row and less the probe's own cost.
    #[serde(deserialize_with = "read_whole_counts")]
    pub events: Values<Count>,
    /// The ticks for which a worker was switched out, which the event `ticks` leaves out. A stored snapshot that lacks
    /// this value has that time in `ticks`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub off_cpu: Option<Value<u64>>,
    /// The functions that samples fell in. For a worker's own row, these are the samples that no node has claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Box<Profile>>,
}

impl Row {
    /// A row that has only what every subject has.
    pub fn new(subject: Subject, counts: Counts, metrics: Values<f64>) -> Self {
        Self {
            subject,
            counts,
            metrics,
            idle: None,
            dropped: None,
            depth: None,
            device: None,
            histogram: None,
            by_size: Box::default(),
            sampled: None,
            headroom: None,
            busy: None,
            on_cpu: None,
            is_unhooked: false,
            interface_packets: None,
        }
    }

    /// The name of the row's node. Any other subject gives an empty name.
    pub fn node(&self) -> &str {
        self.subject.node().map_or("", |node| node)
    }

    /// Whether the row is of the node with this name, or of one of the queues that a name such as `rx.0.*` stands for.
    pub fn is_named(&self, name: &str) -> bool {
        self.node() == name || queues_of_device(self.node()).is_some_and(|queues| queues == name)
    }

    /// The number of the row's probe, if the row is of one thread.
    pub fn probe(&self) -> Option<u32> {
        self.subject.thread().map(|thread| thread.probe)
    }

    /// A worker's load, unless that is absent.
    pub fn load(&self) -> Option<f64> {
        self.headroom.as_ref()?.load.get()
    }

    /// The share of its CPU that other tasks have left to a polling worker, if they have taken a tenth or more.
    pub fn cpu_share(&self) -> Option<f64> {
        self.headroom.as_ref()?.capacity.cpu_share
    }

    /// A worker's load, on the share of its CPU that other tasks leave it.
    pub fn load_on_own_share(&self) -> Option<f64> {
        Some(self.load()? / self.cpu_share().unwrap_or(1.0))
    }

    pub fn idle_calls(&self) -> u64 {
        self.idle.as_ref().map_or(0, |idle| idle.calls)
    }

    /// The row's counts, and then those of its empty polls.
    pub fn all_counts(&self) -> impl Iterator<Item = &Counts> {
        std::iter::once(&self.counts).chain(self.idle.as_deref())
    }

    pub fn all_counts_mut(&mut self) -> impl Iterator<Item = &mut Counts> {
        std::iter::once(&mut self.counts).chain(self.idle.as_deref_mut())
    }
}

impl Counts {
    /// An event's count, unless that is absent.
    pub fn event(&self, name: &str) -> Option<u64> {
        self.events.number(name).map(Count::whole)
    }

    /// The ticks off the CPU, unless they are absent.
    pub fn off_cpu_ticks(&self) -> Option<u64> {
        self.off_cpu.as_ref()?.get()
    }

    /// How much of an event has been subtracted from the measured laps as the probe's own.
    #[inline]
    pub(crate) fn probe_cost(&self, event: &str) -> f64 {
        self.groups.iter().map(|group| group.cost_per_call.get(event).unwrap_or(&0.0) * group.calls as f64).sum()
    }

    pub fn has_estimates(&self) -> bool {
        self.events.values().iter().any(|value| matches!(value, Value::Estimated { .. }))
    }
}

fn read_whole_counts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Values<Count>, D::Error> {
    Ok(Values::<u64>::deserialize(deserializer)?.map(Count::Whole))
}
