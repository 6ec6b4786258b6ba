//! What C is compiled with, and for.

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::prerequisites;

pub(crate) const INCLUDE: &str = "crates/pmuscope-c/include";

/// A C toolchain, and the releases of DPDK to build for.
pub(crate) struct Platform {
    /// What the names of its programs start with.
    pub(crate) tools: &'static str,
    /// The compiler's flags for the headers of each release. Each gets a plug-in.
    pub(crate) dpdks: Vec<Vec<String>>,
    pub(crate) is_strict: bool,
}

impl Platform {
    /// This machine, with the DPDK that pkg-config finds.
    pub(crate) fn native(shell: &Shell, with_dpdk: bool, is_strict: bool) -> Result<Self> {
        let dpdks = if with_dpdk { vec![default_flags(shell)?] } else { Vec::new() };
        Ok(Self { tools: "", dpdks, is_strict })
    }

    pub(crate) fn tool<'a>(&self, shell: &'a Shell, name: &str) -> Cmd<'a> {
        shell.cmd(format!("{}{name}", self.tools)).quiet()
    }

    pub(crate) fn compiler<'a>(&self, shell: &'a Shell) -> Cmd<'a> {
        let flags = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-g", "-Wall", "-Wextra", "-pthread"];
        self.tool(shell, "gcc").args(flags).args(self.is_strict.then_some("-Werror"))
    }
}

/// The compiler's flags for the DPDK that pkg-config finds. If it finds none, this installs Debian's.
fn default_flags(shell: &Shell) -> Result<Vec<String>> {
    let flags = || cmd!(shell, "pkg-config --cflags libdpdk").quiet().ignore_stderr().read();
    let found = flags().or_else(|_| {
        let packages = [("/usr/bin/pkg-config", "pkgconf"), ("/usr/include/dpdk/rte_eal.h", "libdpdk-dev")];
        prerequisites::packages(shell, &packages).and_then(|()| Ok(flags()?))
    });
    let found = found.context("pkg-config finds no DPDK: name a libdpdk.pc with --dpdk, or give --no-dpdk")?;
    Ok(found.split_whitespace().map(Into::into).collect())
}
