//! The other ports and functions whose traffic crosses a NIC's link.

use itertools::Itertools;
use pmuscope_events::Problem;

use crate::address::Address;
use crate::device::Device;
use crate::reading::NicReading;
use crate::route::Route;
use crate::traffic::{MIN_PPS, Traffic};

/// About what descriptors and headers add to a packet. This only ranks the links of one path.
const OVERHEAD_BYTES: f64 = 90.0;
const MAX_NAMED: usize = 8;

/// Another NIC below the same root port.
pub(crate) struct Neighbour<'a> {
    device: &'a Device,
    pub(crate) traffic: Option<Traffic>,
}

/// The neighbours on one link.
#[derive(Default)]
pub(crate) struct Sharers<'a> {
    /// The traffic of the neighbours that were measured.
    pub(crate) counted: Vec<&'a Traffic>,
    /// The names of the neighbours that were not measured.
    pub(crate) missing: Vec<String>,
    /// The name and the traffic of each port that may be on this link or on another.
    pub(crate) possible: Vec<(&'a str, Traffic)>,
}

impl<'a> Neighbour<'a> {
    pub(crate) fn of(device: &'a Device, reading: &NicReading) -> Self {
        Self { device, traffic: reading.traffic(device, &mut Vec::new()).and_then(Result::ok) }
    }

    /// Whether this neighbour's traffic crosses the link of `nic` whose lower end is `at`.
    fn crosses(&self, nic: &Device, at: Option<Address>) -> bool {
        let mut path = self.device.path().filter_map(|function| function.address);
        self.device.function == nic.function
            || self.device.is_on_card_of(nic)
            || path.any(|address| at.is_some_and(|at| at.is_beside(address)))
    }
}

impl<'a> Sharers<'a> {
    /// The neighbours on the link of `nic` whose lower end is `at`.
    pub(crate) fn of(
        nic: &Device,
        at: Option<Address>,
        neighbours: &'a [Neighbour<'_>],
        possible: &'a [(String, NicReading)],
    ) -> Self {
        let mut sharers = Self::default();
        // A neighbour whose traffic is not known may fill any link that it has in common with the NIC.
        let above: Vec<Address> = nic.bridges.iter().skip(1).filter_map(|bridge| bridge.address).collect();
        for neighbour in neighbours {
            let is_on_link = neighbour.crosses(nic, at);
            let is_behind_switch =
                neighbour.device.bridges.iter().any(|bridge| bridge.address.is_some_and(|own| above.contains(&own)));
            // A function that sysfs shows without a driver moves no packets.
            let is_unused = neighbour.device.dir.is_some() && neighbour.device.function.driver.is_none();
            match &neighbour.traffic {
                Some(traffic) if is_on_link => sharers.counted.push(traffic),
                None if (is_on_link || is_behind_switch) && !is_unused => {
                    sharers.missing.push(neighbour.device.function.title())
                }
                _ => {}
            }
        }
        for (name, reading) in possible {
            if let Some(traffic) = Neighbour::of(&Device::default(), reading).traffic
                && traffic.packets() >= MIN_PPS
            {
                sharers.possible.push((name, traffic));
            }
        }
        sharers
    }

    /// Adds to `gaps` what is not known of the others' traffic.
    pub(crate) fn ask_for_the_rest(&self, is_measured_here: bool, gaps: &mut Vec<Problem>) {
        if !self.missing.is_empty() {
            let ports = match self.missing.len() {
                1 => "1 more port shares".to_owned(),
                count => format!("{count} more ports share"),
            };
            let names = self.missing.iter().take(MAX_NAMED).join(", ");
            let fix = if is_measured_here {
                "ask about each, to see why its counters cannot be read"
            } else {
                "take `ethtool -S` of each over the same seconds, and give its counters with one more --ethtool"
            };
            gaps.push(Problem::new(format!("the other traffic on the link: {ports} it ({names})")).fix(fix));
        }
        if !self.possible.is_empty() {
            let names = self.possible.iter().take(MAX_NAMED).map(|(name, _)| name).join(", ");
            let fix = "if they are on one card, add --lspci for that card alone, or give each port its own --ethtool";
            let reason = format!("whether the other ports in the readings share the link ({names})");
            gaps.push(Problem::new(reason).fix(fix));
        }
    }
}

/// Points `route` at the link with the largest load. A switch's uplink can be fuller than a narrower link below it.
pub(crate) fn find_fullest_link(route: &mut Route, nic: &Device, own: &Traffic, neighbours: &[Neighbour<'_>]) {
    let Some(narrowest) = route.link() else { return };
    let bytes_across = |at: Option<Address>| {
        let (mut to_host, mut to_device) = (0.0, 0.0_f64);
        for traffic in Sharers::of(nic, at, neighbours, &[]).counted.into_iter().chain([own]) {
            let [rx, tx] = traffic.bytes();
            to_host += rx + OVERHEAD_BYTES * traffic.rx();
            to_device += tx + OVERHEAD_BYTES * traffic.tx();
        }
        to_device.max(to_host)
    };
    let mut fullest = bytes_across(route.at) / narrowest.gbps();
    for hop in route.hops.iter().filter(|hop| !hop.nominal) {
        let Some(link) = hop.link else { continue };
        let load = bytes_across(hop.to) / link.gbps();
        if load > fullest {
            fullest = load;
            (route.generation, route.lanes, route.at) = (Some(link.generation), Some(link.lanes), hop.to);
        }
    }
}
