//! What the rules ask about, and their thresholds. docs/pcie-reference.md gives the reasons.

use crate::driver::GENERIC;
use crate::report::Report;
use crate::traffic::{MIN_PPS, Traffic};

/// A smaller loss comes from bursts and hiccups, and not from a limit.
const MIN_LOSS: f64 = 0.001;
/// One pause frame holds a fast port for well under a millisecond.
const MIN_PAUSES: f64 = 100.0;
/// The model has no latency or credit limits, so a real link is full from here on. The XDP paper's was at 90%.
const FULL: f64 = 0.8;
const NEARLY_FULL: f64 = 0.65;
/// Without drops to show that more was offered, nothing short of this is a limit.
const SATURATED: f64 = 0.92;
const AT_LINE_RATE: f64 = 0.98;
const ETHERNET_GBPS: [f64; 9] = [1.0, 10.0, 25.0, 40.0, 50.0, 100.0, 200.0, 400.0, 800.0];
const NO_IDLE: f64 = 0.05;
const SPARE_IDLE: f64 = 0.15;
/// Percent, as in the `ddio` bundle.
const MANY_DDIO_MISSES: f64 = 20.0;
/// For each packet.
const MANY_IOTLB_MISSES: f64 = 0.25;
const ONE_QUEUE: f64 = 0.9;

/// Why the NIC is held to be short of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pressure {
    /// Its counters could not be read.
    Unread,
    /// It had next to no traffic.
    Quiet,
    /// It has traffic, and no counter that would show a drop.
    Unseen,
    /// It drops nothing to speak of.
    None,
    /// Most drops are for want of a descriptor.
    Ring,
    /// Most are from the port's buffer.
    Port,
    /// It drops, or it sends pause frames, and that can be for either reason.
    Either,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fill {
    Roomy,
    NearlyFull,
    Full,
    Saturated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cpus {
    Saturated,
    /// Not known, or too near the limit to say.
    Unclear,
    Spare,
}

#[derive(Debug)]
pub(super) struct Signs {
    pub(super) pressure: Pressure,
    /// `None` if the load is not known.
    pub(super) fill: Option<Fill>,
    pub(super) is_fill_measured: bool,
    pub(super) cpus: Cpus,
    /// Whether rings overran too, if less than the port.
    pub(super) has_ring_drops: bool,
    pub(super) is_mostly_sending: bool,
    pub(super) is_downgraded: bool,
    /// Whether the NIC's counters leave out packets or drops that could matter.
    pub(super) has_blind_spots: bool,
    pub(super) is_stalled: bool,
    pub(super) has_link_errors: bool,
    pub(super) is_policed: bool,
    /// The speed that it runs at, in Gb/s, and whether that is known to be its port's.
    pub(super) line_rate: Option<(f64, bool)>,
    /// `None` where they were not counted.
    pub(super) has_ddio_misses: Option<bool>,
    pub(super) has_iotlb_misses: Option<bool>,
    pub(super) is_remote: bool,
    pub(super) has_one_queue: bool,
}

impl Signs {
    pub(super) fn of(report: &Report) -> Self {
        let none = Traffic::default();
        let traffic = report.traffic.as_ref().unwrap_or(&none);
        let [port, ring, other] =
            [traffic.port_drops, traffic.ring_drops, traffic.other_drops].map(|d| d.unwrap_or(0.0));
        let packets = traffic.rx_pps + traffic.tx_pps;
        // A sender sees the odd packet come back, and dropping those is no limit.
        let is_losing = traffic.drops() >= MIN_LOSS * (traffic.rx_pps.max(traffic.tx_pps) + traffic.drops());
        let pressure = match () {
            () if report.traffic.is_none() => Pressure::Unread,
            () if packets + traffic.drops() < MIN_PPS => Pressure::Quiet,
            () if is_losing && ring >= port + other => Pressure::Ring,
            () if is_losing && port > other && traffic.ring_drops.is_some() => Pressure::Port,
            () if is_losing || traffic.pauses >= Some(MIN_PAUSES) => Pressure::Either,
            () if traffic.sees_drops() || traffic.rx_pps < MIN_PPS => Pressure::None,
            () => Pressure::Unseen,
        };
        let fill = report.load.as_ref().and_then(|load| load.share()).map(|share| match share {
            SATURATED.. => Fill::Saturated,
            FULL.. => Fill::Full,
            NEARLY_FULL.. => Fill::NearlyFull,
            _ => Fill::Roomy,
        });
        // With packets that nobody has counted, only a full link is known to be what it seems.
        let is_partial = traffic.elsewhere.is_some()
            && report.load.as_ref().is_none_or(|load| load.neighbours == 0 && !load.is_measured());
        let fill = fill.filter(|fill| !is_partial || *fill >= Fill::Full);
        let cpus = match report.idle.as_ref().map(|idle| idle.share) {
            Some(..=NO_IDLE) => Cpus::Saturated,
            Some(SPARE_IDLE..) => Cpus::Spare,
            _ => Cpus::Unclear,
        };
        let gbps = traffic.line_gbps();
        let is_downgraded = report.link.downgraded == Some(true);
        // A rate that is held back can meet a standard speed by chance. Gen3 x8 ends near 50 Gb/s, and x4 near 25.
        let may_guess =
            pressure == Pressure::None && !traffic.is_stalled && !(is_downgraded && fill >= Some(Fill::Full));
        let line_rate = match report.device.port_mbps.map(|mbps| f64::from(mbps) / 1e3) {
            Some(port) => (gbps >= AT_LINE_RATE * port && gbps * AT_LINE_RATE <= 1.03 * port).then_some((port, true)),
            None => ETHERNET_GBPS
                .into_iter()
                .find(|speed| may_guess && (gbps / speed - 1.0).abs() < 0.01)
                .map(|speed| (speed, false)),
        };
        let line_rate = line_rate.filter(|_| traffic.loss() < 1.0 - AT_LINE_RATE);
        let iotlb_misses = report.counter.iotlb_misses.filter(|_| report.counter.is_confirmed() && packets >= MIN_PPS);
        Self {
            pressure,
            fill,
            is_fill_measured: report.load.as_ref().is_some_and(|load| load.is_measured()),
            cpus,
            has_ring_drops: is_losing && ring >= 0.1 * traffic.drops(),
            is_mostly_sending: traffic.tx_pps > 2.0 * traffic.rx_pps || traffic.bytes()[1] > 4.0 * traffic.bytes()[0],
            is_downgraded,
            has_blind_spots: is_partial
                || traffic.driver == GENERIC
                || (pressure == Pressure::Ring && !traffic.sees_drops()),
            is_stalled: traffic.is_stalled,
            has_link_errors: report.device.new_errors > Some(0) || traffic.link_errors > Some(0.0),
            is_policed: traffic.policed.is_some_and(|policed| packets >= MIN_PPS && policed > MIN_LOSS * packets),
            line_rate,
            has_ddio_misses: report.socket.ddio_write_misses.map(|percent| percent >= MANY_DDIO_MISSES),
            has_iotlb_misses: iotlb_misses.map(|misses| misses >= MANY_IOTLB_MISSES * packets),
            is_remote: report.idle.as_ref().is_some_and(|idle| idle.is_remote),
            has_one_queue: traffic.rx_pps >= MIN_PPS && traffic.busiest_queue >= Some(ONE_QUEUE),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.fill >= Some(Fill::Full)
    }

    pub(super) fn has_misses(&self) -> bool {
        self.has_ddio_misses == Some(true) || self.has_iotlb_misses == Some(true)
    }

    /// Whether more is offered than it takes.
    pub(super) fn is_pressed(&self) -> bool {
        matches!(self.pressure, Pressure::Ring | Pressure::Port | Pressure::Either)
    }
}
