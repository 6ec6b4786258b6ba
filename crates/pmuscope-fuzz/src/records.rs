//! The kernel's binary records: samples, the logs behind a slow burst's reason, and netlink's replies.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

use perf_event::data::Record;
use perf_event::data::endian::Native;
use perf_event::data::parse::{ParseConfig, Parser};
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag};
use perf_event_open_sys::bindings::{
    PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER, PERF_RECORD_BPF_EVENT, PERF_RECORD_COMM, PERF_RECORD_KSYMBOL,
    PERF_RECORD_LOST, PERF_RECORD_MISC_KERNEL, PERF_RECORD_MISC_SWITCH_OUT, PERF_RECORD_MISC_SWITCH_OUT_PREEMPT,
    PERF_RECORD_SAMPLE, PERF_RECORD_SWITCH, PERF_RECORD_SWITCH_CPU_WIDE, PERF_RECORD_THROTTLE,
};
use pmuscope_counter::{LogMemory, Logged, Preemptor, add_up_delays};
use pmuscope_profile::{KernelRecord, ThreadRecord};
use pmuscope_xdp::NetlinkDump;

use crate::harness::{accepted, bytes_of, joined, split};

/// The bits of a header's `misc`.
const IN_KERNEL: u16 = PERF_RECORD_MISC_KERNEL as u16;
const SWITCH_OUT: u16 = PERF_RECORD_MISC_SWITCH_OUT as u16;
const PREEMPTED: u16 = SWITCH_OUT | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT as u16;

const RING_BYTES: usize = 512;

/// The fields that `xdp` asks for on arm64, which are x86's and the link register.
static CPU_FIELDS: LazyLock<ParseConfig<Native>> = LazyLock::new(|| {
    let mut event = Builder::new(Software::DUMMY);
    event
        .sample(SampleFlag::IP | SampleFlag::TIME | SampleFlag::PERIOD | SampleFlag::CALLCHAIN | SampleFlag::REGS_INTR);
    event.sample_id_all(true).attrs_mut().sample_regs_intr = 1 << 30;
    ParseConfig::from(*event.attrs())
});

fn record(kind: u32, misc: u16, body: &[u64]) -> Vec<u8> {
    let size = 8 * (1 + body.len() as u64);
    [bytes_of(&[u64::from(kind) | u64::from(misc) << 32 | size << 48]), bytes_of(body)].concat()
}

/// One record, as the ring of a thread would have it, and as that of a CPU would.
pub(crate) fn sample(bytes: &[u8]) -> bool {
    let Some((header, body)) = bytes.split_first_chunk() else { return false };
    let header = u64::from_le_bytes(*header);
    let (kind, misc) = (header as u32, (header >> 32) as u16);
    let is_of_thread = ThreadRecord::parse(kind, misc, body).is_some();
    // The event asks for no other types, and their parsers are not ours.
    if ![PERF_RECORD_LOST, PERF_RECORD_THROTTLE, PERF_RECORD_SAMPLE, PERF_RECORD_KSYMBOL, PERF_RECORD_BPF_EVENT]
        .contains(&kind)
    {
        return is_of_thread;
    }
    let parsed = Parser::new(bytes, CPU_FIELDS.clone()).parse::<Record<'_>>();
    parsed.is_ok_and(|parsed| KernelRecord::of(0, &parsed, misc, body).is_some()) || is_of_thread
}

pub(crate) fn sample_seeds() -> Vec<Vec<u8>> {
    let (kernel, user, code) = (PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER, 0xffff_ffff_8100_0000);
    vec![
        record(PERF_RECORD_SAMPLE, IN_KERNEL, &[code, 1000, 5, kernel, code, code + 64, user, 0x40_1000]),
        record(PERF_RECORD_SAMPLE, IN_KERNEL, &[code, 77, 1000, 3, kernel, code, code + 64, 2, code + 128]),
        record(PERF_RECORD_KSYMBOL, 0, &[code, 64 | 1 << 32, u64::from_le_bytes(*b"bpf_pro\0"), 77]),
        record(PERF_RECORD_KSYMBOL, 0, &[code, 64 | 1 << 32 | 1 << 48, 0, 77]),
        record(PERF_RECORD_BPF_EVENT, 0, &[1 | 12 << 32, 0x1234, 77]),
        record(PERF_RECORD_LOST, 0, &[1, 20, 77]),
        record(PERF_RECORD_THROTTLE, 0, &[77, 1, 1, 77]),
    ]
}

/// A thread's five logs and then a CPU's, each of which is a head and a ring. They count as accepted if they show who preempted it.
pub(crate) fn logs(bytes: &[u8]) -> bool {
    const STRETCH: u64 = 10_000;
    let words = split::<6>(bytes).map(|log| {
        let mut words = Vec::from_iter(log.as_chunks().0.iter().map(|word| AtomicU64::new(u64::from_le_bytes(*word))));
        words.resize_with(1 + RING_BYTES / 8, AtomicU64::default);
        words
    });
    let [of_thread @ .., of_cpu] = words.each_ref().map(|words| LogMemory { head: &words[0], words: &words[1..] });
    let kinds =
        [Logged::Switches, Logged::FaultEntry, Logged::FaultExit, Logged::InterruptEntry(0), Logged::InterruptExit(0)];
    let (delays, longest) = add_up_delays(kinds.into_iter().zip(of_thread), 1000..1000 + STRETCH);
    let causes = [delays.preempted, delays.blocked, delays.page_faults, delays.interrupts];
    let charged: u64 = causes.iter().map(|delay| delay.nanoseconds).sum();
    assert!(charged + delays.unlogged_nanoseconds <= STRETCH, "{delays:?}");
    longest.is_some_and(|(_, preempted)| Preemptor::in_log(of_cpu, preempted, 7).is_some())
}

pub(crate) fn log_seeds() -> Vec<Vec<u8>> {
    // The records are given newest first. `older` bytes of them have been overwritten.
    let log = |records: &[Vec<u8>], older: usize| {
        let records = records.concat();
        let head = (records.len() + older).wrapping_neg();
        let mut ring = records;
        ring.resize(RING_BYTES, 0);
        ring.rotate_right(head % RING_BYTES);
        [bytes_of(&[head as u64]), ring].concat()
    };
    let at = |time: u64| record(PERF_RECORD_SAMPLE, 0, &[time]);
    let switch = |misc: u16, time: u64| record(PERF_RECORD_SWITCH, misc, &[time, 1]);
    let switches = [switch(0, 9000), switch(PREEMPTED, 6000), at(3000), switch(0, 2500), switch(SWITCH_OUT, 2000)];
    let task = 40 | 41 << 32;
    let name = record(PERF_RECORD_COMM, 0, &[task, u64::from_le_bytes(*b"make\0\0\0\0"), 7000]);
    let named = [name, record(PERF_RECORD_SWITCH_CPU_WIDE, PREEMPTED, &[task, 6000])];
    // The idle task's ids are 0, as are the words that a short record lacks.
    let idle = [record(PERF_RECORD_COMM, 0, &[]), record(PERF_RECORD_SWITCH_CPU_WIDE, PREEMPTED, &[0, 6000])];
    let seed = |older: usize, of_cpu: &[Vec<u8>]| {
        let faults = [log(&[at(5000), at(4000)], older), log(&[at(5200), at(4200)], older)];
        let interrupts = [log(&[at(9500)], 0), log(&[at(9700)], 0)];
        joined(&[&[log(&switches, 0)][..], &faults, &interrupts, &[log(of_cpu, 0)]].concat())
    };
    vec![seed(0, &named), seed(2 * RING_BYTES - 32, &named), seed(0, &idle)]
}

/// A datagram that ends a dump, read as one of links, of filters and of qdiscs.
pub(crate) fn netlink(bytes: &[u8]) -> bool {
    let mut dump = NetlinkDump::default();
    let is_whole = accepted(dump.add(bytes)) == Some(true);
    let links = dump.links();
    for link in &links {
        assert!(link.lowers(&links).len() < links.len());
    }
    let found = links.len() + dump.filter_programs().len() + usize::from(dump.has_clsact(3));
    is_whole && found > 0
}

pub(crate) fn netlink_seeds() -> Vec<Vec<u8>> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let attribute = |kind: u32, value: &[u8]| {
        let mut bytes = [&words(&[(4 + value.len() as u32) | kind << 16]), value].concat();
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    };
    let message = |kind: u32, parts: &[Vec<u8>]| {
        let payload = parts.concat();
        [words(&[16 + payload.len() as u32, kind, 0, 0]), payload].concat()
    };
    // An interface has its name, its counts, its XDP program, and a master (10) or a parent (5).
    let link = |index: u32, relation: u32| {
        let (name, counts) = (attribute(3, b"eth0\0"), attribute(23, &[9; 16]));
        let xdp = attribute(43, &attribute(5, &words(&[7])));
        message(16, &[words(&[0, index, 0, 0]), name, counts, xdp, attribute(relation, &words(&[index + 1]))])
    };
    let (tc, done) = (words(&[0, 3, 0, 0, 0]), message(3, &[words(&[0])]));
    let filter = message(44, &[tc.clone(), attribute(1, b"bpf\0"), attribute(2, &attribute(11, &words(&[7])))]);
    let qdisc = message(36, &[tc, attribute(1, b"clsact\0")]);
    [[link(1, 10), link(2, 5), link(3, 5)].concat(), filter, qdisc]
        .map(|replies| [replies, done.clone()].concat())
        .to_vec()
}
