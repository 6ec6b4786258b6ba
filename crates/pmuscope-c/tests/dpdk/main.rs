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
mod testpmd;
mod trace;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pmuscope_lab::kernel::allowed_cpus;
use pmuscope_lab::needs::{or_skip, program, two_cpus};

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
    format!("--lcores 0@{},1@{} -m 256 {devices}", cpus[0], cpus[1])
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

/// Compiles a DPDK application. `linking` is for pkg-config, and the flags follow what that gives.
fn compile(host: &Host, source: &Path, linking: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(source.file_stem().unwrap());
    let dpdk = succeed(host.command("pkg-config").args(linking.split(' ')).arg("libdpdk"));
    let mut compiler = host.command("gcc");
    compiler
        .args(["-O1", "-D_GNU_SOURCE", "-DALLOW_EXPERIMENTAL_API", "-o"])
        .args([&program, source])
        .args(dpdk.split_whitespace());
    succeed(compiler.args(flags));
    program
}

/// Links an application with DPDK's archives: those that net_null needs, and `more`. `exports` is a flag for the linker.
fn compile_static(host: &Host, source: &Path, more: &[&str], exports: &str) -> PathBuf {
    let needed = "net_null mempool_ring bus_vdev ethdev net meter mbuf mempool ring eal telemetry kvargs".split(' ');
    let archives: Vec<String> = needed.chain(more.iter().copied()).map(|name| format!("-l:librte_{name}.a")).collect();
    let mut flags = vec![exports, "-Wl,--whole-archive"];
    flags.extend(archives.iter().map(String::as_str));
    flags.extend(["-Wl,--no-whole-archive", "-lnuma", "-lbsd", "-lm", "-ldl", "-pthread"]);
    compile(host, source, "--cflags", &flags)
}

/// A capture of UDP packets, each to the next of these addresses.
fn write_capture(path: &Path, packets: usize, destinations: &[[u8; 4]]) {
    let mut file: Vec<u8> = [0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes).concat();
    for destination in destinations.iter().cycle().take(packets) {
        file.extend([0, 0, 60, 60].map(u32::to_le_bytes).concat());
        let ethernet = [2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0];
        let ip = [0x45, 0, 0, 46, 0, 0, 0, 0, 64, 17, 0, 0, 192, 0, 2, 1];
        file.extend([&ethernet[..], &ip, destination, &[0, 9, 0, 9, 0, 26], &[0; 20]].concat());
    }
    std::fs::write(path, file).unwrap();
}
