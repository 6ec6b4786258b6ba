//! Bundle files: events, and the metrics computed from them.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::formula::{self, Formula};
use crate::problem::Problem;
use crate::syntax;

/// The bundle that is counted when none is named.
pub const DEFAULT_BUNDLE: &str = "inst-and-clock";

const BUILT_IN: &[(&str, &str)] = &[(DEFAULT_BUNDLE, include_str!("../bundles/inst-and-clock.toml"))];
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// What to count and what to compute, for any host.
#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    /// The built-in name or the file's stem. `None` for a plain list of events.
    pub name: Option<String>,
    /// One line on what it shows.
    pub summary: String,
    /// From the key that snapshots and formulas use, to the event in perf's syntax.
    pub events: IndexMap<String, String>,
    /// By name, in the file's order.
    pub metrics: IndexMap<String, Metric>,
}

/// A value computed from events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    /// How.
    pub formula: Formula,
    /// Its unit, which is empty for a plain ratio.
    pub unit: Arc<str>,
}

/// What a formula can read besides events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowVariable {
    /// The row's calls.
    Calls,
    /// The row's packets.
    Packets,
    /// The rate of the clock.
    TicksPerSecond,
}

impl RowVariable {
    const ALL: [(&str, Self); 3] =
        [("calls", Self::Calls), ("packets", Self::Packets), ("ticks_per_second", Self::TicksPerSecond)];

    /// The variable that formulas call `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| *known == name).map(|(_, variable)| *variable)
    }
}

// Unknown keys are refused: a misspelt `[metric.x]` would otherwise vanish without a word.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BundleFile {
    #[serde(default)]
    summary: String,
    events: Spanned<IndexMap<String, Spanned<String>>>,
    #[serde(default)]
    metrics: IndexMap<String, MetricEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `formula`")]
struct MetricEntry {
    formula: Spanned<String>,
    #[serde(default)]
    unit: String,
}

impl Bundle {
    /// Whether [`Bundle::load`] takes `name` for a file's.
    pub fn is_file(name: &str) -> bool {
        name.contains('/') || name.ends_with(".toml")
    }

    /// The bundles that need no file.
    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.iter().filter_map(|(name, text)| Self::parse(name, text).ok())
    }

    /// Loads a built-in bundle by name, or a file.
    pub fn load(name: &str) -> Result<Self, Problem> {
        if Self::is_file(name) {
            let text = read(name).map_err(|problem| problem.context(format!("cannot read the bundle {name}")))?;
            return Self::parse(name, &text);
        }
        let names = || BUILT_IN.iter().map(|(name, _)| *name);
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            Problem::new(format!("no bundle is named `{name}`"))
                .fix(format!("use {}, or the path of a .toml file", names().collect::<Vec<_>>().join(", ")))
                .suggest(name, names())
        })?;
        Self::parse(name, text)
    }

    /// A bundle with no metrics, whose events are keyed as they were written.
    pub fn of_events<S: AsRef<str>>(events: &[S]) -> Self {
        let events = events.iter().map(|event| (event.as_ref().to_owned(), event.as_ref().to_owned())).collect();
        Self { name: None, summary: String::new(), events, metrics: IndexMap::new() }
    }

    /// Parses the text of the bundle file at `path`.
    pub fn parse(path: &str, text: &str) -> Result<Self, Problem> {
        let at =
            |span: Range<usize>, problem: Problem| problem.context(format!("{path}:{}", line_index(text, &span) + 1));
        let file: BundleFile =
            toml::from_str(text).map_err(|error| at(error.span().unwrap_or_default(), explain(text, &error)))?;
        if file.events.get_ref().is_empty() {
            return Err(at(file.events.span(), Problem::new("the bundle has no events")));
        }

        let mut events = IndexMap::new();
        for (key, event) in file.events.into_inner() {
            check_name(&key).map_err(|problem| at(event.span(), problem))?;
            syntax::parse(event.get_ref())
                .map_err(|problem| at(event.span(), problem.context(format!("event `{key}`"))))?;
            events.insert(key, event.into_inner());
        }
        let mut metrics = IndexMap::new();
        for (name, MetricEntry { formula, unit }) in file.metrics {
            let span = formula.span();
            if events.contains_key(&name) {
                return Err(at(span, Problem::new(format!("`{name}` names both an event and a metric"))));
            }
            let formula = check_name(&name).and_then(|()| parse_formula(formula.into_inner(), &events));
            metrics.insert(name, Metric { formula: formula.map_err(|problem| at(span, problem))?, unit: unit.into() });
        }
        let name = Path::new(path).file_stem().map(|stem| stem.to_string_lossy().into_owned());
        Ok(Self { name, summary: file.summary, events, metrics })
    }
}

fn read(path: &str) -> Result<String, Problem> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::new(error.to_string()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Problem::new(format!("it is larger than the limit of {} KiB", MAX_FILE_BYTES / 1024)));
    }
    String::from_utf8(bytes)
        .map_err(|_| Problem::new("it is not UTF-8 text, which TOML must be").fix("save it as UTF-8"))
}

fn line_index(text: &str, span: &Range<usize>) -> usize {
    text.bytes().take(span.start).filter(|byte| *byte == b'\n').count()
}

/// TOML's own message, with the line that it is about.
fn explain(text: &str, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or_default();
    // Escaped, because the culprit is often a pasted character that looks like a plain one.
    let line = text.lines().nth(line_index(text, &span)).unwrap_or_default().chars().take(80);
    let line: String =
        line.map(|c| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() }).collect();
    let problem = Problem::new(if line.is_empty() {
        error.message().into()
    } else {
        format!("{}, in `{line}`", error.message())
    });
    // TOML takes a bare word for a misspelt `true`, `false`, `inf` or `nan` if it starts like one.
    let is_bare = text.split_at_checked(span.start).is_some_and(|(before, rest)| {
        before.trim_end_matches(' ').ends_with('=') && rest.starts_with(char::is_alphabetic)
    });
    if is_bare { problem.fix("put the text in quotes") } else { problem }
}

fn check_name(name: &str) -> Result<(), Problem> {
    if RowVariable::named(name).is_some() || matches!(name, "min" | "max") {
        Err(Problem::new(format!("`{name}` already has a meaning in formulas")).fix("choose another name"))
    } else if !formula::is_name(name) {
        Err(Problem::new(format!("`{name}` cannot be a name")).fix("use letters, digits and `_`, with no digit first"))
    } else {
        Ok(())
    }
}

fn parse_formula(text: String, events: &IndexMap<String, String>) -> Result<Formula, Problem> {
    let formula = Formula::try_from(text)?;
    if let Some(name) = formula.names().find(|name| !events.contains_key(*name) && RowVariable::named(name).is_none()) {
        return Err(Problem::new(format!("the formula uses `{name}`, which is not in [events]"))
            .suggest(name, events.keys().map(String::as_str).chain(RowVariable::ALL.map(|(name, _)| name))));
    }
    Ok(formula)
}
