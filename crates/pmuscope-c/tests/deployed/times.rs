//! Our time per packet against an application's own.

use std::time::Duration;

use pmuscope_lab::needs::say;
use serde_json::Value;

use crate::support::{Host, packets, rows, succeed};

/// An application's figure includes what our probes cost, and ours does not, so measuring every burst sets them apart.
/// When few bursts are measured, the probes run cold and our figure leans high. The test is made between the two.
const COMPARED: &str = "--sample 16";
const ONLY_PRINTED: [&str; 2] = ["--sample 1", "--budget 1"];
const SPAN: Duration = Duration::from_secs(2);
const SPANS: usize = 5;

/// The ticks per packet in a thread's nodes. Both applications count the empty polls of a busy loop and the time for which
/// the thread is switched out, so this does too.
fn ticks_per_packet(snapshot: &Value, thread: &str) -> f64 {
    let mut ticks = 0.0;
    for row in snapshot["rows"].as_array().unwrap().iter().filter(|row| row["thread"] == thread) {
        if row["level"] == "thread" {
            ticks += row["off_cpu"]["value"].as_f64().unwrap();
        } else if row["level"] == "node" {
            // A node that is called too seldom to have been sampled has no ticks.
            for calls in [row, &row["idle"]] {
                ticks += calls["events"]["ticks"]["value"].as_f64().unwrap_or(0.0);
            }
        }
    }
    ticks / packets(snapshot, thread, "rx.") as f64
}

/// The ticks per packet that have been subtracted from a thread's nodes, as the cost of their laps.
fn subtracted_per_packet(snapshot: &Value, thread: &str) -> f64 {
    let mut ticks = 0.0;
    for calls in rows(snapshot, thread).into_iter().flat_map(|row| [row, &row["idle"]]) {
        for group in calls["groups"].as_array().unwrap() {
            ticks += group["calls"].as_f64().unwrap() * group["cost_per_call"]["ticks"].as_f64().unwrap_or(0.0);
        }
    }
    ticks / packets(snapshot, thread, "rx.") as f64
}

/// Expects our figure for lcore 1 to be within 5% of `theirs` in the median of several spans, and prints them all.
/// `clear` starts the application's own statistics again.
#[track_caller]
pub(crate) fn assert_agree(host: &Host, name: &str, pid: u32, clear: impl Fn(), theirs: impl Fn() -> f64) {
    let difference_with = |options: &str| {
        succeed(&mut host.pmuscope(&format!("start {pid} {options}")));
        // The worker calibrates its probe after a start, and that is in neither figure once both are reset.
        std::thread::sleep(SPAN / 10);
        succeed(&mut host.pmuscope(&format!("reset {pid}")));
        clear();
        std::thread::sleep(SPAN);
        let (snapshot, theirs) = (host.show(pid), theirs());
        let ours = ticks_per_packet(&snapshot, "lcore-1");
        let [percent, with_laps] =
            [ours, ours + subtracted_per_packet(&snapshot, "lcore-1")].map(|ours| 100.0 * (ours / theirs - 1.0));
        say(&format!(
            "{name}, {options}: {ours:.1} ticks a packet, against its own {theirs:.1} ({percent:+.1}%, or {with_laps:+.1}% with our laps)"
        ));
        percent
    };
    let mut differences = [COMPARED; SPANS].map(difference_with);
    for options in ONLY_PRINTED {
        difference_with(options);
    }
    differences.sort_by(f64::total_cmp);
    let median = differences[SPANS / 2];
    assert!(median.abs() <= 5.0, "the median difference is {median:+.1}%; is something else using the CPUs?");
}
