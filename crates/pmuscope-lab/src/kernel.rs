//! Arranging what the kernel does to a test: placement, limits, privileges and forks.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

pub use rustix::process::Resource;
use rustix::process::{Gid, Pid, Rlimit, Uid, WaitOptions, getrlimit, setrlimit, waitpid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, CpuSet};

use crate::needs::{in_lab, or_skip};

pub fn allowed_cpus() -> Vec<usize> {
    let allowed = thread::sched_getaffinity(None).expect("reading the affinity");
    (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).collect()
}

/// Moves the calling thread to `cpu`, and keeps it there.
pub fn pin(cpu: usize) {
    pin_thread(0, cpu);
}

/// Moves the thread with this id to `cpu`, and keeps it there.
pub fn pin_thread(tid: i32, cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    thread::sched_setaffinity(Pid::from_raw(tid), &set).expect("setting the affinity");
}

/// Makes the calling thread take its CPU whenever it wakes. This needs root.
pub fn preempt_others() {
    // SAFETY: the parameter is a plain struct that outlives the call.
    assert_eq!(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 }) }, 0);
}

pub fn tid() -> i32 {
    thread::gettid().as_raw_nonzero().get()
}

/// What the kernel has counted for the calling thread.
#[derive(Clone, Copy, Debug)]
pub struct ThreadUsage {
    /// Minor and major page faults.
    pub page_faults: u64,
    /// Context switches, voluntary or not.
    pub switches: u64,
}

pub fn usage() -> ThreadUsage {
    // SAFETY: zero bytes are a valid `rusage`, which the kernel fills in.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        assert_eq!(libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage), 0);
        usage
    };
    ThreadUsage {
        page_faults: (usage.ru_minflt + usage.ru_majflt) as u64,
        switches: (usage.ru_nvcsw + usage.ru_nivcsw) as u64,
    }
}

/// A changed `kernel.*` sysctl, which is put back on drop.
#[derive(Debug)]
pub struct Sysctl {
    path: String,
    before: String,
}

impl Sysctl {
    /// Sets a sysctl, which is only ever done in the lab.
    pub fn set(name: &str, value: &str) -> Self {
        assert!(in_lab(), "sysctls are changed only in the lab guest");
        let path = format!("/proc/sys/kernel/{name}");
        let before = fs::read_to_string(&path).expect("reading a sysctl");
        fs::write(&path, value).expect("writing a sysctl");
        Self { path, before }
    }
}

impl Drop for Sysctl {
    fn drop(&mut self) {
        fs::write(&self.path, &self.before).expect("restoring a sysctl");
    }
}

/// Runs `body` on a thread that is `nobody`, and has no capability but CAP_PERFMON if `perfmon`. This needs root.
pub fn unprivileged<T: Send>(perfmon: bool, body: impl FnOnce() -> T + Send) -> T {
    on_thread(|| {
        thread::set_keep_capabilities(true).expect("keeping capabilities");
        thread::set_thread_uid(Uid::from_raw(65534)).expect("becoming nobody");
        let kept = if perfmon { CapabilitySet::PERFMON } else { CapabilitySet::empty() };
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
        thread::set_capabilities(None, sets).expect("dropping capabilities");
        body()
    })
}

/// Keeps some capabilities from the programs that the calling thread starts, even as root.
pub fn withhold(capabilities: CapabilitySet) {
    for capability in capabilities.iter() {
        thread::remove_capability_from_bounding_set(capability).expect("dropping a capability");
    }
}

/// Runs `body` on a new thread, which takes its affinity, filters and namespaces with it when it ends.
pub fn on_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    // The thread keeps the test's name, for the message of a skip.
    let thread = std::thread::Builder::new().name(std::thread::current().name().unwrap_or_default().to_owned());
    std::thread::scope(|scope| thread.spawn_scoped(scope, body).expect("starting a thread").join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs `body` under a lower soft limit.
pub fn with_limit<T>(resource: Resource, limit: u64, body: impl FnOnce() -> T) -> T {
    let before = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(limit), ..before }).expect("lowering a limit");
    let result = body();
    setrlimit(resource, before).expect("restoring a limit");
    result
}

/// Runs `body` in a forked child, and fails unless it returns.
pub fn in_forked_child(body: impl FnOnce()) {
    let (_, status) = waitpid(Some(leave_orphan(body)), WaitOptions::empty()).expect("waiting").expect("a status");
    assert_eq!(status.as_raw(), 0, "the child's wait status");
}

/// Runs `body` in a forked child, and does not wait for that.
pub fn leave_orphan(body: impl FnOnce()) -> Pid {
    // SAFETY: the caller is an isolated test, whose other thread only waits. The child leaves by `_exit`.
    unsafe {
        match libc::fork() {
            -1 => panic!("fork failed"),
            0 => libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).is_err().into()),
            child => Pid::from_raw_unchecked(child),
        }
    }
}

/// Mounts an empty tmpfs for the calling thread alone. Returns false, and says so, if that is not permitted.
pub fn mount_tmpfs(dir: &str, options: &str) -> bool {
    let options = std::ffi::CString::new(options).expect("mount options");
    mount_privately(|| {
        rustix::mount::mount("tmpfs", dir, "tmpfs", rustix::mount::MountFlags::empty(), options.as_c_str())
    })
}

/// Mounts tracefs for the calling thread and those that it starts. Returns false, and says so, if that is not permitted.
pub fn mount_tracefs() -> bool {
    let dir = Path::new("/sys/kernel/tracing");
    dir.join("events").is_dir()
        || mount_privately(|| rustix::mount::mount("none", dir, "tracefs", rustix::mount::MountFlags::empty(), None))
}

/// Binds so many UDP sockets to one free port of loopback's broadcast address.
pub fn loopback_broadcast_receivers(count: usize) -> Vec<std::net::UdpSocket> {
    use rustix::net::{AddressFamily, SocketType, bind, socket, sockopt};
    let (mut address, mut sockets) = (std::net::SocketAddr::from(([127, 255, 255, 255], 0)), Vec::new());
    for _ in 0..count {
        let socket = std::net::UdpSocket::from(socket(AddressFamily::INET, SocketType::DGRAM, None).expect("a socket"));
        sockopt::set_socket_reuseaddr(&socket, true).expect("sharing a port");
        bind(&socket, &address).expect("binding a socket");
        address = socket.local_addr().expect("the socket's port");
        sockets.push(socket);
    }
    sockets
}

/// Shows the calling thread, and what it starts, one file in place of another. Returns false, and says so, if it may not.
pub fn mount_over(file: &Path, hidden: &str) -> bool {
    mount_privately(|| rustix::mount::mount_bind(file, hidden))
}

/// Gives the calling thread and its children an IPC namespace, as a container has. With PMUSCOPE_DIR set, their sessions then
/// keep their totals in files. Returns false, and says so, if that is not permitted.
pub fn enter_ipc_namespace() -> bool {
    // SAFETY: this flag leaves the descriptor table shared.
    or_skip(unsafe { thread::unshare_unsafe(thread::UnshareFlags::NEWIPC) }.is_ok(), "an IPC namespace (root)")
}

/// Starts a command as a container does: as pid 1 of its own namespace, with its own /proc and its own empty /dev/shm
/// and /var/run, and with `shared` at /var/run/shared. Returns `None`, and says so, if that is not permitted.
pub fn spawn_contained(command: &mut Command, shared: &Path, uid: u32, gid: u32, also_in: u32) -> Option<Child> {
    use rustix::mount::{MountFlags, mount, mount_bind};
    on_thread(|| {
        let is_private = mount_privately(|| {
            mount("none", "/var/run", "tmpfs", MountFlags::empty(), None)?;
            rustix::fs::mkdir("/var/run/shared", rustix::fs::Mode::RWXU)?;
            mount_bind(shared, "/var/run/shared")?;
            mount("none", "/dev/shm", "tmpfs", MountFlags::empty(), None)?;
            // SAFETY: this flag leaves the descriptor table shared.
            unsafe { thread::unshare_unsafe(thread::UnshareFlags::NEWPID | thread::UnshareFlags::NEWIPC) }
        });
        let enter = move || {
            mount(c"proc", c"/proc", c"proc", MountFlags::empty(), None)?;
            thread::set_thread_groups(&[Gid::from_raw(also_in)])?;
            thread::set_thread_gid(Gid::from_raw(gid))?;
            Ok(thread::set_thread_uid(Uid::from_raw(uid))?)
        };
        // SAFETY: `enter` makes only system calls between fork and exec.
        is_private.then(|| unsafe { command.pre_exec(enter) }.spawn().expect("starting a contained command"))
    })
}

/// Gives the calling thread mounts of its own, and runs `mount`.
pub(crate) fn mount_privately(mount: impl FnOnce() -> rustix::io::Result<()>) -> bool {
    use rustix::mount::{MountPropagationFlags as Propagation, mount_change};
    // SAFETY: these flags leave the descriptor table shared.
    let unshared = unsafe { thread::unshare_unsafe(thread::UnshareFlags::NEWNS | thread::UnshareFlags::FS) };
    let mounted =
        unshared.and_then(|()| mount_change("/", Propagation::PRIVATE | Propagation::REC)).and_then(|()| mount());
    or_skip(mounted.is_ok(), "a mount namespace (root)")
}

/// The process's private memory that is in RAM.
pub fn resident_bytes() -> u64 {
    let status = fs::read_to_string("/proc/self/status").expect("reading the status");
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    1024 * kilobytes.unwrap_or(0_u64)
}

/// Gives the kernel back what the allocator has kept.
pub fn release_free_memory() {
    // SAFETY: `malloc_trim` takes a plain number.
    unsafe { libc::malloc_trim(0) };
}

/// Has the allocator unmap each large block as it is freed. By default it learns to keep one in each of its arenas.
pub fn keep_no_large_blocks() {
    // SAFETY: `mallopt` takes plain numbers. This is the default threshold, which no longer rises once it has been set.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

/// How long the calling thread has run, in nanoseconds.
pub fn cpu_nanoseconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// How long the whole process has run in user mode, in nanoseconds, as the scheduler's ticks have found it. That is right on
/// average. getrusage(2) scales the ticks, and takes a process that has had none for one that has stayed in user mode.
pub fn user_nanoseconds() -> f64 {
    // This is the kernel's `make_process_cpuclock(0, CPUCLOCK_VIRT)`.
    const OWN_USER_TIME: libc::clockid_t = !0 << 3 | 1;
    let mut time = libc::timespec::default();
    // SAFETY: the call writes only `time`.
    assert_eq!(unsafe { libc::clock_gettime(OWN_USER_TIME, &raw mut time) }, 0);
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

/// Runs `body` while the perf events that the calling thread has opened are disabled.
pub fn with_own_events_paused(body: impl FnOnce()) {
    // SAFETY: neither request takes an argument.
    let prctl = |request| assert_eq!(unsafe { libc::prctl(request) }, 0);
    prctl(libc::PR_TASK_PERF_EVENTS_DISABLE);
    body();
    prctl(libc::PR_TASK_PERF_EVENTS_ENABLE);
}
