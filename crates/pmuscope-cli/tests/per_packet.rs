//! `stat --per-packet`, with real traffic on a veth pair in a namespace of the test's own.

mod support;

use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::process::Stdio;

use pmuscope_lab::bpf::{Code, Hook, XDP_DROP};
use pmuscope_lab::kernel::on_thread;
use pmuscope_lab::network::{FAR_ADDRESS, enter_veth_pair};
use pmuscope_lab::require;
use serde_json::Value;
use support::*;

/// Fewer than veth's ring holds, so that none is lost while the receiver waits for a CPU.
const PACKETS: u64 = 200;

/// Counts the calling thread while it sends.
fn count_traffic(flags: &str) -> String {
    let (host, socket) = (Host::new(), UdpSocket::bind("192.0.2.1:0").unwrap());
    let tid = pmuscope_lab::kernel::tid();
    let mut stat = host.command(&format!("stat -t {tid} {flags} -o out -- sh -c 'echo; cat'"));
    let mut stat = Running(stat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(stat.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let before = received();
    (0..PACKETS).for_each(|_| _ = socket.send_to(&[0; 18], FAR_ADDRESS).unwrap());
    pmuscope_lab::needs::eventually("the packets", || (received() >= before + PACKETS).then_some(()));
    assert!(stat.0.wait().unwrap().success());
    std::fs::read_to_string(host.path("out")).unwrap()
}

fn received() -> u64 {
    let output = std::process::Command::new("ip").args(["-json", "-stats", "link", "show", "far"]).output().unwrap();
    serde_json::from_slice::<Value>(&output.stdout).unwrap()[0]["stats64"]["rx"]["packets"].as_u64().unwrap()
}

fn snapshot(flags: &str) -> Value {
    serde_json::from_str(&count_traffic(&format!("--json {flags}"))).unwrap()
}

#[test]
fn events_are_divided_by_the_interfaces_packets_and_the_counter_is_named() {
    require!(root, perf_events);
    on_thread(|| {
        if !enter_veth_pair() {
            return;
        }
        let found = snapshot("--per-packet far -e task-clock,page-faults");
        let (packets, row) = (&found["stat"]["packets"], &found["rows"][0]);
        assert_eq!((&packets["counter"], &packets["count"]["value"]), (&"rx_packets".into(), &PACKETS.into()));
        assert_eq!(found["stat"]["modes"], "user and kernel");
        let time = row["events"]["task-clock"]["value"].as_f64().unwrap();
        assert!(time > 0.0 && row["metrics"]["task-clock_per_packet"]["value"] == time / PACKETS as f64, "{row}");

        assert_mentions(count_traffic("--per-packet far"), &["200 packets on far, by rx_packets", "ns_per_packet"]);
        let sent = snapshot("--per-packet near --packet-counter tx_packets");
        assert_eq!(sent["stat"]["packets"]["count"]["value"], PACKETS);
        let none = snapshot("--per-packet near");
        assert_eq!(none["rows"][0]["metrics"]["ns_per_packet"]["status"], "absent");
        assert_mentions(&none["notes"], &["near had no packets", "tx_packets"]);
    });
}

#[test]
fn packets_that_xdp_drops_are_counted() {
    require!(root, perf_events);
    on_thread(|| {
        let drop_all = || Code::named("drop").load(Hook::NativeXdp, XDP_DROP)?.attach("far");
        let Some(_program) = enter_veth_pair().then(drop_all).flatten() else { return };
        // The second is the driver's own word that the program dropped them.
        for counter in ["", "--packet-counter ethtool:rx_queue_0_xdp_drops"] {
            let found = snapshot(&format!("--per-packet far {counter}"));
            assert_eq!(found["stat"]["packets"]["count"]["value"], PACKETS, "{counter}");
        }
    });
}

#[test]
fn the_packets_of_a_driver_that_is_not_known_make_estimates() {
    require!(root, perf_events);
    on_thread(|| {
        if !enter_veth_pair() {
            return;
        }
        // A bridge is such a driver. Without ARP, `near` sends to its own address, so the bridge takes that too.
        let script = "ip link set near address 02:00:00:00:00:01 && \
            ip link add bridge0 address 02:00:00:00:00:01 type bridge && \
            ip link set far master bridge0 && ip link set bridge0 up";
        let is_made = std::process::Command::new("sh").args(["-c", script]).status().unwrap().success();
        if !pmuscope_lab::needs::or_skip(is_made, "the bridge driver") {
            return;
        }
        let found = snapshot("--per-packet bridge0 -e task-clock");
        assert_eq!(found["stat"]["packets"]["count"]["status"], "estimated", "{found}");
        assert_eq!(found["rows"][0]["metrics"]["task-clock_per_packet"]["status"], "estimated", "{found}");
    });
}
