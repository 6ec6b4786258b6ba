//! What can be counted on a host, and how the kernel wants it spelled. Internal to pmuscope: any release may change it.
//!
//! A [`Host`] lists the [`Source`]s in sysfs, and knows each [`Cpu`] type's table of events. [`resolve`] turns a name
//! in perf's syntax into an [`Event`], which has one [`Encoding`] per instance that can count it. A [`Bundle`] names
//! events and the [`Formula`]s computed from them, and a [`Plan`] is a bundle resolved on a host. [`split`] divides a
//! plan's events among groups. Nothing here counts.

#![forbid(unsafe_code)]

mod alias;
mod available;
mod bundle;
mod constraints;
mod cpu;
mod event;
mod event_list;
mod finding;
mod format;
mod formula;
mod generic;
mod host;
mod list;
mod metric;
mod modifiers;
mod mutex;
mod plan;
mod problem;
mod qualification;
mod resolve;
mod source;
mod split;
mod syntax;
mod table;
mod text_file;
mod tracepoint;
mod unreliable;

pub use alias::ListedEvent;
pub use available::obstacle;
pub use bundle::{Bundle, DEFAULT_BUNDLE};
pub use constraints::{keeps_counter_limits, with_leader};
pub use cpu::{Cpu, CpuModel};
pub use event::{Encoding, Event, HostOrGuests, RunTime, TICKS};
pub use event_list::{ListEntry, expand_list, split_list};
pub use finding::EventFinding;
pub use format::Config;
pub use formula::{Formula, RowVariable};
pub use host::{Host, HostDescription, PERF_CAPABILITIES};
pub use list::{MAX_CPUS, cpu_list, cpus_in, ranges};
pub use metric::{Hint, Metric};
pub use mutex::locked;
pub use plan::{MAX_EVENTS, MAX_PLAN_EVENTS, Plan, check_event_count};
pub use problem::{Problem, printable};
pub use qualification::Qualification;
pub use resolve::{Unresolved, resolve};
pub use source::{Source, SourceKind, read_trimmed};
pub use split::{EventSet, Use, members, split};
pub use table::{ARM_COMMON, ARM_RECOMMENDED, TableEntry, read_json, read_json_dir};
pub use text_file::{read_bytes, read_text};
