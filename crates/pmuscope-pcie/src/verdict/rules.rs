//! The rules. In each list, the first that fits decides.

use super::Confidence::{self, High, Low, Medium};
use super::Verdict::{self, Cpu, LineRate, Memory, Nic, NotLimited, Pcie, Unknown};
use super::signs::{Cpus, Fill, Pressure, Signs};

type Ruling = (Verdict, Confidence, &'static str);

pub(super) fn apply(signs: &Signs) -> Ruling {
    let (verdict, confidence, summary) = by_pressure(signs);
    (verdict, if signs.has_blind_spots { confidence.min(Medium) } else { confidence }, summary)
}

fn by_pressure(signs: &Signs) -> Ruling {
    let is_saturated = signs.fill == Some(Fill::Saturated);
    let is_port_full = signs.line_rate.map(|(_, is_known)| is_known);
    match signs.pressure {
        _ if signs.is_policed => (Nic, High, "the instance's network allowance holds packets back"),
        Pressure::None if is_port_full == Some(true) => (LineRate, High, "the port runs at its line rate"),
        _ if is_port_full == Some(true) => (LineRate, Medium, "the port runs at its line rate"),
        _ if is_port_full.is_some() => {
            let confidence = if signs.is_full() { Low } else { Medium };
            (LineRate, confidence, "the traffic is at the line rate of a standard port: this one's, or the sender's")
        }
        Pressure::Unread | Pressure::Quiet if is_saturated && signs.is_fill_measured => {
            (Pcie, Low, "the link is full, but nothing shows whether the NIC is offered more")
        }
        Pressure::Unread => (Unknown, Low, "without the NIC's counters, nothing shows whether it keeps up"),
        Pressure::Quiet => {
            (Unknown, Low, "there was next to no traffic between the two readings, so nothing was put to the test")
        }
        Pressure::None | Pressure::Unseen => without_drops(signs),
        Pressure::Ring => with_full_rings(signs),
        Pressure::Port | Pressure::Either if signs.is_full() => with_a_full_link(signs),
        Pressure::Port | Pressure::Either => with_room_on_the_link(signs),
    }
}

/// A sender that is held back drops nothing, and TCP backs off before it drops much. So the link can be the limit even here.
fn without_drops(signs: &Signs) -> Ruling {
    let may_be_held = signs.is_mostly_sending || signs.pressure == Pressure::Unseen || signs.is_downgraded;
    match signs.cpus {
        _ if signs.is_full() && signs.is_stalled => {
            (Pcie, Medium, "the link is full, and the NIC reports that it waits for it")
        }
        Cpus::Unclear | Cpus::Spare if may_be_held && signs.fill == Some(Fill::Saturated) => {
            (Pcie, Low, "the link is full, though no drop shows that more is offered")
        }
        _ if signs.pressure == Pressure::Unseen => (Unknown, Low, "these counters would not show a drop"),
        Cpus::Saturated if signs.is_mostly_sending => {
            (Cpu, Low, "a sending CPU has no time left, and neither the link nor the port is shown to be full")
        }
        _ if signs.is_mostly_sending => (Unknown, Low, "a NIC cannot see whether its sender wants to send more"),
        _ if signs.is_full() || signs.is_stalled || signs.cpus == Cpus::Saturated => {
            (NotLimited, Medium, "the NIC takes all that it is offered, but has little to spare")
        }
        _ => (NotLimited, High, "the NIC takes all that it is offered"),
    }
}

/// Packets that find no descriptor never cross the link, so the link did not drop them.
fn with_full_rings(signs: &Signs) -> Ruling {
    match signs.cpus {
        Cpus::Saturated => (Cpu, High, "rings overrun, and a polling CPU has no time left"),
        Cpus::Spare => (Unknown, Low, "rings overrun although the CPUs have time to spare: bursts, or late wake-ups"),
        Cpus::Unclear if signs.is_full() => {
            (Cpu, Low, "software does not refill the rings in time, and the link is nearly full too")
        }
        Cpus::Unclear if signs.has_blind_spots => (Cpu, Low, "software does not refill the rings in time"),
        Cpus::Unclear => (Cpu, Medium, "software does not refill the rings in time"),
    }
}

fn with_a_full_link(signs: &Signs) -> Ruling {
    let is_at_port = signs.pressure == Pressure::Port && !signs.has_ring_drops;
    let witnesses = [is_at_port, signs.is_stalled, signs.cpus == Cpus::Spare, signs.is_fill_measured];
    let summary = "the link is full, and the NIC is offered more than it can pass on";
    match witnesses.into_iter().filter(|agrees| *agrees).count() {
        0 if signs.cpus == Cpus::Saturated => (Unknown, Low, "the link and a polling CPU are both at their limit"),
        _ if signs.cpus == Cpus::Saturated => (Pcie, Low, summary),
        0 => (Pcie, Low, summary),
        1 => (Pcie, Medium, summary),
        _ => (Pcie, High, summary),
    }
}

/// Or with a link whose load is not known.
fn with_room_on_the_link(signs: &Signs) -> Ruling {
    // Drops at the port also follow from full rings, where a queue is not set to drop.
    let is_not_software = signs.cpus == Cpus::Spare || (signs.pressure == Pressure::Port && !signs.has_ring_drops);
    let is_nearly_full = signs.fill == Some(Fill::NearlyFull);
    match signs.cpus {
        Cpus::Saturated if !is_not_software => {
            (Cpu, Medium, "the NIC is backed up, and a polling CPU has no time left")
        }
        _ if is_not_software && signs.has_misses() => {
            let confidence = if signs.fill.is_some() && signs.cpus != Cpus::Saturated { Medium } else { Low };
            (Memory, confidence, "the link is stalled and not full: the host is slow to take the NIC's writes")
        }
        _ if signs.is_stalled && is_not_software && signs.fill != Some(Fill::Roomy) => {
            (Pcie, Medium, "the NIC drops packets while it waits for the link")
        }
        _ if signs.is_stalled && is_not_software => {
            (Pcie, Low, "the NIC waits for a link that is not full: the host is slow to take its writes")
        }
        _ if signs.has_link_errors && is_not_software => (Pcie, Low, "the link has errors, and each costs it a replay"),
        Cpus::Saturated => (Cpu, Low, "a polling CPU has no time left, though its rings do not overrun"),
        Cpus::Spare if is_nearly_full => (Pcie, Low, "the CPUs have time to spare, and the link is close to full"),
        Cpus::Spare if signs.is_remote => {
            (Memory, Low, "the CPUs have time to spare, and are on another node than the NIC")
        }
        Cpus::Spare
            if signs.fill.is_some()
                && signs.has_ddio_misses == Some(false)
                && signs.has_iotlb_misses == Some(false) =>
        {
            (Nic, Medium, "the link, the CPUs and the host's caches all have room, which leaves the NIC")
        }
        _ if signs.fill.is_none() => (Unknown, Low, "the NIC is backed up, and how full its link is is not known"),
        _ if is_not_software => (
            Unknown,
            Low,
            "the NIC is backed up on a link that is not full: the host stalls it, or the NIC is the limit",
        ),
        _ => {
            (Unknown, Low, "the NIC is backed up on a link that is not full, and nothing tells software from hardware")
        }
    }
}
