//! The figures on a side's load: its cost per packet against the size of its bursts, and each thread's load over time.

use maud::{Markup, html};
use pmuscope_events::printable;
use pmuscope_snapshot::{at_most, short};

use super::chart::{self, Axis, COLOURS, Series, legend};
use super::scale::Scale;
use super::side::Side;

pub(super) fn section(side: &Side<'_>, scale: &Scale) -> Markup {
    let (nodes, threads) = (nodes(side, scale), threads(side));
    let names =
        |all: &[Series]| legend(all.iter().map(|series| (series.name.clone(), series.colour)).collect::<Vec<_>>());
    let whole = &side.run().whole;
    let [sizes, costs] = scale.size_axes();
    html! {
        @if let [_, (_, capacity), (_, load)] = Vec::from_iter(whole.metrics_of_whole(whole.packets(&side.entry)))[..] {
            h3 { "Load: " (at_most(load)) ", of a capacity of at least " (short(capacity)) " packets/s" }
        }
        @if !threads.is_empty() {
            (names(&threads))
            @if whole.loads.len() > COLOURS { p.facts { "These are the " (COLOURS) " of " (whole.loads.len()) " threads with the most load." } }
            div.charts { (chart::lines("load over time (%)", ("seconds", &Axis::up_to(scale.seconds)), &Axis::up_to(100.0), &threads, None)) }
        }
        @if let (Some(event), [_, ..]) = (&side.event, &nodes[..]) {
            h3 { "Cost by burst size" }
            (names(&nodes))
            div.charts { (chart::lines(&format!("{} per packet", printable(event)), ("packets in a burst", &sizes), &costs, &nodes, None)) }
        }
    }
}

fn nodes(side: &Side<'_>, scale: &Scale) -> Vec<Series> {
    let mut lines = Vec::new();
    for node in scale.drawn(side) {
        if let Some(points) = side.by_size.get(node) {
            lines.push(Series {
                name: side.run().whole.label(node),
                colour: scale.colour(node),
                points: points.clone(),
            });
        }
    }
    lines
}

/// The loads of a recording's threads, for as many as there are colours.
fn threads(side: &Side<'_>) -> Vec<Series> {
    let (run, mut lines) = (side.run(), Vec::new());
    let mut threads = Vec::from_iter(&run.whole.loads);
    threads.sort_by(|a, b| b.1.total_cmp(a.1));
    for (colour, (thread, _)) in threads.into_iter().take(COLOURS).enumerate() {
        let points =
            run.intervals.iter().filter_map(|interval| Some([interval.end, 100.0 * interval.loads.get(thread)?]));
        lines.push(Series { name: thread.to_string(), colour, points: points.collect() });
    }
    lines.retain(|line| run.intervals.len() > 1 && !line.points.is_empty());
    lines
}
