//! A diff as a table, JSON or CSV.

use std::io::{self, Write};

use pmuscope_events::printable;
use pmuscope_record::{ABSENT, aligned, decimal, json};

use super::change::{Change, Diff, Node};
use super::noise::Basis;
use crate::print::{self, Format, cell, number};

pub(super) fn print(diff: &Diff, format: &Format) -> io::Result<()> {
    if format.json {
        return print::line(&json(diff));
    }
    // One line of a `stat` is its own total.
    let nodes = || diff.nodes.iter().chain((diff.nodes.len() > 1).then_some(&diff.total));
    let header = |titles: &str| Vec::from_iter(titles.split(' ').map(String::from));
    let notes = diff.notes.iter().map(|note| format!("note: {}", printable(note)));
    if format.csv {
        let record = |node: &Node| {
            let Change { a, b, change_percent, exceeds_noise, .. } = node.cost;
            let numbers = [Some(a), Some(b), change_percent, node.share_percent, node.cost.noise_percent()].map(number);
            let names = [cell(&node.node), cell(&diff.cost)];
            [&names[..], &numbers, &[number(exceeds_noise), cell(node.moved.as_deref().unwrap_or(""))]].concat()
        };
        let titles = header("node cost a b change_percent share_percent noise_percent exceeds_noise moved");
        print::csv([titles].into_iter().chain(nodes().map(record)))?;
        return notes.into_iter().try_for_each(|note| writeln!(io::stderr(), "{note}"));
    }
    let line = |node: &Node| {
        let Change { a, b, change_percent, exceeds_noise, .. } = node.cost;
        let or_absent = |text: Option<String>| text.unwrap_or_else(|| ABSENT.to_owned());
        vec![
            printable(&node.node),
            decimal(a),
            decimal(b),
            or_absent(change_percent.map(|by| format!("{by:+.1}%"))),
            or_absent(node.cost.noise_percent().map(|share| format!("{share:.1}%"))),
            or_absent(exceeds_noise.map(|is_real| if is_real { "yes" } else { "no" }.to_owned())),
            node.share_percent.map(|share| format!("{share:+.0}%")).unwrap_or_default(),
        ]
    };
    let lines: Vec<Vec<String>> =
        [header("node A B change noise real share")].into_iter().chain(nodes().map(line)).collect();
    let moved = nodes().map(|node| moved(node).map(|text| format!("  {}", printable(&text))).unwrap_or_default());
    let table = aligned(&lines, 1);
    let table = table
        .lines()
        .zip(["  what moved".to_owned()].into_iter().chain(moved))
        .map(|(line, moved)| format!("{line}{moved}"));
    let noise = match diff.noise_from {
        Basis::Runs => format!("the spread of {} and {} runs", diff.runs[0], diff.runs[1]),
        Basis::Intervals => "the recordings' intervals, and how far the other nodes moved".to_owned(),
        Basis::OtherNodes => "how far the other nodes moved".to_owned(),
    };
    let head =
        [printable(&headline(diff)), String::new(), printable(&format!("{}, with the noise from {noise}:", diff.cost))];
    print::line(&head.into_iter().chain(table).chain(notes).collect::<Vec<_>>().join("\n"))
}

fn headline(diff: &Diff) -> String {
    let total = format!("in all, {} went {}", diff.cost, change(&diff.total.cost));
    let is_cause = |node: &&Node| {
        let is_large =
            diff.total.cost.exceeds_noise != Some(true) || node.share_percent.is_some_and(|share| share.abs() >= 25.0);
        is_large
            && node.cost.exceeds_noise == Some(true)
            && (node.cost.difference() >= 0.0) == (diff.verdict == "slower")
    };
    match (diff.verdict, diff.nodes.iter().find(is_cause).filter(|_| diff.nodes.len() > 1)) {
        ("unchanged", _) => format!("no change exceeds the noise: {total}"),
        ("unclear", _) => {
            format!("unclear: these runs cannot tell the changes from noise, and more would; {total}")
        }
        (verdict, Some(node)) => {
            let why = moved(node).map(|moved| format!(", where {moved}")).unwrap_or_default();
            format!("B is {verdict} in {}{why}; {total}", node.node)
        }
        (verdict, None) => format!("B is {verdict}: {total}"),
    }
}

fn moved(node: &Node) -> Option<String> {
    let metric = node.moved.as_ref()?;
    Some(format!("{metric} went {}", change(node.metrics.get(metric)?)))
}

pub(super) fn change(change: &Change) -> String {
    let by = change.change_percent.map(|by| format!(" ({by:+.1}%)")).unwrap_or_default();
    format!("from {} to {}{by}", decimal(change.a), decimal(change.b))
}
