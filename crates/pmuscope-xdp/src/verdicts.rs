//! Counting what an XDP program returns, with a probe at its exit.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use pmuscope_events::{Host, Problem};
use pmuscope_snapshot::{Key, Value, Verdicts};

use crate::bpf::{self, Instruction, ProgramInfo, SharedWords};

/// The verdicts in the order that they are shown in, each with its `enum xdp_action`.
const VERDICTS: [(&str, usize); 5] = [("pass", 2), ("drop", 1), ("tx", 3), ("redirect", 4), ("aborted", 0)];
const LAST_VERDICT: i32 = 4;
/// Each CPU has 128 bytes of counters, so that no two share a cache line.
const CPU_SHIFT: i32 = 7;
const CPU_WORDS: usize = (1 << CPU_SHIFT) / size_of::<u64>();

pub(crate) struct VerdictProbe {
    program: Arc<str>,
    /// The counters and the link that keeps the probe attached, or why there are none.
    attached: Result<(SharedWords, OwnedFd), Arc<Problem>>,
    /// The totals at the last reading.
    last: [u64; VERDICTS.len()],
}

impl VerdictProbe {
    pub(crate) fn attach(host: &Host, id: u32, program: &ProgramInfo) -> Self {
        let attached =
            attach(host, id, program).map_err(|why| why.context(format!("{} has no verdicts", program.name)));
        Self { program: program.name.as_str().into(), attached: attached.map_err(Arc::new), last: Default::default() }
    }

    /// The verdicts since the last call.
    pub(crate) fn take(&mut self) -> Verdicts {
        let words = self.attached.as_ref().map_err(Arc::clone);
        let words = words.and_then(|(counters, _)| counters.read().map_err(|error| Problem::of_io(&error).into()));
        let mut counts = Vec::new();
        for ((name, action), last) in VERDICTS.into_iter().zip(&mut self.last) {
            let count = match &words {
                Ok(words) => {
                    let total: u64 = words.chunks(CPU_WORDS).map(|of_cpu| of_cpu[action]).sum();
                    Value::Exact(total.saturating_sub(std::mem::replace(last, total)))
                }
                Err(problem) => Value::absent(problem),
            };
            counts.push((Key::event(name), count));
        }
        Verdicts { program: Arc::clone(&self.program), counts: counts.into_iter().collect() }
    }
}

fn attach(host: &Host, id: u32, program: &ProgramInfo) -> Result<(SharedWords, OwnedFd), Problem> {
    let main_type = program.main_type.ok_or_else(|| Problem::new("it has no BTF").fix("build it with clang -g"))?;
    let cpus = (host.cpus_that_are("possible").into_iter().max().unwrap_or(0) + 1).next_power_of_two().max(2);
    let attach = || -> std::io::Result<_> {
        let counters = SharedWords::new(cpus * CPU_WORDS)?;
        let link = bpf::attach_at_exit(id, main_type, &mut counting_code(&counters, cpus))?;
        Ok((counters, link))
    };
    attach().map_err(|error| {
        Problem::new(format!("the kernel refused an fexit probe: {error}"))
            .fix("use a kernel with BTF and BPF trampolines that is not locked down, and a program that has not been extended")
    })
}

/// Adds 1 to the counter of the CPU and the verdict. The kernel treats an unknown verdict as `aborted`, and so does this.
///
/// A per-CPU map would take a call for each lookup. `cpus` is a power of two, which shows the verifier the bounds.
fn counting_code(counters: &SharedWords, cpus: usize) -> [Instruction; 16] {
    const SMP_PROCESSOR_ID: i32 = 8;
    const PSEUDO_MAP_VALUE: u8 = 2;
    let op = |code: u8, to: u8, from: u8, offset: i16, immediate: i32| Instruction {
        code,
        registers: from << 4 | to,
        offset,
        immediate,
    };
    [
        op(0x61, 6, 1, 8, 0),                // r6 = the return value, which follows the one argument
        op(0xb5, 6, 0, 1, LAST_VERDICT),     // if r6 <= XDP_REDIRECT, skip one
        op(0xb7, 6, 0, 0, 0),                // r6 = XDP_ABORTED
        op(0x67, 6, 0, 0, 3),                // r6 <<= 3
        op(0x85, 0, 0, 0, SMP_PROCESSOR_ID), // r0 = the CPU
        op(0x57, 0, 0, 0, cpus as i32 - 1),  // r0 &= cpus - 1
        op(0x67, 0, 0, 0, CPU_SHIFT),        // r0 <<= CPU_SHIFT
        op(0x18, 1, PSEUDO_MAP_VALUE, 0, counters.as_fd().as_raw_fd()), // r1 = the counters,
        op(0, 0, 0, 0, 0),                   // from their start
        op(0x0f, 1, 0, 0, 0),                // r1 += r0
        op(0x0f, 1, 6, 0, 0),                // r1 += r6
        op(0x79, 2, 1, 0, 0),                // r2 = *r1
        op(0x07, 2, 0, 0, 1),                // r2 += 1
        op(0x7b, 1, 2, 0, 0),                // *r1 = r2
        op(0xb7, 0, 0, 0, 0),                // r0 = 0
        op(0x95, 0, 0, 0, 0),                // return r0
    ]
}
