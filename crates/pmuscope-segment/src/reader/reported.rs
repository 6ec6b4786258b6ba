//! The rows that follow from the plug-ins' report: those of threads that reach no hook, and those of resources.

use std::sync::Arc;

use pmuscope_snapshot::{Resource, Row, ThreadId};

use super::accounts::Accounts;
use super::contents::{Contents, Position};
use crate::limits::MAX_THREADS;

impl Contents<'_> {
    /// Adds what a plug-in has said of the node at a position to one of its rows.
    pub(super) fn describe_node(&self, position: Position, row: &mut Row) {
        let Some(node) = self.report.as_ref().and_then(|report| report.nodes.get(&position.0)) else { return };
        row.device.clone_from(&node.device);
        if node.counts_drops {
            row.dropped.get_or_insert(0);
        }
    }

    /// Whether a plug-in has asked for a row for the thread with this name.
    pub(super) fn is_watched(&self, thread: &str) -> bool {
        self.report.as_ref().is_some_and(|report| report.threads.contains_key(thread))
    }

    /// The rows of the watched threads, but for the workers. Their numbers follow those that any probe can have.
    pub(super) fn unhooked_rows(&self, workers: &[ThreadId]) -> Vec<Row> {
        let Some(report) = &self.report else { return Vec::new() };
        let mut rows = Vec::new();
        for ((name, holder), probe) in report.threads.iter().take(MAX_THREADS).zip(MAX_THREADS as u32 + 1..) {
            let has_counted = holder.is_counting || holder.usage != Some(Default::default());
            // The application may have opened a probe of another name on the thread.
            let is_worker = workers.iter().any(|worker| worker.name == *name || worker.tid == holder.tid);
            if has_counted && !is_worker {
                let thread = ThreadId { name: Arc::clone(name), tid: holder.tid, probe, core_type: None };
                let accounts = Accounts::read(*holder, self).map(|accounts| (accounts.usage, accounts.time));
                rows.push(Row::of_unhooked(thread, &accounts, &self.formulas, self.description.clock.as_deref()));
            }
        }
        rows
    }

    pub(super) fn resource_rows(&self) -> Vec<Row> {
        let Some(report) = &self.report else { return Vec::new() };
        report.resources.iter().map(Resource::row).collect()
    }
}
