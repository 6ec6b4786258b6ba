//! An application's capacity as tables, JSON or CSV.

use std::io;

use itertools::Itertools;
use pmuscope_events::printable;
use pmuscope_snapshot::{ABSENT, Snapshot, aligned, at_most, decimal, json, node_label, percent, short};
use serde::Serialize;

use super::limit::{AppLimit, NodeCost, Queue, ThreadLimit};
use crate::csv::{number, text};
use crate::print::{self, Format, titled};

const ONLY_THE_CORES: &str =
    "This is the cores' limit, with the same mix of traffic. `pmuscope pcie` gives the link's.";

/// The snapshot of the time that was judged, so that `diff` and `report` read it too.
#[derive(Serialize)]
struct WithLimit<'a> {
    #[serde(flatten)]
    snapshot: &'a Snapshot,
    capacity: &'a AppLimit,
}

pub(super) fn print(snapshot: &Snapshot, limit: &AppLimit, format: &Format) -> io::Result<()> {
    if format.json {
        return print::line(&json(&WithLimit { snapshot, capacity: limit }));
    }
    // The other notes are on events, of which a capacity needs none.
    let notes = snapshot.notes.iter().filter(|note| note.absent.is_empty()).map(ToString::to_string);
    if format.csv {
        let record = |ThreadLimit { thread, rate, burst, capacity, load }: &ThreadLimit| {
            let numbers = [*rate, *burst, capacity.packets_per_second, *load].map(number);
            [&[text(thread)], &numbers[..], &[number(capacity.burst), text(&capacity.origin())]].concat()
        };
        let titles = "thread,packets_per_second,burst,capacity,load,capacity_burst,from";
        print::csv(titled(titles, limit.threads.iter().map(record)))?;
        return print::remarks(notes);
    }
    let shared_cpus = limit.threads.iter().filter_map(shared_cpu);
    let mut paragraphs = vec![[headline(snapshot, limit)].into_iter().chain(shared_cpus).join("\n")];
    if !limit.threads.is_empty() {
        paragraphs.push(threads(&limit.threads));
    }
    paragraphs.extend(queues(limit));
    if let (Some(cost), [_, ..]) = (&limit.cost, &limit.nodes[..]) {
        paragraphs.push(nodes(cost, &limit.nodes));
    }
    paragraphs.push([ONLY_THE_CORES.to_owned()].into_iter().chain(notes).join("\n"));
    print::line(&paragraphs.join("\n\n"))
}

fn headline(snapshot: &Snapshot, limit: &AppLimit) -> String {
    let now = format!("{}: {} packets/s over {:.2} s", snapshot.app, short(limit.rate), snapshot.seconds);
    let (Some(most), Some(load), Some(thread)) = (limit.packets_per_second, limit.load, &limit.thread) else {
        let unknown = snapshot.stages_without_capacity().filter_map(|row| row.subject.thread_name()).join(", ");
        let why = if limit.threads.is_empty() {
            ", as no thread is counting".to_owned()
        } else if !unknown.is_empty() {
            format!(", as {unknown} may give out first")
        } else {
            String::new()
        };
        return printable(&format!("{now}. Its capacity is absent{why}."));
    };
    let first = if limit.threads.len() > 1 { format!(", where {thread} gives out first") } else { String::new() };
    let mut text = if most < 0.95 * limit.rate {
        format!("{now}. It is shown to take only {}{first}, and may be dropping the rest.", short(most))
    } else {
        format!("{now}. It can take at least {}{first}, so its load is {}.", short(most), at_most(load))
    };
    let is_unknown = |thread: &ThreadLimit| thread.load.is_none() && thread.rate != Some(0.0);
    if snapshot.missing_threads > 0 || limit.threads.iter().any(is_unknown) {
        text += " That leaves out threads whose capacity is not known.";
    }
    printable(&text)
}

/// What a thread can take for as long as other tasks go on taking a part of its CPU.
fn shared_cpu(thread: &ThreadLimit) -> Option<String> {
    let (share, rate) = (thread.capacity.cpu_share?, thread.rate?);
    let most = (share * thread.capacity.packets_per_second?).max(rate);
    Some(printable(&format!(
        "That needs a whole CPU, and other tasks leave {} only {} of one. While they do, it can take at least {}, so its \
         load is {}. `pmuscope doctor` names those tasks.",
        thread.thread,
        percent(share),
        short(most),
        at_most(rate / most)
    )))
}

fn or_absent(value: Option<f64>, format: impl Fn(f64) -> String) -> String {
    value.map_or(ABSENT.to_owned(), format)
}

fn threads(threads: &[ThreadLimit]) -> String {
    let line = |thread: &ThreadLimit| {
        vec![
            printable(&thread.thread),
            or_absent(thread.load, percent),
            or_absent(thread.rate, short),
            or_absent(thread.capacity.packets_per_second, short),
            or_absent(thread.burst, |size| format!("{size:.1}")),
        ]
    };
    let table = aligned(&titled("thread,load,pkt/s,capacity,pkt/burst", threads.iter().map(line)), 1);
    let origins = ["from".to_owned()].into_iter().chain(threads.iter().map(|thread| thread.capacity.origin()));
    table.lines().zip(origins).map(|(line, origin)| format!("{line}  {origin}")).join("\n")
}

fn queues(limit: &AppLimit) -> Option<String> {
    let all: f64 = limit.queues.iter().map(|queue| queue.rate).sum();
    let line = |Queue { thread, node, rate }: &Queue| {
        vec![printable(&node_label(node)), printable(thread), short(*rate), percent(rate / all)]
    };
    let table = aligned(&titled("queue,thread,pkt/s,share", limit.queues.iter().map(line)), 2);
    Some(format!(
        "The queues are {}: the busiest has {:.2} times the mean.\n{table}",
        evenness(limit.imbalance?),
        limit.imbalance?
    ))
}

fn evenness(imbalance: f64) -> &'static str {
    if imbalance < 1.1 { "evenly loaded" } else { "unevenly loaded" }
}

fn nodes(cost: &str, nodes: &[NodeCost]) -> String {
    let line = |node: &NodeCost| {
        let costs = [node.per_burst, node.per_packet, node.now, node.in_largest].map(|cost| or_absent(cost, decimal));
        [&[printable(&node_label(&node.node))], &costs[..], &[or_absent(node.largest, |size| format!("{size:.0}"))]]
            .concat()
    };
    let table =
        aligned(&titled("node,per burst,per packet,/pkt now,/pkt batched,in bursts of", nodes.iter().map(line)), 1);
    let mut text = format!("Each node's cost in {}, and what batching saves:\n{table}", printable(cost));
    if nodes.iter().any(|node| node.per_burst.is_none()) {
        text += "\nIt takes studied bursts of two sizes to tell the cost of a burst from that of its packets.";
    }
    text
}
