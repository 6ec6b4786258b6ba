//! XDP and tc programs of known length. A request to bpf(2) is written as its words, with two fields in most.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use crate::needs::or_skip;
use crate::network::index_of;

pub const XDP_DROP: i32 = 1;
pub const XDP_PASS: i32 = 2;
pub const XDP_TX: i32 = 3;
pub const TC_DROP: i32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    NativeXdp,
    GenericXdp,
    TcIngress,
    TcEgress,
}

/// A program that is being put together. It keeps its context in r6, and counts in r7.
pub struct Code {
    instructions: Vec<u64>,
    /// The name of each function, after the position of its first instruction.
    functions: Vec<(usize, String)>,
    /// The calls that have yet to get their subprogram: the position, the name and the length of each.
    calls: Vec<(usize, String, usize)>,
    maps: Vec<OwnedFd>,
}

pub struct Program {
    fd: OwnedFd,
    hook: Hook,
    /// A table of tail calls is emptied once no descriptor is left for it.
    _maps: Vec<OwnedFd>,
}

/// A program stays attached until this is dropped.
pub struct Attached(OwnedFd);

const EXIT: u64 = 0x95;
const ADD_ONE: u64 = instruction(0x07, 7, 0, 1);
const CLEAR: u64 = instruction(0xb7, 7, 0, 0);
const CONTEXT_AS_ARGUMENT: u64 = instruction(0xbf, 1, 6, 0);

const fn instruction(code: u64, to: u64, from: u64, immediate: i32) -> u64 {
    code | to << 8 | from << 12 | (immediate.cast_unsigned() as u64) << 32
}

fn pair(low: impl TryInto<u32>, high: impl TryInto<u32>) -> u64 {
    let [low, high] = [low.try_into().ok(), high.try_into().ok()].map(|half| u64::from(half.expect("32 bits")));
    low | high << 32
}

fn bpf(command: i32, request: &mut [u64]) -> Option<i32> {
    // SAFETY: each caller's request is the start of a `bpf_attr`, whose pointers outlive the call.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, request.as_mut_ptr(), size_of_val(request)) };
    if result < 0 { None } else { Some(result as i32) }
}

fn open(command: i32, request: &mut [u64]) -> Option<OwnedFd> {
    // SAFETY: each caller's command returns a new descriptor.
    bpf(command, request).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

impl Code {
    pub fn named(name: &str) -> Self {
        let instructions = vec![instruction(0xbf, 6, 1, 0), CLEAR];
        Self { instructions, functions: vec![(0, name.to_owned())], calls: Vec::new(), maps: Vec::new() }
    }

    /// Adds so many instructions, each of which is compiled to one.
    pub fn working(mut self, length: usize) -> Self {
        self.instructions.extend(std::iter::repeat_n(ADD_ONE, length));
        self
    }

    /// Calls a subprogram of so many instructions.
    pub fn calling(mut self, name: &str, length: usize) -> Self {
        self.instructions.extend([CONTEXT_AS_ARGUMENT, 0]);
        self.calls.push((self.instructions.len() - 1, name.to_owned(), length));
        self
    }

    /// Calls `bpf_get_prandom_u32` so many times.
    pub fn drawing_numbers(mut self, times: usize) -> Self {
        self.instructions.extend(std::iter::repeat_n(instruction(0x85, 0, 0, 7), times));
        self
    }

    /// Goes on in another program, by a tail call.
    pub fn jumping_to(mut self, next: &Program) -> Self {
        let table = open(0, &mut [pair(3, 4), pair(4, 1)]).expect("a table of tail calls");
        let (key, value) = (0_u32, next.fd.as_raw_fd());
        bpf(2, &mut [pair(table.as_raw_fd(), 0), &raw const key as u64, &raw const value as u64]).expect("an entry");
        let arguments =
            [CONTEXT_AS_ARGUMENT, instruction(0x18, 2, 1, table.as_raw_fd()), 0, instruction(0xb7, 3, 0, 0)];
        self.instructions.extend(arguments.into_iter().chain([instruction(0x85, 0, 0, 12)]));
        self.maps.push(table);
        self
    }

    /// Ends the program with a verdict, and loads it. If that is not permitted, it says so and returns `None`.
    pub fn load(mut self, hook: Hook, verdict: i32) -> Option<Program> {
        self.instructions.extend([instruction(0xb7, 0, 0, verdict), EXIT]);
        for (call, name, length) in std::mem::take(&mut self.calls) {
            let start = self.instructions.len();
            self.instructions[call] = instruction(0x85, 0, 1, (start - call - 1) as i32);
            self.functions.push((start, name));
            self.instructions.push(CLEAR);
            self = self.working(length);
            self.instructions.extend([instruction(0xb7, 0, 0, 0), EXIT]);
        }
        let (kind, context) =
            if matches!(hook, Hook::NativeXdp | Hook::GenericXdp) { (6, "xdp_md") } else { (3, "__sk_buff") };
        let types = self.types(context);
        let fd = open(18, &mut [types.as_ptr() as u64, 0, pair(types.len(), 0)]).and_then(|types| {
            let functions = Vec::from_iter(self.functions.iter().zip(5..).map(|((start, _), id)| pair(*start, id)));
            let mut name = [0; 8];
            name.iter_mut().zip(self.functions[0].1.bytes()).for_each(|(to, byte)| *to = byte);
            let mut request = [0; 12];
            request[..3].copy_from_slice(&[
                pair(kind, self.instructions.len()),
                self.instructions.as_ptr() as u64,
                c"GPL".as_ptr() as u64,
            ]);
            request[6] = u64::from_ne_bytes(name);
            request[9..].copy_from_slice(&[
                pair(types.as_raw_fd(), 8),
                functions.as_ptr() as u64,
                pair(functions.len(), 0),
            ]);
            open(5, &mut request)
        });
        or_skip(fd.is_some(), "BPF programs (root)");
        Some(Program { fd: fd?, hook, _maps: self.maps })
    }

    /// BTF with `int`, the context's struct, a pointer to that, a prototype, and from id 5 on each function.
    fn types(&self, context: &str) -> Vec<u8> {
        let mut strings = vec![0_u8];
        let mut string = |text: &str| {
            strings.extend(text.bytes().chain([0]));
            (strings.len() - text.len() - 1) as u32
        };
        let mut types = vec![string("int"), 1 << 24, 4, 1 << 24 | 32, string(context), 4 << 24, 0, 0, 2 << 24, 2];
        types.extend([0, 13 << 24 | 1, 1, string("context"), 3]);
        for (_, name) in &self.functions {
            types.extend([string(name), 12 << 24, 4]);
        }
        let length = 4 * types.len() as u32;
        let header = [0x0001_eb9f, 24, 0, length, length, strings.len() as u32];
        header.into_iter().chain(types).flat_map(u32::to_ne_bytes).chain(strings).collect()
    }
}

impl Program {
    /// Attaches the program to its hook. If the kernel cannot, it says so and returns `None`.
    pub fn attach(&self, interface: &str) -> Option<Attached> {
        let how = match self.hook {
            Hook::NativeXdp => pair(37, 4),
            Hook::GenericXdp => pair(37, 2),
            Hook::TcIngress => pair(46, 0),
            Hook::TcEgress => pair(47, 0),
        };
        let link = open(28, &mut [pair(self.fd.as_raw_fd(), index_of(interface)), how]);
        or_skip(link.is_some(), "BPF links (Linux 5.9 for XDP, and 6.6 for tc)");
        link.map(Attached)
    }

    pub fn pin(&self, path: &std::ffi::CStr) {
        bpf(6, &mut [path.as_ptr() as u64, pair(self.fd.as_raw_fd(), 0)]).expect("pinning a program");
    }

    /// Runs an XDP program on so many frames as if they had come in by an interface, and carries out its verdicts.
    pub fn run_live(&self, interface: &str, frames: u32) {
        const LIVE_FRAMES: u32 = 2;
        let (frame, context) = ([0_u8; 64], [0, 64, 0, index_of(interface), 0, 0]);
        let (program, sizes, frame_at, context_at) =
            (pair(self.fd.as_raw_fd(), 0), pair(frame.len(), 0), frame.as_ptr() as u64, context.as_ptr() as u64);
        let mut request = [
            program,
            sizes,
            frame_at,
            0,
            pair(frames, 0),
            pair(size_of_val(&context), 0),
            context_at,
            0,
            pair(LIVE_FRAMES, 0),
        ];
        bpf(10, &mut request).expect("a test run with live frames");
    }
}

impl Attached {
    /// Puts another program in this one's place, with no packet between them.
    pub fn replace(&self, program: &Program) {
        bpf(29, &mut [pair(self.0.as_raw_fd(), program.fd.as_raw_fd())]).expect("replacing a program");
    }
}
