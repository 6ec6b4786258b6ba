//! Building the DPDK programs that are measured.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

/// Compiles one source file into a program in `dir`.
pub(crate) fn dpdk_program(source: &str, dir: &Path) -> Result<PathBuf> {
    let build = "gcc -O2 -D_GNU_SOURCE -DALLOW_EXPERIMENTAL_API \"$0\" -o \"$1\" \
        $(pkg-config --cflags --libs libdpdk) -lrte_bus_vdev";
    let program = dir.join(Path::new(source).file_stem().unwrap_or_default());
    ensure!(Command::new("sh").args(["-c", build, source]).arg(&program).status()?.success(), "cannot build {source}");
    Ok(program)
}
