//! `--histogram`.

use pmuscope_lab::oracle::Oracle;
use pmuscope_lab::require;
use pmuscope_lab::workload::{FreshPages, spin};
use serde_json::json;

use crate::support::*;

#[test]
fn the_tail_shows_and_idle_polls_stay_out_of_it() {
    require!(perf_events);
    let session = open("-e page-faults --histogram");
    let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
    let mut pages = FreshPages::new(4000);
    for faults in [[2; 985].as_slice(), &[41; 14], &[333]].concat() {
        probe.begin();
        pages.touch(faults);
        probe.lap(node, 1);
    }
    pages.touch(1000);
    probe.idle(node);
    let snapshot = session.close().unwrap();
    let buckets = [[2, 985], [40, 14], [320, 1]];
    let expected = json!({"event": "page-faults", "calls": 1000, "p50": 2, "p99": 41, "max": 333, "buckets": buckets});
    assert_eq!(json(&snapshot)["rows"][0]["histogram"], expected);
    assert_mentions(snapshot, &["page-faults/call p50  p99  max", "~2  ~41  333"]);
}

#[test]
fn its_own_cost_is_taken_out_of_the_histogram_and_of_the_totals() {
    require!(lab);
    for options in ["-e instructions --histogram", "-e instructions --histogram --budget 100"] {
        let session = open(options);
        let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
        for _ in 0..1000 {
            probe.begin();
            spin(5000);
            probe.lap(node, 1);
        }
        let snapshot = session.close().unwrap();
        assert_near(exact(row(&snapshot, "w", "n"), "instructions"), 10_000_000, 1000 * PER_CALL);
        let rows = &json(&snapshot)["rows"];
        assert_near(rows[0]["histogram"]["max"].as_u64().unwrap(), 10_000, PER_CALL + PER_SWITCH);
        assert_near(rows[1]["histogram"]["p50"].as_u64().unwrap(), 0, PER_CALL);
    }
}

#[test]
fn it_is_of_the_clock_where_that_is_counted_and_counts_each_sample_for_the_calls_that_it_stands_for() {
    let session = open("--histogram --sample 4");
    let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
    for _ in 0..1000 {
        probe.begin();
        probe.lap(node, 1);
    }
    let row = &json(&session.close().unwrap())["rows"][0];
    assert_eq!(
        [&row["histogram"]["event"], &row["histogram"]["calls"]],
        [&json!("ticks"), &json!(4 * row["groups"][0]["calls"].as_u64().unwrap())]
    );
    assert!(json(&ten_laps("--histogram --no-histogram"))["rows"][0].get("histogram").is_none());
}

#[test]
fn the_clocks_goes_on_while_the_counters_are_off_the_pmu() {
    require!(lab);
    let session = open("--histogram");
    let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
    let _rivals = Oracle::rivals(0, 6);
    for _ in 0..100 {
        probe.begin();
        spin(8000);
        probe.lap(node, 1);
    }
    let row = &json(&session.close().unwrap())["rows"][0];
    assert_eq!([&row["events"]["instructions"]["status"], &row["histogram"]["calls"]], [&json!("absent"), &json!(100)]);
    // The clock has 16 ns to the tick.
    assert_near(row["histogram"]["p50"].as_u64().unwrap(), 1000, 63);
}
