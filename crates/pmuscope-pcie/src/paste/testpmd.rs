//! testpmd's `show port stats`, and the forward statistics that it prints when it stops. Both have several counters on
//! a line, which are given the names that they have among the xstats.

use super::listing::{BASIC, Listing, count};
use super::text;

/// Each rate's label, its counter, and how many of its units make one of the counter's.
const THROUGHPUT: [(&str, &str, u64); 4] = [
    ("Rx-pps", "rx_good_packets", 1),
    ("Rx-bps", "rx_good_bytes", 8),
    ("Tx-pps", "tx_good_packets", 1),
    ("Tx-bps", "tx_good_bytes", 8),
];

pub(super) fn is_in(plain: &str) -> bool {
    plain.contains("RX-packets:") || plain.contains("TX-packets:")
}

/// The number in a heading such as `NIC statistics for port 0`.
pub(super) fn port_in_heading(line: &str) -> Option<&str> {
    let word = line.split_once("statistics for port ")?.1.split_whitespace().next()?;
    if count(word).is_some() { Some(word) } else { None }
}

pub(super) fn parse(plain: &str) -> Vec<Listing> {
    // The forward statistics repeat what `show port stats` has, less the bytes.
    let has_port_stats = plain.contains("NIC statistics for port");
    let (mut listings, mut current) = (Vec::new(), Listing::default());
    let (mut is_of_a_port, mut label) = (true, "");
    for (_, line) in text::lines(plain) {
        if let Some(port) = port_in_heading(line) {
            listings.push(std::mem::replace(&mut current, Listing::of(Some(port))));
            is_of_a_port = !(has_port_stats && line.contains("Forward statistics"));
        } else if line.contains("Forward Stats for RX") || line.contains("Accumulated forward") {
            is_of_a_port = false;
        }
        if !is_of_a_port || line.starts_with("Stats reg") {
            continue;
        }
        // A mail program may have folded the line between a label and its number.
        for word in line.split([' ', ':']).filter(|word| !word.is_empty()) {
            let Some(value) = count(word) else {
                // The forward statistics have a name of their own for the missed packets.
                label = if word == "RX-dropped" { "RX-missed" } else { word };
                continue;
            };
            if let Some([name, ..]) = BASIC.iter().find(|[_, testpmd, ..]| *testpmd == label) {
                if current.statistics.contains_key(*name) {
                    let next = Listing::of(current.port.as_deref());
                    listings.push(std::mem::replace(&mut current, next));
                }
                current.statistics.insert((*name).to_owned(), value);
            } else if let Some((_, name, unit)) = THROUGHPUT.iter().find(|(own, ..)| *own == label) {
                current.throughput.insert((*name).to_owned(), value / unit);
            }
            label = "";
        }
    }
    listings.push(current);
    listings
}
