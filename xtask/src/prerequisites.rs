//! Installing what this machine lacks.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::apt;

/// Installs the Debian package of each file that is missing.
pub(crate) fn packages(shell: &Shell, needs: &[(&str, &str)]) -> Result<()> {
    let missing: Vec<&str> =
        needs.iter().filter(|(file, _)| !Path::new(file).exists()).map(|(_, package)| *package).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let list = missing.join(" ");
    ensure!(Path::new("/usr/bin/apt-get").exists(), "this needs Debian's {list}, and there is no apt-get here");
    eprintln!("xtask: installing {list} with apt-get");
    // Both `env` and `sudo` take variables in front of the command.
    let runner = if cmd!(shell, "id -u").quiet().read()? == "0" { "env" } else { "sudo" };
    let apt = || cmd!(shell, "{runner} DEBIAN_FRONTEND=noninteractive apt-get -qq");
    // One unreachable third-party source fails the update, and need not fail the install.
    apt().arg("update").ignore_status().run()?;
    let install = apt().args(["install", "-y", "--no-install-recommends"]).args(&missing).ignore_stdout();
    install.run().with_context(|| format!("cannot install {list}"))
}

/// Gets the programs that tests and benchmarks take a second opinion from.
pub(crate) fn peers(shell: &Shell) -> Result<()> {
    let programs = [
        ("/usr/bin/perf", "linux-perf"),
        ("/usr/bin/python3", "python3"),
        ("/usr/bin/pip3", "python3-pip"),
        ("/usr/bin/babeltrace2", "babeltrace2"),
        ("/usr/bin/lspci", "pciutils"),
        ("/usr/bin/man", "man-db"),
        ("/usr/bin/curl", "curl"),
        ("/usr/bin/kill", "procps"),
        ("/usr/bin/zstd", "zstd"),
        ("/usr/bin/strace", "strace"),
        ("/usr/bin/systemd-analyze", "systemd"),
        ("/usr/bin/tmux", "tmux"),
        ("/usr/bin/chromium", "chromium"),
        ("/usr/bin/cmark-gfm", "cmark-gfm"),
        ("/bin/ip", "iproute2"),
        ("/usr/sbin/xdp-bench", "xdp-tools"),
        ("/usr/bin/g++", "g++"),
        ("/usr/bin/go", "golang-go"),
        ("/usr/bin/valgrind", "valgrind"),
        ("/usr/bin/pkg-config", "pkgconf"),
        ("/usr/bin/dpdk-testpmd", "dpdk-dev"),
        ("/usr/include/dpdk/rte_eal.h", "libdpdk-dev"),
        ("/usr/share/dpdk/examples/l3fwd-graph", "dpdk-doc"),
    ];
    packages(shell, &programs)?;
    let dir = shell.current_dir().join("target/peers");
    let python = dir.join("python");
    if !python.join("perfetto").exists() {
        let pip = cmd!(shell, "/usr/bin/python3 -m pip install --quiet --only-binary :all: --target {python}");
        pip.arg("perfetto==0.59.1").run().context("cannot download Perfetto's Python package")?;
    }
    // These are only unpacked, as installing them would start a service. Debian 12 has promtool in prometheus, and
    // dpdk-telemetry.py in dpdk-dev.
    let source = apt::Source { suite: None, architecture: &apt::own_architecture(shell)? };
    for (program, package) in [("prometheus", "prometheus"), ("promtool", "promtool"), ("dpdk-telemetry.py", "dpdk")] {
        let is_installed = Path::new("/usr/bin").join(program).exists();
        if !is_installed && !dir.join("usr/bin").join(program).exists() {
            apt::update(shell, source, package)?;
            apt::unpack(shell, source, &["download", package], &dir)?;
        }
    }
    Ok(())
}

/// Installs the rustup component behind a cargo subcommand, if that is missing.
pub(crate) fn component(shell: &Shell, subcommand: &str, component: &str) -> Result<()> {
    if cmd!(shell, "cargo {subcommand} --version").quiet().ignore_stderr().read().is_err() {
        eprintln!("xtask: installing {component} with rustup");
        cmd!(shell, "rustup component add {component}").run()?;
    }
    Ok(())
}

/// Downloads on another thread, while this one builds.
pub(crate) fn meanwhile<T>(
    download: impl FnOnce(&Shell) -> Result<()> + Send + 'static,
    build: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let downloading = std::thread::spawn(move || {
        let shell = Shell::new()?;
        shell.change_dir(crate::cargo::workspace_root());
        download(&shell)
    });
    let built = build();
    downloading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(built)
}
