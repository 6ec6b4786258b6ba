//! Each CPU's context switches, which tell who ran in a thread's place. Logging those takes the right to count a whole CPU.

use std::ops::Range;
use std::sync::OnceLock;

use perf_event_open_sys::bindings;
use pmuscope_events::{Encoding, Host, Problem};
use rustix::thread::{CpuSet, Pid, sched_getaffinity};

use super::records::LogMemory;
use super::ring::LogRing;
use crate::sys::EventScope;
use crate::target::PerfTarget;

/// This holds about 650 switches.
const CPU_LOG_BYTES: usize = 32 << 10;
/// How many tasks in one preemption are told apart.
const MAX_TASKS: usize = 16;

/// By each CPU's number, its log, once a thread that may run there has asked for that.
#[derive(Debug)]
pub(super) struct CpuLogs(Box<[OnceLock<Result<LogRing, Problem>>]>);

/// The task that ran for longest while a thread was preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preemptor {
    /// Both ids are 0 for an idle CPU, and for a task outside the pid namespace.
    pub pid: u32,
    pub tid: u32,
    /// The name that the task has lately taken on this CPU, padded with NUL. This outlasts a task that is short-lived.
    pub name: [u8; 16],
}

impl CpuLogs {
    pub(super) fn new(host: &Host) -> Self {
        let count = host.cpus_that_are("possible").last().map_or(CpuSet::MAX_CPU, |last| last + 1);
        Self(std::iter::repeat_with(OnceLock::new).take(count.min(CpuSet::MAX_CPU)).collect())
    }

    /// Starts to log the CPUs that a thread may run on.
    pub(super) fn cover(&self, host: &Host, tid: i32) -> Result<(), Problem> {
        let allowed = sched_getaffinity(Pid::from_raw(tid))
            .map_err(|errno| Problem::new(format!("the thread's CPUs cannot be read: {errno}")))?;
        for (cpu, log) in self.0.iter().enumerate() {
            if allowed.is_set(cpu) {
                log.get_or_init(|| log_switches(host, cpu)).as_ref().map_err(Problem::clone)?;
            }
        }
        Ok(())
    }

    /// The task, other than `own_tid`, that had the CPU for most of this time. `None` if no log tells.
    pub(super) fn preemptor(&self, cpu: usize, preempted: Range<u64>, own_tid: u32) -> Option<Preemptor> {
        let log = self.0.get(cpu)?.get()?.as_ref().ok()?;
        Preemptor::in_log(log.memory(), preempted, own_tid)
    }
}

impl Preemptor {
    /// The task, other than `own_tid`, that a CPU's log shows to have run for most of this time.
    pub fn in_log(log: LogMemory<'_>, preempted: Range<u64>, own_tid: u32) -> Option<Self> {
        // Each place has a task's two ids, and its nanoseconds. One with no time is free.
        let (mut tasks, mut until) = ([(0, 0); MAX_TASKS], preempted.end);
        for record in log.newest_first() {
            let [next, time, ..] = record.body;
            let is_switch_out = record.kind == bindings::PERF_RECORD_SWITCH_CPU_WIDE
                && record.misc & bindings::PERF_RECORD_MISC_SWITCH_OUT != 0;
            if !is_switch_out || time >= until {
                continue;
            }
            if (next >> 32) as u32 != own_tid
                && let Some(task) = tasks.iter_mut().find(|(ids, ran)| *ids == next || *ran == 0)
            {
                *task = (next, task.1 + until - time.max(preempted.start));
            }
            if time <= preempted.start {
                break;
            }
            until = time;
        }
        let (ids, ran) = tasks.into_iter().max_by_key(|(_, ran)| *ran)?;
        if ran == 0 {
            return None;
        }
        Some(Self { pid: ids as u32, tid: (ids >> 32) as u32, name: name_in(log, ids) })
    }
}

fn log_switches(host: &Host, cpu: usize) -> Result<LogRing, Problem> {
    let whose = EventScope::Outside(PerfTarget::Cpu(cpu), None);
    LogRing::open(host, &Encoding::dummy(false), whose, CPU_LOG_BYTES, |attr| {
        attr.sample_type = u64::from(bindings::PERF_SAMPLE_TIME);
        attr.set_context_switch(1);
        attr.set_comm(1);
    })
}

/// The last name that a task has been given on the log's CPU, or only NULs.
fn name_in(log: LogMemory<'_>, ids: u64) -> [u8; 16] {
    let mut name = [0; 16];
    let renamed = log.newest_first().find(|record| record.kind == bindings::PERF_RECORD_COMM && record.body[0] == ids);
    if let Some(record) = renamed {
        // The text lies between the ids and the time.
        let words = record.body.get(1..record.length.saturating_sub(1)).unwrap_or_default();
        for (bytes, word) in name.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_ne_bytes();
        }
    }
    name
}
