//! The directory of segments: what they are called, and which of them have lost their owner.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use rustix::fs::OFlags;
use rustix::process::geteuid;

const PREFIX: &str = "pmuscope.";

/// How many crashed runs of other applications a new session leaves to be looked at.
const KEPT_CRASHED: usize = 8;

/// The sessions of this process. It must not open their files again: closing any descriptor drops a record lock.
pub(super) static OWN_SESSIONS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Where segments live.
pub fn segment_dir() -> PathBuf {
    std::env::var_os("PMUSCOPE_DIR").filter(|dir| !dir.is_empty()).map_or_else(|| "/dev/shm".into(), PathBuf::from)
}

/// What is in front of `PID-SESSION` in the name of an application's segment.
pub(crate) fn prefix(app: &str) -> String {
    format!("{PREFIX}{}.", app.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_"))
}

/// The regular files in `dir` that are named like segments, or with `hidden` like ones that are being made.
pub(crate) fn list(dir: &Path, hidden: bool) -> io::Result<Vec<PathBuf>> {
    let is_segment = |entry: &fs::DirEntry| {
        let name = entry.file_name().to_string_lossy().into_owned();
        is_segment_name(name.strip_prefix('.').filter(|_| hidden).unwrap_or(&name))
            && entry.file_type().is_ok_and(|kind| kind.is_file())
    };
    let mut paths: Vec<PathBuf> = fs::read_dir(dir)?.flatten().filter(is_segment).map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

/// All of it has to fit, as these files get removed, and a user may keep `pmuscope.fwd.json` beside them.
fn is_segment_name(name: &str) -> bool {
    let ids = name.strip_prefix(PREFIX).and_then(|rest| rest.split_once('.')?.1.split_once('-'));
    ids.is_some_and(|(pid, session)| {
        pid.parse::<u32>().is_ok() && session.len() == 16 && session.bytes().all(|byte| byte.is_ascii_hexdigit())
    })
}

/// Opens for reading. Whoever can write the directory may have swapped in a link or a FIFO.
pub(crate) fn open(path: &Path) -> io::Result<File> {
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY;
    let file = OpenOptions::new().read(true).custom_flags(flags.bits().cast_signed()).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Whether its owner still holds the lock.
pub(crate) fn is_alive(file: &File) -> io::Result<bool> {
    match file.try_lock_shared() {
        Ok(()) => file.unlock().map(|()| false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Removes a segment if its run has crashed and the caller may, and says whether it did.
pub fn remove_if_crashed(path: &Path) -> bool {
    open(path).and_then(|file| is_alive(&file)).is_ok_and(|is_alive| !is_alive) && remove(path)
}

/// Removes what this user's crashed runs of `app` left, and all but the latest few of the others: other applications',
/// and those with a trace, which a restart must not take before anyone can recover it.
pub(super) fn make_room(dir: &Path, app: &str) -> io::Result<()> {
    let mut own = crashed(dir)?;
    own.retain(|(_, metadata)| metadata.uid() == geteuid().as_raw());
    own.sort_by_key(|(_, metadata)| std::cmp::Reverse(metadata.modified().ok()));
    let is_same = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().contains(&prefix(app)));
    let (same, others): (Vec<_>, Vec<_>) =
        own.iter().map(|(path, _)| path).partition(|path| is_same(path) && !has_trace(path));
    same.iter().chain(others.iter().skip(KEPT_CRASHED)).for_each(|path| _ = remove(path));
    Ok(())
}

fn has_trace(path: &Path) -> bool {
    let mut word = [0; 8];
    open(path).and_then(|file| file.read_exact_at(&mut word, 8 * super::layout::TRACES as u64)).is_ok()
        && word != [0; 8]
}

fn crashed(dir: &Path) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
    let mut paths = list(dir, true)?;
    let own = OWN_SESSIONS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    paths.retain(|path| !own.iter().any(|session| path.to_string_lossy().ends_with(session)));
    // Whatever cannot be examined is someone else's.
    let examine = |path: PathBuf| {
        let file = open(&path).ok()?;
        let metadata = file.metadata().ok()?;
        // An empty hidden one may have been created a moment ago, and be about to be locked.
        let is_new = metadata.len() == 0 && path.file_name()?.to_string_lossy().starts_with('.');
        (!is_new && !is_alive(&file).ok()?).then_some((path, metadata))
    };
    Ok(paths.into_iter().filter_map(examine).collect())
}

fn remove(path: &Path) -> bool {
    let _ = fs::remove_file(super::file::socket_beside(path));
    fs::remove_file(path).is_ok()
}
