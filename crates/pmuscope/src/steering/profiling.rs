//! Having workers claim a profiler's samples. The epoch and its totals go on meanwhile.

use std::sync::Arc;

use pmuscope_events::Problem;
use pmuscope_segment::ClaimWriter;

use super::workers::Workers;

/// A profile that is running. Dropping this stops its samples, and has the workers let go of their rings.
#[derive(Debug)]
pub(crate) struct RunningProfile {
    workers: Arc<Workers>,
}

impl RunningProfile {
    pub(crate) fn new(workers: Arc<Workers>) -> Self {
        Self { workers }
    }

    /// Has the worker with this probe's number and thread claim its samples, from its next `begin` on.
    pub(crate) fn add(&mut self, probe: usize, tid: u32, claims: ClaimWriter) -> Result<(), Problem> {
        let mut state = self.workers.lock();
        let slot = probe.checked_sub(1).and_then(|slot| state.slots.get_mut(slot));
        let thread = slot.and_then(|slot| slot.thread.as_mut()).filter(|thread| thread.tid() == tid);
        let thread = thread.ok_or_else(|| Problem::new("the thread no longer has that probe"))?;
        let last = thread.sender.sent().next_back().filter(|last| last.has_plan() && last.claims().is_none());
        let last = last.ok_or_else(|| Problem::new("the thread is not counting, or is being profiled already"))?;
        let claims = Arc::new(claims);
        let next = last.with_claims(Some(Arc::clone(&claims)));
        thread.sender.post(next);
        state.profiled.insert(tid, claims);
        Ok(())
    }
}

impl Drop for RunningProfile {
    fn drop(&mut self) {
        let mut state = self.workers.lock();
        for claims in std::mem::take(&mut state.profiled).into_values() {
            claims.stop_sampling();
        }
        for thread in state.threads() {
            let last = thread.sender.sent().next_back().filter(|last| last.claims().is_some());
            if let Some(next) = last.map(|last| last.with_claims(None)) {
                thread.sender.post(next);
            }
        }
        drop(state);
        // The control thread unmaps each ring once its worker has let go of that.
        self.workers.wake_control_thread();
    }
}
