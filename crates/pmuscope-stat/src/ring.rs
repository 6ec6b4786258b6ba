//! The kernel's records of what tasks do, which perf calls side-band, and the ring buffers that carry them.
//!
//! The kernel maps no buffer for an inherited event that follows its task to every CPU. So each CPU has one [`PerfRing`],
//! and each followed task has one [`Feed`] into each ring.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use perf_event::data::endian::Native;
use perf_event::data::parse::{ParseConfig, Parser};
use perf_event::data::{Record, SampleId};
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};
use perf_event_open_sys::bindings::{PERF_RECORD_MISC_COMM_EXEC, perf_event_header};
use perf_event_open_sys::ioctls;
use pmuscope_counter::{PerfTarget, RiskyCall, checked};
use rustix::io::Errno;

/// The longest record is that of a mapping, which holds a path.
const LONGEST_RECORD: usize = libc::PATH_MAX as usize + 128;

/// One CPU's buffer.
pub(crate) struct PerfRing {
    /// An event that is never enabled, and exists to own the buffer.
    owner: Sampler,
    cpu: usize,
    data_bytes: usize,
}

/// An event that writes to a ring what one task and its descendants do on that ring's CPU. Their records have its id.
pub(crate) type Feed = Counter;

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
        let owner = open_event(dummy(cpu).wakeup_watermark(data_bytes / 8))?;
        Ok(Self { owner: owner.sampled(data_bytes).map_err(errno)?, cpu, data_bytes })
    }

    /// Starts following a thread at once, or a command from its exec.
    pub(crate) fn follow(&self, subject: PerfTarget) -> Result<Feed, Errno> {
        let mut event = dummy(self.cpu);
        event.inherit(true).task(true).comm(true).comm_exec(true).mmap(true);
        match subject {
            PerfTarget::Thread(tid) => event.observe_pid(tid.try_into().map_err(|_| Errno::SRCH)?).enabled(true),
            _ => event.enable_on_exec(true),
        };
        let feed = open_event(&event)?;
        // SAFETY: both descriptors are open.
        checked(unsafe { ioctls::SET_OUTPUT(feed.as_raw_fd(), self.owner.as_raw_fd()) })?;
        Ok(feed)
    }

    /// Becomes readable when an eighth of the buffer has filled.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the owner keeps its descriptor open for as long as `self` lives.
        unsafe { BorrowedFd::borrow_raw(self.owner.as_raw_fd()) }
    }

    /// Moves the buffer's records to `records`. Returns false if the kernel may have dropped some for lack of room.
    pub(crate) fn drain(&mut self, records: &mut Vec<TaskRecord>) -> bool {
        let config = self.owner.config().clone();
        let (mut length, mut is_whole) = (0, true);
        // The limit on the length ends the loop even if tasks write as fast as it reads.
        while length < self.data_bytes
            && let Some(record) = self.owner.next_record()
        {
            length += size_of::<perf_event_header>() + record.len();
            is_whole = is_whole && parse(&record, &config, records).is_some();
        }
        // The kernel reports a loss only along with the next record that fits, and there may never be one.
        is_whole && length + LONGEST_RECORD < self.data_bytes
    }
}

/// Whether the kernel has this number for a CPU, online or not. Asking takes no privilege and interrupts no CPU.
pub(crate) fn is_possible(cpu: usize) -> bool {
    open_event(&dummy(cpu)).is_ok()
}

/// Returns `None` for a record that is damaged, or says that others were lost.
fn parse(record: &perf_event::Record<'_>, config: &ParseConfig<Native>, records: &mut Vec<TaskRecord>) -> Option<()> {
    let action = match record.parse_record().ok()? {
        Record::Fork(child) => TaskChange::Started(child.tid),
        Record::Comm(program) if u32::from(record.misc()) & PERF_RECORD_MISC_COMM_EXEC != 0 => {
            TaskChange::Executed(String::from_utf8_lossy(&program.comm).into_owned())
        }
        Record::Mmap(_) => TaskChange::Mapped,
        Record::Exit(_) => TaskChange::Left,
        Record::Lost(_) => return None,
        _ => return Some(()),
    };
    // Every record ends with the task that wrote it, the time, and the id of its feed. `parse_record` leaves those out.
    let bytes = record.to_contiguous();
    let trailer = &bytes[bytes.len().checked_sub(SampleId::estimate_len(config))?..];
    let writer: SampleId = Parser::new(trailer, config.clone()).parse().ok()?;
    records.push(TaskRecord { time: writer.time()?, feed: writer.id()?, tid: writer.tid()?, action });
    Some(())
}

/// A disabled event that counts nothing, and that any user who may count may open. Choosing the clock takes Linux 4.1.
fn dummy(cpu: usize) -> Builder<'static> {
    let mut event = Builder::new(Software::DUMMY);
    event.one_cpu(cpu).clockid(Clock::MONOTONIC);
    event.sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::ID).sample_id_all(true);
    event
}

/// Opens an event, unless a seccomp filter would kill the process for it.
fn open_event(event: &Builder<'_>) -> Result<Counter, Errno> {
    RiskyCall::PerfEventOpen.check()?;
    event.build().map_err(errno)
}

/// perf-event2 keeps the number of every error but E2BIG.
fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::TOOBIG)
}
