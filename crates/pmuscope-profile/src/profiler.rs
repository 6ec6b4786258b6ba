//! Sampling some threads of one process.

use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use pmuscope_events::{Host, Problem};
use pmuscope_segment::ClaimReader;
use rustix::param::page_size;

use crate::event::SampledEvent;
use crate::names::Symboliser;
use crate::options::ProfileOptions;
use crate::ring::{LEAST_RING_PAGES, SampleRing, descriptor};
use crate::space::AddressSpace;
use crate::task::LiveThread;
use crate::thread::SampledThread;
use crate::trial::choose_event;

/// How long to wait for the workers to reach a `begin`, as they start to claim and after their last samples.
const LONGEST_WAIT: Duration = Duration::from_millis(50);
const STEP: Duration = Duration::from_millis(1);

pub struct Profiler {
    pub(crate) host: Host,
    pub(crate) event: SampledEvent,
    /// What one sample costs, in nanoseconds.
    pub(crate) sample_cost: Option<f64>,
    pub(crate) node: Option<String>,
    pub(crate) has_lines: bool,
    pub(crate) is_precise: bool,
    pub(crate) threads: Vec<SampledThread>,
    pub(crate) space: AddressSpace,
    pub(crate) names: Symboliser,
    /// How many of the threads have been started.
    started: usize,
}

impl Profiler {
    /// `workers` are the threads that will make claims. Unless an event is named, it is `cycles` if those count in them.
    pub fn new(host: Host, pid: u32, workers: &[LiveThread], sampling: &ProfileOptions) -> Result<Self, Problem> {
        // The kernel takes an id in this process's pid namespace, so /proc has to give the same ones.
        if std::fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into()) {
            return Err(
                Problem::new("/proc is not that of this pid namespace").fix("mount one that is, or run on the host")
            );
        }
        let space = AddressSpace::of(pid, sampling.debug_dirs.clone()).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Problem::new(format!("there is no process {pid}")),
            _ => Problem::new(format!("cannot read the mappings of process {pid}: {error}"))
                .fix("run as root, or as its user if it has no capabilities and has not changed its user"),
        })?;
        let (mut event, sample_cost) = choose_event(&host, sampling, workers.first())?;
        if !workers.iter().all(|worker| worker.may_sample_kernel(&host)) {
            let why =
                Problem::new("the kernel is not sampled, as the application could read its addresses in the samples");
            event.leave_out_kernel(why.fix("use `profile -p` as root, or give the application CAP_PERFMON"));
        }
        let (node, has_lines, names) = (sampling.node.clone(), sampling.has_lines, Symboliser::default());
        Ok(Self {
            host,
            event,
            sample_cost,
            node,
            has_lines,
            is_precise: true,
            threads: Vec::new(),
            space,
            names,
            started: 0,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// The sizes of ring to try, in pages, the best first.
    fn ring_sizes(&self) -> impl Iterator<Item = usize> + use<> {
        let best = (if self.event.has_call_chains { 512 << 10 } else { 128 << 10 }) / page_size();
        std::iter::successors(Some(best), |pages| (*pages > LEAST_RING_PAGES).then_some(pages / 2))
    }

    /// Adds a thread that has no nodes.
    pub fn add(&mut self, task: LiveThread) -> Result<(), Problem> {
        for pages in self.ring_sizes() {
            let (counter, is_precise) = self.event.open(&self.host, task.tid, task.cpu().unwrap_or(0), true)?;
            if let Ok(ring) = SampleRing::map(counter, pages) {
                self.is_precise &= is_precise;
                self.threads.push(SampledThread::new(task, ring, None));
                return Ok(());
            }
        }
        Err(Problem::new("a ring for the samples takes more memory than may be locked")
            .fix("raise `ulimit -l`, or the sysctl kernel.perf_event_mlock_kb"))
    }

    /// Adds a worker's thread. `pass` has to give the application the event and the log for its claims.
    ///
    /// The application maps the ring first, and unmaps it last. The kernel charges a ring to the process that maps it
    /// first and credits the one that unmaps it last, so any other order would spoil its count of pinned memory.
    ///
    /// A worker gets no precise samples. The kernel may write one after the lap that it belongs to.
    pub fn add_worker(
        &mut self,
        task: LiveThread,
        pass: impl Fn([BorrowedFd<'_>; 2]) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let (counter, _) = self.event.open(&self.host, task.tid, task.cpu().unwrap_or(0), false)?;
        let mut refusal = Ok(());
        for pages in self.ring_sizes() {
            let claims = ClaimReader::create(pages * page_size())
                .map_err(|errno| Problem::new(format!("cannot make the memory for a worker's claims: {errno}")))?;
            refusal = pass([descriptor(&counter), claims.file()]);
            if refusal.is_ok() {
                let ring = SampleRing::map(counter, pages)
                    .map_err(|error| Problem::new(format!("cannot map the samples' ring: {error}")))?;
                self.is_precise = false;
                self.threads.push(SampledThread::new(task, ring, Some(claims)));
                break;
            }
        }
        refusal
    }

    /// Frees the events of the threads that are not among these.
    pub fn keep_only(&mut self, living: &[LiveThread]) {
        let living: HashSet<u32> = living.iter().map(|task| task.tid).collect();
        for thread in self.threads.iter_mut().filter(|thread| !living.contains(&thread.task.tid)) {
            thread.end(&mut self.space);
        }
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

    /// Takes the new samples. At the default frequency, the rings hold those of a few seconds.
    pub fn poll(&mut self) {
        self.space.refresh();
        for thread in &mut self.threads {
            thread.poll(&mut self.space);
            if self.event.why_no_kernel.is_some() && !thread.has_ended() {
                thread.update_cpu_time();
            }
        }
    }

    /// Takes no more samples. The workers go on to claim the last ones.
    pub fn stop(&mut self) {
        for thread in &mut self.threads {
            thread.stop();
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
            thread.finish();
        }
    }
}
