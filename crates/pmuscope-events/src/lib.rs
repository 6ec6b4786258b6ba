//! What can be counted on a host, and how the kernel wants it spelled. Internal to pmuscope: any release may change it.
//!
//! A [`Host`] lists the [`Source`]s in sysfs. [`resolve`] turns a name in perf's syntax into an [`Event`], which has
//! one [`Encoding`] per instance that can count it. A [`Bundle`] names events and the [`Formula`]s computed from
//! them, and a [`Plan`] is a bundle resolved on a host. Nothing here counts.

#![forbid(unsafe_code)]

mod bundle;
mod format;
mod formula;
mod generic;
mod host;
mod plan;
mod problem;
mod resolve;
mod source;
mod syntax;

pub use bundle::{Bundle, DEFAULT_BUNDLE, Metric, RowVariable};
pub use format::{Config, ranges};
pub use formula::Formula;
pub use host::{Host, HostDescription};
pub use plan::{MAX_EVENTS, Plan, check_event_count};
pub use problem::{Problem, nearest, printable};
pub use resolve::{Encoding, Event, TICKS, Unresolved, resolve};
pub use source::{Source, SourceKind};
pub use syntax::split_list;
