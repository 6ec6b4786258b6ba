//! The tests on this machine.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::Built;
use crate::dist::{self, Platform};
use crate::install;

/// Tells the tests where the installation that they are to use is.
pub(crate) const STAGE: &str = "PMUSCOPE_STAGE";

/// `args` are for `cargo test`.
pub(crate) fn test(shell: &Shell, args: &[String]) -> Result<()> {
    let build = cmd!(shell, "cargo test --workspace --locked --no-run --test=library --test=demo");
    let built = install::meanwhile(install::peers, || Built::by(build))?;
    let stage = shell.current_dir().join("target/stage");
    dist::stage(shell, &Platform::native(shell, true, true)?, &built, &stage)?;
    Ok(cmd!(shell, "cargo test --workspace --locked {args...}").env(STAGE, stage).run()?)
}
