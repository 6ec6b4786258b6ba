//! Taking the time for which the thread was switched out from the call that it fell in.
//!
//! A read that finds the sign of a context switch asks the watch how long the thread was off the CPU, and moves
//! `last_ticks` on by that much. So the deltas leave that time out, and it is added up in the call's frame.

use pmuscope_counter::TimeOff;
use pmuscope_segment::RowId;

use super::state::Worker;

impl Worker {
    /// Whether the thread has been switched out since the watch was last read.
    #[inline(always)]
    pub(super) fn was_switched_out(&self) -> bool {
        let (lock, seen) = self.switch_locks();
        u64::from(lock) != seen
    }

    /// Takes the time off the CPU out of the stretch that a call with this node is ending, and returns the clock at
    /// which that stretch ends.
    #[cold]
    #[inline(never)]
    pub(super) fn take_out_off_cpu(&mut self, node: u64) -> u64 {
        let Some(watch) = self.switch_watch() else { return pmuscope_counter::ticks() };
        let TimeOff { now, ticks: by_cpu_clock, cost } = watch.read();
        self.switch_sign = watch.sign();
        // The CPU clock also stops for a hypervisor, and for interrupts on some kernels. What has built up that way
        // since the last switch is not of this stretch.
        let ticks = by_cpu_clock.min(now.saturating_sub(self.last_ticks));
        self.last_ticks += ticks;
        // The reading is part of what a switch costs the thread, but unsampled bursts take none, so it is not scaled up.
        if self.rows.weight > 1 {
            self.last_ticks += cost.min(now.saturating_sub(self.last_ticks));
        }
        if self.head.timer.is_recording() {
            self.head.timer.spoil();
        }
        self.give_sign_of_life(now);
        self.rows.add_thread_off_cpu(ticks, by_cpu_clock);
        self.frame().add_off_cpu(ticks);

        // What went before a burst's first reading of the counters is not of that burst.
        let is_in_burst = self.rows.row(node).id().busy() != RowId::BURST_START;
        if let Some(budget) = &mut self.budget {
            budget.count_switch(if is_in_burst { ticks } else { 0 }, cost);
        }
        now
    }

    /// Shows readers that the worker was alive at `now`.
    #[inline(always)]
    pub(super) fn give_sign_of_life(&mut self, now: u64) {
        self.last_seen = now;
        self.rows.set_last_seen(now);
    }
}
