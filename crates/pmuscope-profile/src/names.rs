//! From places to names, and what would give names to the places that have none.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use pmuscope_events::Problem;

use crate::debug_files::expected_path;
use crate::dwarf::{DebugInfo, SourceLine};
use crate::elf::MappedFile;
use crate::kernel::KernelSymbols;
use crate::space::{AddressSpace, CodePlace};
use crate::symbols::{FunctionAt, Symbols};

pub const KERNEL: &str = "[kernel]";
/// The probes and the plug-in's wrappers are one function of this name.
pub(crate) const OWN_CODE: &str = "[pmuscope]";
/// A longer name is cut, as a damaged file may have one of any length.
const MAX_NAME: usize = 1024;

#[derive(Debug)]
pub struct NamedPlace {
    pub function: Arc<str>,
    pub object: Arc<str>,
    /// The functions that were inlined at this place, the outermost first.
    pub inlined: Vec<Arc<str>>,
    pub line: Option<Arc<str>>,
    /// Whether the function goes by its file and its offset, for want of a name.
    pub is_unnamed: bool,
}

#[derive(Default)]
pub struct Symboliser {
    frames: HashMap<CodePlace, Rc<NamedPlace>>,
    /// What has been read of each file, by its position in the address space.
    files: HashMap<usize, (Option<Symbols>, Option<DebugInfo>)>,
    packages: HashMap<usize, Option<String>>,
    kernel: Option<KernelSymbols>,
}

impl Symboliser {
    pub fn frame(&mut self, place: CodePlace, space: &AddressSpace) -> Rc<NamedPlace> {
        if let Some(known) = self.frames.get(&place) {
            return Rc::clone(known);
        }
        let frame = Rc::new(match place {
            CodePlace::File(file, offset) => self.frame_in_file(space, file, offset),
            CodePlace::Kernel(address) => {
                let symbols = self.kernel.get_or_insert_with(KernelSymbols::read);
                NamedPlace::plain(symbols.function_at(address).unwrap_or(KERNEL), KERNEL)
            }
            CodePlace::Other(label) => NamedPlace::plain(label, label),
        });
        self.frames.insert(place, Rc::clone(&frame));
        frame
    }

    fn frame_in_file(&mut self, space: &AddressSpace, position: usize, offset: u64) -> NamedPlace {
        let file = &space.files[position];
        if file.name.starts_with("libpmuscope") {
            return NamedPlace::plain(OWN_CODE, OWN_CODE);
        }
        let (symbols, debug_info) = self.files.entry(position).or_insert_with(|| {
            let separate = unless_damaged(|| space.debug_dirs.find(file)).unwrap_or_default();
            (unless_damaged(|| Symbols::read(file, &separate)), unless_damaged(|| DebugInfo::read(file, &separate)))
        });
        let address = symbols.as_ref().map_or(offset, |symbols| symbols.address_of(offset));
        let found =
            unless_damaged(|| Some(symbols.as_ref()?.function_at(address))).unwrap_or(FunctionAt::Unnamed(address));
        let (function, is_unnamed) = match found {
            FunctionAt::Named(name) if is_own_function(&name) => return NamedPlace::plain(OWN_CODE, OWN_CODE),
            FunctionAt::Named(name) => (name, false),
            FunctionAt::Unnamed(start) => (format!("{}+{start:#x}", file.name), true),
        };
        let SourceLine { inlined, line } =
            unless_damaged(|| Some(debug_info.as_ref()?.source_of(address))).unwrap_or_default();
        let (inlined, line) = (inlined.iter().map(|name| cut(name)).collect(), line.as_deref().map(cut));
        NamedPlace { function: cut(&function), object: file.name.as_str().into(), inlined, line, is_unnamed }
    }

    /// Why the kernel's functions have no names, if some samples fell there and they have none.
    pub(crate) fn why_kernel_is_unnamed(&self) -> Option<Problem> {
        Some(self.kernel.as_ref()?.why_hidden()?.context(format!("the kernel is the one function {KERNEL}")))
    }

    /// Why a file's functions have no names, or else no lines, and what would give those.
    pub(crate) fn why_unnamed(&mut self, position: usize, file: &MappedFile, lacks: &str) -> Problem {
        let path = file.path.display();
        if file.file.is_none() {
            let why = if file.is_deleted { "it has been replaced or removed" } else { "it cannot be read" };
            return Problem::new(format!("{path} has no {lacks}, as {why}")).fix("run as root, or restart the program");
        }
        if self.files.get(&position).is_some_and(|(symbols, _)| symbols.is_none()) {
            return Problem::new(format!("{path} has no {lacks}, as it is damaged")).fix("install it again");
        }
        let by_hand = match expected_path(file) {
            Some(debug_path) => format!("put its debug file at {}", debug_path.display()),
            None => "build it with -g, and do not strip it".to_owned(),
        };
        let fix = match self.packages.entry(position).or_insert_with(|| debug_package(&file.path)) {
            Some(package) => format!("install {package}, or {by_hand}"),
            None => by_hand,
        };
        Problem::new(format!("{path} has no {lacks} for some of its functions")).fix(fix)
    }
}

impl NamedPlace {
    fn plain(function: &str, object: &str) -> Self {
        Self { function: function.into(), object: object.into(), inlined: Vec::new(), line: None, is_unnamed: false }
    }
}

/// Whether this is a function of the probes, in a program that has linked them in.
fn is_own_function(name: &str) -> bool {
    let path = name.trim_start_matches('<');
    ["pmuscope::worker::", "pmuscope_segment::", "pmuscope_counter::"].iter().any(|start| path.starts_with(start))
}

fn cut(name: &str) -> Arc<str> {
    name[..name.floor_char_boundary(MAX_NAME)].into()
}

/// The parsers return errors for damage, and this is for any that they have overlooked.
fn unless_damaged<T>(read: impl FnOnce() -> Option<T>) -> Option<T> {
    catch_unwind(AssertUnwindSafe(read)).ok()?
}

/// The package that has a file's debug information, by this host's package manager.
fn debug_package(path: &Path) -> Option<String> {
    let ask = |program: &str, args: &[&str], path: &Path| {
        let output = Command::new(program).args(args).arg(path).stdin(Stdio::null()).output().ok()?;
        if output.status.success() { String::from_utf8(output.stdout).ok() } else { None }
    };
    // dpkg may know the file by its path from before /usr was merged.
    let unmerged = path.strip_prefix("/usr").map(|rest| Path::new("/").join(rest));
    for path in [path].into_iter().chain(unmerged.as_deref()) {
        if let Some(owner) = ask("dpkg-query", &["--search"], path) {
            let package = owner.split([':', ',']).next()?;
            return Some(format!("{package}-{}", if package == "libc6" { "dbg" } else { "dbgsym" }));
        }
    }
    ask("rpm", &["--query", "--queryformat", "%{NAME}-debuginfo", "--file"], path)
}
