//! Applications in which one lcore takes a packet all the way.

use std::collections::BTreeMap;

use pmuscope_lab::testpmd::Testpmd;

use crate::process::{Process, counted};
use crate::support::dpdk::write_capture;
use crate::support::*;
use crate::{PACKETS, PORTS, assert_entered, assert_lcores, example, host, last_number, lcores};

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn testpmd_has_the_packets_of_its_forward_statistics() {
    let Some(host) = host() else { return };
    let mut testpmd = Testpmd::start(counted(&host), &format!("{} -m 256 {PORTS}", lcores(2)), "");
    testpmd.order("start");
    host.show_when(testpmd.pid(), |snapshot| packets(snapshot, "lcore-1", "tx.") >= PACKETS);
    let theirs = testpmd.stop();
    testpmd.quit();

    let snapshot = host.json("run.json");
    assert_eq!(theirs, [PACKETS; 2]);
    assert_eq!(["rx.0.0", "tx.1.0"].map(|node| packets(&snapshot, "lcore-1", node)), theirs);
    assert_lcores(&snapshot, 2);
    assert_entered(&host, &snapshot, PACKETS);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn l2fwd_has_the_packets_of_its_port_statistics() {
    let Some(host) = host() else { return };
    let args = format!("{} {PORTS} -- -p 3 -T 1", lcores(2));
    let mut l2fwd = Process::start_example(&host, &example(&host, "l2fwd", &[]), &args);
    l2fwd.wait_for("the last packet", |log| last_number(log, "Total packets sent:") == Some(PACKETS));
    let log = l2fwd.interrupt();

    // Each port has an lcore, which sends on the other port.
    let snapshot = host.json("run.json");
    for (node, label) in [("rx.0.0", "Total packets received:"), ("tx.1.0", "Total packets sent:")] {
        assert_eq!(Some(packets(&snapshot, "lcore-0", node)), last_number(&log, label), "{node}");
    }
    assert_eq!(packets(&snapshot, "lcore-1", ""), 0);
    assert_lcores(&snapshot, 2);
    assert_entered(&host, &snapshot, PACKETS);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn l2fwd_crypto_has_the_packets_of_its_port_and_crypto_statistics() {
    let Some(host) = host() else { return };
    let program = example(&host, "l2fwd-crypto", &["-lrte_crypto_scheduler"]);
    let devices = format!("{PORTS} --vdev crypto_null0 --vdev crypto_null1");
    let args = format!("{} {devices} -- -p 3 -T 1 --chain CIPHER_ONLY --cipher_algo null", lcores(2));
    let mut l2fwd = Process::start_example(&host, &program, &args);
    l2fwd.wait_for("the last packet", |log| last_number(log, "Total packets sent:") == Some(PACKETS));
    let log = l2fwd.interrupt();

    let snapshot = host.json("run.json");
    for (node, label) in [
        ("rx.0.0", "Total packets received:"),
        ("crypto.enqueue.0.0", "Total packets enqueued:"),
        ("crypto.dequeue.0.0", "Total packets dequeued:"),
        ("tx.1.0", "Total packets sent:"),
    ] {
        assert_eq!(Some(packets(&snapshot, "lcore-0", node)), last_number(&log, label), "{node}");
    }
    assert_lcores(&snapshot, 2);
    assert_entered(&host, &snapshot, PACKETS);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn l2fwd_crypto_has_the_profile_that_perf_has() {
    let Some(host) = host() else { return };
    let program = example(&host, "l2fwd-crypto", &["-lrte_crypto_scheduler"]);
    let devices =
        format!("{} --vdev crypto_null0 --vdev crypto_null1", PORTS.replacen("tx_pcap=/dev/null", "infinite_rx=1", 1));
    let args = format!("{} {devices} -- -p 3 -T 1 --chain CIPHER_ONLY --cipher_algo null", lcores(2));
    let mut l2fwd = Process::start_example(&host, &program, &args);
    l2fwd.wait_for("packets", |log| last_number(log, "Total packets sent:") > Some(PACKETS));
    crate::profiles::assert_agree(&host, "l2fwd-crypto", l2fwd.pid(), "lcore-0");
}

/// The latest count of objects for each node in the tables that l3fwd-graph prints.
fn graph_objects(log: &str) -> BTreeMap<&str, u64> {
    let mut nodes = BTreeMap::new();
    for line in log.lines() {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        // A line with no calls is a counter of errors.
        if let [_, node, calls, objects, _, ..] = cells[..]
            && let (Ok(_), Ok(objects)) = (calls.parse::<u64>(), objects.parse())
        {
            nodes.insert(node, objects);
        }
    }
    nodes
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn l3fwd_graph_has_the_packets_of_each_node_in_its_table() {
    let Some(host) = host() else { return };
    write_capture(&host.path("none.pcap"), 0, &[]);
    // l3fwd-graph wants a transmit queue for each lcore.
    let queues = "tx_pcap=/dev/null,tx_pcap=/dev/null";
    let devices = format!("--vdev net_pcap0,rx_pcap=in.pcap,{queues} --vdev net_pcap1,rx_pcap=none.pcap,{queues}");
    let args = format!("{} {devices} -- -p 3 --config (0,0,1),(1,0,1)", lcores(2));
    let mut l3fwd = Process::start_example(&host, &example(&host, "l3fwd-graph", &[]), &args);
    // A table is not read at one instant, so the first that has the last packet may still lag in another node.
    l3fwd.wait_for("the last packet", |log| {
        let nodes = graph_objects(log);
        nodes.contains_key("ethdev_tx-1") && nodes.len() >= 5 && nodes.values().all(|objects| *objects == PACKETS)
    });
    let log = l3fwd.interrupt();

    let snapshot = host.json("run.json");
    for (node, objects) in graph_objects(&log) {
        assert_eq!(row(&snapshot, "lcore-1", node)["packets"], objects, "{node}");
    }
    assert_lcores(&snapshot, 2);
    assert_entered(&host, &snapshot, PACKETS);
}
