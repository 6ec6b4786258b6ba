//! The guest's root file system.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::packages::{self, DIR, LIBRARIES};
use crate::cargo::Built;
use crate::dist;
use crate::platform::Platform;
use crate::prerequisites;

/// Where the guest has pmuscope installed.
pub(super) const PREFIX: &str = "/opt";

/// A root file system with some programs in it, at the paths that they have on the host.
pub(crate) struct Image {
    pub(super) root: PathBuf,
}

impl Image {
    pub(crate) fn new(shell: &Shell, built: &Built) -> Result<Self> {
        let [perf, network_tools, dpdk] = download(shell)?;
        let root = shell.current_dir().join(DIR).join("root");
        shell.remove_path(&root)?;
        for dir in ["bin", "dev", "lib", "proc", "run", "sys", "tmp", "var/run"] {
            shell.create_dir(root.join(dir))?;
        }
        shell.copy_file(packages::busybox(shell)?, root.join("bin/busybox"))?;
        for library in LIBRARIES {
            shell.copy_file(Path::new("/usr/aarch64-linux-gnu/lib").join(library), root.join("lib"))?;
        }
        cmd!(shell, "cp -a {perf}/. {network_tools}/. {dpdk}/bin {dpdk}/lib {root}").quiet().run()?;
        if built.archive.is_some() {
            let headers = ["-include", "rte_config.h", "-march=armv8-a+crc", "-isystem"].map(str::to_owned);
            let dpdks = vec![[headers.as_slice(), &[dpdk.join("include").display().to_string()]].concat()];
            let platform = Platform { tools: "aarch64-linux-gnu-", dpdks, is_strict: true };
            dist::stage(shell, &platform, built, &root.join(&PREFIX[1..]))?;
        }
        for path in built.programs.iter().map(|program| &program.path) {
            let copy = root.join(path.trim_start_matches('/'));
            shell.create_dir(copy.parent().context("a program with no directory")?)?;
            cmd!(shell, "aarch64-linux-gnu-strip --strip-debug -o {copy} {path}").quiet().run()?;
        }
        Ok(Self { root })
    }

    /// Packs the image as an initramfs that runs `script`.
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

/// Installs QEMU, and returns the trees of perf, of the network tools and of DPDK.
pub(super) fn download(shell: &Shell) -> Result<[PathBuf; 3]> {
    prerequisites::packages(
        shell,
        &[("/usr/bin/qemu-system-aarch64", "qemu-system-arm"), ("/usr/bin/cpio", "cpio"), ("/usr/bin/xz", "xz-utils")],
    )?;
    Ok([packages::perf(shell)?, packages::network_tools(shell)?, packages::dpdk(shell)?])
}
