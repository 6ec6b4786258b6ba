//! What to try next. Each step is an experiment whose outcome confirms the verdict, or overturns it.

use super::Verdict::{Cpu, LineRate, Memory, Nic, NotLimited, Pcie, Unknown};
use super::signs::{CpuRoom, Pressure, Signs};
use crate::growth::TWO_READINGS;
use crate::report::NicReport;

const SMALLER_RINGS: &str = "halve the ring size (`ethtool -G IF rx 256`, or fewer descriptors and mbufs), so that the \
    buffers fit the part of the cache that DDIO uses";
const IOMMU: &str = "take the IOMMU's small pages out of the way: boot with iommu=pt, or map huge pages under vfio";
const MORE_QUEUES: &str =
    "spread the traffic over more queues and cores: `ethtool -L IF combined N`, and enough flows for RSS";
const FIND_THE_STAGE: &str =
    "find the stage that spends the cycles: `pmuscope top`, or `pmuscope stat -b topdown -C CPU --per-packet IF`";
const OTHER_END: &str =
    "find out why the other end sends pause frames: run `pmuscope pcie` there, or read the switch's counters";
const RAISE_MPS: &str = "raise the Max Payload Size from 128: in the firmware, or with pci=pcie_bus_perf";
const LARGER_BURSTS: &str = "send in larger bursts, so that descriptors and doorbells are shared";
const WIDER_LINK: &str = "see what a faster or wider link would carry, with `pmuscope pcie model`";
const ASK_THE_VENDOR: &str =
    "compare with the vendor's packet rate for this card, and try without offloads and flow rules";
const GIVE_IDLE_TIME: &str =
    "check whether the polling CPUs have idle time (`mpstat -P ALL 1`), and give it with --cpu-idle";
const COUNT_POLLS: &str = "start the application with `pmuscope run`: empty polls show that a core has room, and full \
    bursts that it has none";
const NO_FLOW_CONTROL: &str =
    "turn flow control off (`ethtool -A IF rx off tx off`), so that drops show where the NIC backs up";
const GIVE_PORT_SPEED: &str =
    "give the port's speed with --port-speed: if it is higher than this, the link is the limit";
const OWN_LINK: &str = "give that one a link of its own, or a faster one, as this is nearly full";
const FIND_PAUSES: &str =
    "look for pause frames, which DPDK's xstats may lack: `ethtool -S IF | grep -i -e pause -e xoff`";
const GET_COUNTERS: &str = "get the NIC's counters: two readings of `ethtool -S`, or DPDK's xstats";
const OTHER_PORTS: &str = "add the counters of the other ports that share the link";
const ASK_THE_SENDER: &str = "compare the rate with what the sender offers";

pub(crate) fn next(report: &NicReport, signs: &Signs) -> Vec<String> {
    let interface = report.device.interfaces.first().map_or("IF", String::as_str);
    let steps = if signs.is_impossible {
        vec![format!("check the link with `sudo lspci -vv`, and {TWO_READINGS}")]
    } else if signs.has_only_totals {
        vec![TWO_READINGS.to_owned()]
    } else if signs.is_paused && report.verdict == Unknown {
        vec![OTHER_END.to_owned()]
    } else {
        experiments(report, signs)
    };
    steps.into_iter().map(|step| step.replace(" IF", &format!(" {interface}"))).collect()
}

fn experiments(report: &NicReport, signs: &Signs) -> Vec<String> {
    let (verdict, traffic, load) = (report.verdict, report.traffic.as_ref(), report.load.as_ref());
    let is_open = verdict == Unknown && signs.is_pressed();
    let may_be_link = is_open && signs.pressure != Pressure::Ring;
    let may_be_stalled =
        verdict == Memory || (may_be_link && report.link.absent.is_none()) || (verdict == Pcie && !signs.is_full());
    let is_uncompressed = load.is_none_or(|load| load.compressed < Some(0.1) && load.size < Some(512.0));
    let is_cut = load.is_some_and(|load| load.size > Some(128.0)) && report.link.mps == 128;
    let lacks_idle = report.idle.is_none() && signs.cpus == CpuRoom::Unclear && signs.is_pressed();
    let is_polled = traffic.is_some_and(|traffic| traffic.is_dpdk);
    let sends_pauses = traffic.is_some_and(|traffic| traffic.pauses > Some(0.0));
    let downgrade = report.link.downgrade().map(|problem| problem.fix);
    let compress = traffic.and_then(|traffic| traffic.description().layouts.as_ref()?.compress.as_deref());
    let may_compress = (verdict == Pcie || may_be_link) && is_uncompressed && !signs.is_mostly_sending;

    // Each step, in the order in which to try them, after the condition under which it is worth trying.
    let steps = [
        (signs.has_missing_ports && matches!(verdict, Unknown | NotLimited), OTHER_PORTS),
        (matches!(verdict, Pcie | Unknown) && downgrade.is_some(), downgrade.as_deref().unwrap_or_default()),
        (signs.has_link_errors, "reseat the card, and look for AER messages in the kernel's log"),
        (may_compress && compress.is_some(), compress.unwrap_or_default()),
        (verdict == Pcie && is_cut, RAISE_MPS),
        (verdict == Pcie && signs.is_mostly_sending, LARGER_BURSTS),
        (verdict == Pcie && signs.is_full(), WIDER_LINK),
        (may_be_stalled && signs.has_ddio_misses != Some(false), SMALLER_RINGS),
        (may_be_stalled && signs.has_iotlb_misses != Some(false), IOMMU),
        (signs.is_remote && signs.is_pressed(), "move the polling CPUs and their buffers to the NIC's NUMA node"),
        (verdict == Cpu, FIND_THE_STAGE),
        (verdict == Cpu || (signs.has_one_queue && (is_open || verdict == Nic)), MORE_QUEUES),
        (is_open && !may_be_link, "try larger rings, and keep the polling CPUs out of deep idle states"),
        (signs.is_policed, "use a larger instance, or spread the traffic over more of them"),
        (verdict == Nic && !signs.is_policed, ASK_THE_VENDOR),
        (lacks_idle && !is_polled, GIVE_IDLE_TIME),
        (lacks_idle && is_polled, COUNT_POLLS),
        (signs.pressure == Pressure::Either && sends_pauses, NO_FLOW_CONTROL),
        (verdict == LineRate && signs.is_full() && report.device.port_mbps.is_none(), GIVE_PORT_SPEED),
        (verdict == LineRate, "only a faster port, or another, carries more"),
        (verdict == LineRate && signs.is_full(), OWN_LINK),
        (verdict == NotLimited && !signs.sees_pauses, FIND_PAUSES),
        (verdict == NotLimited, "offer more traffic, until something drops"),
        (verdict == Unknown && signs.pressure == Pressure::Quiet, "measure again under the load in question"),
        (verdict == Unknown && signs.pressure == Pressure::Unread, GET_COUNTERS),
        (verdict == Unknown && matches!(signs.pressure, Pressure::None | Pressure::Unseen), ASK_THE_SENDER),
    ];
    steps.into_iter().filter(|(is_worth_trying, _)| *is_worth_trying).map(|(_, step)| step.to_owned()).collect()
}
