//! The forms in which people paste counters and links, and the ways in which they save them. The values are made up.

use serde_json::{Value, json};

use crate::fixture::{rates, readings, report_with, run_with};
use crate::pick;
use crate::support::*;

const ETHTOOL_STATS: &str = "Show adapter(s) (eth0) statistics (ONLY that changed!)
Ethtool(eth0    ) stat:      2000000 (      2,000,000) <= rx_packets /sec
Ethtool(eth0    ) stat:    200000000 (    200,000,000) <= rx_bytes /sec
Ethtool(eth0    ) stat:       500000 (        500,000) <= rx_no_dma_resources /sec
";
const MLNX_PERF: &str = "Initializing mlnx_perf...
Sampling started.
      rx_vport_unicast_packets: 2,500,000.25
        rx_vport_unicast_bytes: 250,000,000 Bps      = 2,000 Mbps
              rx_out_of_buffer: 500,000
                          UP 0: 12.5                 Mbps = 100.00%
--------
";
const KERNEL_LINE: &str = "[    2.100000] ixgbe 0000:05:00.0: 8.000 Gb/s available PCIe bandwidth, limited by 5.0 GT/s \
    PCIe x2 link at 0000:00:1c.0 (capable of 32.000 Gb/s with 5.0 GT/s PCIe x8 link)\n";
const LSPCI_LINES: &str = "\t\t\tMaxPayload 128 bytes, MaxReadReq 1024 bytes
\t\tLnkCap:\tPort #0, Speed 5GT/s, Width x8, ASPM L0s
\t\tLnkSta:\tSpeed 5GT/s (ok), Width x2 (downgraded)\n";

/// Packets, bytes and missed packets after so many seconds at 2 Mpps of 100 bytes, with 0.5 Mpps missed.
fn totals(seconds: u64) -> [u64; 3] {
    [2_000_000, 200_000_000, 500_000].map(|rate| rate * seconds)
}

fn port_stats(port: u32, seconds: u64) -> String {
    let [packets, bytes, missed] = totals(seconds);
    format!(
        "  ######################## NIC statistics for port {port}  ########################
  RX-packets: {packets}   RX-missed: {missed}    RX-bytes:  {bytes}
  RX-errors: 0
  RX-nombuf:  0
  TX-packets: 0          TX-errors: 0          TX-bytes:  0

  Throughput (since last show)
  Rx-pps:      2000000          Rx-bps:   1600000000
  Tx-pps:            0          Tx-bps:            0
  ############################################################################\n"
    )
}

fn xstats(seconds: u64) -> String {
    let [packets, bytes, missed] = totals(seconds);
    format!(
        "###### NIC extended statistics for port 0\nrx_good_packets: {packets}\nrx_good_bytes: {bytes}\nrx_missed_errors: {missed}\n"
    )
}

fn bare_json(seconds: u64) -> String {
    let [packets, bytes, missed] = totals(seconds);
    format!("{{\"rx_good_packets\": {packets}, \"rx_good_bytes\": {bytes}, \"rx_missed_errors\": {missed}}}\n")
}

/// The interface starts to miss packets after ten seconds, and VPP leaves out a counter that is 0.
fn vpp(seconds: u64) -> String {
    let ([packets, bytes, _], [.., missed]) = (totals(seconds), totals(seconds - 10));
    let line = |name: &str, value: u64| if value > 0 { format!("    {name:40}{value:>16}\n") } else { String::new() };
    [
        "              Name                Idx   Link  Hardware\nTenGigabitEthernet5/0/0            1     up   TenGigabitEthernet5/0/0\n",
        "  Link speed: 10 Gbps\n    rx: queues 1 (max 128), desc 1024 (min 32 max 4096 align 8)\n",
        "    pci: device 8086:10fb subsystem 8086:0003 address 0000:05:00.00 numa 0\n    max rx packet len: 15872\n",
        &line("rx frames ok", packets),
        &line("rx bytes ok", bytes),
        &line("rx missed", missed),
        "    extended stats:\n",
        &line("  rx_good_packets", packets),
        &line("  rx good bytes", bytes),
        &line("  rx_missed_errors", missed),
        "local0                             0    down  local0\n  local\n",
    ]
    .concat()
}

fn ethtool(seconds: u64) -> String {
    let [packets, bytes, missed] = totals(seconds);
    format!("NIC statistics:\n     rx_missed_errors: {missed}\n     rx_packets: {packets}\n     rx_bytes: {bytes}\n")
}

/// Breaks lines at spaces, as a mail program does.
fn folded(text: &str) -> String {
    let mut folded = String::new();
    for mut line in text.lines() {
        while let Some(at) = line.get(..72).and_then(|start| start.rfind(' ')) {
            folded += &format!("> {}\n", &line[..at]);
            line = &line[at + 1..];
        }
        folded += &format!("> {line}\n");
    }
    folded
}

const WAYS_TO_SAVE: [fn(&str) -> String; 13] = [
    |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
    |text| text.trim_end().to_owned(),
    |text| format!("On Tuesday, somebody wrote:\n> > {}", text.replace('\n', "\n>>\n> > ")),
    |text| text.lines().map(|line| format!("  AB> {line}\n")).collect(),
    folded,
    |text| format!("Here it is:\n\n```text\n{text}```\n\nThanks\n"),
    |text| text.lines().map(|line| format!("`{}`\n", line.trim())).collect(),
    |text| text.lines().map(|line| format!("- **{}**  \n", line.replace('_', "\\_"))).collect(),
    |text| text.replace([' ', '\t'], "\u{a0}"),
    |text| text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n\n").collect(),
    |text| text.replace('_', "_\u{200b}").replace('"', "\u{201d}"),
    |text| format!("<pre>{}</pre>", text.replace('<', "&lt;").replace(' ', "&nbsp;").replace('\n', "<br>&gt; ")),
    |text| text.replace("rx", "\x1b[01;31m\x1b[Krx\x1b[m\x1b[K"),
];

/// The report on some files, which must be the same however they were saved.
#[track_caller]
fn however_saved(texts: &[String], args: &str) -> Value {
    let report = |save: &dyn Fn(&str) -> String| {
        let saved: Vec<String> = texts.iter().map(|text| save(text)).collect();
        (report_with(&Vec::from_iter(["a", "b"].into_iter().zip(saved.iter().map(String::as_str))), args), saved)
    };
    let (clean, _) = report(&str::to_owned);
    for save in WAYS_TO_SAVE {
        let (report, saved) = report(&save);
        assert_eq!(report, clean, "{}", saved[0]);
    }
    clean
}

#[track_caller]
fn assert_has_the_rates(report: &Value) {
    let traffic = &report["traffic"];
    let drops: f64 = ["port_drops", "ring_drops", "other_drops"].iter().filter_map(|kind| traffic[kind].as_f64()).sum();
    assert_eq!(json!([traffic["rx_pps"], traffic["rx_size"], drops]), json!([2e6, 100.0, 5e5]), "{report}");
}

#[test]
fn two_readings_in_any_form_give_their_rates_however_they_were_saved() {
    let both = |seconds| port_stats(0, seconds) + &xstats(seconds);
    for form in [ethtool, |seconds| port_stats(0, seconds), xstats, both, bare_json, vpp] {
        assert_has_the_rates(&however_saved(&[form(10), form(12)], "--ethtool a b --seconds 2 --gen 2 --lanes 8"));
        assert_has_the_rates(&report_with(&[("a", &(form(10) + &form(12)))], "--ethtool a --seconds 2"));
    }
    let [before, after] = [10, 11].map(|seconds| ethtool(seconds).replace('\n', " "));
    assert_has_the_rates(&report_with(&[("a", &before), ("b", &after)], "--ethtool a b --seconds 1"));
}

#[test]
fn vpp_gives_the_ports_driver_address_and_speed() {
    let report = report_with(&[("a", &vpp(10)), ("b", &vpp(11))], "--ethtool a b --seconds 1");
    assert_eq!(pick(&report["device"], "address port_mbps"), json!(["0000:05:00.0", 10_000]));
    assert_eq!(report["traffic"]["driver"], "ixgbe");
}

#[test]
fn a_listing_of_rates_is_taken_as_it_is_and_never_differenced() {
    for listing in [ETHTOOL_STATS, MLNX_PERF] {
        let report = however_saved(&[listing.to_owned()], "--ethtool a --gen 3 --lanes 8");
        assert_has_the_rates(&report);
        assert_eq!(report["verdict"], "cpu");
        let earlier = listing.replace("500,000", "499,000").replace("500000", "499000");
        assert_has_the_rates(&report_with(&[("a", &earlier), ("b", listing)], "--ethtool a b --seconds 5"));
        assert_has_the_rates(&report_with(&[("a", &(earlier + listing))], "--ethtool a"));
    }
}

#[test]
fn a_single_reading_gives_the_share_missed_and_no_rate() {
    let text = "NIC statistics:\n rx_packets: 999999000\n rx_bytes: 99999900000\n rx_missed_errors: 1000\n";
    let report = however_saved(&[text.to_owned()], "--ethtool a --gen 1 --lanes 1");
    assert_eq!(pick(&report, "verdict traffic load"), json!(["unknown", null, null]));
    assert_eq!(pick(&report["totals"], "drops loss"), json!([1000.0, 1e-6]));
    assert_mentions(run_with(&[("a", text)], "--ethtool a").success(), &["0.0001", "% of those offered", "sleep 10"]);
}

#[test]
fn a_single_reading_of_testpmd_has_its_throughput_but_no_rate_of_drops() {
    let report = report_with(&[("a", &port_stats(0, 10))], "--ethtool a --gen 3 --lanes 8");
    assert_eq!(pick(&report["traffic"], "rx_pps rx_size other_drops"), json!([2e6, 100.0, null]));
    assert_eq!(json!([report["verdict"], report["totals"]["loss"]]), json!(["unknown", 0.2]));
}

#[test]
fn a_link_in_any_form_is_the_same_however_it_was_saved() {
    let under = |heading: &str| format!("{heading} Ethernet controller: Acme\n{LSPCI_LINES}");
    let below_bridge = |heading: &str| {
        format!("00:1c.0 PCI bridge: Acme\n\tBus: primary=00, secondary=05, subordinate=05\n{}", under(heading))
    };
    let older_kernel = KERNEL_LINE.replace("5.0 GT/s PCIe", "5 GT/s");
    for (text, address, mps) in [
        (LSPCI_LINES.to_owned(), None, 128),
        (under("00:1c.0/05:00.0"), Some("0000:05:00.0"), 128),
        (under("0001:00:1c.0/05:00.0"), Some("0001:05:00.0"), 128),
        ("05:00.0 LnkCap: Speed 5GT/s, Width x8 LnkSta: Speed 5GT/s, Width x2\n".to_owned(), Some("0000:05:00.0"), 256),
        (under("00:1c.0/00.0"), None, 128),
        (below_bridge("00:1c.0/00.0"), Some("0000:05:00.0"), 128),
        (KERNEL_LINE.to_owned(), Some("0000:05:00.0"), 256),
        (older_kernel + "MaxPayload 128 bytes, MaxReadReq 512 bytes\n", Some("0000:05:00.0"), 128),
    ] {
        let report = however_saved(std::slice::from_ref(&text), "--lspci a");
        let expected = json!([2, 2, true, {"gen": 2, "lanes": 8}, mps]);
        assert_eq!(pick(&report["link"], "gen lanes downgraded capable mps"), expected, "{text}");
        assert_eq!(report["device"]["address"], json!(address), "{text}");
    }
}

#[test]
fn the_nic_is_found_among_the_other_devices_in_a_kernels_log() {
    let nvme =
        "pci 0000:02:00.0: 7.876 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x1 link at 0000:00:01.0\n";
    for (line, expected) in [
        (
            "mlx5_core 0000:03:00.0: 126.016 Gb/s available PCIe bandwidth (8.0 GT/s PCIe x16 link)",
            json!([3, 16, false]),
        ),
        ("ixgbe 0000:03:00.0: (Speed:5.0GT/s, Width: x4, Encoding Loss:20%)", json!([2, 4, null])),
        ("i40e 0000:03:00.0: PCI-Express: Speed 8.0GT/s Width x8", json!([3, 8, null])),
    ] {
        let report = report_with(&[("log", &format!("{nvme}{line}\n"))], "--lspci log");
        assert_eq!(pick(&report["link"], "gen lanes downgraded"), expected, "{line}");
    }
}

#[test]
fn text_that_may_be_totals_or_rates_is_refused() {
    let bare = |packets: &str| format!("rx_packets: {packets}\nrx_dropped: 2,000\n");
    for (a, b, args, status) in [
        (bare("5,000,000"), bare("5,001,000"), "a b --seconds 1", 1),
        (bare("5,000,000"), String::new(), "a", 1),
        ("rx_packets: 5000/s\nrx_dropped: 20\n".to_owned(), String::new(), "a", 1),
        (ethtool(10) + MLNX_PERF, String::new(), "a", 1),
        (ethtool(10), String::new(), "a --seconds 10", 2),
    ] {
        let outcome = run_with(&[("a", &a), ("b", &b)], &format!("--ethtool {args}"));
        outcome.assert_fails(status, &["ambiguous", "totals", "rates", "ethtool -S IF"]);
    }
}

#[test]
fn a_paste_that_is_cut_off_in_any_number_is_refused() {
    for (form, last_counter) in [
        (ethtool as fn(u64) -> String, "rx_bytes"),
        (|seconds| port_stats(0, seconds), "RX-bytes"),
        (bare_json, "rx_missed"),
    ] {
        let whole = [form(10), form(11)];
        for side in [0, 1] {
            let text = &whole[side];
            let last_line_ends = text.find(last_counter).map(|at| at + text[at..].find('\n').unwrap()).unwrap();
            let is_digit = |at: usize| text.as_bytes()[at].is_ascii_digit();
            for end in (1..last_line_ends).filter(|end| is_digit(end - 1) && is_digit(*end)).step_by(3) {
                let mut files = [("a", &*whole[0]), ("b", &*whole[1])];
                files[side].1 = &text[..end];
                run_with(&files, "--ethtool a b --seconds 1")
                    .assert_fails(1, &[&format!("{}: it is cut off", files[side].0), "fix: "]);
            }
        }
    }
    let up_to = |text: &'static str, end: &str| &text[..text.find(end).unwrap() + end.len()];
    for text in [up_to(ETHTOOL_STATS, " 5000"), up_to(MLNX_PERF, "250,000"), up_to(MLNX_PERF, ": 500,0")] {
        run_with(&[("a", text)], "--ethtool a").assert_fails(1, &["cut off", "fix: "]);
    }
    run_with(&[("a", "LnkCap: Speed 8GT/s, Width x16\nLnkSta: Speed 8GT/s, Width x1")], "--lspci a")
        .assert_fails(1, &["cut off"]);
}

#[test]
fn a_cut_that_shows_without_another_reading_is_refused() {
    for (text, option) in [
        ("NIC statistics:\n rx_packets: 5000000\n rx_bytes: 50000", "--ethtool"),
        ("Sampling started.\n rx_packets_phy: 5,000,000\n rx_bytes_phy: 500,000\n", "--ethtool"),
        ("Sampling started.\n rx_packets_phy: 5,000,000\n rx_discards_phy: 3,900,\n", "--ethtool"),
        (KERNEL_LINE.split_once(" link at").unwrap().0, "--lspci"),
    ] {
        run_with(&[("a", text)], &format!("{option} a")).assert_fails(1, &["cut off", "fix: "]);
    }
}

#[test]
fn a_paste_that_may_be_cut_off_gets_a_warning_and_a_whole_one_gets_none() {
    let whole = [70, 71].map(|n| format!("NIC statistics:\n rx_packets: {n}000000\n rx_missed_errors: {n}00000\n"));
    let [a, b] = whole.each_ref().map(|text| text[..text.len() - 3].to_owned());
    let longer = format!("{} tx_packets: 0\n", whole[0]);
    for (files, args, sign) in [
        ([&a, &b], "a", "no line break"),
        ([&a, &b], "a b --seconds 1", "no line break"),
        ([&format!("{a}\n"), &whole[1]], "a b --seconds 1", "much shorter"),
        ([&longer, &whole[1]], "a b --seconds 1", "goes on"),
    ] {
        let outcome = run_with(&[("a", files[0]), ("b", files[1])], &format!("--ethtool {args}"));
        assert_mentions(&outcome.stderr, &["may be cut off in the number of rx_missed_errors", sign, "ethtool -S IF"]);
    }
    assert_eq!(run_with(&[("a", &whole[0]), ("b", &whole[1])], "--ethtool a b --seconds 1").stderr, "");
}

#[test]
fn a_warning_about_rates_in_two_files_names_the_file_that_may_be_cut_off() {
    let busy = "Sampling started.\n tx_packets_phy: 5,000,000\n rx_packets_phy: 5,000,000";
    let quiet = "Sampling started.\n rx_packets_phy: 5,000\n";
    let outcome = run_with(&[("busy", busy), ("quiet", quiet)], "--ethtool busy quiet");
    assert_mentions(&outcome.stderr, &["busy may be cut off in the number of rx_packets_phy"]);
}

#[test]
fn a_listing_of_rates_is_judged_under_load_and_only_its_gauges_may_fall() {
    let line = |rate: i32, name: &str| format!("Ethtool(eth0    ) stat: {rate} ({rate}) <= {name} /sec\n");
    let quiet = ["rx_packets", "rx_bytes", "tx_packets", "tx_bytes"].map(|name| line(60, name)).concat();
    let then_quiet = format!("{ETHTOOL_STATS}Show adapter(s) (eth0) statistics (ONLY that changed!)\n{quiet}");
    assert_has_the_rates(&report_with(&[("a", &then_quiet)], "--ethtool a"));
    let with = |name| format!("{ETHTOOL_STATS}{}", line(-2, name));
    assert_has_the_rates(&report_with(&[("a", &with("outbound_pci_stalled_wr"))], "--ethtool a"));
    run_with(&[("a", &with("tx_packets"))], "--ethtool a").assert_fails(1, &["tx_packets went down", "reset"]);
}

#[test]
fn testpmds_own_throughput_shows_that_the_seconds_are_wrong() {
    let (a, b) = (port_stats(0, 10), port_stats(0, 20));
    let notes =
        |seconds| report_with(&[("a", &a), ("b", &b)], &format!("--ethtool a b --seconds {seconds}"))["notes"].take();
    assert_mentions(notes(1), &["10.0 seconds apart"]);
    assert_eq!(notes(10), json!([]));
}

#[test]
fn readings_of_two_different_ports_are_refused() {
    let [mlx5, _] = readings(&rates("rx_packets=10, rx_packets_phy=10"));
    let [_, ixgbe] = readings(&rates("rx_packets=90, rx_pkts_nic=90"));
    let asked = |port, seconds| format!("--> /ethdev/xstats,{port}\n{}", bare_json(seconds));
    for (a, b) in [
        (port_stats(0, 10), port_stats(1, 11)),
        (format!("# ethtool -S eth0\n{}", ethtool(10)), format!("# ethtool -S eth1\n{}", ethtool(11))),
        (format!("me:~$ ethtool -S wan\n{}", ethtool(10)), format!("me:~$ ethtool -S lan\n{}", ethtool(11))),
        (vpp(10), vpp(11).replace("5/0/0", "5/0/1")),
        (asked(0, 10), asked(1, 11)),
        (mlx5, ixgbe),
    ] {
        run_with(&[("a", &a), ("b", &b)], "--ethtool a b --seconds 1")
            .assert_fails(1, &["of different ports", "ethtool -S IF > before"]);
    }
}
