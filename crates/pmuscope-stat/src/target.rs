//! What a run counts. Uncore events are counted for the whole system, whatever it is.

use std::fs;
use std::time::Duration;

use pmuscope_counter::Subject;
use pmuscope_events::{Host, Problem, cpu_list};

/// Whose events are counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A program that the caller is about to start, and all that it starts.
    Command(String),
    /// Every thread of these processes, and all that they start.
    Processes(Vec<u32>),
    /// These threads, and all that they start.
    Threads(Vec<u32>),
    /// These CPUs, in ascending order.
    Cpus(Vec<usize>),
    /// Every CPU that is online.
    System,
}

impl Target {
    /// The processes that have these ids, or a thread that does.
    pub fn processes_of(ids: &[u32]) -> Self {
        let pid = |id: &u32| Host::live().proc_field(&format!("{id}/status"), "Tgid")?.parse().ok();
        Self::Processes(ids.iter().map(|id| pid(id).unwrap_or(*id)).collect())
    }

    /// Whether it is processes or threads, none of which is left.
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Processes(pids) => !pids.iter().flat_map(|pid| threads_of(*pid)).any(is_alive),
            Self::Threads(tids) => !tids.iter().copied().any(is_alive),
            _ => false,
        }
    }

    pub(crate) fn is_of_cpus(&self) -> bool {
        matches!(self, Self::Cpus(_) | Self::System)
    }

    pub(crate) fn subjects(&self, host: &Host) -> Result<Vec<Subject>, Problem> {
        let online = || Some(host.cpus_that_are("online")).filter(|cpus| !cpus.is_empty());
        let online = || online().unwrap_or_else(|| Host::live().cpus_that_are("online"));
        let missing = |what: &str, id: &u32| Problem::new(format!("there is no {what} {id}"));
        let mut subjects: Vec<Subject> = match self {
            Self::Command(_) => vec![Subject::Command],
            Self::Processes(pids) => match pids.iter().find(|pid| !threads_of(**pid).any(is_alive)) {
                Some(pid) => return Err(missing("process", pid)),
                None => pids.iter().flat_map(|pid| threads_of(*pid)).map(Subject::Thread).collect(),
            },
            Self::Threads(tids) => match tids.iter().find(|tid| !is_alive(**tid)) {
                Some(tid) => return Err(missing("thread", tid)),
                None => tids.iter().copied().map(Subject::Thread).collect(),
            },
            Self::Cpus(cpus) => {
                let online = online();
                if let Some(cpu) = cpus.iter().find(|cpu| !online.contains(cpu)) {
                    return Err(
                        Problem::new(format!("CPU {cpu} is not online")).fix(format!("use {}", cpu_list(&online)))
                    );
                }
                cpus.iter().copied().map(Subject::Cpu).collect()
            }
            Self::System => online().into_iter().map(Subject::Cpu).collect(),
        };
        // One that is named twice must not be counted twice.
        subjects.sort();
        subjects.dedup();
        Ok(subjects)
    }

    /// In words.
    pub(crate) fn title(&self) -> String {
        let listed = |one: &str, several: &str, ids: &[u32]| match ids {
            [id] => format!("{one} {id} ({})", name_of(*id)),
            _ => format!("{several} {}", ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",")),
        };
        match self {
            Self::Command(program) => program.clone(),
            Self::Processes(pids) => listed("process", "processes", pids),
            Self::Threads(tids) => listed("thread", "threads", tids),
            Self::Cpus(cpus) => format!("CPU{} {}", if cpus.len() == 1 { "" } else { "s" }, cpu_list(cpus)),
            Self::System => "system".to_owned(),
        }
    }
}

/// A thread's name.
pub(crate) fn name_of(tid: u32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/comm")).unwrap_or_default()).trim_end().to_owned()
}

fn threads_of(pid: u32) -> impl Iterator<Item = u32> {
    fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .filter_map(|task| task.ok()?.file_name().to_str()?.parse().ok())
}

/// The CPU time of the children that this process has waited for, and of one that it has not.
pub(crate) fn time_of_children(running: Option<u32>) -> Duration {
    // `utime` and `stime`, and then the same for its children.
    let ticks = |process: &str, fields: std::ops::Range<usize>| -> u64 {
        let all = fields_of(&format!("/proc/{process}/stat"));
        all.get(fields).into_iter().flatten().filter_map(|field| field.parse::<u64>().ok()).sum()
    };
    let ticks = ticks("self", 13..15) + running.map_or(0, |pid| ticks(&pid.to_string(), 11..15));
    Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second().max(1) as u32
}

fn is_alive(tid: u32) -> bool {
    fields_of(&format!("/proc/{tid}/task/{tid}/stat")).first().is_some_and(|state| !["Z", "X"].contains(&&**state))
}

/// Those of a `stat` file from the state on. That follows the name, which may itself have a `)` in it.
fn fields_of(file: &str) -> Vec<String> {
    let stat = fs::read(file).unwrap_or_default();
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit(')').next().unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}
