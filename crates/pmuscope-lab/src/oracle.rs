//! Events opened by perf-event2 and read with read(2): a second opinion, or a rival for the counters.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, IntoRawFd};

use perf_event::events::{Hardware, Software};
use perf_event::{Builder, ReadFormat};

/// One enabled event.
#[derive(Debug)]
pub struct Oracle(File);

impl Oracle {
    /// The calling thread's instructions, with or without the kernel's.
    pub fn instructions(kernel: bool) -> Option<Self> {
        Self::open(Builder::new(Hardware::INSTRUCTIONS).exclude_kernel(!kernel))
    }

    /// Any thread's instructions, in user mode.
    pub fn instructions_of(tid: i32) -> Option<Self> {
        Self::open(Builder::new(Hardware::INSTRUCTIONS).observe_pid(tid))
    }

    /// The instructions of one of the kernel's threads.
    pub fn instructions_in_kernel_of(tid: i32) -> Option<Self> {
        Self::open(Builder::new(Hardware::INSTRUCTIONS).include_kernel().observe_pid(tid))
    }

    /// The instructions of the calling thread and of every thread and process that it starts, in user mode.
    pub fn instructions_with_children() -> Option<Self> {
        Self::open(Builder::new(Hardware::INSTRUCTIONS).inherit(true))
    }

    /// The calling thread's page faults in user mode.
    pub fn page_faults() -> Option<Self> {
        Self::open(&mut Builder::new(Software::PAGE_FAULTS))
    }

    /// Pinned CPU-wide events, each of which takes an event counter away from every thread on `cpu`.
    pub fn rivals(cpu: usize, count: usize) -> Vec<Self> {
        let mut event = Builder::new(Hardware::INSTRUCTIONS);
        event.include_kernel().any_pid().one_cpu(cpu).pinned(true);
        (0..count).map(|_| Self::open(&mut event).expect("opening a CPU-wide event")).collect()
    }

    /// Everything that runs on `cpu`, in cycles.
    pub fn cycles_on(cpu: usize) -> Option<Self> {
        Self::open(Builder::new(Hardware::CPU_CYCLES).include_kernel().any_pid().one_cpu(cpu))
    }

    pub fn read(&mut self) -> u64 {
        let mut count = [0; 8];
        self.0.read_exact(&mut count).expect("reading an event");
        u64::from_ne_bytes(count)
    }

    fn open(event: &mut Builder<'_>) -> Option<Self> {
        let counter = event.enabled(true).include_hv().read_format(ReadFormat::empty()).build().ok()?;
        // The counter's own `read` parses the reply, and the oracle would count those instructions too.
        // SAFETY: the counter has given up its descriptor.
        Some(Self(unsafe { File::from_raw_fd(counter.into_raw_fd()) }))
    }
}

/// The descriptors of the process's perf events, in ascending order.
pub fn event_descriptors() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc/self/fd").expect("listing descriptors").flatten();
    let events =
        entries.filter(|entry| entry.path().read_link().is_ok_and(|to| to.ends_with("anon_inode:[perf_event]")));
    let mut descriptors: Vec<i32> = events.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    descriptors.sort_unstable();
    descriptors
}

pub fn event_mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").expect("reading the mappings").matches("[perf_event]").count()
}

/// Enables or disables an event behind its owner's back.
pub fn set_enabled(descriptor: i32, enabled: bool) {
    use perf_event_open_sys::ioctls::{DISABLE, ENABLE};
    // SAFETY: both requests take a plain integer.
    assert_eq!(unsafe { if enabled { ENABLE(descriptor, 0) } else { DISABLE(descriptor, 0) } }, 0);
}
