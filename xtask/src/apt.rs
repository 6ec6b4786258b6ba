//! Downloading Debian's packages, to unpack them and not to install them.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::cargo::{files_with_extension, workspace_root};

/// One of apt's programs, with its own state for each architecture, so that the host's is untouched.
pub(crate) fn command<'a>(shell: &'a Shell, program: &str, architecture: &str) -> Result<Cmd<'a>> {
    let state = workspace_root().join("target/apt").join(architecture);
    shell.create_dir(state.join("lists/partial"))?;
    shell.write_file(state.join("status"), "")?;
    Ok(cmd!(shell, "{program} -qq -oAPT::Architecture={architecture} -oAPT::Architectures={architecture}")
        .args(["-oAPT::Sandbox::User=root", "-oDir::State::Lists=lists", "-oDir::State::status=status"])
        .args(["-oDir::State", "-oDir::Cache"].map(|option| format!("{option}={}", state.display())))
        .quiet())
}

/// Gets fresh lists, on the way to downloading `package`.
pub(crate) fn update(shell: &Shell, architecture: &str, package: &str) -> Result<()> {
    eprintln!("xtask: downloading {package} for {architecture}");
    // One unreachable third-party source fails the update, and need not fail the download.
    Ok(command(shell, "apt-get", architecture)?.arg("update").ignore_status().run()?)
}

/// Runs apt-get with `args`, and unpacks every package that it has downloaded in `dir`, which is absolute.
pub(crate) fn unpack(shell: &Shell, architecture: &str, args: &[&str], dir: &Path) -> Result<()> {
    let archives = shell.create_temp_dir()?;
    // `download` leaves its packages in the current directory, and `install` in the cache.
    let _in_archives = shell.push_dir(archives.path());
    let cache = format!("-oDir::Cache::Archives={}", archives.path().display());
    shell.create_dir("partial")?;
    let download = command(shell, "apt-get", architecture)?.arg(cache).args(args).ignore_stdout();
    download.run().context("cannot download from apt's sources, which have to be Debian 12's")?;
    for deb in files_with_extension(shell, ".", "deb")? {
        cmd!(shell, "dpkg-deb -x {deb} {dir}").quiet().run()?;
    }
    Ok(())
}
