//! The file by which readers find a segment, and the locks that its owner holds on it.
//!
//! Both are write locks, which no reader can take. An open file description lock on one byte says that the owner is
//! alive. A record lock on the next says who it is: F_GETLK gives its pid in the reader's namespace.
//!
//! The owner's watcher, if it has one, locks a third byte until it has recorded the owner's [`Exit`](crate::Exit).

#![allow(unsafe_code)]

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use pmuscope_counter::Held;
use pmuscope_events::Problem;
use pmuscope_output::{check_file_size, identity};
use rustix::fs::{FallocateFlags, fallocate, fstatfs};

use crate::clock::now;
use crate::directory;
use crate::layout::{CLOSED, MAGIC};
use crate::mapping::Anchor;

const ALIVE_BYTE: i64 = 0;
const PID_BYTE: i64 = 1;
const WATCHER_BYTE: i64 = 2;

/// How long a reader waits for a watcher.
const WATCHER_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct SegmentFile {
    file: Held,
    /// The device and the inode.
    identity: (u64, u64),
    path: PathBuf,
    /// Where the file is now, which is `path` once it has been revealed.
    current_path: PathBuf,
    /// Holds the lock, which would otherwise go when the application closed its descriptors, or stay with a forked
    /// child after its parent had died.
    anchor: Option<Anchor>,
}

impl SegmentFile {
    /// Creates and locks a file, which has a hidden name until [`SegmentFile::reveal`]. The path is absolute.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o755).create(path.parent().unwrap_or(path))?;
        let hidden = directory::hidden(path);
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&hidden)?;
        let locked = || {
            let (identity, file) = (identity(&file.metadata()?), Held::new(file)?);
            let anchor = lock(file.get()?, &hidden)?;
            Ok(Self { file, identity, path: path.to_owned(), current_path: hidden.clone(), anchor })
        };
        locked().inspect_err(|_| drop(fs::remove_file(&hidden)))
    }

    /// The open file. If the application has closed that, it is opened again.
    pub(crate) fn get(&mut self) -> io::Result<&File> {
        if self.file.get().is_err() {
            let found = directory::open(&self.current_path)?;
            if identity(&found.metadata()?) != self.identity {
                return Err(io::ErrorKind::NotFound.into());
            }
            let writable = directory::reopen_for_writing(&found)?;
            // Closing any descriptor of the file drops the record lock, so that is taken last.
            drop(found);
            self.file = Held::new(writable)?;
            if self.anchor.is_none() {
                let _ = set_lock(self.file.get()?, libc::F_OFD_SETLK, ALIVE_BYTE);
            }
            let _ = set_lock(self.file.get()?, libc::F_SETLK, PID_BYTE);
        }
        Ok(self.file.get()?)
    }

    pub(crate) fn write(&mut self, contents: &[u8]) -> io::Result<()> {
        check_file_size(contents.len() as u64)?;
        self.get()?.write_all(contents)
    }

    /// Whether the file has its name, and these contents. One that cannot be opened any more is taken to have them.
    pub(crate) fn is_intact(&mut self, contents: &[u8]) -> bool {
        if self.found().is_none_or(|found| found.len() != contents.len() as u64) {
            return false;
        }
        let mut found = vec![0; contents.len()];
        self.get().and_then(|file| file.read_exact_at(&mut found, 0)).is_err() || found == contents
    }

    /// Allocates pages, at `offset` or else at the end, and returns their offset. A hole would raise SIGBUS once the
    /// tmpfs is full.
    pub(crate) fn allocate(&mut self, offset: Option<u64>, bytes: usize) -> io::Result<u64> {
        let file = self.get()?;
        let offset = offset.unwrap_or(file.metadata()?.len());
        check_file_size(offset + bytes as u64)?;
        rustix::io::retry_on_intr(|| fallocate(file, FallocateFlags::empty(), offset, bytes as u64))?;
        Ok(offset)
    }

    /// Makes the file read-only, so that only root can truncate it by accident.
    pub(crate) fn protect(&mut self) -> io::Result<()> {
        let file = self.get()?;
        file.set_permissions(Permissions::from_mode(file.metadata()?.mode() & 0o440))
    }

    pub(crate) fn open_to_group(&mut self, group: u32) -> Result<(), Problem> {
        let opened = self.get().and_then(|file| {
            fchown(file, None, Some(group))?;
            file.set_permissions(Permissions::from_mode(0o640))
        });
        opened.map_err(|error| {
            Problem::new(format!("group {group} cannot read the segment: {error}"))
                .fix("make the application's user a member of that group")
        })
    }

    /// Gives the file the name under which readers find it.
    pub(crate) fn reveal(&mut self) -> io::Result<()> {
        fs::rename(&self.current_path, &self.path)?;
        self.current_path = self.path.clone();
        Ok(())
    }

    /// What the file's name leads to, if that is still this file.
    pub(crate) fn found(&self) -> Option<Metadata> {
        self.current_path.symlink_metadata().ok().filter(|found| identity(found) == self.identity)
    }

    /// Tells readers that the session has been closed, for when the file cannot be removed.
    pub(crate) fn mark_closed(&mut self) {
        let _ = self.get().and_then(|file| file.write_all_at(&now().to_ne_bytes(), 8 * CLOSED as u64));
    }

    pub(crate) fn unlink(&self) {
        if self.found().is_some() {
            let _ = fs::remove_file(&self.current_path);
        }
    }

    pub(crate) fn is_on_disk(&mut self) -> bool {
        const TMPFS_MAGIC: u32 = 0x0102_1994;
        self.get().is_ok_and(|file| fstatfs(file).is_ok_and(|found| found.f_type as u32 != TMPFS_MAGIC))
    }
}

/// One of the words of a file, if it is that long.
pub(crate) fn word_at(file: &File, word: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, word.checked_mul(8)?).ok()?;
    Some(u64::from_ne_bytes(bytes))
}

/// Whether a file is that of a session which was closed by a process that could no longer remove it.
pub fn is_closed(file: &File) -> bool {
    word_at(file, 0) == Some(MAGIC) && word_at(file, CLOSED as u64).is_some_and(|time| time != 0)
}

/// Whether the file's owner is alive.
pub fn is_alive(file: &File) -> io::Result<bool> {
    Ok(lock_holder(file, ALIVE_BYTE)?.is_some())
}

/// The pid of the file's owner in the caller's pid namespace, if it is visible there.
pub fn owner(file: &File) -> Option<u32> {
    u32::try_from(lock_holder(file, PID_BYTE).ok()??).ok().filter(|pid| *pid != 0)
}

/// Makes readers wait, once the owner is dead, for as long as this stays open. The caller may have the lock already.
pub fn lock_as_watcher(file: &File) {
    let _ = set_lock(file, libc::F_OFD_SETLK, WATCHER_BYTE);
}

/// Gives the watcher of an owner that has just died the time to record why, and to write `--output`.
pub fn wait_for_watcher(file: &File) {
    let deadline = Instant::now() + WATCHER_WAIT;
    while matches!(lock_holder(file, WATCHER_BYTE), Ok(Some(_))) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The first lock lasts as long as anything refers to its open file. Here that is only a mapping which no child inherits.
fn lock(file: &File, path: &Path) -> io::Result<Option<Anchor>> {
    let anchored = directory::open_for_writing(path).and_then(|second| {
        set_lock(&second, libc::F_OFD_SETLK, ALIVE_BYTE)?;
        Ok(Anchor::new(&second)?)
    });
    // On overlayfs a mapping refers to the file underneath, and so holds no lock.
    let anchor = if is_alive(file)? { anchored.ok() } else { None };
    if anchor.is_none() {
        set_lock(file, libc::F_OFD_SETLK, ALIVE_BYTE)?;
    }
    // Without this one, readers may not find the process in /proc, and then say so.
    let _ = set_lock(file, libc::F_SETLK, PID_BYTE);
    Ok(anchor)
}

fn set_lock(file: &File, command: libc::c_int, byte: i64) -> io::Result<()> {
    lock_call(file, command, libc::F_WRLCK, byte).map(drop)
}

/// The pid that the kernel gives for the write lock on a byte, if there is such a lock.
fn lock_holder(file: &File, byte: i64) -> io::Result<Option<libc::pid_t>> {
    let found = lock_call(file, libc::F_OFD_GETLK, libc::F_RDLCK, byte)?;
    Ok(if found.l_type != libc::F_UNLCK as i16 { Some(found.l_pid) } else { None })
}

fn lock_call(file: &File, command: libc::c_int, kind: libc::c_int, byte: i64) -> io::Result<libc::flock> {
    let mut lock =
        libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: each of the locking commands reads and writes one `flock`.
    if unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(lock)
}
