//! Each finding as a sentence, with the verdicts that it speaks for and against.

use pmuscope_snapshot::{at_most, percent, short};

use super::Verdict::{self, Cpu, LineRate, Memory, Nic, NotLimited, Pcie};
use super::signs::{Backoff, CpuRoom, Fill, Pressure, Signs};
use crate::report::{Findings, NicReport};
use crate::traffic::Traffic;

/// Collects the findings that bear on one verdict.
struct Weighing {
    subject: Verdict,
    findings: Findings,
}

impl Weighing {
    fn add(&mut self, text: impl Into<String>, supports: &[Verdict], opposes: &[Verdict]) {
        if supports.contains(&self.subject) {
            self.findings.supporting.push(text.into());
        } else if opposes.contains(&self.subject) {
            self.findings.against.push(text.into());
        }
    }
}

pub(crate) fn weigh(report: &NicReport, signs: &Signs) -> Findings {
    let mut evidence = Weighing { subject: report.verdict.or_pcie(), findings: Findings::default() };
    of_link(report, signs, &mut evidence);
    if let Some(traffic) = &report.traffic {
        of_nic(traffic, signs, &mut evidence);
    }
    of_host(report, signs, &mut evidence);
    evidence.findings
}

fn of_link(report: &NicReport, signs: &Signs, evidence: &mut Weighing) {
    if let Some((load, share)) = report.load.as_ref().and_then(|load| Some((load, load.share()?))) {
        let by = match load.neighbours {
            _ if load.is_measured() => "by the root port's counters".to_owned(),
            0 => format!("by the model ({})", load.profile),
            others => format!("by the model ({}), with the other NICs on it ({others})", load.profile),
        };
        let mut text = format!("transactions take {} of the link, {by}", percent(share));
        if signs.may_be_full
            && !signs.is_full()
            && let Some(most) = load.most()
        {
            text += &format!(", and may take up to {}", percent(most));
        }
        if signs.has_room() && !signs.may_be_full {
            evidence.add(text, &[Cpu, Memory, Nic, NotLimited, LineRate], &[Pcie]);
        } else if signs.has_room() || signs.fill == Some(Fill::NearlyFull) {
            evidence.add(text, &[Pcie, NotLimited, LineRate], &[Cpu, Memory, Nic]);
        } else {
            evidence.add(text, &[Pcie], &[Cpu, Memory, Nic, NotLimited, LineRate]);
        }
    }
    if let Some(downgrade) = report.link.downgrade() {
        evidence.add(downgrade.reason, &[Pcie], &[]);
    }
    if let Some(what) = &report.link.absent {
        evidence.add(format!("the NIC is {what}, and has no PCIe link"), &[Cpu, Memory, Nic], &[Pcie]);
    }
    if signs.has_link_errors {
        evidence.add("the link had errors during the measurement", &[Pcie], &[NotLimited, Nic]);
    }
}

fn of_nic(traffic: &Traffic, signs: &Signs, evidence: &mut Weighing) {
    let offered = traffic.rx() + traffic.drops();
    let drops = |rate: Option<f64>, what: &str| {
        let rate = rate.filter(|rate| *rate > 0.0)?;
        let share = if traffic.rx_pps.is_some() {
            format!(", {} of those offered,", percent(rate / offered))
        } else {
            String::new()
        };
        Some(format!("{} packets a second{share} {what}", short(rate)))
    };
    let port = drops(traffic.port_drops, "were dropped from the port's buffer");
    let ring = drops(traffic.ring_drops, "found their ring full");
    if signs.is_pressed() {
        if let Some(text) = port {
            // A full ring backs up into the port's buffer, so beside ring overruns these do not speak against the CPU.
            evidence.add(text, &[Pcie, Memory, Nic], if signs.has_full_rings { &[] } else { &[Cpu] });
        }
        match ring {
            Some(text) if signs.has_full_rings || (signs.has_some_full_rings && signs.fill == Some(Fill::Empty)) => {
                evidence.add(text, &[Cpu], &[Pcie, Memory, Nic])
            }
            _ if signs.is_at_port_alone() => {
                let text = ring.map_or("no ring overran".to_owned(), |text| format!("only {text}"));
                evidence.add(text, &[Pcie, Memory, Nic], &[Cpu]);
            }
            _ => {}
        }
        if let Some(times) = traffic.ring_full.filter(|times| signs.has_full_rings && *times > 0.0) {
            let text = format!("a ring had no buffer {} times a second", short(times));
            evidence.add(text, &[Cpu], &[Pcie, Memory, Nic]);
        }
        if let Some(text) = drops(traffic.other_drops, "were missed, for a reason that the driver does not give") {
            evidence.add(text, &[Pcie, Cpu, Memory, Nic], &[]);
        }
        if let Some(pauses) = traffic.pauses.filter(|pauses| *pauses >= 1.0) {
            let text = format!("the NIC sent {} pause frames a second, which hold the sender back", short(pauses));
            evidence.add(text, &[Pcie, Cpu, Memory, Nic], &[]);
        }
    } else if signs.pressure == Pressure::None && traffic.sees_drops() {
        let text = drops(Some(traffic.drops()), "were dropped")
            .map_or("no packet was dropped".to_owned(), |text| format!("only {text}"));
        let may_slow_down = signs.is_mostly_sending || signs.backoff == Backoff::Likely;
        evidence.add(text, &[NotLimited, LineRate], if may_slow_down { &[] } else { &[Pcie, Cpu] });
        if signs.backoff == Backoff::Likely {
            let text = "large packets go one way and small ones come back, as under TCP, which slows down at a limit";
            evidence.add(text, if signs.may_be_full { &[Pcie] } else { &[Cpu] }, &[]);
        }
    }
    if !signs.is_pressed()
        && let Some(pauses) = traffic.pauses
        && pauses >= 1.0
    {
        evidence.add(format!("the NIC sent {} pause frames a second", short(pauses)), &[], &[NotLimited]);
    }
    if signs.is_paused
        && let Some(pauses) = traffic.pauses_received
    {
        let text = format!("the NIC received {} pause frames a second: the other end does not keep up", short(pauses));
        evidence.add(text, &[], &[Pcie, Cpu, Memory, Nic]);
    }
    if signs.is_pressed() && signs.line_rate.is_some() && traffic.drops() > 0.0 {
        evidence.add(format!("{} of the packets were dropped", percent(traffic.loss())), &[], &[LineRate]);
    }
    if !traffic.stalls.is_empty() {
        let text = format!("the NIC reports a blocked link: {}", traffic.stalls.join(", "));
        evidence.add(text, &[Pcie, Memory], &[Cpu, Nic, NotLimited]);
    }
    if signs.is_policed
        && let Some(policed) = traffic.policed
    {
        evidence.add(format!("{} packets a second exceeded an allowance", short(policed)), &[Nic], &[]);
    }
    if signs.is_at_rated_rate
        && signs.is_pressed()
        && let Some(mpps) = traffic.description().rated_mpps
    {
        evidence.add(format!("the card is rated for {mpps} Mpps"), &[Nic], &[Pcie]);
    }
    if let Some((speed, _)) = signs.line_rate {
        let text = format!("with their framing the packets make {:.1} Gb/s, on a line of {speed}", traffic.line_gbps());
        evidence.add(text, &[LineRate], &[]);
    }
    if signs.has_one_queue && signs.is_pressed() {
        evidence.add("one queue takes nearly all packets", &[Cpu, Nic], &[Pcie]);
    }
}

fn of_host(report: &NicReport, signs: &Signs, evidence: &mut Weighing) {
    if let Some(idle) = &report.idle
        && !matches!(signs.pressure, Pressure::Unread | Pressure::Quiet)
    {
        let text = match idle.load {
            Some(load) => format!("the load was {} on {}", at_most(load), idle.thread()),
            None => format!("{} of the time was idle on {}", percent(idle.share), idle.of),
        };
        match (signs.cpus, idle.full_burst) {
            (_, Some(size)) => {
                let text = format!("a polling loop takes its packets in full bursts of {size}");
                evidence.add(text, &[Cpu], &[Pcie, Memory, Nic, NotLimited]);
            }
            (CpuRoom::Spare, _) => evidence.add(text, &[Pcie, Memory, Nic, NotLimited, LineRate], &[Cpu]),
            // A polling loop is busy at any load, so that speaks for nothing.
            _ if idle.is_polling => {}
            _ => evidence.add(text, &[Cpu], &[Pcie, Memory, Nic, NotLimited]),
        }
    }
    let mut add_misses = |text: String, is_high| match is_high {
        true => evidence.add(text, &[Memory], &[Pcie, Nic]),
        false => evidence.add(text, &[Pcie, Nic], &[Memory]),
    };
    if let (Some(share), Some(is_high)) = (report.socket.ddio_write_misses, signs.has_ddio_misses) {
        add_misses(format!("{share:.1}% of devices' writes on this socket missed the cache (DDIO)"), is_high);
    }
    if let (Some(misses), Some(is_high)) = (report.counter.iotlb_misses, signs.has_iotlb_misses) {
        add_misses(format!("the stack had {} IOTLB misses a second", short(misses)), is_high);
    }
    if signs.is_remote {
        evidence.add("the polling CPU is on another NUMA node than the NIC", &[Memory], &[Pcie, Nic]);
    }
}
