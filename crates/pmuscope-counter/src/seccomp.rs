//! Finding out whether a seccomp filter would kill the process for a system call, before making it.
//!
//! systemd's `SystemCallFilter=` kills by default, and an unprivileged process cannot read its own filter. So a thread
//! that has a filter first makes the call in a child process, where dying is harmless. Nothing here allocates.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::thread::with_signals_blocked;

/// The child runs a few system calls, and perhaps a signal handler, whose frame may hold several KiB of registers.
const CHILD_STACK_BYTES: usize = 32 * 1024;

/// A system call that filters often forbid, and that a session can do without.
#[derive(Clone, Copy, Debug)]
pub enum RiskyCall {
    /// perf_event_open(2).
    PerfEventOpen,
    /// socket(2), for a Unix socket.
    Socket,
    /// sched_setaffinity(2).
    SetAffinity,
    /// shmget(2), shmat(2) and shmctl(2).
    SharedMemory,
    /// inotify_init1(2) and inotify_add_watch(2).
    Inotify,
    /// memfd_create(2) and ftruncate(2).
    MemoryFile,
    /// getrusage(2).
    Usage,
}

thread_local! {
    /// For each call, the number of filters that the thread had when the call was last tried, and whether it was safe.
    static TRIED: [Cell<Option<(u32, bool)>>; 7] = const { [const { Cell::new(None) }; 7] };
}

impl RiskyCall {
    /// Fails with EPERM, as a milder filter would make the call itself, unless the calling thread survives the call.
    pub fn check(self) -> Result<(), Errno> {
        let Some(filters) = filter_count() else { return Ok(()) };
        let is_safe = match TRIED.with(|tried| tried[self as usize].get()) {
            Some((then, is_safe)) if then == filters => is_safe,
            _ => {
                // A child that cannot be started shows nothing, so the call is not made, and is tried again next time.
                let is_safe = self.try_in_child().ok_or(Errno::PERM)?;
                TRIED.with(|tried| tried[self as usize].set(Some((filters, is_safe))));
                is_safe
            }
        };
        if is_safe { Ok(()) } else { Err(Errno::PERM) }
    }

    /// Whether a child that makes the call exits by itself. Returns `None` if no child could be started.
    fn try_in_child(mut self) -> Option<bool> {
        let mut stack = MaybeUninit::<[u128; CHILD_STACK_BYTES / size_of::<u128>()]>::uninit();
        // A child with a copy of the memory would cost the workers a page fault for each page that they write next.
        // With no exit signal among the flags, the application's SIGCHLD handler and its wait(2) never see the child.
        let flags = if can_die_in_shared_memory() { libc::CLONE_VM | libc::CLONE_VFORK } else { libc::CLONE_VFORK };
        with_signals_blocked(|| {
            // SAFETY: the child gets the top of `stack` and the address of `self`. CLONE_VFORK suspends this thread
            // until the child has ended, so both outlive it and nothing else uses them.
            let child =
                unsafe { libc::clone(run_child, stack.as_mut_ptr().add(1).cast(), flags, (&raw mut self).cast()) };
            let mut status = 0;
            // SAFETY: `waitpid` writes only `status`, which is a local.
            let has_ended = child > 0 && unsafe { libc::waitpid(child, &raw mut status, libc::__WALL) } == child;
            has_ended.then(|| libc::WIFEXITED(status))
        })
    }
}

/// Makes the call with arguments that change nothing. `call` points to a [`RiskyCall`].
extern "C" fn run_child(call: *mut c_void) -> c_int {
    extern "C" fn ignore(_: c_int) {}
    // SAFETY: `try_in_child` passes its own `RiskyCall`. The child has its own limits, signal handlers and descriptors,
    // and each call gets plain numbers, a null pointer that the kernel refuses, or a pointer to a local.
    unsafe {
        // The kernel takes a limit of 1 to mean no core dump at all, not even to a pipe.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 1, rlim_max: 1 });
        // An application that handles SIGSYS survives a filter that traps, but its handler must not run here.
        if matches!(libc::signal(libc::SIGSYS, ignore as *const () as usize), libc::SIG_DFL | libc::SIG_IGN) {
            libc::signal(libc::SIGSYS, libc::SIG_DFL);
        }
        let close_on_exec = perf_event_open_sys::bindings::PERF_FLAG_FD_CLOEXEC;
        match *call.cast::<RiskyCall>() {
            RiskyCall::PerfEventOpen => libc::syscall(libc::SYS_perf_event_open, 0_usize, 0, -1, -1, close_on_exec),
            RiskyCall::Socket => {
                let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
                libc::syscall(libc::SYS_socket, libc::AF_UNIX, kind, 0)
            }
            RiskyCall::SetAffinity => libc::syscall(libc::SYS_sched_setaffinity, 0, 0_usize, 0_usize),
            RiskyCall::Usage => libc::syscall(libc::SYS_getrusage, libc::RUSAGE_THREAD, 0_usize),
            RiskyCall::SharedMemory => {
                libc::syscall(libc::SYS_shmget, libc::IPC_PRIVATE, 0_usize, 0);
                libc::syscall(libc::SYS_shmat, -1, 0_usize, 0);
                libc::syscall(libc::SYS_shmctl, -1, libc::IPC_STAT, 0_usize)
            }
            RiskyCall::Inotify => {
                libc::syscall(libc::SYS_inotify_init1, -1);
                libc::syscall(libc::SYS_inotify_add_watch, -1, 0_usize, 0)
            }
            RiskyCall::MemoryFile => {
                libc::syscall(libc::SYS_memfd_create, 0_usize, 0);
                libc::syscall(libc::SYS_ftruncate, -1, 0_usize)
            }
        };
    }
    0
}

/// Before Linux 5.16, a signal that dumps core kills every process that shares the memory.
pub(crate) fn can_die_in_shared_memory() -> bool {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().unwrap_or_default().split(|c: char| !c.is_ascii_digit());
    let mut next = || numbers.next()?.parse::<u32>().ok();
    next().zip(next()) >= Some((5, 16))
}

/// How many filters the calling thread has, or `None` if it has none. A kernel that does not count them gives 1.
pub(crate) fn filter_count() -> Option<u32> {
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let file = rustix::fs::open(c"/proc/thread-self/status", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    let (status, _) = file.and_then(|file| rustix::io::read(file, &mut buffer)).unwrap_or_default();
    let field = |key: &[u8]| {
        // The fields are near the end.
        let rest = memchr::memrchr_iter(b'\n', status).find_map(|line_end| status[line_end..].strip_prefix(key))?;
        str::from_utf8(&rest[..memchr::memchr(b'\n', rest)?]).ok()?.trim().parse::<u32>().ok()
    };
    // /proc is asked first, as a filter may forbid prctl too.
    let is_filtered = match field(b"\nSeccomp:") {
        Some(mode) => mode > 0,
        // SAFETY: this request takes no argument.
        None => (unsafe { libc::prctl(libc::PR_GET_SECCOMP) }) > 0,
    };
    is_filtered.then(|| field(b"\nSeccomp_filters:").unwrap_or(1))
}
