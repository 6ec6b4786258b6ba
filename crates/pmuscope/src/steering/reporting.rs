//! The calls by which a plug-in adds to its report.

use std::sync::Arc;

use pmuscope_events::Problem;
use pmuscope_segment::{Holder, MAX_THREADS, NodeDescription, PluginReport, Process};
use pmuscope_snapshot::Resource;

use super::report::Reporting;
use super::workers::{SteeringState, Workers};

/// The most resources that one plug-in may report.
const MAX_RESOURCES: usize = 1024;

impl Workers {
    /// Gives a node's rows what a plug-in knows of it.
    pub fn describe_node(&self, id: usize, node: NodeDescription) -> Result<(), Problem> {
        self.row_of(id)?;
        let mut state = self.lock();
        state.reporting.report.nodes.insert(id, node);
        self.publish_report(&mut state);
        Ok(())
    }

    /// Gives a thread a row even if it reaches no hook. `None` says that the thread with this name is about to end.
    pub fn watch_thread(&self, name: &str, tid: Option<u32>) -> Result<(), Problem> {
        crate::name::check("the thread name", name)?;
        let (mut state, process) = (self.lock(), Process::own());
        let is_counting = state.epoch.is_counting && !state.is_closed;
        let Reporting { report, running, .. } = &mut state.reporting;
        if report.threads.len() == MAX_THREADS && !report.threads.contains_key(name) {
            return Err(Problem::new(format!("the session has reached its limit of {MAX_THREADS} watched threads")));
        }
        if let (Some(last), Some(holder)) = (running.remove(name), report.threads.get_mut(name)) {
            *holder = holder.counting(&process, last, false);
        }
        if let Some(tid) = tid {
            running.insert(name.into(), tid);
            let holder = report.threads.entry(name.into()).or_insert(Holder::new(tid));
            *holder = holder.counting(&process, tid, is_counting);
        }
        self.publish_report(&mut state);
        Ok(())
    }

    /// Replaces one plug-in's readings. Readers see them only while the session counts.
    pub fn set_resources(&self, plugin: &str, resources: Vec<Resource>) -> Result<(), Problem> {
        if resources.len() > MAX_RESOURCES {
            return Err(Problem::new(format!("a plug-in may report at most {MAX_RESOURCES} resources")));
        }
        let mut state = self.lock();
        for resource in resources.iter().filter(|resource| resource.kind.has_totals()) {
            if let Ok(totals) = resource.values {
                state.reporting.last_known.insert((resource.kind, Arc::clone(&resource.name)), totals);
            }
        }
        state.reporting.latest.insert(plugin.to_owned(), resources);
        if state.epoch.is_counting && !state.is_closed {
            state.reporting.show_resources();
            self.publish_report(&mut state);
        }
        Ok(())
    }

    /// Shows readers the report, if it has changed. This fails only for want of memory, and they then keep the last one.
    pub(super) fn publish_report(&self, state: &mut SteeringState) {
        let Reporting { report, published, .. } = &mut state.reporting;
        report.epoch = state.epoch.number;
        let is_empty = |report: &PluginReport| *report == PluginReport { epoch: report.epoch, ..Default::default() };
        if report != published && !(is_empty(report) && is_empty(published)) && self.segment.report(report).is_ok() {
            published.clone_from(report);
        }
    }
}
