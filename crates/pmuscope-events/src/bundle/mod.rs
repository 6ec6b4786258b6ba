//! Bundles: events, and the metrics computed from them. `file` reads one, and `select` narrows it to one core type.

mod file;
mod select;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub(crate) use self::select::Selection;
use crate::formula::Formula;
use crate::plan::Metric;
use crate::problem::Problem;
use crate::source::file_names;
use crate::text_file;

/// The bundle that is counted when none is named.
pub const DEFAULT_BUNDLE: &str = "inst-and-clock";

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/bundles.rs"));
const MAX_FILE_BYTES: u64 = 64 * 1024;

/// What to count and what to compute, for any host.
#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    /// The built-in name or the file's stem. `None` for a plain list of events.
    pub name: Option<String>,
    /// One line on what it shows.
    pub summary: String,
    /// In the file's order. Their formulas are in the sections.
    pub(crate) metrics: IndexMap<String, Metric>,
    /// What a later one defines replaces what an earlier one does.
    sections: Vec<Section>,
}

/// What to say when a metric is high.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hint {
    /// It is high above this.
    pub high: f64,
    /// What that means, and what to do.
    pub hint: String,
    /// The bundle that says more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// Whether it is one of the shares among which the bottleneck is chosen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub bottleneck: bool,
    /// The share that it divides further.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
}

/// Definitions for the hosts that meet some conditions.
#[derive(Clone, Debug, Default, PartialEq)]
struct Section {
    /// Any of these, or any at all if there are none.
    cpus: Vec<String>,
    smt: Option<bool>,
    /// An event that must resolve.
    has: Option<String>,
    /// Whether its events are counted even if no metric uses them.
    is_kept_whole: bool,
    definitions: IndexMap<String, Definition>,
}

#[derive(Clone, Debug, PartialEq)]
enum Definition {
    /// In perf's syntax.
    Event(String),
    /// With its file and line.
    Formula(Formula, String),
    /// Takes back what an earlier section defined.
    Lacking,
}

impl Bundle {
    /// Whether [`Bundle::load`] takes `name` for a file's.
    pub fn is_file(name: &str) -> bool {
        name.contains('/') || name.ends_with(".toml")
    }

    /// Where the user's own bundles are.
    pub fn config_dir() -> Option<PathBuf> {
        let given = std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        Some(given.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("pmuscope/bundles"))
    }

    /// The file that a name stands for. `None` for a built-in bundle, which one of the user's own replaces.
    pub fn path(name: &str) -> Option<PathBuf> {
        let own = || Some(Self::config_dir()?.join(format!("{name}.toml"))).filter(|path| path.is_file());
        if Self::is_file(name) { Some(name.into()) } else { own() }
    }

    /// The names that [`Bundle::load`] takes, in order.
    pub fn names() -> Vec<String> {
        let own = Self::config_dir().and_then(|dir| file_names(&dir).ok()).unwrap_or_default();
        let own = own.iter().filter(|file| !file.starts_with('.')).filter_map(|file| file.strip_suffix(".toml"));
        let mut names: Vec<String> = Self::built_in_names().map(str::to_owned).chain(own.map(str::to_owned)).collect();
        names.sort();
        names.dedup();
        names
    }

    /// Those that need no file.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    /// Loads a bundle by its name, or a file.
    pub fn load(name: &str) -> Result<Self, Problem> {
        let Some(path) = Self::path(name) else { return Self::built_in(name) };
        let cannot_read = |problem: Problem| problem.context(format!("cannot read the bundle {}", path.display()));
        Self::parse(&path.to_string_lossy(), &text_file::read_text(&path, MAX_FILE_BYTES).map_err(cannot_read)?)
    }

    /// Loads a bundle that needs no file.
    pub fn built_in(name: &str) -> Result<Self, Problem> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name).ok_or_else(|| {
            Problem::new(format!("no bundle is named `{name}`"))
                .fix("use one from `pmuscope list bundles`, such as inst-and-clock, or the path of a .toml file")
                .suggest(name, Self::names())
        })?;
        Self::parse(name, text)
    }

    /// A bundle with no metrics, whose events are keyed as they were written.
    pub fn of_events<S: AsRef<str>>(events: &[S]) -> Self {
        let definition = |event: &S| (event.as_ref().to_owned(), Definition::Event(event.as_ref().to_owned()));
        let definitions = events.iter().map(definition).collect();
        let sections = vec![Section { is_kept_whole: true, definitions, ..Section::default() }];
        Self { name: None, summary: String::new(), metrics: IndexMap::new(), sections }
    }

    /// Parses the text of the bundle file at `path`.
    pub fn parse(path: &str, text: &str) -> Result<Self, Problem> {
        let name = Path::new(path).file_stem().map(|stem| stem.to_string_lossy().into_owned());
        Ok(Self { name, ..file::parse(path, text)? })
    }

    /// The CPUs that it has sections for, and the events that other sections wait for.
    pub fn claims(&self) -> Vec<&str> {
        let claims = self.sections.iter().flat_map(|section| section.cpus.iter().chain(&section.has));
        claims.map(String::as_str).collect::<indexmap::IndexSet<_>>().into_iter().collect()
    }

    /// Every event that it names for any host.
    pub fn all_events(&self) -> impl Iterator<Item = &str> {
        let definitions = self.sections.iter().flat_map(|section| section.definitions.values());
        definitions.filter_map(|definition| if let Definition::Event(text) = definition { Some(&**text) } else { None })
    }
}
