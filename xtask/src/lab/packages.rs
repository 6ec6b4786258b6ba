//! Debian's arm64 packages. They are unpacked, never installed, and each is downloaded once.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::apt::{self, Source};

/// Where the lab keeps its downloads, builds and logs.
pub(super) const DIR: &str = "target/lab";
/// The libraries that come from the cross compiler.
pub(super) const LIBRARIES: [&str; 4] = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1"];
/// What a program that reads counters through DPDK links. DPDK 25.11 is the first long-term release to have both.
pub(super) const DPDK_PMU_LIBRARIES: [&str; 2] = ["librte_pmu.so.26", "librte_eal.so.26"];
const ARM64: Source<'_> = Source { suite: None, architecture: "arm64" };
const TESTING: Source<'_> = Source { suite: Some("testing"), architecture: "arm64" };

/// The kernel that a metapackage stands for today.
pub(super) fn kernel(shell: &Shell, metapackage: &str) -> Result<PathBuf> {
    unpacked(shell, metapackage, "vmlinuz-*")
}

/// One file out of an arm64 package or its kernel dependency.
pub(super) fn unpacked(shell: &Shell, package: &str, pattern: &str) -> Result<PathBuf> {
    kept(shell, ARM64, package, |copy, unpacked| {
        let depends = apt::command(shell, "apt-cache", ARM64)?.args(["depends", package]).read();
        let depends = depends.with_context(|| format!("apt's sources have no {package}: the lab needs Debian 12's"))?;
        let mut needed = depends.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
        let kernel = needed.find(|name| name.starts_with("linux-image-"));
        apt::unpack(shell, ARM64, &["download", kernel.unwrap_or(package)], unpacked)?;
        let found = cmd!(shell, "find {unpacked} -type f -name {pattern} -size +100k").quiet().read()?;
        Ok(shell.copy_file(found.lines().next().with_context(|| format!("{package} has no {pattern}"))?, copy)?)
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
    let all = cmd!(shell, "find . -xtype f -not -path ./usr/share/*").quiet().read()?;
    let mut needed: Vec<(String, &str)> = files.iter().map(|(file, dir)| ((*file).to_owned(), *dir)).collect();
    while let Some((file, dir)) = needed.pop() {
        let copy = shell.create_dir(tree.join(dir))?.join(&file);
        // The cross compiler's libraries are too old for another suite's packages.
        let is_in_guest = source.suite.is_none() && LIBRARIES.contains(&file.as_str());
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
