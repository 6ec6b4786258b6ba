//! The line that the kernel logs about a device's link, and those that some older drivers log instead.

use std::collections::HashMap;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex_lite::Regex;

use super::text::{self, pattern};
use crate::address::Address;
use crate::device::{Device, Function};
use crate::link::Link;

/// The start of a message: the driver, and the device's address.
static SPEAKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"([\w-]+) ([0-9a-f]{4,5}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])(?: \S+| \(unnamed net_device\))?(?: \(uninitialized\))?: ",
    )
});
/// The narrowest link on the way, where it is, and what the device can do.
static BANDWIDTH: LazyLock<Regex> = LazyLock::new(|| {
    let link = r"([\d.]+) ?GT/s (?:PCIe )?x(\d+) link";
    pattern(&format!(
        r"available PCIe bandwidth(?:, limited by {link} at (\S+)(?: \(capable of [\d.]+ Gb/s with {link})?| \({link})"
    ))
});
/// What ixgbe, i40e and igb have logged, such as `Speed:5.0GT/s, Width: x8` and `PCIe:2.5Gb/s:Width x4`.
static DRIVERS_OWN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?:\(Speed:|PCI-Express: Speed |\(PCIe:|\(PCI Express:)([\d.]+) ?G[Tb]/s[,:]? ?Width:? x(\d+)")
});

/// Each device that has such a line. A later line replaces an earlier one, unless it says less.
pub(super) fn parse(plain: &str) -> Vec<Device> {
    if !plain.contains("GT/s") && !plain.contains("Gb/s") {
        return Vec::new();
    }
    let log = text::unfolded(plain);
    // The text before the first message has no speaker.
    let mut speakers: Vec<Option<Address>> = vec![None];
    let mut drivers: HashMap<Option<Address>, &str> = HashMap::new();
    for (_, [driver, address]) in SPEAKER.captures_iter(&log).map(|found| found.extract()) {
        let speaker = address.parse().ok();
        speakers.push(speaker);
        // The PCI core speaks as `pci` until a driver is bound.
        if driver != "pci" {
            drivers.insert(speaker, driver);
        }
    }

    let mut devices: IndexMap<Option<Address>, Device> = IndexMap::new();
    for (address, message) in speakers.into_iter().zip(SPEAKER.split(&log)) {
        let driver = drivers.get(&address).map(|driver| (*driver).to_owned());
        let Some(device) = device(Function { address, driver, ..Function::default() }, message) else { continue };
        if device.function.capable.is_some()
            || devices.get(&address).is_none_or(|known| known.function.capable.is_none())
        {
            devices.insert(address, device);
        }
    }
    devices.into_values().collect()
}

fn device(mut function: Function, message: &str) -> Option<Device> {
    let found = BANDWIDTH.captures(message).or_else(|| DRIVERS_OWN.captures(message))?;
    let link =
        |group: usize| Link::parse(&format!("{}GT/s", found.get(group)?.as_str()), found.get(group + 1)?.as_str());
    let (limited, capable, unlimited) = (link(1), link(4), link(6));
    function.link = Some(limited.or(unlimited)?);
    function.capable = capable.or(unlimited);
    function.is_express = true;
    function.is_network = function.description().is_some();
    // The kernel's own line is about the whole path, so no link above is left to ask about.
    let mut bridges = Vec::new();
    if found[0].starts_with("available") {
        function.is_downgraded = limited.is_some();
        let address = found.get(3).and_then(|at| at.as_str().parse().ok()).filter(|at| Some(*at) != function.address);
        bridges.push(Function { address, link: function.link, ..Function::default() });
    }
    Some(Device { function, bridges, ..Device::default() })
}
