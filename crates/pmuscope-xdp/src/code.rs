//! The kernel's code as it changes: which function an address is in, and which BPF program that is a part of.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use pmuscope_events::Problem;
use pmuscope_profile::{KERNEL, KernelSample, KernelSymbols};

use crate::bpf::{self, ProgramInfo};
use crate::classify::{KernelFunction, Marker, PathPart};

const BPF: &str = "[bpf]";
const UNKNOWN: &str = "[unknown]";
/// The digits of the tag in a symbol such as `bpf_prog_6deef7357e7b4530_parse`.
const TAG_DIGITS: usize = 16;

/// The values of `enum bpf_prog_type` for tc's classifiers and actions, for XDP, and for an extension.
const PACKET_PROGRAMS: [u32; 4] = [3, 4, 6, EXTENSION];
pub(crate) const EXTENSION: u32 = 28;
/// The values for kprobes, tracepoints, raw tracepoints and fentry.
const PROBES: [u32; 4] = [2, 5, 17, 26];

pub(crate) struct KernelCode {
    symbols: KernelSymbols,
    /// The modules that were loaded when `symbols` was read.
    modules: Vec<String>,
    /// The functions of `symbols` that samples have come to, by name.
    seen: HashMap<String, Rc<KernelFunction>>,
    /// The functions that the kernel has made while it runs, by their start, each with its length.
    generated: BTreeMap<u64, (u64, Rc<KernelFunction>)>,
    /// Each program, under the whole name of its main function.
    programs: HashMap<u32, ProgramInfo>,
    /// The ids of the programs that have no symbols.
    unnamed: HashSet<u32>,
}

impl KernelCode {
    pub(crate) fn read() -> Result<Self, Problem> {
        let ids = bpf::program_ids().map_err(|error| {
            Problem::new(format!("cannot list the BPF programs: {error}"))
                .fix("run as root or with CAP_SYS_ADMIN, as CAP_BPF is not enough for other users' programs")
        })?;
        let (modules, symbols) = (loaded_modules(), KernelSymbols::read());
        if let Some(problem) = symbols.why_hidden() {
            return Err(problem);
        }
        let compiled = symbols.iter().filter(|(_, symbol)| name_in_program(symbol).is_some());
        let generated =
            compiled.map(|(start, symbol)| (start, (0, Rc::new(KernelFunction::generated(symbol))))).collect();
        let mut code = Self {
            symbols,
            modules,
            seen: HashMap::new(),
            generated,
            programs: HashMap::new(),
            unnamed: HashSet::new(),
        };
        for id in ids {
            code.program(id);
        }
        Ok(code)
    }

    pub(crate) fn add(&mut self, start: u64, length: u64, symbol: &str) {
        self.generated.insert(start, (length, Rc::new(KernelFunction::generated(symbol))));
    }

    pub(crate) fn remove(&mut self, start: u64) {
        self.generated.remove(&start);
    }

    /// A program that is known or still loaded.
    pub(crate) fn program(&mut self, id: u32) -> Option<&ProgramInfo> {
        if !self.programs.contains_key(&id) {
            self.learn_program(id);
        }
        self.programs.get(&id)
    }

    /// Makes the functions at a program's addresses that program's.
    pub(crate) fn learn_program(&mut self, id: u32) {
        let Ok(mut program) = bpf::program_info(id) else { return };
        let marker = if PACKET_PROGRAMS.contains(&program.kind) {
            Some(Marker::Within(PathPart::Program(id)))
        } else if PROBES.contains(&program.kind) {
            Some(Marker::Within(PathPart::Tracing))
        } else {
            None
        };
        if program.name.is_empty() {
            program.name = format!("{:016x}", program.tag);
        }
        if !program.functions.iter().all(|(start, _)| self.generated.contains_key(start)) {
            self.unnamed.insert(id);
        }
        for (position, &(start, length)) in program.functions.iter().enumerate() {
            let name: Arc<str> = match self.generated.get(&start).map(|(_, known)| &known.name) {
                // Without BTF, a subprogram is called `F`.
                Some(name) if !["", "F"].contains(&&**name) => Arc::clone(name),
                _ if position == 0 => program.name.as_str().into(),
                _ => format!("{}.{position}", program.name).into(),
            };
            if position == 0 {
                program.name = name.to_string();
            }
            self.generated.insert(start, (length, Rc::new(KernelFunction { name, object: BPF, marker })));
        }
        self.programs.insert(id, program);
    }

    /// What keeps a program from being told from its caller, or its functions from having their names.
    pub(crate) fn why_hidden(&self, id: u32) -> Option<Problem> {
        let ProgramInfo { name, functions, .. } = self.programs.get(&id)?;
        if functions.is_empty() {
            let problem = Problem::new(format!("{name} is interpreted, so its cost is in the node that calls it"));
            return Some(problem.fix("sudo sysctl net.core.bpf_jit_enable=1, and load it again"));
        }
        if self.unnamed.contains(&id) {
            let problem = Problem::new(format!("{name} has no symbols, so its subprograms go by their numbers"));
            return Some(problem.fix("sudo sysctl net.core.bpf_jit_harden=0 net.core.bpf_jit_kallsyms=1"));
        }
        None
    }

    /// Reads the symbols again if a module has been loaded or removed, as a driver's is when it is upgraded.
    pub(crate) fn follow_modules(&mut self) {
        let modules = loaded_modules();
        if modules != self.modules {
            (self.modules, self.symbols) = (modules, KernelSymbols::read());
        }
    }

    /// Forgets the programs that have been unloaded, so that a long run does not grow.
    pub(crate) fn forget_unloaded(&mut self) {
        if let Ok(ids) = bpf::program_ids() {
            self.programs.retain(|id, _| ids.binary_search(id).is_ok());
            self.unnamed.retain(|id| self.programs.contains_key(id));
        }
    }

    /// A sample's functions, from the one that was running outwards.
    pub(crate) fn functions_of(&mut self, sample: &KernelSample) -> Vec<Rc<KernelFunction>> {
        let mut functions = Vec::from_iter(sample.frames.iter().map(|address| self.function_at(*address)));
        // Once a function has made a call of its own, the link register points back into it.
        if let Some(caller) = sample.link.map(|address| self.function_at(address))
            && !functions.is_empty()
            && caller.object != UNKNOWN
            && !functions.iter().take(2).any(|function| *function == caller)
        {
            functions.insert(1, caller);
        }
        functions
    }

    fn function_at(&mut self, address: u64) -> Rc<KernelFunction> {
        if let Some((start, (length, function))) = self.generated.range(..=address).next_back()
            && address - start < *length
        {
            return Rc::clone(function);
        }
        // A program's symbol that is not among those above has been unloaded.
        let symbol = self.symbols.function_at(address).filter(|symbol| name_in_program(symbol).is_none());
        let (symbol, object) = symbol.map_or((UNKNOWN, UNKNOWN), |symbol| (symbol, KERNEL));
        if let Some(known) = self.seen.get(symbol) {
            return Rc::clone(known);
        }
        let function = Rc::new(KernelFunction { name: symbol.into(), object, marker: Marker::of(symbol) });
        self.seen.insert(symbol.to_owned(), Rc::clone(&function));
        function
    }
}

impl KernelFunction {
    /// A function of a program that is not known yet, or a trampoline.
    fn generated(symbol: &str) -> Self {
        match name_in_program(symbol) {
            Some(name) => Self { name: name.into(), object: BPF, marker: None },
            None => Self { name: symbol.into(), object: KERNEL, marker: Marker::of(symbol) },
        }
    }
}

/// The name and the address of each module.
fn loaded_modules() -> Vec<String> {
    let text = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    text.lines().map(|line| line.split(' ').step_by(5).collect()).collect()
}

/// The function's own name, if this is the symbol of a function of a BPF program.
fn name_in_program(symbol: &str) -> Option<&str> {
    let (tag, name) = symbol.strip_prefix("bpf_prog_")?.split_at_checked(TAG_DIGITS)?;
    if tag.bytes().all(|digit| digit.is_ascii_hexdigit()) { Some(name.strip_prefix('_').unwrap_or(name)) } else { None }
}
