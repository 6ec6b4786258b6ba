//! Prometheus's text format, version 0.0.4. A row's labels are escaped once, and shared by its dozens of series.

use std::fmt::{Display, Write};

use pmuscope_events::printable;

pub(super) const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The series of one name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Family {
    pub(super) name: &'static str,
    pub(super) kind: &'static str,
    pub(super) help: &'static str,
}

/// The format wants each family in one piece, so they are written side by side and joined at the end.
#[derive(Default)]
pub(super) struct Page(Vec<(&'static str, String)>);

/// What goes between the braces.
#[derive(Clone, Default)]
pub(super) struct Labels(String);

impl Page {
    pub(super) fn add(&mut self, family: &Family, labels: &Labels, value: impl Display) {
        self.add_with_suffix(family, "", labels, value);
    }

    pub(super) fn add_with_suffix(&mut self, family: &Family, suffix: &str, labels: &Labels, value: impl Display) {
        let Family { name, kind, help } = *family;
        let position = self.0.iter().position(|(other, _)| *other == name).unwrap_or_else(|| {
            self.0.push((name, format!("# HELP pmuscope_{name} {help}\n# TYPE pmuscope_{name} {kind}\n")));
            self.0.len() - 1
        });
        let (open, close) = if labels.0.is_empty() { ("", " ") } else { ("{", "} ") };
        let text = &mut self.0[position].1;
        text.extend(["pmuscope_", name, suffix, open, &labels.0, close]);
        let _ = writeln!(text, "{value}");
    }

    pub(super) fn finish(self) -> String {
        self.0.iter().map(|(_, text)| text.as_str()).collect::<Vec<_>>().concat()
    }
}

impl Labels {
    /// These and one more. `name` is a valid one.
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
