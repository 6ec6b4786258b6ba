//! Letting a process end whose main thread has called `pthread_exit`.
//!
//! Such a process lives until its last thread ends, and that must not be ours. Nothing tells one thread that the others
//! have gone, so the control thread has to look from time to time. It need not while a thread lives that has opened the
//! session or a probe, because those say when they end.

use std::cell::RefCell;
use std::ffi::CStr;
use std::fs;
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use pmuscope_counter::{AtThreadExit, Owner, SignalMask};
use pmuscope_segment::stat_field;
use rustix::fs::{CWD, readlinkat_raw};
use rustix::process::{Resource, getrlimit};
use rustix::thread::gettid;

use crate::waker::Waker;

/// The name of a control thread, by which one session's knows another's.
pub(super) const THREAD_NAME: &CStr = c"pmuscope";
/// PF_IO_WORKER and PF_USER_WORKER: threads that the kernel adds to a process, and that do not keep it alive.
const KERNELS_WORKER: u64 = 0x10 | 0x4000;
/// The usual limit on the stack, for a process that has none.
const DEFAULT_STACK_BYTES: usize = 8 << 20;

/// The application's threads that a session knows to be alive. The last of them to end wakes the control thread.
#[derive(Debug)]
pub(crate) struct KnownThreads {
    count: AtomicUsize,
    waker: Weak<Waker>,
    owner: Owner,
}

thread_local! {
    /// The sessions that know this thread. [`FORGET`] stands in for the destructor.
    static KNOWN_TO: RefCell<ManuallyDrop<Vec<Arc<KnownThreads>>>> = RefCell::default();
}

static FORGET: AtThreadExit = AtThreadExit::new(forget_caller);

impl KnownThreads {
    pub(super) fn new(waker: &Arc<Waker>) -> Arc<Self> {
        Arc::new(Self { count: 0.into(), waker: Arc::downgrade(waker), owner: Owner::current() })
    }

    pub(crate) fn add_caller(self: &Arc<Self>) {
        KNOWN_TO.with_borrow_mut(|sessions| {
            sessions.retain(|known| known.waker.strong_count() > 0);
            if !sessions.iter().any(|known| Arc::ptr_eq(known, self)) && FORGET.register() {
                self.count.fetch_add(1, SeqCst);
                sessions.push(Arc::clone(self));
            }
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count.load(SeqCst) == 0
    }
}

fn forget_caller() {
    for known in ManuallyDrop::into_inner(KNOWN_TO.take()) {
        if known.owner.is_current()
            && known.count.fetch_sub(1, SeqCst) == 1
            && let Some(waker) = known.waker.upgrade()
        {
            waker.wake();
        }
    }
}

/// Whether any of the application's own threads is left. `None` if /proc does not say.
pub(super) fn is_application_alive() -> Option<bool> {
    // The main thread is most often there, and finding that out takes neither memory nor a descriptor. It loses this
    // link as it ends.
    if readlinkat_raw(CWD, c"/proc/self/exe", &mut [0; 1]).is_ok() {
        return Some(true);
    }
    // The directory has two links, and one more for each thread. A main thread that has ended stays among those.
    let threads = fs::metadata("/proc/self/task").ok()?.nlink().saturating_sub(2);
    if threads <= 2 {
        return Some(false);
    }
    // The listing may fail for want of a descriptor, and a thread that ends during it can hide others.
    let Ok(tasks) = fs::read_dir("/proc/self/task") else { return Some(true) };
    for task in tasks {
        let Ok(stat) = task.and_then(|task| fs::read(task.path().join("stat"))) else { return Some(true) };
        let stat = String::from_utf8_lossy(&stat);
        let is_ours = stat.contains(&format!(" ({}) ", THREAD_NAME.to_string_lossy()));
        let flags = stat_field(&stat, 9)?.parse::<u64>().ok()?;
        if !is_ours && stat_field(&stat, 3) != Some("Z") && flags & KERNELS_WORKER == 0 {
            return Some(true);
        }
    }
    Some(false)
}

/// Starts an ordinary thread that ends just after the caller.
///
/// The application's exit handlers run on the last thread. They may need more stack than the control thread has, and
/// the `signals` that the application had.
pub(super) fn leave_exit_to_another(signals: SignalMask) {
    let caller = PathBuf::from(format!("/proc/self/task/{}", gettid().as_raw_nonzero()));
    let stack_bytes = getrlimit(Resource::Stack).current.map_or(DEFAULT_STACK_BYTES, |limit| limit as usize);
    let _ = std::thread::Builder::new().stack_size(stack_bytes).spawn(move || {
        while caller.exists() {
            std::thread::sleep(Duration::from_millis(1));
        }
        signals.apply();
    });
}
