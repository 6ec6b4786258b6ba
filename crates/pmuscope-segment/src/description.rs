//! What the segment says about its own contents. These are stored in it as JSON.

use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_counter::LogGaps;
use pmuscope_events::{HostDescription, Metric, Problem};
use pmuscope_snapshot::ControlAddress;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;
use crate::ring::RingDescription;

/// The session, and what it counts in its current epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionDescription {
    /// A random name, for where application names and pids collide.
    pub session: String,
    pub app: String,
    /// The application's process, in its own pid namespace.
    pub pid: u32,
    /// The labels from `--label`.
    pub labels: IndexMap<String, String>,
    /// The program's GNU build id in hexadecimal, unless it was linked without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// The flags that the epoch is counted with, which are empty for the defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<String>,
    pub host: HostDescription,
    /// The epoch's number, which counts from 1.
    pub epoch: u64,
    /// When the epoch started, by [`crate::now`].
    pub started: u64,
    /// The [`crate::monotonic_offset`] of the application's time namespace.
    #[serde(default)]
    pub monotonic_offset: i64,
    /// When the epoch started, in ticks.
    pub started_ticks: u64,
    /// When the epoch was stopped, if it was. An epoch that has never counted stopped as it started.
    pub stopped: Option<u64>,
    /// False under `--off`, and after a stop.
    pub counting: bool,
    /// The bundle's name. `None` for a plain list of events.
    pub bundle: Option<String>,
    /// The key of every event that was asked for, whether it can be counted or not.
    pub events: Vec<Arc<str>>,
    /// The key of the event that is the clock.
    pub clock: Option<Arc<str>>,
    pub metrics: IndexMap<Arc<str>, Metric>,
    pub control: Option<ControlAddress>,
    /// How many threads have wanted a block in this epoch, and have none. The notes say why.
    pub missing_threads: u32,
    /// What is amiss with the session as a whole, or with its plan.
    pub notes: Vec<Problem>,
    /// How to read the threads' rings, if they have any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceDescription>,
}

/// What a reader needs to know about an epoch's rings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TraceDescription {
    pub started: Moment,
    /// The names of the marks, by id.
    pub marks: Vec<Arc<str>>,
    /// The keys of the events that `lib.pmu.read` takes, by index.
    pub counters: Vec<Arc<str>>,
    /// The events that `lib.pmu.read` has recorded from counters other than the session's, by id.
    pub outside_counters: Vec<Arc<str>>,
    /// Where the session saves its trace.
    pub dir: String,
}

/// What one thread counts in one epoch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadDescription {
    /// The probe's name. The segment's writer adds it to the JSON of the other fields, which a pool's threads share.
    #[serde(skip_serializing)]
    pub name: Arc<str>,
    /// The name of the thread's pool, if it has an ambient probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Arc<str>>,
    /// The core PMU that it counts on, where the host has several. Such counts say nothing about the other types.
    pub instance: Option<Arc<str>>,
    pub read: String,
    /// Why a read is a system call, if it is one.
    pub syscall: Option<Problem>,
    /// Why a read from user space is slow, if it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trapped: Option<Problem>,
    /// The thread reads its counters in one burst out of this many, on average. A budget starts from this.
    pub sample: u32,
    /// The percentage from `--budget`.
    pub budget_percent: Option<f64>,
    /// The event of which the thread keeps histograms.
    pub histogram: Option<Arc<str>>,
    /// The events that the thread cannot count, each with the reason.
    pub absent: IndexMap<Arc<str>, Arc<Problem>>,
    /// The events that any code makes count, so that a zero in the calibration means a broken PMU.
    pub always_count: Vec<Arc<str>>,
    /// The events that a core PMU counts. Some PMUs open an event that they do not have, and leave it at 0.
    pub hardware: Vec<Arc<str>>,
    /// Whether the thread measures its time off the CPU, or else why not. `None` if it does not count the clock.
    pub off_cpu: Option<Result<(), Arc<Problem>>>,
    /// The sets of cells, in the block's order. Every call is added to exactly one, not counting the weighted.
    pub groups: Vec<GroupDescription>,
    /// The thread's ring, if it traces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ring: Option<RingDescription>,
    /// What the kernel does not log for the thread's trigger.
    #[serde(default, skip_serializing_if = "LogGaps::is_empty")]
    pub log_gaps: LogGaps,
}

/// One set of cells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupDescription {
    pub role: Role,
    /// The key of each total in a cell.
    pub events: Vec<Arc<str>>,
}

/// Which calls a group gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The calls in which nothing was read.
    Unsampled,
    /// The calls that the counters measured whole.
    Counted,
    /// The calls during which the counters were off the PMU, with the reason. Only the clock measured them.
    OffPmu(Arc<Problem>),
    /// The counted ones again, under a budget: each times the `sample` of its moment.
    Weighted,
}

impl ThreadDescription {
    /// How many totals the nodes' costs by burst size have, unless the thread counts nothing.
    pub(crate) fn studied_events(&self) -> Option<usize> {
        self.groups.iter().find(|group| group.role == Role::Counted).map(|group| group.events.len())
    }

    /// Whether the thread's block has words for the time off the CPU.
    pub(crate) fn measures_off_cpu(&self) -> bool {
        matches!(self.off_cpu, Some(Ok(())))
    }
}

/// The last thread that a segment was given. The next thread of a pool differs from it only in its name.
#[derive(Debug, Default)]
pub(crate) struct LastThread {
    description: ThreadDescription,
    /// This is empty before the first thread.
    json_without_name: Vec<u8>,
}

impl LastThread {
    /// The JSON of a thread, which becomes the last one.
    pub(crate) fn json_of(&mut self, thread: &ThreadDescription) -> Result<Vec<u8>, Problem> {
        self.description.name = Arc::clone(&thread.name);
        if self.json_without_name.is_empty() || self.description != *thread {
            *self = Self { json_without_name: to_json(thread)?, description: thread.clone() };
        }
        let after_brace = &self.json_without_name[1..];
        Ok([br#"{"name":"#, &to_json(&thread.name)?[..], b",", after_brace].concat())
    }
}

pub(crate) fn to_json(description: &impl Serialize) -> Result<Vec<u8>, Problem> {
    serde_json::to_vec(description).map_err(|error| Problem::new(error.to_string()))
}

/// Whether Prometheus takes this as a label's name.
pub fn is_label_key(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_alphabetic()) && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_thread_has_its_own_json_whichever_came_before() {
        let mut last = LastThread::default();
        for (name, sample) in [("w0", 1), ("w1", 1), ("\"w\\2\"", 1), ("w1", 64), ("", 64), ("w0", 1)] {
            let thread = ThreadDescription { name: name.into(), sample, ..Default::default() };
            let json = last.json_of(&thread).unwrap();
            assert_eq!(serde_json::from_slice::<ThreadDescription>(&json).unwrap(), thread);
        }
    }
}
