//! Instructions in the lab. `cargo xtask bench` shows what these print.

use std::time::Duration;

use pmuscope_lab::needs::say;
use pmuscope_lab::oracle::Oracle;
use pmuscope_lab::testpmd::Testpmd;
use pmuscope_lab::{figures, require};

use crate::support::*;

#[test]
fn the_c_calls_cost_what_the_manual_says() {
    require!(lab);
    let mut mismatches = Vec::new();
    let command = Host::new().unwrap().prefix.join("bin/pmuscope");
    for cost in case("costs", command.to_str().unwrap()).unwrap() {
        let (name, instructions) = (cost[0].as_str().unwrap(), cost[1].as_u64().unwrap());
        say(&format!("{name:<48}{instructions:>12}"));
        mismatches.extend(figures::mismatch(name, instructions));
    }
    assert!(mismatches.is_empty(), "{mismatches:#?}");
}

/// The forwarding thread's instructions per packet, once it has warmed up.
fn per_packet(testpmd: &mut Testpmd) -> f64 {
    testpmd.forward_for(Duration::from_millis(10));
    let mut oracle = Oracle::instructions_of(testpmd.worker()).unwrap();
    let [packets, _] = testpmd.forward_for(Duration::from_millis(100));
    assert!(packets > 100_000, "{packets}");
    oracle.read() as f64 / packets as f64
}

#[test]
fn testpmds_nodes_add_up_to_its_own_cost_and_a_budget_holds() {
    require!(lab);
    let host = Host::new().unwrap();
    let eal = "--lcores 0@0,1@0 -m 64 -d /lib/librte_mempool_ring.so -d /lib/librte_net_null.so --vdev net_null0";
    let alone = per_packet(&mut Testpmd::start(host.command("env"), eal, ""));
    say(&format!("\n{:<32}{alone:>8.2} instructions a packet", "testpmd alone"));

    let mut testpmd = Testpmd::start(host.pmuscope("run --off --"), eal, "");
    // Under the budget the nodes are estimates, from a few dozen bursts.
    let cases = [("start --sample 1", 0.11, 0.02), ("start --budget 2", 0.02, 0.1), ("stop", 0.001, 0.1)];
    for (steer, most_added, most_error) in cases {
        let (command, options) = steer.split_once(' ').unwrap_or((steer, ""));
        succeed(&mut host.pmuscope(&format!("{command} {} {options}", testpmd.pid())));
        let (with, snapshot) = (per_packet(&mut testpmd), host.show(testpmd.pid()));
        let count = |node| row(&snapshot, "lcore-1", node)["events"]["instructions"]["value"].as_f64().unwrap();
        let nodes =
            ["rx.0.0", "app", "tx.0.0"].map(|node| count(node) / packets(&snapshot, "lcore-1", "rx.0.0") as f64);
        let (added, error) = (with / alone - 1.0, nodes.iter().sum::<f64>() / alone - 1.0);
        say(&format!(
            "{steer:<32}{with:>8.2}, {:+.2}%; rx, app and tx {nodes:.2?} add up to {:+.2}%",
            100.0 * added,
            100.0 * error
        ));
        assert!(added <= most_added && error.abs() <= most_error, "{snapshot}");
    }
}
