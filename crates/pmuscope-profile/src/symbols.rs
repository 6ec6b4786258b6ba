//! The functions of an ELF file: their names from its symbols, and their bounds from its unwinding tables where it has none.

use std::borrow::Cow;
use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, NativeEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};

use crate::debug_files::DebugFiles;
use crate::elf::{MappedFile, Parsed, section};

#[derive(Default)]
pub(crate) struct Symbols {
    /// The bytes of the file that each segment loads, and the address that it has in the file's own terms.
    segments: Vec<(Range<u64>, u64)>,
    /// Both lists are in the order of their addresses.
    named: Vec<Symbol>,
    unnamed: Vec<Range<u64>>,
}

struct Symbol {
    addresses: Range<u64>,
    name: String,
    is_global: bool,
}

/// The function at an address.
pub(crate) enum FunctionAt {
    Named(String),
    /// The address at which the function starts, or the address itself if not even that is known.
    Unnamed(u64),
}

impl Symbols {
    /// `None` if the file is damaged, or could not be opened.
    pub(crate) fn read(mapped: &MappedFile, separate: &DebugFiles) -> Option<Self> {
        let mut symbols = Self::default();
        mapped.file.as_ref()?.parse(|elf| {
            for segment in elf.segments() {
                let (offset, bytes) = segment.file_range();
                symbols.segments.push((offset..offset.saturating_add(bytes), segment.address()));
            }
            symbols.unnamed = unwound_functions(elf).unwrap_or_default();
            symbols.add_named(elf)
        })?;
        if let Some(debug) = &separate.debug {
            debug.parse(|elf| symbols.add_named(elf));
        }
        // Of several names for one function, the plainest public one is kept.
        let underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
        symbols.named.sort_by_key(|symbol| (symbol.addresses.start, !symbol.is_global, underscores(&symbol.name)));
        symbols.named.dedup_by_key(|symbol| symbol.addresses.start);
        symbols.unnamed.sort_by_key(|addresses| addresses.start);
        Some(symbols)
    }

    fn add_named(&mut self, elf: &Parsed<'_>) -> Option<()> {
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            if symbol.kind() == SymbolKind::Text
                && symbol.size() > 0
                && !symbol.is_undefined()
                && let Ok(name) = symbol.name_bytes()
            {
                let addresses = symbol.address()..symbol.address().saturating_add(symbol.size());
                let name = String::from_utf8_lossy(name).into_owned();
                self.named.push(Symbol { addresses, name, is_global: symbol.is_global() });
            }
        }
        for stubs in elf.sections().filter(|section| section.name().is_ok_and(|name| name.starts_with(".plt"))) {
            let addresses = stubs.address()..stubs.address().saturating_add(stubs.size());
            self.named.push(Symbol { addresses, name: "[plt]".to_owned(), is_global: false });
        }
        Some(())
    }

    /// The address that the file's symbols and debug information give the byte at an offset.
    pub(crate) fn address_of(&self, offset: u64) -> u64 {
        let segment = self.segments.iter().find(|(bytes, _)| bytes.contains(&offset));
        segment.map_or(offset, |(bytes, address)| address.wrapping_add(offset - bytes.start))
    }

    pub(crate) fn function_at(&self, address: u64) -> FunctionAt {
        let before = &self.named[..self.named.partition_point(|symbol| symbol.addresses.start <= address)];
        if let Some(symbol) = before.last().filter(|symbol| symbol.addresses.contains(&address)) {
            // A versioned symbol has its version after an `@`.
            let name = symbol.name.split('@').next().unwrap_or_default();
            return FunctionAt::Named(addr2line::demangle_auto(Cow::Borrowed(name), None).into_owned());
        }
        let before = &self.unnamed[..self.unnamed.partition_point(|addresses| addresses.start <= address)];
        FunctionAt::Unnamed(
            before.last().filter(|addresses| addresses.contains(&address)).map_or(address, |own| own.start),
        )
    }
}

/// The bounds of the functions in `.eh_frame`, which stripping leaves in.
fn unwound_functions(elf: &Parsed<'_>) -> Option<Vec<Range<u64>>> {
    let (address, bytes) = section(elf, ".eh_frame")?;
    let (table, bases) = (EhFrame::new(&bytes, NativeEndian), BaseAddresses::default().set_eh_frame(address));
    let (mut entries, mut functions) = (table.entries(&bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
        {
            functions.push(function.initial_address()..function.initial_address().saturating_add(function.len()));
        }
    }
    Some(functions)
}
