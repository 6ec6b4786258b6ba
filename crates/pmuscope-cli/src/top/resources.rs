//! The lines on ports, rings and pools: one for each kind, with the worst first.

use itertools::Itertools;
use pmuscope_events::printable;
use pmuscope_snapshot::{ABSENT, FULL, ResourceKind, Row, Snapshot, Subject, percent, short};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::sheet::seconds;

pub(super) fn lines(interval: &Snapshot) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for kind in ResourceKind::ALL {
        let mut entries = Vec::new();
        for row in &interval.resources {
            match &row.subject {
                Subject::Resource(own, name) if *own == kind && kind.has_totals() => {
                    entries.push(losses(name, row, kind, interval));
                }
                Subject::Resource(own, name) if *own == kind => {
                    let full = row.metrics.number(FULL);
                    entries.push((full.unwrap_or(0.0), format!("{name} {}", full.map_or(ABSENT.to_owned(), percent))));
                }
                _ => {}
            }
        }
        if !entries.is_empty() {
            entries.sort_by(|a, b| b.0.total_cmp(&a.0));
            let text = printable(&entries.iter().map(|(_, text)| text).join("; "));
            lines.push(Line::from_iter([format!("{}s ", kind.name()).bold(), text.into()]));
        }
    }
    lines
}

/// A port's losses a second, as a number to sort by and as text.
fn losses(name: &str, row: &Row, kind: ResourceKind, interval: &Snapshot) -> (f64, String) {
    let rates = kind.keys().map(|key| Some(row.counts.event(key)? as f64 / seconds(interval)?));
    let [missed, failures] = rates.map(|rate| rate.map_or(ABSENT.to_owned(), short));
    let device = row.device.as_deref().unwrap_or_default();
    (rates.iter().flatten().sum(), format!("{name} ({device}) {missed} missed/s, {failures} alloc failures/s"))
}
