//! Having the kernel log what takes a thread from its work: context switches, page faults and interrupts.
//!
//! Each kind of event goes to a `ring` of its own, with its time. A thread that runs undisturbed pays nothing for that,
//! and needs no PMU. Once it knows that some stretch was slow, it reads their `records` backwards, with no system call, and
//! adds up its `delays`. The `cpus` have logs too, which tell who ran in the thread's place.

mod cpus;
mod delays;
mod records;
mod ring;

use std::sync::Arc;

use perf_event_open_sys::bindings::{self, perf_event_attr};
use pmuscope_events::{Encoding, Host, Problem};
use rustix::process::getpid;
use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use self::cpus::CpuLogs;
pub use self::cpus::Preemptor;
use self::delays::FAULTS_PER_TALLY;
pub use self::delays::{Delay, Delays, Logged, add_up_delays};
pub use self::records::LogMemory;
use self::ring::LogRing;
use crate::clock::{Moment, ticks, ticks_per_second};
use crate::diagnose;
use crate::sys::EventScope;
use crate::target::TargetThread;
use crate::wiped::Owner;

/// These hold about 1,300 and 1,000 records.
const SWITCH_LOG_BYTES: usize = 32 << 10;
const EVENT_LOG_BYTES: usize = 16 << 10;
const TRACEPOINTS: &str = "sys/kernel/tracing/events";
/// The tracepoints around interrupts, without their `_entry` and `_exit`. Only x86 has the last, as its timer has no
/// handler of the usual kind.
const INTERRUPTS: [&str; 3] = ["irq/irq_handler", "irq/softirq", "irq_vectors/local_timer"];

/// What the threads of a session share.
#[derive(Debug)]
pub struct SharedLogs {
    cpus: CpuLogs,
    tracepoints: Result<Vec<Tracepoint>, Problem>,
    /// How far the process's clocks are ahead of the logs', in a time namespace.
    clock_offset: i64,
}

#[derive(Debug)]
struct Tracepoint {
    logged: Logged,
    encoding: Encoding,
    /// Closing a tracepoint's last event waits for RCU, for up to a tenth of a second. While this one is open, a thread
    /// that closes its own does not wait.
    _held: LogRing,
}

/// One thread's logs.
#[derive(Debug)]
pub struct ThreadLogs {
    rings: Vec<(Logged, LogRing)>,
    shared: Arc<SharedLogs>,
    tid: u32,
}

/// What is not logged for a thread, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogGaps {
    pub everything: Option<Problem>,
    pub interrupts: Option<Problem>,
    /// The tasks that preempt the thread.
    pub tasks: Option<Problem>,
}

impl LogGaps {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl SharedLogs {
    pub fn new(host: &Host, clock_offset: i64) -> Self {
        Self { cpus: CpuLogs::new(host), tracepoints: hold_tracepoints(host), clock_offset }
    }
}

impl ThreadLogs {
    /// Starts to log as much as the host allows.
    pub fn open(host: &Host, target: TargetThread, shared: &Arc<SharedLogs>) -> (Option<Self>, LogGaps) {
        let tid = target.real_tid();
        let mut rings = match log_switches_and_faults(host, tid) {
            Ok(rings) => rings,
            Err(problem) => return (None, LogGaps { everything: Some(problem), ..LogGaps::default() }),
        };
        let mut gaps = LogGaps::default();
        match log_interrupts(host, tid, shared) {
            Ok(more) => rings.extend(more),
            Err(problem) => gaps.interrupts = Some(problem),
        }
        gaps.tasks = shared.cpus.cover(host, tid).err();
        let logs = Self { rings, shared: Arc::clone(shared), tid: tid.cast_unsigned() };
        // The code takes its page faults here, and not in a worker's loop.
        logs.delays(0, ticks());
        (Some(logs), gaps)
    }

    /// What delayed the thread between two readings of its clock, which it has made lately.
    pub fn delays(&self, start: u64, end: u64) -> Delays {
        let now = Moment::by(ClockId::MonotonicRaw);
        let in_logs = |ticks: u64| {
            let age = now.ticks.saturating_sub(ticks) as f64 * 1e9 / ticks_per_second();
            now.nanoseconds.saturating_sub_signed(self.shared.clock_offset).saturating_sub(age as u64)
        };
        let logs = self.rings.iter().map(|(logged, ring)| (*logged, ring.memory()));
        let (mut delays, longest) = add_up_delays(logs, in_logs(start)..in_logs(end));
        if let Some((cpu, preempted)) = longest {
            delays.preemptor = self.shared.cpus.preemptor(cpu, preempted, self.tid);
        }
        delays
    }
}

fn log_switches_and_faults(host: &Host, tid: i32) -> Result<Vec<(Logged, LogRing)>, Problem> {
    if !Owner::wipes_on_fork() {
        return Err(diagnose::no_wipe_on_fork(host));
    }
    let software = |event: u32| {
        let mut encoding = Encoding::dummy(false);
        encoding.config[0] = event.into();
        encoding
    };
    let faults = software(bindings::PERF_COUNT_SW_PAGE_FAULTS);
    let switches = LogRing::open(host, &faults, EventScope::Pinned(tid), SWITCH_LOG_BYTES, |attr| {
        sample_every(FAULTS_PER_TALLY, attr);
        attr.sample_type |= u64::from(bindings::PERF_SAMPLE_CPU);
        attr.set_context_switch(1);
    })?;
    // The kernel counts `page-faults` as it takes a fault, and the other two once it has handled that.
    Ok(vec![
        (Logged::Switches, switches),
        (Logged::FaultEntry, log_each(host, &faults, tid)?),
        (Logged::FaultExit, log_each(host, &software(bindings::PERF_COUNT_SW_PAGE_FAULTS_MIN), tid)?),
        (Logged::FaultExit, log_each(host, &software(bindings::PERF_COUNT_SW_PAGE_FAULTS_MAJ), tid)?),
    ])
}

fn log_interrupts(host: &Host, tid: i32, shared: &SharedLogs) -> Result<Vec<(Logged, LogRing)>, Problem> {
    let tracepoints = shared.tracepoints.as_ref().map_err(Problem::clone)?;
    tracepoints.iter().map(|point| Ok((point.logged, log_each(host, &point.encoding, tid)?))).collect()
}

fn hold_tracepoints(host: &Host) -> Result<Vec<Tracepoint>, Problem> {
    let mut tracepoints = Vec::new();
    let process = EventScope::Pinned(getpid().as_raw_nonzero().get());
    for (pair, name) in INTERRUPTS.into_iter().enumerate() {
        let id = |edge| host.file(&format!("{TRACEPOINTS}/{name}_{edge}/id"))?.parse().ok();
        let (Some(entry), Some(exit)) = (id("entry"), id("exit")) else { continue };
        for (logged, id) in [(Logged::InterruptEntry(pair), entry), (Logged::InterruptExit(pair), exit)] {
            let mut encoding = Encoding::dummy(true);
            (encoding.type_id, encoding.config[0]) = (bindings::PERF_TYPE_TRACEPOINT, id);
            let _held = LogRing::open(host, &encoding, process, 0, |_| ())?;
            tracepoints.push(Tracepoint { logged, encoding, _held });
        }
    }
    if tracepoints.is_empty() {
        let problem = Problem::new(format!("the application cannot read the tracepoints in /{TRACEPOINTS}/irq"));
        return Err(problem.fix("run it as root, after `mount -t tracefs none /sys/kernel/tracing`"));
    }
    Ok(tracepoints)
}

fn log_each(host: &Host, encoding: &Encoding, tid: i32) -> Result<LogRing, Problem> {
    LogRing::open(host, encoding, EventScope::Pinned(tid), EVENT_LOG_BYTES, |attr| sample_every(1, attr))
}

fn sample_every(period: u64, attr: &mut perf_event_attr) {
    attr.__bindgen_anon_1.sample_period = period;
    attr.sample_type = u64::from(bindings::PERF_SAMPLE_TIME);
}
