//! Where a segment's pages come from: shared memory for as long as that works, and otherwise private memory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use pmuscope_events::{Problem, locked};
use pmuscope_output::{check_file_size, identity};
use rustix::param::page_size;

use crate::chunks::Chunks;
use crate::crashed;
use crate::description::SessionDescription;
use crate::directory;
use crate::file::SegmentFile;
use crate::mapping::{Mapping, Region};
use crate::shm::Access;

/// Where a segment is to be, and who may read it.
#[derive(Clone, Debug)]
pub struct Place {
    /// The directory for its file, which is created if need be.
    pub dir: PathBuf,
    /// The group that may read the segment besides its owner.
    pub group: Option<u32>,
    /// Whether the totals are to be in the file itself, where root could truncate them, and not in System V shared
    /// memory.
    pub is_in_file: bool,
}

impl Place {
    /// The place for the calling process's sessions.
    pub fn from_environment(group: Option<u32>) -> Self {
        Self { dir: directory::segment_dir(), group, is_in_file: directory::is_shared_out_of_container() }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Store {
    /// The file's absolute path. `None` if no other process can find the segment.
    pub(crate) path: Option<PathBuf>,
    shared: Mutex<Option<SharedStore>>,
    /// Why pages are private, from the first that had to be.
    pub(crate) not_shared: OnceLock<Problem>,
    /// What the user should know about the place.
    pub(crate) notes: Vec<Problem>,
    /// What became of earlier runs to make room for this one.
    pub(crate) dropped_runs: Option<Problem>,
}

#[derive(Debug)]
struct SharedStore {
    file: SegmentFile,
    /// The System V memory, unless the pages are the file's.
    chunks: Option<Chunks>,
}

impl Store {
    pub(crate) fn create(place: &Place, session: &SessionDescription) -> Self {
        let mut store = Self::default();
        if let Err(error) = store.share(place, session) {
            store.give_up(&place.dir, &error);
            store.make_private();
        }
        store
    }

    fn share(&mut self, place: &Place, session: &SessionDescription) -> io::Result<()> {
        // The application may change its directory before the file is removed.
        let dir = std::path::absolute(&place.dir)?;
        let path = dir.join(directory::file_name(session));
        self.dropped_runs = crashed::make_room(&dir, &session.app);
        let file = SegmentFile::create(&path)?;
        let mut shared = locked(&self.shared);
        let SharedStore { file, chunks } = shared.insert(SharedStore { file, chunks: None });
        self.path = Some(path.clone());
        locked(&crashed::OWN_FILES).push(path.clone());

        let mut group = None;
        if let Some(wanted) = place.group {
            match file.open_to_group(wanted) {
                Ok(()) => group = Some(wanted),
                Err(problem) => self.notes.push(problem),
            }
            self.notes.extend(directory::shut_to_group(&dir, wanted));
        }
        if !place.is_in_file {
            match Chunks::create(identity(&dir.metadata()?), &path, group) {
                Ok(created) => return file.write(&chunks.insert(created).file_contents()),
                Err(errno) => self.notes.push(
                    Problem::new(format!(
                        "the totals are in {}, and truncating that would kill the application: there is no System V \
                         shared memory: {errno}",
                        path.display()
                    ))
                    .fix("let the application call shmget, shmat and shmctl, or raise kernel.shmmni"),
                ),
            }
        }
        if file.is_on_disk() {
            let reason =
                format!("{} is not on tmpfs, so workers take page faults after each write-back", path.display());
            self.notes.push(Problem::new(reason).fix("set PMUSCOPE_DIR to a directory on a tmpfs"));
        }
        // Some file systems have no permissions to set.
        let _ = file.protect();
        Ok(())
    }

    /// Zeroed words with every page faulted in, and their offset in the segment, which is 0 if they are private.
    pub(crate) fn allocate(&self, words: usize) -> Result<(Region, u64), Problem> {
        let bytes = (8 * words).next_multiple_of(page_size());
        let (region, offset) = match self.allocate_shared(bytes) {
            Some(shared) => shared,
            None => match Mapping::private(bytes) {
                Ok(mapping) => (Region::whole(mapping), 0),
                Err(errno) => return Err(Problem::new(format!("cannot map {bytes} bytes: {errno}"))),
            },
        };
        region.fault_in();
        Ok((region, offset))
    }

    fn allocate_shared(&self, bytes: usize) -> Option<(Region, u64)> {
        let mut shared = locked(&self.shared);
        let SharedStore { file, chunks } = shared.as_mut()?;
        if let Some(chunks) = chunks {
            let give_up = |errno: rustix::io::Errno| {
                let fix = "raise kernel.shmall, kernel.shmmax or kernel.shmmni";
                self.not_shared.get_or_init(|| private_because("System V shared memory", &errno.into()).fix(fix));
            };
            return chunks.allocate(bytes).map_err(give_up).ok();
        }
        let dir = self.path.as_deref()?.parent()?;
        let mapped = file.allocate(None, bytes).and_then(|offset| {
            Ok((Region::whole(Mapping::of_file(file.get()?, offset, bytes, Access::Write)?), offset))
        });
        mapped.map_err(|error| self.give_up(dir, &error)).ok()
    }

    /// Makes sure that pages which have been released can be written again, and says whether they can.
    pub(crate) fn reserve_again(&self, offset: u64, words: usize) -> bool {
        match locked(&self.shared).as_mut() {
            Some(SharedStore { file, chunks: None }) if offset != 0 => file.allocate(Some(offset), 8 * words).is_ok(),
            _ => true,
        }
    }

    pub(crate) fn reveal(&self) {
        if let (Some(shared), Some(path)) = (locked(&self.shared).as_mut(), &self.path)
            && let Err(error) = shared.file.reveal()
        {
            self.give_up(path, &error);
        }
    }

    /// Makes the file again if it has been removed or changed, and takes its lock again if that was dropped.
    pub(crate) fn repair(&self) -> io::Result<()> {
        let mut shared = locked(&self.shared);
        let (Some(shared), Some(path)) = (shared.as_mut(), &self.path) else { return Ok(()) };
        let Some(chunks) = &shared.chunks else {
            shared.file.found().ok_or_else(|| io::Error::other("it held the totals themselves"))?;
            return shared.file.get().map(drop);
        };
        let contents = chunks.file_contents();
        if shared.file.is_intact(&contents) {
            return Ok(());
        }
        let mut file = SegmentFile::create(path)?;
        if let Some(group) = chunks.group {
            let _ = file.open_to_group(group);
        }
        file.write(&contents).and_then(|()| file.reveal()).inspect_err(|_| file.unlink())?;
        shared.file = file;
        Ok(())
    }

    /// Whether the file only names the memory, so that nothing writes to it any more.
    pub(crate) fn has_chunks(&self) -> bool {
        locked(&self.shared).as_ref().is_some_and(|shared| shared.chunks.is_some())
    }

    /// Takes the segment out of sight. Its pages last until they are unmapped.
    pub(crate) fn unlink(&self) {
        let mut shared = locked(&self.shared);
        let (Some(SharedStore { file, chunks }), Some(path)) = (shared.as_mut(), &self.path) else { return };
        // A descriptor that the application has closed can be had again only while the file has its name.
        let _ = file.get();
        file.unlink();
        locked(&crashed::OWN_FILES).retain(|known| known != path);
        if let Some(chunks) = chunks {
            if check_file_size(chunks.file_contents().len() as u64).is_ok() {
                file.mark_closed();
            }
            chunks.remove(file.get().ok());
        }
    }

    /// Gives up on other processes altogether.
    pub(crate) fn make_private(&mut self) {
        self.unlink();
        (self.path, self.shared) = Default::default();
        self.notes.clear();
    }

    fn give_up(&self, place: &Path, error: &io::Error) {
        let fix = "set PMUSCOPE_DIR to a writable directory on a tmpfs with room";
        self.not_shared.get_or_init(|| private_because(&place.display().to_string(), error).fix(fix));
    }
}

fn private_because(place: &str, error: &io::Error) -> Problem {
    Problem::new(format!("totals are kept in private memory, because {place} cannot hold them: {error}"))
}
