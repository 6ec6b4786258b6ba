//! A node's life: it is added, may be renamed, and gives its id back at the end of the epoch in which it is retired.

use std::sync::atomic::Ordering::Relaxed;

use pmuscope_events::{Problem, locked};
use pmuscope_segment::RowId;

use super::workers::Workers;
use crate::error::Error;

impl Workers {
    /// The row of the node with this name. A new node is added, and a retired one comes back.
    pub(crate) fn node(&self, name: &str) -> Result<RowId, Error> {
        crate::name::check_node(name).map_err(Error::invalid)?;
        if !self.owner.is_current() {
            // A forked child can add no node, and must not take a lock.
            return Ok(self.segment.find_node(name).unwrap_or(RowId::FOREIGN));
        }
        let mut retired = locked(&self.retired);
        if let Some(row) = self.segment.find_node(name) {
            retired.retain(|id| RowId::of_node(*id) != row);
            return Ok(row);
        }
        let row =
            self.segment.add_node(name).map_err(|why| Error::limit(why.context(format!("cannot add `{name}`"))))?;
        drop(retired);
        self.select_node(row, name);
        Ok(row)
    }

    /// Gives a node a name that no other has. The node keeps its id and its totals.
    pub fn rename_node(&self, id: usize, name: &str) -> Result<(), Problem> {
        crate::name::check_node(name)?;
        let names = locked(&self.retired);
        let row = self.row_of(id)?;
        if self.segment.find_node(name).is_some_and(|other| other != row) {
            return Err(Problem::new(format!("another node is named `{name}`")).fix("rename that node first"));
        }
        self.segment.rename_node(id, name);
        drop(names);
        self.select_node(row, name);
        Ok(())
    }

    /// Frees a node's id and name when the epoch ends. The node's rows stay until then.
    pub fn retire_node(&self, id: usize) -> Result<(), Problem> {
        let mut retired = locked(&self.retired);
        self.row_of(id)?;
        retired.insert(id);
        Ok(())
    }

    /// Frees the ids of the retired nodes, and returns them. The epoch that has their rows has ended.
    pub(super) fn free_retired_nodes(&self) -> Vec<usize> {
        let mut retired = locked(&self.retired);
        for id in retired.iter() {
            self.segment.rename_node(*id, "");
        }
        std::mem::take(&mut *retired).into_iter().collect()
    }

    /// Sets `depth` on every thread's row of a node.
    pub fn set_depth(&self, id: usize, depth: u32) -> Result<(), Problem> {
        let row = self.row_of(id)?;
        for totals in self.lock().slots.iter().flat_map(|slot| &slot.totals) {
            totals.block.set_depth(row, depth);
        }
        Ok(())
    }

    pub(super) fn row_of(&self, id: usize) -> Result<RowId, Problem> {
        match self.segment.node_name(id) {
            Some(_) => Ok(RowId::of_node(id)),
            None => Err(Problem::new("the session has no node with that id")),
        }
    }

    /// Has each name that is added or changed from now on held against the trace's patterns.
    pub(super) fn start_selecting_nodes(&self) {
        let _names = locked(&self.retired);
        self.has_traced.store(true, Relaxed);
    }

    /// Applies the trace's patterns to a node that has a new name.
    fn select_node(&self, row: RowId, name: &str) {
        if !self.has_traced.load(Relaxed) {
            return;
        }
        let mut state = self.lock();
        if let Some(selection) = &mut state.selection {
            selection.rename(row, name);
        }
        self.select(&mut state);
    }
}
