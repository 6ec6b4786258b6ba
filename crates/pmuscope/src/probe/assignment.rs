//! Everything that a worker needs in order to count one plan, made ready by whichever thread makes the system calls.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use pmuscope_counter::{Group, Switch};
use pmuscope_record::{Block, ThreadDescription};

/// What a worker is to count. The default is nothing.
#[derive(Debug, Default)]
pub(super) struct Assignment {
    pub(super) block: Option<Arc<Block>>,
    /// The worker's alone, while it holds the assignment.
    pub(super) group: UnsafeCell<Option<Group>>,
    pub(super) has_clock: bool,
    pub(super) sample: u32,
    pub(super) budget_percent: Option<f64>,
    /// Which total of the counted cells the histograms are of.
    pub(super) histogram: usize,
    /// Set by the worker: it calibrated on a fast lap.
    pub(super) is_fast: AtomicBool,
    switch: Option<Switch>,
    is_revoked: AtomicBool,
}

// SAFETY: the group is opened and dropped by any thread. It was opened for a `Registration`, so it has no state of the
// opener's.
unsafe impl Send for Assignment {}
// SAFETY: no thread but the worker looks into the cell.
unsafe impl Sync for Assignment {}

impl Assignment {
    /// `description` describes both the block and the group.
    pub(super) fn new(block: Arc<Block>, description: &ThreadDescription, group: Option<Group>) -> Self {
        let Some(counted) = description.groups.get(1) else { return Self::default() };
        let histogram = counted.events.iter().position(|key| Some(key) == description.histogram.as_ref());
        Self {
            block: Some(block),
            has_clock: counted.events.len() > group.as_ref().map_or(0, Group::slots),
            sample: description.sample,
            budget_percent: description.budget_percent,
            histogram: histogram.unwrap_or(0),
            switch: group.as_ref().map(Group::switch),
            group: group.into(),
            ..Self::default()
        }
    }

    /// Gives its counters back, whether or not the worker has let go of it.
    pub(super) fn revoke(&self) {
        if !self.is_revoked.swap(true, SeqCst) {
            self.switch.iter().for_each(Switch::turn_off);
        }
    }

    /// Disabling a group freezes its times, so that a lap cut short by it looks whole. The worker asks this after a
    /// read, and the answer is yes if the read can have seen the group disabled.
    #[inline(always)]
    pub(super) fn is_revoked(&self) -> bool {
        // The kernel disables it on the worker's own CPU, or while the worker is on none.
        std::sync::atomic::compiler_fence(SeqCst);
        self.is_revoked.load(Relaxed)
    }
}
