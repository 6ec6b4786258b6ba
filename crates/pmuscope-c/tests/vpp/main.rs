//! The plug-in in a real VPP, whose packet generator sends through `ip4-lookup`. `cargo xtask vpp PREFIX` runs these.

mod commands;
mod costs;
mod counts;
mod neighbours;
mod process;
#[path = "../support/mod.rs"]
mod support;
