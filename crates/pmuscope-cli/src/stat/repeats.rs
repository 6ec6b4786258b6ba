//! The mean of the runs of `-r`, and how far they differ.

use pmuscope_events::{Problem, printable};
use pmuscope_snapshot::{Count, Note, Snapshot, Value, Values};

/// A snapshot whose values are means. The runs are of one target, so their rows and keys correspond.
pub(super) fn mean_of(runs: &[Snapshot]) -> Option<Snapshot> {
    let (mut mean, count) = (runs.last()?.clone(), runs.len() as f64);
    mean.epoch = 1;
    mean.seconds = runs.iter().map(|run| run.seconds).sum::<f64>() / count;
    let mut events = Vec::new();
    for (position, row) in mean.rows.iter_mut().enumerate() {
        let rows = || runs.iter().filter_map(|run| run.rows.get(position));
        events = Vec::from_iter(rows().map(|row| row.counts.events.map(Count::float)));
        let metrics = Vec::from_iter(rows().map(|row| row.metrics.clone()));
        (row.counts.events, row.metrics) = (means(&events).map(Count::from), means(&metrics));
    }
    // `events` is now that of the last row, which is the total if there are several.
    let keys = events.last().map(Values::keys).unwrap_or_default();
    let spreads = Vec::from_iter(keys.iter().filter_map(|key| spread(&events, &key.name)));
    let errors =
        if spreads.is_empty() { String::new() } else { format!(", whose standard errors are {}", spreads.join(", ")) };
    mean.notes.push(Note::from(Problem::new(format!("these are the means of {count} runs{errors}"))));
    Some(mean)
}

fn means(runs: &[Values<f64>]) -> Values<f64> {
    let mut means = Vec::new();
    for (key, last) in runs[runs.len() - 1].entries() {
        let values = || runs.iter().filter_map(|run| run.get(&key.name));
        // A mean is as sure as the least sure of its runs, and an absent value has no coverage at all.
        let least_sure =
            values().fold(last, |least, value| if value.coverage() < least.coverage() { value } else { least });
        let sum: f64 = values().filter_map(Value::get).sum();
        means.push((key.clone(), least_sure.map(|_| sum / values().count() as f64)));
    }
    Values::from_iter(means)
}

/// The standard error of an event's mean, as a share of it. That is what perf prints after `+-`.
fn spread(runs: &[Values<f64>], name: &str) -> Option<String> {
    let values: Vec<f64> = runs.iter().map(|run| run.number(name)).collect::<Option<_>>()?;
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let percent = 100.0 * (variance / count).sqrt() / mean;
    if percent.is_finite() { Some(format!("{percent:.2}% for {}", printable(name))) } else { None }
}
