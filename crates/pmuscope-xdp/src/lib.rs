//! Nodes for the kernel's receive path, from samples of its call chains. Internal to pmuscope: any release may change it.
//!
//! A [`PathMonitor`] samples some `cpus`. The kernel's `code` gives each sample's functions, from which `classify` finds its
//! part of the path, and the `tally` keeps it. The `hooks` of each interface, as `netlink` and `bpf` give them, say which
//! programs are the user's. Their `packets` come from the interfaces' counters. `softnet` shows
//! whether other packets are among the samples. `rows` makes a snapshot of all that.
//!
//! Only `verdicts` attaches anything.

mod bpf;
mod classify;
mod code;
mod cpus;
mod hooks;
mod monitor;
mod netlink;
mod packets;
mod rows;
mod softnet;
mod tally;
mod verdicts;

pub use cpus::CpuChoice;
pub use monitor::{PathMonitor, PathOptions};
pub use netlink::NetlinkDump;
pub use rows::{TRACING, is_program};
pub use softnet::Softnet;
