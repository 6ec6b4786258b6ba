//! Finding a snapshot's profiles, and writing them as folded stacks.

use std::collections::BTreeMap;

use pmuscope_analysis::stacks_of;
use pmuscope_events::printable;
use pmuscope_snapshot::{Profile, Row, Snapshot, WAIT_OR_WORK, node_label};

/// The profile of a row's work, or of its empty polls.
pub(crate) struct Profiled<'a> {
    pub(crate) row: &'a Row,
    pub(crate) is_idle: bool,
    pub(crate) profile: &'a Profile,
}

pub(crate) fn profiles<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<Profiled<'a>> {
    let mut all = Vec::new();
    for row in rows {
        for (counts, is_idle) in row.all_counts().zip([false, true]) {
            all.extend(counts.profile.as_deref().map(|profile| Profiled { row, is_idle, profile }));
        }
    }
    all
}

impl Profiled<'_> {
    /// The name of the node, or of the thread if the samples are no node's.
    pub(crate) fn label(&self) -> String {
        let thread = self.row.subject.thread_name().unwrap_or_default();
        match self.row.subject.node() {
            Some(node) if self.is_idle && **node != *WAIT_OR_WORK => format!("{} (idle)", node_label(node)),
            Some(node) => node_label(node),
            None if self.row.headroom.is_some() => format!("{thread} (no node)"),
            None => thread.to_owned(),
        }
    }

    /// How much of the event the profile's samples stand for.
    pub(crate) fn count(&self) -> f64 {
        self.profile.functions.iter().map(|function| function.count as f64).sum()
    }
}

/// A line for each chain, with its samples. Where samples differ in how much they stand for, each counts by that.
pub(super) fn folded(snapshot: &Snapshot) -> String {
    let all = profiles(&snapshot.rows);
    let sampled = all.iter().flat_map(|own| &own.profile.functions).filter(|function| function.samples > 0);
    let (samples, count) = sampled.fold((0.0, 0.0), |sum, own| (sum.0 + own.samples as f64, sum.1 + own.count as f64));
    // The format has no escape for its separator.
    let frame = |name: &str| printable(name).replace(';', ":");
    let mut lines = BTreeMap::<String, f64>::new();
    for own in &all {
        for stack in stacks_of(own.profile) {
            let frames =
                Vec::from_iter([frame(&own.label())].into_iter().chain(stack.frames.iter().map(|name| frame(name))));
            *lines.entry(frames.join(";")).or_default() += stack.count as f64 * samples / count;
        }
    }
    lines.iter().map(|(frames, samples)| format!("{frames} {}\n", samples.round().max(1.0))).collect()
}
