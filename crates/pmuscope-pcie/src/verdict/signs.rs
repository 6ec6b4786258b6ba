//! What the rules ask about, and their thresholds. docs/pcie-reference.md gives the reasons.

use crate::idle::{IdleTime, has_room};
use crate::report::NicReport;
use crate::traffic::{MIN_PPS, Traffic};
use crate::wire;

/// A smaller loss comes from bursts and hiccups, and not from a limit.
const MIN_LOSS: f64 = 0.001;
/// A smaller loss than this is as good as none.
const NO_LOSS: f64 = 0.0001;
/// Pause frames a second that count, for each Gb/s of traffic up to ten. One frame holds a slow port for longer.
const MIN_PAUSES_PER_GBPS: f64 = 10.0;
/// The share of the drops, and the share of the packets, from which ring overruns count.
const RING_SHARE_OF_DROPS: f64 = 0.1;
const RING_SHARE_OF_PACKETS: f64 = 0.01;
const EMPTY: f64 = 0.2;
const NEARLY_FULL: f64 = 0.65;
/// The model has no latency or credit limits, so a real link is full from here on. The XDP paper's was at 90%.
const FULL: f64 = 0.8;
/// Without drops to show that more was offered, only this much is a limit for any kind of traffic.
const SATURATED: f64 = 0.9;
/// A link that holds TCP back runs at the model's ceiling or a little above it.
const AT_CEILING: f64 = 0.99;
const AT_LINE_RATE: f64 = 0.98;
const ETHERNET_GBPS: [f64; 9] = [1.0, 10.0, 25.0, 40.0, 50.0, 100.0, 200.0, 400.0, 800.0];
/// Few ports run at this speed, and a faster port in a slot of Gen3 x8 ends there.
const RARE_GBPS: f64 = 50.0;
/// A transfer has packets of at least `MIN_BULK_BYTES`, and acknowledgements below `MAX_ACK_BYTES`. With receive
/// offloads, one acknowledgement can stand for hundreds of packets.
const MIN_BULK_BYTES: f64 = 256.0;
const MAX_ACK_BYTES: f64 = 128.0;
const MIN_ACKS_PER_PACKET: f64 = 0.001;
const NO_IDLE: f64 = 0.05;
const SPARE_IDLE: f64 = 0.15;
/// The percent of devices' writes that counts as many misses, as in the `ddio` bundle.
const MANY_DDIO_MISSES: f64 = 20.0;
/// The IOTLB misses for each packet that count as many.
const MANY_IOTLB_MISSES: f64 = 0.25;
const ONE_QUEUE: f64 = 0.9;

/// Why the NIC is held to be short of something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pressure {
    /// The NIC's counters could not be read.
    Unread,
    /// The NIC had next to no traffic.
    Quiet,
    /// The NIC has traffic, and no counter that would show a drop.
    Unseen,
    /// The NIC drops nothing to speak of.
    None,
    /// Most drops are for want of a descriptor.
    Ring,
    /// Most drops are from the port's buffer.
    Port,
    /// The NIC drops or sends pause frames, and that can be for either reason.
    Either,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fill {
    Empty,
    Roomy,
    NearlyFull,
    Full,
    Saturated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CpuRoom {
    /// A kernel's CPU has no idle time, or a polling loop takes only full bursts.
    Saturated,
    /// The idle time is not known, or is too near the limit to say.
    Unclear,
    Spare,
}

/// Whether the senders would slow down at a limit, and so drop nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Backoff {
    /// Small packets go one way.
    Unlikely,
    /// The packets are large, or some come back.
    Possible,
    /// The packets are large and some come back, or the counters that would rule this out are missing.
    Plausible,
    /// Large packets go one way and small ones come back, as under TCP.
    Likely,
}

#[derive(Debug)]
pub(crate) struct Signs {
    pub(super) pressure: Pressure,
    pub(super) is_impossible: bool,
    pub(super) has_only_totals: bool,
    /// Whether a single reading shows that packets were lost at some time.
    pub(super) has_lost_before: bool,
    /// How full the link is, if its load is known. A device that has no link has an empty one.
    pub(super) fill: Option<Fill>,
    pub(super) has_link: bool,
    pub(super) is_fill_measured: bool,
    /// Whether the link takes all that the model allows, or is downgraded and saturated.
    pub(super) is_at_ceiling: bool,
    /// Whether the link is full with the heaviest layout that the driver may be using.
    pub(super) may_be_full: bool,
    /// Whether ports that are not in the input share the link.
    pub(super) has_missing_ports: bool,
    /// Whether those ports would about fill the link, if each had this one's traffic.
    pub(super) may_be_filled_by_others: bool,
    pub(super) cpus: CpuRoom,
    pub(super) has_full_bursts: bool,
    /// Whether the counters would show a ring's overruns.
    pub(super) sees_rings: bool,
    /// Whether ring overruns are a good part of the drops, if not most of them.
    pub(super) has_ring_drops: bool,
    /// Whether rings are often full, whatever else is dropped.
    pub(super) has_full_rings: bool,
    /// Whether rings are full more often than bursts explain, however many more packets the port drops.
    pub(super) has_some_full_rings: bool,
    pub(super) backoff: Backoff,
    /// Whether pause frames are sent or an allowance is exceeded, if too seldom to show a limit.
    pub(super) holds_some_back: bool,
    /// Whether the other end's pause frames hold back what the NIC sends.
    pub(super) is_paused: bool,
    /// Whether the counters show that nothing at all is lost and that no pause frame is sent.
    pub(super) is_shown_clean: bool,
    pub(super) sees_pauses: bool,
    /// Whether some drops would not show, because a counter is missing.
    pub(super) is_incomplete: bool,
    pub(super) is_mostly_sending: bool,
    pub(super) is_downgraded: bool,
    /// Whether the NIC's counters leave out packets or drops that could matter.
    pub(super) has_blind_spots: bool,
    pub(super) is_stalled: bool,
    pub(super) has_link_errors: bool,
    pub(super) is_policed: bool,
    /// Whether the NIC takes as many packets as its vendor promises.
    pub(super) is_at_rated_rate: bool,
    /// The line rate that the traffic reaches, in Gb/s, and whether that is known to be the port's speed.
    pub(super) line_rate: Option<(f64, bool)>,
    /// Whether there are many misses, or `None` where they were not counted.
    pub(super) has_ddio_misses: Option<bool>,
    pub(super) has_iotlb_misses: Option<bool>,
    pub(super) is_remote: bool,
    pub(super) has_one_queue: bool,
    /// Whether most of the drops are those that DPDK calls missed, with nothing to say where they were dropped.
    pub(super) has_unplaced_dpdk_misses: bool,
}

impl Signs {
    pub(crate) fn of(report: &NicReport) -> Self {
        let none = Traffic::default();
        let traffic = report.traffic.as_ref().unwrap_or(&none);
        let (packets, has_link) = (traffic.packets(), report.link.absent.is_none());
        let min_pauses = MIN_PAUSES_PER_GBPS * traffic.line_gbps().clamp(1.0, 10.0);
        let pressure = if report.traffic.is_some() { Pressure::of(traffic, min_pauses) } else { Pressure::Unread };

        let load = report.load.as_ref();
        let share = if has_link { load.and_then(|load| load.share()) } else { Some(0.0) };
        let is_fill_measured = load.is_some_and(|load| load.is_measured());
        // With packets that nobody has counted, only a full link is known to be what it seems.
        let is_partial =
            traffic.elsewhere.is_some() && !is_fill_measured && load.is_none_or(|load| load.neighbours == 0);
        let fill = share.map(Fill::of).filter(|fill| !is_partial || *fill >= Fill::Full);
        let missing = report.missing_ports.len() as f64;

        // Pause frames hold back only what the NIC sends, so they do not explain a limit on what it receives.
        let [rx_bytes, tx_bytes] = traffic.bytes();
        let is_limited_inward = rx_bytes > 4.0 * tx_bytes && (fill >= Some(Fill::Full) || pressure.is_pressed());
        let is_paused = traffic.pauses_received >= Some(min_pauses)
            && (traffic.tx() >= MIN_PPS || traffic.rx() < MIN_PPS)
            && !is_limited_inward;
        let backoff = Backoff::of(traffic);

        let overruns = traffic.ring_drops.unwrap_or(0.0).max(traffic.ring_full.unwrap_or(0.0));
        let has_ring_drops = overruns > RING_SHARE_OF_DROPS * traffic.drops()
            && overruns >= NO_LOSS * traffic.rx()
            && (is_losing(traffic) || overruns >= MIN_LOSS * traffic.rx());
        let sees_pauses = traffic.pauses.is_some() || !has_link;
        let is_downgraded = report.link.downgraded == Some(true);
        // A rate that is held back can meet a standard speed by chance. Gen3 x8 ends near 50 Gb/s, and x4 near 25.
        let is_held_back = is_paused || traffic.is_stalled || (is_downgraded && fill >= Some(Fill::Full));
        let is_full_of_tcp = backoff == Backoff::Likely && fill == Some(Fill::Saturated);
        let may_guess =
            |speed: f64| pressure == Pressure::None && !is_held_back && !(is_full_of_tcp && speed == RARE_GBPS);
        let is_stack_known = report.counter.is_confirmed() && packets >= MIN_PPS;
        let iotlb_misses = if is_stack_known { report.counter.iotlb_misses } else { None };
        let policed = traffic.policed.unwrap_or(0.0);
        Self {
            pressure,
            is_impossible: report.is_impossible,
            has_lost_before: report.totals.as_ref().is_some_and(|totals| totals.loss >= Some(MIN_LOSS)),
            has_only_totals: report.totals.is_some() && report.traffic.is_none(),
            fill,
            has_link,
            is_fill_measured,
            is_at_ceiling: share >= Some(AT_CEILING) || (is_downgraded && fill == Some(Fill::Saturated)),
            may_be_full: load.and_then(|load| load.most()) >= Some(FULL),
            has_missing_ports: missing > 0.0,
            may_be_filled_by_others: missing > 0.0 && share.is_none_or(|share| share * (1.0 + missing) >= NEARLY_FULL),
            cpus: report.idle.as_ref().map_or(CpuRoom::Unclear, CpuRoom::of),
            has_full_bursts: report.idle.as_ref().is_some_and(|idle| idle.full_burst.is_some()),
            sees_rings: traffic.ring_drops.is_some(),
            has_ring_drops,
            has_full_rings: has_ring_drops || overruns > RING_SHARE_OF_PACKETS * traffic.rx(),
            has_some_full_rings: overruns > MIN_LOSS * traffic.rx(),
            backoff,
            holds_some_back: traffic.pauses >= Some(1.0) || policed >= 1.0,
            is_paused,
            is_shown_clean: traffic.loss() < NO_LOSS
                && sees_pauses
                && traffic.pauses.unwrap_or(0.0) == 0.0
                && policed == 0.0
                && !traffic.has_implied_zeros,
            sees_pauses,
            is_incomplete: traffic.is_incomplete || is_partial,
            is_mostly_sending: traffic.mostly_sends() || tx_bytes > 4.0 * rx_bytes,
            is_downgraded,
            has_blind_spots: is_partial
                || traffic.description().is_generic()
                || (report.device.port_mbps.is_none() && wire::takes_several_ports(traffic))
                || (pressure == Pressure::Ring && !traffic.sees_drops()),
            is_stalled: traffic.is_stalled,
            has_link_errors: report.device.new_errors > Some(0) || traffic.link_errors > Some(0.0),
            is_policed: packets >= MIN_PPS && policed > MIN_LOSS * packets && policed > RING_SHARE_OF_DROPS * overruns,
            is_at_rated_rate: traffic.description().rated_mpps.is_some_and(|mpps| traffic.rx() >= 1e6 * mpps),
            line_rate: if has_link { line_rate(traffic, report.device.port_mbps, may_guess) } else { None },
            has_ddio_misses: report.socket.ddio_write_misses.map(|percent| percent >= MANY_DDIO_MISSES),
            has_iotlb_misses: iotlb_misses.map(|misses| misses >= MANY_IOTLB_MISSES * packets),
            is_remote: report.idle.as_ref().is_some_and(|idle| idle.is_remote),
            has_one_queue: traffic.rx() >= MIN_PPS && traffic.busiest_queue >= Some(ONE_QUEUE),
            has_unplaced_dpdk_misses: traffic.is_dpdk && is_losing(traffic) && pressure == Pressure::Either,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.fill >= Some(Fill::Full)
    }

    /// Whether the link is known to be far from full.
    pub(super) fn has_room(&self) -> bool {
        matches!(self.fill, Some(Fill::Empty | Fill::Roomy))
    }

    pub(super) fn has_misses(&self) -> bool {
        self.has_ddio_misses == Some(true) || self.has_iotlb_misses == Some(true)
    }

    /// Whether the NIC is offered more than it takes.
    pub(super) fn is_pressed(&self) -> bool {
        self.pressure.is_pressed()
    }

    /// Whether the port drops packets while the rings are seen to have room.
    pub(super) fn is_at_port_alone(&self) -> bool {
        self.pressure == Pressure::Port && self.sees_rings && !self.has_ring_drops
    }
}

impl Pressure {
    fn is_pressed(self) -> bool {
        matches!(self, Self::Ring | Self::Port | Self::Either)
    }

    fn of(traffic: &Traffic, min_pauses: f64) -> Self {
        let [port, ring, other] =
            [traffic.port_drops, traffic.ring_drops, traffic.other_drops].map(|d| d.unwrap_or(0.0));
        let (is_losing, is_pausing) = (is_losing(traffic), traffic.pauses >= Some(min_pauses));
        if traffic.packets() + traffic.drops() < MIN_PPS && !is_pausing {
            Self::Quiet
        } else if is_losing && ring >= port + other {
            Self::Ring
        } else if is_losing && port > other {
            Self::Port
        } else if is_losing || is_pausing {
            Self::Either
        } else if traffic.sees_drops() || (traffic.rx() < MIN_PPS && traffic.tx() >= MIN_PPS) {
            Self::None
        } else {
            Self::Unseen
        }
    }
}

impl Fill {
    fn of(share: f64) -> Self {
        match share {
            SATURATED.. => Self::Saturated,
            FULL.. => Self::Full,
            NEARLY_FULL.. => Self::NearlyFull,
            EMPTY.. => Self::Roomy,
            _ => Self::Empty,
        }
    }
}

impl CpuRoom {
    /// A polling loop has no empty polls left at a quarter of its capacity, so their absence shows nothing.
    fn of(idle: &IdleTime) -> Self {
        if idle.full_burst.is_some() || (idle.share <= NO_IDLE && !idle.is_polling) {
            Self::Saturated
        } else if idle.share >= SPARE_IDLE || idle.load.is_some_and(has_room) {
            Self::Spare
        } else {
            Self::Unclear
        }
    }
}

impl Backoff {
    fn of(traffic: &Traffic) -> Self {
        let [rx_bytes, tx_bytes] = traffic.bytes();
        let (received, sent) = ((traffic.rx(), traffic.rx_size), (traffic.tx(), traffic.tx_size));
        let [(forth, forth_size), (back, back_size)] =
            if rx_bytes >= tx_bytes { [received, sent] } else { [sent, received] };
        let (is_bulk, is_answered) = (forth_size >= Some(MIN_BULK_BYTES), back > MIN_ACKS_PER_PACKET * forth);
        let lacks_a_way = traffic.rx_pps.is_none() || traffic.tx_pps.is_none();
        let lacks_size = [received, sent].iter().any(|(pps, size)| *pps >= MIN_PPS && size.is_none());
        if is_bulk && is_answered && back_size.is_some_and(|size| size < MAX_ACK_BYTES) {
            Self::Likely
        } else if lacks_size || (is_bulk && (is_answered || lacks_a_way)) {
            Self::Plausible
        } else if is_bulk || is_answered {
            Self::Possible
        } else {
            Self::Unlikely
        }
    }
}

/// Whether enough is dropped to show a limit. A sender sees the odd packet come back, and dropping those is none.
fn is_losing(traffic: &Traffic) -> bool {
    let packets = if traffic.mostly_sends() { traffic.tx() } else { traffic.rx() };
    traffic.drops() > 0.0 && traffic.drops() >= MIN_LOSS * (packets + traffic.drops())
}

/// The speed of the line that the traffic fills, and whether that is known to be the port's. Where the port's speed
/// is not known, a standard one is taken if `may_guess` allows it.
fn line_rate(traffic: &Traffic, port_mbps: Option<u32>, may_guess: impl Fn(f64) -> bool) -> Option<(f64, bool)> {
    let gbps = traffic.line_gbps();
    if traffic.loss() >= 1.0 - AT_LINE_RATE {
        return None;
    }
    match port_mbps.map(|mbps| f64::from(mbps) / 1e3) {
        Some(port) => (AT_LINE_RATE..=1.1).contains(&(gbps / port)).then_some((port, true)),
        None => {
            let mut speeds = ETHERNET_GBPS.into_iter().chain(traffic.description().fastest_port_gbps);
            let speed = speeds.find(|speed| (gbps / speed - 1.0).abs() < 0.01 && may_guess(*speed))?;
            Some((speed, false))
        }
    }
}
