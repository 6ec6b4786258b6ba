//! Sampling the kernel's call chains on whole CPUs, together with the changes to its code.

use std::collections::BTreeMap;
use std::time::Duration;

use perf_event::data::{BpfEventType, KSymbolFlags, Record, Sample};
use perf_event::{CounterData, Sampler};
use perf_event_open_sys::bindings::{PERF_RECORD_MISC_CPUMODE_MASK, PERF_RECORD_MISC_KERNEL};
use pmuscope_events::{Host, Problem};
use pmuscope_snapshot::Profiling;
use rustix::time::{ClockId, clock_gettime};

use crate::event::SampledEvent;
use crate::options::ProfileOptions;
use crate::ring::LEAST_CONTEXT;
use crate::trial::choose_event;

/// This holds the samples of about two seconds, and is within what any user may lock for each CPU.
const RING_BYTES: usize = 256 << 10;
/// arm64 may sign the link register, in bits that are all ones in an address of the kernel's.
const SIGNATURE_BITS: u64 = 0xffff << 48;

pub struct KernelSampler {
    host: Host,
    event: SampledEvent,
    /// What one sample costs, in nanoseconds.
    sample_cost: Option<f64>,
    cpus: BTreeMap<usize, SampledCpu>,
    /// The records that were written while the rings were being read. An older one may still be in another CPU's ring.
    held_back: Vec<(Duration, KernelRecord)>,
}

struct SampledCpu {
    sampler: Sampler,
    /// These three count from the start of the span.
    samples: u64,
    lost: u64,
    throttled: u64,
    /// The event's time enabled and time running, as the span began.
    times: [Duration; 2],
}

#[derive(Debug)]
pub enum KernelRecord {
    Sample(KernelSample),
    /// The kernel has made a function, such as one of a BPF program or a trampoline.
    CodeAdded {
        start: u64,
        length: u64,
        name: String,
    },
    CodeRemoved {
        start: u64,
    },
    /// The BPF program with this id has been loaded. Its functions have been added already.
    ProgramLoaded(u32),
}

#[derive(Debug)]
pub struct KernelSample {
    pub cpu: usize,
    /// How much of the event the sample stands for.
    pub period: u64,
    /// The instruction that was running, and then one inside each call that led to it.
    pub frames: Vec<u64>,
    /// On arm64, an instruction inside the call that the link register returns to. A function that has no frame of its
    /// own is missing its caller from `frames`.
    pub link: Option<u64>,
}

/// How the samples of some time were taken.
pub struct SampledSpan {
    pub profiling: Profiling,
    /// By how much each CPU's samples are to be multiplied, for those that were lost and the time without a counter.
    pub scales: BTreeMap<usize, f64>,
}

impl KernelSampler {
    pub fn new(host: Host, sampling: &ProfileOptions) -> Result<Self, Problem> {
        let (event, sample_cost) =
            choose_event(&host, &ProfileOptions { has_call_chains: true, ..sampling.clone() }, None)?;
        Ok(Self { host, event, sample_cost, cpus: BTreeMap::new(), held_back: Vec::new() })
    }

    /// Starts to sample a CPU, in place of any earlier event there.
    pub fn add(&mut self, cpu: usize) -> Result<(), Problem> {
        let mut sampler = self.event.open_for_kernel(&self.host, cpu)?.sampled(RING_BYTES).map_err(|error| {
            Problem::new(format!("cannot map a ring for the samples: {error}"))
                .fix("raise `ulimit -l`, or the sysctl kernel.perf_event_mlock_kb")
        })?;
        sampler.enable().map_err(|error| Problem::of_io(&error))?;
        self.cpus.insert(cpu, SampledCpu { sampler, samples: 0, lost: 0, throttled: 0, times: Default::default() });
        Ok(())
    }

    /// Takes the new records of all CPUs, in the order of their [`monotonic_time`].
    pub fn take(&mut self) -> Vec<(Duration, KernelRecord)> {
        let (now, mut records) = (monotonic_time(), std::mem::take(&mut self.held_back));
        for (&number, cpu) in &mut self.cpus {
            cpu.read(number, now, &mut records);
        }
        records.sort_by_key(|(time, _)| *time);
        self.held_back = records.split_off(records.partition_point(|(time, _)| *time <= now));
        records
    }

    /// Ends a span of so many seconds, and starts the next.
    pub fn end_span(&mut self, seconds: f64) -> SampledSpan {
        let most = self.cpus.values().map(|cpu| cpu.samples + cpu.lost).max().unwrap_or(0);
        let mut profiling = self.event.profiling(self.sample_cost, most, seconds);
        let mut scales = BTreeMap::new();
        for (&number, cpu) in &mut self.cpus {
            let [samples, lost, throttled] = [&mut cpu.samples, &mut cpu.lost, &mut cpu.throttled].map(std::mem::take);
            profiling.samples += samples;
            profiling.lost += lost;
            profiling.throttled += throttled;
            let scale = (samples + lost) as f64 / samples as f64 / cpu.take_running_share();
            scales.insert(number, if scale.is_finite() { scale } else { 1.0 });
        }
        SampledSpan { profiling, scales }
    }
}

impl SampledCpu {
    /// Reads up to the first record that is later than `end`, so that this returns even if they come as fast as it reads.
    fn read(&mut self, cpu: usize, end: Duration, records: &mut Vec<(Duration, KernelRecord)>) {
        while let Some(raw) = self.sampler.next_record() {
            let Ok(parsed) = raw.parse_record() else { continue };
            match parsed {
                Record::Sample(_) => self.samples += 1,
                Record::Lost(ref lost) => self.lost += lost.lost,
                Record::Throttle(_) => self.throttled += 1,
                _ => {}
            }
            if let Some((time, record)) = KernelRecord::of(cpu, &parsed, raw.misc(), &raw.to_contiguous()) {
                records.push((time, record));
                if time > end {
                    return;
                }
            }
        }
    }

    /// The share of the span for which the event has had a counter.
    fn take_running_share(&mut self) -> f64 {
        let times = |reading: CounterData| Some([reading.time_enabled()?, reading.time_running()?]);
        let Some([enabled, running]) = self.sampler.read_full().ok().and_then(times) else { return 1.0 };
        let [was_enabled, was_running] = std::mem::replace(&mut self.times, [enabled, running]);
        running.saturating_sub(was_running).div_duration_f64(enabled.saturating_sub(was_enabled))
    }
}

impl KernelRecord {
    /// One of a CPU's records and its time, unless it says nothing of the kernel's code. `misc` is from the record's
    /// header, and `body` is what follows that.
    pub fn of(cpu: usize, parsed: &Record<'_>, misc: u16, body: &[u8]) -> Option<(Duration, Self)> {
        let (time, record) = match parsed {
            // An overflow on the way out of the kernel may be taken in user mode, or in a guest.
            Record::Sample(sample) if u32::from(misc) & PERF_RECORD_MISC_CPUMODE_MASK == PERF_RECORD_MISC_KERNEL => {
                (sample.time(), Self::Sample(KernelSample::new(cpu, sample)))
            }
            Record::KSymbol(code) if code.flags.contains(KSymbolFlags::UNREGISTER) => {
                (time_of(body), Self::CodeRemoved { start: code.addr })
            }
            Record::KSymbol(code) => {
                let name = String::from_utf8_lossy(&code.name).into_owned();
                (time_of(body), Self::CodeAdded { start: code.addr, length: code.len.into(), name })
            }
            Record::BpfEvent(event) if event.ty == BpfEventType::PROG_LOAD => {
                (time_of(body), Self::ProgramLoaded(event.id))
            }
            _ => return None,
        };
        Some((Duration::from_nanos(time.unwrap_or(0)), record))
    }
}

impl KernelSample {
    fn new(cpu: usize, sample: &Sample<'_>) -> Self {
        let chain = sample.callchain().unwrap_or_default().iter().filter(|entry| **entry < LEAST_CONTEXT);
        // The chain starts with the sample's own instruction. A return address lies just past its call.
        let callers = chain.skip(1).map(|address| address.wrapping_sub(1));
        let link = sample.regs_intr().and_then(|registers| registers.regs.first());
        Self {
            cpu,
            period: sample.period().unwrap_or(0),
            frames: sample.ip().into_iter().chain(callers).collect(),
            link: link.map(|address| (address | SIGNATURE_BITS) - 1),
        }
    }
}

/// The clock of the records.
pub fn monotonic_time() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// The time of a record that is no sample. It is the one field of the `sample_id` with which such a record ends.
fn time_of(body: &[u8]) -> Option<u64> {
    body.last_chunk().map(|time| u64::from_ne_bytes(*time))
}
