//! The threads whose waiting a plug-in cannot tell from their work. One that reaches no hook has only the kernel's counts.

use std::sync::{Arc, LazyLock};

use pmuscope_events::Problem;

use crate::count::Count;
use crate::formulas::Formulas;
use crate::names::is_handing_over;
use crate::off_cpu::KernelTime;
use crate::row::{Counts, Row};
use crate::snapshot::Snapshot;
use crate::subject::{ResourceKind, Subject, ThreadId};
use crate::sum::MAY_WAIT;
use crate::usage::Usage;
use crate::value::{Key, Value, Values};

/// A thread that is off its CPU for this share of the time limits nothing.
const ASLEEP: f64 = 0.9;

static NO_HOOK: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the thread calls nothing that the plug-in hooks, so its waiting cannot be told from its work")
        .fix("if it handles packets, and has begun to, place nodes in its loop")
        .into()
});
static NO_COUNTERS: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the thread calls nothing that the plug-in hooks, and reading its counters would interrupt it")
        .fix("place nodes in its loop, or use `pmuscope stat -t TID`")
        .into()
});

impl Row {
    /// Why a thread's `busy` is absent, if that is because a plug-in cannot tell its waiting from its work.
    pub fn why_waiting_is_unknown(&self) -> Option<&Arc<Problem>> {
        self.busy.as_ref()?.problem().filter(|problem| self.is_unhooked || **problem == *MAY_WAIT)
    }

    /// The row of a thread that reaches no hook. Its clock is its time on the CPU, and its other events are absent.
    pub fn of_unhooked(
        thread: ThreadId,
        accounts: &Result<(Usage, KernelTime), Arc<Problem>>,
        formulas: &Formulas,
        clock: Option<&str>,
    ) -> Self {
        let counted = |pick: &dyn Fn(&Usage, &KernelTime) -> u64| match accounts {
            Ok((usage, time)) => Value::Exact(pick(usage, time)),
            Err(problem) => Value::absent(problem),
        };
        // The kernel's times may lag by a tick of the scheduler.
        let estimated = |pick: fn(&KernelTime) -> u64| counted(&|_, time| pick(time)).of_part(1.0);
        let mut events = formulas.events(|_, key| {
            if Some(key) == clock {
                estimated(|time| time.on_cpu).map(Count::Whole)
            } else {
                Value::absent(&NO_COUNTERS)
            }
        });
        for (index, key) in Usage::KEYS.into_iter().enumerate() {
            events.add_if_new(Key::event(key), counted(&|usage, _| usage.counts[index]).map(Count::Whole));
        }
        let counts = Counts { events, off_cpu: Some(estimated(|time| time.off_cpu)), ..Counts::default() };
        let row = Self::new(Subject::Thread(thread), counts, Values::default());
        Self { busy: Some(Value::absent(&NO_HOOK)), is_unhooked: true, ..row }
    }
}

impl Snapshot {
    /// The threads that may be stages of a pipeline, and whose waiting cannot be told from their work. Any of them may give
    /// out first, so the application as a whole then has no capacity.
    pub fn stages_without_capacity(&self) -> impl Iterator<Item = &Row> {
        let is_ring = |row: &Row| matches!(row.subject, Subject::Resource(ResourceKind::Ring, _));
        let is_fed = |row: &Row| {
            row.headroom.as_ref().is_some_and(|own| own.bursts.entry.iter().any(|source| is_handing_over(&source.node)))
        };
        // A main lcore may spin while it waits for the others. With no queue to poll, it is no stage.
        let has_queues = self.resources.iter().any(is_ring) || self.thread_rows().any(is_fed);
        let asleep = ASLEEP * self.seconds * self.host.ticks_per_second;
        let may_poll = move |row: &&Row| has_queues && (row.counts.off_cpu_ticks().unwrap_or(0) as f64) < asleep;
        let senders = self.thread_rows().filter(|row| row.why_waiting_is_unknown().is_some());
        senders.chain(self.unhooked_rows().filter(may_poll))
    }
}
