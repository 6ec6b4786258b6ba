//! `pmuscope pcie`: is this NIC limited by PCIe? The evidence is measured here, replayed from a capture, or pasted.

mod args;
mod dpdk;
mod link_flags;
mod measure;
mod model;
mod pasted;
mod print;

use std::time::Duration;

use anyhow::Result;
use pmuscope_events::{Host, Problem};
use pmuscope_pcie::{Device, NicReading, NicReadings, Profile, sysfs};

pub(crate) use self::args::Args;
use self::args::PcieCommand;
pub(crate) use self::measure::measure;
pub(crate) use self::print::{facts, sections, verdict_line};
use crate::options::BadUsage;

/// The time to measure for, which is long enough for the counters that a NIC brings up to date once a second.
pub(crate) const DEFAULT_TIME: Duration = Duration::from_secs(2);

pub(crate) fn run(host: &Host, args: &Args) -> Result<()> {
    if let Some(PcieCommand::Model(args)) = &args.command {
        return model::run(args);
    }
    if let Some(profile) = &args.profile {
        Profile::load(profile).map_err(BadUsage)?;
    }
    if args.lspci.is_some() || !args.ethtool.0.is_empty() {
        return pasted::run(host, args);
    }
    let mut devices = sysfs::nics(host);
    if let Some(name) = &args.device {
        let device = sysfs::find(host, name)?;
        devices.retain(|other| other.dir != device.dir && device.shares_root_port_with(other));
        devices.insert(0, device);
    } else if args.link.generation.is_some() || args.link.lanes.is_some() || args.cpu_idle.is_some() {
        let problem = Problem::new("--gen, --lanes and --cpu-idle are about one NIC");
        return Err(BadUsage(problem.fix("name it, or give --ethtool; or did you mean `pmuscope pcie model`?")).into());
    }
    let readings = match NicReadings::saved(host)? {
        Some(_) if args.seconds.is_some() || args.app.is_some() || args.dpdk.is_some() => {
            let problem = Problem::new("a capture has its own readings, so --seconds, --app and --dpdk do not apply");
            return Err(BadUsage(problem).into());
        }
        Some(saved) => saved,
        None => measure(host, &devices, args.seconds.unwrap_or(DEFAULT_TIME), args.app.as_deref(), args.dpdk.as_ref())?,
    };
    let unread = NicReading { no_counters: Some(Problem::new("the capture has none")), ..NicReading::default() };
    let reading_of = |device: &Device| device.function.address.and_then(|at| readings.nics.get(&at)).unwrap_or(&unread);
    let report = |device: &Device| {
        let others = devices.iter().filter(|other| other.dir != device.dir && device.shares_root_port_with(other));
        let neighbours = Vec::from_iter(others.map(|other| (other.clone(), reading_of(other).clone())));
        args.judge(Some(host), device, reading_of(device), &neighbours, &[])
    };
    match args.device {
        Some(_) => print::one(&report(&devices[0])?, &args.format),
        None => print::list(&devices.iter().map(report).collect::<Result<Vec<_>>>()?, &args.format),
    }
}
