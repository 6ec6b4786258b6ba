//! What a row is about.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The name of a row that sums all the threads or all the CPUs of a `stat`.
pub const TOTAL: &str = "total";
/// The name of the row for [`Sum::LaterThreads`].
pub const STARTED_LATER: &str = "started later";
/// The node that gets what lies between a burst's last lap and the next `begin`.
pub const UNATTRIBUTED: &str = "unattributed";
/// The node to which a plug-in gives the time that may be either. That time is kept as the node's `idle`, and so is no cost.
pub const WAIT_OR_WORK: &str = "wait_or_work";
/// The node with which a plug-in such as VPP's ends each burst. Its packets are those that have entered the thread.
pub(crate) const MAIN_LOOP: &str = "main-loop";
/// In a table, this follows a node's name on the line for its empty polls.
pub(crate) const IDLE_SUFFIX: &str = " (idle)";
/// In a table, this names the line for a whole worker.
pub(crate) const WHOLE_THREAD: &str = "(thread)";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// The node with this name, on one worker.
    Node(ThreadId, Arc<str>),
    /// A worker, or a command, a process or a thread that `stat` has counted.
    Thread(ThreadId),
    /// A CPU or an uncore instance that `stat` has counted.
    Pmu {
        /// The uncore instance, the core type on a hybrid CPU, or `cpu`.
        instance: Arc<str>,
        /// The CPU. An uncore instance is reached through this one.
        cpu: usize,
        /// The CPU's socket, if sysfs gives it.
        socket: Option<u32>,
    },
    Sum(Sum),
    /// The port, the ring or the pool with this name.
    Resource(ResourceKind, Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResourceKind {
    Port,
    Ring,
    Pool,
}

impl ResourceKind {
    pub const ALL: [Self; 3] = [Self::Port, Self::Ring, Self::Pool];

    /// The kind's `level` in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Port => "port",
            Self::Ring => "ring",
            Self::Pool => "pool",
        }
    }

    /// The keys of the row's events.
    pub fn keys(self) -> [&'static str; 2] {
        if self.has_totals() { ["missed", "alloc_failures"] } else { ["used", "size"] }
    }

    /// Whether the values add up over time. Those of any other kind are of one moment.
    pub fn has_totals(self) -> bool {
        self == Self::Port
    }
}

/// What a sum covers. `stat` never adds two core types, so on a hybrid CPU its sums have the name of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Sum {
    /// The node with this name, on all workers.
    Node(Arc<str>),
    /// All the threads of a `stat`, on this core type.
    Threads(Option<Arc<str>>),
    /// The threads and processes that started after a `stat` began, on this core type.
    LaterThreads(Option<Arc<str>>),
    /// The CPUs of this core type and the uncore instances, on this socket or on all.
    Pmus(Option<Arc<str>>, Option<u32>),
    /// The same, in one core, die or NUMA node.
    Within(Option<Arc<str>>, Locality),
}

/// A core, a die or a NUMA node. The numbers of the first two start again in each socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Locality {
    pub socket: Option<u32>,
    pub die: Option<u32>,
    pub core: Option<u32>,
    pub numa_node: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ThreadId {
    /// The probe's name. Under `stat`, this is the kernel's name for the thread.
    pub name: Arc<str>,
    /// The kernel's id. A probe can pass from thread to thread, and this is the last that held it.
    pub tid: u32,
    /// The probe's number, which counts from 1. The threads of a `stat` have no probe, and so have 0.
    pub probe: u32,
    /// The core type that the counts are from, on a hybrid CPU.
    pub core_type: Option<Arc<str>>,
}

impl Subject {
    /// The node's name, if the subject is a node on one worker or on all.
    pub fn node(&self) -> Option<&Arc<str>> {
        match self {
            Self::Node(_, node) | Self::Sum(Sum::Node(node)) => Some(node),
            _ => None,
        }
    }

    /// The thread, if the subject is one thread or a node on one.
    pub fn thread(&self) -> Option<&ThreadId> {
        match self {
            Self::Node(thread, _) | Self::Thread(thread) => Some(thread),
            _ => None,
        }
    }

    /// The name of the subject's thread, or of the threads that it sums.
    pub fn thread_name(&self) -> Option<&str> {
        match self {
            Self::Sum(Sum::Threads(_)) => Some(TOTAL),
            Self::Sum(Sum::LaterThreads(_)) => Some(STARTED_LATER),
            _ => self.thread().map(|thread| &*thread.name),
        }
    }

    /// The core type or the uncore instance. A sum of CPUs that has no core type is called [`TOTAL`].
    pub fn instance(&self) -> Option<&str> {
        match self {
            Self::Node(thread, _) | Self::Thread(thread) => thread.core_type.as_deref(),
            Self::Pmu { instance, .. } => Some(instance),
            Self::Sum(Sum::Node(_)) | Self::Resource(..) => None,
            Self::Sum(Sum::Threads(core_type) | Sum::LaterThreads(core_type)) => core_type.as_deref(),
            Self::Sum(Sum::Pmus(core_type, _) | Sum::Within(core_type, _)) => {
                Some(core_type.as_deref().unwrap_or(TOTAL))
            }
        }
    }

    /// The CPU, if the subject is one or is reached through one.
    pub fn cpu(&self) -> Option<usize> {
        if let Self::Pmu { cpu, .. } = self { Some(*cpu) } else { None }
    }

    /// The socket, if the subject is known to lie within one.
    pub fn socket(&self) -> Option<u32> {
        self.place().socket
    }

    /// Where the subject is known to lie.
    pub fn place(&self) -> Locality {
        match *self {
            Self::Pmu { socket, .. } | Self::Sum(Sum::Pmus(_, socket)) => Locality { socket, ..Locality::default() },
            Self::Sum(Sum::Within(_, place)) => place,
            _ => Locality::default(),
        }
    }

    /// Whether the subject is a CPU, an uncore instance or a sum of those.
    pub fn is_of_system(&self) -> bool {
        matches!(self, Self::Pmu { .. } | Self::Sum(Sum::Pmus(..) | Sum::Within(..)))
    }

    /// Whether the subject sums the other rows of a `stat`, over all sockets.
    pub fn is_total(&self) -> bool {
        matches!(self, Self::Sum(Sum::Threads(_) | Sum::Pmus(_, None)))
    }

    /// The subject in words, such as `S0 CPU3`.
    pub fn label(&self) -> String {
        let instance = self.instance().unwrap_or_default();
        let on_core_type = if instance.is_empty() { String::new() } else { format!(" on {instance}") };
        let socket = self.socket().map(|socket| format!("S{socket} ")).unwrap_or_default();
        match self {
            Self::Node(_, node) | Self::Sum(Sum::Node(node)) => node_label(node),
            Self::Thread(thread) => format!("{}-{}{on_core_type}", thread.name, thread.tid),
            Self::Pmu { cpu, .. } if instance == "cpu" => format!("{socket}CPU{cpu}"),
            Self::Pmu { cpu, .. } => format!("{socket}{instance} (CPU{cpu})"),
            Self::Sum(Sum::Threads(_)) => format!("{TOTAL}{on_core_type}"),
            Self::Sum(Sum::LaterThreads(_)) => format!("{STARTED_LATER}{on_core_type}"),
            Self::Sum(Sum::Pmus(..)) => format!("{socket}{instance}"),
            Self::Sum(Sum::Within(_, place)) => {
                let parts = [('S', place.socket), ('D', place.die), ('C', place.core), ('N', place.numa_node)];
                let known = parts.into_iter().filter_map(|(letter, number)| Some(format!("{letter}{}", number?)));
                format!("{} {instance}", Vec::from_iter(known).join("-"))
            }
            Self::Resource(kind, name) => format!("{} {name}", kind.name()),
        }
    }
}

/// A node's name for people to read. A name that looks like one of a table's own lines is put in quotes.
pub fn node_label(name: &str) -> String {
    let bare = name.trim();
    if bare.eq_ignore_ascii_case(TOTAL) || bare == WHOLE_THREAD || bare.ends_with(IDLE_SUFFIX) {
        format!("\"{name}\"")
    } else {
        name.to_owned()
    }
}
