//! One output of a tool, for one port.

use pmuscope_events::Problem;

use crate::address::Address;
use crate::counters::Statistics;

/// DPDK's basic counters, by their names among the xstats, in testpmd, in `/ethdev/stats` and in VPP.
pub(super) const BASIC: [[&str; 4]; 6] = [
    ["rx_good_packets", "RX-packets", "ipackets", "rx_frames_ok"],
    ["rx_good_bytes", "RX-bytes", "ibytes", "rx_bytes_ok"],
    ["rx_missed_errors", "RX-missed", "imissed", "rx_missed"],
    ["rx_mbuf_allocation_errors", "RX-nombuf", "rx_nombuf", "rx_no_bufs"],
    ["tx_good_packets", "TX-packets", "opackets", "tx_frames_ok"],
    ["tx_good_bytes", "TX-bytes", "obytes", "tx_bytes_ok"],
];

/// A port's counters at one moment, or their rates over one interval.
#[derive(Clone, Debug, Default)]
pub(super) struct Listing {
    /// The name of the file that has the listing, for messages.
    pub(super) file: String,
    /// The port's interface or number, if the text gives it.
    pub(super) port: Option<String>,
    pub(super) statistics: Statistics,
    /// Whether the values are for a second, and not totals.
    pub(super) is_rates: bool,
    /// Whether the tool leaves out each value that is 0.
    pub(super) omits_zeros: bool,
    /// The rates that testpmd prints below its totals, under the names of xstats.
    pub(super) throughput: Statistics,
    /// Whether the text ends with the last counter's digits, with not even a line break after them.
    pub(super) ends_in_number: bool,
    pub(super) address: Option<Address>,
    /// The PCI vendor and device.
    pub(super) id: Option<(u16, u16)>,
    pub(super) port_mbps: Option<u32>,
}

impl Listing {
    pub(super) fn of(port: Option<&str>) -> Self {
        Self { port: port.map(str::to_owned), ..Self::default() }
    }

    /// Splits one port's rates into intervals. A tool that prints rates goes on until it is stopped.
    pub(super) fn of_rates(port: Option<&str>, rates: Vec<(String, u64)>) -> Vec<Self> {
        let empty = Self { is_rates: true, omits_zeros: true, ..Self::of(port) };
        let (mut listings, mut current) = (Vec::new(), empty.clone());
        // A line that comes again unchanged may be a quotation, or the start of the next interval.
        let mut unchanged = Statistics::new();
        for (name, rate) in rates {
            match current.statistics.get(&name) {
                Some(earlier) if *earlier == rate => drop(unchanged.insert(name.clone(), rate)),
                Some(_) => {
                    let next = Self { statistics: std::mem::take(&mut unchanged), ..empty.clone() };
                    listings.push(std::mem::replace(&mut current, next));
                }
                None => {}
            }
            current.statistics.insert(name, rate);
        }
        listings.push(current);
        listings
    }
}

/// A whole number, with or without commas between its thousands.
pub(super) fn count(digits: &str) -> Option<u64> {
    let is_grouped_right = digits.split(',').skip(1).all(|group| group.len() == 3);
    if is_grouped_right { digits.replace(',', "").parse().ok() } else { None }
}

pub(super) fn cut_off(place: &str) -> Problem {
    Problem::new(format!("it is cut off {place}")).fix("paste it again, whole: `ethtool -S IF > FILE` saves all of it")
}
