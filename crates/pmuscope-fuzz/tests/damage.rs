//! Each fuzz target, on its seeds and on the same few mutations of them in every run.

use pmuscope_fuzz::TARGETS;
use pmuscope_lab::needs::seeded;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, TestRunner};

/// Where, how many bytes go, and which come.
type Edit = (Index, usize, Vec<u8>);

#[test]
fn every_parser_takes_its_seeds_and_survives_their_damage() {
    for target in &TARGETS {
        let seeds = (target.seeds)();
        seeds.iter().for_each(|seed| assert!((target.run)(seed), "{}: {}", target.name, String::from_utf8_lossy(seed)));
        let insertion = prop_oneof![
            select(vec!["", "0", "99999999999999999999", "-", "\x1b", "é", "\n", "(", "/"]).prop_map(Vec::from),
            any::<u8>().prop_map(|byte| vec![byte])
        ];
        let edits = prop::collection::vec((any::<Index>(), 0..3_usize, insertion), 1..4);
        let refusals = std::cell::Cell::new(0);
        let run = |(mut bytes, edits): (Vec<u8>, Vec<Edit>)| {
            for (at, removed, inserted) in edits {
                let at = at.index(bytes.len() + 1);
                bytes.splice(at..(at + removed).min(bytes.len()), inserted);
            }
            refusals.set(refusals.get() + u32::from(!(target.run)(&bytes)));
            Ok(())
        };
        let outcome = TestRunner::new(Config { cases: 256, ..seeded() }).run(&(select(seeds), edits), run);
        assert!(outcome.is_ok(), "{}: {outcome:?}", target.name);
        assert!((1..256).contains(&refusals.get()), "{} refused {} of 256", target.name, refusals.get());
    }
}
