//! One directory of `/sys/bus/event_source/devices`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::{fs, io};

use regex_lite::Regex;
use rustix::fs::{Dir, OFlags};

use crate::format::Field;
use crate::generic::{TYPE_RAW, TYPE_SOFTWARE};
use crate::list::{MAX_CPUS, ranges};

/// What a source is, judged by its sysfs files. Names vary too much to go by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SourceKind {
    /// A core PMU: the only kind that user space can read.
    #[default]
    Core,
    Software,
    /// A PMU outside the cores, which cannot follow a thread.
    Uncore,
    /// Anything else that can follow a thread, such as `msr`.
    Other,
}

/// An instance of a counter provider. Its formats and aliases are read on demand, as servers have hundreds of instances.
#[derive(Debug)]
pub struct Source {
    pub name: String,
    /// `perf_event_attr.type`.
    pub type_id: u32,
    pub kind: SourceKind,
    cpus: Option<Vec<RangeInclusive<usize>>>,
    dir: PathBuf,
    aliases: OnceLock<Vec<String>>,
    terms: OnceLock<Vec<String>>,
    fields: Mutex<BTreeMap<String, Field>>,
}

impl SourceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Core => "core",
            Self::Software => "software",
            Self::Uncore => "uncore",
            Self::Other => "other",
        }
    }
}

impl Source {
    pub(crate) fn read(dir: PathBuf) -> Option<Self> {
        let type_id = read_trimmed(&dir.join("type"))?.parse().ok()?;
        let cpumask = read_trimmed(&dir.join("cpumask"));
        let cpus = cpumask.clone().or_else(|| read_trimmed(&dir.join("cpus"))).and_then(|list| ranges(&list));
        // x86 registers its core PMU as PERF_TYPE_RAW. Arm's, and a hybrid's, list their CPUs in `cpus`.
        let kind = match type_id {
            _ if cpumask.is_some() => SourceKind::Uncore,
            _ if type_id == TYPE_RAW || cpus.is_some() => SourceKind::Core,
            TYPE_SOFTWARE => SourceKind::Software,
            _ => SourceKind::Other,
        };
        let (aliases, terms, fields) = Default::default();
        Some(Self { name: dir.file_name()?.to_str()?.to_owned(), type_id, kind, cpus, dir, aliases, terms, fields })
    }

    pub(crate) fn is_core_type_without_cpus(&self) -> bool {
        self.kind == SourceKind::Core && self.cpus.as_ref().is_some_and(Vec::is_empty)
    }

    /// Whether the source's events can run on `cpu`.
    pub fn covers(&self, cpu: usize) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.iter().any(|range| range.contains(&cpu)))
    }

    /// The CPUs that the source lists: a core type's, or for an uncore source one CPU on each socket or die.
    pub fn cpus(&self) -> impl Iterator<Item = usize> {
        self.cpus.iter().flatten().cloned().flatten().take(MAX_CPUS)
    }

    /// The text of one of the source's files, such as `rdpmc`.
    pub fn attribute(&self, name: &str) -> Option<String> {
        read_trimmed(&self.dir.join(name))
    }

    /// The source's name without an instance's number or address: `uncore_imc` for `uncore_imc_3`.
    pub fn family(&self) -> &str {
        let split = self.name.rsplit_once('_').filter(|(_, number)| self.kind != SourceKind::Core && is_suffix(number));
        split.map_or(&self.name, |(family, _)| family)
    }

    /// Whether `name` stands for this source. As in perf, it may leave out `uncore_` and the number, or be a pattern.
    pub fn is_instance_of(&self, name: &str) -> bool {
        let [own, wanted] = [&self.name, name].map(|name| name.strip_prefix("uncore_").unwrap_or(name));
        if wanted.contains(['*', '?']) {
            return matches_glob(wanted, own);
        }
        // HiSilicon numbers the die as well as the unit, and its tables write `hisi_sccl,l3c`.
        if let Some((die, unit)) = wanted.split_once(',') {
            return matches_glob(&format!("{die}*_{unit}*"), own);
        }
        // Without the `_`, `imc_1` would stand for `imc_10` too.
        let may_join = !wanted.ends_with(|c: char| c.is_ascii_digit());
        own.strip_prefix(wanted).is_some_and(|rest| {
            rest.is_empty() || rest.strip_prefix('_').or(may_join.then_some(rest)).is_some_and(is_suffix)
        })
    }

    /// The names in the source's `format/`.
    pub fn terms(&self) -> &[String] {
        self.terms.get_or_init(|| file_names(&self.dir.join("format")).unwrap_or_default())
    }

    /// The names in the source's `events/`.
    pub fn aliases(&self) -> &[String] {
        let is_alias = |name: &String| ![".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|s| name.ends_with(s));
        self.aliases
            .get_or_init(|| file_names(&self.dir.join("events")).into_iter().flatten().filter(is_alias).collect())
    }

    /// Where a term's bits go.
    pub(crate) fn field(&self, term: &str) -> Option<Field> {
        let mut fields = crate::mutex::locked(&self.fields);
        if !fields.contains_key(term) {
            fields.insert(term.to_owned(), Field::parse(&self.attribute(&format!("format/{term}"))?)?);
        }
        fields.get(term).copied()
    }

    /// An alias's name as sysfs spells it.
    pub(crate) fn alias(&self, name: &str) -> Option<&str> {
        self.aliases().iter().find(|alias| alias.eq_ignore_ascii_case(name)).map(String::as_str)
    }
}

/// Matches `*` and `?`. CPU ids need regular expressions anyway, so an application links no crate for globs.
pub(crate) fn matches_glob(glob: &str, text: &str) -> bool {
    let pattern = regex_lite::escape(glob).replace(r"\*", ".*").replace(r"\?", ".");
    Regex::new(&format!("^{pattern}$")).is_ok_and(|pattern| pattern.is_match(text))
}

/// Whether text is an instance's number, or its address in hex. Two letters are more likely a word, as in `amd_df`.
fn is_suffix(text: &str) -> bool {
    let all = |is_digit: fn(&u8) -> bool| !text.is_empty() && text.bytes().all(|byte| is_digit(&byte));
    all(u8::is_ascii_digit) || all(u8::is_ascii_hexdigit) && text.len() > 2
}

/// Lists a directory in order and closes it, so that reading sysfs never needs more than one free descriptor.
///
/// `std::fs::read_dir` would call `malloc`, which a session's control thread avoids.
pub(crate) fn file_names(dir: &Path) -> io::Result<Vec<String>> {
    let dir = fs::File::options().read(true).custom_flags(OFlags::DIRECTORY.bits().cast_signed()).open(dir)?;
    let names = Dir::new(dir)?.flatten().filter_map(|entry| Some(entry.file_name().to_str().ok()?.to_owned()));
    let mut names: Vec<String> = names.filter(|name| name != "." && name != "..").collect();
    names.sort();
    Ok(names)
}

/// The text of a file of sysfs or /proc.
pub fn read_trimmed(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
