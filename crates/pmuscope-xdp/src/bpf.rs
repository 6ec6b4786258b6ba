//! The bpf(2) commands that are used. Each struct is the start of its counterpart in `linux/bpf.h`, with no padding, and the
//! kernel takes the rest to be zero.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const MAP_CREATE: u32 = 0;
const MAP_LOOKUP_ELEM: u32 = 1;
const MAP_GET_NEXT_KEY: u32 = 4;
const PROG_LOAD: u32 = 5;
const PROG_GET_NEXT_ID: u32 = 11;
const PROG_GET_FD_BY_ID: u32 = 13;
const MAP_GET_FD_BY_ID: u32 = 14;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const PROG_QUERY: u32 = 16;
const RAW_TRACEPOINT_OPEN: u32 = 17;
const LINK_GET_FD_BY_ID: u32 = 30;
const LINK_GET_NEXT_ID: u32 = 31;

const MAP_TYPE_ARRAY: u32 = 2;
const MAP_TYPE_PROG_ARRAY: u32 = 3;
/// A devmap, a cpumap and a hashed devmap. A value of eight bytes has a program's id in its second word.
const MAP_TYPES_OF_REDIRECTS: [u32; 3] = [14, 16, 25];
const LINK_TYPE_TRACING: u32 = 2;
const PROG_TYPE_TRACING: u32 = 26;
const TRACE_FEXIT: u32 = 25;
pub(crate) const TCX_INGRESS: u32 = 46;
pub(crate) const TCX_EGRESS: u32 = 47;

/// The kernel's limits on a program's functions and on the programs of a tcx hook. It allows fewer maps than functions.
const MAX_FUNCTIONS: usize = 257;
const MAX_TCX_PROGRAMS: usize = 64;

/// A loaded program. This does not keep it loaded.
#[derive(Clone, Debug)]
pub(crate) struct ProgramInfo {
    /// Its `enum bpf_prog_type`.
    pub(crate) kind: u32,
    /// A hash of its instructions.
    pub(crate) tag: u64,
    /// The name that it was loaded with, which has at most 15 bytes.
    pub(crate) name: String,
    /// The start and the length of each compiled function, with the main one first.
    pub(crate) functions: Vec<(u64, u64)>,
    pub(crate) maps: Vec<u32>,
    /// The id of the main function in the program's BTF, if it has any.
    pub(crate) main_type: Option<u32>,
}

/// An array of one value, which a program addresses directly.
pub(crate) struct SharedWords {
    map: OwnedFd,
    length: usize,
}

/// `struct bpf_insn`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Instruction {
    pub(crate) code: u8,
    /// The source register is in the high half.
    pub(crate) registers: u8,
    pub(crate) offset: i16,
    pub(crate) immediate: i32,
}

#[derive(Default)]
#[repr(C)]
struct RawProgramInfo {
    kind: u32,
    id: u32,
    tag: [u8; 8],
    code_and_loader: [u32; 9],
    map_count: u32,
    map_ids: u64,
    name: [u8; 16],
    device: [u64; 3],
    symbol_count: u32,
    length_count: u32,
    symbols: u64,
    lengths: u64,
    btf_id: u32,
    func_info_size: u32,
    func_info: u64,
    func_info_count: u32,
    line_info_count: u32,
}

#[repr(C)]
struct InfoRequest {
    fd: u32,
    length: u32,
    info: u64,
}

#[repr(C)]
struct ElementRequest {
    /// The descriptor's word is followed by one of padding.
    fd: [u32; 2],
    key: u64,
    value_or_next_key: u64,
}

#[derive(Default)]
#[repr(C)]
struct QueryRequest {
    interface: u32,
    hook: u32,
    flags: [u32; 2],
    ids: u64,
    count: [u32; 2],
    /// The kernel writes a revision at the end of these, whatever size it has been given.
    later_fields: [u64; 4],
}

#[derive(Default)]
#[repr(C)]
struct LoadRequest {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_and_flags: [u32; 6],
    name: [u8; 16],
    interface: u32,
    expected_attach_type: u32,
    btf_and_lines: [u32; 9],
    attach_btf_id: u32,
    attach_program: [u32; 2],
}

/// # Safety
/// `request` is the start of the command's member of `union bpf_attr`. Each address in it is of as much memory as the
/// command reads or writes there.
unsafe fn bpf<T>(command: u32, request: &mut T) -> io::Result<i32> {
    // SAFETY: the kernel touches only the request's own bytes and the memory that they point to, which is large enough.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *request, size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}

/// # Safety
/// The conditions of [`bpf`] hold, and the command returns a new descriptor.
unsafe fn open<T>(command: u32, request: &mut T) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    unsafe { bpf(command, request).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn open_by_id(command: u32, id: u32) -> io::Result<OwnedFd> {
    // SAFETY: the commands that take an id have no address, and return a descriptor.
    unsafe { open(command, &mut [id]) }
}

fn all_ids(command: u32) -> io::Result<Vec<u32>> {
    let mut ids = Vec::new();
    loop {
        let mut request = [ids.last().copied().unwrap_or(0), 0];
        // SAFETY: the request is an id, and room for the next.
        match unsafe { bpf(command, &mut request) } {
            Ok(_) => ids.push(request[1]),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(ids),
            Err(error) => return Err(error),
        }
    }
}

/// The first words of a map's or a link's description.
fn describe(object: &OwnedFd) -> io::Result<[u32; 6]> {
    let mut words = [0_u32; 6];
    let mut request = InfoRequest { fd: number(object), length: size_of_val(&words) as u32, info: address(&mut words) };
    // SAFETY: `words` has the length that is given. Any address in them is null.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }?;
    Ok(words)
}

fn number(fd: impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd().cast_unsigned()
}

fn address<T>(memory: &mut [T]) -> u64 {
    memory.as_mut_ptr().expose_provenance() as u64
}

pub(crate) fn program_ids() -> io::Result<Vec<u32>> {
    all_ids(PROG_GET_NEXT_ID)
}

pub(crate) fn program_info(id: u32) -> io::Result<ProgramInfo> {
    let (program, room) = (open_by_id(PROG_GET_FD_BY_ID, id)?, MAX_FUNCTIONS as u32);
    let (mut maps, mut starts, mut lengths) = ([0_u32; MAX_FUNCTIONS], [0_u64; MAX_FUNCTIONS], [0_u32; MAX_FUNCTIONS]);
    // `struct bpf_func_info` is an instruction's offset and a type's id.
    let mut main_function = [0_u32; 2];
    let mut info = [RawProgramInfo {
        map_count: room,
        map_ids: address(&mut maps),
        symbol_count: room,
        symbols: address(&mut starts),
        length_count: room,
        lengths: address(&mut lengths),
        func_info_size: size_of_val(&main_function) as u32,
        func_info_count: 1,
        func_info: address(&mut main_function),
        ..RawProgramInfo::default()
    }];
    let mut request = InfoRequest { fd: number(&program), length: size_of_val(&info) as u32, info: address(&mut info) };
    // SAFETY: each array has as many entries as `info` gives for it.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }?;
    let [info] = info;
    let functions = starts.into_iter().zip(lengths.map(u64::from)).take_while(|(start, _)| *start != 0);
    Ok(ProgramInfo {
        kind: info.kind,
        tag: u64::from_be_bytes(info.tag),
        name: String::from_utf8_lossy(&info.name).trim_end_matches('\0').to_owned(),
        functions: functions.collect(),
        maps: maps.into_iter().take(info.map_count as usize).collect(),
        main_type: Some(main_function[1]).filter(|id| *id != 0),
    })
}

/// The programs that a map leads to, by a tail call or by a redirect. Any other kind of map has none.
pub(crate) fn programs_in_map(id: u32) -> io::Result<Vec<u32>> {
    let map = open_by_id(MAP_GET_FD_BY_ID, id)?;
    let [kind, _, key_size, value_size, max_entries, _] = describe(&map)?;
    let word = match (key_size, value_size) {
        (4, 4) if kind == MAP_TYPE_PROG_ARRAY => 0,
        (4, 8) if MAP_TYPES_OF_REDIRECTS.contains(&kind) => 1,
        _ => return Ok(Vec::new()),
    };
    let (mut programs, mut key, mut value) = (Vec::new(), [u32::MAX], [0_u32; 2]);
    for _ in 0..max_entries {
        let at = address(&mut key);
        let mut request = ElementRequest { fd: [number(&map), 0], key: at, value_or_next_key: at };
        // SAFETY: the map's keys have four bytes.
        if unsafe { bpf(MAP_GET_NEXT_KEY, &mut request) }.is_err() {
            break;
        }
        request.value_or_next_key = address(&mut value);
        // SAFETY: the map's values have at most eight bytes.
        if unsafe { bpf(MAP_LOOKUP_ELEM, &mut request) }.is_ok() && value[word] != 0 {
            programs.push(value[word]);
        }
    }
    Ok(programs)
}

/// Each program that is attached to another, after that other's id. Extensions are among them, and so are probes.
pub(crate) fn programs_on_programs() -> Vec<(u32, u32)> {
    let mut pairs = Vec::new();
    for id in all_ids(LINK_GET_NEXT_ID).unwrap_or_default() {
        // `struct bpf_link_info` has four bytes of padding before its union.
        if let Ok([LINK_TYPE_TRACING, _, program, _, 0, target]) =
            open_by_id(LINK_GET_FD_BY_ID, id).and_then(|link| describe(&link))
        {
            pairs.push((target, program));
        }
    }
    pairs
}

/// The programs on one of an interface's tcx hooks. A kernel before 6.6 has none.
pub(crate) fn tcx_programs(interface: u32, hook: u32) -> Vec<u32> {
    let mut ids = [0_u32; MAX_TCX_PROGRAMS];
    let count = [MAX_TCX_PROGRAMS as u32, 0];
    let mut request = QueryRequest { interface, hook, ids: address(&mut ids), count, ..QueryRequest::default() };
    // SAFETY: `ids` has as many entries as the request gives.
    let is_known = unsafe { bpf(PROG_QUERY, &mut request) }.is_ok();
    ids.into_iter().take(if is_known { request.count[0] as usize } else { 0 }).collect()
}

/// Has `code` run each time that a program's main function returns, until the result is closed.
pub(crate) fn attach_at_exit(target: u32, main_type: u32, code: &mut [Instruction]) -> io::Result<OwnedFd> {
    let target = open_by_id(PROG_GET_FD_BY_ID, target)?;
    let mut request = LoadRequest {
        kind: PROG_TYPE_TRACING,
        instruction_count: code.len() as u32,
        instructions: address(code),
        license: c"Dual MIT/GPL".as_ptr().expose_provenance() as u64,
        name: *b"pmuscope\0\0\0\0\0\0\0\0",
        expected_attach_type: TRACE_FEXIT,
        attach_btf_id: main_type,
        attach_program: [number(&target), 0],
        ..LoadRequest::default()
    };
    // SAFETY: the request has the code's length, and the license is a C string.
    let probe = unsafe { open(PROG_LOAD, &mut request) }?;
    // SAFETY: the request is a null name, and the probe's descriptor.
    unsafe { open(RAW_TRACEPOINT_OPEN, &mut [0, 0, number(&probe), 0]) }
}

impl SharedWords {
    pub(crate) fn new(length: usize) -> io::Result<Self> {
        // SAFETY: the request is a type, the sizes of a key and of a value, and the number of entries.
        let map = unsafe { open(MAP_CREATE, &mut [MAP_TYPE_ARRAY, 4, (length * size_of::<u64>()) as u32, 1]) }?;
        Ok(Self { map, length })
    }

    pub(crate) fn read(&self) -> io::Result<Vec<u64>> {
        let (mut key, mut words) = ([0_u32], vec![0; self.length]);
        let (key, value_or_next_key) = (address(&mut key), address(&mut words));
        // SAFETY: the key and the value have the sizes that the map was made with.
        unsafe { bpf(MAP_LOOKUP_ELEM, &mut ElementRequest { fd: [number(&self.map), 0], key, value_or_next_key }) }?;
        Ok(words)
    }
}

impl AsFd for SharedWords {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}
