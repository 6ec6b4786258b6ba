//! Text as it arrives in a mail or a bug report.

use std::path::Path;

use pmuscope_events::{Problem, read_text};

const MAX_BYTES: u64 = 16 << 20;

/// Parses a file without a terminal's colour codes, and names it in any error.
pub(crate) fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Result<T, Problem> {
    read_text(path, MAX_BYTES)
        .and_then(|text| parse(&anstream::adapter::strip_str(&text).to_string()))
        .map_err(|problem| problem.context(path.display()))
}

/// The lines that have anything on them, numbered from 1, without quoting or indentation.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let is_margin = |c: char| c.is_whitespace() || matches!(c, '>' | '|' | ':' | '\u{200b}' | '\u{feff}');
    let numbered = (1..).zip(text.lines()).flat_map(|(number, line)| line.split('\r').map(move |line| (number, line)));
    numbered
        .map(move |(number, line)| (number, line.trim_start_matches(is_margin).trim_end()))
        .filter(|(_, line)| !line.is_empty())
}
