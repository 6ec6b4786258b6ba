//! The capacity that pmuscope gives at part load, against the one that is found by saturating the same loop.

mod dpdk;
mod loops;
mod ratios;
mod verdicts;

use std::path::Path;

use anyhow::{Result, ensure};
use pmuscope_lab::kernel::allowed_cpus;

pub(crate) fn print(stage: &Path) -> Result<()> {
    let cpus = allowed_cpus();
    ensure!(cpus.len() >= 2, "the traffic needs a CPU of its own");
    ratios::print_titles();
    let mut misses = loops::print(cpus[1]);
    misses.extend(dpdk::print(stage, [cpus[0], cpus[1]])?);
    misses.extend(verdicts::print(stage, cpus[1])?);
    ensure!(misses.is_empty(), "{}", misses.join("\n"));
    Ok(())
}
