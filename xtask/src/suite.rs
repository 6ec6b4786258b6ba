//! The whole suite: this machine, a later release of DPDK, and the lab.

use std::process::{Command, Stdio};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::native::{self, STAGE};
use crate::releases::STABLE;
use crate::{dpdk, lab};

/// The one test that needs both CPUs to itself.
const UNDISTURBED: &str = "reads_of_a_thousand_rows";

/// The native tests spend much of their time waiting, so the lab is built meanwhile, at a priority that yields to all else.
pub(crate) fn run(shell: &Shell) -> Result<()> {
    let (built, stage) = native::prepare(shell, Some(&STABLE))?;
    let cargo = || cmd!(shell, "cargo test --workspace --locked").env(STAGE, &stage);
    // The lab repeats this build, and shows any error then.
    let xtask = std::env::current_exe()?;
    let mut building = Command::from(cmd!(shell, "chrt --idle 0 {xtask} lab --no-run"));
    let mut building = building.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let tested = cargo().args(["--", "--skip", UNDISTURBED]).run().map_err(Into::into);
    let tested = tested.and_then(|()| dpdk::test_stable(shell, &built, &stage));
    building.wait()?;
    tested?;
    lab::test(shell, "", "")?;
    // By now the kernel has written the builds to disk, which would disturb this test too.
    Ok(cargo().arg("--test=undisturbed").run()?)
}
