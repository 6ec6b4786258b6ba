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

/// The largest difference between the two sides' means that chance explains, by Welch's t-test. A side with one value
/// is taken to vary as the other does. `None` if neither has two.
pub(super) fn of_means(sides: [&[f64]; 2], comparisons: usize) -> Option<f64> {
    let [a, b] = sides.map(|values| values.len() as f64);
    let (error, freedom) = match sides.map(variance) {
        _ if a == 0.0 || b == 0.0 => return None,
        [None, None] => return None,
        [Some(only), None] | [None, Some(only)] => (only / a + only / b, a.max(b) - 1.0),
        [Some(of_a), Some(of_b)] => {
            let (of_a, of_b) = (of_a / a, of_b / b);
            (of_a + of_b, (of_a + of_b).powi(2) / (of_a.powi(2) / (a - 1.0) + of_b.powi(2) / (b - 1.0)))
        }
    };
    let quantile = 1.0 - FALSE_ALARMS / 2.0 / comparisons.max(1) as f64;
    Some(if error > 0.0 { StudentsT::ppf(quantile, freedom.max(1.0)) * error.sqrt() } else { 0.0 })
}

pub(super) fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn variance(values: &[f64]) -> Option<f64> {
    let mean = mean(values).filter(|_| values.len() > 1)?;
    Some(values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len() - 1) as f64)
}

#[test]
fn the_margin_is_that_of_a_table_of_students_t() {
    // Each side has a variance of 2.5, which gives a standard error of 1 and 8 degrees of freedom.
    let (a, b) = ([1.0, 2.0, 3.0, 4.0, 5.0], [11.0, 12.0, 13.0, 14.0, 15.0]);
    for (sides, comparisons, t) in
        [([&a[..], &b], 1, 2.896), ([&a, &b], 10, 4.501), ([&a, &[7.0]], 1, 3.747 * 3_f64.sqrt())]
    {
        assert!((of_means(sides, comparisons).unwrap() / t - 1.0).abs() < 0.001, "{t}");
    }
    assert_eq!([of_means([&[1.0], &[2.0]], 1), of_means([&[1.0, 1.0], &[2.0, 2.0]], 1)], [None, Some(0.0)]);
}
