//! Applications that hand each packet from one lcore to the next, through rings or an event device.

use serde_json::Value;

use crate::process::{Process, port_counter};
use crate::support::*;
use crate::{
    PACKETS, PORTS, assert_entered, assert_lcores, assert_settles, diff_with_itself, example, host, last_number, lcores,
};

/// Expects `busy` to be absent, with a reason, on an lcore whose waiting cannot be told from its work.
#[track_caller]
fn assert_busy_is_absent(snapshot: &Value, thread: &str) {
    let mut rows = snapshot["rows"].as_array().unwrap().iter();
    let busy = &rows.find(|row| row["level"] == "thread" && row["thread"] == thread).unwrap()["busy"];
    assert!(busy["status"] == "absent" && busy["reason"].is_string(), "{thread} has {busy}");
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn distributor_has_the_packets_of_its_ports_and_a_row_for_each_stage() {
    let Some(host) = host() else { return };
    let args = format!("{} {PORTS} -- -p 3", lcores(5));
    let mut distributor = Process::start_example(&host, &example(&host, "distributor", &[]), &args);
    // The example prints its counts in millions, so these are the ports' own. It keeps its last packets until more come.
    let theirs = || [port_counter(&host, 0, "ipackets"), port_counter(&host, 1, "opackets")];
    distributor.wait_for("most of the packets", |_| theirs()[0] == PACKETS && theirs()[1] > PACKETS / 2);
    let log = distributor.log();
    let [receiving, sending] = ["Rx on core", "Tx on core"].map(|label| last_number(&log, label).unwrap());
    let [receiving, sending] = [receiving, sending].map(|lcore| format!("lcore-{lcore}"));
    assert_settles(|| {
        let snapshot = host.show(distributor.pid());
        ([packets(&snapshot, &receiving, "rx.0.0"), packets(&snapshot, &sending, "tx.1.0")], theirs())
    });

    // The example can wait for ever on its way out, for a worker that has already gone. So it is killed instead.
    let snapshot = host.show(distributor.pid());
    assert_lcores(&snapshot, 5);
    assert_busy_is_absent(&snapshot, &format!("lcore-{}", last_number(&log, "Distributor on core").unwrap()));
    assert_entered(&host, &snapshot, PACKETS);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn eventdev_pipeline_has_the_events_of_each_worker_and_a_row_for_its_scheduler() {
    let Some(host) = host() else { return };
    // Lcore 0 receives, 1 sends and 2 schedules. Lcores 3 and 4 take each packet through two stages, and it
    // leaves by the port that it came in by.
    let args = format!("{} {PORTS} --vdev event_sw0 -- -r 1 -t 2 -e 4 -w 18 -s 2 -n 0", lcores(5));
    let mut pipeline = Process::start_example(&host, &example(&host, "eventdev_pipeline", &[]), &args);
    pipeline.wait_for("the last packet", |_| port_counter(&host, 0, "opackets") == PACKETS);
    let received = port_counter(&host, 0, "ipackets");
    let log = pipeline.interrupt();

    let snapshot = host.json("run.json");
    assert_eq!([packets(&snapshot, "lcore-0", "rx.0.0"), packets(&snapshot, "lcore-1", "tx.0.0")], [received, PACKETS]);
    let mut events = 0;
    for (lcore, port) in [(3, 0), (4, 1)] {
        let line =
            log.split_inclusive('\n').find(|line| line.contains(&format!("worker {lcore} thread done"))).unwrap();
        let theirs = ["RX=", "TX="].map(|label| last_number(line, label).unwrap());
        let nodes = [format!("event.dequeue.0.{port}"), format!("event.enqueue.0.{port}")];
        assert_eq!(nodes.map(|node| packets(&snapshot, &format!("lcore-{lcore}"), &node)), theirs, "{line}");
        events += theirs[0];
    }
    assert_eq!(events, 2 * PACKETS);
    assert_lcores(&snapshot, 5);
    assert_busy_is_absent(&snapshot, "lcore-2");
    assert_entered(&host, &snapshot, PACKETS);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn packet_ordering_has_the_packets_of_its_stages_and_diff_gives_the_costs_that_show_does() {
    let Some(host) = host() else { return };
    // Lcore 0 receives, 1 works between two rings, and 2 sends.
    let args = format!("{} {PORTS} -- -p 3 --disable-reorder", lcores(3));
    let mut ordering = Process::start_example(&host, &example(&host, "packet_ordering", &[]), &args);
    ordering.wait_for("the last packet", |_| port_counter(&host, 1, "opackets") == PACKETS);
    let shown = host.show_when(ordering.pid(), |snapshot| packets(snapshot, "lcore-2", "tx.1.0") >= PACKETS);
    let log = ordering.interrupt();

    let snapshot = host.json("run.json");
    let diff = diff_with_itself(&host, &shown);
    for (thread, node, label) in [("lcore-0", "rx.0.0", "Pkts rxd:"), ("lcore-2", "tx.1.0", "Ro Pkts transmitted:")] {
        assert_eq!(Some(packets(&snapshot, thread, node)), last_number(&log, label), "{node}");
        let in_show = row(&shown, thread, node)["metrics"][diff["cost"].as_str().unwrap()]["value"].as_f64().unwrap();
        let compared = diff["nodes"].as_array().unwrap().iter().find(|compared| compared["node"] == node).unwrap();
        let in_diff = compared["a"].as_f64().unwrap();
        assert!((in_diff / in_show - 1.0).abs() < 1e-6, "{node} costs {in_diff} in diff, and {in_show} in show");
    }
    assert_lcores(&snapshot, 3);
    assert_busy_is_absent(&snapshot, "lcore-1");
    assert_busy_is_absent(&snapshot, "lcore-2");
    assert_entered(&host, &snapshot, PACKETS);
}
