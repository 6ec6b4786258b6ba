//! A snapshot as text: a table per thread, and then the notes.

use std::fmt::{self, Display, Formatter};

use pmuscope_events::{TICKS, printable};
use unicode_width::UnicodeWidthStr;

use crate::columns::{ABSENT, Columns, percent};
use crate::process::Usage;
use crate::row::{NodeRow, ThreadRow};
use crate::snapshot::{Budget, Note, Snapshot, State, Thread};
use crate::stat_table;
use crate::value::{Value, Values};

/// A wider table goes on in another below it.
const MAX_WIDTH: usize = 140;

impl Display for Snapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.stat {
            Some(stat) => stat_table::write(self, stat, f),
            None => self.write_threads(f),
        }?;
        let mut events = self.nodes().flat_map(|row| row.events.values());
        let legend = events.any(|value| matches!(value, Value::Estimated { .. }));
        let legend =
            legend.then(|| "~ marks an estimate, scaled up from the share of calls under `measured`".to_owned());
        let lines: Vec<String> =
            legend.into_iter().chain(self.notes.iter().map(Note::to_string)).chain(self.advice()).collect();
        if lines.is_empty() { Ok(()) } else { write!(f, "\n\n{}", lines.join("\n")) }
    }
}

impl Snapshot {
    fn write_threads(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (app, what) = (printable(&self.app), printable(self.bundle.as_deref().unwrap_or("events")));
        match self.state {
            Some(State::Crashed) => write!(f, "{app} (crashed): {what}, started {:.2} s ago", self.seconds),
            Some(State::Frozen) => write!(f, "{app} (frozen): {what} for {:.2} s", self.seconds),
            _ => write!(f, "{app}: {what} for {:.2} s", self.seconds),
        }?;
        let (nodes, columns): (Vec<&NodeRow>, _) = (self.nodes().collect(), Columns::of(self));
        let mut by_thread =
            nodes.chunk_by(|a, b| (&a.thread, a.tid, a.probe) == (&b.thread, b.tid, b.probe)).peekable();
        let mut own_rows = self.thread_rows().peekable();
        for thread in &self.threads {
            let rows = by_thread.next_if(|rows| (&rows[0].thread, rows[0].probe) == (&thread.thread, thread.probe));
            let own_row = own_rows.next_if(|row| row.probe == thread.probe);
            if rows.is_some() || own_row.is_some() {
                write!(f, "\n\n{thread}")?;
            }
            rows.iter().try_for_each(|rows| write!(f, "\n{}", wrapped(&table(self, rows, own_row, &columns))))?;
            own_row.iter().try_for_each(|row| write!(f, "\n{row}"))?;
        }
        Ok(())
    }
}

impl Display for Thread {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} (tid {}, {}", printable(&self.thread), self.tid, printable(&self.read))?;
        if !self.groups.is_empty() {
            write!(f, ", {} groups in turn", self.groups.len())?;
        }
        if self.sample > 1 {
            write!(f, ", one burst in {}", self.sample)?;
        }
        if let Some(Budget { percent, overhead_percent: Some(overhead), unsampled_percent: Some(floor) }) = self.budget
        {
            write!(f, ", adds ~{overhead:.2}% against a budget of {percent}%, {floor:.2}% in unsampled laps")?;
        }
        f.write_str(")")?;
        let costs = self.cost_per_call.iter().filter(|(_, cost)| **cost > 0.0);
        let costs: Vec<String> = costs.map(|(event, cost)| format!("{cost:.1} {}", printable(event))).collect();
        match costs.len() {
            0 => Ok(()),
            1..=4 => write!(f, ": subtracted {} per lap", costs.join(", ")),
            count => write!(f, ": subtracted {} and {} more per lap", costs[..3].join(", "), count - 3),
        }
    }
}

impl Display for ThreadRow {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let count = |key| self.events.get(key).map_or_else(|| ABSENT.to_owned(), |value| value.show(|n| n.to_string()));
        let [switches, involuntary, faults, major] = Usage::KEYS.map(count);
        write!(f, "thread: busy {}, ", self.busy.show(percent))?;
        match self.events.get(Usage::KEYS[1]).and_then(Value::problem) {
            Some(problem) => write!(f, "no context switches or page faults: {}", printable(&problem.reason)),
            None => write!(
                f,
                "context switches {switches} ({involuntary} involuntary), page faults {faults} ({major} major)"
            ),
        }
    }
}

impl Display for Note {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.absent.as_slice() {
            [] => f.write_str("note: ")?,
            events => write!(f, "{} absent: ", printable(&events.join(", ")))?,
        }
        f.write_str(&printable(&self.problem.reason))?;
        if self.problem.fix.is_empty() { Ok(()) } else { write!(f, " (fix: {})", printable(&self.problem.fix)) }
    }
}

/// The header and the lines for one thread. A node's idle polls get a line of their own.
fn table(snapshot: &Snapshot, rows: &[&NodeRow], thread: Option<&ThreadRow>, columns: &Columns) -> Vec<Vec<String>> {
    let sides =
        || rows.iter().flat_map(|row| [&row.events, &row.idle.events]).filter(|events| !events.values().is_empty());
    // The share is of time if that is counted, and otherwise of the first event that happened at all.
    let total = |key: &str| sides().filter_map(|events| events.get(key)?.get()).map(|count| count as f64).sum::<f64>();
    let keys = [TICKS].into_iter().chain(rows[0].events.iter().map(|(key, _)| key));
    let shared = keys.map(|key| (key, total(key))).find(|(_, total)| *total > 0.0);
    let sampled = sides().any(|events| coverage(events).is_some_and(|coverage| coverage < 1.0));
    let summary = |events: &Values<u64>| {
        let share = shared.and_then(|(key, total)| Some(events.get(key)?.show(|count| percent(count as f64 / total))));
        share.into_iter().chain(sampled.then(|| coverage(events).map_or_else(|| ABSENT.to_owned(), percent)))
    };

    let mut header: Vec<String> = ["node", "calls", "packets", "pkt/call"].map(str::to_owned).into();
    header.extend(columns.titles());
    let blanks = header.len() - 2;
    header
        .extend(shared.map(|(key, _)| printable(key) + "%").into_iter().chain(sampled.then(|| "measured".to_owned())));

    header.extend(snapshot.has_shares().then(|| "bottleneck".to_owned()));
    let bottleneck = |metrics: &Values<f64>| {
        let title =
            || snapshot.bottleneck(String::new(), metrics).map_or_else(|| ABSENT.to_owned(), |found| found.title());
        snapshot.has_shares().then(title)
    };

    let mut lines = vec![header];
    for row in rows {
        if row.calls > 0 {
            let mut line = vec![printable(&row.node), row.calls.to_string(), row.packets.to_string()];
            line.push(format!("{:.1}", row.packets as f64 / row.calls as f64));
            line.extend(
                columns.cells(row).map(|cell| cell.text).chain(summary(&row.events)).chain(bottleneck(&row.metrics)),
            );
            lines.push(line);
        }
        if row.idle.calls > 0 {
            let mut line = vec![printable(&row.node) + " (idle)", row.idle.calls.to_string()];
            line.extend(std::iter::repeat_n(String::new(), blanks).chain(summary(&row.idle.events)));
            lines.push(line);
        }
    }
    // Shares of a whole thread mean something, where figures per packet do not.
    if let Some(thread) = thread.filter(|_| snapshot.has_shares()) {
        let mut line = ["(thread)", "", "", ""].map(str::to_owned).to_vec();
        line.extend(columns.of_thread(&thread.metrics));
        line.resize(lines[0].len() - 1, String::new());
        line.extend(bottleneck(&thread.metrics));
        lines.push(line);
    }
    lines
}

fn coverage(events: &Values<u64>) -> Option<f64> {
    events.iter().filter_map(|(_, value)| value.coverage()).min_by(f64::total_cmp)
}

/// Lines of cells as text, in as many tables as it takes to keep them narrow. Each has the first column.
pub(crate) fn wrapped(lines: &[Vec<String>]) -> String {
    let (widths, mut tables, mut start) = (widths(lines), Vec::new(), 1);
    while start < widths.len() || tables.is_empty() {
        let width = |end: &usize| widths[0] + widths[start..*end].iter().map(|width| width + 2).sum::<usize>();
        // A title such as `/pkt` is about the column before it.
        let may_end = |end: &usize| lines[0].get(*end).is_none_or(|title| !title.starts_with('/'));
        let ends = (start + 2..=widths.len()).take_while(|end| width(end) <= MAX_WIDTH);
        let end = ends.filter(may_end).last().unwrap_or(start + 1);
        let part = |line: &Vec<String>| -> Vec<String> {
            line.iter().take(1).chain(line.iter().take(end).skip(start)).cloned().collect()
        };
        let is_needed = |line: &Vec<String>| start == 1 || line[1..].iter().any(|cell| !cell.is_empty());
        tables.push(aligned(&lines.iter().map(part).filter(is_needed).collect::<Vec<_>>(), 1));
        start = end;
    }
    tables.join("\n\n")
}

fn widths(lines: &[Vec<String>]) -> Vec<usize> {
    let width =
        |column| lines.iter().filter_map(|line| line.get(column)).map(|cell: &String| cell.width()).max().unwrap_or(0);
    (0..lines.first().map_or(0, Vec::len)).map(width).collect()
}

/// Lines of cells as text. The first `left` columns are aligned to the left, and the others to the right.
pub fn aligned(lines: &[Vec<String>], left: usize) -> String {
    let widths = widths(lines);
    let cell = |(column, (cell, width)): (usize, (&String, &usize))| {
        let padding = width - cell.width();
        if column < left { format!("{cell}{:padding$}", "") } else { format!("{:padding$}{cell}", "") }
    };
    let line = |line: &Vec<String>| line.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ");
    lines.iter().map(|cells| line(cells).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}
