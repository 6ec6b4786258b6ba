//! Profiling a session, whose workers claim each sample for a node. `top` does that too.

use std::sync::Arc;

use pmuscope_analysis::{App, interval};
use pmuscope_events::{Host, Problem};
use pmuscope_profile::{LiveThread, ProfileOptions, Profiler};
use pmuscope_snapshot::Snapshot;

use crate::client::{connect, unless_refused};
use crate::socket::Socket;

pub(crate) struct SessionProfile {
    profiler: Profiler,
    /// The application stops the samples and frees the rings when this closes, however the command ends. It comes after
    /// the profiler, so that the command has unmapped the rings by then.
    _socket: Socket,
    /// The snapshots from the start of the samples, and from the last poll in the same epoch.
    first: Snapshot,
    last: Snapshot,
    nodes: Vec<Arc<str>>,
    /// Why the profile has ended early, if it has.
    pub(crate) ended: Option<Problem>,
    /// Why some threads are not sampled.
    gaps: Vec<Problem>,
}

impl SessionProfile {
    pub(crate) fn start(host: Host, app: &App, sampling: &ProfileOptions) -> Result<Self, Problem> {
        Self::try_start(host, app, sampling)
            .map_err(|why| why.context(format!("cannot profile {}", app.description.app)))
    }

    fn try_start(host: Host, app: &App, sampling: &ProfileOptions) -> Result<Self, Problem> {
        let socket = connect(app)?;
        let ask = |reply: std::io::Result<_>| unless_refused(reply.map_err(|error| Problem::new(error.to_string()))?);
        let now = app.snapshot()?;
        if !now.counting {
            return Err(Problem::new("it is not counting").fix("run `pmuscope start` first, or use `profile -p`"));
        }
        let pid = app.pid_here().ok_or_else(|| Problem::new("its process is not visible").fix("run on the host"))?;
        let tasks = LiveThread::all(pid).map_err(|error| Problem::new(format!("cannot list its threads: {error}")))?;
        // A thread may have held several probes, of which the last is open.
        let probe_of =
            |task: &LiveThread| now.threads.iter().rev().find(|own| own.tid == task.own_tid).map(|own| own.probe);
        let workers = Vec::from_iter(tasks.iter().filter(|task| probe_of(task).is_some()).cloned());
        ask(socket.exchange("/pmu/profile"))?;
        let mut profiler = Profiler::new(host, pid, &workers, sampling)?;

        let mut gaps = Vec::new();
        for task in tasks {
            let (name, tid) = (task.name.clone(), task.own_tid);
            let is_unhooked = now.unhooked_rows().any(|row| row.subject.thread().is_some_and(|own| own.tid == tid));
            let added = match probe_of(&task) {
                Some(probe) => profiler
                    .add_worker(task, |files| ask(socket.exchange_with(&format!("{probe} {tid}"), &files)).map(drop)),
                None if is_unhooked => profiler.add(task),
                None => continue,
            };
            gaps.extend(added.err().map(|why| (name, why)));
        }
        if profiler.is_empty() {
            let none =
                || Problem::new("none of its threads has a probe").fix("wait for its workers, or use `profile -p`");
            return Err(gaps.pop().map_or_else(none, |(_, why)| why));
        }
        profiler.await_workers();
        let first = app.snapshot()?;
        // The workers of a later epoch claim no samples.
        let mut ended = None;
        if first.epoch == now.epoch {
            profiler.start();
        } else {
            ended = Some(started_again());
        }
        let gaps = gaps.into_iter().map(|(name, why)| why.context(format!("{name} is not sampled"))).collect();
        Ok(Self { profiler, _socket: socket, last: first.clone(), first, nodes: app.node_names()?, ended, gaps })
    }

    /// Takes the new samples, and says whether there can be more.
    pub(crate) fn poll(&mut self, app: &App) -> bool {
        if self.ended.is_some() {
            return false;
        }
        match app.snapshot() {
            Ok(now) if now.epoch == self.first.epoch => {
                self.profiler.poll();
                self.nodes = app.node_names().unwrap_or(std::mem::take(&mut self.nodes));
                if now.has_ended() {
                    self.ended = Some(Problem::new("the application ended"));
                } else if !now.counting {
                    self.ended = Some(Problem::new("the session was stopped"));
                }
                self.last = now;
            }
            Ok(_) => self.ended = Some(started_again()),
            Err(problem) => self.ended = Some(problem),
        }
        if self.ended.is_some() {
            self.profiler.stop();
        }
        self.ended.is_none()
    }

    /// The snapshot of the time that has been sampled so far.
    pub(crate) fn so_far(&mut self) -> Snapshot {
        let mut snapshot = interval(&self.first, &self.last);
        self.profiler.add_to(&mut snapshot, &self.nodes);
        let mut notes = self.gaps.clone();
        if let Some(why) = self.ended.clone() {
            notes.push(why.context(format!("the profile has only {:.2} s", snapshot.seconds)));
        }
        if self
            .last
            .threads
            .iter()
            .any(|thread| self.first.threads.iter().all(|first| (first.tid, first.probe) != (thread.tid, thread.probe)))
        {
            notes.push(
                Problem::new("probes that were first opened during the profile have no functions of their own")
                    .fix("take it again"),
            );
        }
        snapshot.notes.splice(0..0, notes.into_iter().map(Into::into));
        snapshot
    }

    pub(crate) fn finish(mut self, app: &App) -> Snapshot {
        self.profiler.stop();
        if self.poll(app) || self.last.has_ended() {
            self.profiler.finish();
        }
        self.so_far()
    }
}

fn started_again() -> Problem {
    Problem::new("the session was started again or reset")
}
