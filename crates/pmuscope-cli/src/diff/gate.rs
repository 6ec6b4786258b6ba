//! `--fail-above`.

use std::str::FromStr;

use indexmap::IndexSet;
use pmuscope_events::Problem;

use super::change::Diff;
use super::print::change;

#[derive(Clone)]
pub(super) struct Limit {
    metric: String,
    percent: f64,
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = |(metric, percent): (&str, &str)| {
            let percent = percent.trim_end_matches('%').parse().ok().filter(|percent: &f64| percent.is_finite())?;
            Some(Self { metric: metric.to_owned(), percent })
        };
        text.rsplit_once('=').and_then(limit).ok_or("it is like cycles_per_packet=5")
    }
}

/// Adds the failures. A metric that is not there is an error, or the gate could never shut.
pub(super) fn apply(limits: &[Limit], diff: &mut Diff) -> Result<(), Problem> {
    let nodes = || diff.nodes.iter().chain([&diff.total]);
    let (mut failures, mut passes) = (IndexSet::new(), Vec::new());
    for Limit { metric, percent } in limits {
        let changes: Vec<_> = nodes().filter_map(|node| Some((node, node.metrics.get(&**metric)?))).collect();
        if changes.is_empty() {
            let known = Vec::from_iter(IndexSet::<&str>::from_iter(
                nodes().flat_map(|node| node.metrics.keys().map(AsRef::as_ref)),
            ));
            return Err(Problem::new(format!("--fail-above: the two sides do not both have `{metric:.64}`"))
                .fix(format!("use one of {}", known.join(", "))));
        }
        for (node, own) in changes {
            let (by, sign) =
                (own.change_percent.unwrap_or(own.difference().signum() * f64::INFINITY), 1_f64.copysign(*percent));
            let text = || format!("{metric} of {} went {}, and the limit is {percent:+}%", node.node, change(own));
            match () {
                () if sign * by <= sign * percent => {}
                () if !node.matters_to(&diff.total) => {
                    passes.push(format!("{}, but it has under 1% of the cost", text()))
                }
                () if !own.is_likely() => {
                    passes.push(format!("{}, but that is well within the noise: more runs would tell", text()))
                }
                () => drop(failures.insert(text())),
            }
        }
    }
    failures
        .extend(diff.left_out.iter().filter(|_| !limits.is_empty()).map(|node| format!("{node} could not be checked")));
    diff.notes.extend(passes);
    diff.failures.extend(failures);
    Ok(())
}
