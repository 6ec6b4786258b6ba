//! Reading everything twice, for several NICs over the same seconds.

use std::time::{Duration, Instant};

use anyhow::Result;
use pmuscope_analysis::{App, interval};
use pmuscope_events::{Host, Problem};
use pmuscope_nic::{Driver, NETDEV};
use pmuscope_pcie::{
    CpuTimes, Device, IdleTime, NicCounters, NicReading, NicReadings, Statistics, Uncore, name_by_queue, sysfs,
};
use pmuscope_segment::segment_dir;
use pmuscope_snapshot::Snapshot;
use pmuscope_stat::ethtool_statistics;

use super::dpdk::{Applications, DpdkPort, PortName};
use crate::find::find;

struct Nic<'a> {
    device: &'a Device,
    /// The NIC's DPDK ports, which are all of one application, or why they could not be found out.
    ports: Result<Vec<DpdkPort>, Problem>,
    app: Option<App>,
}

/// What is read of a NIC at each end of the time.
struct NicSample {
    counters: Result<CounterSample, Problem>,
    session: Option<Result<Snapshot, Problem>>,
}

struct CounterSample {
    source: String,
    driver: Option<String>,
    statistics: Statistics,
    time: Instant,
}

/// Measures the devices. `app` and `port` are what the user has named for the first.
pub(crate) fn measure(
    host: &Host,
    devices: &[Device],
    time: Duration,
    mut app: Option<&str>,
    mut port: Option<&PortName>,
) -> Result<NicReadings> {
    if devices.is_empty() {
        return Ok(NicReadings::new(Default::default()));
    }
    let applications = Applications::find(host);
    let mut nics: Vec<Nic<'_>> = Vec::new();
    for device in devices {
        let app = app.take().map(find).transpose()?;
        let pid = app.as_ref().and_then(App::pid_here);
        let ports = match port.take() {
            Some(name) => Ok(vec![applications.named(name, device, pid)?]),
            None => applications.on(device, pid),
        };
        let app = app.or_else(|| session_of(ports.as_ref().ok()?.first()?.pid()?));
        nics.push(Nic { device, ports, app });
    }
    // An application takes only ten clients, so those that have none of these NICs are let go.
    drop(applications);
    let read = |nic: &Nic<'_>| NicSample { counters: nic.sample(host), session: nic.app.as_ref().map(App::snapshot) };
    let read_all = || Vec::from_iter(nics.iter().map(read));
    let (before, times_before, start) = (read_all(), CpuTimes::read(host), Instant::now());
    let uncore = Uncore::count(host, devices, time);
    let (times_after, seconds, after) = (CpuTimes::read(host), start.elapsed().as_secs_f64(), read_all());

    let mut readings = NicReadings::new(Default::default());
    for (((nic, before), after), uncore) in nics.iter().zip(before).zip(after).zip(uncore) {
        let (device, ports) = (nic.device, nic.ports());
        let counters = before.counters.and_then(|before| counters(host, before, after.counters?));
        let idle = match before.session.zip(after.session) {
            Some((Ok(before), Ok(after))) => {
                let numbers = Vec::from_iter(ports.iter().map(|port| port.number));
                IdleTime::of_session(&interval(&before, &after), &numbers, device)
            }
            Some((Err(problem), _) | (_, Err(problem))) => Err(problem),
            None if !ports.is_empty() => Err(Problem::new("a busy-polling core never looks idle to the kernel")
                .fix("start the application with `pmuscope run`, or give --app or --cpu-idle")),
            None => IdleTime::of_interrupts(host, device, [&times_before, &times_after], seconds),
        };
        let Some(address) = device.function.address else { continue };
        let errors_now = sysfs::find(host, &address.to_string()).ok().and_then(|device| device.errors());
        let reading = NicReading {
            no_counters: counters.as_ref().err().cloned(),
            counters: counters.ok(),
            port_mbps: device
                .port_mbps()
                .or_else(|| ports.iter().filter_map(DpdkPort::mbps).reduce(u32::saturating_add)),
            is_polled: !ports.is_empty(),
            no_idle: idle.as_ref().err().cloned(),
            idle: idle.ok(),
            errors: errors_now.zip(device.errors()).map(|(now, then)| now.saturating_sub(then)),
            uncore,
            notes: nic.note().into_iter().collect(),
            totals: None,
        };
        readings.nics.insert(address, reading);
    }
    Ok(readings)
}

impl Nic<'_> {
    fn ports(&self) -> &[DpdkPort] {
        self.ports.as_deref().unwrap_or_default()
    }

    /// Why the kernel's counters are used, where DPDK may have the device as well.
    fn note(&self) -> Option<String> {
        let problem = self.ports.as_ref().err()?;
        if self.device.interfaces.is_empty() {
            return None;
        }
        Some(format!("a DPDK application's xstats were not read: {}", problem.one_line()))
    }

    fn sample(&self, host: &Host) -> Result<CounterSample, Problem> {
        let Device { interfaces, function, .. } = self.device;
        if !self.ports().is_empty() {
            let names: Vec<String> = self.ports().iter().map(DpdkPort::title).collect();
            let source = format!("DPDK's xstats of {}", names.join(" and "));
            let statistics = self.xstats(host).map_err(|problem| problem.context(&source))?;
            return Ok(CounterSample { source, driver: None, statistics, time: Instant::now() });
        }
        let is_described = function.driver.as_deref().and_then(Driver::named).is_some();
        let (source, statistics) = match &interfaces[..] {
            [] => {
                let problem = Problem::new("it has no interface, and no DPDK application has a port on it");
                return Err(self.ports.clone().err().unwrap_or(problem.fix(Applications::HOW_TO_REACH)));
            }
            // A saved tree's interface is not this host's, whatever its name is.
            [interface] if is_described && host.is_live() => {
                let lines = ethtool_statistics(interface).map_err(|error| {
                    Problem::new(format!("ethtool: {error}")).fix("run in the interface's network namespace")
                })?;
                // Some drivers have their packets or their drops only among the interface's counters.
                let netdev =
                    self.device.statistics().into_iter().map(|(name, value)| (format!("{NETDEV}{name}"), value));
                ("ethtool", name_by_queue(lines).into_iter().chain(netdev).collect())
            }
            _ => (NicCounters::SYSFS, self.device.statistics()),
        };
        Ok(CounterSample { source: source.into(), driver: function.driver.clone(), statistics, time: Instant::now() })
    }

    /// The sum of the NIC's ports' xstats, as they all cross one link.
    fn xstats(&self, host: &Host) -> Result<Statistics, Problem> {
        let mut sums = Statistics::new();
        for port in self.ports() {
            for (name, value) in port.xstats().map_err(|error| Problem::new(error.to_string()))? {
                let sum = sums.entry(name).or_default();
                *sum = sum.saturating_add(value);
            }
        }
        // Where the kernel's driver stays bound, it has counters of the link that DPDK may lack.
        if host.is_live()
            && let Some(interface) = self.device.interfaces.first()
        {
            let kernels = ethtool_statistics(interface).unwrap_or_default();
            sums.extend(kernels.into_iter().filter(|(name, _)| name.contains("pci") || name.contains("pause")));
        }
        Ok(sums)
    }
}

fn counters(host: &Host, before: CounterSample, after: CounterSample) -> Result<NicCounters, Problem> {
    if !host.is_live() && before.statistics == after.statistics {
        return Err(Problem::new("those in this tree stand still").fix("use `pmuscope capture`, which takes readings"));
    }
    let CounterSample { source, driver, statistics, time } = after;
    let seconds = (time - before.time).as_secs_f64();
    Ok(NicCounters { source, driver, seconds, before: before.statistics, after: statistics, omits_zeros: false })
}

fn session_of(pid: u32) -> Option<App> {
    App::all(&segment_dir()).ok()?.flatten().find(|app| app.pid_here() == Some(pid))
}
