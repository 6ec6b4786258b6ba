//! Instructions in the lab. `cargo xtask bench` shows what these print.

use std::hint::black_box;
use std::time::Duration;

use pmuscope_lab::needs::say;
use pmuscope_lab::oracle::Oracle;
use pmuscope_lab::require;
use pmuscope_lab::testpmd::Testpmd;
use pmuscope_lab::workload::clobber;

use crate::support::*;

/// By the method of `costs.c`.
fn rust_lap() -> u64 {
    let options = "-e cycles,instructions,stall_frontend,stall_backend".parse().unwrap();
    let session = pmuscope::Session::open(options).unwrap();
    let (node, mut probe) = (session.node("node").unwrap(), session.probe("worker").unwrap());
    let mut oracle = Oracle::instructions(true).unwrap();
    probe.begin();
    let mut least = [u64::MAX; 2];
    for attempt in 0..10 {
        let before = oracle.read();
        for _ in 0..black_box(100 + attempt % 2 * 100) {
            probe.lap(node, 32);
            clobber();
        }
        least[attempt % 2] = least[attempt % 2].min(oracle.read() - before);
    }
    (least[1] - least[0] + 50) / 100 - 2
}

#[test]
fn the_c_calls_cost_no_more_than_they_must() {
    require!(lab);
    let rust = rust_lap();
    let limits = [("pmuscope_lap", rust + 12), ("pmuscope_lap, counting off", 4), ("rte_pmu_read", 32)];
    let costs = case("costs", "").unwrap();
    say(&format!("\n{:<44}{rust:>12}", "Rust's lap"));
    costs.iter().for_each(|cost| say(&format!("{:<44}{:>12}", cost[0].as_str().unwrap(), cost[1].to_string())));
    for (name, must) in limits {
        let cost = costs.iter().find(|cost| cost[0] == name).unwrap()[1].as_u64().unwrap();
        assert!((1..=must).contains(&cost), "{name}: {cost} instructions");
    }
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
    for (steer, most_added) in [("start --sample 1", None), ("start --budget 3", Some(0.03)), ("stop", Some(0.001))] {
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
        // Under the budget the nodes are estimates, from a few dozen bursts.
        assert!(most_added.map_or(error.abs() <= 0.02, |most| added <= most && error.abs() <= 0.1), "{snapshot}");
    }
}
