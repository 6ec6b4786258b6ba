//! Counting from outside: commands, processes, CPUs and uncore instances. Internal to pmuscope: any release may change it.
//!
//! A [`StatRun`] opens a plan for a [`Target`], as one unit for each thread, CPU or uncore instance. The kernel rotates the
//! groups of a thread or a CPU, and `rotation` those of an uncore instance. Two [`Reading`]s give a snapshot of the time
//! between them, whose metrics may divide by the packets of an [`Interface`].
//!
//! The kernel gives a count without complaint even where it has missed part of the work. `tracker` finds the tasks that
//! it stopped counting, `cpus` the CPUs that it never counted, and `silent` the events that do not count at all.

mod attach;
mod cgroup;
mod cpus;
mod descriptors;
mod encodings;
mod estimate;
mod ethtool;
mod grouping;
mod idle;
mod interface;
mod later;
mod open;
mod reading;
mod ring;
mod rotation;
mod rows;
mod run;
mod silent;
mod snapshot;
mod target;
mod tasks;
mod totals;
mod tracker;
mod unit;

pub use cgroup::find_cgroup;
pub use cpus::softirqs_in;
pub use descriptors::check_descriptors;
pub use encodings::Modes;
pub use ethtool::statistics as ethtool_statistics;
pub use grouping::Grouping;
pub use idle::idle_times_in;
pub use interface::Interface;
pub use reading::Reading;
pub use rows::Breakdown;
pub use run::StatRun;
pub use target::{Target, Tasks};
pub use totals::Total;
