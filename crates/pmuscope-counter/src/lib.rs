//! Counting a thread, which reads its own counters. Internal to pmuscope: any release may change it.
//!
//! A [`Group`] is a pinned perf_event group, opened for a [`TargetThread`]. [`Group::read`] is the general read, which
//! is right in every state, from user space or through read(2). That read leaves a [`View`]: the counters' indexes and
//! offsets, true until the kernel next writes one of their pages. [`specialise`] picks the straight-line code for a
//! view, which reads the registers and then checks that the view still holds. A [`Reader`] joins both for raw counts.
//!
//! [`fit_in_turns`] opens more events than there are counters. A [`Watch`] counts another process, a CPU or an uncore
//! instance. A [`SwitchWatch`] measures the time for which a thread is switched out, and [`ThreadLogs`] tell what has
//! delayed it.

mod affinity;
mod arch;
mod census;
mod clock;
mod diagnose;
mod fit;
mod group;
mod held;
mod logs;
mod opener;
mod orphan;
mod outside;
mod page;
mod reader;
mod rseq;
mod seccomp;
mod switches;
mod sys;
mod target;
mod thread;
mod thread_exit;
mod trapped;
mod turns;
mod view;
mod wiped;

pub use affinity::{affinity_of, set_affinity};
pub use arch::{specialise, thread_pointer, ticks_unordered};
pub use census::{Census, known_loop};
pub use clock::{Moment, Stopwatch, cpu_nanoseconds, nanoseconds, ticks, ticks_per_second};
pub use diagnose::{off_pmu, user_access, why_refused};
pub use fit::fit;
pub use group::{Group, GroupReading, Method, SlotCounts, Switch};
pub use held::Held;
pub use logs::{Delay, Delays, LogGaps, LogMemory, Logged, Preemptor, SharedLogs, ThreadLogs, add_up_delays};
pub use orphan::{adopts_orphans, let_go_of_application, start_orphan};
pub use outside::{Watch, WatchReading};
pub use reader::{Reader, ReaderStatus};
pub use seccomp::RiskyCall;
pub use switches::{SwitchSign, SwitchWatch, TimeOff};
pub use sys::{checked, childrens_times, last_errno, set_enabled};
pub use target::{PerfTarget, Registration, TargetThread};
pub use thread::{LibraryThread, SignalMask, is_library_thread};
pub use thread_exit::AtThreadExit;
pub use trapped::{TRAPPED_READ_NANOSECONDS, has_trapped_reads, why_trapped};
pub use turns::{Turns, fit_in_turns, fits_here, keep_in_use};
pub use view::{Layout, Specialise, View, Widths};
pub use wiped::{Owner, Wiped};
