//! The VPP plug-in's logic, under the mock of VPP's main loop in `graph.c`. The expected counts are those of its loops.

use pmuscope_lab::require;
use serde_json::{Value, json};

use crate::support::*;

const MAIN: &str = "vpp_main";

fn run<const N: usize>(steps: &[&str]) -> Option<[Value; N]> {
    let host = Host::new()?;
    let printed = succeed(host.command(host.prefix.join("tests/graph")).args(steps));
    Some(Vec::from_iter(printed.lines().map(|line| serde_json::from_str(line).expect(line))).try_into().unwrap())
}

fn counts(snapshot: &Value, node: &str) -> [u64; 3] {
    calls_packets_and_idle(row(snapshot, MAIN, node))
}

#[test]
fn each_node_has_its_calls_packets_and_idle_polls_however_it_is_sampled() {
    for options in ["-e ticks", "-e ticks --sample 20", "-e ticks --budget 1 --histogram"] {
        let Some([snapshot]) = run(&[options, "forward", "barrier", "take-over 1", "show"]) else { return };
        assert_eq!(snapshot["app"], "vpp");
        assert_eq!(counts(&snapshot, "pg-input"), [250, 50_000, 500], "{options}");
        assert_eq!(counts(&snapshot, "ip4-lookup"), [251, 50_007, 0], "{options}");
        assert_eq!(counts(&snapshot, "pg0-tx"), [250, 37_500, 0], "{options}");
        assert_eq!(counts(&snapshot, "barrier"), [0, 0, 1], "{options}");
        // Packets enter by an input node, or from another thread.
        assert_eq!(counts(&snapshot, "main-loop")[..2], [251, 50_007], "{options}");
        let thread = snapshot["rows"].as_array().unwrap().last().unwrap();
        assert_eq!(thread["bursts"]["entry"][0]["packets"], 50_007, "{options}");
    }
}

#[test]
fn a_nodes_instructions_have_none_of_the_hooks_in_them() {
    require!(lab);
    let [snapshot] = run(&["-e instructions", "forward", "show"]).unwrap();
    for (node, instructions) in [("ip4-lookup", 2000.0), ("pg0-tx", 200.0)] {
        let found = row(&snapshot, MAIN, node)["events"]["instructions"]["value"].as_f64().unwrap() / 250.0;
        assert!((found - instructions).abs() <= 10.0, "{node} has {found}");
    }
}

#[test]
fn the_callbacks_are_in_only_while_the_session_counts() {
    let steps = ["-", "forward", "show", "--sample 0", "-e ticks", "forward", "stop", "forward", "show"];
    let Some([off, refused, started, stopped, last]) = run(&steps) else { return };
    assert_eq!((&off["counting"], rows(&off, MAIN).len()), (&false.into(), 0));
    assert_eq!(refused, json!({"is_refused": 1, "has_callbacks": 0}));
    assert_eq!(started, json!({"is_refused": 0, "has_callbacks": 1}));
    assert_eq!(stopped, json!({"is_refused": 0, "has_callbacks": 0}));
    assert_eq!(counts(&last, "ip4-lookup"), [250, 50_000, 0]);
}

#[test]
fn a_bad_section_leaves_a_session_that_can_be_started() {
    let Some([_, snapshot]) = run(&["--sampel 4", "-e ticks", "forward", "show"]) else { return };
    assert_mentions(&snapshot["notes"], &["section of startup.conf is ignored", "--sampel"]);
    assert_eq!(counts(&snapshot, "ip4-lookup")[0], 250);
}

#[test]
fn nodes_follow_their_names_even_into_one_anothers() {
    let long = format!("rename 1 {}", "x".repeat(100));
    let steps = ["-e ticks", "forward", "rename 2 pg1-tx", "rename 3 pg0-tx", &long, "show"];
    // The new node has the name of one whose change has not been seen yet.
    let later = ["rename 2 gone", "rename 4 pg1-tx", "take-over 4", "show"];
    let Some([swapped, last]) = run(&[&steps[..], &later].concat()) else { return };
    assert_eq!([counts(&swapped, "pg1-tx")[1], counts(&swapped, "pg0-tx")[1]], [37_500, 12_500]);
    assert_eq!(counts(&swapped, &format!("{}#1", "x".repeat(53)))[1], 50_000);
    assert_eq!([counts(&last, "gone")[1], counts(&last, "pg1-tx")[1]], [37_507, 7]);
}

#[test]
fn nodes_past_the_limit_share_a_row_and_say_so() {
    let Some([snapshot]) = run(&["-e ticks", "take-over 1090", "show"]) else { return };
    let all = rows(&snapshot, MAIN).into_iter().filter(|row| row["node"] != "main-loop");
    assert_eq!(all.map(|row| row["calls"].as_u64().unwrap()).sum::<u64>(), 1090);
    assert_eq!(counts(&snapshot, "nodes past the limit")[0], 1090 - (1024 - 3));
    assert_mentions(&snapshot["notes"], &["the limit of 1,024"]);
}

#[test]
fn packets_that_come_back_from_crypto_do_not_enter_again_and_a_section_may_have_quotes() {
    let Some([snapshot]) = run(&["-e ticks --label 'site=far edge'", "returning 0", "forward", "show"]) else { return };
    assert_eq!([counts(&snapshot, "pg-input")[1], counts(&snapshot, "main-loop")[1]], [50_000, 0]);
    assert_eq!(snapshot["labels"]["site"], "far edge");
}
