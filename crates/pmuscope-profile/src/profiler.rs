//! Sampling some threads of one process.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use pmuscope_events::{Host, Problem};
use pmuscope_segment::ClaimReader;

use crate::event::SampledEvent;
use crate::names::Names;
use crate::space::AddressSpace;
use crate::task::Task;
use crate::thread::SampledThread;

/// How long to wait for the workers to reach a `begin`, as they start to claim and after their last samples.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
const STEP: Duration = Duration::from_millis(1);

/// What to sample, and what to find out about each sample.
#[derive(Clone, Debug)]
pub struct Sampling {
    pub event: Option<String>,
    /// The one node that is to get a profile, as [`Row::is_named`](pmuscope_snapshot::Row::is_named) takes it.
    pub node: Option<String>,
    pub frequency: u64,
    pub has_call_chains: bool,
    pub has_lines: bool,
    pub debug_dirs: Vec<PathBuf>,
}

pub struct Profiler {
    pub(crate) host: Host,
    pub(crate) event: SampledEvent,
    pub(crate) node: Option<String>,
    pub(crate) has_lines: bool,
    pub(crate) is_precise: bool,
    pub(crate) threads: Vec<SampledThread>,
    pub(crate) space: AddressSpace,
    pub(crate) names: Names,
    /// How many of the threads have been started.
    started: usize,
}

impl Default for Sampling {
    /// The frequency is a prime, so that it does not keep step with a timer of the application's.
    fn default() -> Self {
        Self {
            event: None,
            node: None,
            frequency: 997,
            has_call_chains: false,
            has_lines: false,
            debug_dirs: Vec::new(),
        }
    }
}

impl Profiler {
    pub fn new(host: Host, pid: u32, sampling: &Sampling) -> Result<Self, Problem> {
        let space = AddressSpace::of(pid, sampling.debug_dirs.clone()).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Problem::new(format!("there is no process {pid}")),
            _ => Problem::new(format!("cannot read the mappings of process {pid}: {error}"))
                .fix("run as root, or as its user if it has no capabilities and has not changed its user"),
        })?;
        let event =
            SampledEvent::choose(&host, sampling.event.as_deref(), sampling.frequency, sampling.has_call_chains)?;
        let (node, has_lines, names) = (sampling.node.clone(), sampling.has_lines, Names::default());
        Ok(Self { host, event, node, has_lines, is_precise: true, threads: Vec::new(), space, names, started: 0 })
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.threads.iter().map(|thread| &thread.task)
    }

    /// Adds a thread that has no nodes.
    pub fn add(&mut self, task: Task) -> Result<(), Problem> {
        let (ring, is_precise) = self.event.open(&self.host, &task, false)?;
        self.is_precise &= is_precise;
        self.threads.push(SampledThread::new(task, ring, None));
        Ok(())
    }

    /// Adds a worker's thread. `pass` has to give the worker the event and the log for its claims.
    pub fn add_worker(
        &mut self,
        task: Task,
        pass: impl FnOnce([BorrowedFd<'_>; 2]) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let (ring, _) = self.event.open(&self.host, &task, true)?;
        let claims = ClaimReader::create(ring.data_bytes)
            .map_err(|errno| Problem::new(format!("cannot make the memory for a worker's claims: {errno}")))?;
        pass([ring.descriptor(), claims.file()])?;
        self.is_precise = false;
        self.threads.push(SampledThread::new(task, ring, Some(claims)));
        Ok(())
    }

    /// Waits a moment for the workers to start claiming. One that is asleep does so as it wakes.
    pub fn await_workers(&self) {
        let start = Instant::now();
        let are_claiming =
            || self.threads.iter().filter_map(|thread| thread.claims.as_ref()).all(ClaimReader::has_started);
        while !are_claiming() && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(STEP);
        }
    }

    /// Starts to sample the threads that have been added since the last call.
    pub fn start(&mut self) {
        for thread in &mut self.threads[self.started..] {
            thread.start();
        }
        self.started = self.threads.len();
    }

    /// Takes the new samples. At the default frequency, the rings hold those of about a second.
    pub fn poll(&mut self) {
        self.space.start_poll();
        for thread in &mut self.threads {
            thread.poll(&mut self.space);
            if !self.event.has_kernel {
                thread.update_cpu_time();
            }
        }
    }

    /// Takes no more samples. The workers go on to claim the last ones.
    pub fn stop(&mut self) {
        for thread in &mut self.threads {
            thread.ring.disable();
        }
    }

    /// Takes the last samples after a stop. Those that have not been claimed by then are no node's.
    pub fn finish(&mut self) {
        let start = Instant::now();
        self.poll();
        while self.threads.iter().any(SampledThread::awaits_claims) && start.elapsed() < LONGEST_WAIT {
            std::thread::sleep(STEP);
            self.poll();
        }
        for thread in &mut self.threads {
            thread.give_up_claims();
        }
    }
}
