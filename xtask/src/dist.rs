//! Linking the C library, and installing it with the command and the DPDK plug-ins.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::cargo::{Built, files_with_extension};
use crate::platform::{INCLUDE, Platform};
use crate::{deb, plugins};

const HEADERS: [&str; 3] = ["pmuscope.h", "pmuscope/plugin.h", "pmuscope/compat/rte_pmu.h"];
const SONAME: &str = "libpmuscope.so.1";
const SYSTEM_LIBRARIES: [&str; 3] = ["-lpthread", "-ldl", "-lm"];

/// Installs under `prefix`, with a plug-in for each of `pc_files`, or else for the DPDK that pkg-config finds. The
/// prefix of a `vpp` adds the plug-in for that.
pub(crate) fn run(
    shell: &Shell,
    prefix: &Path,
    with_dpdk: bool,
    pc_files: &[PathBuf],
    vpp: Option<&Path>,
) -> Result<()> {
    if let Some(vpp) = vpp {
        crate::vpp_plugin::check(vpp)?;
    }
    let mut platform = Platform::native(shell, with_dpdk && pc_files.is_empty(), false)?;
    for pc_file in pc_files {
        platform.dpdks.push(plugins::flags_from(shell, pc_file)?);
    }
    let built = Built::by(cmd!(shell, "cargo build --release --locked --package=pmuscope-cli --package=pmuscope-c"))?;
    assemble(shell, &platform, &built, prefix)?;
    if let Some(vpp) = vpp {
        crate::vpp_plugin::install(shell, &platform, vpp, prefix)?;
    }
    add_manuals(shell, prefix)?;
    println!("installed in {}", prefix.display());
    match deb::pack(shell, prefix, &shell.current_dir().join("target/debian"))? {
        Some(package) => println!("packed {}", package.display()),
        None => println!("packed no .deb, as there is no dpkg-deb"),
    }
    Ok(())
}

/// Adds the man pages and completions. The installed command writes them, so it has to be one that runs here.
pub(crate) fn add_manuals(shell: &Shell, prefix: &Path) -> Result<()> {
    Ok(shell.cmd(prefix.join("bin/pmuscope")).arg("generate").arg(prefix.join("share")).quiet().run()?)
}

/// Installs what cargo has built under `prefix`, which is absolute.
pub(crate) fn assemble(shell: &Shell, platform: &Platform, built: &Built, prefix: &Path) -> Result<()> {
    let scratch = shell.create_temp_dir()?;
    let at = |name: &str| scratch.path().join(name);
    let archive = built.archive.as_ref().context("cargo has built no C library")?;
    link_libraries(shell, platform, archive, scratch.path())?;
    shell.write_file(at("pmuscope.pc"), pkg_config_file(shell, prefix)?)?;

    let mut files: Vec<(PathBuf, String)> = vec![
        (built.program("pmuscope")?.into(), "bin/pmuscope".into()),
        (at(SONAME), format!("lib/{SONAME}")),
        (at("libpmuscope.a"), "lib/libpmuscope.a".into()),
        (at("pmuscope.pc"), "lib/pkgconfig/pmuscope.pc".into()),
    ];
    files.extend(HEADERS.map(|header| (Path::new(INCLUDE).join(header), format!("include/{header}"))));
    for file in plugins::build(shell, platform, &at(SONAME), scratch.path())? {
        files.push((at(&file), format!("lib/{file}")));
    }
    for (from, to) in files {
        // `install` replaces a file and does not write into it, so running applications keep theirs.
        let mode = if to.starts_with("bin/") { "755" } else { "644" };
        cmd!(shell, "install -D -m {mode} {from}").arg(prefix.join(to)).quiet().run()?;
    }
    let link = prefix.join("lib/libpmuscope.so");
    let _ = fs::remove_file(&link);
    Ok(std::os::unix::fs::symlink(SONAME, link)?)
}

fn pkg_config_file(shell: &Shell, prefix: &Path) -> Result<String> {
    let escaped = prefix.to_str().context("the prefix is not UTF-8")?.replace(' ', "\\ ");
    let template = shell.read_file("crates/pmuscope-c/pmuscope.pc.in")?;
    Ok(template.replace("@PREFIX@", &escaped).replace("@VERSION@", env!("CARGO_PKG_VERSION")))
}

/// Rust's archive exports the whole of its standard library, which would clash with another's. So both libraries are
/// made from one object in which only our symbols are global.
fn link_libraries(shell: &Shell, platform: &Platform, archive: &str, dir: &Path) -> Result<()> {
    let (object, tool) = (dir.join("pmuscope.o"), |name| platform.tool(shell, name));
    let symbols = tool("readelf").args(["--symbols", "--wide", archive]).ignore_stderr().read()?;
    let is_ours = |line: &&str| line.contains(" FUNC ") && line.contains(" GLOBAL DEFAULT ") && !line.contains(" UND ");
    let symbols = symbols.lines().filter(is_ours).filter_map(|line| line.split_whitespace().next_back());
    let symbols: Vec<&str> = symbols.filter(|symbol| symbol.starts_with("pmuscope_")).collect();
    let each = |flag: &str| symbols.iter().map(|symbol| format!("{flag}={symbol}")).collect::<Vec<_>>();

    let merging = ["-r", "--gc-sections", "--force-group-allocation", "--strip-debug", archive, "-o"];
    tool("ld").args(each("--undefined")).args(merging).arg(&object).run()?;
    let unused = ["--remove-section=.llvmbc", "--remove-section=.llvmcmd", "--remove-section=.llvm_addrsig"];
    tool("objcopy").args(each("--keep-global-symbol")).args(unused).arg("--strip-unneeded").arg(&object).run()?;
    tool("ar").arg("rcsD").arg(dir.join("libpmuscope.a")).arg(&object).run()?;
    // A thread may still be in the library, or have its destructors there, after a dlclose.
    let linking = format!("-Wl,-soname,{SONAME},-z,defs,-z,now,-z,nodelete,-Bsymbolic-functions,--as-needed");
    Ok(tool("gcc").args(["-shared", &linking, "-o"]).args([dir.join(SONAME), object]).args(SYSTEM_LIBRARIES).run()?)
}

/// An installation for the tests, with their C programs in `tests/`.
pub(crate) fn stage(shell: &Shell, platform: &Platform, built: &Built, prefix: &Path) -> Result<()> {
    shell.remove_path(prefix)?;
    assemble(shell, platform, built, prefix)?;
    let programs = shell.create_dir(prefix.join("tests"))?;
    let sources = Path::new("crates/pmuscope-c/tests/c");
    let build = |source: &Path, headers: &Path, name: &OsStr| {
        let compiler = platform.compiler(shell).arg("-I").arg(headers).arg(source);
        let linking = ["-rdynamic", "-lpmuscope", "-Wl,-rpath,$ORIGIN/../lib", "-o"];
        compiler.arg("-L").arg(prefix.join("lib")).args(linking).arg(programs.join(name)).run()
    };
    for source in files_with_extension(shell, sources, "c")? {
        build(&source, &prefix.join("include"), source.file_stem().unwrap_or_default())?;
    }
    // A program that has the inline code of a released header must run on every later library.
    Ok(build(&sources.join("loops.c"), &sources.join("release-0.1"), "loops-0.1".as_ref())?)
}
