//! The colours and axes that all sides of a page share, so that they can be compared by eye.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use pmuscope_snapshot::Histogram;

use super::chart::{Axis, COLOURS};
use super::side::Side;

/// The most nodes that get a bar. The table has the others.
pub(super) const MAX_BARS: usize = 40;

/// For each metric, each node's value in each interval, with the interval's end.
pub(super) type Charts = IndexMap<Arc<str>, IndexMap<Arc<str>, Vec<[f64; 2]>>>;

#[derive(Default)]
pub(super) struct Scale {
    colours: HashMap<Arc<str>, usize>,
    /// The longest bar of each cost metric.
    bars: HashMap<String, f64>,
    /// The end of the longest recording.
    pub(super) seconds: f64,
    /// The ends of each metric's lines.
    lines: HashMap<Arc<str>, Vec<f64>>,
    /// The points of every side's costs by burst size.
    by_size: Vec<[f64; 2]>,
    /// The ends of each event's tails.
    tails: HashMap<Arc<str>, Vec<f64>>,
}

impl Scale {
    pub(super) fn of(sides: &[&Side<'_>]) -> Self {
        let mut scale = Self::default();
        for side in sides {
            scale.add_colours(side);
            if let Some(metric) = cost_metric(side) {
                let longest = scale.bars.entry(metric).or_default();
                *longest = side.costs.values().map(|cost| cost.typical).fold(*longest, f64::max);
            }
            for (metric, lines) in scale.charts(side) {
                for [end, value] in lines.into_values().flatten() {
                    scale.seconds = scale.seconds.max(end);
                    scale.lines.entry(Arc::clone(&metric)).or_default().push(value);
                }
            }
            scale.by_size.extend(side.by_size.values().flatten());
            for (_, tail) in tails(side) {
                let ends = [tail.buckets.first().map_or(tail.p50, |first| first.0), tail.max];
                scale.tails.entry(Arc::clone(&tail.event)).or_default().extend(ends.map(|cost| cost as f64));
            }
        }
        scale
    }

    /// Gives each node that has no colour yet the one that is rarest on its side.
    fn add_colours(&mut self, side: &Side<'_>) {
        let mut uses = [0; COLOURS];
        for colour in side.nodes.iter().filter_map(|node| self.colours.get(node)) {
            uses[*colour] += 1;
        }
        for node in &side.nodes {
            if !self.colours.contains_key(node) {
                let rarest = (0..COLOURS).min_by_key(|colour| uses[*colour]).unwrap_or(0);
                uses[rarest] += 1;
                self.colours.insert(Arc::clone(node), rarest);
            }
        }
    }

    pub(super) fn colour(&self, node: &str) -> usize {
        self.colours.get(node).copied().unwrap_or(0)
    }

    /// The nodes of a side that are drawn as lines: of each colour, the costliest.
    pub(super) fn drawn<'a>(&self, side: &'a Side<'_>) -> Vec<&'a Arc<str>> {
        let nodes = side.nodes.iter().filter(|node| side.run().whole.rows.contains_key(*node));
        nodes.unique_by(|node| self.colour(node)).collect()
    }

    /// The lines of a side, which has none unless it is a recording.
    pub(super) fn charts(&self, side: &Side<'_>) -> Charts {
        let (mut charts, intervals, nodes) = (Charts::new(), &side.run().intervals, self.drawn(side));
        if intervals.len() < 2 {
            return charts;
        }
        for interval in intervals {
            let entered = interval.packets(&side.entry);
            for (node, row) in nodes.iter().filter_map(|node| interval.rows.get_key_value(*node)) {
                for (metric, value) in interval.metrics_of(row, entered) {
                    charts.entry(metric).or_default().entry(Arc::clone(node)).or_default().push([interval.end, value]);
                }
            }
        }
        charts
    }

    /// A cost as a share of the longest bar.
    pub(super) fn bar(&self, side: &Side<'_>, cost: f64) -> f64 {
        cost_metric(side).and_then(|metric| self.bars.get(&metric)).map_or(0.0, |longest| cost / longest)
    }

    pub(super) fn metric_axis(&self, metric: &str) -> Axis {
        Axis::linear(self.lines.get(metric).into_iter().flatten().copied())
    }

    /// The axes of a burst's size, and of a packet's cost in it.
    pub(super) fn size_axes(&self) -> [Axis; 2] {
        let column = |column: usize| self.by_size.iter().map(move |point| point[column]);
        [Axis::log(2.0, column(0).chain([1.0])), Axis::linear(column(1))]
    }

    pub(super) fn tail_axis(&self, event: &str) -> Axis {
        Axis::log(10.0, self.tails.get(event).into_iter().flatten().copied())
    }
}

fn cost_metric(side: &Side<'_>) -> Option<String> {
    Some(side.run().whole.per.metric(side.event.as_ref()?))
}

/// The histograms of the nodes that have bars.
pub(super) fn tails<'a>(side: &Side<'a>) -> Vec<(&'a str, &'a Histogram)> {
    let shown = &side.nodes[..side.nodes.len().min(MAX_BARS)];
    let rows = side.run().whole.rows.iter().filter(|(name, _)| shown.contains(name));
    rows.filter_map(|(name, row)| Some((&**name, row.histogram.as_deref()?))).collect()
}
