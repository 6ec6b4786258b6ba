//! Opening an ELF file.
//!
//! Files are read and never mapped, so one that is cut short meanwhile gives an error and no SIGBUS.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::{CompressionFormat, Object, ObjectSection, ReadCache};
use rustix::fs::{Mode, OFlags};

/// No real section expands by more than this. A damaged one could claim any size.
const MAX_EXPANSION: u64 = 200;
/// A file may be this much longer than what it takes on disk allows for. One of holes costs its owner nothing.
const MAX_HOLES: u64 = 64 << 20;

pub(crate) type Parsed<'a> = object::File<'a, &'a ReadCache<&'a File>>;

pub(crate) struct ElfFile(File);

/// A file that a process has mapped.
pub(crate) struct MappedFile {
    /// The path by which the process knows the file, and that path's last part.
    pub(crate) path: PathBuf,
    pub(crate) name: String,
    pub(crate) is_deleted: bool,
    pub(crate) file: Option<ElfFile>,
}

impl ElfFile {
    pub(crate) fn open(path: &Path) -> Option<Self> {
        Self::reopen(&rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?)
    }

    /// Opens what a descriptor of `O_PATH` stands for, if it is a regular file. Opening a FIFO or a device may block or act.
    pub(crate) fn reopen(found: &OwnedFd) -> Option<Self> {
        let link = PathBuf::from(format!("/proc/self/fd/{}", found.as_raw_fd()));
        let file = link.metadata().ok()?;
        let most = MAX_HOLES + MAX_EXPANSION * 512 * file.blocks();
        if file.is_file() && (1..most).contains(&file.len()) { File::open(link).ok().map(Self) } else { None }
    }

    /// Runs `read` on the file's headers, unless those are damaged.
    pub(crate) fn parse<T>(&self, read: impl FnOnce(&Parsed<'_>) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(&self.0);
        read(&object::File::parse(&cache).ok()?)
    }

    pub(crate) fn build_id(&self) -> Option<Vec<u8>> {
        self.parse(|elf| Some(elf.build_id().ok()??.to_vec()))
    }

    pub(crate) fn matches_checksum(&self, wanted: u32) -> bool {
        let mut reader = flate2::CrcReader::new((&self.0).take(self.0.metadata().map_or(0, |file| file.len())));
        std::io::copy(&mut reader, &mut std::io::sink()).is_ok() && reader.crc().sum() == wanted
    }
}

impl MappedFile {
    pub(crate) fn new(path: &Path, file: Option<ElfFile>, is_deleted: bool) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { path: path.to_owned(), name, is_deleted, file }
    }
}

/// A section's address and its bytes, which may have been compressed.
pub(crate) fn section(elf: &Parsed<'_>, name: &str) -> Option<(u64, Vec<u8>)> {
    let section = elf.section_by_name(name)?;
    let stored = section.compressed_data().ok()?;
    let (most, mut bytes) = (stored.uncompressed_size.min(MAX_EXPANSION * stored.data.len() as u64), Vec::new());
    match stored.format {
        CompressionFormat::None => bytes.extend_from_slice(stored.data),
        CompressionFormat::Zlib => {
            _ = flate2::read::ZlibDecoder::new(stored.data).take(most).read_to_end(&mut bytes).ok()?
        }
        CompressionFormat::Zstandard => {
            _ = zstd::Decoder::new(stored.data).ok()?.take(most).read_to_end(&mut bytes).ok()?
        }
        _ => return None,
    }
    Some((section.address(), bytes))
}
