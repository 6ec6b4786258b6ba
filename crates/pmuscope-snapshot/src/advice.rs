//! What a bundle's hints say about a snapshot: which metrics are high, and what the bottleneck is.

use indexmap::IndexSet;
use pmuscope_events::printable;

use crate::bottleneck::{Bottleneck, try_next};
use crate::row::Row;
use crate::snapshot::Snapshot;
use crate::subject::UNATTRIBUTED;

/// A line of hints names no more rows than this.
const MAX_ROWS_NAMED: usize = 4;

impl Snapshot {
    /// Fills in what follows from the rows: the bottleneck of a session's costliest node, or of each total of a `stat`.
    #[must_use]
    pub fn with_bottlenecks(mut self) -> Self {
        if !self.has_shares() {
            return self;
        }
        let mut found = Vec::new();
        let cost = |row: &&Row| self.ticks(&row.counts).unwrap_or(row.counts.calls);
        if let Some(row) = self.own_nodes().filter(|row| row.counts.calls > 0).max_by_key(cost) {
            let (node, thread) = (row.subject.label(), row.subject.thread_name().unwrap_or_default());
            let of = format!("{node}, the costliest node, on {thread}");
            found.extend(Bottleneck::find(of, &self.hints, &row.metrics));
        }
        for row in self.summaries() {
            found.extend(Bottleneck::find(row.subject.label(), &self.hints, &row.metrics));
        }
        self.bottlenecks = found;
        self
    }

    /// Whether the bundle has shares to choose a bottleneck among.
    pub(crate) fn has_shares(&self) -> bool {
        self.hints.values().any(|hint| hint.bottleneck)
    }

    /// The last lines of a table: one for each metric that is high somewhere, and then the bottleneck.
    pub fn advice(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, hint) in self.hints.iter().filter(|(_, hint)| !hint.bottleneck && hint.part_of.is_none()) {
            let rows = self.own_nodes().chain(self.summaries());
            let high: IndexSet<String> =
                rows.filter(|row| row.metrics.number(name) > Some(hint.high)).map(|row| row.subject.label()).collect();
            if high.is_empty() {
                continue;
            }
            let mut places = Vec::from_iter(high.iter().take(MAX_ROWS_NAMED).cloned()).join(", ");
            if high.len() > MAX_ROWS_NAMED {
                places += &format!(" and {} more", high.len() - MAX_ROWS_NAMED);
            }
            let next = try_next(hint.next.as_deref());
            lines.push(printable(&format!("hint: {name} is above {} in {places}: {}{next}", hint.high, hint.hint)));
        }
        lines.extend(self.bottlenecks.iter().map(ToString::to_string));
        if self.has_shares() && self.bottlenecks.is_empty() {
            lines.push("bottleneck: unknown, as some of the shares are absent; try next: pmuscope doctor".to_owned());
        }
        lines
    }

    /// The rows of the nodes that the application has named.
    fn own_nodes(&self) -> impl Iterator<Item = &Row> {
        self.nodes().filter(|row| row.node() != UNATTRIBUTED)
    }
}
