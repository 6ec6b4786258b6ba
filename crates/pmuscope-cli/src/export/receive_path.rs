//! The series of the kernel's receive path, which the exporter itself samples for as long as it runs.

use std::collections::HashMap;

use pmuscope_analysis::{node_sums, rows_by_cpu};

use super::log::Log;
use super::rows::add_row;
use super::text::{Family, Labels, Page, counter};
use crate::xdp::PathTotals;

const SAMPLES: Family = counter("node_samples_total", "The samples that a node's cost is estimated from.");

pub(super) fn add_to(page: &mut Page, path: &mut PathTotals, per_cpu: bool, log: &mut Log) {
    path.update();
    for note in &path.interval.notes {
        log.warn(&note.problem);
    }
    let labels = Labels::default().and("app", &path.total.app);
    let rows = if per_cpu { rows_by_cpu(&path.total) } else { node_sums(&path.total) };
    let mut samples: HashMap<&str, u64> = HashMap::new();
    for row in &rows {
        add_row(page, &labels, row, None);
        *samples.entry(row.node()).or_default() +=
            row.sampled.iter().flat_map(|own| &own.by_cpu).map(|own| own.samples).sum::<u64>();
    }
    for (node, samples) in samples {
        page.add(&SAMPLES, &labels.and("node", node), samples);
    }
}
