//! Joining the evidence on one NIC.

use pmuscope_events::{Host, Problem, cpu_list};
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::device::{Aer, Device};
use crate::idle::Idle;
use crate::load::{Load, Sender};
use crate::mapping::Counter;
use crate::reading::Reading;
use crate::route::{Given, Route};
use crate::traffic::Traffic;
use crate::uncore::Socket;
use crate::verdict::{self, Confidence, Verdict};

const SCHEMA: u64 = 1;

/// All that is known of a NIC.
#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    /// Where it is, unless that is only pasted text.
    pub host: Option<&'a Host>,
    /// The NIC.
    pub device: &'a Device,
    /// What was measured of it.
    pub reading: &'a Reading,
    /// The other NICs below its root port.
    pub neighbours: &'a [(&'a Device, &'a Reading)],
    /// What the user says of the link.
    pub given: Given,
    /// The profile that the user has chosen.
    pub profile: Option<&'a str>,
}

/// The verdict and its evidence. Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The version of this format.
    pub schema: u64,
    /// What limits the NIC.
    pub verdict: Verdict,
    /// How far the evidence carries that.
    pub confidence: Confidence,
    /// Why, in a sentence.
    pub summary: String,
    /// What speaks for and against the verdict, or if that is `unknown`, for and against `pcie`.
    pub evidence: Evidence,
    /// What could not be measured.
    pub unmeasured: Vec<Problem>,
    /// What to try.
    pub next: Vec<String>,
    /// What else a reader should know.
    pub notes: Vec<String>,
    /// The NIC.
    pub device: Description,
    /// The way to it.
    pub link: Route,
    /// What it did.
    pub traffic: Option<Traffic>,
    /// How full that made the link.
    pub load: Option<Load>,
    /// Its CPUs' spare time.
    pub idle: Option<Idle>,
    /// Its IIO stack.
    pub counter: Counter,
    /// Its socket.
    pub socket: Socket,
}

/// Sentences.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// In favour.
    #[serde(rename = "for")]
    pub supporting: Vec<String>,
    /// Against.
    pub against: Vec<String>,
}

/// What a NIC is and where.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// Its address.
    pub address: Option<Address>,
    /// Its interfaces.
    pub interfaces: Vec<String>,
    /// What lspci calls it, or else its ids.
    pub name: String,
    /// Its driver.
    pub driver: Option<String>,
    /// If it is a virtual function, the physical one.
    pub physical_function: Option<Address>,
    /// From the root port to itself.
    pub path: Vec<Address>,
    /// Its port's speed.
    pub port_mbps: Option<u32>,
    /// Its NUMA node.
    pub numa_node: Option<u32>,
    /// That node's CPUs.
    pub local_cpus: Option<String>,
    /// Of each function on the way that has Advanced Error Reporting.
    pub aer: Vec<(Option<Address>, Aer)>,
    /// How many errors the kernel counted there during the measurement.
    pub new_errors: Option<u64>,
}

/// It fails only on a profile that cannot be read.
pub fn judge(case: &Case<'_>) -> Result<Report, Problem> {
    let Case { host, device, reading, neighbours, given, profile } = *case;
    let (mut gaps, mut notes) = (Vec::new(), Vec::new());
    let link = Route::of(device, given, reading.port_mbps, &mut gaps);
    let traffic = reading.counters.as_ref().map(|counters| Traffic::of(counters, &mut gaps));
    let no_traffic = traffic.clone().and_then(Result::err).or_else(|| reading.no_counters.clone());
    gaps.extend(no_traffic.map(|problem| problem.context("the NIC's counters")));
    let mut traffic = traffic.and_then(Result::ok);
    traffic.iter_mut().filter(|_| device.physical.is_some()).for_each(|traffic| traffic.port_drops = None);
    gaps.extend(
        reading.no_idle.clone().filter(|_| reading.idle.is_none()).map(|gap| gap.context("the CPUs' idle time")),
    );
    gaps.extend(reading.uncore.gaps.iter().cloned());

    let of_neighbour =
        |(_, reading): &(&Device, &Reading)| Traffic::of(reading.counters.as_ref()?, &mut Vec::new()).ok();
    let others: Vec<_> =
        neighbours.iter().filter_map(|neighbour| Some((neighbour, of_neighbour(neighbour)?))).collect();
    let below_root_port: Vec<&Traffic> =
        traffic.iter().flat_map(|own| others.iter().map(|(_, traffic)| traffic).chain([own])).collect();
    let counter = host
        .map(|host| Counter::of(host, device, &reading.uncore.stacks, &below_root_port, (&mut gaps, &mut notes)))
        .unwrap_or_default();

    let crosses =
        |other: &Device| other.path().filter_map(|f| f.address).any(|on| link.at.is_some_and(|at| at.is_beside(on)));
    let on_link = others.iter().filter(|((other, _), _)| crosses(other));
    let senders: Vec<Sender<'_>> =
        on_link.map(|((_, reading), traffic)| (traffic, reading.is_polled || traffic.is_dpdk)).collect();
    let is_polled = reading.is_polled || traffic.as_ref().is_some_and(|traffic| traffic.is_dpdk);
    let mut load = None;
    match link.model() {
        Some(Ok(model)) => {
            let choice = (profile, device.owner().driver.as_deref());
            let load = load.insert(Load::of(&model, choice, (traffic.as_ref(), is_polled), &senders, &mut gaps)?);
            // The stack counts at the root port, so it has the traffic of everything behind a switch.
            if device.bridges.len() <= 1 || link.hops.first().is_some_and(|hop| hop.to == link.at) {
                load.measure(&model, &counter, &mut gaps);
            }
        }
        Some(Err(problem)) => gaps.push(problem.context("the link's load")),
        None => {}
    }
    gaps.extend(device.physical.as_ref().map(|physical| {
        Problem::new("drops at the port, which only the physical function counts")
            .fix(format!("ask about {}", physical.title()))
    }));

    let mut report = Report {
        schema: SCHEMA,
        verdict: Verdict::Unknown,
        confidence: Confidence::Low,
        summary: String::new(),
        evidence: Evidence::default(),
        unmeasured: gaps,
        next: Vec::new(),
        notes,
        device: Description::of(device, reading),
        link,
        traffic,
        load,
        idle: reading.idle.clone(),
        counter,
        socket: reading.uncore.socket.clone(),
    };
    verdict::decide(&mut report);
    Ok(report)
}

impl Report {
    /// Reads what `pcie --json` printed, in this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self, Problem> {
        pmuscope_record::from_json(text, "PCIe result", SCHEMA)
    }

    /// What to call the NIC.
    pub fn title(&self) -> String {
        let Description { interfaces, address, .. } = &self.device;
        interfaces.first().cloned().or(address.map(String::from)).unwrap_or_else(|| "the NIC".to_owned())
    }
}

impl Description {
    fn of(device: &Device, reading: &Reading) -> Self {
        let function = &device.function;
        let id = function.id.map(|(vendor, device)| format!("{vendor:04x}:{device:04x}"));
        Self {
            address: function.address,
            interfaces: device.interfaces.clone(),
            name: Some(function.name.clone()).filter(|name| !name.is_empty()).or(id).unwrap_or_default(),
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
}
