//! The cost by burst size, of a thread and of its nodes. These are totals, which only grow within an epoch.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::measured::Named;
use crate::names::{family, is_handing_over, is_port_input, is_receiving, queues_of_device};
use crate::subject::{MAIN_LOOP, UNATTRIBUTED};
use crate::value::{is_zero, saturating_sum};

/// A thread that receives less than this share of its lead's packets makes them itself, or takes them from elsewhere.
const LEAST_RECEIVED: f64 = 0.25;

/// A polling loop's bursts, and what else its capacity follows from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bursts {
    /// How many bursts the thread has had, timed or not.
    pub count: u64,
    /// The bursts that were timed, smallest first, but for the sudden ones. Those with no packets have the size 0.
    pub by_size: Vec<SizeClass>,
    /// Rare bursts that were far larger than the one before. Their time may include the stall that made them large.
    pub sudden: Vec<SizeClass>,
    /// Bursts that took far longer than the others without a context switch, whatever their size.
    #[serde(default)]
    pub stalled: SizeClass,
    /// The node whose packets are a burst's size.
    pub lead: Option<PacketSource>,
    /// The nodes by which packets enter the thread.
    pub entry: Vec<PacketSource>,
    /// The share of the thread's work that is done in other bursts than its largest, and so is not in their time.
    #[serde(default)]
    pub deferred_share: f64,
    /// Whether some of the thread's time may be either waiting or work.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_wait: bool,
    /// Whether a packet's work may be spread over several bursts, as each outermost scope of an ambient probe is one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub are_partial: bool,
    /// The ticks of the thread's work, with the probe's own in them. `None` without the clock.
    pub busy_ticks: Option<u64>,
    /// The probe's own part of those.
    pub probe_ticks: u64,
    /// The probe's own ticks in empty polls.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub idle_probe_ticks: u64,
}

/// A thread's bursts in one class of size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SizeClass {
    /// The least size in the class.
    pub size: u64,
    pub bursts: u64,
    pub packets: u64,
    /// The time from each burst's `begin` to the next, with the probe's own in it.
    pub ticks: u64,
}

/// A node that a thread's packets come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PacketSource {
    pub node: Arc<str>,
    pub calls: u64,
    pub idle_calls: u64,
    pub packets: u64,
}

/// A node's part in those of its thread's bursts of one class that were studied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeClass {
    /// The least size in the class.
    pub size: u64,
    /// The thread's bursts, whether or not they called the node, and the sum of their sizes.
    pub bursts: u64,
    pub burst_packets: u64,
    pub calls: u64,
    pub packets: u64,
    /// Each event's count, less the probe's own cost.
    pub events: Named<u64>,
}

/// The class of a burst's size. The classes start at 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32 and so on.
#[inline]
pub fn size_class(size: u64) -> usize {
    if size < 2 {
        return size as usize;
    }
    let doublings = size.ilog2();
    (2 * u64::from(doublings) + (size >> (doublings - 1) & 1)) as usize
}

pub fn least_in_class(class: usize) -> u64 {
    if class < 2 { class as u64 } else { (2 + class as u64 % 2) << (class / 2 - 1) }
}

impl Bursts {
    /// Fills in the lead and the entry, given all of the thread's nodes and the name of the lead if the worker has one.
    pub(crate) fn find_sources(&mut self, mut nodes: Vec<PacketSource>, lead: Option<&str>) {
        (self.lead, self.entry) = (None, Vec::new());
        // A plug-in has nothing between its bursts, and laps its lead once in each.
        let between = nodes.iter().position(|node| &*node.node == UNATTRIBUTED).map(|at| nodes.remove(at));
        let named = nodes.iter().find(|node| Some(&*node.node) == lead);
        self.count = between.as_ref().or(named).map_or(0, PacketSource::polls);
        let busiest = || nodes.iter().rev().max_by_key(|node| node.packets);
        let Some(lead) = named.or_else(busiest).filter(|lead| lead.packets > 0) else { return };

        let with_packets = || nodes.iter().filter(|node| node.packets > 0);
        let family_of = |first: &PacketSource| {
            let queues = family(&first.node);
            nodes.iter().filter(|node| family(&node.node) == queues).cloned().collect()
        };
        let is_plugins = between.is_none() && with_packets().any(|node| queues_of_device(&node.node).is_some());
        if &*lead.node == MAIN_LOOP {
            self.entry = vec![lead.clone()];
        } else if with_packets().any(|node| is_port_input(&node.node)) {
            self.entry = nodes.iter().filter(|node| is_port_input(&node.node)).cloned().collect();
        } else if let Some(first) = with_packets().find(|node| is_receiving(&node.node)) {
            self.entry = family_of(first);
        } else if is_plugins && let Some(first) = with_packets().find(|node| is_handing_over(&node.node)) {
            self.entry = family_of(first);
        }
        if (self.packets() as f64) < LEAST_RECEIVED * lead.packets as f64 {
            self.entry = vec![lead.clone()];
            // Under the DPDK plug-in a transmit then begins each burst, so the work on its packets is in the one before.
            if is_plugins {
                self.deferred_share = 1.0;
            }
        }
        self.lead = Some(lead.clone());
    }

    /// The packets that have entered the thread.
    pub fn packets(&self) -> u64 {
        saturating_sum(self.entry.iter().map(|source| source.packets))
    }

    /// The classes of timed bursts that had packets, sudden or not.
    pub fn with_packets(&self) -> impl Iterator<Item = &SizeClass> {
        self.by_size.iter().chain(&self.sudden).filter(|class| class.packets > 0 && class.bursts > 0)
    }

    /// The sum of those classes.
    pub(crate) fn timed(&self) -> SizeClass {
        let mut all = SizeClass::default();
        for class in self.with_packets() {
            all.add(class);
        }
        all
    }

    /// The mean size of the timed bursts that had packets, if there were any.
    pub fn mean_size(&self) -> Option<f64> {
        let all = self.timed();
        if all.bursts > 0 { Some(all.mean_size()) } else { None }
    }

    /// Whether [`Bursts::since`] finds the lead and the entry of `later` here, or has no packets to subtract from them.
    pub fn has_sources_of(&self, later: &Self) -> bool {
        self.packets() == 0 || later.entry.iter().chain(&later.lead).all(|source| self.source(&source.node).is_some())
    }

    fn source(&self, node: &str) -> Option<&PacketSource> {
        self.entry.iter().chain(&self.lead).find(|source| *source.node == *node)
    }

    /// What has been added since `earlier`.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let source_since = |source: &PacketSource| {
            earlier.source(&source.node).map_or_else(|| source.clone(), |before| source.since(before))
        };
        Self {
            count: self.count.saturating_sub(earlier.count),
            by_size: classes_since(&self.by_size, &earlier.by_size),
            sudden: classes_since(&self.sudden, &earlier.sudden),
            stalled: self.stalled.since(&earlier.stalled),
            lead: self.lead.as_ref().map(source_since),
            entry: self.entry.iter().map(source_since).collect(),
            deferred_share: self.deferred_share,
            may_wait: self.may_wait,
            are_partial: self.are_partial,
            busy_ticks: self.busy_ticks.map(|ticks| ticks.saturating_sub(earlier.busy_ticks.unwrap_or(0))),
            probe_ticks: self.probe_ticks.saturating_sub(earlier.probe_ticks),
            idle_probe_ticks: self.idle_probe_ticks.saturating_sub(earlier.idle_probe_ticks),
        }
    }
}

fn classes_since(classes: &[SizeClass], earlier: &[SizeClass]) -> Vec<SizeClass> {
    let since = |class: &SizeClass| {
        earlier.iter().find(|other| other.size == class.size).map_or(*class, |before| class.since(before))
    };
    classes.iter().map(since).filter(|class| class.bursts > 0).collect()
}

impl SizeClass {
    pub fn add(&mut self, other: &Self) {
        self.bursts = self.bursts.saturating_add(other.bursts);
        self.packets = self.packets.saturating_add(other.packets);
        self.ticks = self.ticks.saturating_add(other.ticks);
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            size: self.size,
            bursts: self.bursts.saturating_sub(earlier.bursts),
            packets: self.packets.saturating_sub(earlier.packets),
            ticks: self.ticks.saturating_sub(earlier.ticks),
        }
    }

    pub fn mean_size(&self) -> f64 {
        self.packets as f64 / self.bursts as f64
    }

    pub(crate) fn packets_per_tick(&self) -> f64 {
        self.packets as f64 / self.ticks as f64
    }

    pub(crate) fn mean_ticks(&self) -> f64 {
        self.ticks as f64 / self.bursts as f64
    }
}

impl PacketSource {
    /// The node's calls, whether they found packets or not.
    pub(crate) fn polls(&self) -> u64 {
        self.calls.saturating_add(self.idle_calls)
    }

    fn since(&self, earlier: &Self) -> Self {
        Self {
            node: Arc::clone(&self.node),
            calls: self.calls.saturating_sub(earlier.calls),
            idle_calls: self.idle_calls.saturating_sub(earlier.idle_calls),
            packets: self.packets.saturating_sub(earlier.packets),
        }
    }
}

impl NodeClass {
    pub fn mean_size(&self) -> f64 {
        self.burst_packets as f64 / self.bursts as f64
    }

    /// Combines each total with that of another row's entry for the same class.
    #[must_use]
    pub fn combined(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let event = |(key, count): (&str, &u64)| operation(*count, other.events.get(key).copied().unwrap_or(0));
        Self {
            size: self.size,
            bursts: operation(self.bursts, other.bursts),
            burst_packets: operation(self.burst_packets, other.burst_packets),
            calls: operation(self.calls, other.calls),
            packets: operation(self.packets, other.packets),
            events: Named::new(self.events.keys(), self.events.iter().map(event)),
        }
    }
}

/// The value at `x` of the line through some points, which are in the order of their first coordinates. Past either end,
/// the value is that end's.
pub fn interpolate(points: &[[f64; 2]], x: f64) -> Option<f64> {
    let next = points.partition_point(|point| point[0] < x);
    match (points[..next].last(), points.get(next)) {
        (Some([x0, y0]), Some([x1, y1])) => Some(y0 + (y1 - y0) * (x - x0) / (x1 - x0)),
        (before, after) => Some(before.or(after)?[1]),
    }
}

#[test]
fn there_are_two_classes_to_a_doubling() {
    let starts = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512];
    for (class, ends) in starts.windows(2).enumerate() {
        assert_eq!(least_in_class(class), ends[0]);
        assert!((ends[0]..ends[1]).all(|size| size_class(size) == class), "{ends:?}");
    }
}
