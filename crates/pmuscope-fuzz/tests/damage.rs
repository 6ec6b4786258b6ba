//! Each fuzz target, on its seeds and on the same few mutations of them in every run.

use std::cell::Cell;

use pmuscope_fuzz::{FuzzTarget, TARGETS};
use pmuscope_lab::needs::seeded;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestRunner};

const CASES: u32 = 256;
/// A target that accepts fewer of the cases tests little but its first check.
const LEAST_ACCEPTED: u32 = 4;

/// The targets whose first seed is short enough to be tried with each of its numbers at the largest.
const WITH_FEW_NUMBERS: [&str; 3] = ["hosts", "dpdk-traces", "pasted"];

/// Where, how many bytes go, and which come.
type Edit = (Index, usize, Vec<u8>);

/// Returns how many of the damaged inputs were accepted.
fn damage(target: &FuzzTarget) -> u32 {
    let seeds = (target.seeds)();
    for (number, seed) in seeds.iter().enumerate() {
        assert!(
            (target.run)(seed),
            "{} refuses its seed {number}: {:.2000}",
            target.name,
            String::from_utf8_lossy(seed)
        );
    }
    if WITH_FEW_NUMBERS.contains(&target.name) {
        try_largest_numbers(target, &seeds[0]);
    }
    let insertion = prop_oneof![
        select(vec!["", "0", "99999999999999999999", "-", "\x1b", "é", "\n", "(", "/"]).prop_map(Vec::from),
        any::<u8>().prop_map(|byte| vec![byte])
    ];
    let edits = prop::collection::vec((any::<Index>(), 0..3_usize, insertion), 1..4);
    let accepted = Cell::new(0);
    let run = |(mut bytes, edits, keeps_offsets): (Vec<u8>, Vec<Edit>, bool)| {
        for (at, removed, inserted) in edits {
            // A binary format is lost once its offsets have moved.
            let removed = if keeps_offsets { inserted.len() } else { removed };
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..(at + removed).min(bytes.len()), inserted);
        }
        accepted.set(accepted.get() + u32::from((target.run)(&bytes)));
        Ok(())
    };
    let outcome = TestRunner::new(Config { cases: CASES, ..seeded() }).run(&(select(seeds), edits, any::<bool>()), run);
    assert!(outcome.is_ok(), "{}: {outcome:?}", target.name);
    accepted.get()
}

fn try_largest_numbers(target: &FuzzTarget, seed: &[u8]) {
    let (parts, largest) =
        (Vec::from_iter(seed.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())), u64::MAX.to_string());
    for at in (0..parts.len()).filter(|at| parts[*at][0].is_ascii_digit()) {
        let mut parts = parts.clone();
        parts[at] = largest.as_bytes();
        (target.run)(&parts.concat());
    }
}

/// This is the file's only test, as some targets redirect the process's output.
#[test]
fn every_parser_takes_its_seeds_and_survives_their_damage() {
    for target in &TARGETS {
        let accepted = damage(target);
        println!("{} accepted {accepted} of {CASES}", target.name);
        assert!((LEAST_ACCEPTED..CASES).contains(&accepted));
    }
}
