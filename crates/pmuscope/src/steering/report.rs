//! Keeping the plug-ins' report: their nodes' devices, the threads that they watch, and their resources.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_segment::{Holder, PluginReport, Process};
use pmuscope_snapshot::{Resource, ResourceKind};

#[derive(Debug, Default)]
pub(super) struct Reporting {
    /// What readers are to see, and what they see now.
    pub(super) report: PluginReport,
    pub(super) published: PluginReport,
    /// The thread that each watched name stands for, until that thread ends.
    pub(super) running: HashMap<Arc<str>, u32>,
    /// Each plug-in's latest readings, whose totals count from the start of the process.
    pub(super) latest: IndexMap<String, Vec<Resource>>,
    /// Each resource's totals when they were last known, and as the epoch began.
    pub(super) last_known: HashMap<(ResourceKind, Arc<str>), [u64; 2]>,
    at_start: HashMap<(ResourceKind, Arc<str>), [u64; 2]>,
}

impl Reporting {
    /// Starts the totals again from zero, and forgets the threads that have ended and the nodes that have been freed.
    pub(super) fn next_epoch(&mut self, is_counting: bool, freed_nodes: &[usize]) {
        self.report.nodes.retain(|id, _| !freed_nodes.contains(id));
        self.report.threads.retain(|name, _| self.running.contains_key(name));
        for (name, holder) in &mut self.report.threads {
            *holder = Holder::new(self.running[name]);
        }
        self.at_start.clone_from(&self.last_known);
        self.report.resources.clear();
        if is_counting {
            self.show_resources();
        }
    }

    /// Starts or stops adding what the kernel counts to the watched threads' rows.
    pub(super) fn count_usage(&mut self, process: &Process, is_counting: bool) {
        for (name, holder) in &mut self.report.threads {
            if let Some(tid) = self.running.get(name) {
                *holder = holder.counting(process, *tid, is_counting);
            }
        }
    }

    pub(super) fn show_resources(&mut self) {
        self.report.resources = self.latest.values().flatten().cloned().collect();
        for Resource { kind, name, values, .. } in &mut self.report.resources {
            if let (Ok(totals), Some(at_start)) = (values, self.at_start.get(&(*kind, Arc::clone(name)))) {
                *totals = [0, 1].map(|position| totals[position].saturating_sub(at_start[position]));
            }
        }
    }
}
