//! What people paste for `pcie`, and a capture's readings. Each goes on to a verdict.

use pmuscope_pcie::{
    Case, Device, GivenLink, NicReading, NicReadings, NicReport, PastedPort, judge, lspci as listing, without_identity,
};
use pmuscope_snapshot::json;

use crate::command::pmuscope;
use crate::harness::{accepted, joined, sample, scratch_tree, split};

fn use_case(device: &Device, reading: &NicReading, given: GivenLink) {
    let neighbours = &[(device.clone(), reading.clone())];
    let case = Case { host: None, device, reading, neighbours, possible_neighbours: &[], given, profile: None };
    let report = judge(&case).expect("a verdict");
    assert_eq!(NicReport::from_json(&json(&report)).expect("its own JSON").verdict, report.verdict);
}

fn use_reading(reading: &NicReading) {
    use_case(&Device::default(), reading, GivenLink { generation: Some(3), lanes: Some(8), ..GivenLink::default() });
}

/// Two files have a `~` between them.
pub(crate) fn ethtool(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let files: Vec<&str> = text.splitn(2, '~').collect();
    let seconds = if files.len() == 2 { Some(1.0) } else { None };
    let Some(ports) = accepted(PastedPort::parse(&files)) else { return false };
    for reading in ports.iter().filter_map(|port| accepted(port.reading(seconds, None))) {
        use_reading(&reading);
    }
    true
}

pub(crate) fn ethtool_seeds() -> Vec<Vec<u8>> {
    let texts = [
        "> rx_packets_phy: N0000\n> rx_bytes_phy: N000000\n> rx_out_of_buffer: N\n> rx0_xdp_drop: N,000\n> outbound_pci_stalled_wr: 40\n",
        "$ ethtool -S a\n port.rx_dropped: N0000\n rx_packets: N000\n rx_bytes: N00000\n rx_dropped: N\n tx_packets: N\n",
        r#"{"/ethdev/xstats": {"rx_good_packets": N000, "rx_good_bytes": N00000, "rx_missed_errors": N}}"#,
        "Ethtool(eth0 ) stat: N000 ( N,000) <= rx_packets /sec\nEthtool(eth1 ) stat: N ( N) <= tx_packets /sec\n",
        "rx_packets: N,000\nrx_bytes: N,000,000 Bps = 8.5 Mbps\n",
        "## NIC statistics for port 0 ##\nRX-packets: N000 RX-missed: N RX-bytes: N00000\nRx-pps: N\n",
        "eth0 1 up eth0\nLink speed: 1 Gbps\nrx frames ok N000\nextended stats:\nrx_missed_errors N\n",
    ];
    texts.map(|text| ["100", "900"].map(|count| text.replace('N', count)).join("~").into()).to_vec()
}

/// `pcie --ethtool` itself, with one file or two. It may also get a listing of devices, and a neighbour's counters.
pub(crate) fn pasted(bytes: &[u8]) -> bool {
    scratch_tree("pasted", ["first", "second", "lspci", "neighbour", "sys/empty"], bytes);
    let [_, second, lspci, neighbour] = split(bytes);
    let mut line = "--root @pasted pcie --ethtool @pasted/first".to_owned();
    if !second.is_empty() {
        line += " @pasted/second --seconds 1";
    }
    line += if lspci.is_empty() { " --gen 3 --lanes 8" } else { " --lspci @pasted/lspci --cpu-idle 40" };
    if !neighbour.is_empty() {
        line += " --ethtool @pasted/neighbour";
    }
    pmuscope(&(line + ["", " --json", " --csv"][bytes.len() % 3])).is_some()
}

pub(crate) fn pasted_seeds() -> Vec<Vec<u8>> {
    let (pairs, listing) = (ethtool_seeds(), &lspci_seeds()[0]);
    let pairs = Vec::from_iter(pairs.iter().map(|pair| Vec::from_iter(pair.split(|byte| *byte == b'~'))));
    let mut seeds = vec![joined(&pairs[0]), joined(&[pairs[0][0], pairs[0][1], listing])];
    seeds.extend(pairs.iter().map(|pair| pair[1].to_vec()));
    seeds.push(joined(&[pairs[4][0], b"", listing, pairs[4][1]]));
    seeds
}

pub(crate) fn lspci(bytes: &[u8]) -> bool {
    assert_eq!(without_identity(bytes).len(), bytes.len());
    let Some(devices) = accepted(listing::parse(&String::from_utf8_lossy(bytes))) else { return false };
    for device in &devices {
        use_case(device, &NicReading::default(), GivenLink::default());
    }
    true
}

pub(crate) fn lspci_seeds() -> Vec<Vec<u8>> {
    let text = "00:02.0 PCI bridge: synthetic\n\tBus: primary=00, secondary=03, subordinate=03\n\
        \tLnkCap: Speed 8GT/s, Width x8\n\tLnkSta: Speed 8GT/s, Width x8\n\
        0000:03:00.0 Ethernet controller [0200]: synthetic [15b3:1019]\n\tNUMA node: 1\n\tMaxPayload 256 bytes, MaxReadReq 512 bytes\n\
        \tLnkCap: Speed 16GT/s, Width x16\n\tLnkSta: Speed 8GT/s, Width x8\n\tUESta: DLP+\n\tCESta: RxErr-\n\tKernel driver in use: mlx5_core";
    let mut config = [0_u8; 0x120];
    let header = [(0x06, 0x10), (0x0b, 2), (0x34, 0x40)];
    let express = [(0x40, 0x10), (0x48, 0x20), (0x4c, 0x83), (0x52, 0x83)];
    let aer = [(0x100, 1), (0x110, 1)];
    for (at, byte) in header.into_iter().chain(express).chain(aer) {
        config[at] = byte;
    }
    let line = |(row, bytes): (usize, &[u8])| {
        bytes.iter().fold(format!("\n{:02x}:", 16 * row), |line, byte| format!("{line} {byte:02x}"))
    };
    let logged =
        "igb 0000:01:00.0: 4.000 Gb/s available PCIe bandwidth, limited by 5.0 GT/s PCIe x1 link at 0000:00:00.0";
    let dump = format!("01:00.0 synthetic{}", String::from_iter(config.chunks(16).enumerate().map(line)));
    vec![text.into(), logged.into(), dump.into()]
}

pub(crate) fn readings(bytes: &[u8]) -> bool {
    let Some(readings) = accepted(NicReadings::from_json(&String::from_utf8_lossy(bytes))) else { return false };
    readings.nics.values().for_each(use_reading);
    true
}

pub(crate) fn reading_seeds() -> Vec<Vec<u8>> {
    vec![sample("pmuscope-cli/tests/samples/readings-1.json")]
}
