//! Reading one group's cells in a thread's block.

use std::cell::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use pmuscope_snapshot::Named;

use super::contents::Contents;
use crate::cells::{Patience, RowId, Totals};
use crate::description::{GroupDescription, Role};

pub(super) struct GroupReader<'a> {
    pub(super) role: Role,
    /// The key of each total in a cell.
    pub(super) events: Arc<[Arc<str>]>,
    patience: &'a Patience,
    pub(super) cells: &'a [AtomicU64],
    costs: OnceCell<ProbeCosts>,
}

/// What the probe's own calls cost, in each of a group's events.
pub(super) struct ProbeCosts {
    pub(super) lap: Arc<Named<f64>>,
    pub(super) begin: Arc<Named<f64>>,
}

impl ProbeCosts {
    /// The cost in each call of a row.
    #[inline]
    pub(super) fn of(&self, row: RowId) -> &Arc<Named<f64>> {
        if row.busy() == RowId::UNATTRIBUTED { &self.begin } else { &self.lap }
    }
}

impl<'a> GroupReader<'a> {
    pub(super) fn new(group: GroupDescription, cells: &'a [AtomicU64], contents: &Contents<'a>) -> Self {
        // With the session's own copy of a key, looking it up need not compare any text.
        let own = |key: Arc<str>| contents.description.events.iter().find(|own| **own == key).cloned().unwrap_or(key);
        let events = group.events.into_iter().map(own).collect();
        Self { role: group.role, events, patience: contents.patience, cells, costs: OnceCell::new() }
    }

    /// A row's totals, unless no lap has been added to it.
    #[inline]
    pub(super) fn read(&self, row: RowId) -> Option<Totals> {
        self.patience.read_row(self.cells, row, self.events.len())
    }

    /// A row's totals, if it has calls and was not caught in mid-update.
    pub(super) fn read_whole(&self, row: RowId) -> Option<Totals> {
        self.read(row).filter(|totals| !totals.torn && totals.calls > 0)
    }

    /// The probe's costs. They are unknown before the group first has the counters, which may happen in mid-reading, and
    /// if it never had them during the calibration.
    #[inline]
    pub(super) fn costs(&self) -> Option<&ProbeCosts> {
        if let Some(costs) = self.costs.get() {
            return Some(costs);
        }
        let costs = ProbeCosts { lap: self.cost_in(RowId::LAP_COST)?, begin: self.cost_in(RowId::BEGIN_COST)? };
        Some(self.costs.get_or_init(|| costs))
    }

    fn cost_in(&self, row: RowId) -> Option<Arc<Named<f64>>> {
        if self.events.is_empty() {
            return Some(Arc::default());
        }
        let totals = self.read_whole(row)?;
        Some(Named::new(&self.events, totals.events.map(|total| total as f64 / totals.calls as f64)).into())
    }
}
