//! A profile on a PMU's own overflow. `tests/profile` has the rest, on this machine.

use pmuscope_lab::require;
use serde_json::Value;

use crate::support::profiled::{Profiled, assert_known_shares, functions};
use crate::support::{Host, assert_mentions, row, succeed};

#[test]
fn the_default_event_is_cycles_where_they_count_and_each_sample_is_its_nodes() {
    require!(lab);
    let host = Host::new().unwrap();
    // QEMU raises an overflow on time only on its cycle counter, so the session leaves that free.
    let program = Profiled::start(&host, "laps", "-e instructions");
    let take_profile = || {
        let json = succeed(&mut host.pmuscope(&format!("profile {} --seconds 0.2 -F 30011 --json", program.pid())));
        let snapshot: Value = serde_json::from_str(&json).unwrap();
        let profiling = &snapshot["profiling"];
        assert!(profiling["event"] == "cycles" && profiling["samples"].as_u64() > Some(1000), "{snapshot}");
        // Under emulation a cycle is an instruction, and the samples' periods add up to what the node has counted.
        let route = row(&snapshot, "worker", "route");
        let sampled: f64 = functions(&route["profile"]).iter().map(|own| own["count"].as_f64().unwrap()).sum();
        let ratio = sampled / route["events"]["instructions"]["value"].as_f64().unwrap();
        assert!((0.85..1.1).contains(&ratio), "{ratio} of {route}");
        snapshot
    };
    assert_known_shares(take_profile, 2000.0);
}

/// The lab's PMU has six counters, and one for cycles.
#[test]
fn a_session_that_takes_every_counter_is_sampled_on_the_clock_and_a_named_event_says_why_it_has_no_samples() {
    require!(lab);
    let host = Host::new().unwrap();
    let events = "-e cycles,instructions,r08,r11,r23,r24,r3c";
    let program = Profiled::start(&host, "laps", events);
    let brief =
        |options: &str| succeed(&mut host.pmuscope(&format!("profile {} --seconds 0.03 {options}", program.pid())));
    assert_mentions(brief(""), &["samples of cpu-clock", "shared"]);
    assert_mentions(brief("-e cycles"), &["0 samples of cycles", "`cycles` had no counter for 100.0%"]);
}
