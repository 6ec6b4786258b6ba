//! testpmd's own packet counts are the expected values.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use pmuscope_lab::needs::{eventually, has_pmu, program};
use pmuscope_lab::telemetry::{Client, items};
use pmuscope_lab::testpmd::Testpmd;
use serde_json::Value;

use crate::support::*;
use crate::{as_driver, eal, host, write_capture};

const NULL: &str = "--vdev net_null0";

/// Forwards until the plug-in has seen so many more packets leave, and returns testpmd's counts.
#[track_caller]
fn forward(host: &Host, testpmd: &mut Testpmd, at_least: u64) -> [u64; 2] {
    let before = packets(&host.show(testpmd.pid()), "lcore-1", "tx.");
    testpmd.order("start");
    host.show_when(testpmd.pid(), |snapshot| packets(snapshot, "lcore-1", "tx.") >= before + at_least);
    testpmd.stop()
}

#[track_caller]
fn assert_totals(snapshot: &Value, runs: &[[u64; 2]]) {
    let [received, sent] = [0, 1].map(|side| runs.iter().map(|run| run[side]).sum::<u64>());
    let found = ["rx.", "app", "tx."].map(|start| packets(snapshot, "lcore-1", start));
    assert_eq!(found, [received, received, sent], "{snapshot}");
}

fn node_names(snapshot: &Value) -> Vec<&str> {
    let mut names: Vec<&str> = rows(snapshot, "lcore-1").iter().map(|row| row["node"].as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

#[test]
fn net_null_is_counted_exactly_through_taskset_and_across_a_restart_with_more_queues() {
    let Some((host, _turn)) = host() else { return };
    for sampling in ["--sample 1", "--budget 3"] {
        let launcher = host.pmuscope(&format!("run {sampling} --output run.json -- taskset -c 0-1023"));
        let mut testpmd = Testpmd::start(launcher, &eal(NULL), "");
        let first = forward(&host, &mut testpmd, 100_000);
        let snapshot = host.show(testpmd.pid());
        assert_totals(&snapshot, &[first]);
        assert_eq!(
            (node_names(&snapshot), snapshot["app"].as_str()),
            (vec!["app", "rx.0.0", "tx.0.0"], Some("dpdk-testpmd"))
        );
        assert_eq!(calls_packets_and_idle(row(&snapshot, "lcore-1", "app")), [first[0] / 32, first[0], 0]);

        testpmd.order("port stop all\nport config all rxq 3\nport config all txq 3\nport start all");
        let second = forward(&host, &mut testpmd, 100_000);
        let said = testpmd.quit();
        let snapshot = host.json("run.json");
        assert_totals(&snapshot, &[first, second]);
        // The lcore goes round the queues, and each gives a whole burst.
        for node in ["rx.0.1", "rx.0.2", "tx.0.1", "tx.0.2"] {
            assert!((3 * packets(&snapshot, "lcore-1", node)).abs_diff(second[0]) < 3 * 32, "{node}: {snapshot}");
        }
        assert!(row(&snapshot, "lcore-1", "tx.0.0")["metrics"]["ticks_per_packet"]["value"].as_f64() > Some(0.0));
        assert!(!snapshot["notes"].to_string().contains("missing"), "{snapshot}");
        assert_eq!(said.len(), usize::from(!has_pmu()), "{said:?}");
        said.iter().for_each(|line| assert_mentions(line, &["cycles, instructions absent"]));
    }
}

#[test]
fn net_pcap_has_its_idle_polls_apart_and_dpdks_client_reads_it_on_the_applications_socket() {
    let Some(((host, _turn), client)) = host().zip(program("dpdk-telemetry.py")) else { return };
    write_capture(&host.path("in.pcap"), 1000, &[[198, 18, 0, 1]]);
    let eal = eal("--file-prefix own --vdev net_pcap0,rx_pcap=in.pcap,tx_pcap=out.pcap");
    let mut testpmd = Testpmd::start(host.pmuscope("run --sample 3 --label zone=Zürich --"), &eal, "");
    testpmd.order("start");
    host.show_when(testpmd.pid(), |snapshot| {
        rows(snapshot, "lcore-1")
            .iter()
            .any(|row| row["node"] == "rx.0.0" && row["idle"]["calls"].as_u64() > Some(1000))
    });
    assert_eq!(testpmd.stop(), [1000, 1000]);
    let snapshot = host.show(testpmd.pid());
    let [rx, app, tx] = ["rx.0.0", "app", "tx.0.0"].map(|node| calls_packets_and_idle(row(&snapshot, "lcore-1", node)));
    assert_eq!((&rx[..2], app, tx), (&[32, 1000][..], rx, [32, 1000, 0]));

    let mut client = host
        .command("python3")
        .arg(client)
        .args(["-f", "own"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    client.stdin.take().unwrap().write_all(b"/\n/pmu/stats\n/pmu/info\n/pmu/start,--sample 0\n").unwrap();
    let printed = client.wait_with_output().unwrap().stdout;
    let replies: Vec<Value> = serde_json::Deserializer::from_slice(&printed).into_iter().map(Result::unwrap).collect();
    assert_mentions(&replies[0], &["/ethdev/list", "/pmu/start", "/pmu/threads"]);
    let stats = &replies[1]["/pmu/stats"]["rows"];
    assert!(items(stats).iter().any(|row| row["node"] == "tx.0.0" && row["packets"] == 1000), "{stats}");
    assert_eq!(*stats, Client::of(&snapshot.to_string()).ask("/pmu/stats")["rows"]);
    assert_eq!(replies[2]["/pmu/info"]["details"]["0"]["value"], "Z??rich");
    assert_mentions(&replies[3]["/pmu/start"]["error"], &["--sample"]);
    assert_mentions(succeed(&mut host.pmuscope("list apps")), &["dpdk-testpmd"]);

    let page = host.exporter().scrape();
    let is_it = |line: &&str| line.starts_with("pmuscope_node_packets_total") && line.contains("\"tx.0.0\"");
    assert!(page.lines().find(is_it).is_some_and(|line| line.ends_with(" 1000")), "{page}");
}

#[test]
fn a_bond_counts_once_and_a_port_that_appears_later_is_followed() {
    let Some((host, _turn)) = host() else { return };
    let member = if dpdk::release(&host) < (23, 11) { "slave" } else { "member" };
    let eal = eal(&format!("{NULL} --vdev net_null1 --vdev net_bonding0,mode=0,{member}=net_null0,{member}=net_null1"));
    let mut testpmd = Testpmd::start(host.pmuscope("run --sample 4 --"), &eal, "--portmask 4 --port-topology loop");
    // A bond takes a member into use once it has seen its link.
    let mut runs = vec![forward(&host, &mut testpmd, 100_000)];
    let snapshot = host.show(testpmd.pid());
    assert_totals(&snapshot, &runs);
    assert_eq!(node_names(&snapshot), ["app", "rx.2.0", "tx.2.0"]);

    testpmd.order("port attach net_null2\nport start 3\nset portlist 3");
    runs.push(forward(&host, &mut testpmd, 100_000));
    let snapshot = host.show(testpmd.pid());
    assert_totals(&snapshot, &runs);
    assert_eq!(packets(&snapshot, "lcore-1", "rx.3.0"), runs[1][0]);
    testpmd.quit();
}

#[test]
fn top_shows_the_plugins_nodes() {
    let Some((host, _turn)) = host() else { return };
    let mut testpmd = Testpmd::start(host.pmuscope("run --"), &eal(NULL), "--rxq 2 --txq 2");
    testpmd.order("start");
    if let Some(screen) = host.top(testpmd.pid(), "tx.0.*") {
        assert_mentions(screen, &["rx.0.*", "app"]);
    }
}

#[test]
fn a_port_has_nodes_for_its_own_queues_only() {
    let Some((host, _turn)) = host() else { return };
    // This driver allocates its table of queues itself, and no longer than it needs.
    let testpmd = Testpmd::start(host.pmuscope("run --"), &eal("--vdev net_ring0"), "--rxq 2 --txq 2");
    let (nodes, _) = Client::of(&host.show(testpmd.pid()).to_string()).list("/pmu/nodes", "nodes");
    let names: Vec<&str> = nodes.iter().map(|node| node["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["app", "wait_or_work", "rx.other", "tx.other", "rx.0.0", "rx.0.1", "tx.0.0", "tx.0.1"]);
}

#[test]
fn the_note_on_too_many_queues_is_in_each_epoch_that_has_them() {
    let Some((host, _turn)) = host() else { return };
    let mut testpmd = Testpmd::start(host.pmuscope("run --"), &eal(NULL), "--rxq 400 --txq 400");
    let pid = testpmd.pid();
    let is_noted_after_reset = || {
        succeed(&mut host.pmuscope(&format!("reset {pid}")));
        host.show(pid)["notes"].to_string().contains("queues past the first 768")
    };
    assert!(is_noted_after_reset());
    testpmd.order("port stop all\nport config all rxq 1\nport config all txq 1\nport start all");
    assert!(!is_noted_after_reset());
}

/// Whether port 0's receive function is in the plug-in.
fn is_wrapped(pid: u32) -> bool {
    use std::os::unix::fs::FileExt;
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let hex = |text: &str| u64::from_str_radix(text, 16).unwrap();
    let range =
        |line: &str| line.split(' ').next().unwrap().split_once('-').map(|(from, to)| hex(from)..hex(to)).unwrap();
    let table =
        maps.lines().filter(|line| line.ends_with("dpdk-testpmd") || line.contains("librte_ethdev")).find_map(|line| {
            let mut nm = std::process::Command::new("nm");
            let symbols = succeed(nm.args(["-D", "--defined-only", line.split(' ').next_back()?]));
            let symbol = symbols.lines().find(|symbol| symbol.contains(" rte_eth_fp_ops"))?;
            Some(range(line).start + hex(symbol.split(' ').next()?))
        });
    // The function is the table's first word in 22.11, and its third from 23.11 on.
    let mut words = [0; 24];
    std::fs::File::open(format!("/proc/{pid}/mem")).unwrap().read_exact_at(&mut words, table.unwrap()).unwrap();
    let [first, third] = [0, 16].map(|at| u64::from_ne_bytes(words[at..at + 8].try_into().unwrap()));
    let mut plugin = maps.lines().filter(|line| line.contains("libpmuscope-dpdk")).map(range);
    plugin.any(|range| range.contains(&first) || range.contains(&third))
}

#[test]
fn stop_takes_the_wrappers_out_and_start_puts_them_back() {
    let Some((host, _turn)) = host() else { return };
    let mut testpmd = Testpmd::start(host.pmuscope("run --off --"), &eal(&format!("--file-prefix own {NULL}")), "");
    let pid = testpmd.pid();
    let dpdks = Client::connect(host.path("dpdk/own/dpdk_telemetry.v2")).unwrap();
    dpdks.receive().unwrap();
    testpmd.order("start");
    assert!(!is_wrapped(pid));
    for round in 0..20 {
        dpdks.order(if round % 2 == 0 { "/pmu/start,--sample 1" } else { "/pmu/start,--budget 1 --histogram" });
        assert!(is_wrapped(pid));
        host.show_when(pid, |snapshot| packets(snapshot, "lcore-1", "tx.0.0") > 0);
        succeed(&mut host.pmuscope(&format!("stop {pid}")));
        assert!(!is_wrapped(pid));
    }
    testpmd.stop();
    succeed(&mut host.pmuscope(&format!("start {pid}")));
    let run = forward(&host, &mut testpmd, 1000);
    assert_totals(&host.show(pid), &[run]);

    // A thread that only sends has its bursts too.
    testpmd.order("set fwd txonly");
    succeed(&mut host.pmuscope(&format!("start {pid} --sample 8")));
    let [_, sent] = forward(&host, &mut testpmd, 100_000);
    let snapshot = host.show(pid);
    assert_eq!(["rx.", "app", "tx."].map(|start| packets(&snapshot, "lcore-1", start)), [0, sent, sent]);
    assert_eq!(row(&snapshot, "lcore-1", "app")["events"]["ticks"]["status"], "estimated");
    testpmd.quit();
}

#[test]
fn as_a_driver_it_attaches_late_and_says_so() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let mut launcher = host.command("env");
    launcher.env("PMUSCOPE", "--name late");
    let eal = eal(&format!("{NULL} {driver}"));
    let mut testpmd = Testpmd::start(launcher, &eal, "");
    let mut runs = Vec::new();
    for _ in 0..2 {
        eventually("the wrappers", || is_wrapped(testpmd.pid()).then_some(()));
        runs.push(forward(&host, &mut testpmd, 1000));
        testpmd.order("port stop all\nport start all");
    }
    let snapshot = host.show(testpmd.pid());
    let [received, sent] = [0, 1].map(|side| runs[0][side] + runs[1][side]);
    assert_eq!(["rx.0.0", "tx.0.0"].map(|node| packets(&snapshot, "lcore-1", node)), [received, sent]);
    assert_eq!(snapshot["app"], "late");
    assert_mentions(&snapshot["notes"], &["attached late"]);
    assert_mentions(&testpmd.quit()[0], &["attached late"]);
    assert!(!std::fs::read_dir(host.path("")).unwrap().flatten().any(|file| file.path().is_file()));
}

#[test]
fn bad_options_and_another_release_get_one_line_and_it_forwards_on() {
    let Some((host, _turn)) = host() else { return };
    std::fs::write(host.path("year.c"), "unsigned rte_version_year(void) { return 19; }").unwrap();
    let other_release = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("year.so");
    succeed(host.command("gcc").args(["-shared", "-fPIC", "year.c", "-o"]).arg(&other_release));
    for (options, variable, part) in [
        ("--sample 0", ("A", ""), "--sample is `0`"),
        ("--smaple 4", ("A", ""), "--smaple"),
        ("", ("PMUSCOPE", "-b nothing"), "(fix: "),
        ("", ("PMUSCOPE_PLUGIN", "/nowhere"), "no plug-in at /nowhere"),
        ("", ("LD_PRELOAD", other_release.to_str().unwrap()), "no plug-in for DPDK 19.11 (fix: cargo xtask dist"),
    ] {
        let mut launcher = host.pmuscope(&format!("run {options} --"));
        launcher.env(variable.0, variable.1);
        let mut testpmd = Testpmd::start(launcher, &eal(NULL), "");
        eventually("packets", || (testpmd.forward_for(Duration::from_millis(10))[1] > 0).then_some(()));
        assert!(!is_wrapped(testpmd.pid()));
        let [line] = testpmd.quit().try_into().unwrap();
        assert_mentions(line, &["counting nothing", part]);
    }
}

#[test]
fn pcie_reads_a_ports_xstats_and_its_lcores_empty_polls() {
    let Some((host, _turn)) = host() else { return };
    let tree = pmuscope_lab::sysfs::Tree::without_pmu();
    tree.write("sys/bus/pci/devices/0000:01:00.0/class", "0x020000");
    std::os::unix::fs::symlink(host.path(""), tree.root().join("run")).unwrap();
    for (devices, size, idle) in
        [("--vdev net_null0,size=200", 200.0.into(), 0.0), ("--vdev net_null0,no-rx=1", Value::Null, 1.0)]
    {
        let mut testpmd = Testpmd::start(host.pmuscope("run --"), &eal(&format!("--file-prefix own {devices}")), "");
        testpmd.order("start");
        host.show_when(testpmd.pid(), |snapshot| !rows(snapshot, "lcore-1").is_empty());
        let args = format!("--root {} pcie 01:00.0 --dpdk own:0 --seconds 0.2 --json", tree.root().display());
        let report: Value =
            serde_json::from_str(&succeed(host.pmuscope(&args).env("RUNTIME_DIRECTORY", "/run"))).unwrap();
        assert_eq!(report["idle"]["share"], idle, "{report}");
        // net_null counts no bytes in some releases.
        assert!([size, Value::Null].contains(&report["traffic"]["rx_size"]), "{report}");
        assert_eq!(report["traffic"]["rx_pps"].as_f64() > Some(0.0), idle == 0.0, "{report}");
        assert_eq!(report["device"]["port_mbps"], 10_000);
        testpmd.quit();
    }
}
