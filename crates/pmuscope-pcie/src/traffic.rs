//! From a NIC's counters to rates that mean the same for every driver.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use pmuscope_events::Problem;
use pmuscope_record::percent;
use serde::{Deserialize, Serialize};

use crate::counters::Counters;
use crate::driver::{Driver, GENERIC, Meanings, Size, Sum, queue_of};

/// Fewer packets a second than this are background noise.
pub(crate) const MIN_PPS: f64 = 1000.0;
/// A link that is blocked for a smaller percent of the time holds nothing back. The NIC's own threshold is 30.
const STALLED_PERCENT: f64 = 10.0;
const FCS_BYTES: f64 = 4.0;
/// The FCS, the preamble and the gap between frames.
const FRAMING_BYTES: f64 = 24.0;
const MAX_PACKET_BYTES: f64 = 262_144.0;
/// Counters are not read at one instant, so two that count the same packets differ by up to this share.
const SKEW: f64 = 0.001;
/// Every set of xstats starts with it.
const DPDKS_FIRST: &str = "rx_good_packets";

/// What a NIC did in a second. A rate is `None` where its counters do not tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// Where the counters are from.
    pub source: String,
    /// The file in `drivers/` that gave them their meaning.
    pub driver: String,
    /// Whether they are DPDK's, or show that the packets bypass the kernel.
    pub is_dpdk: bool,
    /// Packets that reached the host.
    pub rx_pps: f64,
    /// Their mean size in bytes, without the FCS.
    pub rx_size: Option<f64>,
    /// Packets sent.
    pub tx_pps: f64,
    /// Their mean size.
    pub tx_size: Option<f64>,
    /// Packets dropped because the port's buffer was full.
    pub port_drops: Option<f64>,
    /// Packets dropped because a ring was.
    pub ring_drops: Option<f64>,
    /// Packets dropped for either reason.
    pub other_drops: Option<f64>,
    /// The share of the port's packets that none of these accounts for, if that is large.
    pub elsewhere: Option<f64>,
    /// Pause frames sent.
    pub pauses: Option<f64>,
    /// Packets that a cloud's allowance held back or dropped.
    pub policed: Option<f64>,
    /// The share of received packets whose completions were compressed.
    pub compressed: Option<f64>,
    /// The share that the busiest receive queue took.
    pub busiest_queue: Option<f64>,
    /// Each counter that says that the link was blocked, in words.
    pub stalls: Vec<String>,
    /// Whether any of those is more than a trace.
    pub is_stalled: bool,
    /// Times that the link had to recover.
    pub link_errors: Option<f64>,
}

/// Looks counters up, and keeps track of those that misbehave.
struct Differ<'a> {
    counters: &'a Counters,
    driver: &'a Driver,
    fell: RefCell<BTreeSet<&'a str>>,
    rose: RefCell<BTreeSet<&'a str>>,
    unpaired: RefCell<BTreeSet<&'a str>>,
}

impl Traffic {
    /// It adds what the counters leave open to `gaps`.
    pub fn of(counters: &Counters, gaps: &mut Vec<Problem>) -> Result<Self, Problem> {
        let (name, driver) = Driver::of(&counters.after, counters.driver.as_deref())?;
        let is_dpdk = counters.after.contains_key(DPDKS_FIRST);
        let means: &Meanings = if is_dpdk { &driver.xstats } else { &driver.ethtool };
        let (fell, rose, unpaired) = Default::default();
        let differ = Differ { counters, driver, fell, rose, unpaired };
        let rate = |sum: &Option<Sum>| differ.rate(sum.as_ref()?);
        let [rx, tx] = [&means.rx, &means.tx].map(|sums| sums.iter().find_map(|sum| differ.rate(sum)));
        let stalls = differ.stalls(means);
        let mut traffic = Self {
            source: counters.source.clone(),
            driver: name.to_owned(),
            is_dpdk,
            rx_pps: rx.unwrap_or(0.0),
            rx_size: differ.size(&means.rx_size),
            tx_pps: tx.unwrap_or(0.0),
            tx_size: differ.size(&means.tx_size),
            port_drops: rate(&means.port_drops),
            ring_drops: rate(&means.ring_drops),
            other_drops: rate(&means.other_drops),
            pauses: rate(&means.pauses),
            policed: rate(&means.policed),
            compressed: rate(&means.compressed).zip(rx.filter(|rx| *rx > 0.0)).map(|(some, all)| (some / all).min(1.0)),
            busiest_queue: means.queues.as_ref().and_then(|sum| differ.busiest(sum)),
            elsewhere: None,
            is_stalled: stalls.iter().any(|(_, is_serious)| *is_serious),
            stalls: stalls.into_iter().map(|(text, _)| text).collect(),
            link_errors: rate(&means.link_errors),
        };
        traffic.reconcile(means, rate(&means.arrived), rate(&means.handled), gaps);
        differ.check(gaps)?;
        if rx.is_none() && tx.is_none() {
            return Err(Problem::new(format!(
                "both readings need {name}'s packet counters, and they have none in common"
            ))
            .fix("give the whole output of `ethtool -S`, twice for the same interface, and its --driver"));
        }
        if name == GENERIC {
            let known: Vec<&str> = Driver::all().map(|(name, _)| name).filter(|name| *name != GENERIC).collect();
            let driver = counters.driver.as_deref().filter(|name| *name != GENERIC).unwrap_or("the driver");
            gaps.push(Problem::new(format!(
                "where {driver:.64} drops packets: only the counters of {} are known in detail",
                known.join(", ")
            )));
        }
        Ok(traffic)
    }

    /// Holds the drop counters against the packets at the port and in the kernel's queues. People paste only the
    /// counters that moved, and a function's counters do not see its neighbours' packets.
    fn reconcile(&mut self, means: &Meanings, arrived: Option<f64>, handled: Option<f64>, gaps: &mut Vec<Problem>) {
        let unexplained = arrived.map(|arrived| (arrived - self.rx_pps - self.drops()) / arrived.max(1.0));
        let none = |is_shown: bool, sum: &Option<Sum>| (is_shown && sum.is_some()).then_some(0.0);
        let is_explained = unexplained.is_some_and(|share| share < SKEW);
        let is_handled = if means.handled.is_some() { handled >= Some(0.99 * self.rx_pps) } else { is_explained };
        self.port_drops = self.port_drops.or(none(is_explained, &means.port_drops));
        self.other_drops = self.other_drops.or(none(is_explained, &means.other_drops));
        self.ring_drops = self.ring_drops.or(none(is_handled, &means.ring_drops));
        if self.rx_pps < MIN_PPS && arrived < Some(MIN_PPS) {
            return;
        }
        // A virtual function has the port's counters, and they stay at 0.
        if arrived == Some(0.0) {
            self.port_drops = None;
        }
        if handled.is_some_and(|handled| handled < 0.5 * self.rx_pps) {
            (self.ring_drops, self.is_dpdk) = (None, true);
            let reason = "ring overruns: most packets bypass the kernel's queues, and ethtool counts only theirs";
            gaps.push(Problem::new(reason).fix("give the DPDK application's xstats"));
        }
        self.elsewhere = unexplained.filter(|share| *share > 0.1);
        gaps.extend(self.elsewhere.map(|share| {
            Problem::new(format!(
                "{} of the port's packets: they went to other functions, or were dropped uncounted",
                percent(share)
            ))
        }));
    }

    /// All packets dropped for lack of room.
    pub fn drops(&self) -> f64 {
        [self.port_drops, self.ring_drops, self.other_drops].into_iter().flatten().fold(0.0, |sum, drops| sum + drops)
    }

    /// Whether the counters would show any such drop.
    pub fn sees_drops(&self) -> bool {
        self.other_drops.is_some() || (self.port_drops.is_some() && self.ring_drops.is_some())
    }

    /// The share of packets that were dropped.
    pub(crate) fn loss(&self) -> f64 {
        self.drops() / (self.rx_pps + self.drops()).max(f64::MIN_POSITIVE)
    }

    /// Bytes of packets received and sent.
    pub fn bytes(&self) -> [f64; 2] {
        [self.rx_pps * self.rx_size.unwrap_or(0.0), self.tx_pps * self.tx_size.unwrap_or(0.0)]
    }

    /// Gb/s that those take on the Ethernet, in the busier direction.
    pub(crate) fn line_gbps(&self) -> f64 {
        let [rx, tx] = self.bytes();
        (rx + FRAMING_BYTES * self.rx_pps).max(tx + FRAMING_BYTES * self.tx_pps) * 8e-9
    }
}

impl<'a> Differ<'a> {
    /// Each of a sum's counters, with its sign and by how much it grew.
    fn terms(&self, sum: &Sum) -> Vec<(&'a str, f64, f64)> {
        let Counters { before, after, .. } = self.counters;
        let only_before = before.keys().filter(|name| !after.contains_key(*name));
        let term = |name: &'a String| {
            let sign = sum.sign_of(name)?;
            let (Some(&then), Some(&now)) = (before.get(name), after.get(name)) else {
                self.unpaired.borrow_mut().insert(name);
                return None;
            };
            let wrapped = || Some(now + (1 << 32) - u64::from(u32::try_from(then).ok()?));
            let grown = now
                .checked_sub(then)
                .or_else(|| wrapped().filter(|by| *by < 1 << 31 && self.driver.wraps.contains(name)));
            match grown {
                Some(0) => {}
                Some(_) => drop(self.rose.borrow_mut().insert(name)),
                None => drop(self.fell.borrow_mut().insert(name)),
            }
            Some((name.as_str(), sign, grown? as f64))
        };
        after.keys().chain(only_before).filter_map(term).collect()
    }

    /// `None` if it has nothing to add.
    fn rate(&self, sum: &Sum) -> Option<f64> {
        let terms = self.terms(sum);
        let total: f64 = terms.iter().map(|(_, sign, grown)| sign * grown).sum();
        terms.iter().any(|(_, sign, _)| *sign > 0.0).then(|| total.max(0.0) / self.counters.seconds)
    }

    fn size(&self, sizes: &[Size]) -> Option<f64> {
        sizes.iter().find_map(|Size { bytes, packets, fcs }| {
            let size = self.rate(bytes)? / self.rate(packets)? - if *fcs { FCS_BYTES } else { 0.0 };
            // Skew must not put 256 bytes into two transactions.
            Some(size.round()).filter(|size| (1.0..=MAX_PACKET_BYTES).contains(size))
        })
    }

    fn busiest(&self, sum: &Sum) -> Option<f64> {
        let mut queues: BTreeMap<Option<&str>, f64> = BTreeMap::new();
        self.terms(sum).into_iter().for_each(|(name, _, grown)| *queues.entry(queue_of(name)).or_default() += grown);
        let all: f64 = queues.values().sum();
        queues.into_values().reduce(f64::max).filter(|_| all > 0.0).map(|most| most / all)
    }

    /// Each with whether it is more than a trace. A gauge is read from the later reading alone.
    fn stalls(&self, means: &Meanings) -> Vec<(String, bool)> {
        let levels = |sum: &Option<Sum>| -> Vec<(&str, f64)> {
            let level =
                |(name, value): (&'a String, &u64)| Some((name.as_str(), sum.as_ref()?.sign_of(name)? * *value as f64));
            self.counters.after.iter().filter_map(level).collect()
        };
        let events = means.stalls.iter().flat_map(|sum| self.terms(sum)).filter(|(.., grown)| *grown > 0.0);
        let gauges = levels(&means.stalled_percent).into_iter().filter(|(_, percent)| *percent > 0.0);
        let is_congested = levels(&means.congested).iter().map(|(_, level)| level).sum::<f64>() > 0.0;
        events
            .map(|(name, _, grown)| (format!("{name} rose by {grown}"), true))
            .chain(gauges.map(|(name, percent)| (format!("{name} is at {percent}%"), percent >= STALLED_PERCENT)))
            .chain(is_congested.then(|| ("it has crossed its congestion threshold and not come back".to_owned(), true)))
            .collect()
    }

    /// Only the counters that were used are judged. Any other may be a gauge.
    fn check(&self, gaps: &mut Vec<Problem>) -> Result<(), Problem> {
        if let Some(name) = self.fell.borrow().first() {
            let (then, now) = (self.counters.before[*name], self.counters.after[*name]);
            let (cause, fix) = match self.rose.borrow().is_empty() {
                true => (
                    "as did all the others: the readings are swapped, or the counters were reset",
                    "give the earlier one first",
                ),
                false => {
                    ("while others rose: it was reset, as when rings or queues are changed", "take both readings again")
                }
            };
            return Err(Problem::new(format!("{name} went down, from {then} to {now}, {cause}")).fix(fix));
        }
        let unpaired = Vec::from_iter(self.unpaired.borrow().iter().take(4).copied()).join(", ");
        gaps.extend((!unpaired.is_empty()).then(|| {
            Problem::new(format!("counters that only one reading has, such as {unpaired}")).fix("give both unfiltered")
        }));
        Ok(())
    }
}
