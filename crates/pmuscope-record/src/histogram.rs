//! The distribution of a node's cost per call.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::derive::sum;
use crate::segment::bucket_bounds;

/// What the calls that were measured cost, less the probe's own cost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    /// The key of the event in which the cost is counted.
    pub event: Arc<str>,
    /// How many calls are in it. Under sampling, each counts as many times as it stands for.
    pub calls: u64,
    /// The median: the middle of its bucket, so within 6.25%.
    pub p50: u64,
    /// The 99th percentile, likewise.
    pub p99: u64,
    /// The greatest cost.
    pub max: u64,
    /// The buckets that are not empty, in order: the least cost in each, and its calls.
    pub buckets: Vec<(u64, u64)>,
}

impl Histogram {
    /// `None` if there are no buckets. `max` is kept within the last one.
    pub(crate) fn new(event: &Arc<str>, buckets: Vec<(u64, u64)>, max: u64) -> Option<Box<Self>> {
        let (least, greatest) = bucket_bounds(buckets.last()?.0);
        let (max, calls) = (max.clamp(least, greatest), sum(buckets.iter().map(|(_, calls)| *calls)));
        let percentile = |percent: u128| {
            let mut left = (u128::from(calls) * percent).div_ceil(100);
            let reaches = |(_, calls): &&(u64, u64)| {
                left = left.saturating_sub((*calls).into());
                left == 0
            };
            let bounds = buckets.iter().find(reaches).map(|(least, _)| bucket_bounds(*least));
            bounds.map_or(max, |(least, greatest)| least.midpoint(greatest.min(max)))
        };
        Some(Box::new(Self { event: Arc::clone(event), calls, p50: percentile(50), p99: percentile(99), max, buckets }))
    }

    /// The total cost, taking each call to lie in the middle of its bucket. Unlike a difference, it cannot dip.
    pub fn sum(&self) -> f64 {
        let middle = |least: u64| least.midpoint(bucket_bounds(least).1.min(least.saturating_mul(2)));
        self.buckets.iter().map(|(least, calls)| middle(*least) as f64 * *calls as f64).sum()
    }

    /// The calls that were not yet in `earlier`. If the maximum was, it becomes the top of the last bucket.
    pub(crate) fn since(&self, earlier: Option<&Self>) -> Option<Box<Self>> {
        let before: BTreeMap<u64, u64> = earlier.iter().flat_map(|earlier| &earlier.buckets).copied().collect();
        let added = |(least, calls): &(u64, u64)| (*least, calls.saturating_sub(*before.get(least).unwrap_or(&0)));
        Self::new(&self.event, self.buckets.iter().map(added).filter(|(_, calls)| *calls > 0).collect(), self.max)
    }

    /// The calls of all, unless they are counted in different events.
    pub(crate) fn merge<'a>(histograms: impl Iterator<Item = &'a Self> + Clone) -> Option<Box<Self>> {
        let event = &histograms.clone().next()?.event;
        let mut buckets = BTreeMap::new();
        for (least, calls) in histograms.clone().flat_map(|histogram| &histogram.buckets) {
            buckets.entry(*least).and_modify(|total: &mut u64| *total = total.saturating_add(*calls)).or_insert(*calls);
        }
        let max = histograms.clone().map(|histogram| histogram.max).max()?;
        Self::new(event, buckets.into_iter().collect(), max)
            .filter(|_| histograms.into_iter().all(|h| h.event == *event))
    }
}
