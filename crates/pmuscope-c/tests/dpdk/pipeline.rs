//! Lcores that wait on rings, and where packets are lost or wait. `pipeline.c` is the program.

use std::path::PathBuf;

use pmuscope_lab::kernel::allowed_cpus;
use pmuscope_lab::testpmd::Testpmd;
use serde_json::{Value, json};

use crate::application::Application;
use crate::support::*;
use crate::{as_driver, compile, eal, host, source};

const BURSTS: u64 = 2000;
const PACKETS: u64 = 32 * BURSTS;

/// Lcore 4 is never launched.
fn start(host: &Host, launcher: std::process::Command, options: &str) -> Application {
    let (cpus, mock) = (allowed_cpus(), compile(host, &source("statistics.c"), "--cflags", &["-shared", "-fPIC"]));
    let dpdk = succeed(host.command("pkg-config").args(["--libs", "libdpdk"]));
    let libraries =
        Vec::from_iter(["-Wl,--no-as-needed", mock.to_str().unwrap()].into_iter().chain(dpdk.split_whitespace()));
    let program: PathBuf = compile(host, &source("pipeline.c"), "--cflags", &libraries);
    let lcores = format!("--lcores 0@{},(1-4)@{}", cpus[0], cpus[1]);
    Application::start(launcher, &program, &format!("--no-shconf -m 256 {lcores} --vdev net_null0 {options}"))
}

fn thread_rows(snapshot: &Value) -> Vec<&Value> {
    let mut rows = Vec::from_iter(snapshot["rows"].as_array().unwrap().iter().filter(|row| row["level"] == "thread"));
    rows.sort_by_key(|row| row["thread"].as_str());
    rows
}

#[test]
fn every_lcore_that_runs_has_a_row_and_waiting_is_no_nodes_work() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --output run.json --"), "");
    assert_eq!(application.order(&format!("forward {BURSTS}")), PACKETS);
    let pid = application.pid();
    let table = succeed(&mut host.pmuscope(&format!("show {pid}")));
    assert_mentions(
        &table,
        &["lcore-2 (tid", "wait_or_work  ", "busy absent: the thread takes its packets from no hook"],
    );
    let live = host.show(pid);
    application.end();

    for snapshot in [live, host.json("run.json")] {
        let threads = thread_rows(&snapshot);
        assert_eq!(
            Vec::from_iter(threads.iter().map(|row| &row["thread"])),
            ["lcore-0", "lcore-1", "lcore-2", "lcore-3"]
        );
        assert!(threads[1]["busy"]["value"].is_number(), "{snapshot}");
        for waiting in &threads[2..] {
            assert_mentions(&waiting["busy"], &["absent", "cannot be told from its work"]);
            assert!(waiting["load"]["value"].is_null(), "{waiting}");
        }
        // A ring holds 7 bursts, so the stage between the two gives its CPU up at least once for each 14.
        let switches = threads[2]["events"]["context_switches"]["value"].as_u64();
        assert!(switches >= Some(BURSTS / 14) && threads[2]["events"]["ticks"]["value"].is_u64(), "{}", threads[2]);
        let sending = rows(&snapshot, "lcore-3");
        let work = Vec::from_iter(sending.iter().filter(|row| row["calls"] != 0).map(|row| &row["node"]));
        assert_eq!(work, ["tx.0.0"]);
        assert_eq!(calls_packets_and_idle(row(&snapshot, "lcore-3", "wait_or_work")), [0, 0, BURSTS]);
    }

    let limit: Value = serde_json::from_str(&succeed(&mut host.pmuscope("capacity run.json --json"))).unwrap();
    let entered = limit["capacity"]["rate"].as_f64().unwrap() * limit["seconds"].as_f64().unwrap();
    assert_eq!(entered.round(), PACKETS as f64);
    assert!(limit["capacity"]["packets_per_second"].is_null() && limit["capacity"]["load"].is_null(), "{limit}");
    assert_mentions(succeed(&mut host.pmuscope("capacity run.json")), &["Its capacity is absent, as lcore-3"]);
}

#[test]
fn a_late_plugin_has_the_lcores_and_the_rings_and_says_why_it_has_no_missed_packets() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let mut application = start(&host, host.command("env"), &driver);
    pmuscope_lab::needs::eventually("a row for each lcore", || {
        application.order(&format!("forward {BURSTS}"));
        (thread_rows(&host.show(application.pid())).len() == 4).then_some(())
    });
    application.order("leave 100");
    let snapshot = host.show_when(application.pid(), |snapshot| resource(snapshot, "ring", "first")["used"] == 100);
    assert_mentions(&snapshot["resources"], &["a late plug-in cannot read a port's statistics safely"]);
    assert_eq!(resource(&snapshot, "port", "0")["missed"], Value::Null);
    application.end();
}

#[test]
fn rings_pools_and_missed_packets_are_in_every_output() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --label port=own --"), "");
    let pid = application.pid();
    application.order("forward 10");
    application.order("leave 51");
    std::fs::write(host.path("missed"), [0; 77]).unwrap();
    let snapshot = host.show_when(pid, |snapshot| resource(snapshot, "port", "0")["missed"] == 77);
    assert_eq!(resource(&snapshot, "ring", "first"), json!({"used": 51, "size": 255}));
    assert_eq!(resource(&snapshot, "ring", "second"), json!({"used": 0, "size": 255}));
    assert_eq!(resource(&snapshot, "pool", "pool"), json!({"used": 51, "size": 1023}));
    assert_eq!(snapshot["resources"].as_array().unwrap().len(), 4, "{snapshot}");

    let words = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    let table = words(succeed(&mut host.pmuscope(&format!("show {pid}"))));
    assert_mentions(table, &["dropped device", "0 77 0 net_null0", "first 51 255 20.0%", "pool 51 1023 5.0%"]);
    assert_mentions(
        succeed(&mut host.pmuscope(&format!("show {pid} --csv"))),
        &["dropped,depth,device", ",0,,net_null0"],
    );
    let page = host.exporter().scrape();
    for (series, label, value) in [
        ("port_missed_packets_total", r#"pmuscope_port="0",device="net_null0""#, "77"),
        ("ring_used", r#"ring="first""#, "51"),
        ("pool_size", r#"pool="pool""#, "1023"),
        ("node_device_info", r#"node="rx.0.0",device="net_null0""#, "1"),
        ("node_dropped_total", r#"node="tx.0.0",device="net_null0""#, "0"),
    ] {
        let line = page.lines().find(|line| line.starts_with(&format!("pmuscope_{series}{{")) && line.contains(label));
        let is_right = |line: &str| line.contains(r#",port="own""#) && line.ends_with(&format!(" {value}"));
        assert!(line.is_some_and(is_right), "{series}: {page}");
    }
    if let Some(screen) = host.top(pid, "first 20.0%") {
        assert_mentions(screen, &["0 (net_null0)", "missed/s", "pool 5.0%", "drop/s", "lcore-2"]);
    }
    application.end();
}

#[test]
fn missed_packets_are_the_epochs_and_are_never_read_beside_the_applications_own_calls() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --output run.json --"), "");
    let miss = |all: usize| std::fs::write(host.path("missed"), vec![0; all]).unwrap();
    application.order("stats 1");
    miss(10);
    application.steer(&host, "reset");
    miss(30);
    application.order("reset 1");
    miss(100);
    assert_eq!(application.order("stats 1"), 70);

    // Each command makes a reading. The mock aborts if one of those overlaps a call of the application's.
    let pid = application.pid();
    std::thread::scope(|scope| {
        let calls = scope.spawn(|| ["stats 500", "cycle 300"].map(|order| application.order(order)));
        while !calls.is_finished() {
            host.pmuscope(&format!("start {pid} -b no-such-bundle")).output().unwrap();
        }
    });
    miss(105);
    application.order("stop 1");
    application.end();
    assert_eq!(resource(&host.json("run.json"), "port", "0")["missed"], 95);
}

#[test]
fn a_driver_that_has_a_mailbox_is_not_polled_and_follows_the_applications_readings() {
    let Some((host, _turn)) = host() else { return };
    let mut launcher = host.pmuscope("run --");
    launcher.env("DRIVER", "net_iavf");
    let mut application = start(&host, launcher, "");
    let pid = application.pid();
    application.order("leave 1");
    std::fs::write(host.path("missed"), [0; 7]).unwrap();
    // The ring's entry shows that the control thread has made its readings since.
    application.order("leave 1");
    let snapshot = host.show_when(pid, |snapshot| resource(snapshot, "ring", "first")["used"] == 2);
    assert_mentions(&snapshot["resources"], &["may not be safe to poll"]);
    assert_eq!(application.order("stats 1"), 7);
    std::fs::write(host.path("missed"), [0; 9]).unwrap();
    application.order("leave 1");
    let snapshot = host.show_when(pid, |snapshot| resource(snapshot, "ring", "first")["used"] == 3);
    assert_eq!(resource(&snapshot, "port", "0")["missed"], 7);
    // A total that the application has stopped reading is not shown as if it were today's.
    host.show_when(pid, |snapshot| resource(snapshot, "port", "0")["missed"].is_null());
    application.order("stop 1");
    host.show_when(pid, |snapshot| resource(snapshot, "port", "0")["missed"] == 9);
    application.end();
}

#[test]
fn dropped_is_testpmds_tx_dropped_on_a_ring_that_overflows() {
    let Some((host, _turn)) = host() else { return };
    // Under `txonly` nothing empties the ring. A memif port that has no peer takes no packet of those that are forwarded.
    let memif = format!("net_memif0,role=server,socket-abstract=no,socket={}", host.path("memif.sock").display());
    let devices = eal(&format!("--vdev net_null0 --vdev net_ring0 --vdev {memif}"));
    let mut testpmd = Testpmd::start(host.pmuscope("run --"), &devices, "--disable-link-check --port-topology chained");
    let pid = testpmd.pid();
    for (mode, ports, sampling) in [
        ("txonly", "1", "--sample 1"),
        ("txonly", "1", "--sample 3"),
        ("io", "0,2", "--sample 1"),
        ("io", "0,2", "--sample 50"),
        ("io", "0,2", "--budget 1"),
    ] {
        testpmd.order(&format!("set fwd {mode}\nset portlist {ports}"));
        succeed(&mut host.pmuscope(&format!("start {pid} {sampling}")));
        testpmd.order("start");
        let dropped =
            |snapshot: &Value| rows(snapshot, "lcore-1").iter().filter_map(|row| row["dropped"].as_u64()).sum::<u64>();
        host.show_when(pid, |snapshot| dropped(snapshot) > 10_000);
        let printed = testpmd.order("stop");
        let (_, totals) = printed.split_once("Accumulated forward statistics").unwrap();
        let own = totals.split_once("TX-dropped:").unwrap().1.split_whitespace().next().unwrap();
        assert_eq!(dropped(&host.show(pid)).to_string(), own, "{mode} {sampling}");
    }
    // The port has 16 rings, of which one is in use.
    assert_mentions(succeed(&mut host.pmuscope(&format!("show {pid}"))), &["1023  1023  100.0%", "15 empty rings"]);
    testpmd.quit();
}

#[test]
fn a_table_has_one_line_for_a_ports_queues_and_can_be_sorted() {
    let Some((host, _turn)) = host() else { return };
    let mut testpmd = Testpmd::start(host.pmuscope("run --"), &eal("--vdev net_null0"), "--rxq 64 --txq 64");
    let pid = testpmd.pid();
    testpmd.order("start");
    host.show_when(pid, |snapshot| packets(snapshot, "lcore-1", "tx.0.63") > 0);
    testpmd.stop();
    let lines = |options: &str| {
        let table = succeed(&mut host.pmuscope(&format!("show {pid} {options}")));
        let nodes = table.lines().skip_while(|line| !line.starts_with("node")).skip(1);
        let nodes = nodes.take_while(|line| !line.is_empty() && !line.starts_with("thread:"));
        Vec::from_iter(nodes.map(|line| Vec::from_iter(line.split_whitespace().map(str::to_owned))))
    };
    let grouped = lines("");
    assert_eq!(Vec::from_iter(grouped.iter().map(|cells| &cells[0])), ["app", "rx.0.*", "tx.0.*"]);
    assert_eq!(grouped[1][2], packets(&host.show(pid), "lcore-1", "rx.").to_string());
    assert_eq!(lines("--per-queue").len(), 129);

    let sorted: Value =
        serde_json::from_str(&succeed(&mut host.pmuscope(&format!("show {pid} --sort cost --json")))).unwrap();
    let costs =
        Vec::from_iter(rows(&sorted, "lcore-1").into_iter().map(|row| row["events"]["ticks"]["value"].as_u64()));
    assert!(costs.len() == 129 && costs.is_sorted_by(|a, b| a >= b), "{costs:?}");
    let cost_of = |start: &str| {
        let rows = rows(&sorted, "lcore-1").into_iter().filter(|row| row["node"].as_str().unwrap().starts_with(start));
        rows.filter_map(|row| row["events"]["ticks"]["value"].as_u64()).sum::<u64>()
    };
    let in_table = lines("--sort cost");
    assert!(
        in_table.is_sorted_by_key(|cells| std::cmp::Reverse(cost_of(cells[0].trim_end_matches('*')))),
        "{in_table:?}"
    );
    testpmd.quit();
}

/// glibc gives a thread an arena of 64 MB when it first calls malloc, and `mlockall` would have to lock all that.
#[test]
fn reading_the_rings_gives_the_control_thread_no_arena() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --off --"), "");
    application.order("leave 1");
    let pid = application.pid();
    let megabytes = || {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
        size.split_whitespace().next().unwrap().parse::<i64>().unwrap() / 1024
    };
    let before = megabytes();
    application.steer(&host, "start");
    host.show_when(pid, |snapshot| resource(snapshot, "ring", "first")["used"] == 1);
    let growth = megabytes() - before;
    application.end();
    assert!(growth < 32, "{growth} MB");
}
