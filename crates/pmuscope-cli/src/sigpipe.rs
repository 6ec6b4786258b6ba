//! Passing SIGPIPE on as it was inherited. Rust ignores it before `main`, and resets it for a command. systemd has
//! services ignore it, and one that relies on that would die of a closed socket.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static INHERITED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: no handler survives an exec, so it replaces none. Rust is about to do the same.
    INHERITED.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
}

pub(crate) fn inherited(command: &mut Command) -> &mut Command {
    // SAFETY: `signal` may be called between a fork and an exec, and it installs no handler.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGPIPE, INHERITED.load(Relaxed));
            Ok(())
        })
    }
}
