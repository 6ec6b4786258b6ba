//! Whose each sample is.

use pmuscope_lab::require;
use serde_json::Value;

use crate::support::profiled::*;
use crate::support::*;
use crate::{as_nobody, host, kernel_is_closed_to_users, nobodys_program, nobodys_scratch};

/// With so many samples, three points are more than four standard deviations.
const SAMPLES: f64 = 4000.0;

#[test]
fn each_share_is_within_three_points_and_no_sample_is_in_another_node() {
    let Some((host, _turn)) = host() else { return };
    for (kind, options) in [("laps", ""), ("laps", "--sample 64"), ("scopes", ""), ("scopes", "--budget 0.01")] {
        let program = Profiled::start(&host, kind, options);
        assert_known_shares(|| profile(&host, &program.pid().to_string()), SAMPLES);
    }
}

#[test]
fn no_sample_is_in_another_node_while_the_worker_traces_or_keeps_histograms() {
    let Some((host, _turn)) = host() else { return };
    for (kind, options) in [("laps", "--trace .* --histogram"), ("scopes", "--trace .* --sample 3")] {
        let program = Profiled::start(&host, kind, &format!("{options} --trace-dir traces"));
        let snapshot = profile(&host, &program.pid().to_string());
        for (node, own, other) in [("parse", "parse_only", "route_only"), ("route", "route_only", "parse_only")] {
            let profile = of_node(&snapshot, node).to_string();
            assert!(profile.contains(own) && !profile.contains(other) && !profile.contains("poll_only"), "{profile}");
        }
    }
}

#[test]
fn the_costs_per_packet_add_up_to_the_nodes_own_and_the_epoch_goes_on() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "laps", "-e ticks");
    let epoch = host.show(program.pid())["epoch"].clone();
    let snapshot = profile(&host, &format!("{} -e cpu-clock", program.pid()));
    let route = row(&snapshot, "worker", "route");
    let sampled: f64 = functions(&route["profile"]).iter().map(|own| own["per_packet"].as_f64().unwrap()).sum();
    let ticks = route["events"]["ticks"]["value"].as_f64().unwrap() / route["packets"].as_f64().unwrap();
    let counted = 1e9 * ticks / snapshot["host"]["ticks_per_second"].as_f64().unwrap();
    assert!((sampled / counted - 1.0).abs() < 0.25, "{sampled} ns a packet from the samples, and {counted} counted");
    assert!(snapshot["profiling"]["overhead_percent"].as_f64() > Some(0.0), "{}", snapshot["profiling"]);
    assert_eq!(host.show(program.pid())["epoch"], epoch);
}

#[test]
fn another_event_names_the_function_in_which_it_happens() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::by(host.command(host.prefix.join("tests/profiled")).args(["laps", ""]).env("FAULTS", "1"));
    let snapshot = profile(&host, &format!("{} -e page-faults", program.pid()));
    let fault = function(of_node(&snapshot, "route"), "fault");
    // Each burst of 32 packets touches 8 pages.
    assert!(fault["share"].as_f64() > Some(0.99), "{fault}");
    assert!((fault["per_packet"].as_f64().unwrap() - 0.25).abs() < 0.05, "{fault}");
    assert!(of_node(&snapshot, "parse").is_null(), "{snapshot}");
}

#[test]
fn a_process_with_no_session_has_the_functions_of_each_thread() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "alone", "");
    let snapshot = profile(&host, &format!("-p {}", program.pid()));
    let [thread] = &snapshot["rows"].as_array().unwrap()[..] else { panic!("{snapshot}") };
    assert_eq!(thread["tid"], program.pid());
    // Two busy bursts and an idle one have 20 parts in all.
    for (name, parts) in [("shared", 8.0), ("parse_only", 6.0), ("poll_only", 4.0), ("route_only", 2.0)] {
        let share = function(&thread["profile"], name)["share"].as_f64().unwrap();
        assert!((share - parts / 20.0).abs() < 0.08, "{name} has {share}");
    }
}

#[test]
fn the_kernel_has_its_functions_where_it_may_be_sampled_and_one_row_where_it_may_not() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    if !kernel_is_closed_to_users() {
        return;
    }
    let start = |command: &mut std::process::Command| Profiled::by(command.args(["laps", ""]).env("CALLS", "1"));
    let in_kernel = |snapshot: &Value, node: &str| -> f64 {
        let own = functions(of_node(snapshot, node)).iter().filter(|function| function["object"] == "[kernel]");
        own.map(|function| function["share"].as_f64().unwrap()).sum()
    };
    let dir = nobodys_scratch(&host);
    let program = start(&mut nobodys_program(&host, dir.path()));
    let args = ["profile", &program.pid().to_string(), "--seconds", "1", "--json"];
    let json = succeed(as_nobody(&host, host.prefix.join("bin/pmuscope")).args(args));
    let by_root = profile(&host, &program.pid().to_string());
    for (estimated, why) in
        [(serde_json::from_str(&json).unwrap(), "CAP_PERFMON"), (by_root, "could read its addresses")]
    {
        assert_eq!(function(of_node(&estimated, "route"), "[kernel, not sampled]")["samples"], 0);
        assert!(in_kernel(&estimated, "route") > in_kernel(&estimated, "parse"), "{estimated}");
        assert_mentions(&estimated["notes"], &[why, "its time is estimated"]);
    }
    drop(program);

    let program = start(&mut host.command(host.prefix.join("tests/profiled")));
    let sampled = profile(&host, &program.pid().to_string());
    assert_eq!(sampled["profiling"]["kernel"], true);
    assert!(in_kernel(&sampled, "route") > 0.1 && in_kernel(&sampled, "parse") < 0.1, "{sampled}");
}

#[test]
fn a_thread_that_stays_in_the_kernel_has_its_row_where_the_kernel_may_not_be_sampled() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    if !kernel_is_closed_to_users() {
        return;
    }
    let copy = "echo ready; exec dd if=/dev/zero of=/dev/null bs=64M";
    let program = Profiled::by(as_nobody(&host, "sh").args(["-c", copy]));
    let args = ["profile", "-p", &program.pid().to_string(), "--seconds", "0.5", "--json"];
    let json = succeed(as_nobody(&host, host.prefix.join("bin/pmuscope")).args(args));
    let snapshot: Value = serde_json::from_str(&json).unwrap();
    let kernel = function(&snapshot["rows"][0]["profile"], "[kernel, not sampled]");
    assert!(kernel["share"].as_f64() > Some(0.9), "{snapshot}");
    assert!(!snapshot["notes"].to_string().contains("did not happen"), "{snapshot}");
}

#[test]
fn a_probe_that_is_opened_again_goes_on_claiming() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::by(host.command(host.prefix.join("tests/profiled")).args(["laps", ""]).env("REOPEN", "1"));
    // A profile that starts between two probes is refused.
    let snapshot: Value = pmuscope_lab::needs::eventually("a profile", || {
        let output = host.pmuscope(&format!("profile {} --seconds 0.5 --json", program.pid())).output().unwrap();
        serde_json::from_slice(&output.stdout).ok()
    });
    let [route, all] =
        [of_node(&snapshot, "route"), &snapshot["profiling"]].map(|own| own["samples"].as_f64().unwrap());
    assert!(route > 0.25 * all, "route is 40% of the work, and has {route} of {all} samples");
}
