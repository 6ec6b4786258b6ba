//! The file behind a segment, and the two locks that its owner holds on it.
//!
//! An flock says that the owner is alive. A record lock says who it is: F_GETLK gives its pid in the reader's namespace.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

use pmuscope_events::Problem;
use rustix::fs::{FallocateFlags, FlockOperation, fallocate, fcntl_lock, fstatfs};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::directory::{self, OWN_SESSIONS};
use super::mapping::Anchor;
use crate::description::SessionDescription;

/// Where a segment is to be, and who may read it.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// It is created if need be.
    pub dir: &'a Path,
    /// The group that may read it besides its owner.
    pub group: Option<u32>,
}

#[derive(Debug)]
pub(crate) struct SegmentFile {
    pub(crate) file: File,
    pub(crate) path: PathBuf,
    /// Its name until it is formatted.
    hidden: PathBuf,
    session: String,
    /// Holds the flock, which a forked child would otherwise keep after its parent had died.
    _anchor: Option<Anchor>,
    not_opened_to_group: Option<Problem>,
}

impl SegmentFile {
    /// Creates `pmuscope.APP.PID-SESSION` under a hidden name, after removing what crashed runs left.
    pub(crate) fn create(place: Place<'_>, description: &SessionDescription) -> io::Result<Self> {
        // The application may change its directory before the file is removed.
        let dir = std::path::absolute(place.dir)?;
        DirBuilder::new().recursive(true).mode(0o755).create(&dir)?;
        // A directory that can be written and not listed is still of use.
        let _ = directory::make_room(&dir, &description.app);

        let name = format!("{}{}-{}", directory::prefix(&description.app), description.pid, description.session);
        let hidden = dir.join(format!(".{name}"));
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&hidden)?;
        OWN_SESSIONS.lock().unwrap_or_else(PoisonError::into_inner).push(description.session.clone());
        let anchor = lock(&file, &hidden).inspect_err(|_| drop(fs::remove_file(&hidden)))?;

        let not_opened_to_group = place.group.and_then(|group| open_to_group(&file, &dir, group).err());
        let session = description.session.clone();
        Ok(Self { file, path: dir.join(name), hidden, session, _anchor: anchor, not_opened_to_group })
    }

    /// Gives it the name under which readers find it.
    pub(crate) fn reveal(&self) -> io::Result<()> {
        fs::rename(&self.hidden, &self.path)
    }

    pub(crate) fn unlink(&self) {
        let _ = fs::remove_file(&self.path).or_else(|_| fs::remove_file(&self.hidden));
        OWN_SESSIONS.lock().unwrap_or_else(PoisonError::into_inner).retain(|session| *session != self.session);
    }

    /// Allocates pages at the end and returns their offset. A sparse file would raise SIGBUS once the tmpfs is full.
    pub(crate) fn append(&self, bytes: usize) -> io::Result<u64> {
        let offset = self.file.metadata()?.len();
        check_file_size(offset + bytes as u64)?;
        rustix::io::retry_on_intr(|| fallocate(&self.file, FallocateFlags::empty(), offset, bytes as u64))?;
        Ok(offset)
    }

    /// What its user should know about it.
    pub(crate) fn problems(&self) -> impl Iterator<Item = Problem> {
        const TMPFS_MAGIC: u32 = 0x0102_1994;
        let on_disk = fstatfs(&self.file).is_ok_and(|fs| fs.f_type as u32 != TMPFS_MAGIC).then(|| {
            let path = self.path.display();
            Problem::new(format!("{path} is not on tmpfs, so workers take page faults after each write-back"))
                .fix("set PMUSCOPE_DIR to a directory on a tmpfs")
        });
        on_disk.into_iter().chain(self.not_opened_to_group.clone())
    }
}

fn open_to_group(file: &File, dir: &Path, group: u32) -> Result<(), Problem> {
    fchown(file, None, Some(group)).and_then(|()| file.set_permissions(Permissions::from_mode(0o640))).map_err(
        |error| {
            Problem::new(format!("group {group} cannot read the segment: {error}"))
                .fix("make the application's user a member of that group")
        },
    )?;
    // Readers list the directory, and pass through those above it.
    let is_shut = |(depth, dir): &(usize, &Path)| {
        let needed = if *depth == 0 { 0o5 } else { 0o1 };
        let access = |found: fs::Metadata| found.mode() >> if found.gid() == group { 3 } else { 0 };
        dir.metadata().is_ok_and(|found| access(found) & needed != needed)
    };
    dir.ancestors().enumerate().find(is_shut).map_or(Ok(()), |(_, shut)| {
        let problem = Problem::new(format!("the mode of {} keeps group {group} from the segment", shut.display()));
        Err(problem.fix("let the group read and search that directory"))
    })
}

/// An flock lasts as long as anything refers to its open file. Here that is only a mapping which no child inherits.
fn lock(file: &File, path: &Path) -> io::Result<Option<Anchor>> {
    let anchored = directory::open(path).and_then(|second| {
        second.try_lock()?;
        Ok(Anchor::new(&second)?)
    });
    // On overlayfs a mapping refers to the file underneath, and so holds no lock.
    let anchor = anchored.ok().filter(|_| directory::is_alive(file).unwrap_or(false));
    if anchor.is_none() {
        file.try_lock()?;
    }
    // Without it, readers do not find the process in /proc, and say so.
    let _ = fcntl_lock(file, FlockOperation::NonBlockingLockExclusive);
    Ok(anchor)
}

/// Where the control thread listens if DPDK's directory cannot be used.
pub(crate) fn socket_beside(segment: &Path) -> PathBuf {
    let name = segment.file_name().unwrap_or_default().to_string_lossy();
    segment.with_file_name(format!("pmuscope-{}.socket", name.rsplit('-').next().unwrap_or_default()))
}

/// Fails where a file of this size would go over RLIMIT_FSIZE, which kills the process with SIGXFSZ.
pub fn check_file_size(bytes: u64) -> io::Result<()> {
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| bytes > limit) { Err(Errno::FBIG.into()) } else { Ok(()) }
}
