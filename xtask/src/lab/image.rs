//! The guest's kernels and root file system, from Debian's arm64 packages. They are unpacked, never installed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::DIR;
use super::toolchain::Program;
use crate::install;

const LIBRARIES: [&str; 4] = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1"];

/// A root file system with some programs in it, at the paths that they have on the host.
pub(crate) struct Image {
    root: PathBuf,
}

impl Image {
    pub(crate) fn new(shell: &Shell, programs: &[Program]) -> Result<Self> {
        install::packages(shell, &[("/usr/bin/qemu-system-aarch64", "qemu-system-arm"), ("/usr/bin/cpio", "cpio")])?;
        let root = shell.current_dir().join(DIR).join("root");
        shell.remove_path(&root)?;
        for dir in ["bin", "dev", "lib", "proc", "sys", "tmp", "var/run"] {
            shell.create_dir(root.join(dir))?;
        }
        shell.copy_file(unpacked(shell, "busybox-static", "busybox")?, root.join("bin/busybox"))?;
        for library in LIBRARIES {
            shell.copy_file(Path::new("/usr/aarch64-linux-gnu/lib").join(library), root.join("lib"))?;
        }
        let perf = perf(shell)?;
        cmd!(shell, "cp -a {perf}/. {root}").quiet().run()?;
        for Program { path, .. } in programs {
            let copy = root.join(path.trim_start_matches('/'));
            shell.create_dir(copy.parent().context("a program with no directory")?)?;
            cmd!(shell, "aarch64-linux-gnu-strip --strip-debug -o {copy} {path}").quiet().run()?;
        }
        Ok(Self { root })
    }

    /// Packs it as an initramfs that runs `script`.
    pub(crate) fn pack(&self, shell: &Shell, name: &str, script: &str) -> Result<PathBuf> {
        let (init, initramfs) = (self.root.join("init"), self.root.with_file_name(format!("{name}.cpio")));
        shell.write_file(&init, script)?;
        cmd!(shell, "chmod +x {init}").quiet().run()?;
        // Some tests run as nobody, whatever the umask is here.
        cmd!(shell, "chmod -R a+rX").arg(&self.root).quiet().run()?;
        let _in_root = shell.push_dir(&self.root);
        let files = cmd!(shell, "find .").quiet().read()?;
        cmd!(shell, "cpio --quiet -o -H newc -R 0:0 -O {initramfs}").stdin(files + "\n").quiet().run()?;
        Ok(initramfs)
    }
}

/// The kernel that a metapackage stands for today.
pub(crate) fn kernel(shell: &Shell, metapackage: &str) -> Result<PathBuf> {
    unpacked(shell, metapackage, "vmlinuz-*")
}

/// One file out of an arm64 package or its kernel dependency. It is downloaded once.
fn unpacked(shell: &Shell, package: &str, pattern: &str) -> Result<PathBuf> {
    let kept = shell.current_dir().join(DIR).join("files").join(package);
    if kept.exists() {
        return Ok(kept);
    }
    let (state, scratch) = (updated_apt(shell, package)?, shell.create_temp_dir()?);
    let missing = || format!("apt's sources have no {package} for arm64: the lab needs Debian 12's");
    let depends = apt(shell, "apt-cache", &state).args(["depends", package]).read().with_context(missing)?;
    let kernel = depends
        .lines()
        .filter_map(|line| line.trim().strip_prefix("Depends: "))
        .find(|d| d.starts_with("linux-image-"));
    let _in_scratch = shell.push_dir(scratch.path());
    apt(shell, "apt-get", &state).args(["download", kernel.unwrap_or(package)]).run().with_context(missing)?;
    let deb = shell.read_dir(".")?.pop().with_context(missing)?;
    cmd!(shell, "dpkg-deb -x {deb} unpacked").quiet().run()?;
    let found = cmd!(shell, "find unpacked -type f -name {pattern} -size +100k").quiet().read()?;

    // Renamed into place, so that an interrupted run leaves nothing half-written there.
    shell.create_dir(kept.parent().context("a file with no directory")?)?;
    shell.copy_file(
        found.lines().next().with_context(|| format!("{package} has no {pattern}"))?,
        state.join("partial"),
    )?;
    fs::rename(state.join("partial"), &kept)?;
    Ok(kept)
}

/// A tree with perf in it, and the libraries that it loads. It is downloaded once.
fn perf(shell: &Shell) -> Result<PathBuf> {
    let kept = shell.current_dir().join(DIR).join("files/perf");
    if kept.exists() {
        return Ok(kept);
    }
    let (state, partial) = (updated_apt(shell, "linux-perf")?, kept.with_extension("partial"));
    let scratch = shell.create_temp_dir()?;
    let _in_scratch = shell.push_dir(scratch.path());
    shell.create_dir("archives/partial")?;
    let download =
        apt(shell, "apt-get", &state).arg(format!("-oDir::Cache::Archives={}/archives", scratch.path().display()));
    download.args(["install", "-y", "-d", "--no-install-recommends", "linux-perf"]).ignore_stdout().run()?;
    for deb in shell.read_dir("archives")?.iter().filter(|file| file.extension().is_some_and(|kind| kind == "deb")) {
        cmd!(shell, "dpkg-deb -x {deb} unpacked").quiet().run()?;
    }

    shell.remove_path(&partial)?;
    let mut needed =
        vec![(PathBuf::from("unpacked/usr/bin/perf"), shell.create_dir(partial.join("bin"))?.join("perf"))];
    let lib = shell.create_dir(partial.join("lib"))?;
    while let Some((file, copy)) = needed.pop() {
        shell.copy_file(&file, copy)?;
        let headers = cmd!(shell, "aarch64-linux-gnu-objdump -p {file}").quiet().read()?;
        for library in headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED")).map(str::trim) {
            if !LIBRARIES.contains(&library) && !lib.join(library).exists() {
                let found = cmd!(shell, "find unpacked -name {library}").quiet().read()?;
                needed.push((
                    found.lines().next().with_context(|| format!("perf needs {library}"))?.into(),
                    lib.join(library),
                ));
            }
        }
    }
    fs::rename(partial, &kept)?;
    Ok(kept)
}

/// The directory of apt's state for arm64, with fresh lists in it.
fn updated_apt(shell: &Shell, package: &str) -> Result<PathBuf> {
    eprintln!("xtask: downloading {package} for arm64 into {DIR}");
    let state = shell.current_dir().join(DIR).join("apt");
    shell.create_dir(state.join("lists/partial"))?;
    shell.write_file(state.join("status"), "")?;
    // One unreachable third-party source fails the update, and need not fail the download.
    apt(shell, "apt-get", &state).arg("update").ignore_status().run()?;
    Ok(state)
}

/// apt for arm64, with its own state, so that the host's is untouched.
fn apt<'a>(shell: &'a Shell, program: &str, state: &Path) -> Cmd<'a> {
    cmd!(shell, "{program} -qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oAPT::Sandbox::User=root")
        .args([
            format!("-oDir::State::Lists={}/lists", state.display()),
            format!("-oDir::State::status={}/status", state.display()),
        ])
        .arg(format!("-oDir::Cache={}", state.display()))
        .quiet()
}
