//! Downloading Debian's packages, to unpack them and not to install them.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::cargo::{files_with_extension, workspace_root};

/// Where the debian-archive-keyring package has the keys of every current suite.
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(crate) const DEBIAN_12: &str = "bookworm";
pub(crate) const DEBIAN_13: &str = "trixie";

/// Where packages come from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    /// One of Debian's suites, such as `trixie` or `testing`. `None` stands for this machine's own sources.
    pub(crate) suite: Option<&'a str>,
    pub(crate) architecture: &'a str,
}

/// Debian's name for this machine's architecture.
pub(crate) fn own_architecture(shell: &Shell) -> Result<String> {
    Ok(cmd!(shell, "dpkg --print-architecture").quiet().read()?)
}

/// Whether this machine runs the release of Debian that has this code name.
pub(crate) fn is_own_suite(shell: &Shell, suite: &str) -> bool {
    let description = shell.read_file("/etc/os-release").unwrap_or_default();
    description.lines().any(|line| line.strip_prefix("VERSION_CODENAME=") == Some(suite))
}

/// One of apt's programs, with its own state for each source, so that the host's is untouched.
pub(crate) fn command<'a>(shell: &'a Shell, program: &str, source: Source<'_>) -> Result<Cmd<'a>> {
    let Source { suite, architecture } = source;
    let name = suite.map_or_else(|| architecture.to_owned(), |suite| format!("{suite}-{architecture}"));
    let state = workspace_root().join("target/apt").join(name);
    shell.create_dir(state.join("lists/partial"))?;
    shell.write_file(state.join("status"), "")?;
    let command = cmd!(shell, "{program} -qq -oAPT::Architecture={architecture} -oAPT::Architectures={architecture}")
        .args(["-oAPT::Sandbox::User=root", "-oDir::State::Lists=lists", "-oDir::State::status=status"])
        .args(["-oDir::State", "-oDir::Cache"].map(|option| format!("{option}={}", state.display())))
        .quiet();
    let Some(suite) = suite else { return Ok(command) };
    let list = state.join("sources.list");
    if !list.exists() {
        let mirror = mirror(shell)?;
        shell.write_file(&list, format!("deb [signed-by={KEYRING}] {mirror} {suite} main\n"))?;
    }
    Ok(command.arg(format!("-oDir::Etc::SourceList={}", list.display())).arg("-oDir::Etc::SourceParts=-"))
}

/// The mirror from which this machine gets Debian's main archive, which has the other suites too.
fn mirror(shell: &Shell) -> Result<String> {
    let own = Source { suite: None, architecture: &own_architecture(shell)? };
    let query = ["indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"];
    let mut found = command(shell, "apt-get", own)?.args(query).read()?;
    if found.is_empty() {
        // apt learns which of its sources is Debian's from their lists, and a fresh machine has none.
        command(shell, "apt-get", own)?.arg("update").ignore_status().run()?;
        found = command(shell, "apt-get", own)?.args(query).read()?;
    }
    Ok(found.lines().next().context("none of apt's sources is a mirror of Debian")?.to_owned())
}

/// Gets fresh lists, on the way to downloading `package`.
pub(crate) fn update(shell: &Shell, source: Source<'_>, package: &str) -> Result<()> {
    eprintln!("xtask: downloading {package} for {}", source.architecture);
    // One unreachable third-party source fails the update, and need not fail the download.
    Ok(command(shell, "apt-get", source)?.arg("update").ignore_status().run()?)
}

/// Runs apt-get with `args`, and unpacks every package that it has downloaded in `dir`, which is absolute.
pub(crate) fn unpack(shell: &Shell, source: Source<'_>, args: &[&str], dir: &Path) -> Result<()> {
    let archives = shell.create_temp_dir()?;
    // `download` leaves its packages in the current directory, and `install` in the cache.
    let _in_archives = shell.push_dir(archives.path());
    let cache = format!("-oDir::Cache::Archives={}", archives.path().display());
    shell.create_dir("partial")?;
    let download = command(shell, "apt-get", source)?.arg(cache).args(args).ignore_stdout();
    download.run().with_context(|| match source.suite {
        Some(suite) => format!("cannot download from Debian's {suite} suite"),
        None => "cannot download from this machine's apt sources".to_owned(),
    })?;
    for deb in files_with_extension(shell, ".", "deb")? {
        cmd!(shell, "dpkg-deb -x {deb} {dir}").quiet().run()?;
    }
    Ok(())
}
