//! A group that misses part of the work gives an estimate or nothing, never a wrong exact value.

use pmuscope::{Counters, Node, Probe};
use pmuscope_lab::oracle::{Oracle, event_descriptors, set_enabled};
use pmuscope_lab::require;
use pmuscope_lab::workload::spin;

use crate::support::*;

fn bursts(probe: &mut Probe, node: Node, bursts: u64, rounds: u64) {
    for _ in 0..bursts {
        probe.begin();
        spin(rounds);
        probe.lap(node, 1);
    }
}

#[test]
fn eviction_turns_exact_into_estimated_or_absent_and_leaves_the_clock_exact() {
    require!(lab);
    for options in ["-e ticks,instructions", "-e ticks,instructions,page-faults"] {
        let session = open(options);
        let [before, both, after] = ["before", "both", "after"].map(|name| session.node(name).unwrap());
        let mut probe = session.probe("w").unwrap();
        bursts(&mut probe, before, 100, 500);
        // Long, so that a timer interrupt, which takes 25 µs of the clock, is a small part of it.
        bursts(&mut probe, both, 100, 10_000);
        let _rivals = Oracle::rivals(0, 6);
        bursts(&mut probe, both, 300, 30_000);
        bursts(&mut probe, after, 100, 50_000);

        let snapshot = session.close().unwrap();
        assert_near(exact(row(&snapshot, "w", "before"), "instructions"), 100_000, PER_CALL * 100);
        let (estimate, coverage) = estimated(row(&snapshot, "w", "both"), "instructions");
        assert_near(estimate, 8_000_000, PER_CALL * 400);
        assert_eq!(coverage, 0.25);
        assert_mentions(absent(row(&snapshot, "w", "after"), "instructions"), &["off the PMU", "evicted"]);
        assert_mentions(notes(&snapshot), &["off the PMU"]);
        // The missed calls were three times as long, and the coverage in time gives that away.
        let in_time = json(&snapshot)["rows"][1]["events"]["instructions"]["time_coverage"].as_f64().unwrap();
        assert!((0.08..0.12).contains(&in_time), "{in_time}");
        // The clock has 16 ns to the tick, and timer interrupts take some too.
        assert_near(exact(row(&snapshot, "w", "after"), "ticks"), 10_000_000 / 16, 30_000);
    }
}

#[test]
fn a_group_that_is_disabled_and_enabled_again_misses_only_those_laps() {
    require!(lab);
    let session = open("-e instructions");
    let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
    let leader = event_descriptors()[0];
    for enabled in [true, false, true, false] {
        set_enabled(leader, enabled);
        bursts(&mut probe, node, 100, 500);
    }
    let snapshot = session.close().unwrap();
    let (estimate, coverage) = estimated(row(&snapshot, "w", "n"), "instructions");
    assert_near(estimate, 400_000, PER_CALL * 400);
    assert_eq!(coverage, 0.5);
}

#[test]
fn evicted_counters_give_none_and_say_why() {
    require!(lab);
    for events in [["instructions", "cycles"], ["instructions", "page-faults"]] {
        let mut counters = Counters::open(&events).unwrap();
        assert!(counters.read(0).is_some());
        let _rivals = Oracle::rivals(0, 6);
        assert_eq!((counters.read(0), counters.read(1)), (None, None));
        assert_eq!(counters.read_all(), None);
        assert!(!counters.status().is_counting());
        assert_mentions(counters.status(), &["off the PMU", "fix:"]);
    }
}

#[test]
fn a_call_around_scopes_keeps_its_ticks_off_the_pmu() {
    require!(lab);
    // The second is read with read(2), whose calibrated cost of about 4,000 instructions is now and then off by 200.
    for (options, slack) in [("-e ticks,instructions", 50_000), ("-e ticks,instructions,page-faults", 100_000)] {
        let session = open(options);
        let [outer, inner] = ["outer", "inner"].map(|name| session.node(name).unwrap());
        let mut probe = session.probe("w").unwrap();
        let _rivals = Oracle::rivals(0, 6);
        for _ in 0..1000 {
            probe.begin();
            let mut scope = probe.scope(outer, 1);
            for _ in 0..4 {
                spin(1000);
                drop((scope.scope(inner, 1), spin(1000)));
            }
        }
        let snapshot = session.close().unwrap();
        // The clock has 16 ns to the tick, and timer interrupts take some too.
        for node in ["outer", "inner"] {
            assert_near(exact(row(&snapshot, "w", node), "ticks"), 8_000_000 / 16, slack);
        }
    }
}

#[test]
fn a_budget_holds_for_a_worker_that_was_steered_while_it_was_off_the_pmu() {
    require!(lab);
    let session = open("-e ticks,instructions");
    let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
    client(&session).order("/pmu/start,--budget 5");
    let _rivals = Oracle::rivals(0, 6);
    bursts(&mut probe, node, 1000, 2000);
    assert!(json(&session.close().unwrap())["threads"][0]["sample"].as_u64() > Some(1));
}
