//! A snapshot's rows, and the values in them.

use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_events::Problem;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::histogram::Histogram;
use crate::snapshot::is_zero;

/// A row of any level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "level", rename_all = "lowercase")]
pub enum Row {
    /// A stage of a worker's loop.
    Node(NodeRow),
    /// A worker.
    Thread(ThreadRow),
}

/// One node of one thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRow {
    /// The probe's name.
    pub thread: Arc<str>,
    /// The thread that last held the probe.
    pub tid: u32,
    /// The probe's number.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub probe: u32,
    /// The core type, on a hybrid CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Arc<str>>,
    /// The node's name.
    pub node: Arc<str>,
    /// Laps, sampled or not, without idle polls.
    pub calls: u64,
    /// Their packets.
    pub packets: u64,
    /// What was measured. Everything below derives from this.
    pub groups: Vec<Group>,
    /// Scaled to the row, less the probe's own cost.
    pub events: Named<Value<u64>>,
    /// The bundle's metrics.
    pub metrics: Named<Value<f64>>,
    /// The node's empty polls.
    pub idle: Idle,
    /// The distribution of its cost per call, under `--histogram`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub histogram: Option<Box<Histogram>>,
}

/// One thread. It has no packets of its own, as a packet passes through any number of nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ThreadRow {
    /// The probe's name.
    pub thread: Arc<str>,
    /// The thread that last held the probe.
    pub tid: u32,
    /// The probe's number.
    pub probe: u32,
    /// The sum of its nodes, idle polls included, and then what the kernel counts for every thread.
    pub events: Named<Value<u64>>,
    /// Those of the bundle's metrics that need neither calls nor packets.
    pub metrics: Named<Value<f64>>,
    /// The share of its nodes' time that did not go to idle polls.
    pub busy: Value<f64>,
}

/// A node's empty polls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Idle {
    /// How many, sampled or not.
    pub calls: u64,
    /// As in [`NodeRow`].
    pub groups: Vec<Group>,
    /// As in [`NodeRow`]. Empty if there were no idle polls.
    pub events: Named<Value<u64>>,
}

/// The laps in which one set of events was measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// How many.
    pub calls: u64,
    /// Their packets.
    pub packets: u64,
    /// The totals, with the probe's own cost still in them.
    pub raw: Named<u64>,
    /// That cost.
    #[serde(serialize_with = "whole_where_possible")]
    pub cost_per_call: Named<f64>,
    /// Under a budget, which samples long bursts more often than short ones: the same laps, each counted as many times
    /// as it stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weighted: Option<Box<Weighted>>,
}

/// A group's totals, weighted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Weighted {
    /// As in [`Group`].
    pub calls: u64,
    /// As in [`Group`].
    pub packets: u64,
    /// As in [`Group`].
    pub raw: Named<u64>,
}

/// How far a value can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// Every call was measured.
    Exact,
    /// Scaled up from the calls that were.
    Estimated,
    /// There is no value.
    Absent,
}

/// An event's count or a metric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value<T> {
    /// How far it can be trusted.
    pub status: Status,
    /// `None` if absent.
    pub value: Option<T>,
    /// The share of calls that were measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub coverage: Option<f64>,
    /// The share of time that was, if the counters were off the PMU for some and the clock was counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_coverage: Option<f64>,
    /// A metric's unit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Arc<str>>,
    /// Why it is absent.
    #[serde(flatten)]
    pub problem: Option<Arc<Problem>>,
}

/// A JSON object that keeps its order. Every row has the same few keys, so they are shared and not hashed.
#[derive(Clone, Debug, PartialEq)]
pub struct Named<T>(pub Vec<(Arc<str>, T)>);

impl<T> Value<T> {
    /// A value that covers this share of its calls.
    pub(crate) fn new(value: T, is_exact: bool, coverage: f64) -> Self {
        let (status, coverage) = if is_exact { (Status::Exact, 1.0) } else { (Status::Estimated, coverage) };
        Self { status, value: Some(value), coverage: Some(coverage), time_coverage: None, unit: None, problem: None }
    }

    pub(crate) fn absent(problem: &Arc<Problem>) -> Self {
        let problem = Some(Arc::clone(problem));
        Self { status: Status::Absent, value: None, coverage: None, time_coverage: None, unit: None, problem }
    }
}

impl Group {
    /// The calls, packets and raw totals whose ratios hold for the whole row.
    pub fn representative(&self) -> (u64, u64, &Named<u64>) {
        self.weighted.as_ref().map_or((self.calls, self.packets, &self.raw), |all| (all.calls, all.packets, &all.raw))
    }
}

impl Status {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Estimated => "estimated",
            Self::Absent => "absent",
        }
    }
}

impl<T> Named<T> {
    /// The value under a key.
    pub fn get(&self, key: &str) -> Option<&T> {
        self.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// The keys and values, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, value)| (&**name, value))
    }
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<(Arc<str>, T)> for Named<T> {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, T)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

impl<T: Serialize> Serialize for Named<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(IndexMap::<Arc<str>, T>::deserialize(deserializer)?.into_iter().collect())
    }
}

/// A cost in instructions is a whole number, and is written as one. A cost in ticks is an average.
pub(crate) fn whole_where_possible<S: Serializer>(costs: &Named<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    let number =
        |cost: f64| if cost == cost as u64 as f64 { serde_json::Value::from(cost as u64) } else { cost.into() };
    serializer.collect_map(costs.iter().map(|(event, cost)| (event, number(*cost))))
}
