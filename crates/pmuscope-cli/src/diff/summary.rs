//! The sentences with which every form of a diff starts.

use pmuscope_events::printable;
use pmuscope_snapshot::{at_most, decimal, short};

use super::caveats::some_nodes;
use super::change::{Change, Diff, DiffVerdict, FunctionChange, NodeChange};

/// The verdict, and then what else a reader should know before the tables.
pub(super) fn lines(diff: &Diff) -> Vec<String> {
    let mut lines = vec![headline(diff)];
    lines.extend(diff.reasons.iter().skip(1).map(|reason| format!("  and {reason}")));
    lines.extend(tail_line(diff));
    lines.extend(function_line(diff));
    if let Some([a, b]) = diff.packets_per_second {
        let mut line = format!("packet rate: {}/s in A and {}/s in B", short(a), short(b));
        if !diff.entry.is_empty() {
            line += &format!(", entering by {}", some_nodes(&diff.entry));
        }
        lines.push(line);
    }
    if let (Some(capacity), Some(load)) = (diff.capacity, diff.load) {
        let ([a, b], [load_a, load_b]) = (capacity.map(short), load.map(at_most));
        lines.push(format!("capacity: at least {a}/s in A and {b}/s in B, at a load of {load_a} and {load_b}"));
    }
    lines.iter().map(|line| printable(line)).collect()
}

fn headline(diff: &Diff) -> String {
    let reason = diff.reasons.first().map_or("", String::as_str);
    let total = match (diff.verdict, &diff.total) {
        (DiffVerdict::Different, _) | (_, None) => {
            return format!("different: the sides did not do the same work: {reason}");
        }
        (DiffVerdict::Unclear, _) => return format!("unclear: {reason}"),
        (_, Some(total)) => total,
    };
    let in_all = format!("in all, {} went {}", diff.cost, total.cost);
    if diff.verdict == DiffVerdict::Unchanged {
        let what = if changed_tail(diff).is_some() { "change in the mean cost" } else { "change" };
        return format!("unchanged: no {what} exceeds the noise; {in_all}");
    }
    let word = if diff.verdict == DiffVerdict::Slower { "slower" } else { "faster" };
    let is_cause = |node: &&NodeChange| {
        let is_large =
            total.cost.exceeds_noise != Some(true) || node.share_percent.is_some_and(|share| share.abs() >= 25.0);
        is_large
            && node.cost.exceeds_noise == Some(true)
            && (node.cost.difference() >= 0.0) == (diff.verdict == DiffVerdict::Slower)
    };
    if diff.nodes.len() > 1
        && let Some(node) = diff.nodes.iter().find(is_cause)
    {
        let why = moved(node).map(|moved| format!(", where {moved}")).unwrap_or_default();
        return format!("B is {word} in {}{why}; {in_all}", node.label);
    }
    format!("B is {word}: {in_all}")
}

/// The percentile that has risen most beyond its noise, or else the one that has fallen most.
fn changed_tail(diff: &Diff) -> Option<(&NodeChange, &str, &Change)> {
    let total = diff.total.as_ref()?;
    let rank = |change: &Change| (change.difference() > 0.0, change.difference().abs());
    let mut tails = diff.tails();
    tails.retain(|(node, _, change)| node.matters_to(total) && change.exceeds_noise == Some(true));
    tails.into_iter().max_by(|(.., a), (.., b)| rank(a).0.cmp(&rank(b).0).then(rank(a).1.total_cmp(&rank(b).1)))
}

fn tail_line(diff: &Diff) -> Option<String> {
    let (unit, (node, percentile, change)) = (diff.tail_cost.as_ref()?, changed_tail(diff)?);
    Some(format!("{percentile} of {} {}: its {unit} went {change}", node.label, direction(change)))
}

/// The line that names the function which has changed most, if the runs have profiles.
fn function_line(diff: &Diff) -> Option<String> {
    let unit = diff.function_cost.as_ref()?;
    let real = || diff.functions.iter().filter(|function| function.cost.exceeds_noise == Some(true));
    let Some(function) = real().find(|function| function.cost.difference() > 0.0).or_else(|| real().next()) else {
        return Some("no function has changed by more than its noise".to_owned());
    };
    let FunctionChange { node, name, cost, .. } = function;
    let verb = direction(cost);
    Some(format!("{name} in {node} {verb}: its {unit} went {cost}, with a noise of {}", decimal(cost.noise?)))
}

fn direction(change: &Change) -> &'static str {
    if change.difference() > 0.0 { "grew" } else { "shrank" }
}

/// What has come of the gate and the reasons for that, if there is a gate.
pub(super) fn gate(diff: &Diff) -> Option<(String, &[String])> {
    if diff.limits.is_empty() {
        return None;
    }
    let (outcome, reasons) = match (&diff.failures[..], &diff.undecided[..]) {
        ([], []) => ("passed", &diff.failures),
        ([], _) => ("is undecided", &diff.undecided),
        _ => ("failed", &diff.failures),
    };
    Some((printable(&format!("The gate {outcome}: {}", diff.limits.join(", "))), reasons))
}

/// The metric that best explains a node's change, and how it went.
pub(super) fn moved(node: &NodeChange) -> Option<String> {
    let metric = node.moved.as_ref()?;
    Some(format!("{metric} went {}", node.metrics.get(metric)?))
}
