//! A diff as a table, JSON or CSV.

use std::io;

use pmuscope_events::printable;
use pmuscope_snapshot::{ABSENT, aligned, decimal, json, percent, short};

use super::caveats::some_nodes;
use super::change::{Change, Diff, DiffVerdict, NodeChange};
use super::functions;
use super::noise::NoiseBasis;
use crate::csv::{number, text};
use crate::print::{self, Format, titled};

pub(super) fn print(diff: &Diff, format: &Format) -> io::Result<()> {
    if format.json {
        return print::line(&json(diff));
    }
    // One line of a `stat` is its own total.
    let total = if diff.nodes.len() > 1 { diff.total.as_ref() } else { None };
    let nodes = || diff.nodes.iter().chain(total);
    let notes = diff.notes.iter().map(|note| format!("note: {}", printable(note)));
    if format.csv {
        let record = |node: &NodeChange| {
            let Change { a, b, change_percent, exceeds_noise, .. } = node.cost;
            let numbers = [Some(a), Some(b), change_percent, node.share_percent, node.cost.noise_percent()];
            let numbers = numbers.map(|value| number(value.filter(|value| value.is_finite())));
            let names = [text(&node.label), text(&diff.cost)];
            [&names[..], &numbers, &[number(exceeds_noise), text(node.moved.as_deref().unwrap_or(""))]].concat()
        };
        let titles = "node,cost,a,b,change_percent,share_percent,noise_percent,exceeds_noise,moved";
        print::csv(titled(titles, nodes().map(record)))?;
        return print::remarks(summary(diff).into_iter().chain(notes));
    }
    if diff.total.is_none() {
        return print::line(&Vec::from_iter(summary(diff).into_iter().chain(notes)).join("\n"));
    }
    let line = |node: &NodeChange| {
        let Change { a, b, change_percent, exceeds_noise, .. } = node.cost;
        let or_absent = |text: Option<String>| text.unwrap_or_else(|| ABSENT.to_owned());
        vec![
            printable(&node.label),
            decimal(a),
            decimal(b),
            or_absent(change_percent.map(|by| format!("{by:+.1}%"))),
            or_absent(node.cost.noise_percent().map(|share| format!("{share:.1}%"))),
            or_absent(exceeds_noise.map(|is_real| if is_real { "yes" } else { "no" }.to_owned())),
            node.share_percent.map(|share| format!("{share:+.0}%")).unwrap_or_default(),
        ]
    };
    let moved = nodes().map(|node| moved(node).map(|text| format!("  {}", printable(&text))).unwrap_or_default());
    let moved = ["  what moved".to_owned()].into_iter().chain(moved);
    let table = aligned(&titled("node,A,B,change,noise,real,share", nodes().map(line)), 1);
    let table = table.lines().zip(moved).map(|(line, moved)| format!("{line}{moved}"));
    let noise = match diff.noise_from {
        NoiseBasis::Runs => format!("the spread of {} and {} runs", diff.runs[0], diff.runs[1]),
        NoiseBasis::Intervals => "the recordings' intervals, and how far the other nodes moved".to_owned(),
        NoiseBasis::OtherNodes => "how far the other nodes moved".to_owned(),
    };
    let mut lines = summary(diff);
    lines.extend([String::new(), printable(&format!("{}, with the noise from {noise}:", diff.cost))]);
    lines.extend(table.chain(functions::table(diff)).chain(notes));
    print::line(&lines.join("\n"))
}

fn summary(diff: &Diff) -> Vec<String> {
    let mut lines = vec![headline(diff)];
    lines.extend(diff.reasons.iter().skip(1).map(|reason| format!("  and {reason}")));
    lines.extend(functions::headline(diff));
    if let Some([a, b]) = diff.packets_per_second {
        let mut line = format!("packet rate: {}/s in A and {}/s in B", short(a), short(b));
        if !diff.entry.is_empty() {
            line += &format!(", entering by {}", some_nodes(&diff.entry));
        }
        lines.push(line);
    }
    if let (Some(capacity), Some(load)) = (diff.capacity, diff.load) {
        let ([a, b], [load_a, load_b]) = (capacity.map(short), load.map(percent));
        lines.push(format!("capacity: at least {a}/s in A and {b}/s in B, at a load of at most {load_a} and {load_b}"));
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
        return format!("unchanged: no change exceeds the noise; {in_all}");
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

fn moved(node: &NodeChange) -> Option<String> {
    let metric = node.moved.as_ref()?;
    Some(format!("{metric} went {}", node.metrics.get(metric)?))
}
