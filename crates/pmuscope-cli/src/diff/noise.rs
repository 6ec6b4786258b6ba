//! How much a value can differ between two sides when nothing has changed.

use distrs::StudentsT;
use serde::Serialize;

/// The chance that a diff of unchanged runs reports a change, in any of its nodes.
const FALSE_ALARMS: f64 = 0.02;
/// No smaller share is taken for a change, however steady the runs are.
pub(super) const LEAST: f64 = 0.01;
/// The same between single runs, for anything but instructions: code and data land elsewhere in each process.
pub(super) const LEAST_OF_ONE_RUN: f64 = 0.03;
/// A node of a single run has to move this many times as far as any other.
pub(super) const STANDS_OUT: f64 = 4.0;

/// A change of this many standard errors is likely real, though not shown to be. A gate shuts on it.
pub(super) const LIKELY: f64 = 2.0;
/// The same between single runs, in the nodes' median change.
pub(super) const LIKELY_AMONG_NODES: f64 = 3.0;

/// What the noise is estimated from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Basis {
    /// At least one side has several runs.
    Runs,
    /// The intervals of a recording. They do not show what differs from run to run, so the other nodes are asked too.
    Intervals,
    /// There is one snapshot a side.
    OtherNodes,
}

/// How far apart two sides' means can be by chance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Spread {
    /// The standard error of their difference.
    pub(super) error: f64,
    freedom: f64,
}

impl Spread {
    /// By Student's test, as sides that do not differ vary alike. Runs that were taken in turns are compared in pairs,
    /// which takes a slow drift out. `None` if neither side has two values.
    pub(super) fn of([a, b]: [&[f64]; 2], is_paired: bool) -> Option<Self> {
        let (squares, freedom, scale) = if is_paired && a.len() == b.len() {
            let differences = Vec::from_iter(a.iter().zip(b).map(|(a, b)| b - a));
            (squares(&differences)?, a.len() - 1, 1.0 / a.len() as f64)
        } else {
            (squares(a)? + squares(b)?, a.len() + b.len() - 2, 1.0 / a.len() as f64 + 1.0 / b.len() as f64)
        };
        (freedom > 0).then(|| Self { error: (squares / freedom as f64 * scale).sqrt(), freedom: freedom as f64 })
    }

    /// The largest difference that chance explains, where so many are looked at.
    pub(super) fn noise(self, comparisons: usize) -> f64 {
        StudentsT::ppf(1.0 - FALSE_ALARMS / 2.0 / comparisons.max(1) as f64, self.freedom) * self.error
    }
}

pub(super) fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn squares(values: &[f64]) -> Option<f64> {
    let mean = mean(values)?;
    Some(values.iter().map(|value| (value - mean).powi(2)).sum())
}

#[test]
fn the_noise_is_that_of_a_table_of_students_t() {
    // Each has a variance of 2.5, and their differences one of 2.
    let (a, b) = ([1.0, 2.0, 3.0, 4.0, 5.0], [11.0, 14.0, 13.0, 12.0, 15.0]);
    for (sides, is_paired, comparisons, expected) in [
        ([&a[..], &b], false, 1, 2.896),
        ([&a, &b], false, 10, 4.501),
        ([&a, &[7.0]], false, 1, 3.747 * 3_f64.sqrt()),
        ([&a, &b], true, 1, 3.747 * 0.4_f64.sqrt()),
    ] {
        assert!(
            (Spread::of(sides, is_paired).unwrap().noise(comparisons) / expected - 1.0).abs() < 0.001,
            "{expected}"
        );
    }
    assert_eq!(Spread::of([&[1.0], &[2.0]], false), None);
}
