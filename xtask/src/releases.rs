//! Other releases of DPDK than the installed one, from Debian's other suites.
//!
//! Each is unpacked in a tree with what it depends on. Its tests run in a mount namespace of their own, in which that
//! tree lies over /usr. So they find its programs, headers and drivers in the usual places.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::apt::{self, DEBIAN_12, DEBIAN_13, Source};
use crate::plugins;

const DIR: &str = "target/dpdk";
/// A shell script that takes a tree and a command. A relative path keeps commas and colons out of the mount's options.
const OVER_USR: &str = r#"(cd "$0" && mount -t overlay -o lowerdir=usr:/usr overlay /usr) && exec "$@""#;
/// With these options apt counts the installed packages as present, and downloads the named ones even if they are older.
const BESIDE_INSTALLED: [&str; 4] =
    ["-oDir::State::status=/var/lib/dpkg/status", "-oDebug::NoLocking=1", "--allow-downgrades", "--reinstall"];

pub(crate) struct Release {
    pub(crate) name: &'static str,
    suite: &'static str,
    packages: &'static [&'static str],
    /// A later suite's programs need its C library. An earlier suite's C library would break this machine's programs.
    brings_c_library: bool,
}

const DPDK: &[&str] = &["dpdk", "dpdk-dev", "dpdk-doc", "libdpdk-dev"];
const OLDEST: Release = Release { name: "22.11", suite: DEBIAN_12, packages: DPDK, brings_c_library: false };
const STABLE: Release = Release { name: "24.11", suite: DEBIAN_13, packages: DPDK, brings_c_library: true };
pub(crate) const LATEST: Release = Release {
    name: "25.11",
    suite: "testing",
    packages: &["dpdk", "dpdk-dev", "dpdk-doc", "grout", "openvswitch-switch-dpdk", "xdp-tools"],
    brings_c_library: true,
};
pub(crate) const RELEASES: [&Release; 3] = [&OLDEST, &STABLE, &LATEST];

/// Of the releases in Debian 12 and Debian 13, the one that this machine does not install.
pub(crate) fn not_installed(shell: &Shell) -> &'static Release {
    if apt::is_own_suite(shell, DEBIAN_12) { &STABLE } else { &OLDEST }
}

impl Release {
    /// The release's tree, which is downloaded once. Nothing in it is installed, and none of its scripts is run.
    pub(crate) fn unpacked(&self, shell: &Shell) -> Result<PathBuf> {
        let tree = shell.create_dir(DIR)?.join(self.name);
        if tree.exists() {
            return Ok(tree);
        }
        let source = Source { suite: Some(self.suite), architecture: &apt::own_architecture(shell)? };
        apt::update(shell, source, &format!("DPDK {}", self.name))?;
        // The tree is renamed into place, so that an interrupted run leaves nothing half-written there.
        let partial = tree.with_added_extension("partial");
        shell.remove_path(&partial)?;
        let mut args = vec!["install", "-y", "-d", "--no-install-recommends"];
        let mut packages: Vec<String> = self.packages.iter().map(|package| (*package).to_owned()).collect();
        if !self.brings_c_library {
            args.extend(BESIDE_INSTALLED);
            // Without its suite, a name would stand for the later version that is installed.
            packages = packages.iter().map(|package| format!("{package}/{}", self.suite)).collect();
        }
        args.extend(packages.iter().map(String::as_str));
        apt::unpack(shell, source, &args, &partial)?;

        let libdpdk = pc_file(shell, &partial)?;
        let is_expected = shell.read_file(&libdpdk)?.contains(&format!("Version: {}.", self.name));
        ensure!(is_expected, "Debian's {} suite no longer has DPDK {}: update {}", self.suite, self.name, file!());
        // With this prefix, pkg-config finds the headers both in the tree and under /usr.
        for file in [libdpdk.with_file_name("libdpdk-libs.pc"), libdpdk] {
            let text = shell.read_file(&file)?;
            shell.write_file(&file, text.replacen("prefix=/usr", "prefix=${pcfiledir}/../../..", 1))?;
        }
        fs::rename(partial, &tree)?;
        Ok(tree)
    }

    /// The compiler's flags for the release's headers.
    pub(crate) fn flags(&self, shell: &Shell) -> Result<Vec<String>> {
        plugins::flags_from(shell, &pc_file(shell, &self.unpacked(shell)?)?)
    }

    /// A command that runs `program` with the release's tree over /usr.
    pub(crate) fn command<'a>(&self, shell: &'a Shell, program: &str) -> Result<Cmd<'a>> {
        let tree = self.unpacked(shell)?;
        let is_root = cmd!(shell, "id -u").quiet().read()? == "0";
        let as_root = if is_root { None } else { Some("--map-root-user") };
        Ok(cmd!(shell, "unshare --mount {as_root...} sh -c {OVER_USR} {tree} {program}").quiet())
    }
}

fn pc_file(shell: &Shell, tree: &Path) -> Result<PathBuf> {
    let found = cmd!(shell, "find {tree}/usr/lib -name libdpdk.pc").quiet().read()?;
    Ok(found.lines().next().with_context(|| format!("{} has no libdpdk.pc", tree.display()))?.into())
}
