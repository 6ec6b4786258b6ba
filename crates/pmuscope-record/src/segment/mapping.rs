//! The owner's mappings: memory seen as atomic words, with every page faulted in beforehand.

#![allow(unsafe_code)]

use std::fs::File;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::param::page_size;
use rustix::process::{Pid, getpid};

#[derive(Debug)]
pub(crate) struct Mapping {
    address: *mut AtomicU64,
    bytes: usize,
}

// SAFETY: it is only ever seen as atomics, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps zeroed pages: a newly allocated part of a file, or else private memory.
    pub(crate) fn new(file: Option<(&File, u64)>, bytes: usize) -> Result<Self, Errno> {
        let (anywhere, access) = (ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address that the kernel chooses.
        let address = unsafe {
            match file {
                Some((file, offset)) => {
                    mm::mmap(anywhere, bytes, access, MapFlags::SHARED | MapFlags::POPULATE, file, offset)
                }
                None => mm::mmap_anonymous(anywhere, bytes, access, MapFlags::PRIVATE | MapFlags::POPULATE),
            }
        }?;
        let mapping = Self { address: address.cast(), bytes };
        // MAP_POPULATE leaves shared pages clean, and on some CPUs the first write to one is still a fault.
        mapping.words().iter().step_by(page_size() / 8).for_each(|word| word.store(0, Relaxed));
        Ok(mapping)
    }

    pub(crate) fn words(&self) -> &[AtomicU64] {
        // SAFETY: page-aligned, mapped while `self` lives, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(self.address, self.bytes / 8) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.address.cast(), self.bytes) };
    }
}

/// A mapping that is never touched. It keeps a file open without a descriptor, in this process and not in its children.
#[derive(Debug)]
pub(crate) struct Anchor {
    address: usize,
    owner: Pid,
}

impl Anchor {
    pub(crate) fn new(file: &File) -> Result<Self, Errno> {
        // SAFETY: a new mapping at an address that the kernel chooses, and advice about that alone.
        unsafe {
            let address = mm::mmap(ptr::null_mut(), page_size(), ProtFlags::empty(), MapFlags::SHARED, file, 0)?;
            let anchor = Self { address: address.addr(), owner: getpid() };
            mm::madvise(address, page_size(), Advice::LinuxDontFork).map(|()| anchor)
        }
    }
}

impl Drop for Anchor {
    fn drop(&mut self) {
        // In a child the address may be something else's.
        if self.owner == getpid() {
            // SAFETY: this is the mapping made in `new`, to which nothing points.
            let _ = unsafe { mm::munmap(ptr::without_provenance_mut(self.address), page_size()) };
        }
    }
}
