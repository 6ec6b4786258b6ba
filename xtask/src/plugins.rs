//! Building a DPDK plug-in for each release, and the front that picks among them.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use xshell::{Shell, cmd};

use crate::cargo::files_with_extension;
use crate::platform::{INCLUDE, Platform};
use crate::prerequisites;

const FRONT: &str = "libpmuscope-dpdk.so";
/// `defs` refuses any symbol of DPDK's. `nodelete` keeps the wrappers there after a dlclose.
const LINKING: [&str; 3] = ["-shared", "-fPIC", "-Wl,-z,defs,-z,now,-z,nodelete"];

/// The compiler's flags for the DPDK that a libdpdk.pc describes.
pub(crate) fn flags_from(shell: &Shell, pc_file: &Path) -> Result<Vec<String>> {
    let is_pc_file = pc_file.is_file() && pc_file.extension().is_some_and(|extension| extension == "pc");
    ensure!(is_pc_file, "--dpdk takes the path of a libdpdk.pc, and {} is not one", pc_file.display());
    prerequisites::packages(shell, &[("/usr/bin/pkg-config", "pkgconf")])?;
    // libdpdk.pc takes its flags from the libdpdk-libs.pc beside it, which has to be found before any other.
    let pc_file = std::path::absolute(pc_file)?;
    let mut search_path = pc_file.parent().unwrap_or(&pc_file).as_os_str().to_owned();
    if let Some(rest) = shell.var_os("PKG_CONFIG_PATH") {
        search_path.push(":");
        search_path.push(rest);
    }
    let found = cmd!(shell, "pkg-config --cflags {pc_file}").env("PKG_CONFIG_PATH", search_path).quiet().read()?;
    Ok(found.split_whitespace().map(Into::into).collect())
}

/// Builds in `dir`, and returns the files' paths there, which are also their paths in a prefix's `lib`.
pub(crate) fn build(shell: &Shell, platform: &Platform, library: &Path, dir: &Path) -> Result<Vec<String>> {
    if platform.dpdks.is_empty() {
        return Ok(Vec::new());
    }
    // The front calls nothing in the library. It links it so that a preloaded one has its thread-local data at a fixed
    // offset, which is quicker to reach than that of a library which dlopen brings in.
    let front = dir.join(FRONT);
    let compiler = platform.compiler(shell).args(files_with_extension(shell, "plugins/dpdk/front", "c")?);
    let compiler = compiler.args(LINKING).arg(format!("-Wl,-soname,{FRONT},-rpath,$ORIGIN,--no-as-needed"));
    compiler.arg(library).args(["-ldl", "-o"]).arg(&front).run()?;

    shell.create_dir(dir.join("pmuscope"))?;
    let mut files = vec![FRONT.to_owned()];
    for dpdk in &platform.dpdks {
        let release = release(shell, platform, dpdk)?;
        let file = format!("pmuscope/libpmuscope-dpdk-{release}.so");
        ensure!(!files.contains(&file), "DPDK {release} is given twice, and a prefix has one plug-in for a release");
        // arm64 keeps a frame pointer by default, which would be a tenth of an unsampled wrapper. It also schedules
        // before it allocates registers, which adds moves.
        let flags = ["-DALLOW_EXPERIMENTAL_API", "-fomit-frame-pointer", "-fno-schedule-insns", "-I", INCLUDE];
        let compiler = platform.compiler(shell).args(dpdk).args(flags);
        let compiler = compiler.args(files_with_extension(shell, "plugins/dpdk", "c")?).args(LINKING);
        compiler
            .arg("-Wl,-rpath,$ORIGIN/..")
            .args([&front, library])
            .args(["-ldl", "-o"])
            .arg(dir.join(&file))
            .run()?;
        files.push(file);
    }
    Ok(files)
}

/// The release whose headers these flags lead to, such as 24.11.
pub(crate) fn release(shell: &Shell, platform: &Platform, dpdk: &[String]) -> Result<String> {
    let preprocessor = platform.compiler(shell).args(dpdk).args(["-E", "-P", "-"]);
    let expanded = preprocessor.stdin("RTE_VER_YEAR RTE_VER_MONTH\n").read()?;
    let numbers = expanded.lines().next_back().and_then(|line| line.trim().split_once(' '));
    if let Some((year, month)) = numbers
        && let (Ok(year), Ok(month)) = (year.parse::<u32>(), month.parse::<u32>())
    {
        return Ok(format!("{year}.{month:02}"));
    }
    bail!("the flags `{}` do not lead to DPDK's headers", dpdk.join(" "))
}
