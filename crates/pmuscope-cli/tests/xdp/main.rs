//! `pmuscope xdp`, with real programs and real traffic on a veth pair in a namespace of each test's own.

mod accuracy;
mod costs;
mod interfaces;
mod outputs;
mod pair;
mod paths;
mod peers;
mod refusals;
#[path = "../support/mod.rs"]
mod support;
