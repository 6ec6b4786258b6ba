//! JSON that keeps to what DPDK's `rte_tel_data` can hold: integers, short strings, and dicts of those.

use std::fmt::{Display, Write};

use pmuscope_events::Problem;
use pmuscope_snapshot::json;
use serde::Serialize;
use serde_json::Value;

/// DPDK's strings hold this much, and a NUL.
const MAX_STRING_BYTES: usize = 127;
/// DPDK's dicts hold this many entries.
pub(super) const MAX_ENTRIES: usize = 256;

/// Writes the entries of an object. Keys are ours or numbers, and never a user's text.
pub(super) struct Dict<'a>(&'a mut String);

pub(super) fn write<T>(out: &mut String, entries: impl FnOnce(&mut Dict<'_>) -> T) -> T {
    out.push('{');
    let result = entries(&mut Dict(out));
    out.push('}');
    result
}

impl Dict<'_> {
    /// Writes a number, a flag, a text or a list of those, in the shape that DPDK can carry. `None` writes nothing.
    pub(super) fn put(&mut self, key: impl Display, value: impl Serialize) {
        self.put_value(&key, serde_json::to_value(value).unwrap_or_default());
    }

    /// Writes a problem's reason under `key`, and its fix under `fix`.
    pub(super) fn problem(&mut self, key: &str, problem: &Problem) {
        self.put(key, &problem.reason);
        if !problem.fix.is_empty() {
            self.put("fix", &problem.fix);
        }
    }

    pub(super) fn dict(&mut self, key: impl Display, entries: impl FnOnce(&mut Self)) {
        self.open(key);
        entries(self);
        self.close();
    }

    /// Starts a dict, which gets the entries from here to [`Dict::close`].
    pub(super) fn open(&mut self, key: impl Display) {
        self.entry(key, '{');
    }

    pub(super) fn close(&mut self) {
        self.0.push('}');
    }

    /// Writes a dict as [`Dict::dict`] does, unless the whole reply would then be longer than `limit`.
    pub(super) fn dict_within(&mut self, limit: usize, key: impl Display, entries: impl FnOnce(&mut Dict<'_>)) -> bool {
        let before = self.0.len();
        self.dict(key, entries);
        let fits = self.0.len() <= limit;
        if !fits {
            self.0.truncate(before);
        }
        fits
    }

    fn put_value(&mut self, key: &dyn Display, value: Value) {
        match value {
            // An object has lost the order of its keys by now, so those are written with `dict`.
            Value::Null | Value::Object(_) => {}
            Value::Bool(flag) => self.entry(key, u8::from(flag)),
            // A fraction goes as a decimal string.
            Value::Number(number) if number.is_f64() => {
                let fraction = number.as_f64().unwrap_or_default();
                let plain = fraction.to_string();
                self.text(key, &if plain.len() <= MAX_STRING_BYTES { plain } else { format!("{fraction:e}") });
            }
            Value::Number(integer) => self.entry(key, integer),
            Value::String(text) => self.text(key, &text),
            // A list goes as a dict whose keys count from 0.
            Value::Array(items) => self.dict(key, |list| {
                for (index, item) in items.into_iter().enumerate() {
                    list.put_value(&index, item);
                }
            }),
        }
    }

    /// A long text goes on under `KEY_2`, `KEY_3` and so on.
    fn text(&mut self, key: &dyn Display, mut text: &str) {
        for part in 1.. {
            let (head, rest) = text.split_at(text.floor_char_boundary(MAX_STRING_BYTES));
            let suffix = if part == 1 { String::new() } else { format!("_{part}") };
            self.entry(format_args!("{key}{suffix}"), json(head));
            text = rest;
            if rest.is_empty() {
                break;
            }
        }
    }

    /// Writes a key, and then `json` as it is.
    fn entry(&mut self, key: impl Display, json: impl Display) {
        let comma = if self.0.ends_with('{') { "" } else { "," };
        let _ = write!(self.0, "{comma}\"{key}\":{json}");
    }
}
