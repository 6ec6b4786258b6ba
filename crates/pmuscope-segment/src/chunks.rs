//! A segment in System V shared memory. That cannot grow, so the segment is a row of chunks, of which the file names the first.
//!
//! ```text
//! file         magic, version, whether it was closed, the first chunk's name, its IPC namespace
//! first chunk  a header: the magic, the device and inode of the file's directory, the length of the file's path,
//!              the number of later chunks, their names, and the path
//!              the start of the segment, as `layout` gives it
//! later chunk  the bytes of the segment that come next. No extent lies across two chunks.
//! ```

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

use pmuscope_counter::RiskyCall;
use pmuscope_output::check_file_size;
use rustix::io::Errno;
use rustix::param::page_size;

use crate::directory::ipc_namespace;
use crate::file::word_at;
use crate::layout::{MAGIC, load_bytes, store_bytes};
use crate::lock::acquire;
use crate::mapping::{Mapping, Region};
use crate::shm::{Access, Shm};

/// The version in a file that only names the first chunk.
const VERSION: u64 = 5;
const MAX_LATER_CHUNKS: usize = 1024;
const MAX_PATH_BYTES: usize = 4096;
/// Room for the head and two descriptions.
const FIRST_BYTES: usize = 128 << 10;
/// A host has 4,096 ids by default. So a chunk is a quarter as large as all before it, up to this size.
const MAX_SPARE_BYTES: usize = 16 << 20;

const DEVICE: usize = 1;
const INODE: usize = 2;
const PATH_BYTES: usize = 3;
const LATER_COUNT: usize = 4;
const LATER: usize = 5;
const PATH: usize = LATER + MAX_LATER_CHUNKS;
const HEADER_WORDS: usize = PATH + MAX_PATH_BYTES / 8;

/// The words of the file that have the first chunk's name and its IPC namespace.
const FILE_NAME: u64 = 3;
const FILE_NAMESPACE: u64 = 4;

/// The start of a first chunk.
#[derive(Clone, Copy, Debug)]
pub struct Header<'a>(&'a [AtomicU64]);

impl<'a> Header<'a> {
    /// Splits a first chunk into its header and the start of the segment.
    pub fn split(chunk: &'a [AtomicU64]) -> Option<(Self, &'a [AtomicU64])> {
        let (header, start) = chunk.split_at_checked(header_bytes() / 8)?;
        if acquire(&header[0]) == MAGIC { Some((Self(header), start)) } else { None }
    }

    pub(crate) fn path(self) -> PathBuf {
        let bytes = self.0[PATH_BYTES].load(Relaxed).min(MAX_PATH_BYTES as u64) as usize;
        OsString::from_vec(load_bytes(&self.0[PATH..], bytes)).into()
    }

    /// The device and the inode of the directory in which that file was made.
    pub(crate) fn directory(self) -> (u64, u64) {
        (self.0[DEVICE].load(Relaxed), self.0[INODE].load(Relaxed))
    }

    /// The later chunks from the `skipped` on, up to one that has gone. `first` is the chunk that has this header.
    pub fn later(self, first: &Shm, skipped: usize) -> impl Iterator<Item = Shm> {
        let count = acquire(&self.0[LATER_COUNT]).min(MAX_LATER_CHUNKS as u64) as usize;
        let chunks = self.0[LATER..][..count].iter().skip(skipped).map_while(|name| Shm::find(name.load(Relaxed)).ok());
        // A user must not lead a more privileged reader to somebody else's memory. Root may have changed its user.
        chunks.take_while(|chunk| chunk.creator() == first.creator() || first.creator() == 0)
    }
}

/// Maps this memory for reading, if it has the size of a first chunk.
pub(crate) fn map_first(shm: &Shm) -> Option<Mapping> {
    if shm.bytes() == header_bytes() + FIRST_BYTES { Mapping::of_shm(shm, Access::Read).ok() } else { None }
}

/// The name of the first chunk, if the file has that in place of the segment itself.
pub fn named_in(file: &File) -> Option<u64> {
    if word_at(file, 0)? == MAGIC && word_at(file, 1)? == VERSION { word_at(file, FILE_NAME) } else { None }
}

/// Whether a file names memory in an IPC namespace other than the caller's.
pub fn is_in_other_namespace(file: &File) -> bool {
    word_at(file, FILE_NAMESPACE).zip(ipc_namespace()).is_some_and(|(its, own)| its != 0 && its != own)
}

fn header_bytes() -> usize {
    (8 * HEADER_WORDS).next_multiple_of(page_size())
}

/// The application's chunks.
#[derive(Debug)]
pub(crate) struct Chunks {
    /// The chunks, of which there is at least one.
    chunks: Vec<Chunk>,
    /// The group that may read the chunks, and the file that names them.
    pub(crate) group: Option<u32>,
    /// The inode of the chunks' IPC namespace, or 0 if /proc does not show that.
    namespace: u64,
}

#[derive(Debug)]
struct Chunk {
    shm: Shm,
    mapping: Arc<Mapping>,
    /// How many of the chunk's bytes have been given out.
    used: usize,
    /// The offset in the segment of the byte after its last.
    end: u64,
}

impl Chunk {
    /// `end` is that of the chunk before, and `header` the number of bytes that are not part of the segment.
    fn new(end: u64, header: usize, bytes: usize, group: Option<u32>) -> Result<Self, Errno> {
        RiskyCall::SharedMemory.check()?;
        let shm = Shm::create(header + bytes, group)?;
        let mapping = Mapping::of_shm(&shm, Access::Write).inspect_err(|_| shm.remove())?;
        Ok(Self { shm, mapping: mapping.into(), used: header, end: end + bytes as u64 })
    }

    fn attachments(&self) -> u64 {
        Shm::find(self.shm.name()).map_or(0, |shm| shm.attachments())
    }
}

impl Chunks {
    /// Creates the first chunk, for a file that is to have this path, in the directory with this device and inode.
    pub(crate) fn create((device, inode): (u64, u64), path: &Path, group: Option<u32>) -> Result<Self, Errno> {
        let first = Chunk::new(0, header_bytes(), FIRST_BYTES, group)?;
        let (header, path) = (&first.mapping.words()[..HEADER_WORDS], path.as_os_str().as_bytes());
        header[DEVICE].store(device, Relaxed);
        header[INODE].store(inode, Relaxed);
        header[PATH_BYTES].store(path.len() as u64, Relaxed);
        store_bytes(&header[PATH..], path);
        header[0].store(MAGIC, Release);
        Ok(Self { chunks: vec![first], group, namespace: ipc_namespace().unwrap_or(0) })
    }

    /// What the segment's file is to hold.
    pub(crate) fn file_contents(&self) -> Vec<u8> {
        [MAGIC, VERSION, 0, self.chunks[0].shm.name(), self.namespace].map(u64::to_ne_bytes).concat()
    }

    /// Zeroed pages, and their offset in the segment.
    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<(Region, u64), Errno> {
        let has_room = |chunk: &Chunk| chunk.shm.bytes() - chunk.used >= bytes;
        let index = match self.chunks.iter().position(has_room) {
            Some(index) => index,
            None => self.add(bytes)?,
        };
        let chunk = &mut self.chunks[index];
        let offset = chunk.end - (chunk.shm.bytes() - chunk.used) as u64;
        chunk.used += bytes;
        Ok((Region::new(Arc::clone(&chunk.mapping), chunk.used - bytes..chunk.used), offset))
    }

    /// Has the kernel free the chunks once nothing maps them.
    ///
    /// A reader that has the first chunk may still read once more, and would find that a later one had gone with the
    /// application. So such chunks are copied to the file, which that reader also has open.
    pub(crate) fn remove(&self, file: Option<&File>) {
        if RiskyCall::SharedMemory.check().is_err() {
            return;
        }
        let (first, later) = (&self.chunks[0], &self.chunks[1..]);
        let readers = first.attachments();
        for chunk in later.iter().rev() {
            if let Some(file) = file
                && chunk.attachments() < readers
            {
                let _ = copy(&chunk.mapping.words()[..chunk.used / 8], file, chunk.end - chunk.shm.bytes() as u64);
            }
            chunk.shm.remove();
        }
        // The first goes last, so that a crash in between leaves it to name the others.
        first.shm.remove();
    }

    fn add(&mut self, bytes: usize) -> Result<usize, Errno> {
        let (index, end) = (self.chunks.len(), self.chunks[self.chunks.len() - 1].end);
        if index > MAX_LATER_CHUNKS {
            return Err(Errno::NOSPC);
        }
        let bytes =
            bytes.max((end as usize / 4).min(MAX_SPARE_BYTES)).next_multiple_of(page_size()).max(2 * page_size());
        let chunk = Chunk::new(end, 0, bytes, self.group)?;
        let header = self.chunks[0].mapping.words();
        header[LATER + index - 1].store(chunk.shm.name(), Relaxed);
        header[LATER_COUNT].store(index as u64, Release);
        self.chunks.push(chunk);
        Ok(index)
    }
}

/// Writes words to a file, leaving holes where they are all zero.
fn copy(words: &[AtomicU64], file: &File, offset: u64) -> io::Result<()> {
    const PIECE_WORDS: usize = 8192;
    let end = offset + size_of_val(words) as u64;
    check_file_size(end)?;
    for (piece, offset) in words.chunks(PIECE_WORDS).zip((offset..).step_by(8 * PIECE_WORDS)) {
        if piece.iter().any(|word| word.load(Relaxed) != 0) {
            file.write_all_at(&load_bytes(piece, size_of_val(piece)), offset)?;
        }
    }
    if file.metadata()?.len() < end { file.set_len(end) } else { Ok(()) }
}
