//! Another process's end of a segment.

use std::cell::{Cell, RefCell};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pmuscope_events::Problem;
use pmuscope_segment::chunks::{self, Header};
use pmuscope_segment::layout::{Part, damaged};
use pmuscope_segment::{
    Access, Contents, Exit, Mapping, Patience, Process, Shm, Viewpoint, directory, file, read_parts,
};
use pmuscope_snapshot::State;
use rustix::io::Errno;

use crate::bus_error::guarded;

/// An open segment. What it has mapped stays readable after the application has ended.
#[derive(Debug)]
pub(crate) struct AttachedSegment {
    path: PathBuf,
    /// The application makes its file again if that is removed.
    file: RefCell<File>,
    access: Access,
    /// The first chunk, unless the segment is in the file.
    first: Option<(Shm, Mapping)>,
    later: RefCell<Vec<Mapping>>,
    /// The offset of the caller's own time namespace.
    monotonic_offset: i64,
    /// Whether the application's watcher has had its time. One that is stuck must not hold up every reading.
    has_waited: Cell<bool>,
}

impl AttachedSegment {
    pub(crate) fn open(path: &Path, file: File, access: Access, monotonic_offset: i64) -> Result<Self, Problem> {
        let mut first = None;
        if let Some(name) = chunks::named_in(&file) {
            let uid = file.metadata().map_err(|error| refusal(&error))?.uid();
            let shm = Shm::find(name).map_err(|errno| unmapped(&file, errno))?;
            // A user must not lead a more privileged reader to somebody else's memory.
            if shm.creator() != uid {
                let reason =
                    format!("the file is user {uid}'s, and the memory that it names is user {}'s", shm.creator());
                return Err(Problem::new(reason).fix("if the application has changed its user, restart it"));
            }
            first = Some((shm, Mapping::of_shm(&shm, access).map_err(|errno| unmapped(&file, errno))?));
        }
        Ok(Self {
            path: path.to_owned(),
            file: file.into(),
            access,
            first,
            later: RefCell::default(),
            monotonic_offset,
            has_waited: false.into(),
        })
    }

    /// Opens the segment again, for a reader that also writes to it. That takes the application's user, or root.
    pub(crate) fn writable(&self) -> Result<Self, Problem> {
        let file = directory::reopen_for_writing(&self.file.borrow());
        let file =
            file.map_err(|error| Problem::new(error.to_string()).fix("run as the application's user, or as root"));
        Self::open(&self.path, file?, Access::Write, self.monotonic_offset)
    }

    pub(crate) fn is_writable(&self) -> bool {
        self.access == Access::Write
    }

    pub(crate) fn metadata(&self) -> Result<Metadata, Problem> {
        self.file.borrow().metadata().map_err(|error| refusal(&error))
    }

    /// Whether the application is alive. Where its lock cannot be tested, "crashed" would be a guess.
    pub(crate) fn is_alive(&self) -> bool {
        // A dead application keeps its lock until the kernel has freed its memory, and its watcher may be quicker.
        if Exit::recorded_in(&self.file.borrow()).is_some() {
            return false;
        }
        if file::is_alive(&self.file.borrow()).unwrap_or(true) {
            return true;
        }
        let (Some((first, _)), Ok(again)) = (&self.first, directory::open(&self.path)) else { return false };
        let is_owners = again.metadata().is_ok_and(|found| found.uid() == first.creator());
        let is_alive = is_owners && file::is_alive(&again).unwrap_or(false);
        if is_alive {
            self.file.replace(again);
        }
        is_alive
    }

    /// How an application that is no longer alive has ended, if it had a watcher to record that.
    pub(crate) fn exit(&self) -> Option<Exit> {
        if !self.has_waited.replace(true) {
            file::wait_for_watcher(&self.file.borrow());
        }
        Exit::recorded_in(&self.file.borrow())
    }

    /// The application's pid in the caller's pid namespace, if it is alive and visible there.
    pub(crate) fn pid(&self) -> Option<u32> {
        match &self.first {
            Some((first, _)) if self.is_alive() => first.pid(),
            _ => file::owner(&self.file.borrow()),
        }
    }

    /// Lends the segment to `read`, and again if that fails while the segment grows.
    pub(crate) fn read<T>(
        &self,
        process: &Process,
        state: State,
        mut read: impl FnMut(&Contents<'_>) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let viewpoint = if state.has_ended() { Viewpoint::Ended } else { Viewpoint::Outside(self.monotonic_offset) };
        let mut read = |parts: &[Part<'_>]| {
            let patience = if state == State::Running { Patience::for_running() } else { Patience::none() };
            read_parts(parts, process, patience, viewpoint, &mut read)
        };
        let mut size = self.grow()?;
        for _ in 0..100 {
            let result = self.read_once(size.1, &mut read);
            if result.is_ok() {
                return result;
            }
            // A thread that has joined in the meantime has its block past the end.
            let grown = self.grow()?;
            if grown <= size {
                return result;
            }
            size = grown;
        }
        self.read_once(size.1, &mut read)
    }

    /// Maps the chunks that are new, and returns how many there are and the length of the file.
    fn grow(&self) -> Result<(usize, u64), Problem> {
        let mut later = self.later.borrow_mut();
        if let Some((shm, first)) = &self.first {
            guarded(&[first], || {
                let (header, _) = Header::split(first.words()).ok_or_else(damaged)?;
                let new = header.later(shm, later.len());
                later.extend(new.map_while(|chunk| Mapping::of_shm(&chunk, self.access).ok()));
                Ok(())
            })?;
        }
        Ok((later.len(), self.metadata()?.len()))
    }

    fn read_once<T>(
        &self,
        file_bytes: u64,
        read: impl FnOnce(&[Part<'_>]) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        let (first, later) = (self.first.as_ref().map(|(_, first)| first), self.later.borrow());
        // Beside chunks, a file that is longer than a page holds those that went with the application.
        let mut file = None;
        if file_bytes > if first.is_some() { 4096 } else { 0 } {
            let mapped = Mapping::of_file(&self.file.borrow(), 0, file_bytes as usize, self.access);
            file = Some(mapped.map_err(|errno| Problem::new(format!("cannot map the segment: {errno}")))?);
        }
        let mappings: Vec<&Mapping> = first.into_iter().chain(&*later).chain(&file).collect();
        guarded(&mappings, || {
            let mut parts = Vec::with_capacity(mappings.len());
            if let Some(first) = first {
                let (_, start) = Header::split(first.words()).ok_or_else(damaged)?;
                let mut offset = 0;
                for words in [start].into_iter().chain(later.iter().map(Mapping::words)) {
                    parts.push(Part { offset, words });
                    offset += size_of_val(words) as u64;
                }
            }
            parts.extend(file.iter().map(|file| Part { offset: 0, words: file.words() }));
            read(&parts)
        })
    }
}

/// Why the caller cannot read a segment's file or directory.
pub(crate) fn refusal(error: &io::Error) -> Problem {
    let problem = Problem::new(error.to_string());
    match error.kind() {
        io::ErrorKind::PermissionDenied => {
            problem.fix("run as the application's user, or open its session with --read-group and join that group")
        }
        _ => problem,
    }
}

/// Why the memory that a file names cannot be mapped.
fn unmapped(file: &File, errno: Errno) -> Problem {
    match errno {
        Errno::INVAL | Errno::IDRM if chunks::is_in_other_namespace(file) || file::is_alive(file).unwrap_or(true) => {
            Problem::new("its totals are in the System V shared memory of another IPC namespace")
                .fix("share that namespace (`--ipc=host`, `hostIPC: true`), or set PMUSCOPE_DIR in its container")
        }
        Errno::INVAL | Errno::IDRM => Problem::new("the run has ended, and its System V shared memory has gone")
            .fix("`pmuscope list apps --clean` removes the file"),
        errno => refusal(&errno.into()),
    }
}
