//! Turning an errno into its cause: the value found, the value needed, and the fix.

use pmuscope_events::{Encoding, Host, PERF_CAPABILITIES, Problem, SourceKind};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::target::PerfTarget;

const STATUS: &str = "thread-self/status";

/// Why perf_event_open refused an event. `target` is `None` for a thread of this process.
pub fn why_refused(host: &Host, encoding: &Encoding, target: Option<PerfTarget>, errno: Errno) -> Problem {
    let no_pmu = encoding.instance.is_empty();
    let mut problem = match errno {
        Errno::NOENT | Errno::NODEV | Errno::OPNOTSUPP if no_pmu => return Host::no_pmu(),
        Errno::NOENT => Problem::new(format!("{} does not have this event", encoding.instance))
            .fix(format!("choose one from /sys/bus/event_source/devices/{}/events", encoding.instance)),
        Errno::ACCESS | Errno::PERM | Errno::NOSYS => denied(host, encoding, target, errno),
        Errno::MFILE => Problem::new(format!(
            "each event takes a descriptor in each thread, and the process has reached its limit: RLIMIT_NOFILE is {}",
            limit(Resource::Nofile, 1)
        ))
        .fix("raise it with `ulimit -n`, or LimitNOFILE= in a systemd unit"),
        Errno::NFILE => Problem::new("the system has run out of descriptors").fix("raise the sysctl fs.file-max"),
        Errno::SRCH => Problem::new("the thread has exited").fix("drop each probe before its thread ends"),
        Errno::BUSY => Problem::new("another program has exclusive use of the PMU").fix("stop that program"),
        Errno::INVAL | Errno::OPNOTSUPP
            if matches!(encoding.kind, SourceKind::Other | SourceKind::Uncore)
                && !(encoding.user && encoding.kernel) =>
        {
            Problem::new(format!("{} cannot tell user mode from kernel mode", encoding.instance))
                .fix("drop the modifier")
        }
        _ => Problem::new(format!(
            "perf_event_open refused type {}, config {:#x}: {errno}",
            encoding.type_id, encoding.config[0]
        ))
        .fix("check the event with `perf stat -vv -e`"),
    };
    // Without a PMU, the user would waste effort on lifting the first obstacle.
    if no_pmu && host.unreadable().is_none() {
        problem.reason.push_str("; besides, sysfs shows no core PMU");
    }
    problem
}

fn denied(host: &Host, encoding: &Encoding, target: Option<PerfTarget>, errno: Errno) -> Problem {
    let paranoid = host.paranoid();
    let capabilities = host.capabilities();
    let capable = capabilities & PERF_CAPABILITIES != 0;
    let filtered = host.proc_field(STATUS, "Seccomp").is_some_and(|mode| mode != "0");
    let (what, allowed_up_to) = match target {
        Some(PerfTarget::Cpu(_)) => ("a whole CPU", 0),
        _ if encoding.kernel => ("kernel mode", 1),
        _ => ("your own threads", 2),
    };
    match paranoid.filter(|level| errno == Errno::ACCESS && *level > allowed_up_to) {
        // Upstream knows no level above 2. Debian's 3 shuts out everything but CAP_SYS_ADMIN.
        Some(level @ 3..) => Problem::new(format!(
            "kernel.perf_event_paranoid is {level}, and counting {what} needs {allowed_up_to} or less"
        ))
        .fix(format!(
            "sudo sysctl kernel.perf_event_paranoid={allowed_up_to}, or give the program CAP_SYS_ADMIN: at this level \
             CAP_PERFMON may not be enough"
        )),
        Some(level) if capable => Problem::new(format!(
            "kernel.perf_event_paranoid is {level}, and the kernel does not honour this thread's CAP_PERFMON, as \
             happens inside a user namespace"
        ))
        .fix(format!("sudo sysctl kernel.perf_event_paranoid={allowed_up_to}, on the host")),
        Some(level) => Problem::new(format!(
            "counting {what} needs CAP_PERFMON while kernel.perf_event_paranoid is {level}, and this thread lacks it \
             (CapEff is {capabilities:#x})"
        ))
        .fix(format!(
            "sudo sysctl kernel.perf_event_paranoid={allowed_up_to}, or sudo setcap cap_perfmon=ep PROGRAM \
             (cap_sys_admin before Linux 5.8) unless `pmuscope run` starts that program"
        )),
        None if filtered && errno != Errno::ACCESS => Problem::new(format!(
            "a seccomp filter (Seccomp is 2 in /proc/self/status) refused perf_event_open: {errno}"
        ))
        .fix(
            "allow perf_event_open in the container's seccomp profile (docker run --cap-add PERFMON does), or in \
             SystemCallFilter=",
        ),
        None if errno == Errno::NOSYS => {
            Problem::new("this kernel has no perf_event_open").fix("use a kernel built with CONFIG_PERF_EVENTS")
        }
        None if matches!(target, Some(PerfTarget::Thread(_) | PerfTarget::ThreadAlone(_))) && !capable => {
            Problem::new("the process is another user's, or has privileges that this one lacks")
                .fix("run with sudo, or give the program CAP_PERFMON")
        }
        // Intel's `any` term needs more than the level above, and a security module can refuse anything.
        None => Problem::new(format!(
            "perf_event_open was denied while kernel.perf_event_paranoid is {}: {errno}",
            paranoid.map_or_else(|| "unreadable".to_owned(), |level| level.to_string())
        ))
        .fix(format!(
            "give the program CAP_PERFMON, and look for an SELinux or AppArmor denial in the audit log{}",
            if filtered { ", and at this thread's seccomp filter" } else { "" }
        )),
    }
}

/// Why some events do not fit. `never_fits` says that the group would not fit even on an idle PMU.
pub(crate) fn too_few_counters(host: &Host, needed: usize, fit: usize, never_fits: bool) -> Problem {
    let problem = Problem::new(format!("too few counters: the hardware events need {needed}, and only {fit} fit"));
    if never_fits {
        problem.fix("count fewer events: this PMU cannot count these together, even when it is free")
    } else {
        problem.fix(format!("count fewer events, or {}", free_counters(host)))
    }
}

pub(crate) fn no_free_counter(host: &Host) -> Problem {
    Problem::new("too few counters: none that can count it is free").fix(free_counters(host))
}

fn free_counters(host: &Host) -> String {
    let mut fix = "stop whatever else has pinned counters on this CPU or thread".to_owned();
    if host.has_watchdog() {
        fix += "; kernel.nmi_watchdog is 1 and may hold one: sudo sysctl kernel.nmi_watchdog=0";
    }
    fix
}

/// Why a group that opened has missed part of its thread's work.
pub fn off_pmu(hybrid: bool) -> Problem {
    if hybrid {
        Problem::new(
            "the counters were off the PMU: the thread ran on another core type, or a pinned event evicted them",
        )
        .fix("pin the thread to one core type before it opens its counters")
    } else {
        let causes = "a pinned CPU-wide event evicted them, or they were disabled, or their descriptors were closed";
        Problem::new(format!("the counters were off the PMU: {causes}")).fix(
            "stop whatever pinned its events (perf's `:D`), then open the counters again, or run `pmuscope reset APP`",
        )
    }
}

pub(crate) fn not_a_register(encoding: &Encoding) -> Problem {
    Problem::new(format!("{} events are counted in the kernel, and have no register to read", encoding.instance))
        .fix("count only hardware events and `ticks` to avoid the system call")
}

pub(crate) fn no_wipe_on_fork(host: &Host) -> Problem {
    let release = host.sysctl("osrelease").unwrap_or_default();
    Problem::new(format!("Linux {release} refused MADV_WIPEONFORK, without which a forked child would crash"))
        .fix("use Linux 4.14 or later")
}

pub(crate) fn no_rseq() -> Problem {
    Problem::new("the rseq system call was refused, and without it a move to another CPU could crash the thread")
        .fix("use Linux 4.18 or later and allow rseq; if an allocator registers it, leave that to glibc 2.35 or later")
}

pub(crate) fn mmap(host: &Host, errno: Errno) -> Problem {
    if !matches!(errno, Errno::PERM | Errno::AGAIN) {
        return Problem::new(format!("mmap of an event's page failed: {errno}"));
    }
    Problem::new(format!(
        "each event locks a page, and the mlock limit is reached: kernel.perf_event_mlock_kb is {} and RLIMIT_MEMLOCK is {} KiB",
        host.sysctl("perf_event_mlock_kb").unwrap_or_else(|| "unknown".into()),
        limit(Resource::Memlock, 1024)
    ))
    .fix("raise the sysctl or `ulimit -l`, or give the program CAP_IPC_LOCK")
}

/// The setting that forbids user-space reads, if one does. The problem's fix is a shell command.
pub fn user_access(host: &Host) -> Option<Problem> {
    if host.sysctl("perf_user_access").as_deref() == Some("0") {
        let problem = Problem::new("kernel.perf_user_access is 0, and user-space reads need 1");
        return Some(problem.fix("sudo sysctl kernel.perf_user_access=1"));
    }
    let pmu = host.core_pmus().find(|pmu| pmu.attribute("rdpmc").as_deref() == Some("0"))?;
    let file = format!("/sys/bus/event_source/devices/{}/rdpmc", pmu.name);
    Some(Problem::new(format!("{file} is 0, and user-space reads need 1")).fix(format!("echo 1 | sudo tee {file}")))
}

pub(crate) fn not_offered(has_index: bool) -> Problem {
    if has_index {
        Problem::new("one of the events is not held in a plain counter").fix("count it apart from the others")
    } else if cfg!(target_arch = "x86_64") {
        Problem::new("the kernel does not offer user-space reads, most likely as the PMU's `rdpmc`, which only root can read, is 0")
            .fix("echo 1 | sudo tee /sys/bus/event_source/devices/cpu*/rdpmc")
    } else {
        Problem::new("the kernel does not offer user-space reads of this PMU")
            .fix("on arm64, use Linux 5.17 or later, with sysfs mounted")
    }
}

fn limit(resource: Resource, unit: u64) -> String {
    getrlimit(resource).current.map_or_else(|| "unlimited".into(), |limit| (limit / unit).to_string())
}
