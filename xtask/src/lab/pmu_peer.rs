//! DPDK's own PMU library in the guest, as the peer of our read.

use anyhow::Result;
use xshell::{Shell, cmd};

use super::image::Image;
use super::packages;

/// Where the guest has the peer. Its libraries need a newer C library than the guest's, so they bring their own.
const DIR: &str = "/peer";
const EAL_OPTIONS: &str = "--no-huge --no-pci --no-shconf --no-telemetry -m 64 --log-level=lib.eal:error";

/// Builds the peer's benchmark into the image, and returns the command that runs it there.
pub(crate) fn add_pmu_peer(shell: &Shell, image: &Image) -> Result<Vec<String>> {
    let tree = packages::dpdk_pmu(shell)?;
    let dir = shell.create_dir(image.root.join(&DIR[1..]))?;
    cmd!(shell, "cp -a {tree}/lib {dir}").quiet().run()?;

    // DPDK builds its applications with -O3, and rte_pmu_read is inline.
    let flags =
        ["-O3", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-DALLOW_EXPERIMENTAL_API", "-march=armv8-a+crc"];
    let headers = ["-include", "rte_config.h", "-Icrates/pmuscope-c/tests/c", "-isystem"];
    let libraries = packages::DPDK_PMU_LIBRARIES.map(|library| tree.join("lib").join(library));
    // Only the older kind of rpath also holds for the libraries' own libraries.
    let linking = format!(
        "-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath={DIR}/lib,--dynamic-linker={DIR}/lib/ld-linux-aarch64.so.1"
    );
    cmd!(shell, "aarch64-linux-gnu-gcc {flags...} {headers...} {tree}/include crates/pmuscope-bench/dpdk/pmu_peer.c")
        .args(libraries)
        .args([&linking, "-o"])
        .arg(dir.join("pmu_peer"))
        .quiet()
        .run()?;
    let mut command = vec![format!("{DIR}/pmu_peer")];
    command.extend(EAL_OPTIONS.split(' ').map(str::to_owned));
    Ok(command)
}
