//! The C library as it is installed, on this machine and in the lab. The C programs are in `tests/c`.

#[path = "../support/mod.rs"]
mod support;

mod api;
mod costs;
mod daemon;
mod graph;
mod plugins;
mod profile;
mod rte_pmu;
mod watcher;
