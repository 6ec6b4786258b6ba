//! Learning the exit status of a process that is not our child.
//!
//! /proc has the status from the moment that the main thread gives up its memory until the parent reaps the process.
//! From then on a pidfd has it, but only since Linux 6.15.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use pmuscope_segment::stat_field;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// The fields of proc_pid_stat(5) that have the size of the memory, and the exit status.
const VSIZE: usize = 23;
const EXIT_CODE: usize = 52;

/// How long to wait before /proc is read again. It doubles up to the second.
const FIRST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// How long to wait for the parent to reap a process whose status /proc does not give.
const REAPING_WAIT: Timespec = Timespec { tv_sec: 5, tv_nsec: 0 };

/// A process, by two descriptors that cannot come to mean another.
pub(super) struct WatchedProcess {
    /// The process's directory, unless /proc hides it or is of another pid namespace.
    dir: Option<File>,
    pidfd: Option<OwnedFd>,
}

impl WatchedProcess {
    pub(super) fn open(pid: i32) -> io::Result<Self> {
        let has_our_pids = fs::read_link("/proc/self")? == Path::new(&std::process::id().to_string());
        let dir = if has_our_pids { File::open(format!("/proc/{pid}")).ok() } else { None };
        let pidfd = pidfd_open(Pid::from_raw(pid).ok_or(Errno::SRCH)?, PidfdFlags::empty()).ok();
        Ok(Self { dir, pidfd })
    }

    /// Waits until a process that is losing its threads has stopped running, and gives its status if that can be had.
    ///
    /// `has_segment` says whether the process still maps its segment. After an exec it lives on without, and /proc
    /// gives 0 as its status.
    pub(super) fn status(&self, has_segment: impl Fn() -> bool) -> Option<ExitStatus> {
        let mut pause = FIRST_PAUSE;
        loop {
            let is_over = !has_segment();
            let is_permitted = self.is_permitted();
            match self.size_and_status() {
                Some((size, status)) if size == 0 || is_over => {
                    // /proc gives 0 to a reader that may not know the status.
                    let is_known = status != 0 || is_permitted;
                    return if is_known { Some(ExitStatus::from_raw(status)) } else { self.status_once_reaped() };
                }
                None if is_over => return self.status_once_reaped(),
                _ => std::thread::sleep(pause),
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// Reading this link takes the same permission as reading the status, and fails plainly without it.
    fn is_permitted(&self) -> bool {
        self.dir.as_ref().is_some_and(|dir| readlinkat(dir, "cwd", Vec::new()).err() != Some(Errno::ACCESS))
    }

    fn size_and_status(&self) -> Option<(u64, i32)> {
        let file = openat(self.dir.as_ref()?, "stat", OFlags::RDONLY, Mode::empty()).ok()?;
        let mut bytes = [0; 4096];
        let length = rustix::io::read(file, &mut bytes).ok()?;
        let stat = String::from_utf8_lossy(&bytes[..length]);
        Some((stat_field(&stat, VSIZE)?.parse().ok()?, stat_field(&stat, EXIT_CODE)?.parse().ok()?))
    }

    fn status_once_reaped(&self) -> Option<ExitStatus> {
        let pidfd = self.pidfd.as_ref()?;
        // A kernel that does not know the request would never give the status.
        if info(pidfd).is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH)) {
            return None;
        }
        // With no events asked for, only the hang-up at the reaping ends the wait.
        poll(&mut [PollFd::new(pidfd, PollFlags::empty())], Some(&REAPING_WAIT)).ok()?;
        let info = info(pidfd).ok()?;
        let has_status = info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0;
        if has_status { Some(ExitStatus::from_raw(info.exit_code)) } else { None }
    }
}

fn info(pidfd: &OwnedFd) -> io::Result<libc::pidfd_info> {
    // SAFETY: the structure is made of integers, for which zero bytes are valid.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = libc::PIDFD_INFO_EXIT.into();
    // SAFETY: the request has the structure's size in it, and the kernel writes no more than that.
    if unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(info)
}
