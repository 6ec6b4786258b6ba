//! Following what the counted threads start and execute, which their counts do not show.
//!
//! When a task executes a program that gains privileges, the kernel takes its events away, and they keep the counts that
//! they had. The kernel then writes the record of an exit between the record of the exec and that of the program's first
//! mapping (`begin_new_exec` in fs/exec.c). A program that keeps its events always maps its code before it ends.

use std::collections::{HashMap, HashSet};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use pmuscope_counter::PerfTarget;
use pmuscope_events::Problem;
use rustix::io::Errno;
use rustix::param::page_size;

use crate::cpus;
use crate::descriptors::leaving_spare;
use crate::ring::{Feed, PerfRing, TaskChange, TaskRecord};

/// A ring of this size holds the records of about 400 programs, and takes half of what any user may lock for a CPU.
const LARGEST_RING: usize = 256 << 10;
const SMALLEST_RING: usize = 16 << 10;
/// About how long the kernel takes to give a new task one of our events, and to take it down again.
const NANOSECONDS_PER_FEED: u64 = 3000;

/// The families of a run's threads, or of its command. The default follows nothing.
#[derive(Default)]
pub(crate) struct Tracker {
    rings: Vec<PerfRing>,
    families: HashMap<PerfTarget, Lineage>,
    subject_of_feed: HashMap<u64, PerfTarget>,
    /// Records that wait until every ring has been read up to their time.
    pending: Vec<TaskRecord>,
    /// Why no family's history is known, if the rings did not open or have overflowed.
    failure: Option<Arc<Problem>>,
}

/// A subject, and all that it has started since it was first followed.
#[derive(Debug, Default)]
struct Lineage {
    feeds: Vec<Feed>,
    /// The tasks that were started and have not ended.
    descendants: HashSet<u32>,
    /// The program of each task that is between an exec and its first mapping.
    loading: HashMap<u32, String>,
    history: History,
}

/// What has happened to a family so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub(crate) has_descendants: bool,
    /// How many of the family's tasks the kernel has stopped counting.
    pub(crate) detached: u32,
    /// About how much kernel time following has added to the tasks that were started.
    pub(crate) added_nanoseconds: u64,
    /// Why this history may be incomplete, in which case the counts may be too.
    pub(crate) unknown: Option<Arc<Problem>>,
    /// Why the family's counts cannot be trusted.
    pub(crate) of_family: Option<Arc<Problem>>,
    /// Why the counts of the subject alone cannot be trusted.
    pub(crate) of_subject: Option<Arc<Problem>>,
}

impl Tracker {
    /// A tracker that cannot open its rings gives the reason in every history.
    pub(crate) fn open() -> Self {
        match open_rings() {
            Ok(rings) => Self { rings, ..Self::default() },
            Err(errno) => Self { failure: Some(cannot_follow(errno)), ..Self::default() },
        }
    }

    /// Starts following a subject, and forgets what was known of it.
    pub(crate) fn follow(&mut self, subject: PerfTarget) {
        self.forget(subject);
        let mut family = Lineage::default();
        match self.rings.iter().map(|ring| leaving_spare(|| ring.follow(subject))).collect() {
            Ok(feeds) => family.feeds = feeds,
            Err(errno) => family.history = History::default().in_doubt(&cannot_follow(errno)),
        }
        self.subject_of_feed.extend(family.feeds.iter().map(|feed| (feed.id(), subject)));
        self.families.insert(subject, family);
    }

    pub(crate) fn forget(&mut self, subject: PerfTarget) {
        let Some(family) = self.families.remove(&subject) else { return };
        for feed in family.feeds {
            self.subject_of_feed.remove(&feed.id());
        }
    }

    pub(crate) fn open_events(&self) -> usize {
        self.rings.len() + self.subject_of_feed.len()
    }

    /// The descriptors, one of which becomes readable when it is time to call [`Tracker::catch_up`].
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(PerfRing::descriptor)
    }

    /// Takes in every record that was written before this call.
    pub(crate) fn catch_up(&mut self) {
        // A task can write to a ring that has just been read, move, and write to one that has not. The second pass
        // finds every record that led up to those of the first.
        self.drain();
        let Some(horizon) = self.pending.iter().map(|record| record.time).max() else { return };
        self.drain();
        self.pending.sort_by_key(|record| record.time);
        let ready = self.pending.partition_point(|record| record.time <= horizon);
        for record in self.pending.drain(..ready) {
            if let Some(subject) = self.subject_of_feed.get(&record.feed)
                && let Some(family) = self.families.get_mut(subject)
            {
                family.take_in(record);
            }
        }
    }

    pub(crate) fn history(&self, subject: PerfTarget) -> History {
        match (self.families.get(&subject), &self.failure) {
            (None, _) => History::default(),
            (Some(family), Some(problem)) => family.history.clone().in_doubt(problem),
            (Some(family), None) => family.history.clone(),
        }
    }

    /// How many of the tasks that a subject has started are still there.
    pub(crate) fn living_descendants(&self, subject: PerfTarget) -> usize {
        self.families.get(&subject).map_or(0, |family| family.descendants.len())
    }

    /// Whether a task that is still there was started by one that is followed.
    pub(crate) fn is_descendant(&self, tid: u32) -> bool {
        self.families.values().any(|family| family.descendants.contains(&tid))
    }

    fn drain(&mut self) {
        for ring in &mut self.rings {
            if !ring.drain(&mut self.pending) && self.failure.is_none() {
                let problem = Problem::new(
                    "threads and programs started faster than pmuscope could read the kernel's records of them, so it \
                     cannot tell whether all were counted",
                );
                self.failure = Some(problem.fix("leave pmuscope a CPU to run on, or count CPUs with -a or -C").into());
            }
        }
    }
}

impl Lineage {
    fn take_in(&mut self, record: TaskRecord) {
        match record.action {
            TaskChange::Started(tid) => {
                self.descendants.insert(tid);
                self.history.has_descendants = true;
                self.history.added_nanoseconds += NANOSECONDS_PER_FEED * self.feeds.len() as u64;
            }
            TaskChange::Executed(program) => {
                self.loading.insert(record.tid, program);
            }
            TaskChange::Mapped => {
                self.loading.remove(&record.tid);
            }
            TaskChange::Left => {
                let was_descendant = self.descendants.remove(&record.tid);
                let Some(program) = self.loading.remove(&record.tid) else { return };
                let problem = Arc::new(gained_privileges(&program));
                self.history.detached += 1;
                if !was_descendant {
                    self.history.of_subject.get_or_insert(Arc::clone(&problem));
                }
                self.history.of_family.get_or_insert(problem);
            }
        }
    }
}

impl History {
    /// The subject may have started or executed anything beyond what this history has.
    fn in_doubt(self, why: &Arc<Problem>) -> Self {
        Self { has_descendants: true, unknown: Some(Arc::clone(why)), ..self }
    }
}

/// Opens the largest rings that the limit on locked memory allows.
fn open_rings() -> Result<Vec<PerfRing>, Errno> {
    let (cpus, mut bytes) = (cpus::that_can_run_tasks(), LARGEST_RING.max(page_size()));
    loop {
        match cpus.iter().map(|cpu| leaving_spare(|| PerfRing::open(*cpu, bytes))).collect() {
            Err(Errno::PERM | Errno::NOMEM) if bytes > SMALLEST_RING.max(page_size()) => bytes /= 2,
            rings => return rings,
        }
    }
}

fn gained_privileges(program: &str) -> Problem {
    Problem::new(format!(
        "the kernel stopped counting a thread when it executed `{program}`, as it does for a program that is setuid, \
         setgid or unreadable, or has file capabilities"
    ))
    .fix("run pmuscope itself with those privileges and the program without sudo, or attach with -p once it runs")
}

fn cannot_follow(errno: Errno) -> Arc<Problem> {
    let fix = match errno {
        Errno::MFILE | Errno::NFILE => "raise `ulimit -n`: it takes a descriptor for each thread on each CPU",
        Errno::PERM | Errno::NOMEM => "raise `ulimit -l` or kernel.perf_event_mlock_kb: it locks 20 KiB for each CPU",
        _ => "count CPUs with -a or -C",
    };
    let reason = format!("pmuscope cannot follow what the threads execute, to tell whether all are counted: {errno}");
    Problem::new(reason).fix(fix).into()
}
