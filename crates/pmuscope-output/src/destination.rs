//! Where an output goes, and what may be replaced there.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown};
use std::path::PathBuf;

use pmuscope_events::Problem;
use rustix::fs::{Access, AtFlags, OFlags, accessat};
use rustix::io::Errno;

use crate::file::{check_no_writer, is_same_file};
use crate::kind::OutputKind;
use crate::location::{Location, gone_is_replaced};

/// How often a step is tried when another writer keeps replacing the file in the middle of it.
const MAX_ATTEMPTS: usize = 16;

/// Gives the text of a file that may be compressed. The caller supplies it, so that applications link no compression.
pub type Decoder = fn(File) -> io::Result<Box<dyn BufRead>>;

/// Where an output goes. It holds no descriptor, so an application may close all of its own in the meantime.
///
/// An error of the kind [`io::ErrorKind::AlreadyExists`] means that the path names a file which must not be replaced.
#[derive(Clone, Debug)]
pub struct Destination {
    pub path: PathBuf,
    /// What is written. Only an empty file, or an earlier output of this kind, is replaced.
    pub kind: OutputKind,
    /// The files from which the output is made.
    pub inputs: Vec<PathBuf>,
    /// The permissions of a new file, before the umask. A file that is replaced keeps those of its own that are in these.
    pub mode: u32,
    /// How to read the file that is there now.
    pub decoder: Decoder,
    /// The file that was set aside, whose owner and permissions the new one gets.
    pub(crate) predecessor: Option<Metadata>,
}

/// What a destination's path leads to.
pub(crate) enum Endpoint {
    /// A name that is free, or a regular file that may be replaced.
    File(Location),
    /// A device, a FIFO, or a file that is named by a descriptor, as with /dev/fd/3. It is only ever added to.
    Stream(Location),
    /// Standard output or standard error. Sharing its position keeps what the process prints from overwriting ours.
    Standard(File),
}

impl Destination {
    /// A destination with no inputs and the usual permissions, which is not compressed.
    pub fn new(path: impl Into<PathBuf>, kind: OutputKind) -> Self {
        let decoder: Decoder = |file| Ok(Box::new(BufReader::new(file)));
        Self { path: path.into(), kind, inputs: Vec::new(), mode: 0o666, decoder, predecessor: None }
    }

    /// Whether the name asks for Zstandard.
    pub fn is_compressed(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "zst")
    }

    /// Finds out before the work, and without changing anything, whether the output could be written.
    pub fn check(&self) -> io::Result<()> {
        self.target().map(drop)
    }

    /// Whether the path leads to a file of its own, which another process could write too. A stream is not one.
    pub fn is_file(&self) -> bool {
        matches!(self.target(), Ok(Endpoint::File(_)))
    }

    pub(crate) fn target(&self) -> io::Result<Endpoint> {
        retried(|| self.examine(Location::of(&self.path)?))
    }

    fn examine(&self, location: Location) -> io::Result<Endpoint> {
        let Some(found) = &location.found else {
            accessat(&location.dir, ".", Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS)?;
            return Ok(Endpoint::File(location));
        };
        if found.is_dir() {
            return Err(Errno::ISDIR.into());
        }
        if found.file_type().is_block_device() {
            return Err(refusal("it is a disk", "give the name of a file"));
        }
        let is_found = |input: &PathBuf| input.metadata().is_ok_and(|input| is_same_file(&input, found));
        if found.is_file() && self.inputs.iter().any(is_found) {
            return Err(refusal("it is one of the files to read", "give the output another name"));
        }
        if (found.is_file() || found.file_type().is_socket())
            && let Some(standard) = standard_stream(found)
        {
            return Ok(Endpoint::Standard(standard));
        }
        accessat(&location.dir, &location.name, Access::WRITE_OK, AtFlags::EACCESS).map_err(gone_is_replaced)?;
        if !found.is_file() || location.is_descriptor {
            return Ok(Endpoint::Stream(location));
        }
        self.check_contents(&location)?;
        Ok(Endpoint::File(location))
    }

    /// Fails unless the regular file at a location is finished, and is empty or of this destination's kind.
    pub(crate) fn check_contents(&self, location: &Location) -> io::Result<()> {
        let file = location.open(OFlags::RDONLY | OFlags::NONBLOCK)?;
        check_no_writer(&file)?;
        if file.metadata()?.len() == 0 || (self.decoder)(file).and_then(|text| self.kind.matches(text)).unwrap_or(false)
        {
            return Ok(());
        }
        let reason = format!("it exists, and is not {}", self.kind.name());
        Err(refusal(&reason, "give the output another name, or remove that file first"))
    }

    pub(crate) fn open_or_create(&self, location: &Location) -> io::Result<File> {
        match location.found {
            Some(_) => location.open(OFlags::WRONLY),
            None => location.create(&location.name, self.mode_at(location)),
        }
    }

    /// The permissions with which to create a file, so that it is never more readable than the one that it replaces.
    pub(crate) fn mode_at(&self, location: &Location) -> u32 {
        location.found.as_ref().or(self.predecessor.as_ref()).map_or(self.mode, |old| old.mode() & self.mode)
    }

    /// Gives a new file the permissions of the one that it replaces, and its owner where that is permitted.
    pub(crate) fn inherit(&self, file: &File, location: &Location) -> io::Result<()> {
        let Some(old) = location.found.as_ref().or(self.predecessor.as_ref()) else { return Ok(()) };
        let own = file.metadata()?;
        if own.gid() != old.gid() {
            let _ = fchown(file, None, Some(old.gid()));
        }
        // File systems such as FAT have no permissions to set.
        let _ = file.set_permissions(Permissions::from_mode(self.mode_at(location)));
        if own.uid() != old.uid() {
            let _ = fchown(file, Some(old.uid()), None);
        }
        Ok(())
    }
}

/// Repeats a step that fails because another writer has replaced the file since it was found.
pub(crate) fn retried<T>(mut step: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    for _ in 1..MAX_ATTEMPTS {
        match step() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
    step()
}

fn refusal(reason: &str, fix: &str) -> io::Error {
    io::Error::new(io::ErrorKind::AlreadyExists, Problem::new(reason).fix(fix))
}

/// A copy of the descriptor of standard output or standard error, if either is this file.
fn standard_stream(found: &Metadata) -> Option<File> {
    for stream in [io::stdout().as_fd(), io::stderr().as_fd()] {
        if let Ok(file) = stream.try_clone_to_owned().map(File::from)
            && file.metadata().is_ok_and(|stream| is_same_file(&stream, found))
        {
            return Some(file);
        }
    }
    None
}
