//! What runs leave behind that did not close their session: how much of it is kept, and removing the rest.

use std::cmp::Reverse;
use std::fs::{self, Metadata, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_counter::RiskyCall;
use pmuscope_events::{Problem, locked};
use pmuscope_output::identity;
use pmuscope_snapshot::State;
use rustix::process::geteuid;
use rustix::time::{ClockId, clock_gettime};

use crate::chunks::{self, Header};
use crate::exit::Exit;
use crate::layout::{Remains, is_of_other_release};
use crate::mapping::Mapping;
use crate::shm::{Access, Shm};
use crate::{directory, file};

/// The limits on the crashed runs of one user in one directory. The latest run, and the latest of the
/// application that is starting, are kept whatever their size.
const MAX_RUNS_OF_APP: usize = 8;
const MAX_RUNS: usize = 32;
const MAX_BYTES: u64 = 1 << 30;
/// How many crashed runs of one user are kept whose file may be in a directory that the caller cannot see.
const MAX_UNSEEN: usize = 8;
/// The sticky bit, which means nothing else on a file, marks a crashed run whose application has started again.
const RESTARTED: u32 = 0o1000;

/// The files of this process's sessions, which it must not open again: closing any descriptor drops a record lock.
pub(crate) static OWN_FILES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// A run whose process has ended, and whose file is still there.
#[derive(Debug)]
pub struct CrashedRun {
    pub path: PathBuf,
    /// Why the caller cannot tell what the file holds, if somebody else could.
    pub foreign: Option<Foreign>,
    remains: Remains,
    /// How the process ended, if its watcher has recorded that.
    exit: Option<Exit>,
    metadata: Metadata,
    /// The run's shared memory, with the first chunk last.
    chunks: Vec<Shm>,
    /// How much memory the run takes.
    bytes: u64,
}

/// Who could read a run that the caller cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Foreign {
    /// A process in the IPC namespace that has the run's totals.
    Namespace,
    /// The release that wrote the run, which also knows whether the application is still running.
    Release,
}

impl CrashedRun {
    /// The runs in a directory that the caller may read. The one with the latest sign of life comes first.
    pub fn all(dir: &Path) -> Vec<Self> {
        Self::owned_by(dir, None)
    }

    /// Whether the run has a trace that nobody has recovered.
    pub fn has_trace(&self) -> bool {
        self.remains.has_trace
    }

    /// Removes the file and the memory if the caller may, and says whether it did.
    pub fn remove(&self) -> bool {
        if fs::remove_file(&self.path).is_err() {
            return false;
        }
        let _ = fs::remove_file(directory::socket_beside(&self.path));
        for chunk in &self.chunks {
            chunk.remove();
        }
        true
    }

    /// Whether the run was only asked to stop, and has no trace either. Such a run is evidence of nothing.
    fn is_dispensable(&self) -> bool {
        !self.has_trace() && self.exit.is_some_and(|exit| exit.state() == State::Ended)
    }

    fn owned_by(dir: &Path, uid: Option<u32>) -> Vec<Self> {
        let own = locked(&OWN_FILES).clone();
        let mut runs = Vec::new();
        // A directory that can be written and not listed is still of use.
        for path in directory::list(dir, true).unwrap_or_default() {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if !own.iter().any(|own| own.ends_with(name.trim_start_matches('.'))) {
                runs.extend(Self::at(&path, uid));
            }
        }
        // The clock starts again at each boot, and a directory on a disk may have runs from before that.
        let booted = clock_gettime(ClockId::Realtime).tv_sec - clock_gettime(ClockId::Boottime).tv_sec;
        runs.sort_by_key(|run| {
            let last_seen = if run.metadata.mtime() >= booted { run.remains.last_seen } else { 0 };
            Reverse((last_seen, run.metadata.modified().ok()))
        });
        runs
    }

    fn at(path: &Path, uid: Option<u32>) -> Option<Self> {
        let file = directory::open(path).ok()?;
        let metadata = file.metadata().ok()?;
        // An empty hidden file may have been created a moment ago, and be about to be locked.
        let is_new = metadata.len() == 0 && path.file_name()?.to_string_lossy().starts_with('.');
        if is_new || uid.is_some_and(|uid| uid != metadata.uid()) || file::is_alive(&file).ok()? {
            return None;
        }
        file::wait_for_watcher(&file);
        let (path, bytes) = (path.to_owned(), 512 * metadata.blocks());
        let exit = Exit::recorded_in(&file);
        let mut run =
            Self { path, foreign: None, remains: Remains::default(), exit, metadata, chunks: Vec::new(), bytes };
        let word_of_file = |word| file::word_at(&file, word);
        match chunks::named_in(&file) {
            Some(_) if chunks::is_in_other_namespace(&file) => run.foreign = Some(Foreign::Namespace),
            Some(name) => run.remains = run.examine_chunks(name).unwrap_or_default(),
            None if is_of_other_release(word_of_file) => run.foreign = Some(Foreign::Release),
            None => run.remains = Remains::read(word_of_file),
        }
        if file::is_closed(&file) {
            (run.foreign, run.remains.is_closed) = (None, true);
        }
        Some(run)
    }

    /// Finds the run's chunks, and reads them.
    fn examine_chunks(&mut self, name: u64) -> Option<Remains> {
        RiskyCall::SharedMemory.check().ok()?;
        let first = Shm::find(name).ok().filter(|first| first.creator() == self.metadata.uid())?;
        let mapping = chunks::map_first(&first)?;
        let (header, start) = Header::split(mapping.words())?;
        // A copy of the file names the same memory, which is not its to remove.
        let is_this = |found: Metadata| identity(&found) == identity(&self.metadata);
        if header.path().symlink_metadata().map_or(first.attachments() == 0, is_this) {
            self.chunks = header.later(&first, 0).chain([first]).collect();
        }
        // Under mlockall(MCL_FUTURE), mapping a large run may fail. Its workers' signs of life are then not seen.
        let later = header.later(&first, 0).map_while(|chunk| Mapping::of_shm(&chunk, Access::Read).ok());
        let later = Vec::from_iter(later);
        self.bytes += self.chunks.iter().map(|chunk| chunk.bytes() as u64).sum::<u64>();
        Some(Remains::read(|mut word| {
            for words in [start].into_iter().chain(later.iter().map(Mapping::words)) {
                match words.get(word as usize) {
                    Some(found) => return Some(found.load(Relaxed)),
                    None => word -= words.len() as u64,
                }
            }
            None
        }))
    }

    fn prefix(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        name[..name.rfind('.').map_or(0, |dot| dot + 1)].to_owned()
    }
}

/// Whether the application of a crashed run has started again since.
pub fn has_restarted(file: &Metadata) -> bool {
    file.mode() & RESTARTED != 0
}

/// Removes the caller's crashed runs that are over the limits, before `app` starts. The result says which those were.
pub(crate) fn make_room(dir: &Path, app: &str) -> Option<Problem> {
    let mut runs = CrashedRun::owned_by(dir, Some(geteuid().as_raw()));
    runs.retain(|run| run.foreign != Some(Foreign::Release));
    // A run that never got its name has nothing to show.
    let is_litter = |run: &mut CrashedRun| run.remains.is_closed || run.prefix().starts_with('.');
    for run in runs.extract_if(.., is_litter) {
        run.remove();
    }
    let own_prefix = directory::prefix(app);
    let crashes = || runs.iter().filter(|run| !run.is_dispensable());
    let latest = [crashes().next(), crashes().find(|run| run.prefix() == own_prefix)];
    let latest = Vec::from_iter(latest.into_iter().flatten().map(|run| run.path.clone()));
    // Of the others, those with a trace are the last to go.
    runs.sort_by_key(|run| (!latest.contains(&run.path), !run.has_trace(), run.is_dispensable()));
    let (mut kept, mut bytes, mut dropped) = (Vec::<String>::new(), 0, Vec::new());
    for run in &runs {
        let of_app = kept.iter().filter(|prefix| **prefix == run.prefix()).count();
        let counted_bytes = if latest.contains(&run.path) { 0 } else { run.bytes };
        if of_app < MAX_RUNS_OF_APP && kept.len() < MAX_RUNS && bytes + counted_bytes <= MAX_BYTES {
            kept.push(run.prefix());
            bytes += counted_bytes;
            if run.prefix() == own_prefix {
                let restarted = Permissions::from_mode(run.metadata.mode() | RESTARTED);
                let _ = directory::open(&run.path).and_then(|file| file.set_permissions(restarted));
            }
        } else if run.remove() && !run.is_dispensable() {
            dropped.push(run);
        }
    }
    remove_memory_without_file(MAX_UNSEEN);
    let first = dropped.first()?.path.display();
    let others = if dropped.len() > 1 { format!(" and {} more", dropped.len() - 1) } else { String::new() };
    let traces = dropped.iter().filter(|run| run.has_trace()).count();
    let traces =
        if traces > 0 { format!(", of which {traces} had a trace that was not recovered") } else { String::new() };
    let reason = format!(
        "crashed runs were dropped, as the limits are {MAX_RUNS_OF_APP} of an application, {MAX_RUNS} in all and {} GiB: \
         {first}{others}{traces}",
        MAX_BYTES >> 30
    );
    Some(
        Problem::new(reason)
            .fix("after a crash, run `pmuscope show` or `pmuscope trace recover`, then `list apps --clean`"),
    )
}

/// Frees the shared memory of the caller's crashed runs whose file has been removed by other means.
///
/// A file that is not found may be in another mount namespace, so the latest `max_unseen` of those are kept.
pub fn remove_memory_without_file(max_unseen: usize) {
    if RiskyCall::SharedMemory.check().is_err() {
        return;
    }
    let mut unused = Shm::all();
    unused.retain(|shm| shm.attachments() == 0 && shm.creator() == geteuid().as_raw());
    unused.sort_by_key(|shm| Reverse(shm.created()));
    let mut unseen = 0;
    for first in unused {
        let Some(mapping) = chunks::map_first(&first) else { continue };
        let Some((header, _)) = Header::split(mapping.words()) else { continue };
        let path = header.path();
        if path.exists() || directory::hidden(&path).exists() {
            continue;
        }
        let is_its_directory = |found: Metadata| identity(&found) == header.directory();
        let is_removed = path.parent().is_some_and(|dir| dir.metadata().is_ok_and(is_its_directory));
        if !is_removed {
            unseen += 1;
        }
        if is_removed || unseen > max_unseen {
            for chunk in header.later(&first, 0).chain([first]) {
                chunk.remove();
            }
        }
    }
}
