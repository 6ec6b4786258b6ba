//! Reading everything twice, for several NICs over the same seconds.

use std::time::{Duration, Instant};

use anyhow::Result;
use pmuscope_events::{Host, Problem};
use pmuscope_pcie::{Counters, CpuTimes, Device, Driver, Idle, Reading, Readings, Statistics, Uncore, sysfs};
use pmuscope_record::{App, Snapshot, segment_dir};
use pmuscope_stat::ethtool_statistics;

use super::dpdk::{Port, PortName};
use crate::find::find;

/// What the user has named for the first device.
#[derive(Clone, Copy, Default)]
pub(crate) struct Helpers<'a> {
    pub(super) app: Option<&'a str>,
    pub(super) port: Option<&'a PortName>,
}

/// A NIC, and who knows about it.
struct Nic<'a> {
    device: &'a Device,
    port: Option<&'a Port>,
    app: Option<App>,
}

/// What is read of a NIC at each end of the time.
struct Look {
    counters: Result<Sample, Problem>,
    session: Option<Result<Snapshot, Problem>>,
}

/// One reading of a NIC's counters.
struct Sample {
    source: String,
    driver: Option<String>,
    statistics: Statistics,
    time: Instant,
}

pub(crate) fn measure(host: &Host, devices: &[Device], time: Duration, helpers: Helpers<'_>) -> Result<Readings> {
    if devices.is_empty() {
        return Ok(Readings::new(Default::default()));
    }
    let ports = Port::all(host);
    let mut nics: Vec<Nic<'_>> = Vec::new();
    for device in devices {
        let Helpers { app, port: named } = if nics.is_empty() { helpers } else { Helpers::default() };
        let named = named.map(|name| Port::named(&ports, name)).transpose()?;
        let port = named.or_else(|| ports.iter().find(|port| port.address == device.function.address));
        let app = app.map(find).transpose()?.or_else(|| session_of(port?.pid()?));
        nics.push(Nic { device, port, app });
    }
    let look = |nic: &Nic<'_>| Look { counters: nic.sample(host), session: nic.app.as_ref().map(App::snapshot) };
    let read = || Vec::from_iter(nics.iter().map(look));
    let (before, times_before, start) = (read(), CpuTimes::read(host), Instant::now());
    let uncore = Uncore::count(host, devices, time);
    let (times_after, seconds, after) = (CpuTimes::read(host), start.elapsed().as_secs_f64(), read());

    let reading = |(nic, ((before, after), uncore)): (&Nic<'_>, ((Look, Look), Uncore))| {
        let Nic { device, port, .. } = *nic;
        let counters = counters(host, before.counters, after.counters);
        let idle = match before.session.zip(after.session) {
            Some(snapshots) => idle_in_session(snapshots, nic),
            None if port.is_some() => Err(Problem::new("a busy-polling core never looks idle to the kernel")
                .fix("start the application with `pmuscope run`, or give --app or --cpu-idle")),
            None => Idle::of_interrupts(host, device, [&times_before, &times_after], seconds),
        };
        let address = device.function.address?;
        let errors_now = sysfs::find(host, &address.to_string()).ok().and_then(|device| device.errors());
        let reading = Reading {
            no_counters: counters.as_ref().err().cloned(),
            counters: counters.ok(),
            port_mbps: device.port_mbps().or_else(|| port?.mbps()),
            is_polled: port.is_some(),
            no_idle: idle.as_ref().err().cloned(),
            idle: idle.ok(),
            errors: errors_now.zip(device.errors()).map(|(now, then)| now.saturating_sub(then)),
            uncore,
        };
        Some((address, reading))
    };
    Ok(Readings::new(nics.iter().zip(before.into_iter().zip(after).zip(uncore)).filter_map(reading).collect()))
}

impl Nic<'_> {
    fn sample(&self, host: &Host) -> Result<Sample, Problem> {
        let sample = |source: &str, driver, statistics| Sample {
            source: source.to_owned(),
            driver,
            statistics,
            time: Instant::now(),
        };
        let Device { interfaces, function, .. } = self.device;
        if let Some(port) = self.port {
            let source = format!("DPDK's xstats of {}:{}", port.prefix, port.number);
            let mut xstats = port.xstats().map_err(|error| Problem::new(format!("{source}: {error}")))?;
            // Where the kernel's driver stays bound, it has counters of the link that DPDK may lack.
            let kernels = interfaces
                .iter()
                .take(1)
                .filter(|_| host.is_live())
                .flat_map(|name| ethtool_statistics(name))
                .flatten();
            xstats.extend(kernels.filter(|(name, _)| name.contains("pci") || name.contains("pause")));
            return Ok(sample(&source, None, xstats));
        }
        let is_described = function.driver.as_deref().and_then(Driver::named).is_some();
        match &interfaces[..] {
            [] => Err(Problem::new("it has no interface, and no DPDK application has a port of its name")
                .fix(Port::HOW_TO_REACH)),
            // A saved tree's interface is not this host's, whatever its name is.
            [interface] if is_described && host.is_live() => ethtool_statistics(interface)
                .map(|all| sample("ethtool", function.driver.clone(), all.into_iter().collect()))
                .map_err(|error| {
                    Problem::new(format!("ethtool: {error}")).fix("run in the interface's network namespace")
                }),
            _ => Ok(sample("sysfs", function.driver.clone().filter(|_| !is_described), self.device.statistics())),
        }
    }
}

fn counters(host: &Host, before: Result<Sample, Problem>, after: Result<Sample, Problem>) -> Result<Counters, Problem> {
    let (before, after) = (before?, after?);
    if !host.is_live() && before.statistics == after.statistics {
        return Err(Problem::new("those in this tree stand still").fix("use `pmuscope capture`, which takes readings"));
    }
    let seconds = (after.time - before.time).as_secs_f64();
    Ok(Counters {
        source: after.source,
        driver: after.driver,
        seconds,
        before: before.statistics,
        after: after.statistics,
    })
}

fn idle_in_session(
    (before, after): (Result<Snapshot, Problem>, Result<Snapshot, Problem>),
    nic: &Nic<'_>,
) -> Result<Idle, Problem> {
    Idle::of_session(&after?.since(&before?), nic.port.map(|port| port.number), nic.device)
}

fn session_of(pid: u32) -> Option<App> {
    App::all(&segment_dir()).ok()?.flatten().find(|app| app.pid_here() == Some(pid))
}
