//! Text as it arrives in a mail or a bug report.

use std::path::Path;

use itertools::Itertools;
use pmuscope_events::{Problem, read_text};
use regex_lite::Regex;

const MAX_BYTES: u64 = 16 << 20;
/// The HTML that stays in text from a web page's source or a tracker's export, and what stands for it.
const HTML: [(&str, &str); 12] = [
    ("&nbsp;", " "),
    ("&#160;", " "),
    ("&gt;", ">"),
    ("&lt;", "<"),
    ("&quot;", "\""),
    ("<br>", "\n"),
    ("<br/>", "\n"),
    ("<br />", "\n"),
    ("<pre>", " "),
    ("</pre>", " "),
    ("<code>", " "),
    ("</code>", " "),
];

pub(super) fn pattern(regex: &str) -> Regex {
    Regex::new(regex).expect("a fixed pattern")
}

/// Parses a file, and names it in any error.
pub(super) fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, Problem>) -> Result<T, Problem> {
    read_text(path, MAX_BYTES).and_then(|text| parse(&text)).map_err(|problem| problem.context(path.display()))
}

/// The text without a terminal's colours, Markdown's marks and a web page's typography. No tool that we read prints
/// any of the characters that are removed.
pub(super) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in anstream::adapter::strip_str(text).flat_map(str::chars) {
        match c {
            '`' | '*' | '\\' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
            '\u{201c}' | '\u{201d}' => plain.push('"'),
            '\u{2010}'..='\u{2013}' => plain.push('-'),
            '\r' | '\n' => plain.push(c),
            _ if c.is_whitespace() => plain.push(' '),
            _ => plain.push(c),
        }
    }
    for (html, meaning) in HTML {
        plain = plain.replace(html, meaning);
    }
    plain
}

/// The lines of plain text that have anything on them, numbered from 1, without quoting, bullets or indentation.
pub(super) fn lines(plain: &str) -> impl Iterator<Item = (usize, &str)> {
    let numbered = (1..).zip(plain.lines()).flat_map(|(number, line)| line.split('\r').map(move |line| (number, line)));
    numbered
        .map(move |(number, line)| (number, without_margin(line).trim_end_matches([' ', '|'])))
        .filter(|(_, line)| !line.is_empty())
}

fn without_margin(line: &str) -> &str {
    let margin = [' ', '>', '|', ':', '#', '+', '-', '\u{2022}'];
    let line = line.trim_start_matches(margin);
    // Some mail programs quote with the writer's initials, as in `JB> `.
    match line.trim_start_matches(|c: char| c.is_ascii_alphabetic()).strip_prefix('>') {
        Some(quoted) => quoted.trim_start_matches(margin),
        None => line,
    }
}

/// All words of plain text on one line, for output whose long lines a mail program may have folded.
pub(super) fn unfolded(plain: &str) -> String {
    lines(plain).flat_map(|(_, line)| line.split_whitespace()).join(" ")
}
