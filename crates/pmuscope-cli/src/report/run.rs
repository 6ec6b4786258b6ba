//! The figures of a snapshot or a recording.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};
use pmuscope_events::printable;
use pmuscope_record::{ABSENT, Histogram, NodeRow, Snapshot, decimal, percent, short};

use super::chart::{self, Axis, COLOURS, Series, label, legend, length};
use super::list;
use crate::stored::{Line, Run, Sample};

/// The table has the rest.
const MAX_BARS: usize = 40;
const MAX_CHARTS: usize = 24;

type ByNode = IndexMap<Arc<str>, f64>;

/// The longest bar for each event, so that the files of one page can be compared by eye.
pub(super) struct Scale(HashMap<Arc<str>, f64>);

impl Scale {
    pub(super) fn of<'a>(runs: impl Iterator<Item = &'a Run>) -> Self {
        let mut longest: HashMap<Arc<str>, f64> = HashMap::new();
        for (event, costs) in runs.filter_map(|run| costs(&run.whole)) {
            let own = longest.entry(event).or_default();
            *own = costs.values().copied().fold(*own, f64::max);
        }
        Self(longest)
    }
}

pub(super) fn section(file: &str, run: &Run, scale: &Scale) -> Markup {
    let Run { snapshot, whole, intervals } = run;
    let costs = costs(whole);
    // The costliest first.
    let mut nodes: Vec<&Arc<str>> = whole.lines.keys().collect();
    let cost = |name: &Arc<str>| costs.as_ref().and_then(|(_, costs)| costs.get(name)).copied().unwrap_or(0.0);
    nodes.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
    let what = snapshot.stat.as_ref().map_or(&snapshot.app, |stat| &stat.target);
    let facts = [
        snapshot.bundle.as_ref().map(|bundle| format!("bundle {bundle}")),
        Some(format!("{:.1} s", whole.end)),
        Some(snapshot.threads.len()).filter(|threads| *threads > 1).map(|threads| format!("{threads} threads, summed")),
        Some(snapshot.epoch).filter(|epoch| *epoch > 1).map(|epoch| format!("epoch {epoch}")),
        Some(snapshot.host.name.clone()),
        Some(snapshot.host.cpu.clone()),
    ];
    let facts = Vec::from_iter(facts.into_iter().flatten().filter(|fact| !fact.is_empty())).join(" · ");
    html! {
        section {
            h2 { (printable(what)) " " small { (file) } }
            p.facts { (printable(&facts)) }
            @match &costs {
                Some((event, costs)) if costs.len() > 1 || snapshot.stat.is_none() => (bars(whole, event, costs, &nodes, scale)),
                None if snapshot.stat.is_none() => p { "No packets were counted." },
                _ => {}
            }
            (top_down(snapshot, whole, &nodes))
            @if intervals.len() > 1 { (over_time(whole, intervals, &nodes)) }
            (tail(&snapshot.summed_nodes(), &nodes))
            (table(whole))
            (list("Advice", &snapshot.advice()))
            (list("Notes", &Vec::from_iter(snapshot.notes.iter().map(|note| note.to_string().replacen("note: ", "", 1)))))
        }
    }
}

/// The event that measures cost, and each node's part of the whole's cost per packet.
fn costs(whole: &Sample) -> Option<(Arc<str>, ByNode)> {
    let (event, count) = (whole.events().into_iter().next().filter(|_| !whole.is_empty())?, whole.count());
    let lines = whole.lines.iter().filter(|(name, _)| whole.is_busy() || &***name != pmuscope_record::UNATTRIBUTED);
    let costs = lines.filter_map(|(name, line)| Some((Arc::clone(name), line.events.get(&event)? / count))).collect();
    Some((event, costs))
}

fn marked(line: &Line, value: f64) -> String {
    format!("{}{}", if line.is_estimate { "~" } else { "" }, decimal(value))
}

fn bars(whole: &Sample, event: &Arc<str>, costs: &ByNode, nodes: &[&Arc<str>], scale: &Scale) -> Markup {
    let (total, shown): (f64, IndexSet<&Arc<str>>) =
        (costs.values().sum(), nodes.iter().copied().take(MAX_BARS).collect());
    html! {
        h3 { "Cost per " (whole.per.name()) ": " (decimal(total)) " " (printable(event)) }
        div.bars.cost {
            // In the pipeline's order.
            @for (name, cost) in costs.iter().filter(|(name, _)| shown.contains(name)) {
                span.name { (printable(name)) }
                span.track { span.c0 style={ "width:" (length(cost / scale.0[event])) } {} }
                span.value { (marked(&whole.lines[name], *cost)) " " small { @if total > 0.0 { (percent(cost / total)) } } }
            }
        }
        @if costs.len() > MAX_BARS { p.facts { "These are the " (MAX_BARS) " costliest of " (costs.len()) " nodes." } }
    }
}

fn top_down(snapshot: &Snapshot, whole: &Sample, nodes: &[&Arc<str>]) -> Markup {
    let is_known = |name: &&Arc<str>| whole.lines.values().any(|line| line.metrics.contains_key(*name));
    let shares: Vec<&Arc<str>> =
        snapshot.hints.iter().filter(|(_, hint)| hint.bottleneck).map(|(name, _)| name).filter(is_known).collect();
    let parts = |share: &str, line: &Line| {
        let parts = snapshot.hints.iter().filter(|(_, hint)| hint.part_of.as_deref() == Some(share));
        String::from_iter(parts.filter_map(|(name, _)| Some(format!(", {name} {:.1}%", line.metrics.get(name)?))))
    };
    html! {
        @if !shares.is_empty() {
            h3 { "Top-down" }
            (legend(shares.iter().enumerate().map(|(colour, name)| (&***name, colour % COLOURS))))
            div.bars.stacked {
                @for (name, line) in whole.lines.iter().filter(|(name, _)| nodes.iter().take(MAX_BARS).any(|node| node == name)) {
                    span.name { (printable(name)) }
                    span.track {
                        @for (colour, share) in shares.iter().enumerate() {
                            @if let Some(value) = line.metrics.get(*share) {
                                span class={ "c" (colour % COLOURS) } style={ "width:" (length(value / 100.0)) }
                                    title=(printable(&format!("{share} {value:.1}%{}", parts(share, line)))) {
                                    @if *value >= 7.0 { (format!("{value:.0}%")) }
                                }
                            }
                        }
                    }
                    span.value { small { @if shares.iter().any(|share| !line.metrics.contains_key(*share)) { "some absent" } @else if line.is_estimate { "estimated" } } }
                }
            }
        }
    }
}

fn over_time(whole: &Sample, intervals: &[Sample], nodes: &[&Arc<str>]) -> Markup {
    let nodes: Vec<&Arc<str>> = nodes.iter().copied().filter(|name| whole.lines[*name].count > 0.0).collect();
    let mut charts: IndexMap<Arc<str>, IndexMap<usize, Vec<[f64; 2]>>> = IndexMap::new();
    for (interval, (colour, name)) in
        intervals.iter().flat_map(|own| std::iter::repeat(own).zip(nodes.iter().enumerate().take(COLOURS)))
    {
        for (metric, value) in interval.lines.get(*name).map(|line| line.values(interval.per)).unwrap_or_default() {
            charts.entry(metric).or_default().entry(colour).or_default().push([interval.end, value]);
        }
    }
    let time = Axis::up_to(intervals.iter().map(|interval| interval.end).fold(0.0, f64::max));
    let series = |(colour, points): (usize, Vec<[f64; 2]>)| Series { name: nodes[colour].to_string(), colour, points };
    html! {
        h3 { "Over time" }
        (legend(nodes.iter().take(COLOURS).enumerate().map(|(colour, name)| (&***name, colour))))
        @if nodes.len() > COLOURS { p.facts { "These are the " (COLOURS) " costliest of " (nodes.len()) " nodes." } }
        @if charts.len() > MAX_CHARTS { p.facts { "These are the first " (MAX_CHARTS) " of " (charts.len()) " metrics." } }
        div.charts {
            @for (metric, lines) in charts.into_iter().take(MAX_CHARTS) {
                (chart::lines(&metric, ("seconds", &time), &Vec::from_iter(lines.into_iter().map(series)), None))
            }
        }
    }
}

/// Each node's calls on a logarithmic axis: stronger where there are more, with the median, p99 and the maximum.
fn tail(rows: &[NodeRow], nodes: &[&Arc<str>]) -> Markup {
    let is_shown = |row: &&NodeRow| nodes.iter().take(MAX_BARS).any(|node| **node == row.node);
    let rows: Vec<(&str, &Histogram)> =
        rows.iter().filter(is_shown).filter_map(|row| Some((&*row.node, row.histogram.as_deref()?))).collect();
    let axis = Axis::log(
        10.0,
        rows.iter().flat_map(|(_, own)| {
            [own.buckets.first().map_or(own.p50, |first| first.0), own.max].map(|cost| cost as f64)
        }),
    );
    let at = |cost: u64| axis.share(cost as f64);
    html! {
        @if let Some((_, first)) = rows.first() {
            h3 { "The tail: " (printable(&first.event)) " per call" }
            p.legend { span { i.calls {} "calls, stronger where there are more" } span { i.c0 {} "p50" } span { i.c1 {} "p99" } span { i.c2 {} "max" } }
            div.bars.tail {
                @for (name, own) in &rows {
                    span.name { (printable(name)) }
                    span.track {
                        @for (least, calls) in &own.buckets {
                            @let weight = 0.15 + 0.85 * (*calls as f64).ln_1p() / (own.calls.max(*calls).max(1) as f64).ln_1p();
                            span.calls style={ "left:" (length(at(*least))) ";width:" (length(at(least.saturating_add(least / 8 + 1)) - at(*least))) ";opacity:" (length(weight)) } {}
                        }
                        @for (cost, colour) in [(own.p50, 0), (own.p99, 1), (own.max, 2)] { b class={ "c" (colour) } style={ "left:" (length(at(cost))) } {} }
                    }
                    span.value { small { ([own.p50, own.p99, own.max].map(|cost| short(cost as f64)).join(" · ")) } }
                }
                span {}
                span.axis { @for tick in &axis.ticks { small style={ "left:" (length(axis.share(*tick))) } { (label(*tick)) } } }
            }
        }
    }
}

fn table(whole: &Sample) -> Markup {
    let rows: Vec<_> = whole.lines.iter().map(|(name, line)| (name, line, line.values(whole.per))).collect();
    let columns: IndexSet<&Arc<str>> = rows.iter().flat_map(|(.., values)| values.keys()).collect();
    html! {
        @if !columns.is_empty() {
            details open[rows.len() == 1] {
                summary { "All values" }
                div.scroll { table {
                    tr { th {} @for column in &columns { th { (printable(column)) } } }
                    @for (name, line, values) in &rows {
                        tr { th { (printable(name)) } @for column in &columns { td { (values.get(*column).map_or(ABSENT.to_owned(), |value| marked(line, *value))) } } }
                    }
                } }
            }
        }
    }
}
