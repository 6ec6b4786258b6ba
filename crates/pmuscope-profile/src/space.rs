//! A process's address space. Its files are opened as samples first fall in them, so that they outlast the process.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::elf::{ElfFile, MappedFile};
use crate::ring::Address;

const DELETED: &[u8] = b" (deleted)";

/// Where an instruction is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    /// A position in the space's `files`, and an offset in that file.
    File(usize, u64),
    Kernel(u64),
    /// Code that has no file, such as a compiler's in memory, under a label.
    Other(&'static str),
}

pub(crate) struct AddressSpace {
    dir: PathBuf,
    /// Further directories of debug files.
    debug_dirs: Vec<PathBuf>,
    /// The mappings of code, in order.
    mappings: Vec<CodeMapping>,
    /// Whether those have been read since the last poll began.
    is_fresh: bool,
    pub(crate) files: Vec<MappedFile>,
    /// Each file's position, by its inode and its path.
    positions: HashMap<(u64, Vec<u8>), usize>,
}

struct CodeMapping {
    addresses: Range<u64>,
    offset: u64,
    inode: u64,
    path: Vec<u8>,
}

impl AddressSpace {
    pub(crate) fn of(pid: u32, debug_dirs: Vec<PathBuf>) -> std::io::Result<Self> {
        let dir = PathBuf::from(format!("/proc/{pid}"));
        let mappings = read_mappings(&dir)?;
        Ok(Self { dir, debug_dirs, mappings, is_fresh: true, files: Vec::new(), positions: HashMap::new() })
    }

    /// Lets the next address that is in no mapping have the mappings read again, as a library may have been loaded.
    pub(crate) fn start_poll(&mut self) {
        self.is_fresh = false;
    }

    pub(crate) fn locate(&mut self, address: Address) -> Option<Place> {
        let address = match address {
            Address::Kernel(address) => return Some(Place::Kernel(address)),
            Address::User(address) => address,
        };
        if self.position_of(address).is_none()
            && !std::mem::replace(&mut self.is_fresh, true)
            && let Ok(mappings) = read_mappings(&self.dir)
            && !mappings.is_empty()
        {
            self.mappings = mappings;
        }
        let mapping = &self.mappings[self.position_of(address)?];
        if mapping.inode == 0 {
            return Some(Place::Other(if mapping.path == b"[vdso]" { "[vdso]" } else { "[anonymous memory]" }));
        }
        let key = (mapping.inode, mapping.path.clone());
        let file = *self.positions.entry(key).or_insert_with(|| {
            self.files.push(open(&self.dir, mapping, &self.debug_dirs));
            self.files.len() - 1
        });
        Some(Place::File(file, mapping.offset.wrapping_add(address - mapping.addresses.start)))
    }

    fn position_of(&self, address: u64) -> Option<usize> {
        let position = self.mappings.partition_point(|mapping| mapping.addresses.end <= address);
        if self.mappings.get(position)?.addresses.contains(&address) { Some(position) } else { None }
    }
}

/// Opens the very file that is mapped, even if its path leads to another now or is of another mount namespace.
fn open(dir: &Path, mapping: &CodeMapping, debug_dirs: &[PathBuf]) -> MappedFile {
    let own_path = mapping.path.strip_suffix(DELETED);
    let path = Path::new(OsStr::from_bytes(own_path.unwrap_or(&mapping.path)));
    let (root, Range { start, end }) = (dir.join("root"), &mapping.addresses);
    let is_it = |link: &PathBuf| link.metadata().is_ok_and(|file| file.ino() == mapping.inode);

    // Only root may follow the first link.
    let mut ways = vec![dir.join(format!("map_files/{start:x}-{end:x}"))];
    ways.extend([dir.join("exe")].into_iter().filter(is_it));
    if own_path.is_none() {
        ways.push(root.join(path.strip_prefix("/").unwrap_or(path)));
    }
    MappedFile::new(path, ways.iter().find_map(|way| ElfFile::open(way)), own_path.is_some(), &root, debug_dirs)
}

fn read_mappings(dir: &Path) -> std::io::Result<Vec<CodeMapping>> {
    Ok(fs::read(dir.join("maps"))?.split(|byte| *byte == b'\n').filter_map(parse_mapping).collect())
}

fn parse_mapping(line: &[u8]) -> Option<CodeMapping> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let ((start, end), access, offset, _device, inode) = (next()?.split_once('-')?, next()?, next()?, next()?, next()?);
    if !access.contains('x') {
        return None;
    }
    let [start, end, offset] = [start, end, offset].map(|number| u64::from_str_radix(number, 16).ok());
    let path = fields.next().unwrap_or_default().trim_ascii_start().to_vec();
    Some(CodeMapping { addresses: start?..end?, offset: offset?, inode: inode.parse().ok()?, path })
}
