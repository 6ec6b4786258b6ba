//! One program's line: its capacity at each load, over the rate at which it saturates.

use serde_json::Value;

use crate::time::spread;

const TURNS: usize = 9;
/// How long each run takes. A saturated one is shorter.
const SECONDS: f64 = 0.5;
const SATURATED_SECONDS: f64 = 0.1;
/// Each load, and the least share of the true capacity that the median must have at it.
const LOADS: [(f64, f64); 4] = [(0.1, 0.0), (0.25, 0.7), (0.5, 0.8), (0.8, 0.9)];
const MOST: f64 = 1.05;
pub(super) const SAMPLINGS: [&str; 2] = ["--sample 1", "--budget 2"];

/// What came of offering a program packets for a while.
pub(super) struct Offered {
    pub(super) packets_per_second: f64,
    pub(super) snapshot: Value,
}

pub(super) fn print_titles() {
    print!("{:<44}{:>24}", "capacity over the true one, at a load of", "true Mpps");
    for (load, _) in LOADS {
        print!("{:>21.0}%", 100.0 * load);
    }
    println!();
}

/// The rate and the seconds of a run that is paced, or with `None` of one that is saturated.
pub(super) fn traffic(rate: Option<f64>) -> (f64, f64) {
    rate.map_or((1e12, SATURATED_SECONDS), |rate| (rate, SECONDS))
}

/// Prints a program's line, and returns the figures that it has missed. `offer` takes a rate, or `None` to saturate.
pub(super) fn print_line(name: &str, mut offer: impl FnMut(Option<f64>) -> Offered) -> Vec<String> {
    let (mut true_rates, mut ratios) = (Vec::new(), LOADS.map(|_| Vec::new()));
    let mut reached = Vec::new();
    for _ in 0..TURNS {
        for ((load, _), ratios) in LOADS.iter().zip(&mut ratios) {
            // The machine's speed wanders, so each run has a saturated one just before it.
            let most = offer(None).packets_per_second;
            let mut paced = offer(Some(load * most));
            let rows = paced.snapshot["rows"].take();
            reached.push(paced.packets_per_second / (load * most));
            let capacities = rows.as_array().into_iter().flatten().map(|row| &row["capacity"]["packets_per_second"]);
            ratios.push(capacities.filter_map(Value::as_f64).sum::<f64>() / most);
            true_rates.push(most / 1e6);
        }
    }
    print!("{name:<44}{:>24}", spread(true_rates));
    let mut misses = Vec::new();
    if reached.iter().filter(|share| **share < 0.95).count() > reached.len() / 4 {
        misses.push(format!("{name} has often fallen short of the rate that it was to have"));
    }
    for ((load, least), mut ratios) in LOADS.into_iter().zip(ratios) {
        ratios.sort_by(f64::total_cmp);
        if !(least..=MOST).contains(&ratios[TURNS / 2]) {
            misses.push(format!(
                "{name} has {:.2} at a load of {load}, and must have {least} to {MOST}",
                ratios[TURNS / 2]
            ));
        }
        print!("{:>22}", spread(ratios));
    }
    println!();
    misses
}
