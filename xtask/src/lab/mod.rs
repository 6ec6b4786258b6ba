//! The lab: QEMU emulates Arm's PMUv3, user-space access included, so the kernel's real driver runs on any machine.

mod guest;
mod image;
mod toolchain;

use anyhow::{Result, bail, ensure};
use xshell::Shell;

pub(crate) use self::guest::{GUESTS, Guest, Purpose};
pub(crate) use self::image::Image;
pub(crate) use self::toolchain::Toolchain;

/// Where downloads, builds and logs are kept.
const DIR: &str = "target/lab";

/// Runs the tests whose name contains `filter`, in the guests whose name contains `only`.
pub(crate) fn test(shell: &Shell, only: &str, filter: &str) -> Result<()> {
    let guests: Vec<&Guest> = GUESTS.iter().filter(|guest| guest.name.contains(only)).collect();
    let names: Vec<&str> = GUESTS.iter().map(|guest| guest.name).collect();
    ensure!(!guests.is_empty(), "no guest's name contains `{only}`: they are {}", names.join(", "));

    // A release build, as its instructions are what is counted. The events crate's tests need the host's perf.
    let args = ["--no-run", "--release", "--tests", "--workspace", "--exclude=xtask", "--exclude=pmuscope-events"];
    let mut programs = Toolchain::install(shell)?.build(shell, "test", &args)?;
    programs.retain(|program| !program.is_test || Purpose::of_test(&program.name).is_some());
    let image = Image::new(shell, &programs)?;
    let mut failed = Vec::new();
    let boot = |guest: &&Guest| {
        let tests =
            programs.iter().filter(|program| program.is_test && Purpose::of_test(&program.name) == Some(guest.purpose));
        guest.boot(
            shell,
            &image,
            tests.map(|test| vec![test.path.as_str(), "--test-threads=1", "--color=never", filter]),
        )
    };
    // A guest that counts instructions uses one host CPU, so those of a kind run side by side.
    for together in guests.chunk_by(|a, b| a.purpose == b.purpose && a.purpose != Purpose::Races) {
        for mut guest in together.iter().map(boot).collect::<Result<Vec<_>>>()? {
            if !guest.follow()? {
                failed.push(guest.name);
            }
        }
    }
    if !failed.is_empty() {
        bail!("tests failed in the lab, on {}", failed.join(", "));
    }
    Ok(())
}
