//! The flags of `pmuscope pcie`, and what they replace in the evidence.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use pmuscope_events::{Host, Problem};
use pmuscope_pcie::{Case, Device, IdleTime, NicReading, NicReport, judge};

use super::link_flags::LinkFlags;
use super::pasted::CounterFiles;
use super::{dpdk, model};
use crate::options::{BadUsage, seconds};
use crate::print::Format;

const PASTED: &str = "From a bug report";
const KNOWN: &str = "What you know better";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) command: Option<PcieCommand>,
    /// An interface, a PCI address such as 3b:00.0, or a port in pasted counters. Without one, each NIC gets a line.
    #[arg(value_name = "IFACE|BDF")]
    pub(super) device: Option<String>,
    /// How long to measure [default: 2], or the time between the two files of --ethtool.
    #[arg(long, value_name = "S", value_parser = seconds)]
    pub(super) seconds: Option<Duration>,
    /// Take the CPUs' idle time from this application's empty polls [default: the DPDK application that has the port].
    #[arg(long, value_name = "APP", requires = "device", conflicts_with_all = ["ethtool", "lspci", "cpu_idle"])]
    pub(super) app: Option<String>,
    /// Read the xstats of this DPDK application's port. A process id can stand for the prefix [default: the device's ports].
    #[arg(long, value_name = "FILE_PREFIX:PORT", requires = "device", conflicts_with_all = ["ethtool", "lspci"])]
    pub(super) dpdk: Option<dpdk::PortName>,
    #[command(flatten)]
    pub(super) format: Format,

    #[command(flatten, next_help_heading = PASTED)]
    pub(super) ethtool: CounterFiles,
    /// The output of `sudo lspci -vv` or of `-xxx`, or the kernel's line about the link.
    #[arg(long, value_name = "FILE", help_heading = PASTED)]
    pub(super) lspci: Option<PathBuf>,
    /// The driver that the counters are of [default: lspci's, or the one that has such counters].
    #[arg(long, value_name = "NAME", requires = "ethtool", help_heading = PASTED)]
    pub(super) driver: Option<String>,

    #[command(flatten, next_help_heading = KNOWN)]
    pub(super) link: LinkFlags,
    /// The idle time of the busiest CPU that polls the NIC. For a busy-polling loop, its time in empty polls.
    #[arg(long, value_name = "PERCENT", value_parser = share, help_heading = KNOWN)]
    pub(super) cpu_idle: Option<f64>,
    /// The port's speed.
    #[arg(long, value_name = "GBPS", value_parser = megabits, help_heading = KNOWN)]
    port_speed: Option<u32>,
    /// The model's profile, as in `pcie model` [default: the driver's].
    #[arg(long, value_name = "NAME|FILE", help_heading = KNOWN)]
    pub(super) profile: Option<String>,
}

#[derive(clap::Subcommand)]
pub(super) enum PcieCommand {
    /// Print the packet and bit rate that a link can carry.
    Model(model::Args),
}

impl Args {
    /// The verdict, with what the flags say in place of what was read.
    pub(super) fn judge(
        &self,
        host: Option<&Host>,
        device: &Device,
        reading: &NicReading,
        neighbours: &[(Device, NicReading)],
        possible_neighbours: &[(String, NicReading)],
    ) -> Result<NicReport> {
        let is_polling = reading.idle.as_ref().is_some_and(|idle| idle.is_polling);
        let given = |share| IdleTime {
            share,
            of: "the polling CPUs, by --cpu-idle".to_owned(),
            is_polling,
            ..IdleTime::default()
        };
        let idle = self.cpu_idle.map(given).or_else(|| reading.idle.clone());
        let reading = &NicReading { idle, port_mbps: self.port_speed.or(reading.port_mbps), ..reading.clone() };
        let (given, profile) = (self.link.given(), self.profile.as_deref());
        let report = judge(&Case { host, device, reading, neighbours, possible_neighbours, given, profile })?;
        if report.link.generation.is_some() != report.link.lanes.is_some() {
            return Err(BadUsage(Problem::new("the link is not known, so it takes both --gen and --lanes")).into());
        }
        Ok(report)
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    percent.map(|percent: f64| percent / 100.0).ok_or("it must be a percentage, from 0 to 100")
}

fn megabits(text: &str) -> Result<u32, &'static str> {
    let gbps = text.trim_end_matches('G').parse().ok().filter(|gbps| (0.01..=3200.0).contains(gbps));
    gbps.map(|gbps: f64| (gbps * 1e3).round() as u32).ok_or("it must be in Gb/s, such as 100")
}
