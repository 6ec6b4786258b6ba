//! Testing the VPP plug-in on an installed VPP.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::Built;
use crate::native::STAGE;
use crate::platform::Platform;
use crate::vpp_plugin::{check, compiler, install};
use crate::{dist, prerequisites};

/// Tells the tests where VPP is.
const PREFIX: &str = "PMUSCOPE_VPP";

/// Runs the tests that need a real VPP, on a release build. `args` are for the tests.
pub(crate) fn test(shell: &Shell, vpp: &Path, args: &[String]) -> Result<()> {
    check(vpp)?;
    prerequisites::peers(shell)?;
    let packages = ["--package=pmuscope-cli", "--package=pmuscope-c"];
    let built = Built::by(cmd!(shell, "cargo build --release --locked {packages...}"))?;
    let (platform, stage): (_, PathBuf) =
        (Platform::native(shell, true, true)?, shell.current_dir().join("target/stage-vpp"));
    dist::assemble(shell, &platform, &built, &stage)?;
    install(shell, &platform, vpp, &stage)?;
    let input =
        compiler(shell, &platform, vpp).args(&platform.dpdks[0]).arg("crates/pmuscope-c/tests/vpp/dpdk_input.c");
    input
        .args(["-lrte_eal", "-lrte_ethdev", "-lrte_mbuf", "-lrte_mempool", "-o"])
        .arg(stage.join("lib/vpp_plugins/null_input_plugin.so"))
        .run()?;

    // The tests compare times, so they run one at a time.
    let tests = cmd!(shell, "cargo test --workspace --locked --test=vpp -- --ignored --test-threads=1").args(args);
    Ok(tests.env(STAGE, stage).env(PREFIX, vpp).run()?)
}
