//! Joining the evidence on one NIC into a report.

use pmuscope_events::{Host, Problem, cpu_list};
use pmuscope_nic::Driver;

use crate::growth::TWO_READINGS;
use crate::load::{ModelledNic, fit_size_to_link};
use crate::report::{Description, SCHEMA};
use crate::sharing::{Neighbour, Sharers, find_fullest_link};
use crate::verdict::signs::Signs;
use crate::verdict::{advice, evidence, rules};
use crate::{Device, GivenLink, IdleTime, Load, NicReading, NicReport, NicTotals, Route, StackCounter, Traffic, wire};

/// All that is known of a NIC.
#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    /// The NIC's host, unless there is only pasted text.
    pub host: Option<&'a Host>,
    pub device: &'a Device,
    pub reading: &'a NicReading,
    /// The other NICs below the same root port.
    pub neighbours: &'a [(Device, NicReading)],
    /// Other ports in a paste, of which it is not known whether they share the link.
    pub possible_neighbours: &'a [(String, NicReading)],
    pub given: GivenLink,
    /// The profile that the user has chosen.
    pub profile: Option<&'a str>,
}

/// Joins the evidence on a NIC, and gives the verdict. The only error is a profile that cannot be read.
pub fn judge(case: &Case<'_>) -> Result<NicReport, Problem> {
    let Case { host, device, reading, given, profile, .. } = *case;
    let (mut gaps, mut notes) = (Vec::new(), reading.notes.clone());
    let mut counter_gaps = Vec::new();
    let (mut traffic, totals) = read_counters(device, reading, &mut counter_gaps);
    let by_counters = traffic.as_ref().map(|traffic| &traffic.driver).or(totals.as_ref().map(|totals| &totals.driver));
    let driver = by_counters.and_then(|name| Driver::named(name)).filter(|driver| !driver.is_generic());
    let driver = driver.or_else(|| device.function.description()).unwrap_or_else(Driver::generic);
    let mut link = match &driver.no_link {
        Some(what) if by_counters.is_some() => Route::absent(device, what, given, &mut gaps),
        _ => Route::of(device, given, reading.port_mbps, &mut gaps),
    };
    if let (Some(traffic), Some(Ok(model))) = (&mut traffic, link.model()) {
        fit_size_to_link(traffic, &model)?;
    }
    gaps.extend(counter_gaps);
    if let (None, Some(why)) = (&reading.idle, &reading.no_idle) {
        gaps.push(why.clone().context("the CPUs' idle time"));
    }
    gaps.extend(reading.uncore.gaps.iter().cloned());

    let neighbours: Vec<Neighbour<'_>> =
        case.neighbours.iter().map(|(device, reading)| Neighbour::of(device, reading)).collect();
    let mut below_root_port: Vec<&Traffic> = Vec::new();
    if let Some(own) = &traffic {
        below_root_port.extend(neighbours.iter().filter_map(|neighbour| neighbour.traffic.as_ref()).chain([own]));
        if given.generation.is_none() && given.lanes.is_none() {
            find_fullest_link(&mut link, device, own, &neighbours);
        }
    }
    let counter = match host {
        Some(host) => StackCounter::of(host, device, &reading.uncore.stacks, &below_root_port, (&mut gaps, &mut notes)),
        None => StackCounter::default(),
    };

    let sharers = Sharers::of(device, link.at, &neighbours, case.possible_neighbours);
    let is_dpdk = reading.is_polled || traffic.as_ref().is_some_and(|traffic| traffic.is_dpdk);
    let (mut load, mut impossible) = (None, None);
    match link.model() {
        Some(Ok(model)) if traffic.is_some() || totals.is_none() => {
            let subject = ModelledNic { driver, traffic: traffic.as_ref(), is_dpdk, profile };
            let (mut modelled, why_impossible) = Load::of(&model, &subject, &sharers, &mut gaps)?;
            // The stack counts at the root port, so it has the traffic of everything behind a switch.
            if device.bridges.len() <= 1 || link.hops.first().is_some_and(|hop| hop.to == link.at) {
                modelled.measure(&model, &counter, &mut gaps);
            }
            (load, impossible) = (Some(modelled), why_impossible);
        }
        Some(Err(problem)) => gaps.push(problem.context("the link's load")),
        _ => {}
    }
    let mut missing_ports = Vec::new();
    if let (Some(traffic), None) = (&traffic, &link.absent) {
        impossible = impossible.or_else(|| wire::check(device, reading.port_mbps, traffic, &mut gaps));
        if load.as_ref().is_none_or(|load| load.measured.is_none()) {
            sharers.ask_for_the_rest(host.is_some(), &mut gaps);
            missing_ports = sharers.missing;
        }
    }
    if let Some(why) = &impossible {
        let fix = "check --seconds, the link (--gen and --lanes) and --port-speed, and that both readings are whole and \
            of one port";
        gaps.push(Problem::new(format!("the link's load: {why}, which cannot be")).fix(fix));
    }
    if let Some(physical) = &device.physical {
        let problem = Problem::new("drops at the port, which only the physical function counts");
        gaps.push(problem.fix(format!("ask about {}", physical.title())));
    }

    // A pasted idle time is a polling loop's unless the counters show that the kernel takes the packets.
    let may_poll = is_dpdk || (host.is_none() && traffic.as_ref().is_some_and(|traffic| traffic.may_be_dpdk));
    let mut report = NicReport {
        schema: SCHEMA,
        unmeasured: gaps,
        notes,
        device: describe(device, reading),
        link,
        traffic,
        totals,
        is_impossible: impossible.is_some(),
        missing_ports,
        load,
        idle: reading.idle.clone().map(|idle| IdleTime { is_polling: idle.is_polling || may_poll, ..idle }),
        counter,
        socket: reading.uncore.socket.clone(),
        ..NicReport::default()
    };
    let signs = Signs::of(&report);
    let (verdict, confidence, summary) = rules::apply(&signs);
    (report.verdict, report.confidence, report.summary) = (verdict, confidence, summary.to_owned());
    report.evidence = evidence::weigh(&report, &signs);
    report.next = advice::next(&report, &signs);
    Ok(report)
}

/// The NIC's rates, and its totals where there is only one reading.
fn read_counters(
    device: &Device,
    reading: &NicReading,
    gaps: &mut Vec<Problem>,
) -> (Option<Traffic>, Option<NicTotals>) {
    let likely = device.function.description();
    let totals = reading.totals.as_ref().and_then(|totals| Traffic::of(totals, likely, &mut Vec::new()).ok());
    if totals.is_some() {
        let what = if reading.counters.is_some() { "the rate of drops" } else { "any rate" };
        gaps.push(Problem::new(format!("{what}: one reading has only the totals since boot")).fix(TWO_READINGS));
    }
    let (traffic, problem) = match reading.traffic(device, gaps) {
        Some(Ok(traffic)) => (Some(traffic), None),
        Some(Err(problem)) => (None, Some(problem)),
        None => (None, reading.no_counters.clone()),
    };
    gaps.extend(problem.map(|problem| problem.context("the NIC's counters")));
    (traffic, totals.as_ref().map(NicTotals::of))
}

fn describe(device: &Device, reading: &NicReading) -> Description {
    let function = &device.function;
    Description {
        address: function.address,
        interfaces: device.interfaces.clone(),
        name: if function.name.is_empty() { function.id_text() } else { function.name.clone() },
        driver: function.driver.clone(),
        physical_function: device.physical.as_ref().and_then(|physical| physical.address),
        path: device.bridges.iter().chain([function]).filter_map(|function| function.address).collect(),
        port_mbps: reading.port_mbps,
        numa_node: function.numa_node,
        local_cpus: Some(cpu_list(&device.local_cpus())).filter(|cpus| !cpus.is_empty()),
        aer: device.path().filter_map(|function| Some((function.address, function.aer.clone()?))).collect(),
        new_errors: reading.errors,
    }
}
