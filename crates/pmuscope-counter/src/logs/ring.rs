//! A ring in which the kernel logs one event, overwriting the oldest records. Nobody has to drain it.

#![allow(unsafe_code)]

use std::os::fd::AsFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use perf_event_open_sys::bindings::{perf_event_attr, perf_event_mmap_page};
use pmuscope_events::{Encoding, Host, Problem};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

use super::records::LogMemory;
use crate::diagnose;
use crate::opener::without_owner;
use crate::sys::{self, EventScope, GroupRole};
use crate::wiped::Owner;

/// The ring holds no descriptor, as its mapping keeps the event alive.
#[derive(Debug)]
pub(super) struct LogRing {
    page: *const perf_event_mmap_page,
    data: *const AtomicU64,
    data_bytes: usize,
    /// A forked child does not have the mapping, and may have put another in its place.
    owner: Owner,
}

// SAFETY: the ring is a read-only mapping of the whole process, which any thread may read or unmap.
unsafe impl Send for LogRing {}
// SAFETY: no method writes to the ring or its mapping.
unsafe impl Sync for LogRing {}

impl LogRing {
    /// Starts to log an event in at least `bytes`. With 0 the event is only kept open, and never enabled.
    pub(super) fn open(
        host: &Host,
        encoding: &Encoding,
        whose: EventScope,
        bytes: usize,
        choose_records: impl Fn(&mut perf_event_attr) + Sync,
    ) -> Result<Self, Problem> {
        let target = match whose {
            EventScope::Pinned(_) => None,
            EventScope::Outside(target, _) => Some(target),
        };
        let refused = |errno| diagnose::why_refused(host, encoding, target, errno);
        let event = without_owner(|| {
            sys::open_with(encoding, encoding.config, whose, GroupRole::Alone, |attr| {
                attr.clockid = libc::CLOCK_MONOTONIC_RAW;
                attr.set_use_clockid(1);
                attr.set_sample_id_all(1);
                attr.set_write_backward(1);
                choose_records(attr);
            })
        });
        let event = event.map_err(refused)?;

        let data_bytes = bytes.next_multiple_of(page_size());
        let length = page_size() + data_bytes;
        // SAFETY: the mapping is new, at an address that the kernel chooses.
        let address = unsafe { mm::mmap(ptr::null_mut(), length, ProtFlags::READ, MapFlags::SHARED, &event, 0) };
        let address = address.map_err(|errno| diagnose::mmap(host, errno))?.cast_const();
        let data = address.wrapping_byte_add(page_size()).cast();
        let ring = Self { page: address.cast(), data, data_bytes, owner: Owner::current() };
        // The page faults are taken now, and not by a worker.
        let LogMemory { head, words } = ring.memory();
        for word in words.iter().step_by(page_size() / 8).chain([head]) {
            std::hint::black_box(word.load(Relaxed));
        }
        if data_bytes > 0 {
            sys::set_enabled(event.as_fd(), true).map_err(refused)?;
        }
        Ok(ring)
    }

    pub(super) fn memory(&self) -> LogMemory<'_> {
        // SAFETY: the page and `data_bytes` at `data` are aligned, and mapped while `self` lives. The mapping is read-only,
        // which allows relaxed loads of a word, and `LogMemory` makes no other access.
        unsafe {
            let head = &*(&raw const (*self.page).data_head).cast::<AtomicU64>();
            LogMemory { head, words: slice::from_raw_parts(self.data, self.data_bytes / 8) }
        }
    }
}

impl Drop for LogRing {
    fn drop(&mut self) {
        if self.owner.is_current() {
            // SAFETY: this is the mapping made in `open`, and whatever reads it borrows `self`.
            let _ = unsafe { mm::munmap(self.page.cast_mut().cast(), page_size() + self.data_bytes) };
        }
    }
}
