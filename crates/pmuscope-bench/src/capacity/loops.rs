//! Loops of our own, whose packets arrive by the clock in a ring that drops what it has no room for.

use std::hint::black_box;
use std::time::Instant;

use pmuscope::Session;
use pmuscope_lab::kernel::{on_thread, pin};

use super::ratios::{Offered, SAMPLINGS, print_line, traffic};

const RING: u64 = 1024;
const BURST: u64 = 32;
/// This is far more than any cache holds.
const TABLE_WORDS: usize = 64 << 20;

/// What a loop does with a burst.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    /// The rounds of a hash for each burst, and for each packet.
    pub(super) per_burst: u32,
    pub(super) per_packet: u32,
    /// A table in which each packet is looked up.
    pub(super) table: &'a [u64],
}

pub(super) fn print(cpu: usize) -> Vec<String> {
    let table = Vec::from_iter(0..TABLE_WORDS as u64);
    let loops = [
        ("bound by compute", Work { per_burst: 0, per_packet: 40, table: &[] }),
        ("bound by cache misses", Work { per_burst: 0, per_packet: 0, table: &table }),
        ("a high cost for each burst", Work { per_burst: 1000, per_packet: 10, table: &[] }),
    ];
    let mut misses = Vec::new();
    for (name, work) in loops {
        for sampling in SAMPLINGS {
            misses.extend(on_thread(|| {
                pin(cpu);
                print_line(&format!("{name}, {sampling}"), |rate| offer(work, sampling, rate))
            }));
        }
    }
    misses
}

/// Runs a loop in a session of its own, at a rate or with a ring that is always full.
pub(super) fn offer(work: Work<'_>, options: &str, rate: Option<f64>) -> Offered {
    let session = Session::open(options.parse().expect("valid options")).expect("a session");
    let [rx, process, tx] = ["rx", "process", "tx"].map(|name| session.node(name).expect("a node"));
    let mut probe = session.probe("worker").expect("a probe");
    let ((rate, length), start, mut keys) = (traffic(rate), Instant::now(), [0; BURST as usize]);
    let (mut gone, mut taken, mut seconds, mut key) = (0_u64, 0, 0.0, hash(start.elapsed().as_nanos() as u64 + 1, 1));
    while seconds < length {
        probe.begin();
        seconds = start.elapsed().as_secs_f64();
        let waiting = (seconds * rate) as u64 - gone;
        let count = waiting.min(BURST);
        if count == 0 {
            probe.idle(rx);
            continue;
        }
        gone += count + waiting.saturating_sub(RING);
        taken += count;
        let keys = &mut keys[..count as usize];
        for own in keys.iter_mut() {
            key = hash(key, 1);
            *own = key;
        }
        probe.lap(rx, count as u32);
        work.process(keys);
        probe.lap(process, count as u32);
        black_box(hash(keys[0], work.per_burst));
        probe.lap(tx, count as u32);
    }
    let snapshot = serde_json::from_str(&session.snapshot().to_json()).expect("JSON");
    Offered { packets_per_second: taken as f64 / seconds, snapshot }
}

impl Work<'_> {
    fn process(self, keys: &mut [u64]) {
        // Each packet waits for the one before, or the core would overlap them.
        let mut last = 0;
        for key in keys.iter_mut() {
            last = hash(*key ^ last, self.per_packet);
            *key = last;
        }
        // These are bulk lookups of two levels, in which the misses of a burst overlap.
        for _ in 0..if self.table.is_empty() { 0 } else { 2 } {
            for key in keys.iter_mut() {
                *key = hash(*key ^ self.table[(*key >> 32) as usize % TABLE_WORDS], 1);
            }
        }
        black_box(keys);
    }
}

fn hash(mut key: u64, rounds: u32) -> u64 {
    for _ in 0..rounds {
        key = (key ^ key >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    key
}
