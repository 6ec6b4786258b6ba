//! Opening an ELF file, and the separate files that have its debug information.
//!
//! Files are read and never mapped, so one that is cut short meanwhile gives an error and no SIGBUS.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use object::{CompressionFormat, Object, ObjectSection, ReadCache};
use rustix::fs::OFlags;

const DEBUG_DIR: &str = "usr/lib/debug";
/// No real section expands by more than this. A damaged one could claim any size.
const MAX_EXPANSION: u64 = 200;

pub(crate) type Parsed<'a> = object::File<'a, &'a ReadCache<&'a File>>;

pub(crate) struct ElfFile(File);

/// A file that a process has mapped.
pub(crate) struct MappedFile {
    /// The path by which the process knows the file, and that path's last part.
    pub(crate) path: PathBuf,
    pub(crate) name: String,
    pub(crate) is_deleted: bool,
    pub(crate) file: Option<ElfFile>,
    pub(crate) build_id: Option<Vec<u8>>,
    /// The separate debug file, and the one that it shares with others of its package.
    pub(crate) debug: Option<ElfFile>,
    pub(crate) supplement: Option<ElfFile>,
}

impl ElfFile {
    /// Opens a regular file. A FIFO in its place must not block the command.
    pub(crate) fn open(path: &Path) -> Option<Self> {
        if !path.metadata().ok()?.is_file() {
            return None;
        }
        let flags = (OFlags::NONBLOCK | OFlags::NOCTTY).bits().cast_signed();
        OpenOptions::new().read(true).custom_flags(flags).open(path).ok().map(Self)
    }

    /// Runs `read` on the file's headers, unless those are damaged.
    pub(crate) fn parse<T>(&self, read: impl FnOnce(&Parsed<'_>) -> Option<T>) -> Option<T> {
        let cache = ReadCache::new(&self.0);
        read(&object::File::parse(&cache).ok()?)
    }

    fn build_id(&self) -> Option<Vec<u8>> {
        self.parse(|elf| Some(elf.build_id().ok()??.to_vec()))
    }

    fn matches_checksum(&self, wanted: u32) -> bool {
        let mut reader = flate2::CrcReader::new(&self.0);
        std::io::copy(&mut reader, &mut std::io::sink()).is_ok() && reader.crc().sum() == wanted
    }
}

impl MappedFile {
    /// `root` is the process's root directory, where debug files are looked for first.
    pub(crate) fn new(
        path: &Path,
        file: Option<ElfFile>,
        is_deleted: bool,
        root: &Path,
        more_dirs: &[PathBuf],
    ) -> Self {
        let dirs = [more_dirs, &[root.join(DEBUG_DIR), Path::new("/").join(DEBUG_DIR)]].concat();
        let by_build_id = |id: &[u8]| {
            let mut files = dirs.iter().filter_map(|dir| ElfFile::open(&dir.join(build_id_path(id))));
            files.find(|file| file.build_id().as_deref() == Some(id))
        };
        let by_link = || {
            let (name, checksum) =
                file.as_ref()?.parse(|elf| elf.gnu_debuglink().ok()?.map(|(name, sum)| (name.to_vec(), sum)))?;
            let (name, own_dir) =
                (Path::new(OsStr::from_bytes(&name)).file_name()?, path.parent()?.strip_prefix("/").ok()?);
            let beside = [root.join(own_dir), root.join(own_dir).join(".debug")];
            let places = beside.into_iter().chain(dirs.iter().flat_map(|dir| [dir.join(own_dir), dir.clone()]));
            places.filter_map(|dir| ElfFile::open(&dir.join(name))).find(|file| file.matches_checksum(checksum))
        };
        let build_id = file.as_ref().and_then(ElfFile::build_id);
        let debug = build_id.as_deref().and_then(by_build_id).or_else(by_link);

        let shared = debug.as_ref().or(file.as_ref()).and_then(|file| {
            file.parse(|elf| elf.gnu_debugaltlink().ok()?.map(|(name, id)| (name.to_vec(), id.to_vec())))
        });
        let supplement = shared.and_then(|(name, id)| {
            let below_dir = Path::new(OsStr::from_bytes(&name)).strip_prefix(Path::new("/").join(DEBUG_DIR)).ok();
            let mut named = dirs.iter().filter_map(|dir| ElfFile::open(&dir.join(below_dir?)));
            named.find(|file| file.build_id().as_ref() == Some(&id)).or_else(|| by_build_id(&id))
        });
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self { path: path.to_owned(), name, is_deleted, file, build_id, debug, supplement }
    }

    /// Where a debug file for this one would be found.
    pub(crate) fn debug_path(&self) -> Option<PathBuf> {
        Some(Path::new("/").join(DEBUG_DIR).join(build_id_path(self.build_id.as_ref()?)))
    }
}

fn build_id_path(id: &[u8]) -> String {
    let digits = String::from_iter(id.iter().map(|byte| format!("{byte:02x}")));
    let (first, rest) = digits.split_at(digits.len().min(2));
    format!(".build-id/{first}/{rest}.debug")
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
