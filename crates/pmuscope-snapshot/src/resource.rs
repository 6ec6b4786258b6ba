//! The rows of ports, rings and pools, which say where packets are lost or wait. A plug-in reports them.

use std::sync::Arc;

use indexmap::IndexSet;
use pmuscope_events::{Problem, printable};
use serde::{Deserialize, Serialize};

use crate::count::Count;
use crate::row::{Counts, Row};
use crate::subject::{ResourceKind, Subject};
use crate::text::{aligned, percent};
use crate::value::{Key, Value, Values};

/// The metric of a ring or a pool: the share of it that is used.
pub const FULL: &str = "full";
/// A table of more rings or pools than these leaves out the empty ones.
const MAX_WITH_EMPTY: usize = 8;

/// One reading of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    pub device: Option<Arc<str>>,
    /// The values, in the order of [`ResourceKind::keys`].
    pub values: Result<[u64; 2], Arc<Problem>>,
}

impl ResourceKind {
    /// The table of those rows that are of this kind, if there are any, and why some of their values are absent.
    pub(crate) fn table(self, rows: &[Row]) -> Option<String> {
        let mut rows = Vec::from_iter(rows.iter().filter_map(|row| match &row.subject {
            Subject::Resource(kind, name) if *kind == self => Some((name, row)),
            _ => None,
        }));
        let (is_empty, all) = (|row: &Row| row.metrics.number(FULL) == Some(0.0), rows.len());
        if all == 0 {
            return None;
        }
        if all > MAX_WITH_EMPTY {
            rows.retain(|(_, row)| !is_empty(row));
        }

        let mut lines = vec![Vec::from_iter([self.name()].into_iter().chain(self.keys()).map(String::from))];
        lines[0].push(if self.has_totals() { "device" } else { FULL }.to_owned());
        let mut remarks = IndexSet::new();
        for (name, row) in &rows {
            let values = row.counts.events.values();
            let mut line = vec![printable(name)];
            line.extend(values.iter().map(|value| value.show(Count::rounded)));
            line.resize(lines[0].len() - 1, String::new());
            line.push(match row.metrics.get(FULL) {
                Some(full) => full.show(percent),
                None => printable(row.device.as_deref().unwrap_or_default()),
            });
            lines.push(line);
            remarks.extend(values.iter().filter_map(Value::problem).map(|why| format!("\nabsent: {}", why.one_line())));
        }
        if rows.len() < all {
            remarks.insert(format!("\n{} empty {}s are not listed", all - rows.len(), self.name()));
        }
        Some(aligned(&lines, 1) + &String::from_iter(remarks))
    }
}

impl Resource {
    pub fn row(&self) -> Row {
        let value = |position: usize| match &self.values {
            Ok(values) => Value::Exact(Count::Whole(values[position])),
            Err(problem) => Value::absent(problem),
        };
        let events = self.kind.keys().into_iter().enumerate().map(|(position, key)| (Key::event(key), value(position)));
        let mut metrics = Values::default();
        if !self.kind.has_totals() {
            let full = match &self.values {
                Ok([used, size]) => Value::Exact(*used as f64 / (*size).max(1) as f64),
                Err(problem) => Value::absent(problem),
            };
            metrics.add_if_new(Key { name: FULL.into(), unit: Some("".into()) }, full);
        }
        let counts = Counts { events: events.collect(), ..Counts::default() };
        let row = Row::new(Subject::Resource(self.kind, Arc::clone(&self.name)), counts, metrics);
        Row { device: self.device.clone(), ..row }
    }
}
