//! Finding the device in lspci's output that a paste is about.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use pmuscope_events::Problem;
use pmuscope_pcie::{Address, Device};

use super::ports::PortTraffic;
use crate::options::BadUsage;
use crate::pcie::args::Args;

/// The devices in lspci's output that the user may mean: the one that is named, or else the NICs, or else the only one.
pub(super) fn candidates(listed: &[Device], name: Option<&str>, args: &Args) -> Result<Vec<Device>> {
    let file = args.lspci.as_deref().unwrap_or(Path::new("--lspci"));
    let missing = |what: &str| Problem::new(format!("{} has no {what}", file.display()));
    let nics = || listed.iter().filter(|device| device.function.is_network);
    let Some(name) = name else {
        let devices: Vec<Device> = if listed.len() == 1 { listed.to_vec() } else { nics().cloned().collect() };
        if devices.is_empty() {
            let problem = missing("network controller");
            return Err(problem.fix("give the device's PCI address, or lspci's output for it").into());
        }
        return Ok(devices);
    };
    if let Some(device) = listed.iter().find(|device| device.function.path.as_deref() == Some(name)) {
        return Ok(vec![device.clone()]);
    }
    let Ok(address) = name.rsplit('/').next().unwrap_or(name).parse::<Address>() else {
        let problem = Problem::new(format!("lspci does not know interfaces such as `{name:.64}`"));
        return Err(BadUsage(problem.fix("give its PCI address")).into());
    };
    // A fragment may have no address, and `lspci -P` prints only the device and the function of one.
    let text = address.to_string();
    let fits = |device: &&Device| match (device.function.address, &device.function.path) {
        (Some(own), _) => own == address,
        (None, Some(path)) => path.rsplit('/').next() == text.rsplit(':').next(),
        (None, None) => true,
    };
    let fitting: Vec<Device> = listed.iter().filter(fits).cloned().collect();
    match &fitting[..] {
        [] => {
            let fix = if nics().next().is_none() { String::new() } else { format!("use {}", titles(nics())) };
            Err(missing(&format!("endpoint at {address}")).fix(fix).into())
        }
        [first, _, ..] if first.function.path.is_some() => Ok(fitting),
        [first, ..] => Ok(vec![first.clone()]),
    }
}

/// The device that a port's counters are of. The ports of one card are as good as each other.
pub(super) fn choose(devices: &[Device], own: &PortTraffic) -> Result<Device> {
    let has_address = |device: &&Device| own.port.address.is_some() && device.function.address == own.port.address;
    let has_driver =
        |device: &&Device| device.function.description().is_some_and(|driver| driver.name == own.traffic.driver);
    // The address counts for more than the driver. If no device has either, they all fit.
    let fitting = devices.iter().max_set_by_key(|device| (has_address(device), has_driver(device)));
    match fitting.split_first() {
        Some((first, others)) if others.iter().all(|other| first.is_on_card_of(other)) => {
            let mut device = (*first).clone();
            device.function.id = device.function.id.or(own.port.id);
            Ok(device)
        }
        _ => {
            let problem = Problem::new(format!("the counters may be of any of these NICs: {}", titles(fitting)));
            Err(BadUsage(problem.fix("give its PCI address, which `ethtool -i` has as bus-info")).into())
        }
    }
}

fn titles<'a>(devices: impl IntoIterator<Item = &'a Device>) -> String {
    devices.into_iter().take(16).map(|device| device.function.title()).join(", ")
}
