//! The verdict on another machine's NIC, from what a bug report has.

use std::path::Path;

use anyhow::Result;
use pmuscope_events::{Host, Problem};
use pmuscope_pcie::{Address, Counters, Device, Driver, Reading, Traffic, lspci, read_statistics, sysfs};

use super::{Args, print};
use crate::options::BadUsage;

pub(super) fn run(host: &Host, args: &Args) -> Result<()> {
    let mut devices = match (&args.lspci, &args.device) {
        (Some(file), _) => in_file(file, args)?,
        (None, Some(name)) => vec![sysfs::find(host, name)?],
        (None, None) => vec![Device::default()],
    };
    let mut reading = Reading {
        no_counters: Some(Problem::new("none were given").fix("add --ethtool BEFORE AFTER --seconds S")),
        no_idle: Some(Problem::new("it was not given").fix("add --cpu-idle PERCENT")),
        ..Reading::default()
    };
    let uncore = "the host's side: the link's own counters, DDIO and IOTLB misses";
    reading.uncore.gaps.push(Problem::new(uncore).fix("run `pmuscope pcie` or `pmuscope capture` on that machine"));
    if let ([before, after], Some(time)) = (&args.ethtool[..], args.seconds) {
        let (before, after) = (read_statistics(before)?, read_statistics(after)?);
        let (source, driver, seconds) = ("--ethtool".to_owned(), args.driver.clone(), time.as_secs_f64());
        let mut counters = Counters { source, driver, seconds, before, after };
        if counters.before == counters.after {
            let problem =
                Problem::new("no counter differs between the two files: they are one reading, or there was no traffic");
            return Err(problem.fix("take two readings under load").into());
        }
        let device = choose(&devices, &Traffic::of(&counters, &mut Vec::new())?.driver)?;
        counters.driver =
            counters.driver.or_else(|| device.function.driver.clone().filter(|name| Driver::named(name).is_some()));
        Traffic::of(&counters, &mut Vec::new())?;
        reading.port_mbps = device.port_mbps();
        (devices, reading.counters, reading.no_counters) = (vec![device], Some(counters), None);
    }
    let reports = devices.iter().map(|device| args.judge(None, device, &reading, &[])).collect::<Result<Vec<_>>>()?;
    match &reports[..] {
        [report] => print::one(report, &args.format),
        reports => print::list(reports, &args.format),
    }
}

/// The device that is named, or else the NICs, or else the only device there is.
fn in_file(file: &Path, args: &Args) -> Result<Vec<Device>> {
    let mut devices = lspci::read(file)?;
    let missing = |what: &str| Problem::new(format!("{} has no {what}", file.display()));
    if let Some(name) = &args.device {
        let address: Address = name.parse().map_err(|_| {
            BadUsage(
                Problem::new(format!("lspci does not know interfaces such as `{name:.64}`"))
                    .fix("give its PCI address"),
            )
        })?;
        let nics = addresses(devices.iter().filter(|device| device.function.is_network));
        devices.retain(|device| device.function.address.is_none_or(|own| own == address));
        devices.truncate(1);
        if devices.is_empty() {
            let fix = if nics.is_empty() { String::new() } else { format!("use {nics}") };
            return Err(missing(&format!("endpoint at {address}")).fix(fix).into());
        }
    } else if devices.len() != 1 {
        devices.retain(|device| device.function.is_network);
        if devices.is_empty() {
            return Err(missing("network controller")
                .fix("give the device's PCI address, or lspci's output for it")
                .into());
        }
    }
    Ok(devices)
}

/// The device that counters of this driver are of. The ports of one card are as good as each other.
fn choose(devices: &[Device], driver: &str) -> Result<Device> {
    let has_driver = |device: &&Device| {
        device.function.driver.as_deref().and_then(Driver::named).is_some_and(|(own, _)| own == driver)
    };
    let mut fitting: Vec<&Device> = devices.iter().filter(has_driver).collect();
    if fitting.is_empty() {
        fitting = devices.iter().collect();
    }
    match fitting.split_first() {
        Some((first, others)) if others.iter().all(|other| first.is_on_card_of(other)) => Ok((*first).clone()),
        _ => {
            let problem =
                Problem::new(format!("the counters may be of any of these NICs: {}", addresses(fitting.into_iter())));
            Err(BadUsage(problem.fix("give its PCI address, which `ethtool -i` has as bus-info")).into())
        }
    }
}

fn addresses<'a>(devices: impl Iterator<Item = &'a Device>) -> String {
    devices.filter_map(|device| device.function.address).take(16).map(String::from).collect::<Vec<_>>().join(", ")
}
