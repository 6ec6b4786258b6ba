//! From two sides' runs to what has changed in each node.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use pmuscope_events::Problem;
use pmuscope_record::{TOTAL, UNATTRIBUTED};

use super::caveats;
use super::change::{Change, Diff, Node};
use super::noise::{self, Basis, Spread};
use super::table::{PART, Table};
use crate::options::BadUsage;
use crate::stored::{Per, Run};

/// A likely change of so many percent keeps a verdict from being `unchanged`.
const WORTH_A_LOOK: f64 = 5.0;

struct Comparison<'a> {
    wholes: [Table; 2],
    /// What the noise is estimated from.
    samples: [Table; 2],
    basis: Basis,
    is_paired: bool,
    cost: &'a str,
}

pub(super) fn compare(sides: &[Vec<Run>; 2], by: Option<&str>, mut notes: Vec<String>) -> anyhow::Result<Diff> {
    let runs = || sides.iter().flatten();
    let per = sides[0][0].whole.per;
    if let Some(other) =
        runs().find(|run| run.whole.per != per || run.snapshot.stat.is_some() != sides[0][0].snapshot.stat.is_some())
    {
        let kind = |run: &Run| match run.snapshot.stat {
            Some(_) => format!("a `stat` per {}", run.whole.per.name()),
            None => "a session's nodes".to_owned(),
        };
        return Err(Problem::new(format!("{} cannot be compared with {}", kind(&sides[0][0]), kind(other))).into());
    }
    let event = cost_event(sides, by)?;
    let (cost, unlike) = (per.metric(&event), caveats::unlike_metrics(sides, &mut notes));

    let is_busy = runs().all(|run| run.whole.is_busy());
    notes.extend((!is_busy).then(|| format!("{UNATTRIBUTED} is left out, as much of it follows empty polls")));
    let mut names: IndexSet<Arc<str>> = runs().flat_map(|run| run.whole.lines.keys().cloned()).collect();
    let lacks_cost = |name: &Arc<str>| {
        sides.iter().any(|runs| {
            runs.iter().all(|run| run.whole.lines.get(name).is_some_and(|line| !line.events.contains_key(&event)))
        })
    };
    let left_out = Vec::from_iter(names.iter().filter(|name| lacks_cost(name)).cloned());
    names.retain(|name| !lacks_cost(name) && (is_busy || &**name != UNATTRIBUTED));
    let basis = match () {
        () if sides.iter().any(|runs| runs.len() > 1) => Basis::Runs,
        () if per != Per::Run && runs().any(|run| run.intervals.len() > 1) => Basis::Intervals,
        () => Basis::OtherNodes,
    };
    let table = |runs: &Vec<Run>, by_interval: bool| {
        let samples = runs.iter().flat_map(|run| match &run.intervals[..] {
            [_, _, ..] if by_interval => &run.intervals,
            _ => std::slice::from_ref(&run.whole),
        });
        Table::of(samples, &names, &event, per)
    };
    let [wholes, samples] =
        [false, basis == Basis::Intervals].map(|by_interval| sides.each_ref().map(|runs| table(runs, by_interval)));
    let comparison =
        Comparison { wholes, samples, basis, is_paired: basis == Basis::Runs && took_turns(sides), cost: &cost };

    let node = |name: Option<&Arc<str>>| {
        let mut metrics = comparison.changes(name, names.len() + 1);
        metrics.retain(|name, _| !unlike.contains(name));
        let cost = metrics.shift_remove(PART)?;
        Some(Node { node: name.cloned().unwrap_or(TOTAL.into()), cost, share_percent: None, moved: None, metrics })
    };
    let mut total = node(None).ok_or_else(|| Problem::new("the two sides have no node to compare"))?;
    let mut nodes: Vec<Node> = names.iter().filter_map(|name| node(Some(name))).collect();
    if basis != Basis::Runs {
        comparison.hold_against_the_others(&mut nodes, &mut total);
    }
    let all: f64 = nodes.iter().map(|node| node.cost.difference().abs()).sum();
    for node in &mut nodes {
        node.share_percent = Some(100.0 * node.cost.difference() / all).filter(|share| share.is_finite());
        node.moved = node.what_moved(&cost, &sides[0][0]);
    }
    nodes.sort_by(|a, b| b.cost.difference().abs().total_cmp(&a.cost.difference().abs()));

    let mut diff = Diff {
        verdict: verdict(&total, &nodes),
        cost,
        runs: sides.each_ref().map(Vec::len),
        noise_from: basis,
        total,
        nodes,
        notes,
        failures: Vec::new(),
        left_out,
    };
    caveats::add(sides, &mut diff);
    Ok(diff)
}

fn cost_event(sides: &[Vec<Run>; 2], by: Option<&str>) -> anyhow::Result<Arc<str>> {
    let mut shared = sides[0][0].whole.events();
    for events in sides.iter().flatten().map(|run| run.whole.events()) {
        shared.retain(|event| events.contains(event));
    }
    let Some(by) = by else {
        let [a, b] = sides.each_ref().map(|runs| runs[0].whole.events().join(", "));
        let none = || Problem::new(format!("the runs have no event in common: A has [{a}], and B [{b}]"));
        return Ok(shared.into_iter().next().ok_or_else(|| none().fix("count both with the same bundle"))?);
    };
    let unknown =
        || Problem::new(format!("not every run has `{by:.64}`")).fix(format!("use one of {}", shared.join(", ")));
    Ok(shared.iter().find(|event| ***event == *by).cloned().ok_or_else(|| BadUsage(unknown()))?)
}

/// Whether each run of A has one of B next to it in time. Each side is in order.
fn took_turns([a, b]: &[Vec<Run>; 2]) -> bool {
    let pairs: Option<Vec<(f64, f64)>> = a.iter().zip(b).map(|(a, b)| a.snapshot.time.zip(b.snapshot.time)).collect();
    let is_before = |pairs: &[(f64, f64)]| pairs[0].0.max(pairs[0].1) < pairs[1].0.min(pairs[1].1);
    // With fewer, pairing costs more degrees of freedom than it gains.
    a.len() == b.len() && a.len() >= 5 && pairs.is_some_and(|pairs| pairs.windows(2).all(is_before))
}

/// The total's if that has really changed, and otherwise that of the nodes which have.
fn verdict(total: &Node, nodes: &[Node]) -> &'static str {
    let is_real = |node: &&Node| node.cost.exceeds_noise == Some(true);
    let nodes = || nodes.iter().filter(|node| node.matters_to(total));
    let real = Some(total).filter(is_real).map(|total| total.cost.difference());
    let is_open =
        |node: &Node| node.cost.is_likely() && node.cost.change_percent.is_none_or(|by| by.abs() > WORTH_A_LOOK);
    match real.or_else(|| nodes().filter(is_real).map(|node| node.cost.difference()).reduce(|a, b| a + b)) {
        Some(0.0..) => "slower",
        Some(_) => "faster",
        None if total.cost.exceeds_noise.is_none() || nodes().chain([total]).any(is_open) => "unclear",
        None => "unchanged",
    }
}

impl Comparison<'_> {
    /// Of each metric that both sides have for a node.
    fn changes(&self, node: Option<&Arc<str>>, comparisons: usize) -> IndexMap<Arc<str>, Change> {
        let change = |metric: &Arc<str>| {
            let [a, b] = self.wholes.each_ref().map(|table| noise::mean(table.values(node, metric)));
            let (a, b) = a.zip(b)?;
            let spread = Spread::of(self.samples.each_ref().map(|table| table.values(node, metric)), self.is_paired);
            let is_steady = self.is_steady(metric);
            let least =
                a.abs() * if self.basis == Basis::Runs || is_steady { noise::LEAST } else { noise::LEAST_OF_ONE_RUN };
            let noise = spread.map(|spread| spread.noise(comparisons).max(least)).or(is_steady.then_some(least));
            let margin = spread.map_or(0.0, |spread| noise::LIKELY * spread.error);
            Some((Arc::clone(metric), Change::new(a, b, margin).with_noise(noise)))
        };
        self.wholes[0].metrics(node).filter_map(change).collect()
    }

    /// Whether one run says as much of a metric as many do.
    fn is_steady(&self, metric: &str) -> bool {
        let metric = if metric == PART { self.cost } else { metric };
        ["instructions_per_", "inst_retired_per_"].iter().any(|start| metric.starts_with(start))
    }

    /// One run does not show what differs between runs. A machine's moods move all nodes, and a regression few.
    fn hold_against_the_others(&self, nodes: &mut [Node], total: &mut Node) {
        let is_witness = |node: &Node| node.matters_to(total) && !node.metrics.is_empty();
        let mut moves: IndexMap<Arc<str>, Vec<(f64, usize)>> = IndexMap::new();
        for (at, node) in nodes.iter().enumerate().filter(|(_, node)| is_witness(node)) {
            for (metric, change) in node.metrics.iter().chain([(&PART.into(), &node.cost)]) {
                moves
                    .entry(Arc::clone(metric))
                    .or_default()
                    .extend(change.change_percent.map(|by| (by.abs() / 100.0, at)));
            }
        }
        moves.values_mut().for_each(|moves| moves.sort_by(|a, b| b.0.total_cmp(&a.0)));
        for (at, node) in nodes.iter_mut().enumerate() {
            let whole = Arc::from(PART);
            let changes = node.metrics.iter_mut().chain([(&whole, &mut node.cost)]);
            for (metric, change) in changes.filter(|(metric, _)| !self.is_steady(metric)) {
                let all = moves.get(metric).map_or(&[][..], Vec::as_slice);
                let farthest = all.iter().find(|(_, other)| *other != at).map(|(by, _)| *by);
                let noise = farthest.map(|by| (noise::STANDS_OUT * by).max(noise::LEAST_OF_ONE_RUN) * change.a.abs());
                let median = farthest.map_or(0.0, |_| all[all.len() / 2].0);
                change.margin = change.margin.max(noise::LIKELY_AMONG_NODES * median * change.a.abs());
                *change = change.with_noise(change.noise.into_iter().chain(noise).reduce(f64::max));
            }
        }
        // Nothing can speak for the total, unless it has hardly moved.
        let (whole, has_witnesses) = (Arc::from(PART), nodes.len() > 1);
        for (metric, change) in total.metrics.iter_mut().chain([(&whole, &mut total.cost)]) {
            let least = change.with_noise(change.noise.or(Some(noise::LEAST_OF_ONE_RUN * change.a.abs())));
            match least.exceeds_noise {
                _ if self.is_steady(metric) => {}
                Some(true) if has_witnesses || change.noise.is_none() => *change = change.with_noise(None),
                _ => *change = least,
            }
        }
    }
}
