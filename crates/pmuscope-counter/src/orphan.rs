//! Starting a program that the application never learns of.
//!
//! A child that has called execve(2) always sends SIGCHLD, and wait(2) finds it. So the program is started by a
//! go-between, which has no exit signal and ends at once, and the program becomes a child of init.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr;

use rustix::io::Errno;
use rustix::process::{getpid, setsid};

use crate::seccomp::{can_die_in_shared_memory, filter_count};
use crate::sys::checked;
use crate::thread::with_signals_blocked;

/// Each of the two children makes a few system calls, which the dynamic linker may have to look up first.
type ChildStack = MaybeUninit<[u128; 32 * 1024 / size_of::<u128>()]>;

/// What the children need. They share the application's memory, so they must not allocate.
struct Launch {
    program: *const c_char,
    arguments: *const *const c_char,
    environment: *const *const c_char,
    input: RawFd,
    output: RawFd,
    flags: c_int,
    stack_top: *mut c_void,
}

/// Whether an orphan would become the caller's own child, as it does of a container's first process.
pub fn adopts_orphans() -> bool {
    // valgrind does not know that the request writes its answer, so the answer is given a value first.
    let mut is_subreaper: c_int = 0;
    // SAFETY: the request writes only `is_subreaper`, which is a local.
    unsafe { libc::prctl(libc::PR_GET_CHILD_SUBREAPER, &raw mut is_subreaper) };
    is_subreaper != 0 || getpid().is_init()
}

/// Starts a program with these as its standard input and output, which are above 2 here. A program that cannot be run
/// shows as the end of its output.
///
/// The program has all signals but its own faults blocked, the calling thread's CPUs, and no core dump. Its first
/// act is to call [`let_go_of_application`].
pub fn start_orphan(
    program: &CStr,
    arguments: &[CString],
    environment: &[CString],
    [input, output]: [BorrowedFd<'_>; 2],
) -> Result<(), Errno> {
    let (arguments, environment) = (pointers_to(arguments), pointers_to(environment));
    // A child with a copy of the memory would cost the workers a page fault for each page that they write next.
    let can_share_memory = filter_count().is_none() || can_die_in_shared_memory();
    let flags = if can_share_memory { libc::CLONE_VM | libc::CLONE_VFORK } else { libc::CLONE_VFORK };
    let (mut first_stack, mut second_stack) = (ChildStack::uninit(), ChildStack::uninit());
    let mut launch = Launch {
        program: program.as_ptr(),
        arguments: arguments.as_ptr(),
        environment: environment.as_ptr(),
        input: input.as_raw_fd(),
        output: output.as_raw_fd(),
        flags,
        stack_top: top_of(&mut second_stack),
    };
    with_signals_blocked(|| {
        // SAFETY: CLONE_VFORK suspends this thread until the go-between has ended, and the go-between until the program
        // has its own memory. So the stacks and `launch` outlive their use, and nothing else uses them meanwhile.
        let child = unsafe { libc::clone(go_between, top_of(&mut first_stack), flags, (&raw mut launch).cast()) };
        let child = checked(child)?;
        // SAFETY: with a null status, `waitpid` writes nothing.
        unsafe { libc::waitpid(child, ptr::null_mut(), libc::__WALL) };
        Ok(())
    })
}

/// Gives up what a program from [`start_orphan`] has inherited: the terminal, the current directory, standard error and
/// every later descriptor. The caller has opened no file yet.
pub fn let_go_of_application() -> io::Result<()> {
    setsid()?;
    std::env::set_current_dir("/")?;
    let mut inherited = Vec::new();
    for entry in fs::read_dir("/proc/self/fd")? {
        inherited.extend(entry?.file_name().to_string_lossy().parse::<RawFd>());
    }
    for number in inherited {
        if number > libc::STDERR_FILENO {
            // SAFETY: no object of this process owns the descriptor. The listing's own has been closed already.
            unsafe { libc::close(number) };
        }
    }
    let null = File::options().write(true).open("/dev/null")?;
    // SAFETY: standard error stays open, as the standard library expects.
    checked(unsafe { libc::dup2(null.as_raw_fd(), libc::STDERR_FILENO) })?;
    Ok(())
}

extern "C" fn go_between(launch: *mut c_void) -> c_int {
    // SAFETY: `start_orphan` passes its `Launch`. This child has its own limits, signal handlers and descriptors.
    unsafe {
        let Launch { input, output, flags, stack_top, .. } = *launch.cast::<Launch>();
        // A seccomp filter may kill either child. That must neither dump core nor run the application's handler.
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 1, rlim_max: 1 });
        libc::signal(libc::SIGSYS, libc::SIG_DFL);
        if libc::dup2(input, libc::STDIN_FILENO) >= 0 && libc::dup2(output, libc::STDOUT_FILENO) >= 0 {
            libc::clone(become_program, stack_top, flags | libc::SIGCHLD, launch);
        }
    }
    0
}

extern "C" fn become_program(launch: *mut c_void) -> c_int {
    // SAFETY: `go_between` passes the `Launch` on, whose strings and lists each end with a null.
    unsafe {
        let Launch { program, arguments, environment, .. } = *launch.cast::<Launch>();
        libc::execve(program, arguments, environment)
    }
}

fn top_of(stack: &mut ChildStack) -> *mut c_void {
    stack.as_mut_ptr().wrapping_add(1).cast()
}

fn pointers_to(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}
