//! `pmuscope profile`, on a program whose functions have known shares. The program is `tests/c/profiled.c`.

#[path = "../support/mod.rs"]
mod support;

mod endings;
mod outputs;
mod shares;
mod symbols;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pmuscope_lab::needs::{or_skip, perf_events};

use self::support::{Host, succeed};

/// The program keeps a CPU busy, so the tests take turns.
fn host() -> Option<(Host, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::new(());
    if !perf_events() {
        return None;
    }
    Some((Host::new()?, TURN.lock().unwrap_or_else(PoisonError::into_inner)))
}

/// A directory for programs, which /dev/shm may not be.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Compiles the program into a directory, with further flags.
fn compile(host: &Host, dir: &Path, flags: &str) -> PathBuf {
    let (program, libraries) = (dir.join("profiled"), host.prefix.join("lib"));
    let mut cc = host.command("cc");
    cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/profiled.c")).args(flags.split_whitespace());
    cc.arg("-I").arg(host.prefix.join("include")).arg("-L").arg(&libraries);
    cc.args(["-pthread", "-lpmuscope", &format!("-Wl,-rpath,{}", libraries.display()), "-o"]);
    succeed(cc.arg(&program));
    program
}

/// The message of a command that has to fail.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A directory of the user nobody's for a program, with a copy of the library. The checkout may be in a closed home directory.
fn nobodys_scratch(host: &Host) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    std::os::unix::fs::chown(dir.path(), Some(65534), None).unwrap();
    std::fs::copy(host.prefix.join("lib/libpmuscope.so.1"), dir.path().join("libpmuscope.so.1")).unwrap();
    dir
}

/// A command that runs a program as the user nobody, who is given the host's directory.
fn as_nobody(host: &Host, program: impl AsRef<Path>) -> Command {
    std::os::unix::fs::chown(host.path(""), Some(65534), Some(65534)).unwrap();
    let mut command = host.command("setpriv");
    command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]).arg(program.as_ref());
    command
}

/// A command that runs a copy of the program as the user nobody, from that user's scratch directory.
fn nobodys_program(host: &Host, dir: &Path) -> Command {
    let copy = dir.join("profiled");
    // A copy that this process wrote could still be open in a child that another test has just forked.
    succeed(host.command("cp").arg(host.prefix.join("tests/profiled")).arg(&copy));
    let mut command = as_nobody(host, &copy);
    command.env("LD_LIBRARY_PATH", dir);
    command
}

fn kernel_is_closed_to_users() -> bool {
    let paranoid = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    or_skip(paranoid.trim() == "2", "kernel.perf_event_paranoid 2")
}
