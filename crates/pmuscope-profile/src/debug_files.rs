//! Finding the separate files that have a program's debug information.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use object::Object;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::elf::{ElfFile, MappedFile};

const DEBUG_DIR: &str = "/usr/lib/debug";

/// Where to look.
pub(crate) struct DebugDirs {
    /// The process's root directory, which this keeps within reach after the process has ended.
    root: OwnedFd,
    /// The command's own directories, the user's first.
    own: Vec<PathBuf>,
}

#[derive(Default)]
pub(crate) struct DebugFiles {
    pub(crate) debug: Option<ElfFile>,
    /// The file that it shares with others of its package.
    pub(crate) supplement: Option<ElfFile>,
}

impl DebugDirs {
    pub(crate) fn new(root: &Path, mut more: Vec<PathBuf>) -> io::Result<Self> {
        more.push(DEBUG_DIR.into());
        Ok(Self { root: rustix::fs::open(root, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, own: more })
    }

    /// Opens a path as the process would. No link leads out of its root.
    pub(crate) fn open_in_process(&self, path: &Path) -> Option<ElfFile> {
        let (flags, resolving) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS);
        ElfFile::reopen(&openat2(&self.root, path, flags, Mode::empty(), resolving).ok()?)
    }

    /// The files at a path below each debug directory.
    fn below(&self, path: PathBuf) -> impl Iterator<Item = ElfFile> {
        let in_process = self.open_in_process(&Path::new(DEBUG_DIR).join(&path));
        self.own.iter().filter_map(move |dir| ElfFile::open(&dir.join(&path))).chain(in_process)
    }

    pub(crate) fn find(&self, mapped: &MappedFile) -> Option<DebugFiles> {
        let file = mapped.file.as_ref()?;
        let debug = file.build_id().and_then(|id| self.by_id(build_id_path(&id), &id)).or_else(|| self.by_link(mapped));
        let shared = debug.as_ref().unwrap_or(file).parse(|elf| {
            let (name, id) = elf.gnu_debugaltlink().ok()??;
            Some((PathBuf::from(OsStr::from_bytes(name)), id.to_vec()))
        });
        let supplement = shared.and_then(|(name, id)| {
            let stays_below = |path: &&Path| path.components().all(|part| part != Component::ParentDir);
            let named = name.strip_prefix(DEBUG_DIR).ok().filter(stays_below);
            named.and_then(|path| self.by_id(path.into(), &id)).or_else(|| self.by_id(build_id_path(&id), &id))
        });
        Some(DebugFiles { debug, supplement })
    }

    fn by_id(&self, path: PathBuf, id: &[u8]) -> Option<ElfFile> {
        self.below(path).find(|file| file.build_id().as_deref() == Some(id))
    }

    fn by_link(&self, mapped: &MappedFile) -> Option<ElfFile> {
        let (name, checksum) = mapped.file.as_ref()?.parse(|elf| {
            let (name, checksum) = elf.gnu_debuglink().ok()??;
            Some((PathBuf::from(Path::new(OsStr::from_bytes(name)).file_name()?), checksum))
        })?;
        let dir = mapped.path.parent()?;
        let beside = [dir.join(&name), dir.join(".debug").join(&name)].map(|path| self.open_in_process(&path));
        let below = self.below(dir.strip_prefix("/").ok()?.join(&name)).chain(self.below(name));
        beside.into_iter().flatten().chain(below).find(|file| file.matches_checksum(checksum))
    }
}

/// Where a debug file for a mapped one would be found.
pub(crate) fn expected_path(mapped: &MappedFile) -> Option<PathBuf> {
    Some(Path::new(DEBUG_DIR).join(build_id_path(&mapped.file.as_ref()?.build_id()?)))
}

fn build_id_path(id: &[u8]) -> PathBuf {
    let digits = String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
    let (first, rest) = digits.split_at(digits.len().min(2));
    format!(".build-id/{first}/{rest}.debug").into()
}
