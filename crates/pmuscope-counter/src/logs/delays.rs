//! Dividing a stretch of a thread's time among the things that delayed it.
//!
//! The logs are merged, and walked from the stretch's end to its start. The time between two records goes to one cause,
//! so an interrupt inside a page fault counts once.

use std::ops::Range;

use perf_event_open_sys::bindings;

use super::cpus::Preemptor;
use super::records::{LogMemory, LogRecord, NewestFirst};

/// The log of switches also has a record for every so many page faults. So it counts those that their own logs have lost.
pub(super) const FAULTS_PER_TALLY: u64 = 128;
/// The logs miss the CPU's way into and out of a page fault. Up to this much of the time before each is taken to be that.
const FAULT_TRAP_NANOSECONDS: u64 = 1000;
/// A thread has one log of switches, three of page faults and up to six of interrupts.
const MAX_LOGS: usize = 10;

/// What a log's records stand for. An interrupt has the number of its pair of tracepoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    Switches,
    FaultEntry,
    FaultExit,
    InterruptEntry(usize),
    InterruptExit(usize),
}

/// How often something delayed a thread, and for how long in all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delay {
    pub count: u64,
    pub nanoseconds: u64,
}

/// What delayed a thread in some stretch of time. In the rest of the stretch it ran its own code, or a system call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delays {
    /// The thread was runnable, and off the CPU.
    pub preempted: Delay,
    /// The thread slept, other than in a page fault. Its wait for a CPU after the wake-up is part of this.
    pub blocked: Delay,
    pub page_faults: Delay,
    pub interrupts: Delay,
    /// The start of the stretch, if the logs no longer reach back that far.
    pub unlogged_nanoseconds: u64,
    /// Who ran in the longest preemption.
    pub preemptor: Option<Preemptor>,
}

/// A CPU, and the time for which the thread was preempted from it.
type Preemption = (usize, Range<u64>);

/// One log, and its newest record that the walk has yet to pass. Every record of a thread's log starts with its time.
struct LogCursor<'a> {
    logged: Logged,
    records: NewestFirst<'a>,
    next: Option<LogRecord>,
}

/// How far the walk has come, and what the thread was in the middle of then.
#[derive(Default)]
struct Walk {
    delays: Delays,
    longest: Option<Preemption>,
    reached: u64,
    is_in_fault: bool,
    /// Whether the last record that was passed is a fault's entry.
    is_before_fault: bool,
    /// A bit for each pair of tracepoints that is open.
    in_interrupts: u8,
    /// The time that has gone to no cause.
    undisturbed: u64,
    /// Once a log of faults has run out: `undisturbed` at that point, and the faults that have been tallied since.
    earlier_faults: Option<(u64, u64)>,
}

/// Adds up the delays in a stretch of the logs' clock, and finds its longest preemption.
pub fn add_up_delays<'a>(
    logs: impl IntoIterator<Item = (Logged, LogMemory<'a>)>,
    stretch: Range<u64>,
) -> (Delays, Option<Preemption>) {
    let mut cursors = [const { None }; MAX_LOGS];
    for (cursor, (logged, log)) in cursors.iter_mut().zip(logs) {
        let mut records = log.newest_first();
        *cursor = Some(LogCursor { logged, next: records.next(), records });
    }
    let mut walk = Walk { reached: stretch.end, ..Walk::default() };
    while walk.reached > stretch.start {
        let newest = cursors.iter_mut().flatten().max_by_key(|cursor| cursor.next.map(|record| record.body[0]));
        let Some(cursor) = newest else { break };
        let Some(record) = std::mem::replace(&mut cursor.next, cursor.records.next()) else { break };
        let is_of_faults = matches!(cursor.logged, Logged::FaultEntry | Logged::FaultExit);
        if record.body[0] < stretch.end && !(is_of_faults && walk.earlier_faults.is_some()) {
            walk.pass(cursor.logged, record, stretch.start);
        }
        if cursor.next.is_some() || !cursor.records.was_overwritten() {
            continue;
        }
        if !is_of_faults || walk.delays.page_faults.count == 0 {
            walk.delays.unlogged_nanoseconds = walk.reached - stretch.start;
            break;
        }
        walk.is_in_fault = false;
        walk.earlier_faults.get_or_insert((walk.undisturbed, 0));
    }
    walk.undisturbed += walk.reached.saturating_sub(stretch.start) - walk.delays.unlogged_nanoseconds;
    walk.estimate_earlier_faults();
    (walk.delays, walk.longest)
}

impl Walk {
    /// Goes back to a record, or to `start` if the record is older than that.
    fn pass(&mut self, logged: Logged, record: LogRecord, start: u64) {
        let [time, cpu, ..] = record.body;
        let passed = time.max(start).min(self.reached)..self.reached;
        self.reached = passed.start;
        if record.kind == bindings::PERF_RECORD_SWITCH && record.misc & bindings::PERF_RECORD_MISC_SWITCH_OUT != 0 {
            let is_preempted = record.misc & bindings::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0;
            return self.charge_off_cpu(is_preempted, cpu as u32 as usize, passed);
        }
        self.charge_on_cpu(passed.end - passed.start);
        if time < start {
            return;
        }
        match logged {
            Logged::Switches => {
                if record.kind == bindings::PERF_RECORD_SAMPLE
                    && let Some((_, faults)) = &mut self.earlier_faults
                {
                    *faults += FAULTS_PER_TALLY;
                }
            }
            Logged::FaultExit => self.is_in_fault = true,
            Logged::FaultEntry => {
                (self.is_in_fault, self.is_before_fault) = (false, true);
                self.delays.page_faults.count += 1;
            }
            Logged::InterruptExit(pair) => self.in_interrupts |= 1 << pair,
            Logged::InterruptEntry(pair) => {
                self.in_interrupts &= !(1 << pair);
                self.delays.interrupts.count += 1;
            }
        }
    }

    fn charge_off_cpu(&mut self, is_preempted: bool, cpu: usize, off: Range<u64>) {
        let nanoseconds = off.end - off.start;
        if is_preempted {
            self.delays.preempted.add_one(nanoseconds);
            if self.longest.as_ref().is_none_or(|(_, longest)| nanoseconds > longest.end - longest.start) {
                self.longest = Some((cpu, off));
            }
        } else if self.is_in_fault {
            self.delays.page_faults.nanoseconds += nanoseconds;
        } else {
            self.delays.blocked.add_one(nanoseconds);
        }
    }

    fn charge_on_cpu(&mut self, nanoseconds: u64) {
        let is_before_fault = std::mem::take(&mut self.is_before_fault);
        if self.in_interrupts != 0 {
            self.delays.interrupts.nanoseconds += nanoseconds;
        } else if self.is_in_fault {
            self.delays.page_faults.nanoseconds += nanoseconds;
        } else {
            let in_trap = if is_before_fault { nanoseconds.min(FAULT_TRAP_NANOSECONDS) } else { 0 };
            self.delays.page_faults.nanoseconds += in_trap;
            self.undisturbed += nanoseconds - in_trap;
        }
    }

    /// Takes each fault that was only tallied to have lasted as long as the average one that was logged.
    fn estimate_earlier_faults(&mut self) {
        let Some((undisturbed_later, earlier)) = self.earlier_faults else { return };
        let faults = &mut self.delays.page_faults;
        let estimate = earlier.saturating_mul(faults.nanoseconds / faults.count.max(1));
        faults.nanoseconds += estimate.min(self.undisturbed - undisturbed_later);
        faults.count += earlier;
    }
}

impl Delay {
    fn add_one(&mut self, nanoseconds: u64) {
        self.count += 1;
        self.nanoseconds += nanoseconds;
    }
}
