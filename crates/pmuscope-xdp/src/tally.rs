//! The samples of one interval, added up by where they fell.

use std::collections::HashMap;

use pmuscope_analysis::Weight;

use crate::classify::Placed;

/// Some samples on one CPU, and the sum of the square of what each stands for.
#[derive(Clone, Copy, Default)]
pub(crate) struct Samples {
    pub(crate) weight: Weight,
    pub(crate) squares: f64,
}

#[derive(Default)]
pub(crate) struct SampleTally(pub(crate) HashMap<Placed, HashMap<usize, Samples>>);

impl SampleTally {
    pub(crate) fn add(&mut self, placed: Placed, cpu: usize, period: u64) {
        let samples = self.0.entry(placed).or_default().entry(cpu).or_default();
        samples.weight.add(Weight { samples: 1, count: period });
        samples.squares += (period as f64).powi(2);
    }
}
