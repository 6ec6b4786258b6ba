//! Counting from outside: commands, processes, CPUs and uncore instances. Internal to pmuscope: any release may change it.
//!
//! A [`Run`] opens a plan for a [`Target`], as one unit for each thread, CPU or uncore instance. The kernel rotates the
//! groups of a unit. Two [`Reading`]s give a snapshot of the time between them, whose metrics may divide by the packets
//! of an [`Interface`].

mod estimate;
mod ethtool;
mod interface;
mod open;
mod rows;
mod run;
mod target;

pub use ethtool::statistics as ethtool_statistics;
pub use interface::Interface;
pub use rows::Rows;
pub use run::{Modes, Reading, Run, Total};
pub use target::Target;
