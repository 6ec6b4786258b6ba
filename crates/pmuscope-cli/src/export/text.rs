//! Prometheus's text format, version 0.0.4. A row's labels are escaped once, and shared by its dozens of series.

use std::fmt::{Display, Write};

use indexmap::IndexMap;
use pmuscope_events::printable;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A page is kept in pieces of this size, so that it is never copied whole, and one page's memory suits the next.
pub(super) const CHUNK_BYTES: usize = 64 << 10;

/// The series of one name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Family {
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) help: &'static str,
}

pub(super) const fn counter(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "counter", help }
}

pub(super) const fn gauge(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "gauge", help }
}

/// The format wants each family in one piece, so the families are written side by side and put in order at the end.
pub(super) struct Page {
    /// Each family and its lines, by the family's name.
    families: IndexMap<&'static str, (Family, Vec<String>)>,
    bytes: usize,
    /// Once the page is larger than this, it takes no more series.
    limit: usize,
}

/// What goes between the braces.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Page {
    pub(super) fn with_limit(limit: usize) -> Self {
        Self { families: IndexMap::new(), bytes: 0, limit }
    }

    pub(super) fn unlimited() -> Self {
        Self::with_limit(usize::MAX)
    }

    /// The size of the series, without the comments that introduce each family.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the page has gone past its limit, so that series may be missing from it.
    pub(super) fn has_overflowed(&self) -> bool {
        self.bytes > self.limit
    }

    pub(super) fn add(&mut self, family: &Family, labels: &Labels, value: impl Display) {
        self.add_with_suffix(family, "", labels, value);
    }

    /// A value that is not finite gets no series, like any other that is absent.
    pub(super) fn add_with_suffix(&mut self, family: &Family, suffix: &str, labels: &Labels, value: impl Display) {
        let value = value.to_string();
        if self.has_overflowed() || matches!(value.as_str(), "inf" | "-inf" | "NaN") {
            return;
        }
        let (open, close) = if labels.0.is_empty() { ("", " ") } else { ("{", "} ") };
        let line = ["pmuscope_", family.name, suffix, open, &labels.0, close, &value, "\n"].concat();
        self.bytes += line.len();
        let chunks = self.chunks_of(family);
        match chunks.last_mut() {
            Some(chunk) if chunk.len() + line.len() <= CHUNK_BYTES => chunk.push_str(&line),
            Some(full) => {
                full.shrink_to_fit();
                let mut chunk = String::with_capacity(CHUNK_BYTES);
                chunk.push_str(&line);
                chunks.push(chunk);
            }
            None => chunks.push(line),
        }
    }

    /// Moves the series of another page to this one, without copying them.
    pub(super) fn append(&mut self, other: Self) {
        self.bytes += other.bytes;
        for (family, chunks) in other.families.into_values() {
            self.chunks_of(&family).extend(chunks);
        }
    }

    pub(super) fn finish(self) -> Vec<String> {
        let mut text = Vec::new();
        for (Family { name, kind, help }, chunks) in self.families.into_values() {
            text.push(format!("# HELP pmuscope_{name} {help}\n# TYPE pmuscope_{name} {kind}\n"));
            text.extend(chunks);
        }
        text
    }

    fn chunks_of(&mut self, family: &Family) -> &mut Vec<String> {
        &mut self.families.entry(family.name).or_insert((*family, Vec::new())).1
    }
}

impl Labels {
    /// The room that the labels take in each series.
    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    /// As [`Labels::and`], for a name that a user's own label may have. The user's then keeps it.
    pub(super) fn and_unless_taken(&self, name: &str, value: &str) -> Self {
        // A quote inside a value is escaped, so this finds only names.
        if self.0.contains(&format!(",{name}=\"")) {
            return self.and_unless_taken(&format!("pmuscope_{name}"), value);
        }
        self.and(name, value)
    }

    /// These labels and one more, whose `name` must be valid.
    pub(super) fn and(&self, name: &str, value: &str) -> Self {
        let mut text = String::with_capacity(self.0.len() + name.len() + value.len() + 4);
        text.extend([self.0.as_str(), if self.0.is_empty() { "" } else { "," }, name, "=\""]);
        for (position, c) in value.char_indices() {
            match c {
                // The format has no escape for control characters, so they become `\u{1b}`. Text that looks like that
                // already must not end up the same.
                '\\' if value[position..].starts_with("\\u{") => text.push_str("\\\\u{5c}"),
                '\\' | '"' => text.extend(['\\', c]),
                '\n' => text.push_str("\\n"),
                ' '..='~' => text.push(c),
                _ if printable(c.encode_utf8(&mut [0; 4])).starts_with('\\') => {
                    _ = write!(text, "\\{}", c.escape_unicode())
                }
                _ => text.push(c),
            }
        }
        text.push('"');
        Self(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_not_finite_has_no_series() {
        let mut page = Page::unlimited();
        for value in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1.5] {
            page.add(&Family { name: "x", kind: "gauge", help: "Help." }, &Labels::default(), value);
        }
        assert_eq!(page.finish().concat(), "# HELP pmuscope_x Help.\n# TYPE pmuscope_x gauge\npmuscope_x 1.5\n");
    }
}
