//! Checking that a thread's largest bursts hold all the work on their packets. If not, their time would promise too much.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::names::{family, is_exit};
use crate::row::Row;

/// A node that holds packets back until it has a burst of them makes little difference to so many.
const PACKETS_TO_JUDGE_BY: f64 = 256.0;
/// Fewer packets than these say nothing, even if there are no more.
const LEAST_PACKETS: f64 = 32.0;
/// A class with fewer studied bursts is passed over, as one odd burst could decide.
const LEAST_BURSTS: u64 = 3;
/// Chance explains that a node lacks this share of its packets.
const BY_CHANCE: f64 = 0.1;

/// The nodes of one thread.
#[derive(Debug, Default)]
pub(crate) struct Stages {
    /// The least size of each class that has studied bursts, and those bursts' packets, smallest first.
    classes: Vec<[u64; 2]>,
    studied: Vec<(Arc<str>, StageTotals)>,
    /// The cost of all the nodes.
    cost: f64,
}

/// A node, or several that do the same job.
#[derive(Debug, Default)]
struct StageTotals {
    packets: f64,
    cost: f64,
    /// Its packets in the studied bursts of each class.
    by_class: Vec<f64>,
}

impl Stages {
    pub(crate) fn add(&mut self, node: &Row, cost: f64) {
        self.cost += cost;
        let (Some(name), [_, ..]) = (node.subject.node(), &*node.by_size) else { return };
        if self.classes.is_empty() {
            let classes = node.by_size.iter().filter(|class| class.bursts >= LEAST_BURSTS);
            self.classes.extend(classes.map(|class| [class.size, class.burst_packets]));
        }
        let packets_in = |[size, _]: &[u64; 2]| {
            node.by_size.iter().find(|class| class.size == *size).map_or(0.0, |class| class.packets as f64)
        };
        let by_class = self.classes.iter().map(packets_in).collect();
        self.studied.push((Arc::clone(name), StageTotals { packets: node.counts.packets as f64, cost, by_class }));
    }

    /// The share of the thread's work that its largest bursts lack. A node's part goes by the packets that it lacks there.
    pub(crate) fn deferred_share(&self, lead_packets: u64) -> f64 {
        let (mut families, mut exits) = (IndexMap::<String, StageTotals>::new(), StageTotals::default());
        for (name, stage) in &self.studied {
            families.entry(family(name)).or_default().add(stage);
            if is_exit(name) {
                exits.add(stage);
            }
        }
        // Packets that leave in a later burst may be worked on there by a node that has none of its own, as `app` does.
        if self.lacking(&exits, lead_packets) > 0.5 {
            return 1.0;
        }
        let lacking = families.values().map(|stage| self.lacking(stage, lead_packets) * stage.cost);
        if self.cost > 0.0 { lacking.sum::<f64>() / self.cost } else { 0.0 }
    }

    /// By what share a stage has fewer packets in the largest bursts than their size leads one to expect.
    fn lacking(&self, stage: &StageTotals, lead_packets: u64) -> f64 {
        let (mut expected, mut found) = (0.0, 0.0);
        for ([_, burst_packets], packets) in self.classes.iter().zip(&stage.by_class).rev() {
            expected += *burst_packets as f64 * stage.packets / lead_packets as f64;
            found += packets;
            if expected >= PACKETS_TO_JUDGE_BY {
                break;
            }
        }
        let share = 1.0 - found / expected;
        if expected >= LEAST_PACKETS && share > BY_CHANCE { share } else { 0.0 }
    }
}

impl StageTotals {
    fn add(&mut self, other: &Self) {
        self.packets += other.packets;
        self.cost += other.cost;
        self.by_class.resize(other.by_class.len(), 0.0);
        for (sum, packets) in self.by_class.iter_mut().zip(&other.by_class) {
            *sum += packets;
        }
    }
}
