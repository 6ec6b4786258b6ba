//! The perf_event system calls, and getrusage(2).

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings, ioctls};
use pmuscope_events::{Config, Encoding, HostOrGuests};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::seccomp::RiskyCall;
use crate::target::PerfTarget;

/// What an event counts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum EventScope {
    /// A thread of this process, where 0 is the caller. Multiplexing drops long laps more often than short ones, which
    /// would bias a node whose cost is skewed, so its groups are pinned.
    Pinned(i32),
    /// Another process or a CPU, with the one CPU on which a thread or a command is counted, if it is not on all.
    Outside(PerfTarget, Option<usize>),
}

/// An event's place in its group.
#[derive(Clone, Copy, Debug)]
pub(crate) enum GroupRole<'a> {
    /// A leader whose read(2) gives the count, the time enabled and the time running.
    Alone,
    /// A leader whose read(2) gives the number of events, the two times and the counts. The kernel allocates for that.
    Leader,
    Sibling(BorrowedFd<'a>),
}

/// Opens an event, unless a seccomp filter would kill the process for it. A leader is not yet enabled.
pub(crate) fn open(
    encoding: &Encoding,
    config: Config,
    whose: EventScope,
    place: GroupRole<'_>,
) -> Result<OwnedFd, Errno> {
    open_with(encoding, config, whose, place, |_| ())
}

/// As [`open`], for an event that needs more of its attribute set.
pub(crate) fn open_with(
    encoding: &Encoding,
    config: Config,
    whose: EventScope,
    place: GroupRole<'_>,
    adjust: impl FnOnce(&mut bindings::perf_event_attr),
) -> Result<OwnedFd, Errno> {
    let (group_format, leader) = match place {
        GroupRole::Alone => (0, None),
        GroupRole::Leader => (bindings::PERF_FORMAT_GROUP, None),
        GroupRole::Sibling(leader) => (0, Some(leader)),
    };
    let mut attr = bindings::perf_event_attr {
        type_: encoding.type_id,
        config: config[0],
        config3: config[3],
        read_format: u64::from(
            group_format | bindings::PERF_FORMAT_TOTAL_TIME_ENABLED | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING,
        ),
        ..Default::default()
    };
    attr.__bindgen_anon_3.config1 = config[1];
    attr.__bindgen_anon_4.config2 = config[2];
    attr.set_exclude_user((!encoding.user).into());
    attr.set_exclude_kernel((!encoding.kernel).into());
    attr.set_exclude_hv(encoding.excludes_hypervisor().into());
    attr.set_exclude_guest((encoding.side == HostOrGuests::Host).into());
    attr.set_exclude_host((encoding.side == HostOrGuests::Guests).into());
    attr.set_disabled(leader.is_none().into());
    attr.set_pinned((leader.is_none() && (encoding.is_pinned || matches!(whose, EventScope::Pinned(_)))).into());
    attr.set_inherit(matches!(whose, EventScope::Outside(PerfTarget::Thread(_) | PerfTarget::Command, _)).into());
    attr.set_enable_on_exec((leader.is_none() && matches!(whose, EventScope::Outside(PerfTarget::Command, _))).into());
    adjust(&mut attr);

    let cgroup = match (&encoding.cgroup, whose) {
        (Some(dir), EventScope::Outside(PerfTarget::Cpu(_), _)) => {
            Some(rustix::fs::open(dir, OFlags::CLOEXEC, Mode::empty())?)
        }
        _ => None,
    };
    let (tid, cpu) = match whose {
        EventScope::Pinned(tid) => (tid, None),
        EventScope::Outside(PerfTarget::Command, cpu) => (0, cpu),
        EventScope::Outside(PerfTarget::Thread(tid) | PerfTarget::ThreadAlone(tid), cpu) => {
            (tid.try_into().map_err(|_| Errno::SRCH)?, cpu)
        }
        EventScope::Outside(PerfTarget::Cpu(cpu), _) => (cgroup.as_ref().map_or(-1, AsRawFd::as_raw_fd), Some(cpu)),
    };
    // A sibling is opened by the thread that has just survived opening its leader.
    if leader.is_none() {
        RiskyCall::PerfEventOpen.check()?;
    }
    // An older kernel takes a longer attribute as long as the fields that it does not know are zero.
    attr.size = size_of::<bindings::perf_event_attr>() as u32;
    let cpu = cpu.map_or(Ok(-1), i32::try_from).map_err(|_| Errno::NODEV)?;
    let leader = leader.map_or(-1, |leader| leader.as_raw_fd());
    let flags =
        (bindings::PERF_FLAG_FD_CLOEXEC | if cgroup.is_some() { bindings::PERF_FLAG_PID_CGROUP } else { 0 }).into();
    // SAFETY: `attr` is initialised and states its own size.
    let fd = checked(unsafe { perf_event_open_sys::perf_event_open(&raw mut attr, tid, cpu, leader, flags) })?;
    // SAFETY: the kernel has just returned this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Puts a group on the PMU or takes it off. The siblings stay enabled and follow their leader.
pub fn set_enabled(leader: BorrowedFd<'_>, enabled: bool) -> Result<(), Errno> {
    let ioctl = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
    // SAFETY: both requests take a plain integer, and the descriptor is open.
    checked(unsafe { ioctl(leader.as_raw_fd(), 0) }).map(drop)
}

/// The nanoseconds that the children which have been waited for have spent in user mode, and in the kernel.
pub fn childrens_times() -> [u64; 2] {
    // SAFETY: any bytes are a valid `rusage`, and the call writes no more than one.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000)
}

/// The result of a call that returns a negative number when it has set `errno`.
pub fn checked(result: libc::c_int) -> Result<libc::c_int, Errno> {
    if result < 0 { Err(last_errno()) } else { Ok(result) }
}

pub fn last_errno() -> Errno {
    Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)
}
