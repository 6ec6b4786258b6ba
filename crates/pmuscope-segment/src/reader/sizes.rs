//! Reading the cost of a thread's nodes by burst size.

use std::collections::HashMap;

use pmuscope_snapshot::{Named, NodeClass};

use super::group::GroupReader;
use crate::cells::{Patience, RowId, Totals};
use crate::sizes::{NodeSlot, Sizes};

/// The bursts that a thread has studied.
pub(super) struct Studies<'a> {
    /// The least size of each class that has any, with its bursts as the calls.
    classes: Vec<(u64, Totals)>,
    slots: HashMap<u64, NodeSlot<'a>>,
    patience: &'a Patience,
}

impl<'a> Studies<'a> {
    pub(super) fn read(sizes: Sizes<'a>, patience: &'a Patience) -> Self {
        let classes = sizes.read_studied(patience);
        let mut slots = HashMap::new();
        if !classes.is_empty() {
            slots.extend(sizes.slots().map(|slot| (slot.row().0, slot)));
        }
        Self { classes, slots, patience }
    }

    /// A node's part in each class. `group` is the thread's first counted one.
    pub(super) fn of_node(&self, row: RowId, group: &GroupReader<'_>) -> Vec<NodeClass> {
        let (Some(slot), Some(costs)) = (self.slots.get(&row.0), group.costs()) else { return Vec::new() };
        let mut classes = Vec::with_capacity(self.classes.len());
        for (size, of_thread) in &self.classes {
            let Totals { calls, packets, events, .. } = slot.read(*size, self.patience);
            let net = |(raw, (_, cost)): (u64, (&str, &f64))| raw.saturating_sub((cost * calls as f64).round() as u64);
            let events = Named::new(&group.events, events.into_iter().zip(costs.of(row).iter()).map(net));
            let (bursts, burst_packets) = (of_thread.calls, of_thread.packets);
            classes.push(NodeClass { size: *size, bursts, burst_packets, calls, packets, events });
        }
        classes
    }
}
