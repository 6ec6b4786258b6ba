//! The receive path's snapshots as tables, JSON or CSV.

use std::io;

use pmuscope_analysis::rows_by_cpu;
use pmuscope_events::printable;
use pmuscope_snapshot::{Column, Note, Profiling, ReceivePath, Row, Snapshot, Tally, aligned};
use pmuscope_xdp::{TRACING, is_program};

use crate::csv::CsvColumns;
use crate::print::{self, Format};
use crate::profile::{MAX_FUNCTIONS, function_table, sampling_title};

pub(super) struct Printer<'a> {
    format: &'a Format,
    /// The nodes whose functions are asked for.
    nodes: &'a [String],
    /// The CSV's columns, once its header has been printed.
    columns: Option<CsvColumns>,
    /// The notes of the last snapshot, which the next does not repeat. `None` before the first.
    last_notes: Option<Vec<Note>>,
}

impl<'a> Printer<'a> {
    pub(super) fn new(format: &'a Format, nodes: &'a [String]) -> Self {
        Self { format, nodes, columns: None, last_notes: None }
    }

    pub(super) fn print(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        let earlier = self.last_notes.replace(snapshot.notes.clone());
        let is_new = |note: &&Note| earlier.as_ref().is_none_or(|earlier| !earlier.contains(note));
        let notes = Vec::from_iter(snapshot.notes.iter().filter(is_new).map(Note::to_string));
        if self.format.json {
            return print::line(&snapshot.to_json());
        }
        if self.format.csv {
            let columns = self.columns.get_or_insert_with(|| CsvColumns::of(snapshot));
            let header = if earlier.is_none() { Some(columns.header()) } else { None };
            print::csv(header.into_iter().chain(columns.records(snapshot)))?;
            return print::remarks(notes);
        }
        let (Some(path), Some(profiling)) = (&snapshot.xdp, &snapshot.profiling) else { return Ok(()) };
        let mut paragraphs = vec![title(snapshot, path, profiling)];
        paragraphs.extend(node_tables(snapshot, profiling));
        if snapshot.elapsed().is_none() && snapshot.nodes().filter(|row| is_program(row.node())).count() > 1 {
            paragraphs.push(
                "A program's packets are all those of its interfaces, whether or not they get as far as it.".to_owned(),
            );
        }
        paragraphs.extend(verdict_table(path));
        paragraphs.extend(self.function_tables(snapshot, profiling));
        if !notes.is_empty() {
            paragraphs.push(notes.join("\n"));
        }
        print::line(&format!("{}{}", if earlier.is_some() { "\n" } else { "" }, paragraphs.join("\n\n")))
    }

    /// The functions of the nodes that are asked for. Without any, those are the programs, unless this is an interval.
    fn function_tables(&self, snapshot: &Snapshot, profiling: &Profiling) -> Vec<String> {
        let mut tables = Vec::new();
        for row in snapshot.nodes() {
            let is_wanted = match self.nodes {
                [] => is_program(row.node()) && snapshot.elapsed().is_none(),
                nodes => nodes.iter().any(|node| row.is_named(node)),
            };
            if is_wanted && let Some(profile) = row.counts.profile.as_ref().filter(|profile| profile.samples > 0) {
                let table = function_table(profile, &profiling.unit, MAX_FUNCTIONS);
                tables.push(format!("{}, {} samples\n{table}", printable(row.node()), profile.samples));
            }
        }
        for node in self.nodes.iter().filter(|node| !snapshot.nodes().any(|row| row.is_named(node))) {
            tables.push(format!("{:.64}: no such node has had a sample", printable(node)));
        }
        tables
    }
}

fn title(snapshot: &Snapshot, path: &ReceivePath, profiling: &Profiling) -> String {
    let mut lines = vec![sampling_title(snapshot, profiling, "CPU")];
    for packets in &path.interfaces {
        let count = packets.count.show(|count| count.to_string());
        lines.push(printable(&format!("{count} packets on {}, by {}", packets.interface, packets.counter)));
    }
    if let Some(elapsed) = path.elapsed {
        lines[0] = format!("at {elapsed:.3} s, {}", lines[0]);
    }
    lines.join("\n")
}

/// A table for all CPUs, and then one for each if several have had samples.
fn node_tables(snapshot: &Snapshot, profiling: &Profiling) -> Vec<String> {
    let by_cpu = rows_by_cpu(snapshot);
    let cpus = Vec::from_iter(by_cpu.chunk_by(|a, b| a.probe() == b.probe()));
    let name = |rows: &[Row]| rows.first().and_then(|row| row.subject.thread_name()).unwrap_or_default().to_owned();
    let total = snapshot.nodes().filter_map(|row| row.counts.event(&profiling.event)).map(|count| count as f64).sum();
    let table = |title: String, rows: &[Row], first: &[Column<'_>]| {
        let columns = [first, &Column::of_plan(snapshot), &[Column::Share(&profiling.event, total)]].concat();
        let mut lines = vec![Vec::from_iter(["node".to_owned()].into_iter().chain(columns.iter().map(Column::title)))];
        for row in rows {
            if row.node() == TRACING && row.counts.event(&profiling.event) == Some(0) {
                continue;
            }
            let cells = columns.iter().map(|column| column.cell(row, &row.counts).text);
            lines.push([printable(row.node())].into_iter().chain(cells).collect());
        }
        format!("{title}\n{}", aligned(&lines, 1))
    };
    let packets = [Column::Total(Tally::Packets)];
    if let [only] = cpus[..] {
        return vec![table(name(only), &snapshot.rows, &packets)];
    }
    let each = cpus.iter().map(|rows| table(format!("{}, as its part of the above", name(rows)), rows, &[]));
    [table(name(&snapshot.rows), &snapshot.rows, &packets)].into_iter().chain(each).collect()
}

fn verdict_table(path: &ReceivePath) -> Option<String> {
    let names = path.verdicts.first()?.counts.keys().iter().map(|key| key.name.to_string());
    let mut lines = vec![Vec::from_iter(["verdicts of".to_owned()].into_iter().chain(names))];
    for verdicts in &path.verdicts {
        let counts = verdicts.counts.values().iter().map(|count| count.show(|count| count.to_string()));
        lines.push([printable(&verdicts.program)].into_iter().chain(counts).collect());
    }
    Some(aligned(&lines, 1))
}
