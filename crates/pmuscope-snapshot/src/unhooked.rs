//! The row of a thread that runs and reaches no hook, so that only the kernel has counted anything for it.

use std::sync::{Arc, LazyLock};

use pmuscope_events::Problem;

use crate::count::Count;
use crate::formulas::Formulas;
use crate::off_cpu::KernelTime;
use crate::row::{Counts, Row};
use crate::subject::{Subject, ThreadId};
use crate::sum::MAY_WAIT;
use crate::usage::Usage;
use crate::value::{Key, Value, Values};

static NO_HOOK: LazyLock<Arc<Problem>> = LazyLock::new(|| {
    Problem::new("the thread calls nothing that the plug-in hooks, so its waiting cannot be told from its work")
        .fix("place nodes in its loop")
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
