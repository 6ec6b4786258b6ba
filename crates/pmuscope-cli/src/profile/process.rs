//! Profiling the threads of a process that needs no session.

use std::collections::HashSet;
use std::time::Instant;

use pmuscope_events::{Host, Problem};
use pmuscope_profile::{LiveThread, ProfileOptions, Profiler};
use pmuscope_snapshot::{Note, Snapshot};

pub(super) struct ProcessProfile {
    profiler: Profiler,
    pid: u32,
    name: String,
    started: Instant,
    /// The threads that have been tried, and why each of some is not sampled.
    seen: HashSet<u32>,
    refusals: Vec<Problem>,
    has_ended: bool,
}

impl ProcessProfile {
    pub(super) fn start(host: Host, pid: u32, sampling: &ProfileOptions) -> Result<Self, Problem> {
        let cannot = |why: Problem| why.context(format!("cannot profile process {pid}"));
        let profiler = Profiler::new(host, pid, &[], sampling).map_err(cannot)?;
        let name = LiveThread::all(pid).into_iter().flatten().next().map(|task| task.name).unwrap_or_default();
        let (seen, refusals) = Default::default();
        let mut profile = Self { profiler, pid, name, started: Instant::now(), seen, refusals, has_ended: false };
        profile.add_new_threads();
        if profile.profiler.is_empty() {
            return Err(cannot(profile.refusals.pop().unwrap_or_else(|| Problem::new("it has ended"))));
        }
        profile.started = Instant::now();
        Ok(profile)
    }

    fn add_new_threads(&mut self) {
        // This fails for want of a descriptor, and the threads that are being sampled then go on.
        let Ok(tasks) = LiveThread::all(self.pid) else { return };
        self.profiler.keep_only(&tasks);
        self.has_ended = tasks.is_empty();
        for task in tasks {
            if self.seen.insert(task.tid)
                && let Err(why) = self.profiler.add(task)
            {
                self.refusals.push(why);
            }
        }
        self.profiler.start();
    }

    /// Takes the new samples, and says whether there can be more.
    pub(super) fn poll(&mut self) -> bool {
        self.profiler.poll();
        self.add_new_threads();
        !self.has_ended
    }

    pub(super) fn finish(mut self) -> Snapshot {
        self.profiler.stop();
        let seconds = self.started.elapsed().as_secs_f64();
        self.profiler.finish();
        let mut snapshot = self.profiler.snapshot_of_threads(&self.name, self.pid, seconds);
        snapshot.missing_threads = self.refusals.len() as u32;
        for why in self.refusals {
            Note::add(&mut snapshot.notes, &why.context("threads are missing"), None);
        }
        if self.has_ended {
            snapshot
                .notes
                .insert(0, Problem::new(format!("the profile has only {seconds:.2} s: the process ended")).into());
        }
        snapshot
    }
}
