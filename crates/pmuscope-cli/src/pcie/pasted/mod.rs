//! The verdict on another machine's NIC, from what a bug report has.

mod device;
mod files;
mod neighbours;
mod ports;

use std::path::PathBuf;

use anyhow::Result;
use pmuscope_events::{Host, Problem};
use pmuscope_pcie::{Address, Device, NicReading, PastedPort, lspci, sysfs};

use self::device::{candidates, choose};
pub(super) use self::files::CounterFiles;
use self::neighbours::Neighbours;
use self::ports::{PortTraffic, device_of, most_pressed};
use super::args::Args;
use super::print;
use crate::options::BadUsage;

pub(super) fn run(host: &Host, args: &Args) -> Result<()> {
    let (files, name) = args.ethtool.with_device(args.device.as_deref());
    let listed = args.lspci.as_deref().map(lspci::read).transpose()?.unwrap_or_default();
    let Some((own_files, other_files)) = files.split_first() else {
        return without_counters(candidates(&listed, name, args)?, args);
    };

    // The name is either that of a port in the readings, or that of a device.
    let ports = read_ports(own_files)?;
    let is_named = |port: &PastedPort| {
        name.is_some_and(|name| {
            port.name.as_deref() == Some(name) || port.address.is_some() && port.address == name.parse().ok()
        })
    };
    let names_a_port = ports.iter().any(is_named);
    let chooses_a_port = names_a_port && ports.len() > 1;
    let (named, unnamed): (Vec<PastedPort>, Vec<PastedPort>) = ports.into_iter().partition(is_named);
    let (own, beside) = if names_a_port {
        let (own, _) = most_pressed(named, args)?;
        (own, unnamed.into_iter().filter_map(|port| PortTraffic::of(port, args).ok()).collect())
    } else {
        most_pressed(unnamed, args)?
    };
    let (device, nics) = match name {
        _ if args.lspci.is_some() => {
            let address = name.filter(|name| !names_a_port || name.parse::<Address>().is_ok());
            (choose(&candidates(&listed, address, args)?, &own)?, listed)
        }
        Some(name) if !chooses_a_port => match sysfs::find(host, name) {
            Ok(device) => (device, sysfs::nics(host)),
            Err(_) if names_a_port => (device_of(&own.port), Vec::new()),
            Err(problem) => return Err(problem.into()),
        },
        _ => (device_of(&own.port), Vec::new()),
    };

    let mut reading = own.reading_on(&device)?;
    if !beside.is_empty()
        && let Some(name) = &own.port.name
    {
        let note = format!("the readings have several ports, and this is about {name}; name another to ask about it");
        reading.notes.push(note);
    }
    let mut neighbours = Neighbours::of(&device, nics);
    for (position, files) in other_files.iter().enumerate() {
        if files == own_files || other_files[..position].contains(files) {
            let problem = Problem::new(format!("--ethtool has {} twice", files[0].display()));
            return Err(BadUsage(problem.fix("give each port's counters once")).into());
        }
        for port in read_ports(files)? {
            neighbours.add_on_link(PortTraffic::of(port, args)?);
        }
    }
    for other in beside {
        neighbours.place(other, &own);
    }
    print::one(&args.judge(None, &device, &with_gaps(reading), &neighbours.known, &neighbours.possible)?, &args.format)
}

/// Reads the ports in some files. A warning is about how the text was saved, so it is no part of the result.
fn read_ports(files: &[PathBuf]) -> Result<Vec<PastedPort>> {
    let ports = PastedPort::read(files)?;
    let warnings = ports.iter().flat_map(|port| &port.warnings);
    crate::print::remarks(warnings.map(|warning| format!("warning: {}", warning.one_line())))?;
    Ok(ports)
}

fn without_counters(devices: Vec<Device>, args: &Args) -> Result<()> {
    let no_counters = Some(Problem::new("none were given").fix("add --ethtool BEFORE AFTER --seconds S"));
    let reading = with_gaps(NicReading { no_counters, ..NicReading::default() });
    let reports =
        devices.iter().map(|device| args.judge(None, device, &reading, &[], &[])).collect::<Result<Vec<_>>>()?;
    match &reports[..] {
        [report] => print::one(report, &args.format),
        reports => print::list(reports, &args.format),
    }
}

/// Adds what no paste has.
fn with_gaps(mut reading: NicReading) -> NicReading {
    reading.no_idle = Some(Problem::new("it was not given").fix("add --cpu-idle PERCENT"));
    let uncore = "the host's side: the link's own counters, DDIO and IOTLB misses";
    reading.uncore.gaps.push(Problem::new(uncore).fix("run `pmuscope pcie` or `pmuscope capture` on that machine"));
    reading
}
