//! The snapshot, which is also its JSON form. `docs/reference.md` describes the fields for users.

use std::fmt::{self, Display, Formatter};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use indexmap::IndexMap;
use pmuscope_events::{HostDescription, Metric, Problem, printable};
use serde::{Deserialize, Serialize};

use crate::bottleneck::{Bottleneck, Hints};
use crate::formulas::NOT_ON_THIS_CPU;
use crate::json::{from_json, json};
use crate::measured::{Named, write_costs};
use crate::packets::Packets;
use crate::profile::Profiling;
use crate::receive_path::ReceivePath;
use crate::row::{Counts, Row};
use crate::row_json::read_rows;
use crate::subject::Subject;
use crate::value::{Value, is_zero};

const SCHEMA: u64 = 1;

/// Why `stat` has no value for a metric that reads `packets`, unless it is given an interface.
pub static NO_INTERFACE: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("there are no packets to divide by").fix("name an interface with --per-packet").into()
});
/// Why `stat` has no `busy`, and no value for a metric that reads `calls`.
pub static NO_NODES: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("only an application's own probes see its calls").fix("open a session in the application").into()
});

/// The rows of a session, of a `stat` or of the receive path, at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub schema: u64,
    pub app: String,
    pub pid: u32,
    /// A random name, for where application names and pids collide.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub session: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// When the snapshot was taken, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<f64>,
    /// How the rows' profiles were taken, if they have any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profiling: Option<Profiling>,
    /// The labels from `--label`.
    pub labels: IndexMap<String, String>,
    /// The program's GNU build id in hexadecimal, if this is a session and the program was linked with one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_id: Option<String>,
    /// The flags that the epoch was counted with, which are empty for the defaults. Only a session has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub options: Option<String>,
    pub host: HostDescription,
    /// The bundle's name, or `None` for a plain list of events.
    pub bundle: Option<String>,
    /// The epoch's number, which counts from 1.
    pub epoch: u64,
    /// The epoch's length so far.
    pub seconds: f64,
    /// False under `--off`, and after a stop.
    pub counting: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control: Option<ControlAddress>,
    /// The key of the event that is the clock, if that is counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock: Option<Arc<str>>,
    /// The formula of each metric, so that an interval's can be worked out from two snapshots.
    pub formulas: Named<String>,
    /// The formulas that differ on each core type, with `None` for a metric that the core type lacks.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub formulas_by_instance: IndexMap<Arc<str>, IndexMap<Arc<str>, Option<String>>>,
    /// What the bundle says about each metric that can be high.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub hints: Hints,
    /// The bottlenecks, which follow from the hints and the rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bottlenecks: Vec<Bottleneck>,
    /// What was counted from outside, if this is no session.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stat: Option<Stat>,
    /// What was measured of the kernel's receive path, if the nodes are its parts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xdp: Option<ReceivePath>,
    pub threads: Vec<Thread>,
    /// How many of the application's threads have no rows here, so that every sum lacks them. A note says why.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub missing_threads: u32,
    /// The rows. In a session, each thread has one for every node that it has called, and then its own. The threads
    /// that reach no hook come last.
    #[serde(deserialize_with = "read_rows")]
    pub rows: Vec<Row>,
    /// The rows of the ports, rings and pools that plug-ins report.
    #[serde(default, deserialize_with = "read_rows", skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Row>,
    /// What a reader of the numbers should know, each thing once.
    pub notes: Vec<Note>,
}

/// A run of `stat`, or one interval of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    /// What the run counted, in words.
    pub target: String,
    /// `user` or `user and kernel`, for the events that have no modifier. `None` if none of them has modes.
    pub modes: Option<String>,
    /// For an interval, the seconds from the start of the run to its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed: Option<f64>,
    /// The command's exit status as a shell gives it, once the command has ended by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_status: Option<u8>,
    /// The packets of the interface that `--per-packet` names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub packets: Option<Packets>,
}

/// What has become of an application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// The application holds its segment's lock.
    Running,
    /// A signal, a debugger or its cgroup has stopped the application.
    Frozen,
    /// The application died without closing its session, and is not known to have meant to.
    Crashed,
    /// The application did not close its session, but stopped on request or of its own accord, as at a SIGTERM.
    Ended,
    Closed,
}

/// Where a session's control thread runs and listens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ControlAddress {
    /// The thread's CPUs, as a list such as `0-3,8`.
    pub cpus: String,
    /// The path of the thread's socket, as the application sees it.
    pub socket: String,
}

/// How a thread counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// The probe's name.
    pub thread: Arc<str>,
    /// The thread that last held the probe.
    pub tid: u32,
    /// The probe's number, which tells it from others of its name for the whole epoch.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub probe: u32,
    /// The name under which a table adds the thread up with others, if it has an ambient probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<Arc<str>>,
    /// `rdpmc`, `mrs`, `read(2)`, `clock` or `none`.
    pub read: String,
    /// The thread reads its counters in one burst out of this many, on average.
    pub sample: u32,
    /// What the thread has made of `--budget`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetUse>,
    /// The events of each group, if there are several, which are multiplexed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Vec<Arc<str>>>,
    /// What one lap costs.
    #[serde(serialize_with = "write_costs")]
    pub cost_per_call: Named<f64>,
}

/// What the probe may add to a thread's work and what it does add, in percent of the time of its busy bursts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetUse {
    pub percent: f64,
    /// An estimate for the latest bursts. `None` until some have been timed.
    pub overhead_percent: Option<f64>,
    /// The part of the overhead which no sampling removes.
    pub unsampled_percent: Option<f64>,
}

/// A problem, and the events that it concerns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// The events that are absent because of the problem.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent: Vec<Arc<str>>,
    #[serde(flatten)]
    pub problem: Problem,
}

impl Snapshot {
    /// An empty snapshot that is taken now, of a plan with these metrics.
    pub fn of_metrics(metrics: &IndexMap<Arc<str>, Metric>) -> Self {
        let mut snapshot = Self {
            schema: SCHEMA,
            time: SystemTime::UNIX_EPOCH.elapsed().ok().map(|time| time.as_micros() as f64 / 1e6),
            formulas: metrics.iter().filter_map(|(name, m)| Some((name.clone(), m.formula.clone()?.into()))).collect(),
            hints: metrics.iter().filter_map(|(name, m)| Some((name.clone(), m.hint.clone()?))).collect(),
            ..Self::default()
        };
        for (name, metric) in metrics {
            for (instance, formula) in &metric.by_instance {
                let own = snapshot.formulas_by_instance.entry(Arc::clone(instance)).or_default();
                own.insert(Arc::clone(name), formula.clone().map(String::from));
            }
        }
        snapshot
    }

    /// Whether the application has ended, so that the totals are final.
    pub fn has_ended(&self) -> bool {
        self.state.is_some_and(State::has_ended)
    }

    /// When this ended, in seconds from the start of its run, if it is one interval of `stat` or of `xdp`.
    pub fn elapsed(&self) -> Option<f64> {
        match &self.stat {
            Some(stat) => stat.elapsed,
            None => self.xdp.as_ref()?.elapsed,
        }
    }

    pub fn is_multiplexed(&self) -> bool {
        self.threads.iter().any(|thread| !thread.groups.is_empty())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| matches!(row.subject, Subject::Node(..)))
    }

    /// The own rows of the workers, or of the threads of a `stat`.
    pub fn thread_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| matches!(row.subject, Subject::Thread(_)) && !row.is_unhooked)
    }

    /// The rows of the threads that run and reach no hook.
    pub fn unhooked_rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| row.is_unhooked)
    }

    /// The rows of a `stat` that stand for the whole: its totals, or all of its rows if it needed no total.
    pub fn summaries(&self) -> impl Iterator<Item = &Row> {
        let rows = if self.stat.is_some() { self.rows.as_slice() } else { &[] };
        let has_totals = rows.iter().any(|row| row.subject.is_total());
        rows.iter().filter(move |row| row.subject.is_total() || !has_totals)
    }

    /// The clock's count among a row's events, unless it is absent.
    pub fn ticks(&self, counts: &Counts) -> Option<u64> {
        counts.event(self.clock.as_ref()?)
    }

    pub fn to_json(&self) -> String {
        json(self)
    }

    /// Reads what [`Snapshot::to_json`] wrote, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self, Problem> {
        from_json(text, "snapshot", SCHEMA)
    }
}

impl Stat {
    /// Whether this run could have had a value for a metric, if all had gone well.
    pub(crate) fn could_have(metric: &Value<f64>) -> bool {
        metric.problem().is_none_or(|problem| ![&*NOT_ON_THIS_CPU, &*NO_INTERFACE, &*NO_NODES].contains(&problem))
    }
}

impl Note {
    /// Adds a problem to a list unless it is there already, and an event to those that it makes absent.
    pub fn add(notes: &mut Vec<Self>, problem: &Problem, absent: Option<&Arc<str>>) {
        let position = notes.iter().position(|note| note.problem == *problem).unwrap_or_else(|| {
            notes.push(Self::from(problem.clone()));
            notes.len() - 1
        });
        let events = &mut notes[position].absent;
        if let Some(event) = absent
            && !events.contains(event)
        {
            events.push(Arc::clone(event));
        }
    }
}

impl Display for Note {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.absent.as_slice() {
            [] => write!(f, "note: {}", self.problem.one_line()),
            events => write!(f, "{} absent: {}", printable(&events.join(", ")), self.problem.one_line()),
        }
    }
}

impl From<Problem> for Note {
    fn from(problem: Problem) -> Self {
        Self { absent: Vec::new(), problem }
    }
}

impl State {
    /// The state's name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Frozen => "frozen",
            Self::Crashed => "crashed",
            Self::Ended => "ended",
            Self::Closed => "closed",
        }
    }

    /// Whether the totals are final.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Crashed | Self::Ended | Self::Closed)
    }
}
