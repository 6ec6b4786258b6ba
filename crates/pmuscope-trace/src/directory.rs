//! A trace's directory, and files that are whole whatever becomes of the disk.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pmuscope_counter::Held;
use pmuscope_events::Problem;
use pmuscope_output::{check_file_size, create_output_dir, identity};
use pmuscope_segment::directory::open_for_writing;
use pmuscope_segment::now;

/// A file to which a part is added whole or not at all.
#[derive(Debug)]
pub(crate) struct Appended {
    /// The descriptor, until the file is closed.
    held: Option<Held>,
    pub(crate) path: PathBuf,
    pub(crate) length: u64,
    identity: (u64, u64),
    created: Option<SystemTime>,
}

impl Appended {
    pub(crate) fn create(path: PathBuf) -> io::Result<Self> {
        let file = File::create_new(&path)?;
        let made = file.metadata()?;
        let held = Some(Held::new(file)?);
        Ok(Self { held, path, length: 0, identity: identity(&made), created: made.created().ok() })
    }

    /// Gives up the descriptor, so that a session's earlier files take none. The file can still be overwritten.
    pub(crate) fn close(&mut self) {
        self.held = None;
    }

    /// Tells this file from one that has taken its name, which may have been given its inode too.
    pub(crate) fn is(&self, found: &Metadata) -> bool {
        identity(found) == self.identity && found.created().ok() == self.created
    }

    /// Replaces some of the file's bytes, which on most file systems works on a full disk.
    pub(crate) fn overwrite(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        check_file_size(offset + bytes.len() as u64)?;
        match self.file() {
            Ok(file) => file.write_all_at(bytes, offset),
            Err(_) => self.reopen()?.write_all_at(bytes, offset),
        }
    }

    pub(crate) fn append(&mut self, part: &[u8]) -> io::Result<()> {
        let length = self.length + part.len() as u64;
        check_file_size(length)?;
        // The application may have closed the descriptor.
        if self.file().is_err() {
            self.held = Some(Held::new(self.reopen()?)?);
        }
        let file = self.file()?;
        file.write_all_at(part, self.length).inspect_err(|_| drop(file.set_len(self.length)))?;
        self.length = length;
        Ok(())
    }

    fn file(&self) -> io::Result<&File> {
        Ok(self.held.as_ref().ok_or(io::ErrorKind::NotFound)?.get()?)
    }

    fn reopen(&self) -> io::Result<File> {
        let file = open_for_writing(&self.path)?;
        let found = file.metadata()?;
        if !self.is(&found) || found.len() != self.length {
            return Err(io::Error::other("another file has taken its place"));
        }
        Ok(file)
    }
}

/// Makes the directory for traces, or DPDK's default one, and checks that it can be written. The result is absolute.
pub fn prepare_trace_dir(dir: Option<&Path>) -> Result<PathBuf, Problem> {
    let dir = dir.map(Path::to_owned).or_else(|| Some(std::env::home_dir()?.join("dpdk-traces")));
    let dir = dir.ok_or_else(|| Problem::new("there is no home directory for traces").fix("give --trace-dir"))?;
    let usable = std::path::absolute(&dir).and_then(|dir| {
        create_output_dir(&dir, 0o700)?;
        // Permissions say nothing of /proc, or of a disk that is full.
        let trial = dir.join(format!(".pmuscope-{:x}", now()));
        fs::create_dir(&trial).and_then(|()| fs::remove_dir(&trial)).map(|()| dir)
    });
    usable.map_err(|error| {
        let problem = Problem::of_io(&error);
        problem.context(format!("cannot save traces in {}", dir.display())).fix("give another --trace-dir")
    })
}

/// Replaces a small file, whole or not at all.
pub(crate) fn replace(dir: &Path, name: &str, text: &str) -> io::Result<()> {
    check_file_size(text.len() as u64)?;
    let partial = dir.join(".partial");
    // A new file cannot be a link to somebody else's.
    let _ = fs::remove_file(&partial);
    let replaced = File::create_new(&partial).and_then(|file| file.write_all_at(text.as_bytes(), 0));
    replaced.and_then(|()| fs::rename(&partial, dir.join(name))).inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// Makes a new directory in `parent`, named as DPDK names its own: after the application and the local time.
pub(crate) fn create(parent: &Path, app: &str) -> io::Result<PathBuf> {
    create_output_dir(parent, 0o700)?;
    let name = app.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_") + &local_time();
    let mut path = parent.join(&name);
    for number in 2.. {
        match DirBuilder::new().mode(0o700).create(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                path.set_file_name(format!("{name}-{number}"))
            }
            made => return made.map(|()| path),
        }
    }
    Err(io::ErrorKind::AlreadyExists.into())
}

fn local_time() -> String {
    let mut text = [0_u8; 64];
    // SAFETY: zero bytes are a valid `tm`, and the text is longer than `strftime` is told.
    unsafe {
        let (now, mut parts) = (libc::time(std::ptr::null_mut()), std::mem::zeroed());
        libc::localtime_r(&raw const now, &raw mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len() - 1, c"-%Y-%m-%d-%H-%M-%S".as_ptr(), &raw const parts);
    }
    CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned()
}
