//! What a diff finds, which is also its JSON.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use super::noise::{self, Basis};
use crate::stored::{NANOSECONDS, Run};

/// A node with a smaller share of the cost is too jittery to decide anything.
const LEAST_SHARE: f64 = 0.01;

#[derive(Serialize)]
pub(super) struct Diff {
    /// `slower`, `faster`, `unchanged`, or `unclear` if the runs do not settle a change that may matter.
    pub(super) verdict: &'static str,
    /// The metric that nodes are ranked by.
    pub(super) cost: String,
    pub(super) runs: [usize; 2],
    pub(super) noise_from: Basis,
    pub(super) total: Node,
    /// The largest change first.
    pub(super) nodes: Vec<Node>,
    pub(super) notes: Vec<String>,
    pub(super) failures: Vec<String>,
    /// The nodes that one side has no cost for.
    pub(super) left_out: Vec<Arc<str>>,
}

#[derive(Serialize)]
pub(super) struct Node {
    pub(super) node: Arc<str>,
    /// Its part of the total cost.
    #[serde(flatten)]
    pub(super) cost: Change,
    /// Of all the nodes' changes, whichever way they went.
    pub(super) share_percent: Option<f64>,
    /// The one of its metrics that best explains the change.
    pub(super) moved: Option<Arc<str>>,
    pub(super) metrics: IndexMap<Arc<str>, Change>,
}

#[derive(Clone, Copy, Serialize)]
pub(super) struct Change {
    pub(super) a: f64,
    pub(super) b: f64,
    /// `None` if `a` is 0.
    pub(super) change_percent: Option<f64>,
    /// In the unit of `a` and `b`.
    pub(super) noise: Option<f64>,
    pub(super) exceeds_noise: Option<bool>,
    /// A smaller change is not even likely to be real.
    #[serde(skip)]
    pub(super) margin: f64,
}

impl Node {
    pub(super) fn matters_to(&self, total: &Self) -> bool {
        self.cost.a.max(self.cost.b) >= LEAST_SHARE * total.cost.a
    }

    /// The metric that has moved farthest beyond its noise, if that is far enough to matter, or else the cost itself.
    pub(super) fn what_moved(&self, cost: &str, run: &Run) -> Option<Arc<str>> {
        let clocks = [NANOSECONDS, "ticks", "cycles", "cpu-cycles", "cpu_cycles", "task-clock"]
            .map(|event| run.whole.per.metric(event));
        let is_share = |name: &str| {
            let keys = run.snapshot.rows.first().map_or(&[][..], |row| row.metrics().keys());
            keys.iter().any(|key| *key.name == *name && key.unit.as_deref() == Some("%"))
        };
        let least = (0.25 * self.cost.difference().abs() / self.cost.a.max(self.cost.b)).max(noise::LEAST);
        let distance = |(name, change): (&Arc<str>, &Change)| {
            // A share moves by points. An event that one packet in a thousand has explains nothing, however it grows.
            let scale = if is_share(name) { 100.0 } else { change.a.abs().max(change.b.abs()).max(0.1) };
            let distance = change.difference().abs() / scale;
            let is_candidate = change.exceeds_noise != Some(false)
                && distance >= least
                && !clocks.iter().any(|clock| **clock == **name);
            is_candidate.then(|| (distance, Arc::clone(name)))
        };
        let farthest =
            self.metrics.iter().filter_map(distance).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name);
        let own = self.metrics.get_key_value(cost).filter(|_| self.cost.exceeds_noise == Some(true));
        farthest.or_else(|| own.map(|(name, _)| Arc::clone(name)))
    }
}

impl Change {
    pub(super) fn new(a: f64, b: f64, margin: f64) -> Self {
        let change_percent =
            if a == b { Some(0.0) } else { Some(100.0 * (b - a) / a.abs()).filter(|by| by.is_finite()) };
        Self { a, b, change_percent, noise: None, exceeds_noise: None, margin }
    }

    pub(super) fn with_noise(self, noise: Option<f64>) -> Self {
        Self { noise, exceeds_noise: noise.map(|noise| self.difference().abs() > noise), ..self }
    }

    /// Whether it is probably no noise, or nothing says that it is.
    pub(super) fn is_likely(&self) -> bool {
        self.exceeds_noise != Some(false) || self.difference().abs() > self.margin
    }

    pub(super) fn noise_percent(&self) -> Option<f64> {
        self.noise.map(|noise| 100.0 * noise / self.a.abs()).filter(|percent| percent.is_finite())
    }

    pub(super) fn difference(&self) -> f64 {
        self.b - self.a
    }
}
