//! The whole suite: this machine, another release of DPDK, and the lab.

use std::process::{Command, Stdio};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::test_files;
use crate::native::{self, STAGE};
use crate::{dpdk, lab, releases};

/// These files' tests leave a CPU idle for much of their time, and do not mind another program on it.
const TOLERANT: [&str; 3] = ["dpdk", "install", "profile"];
/// This file's test needs a machine that does nothing else, such as writing a build to disk.
const UNDISTURBED: &str = "undisturbed";
/// This file's test needs the feature `off`, and so a build of its own. Only the test's code is optimised there.
const COMPILED_OUT: &str = "compiled_out";
const WITH_OFF: [&str; 3] = [
    "--features=pmuscope/off",
    "--config=profile.test.package.pmuscope.opt-level=0",
    "--config=profile.test.package.pmuscope-examples.opt-level=2",
];

pub(crate) fn run(shell: &Shell) -> Result<()> {
    let other_release = releases::not_installed(shell);
    let (built, stage) = native::prepare(shell, Some(other_release))?;
    let cargo = || cmd!(shell, "cargo test --workspace --locked").env(STAGE, &stage);
    let flag = |file: &str| format!("--test={file}");
    let mut others = test_files(shell, &[])?;
    others.retain(|file| !TOLERANT.contains(&file.as_str()) && file != UNDISTURBED && file != COMPILED_OUT);
    cargo().args(["--lib", "--bins"]).args(others.iter().map(|file| flag(file))).run()?;
    cargo().arg("--doc").run()?;
    cargo().arg(flag(COMPILED_OUT)).args(WITH_OFF).run()?;

    // The lab is built meanwhile, at a priority that yields to all else. It repeats the build, and shows any error then.
    let xtask = std::env::current_exe()?;
    let mut building = Command::from(cmd!(shell, "chrt --idle 0 {xtask} lab --no-run"));
    let mut building = building.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let tested = cargo().args(TOLERANT.map(flag)).run().map_err(Into::into);
    let tested = tested.and_then(|()| dpdk::test_briefly(shell, other_release, &built, &stage));
    building.wait()?;
    tested?;

    lab::test(shell, "", "")?;
    Ok(cargo().arg(flag(UNDISTURBED)).run()?)
}
