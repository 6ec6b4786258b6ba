//! The plug-in, in Debian's DPDK on virtual devices.

#[path = "../support/mod.rs"]
mod support;

mod application;
mod applications;
mod daemons;
mod devices;
mod graph;
mod lifecycle;
mod pipeline;
mod polling;
mod releases;
mod testpmd;
mod trace;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pmuscope_lab::kernel::allowed_cpus;
use pmuscope_lab::needs::{or_skip, program, two_cpus};

use self::support::dpdk::{compile, write_capture};
use self::support::{Host, succeed};

/// A host with DPDK. Each application spins on a CPU, so they take turns.
fn host() -> Option<(Host, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::new(());
    let host = Host::new().filter(|_| two_cpus() && program("dpdk-testpmd").is_some())?;
    Some((host, TURN.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// The EAL's options for two lcores and these devices.
fn eal(devices: &str) -> String {
    let cpus = allowed_cpus();
    format!("--lcores 0@{},1@{} -m 512 {devices}", cpus[0], cpus[1])
}

/// The EAL's option that loads the plug-in late, unless the EAL would refuse the file.
fn as_driver(host: &Host) -> Option<String> {
    let is_public = |dir: &Path| dir.metadata().unwrap().mode() & 2 != 0;
    if !or_skip(!host.prefix.ancestors().any(is_public), "a checkout that is not below a directory that all can write")
    {
        return None;
    }
    Some(format!("-d {}", host.prefix.join("lib/libpmuscope-dpdk.so").display()))
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/dpdk").join(name)
}

/// Links an application with DPDK's archives: those that net_null needs, and `more`. `exports` is a flag for the linker.
fn compile_static(host: &Host, source: &Path, more: &[&str], exports: &str) -> PathBuf {
    // What an archive needs differs from one release to the next, and the shared library of the same name tells it.
    let dir = succeed(host.command("pkg-config").args(["--variable=libdir", "libdpdk"]));
    let (mut archives, mut others) = (BTreeSet::new(), BTreeSet::new());
    for name in ["net_null", "mempool_ring"].iter().chain(more) {
        archives.insert(format!("-l:librte_{name}.a"));
        let needed = succeed(host.command("ldd").arg(format!("{}/librte_{name}.so", dir.trim())));
        for (library, _) in needed.lines().filter_map(|line| line.trim().split_once(" => ")) {
            if library.starts_with("librte_") {
                archives.insert(format!("-l:{}.a", library.split(".so").next().unwrap()));
            } else if library.starts_with("lib") {
                others.insert(format!("-l:{library}"));
            }
        }
    }
    let mut flags = vec![exports, "-Wl,--whole-archive"];
    flags.extend(archives.iter().map(String::as_str));
    flags.extend(["-Wl,--no-whole-archive", "-pthread"]);
    flags.extend(others.iter().map(String::as_str));
    compile(host, source, "--cflags", &flags)
}
