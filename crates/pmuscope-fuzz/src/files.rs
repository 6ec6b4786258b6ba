//! What pmuscope itself has written, and something else may have damaged.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_analysis::{interval, node_sums};
use pmuscope_output::{Destination, OutputKind};
use pmuscope_segment::read_segment;
use pmuscope_snapshot::Snapshot;
use pmuscope_stored::compressed;

use crate::harness::{accepted, assert_printable, lines, sample, scratch};

/// A segment is large and mostly zeros, so the input is edits to one: a word that is in use, and its new value.
pub(crate) fn segment(bytes: &[u8]) -> bool {
    thread_local!(static WORDS: (Vec<AtomicU64>, Vec<usize>) = {
        let bytes = sample("pmuscope-analysis/tests/samples/segment-6.bin");
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
        let is_in_use = |at: &usize| words[at.saturating_sub(1)..=*at].iter().any(|word| *word != 0);
        (words.iter().copied().map(AtomicU64::new).collect(), (0..words.len()).filter(is_in_use).collect())
    });
    WORDS.with(|(words, in_use)| {
        let mut before = Vec::new();
        for [low, high, value @ ..] in bytes.as_chunks::<10>().0 {
            let word = &words[in_use[usize::from(u16::from_le_bytes([*low, *high])) % in_use.len()]];
            before.push((word, word.fetch_xor(u64::from_le_bytes(*value), Relaxed)));
        }
        let snapshot = accepted(read_segment(words));
        for (word, value) in before.into_iter().rev() {
            word.store(value, Relaxed);
        }
        snapshot.inspect(use_snapshot).is_some()
    })
}

pub(crate) fn segment_seeds() -> Vec<Vec<u8>> {
    vec![(0..20).flat_map(|word| [word * 11, word % 2, 0, 0, 0, 0, 0, 0, 0, 0]).collect()]
}

pub(crate) fn snapshot(bytes: &[u8]) -> bool {
    accepted(Snapshot::from_json(&String::from_utf8_lossy(bytes))).inspect(use_snapshot).is_some()
}

pub(crate) fn snapshot_seeds() -> Vec<Vec<u8>> {
    let compact = |kind| {
        let text = sample(&format!("pmuscope-analysis/tests/samples/snapshot-1{kind}.json"));
        serde_json::from_slice::<serde_json::Value>(&text).expect("JSON").to_string().into()
    };
    ["", "-threads", "-stat", "-off-cpu", "-capacity", "-profile", "-xdp"].map(compact).to_vec()
}

fn use_snapshot(snapshot: &Snapshot) {
    assert_printable(snapshot);
    thread_local!(static WHOLE: Snapshot = Snapshot::from_json(&String::from_utf8_lossy(&snapshot_seeds()[1])).expect("a sample"));
    WHOLE.with(|whole| {
        for (earlier, later) in [(snapshot, snapshot), (whole, snapshot), (snapshot, whole)] {
            assert_printable(interval(earlier, later));
        }
    });
    assert_printable(snapshot.to_json());
    assert!(node_sums(snapshot).len() <= snapshot.rows.len());
}

/// A file that lies where an output is to be written, and is replaced only if it is an earlier one of that kind.
pub(crate) fn earlier_output(bytes: &[u8]) -> bool {
    use OutputKind::*;
    let path = scratch("earlier", bytes);
    let of_sessions = [Snapshot, Recording, Profile, Folded, Pprof, Perfetto, TraceMetadata, TraceStream];
    let others = [Stat, ReceivePath, Qualification, Page, ManPage, Completions];
    let is_replaced = |kind: &OutputKind| {
        let mut destination = Destination::new(&path, *kind);
        destination.decoder = compressed::decode;
        accepted(destination.check()).is_some()
    };
    of_sessions.into_iter().chain(others).filter(is_replaced).count() > 0
}

pub(crate) fn earlier_output_seeds() -> Vec<Vec<u8>> {
    let mut seeds = lines(
        r#"{"schema":1,"app":"a","pid":1,"session":"0","profiling":{}}
        {"schema":1,"app":"xdp","pid":0,"rows":[]}
        sleep: events for 0.172 s, in user mode
        75,,page-faults,173278879,100.00
        rx;parse;main 12
        <!DOCTYPE html><title>pmuscope: a</title>
        .TH pmuscope 1"#,
    );
    seeds.push(zstd::encode_all(&seeds[0][..], 1).expect("compressing"));
    seeds.push(b"\x0a\x08\xe2\x03\x05\x08\x01\x12\x01w".into());
    seeds
}
