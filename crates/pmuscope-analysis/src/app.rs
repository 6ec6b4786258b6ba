//! Another process's session, seen through its segment. Nothing here asks the application for anything, and only
//! draining writes.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use pmuscope_events::Problem;
use pmuscope_output::identity;
use pmuscope_segment::file::is_closed;
use pmuscope_segment::{
    Access, Exit, Position, Process, SessionDescription, directory, has_restarted, monotonic_offset,
};
use pmuscope_snapshot::{Snapshot, State};
use pmuscope_trace::{Drain, Portion};

use crate::attached::{AttachedSegment, refusal};

/// An open segment. It can still be read after the application has ended and the file is gone.
#[derive(Debug)]
pub struct App {
    pub path: PathBuf,
    pub uid: u32,
    /// The session, as it was when the segment was opened.
    pub description: SessionDescription,
    /// How many threads the session had when the segment was opened.
    pub threads: usize,
    /// How many more threads the session had then, whose rows are missing.
    pub missing_threads: u32,
    /// When the file was made, which is about when the application started.
    pub created: Option<SystemTime>,
    /// Whether the application has crashed, and another of its name has started since.
    pub has_restarted: bool,
    is_closed: bool,
    segment: AttachedSegment,
}

/// What came of [`App::drain`].
#[derive(Clone, Debug)]
pub struct DrainPass {
    /// The session, as it was during the pass.
    pub session: SessionDescription,
    /// The application's state. A frozen application counts as running here.
    pub state: State,
    /// Why some rings could not be seen, if they could not.
    pub hidden: Option<Problem>,
    /// Whether the trace could be written.
    pub written: Result<(), Problem>,
}

/// A file that is named like a segment, and cannot be read as one.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub path: PathBuf,
    pub problem: Problem,
}

impl App {
    /// Every segment in a directory, opened one at a time. A directory that does not exist has none.
    ///
    /// A segment with several hard links is given once, and each of its other names is [`Unreadable`].
    pub fn all(dir: &Path) -> Result<impl Iterator<Item = Result<Self, Unreadable>> + use<>, Problem> {
        let paths = match directory::list(dir, false) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| refusal(&error).context(format!("cannot list {}", dir.display())))?,
        };
        let (mut names, offset) = (HashMap::new(), monotonic_offset());
        Ok(paths.into_iter().filter_map(move |path| {
            let opened = directory::open(&path).map_err(|error| refusal(&error));
            // An application that has given up root could not remove its file.
            if opened.as_ref().is_ok_and(is_closed) {
                return None;
            }
            match opened.and_then(|file| Self::unless_stray(&path, file, &mut names, offset)) {
                Ok(app) if app.is_closed => None,
                Ok(app) => Some(Ok(app)),
                // The session has just been closed.
                Err(_) if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) => None,
                Err(problem) => Some(Err(Unreadable { path, problem })),
            }
        }))
    }

    /// The segment in one file.
    pub fn open(path: &Path) -> Result<Self, Problem> {
        Self::new(path, directory::open(path).map_err(|error| refusal(&error))?, monotonic_offset())
    }

    /// Reads a segment, unless `path` is a stray hard link to it. `names` holds the name that counts for each device
    /// and inode: the one that the application gave the file, or else the first that was seen.
    fn unless_stray(
        path: &Path,
        file: File,
        names: &mut HashMap<(u64, u64), PathBuf>,
        offset: i64,
    ) -> Result<Self, Problem> {
        let stray = |name: &Path| Problem::new(format!("it is a stray link to {}", name.display())).fix("remove it");
        let inode = identity(&file.metadata().map_err(|error| refusal(&error))?);
        if let Some(name) = names.get(&inode)
            && name != path
        {
            return Err(stray(name));
        }
        let app = Self::new(path, file, offset)?;
        let given = path.with_file_name(directory::file_name(&app.description));
        if given != path && given.symlink_metadata().is_ok_and(|found| identity(&found) == inode) {
            let problem = stray(&given);
            names.insert(inode, given);
            return Err(problem);
        }
        names.insert(inode, path.to_owned());
        Ok(app)
    }

    fn new(path: &Path, file: File, monotonic_offset: i64) -> Result<Self, Problem> {
        let segment = AttachedSegment::open(path, file, Access::Read, monotonic_offset)?;
        let metadata = segment.metadata()?;
        let (description, threads, missing_threads, is_closed) = segment.read(&unseen(), State::Running, |found| {
            Ok((found.description.clone(), found.thread_count(), found.missing_threads(), found.is_closed()))
        })?;
        Ok(Self {
            path: path.to_owned(),
            uid: metadata.uid(),
            description,
            threads,
            missing_threads,
            created: metadata.created().or_else(|_| metadata.modified()).ok(),
            has_restarted: has_restarted(&metadata),
            is_closed,
            segment,
        })
    }

    /// The application's pid in the caller's pid namespace, if it is alive and visible there.
    pub fn pid_here(&self) -> Option<u32> {
        self.segment.pid()
    }

    pub fn state(&self) -> State {
        self.observe().0
    }

    /// The totals so far.
    pub fn snapshot(&self) -> Result<Snapshot, Problem> {
        let (state, process) = self.observe();
        if state.has_ended() {
            return self.last_snapshot(self.segment.exit());
        }
        let mut snapshot = self.segment.read(&process, state, |contents| contents.snapshot())?;
        if state == State::Frozen {
            let problem = Problem::new("the application is frozen by a signal, a debugger or its cgroup");
            set_state(&mut snapshot, state, problem.fix("its totals stand still until it is resumed"));
        }
        Ok(snapshot)
    }

    /// The totals of an application whose threads have stopped for good, with its exit status if that is known.
    pub fn last_snapshot(&self, exit: Option<Exit>) -> Result<Snapshot, Problem> {
        let state = state_after(exit);
        let mut snapshot = self.segment.read(&forgotten(), state, |contents| contents.snapshot())?;
        let fate = match exit {
            Some(exit) if state == State::Crashed => format!("crashed, and {exit}"),
            Some(exit) => exit.to_string(),
            None => "crashed, or was killed".to_owned(),
        };
        let reason =
            format!("the application {fate}: these are its last totals, and `seconds` ends at its last sign of life");
        set_state(&mut snapshot, state, Problem::new(reason).fix("`pmuscope list apps --clean` removes them"));
        Ok(snapshot)
    }

    /// The names of the nodes, by id.
    pub fn node_names(&self) -> Result<Vec<Arc<str>>, Problem> {
        self.segment.read(&unseen(), self.state(), |contents| {
            Ok((0..contents.node_count()).map(|node| contents.node_name(Position(node))).collect())
        })
    }

    /// Reads the totals a few nodes at a time, so that at most `max_rows` rows of nodes are in memory at once.
    ///
    /// Each part is a snapshot with every thread's own row, and with all the rows of some nodes. `start` sees the first
    /// part, and `add` then sees each part, the first included. If the session is steered meanwhile, the reading
    /// starts again.
    pub fn fold_parts<T>(
        &self,
        max_rows: usize,
        start: impl Fn(&Snapshot) -> T,
        add: impl Fn(&mut T, &mut Snapshot),
    ) -> Result<T, Problem> {
        let (state, process) = self.observe();
        self.segment.read(&process, state, |contents| {
            let positions: Vec<Position> = contents.positions().collect();
            let nodes_per_part = (max_rows / contents.thread_count().max(1)).max(1);
            let end = positions.get(nodes_per_part).copied().unwrap_or(Position(Position::COUNT));
            let mut part = contents.snapshot_before(end)?;
            if !contents.is_closed() {
                part.state = Some(state);
            }
            let mut total = start(&part);
            add(&mut total, &mut part);
            for positions in positions.chunks(nodes_per_part).skip(1) {
                part.rows.retain(|row| row.subject.node().is_none());
                part.rows.extend(contents.node_rows(positions)?);
                add(&mut total, &mut part);
            }
            Ok(total)
        })
    }

    /// Lets [`App::drain`] write to the segment. That takes the application's user, or root.
    pub fn open_for_draining(&mut self) -> Result<(), Problem> {
        let cannot = |problem: Problem| problem.context(format!("cannot drain {}", self.path.display()));
        self.segment = self.segment.writable().map_err(cannot)?;
        Ok(())
    }

    /// Adds what is new in the application's rings to a trace, and all that is left once the application has ended.
    ///
    /// After [`App::open_for_draining`], the workers are also told what has been taken, which frees their pages.
    pub fn drain(&self, drain: &mut Drain, portion: Portion) -> Result<DrainPass, Problem> {
        let state = if self.segment.is_alive() { State::Running } else { state_after(self.segment.exit()) };
        let mut written = Ok(());
        let (session, state, hidden) = self.segment.read(&unseen(), state, |contents| {
            let state = if contents.is_closed() { State::Closed } else { state };
            let portion = if state.has_ended() { Portion::Last } else { portion };
            let frees_pages = self.segment.is_writable() && !state.has_ended();
            written = drain.take(contents, portion, frees_pages).and(written.clone());
            Ok((contents.description.clone(), state, contents.hidden_threads()))
        })?;
        Ok(DrainPass { session, state, hidden, written })
    }

    /// Records that a crashed run's trace has been saved, so that `--clean` may remove it.
    pub fn mark_recovered(&mut self) -> Result<(), Problem> {
        self.open_for_draining()?;
        self.segment.read(&unseen(), State::Crashed, |contents| {
            contents.mark_recovered();
            Ok(())
        })
    }

    fn observe(&self) -> (State, Process) {
        if !self.segment.is_alive() {
            return (state_after(self.segment.exit()), forgotten());
        }
        let process = self.pid_here().and_then(|pid| Process::other(pid, self.description.pid)).unwrap_or_else(unseen);
        (if process.is_frozen() { State::Frozen } else { State::Running }, process)
    }
}

impl DrainPass {
    /// Fails unless the trace was written, and has every ring.
    pub fn outcome(self) -> Result<(), Problem> {
        self.written?;
        match self.hidden {
            Some(problem) => Err(problem),
            None => Ok(()),
        }
    }
}

impl Unreadable {
    /// Whether the file's name is that of this application's segment, by its name, its pid or its session.
    pub fn may_be(&self, app: &str) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(&directory::prefix(app))
            || name.rsplit('.').next().is_some_and(|ids| ids.split('-').any(|id| id == app))
    }
}

impl From<Unreadable> for Problem {
    fn from(unreadable: Unreadable) -> Self {
        unreadable.problem.context(format!("cannot read {}", unreadable.path.display()))
    }
}

/// An application that has died is taken to have crashed, unless its exit status says otherwise.
fn state_after(exit: Option<Exit>) -> State {
    exit.map_or(State::Crashed, Exit::state)
}

/// Gives a snapshot the state that was seen from outside, and a note on it, unless the session has been closed.
fn set_state(snapshot: &mut Snapshot, state: State, note: Problem) {
    if snapshot.state != Some(State::Closed) {
        snapshot.state = Some(state);
        snapshot.notes.insert(0, note.into());
    }
}

fn forgotten() -> Process {
    let problem = Problem::new("the application has ended, and /proc has forgotten its threads");
    Process::unknown(problem.fix("record it while it runs"))
}

fn unseen() -> Process {
    let problem = Problem::new("/proc does not show the application, so whether it is frozen is not known either");
    Process::unknown(problem.fix("run in its pid namespace or the host's, with /proc not hiding other users"))
}
