//! While a profile runs, each call first looks whether the kernel has written a sample, and if so claims it.
//!
//! The steps here take the place of the worker's entries, and go on to those. A worker that is not being profiled has
//! none of them, and so pays nothing.

use super::scopes::{enter_measured, leave_measured};
use super::state::{Enter, Step, Worker, WorkerRef, lap_carried};

impl Worker {
    /// Starts to claim samples, if the assignment has a profile. This comes after the calibration, whose costs outlast it.
    pub(super) fn start_claiming(&mut self) {
        if !self.watch_samples() {
            return;
        }
        let steps = &mut self.more_steps;
        self.unclaimed.last_lap = std::mem::replace(&mut steps.last_lap, last_lap);
        (steps.flat_lap_entry, steps.carried_lap_entry) = (flat_lap, carried_lap);
        if self.untraced_last_lap.is_some() {
            self.untraced_last_lap = Some(last_lap);
        }
        self.claim_in_calls();
        if self.is_measuring {
            self.head.lap = Some(carried_lap);
        }
    }

    /// Puts a claim before the calls that have just been chosen. A measured lap has one already, in either of its entries.
    #[cold]
    pub(super) fn claim_in_calls(&mut self) {
        let (Some(lap), Some(enter), Some(leave)) = (self.head.lap, self.head.enter, self.head.leave) else { return };
        if self.is_measuring {
            self.head.enter = Some(measured_enter);
            self.head.leave = Some(measured_leave);
            return;
        }
        (self.unclaimed.unsampled_lap, self.unclaimed.enter, self.unclaimed.leave) = (lap, enter, leave);
        self.head.lap = Some(unsampled_lap);
        self.head.enter = Some(unsampled_enter);
        self.head.leave = Some(unsampled_leave);
    }
}

extern "C" fn flat_lap(worker: WorkerRef<'_>, node: u64, packets: u32) {
    let then = worker.more_steps.unclaimed_flat_lap;
    end_call(worker, node, packets, then);
}

extern "C" fn carried_lap(worker: WorkerRef<'_>, node: u64, packets: u32) {
    end_call(worker, node, packets, lap_carried);
}

extern "C" fn unsampled_lap(worker: WorkerRef<'_>, node: u64, packets: u32) {
    let then = worker.unclaimed.unsampled_lap;
    end_call(worker, node, packets, then);
}

/// This is a second step, and so follows the read.
extern "C" fn last_lap(worker: WorkerRef<'_>, node: u64, packets: u32) {
    let then = worker.unclaimed.last_lap;
    end_call(worker, node, packets, then);
}

extern "C" fn measured_enter(worker: WorkerRef<'_>, node: u64) {
    start_call(worker, node, enter_measured);
}

extern "C" fn measured_leave(worker: WorkerRef<'_>, node: u64, packets: u32) {
    end_call(worker, node, packets, leave_measured);
}

extern "C" fn unsampled_enter(worker: WorkerRef<'_>, node: u64) {
    let then = worker.unclaimed.enter;
    start_call(worker, node, then);
}

extern "C" fn unsampled_leave(worker: WorkerRef<'_>, node: u64, packets: u32) {
    let then = worker.unclaimed.leave;
    end_call(worker, node, packets, then);
}

#[inline(always)]
fn start_call(worker: WorkerRef<'_>, node: u64, then: Enter) {
    if worker.has_samples() { claim_and_enter(worker, node, then) } else { then(worker, node) }
}

#[inline(always)]
fn end_call(worker: WorkerRef<'_>, node: u64, packets: u32, then: Step) {
    if worker.has_samples() { claim_and_end_call(worker, node, packets, then) } else { then(worker, node, packets) }
}

#[cold]
#[inline(never)]
extern "C" fn claim_and_end_call(mut worker: WorkerRef<'_>, node: u64, packets: u32, then: Step) {
    let row = worker.rows.row(node).id();
    worker.claim(Some(row));
    then(worker, node, packets);
}

#[cold]
#[inline(never)]
extern "C" fn claim_and_enter(mut worker: WorkerRef<'_>, node: u64, then: Enter) {
    worker.claim(None);
    then(worker, node);
}
