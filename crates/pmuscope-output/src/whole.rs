//! An output that appears whole or not at all.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, MemfdFlags, Mode, OFlags, linkat, memfd_create, openat, renameat, unlinkat};
use rustix::io::Errno;

use crate::destination::{Destination, Endpoint};
use crate::file::{check_growth, lock, make_room};
use crate::location::Location;

/// A draft that takes its destination's name in [`WholeFile::finish`]. Dropping it leaves the destination as it was.
pub struct WholeFile {
    destination: Destination,
    file: File,
    draft: Draft,
}

/// Where the bytes are until they are complete.
enum Draft {
    /// A stream has no draft.
    None,
    /// The draft is in the destination's directory with no name, so that a kill leaves nothing behind.
    Unnamed,
    /// The draft is in this directory under a hidden name.
    Named(File, OsString),
    /// The draft is in memory, because only the file can be written and not its directory.
    InMemory,
}

impl Destination {
    /// Starts an output that is to appear all at once.
    pub fn create_whole(&self) -> io::Result<WholeFile> {
        let (file, draft) = match self.target()? {
            Endpoint::Standard(file) => (file, Draft::None),
            Endpoint::Stream(location) => (location.open(OFlags::WRONLY | OFlags::APPEND)?, Draft::None),
            Endpoint::File(location) => create_draft(self.mode_at(&location), location)?,
        };
        Ok(WholeFile { destination: self.clone(), file, draft })
    }
}

impl WholeFile {
    /// Puts the output in its place.
    pub fn finish(mut self) -> io::Result<()> {
        if matches!(self.draft, Draft::None) {
            return Ok(());
        }
        // Some file systems report a full disk only now.
        self.file.sync_data()?;
        self.take_name()
    }

    /// Puts the output in its place without first waiting for the disk, as a reader may be about to look for it. If the
    /// disk then fails, the output is emptied.
    pub fn finish_before_syncing(mut self) -> io::Result<()> {
        if matches!(self.draft, Draft::None) {
            return Ok(());
        }
        self.take_name()?;
        self.file.sync_data().inspect_err(|_| drop(self.file.set_len(0)))
    }

    fn take_name(&mut self) -> io::Result<()> {
        // Something else may have taken the name while the draft was being written.
        let Endpoint::File(location) = self.destination.target()? else { return Err(Errno::EXIST.into()) };
        self.destination.inherit(&self.file, &location)?;
        if matches!(self.draft, Draft::Unnamed) {
            let (name, own) = (hidden_name(), format!("/proc/thread-self/fd/{}", self.file.as_raw_fd()));
            linkat(CWD, own, &location.dir, &name, AtFlags::SYMLINK_FOLLOW)?;
            self.draft = Draft::Named(location.dir.try_clone()?, name);
        }
        let Draft::Named(dir, name) = &self.draft else { return self.copy_over(&location) };
        match renameat(dir, name, &location.dir, &location.name) {
            // A file that is mounted into a container cannot be replaced, and nor can another's in a sticky directory.
            Err(Errno::BUSY | Errno::PERM) => self.copy_over(&location),
            renamed => Ok(renamed?),
        }
    }

    fn copy_over(&self, location: &Location) -> io::Result<()> {
        let (mut draft, mut old) = (&self.file, location.open(OFlags::WRONLY)?);
        lock(&old)?;
        make_room(&old, draft.metadata()?.len())?;
        draft.rewind()?;
        io::copy(&mut draft, &mut old).map(drop)
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_growth(&self.file, bytes.len())?;
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for WholeFile {
    fn drop(&mut self) {
        if let Draft::Named(dir, name) = &self.draft {
            let _ = unlinkat(dir, name, AtFlags::empty());
        }
    }
}

fn create_draft(mode: u32, location: Location) -> io::Result<(File, Draft)> {
    // Only /proc lets an unprivileged process give a name to a file that has none.
    if Path::new("/proc/thread-self/fd").is_dir()
        && let Ok(file) =
            openat(&location.dir, ".", OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::from_raw_mode(mode))
    {
        return Ok((file.into(), Draft::Unnamed));
    }
    let name = hidden_name();
    match location.create(&name, mode) {
        Ok(file) => Ok((file, Draft::Named(location.dir, name))),
        Err(error)
            if location.found.is_some()
                && matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem) =>
        {
            Ok((memfd_create("pmuscope-output", MemfdFlags::CLOEXEC)?.into(), Draft::InMemory))
        }
        Err(error) => Err(error),
    }
}

fn hidden_name() -> OsString {
    // A fork copies the generator's state, so the pid goes in too.
    format!(".pmuscope-{:016x}.partial", RandomState::new().hash_one(std::process::id())).into()
}
