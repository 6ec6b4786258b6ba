//! The lab: QEMU emulates Arm's PMUv3, user-space access included, so the kernel's real driver runs on any machine.

mod guest;
mod image;
mod packages;
mod pmu_peer;
mod toolchain;

use anyhow::{Result, ensure};
use xshell::Shell;

pub(crate) use self::guest::{GUESTS, Guest, Purpose};
pub(crate) use self::image::Image;
pub(crate) use self::pmu_peer::add_pmu_peer;
pub(crate) use self::toolchain::cargo_for_guest;
use crate::cargo::{Built, test_files};

/// Optimising these crates would take longer than the guests spend in them.
const SELDOM_RUN: &str = "addr2line clap_complete clap_mangen cpp_demangle crossterm gimli indicatif kasuari loom prost \
    ratatui ratatui-core ratatui-crossterm ratatui-widgets regex-automata regex-syntax tracing-subscriber";
const NOT_MEASURED: &str = "clap_builder hyper object pmuscope-nic pmuscope-pcie pmuscope-profile proptest tokio";
/// These crates' tests need the host's programs, or count nothing.
const NATIVE_ONLY: [&str; 6] =
    ["xtask", "pmuscope-macros", "pmuscope-events", "pmuscope-examples", "pmuscope-fuzz", "pmuscope-qualify"];

/// The arguments for cargo that make the tests quicker to build.
pub(crate) fn quick_levels() -> Vec<String> {
    let level = |level: u8, package: &str| format!("--config=profile.release.package.{package}.opt-level={level}");
    let levels = SELDOM_RUN.split_whitespace().map(|package| level(0, package));
    levels.chain(NOT_MEASURED.split_whitespace().map(|package| level(1, package))).collect()
}

/// Runs the tests whose name contains `filter`, in the guests whose name contains `only`.
pub(crate) fn test(shell: &Shell, only: &str, filter: &str) -> Result<()> {
    test_built_with(shell, &quick_levels(), only, filter)
}

/// Runs those tests with more arguments for cargo. Figures are taken from the plain release build, which has none.
pub(crate) fn test_built_with(shell: &Shell, config: &[String], only: &str, filter: &str) -> Result<()> {
    let guests: Vec<&Guest> = GUESTS.iter().filter(|guest| guest.name.contains(only)).collect();
    let names: Vec<&str> = GUESTS.iter().map(|guest| guest.name).collect();
    ensure!(!guests.is_empty(), "no guest's name contains `{only}`: they are {}", names.join(", "));

    let built = build(shell, config)?;
    let (image, programs) = (Image::new(shell, &built)?, &built.programs);
    let mut failed = Vec::new();
    let boot = |guest: &&Guest| {
        let tests =
            programs.iter().filter(|program| program.is_test && Purpose::of_test(&program.name) == Some(guest.purpose));
        let commands = tests.map(|test| {
            [&[&test.path, "--test-threads=1", "--color=never", filter], guest.skips_of(&test.name)].concat()
        });
        guest.boot(shell, &image, commands)
    };
    // A guest that counts instructions uses one host CPU, so those of a kind run side by side.
    for together in guests.chunk_by(|a, b| a.purpose == b.purpose && a.purpose != Purpose::Races) {
        for mut guest in together.iter().map(boot).collect::<Result<Vec<_>>>()? {
            if !guest.follow()? {
                failed.push(guest.name);
            }
        }
    }
    ensure!(failed.is_empty(), "tests failed in the lab, on {}", failed.join(", "));
    Ok(())
}

/// Builds the tests, and downloads the guests' files.
pub(crate) fn build(shell: &Shell, config: &[String]) -> Result<Built> {
    // The tests count the instructions of a release build.
    let args = ["--no-run", "--release", "--lib", "--bins", "--workspace"];
    let tests = test_files(shell, &NATIVE_ONLY)?.into_iter().filter(|file| Purpose::of_test(file).is_some());
    let cargo = cargo_for_guest(shell, "test")?.args(args).args(config);
    let cargo = cargo.args(NATIVE_ONLY.map(|package| format!("--exclude={package}")));
    let cargo = cargo.args(tests.map(|file| format!("--test={file}")));
    crate::prerequisites::meanwhile(download, || Built::by(cargo))
}

fn download(shell: &Shell) -> Result<()> {
    image::download(shell)?;
    GUESTS.iter().try_for_each(|guest| packages::kernel(shell, guest.kernel).map(drop))
}
