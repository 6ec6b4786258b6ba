//! An interval as lines and columns, in the user's order, with the recent past of the cell under the cursor.

use std::collections::{HashMap, VecDeque};

use pmuscope_analysis::{node_sums, rows_by_cpu, with_queues_grouped};
use pmuscope_events::printable;
use pmuscope_snapshot::{Cell, Column, Row, Snapshot, Tally, WAIT_OR_WORK};

/// How many intervals a sparkline can show.
const HISTORY: usize = 256;

/// A line is known by its probe's number, which a sum does not have, and its node.
type LineKey = (Option<u32>, String);

#[derive(Default)]
pub(super) struct Sheet {
    pub(super) per_thread: bool,
    /// Whether each queue of a device has a line of its own.
    pub(super) per_queue: bool,
    pub(super) titles: Vec<String>,
    pub(super) lines: Vec<SheetLine>,
    /// The columns in which some line has had a value.
    pub(super) shown: Vec<usize>,
    /// The column to sort by. `None` keeps the order of the pipeline.
    pub(super) sort: Option<usize>,
    pub(super) is_ascending: bool,
    selected: Option<LineKey>,
    /// Each line's values in past intervals, newest first.
    history: HashMap<LineKey, VecDeque<Vec<Option<f32>>>>,
    /// The session, epoch and columns that `shown` and `history` are of.
    past_of: (String, u64, Vec<String>),
}

pub(super) struct SheetLine {
    key: LineKey,
    order: usize,
    pub(super) thread: String,
    pub(super) node: String,
    pub(super) cells: Vec<Cell>,
}

impl Sheet {
    pub(super) fn new(per_thread: bool) -> Self {
        Self { per_thread, sort: Some(0), ..Self::default() }
    }

    /// Shows the next interval, and adds it to the sparklines.
    pub(super) fn advance(&mut self, interval: &Snapshot) {
        self.show(interval);
        // With tens of thousands of lines, only the first few keep a past.
        let selected = self.selected();
        let mut past = std::mem::take(&mut self.history);
        for (_, line) in self.lines.iter().enumerate().filter(|(index, _)| *index < HISTORY || *index == selected) {
            let mut values = past.remove(&line.key).unwrap_or_default();
            values.push_front(line.cells.iter().map(|cell| cell.value.map(|value| value as f32)).collect());
            values.truncate(HISTORY);
            self.history.insert(line.key.clone(), values);
        }
    }

    /// Shows an interval, which may be the same one in another way.
    pub(super) fn show(&mut self, interval: &Snapshot) {
        let derived = match (self.per_thread, &interval.xdp) {
            (false, _) => Some(node_sums(interval)),
            (true, Some(_)) => Some(rows_by_cpu(interval)),
            (true, None) => None,
        };
        let mut rows: Vec<&Row> = derived.as_ref().map_or_else(|| interval.nodes().collect(), Vec::from_iter);
        let grouped;
        if !self.per_queue {
            grouped = with_queues_grouped(interval, rows);
            rows = grouped.iter().collect();
        }
        // The receive path has the event that it is sampled on in place of the clock.
        let sampled = interval.profiling.as_ref().map(|profiling| &profiling.event);
        let clock = interval.clock.as_ref().or(sampled).map_or("", |clock| clock);
        let mut ticks_by_probe: HashMap<Option<u32>, f64> = HashMap::new();
        for row in &rows {
            let ticks = row.all_counts().filter_map(|counts| counts.event(clock));
            *ticks_by_probe.entry(row.probe()).or_default() += ticks.map(|ticks| ticks as f64).sum::<f64>();
        }

        let mut columns = vec![Column::Total(Tally::Packets)];
        columns.extend(Column::of_plugins(&rows));
        if interval.xdp.is_none() {
            columns.extend([Column::Total(Tally::Calls), Column::PacketsPerCall]);
        }
        columns.extend(Column::of_plan(interval));
        for column in &mut columns {
            if let Column::Total(tally) = column {
                *column = Column::Rate(tally.clone(), seconds(interval));
            }
        }
        let share = if interval.xdp.is_some() { "share" } else { "time%" };
        self.titles = [share.to_owned()].into_iter().chain(columns.iter().map(Column::title)).collect();
        self.lines.clear();
        for (order, row) in rows.into_iter().enumerate() {
            let time = Column::Share(clock, ticks_by_probe[&row.probe()]);
            let counts = match &row.idle {
                Some(idle) if row.node() == WAIT_OR_WORK => idle,
                _ => &row.counts,
            };
            self.lines.push(SheetLine {
                key: (row.probe(), row.node().to_owned()),
                order,
                thread: printable(row.subject.thread_name().unwrap_or_default()),
                node: printable(&row.subject.label()),
                cells: [&time].into_iter().chain(&columns).map(|column| column.cell(row, counts)).collect(),
            });
        }
        let past_of = (interval.session.clone(), interval.epoch, self.titles.clone());
        if std::mem::replace(&mut self.past_of, past_of) != self.past_of {
            (self.history, self.shown) = Default::default();
        }
        let has_value = |column: usize| self.lines.iter().any(|line| line.cells[column].value.is_some());
        self.shown =
            (0..self.titles.len()).filter(|column| self.shown.contains(column) || has_value(*column)).collect();
        self.arrange();
    }

    /// The column to sort by, unless it has nothing to show now.
    pub(super) fn sorted_by(&self) -> Option<usize> {
        self.sort.filter(|column| self.shown.contains(column))
    }

    /// Sorts by the next column to the right or to the left. The one before the first is the pipeline's order.
    pub(super) fn move_sort(&mut self, step: isize) {
        let position =
            self.shown.iter().position(|column| Some(*column) == self.sort).map_or(0, |position| position + 1);
        let position = position.saturating_add_signed(step).min(self.shown.len());
        self.sort = position.checked_sub(1).map(|position| self.shown[position]);
        self.arrange();
    }

    pub(super) fn reverse(&mut self) {
        self.is_ascending = !self.is_ascending;
        self.arrange();
    }

    pub(super) fn selected(&self) -> usize {
        self.lines.iter().position(|line| Some(&line.key) == self.selected.as_ref()).unwrap_or(0)
    }

    pub(super) fn selected_node(&self) -> Option<LineKey> {
        self.lines.get(self.selected()).map(|line| line.key.clone())
    }

    pub(super) fn move_selection(&mut self, step: isize) {
        let position = self.selected().saturating_add_signed(step).min(self.lines.len().saturating_sub(1));
        self.selected = self.lines.get(position).map(|line| line.key.clone());
    }

    /// The line under the cursor, the column that its sparkline is of, and the values, newest first.
    pub(super) fn trend(&self) -> Option<(&SheetLine, usize, Vec<Option<f32>>)> {
        let (line, column) = (self.lines.get(self.selected())?, self.sorted_by().or(self.shown.first().copied())?);
        let past = self.history.get(&line.key).into_iter().flatten();
        Some((line, column, past.map(|values| values.get(column).copied().flatten()).collect()))
    }

    fn arrange(&mut self) {
        self.lines.sort_by_key(|line| line.order);
        if let Some(column) = self.sorted_by() {
            // What is absent comes last either way.
            let sign = if self.is_ascending { 1.0 } else { -1.0 };
            let rank = |line: &SheetLine| line.cells[column].value.map_or(f64::INFINITY, |value| sign * value);
            self.lines.sort_by(|a, b| rank(a).total_cmp(&rank(b)));
        }
    }
}

/// The interval's length, unless it has none.
pub(super) fn seconds(interval: &Snapshot) -> Option<f64> {
    Some(interval.seconds).filter(|seconds| *seconds > 0.0)
}
