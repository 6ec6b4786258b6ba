//! pmuscope's development tasks.

#![forbid(unsafe_code)]

mod api;
mod apt;
mod bench;
mod cargo;
mod deb;
mod dist;
mod dpdk;
mod fuzz;
mod installs;
mod lab;
mod native;
mod platform;
mod plugins;
mod prerequisites;
mod releases;
mod suite;
mod tables;
mod vpp;
mod vpp_plugin;

use std::path::{PathBuf, absolute};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xshell::{Shell, cmd};

/// pmuscope's development tasks. Each installs what it lacks, and says so.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Xtask {
    /// Run every test: on this machine, and then in the lab.
    Test,
    /// Run the tests on this machine alone.
    Native {
        /// As the user nobody. It takes root, and a checkout that all can read.
        #[arg(long)]
        unprivileged: bool,
        /// For `cargo test`.
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the tests in QEMU arm64 guests, against the kernel's real PMU driver.
    Lab {
        /// Boot only the guests whose name contains this.
        #[arg(long, default_value = "")]
        guest: String,
        /// Build the tests, and boot nothing.
        #[arg(long)]
        no_run: bool,
        /// Run only the tests whose name contains this.
        #[arg(default_value = "")]
        filter: String,
    },
    /// Run the plug-in's tests on another release of DPDK, and on the latest nine applications that others have written.
    Dpdk {
        /// 22.11, 24.11 or 25.11.
        #[arg(long, default_value = releases::LATEST.name)]
        release: String,
        /// For the tests, such as a part of a name.
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the VPP plug-in's tests on a VPP that is installed already, and print what it adds to a node.
    Vpp {
        /// The directory that has VPP's bin, lib and include, such as /usr.
        prefix: PathBuf,
        /// For the tests, such as a part of a name.
        #[arg(allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Print what reads and laps cost, beside the peers: on this machine, and in the lab.
    Bench {
        /// Run only this part.
        #[arg(long, value_name = "PART")]
        only: Option<bench::BenchPart>,
    },
    /// Run libFuzzer on each of our parsers.
    Fuzz {
        /// How long to run each.
        #[arg(long, default_value_t = 120)]
        seconds: u32,
        /// Run only these.
        targets: Vec<String>,
    },
    /// Run the soak test for longer than the tests do, and race a writer with a million snapshots.
    Soak {
        #[arg(long, default_value_t = 600)]
        seconds: u32,
    },
    /// Install the last commit in every way that the manual gives, and use each outside the checkout.
    Installs,
    /// Install the command, its manuals, the C library and the plug-ins, and pack them in target/debian.
    Dist {
        /// They go to bin, lib, include and share in this directory.
        #[arg(long, value_name = "DIR", default_value = "target/dist")]
        prefix: PathBuf,
        /// Build a plug-in for the DPDK of this libdpdk.pc. Repeat it for several. [default: the one that pkg-config finds]
        #[arg(long, value_name = "PC")]
        dpdk: Vec<PathBuf>,
        /// Build no DPDK plug-in.
        #[arg(long, conflicts_with = "dpdk")]
        no_dpdk: bool,
        /// Build the plug-in for the VPP whose headers are in PREFIX/include.
        #[arg(long, value_name = "PREFIX")]
        vpp: Option<PathBuf>,
    },
    /// Rewrite the built-in event tables, from Debian's Linux source.
    Tables,
    /// Rewrite the listing of the public API.
    Api,
    /// Run rustfmt, and clippy with warnings denied, for this machine and for the lab.
    Lint,
}

fn main() -> ExitCode {
    if let Err(error) = run(Xtask::parse()) {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run(task: Xtask) -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(cargo::workspace_root());
    match task {
        Xtask::Test => suite::run(&shell),
        Xtask::Native { unprivileged, args } => native::test(&shell, unprivileged, &args),
        Xtask::Dpdk { release, args } => dpdk::run(&shell, &release, &args),
        Xtask::Fuzz { seconds, targets } => fuzz::run(&shell, seconds, &targets),
        Xtask::Soak { seconds } => {
            shell.set_var("PMUSCOPE_SOAK_SECONDS", seconds.to_string());
            native::test(&shell, false, &["--test=soak", "--test=races"].map(str::to_owned))
        }
        Xtask::Installs => installs::run(&shell),
        Xtask::Dist { prefix, dpdk, no_dpdk, vpp } => {
            dist::run(&shell, &absolute(prefix)?, !no_dpdk, &dpdk, vpp.map(absolute).transpose()?.as_deref())
        }
        Xtask::Vpp { prefix, args } => vpp::test(&shell, &absolute(prefix)?, &args),
        Xtask::Lab { no_run: true, .. } => lab::build(&shell, &lab::quick_levels()).map(drop),
        Xtask::Lab { guest, filter, .. } => lab::test(&shell, &guest, &filter),
        Xtask::Bench { only } => bench::run(&shell, only),
        Xtask::Tables => tables::run(&shell),
        Xtask::Api => Ok(shell.write_file(api::LISTING, api::listing()?)?),
        Xtask::Lint => {
            prerequisites::component(&shell, "fmt", "rustfmt")?;
            prerequisites::component(&shell, "clippy", "clippy")?;
            cmd!(shell, "cargo fmt --all --check").run()?;
            cmd!(shell, "cargo clippy --workspace --all-targets --all-features --locked -- -D warnings").run()?;
            cmd!(shell, "cargo doc --workspace --lib --no-deps --locked").env("RUSTDOCFLAGS", "-D warnings").run()?;
            let cargo = lab::cargo_for_guest(&shell, "clippy")?;
            // The other crates have no code that is for one architecture.
            let packages =
                ["pmuscope", "pmuscope-bench", "pmuscope-c", "pmuscope-counter", "pmuscope-lab", "pmuscope-segment"];
            let cargo = cargo.args(packages.map(|package| format!("--package={package}")));
            Ok(cargo.args(["--all-targets", "--", "-D", "warnings"]).run()?)
        }
    }
}
