//! `--output`: the file that gets the last snapshot.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use pmuscope_events::Problem;
use pmuscope_record::check_file_size;
use rustix::fs::{Access, AtFlags, CWD, FallocateFlags, accessat, fallocate};
use rustix::io::Errno;
use rustix::process::geteuid;

#[derive(Debug)]
pub(crate) struct Output(PathBuf);

impl Output {
    /// Finds out now, rather than after the run, whether the file can be written. It is not touched before the close.
    pub(crate) fn check(path: &Path) -> Result<Self, Problem> {
        let writable = |path: &Path, access| accessat(CWD, path, access, AtFlags::EACCESS).map_err(io::Error::from);
        // The application may change its directory in the meantime.
        let checked = std::path::absolute(path).and_then(|path| {
            is_free_in_public(&path)?;
            let target = path.read_link().map_or_else(|_| path.clone(), |link| path.with_file_name(link));
            match target.parent() {
                _ if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                    Err(io::ErrorKind::IsADirectory.into())
                }
                Some(dir) if !path.try_exists()? => writable(dir, Access::WRITE_OK | Access::EXEC_OK),
                _ => writable(&path, Access::WRITE_OK),
            }
            .map(|()| Self(path))
        });
        checked.map_err(|error| problem(path, &error))
    }

    pub(crate) fn write(&self, json: &str) -> Result<(), Problem> {
        overwrite(&self.0, format!("{json}\n").as_bytes()).map_err(|error| problem(&self.0, &error))
    }
}

/// Replaces a file's contents in place, so that links and permissions stay, but only once the new ones are sure to fit.
fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut options = OpenOptions::new();
    // In a directory such as /tmp, a name that is free now may be another user's link a moment later.
    let mut file = options.write(true).create_new(is_free_in_public(path)?).create(true).truncate(false).open(path)?;
    if !file.metadata()?.is_file() {
        return file.write_all(bytes);
    }
    let length = bytes.len() as u64;
    check_file_size(length)?;
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) = fallocate(&file, FallocateFlags::KEEP_SIZE, 0, length) {
        return Err(full.into());
    }
    file.write_all(bytes)?;
    file.set_len(length)
}

/// Whether nothing has this name, in a directory that everyone can write. It fails if another user's file or link does.
fn is_free_in_public(path: &Path) -> io::Result<bool> {
    let Some(dir) = path.parent().and_then(|dir| dir.metadata().ok()).filter(|dir| dir.mode() & 0o002 != 0) else {
        return Ok(false);
    };
    match path.symlink_metadata() {
        Ok(found) if [geteuid().as_raw(), dir.uid()].contains(&found.uid()) => Ok(false),
        Ok(found) => Err(io::Error::other(format!("user {} put it in a directory that all can write", found.uid()))),
        Err(_) => Ok(true),
    }
}

fn problem(path: &Path, error: &io::Error) -> Problem {
    Problem::new(format!("cannot write --output {}: {error}", path.display()))
}
