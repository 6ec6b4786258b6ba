//! Each node's cost as a curve over the size of its threads' bursts, and what a run would have cost at other sizes.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use pmuscope_events::Problem;
use pmuscope_snapshot::{Bursts, Count, NodeClass, Row, SizeClass, Snapshot, Value, interpolate, saturating_sum};

/// The fewest studied bursts that make a point of a curve.
const MIN_STUDIED: u64 = 4;
/// A node that these bursts have called less often than this has no curve, as chance would shape it.
const MIN_CALLS: u64 = 8;
/// In a straight line's fit, a class weighs as much as its bursts, up to this many. The rare large ones then count too.
const MAX_WEIGHT: u64 = 100;
/// A node's total may pass what its curve accounts for by this factor. Any more is a cost that the studied bursts have missed.
const UNEXPLAINED: f64 = 1.15;
/// Sizes that differ by less than this share are the same.
pub const SAME_SIZE: f64 = 0.05;

static NOT_BY_SIZE: LazyLock<Arc<Problem>> =
    LazyLock::new(|| Problem::new("only the first group of events is kept by burst size").into());

/// One node, over all of its threads.
#[derive(Clone, Debug, Default)]
pub struct CostCurve {
    /// The classes in which enough bursts were studied, smallest first.
    pub points: Vec<NodeClass>,
    /// All the bursts with packets that those threads have timed.
    traffic: Vec<SizeClass>,
    /// The totals of the whole run: the packets of those threads' bursts, and the node's calls and events.
    burst_packets: f64,
    calls: f64,
    events: HashMap<Arc<str>, f64>,
}

/// What a curve is of.
#[derive(Clone, Copy)]
enum CurveOf<'a> {
    Calls,
    Event(&'a str),
}

/// Some sizes of burst, each with its weight in bursts.
#[derive(Clone, Debug)]
pub struct SizeMix(Vec<[f64; 2]>);

/// The curve of each node whose threads have timed bursts with packets.
pub fn cost_curves(snapshot: &Snapshot) -> IndexMap<Arc<str>, CostCurve> {
    let threads = snapshot.thread_rows().filter_map(|row| Some((row.probe(), &row.headroom.as_ref()?.bursts)));
    let threads = HashMap::<_, _>::from_iter(threads);
    let mut curves: IndexMap<Arc<str>, CostCurve> = IndexMap::new();
    for row in snapshot.nodes().filter(|row| row.counts.calls > 0) {
        if let Some(bursts) = threads.get(&row.probe()) {
            curves.entry(row.node().into()).or_default().add(row, bursts);
        }
    }
    curves.retain(|_, curve| !curve.traffic.is_empty() && curve.burst_packets > 0.0);
    for CostCurve { points, .. } in curves.values_mut() {
        points.retain(|class| class.bursts >= MIN_STUDIED && class.burst_packets > 0);
        points.sort_by_key(|class| class.size);
        if saturating_sum(points.iter().map(|class| class.calls)) < MIN_CALLS {
            points.clear();
        }
    }
    curves
}

/// A run as it would have been with other sizes of burst. A node that `mixes` lacks stays as it is.
pub fn at_sizes(snapshot: &Snapshot, mixes: &IndexMap<Arc<str>, SizeMix>) -> Snapshot {
    let (curves, mut scaled) = (cost_curves(snapshot), snapshot.clone());
    for row in &mut scaled.rows {
        let (Some(curve), Some(mix)) = (curves.get(row.node()), mixes.get(row.node())) else { continue };
        let counts = &mut row.counts;
        // Each thread gets its share of the node's new total.
        let share = counts.calls as f64 / curve.calls;
        let scaled = |total: CurveOf<'_>| Some((share * curve.burst_packets * curve.at(mix, total)?).round() as u64);
        let events = counts.events.entries().map(|(key, value)| match scaled(CurveOf::Event(&key.name)) {
            Some(count) => (key.clone(), value.map(|_| Count::Whole(count))),
            None => (key.clone(), Value::absent(&NOT_BY_SIZE)),
        });
        counts.events = events.collect();
        counts.calls = scaled(CurveOf::Calls).unwrap_or(counts.calls).max(1);
        counts.groups = Box::default();
    }
    scaled
}

impl CostCurve {
    /// Adds one thread.
    fn add(&mut self, node: &Row, timed: &Bursts) {
        self.burst_packets += timed.lead.as_ref().map_or(0.0, |lead| lead.packets as f64);
        self.calls += node.counts.calls as f64;
        for (key, value) in node.counts.events.entries() {
            *self.events.entry(Arc::clone(&key.name)).or_default() += value.get().map_or(0.0, Count::float);
        }
        for class in &node.by_size {
            match self.points.iter_mut().find(|sum| sum.size == class.size) {
                Some(sum) => *sum = sum.combined(class, u64::saturating_add),
                None => self.points.push(class.clone()),
            }
        }
        for class in timed.with_packets() {
            match self.traffic.iter_mut().find(|sum| sum.size == class.size) {
                Some(sum) => sum.add(class),
                None => self.traffic.push(*class),
            }
        }
    }

    /// The mean size of the node's threads' bursts.
    pub fn mean_size(&self) -> f64 {
        let sum = |of: fn(&SizeClass) -> u64| self.traffic.iter().map(|class| of(class) as f64).sum::<f64>();
        sum(|class| class.packets) / sum(|class| class.bursts)
    }

    /// Whether the threads of both have had bursts of one class.
    pub fn shares_a_size_with(&self, other: &Self) -> bool {
        self.traffic.iter().any(|own| other.traffic.iter().any(|other| other.size == own.size))
    }

    /// An event's cost for each burst and for each of the burst's packets, from the straight line that fits the curve best.
    /// `None` if the curve has only one size.
    pub fn line(&self, event: &str) -> Option<[f64; 2]> {
        let points = self.per_burst(CurveOf::Event(event))?;
        let (mut weights, mut x, mut y, mut xx, mut xy) = (0.0, 0.0, 0.0, 0.0, 0.0);
        for (class, [size, cost]) in self.points.iter().zip(points) {
            let weight = class.bursts.min(MAX_WEIGHT) as f64;
            weights += weight;
            x += weight * size;
            y += weight * cost;
            xx += weight * size * size;
            xy += weight * size * cost;
        }
        if self.points.last()?.mean_size() < 1.5 * self.points.first()?.mean_size() {
            return None;
        }
        // Noise must not make either part negative.
        let per_packet = ((weights * xy - x * y) / (weights * xx - x * x)).min(y / x).max(0.0);
        Some([((y - per_packet * x) / weights).max(0.0), per_packet])
    }

    /// Each point's size, and an event's count for each of the burst's packets there.
    pub fn per_packet(&self, event: &str) -> Vec<[f64; 2]> {
        let cost = |class: &NodeClass| Some(*class.events.get(event)? as f64 / class.burst_packets as f64);
        self.points.iter().filter_map(|class| Some([class.mean_size(), cost(class)?])).collect()
    }

    /// An event's count for each of a burst's packets, over the whole run.
    pub fn now(&self, event: &str) -> Option<f64> {
        Some(self.events.get(event)? / self.burst_packets)
    }

    /// Each point's size, and a total for each burst there.
    fn per_burst(&self, total: CurveOf<'_>) -> Option<Vec<[f64; 2]>> {
        let sum = |class: &NodeClass| {
            if let CurveOf::Event(event) = total { class.events.get(event).copied() } else { Some(class.calls) }
        };
        self.points.iter().map(|class| Some([class.mean_size(), sum(class)? as f64 / class.bursts as f64])).collect()
    }

    /// A total for each of a burst's packets, with a mix of sizes that lie within the curve.
    fn at(&self, mix: &SizeMix, total: CurveOf<'_>) -> Option<f64> {
        let (points, mut sum, mut packets) = (self.per_burst(total)?, 0.0, 0.0);
        for [size, bursts] in &mix.0 {
            sum += bursts * interpolate(&points, *size)?;
            packets += bursts * size;
        }
        Some(sum / packets + if let CurveOf::Event(event) = total { self.unexplained(event, &points)? } else { 0.0 })
    }

    /// An event's count for each packet that is too rare to be in the studied bursts. It does not change with their size.
    fn unexplained(&self, event: &str, points: &[[f64; 2]]) -> Option<f64> {
        let ([smallest, _], [largest, _]) = (*points.first()?, *points.last()?);
        let per_packet = self.line(event).map_or(0.0, |[_, per_packet]| per_packet);
        let (mut sum, mut packets) = (0.0, 0.0);
        for class in &self.traffic {
            // The pause for a study makes the next burst larger, so most bursts may well be smaller than any point.
            let size = class.mean_size();
            let cost = interpolate(points, size)? * (size / largest).max(1.0) - per_packet * (smallest - size).max(0.0);
            sum += class.bursts as f64 * cost.max(0.0);
            packets += class.packets as f64;
        }
        Some((self.now(event)? - UNEXPLAINED * sum / packets).max(0.0))
    }
}

impl SizeMix {
    /// The sizes at which all of these curves have a point. Each weighs as much as the fewest bursts that show it.
    pub fn shared_by(curves: &[&CostCurve]) -> Option<Self> {
        // No curve may be read past its ends.
        let (mut least, mut most) = (0.0_f64, f64::MAX);
        for curve in curves {
            least = least.max(curve.points.first()?.mean_size());
            most = most.min(curve.points.last()?.mean_size());
        }
        if least > most * (1.0 + SAME_SIZE) {
            return None;
        }
        let mut sizes = Vec::new();
        for first in &curves.first()?.points {
            let classes = curves.iter().map(|curve| curve.points.iter().find(|class| class.size == first.size));
            if let Some(classes) = classes.collect::<Option<Vec<_>>>() {
                let size = classes.iter().map(|class| class.mean_size()).sum::<f64>() / classes.len() as f64;
                sizes.push([size.max(least).min(most), classes.iter().map(|class| class.bursts).min()? as f64]);
            }
        }
        if sizes.is_empty() { None } else { Some(Self(sizes)) }
    }

    /// The least size and the greatest.
    pub fn ends(&self) -> [f64; 2] {
        [self.0[0][0], self.0[self.0.len() - 1][0]]
    }
}
