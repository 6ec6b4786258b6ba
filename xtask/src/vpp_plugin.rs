//! Building the VPP plug-in against an installed VPP.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::cargo::files_with_extension;
use crate::platform::{INCLUDE, Platform};

/// Where a prefix has the plug-in.
pub(crate) const PLUGIN: &str = "lib/vpp_plugins/pmuscope_plugin.so";

/// Fails unless `vpp` is a prefix that has VPP's headers.
pub(crate) fn check(vpp: &Path) -> Result<()> {
    let header = vpp.join("include/vpp/app/version.h");
    ensure!(
        header.is_file(),
        "there is no {}: give the prefix of a VPP with its headers, such as /usr",
        header.display()
    );
    Ok(())
}

/// Builds the plug-in into a `prefix` that has the library already.
pub(crate) fn install(shell: &Shell, platform: &Platform, vpp: &Path, prefix: &Path) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let sources =
        [files_with_extension(shell, "plugins/vpp", "c")?, files_with_extension(shell, "plugins/vpp/host", "c")?];
    let (built, lib) = (scratch.path().join("plugin.so"), prefix.join("lib"));
    // VPP's symbols are left for it to bind as they are first used, so that another release gets as far as our check of it.
    // The second path serves a copy of the plug-in in VPP's own directory.
    let linking = format!("-Wl,-z,lazy,-z,nodelete,-rpath,$ORIGIN/..:{}", lib.display());
    let compiler = compiler(shell, platform, vpp).args(sources.concat()).args(["-I", INCLUDE, &linking, "-L"]).arg(lib);
    compiler.args(["-lpmuscope", "-o"]).arg(&built).run()?;
    Ok(cmd!(shell, "install -D -m 644 {built} {prefix}/{PLUGIN}").quiet().run()?)
}

/// VPP's headers need the least CPU that VPP itself does.
pub(crate) fn compiler<'a>(shell: &'a Shell, platform: &Platform, vpp: &Path) -> xshell::Cmd<'a> {
    let cpu = if cfg!(target_arch = "x86_64") { "-march=corei7" } else { "-march=armv8-a+crc" };
    let flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-fomit-frame-pointer", cpu, "-idirafter"];
    platform.compiler(shell).args(flags).arg(vpp.join("include"))
}
