//! grout with one worker, which routes IPv4.

use std::collections::BTreeMap;
use std::time::Duration;

use pmuscope_lab::kernel::allowed_cpus;
use serde_json::Value;

use crate::process::{Process, counted};
use crate::support::*;
use crate::{PACKETS, assert_lcores, assert_settles, host, times};

/// The row in grout's statistics for its loop, less its nodes.
const OVERHEAD: &str = "overhead";

#[track_caller]
fn grcli(host: &Host, args: &str) -> String {
    succeed(host.command("grcli").env("GROUT_SOCK_PATH", host.path("grout.sock")).args(args.split_whitespace()))
}

/// A row for each node that has had a packet.
fn statistics(host: &Host) -> Vec<Value> {
    serde_json::from_str(&grcli(host, "--json stats show software")).unwrap()
}

fn node_packets(host: &Host) -> BTreeMap<String, u64> {
    let mut nodes = BTreeMap::new();
    for row in statistics(host) {
        if row["node"] != OVERHEAD {
            nodes.insert(row["node"].as_str().unwrap().to_owned(), row["packets"].as_u64().unwrap());
        }
    }
    nodes
}

/// Starts grout with one port, on this device, and a route by which the packets leave through that port.
fn start(host: &Host, device: &str) -> Process {
    let cpus = allowed_cpus();
    let mut command = counted(host);
    // grout starts a worker on each CPU but its first, and serves its metrics on a port unless that is 0.
    command.args(["taskset", "-c", &format!("{},{}", cpus[0], cpus[1])]);
    command.args(["grout", "--test-mode", "--poll-mode", "--metrics", ":0", "--socket"]).arg(host.path("grout.sock"));
    let mut grout = Process::start(host, "grout", command.args(["--", "--no-pci"]));
    grout.wait_for("its socket", |_| host.path("grout.sock").exists());
    grcli(host, &format!("interface add port out devargs {device}"));
    grcli(host, "address add 203.0.113.1/24 iface out");
    grcli(host, "nexthop add l3 iface out address 203.0.113.2 mac 02:00:00:00:00:03 id 7");
    grcli(host, "route add 198.18.0.0/16 via id 7");
    grout
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn grout_has_the_packets_of_each_node_in_its_statistics() {
    let Some(host) = host() else { return };
    let mut grout = start(&host, "net_null0,no-rx=1");
    // A new port brings a new graph, with which grout's statistics start again. Ours must not have the old graph's.
    grout.wait_for("its announcement of its address", |_| node_packets(&host).contains_key("port_tx-p0q0"));
    std::thread::sleep(Duration::from_secs(1));
    succeed(&mut host.pmuscope(&format!("reset {}", grout.pid())));
    grcli(&host, "interface add port in devargs net_pcap1,rx_pcap=in.pcap,tx_pcap=/dev/null");
    grout.wait_for("the last packet", |_| node_packets(&host).get("port_tx-p0q0") >= Some(&PACKETS));
    assert_settles(|| {
        let (snapshot, mut theirs) = (host.show(grout.pid()), node_packets(&host));
        let mut ours = BTreeMap::new();
        for row in rows(&snapshot, "lcore-1") {
            if row["packets"] != 0 && row["node"] != "app" {
                ours.insert(row["node"].as_str().unwrap().to_owned(), row["packets"].as_u64().unwrap());
            }
        }
        // Each of grout's port nodes has one of our drivers' nodes inside it.
        for (port_node, driver) in [("port_rx-p1q0", "rx.1.0"), ("port_tx-p0q0", "tx.0.0"), ("port_tx-p1q0", "tx.1.0")]
        {
            if let Some(&packets) = theirs.get(port_node) {
                theirs.insert(driver.to_owned(), packets);
            }
        }
        (ours, theirs)
    });
    grout.interrupt();
    assert_lcores(&host.json("run.json"), 2);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn grout_has_the_time_per_packet_of_its_nodes_and_its_loop() {
    let Some(host) = host() else { return };
    let mut grout = start(&host, "net_pcap0,rx_pcap=in.pcap,infinite_rx=1");
    grout.wait_for("packets", |_| node_packets(&host).get("port_tx-p0q0") > Some(&1_000_000));
    let clear = || drop(grcli(&host, "stats reset"));
    // With `zero`, the rows include the source nodes that only poll.
    let theirs = || {
        let rows: Vec<Value> = serde_json::from_str(&grcli(&host, "--json stats show software zero")).unwrap();
        let number = |row: &Value, key: &str| row[key].as_f64().unwrap();
        let cycles: f64 = rows.iter().map(|row| number(row, "batches") * number(row, "cycles_batch")).sum();
        cycles / number(rows.iter().find(|row| row["node"] == "port_rx-p0q0").unwrap(), "packets")
    };
    times::assert_agree(&host, "grout", grout.pid(), clear, theirs);
}
