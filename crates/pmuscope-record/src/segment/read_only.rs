//! Another process's segment, mapped read-only.
//!
//! Its owner can shrink the file at any moment, and touching a page that has gone raises SIGBUS. The handler puts zeros
//! in place of the mapping, and the reading is thrown away. Only the command line comes here, never an application.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::fs::File;
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use pmuscope_events::Problem;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::layout::damaged;

thread_local! {
    /// The address and the length of what this thread is reading.
    static MAPPED: Cell<(*mut c_void, usize)> = const { Cell::new((ptr::null_mut(), 0)) };
    static SHRANK: AtomicBool = const { AtomicBool::new(false) };
}

/// Lends the first `bytes` of a file to `read`, which may only load from them.
pub(crate) fn with_words<T>(
    file: &File,
    bytes: u64,
    read: impl FnOnce(&[AtomicU64]) -> Result<T, Problem>,
) -> Result<T, Problem> {
    static HANDLER: Once = Once::new();
    // SAFETY: zero bytes are a valid `sigaction`, and the handler has the signature that SA_SIGINFO calls for.
    HANDLER.call_once(|| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (on_bus_error as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGBUS, &raw const action, ptr::null_mut());
    });

    let bytes = usize::try_from(bytes).ok().filter(|bytes| *bytes > 0).ok_or_else(damaged)?;
    // SAFETY: a new mapping at an address that the kernel chooses.
    let address = unsafe { mm::mmap(ptr::null_mut(), bytes, ProtFlags::READ, MapFlags::SHARED, file, 0) }
        .map_err(|errno| Problem::new(format!("cannot map the segment: {errno}")))?;
    let outer = MAPPED.replace((address, bytes));
    compiler_fence(SeqCst);
    // SAFETY: page-aligned, mapped until after the call, and any bits are a valid atomic.
    let result = read(unsafe { std::slice::from_raw_parts(address.cast(), bytes / 8) });
    compiler_fence(SeqCst);
    MAPPED.set(outer);
    // SAFETY: the mapping made above, of which `result` cannot borrow.
    let _ = unsafe { mm::munmap(address, bytes) };
    if SHRANK.with(|shrank| shrank.swap(false, SeqCst)) { Err(damaged()) } else { result }
}

unsafe extern "C" fn on_bus_error(_: i32, info: *mut libc::siginfo_t, _: *mut c_void) {
    let (address, bytes) = MAPPED.get();
    let zeros = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
    // SAFETY: the kernel passes a valid `info`. Only this thread's own mapping is replaced, and each call is safe in a
    // signal handler.
    unsafe {
        let is_ours = (*info).si_addr().addr().wrapping_sub(address.addr()) < bytes;
        if is_ours && mm::mmap_anonymous(address, bytes, ProtFlags::READ, zeros).is_ok() {
            SHRANK.with(|shrank| shrank.store(true, SeqCst));
        } else {
            libc::signal(libc::SIGBUS, libc::SIG_DFL);
            libc::raise(libc::SIGBUS);
        }
    }
}
