//! A snapshot as text: a title, a table for each worker or pool or one for a whole `stat`, and then the notes.

use std::fmt::{self, Display, Formatter};

use pmuscope_events::{TICKS, printable};

use crate::columns::{Column, Tally};
use crate::count::Count;
use crate::pools::{PoolSum, WorkerRows, pools_of};
use crate::row::{Counts, Row};
use crate::snapshot::{BudgetUse, Snapshot, Stat, State, Thread};
use crate::subject::{IDLE_SUFFIX, ResourceKind, WAIT_OR_WORK, WHOLE_THREAD};
use crate::text::{ABSENT, aligned, at_most, decimal, percent, short, wrapped};
use crate::usage::Usage;
use crate::value::{Key, Value};

/// The share of a thread's time from which on the table has a column for its time off the CPU.
const NOTICEABLE: f64 = 0.01;

/// The alternate form, `{:#}`, gives each thread of a pool a table of its own.
impl Display for Snapshot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let paragraphs = match &self.stat {
            Some(stat) => self.stat_paragraphs(stat),
            None => self.session_paragraphs(f.alternate()),
        };
        f.write_str(&paragraphs.join("\n\n"))?;

        let mut remarks = Vec::new();
        if self.nodes().any(|row| is_sampled(&row.counts)) {
            remarks.push("~ marks an estimate, scaled up from the share of calls under `measured`".to_owned());
        }
        remarks.extend(self.notes.iter().map(ToString::to_string));
        remarks.extend(self.advice());
        if remarks.is_empty() { Ok(()) } else { write!(f, "\n\n{}", remarks.join("\n")) }
    }
}

impl Snapshot {
    fn stat_paragraphs(&self, stat: &Stat) -> Vec<String> {
        let mut title = format!("{}: {} for {:.3} s", printable(&stat.target), self.plan_name(), self.seconds);
        if let Some(elapsed) = stat.elapsed {
            title += &format!(", at {elapsed:.3} s");
        }
        if let Some(modes) = &stat.modes {
            title += &format!(", in {} mode", printable(modes));
        }
        if let Some(packets) = &stat.packets {
            let count = packets.count.show(|count| count.to_string());
            title +=
                &format!("\n{count} packets on {}, by {}", printable(&packets.interface), printable(&packets.counter));
        }
        if self.missing_threads > 0 {
            title += &format!("\nthreads that are not counted: {}", self.missing_threads);
        }
        match self.rows.as_slice() {
            [] => vec![title],
            [row] => vec![title, list(row)],
            rows => {
                let mut columns = Column::of_stat(rows);
                if rows.iter().any(|row| is_sampled(&row.counts)) {
                    columns.push(Column::Coverage);
                }
                let mut lines = vec![titles("", &columns)];
                lines.extend(rows.iter().map(|row| line(&row.subject.label(), row, &row.counts, &columns, |_| true)));
                vec![title, wrapped(&lines)]
            }
        }
    }

    fn session_paragraphs(&self, is_per_thread: bool) -> Vec<String> {
        let state = match self.state {
            Some(state @ (State::Crashed | State::Ended | State::Frozen)) => format!(" ({})", state.name()),
            _ => String::new(),
        };
        let mut paragraphs =
            vec![format!("{}{state}: {} for {:.2} s", printable(&self.app), self.plan_name(), self.seconds)];
        let plan_columns = Column::of_plan(self);
        for pool in pools_of(self, is_per_thread) {
            let lines = match pool.as_slice() {
                [worker] => self.worker_lines(worker, &plan_columns),
                workers => self.pool_lines(workers, &plan_columns),
            };
            if lines.len() > 1 {
                paragraphs.push(lines.join("\n"));
            }
        }
        for row in self.unhooked_rows() {
            let Some(thread) = row.subject.thread() else { continue };
            let title = format!("{} (tid {}, no nodes)", printable(&thread.name), thread.tid);
            paragraphs.push(format!("{title}\nthread: {}", self.thread_summary(row)));
        }
        paragraphs.extend(ResourceKind::ALL.into_iter().filter_map(|kind| kind.table(&self.resources)));
        paragraphs
    }

    fn worker_lines(&self, worker: &WorkerRows<'_>, plan_columns: &[Column<'_>]) -> Vec<String> {
        let mut lines = vec![thread_title(worker.thread)];
        if !worker.nodes.is_empty() {
            lines.push(self.node_table(&worker.nodes, worker.own_row, plan_columns));
        }
        if let Some(row) = worker.own_row {
            lines.push(format!("thread: {}", self.thread_summary(row)));
            lines.extend(capacity_summary(row));
        }
        lines
    }

    fn pool_lines(&self, workers: &[WorkerRows<'_>], plan_columns: &[Column<'_>]) -> Vec<String> {
        let (first, sum) = (workers[0].thread, PoolSum::of(self, workers));
        let name = printable(first.pool.as_ref().unwrap_or(&first.thread));
        let mut lines = vec![format!("{name} ({} threads, {})", workers.len(), printable(&first.read))];
        if !sum.nodes.is_empty() {
            lines.push(self.node_table(&Vec::from_iter(&sum.nodes), sum.own_row.as_ref(), plan_columns));
        }
        if let Some(row) = &sum.own_row {
            lines.push(format!("threads: {}", self.thread_summary(row)));
        }
        lines
    }

    fn plan_name(&self) -> String {
        printable(self.bundle.as_deref().unwrap_or("events"))
    }

    /// The table of one worker's nodes.
    fn node_table(&self, nodes: &[&Row], own_row: Option<&Row>, plan_columns: &[Column<'_>]) -> String {
        let all_counts = || nodes.iter().flat_map(|row| row.all_counts());
        let total = |event: &str| all_counts().filter_map(|counts| counts.event(event)).map(|n| n as f64).sum::<f64>();
        let mut columns = vec![Column::Total(Tally::Calls), Column::Total(Tally::Packets), Column::PacketsPerCall];
        columns.extend_from_slice(plan_columns);
        // The share is of time if that is counted, and otherwise of the first event that happened at all.
        let mut events = [TICKS].into_iter().chain(nodes[0].counts.events.iter().map(|(event, _)| event));
        if let Some(event) = events.find(|event| total(event) > 0.0) {
            columns.push(Column::Share(event, total(event)));
        }
        let off_cpu: f64 = all_counts().filter_map(Counts::off_cpu_ticks).map(|ticks| ticks as f64).sum();
        if off_cpu > NOTICEABLE * self.clock.as_deref().map_or(0.0, total) {
            columns.push(Column::OffCpu(self.host.ticks_per_second));
        }
        if all_counts().any(is_sampled) {
            columns.push(Column::Coverage);
        }
        if self.has_shares() {
            columns.push(Column::Bottleneck(&self.hints));
        }
        columns.extend(Column::of_plugins(nodes));
        if nodes.iter().any(|row| row.device.is_some()) {
            columns.push(Column::Device);
        }

        let mut lines = vec![titles("node", &columns)];
        for row in nodes {
            if row.counts.calls > 0 {
                lines.push(line(&row.subject.label(), row, &row.counts, &columns, |_| true));
            }
            if let Some(idle) = &row.idle {
                let suffix = if row.node() == WAIT_OR_WORK { "" } else { IDLE_SUFFIX };
                lines.push(line(&(row.subject.label() + suffix), row, idle, &columns, applies_to_polls));
            }
        }
        if self.has_shares()
            && let Some(row) = own_row
        {
            lines.push(line(WHOLE_THREAD, row, &row.counts, &columns, applies_to_thread));
        }
        wrapped(&lines)
    }

    /// What the line under a worker's or a pool's table says.
    fn thread_summary(&self, row: &Row) -> String {
        let events = &row.counts.events;
        let mut line = format!("busy {}, ", row.busy.as_ref().map_or(ABSENT.to_owned(), |busy| busy.show(percent)));
        if let Some(problem) = events.get(Usage::KEYS[1]).and_then(Value::problem) {
            line += &format!("no context switches or page faults: {}", printable(&problem.reason));
        } else {
            let [switches, involuntary, faults, major] =
                Usage::KEYS.map(|key| events.get(key).map_or(ABSENT.to_owned(), |value| value.show(Count::rounded)));
            line += &format!(
                "context switches {switches} ({involuntary} involuntary), page faults {faults} ({major} major)"
            );
        }
        if let (Some(off_cpu), Some(ticks)) = (&row.counts.off_cpu, self.ticks(&row.counts))
            && off_cpu.get() > Some(0)
        {
            let share = off_cpu.show(|off_cpu| percent(off_cpu as f64 / (off_cpu as f64 + ticks as f64)));
            line += &format!(", off the CPU {share}");
        }
        if let Some(problem) = row.why_waiting_is_unknown() {
            line += &format!("\nbusy absent: {}", problem.one_line());
        }
        line
    }
}

/// The line on a worker's load, if it has one. `pmuscope capacity` says why not.
fn capacity_summary(row: &Row) -> Option<String> {
    let capacity = &row.headroom.as_ref()?.capacity;
    let (load, most) = (at_most(row.load()?), short(capacity.packets_per_second?));
    Some(format!("load: {load}, of a capacity of at least {most} packets/s, from {}", capacity.origin()))
}

/// The first line of a table. The first column names each line, and has the title given.
fn titles(name_title: &str, columns: &[Column<'_>]) -> Vec<String> {
    [name_title.to_owned()].into_iter().chain(columns.iter().map(Column::title)).collect()
}

/// A line for a row's own counts or for those of its empty polls. A column that does not apply is blank.
fn line(name: &str, row: &Row, counts: &Counts, columns: &[Column<'_>], applies: fn(&Column) -> bool) -> Vec<String> {
    let text = |column| if applies(column) { column.cell(row, counts).text } else { String::new() };
    [printable(name)].into_iter().chain(columns.iter().map(text)).collect()
}

/// A node's empty polls have no packets and no metrics.
fn applies_to_polls(column: &Column<'_>) -> bool {
    matches!(column, Column::Total(Tally::Calls) | Column::Share(..) | Column::OffCpu(_) | Column::Coverage)
}

/// Shares of a whole thread mean something, where figures per packet do not.
fn applies_to_thread(column: &Column<'_>) -> bool {
    matches!(column, Column::Metric(_) | Column::Bottleneck(_))
}

/// A single row as `perf stat` shows one: a line for each event and metric, followed by its unit and its coverage.
fn list(row: &Row) -> String {
    let (mut lines, mut remarks) = (Vec::new(), Vec::new());
    for (key, value) in row.counts.events.entries() {
        lines.push(vec![printable(&key.name), value.show(Count::rounded)]);
        remarks.push(remark(key, value));
    }
    for (key, value) in row.metrics.entries().filter(|(_, value)| Stat::could_have(value)) {
        lines.push(vec![printable(&key.name), value.show(decimal)]);
        remarks.push(remark(key, value));
    }
    Vec::from_iter(aligned(&lines, 1).lines().zip(remarks).map(|(line, remark)| format!("{line}{remark}"))).join("\n")
}

fn remark<T>(key: &Key, value: &Value<T>) -> String {
    let mut remark = String::new();
    if let Some(unit) = key.unit.as_deref().filter(|unit| !unit.is_empty()) {
        remark += &format!(" {}", printable(unit));
    }
    if let Value::Estimated { coverage, .. } = value {
        remark += &format!(" ({} measured)", percent(*coverage));
    }
    remark
}

/// The line over a worker's table, which says how the worker counts.
fn thread_title(thread: &Thread) -> String {
    let mut title = format!("{} (tid {}, {}", printable(&thread.thread), thread.tid, printable(&thread.read));
    if !thread.groups.is_empty() {
        title += &format!(", {} groups in turn", thread.groups.len());
    }
    if thread.sample > 1 {
        title += &format!(", one burst in {}", thread.sample);
    }
    if let Some(BudgetUse { percent, overhead_percent: Some(overhead), unsampled_percent: Some(floor) }) = thread.budget
    {
        title += &format!(", adds ~{overhead:.2}% against a budget of {percent}%, {floor:.2}% in unsampled laps");
    }
    let costs = thread.cost_per_call.iter().filter(|(_, cost)| **cost > 0.0);
    let costs: Vec<String> = costs.map(|(event, cost)| format!("{cost:.1} {}", printable(event))).collect();
    match costs.len() {
        0 => format!("{title})"),
        1..=4 => format!("{title}): subtracted {} per lap", costs.join(", ")),
        count => format!("{title}): subtracted {} and {} more per lap", costs[..3].join(", "), count - 3),
    }
}

/// Whether some event was measured in only a part of the calls, or of the time.
fn is_sampled(counts: &Counts) -> bool {
    counts.events.coverage().is_some_and(|coverage| coverage < 1.0)
}
