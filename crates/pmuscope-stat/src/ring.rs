//! The kernel's records of what tasks do, which perf calls side-band, and the ring buffers that carry them.
//!
//! The kernel maps no buffer for an inherited event that follows its task to every CPU. So each CPU has one [`PerfRing`],
//! and each followed task has one [`Feed`] into each ring.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::{self, perf_event_attr, perf_event_mmap_page};
use perf_event_open_sys::ioctls;
use pmuscope_counter::{PerfTarget, checked, perf_event_open};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

/// The longest record is that of a mapping, which holds a path.
const LONGEST_RECORD: usize = libc::PATH_MAX as usize + 128;
const HEADER_BYTES: usize = 8;
/// Every record ends with the pid and tid of the task that wrote it, the time, and the id of its feed.
const TRAILER_BYTES: usize = 24;

/// One CPU's buffer.
#[derive(Debug)]
pub(crate) struct PerfRing {
    /// An event that is never enabled, and exists to own the buffer.
    owner: OwnedFd,
    cpu: usize,
    /// The control page, which the data follows.
    page: *mut perf_event_mmap_page,
    data_bytes: usize,
}

// SAFETY: the mapping belongs to the process, and only `drain`, which takes `&mut self`, touches it.
unsafe impl Send for PerfRing {}

/// An event that writes to a ring what one task and its descendants do on that ring's CPU.
#[derive(Debug)]
pub(crate) struct Feed {
    _event: OwnedFd,
    /// The id in its records, which the descendants' records have too.
    pub(crate) id: u64,
}

#[derive(Debug)]
pub(crate) struct TaskRecord {
    /// The record's time in nanoseconds, by a clock that all CPUs share.
    pub(crate) time: u64,
    pub(crate) feed: u64,
    pub(crate) tid: u32,
    pub(crate) action: TaskChange,
}

#[derive(Debug)]
pub(crate) enum TaskChange {
    /// The task started the thread or process with this id.
    Started(u32),
    /// The task began to execute the program with this name.
    Executed(String),
    Mapped,
    /// The kernel took the task's events away, because the task ended or gained privileges.
    Left,
}

impl PerfRing {
    /// `data_bytes` is a power of two, and at least a page.
    pub(crate) fn open(cpu: usize, data_bytes: usize) -> Result<Self, Errno> {
        let mut attr = dummy();
        attr.set_disabled(1);
        attr.set_watermark(1);
        attr.__bindgen_anon_2.wakeup_watermark = (data_bytes / 8) as u32;
        let owner = perf_event_open(attr, 0, Some(cpu), None)?;
        // A writable mapping tells the kernel not to overwrite what has not been read.
        let (bytes, access) = (page_size() + data_bytes, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: this is a new mapping, at an address that the kernel chooses.
        let page = unsafe { mm::mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, &owner, 0) }?;
        Ok(Self { owner, cpu, page: page.cast(), data_bytes })
    }

    /// Starts following a thread at once, or a command from its exec.
    pub(crate) fn follow(&self, subject: PerfTarget) -> Result<Feed, Errno> {
        let mut attr = dummy();
        attr.set_inherit(1);
        attr.set_task(1);
        attr.set_comm(1);
        attr.set_comm_exec(1);
        attr.set_mmap(1);
        let tid = if let PerfTarget::Thread(tid) = subject {
            i32::try_from(tid).map_err(|_| Errno::SRCH)?
        } else {
            attr.set_disabled(1);
            attr.set_enable_on_exec(1);
            0
        };
        let (event, mut id) = (perf_event_open(attr, tid, Some(self.cpu), None)?, 0);
        // SAFETY: both descriptors are open, and the second request writes one u64 to `id`.
        unsafe {
            checked(ioctls::SET_OUTPUT(event.as_raw_fd(), self.owner.as_raw_fd()))?;
            checked(ioctls::ID(event.as_raw_fd(), &raw mut id))?;
        }
        Ok(Feed { _event: event, id })
    }

    /// Becomes readable when an eighth of the buffer has filled.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }

    /// Moves the buffer's records to `records`. Returns false if the kernel may have dropped some for lack of room.
    pub(crate) fn drain(&mut self, records: &mut Vec<TaskRecord>) -> bool {
        // SAFETY: both fields are aligned words of the control page, which is mapped while `self` lives.
        let (head, tail) = unsafe {
            (AtomicU64::from_ptr(&raw mut (*self.page).data_head), AtomicU64::from_ptr(&raw mut (*self.page).data_tail))
        };
        let (start, end) = (tail.load(Relaxed), head.load(Acquire));
        let length = (end.wrapping_sub(start) as usize).min(self.data_bytes);
        let offset = start as usize % self.data_bytes;
        let before_wrap = length.min(self.data_bytes - offset);
        // SAFETY: both parts lie within the data, and the kernel leaves them alone until the tail has passed them.
        let bytes = unsafe {
            let data = self.page.cast::<u8>().add(page_size());
            let first = std::slice::from_raw_parts(data.add(offset), before_wrap);
            [first, std::slice::from_raw_parts(data, length - before_wrap)].concat()
        };
        tail.store(end, Release);
        // The kernel reports a loss only along with the next record that fits, and there may never be one.
        let had_room = length + LONGEST_RECORD < self.data_bytes;
        parse(&bytes, records).is_some() && had_room
    }
}

impl Drop for PerfRing {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing borrows from it.
        let _ = unsafe { mm::munmap(self.page.cast(), page_size() + self.data_bytes) };
    }
}

/// Whether the kernel has this number for a CPU, online or not. Asking takes no privilege and interrupts no CPU.
pub(crate) fn is_possible(cpu: usize) -> bool {
    let mut attr = dummy();
    attr.set_disabled(1);
    perf_event_open(attr, 0, Some(cpu), None).is_ok()
}

/// Returns `None` at a record that is damaged, or says that others were lost.
fn parse(mut bytes: &[u8], records: &mut Vec<TaskRecord>) -> Option<()> {
    while !bytes.is_empty() {
        let kind = u32::from_ne_bytes(field(bytes, 0)?);
        let flags = u32::from(u16::from_ne_bytes(field(bytes, 4)?));
        let size = usize::from(u16::from_ne_bytes(field(bytes, 6)?));
        let (record, rest) = bytes.split_at_checked(size)?;
        let (body, trailer) = record.split_at_checked(size.checked_sub(TRAILER_BYTES)?)?;
        let body = body.get(HEADER_BYTES..)?;
        bytes = rest;
        let action = match kind {
            bindings::PERF_RECORD_FORK => TaskChange::Started(u32::from_ne_bytes(field(body, 8)?)),
            bindings::PERF_RECORD_COMM if flags & bindings::PERF_RECORD_MISC_COMM_EXEC != 0 => {
                let name = body.get(8..)?.split(|byte| *byte == 0).next()?;
                TaskChange::Executed(String::from_utf8_lossy(name).into_owned())
            }
            bindings::PERF_RECORD_MMAP => TaskChange::Mapped,
            bindings::PERF_RECORD_EXIT => TaskChange::Left,
            bindings::PERF_RECORD_LOST => return None,
            _ => continue,
        };
        records.push(TaskRecord {
            tid: u32::from_ne_bytes(field(trailer, 4)?),
            time: u64::from_ne_bytes(field(trailer, 8)?),
            feed: u64::from_ne_bytes(field(trailer, 16)?),
            action,
        });
    }
    Some(())
}

fn field<const BYTES: usize>(bytes: &[u8], offset: usize) -> Option<[u8; BYTES]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// An event that counts nothing, and that any user who may count may open. Choosing the clock takes Linux 4.1.
fn dummy() -> perf_event_attr {
    let mut attr = perf_event_attr {
        type_: bindings::PERF_TYPE_SOFTWARE,
        config: bindings::PERF_COUNT_SW_DUMMY.into(),
        sample_type: (bindings::PERF_SAMPLE_TID | bindings::PERF_SAMPLE_TIME | bindings::PERF_SAMPLE_ID).into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr.set_sample_id_all(1);
    attr.set_use_clockid(1);
    attr
}
