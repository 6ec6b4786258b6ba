//! `diff` first asks whether both sides did the same work.

use serde_json::json;

use crate::loops::*;
use crate::support::*;

#[test]
fn a_build_that_drops_or_doubles_packets_is_different_and_the_node_is_named() {
    let normal = Loop::forwarder();
    for (other, reason) in [
        (normal.clone().with(stage("tx", 0.0, 0.1)), "tx had 1.00 in A and 0.00 in B"),
        (normal.clone().with(stage("tx", 2.0, 40.0)), "tx had 1.00 in A and 2.00 in B"),
        (normal.clone().with(stage("tx", 0.99, 20.0)), "tx had 1.0000 in A and 0.9900 in B"),
        (normal.clone().without("tx"), "tx had 1.00 in A and 0.00 in B, where it is bypassed"),
        (normal.clone().without("tx").with(stage("punt", 1.0, 20.0)), "or renamed to punt"),
        (normal.clone().with(stage("mirror_tx", 1.0, 1.0)), "mirror_tx had 0.00 in A and 1.00 in B"),
    ] {
        for runs in [1, 6] {
            let diff = gated(&normal.six()[..runs], &other.six()[..runs]);
            assert_ends(&diff, "different", 3);
            assert_mentions(&diff["reasons"][0], &[reason]);
        }
    }
    let twice = normal.clone().with(stage("tx", 2.0, 40.0)).six();
    assert_near(&gated(&normal.six(), &twice)["total"]["b"], 140.2);
    assert_mentions(stored(&normal.six(), &twice).run("diff a b").success(), &["different", "tx had"]);
}

#[test]
fn a_real_session_that_skips_its_last_node_or_sends_twice_is_different() {
    let host = Host::new();
    for (file, copies) in [("normal", 1), ("drops", 0), ("twice", 2)] {
        let session = pmuscope::Session::open("--name fates -e ticks".parse().unwrap()).unwrap();
        let [last, first] = ["second", "first"].map(|name| session.node(name).unwrap());
        let mut probe = session.probe("worker").unwrap();
        for _ in 0..1000 {
            probe.begin();
            probe.lap(first, 32);
            if copies > 0 {
                probe.lap(last, 32 * copies);
            }
            probe.begin();
            probe.idle(first);
        }
        std::fs::write(host.path(file), session.close().unwrap().to_json()).unwrap();
    }
    for (file, reason) in [("drops", "second had 1.00 in A and 0.00"), ("twice", "second had 1.00 in A and 2.00")] {
        host.run(&format!("diff normal {file} --fail-above ns_per_packet=1000")).assert_fails(3, &[reason]);
    }
}

#[test]
fn the_entry_is_found_in_any_order_among_queues_graph_nodes_and_later_pollers() {
    let polling = |name, share| stage(name, share, 10.0).polling();
    let busy = |name, share| stage(name, share, 10.0);
    // The first node of each loop is the one that is doubled in B.
    for (stages, entry) in [
        (vec![busy("gamma", 1.0), busy("beta", 1.0), polling("alpha", 1.0)], json!(["alpha"])),
        (vec![busy("gamma", 0.5), busy("beta", 0.7), busy("alpha", 1.0)], json!(["alpha"])),
        (vec![busy("gamma", 1.0), busy("alpha", 1.0)], json!(["alpha"])),
        (vec![busy("tx", 1.0), busy("rx_parse", 1.0), polling("nic", 1.0)], json!(["nic"])),
        (vec![busy("tx", 1.0), polling("worker", 1.0), busy("rx", 1.0).on(2)], json!(["rx"])),
        (vec![busy("tx", 1.0), polling("dequeue", 1.0), polling("nic", 1.0).on(2)], json!(["nic"])),
        (vec![busy("tx", 0.2), polling("rx0", 0.6), polling("rx1", 0.4)], json!(["rx0", "rx1"])),
        (vec![busy("tx", 1.0), polling("wan", 0.6), polling("lan", 0.4), polling("ring", 1.0)], json!(["wan", "lan"])),
        (
            vec![
                busy("tx.1.0", 1.0),
                polling("app", 1.0),
                polling("ethdev_rx-0-0", 0.5),
                polling("rx.0.0", 0.5),
                polling("ethdev_rx-0-1", 0.5),
                busy("rx.0.1", 0.5),
            ],
            json!(["rx.0.0", "rx.0.1"]),
        ),
    ] {
        let (a, first) = (Loop::of(&stages), &stages[0]);
        let diff = gated(&a.six(), &a.clone().with(Stage { packets: 2 * first.packets, ..first.clone() }).six());
        assert_eq!(diff["entry"], entry);
        assert_near(&diff["total"]["b"], 10.0 * stages.len() as f64);
        assert_ends(&diff, "different", 3);
        assert_mentions(&diff["reasons"][0], &[&format!("{} had", first.name)]);
    }
}

#[test]
fn the_entry_can_be_named() {
    let runs = Loop::of(&[stage("alpha", 1.0, 10.0), stage("beta", 0.5, 10.0)]).six();
    let host = stored(&runs, &runs);
    assert_near(&host.json("diff a b --entry beta")["total"]["a"], 40.0);
    for command in ["diff a b", "report a"] {
        host.run(&format!("{command} --entry gamma")).assert_fails(2, &["`gamma`", "alpha, beta"]);
    }
}

#[test]
fn queues_that_share_the_load_differently_are_the_same_work_and_a_silent_port_is_not() {
    let shared = |first: f64, tx_ns: f64, second_tx| {
        let queue = |rx, tx, share: f64| [stage(rx, share, 20.0 * share).polling(), stage(tx, share, tx_ns * share)];
        Loop::of(&[queue("rx.0.0", "tx.1.0", first), queue("rx.0.1", second_tx, 1.0 - first)].concat())
    };
    let before = shared(0.3, 30.0, "tx.1.1").six();
    let same = gated(&before, &shared(0.8, 30.0, "tx.1.1").six());
    assert_ends(&same, "unchanged", 0);
    assert_near(&same["total"]["b"], 50.0);
    let slower = gated(&before, &shared(0.8, 45.0, "tx.1.1").six());
    assert_ends(&slower, "slower", 1);
    assert_eq!(slower["nodes"][0]["node"], "tx.*");
    assert_eq!(gated(&before, &shared(0.3, 45.0, "tx.1.1").six())["nodes"][0]["node"], "tx.1.1");

    let silent = gated(&shared(0.3, 30.0, "tx.2.0").six(), &before);
    assert_ends(&silent, "different", 3);
    assert_mentions(&silent["reasons"], &["tx.2.0 had no packets in B"]);
}

#[test]
fn a_new_stage_is_cost_and_a_node_that_is_split_is_no_change() {
    let normal = Loop::forwarder();
    assert_ends(&gated(&normal.six(), &normal.clone().with(stage("acl", 1.0, 40.0)).six()), "slower", 1);
    let split = normal.clone().with(stage("work", 1.0, 50.0)).with(stage("acl", 1.0, 30.0));
    assert_ends(&gated(&normal.six(), &split.six()), "unchanged", 0);
    // A few packets of another protocol happened to come in one side's runs.
    assert_ends(&gated(&normal.clone().with(stage("arp", 1e-5, 0.01)).six(), &normal.six()), "unchanged", 0);
}

#[test]
fn a_tenth_of_the_packet_rate_is_different_unless_the_process_was_only_paused() {
    let normal = Loop::forwarder();
    let stalls = Loop::of(&[stage("rx", 0.01, 0.2).polling(), stage("work", 0.01, 0.8), stage("tx", 0.01, 0.2)]);
    let diff = gated(&normal.six(), &stalls.six());
    assert_ends(&diff, "different", 3);
    assert_eq!(diff["packets_per_second"], json!([6.4e6, 6.4e4]));
    assert_mentions(
        stored(&stalls.six(), &normal.six()).run("diff a b").success(),
        &["A has under a tenth", "6.40M/s"],
    );

    let stopped = |times_blocked, run: Loop| Loop { seconds: 2.1, off_cpu: Some(2.0), times_blocked, ..run }.six();
    let slower = normal.clone().with(stage("work", 1.0, 160.0));
    assert_ends(&gated(&normal.six(), &stopped(2, slower)), "slower", 1);
    assert_ends(&gated(&normal.six(), &stopped(1, normal.clone())), "unclear", 3);
    assert_ends(&gated(&normal.six(), &stopped(BURSTS, normal.clone())), "different", 3);
    assert_ends(&gated(&normal.six(), &stopped(1, stalls.clone())), "different", 3);
    assert_ends(&gated(&normal.six(), &Loop { seconds: 0.9, ..normal.clone() }.six()), "unchanged", 0);

    for odd in [stalls, normal.clone().with(stage("tx", 0.0, 0.1)), Loop::of(&[])] {
        let diff = gated(&normal.six(), &[&normal.six()[..5], &[odd]].concat());
        assert_ends(&diff, "unclear", 3);
        assert_mentions(&diff["reasons"][0], &["runs of B"]);
    }
}

#[test]
fn sides_with_no_packets_or_no_common_node_never_pass() {
    let (normal, idle) = (Loop::forwarder().six(), Loop::of(&[stage("rx", 0.0, 0.0).polling()]).six());
    let other = Loop::of(&[stage("alpha", 1.0, 1.0), stage("beta", 1.0, 1.0)]).six();
    for (a, b, reason) in [
        (&normal, &idle, "B has no packets"),
        (&idle, &normal, "A has no packets"),
        (&normal, &other, "no node in common"),
    ] {
        let diff = gated(a, b);
        assert_ends(&diff, "different", 3);
        assert_mentions(&diff["reasons"][0], &[reason]);
    }
    stored(&idle, &idle).run("diff a b --fail-above ns_per_packet=20").assert_fails(2, &["no packets"]);
}

#[test]
fn what_follows_a_busy_burst_is_cost_in_a_loop_that_also_polls() {
    let (normal, tail) = (Loop::forwarder().six(), Loop::forwarder().with(stage("unattributed", 0.0, 20.0)).six());
    let diff = gated(&normal, &tail);
    assert_ends(&diff, "slower", 1);
    assert_mentions(&diff["failures"], &["of unattributed"]);
    assert_near(&diff["total"]["b"], 140.0);
    assert_mentions(stored(&normal, &tail).run("report b -o -").success(), &[r#"class="name">unattributed"#]);
}

#[test]
fn a_side_that_crashed_never_passes_unless_both_were_ended_alike() {
    let killed = |run: Loop| Loop { fields: json!({"state": "crashed"}), ..run }.six();
    let early = Loop::of(&[stage("rx", 0.05, 1.0).polling(), stage("work", 0.05, 4.0), stage("tx", 0.05, 1.0)]);
    let (normal, early) = (Loop::forwarder(), Loop { seconds: 0.005, ..early });
    for (a, b) in [(normal.six(), killed(normal.clone())), (killed(normal.clone()), killed(early))] {
        let diff = gated(&a, &b);
        assert_ends(&diff, "unclear", 3);
        assert_mentions(&diff["reasons"][0], &["B crashed"]);
    }
    assert_ends(&gated(&killed(normal.clone()), &killed(normal)), "unchanged", 0);
}

#[test]
fn a_queue_that_has_stalled_and_packets_that_leave_by_another_port_are_different() {
    let of = |shares: [f64; 4]| {
        let names = ["rx.0.0", "rx.0.1", "tx.0.0", "tx.1.0"];
        let stages = names.into_iter().zip(shares).map(|(name, share)| stage(name, share, 20.0 * share));
        Loop::of(&Vec::from_iter(stages)).six()
    };
    for (other, reason) in [
        ([0.5, 0.0, 0.25, 0.25], "rx.0.1 had no packets in B"),
        ([0.5, 0.5, 0.98, 0.02], "the port of tx.0.0 had 0.50 in A and 0.98 in B"),
    ] {
        for runs in [1, 6] {
            let diff = gated(&of([0.5; 4])[..runs], &of(other)[..runs]);
            assert_ends(&diff, "different", 3);
            assert_mentions(&diff["reasons"][0], &[reason]);
        }
    }
}

#[test]
fn a_generator_is_not_divided_by_the_few_packets_that_it_receives() {
    let of =
        |received| Loop::of(&[stage("rx.0.0", received, 0.1), stage("app", 1.0, 30.0), stage("tx.0.0", 1.0, 10.0)]);
    let diff = gated(&of(0.0001).six(), &of(0.0002).six());
    assert_ends(&diff, "unchanged", 0);
    assert_near(&diff["total"]["a"], 40.1);
}

#[test]
fn a_node_in_two_stages_of_a_stored_pipeline_is_divided_by_the_packets_that_entered() {
    let of = |sending_ns| {
        let receiving = [stage("rx.0.0", 1.0, 5.0), stage("app", 1.0, 30.0)];
        Loop::of(&[receiving, [stage("app", 1.0, sending_ns).on(2), stage("tx.1.0", 1.0, 5.0).on(2)]].concat())
    };
    let diff = gated(&of(10.0).six(), &of(50.0).six());
    let app = &diff["nodes"][0];
    assert_eq!((&diff["entry"], &app["node"]), (&json!(["rx.0.0"]), &json!("app")));
    assert_near(&app["a"], 40.0);
    assert_near(&app["metrics"]["ns_per_packet"]["a"], 40.0);
}

#[test]
fn packets_enter_by_ports_and_by_vhost() {
    let runs =
        Loop::of(&[stage("rx.0.0", 0.25, 10.0), stage("vhost.rx.0.1", 0.75, 10.0), stage("app", 1.0, 10.0)]).six();
    let diff = gated(&runs, &runs);
    assert_eq!(diff["entry"], json!(["rx.0.0", "vhost.rx.0.1"]));
    assert_near(&diff["total"]["a"], 30.0);
}
