//! A process's address space. Its files are opened as samples first fall in them, so that they outlast the process.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::debug_files::DebugDirs;
use crate::elf::{ElfFile, MappedFile};
use crate::ring::CodeAddress;
use crate::task::LiveThread;

const DELETED: &[u8] = b" (deleted)";

/// Where an instruction is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CodePlace {
    /// A position in the space's `files`, and an offset in that file.
    File(usize, u64),
    Kernel(u64),
    /// Code that has no file, such as a compiler's in memory, under a label.
    Other(&'static str),
}

pub struct AddressSpace {
    pid: u32,
    /// The directory in /proc of one of its threads. The main thread's is empty once that has ended.
    dir: PathBuf,
    pub(crate) debug_dirs: DebugDirs,
    /// The mappings of code, in order.
    mappings: Vec<CodeMapping>,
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
    /// `more_dirs` are further directories of debug files.
    pub(crate) fn of(pid: u32, more_dirs: Vec<PathBuf>) -> io::Result<Self> {
        Self::at(pid, living_dir(pid)?, more_dirs)
    }

    /// The space that `dir` describes, which is laid out as a thread's directory in /proc.
    pub fn at(pid: u32, dir: PathBuf, more_dirs: Vec<PathBuf>) -> io::Result<Self> {
        let (mappings, debug_dirs) = (read_mappings(&dir)?, DebugDirs::new(&dir.join("root"), more_dirs)?);
        Ok(Self { pid, dir, debug_dirs, mappings, files: Vec::new(), positions: HashMap::new() })
    }

    /// Reads the mappings again, as a library may have taken another's place. Those of a process that has ended are kept.
    pub(crate) fn refresh(&mut self) {
        let read = |dir: &Path| read_mappings(dir).ok().filter(|mappings| !mappings.is_empty());
        if let Some(mappings) = read(&self.dir) {
            self.mappings = mappings;
        } else if let Ok(dir) = living_dir(self.pid)
            && let Some(mappings) = read(&dir)
        {
            (self.dir, self.mappings) = (dir, mappings);
        }
    }

    pub fn locate(&mut self, address: CodeAddress) -> Option<CodePlace> {
        let address = match address {
            CodeAddress::Kernel(address) => return Some(CodePlace::Kernel(address)),
            CodeAddress::User(address) => address,
        };
        let mapping = &self.mappings[self.position_of(address)?];
        if mapping.inode == 0 {
            return Some(CodePlace::Other(if mapping.path == b"[vdso]" { "[vdso]" } else { "[anonymous memory]" }));
        }
        let key = (mapping.inode, mapping.path.clone());
        let file = *self.positions.entry(key).or_insert_with(|| {
            self.files.push(open(&self.dir, mapping, &self.debug_dirs));
            self.files.len() - 1
        });
        Some(CodePlace::File(file, mapping.offset.wrapping_add(address - mapping.addresses.start)))
    }

    fn position_of(&self, address: u64) -> Option<usize> {
        let position = self.mappings.partition_point(|mapping| mapping.addresses.end <= address);
        if self.mappings.get(position)?.addresses.contains(&address) { Some(position) } else { None }
    }
}

/// Opens the very file that is mapped, even if its path leads to another now or is of another mount namespace.
fn open(dir: &Path, mapping: &CodeMapping, debug_dirs: &DebugDirs) -> MappedFile {
    let own_path = mapping.path.strip_suffix(DELETED);
    let path = Path::new(OsStr::from_bytes(own_path.unwrap_or(&mapping.path)));
    let (program, Range { start, end }) = (dir.join("exe"), &mapping.addresses);

    // Only root may follow the first link.
    let mut file = ElfFile::open(&dir.join(format!("map_files/{start:x}-{end:x}")));
    if file.is_none() && program.metadata().is_ok_and(|program| program.ino() == mapping.inode) {
        file = ElfFile::open(&program);
    }
    if file.is_none() && own_path.is_none() {
        file = debug_dirs.open_in_process(path);
    }
    MappedFile::new(path, file, own_path.is_some())
}

fn living_dir(pid: u32) -> io::Result<PathBuf> {
    Ok(format!("/proc/{}", LiveThread::all(pid)?.first().map_or(pid, |task| task.tid)).into())
}

fn read_mappings(dir: &Path) -> io::Result<Vec<CodeMapping>> {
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
