//! Our counts against VPP's own.

use std::process::Command;

use pmuscope_lab::needs::{eventually, say};

use crate::process::*;
use crate::support::*;

/// Expects each node that has had packets to have the counts of `show runtime`.
#[track_caller]
pub(crate) fn assert_counts_agree(vpp: &mut Vpp, thread: &str) {
    let (theirs, ours) = (vpp.runtime(), vpp.show());
    assert!(theirs["ip4-lookup"].vectors > 0, "{theirs:?}");
    for (node, runtime) in theirs.iter().filter(|(_, runtime)| runtime.vectors > 0 || thread == WORKER) {
        let [calls, packets, idle] = calls_packets_and_idle(row(&ours, thread, node));
        assert_eq!([calls + idle, packets], [runtime.calls + runtime.suspends, runtime.vectors], "{node}");
    }
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn calls_packets_and_ticks_are_those_of_show_runtime() {
    let mut vpp = Vpp::with_section("");
    for options in ["--sample 16", "--budget 1", "--sample 1"] {
        vpp.order(&format!("pmuscope start {options}"));
        vpp.order("clear runtime");
        vpp.forward(20_000_000);
        assert_counts_agree(&mut vpp, WORKER);
        let (theirs, ours) = (vpp.runtime(), vpp.show());
        assert_eq!(theirs["ip4-lookup"].vectors, 20_000_000);
        let all: f64 = theirs.values().map(|runtime| runtime.clocks).sum();
        for (node, runtime) in theirs.iter().filter(|(_, runtime)| runtime.clocks >= 0.1 * all) {
            let row = row(&ours, WORKER, node);
            // VPP's clocks include any time off the CPU.
            let ticks = [&row["events"]["ticks"], &row["off_cpu"]].map(|part| part["value"].as_f64().unwrap());
            let ticks = (ticks[0] + ticks[1]) / runtime.vectors as f64;
            say(&format!("{options}, {node}: {ticks:.1} ticks a packet, against {} clocks", runtime.clocks));
            assert!((ticks / runtime.clocks - 1.0).abs() <= 0.1);
        }
    }
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn a_vpp_with_no_worker_is_counted_on_its_main_thread() {
    let setup = Setup { sections: "pmuscope { }", has_worker: false, ..Setup::default() };
    let mut vpp = Vpp::start(Host::new().unwrap(), setup);
    vpp.forward(100_000);
    assert_counts_agree(&mut vpp, "vpp_main");
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn packets_enter_a_thread_by_a_handoff_too() {
    let mut vpp = Vpp::with_section("pmuscope { --on }");
    vpp.order("set interface handoff pg0 workers 0");
    vpp.stream_to("ethernet-input", "IP4: 02:00:00:00:00:01 -> 02:00:00:00:00:03", "198.51.100.2", "limit 10000");
    vpp.await_stream();
    let packets = |node: &str| calls_packets_and_idle(row(&vpp.show(), WORKER, node))[1];
    assert_eq!(["pg-input", "worker-handoff", "main-loop"].map(packets), [10_000, 10_000, 20_000]);
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn an_idle_worker_is_not_busy_and_has_its_time_at_the_barrier() {
    let mut vpp = Vpp::with_section("pmuscope { --label test=idle }");
    // This stream keeps the worker polling, for ten packets a second.
    for stream in ["limit 1", "rate 10"] {
        vpp.stream("198.51.100.2", stream);
        vpp.order("pmuscope reset");
        vpp.cli("show runtime");
        std::thread::sleep(std::time::Duration::from_secs(2));
        let snapshot = vpp.show();
        assert!(thread_row(&snapshot, WORKER)["busy"]["value"].as_f64().unwrap() < 0.01, "{snapshot}");
        let barrier = &row(&snapshot, WORKER, "barrier")["idle"];
        assert!(barrier["calls"] == 1 && barrier["events"]["ticks"]["value"].as_u64() > Some(0), "{barrier}");
    }
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn the_stats_segment_has_each_nodes_totals_beside_vpps_own() {
    let mut vpp = Vpp::with_section("pmuscope { } statseg { per-node-counters on }");
    vpp.forward(100_000);
    let stats = |pattern: &str| {
        let mut command = Command::new(prefix().join("bin/vpp_get_stats"));
        succeed(command.arg("socket-name").arg(vpp.host.path("stats.sock")).args(["dump", pattern]))
    };
    let of_worker = |name: &str| {
        let text = stats(&format!("^/nodes/ip4-lookup/{name}$"));
        text.lines()
            .find(|line| line.contains("@ 1]"))
            .and_then(|line| line.split_whitespace().nth(3)?.parse::<u64>().ok())
    };
    eventually("the totals", || (of_worker("pmuscope_packets") == Some(100_000)).then_some(()));
    assert_eq!(
        [of_worker("pmuscope_calls"), of_worker("pmuscope_packets")],
        [of_worker("calls"), of_worker("vectors")]
    );
    assert_eq!(
        of_worker("pmuscope_ticks"),
        row(&vpp.show(), WORKER, "ip4-lookup")["events"]["ticks"]["value"].as_u64()
    );
    assert_mentions(
        stats("^/pmuscope/"),
        &["ip4-lookup /pmuscope/node/names", "/pmuscope/node/idle_ticks", "/pmuscope/counting"],
    );
}

/// The bytes that are in use in VPP's heap, which has the library's allocations too, and the pages that are resident.
fn memory(vpp: &mut Vpp) -> [f64; 2] {
    let heap = vpp.cli("show memory main-heap");
    let used = heap.split("used: ").nth(1).unwrap().split(',').next().unwrap();
    let megabytes: f64 = used.strip_suffix('M').expect(used).parse().unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/statm", vpp.pid())).unwrap();
    [megabytes, status.split(' ').nth(1).unwrap().parse::<f64>().unwrap() * 4096.0 / 1e6]
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn interfaces_that_come_and_go_and_many_starts_leave_memory_flat_and_the_names_right() {
    let mut vpp = Vpp::with_section("pmuscope { }");
    vpp.stream("203.0.113.2", "rate 1e6");
    let mut readings = Vec::new();
    for number in 0..2000 {
        let name = format!("loop{number}");
        vpp.cli(&format!("create loopback interface instance {number}"));
        vpp.order(&format!("set interface state {name} up"));
        vpp.order(&format!("set interface ip address {name} 203.0.113.1/24"));
        vpp.order(&format!("set ip neighbor {name} 203.0.113.2 02:00:00:00:00:03 static"));
        vpp.order(if number % 2 == 0 { "pmuscope stop" } else { "pmuscope start" });
        if number % 250 == 249 {
            let has_run = || Some(vpp.cli("show pmuscope")).filter(|table| table.contains(&format!("\n{name}-tx ")));
            let table = eventually("the new interface's node", has_run);
            assert_eq!(table.matches("\nloop").count(), 2, "{table}");
            readings.push(memory(&mut vpp));
        }
        vpp.order(&format!("delete loopback interface intfc {name}"));
    }
    say(&format!("MB in VPP's heap and resident, after every 250 interfaces: {readings:.1?}"));
    let ([heap, resident], [last_heap, last_resident]) = (readings[1], readings[7]);
    assert!(last_heap - heap < 1.0 && last_resident - resident < 2.0);
    assert!(!vpp.cli("show pmuscope").contains("\nloop"));
}
