//! The plug-in's tests on other releases of DPDK, and on applications that others have written.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

use crate::cargo::Built;
use crate::native::{self, STAGE};
use crate::releases::{LATEST, RELEASES, Release};

/// Tells the tests which release they are meant to find.
const RELEASE: &str = "PMUSCOPE_DPDK_RELEASE";
/// These tests use no DPDK, and run valgrind, which lacks the symbols of a later C library.
const NOT_DPDK: [&str; 2] = ["--skip=trace::c_fires_what_is_on", "--skip=trace::rte_pmu_trace_read_needs_only"];
/// `cargo xtask test` saves time by running these on this machine's DPDK alone. They depend least on the release.
const RUN_ONCE: [&str; 8] = [
    "daemons::",
    "polling::",
    "trace::",
    "pipeline::a_driver_that_has_a_mailbox",
    "testpmd::bad_options",
    "testpmd::pcie_reads",
    "testpmd::stop_takes_the_wrappers_out",
    "testpmd::top_shows",
];

/// Runs the plug-in's tests on one release, and the nine applications and xdp-tools if it is the latest. `args` are for
/// the tests.
pub(crate) fn run(shell: &Shell, name: &str, args: &[String]) -> Result<()> {
    let release = RELEASES.into_iter().find(|release| release.name == name);
    let names = RELEASES.map(|release| release.name).join(", ");
    let release = release.with_context(|| format!("--release is one of {names}, and not {name}"))?;
    let built = native::build(shell, Some(release))?;
    let stage = native::stage(shell, &built, Some(release))?;
    let mut has_passed = test(shell, release, &built, "dpdk", &stage, args)?;
    if release.name == LATEST.name {
        // The tree has the xdp-tools that load on the newest kernels.
        has_passed &= test(shell, release, &built, "xdp", &stage, &["peers::".to_owned()])?;
        // These tests compare times, so a plain `cargo test` ignores them and they run one at a time.
        let args = [&["--ignored".to_owned(), "--test-threads=1".to_owned()], args].concat();
        has_passed &= test(shell, release, &built, "deployed", &stage, &args)?;
    }
    ensure!(has_passed, "tests failed on DPDK {name}");
    Ok(())
}

/// The part of `cargo xtask test` that runs on another release. Like any test, it says so if it cannot run.
pub(crate) fn test_briefly(shell: &Shell, release: &Release, built: &Built, stage: &Path) -> Result<()> {
    if release.command(shell, "true")?.run().is_err() {
        eprintln!("SKIPPED DPDK {}: needs a mount namespace, and overlayfs", release.name);
        return Ok(());
    }
    let args = RUN_ONCE.map(|name| format!("--skip={name}"));
    ensure!(test(shell, release, built, "dpdk", stage, &args)?, "tests failed on DPDK {}", release.name);
    Ok(())
}

/// Runs one file of tests, and says whether they have passed.
fn test(shell: &Shell, release: &Release, built: &Built, file: &str, stage: &Path, args: &[String]) -> Result<bool> {
    eprintln!("xtask: running tests/{file} on DPDK {}", release.name);
    let command = release.command(shell, built.test(file)?)?;
    Ok(command.args(NOT_DPDK).args(args).env(STAGE, stage).env(RELEASE, release.name).run().is_ok())
}
