//! The rules, on real cases and on synthetic ones.

use std::fs;

use pmuscope_lab::sysfs::Tree;
use serde_json::{Value, json};

use crate::fixture::{Pci, at, mlx5, plug, readings};
use crate::support::*;
use crate::{assert_within, number, pick, shared};

fn judge(rates: &[(&str, f64)], args: &str) -> Value {
    let host = Host::new();
    ["before", "after"].iter().zip(readings(rates)).for_each(|(file, text)| fs::write(host.path(file), text).unwrap());
    host.json(&format!("pcie --ethtool before after --seconds 1 {args}"))
}

fn ruling(report: &Value) -> String {
    format!("{} {}", report["verdict"].as_str().unwrap(), report["confidence"].as_str().unwrap())
}

#[test]
fn each_real_case_gets_its_stated_verdict() {
    let (host, Some(dir)) = (Host::new(), shared("cases")) else { return };
    let cases: Vec<_> = fs::read_dir(dir).unwrap().map(|case| case.unwrap().path()).collect();
    for case in &cases {
        let text = fs::read_to_string(case.join("case.txt")).unwrap();
        let line = |start| text.lines().find_map(|line| line.strip_prefix(start)).unwrap();
        let printed = Outcome::of(host.command(&format!("{} --json", line("pmuscope "))).current_dir(case)).success();
        let report: Value = serde_json::from_str(&printed).unwrap();
        let (stated, advice) = line("verdict: ").split_once("; the advice names ").unwrap_or((line("verdict: "), ""));
        let is_named = stated.split([' ', ',']).any(|word| word == report["verdict"]);
        assert_eq!(is_named, !stated.starts_with("anything but"), "{text}\n{report}");
        assert_mentions(&report["next"], &Vec::from_iter(advice.split(" and ")));
    }
    assert!(cases.len() >= 4);
}

/// Gen3 x16 carries 82 Mpps of 60 bytes to the host, or 147 with compression.
#[test]
fn the_verdict_follows_where_packets_are_dropped_and_how_full_the_link_is() {
    let stall = ("outbound_pci_stalled_wr_events", 1.0);
    let plus = |rates: Vec<(&'static str, f64)>, more| [rates, vec![more]].concat();
    let sending = |mpps: f64| vec![("tx_vport_unicast_packets", mpps * 1e6), ("tx_vport_unicast_bytes", mpps * 60e6)];
    for (rates, args, expected, advice) in [
        (mlx5(60.0, [80.0, 15.0, 0.0]), "", "pcie medium", "rx_cqe_compress on"),
        (mlx5(60.0, [74.0, 14.0, 0.1]), "--cpu-idle 39", "pcie high", "rx_cqe_compress on"),
        (plus(mlx5(60.0, [80.0, 15.0, 0.0]), stall), "", "pcie high", "wider link"),
        (mlx5(60.0, [80.0, 15.0, 0.0]), "--cpu-idle 0", "pcie low", ""),
        (plus(mlx5(60.0, [80.0, 0.0, 0.0]), ("tx_pause_ctrl_phy", 5e4)), "", "pcie low", "flow control"),
        (plus(mlx5(60.0, [20.0, 60.0, 0.0]), stall), "", "pcie low", "DDIO"),
        (sending(92.0), "", "pcie low", "larger bursts"),
        (mlx5(60.0, [4.0, 0.0, 21.0]), "", "cpu medium", "more queues"),
        (mlx5(60.0, [30.0, 13.0, 44.0]), "--cpu-idle 1%", "cpu high", "topdown"),
        (mlx5(60.0, [80.0, 1.0, 20.0]), "", "cpu low", "--cpu-idle"),
        (mlx5(60.0, [10.0, 0.0, 1.0]), "--cpu-idle 60", "unknown low", "larger rings"),
        (mlx5(60.0, [10.0, 30.0, 0.0]), "--cpu-idle 60", "unknown low", "DDIO"),
        (plus(mlx5(60.0, [25.0, 30.0, 0.0]), ("rx0_xdp_drop", 25e6)), "", "unknown low", "more queues"),
        // The same rate that fills the link leaves room on it once completions are compressed.
        (plus(mlx5(60.0, [80.0, 15.0, 0.0]), ("rx_cqe_compress_pkts", 80e6)), "", "unknown low", "DDIO"),
        // Only compression allows this rate, though no counter shows it under DPDK.
        (mlx5(60.0, [101.0, 43.0, 0.0]), "", "unknown low", ""),
        // A trace of a stall decides nothing.
        (plus(mlx5(60.0, [10.0, 30.0, 0.0]), ("outbound_pci_stalled_wr", 0.25)), "", "unknown low", "DDIO"),
        // Under DPDK the kernel's queues get nothing, and ethtool has no overruns but theirs.
        (plus(mlx5(60.0, [30.0, 0.0, 0.0]), ("rx_packets", 5.0)), "", "unknown low", ""),
        (plus(mlx5(60.0, [30.0, 0.0, 0.0])[..4].to_vec(), ("rx_xdp_drop", 30e6)), "", "not-limited high", ""),
        // TCP backs off.
        (plus(mlx5(1514.0, [8.0, 0.002, 0.0]), stall), "", "pcie medium", "wider link"),
        (sending(2.0), "", "unknown low", "sender"),
        (mlx5(60.0, [1e-4, 0.0, 0.0]), "", "unknown low", "under the load"),
        (mlx5(60.0, [20.0, 0.0, 0.001]), "", "not-limited high", "more traffic"),
        (mlx5(60.0, [80.0, 0.0, 0.0]), "", "not-limited medium", ""),
        (mlx5(60.0, [14.88, 0.0, 0.0]), "", "line-rate medium", "faster port"),
        (mlx5(60.0, [14.88, 0.0, 0.0]), "--port-speed 10", "line-rate high", ""),
        (mlx5(60.0, [14.88, 0.0, 0.0]), "--port-speed 100", "not-limited high", ""),
        (mlx5(60.0, [14.88, 0.0, 10.0]), "", "cpu medium", ""),
    ] {
        let report = judge(&rates, &format!("--gen 3 --lanes 16 {args}"));
        assert_eq!(ruling(&report), expected, "{rates:?} {args}: {report}");
        assert_mentions(&report["next"], &[advice]);
        assert!(expected.starts_with("unknown") || report["evidence"]["for"][0].is_string(), "{report}");
    }
}

#[test]
fn large_frames_fill_a_narrow_link_and_nothing_is_claimed_of_a_link_that_is_unknown_or_impossible() {
    let rates = mlx5(1500.0, [4.1, 4.1, 0.0]);
    assert_eq!(ruling(&judge(&rates, "--gen 3 --lanes 8")), "pcie medium");
    for (args, gap) in [("", "--gen and --lanes"), ("--gen 1 --lanes 1", "which cannot be")] {
        let report = judge(&rates, args);
        assert_eq!(report["verdict"], "unknown");
        assert_mentions(&report["unmeasured"], &[gap]);
    }
}

#[test]
fn a_narrow_link_that_ends_near_a_standard_speed_is_not_taken_for_the_line() {
    assert_eq!(ruling(&judge(&mlx5(1514.0, [4.06, 0.05, 0.0]), "--gen 3 --lanes 8")), "pcie medium");
    assert_eq!(ruling(&judge(&mlx5(1514.0, [4.06, 0.0, 0.0]), "--gen 3 --lanes 8")), "line-rate low");
}

#[test]
fn packets_and_drops_that_a_function_cannot_see_are_not_taken_for_none() {
    let mut port = mlx5(60.0, [0.002, 12.0, 0.0]);
    port[0].1 = 98e6;
    let report = judge(&port, "--gen 3 --lanes 16");
    assert_mentions(&report["summary"], &["is not known"]);
    assert_mentions(&report["unmeasured"], &["87.8% of the port's packets"]);
    let mut function = mlx5(60.0, [20.0, 0.0, 0.0]);
    function[0].1 = 0.0;
    assert_eq!(judge(&function, "--gen 3 --lanes 16")["verdict"], "unknown");
    let iavf = [("rx-0.packets", 5e6), ("rx-0.bytes", 3e8), ("rx_discards", 9e6)];
    assert_eq!(ruling(&judge(&iavf, "--driver iavf")), "cpu low");
}

/// The names are those of Linux 6.12's drivers and of DPDK's. Each takes 5 Mpps of 100 bytes.
#[test]
fn each_drivers_counters_are_recognised_and_mean_the_same() {
    let kernel = "rx_packets=5 rx_bytes=500";
    let (dpdk, intels) = ("rx_good_packets=5 rx_good_bytes=500", "rx_good_packets=5 rx_good_bytes=600");
    for (driver, common, own, drops) in [
        ("i40e", kernel, "port.rx_discards=2 rx_missed_errors=1 rx_dropped=0", json!([2e6, 1e6, null])),
        ("i40e", kernel, "port.rx_dropped=2 rx_dropped=1", json!([2e6, 1e6, null])),
        (
            "i40e",
            intels,
            "rx_flow_director_atr_match_packets=0 rx_missed_errors=3 rx_dropped_packets=2",
            json!([2e6, 1e6, null]),
        ),
        (
            "ice",
            "rx_queue_0_packets=2 rx_queue_11_packets=3",
            "rx_unicast.nic=8 rx_bytes.nic=832 rx_dropped.nic=2 rx_dropped=1",
            json!([2e6, 1e6, null]),
        ),
        ("ice", intels, "rx_len_errors=0 rx_missed_errors=3 rx_dropped_packets=2", json!([2e6, 1e6, null])),
        ("ixgbe", kernel, "rx_no_dma_resources=1 rx_missed_errors=2", json!([null, 1e6, 2e6])),
        ("ixgbe", dpdk, "rx_total_missed_packets=2 rx_missed_errors=2 rx_q0_errors=1", json!([null, 1e6, 2e6])),
        ("mlx5", dpdk, "rx_phy_packets=8 rx_phy_discard_packets=2 rx_missed_errors=1", json!([2e6, 1e6, null])),
        ("mlx5", "", "rx_packets_phy=8 rx_bytes_phy=832 rx_discards_phy=2 rx_out_of_buffer=1", json!([2e6, 1e6, null])),
        ("mlx5", dpdk, "rx_discards_phy=2 rx_missed_errors=1", json!([2e6, 1e6, null])),
        ("ena", "", "queue_0_rx_cnt=5 queue_0_rx_bytes=500 pps_allowance_exceeded=1", json!([null, null, null])),
        ("generic", kernel, "rx_missed_errors=2 rx_dropped=1", json!([null, null, 3e6])),
    ] {
        let pairs = common.split_whitespace().chain(own.split(' ')).filter_map(|pair| pair.split_once('='));
        let report = judge(&Vec::from_iter(pairs.map(|(name, rate)| (name, rate.parse::<f64>().unwrap() * 1e6))), "");
        assert_eq!(pick(&report["traffic"], "driver rx_pps rx_size"), json!([driver, 5e6, 100.0]), "{own}");
        assert_eq!(pick(&report["traffic"], "port_drops ring_drops other_drops"), drops, "{own}");
        assert_eq!(report["verdict"] == "nic", driver == "ena");
    }
}

/// A two-port card on Gen3 x16, with its readings as a capture has them.
fn replay(rates: &[Vec<(&str, f64)>], idle: Value, stack: Value, socket: Value) -> Value {
    let tree = Tree::machine("skylakex").source("uncore_iio_1", &[("die0", "0000:17")]);
    let mut nics = json!({});
    for (address, rates) in ["18:00.0", "18:00.1"].into_iter().zip(rates) {
        plug(&tree, &[("17:00.0", Pci::port([3, 16])), (address, Pci::nic([3, 16]))]);
        let [before, after] = [0.0, 1.0]
            .map(|seconds| Value::from_iter(rates.iter().map(|(name, rate)| (*name, (rate * seconds) as u64))));
        let mut stack = stack.clone();
        stack["instance"] = "uncore_iio_1".into();
        nics[format!("0000:{address}")] = json!({
            "counters": {"source": "synthetic", "seconds": 1, "before": before, "after": after},
            "idle": idle, "uncore": {"stacks": [stack], "socket": socket},
        });
    }
    tree.write("pcie.json", &json!({"schema": 1, "nics": nics}).to_string());
    Host::new().json(&at(&tree, "pcie 18:00.0"))
}

#[test]
fn the_hosts_counters_tell_a_stalled_link_from_a_slow_nic() {
    let (stalled, idle) =
        ([mlx5(60.0, [10.0, 30.0, 0.0])], |is_remote| json!({"share": 0.5, "of": "CPU 0", "is_remote": is_remote}));
    for (iotlb, ddio, is_remote, expected, advice, not) in [
        (1e3, 80.0, false, "memory medium", "DDIO", "IOMMU"),
        (9e6, 2.0, false, "memory medium", "IOMMU", "DDIO"),
        (1e3, 2.0, true, "memory low", "NUMA", "DDIO"),
        (1e3, 2.0, false, "nic medium", "vendor", "DDIO"),
    ] {
        let report =
            replay(&stalled, idle(is_remote), json!({"iotlb_misses": iotlb}), json!({"ddio_write_misses": ddio}));
        assert_eq!(ruling(&report), expected, "{report}");
        assert!(report["next"].to_string().contains(advice) && !report["next"].to_string().contains(not), "{report}");
    }
}

#[test]
fn the_stacks_transactions_overrule_the_model_only_where_each_is_one_tlp() {
    // The model gives 49% for these. The NIC writes 64 bytes three times for each, and reads a descriptor.
    let stack = json!({"written": 40e6 * 192.0, "writes": 120e6, "read": 40e6 * 16.0, "reads": 40e6});
    let report = replay(&[mlx5(60.0, [40.0, 10.0, 0.0])], Value::Null, stack, json!({}));
    assert_within(number(&report["load"]["measured"]["to_host"]), 40e6 * (192.0 + 4.0 * 24.0) * 8.0 / 113.7e9, 0.001);
    assert_eq!(ruling(&report), "pcie high");

    // Were these TLPs, the link would be 82% full.
    let stack = json!({"written": 5.5e6 * 1536.0, "writes": 5.5e6 * 24.0});
    let report = replay(&[mlx5(1500.0, [5.5, 1.0, 0.0])], Value::Null, stack, json!({}));
    assert_eq!((&report["load"]["is_lower_bound"], ruling(&report)), (&json!(true), "unknown low".to_owned()));
}

#[test]
fn both_ports_of_a_card_fill_one_link() {
    let half = || mlx5(60.0, [40.0, 10.0, 0.0]);
    assert_eq!(replay(&[half()], Value::Null, json!({}), json!({}))["verdict"], "unknown");
    let report = replay(&[half(), half()], Value::Null, json!({}), json!({}));
    assert_eq!(report["verdict"], "pcie");
    assert_mentions(&report["evidence"]["for"], &["97.0% of the link", "the other NICs on it (1)"]);
}

#[test]
fn the_first_releases_readings_still_replay() {
    let tree = Tree::machine("skylakex").source("uncore_iio_1", &[("die0", "0000:17")]);
    plug(&tree, &[("17:00.0", Pci::port([3, 16])), ("18:00.0", Pci::nic([3, 16]))]);
    tree.write("pcie.json", include_str!("../samples/readings-1.json"));
    let report = Host::new().json(&at(&tree, "pcie 18:00.0"));
    assert_eq!(
        pick(&report["counter"], "bytes_written bytes_read writes reads iotlb_misses"),
        json!([128e7, 16e6, 2e7, 25e4, 1e3])
    );
    let found = json!([
        report["verdict"],
        report["traffic"]["rx_pps"],
        report["idle"]["share"],
        report["device"]["port_mbps"],
        report["socket"]["memory"]
    ]);
    assert_eq!(found, json!(["memory", 1e7, 0.5, 100_000, 9000.0]));
    assert_mentions(&report["unmeasured"], &["its fix"]);
    tree.write("pcie.json", &include_str!("../samples/readings-1.json").replace(r#""seconds":2.0"#, r#""seconds":0"#));
    Host::new().run(&at(&tree, "pcie")).assert_fails(1, &["0000:18:00.0 are damaged"]);
}
