//! The tests on this machine.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::Built;
use crate::platform::Platform;
use crate::releases::Release;
use crate::{deb, dist, plugins, prerequisites};

/// Tells the tests where the installation that they are to use is.
pub(crate) const STAGE: &str = "PMUSCOPE_STAGE";
const AS_NOBODY: &str = "target.'cfg(unix)'.runner = 'setpriv --reuid=65534 --regid=65534 --clear-groups \
    env HOME=/nonexistent PATH=/usr/bin:/usr/sbin:/bin:/sbin'";

/// Runs the tests on this machine's DPDK. `args` are for `cargo test`.
pub(crate) fn test(shell: &Shell, is_unprivileged: bool, args: &[String]) -> Result<()> {
    let (_, stage) = prepare(shell, None)?;
    let mut cargo = cmd!(shell, "cargo test --workspace --locked").env(STAGE, &stage);
    if is_unprivileged {
        // The tests compile into target/tmp. Doctests would use a directory of root's, closed to the user nobody.
        shell.remove_path("target/tmp")?;
        cmd!(shell, "install -d -m 777 target/tmp").quiet().run()?;
        cargo = cargo.args(["--config", AS_NOBODY]).args(args.is_empty().then_some("--tests"));
    }
    Ok(cargo.args(args).run()?)
}

/// Makes the tests' installation with its manuals and its .deb.
pub(crate) fn prepare(shell: &Shell, other: Option<&'static Release>) -> Result<(Built, PathBuf)> {
    let built = build(shell, other)?;
    let stage = stage(shell, &built, other)?;
    dist::add_manuals(shell, &stage)?;
    deb::pack(shell, &stage, &stage.join("debian"))?;
    Ok((built, stage))
}

/// Builds the command, the C library and the plug-in's tests, as the whole suite builds them. It gets the peers and any
/// other release of DPDK meanwhile.
pub(crate) fn build(shell: &Shell, other: Option<&'static Release>) -> Result<Built> {
    let download = move |shell: &Shell| {
        prerequisites::peers(shell)?;
        if let Some(release) = other {
            release.unpacked(shell)?;
        }
        Ok(())
    };
    let tests = ["library", "demo", "dpdk", "deployed", "xdp"].map(|test| format!("--test={test}"));
    prerequisites::meanwhile(download, || Built::by(cmd!(shell, "cargo test --workspace --locked --no-run {tests...}")))
}

/// Makes the tests' installation, with a plug-in for this machine's DPDK and one for another release.
pub(crate) fn stage(shell: &Shell, built: &Built, other: Option<&Release>) -> Result<PathBuf> {
    let mut platform = Platform::native(shell, true, true)?;
    if let Some(release) = other {
        let flags = release.flags(shell)?;
        // This machine's DPDK may be that release already.
        if plugins::release(shell, &platform, &flags)? != plugins::release(shell, &platform, &platform.dpdks[0])? {
            platform.dpdks.push(flags);
        }
    }
    let stage = shell.current_dir().join("target/stage");
    dist::stage(shell, &platform, built, &stage)?;
    Ok(stage)
}
