//! Inlined functions and source lines, from a file's DWARF.

use std::convert::Infallible;

use gimli::{Dwarf, EndianArcSlice, NativeEndian, SectionId};

use crate::debug_files::DebugFiles;
use crate::elf::{ElfFile, MappedFile, section};

type SectionReader = EndianArcSlice<NativeEndian>;

pub(crate) struct DebugInfo(addr2line::Context<SectionReader>);

/// What the debug information says of one instruction.
#[derive(Default)]
pub(crate) struct SourceLine {
    /// The functions that were inlined there, the outermost first.
    pub(crate) inlined: Vec<String>,
    /// `FILE:LINE`, in the innermost of those.
    pub(crate) line: Option<String>,
}

impl DebugInfo {
    /// `None` if the file has no debug information, or that is damaged.
    pub(crate) fn read(mapped: &MappedFile, separate: &DebugFiles) -> Option<Self> {
        let mut dwarf = [&separate.debug, &mapped.file].into_iter().flatten().find_map(sections)?;
        if let Some(supplement) = separate.supplement.as_ref().and_then(sections) {
            dwarf.set_sup(supplement);
        }
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    pub(crate) fn source_of(&self, address: u64) -> SourceLine {
        let mut source = SourceLine::default();
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else { return source };
        while let Ok(Some(frame)) = frames.next() {
            if source.inlined.is_empty()
                && let Some(addr2line::Location { file: Some(file), line: Some(line), .. }) = frame.location
            {
                source.line = Some(format!("{file}:{line}"));
            }
            let name = frame.function.and_then(|function| Some(function.demangle().ok()?.into_owned()));
            source.inlined.push(name.unwrap_or_else(|| "[inlined]".to_owned()));
        }
        // The last frame is the function that the others were inlined in.
        source.inlined.pop();
        source.inlined.reverse();
        source
    }
}

fn sections(file: &ElfFile) -> Option<Dwarf<SectionReader>> {
    file.parse(|elf| {
        let mut has_info = false;
        let Ok(dwarf) = Dwarf::load(|id| {
            // Where variables live is a large part of the whole, and of no use here.
            let is_needed = !matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists | SectionId::DebugMacro);
            let bytes = if is_needed { section(elf, id.name()).unwrap_or_default().1 } else { Vec::new() };
            has_info |= matches!(id, SectionId::DebugInfo | SectionId::DebugStr) && !bytes.is_empty();
            Ok::<_, Infallible>(SectionReader::new(bytes.into(), NativeEndian))
        });
        if has_info { Some(dwarf) } else { None }
    })
}
