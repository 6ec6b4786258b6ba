//! Our time per packet against an application's own.

use std::time::Duration;

use pmuscope_lab::needs::say;
use serde_json::Value;

use crate::support::{Host, packets, succeed};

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

/// The ticks per packet that a thread's probe has taken, and that are in none of its nodes.
fn probe_ticks_per_packet(snapshot: &Value, thread: &str) -> f64 {
    let is_its_own = |row: &&Value| row["thread"] == thread && row["level"] == "thread";
    let row = snapshot["rows"].as_array().unwrap().iter().find(is_its_own).unwrap();
    row["bursts"]["probe_ticks"].as_f64().unwrap() / packets(snapshot, thread, "rx.") as f64
}

/// Expects our figure for lcore 1 to be within 5% of `theirs`, in the median of several spans. `clear` starts the
/// application's own statistics again.
///
/// While we count, the application's figure includes our probes, which ours leaves out. So ours is held against its
/// figure for the span before, in which counting was stopped. The figures for the same span are printed beside that.
#[track_caller]
pub(crate) fn assert_agree(host: &Host, name: &str, pid: u32, clear: impl Fn(), theirs: impl Fn() -> f64) {
    let steer = |command: &str| _ = succeed(&mut host.pmuscope(command));
    let span = || {
        clear();
        std::thread::sleep(SPAN);
    };
    let difference_with = |options: &str| {
        steer(&format!("stop {pid}"));
        span();
        let alone = theirs();
        steer(&format!("start {pid} {options}"));
        // The worker calibrates its probe after a start, and that is in neither figure once both are reset.
        std::thread::sleep(SPAN / 10);
        steer(&format!("reset {pid}"));
        span();
        let (snapshot, counted) = (host.show(pid), theirs());
        let ours = ticks_per_packet(&snapshot, "lcore-1");
        let with_probes = ours + probe_ticks_per_packet(&snapshot, "lcore-1");
        say(&format!(
            "{name}, {options}: {ours:.1} ticks a packet, against its own {alone:.1}; with our probes, {with_probes:.1} and {counted:.1}"
        ));
        100.0 * (ours / alone - 1.0)
    };
    let medians = ["--sample 1", "--sample 16"].map(|options| {
        let mut differences = [options; SPANS].map(difference_with);
        differences.sort_by(f64::total_cmp);
        differences[SPANS / 2]
    });
    // When few bursts are measured, the probes run cold and our figure leans high.
    difference_with("--budget 1");
    say(&format!("{name}: the median differences are {medians:+.1?}%"));
    assert!(medians.iter().all(|median| median.abs() <= 5.0), "is something else using the CPUs?");
}
