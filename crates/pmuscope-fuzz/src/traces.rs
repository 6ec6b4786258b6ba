//! Our traces, through to a slow burst's reason and a timeline, and DPDK's, for `trace align`.

use std::fs;

use pmuscope_analysis::TraceReader;
use pmuscope_output::CTF_MAGIC;
use pmuscope_trace::{PACKET_HEAD_BYTES, evidence};
use serde_json::json;

use crate::command::pmuscope;
use crate::harness::{accepted, bytes_of, joined, sample, scratch_path, scratch_tree};

const FILES: [&str; 3] = ["metadata", "channel0_0", ".lengths"];

pub(crate) fn trace(bytes: &[u8]) -> bool {
    let dir = scratch_tree("trace", FILES, bytes);
    let Some(traces) = accepted(TraceReader::all(&dir)) else { return false };
    let Some(mut reader) = accepted(traces[0].stream(&dir.join(FILES[1]))) else { return false };
    // An entry takes at least a byte.
    for _ in 0..=bytes.len() {
        match reader.next_entry() {
            Ok(Some(_)) => {}
            end => return end.is_ok(),
        }
    }
    panic!("the stream does not end");
}

pub(crate) fn trace_seeds() -> Vec<Vec<u8>> {
    vec![joined(&FILES.map(|file| sample(&format!("pmuscope-cli/tests/samples/trace-1/{file}"))))]
}

/// An input counts as accepted if one of its bursts gets a reason.
pub(crate) fn report(bytes: &[u8]) -> bool {
    scratch_tree("trace", FILES, bytes);
    pmuscope(
        ["trace report @trace", "trace report @trace --csv", "trace perfetto @trace -o @timeline"][bytes.len() % 3],
    );
    let _ = fs::remove_file(scratch_path("timeline"));
    pmuscope("trace report @trace --json").is_some_and(|report| report.contains(r#""reason":"preempted""#))
}

/// A record of each kind, and a burst that has fired the trigger as it was preempted.
pub(crate) fn report_seeds() -> Vec<Vec<u8>> {
    use evidence::{BLOCKED, BY, BY_PID, BY_TID, INTERRUPTS, PAGE_FAULTS, PREEMPTED, TRIGGER, UNLOGGED};
    let fields = [[TRIGGER, UNLOGGED], PREEMPTED, BLOCKED, PAGE_FAULTS, INTERRUPTS, [BY_PID, BY_TID]].concat();
    let absent = json!({"sleeps": {"reason": "none", "fix": "some"}});
    let records: [(_, &[u64], &str); 6] = [
        (json!({"kind": "idle", "name": "rx", "counters": []}), &[3, 100], ""),
        (json!({"kind": "mark", "name": "m", "counters": []}), &[7], ""),
        (json!({"kind": "read", "name": "cycles", "counters": []}), &[0, 99], "cycles\0"),
        (json!({"kind": "call", "name": "rx", "counters": ["cycles"]}), &[32, 1, 500, 500, 1500], ""),
        (json!({"kind": "call", "name": "tx", "counters": ["cycles"]}), &[32, 1, 9000, 9000, 900], ""),
        (
            json!({"kind": "trigger", "name": "tx", "counters": fields, "last_text": BY, "absent": absent}),
            &[1, 9500, 9000, 2000, 10, 1, 8000, 1, 100, 2, 200, 1, 300, 40, 41],
            "tx\0make\0",
        ),
    ];
    let (mut metadata, mut body) =
        ("    pmuscope_format = 1;\n    pmuscope_missed_triggers = 2;\n".to_owned(), Vec::new());
    for (id, (class, numbers, texts)) in (0_u32..).zip(records) {
        metadata += &format!("/* pmuscope {class} */\n");
        let time = 10_000 * u64::from(id + 1);
        body.extend([&id.to_le_bytes()[..], &time.to_le_bytes(), &bytes_of(numbers), texts.as_bytes()].concat());
    }
    let bits = 8 * (PACKET_HEAD_BYTES + body.len()) as u64;
    let mut stream = [bytes_of(&[u64::from(CTF_MAGIC) | 7 << 32, 0, 60_000, bits, bits, 5]), b"worker".into()].concat();
    stream.resize(PACKET_HEAD_BYTES, 0);
    stream.extend(body);
    vec![joined(&[metadata.as_bytes(), &stream, format!(r#"{{"0":{}}}"#, stream.len()).as_bytes()])]
}

pub(crate) fn align(bytes: &[u8]) -> bool {
    let _ = fs::remove_dir_all(scratch_path("both"));
    scratch_tree("both", ["ours/.clock", "rte/metadata", "rte/channel0_0", "rte/channel0_1", "ours/metadata"], bytes);
    let is_corrected = || pmuscope("trace align @both").is_some_and(|output| output.contains("has been corrected"));
    // The second run starts from the copy that the first has kept.
    is_corrected() && is_corrected()
}

/// A clock of 2.5 GHz, and two streams that start on either side of a wrap, in a run of 20 seconds.
pub(crate) fn align_seeds() -> Vec<Vec<u8>> {
    const RATE: u64 = 2_500_000_000;
    const END: u64 = 1_700_000_000;
    let through = json!({"ticks": (1 << 48) + 10 * RATE, "nanoseconds": END * 1_000_000_000});
    let clock = json!({"started": (END - 20) * 1_000_000_000, "through": through, "nanoseconds_per_tick": 0.4});
    let metadata = format!(
        "/* CTF 1.8 */ tracer_name = \"dpdk\"; freq = {RATE}; offset_s = {}; offset = 12345; string_bounded_t name[32];",
        END - 10 - (1 << 48) / RATE
    );
    let stream = |ticks: u64| bytes_of(&[CTF_MAGIC.into(), 0, 0, 0, 0, 0, 0, ticks]);
    vec![joined(&[clock.to_string().into(), metadata.into(), stream((1 << 48) - 5 * RATE), stream(5 * RATE)])]
}
