//! Debian's arm64 packages. They are unpacked, never installed, and each is downloaded once.
//!
//! The guests' programs are Debian 12's on every host. Their C library is the cross compiler's, which is as new or newer.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::apt::{self, DEBIAN_12, DEBIAN_13, Source};

/// Where the lab keeps its downloads, builds and logs.
pub(super) const DIR: &str = "target/lab";
/// The libraries that come from the cross compiler.
pub(super) const LIBRARIES: [&str; 4] = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1"];
/// What a program that reads counters through DPDK links. DPDK 25.11 is the first long-term release to have both.
pub(super) const DPDK_PMU_LIBRARIES: [&str; 2] = ["librte_pmu.so.26", "librte_eal.so.26"];
const ARM64: Source<'_> = Source { suite: Some(DEBIAN_12), architecture: "arm64" };
const TESTING: Source<'_> = Source { suite: Some("testing"), architecture: "arm64" };

/// A release of Linux, and the suite of Debian that has it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kernel {
    release: &'static str,
    suite: &'static str,
}

pub(super) const LINUX_6_1: Kernel = Kernel { release: "6.1", suite: DEBIAN_12 };
pub(super) const LINUX_6_12: Kernel = Kernel { release: "6.12", suite: DEBIAN_13 };

/// A directory with the `vmlinuz` that the kernel's suite has today, and its `veth.ko`.
pub(super) fn kernel(shell: &Shell, kernel: Kernel) -> Result<PathBuf> {
    let Kernel { release, suite } = kernel;
    let source = Source { suite: Some(suite), ..ARM64 };
    kept(shell, source, &format!("linux-{release}"), |tree, unpacked| {
        let depends = apt::command(shell, "apt-cache", source)?.args(["depends", "linux-image-cloud-arm64"]).read();
        let depends = depends.with_context(|| format!("cannot find a kernel in Debian's {suite} suite"))?;
        let mut needed = depends.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        let package = needed.find(|name| name.starts_with(&format!("linux-image-{release}.")));
        let package = package.with_context(|| format!("Debian's {suite} suite has no Linux {release}"))?;
        apt::unpack(shell, source, &["download", package], unpacked)?;
        cmd!(shell, "find {unpacked} -name veth.ko.xz -exec xz --decompress '{}' +").quiet().run()?;
        shell.create_dir(tree)?;
        for (pattern, name) in [("vmlinuz-*", "vmlinuz"), ("veth.ko", "veth.ko")] {
            shell.copy_file(find(shell, unpacked, pattern)?, tree.join(name))?;
        }
        Ok(())
    })
}

pub(super) fn busybox(shell: &Shell) -> Result<PathBuf> {
    kept(shell, ARM64, "busybox-static", |copy, unpacked| {
        apt::unpack(shell, ARM64, &["download", "busybox-static"], unpacked)?;
        Ok(shell.copy_file(unpacked.join("bin/busybox"), copy)?)
    })
}

fn find(shell: &Shell, dir: &Path, pattern: &str) -> Result<String> {
    let found = cmd!(shell, "find {dir} -type f -name {pattern}").quiet().read()?;
    Ok(found.lines().next().with_context(|| format!("the package has no {pattern}"))?.to_owned())
}

/// A tree with ip, bpftool and xdp-tools, and the BPF programs that those load.
pub(super) fn network_tools(shell: &Shell) -> Result<PathBuf> {
    let files = ["ip", "bpftool", "xdp-filter", "xdp-bench", "xdp-loader"].map(|program| (program, "bin"));
    kept(shell, ARM64, "network-tools", |tree, unpacked| {
        fill(shell, ARM64, tree, unpacked, &["xdp-tools", "bpftool", "iproute2"], &files)?;
        let programs = "usr/lib/aarch64-linux-gnu/bpf";
        Ok(cmd!(shell, "cp -aT {unpacked}/{programs}").arg(shell.create_dir(tree.join(programs))?).quiet().run()?)
    })
}

/// A tree with perf in it.
pub(super) fn perf(shell: &Shell) -> Result<PathBuf> {
    kept(shell, ARM64, "perf", |tree, unpacked| fill(shell, ARM64, tree, unpacked, &["linux-perf"], &[("perf", "bin")]))
}

/// A tree with testpmd and the drivers that it needs for net_null, and DPDK's headers in `include`.
pub(super) fn dpdk(shell: &Shell) -> Result<PathBuf> {
    let files = [("dpdk-testpmd", "bin"), ("librte_net_null.so", "lib"), ("librte_mempool_ring.so", "lib")];
    kept(shell, ARM64, "dpdk", |tree, unpacked| {
        fill(shell, ARM64, tree, unpacked, &["dpdk-dev", "libdpdk-dev"], &files)?;
        copy_dpdk_headers(shell, tree, unpacked)?;
        Ok(cmd!(shell, "cp -a {unpacked}/usr/include/bsd {tree}/include").quiet().run()?)
    })
}

/// A tree with [`DPDK_PMU_LIBRARIES`] and all that they load, and their headers in `include`.
pub(super) fn dpdk_pmu(shell: &Shell) -> Result<PathBuf> {
    kept(shell, TESTING, "dpdk-pmu", |tree, unpacked| {
        let files = DPDK_PMU_LIBRARIES.map(|library| (library, "lib"));
        fill(shell, TESTING, tree, unpacked, &["librte-pmu26", "librte-eal26"], &files)?;
        // The headers' package depends on every driver, none of which is needed.
        apt::unpack(shell, TESTING, &["download", "libdpdk-dev"], unpacked)?;
        copy_dpdk_headers(shell, tree, unpacked)
    })
}

fn copy_dpdk_headers(shell: &Shell, tree: &Path, unpacked: &Path) -> Result<()> {
    let include = shell.create_dir(tree.join("include"))?;
    for dir in ["dpdk", "aarch64-linux-gnu/dpdk"] {
        cmd!(shell, "cp -a {unpacked}/usr/include/{dir}/. {include}").quiet().run()?;
    }
    Ok(())
}

/// The file or tree that is kept as `name`. If there is none, `make` gets a path to make it at, and a scratch directory.
fn kept(
    shell: &Shell,
    source: Source<'_>,
    name: &str,
    make: impl FnOnce(&Path, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let kept = shell.create_dir(Path::new(DIR).join("files"))?.join(name);
    if !kept.exists() {
        apt::update(shell, source, name)?;
        // The result is renamed into place, so that an interrupted run leaves nothing half-written there.
        let partial = kept.with_added_extension("partial");
        shell.remove_path(&partial)?;
        make(&partial, shell.create_temp_dir()?.path())?;
        fs::rename(partial, &kept)?;
    }
    Ok(kept)
}

/// Fills a tree with some files of these packages, each in its directory, and in `lib` the libraries that they load.
fn fill(
    shell: &Shell,
    source: Source<'_>,
    tree: &Path,
    unpacked: &Path,
    packages: &[&str],
    files: &[(&str, &str)],
) -> Result<()> {
    apt::unpack(shell, source, &[&["install", "-y", "-d", "--no-install-recommends"], packages].concat(), unpacked)?;
    let _in_unpacked = shell.push_dir(unpacked);
    // A link with an absolute target would lead to this machine's own file.
    let all = cmd!(shell, "find . -xtype f -not -lname /* -not -path ./usr/share/*").quiet().read()?;
    let mut needed: Vec<(String, &str)> = files.iter().map(|(file, dir)| ((*file).to_owned(), *dir)).collect();
    while let Some((file, dir)) = needed.pop() {
        let copy = shell.create_dir(tree.join(dir))?.join(&file);
        // The cross compiler's libraries may be too old for a later suite's packages.
        let is_in_guest = source.suite == ARM64.suite && LIBRARIES.contains(&file.as_str());
        if is_in_guest || copy.exists() {
            continue;
        }
        let found = all.lines().find(|path| Path::new(path).ends_with(&file));
        shell.copy_file(found.with_context(|| format!("{} needs {file}", packages[0]))?, &copy)?;
        let headers = cmd!(shell, "aarch64-linux-gnu-objdump -p {copy}").quiet().read()?;
        let libraries = headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED"));
        needed.extend(libraries.map(|library| (library.trim().to_owned(), "lib")));
    }
    Ok(())
}
