//! A bundle's TOML. `docs/bundles-reference.md` describes it for users.

use std::ops::Range;
use std::path::Path;

use indexmap::IndexMap;
use serde::Deserialize;
use toml::Spanned;

use super::{Bundle, Definition, Section};
use crate::cpu::Cpu;
use crate::event::TICKS;
use crate::formula::{self, CORE_WIDTH, Formula, RowVariable};
use crate::metric::{Hint, Metric};
use crate::problem::Problem;
use crate::syntax;

const MAX_METRICS: usize = 1024;

type SpannedText = Spanned<String>;
type SpannedTexts = IndexMap<String, SpannedText>;

// Unknown keys are refused: a misspelt `[metric.x]` would otherwise vanish without a word.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BundleFile {
    summary: String,
    extends: Option<SpannedText>,
    only: Option<Vec<SpannedText>>,
    events: SpannedTexts,
    formulas: SpannedTexts,
    metrics: IndexMap<SpannedText, MetricEntry>,
    on: Vec<Spanned<SectionEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `formula`")]
struct MetricEntry {
    formula: Option<SpannedText>,
    #[serde(default)]
    unit: String,
    high: Option<f64>,
    hint: Option<String>,
    next: Option<String>,
    #[serde(default)]
    bottleneck: bool,
    part_of: Option<SpannedText>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SectionEntry {
    #[serde(default)]
    cpu: Vec<SpannedText>,
    smt: Option<bool>,
    has: Option<SpannedText>,
    without: Option<SpannedText>,
    impossible: Option<String>,
    instead: Option<String>,
    #[serde(default)]
    lacks: Vec<SpannedText>,
    #[serde(default)]
    events: SpannedTexts,
    #[serde(default)]
    formulas: SpannedTexts,
}

/// The file that is being parsed, for the line numbers in messages.
struct BundleParser<'a> {
    path: &'a str,
    /// Where each line but the first starts.
    lines: Vec<usize>,
}

impl Bundle {
    pub fn parse(path: &str, text: &str) -> Result<Self, Problem> {
        let parser = BundleParser { path, lines: text.match_indices('\n').map(|(end, _)| end + 1).collect() };
        let file: BundleFile = toml::from_str(text)
            .map_err(|error| parser.at(&error.span().unwrap_or_default(), explain(text, &error)))?;
        let mut bundle = match &file.extends {
            Some(base) => Bundle::built_in(base.get_ref()).map_err(|problem| parser.at(&base.span(), problem))?,
            None => Bundle::default(),
        };
        bundle.name = Path::new(path).file_stem().map(|stem| stem.to_string_lossy().into_owned());
        bundle.summary = file.summary;

        let mut formulas = file.formulas;
        for (name, metric) in &file.metrics {
            let at = |problem| parser.at(&name.span(), problem);
            check_name(name.get_ref()).map_err(at)?;
            if bundle.metrics.len() == MAX_METRICS {
                return Err(at(Problem::new(format!("the bundle has more than the limit of {MAX_METRICS} metrics"))));
            }
            if let Some(whole) = metric.part_of.as_ref().filter(|whole| !bundle.metrics.contains_key(whole.get_ref())) {
                return Err(parser.at(&whole.span(), Problem::new(format!("no earlier metric is named `{whole}`"))));
            }
            let (unit, hint) = (metric.unit.as_str().into(), metric.hint().map_err(at)?);
            bundle.metrics.insert(name.get_ref().clone(), Metric { unit, hint, ..Metric::default() });
            if let Some(formula) = &metric.formula
                && formulas.insert(name.get_ref().clone(), formula.clone()).is_some()
            {
                return Err(at(Problem::new(format!("`{name}` has a formula both here and in [formulas]"))));
            }
        }
        let definitions = parser.definitions(&bundle, &file.events, &formulas)?;
        bundle.sections.push(Section { is_kept_whole: true, definitions, ..Section::default() });
        for section in &file.on {
            bundle.sections.push(parser.section(&bundle, section)?);
        }

        if bundle.all_events().next().is_none() {
            return Err(parser.at(&(0..0), Problem::new("the bundle has no events").fix("name some under `events`")));
        }
        check_uses(&bundle)?;
        // A misspelt name would otherwise leave the event that it was meant to replace.
        let mut varying = file.on.iter().flat_map(|on| &on.get_ref().events);
        if let Some((key, event)) = varying.find(|(key, _)| !bundle.has_use_for(key)) {
            let problem = Problem::new(format!("no formula uses `{key}`, so it would not be counted"));
            return Err(parser.at(&event.span(), problem.suggest(key, bundle.sections[0].definitions.keys())));
        }
        if let Some(name) = file.metrics.keys().find(|name| !bundle.defines(name.get_ref())) {
            return Err(parser.at(&name.span(), Problem::new(format!("the metric `{name}` has no `formula`"))));
        }
        if let Some(only) = file.only {
            if let Some(name) = only.iter().find(|name| !bundle.metrics.contains_key(name.get_ref())) {
                let problem = Problem::new(format!("no metric is named `{name}`"));
                return Err(parser.at(&name.span(), problem.suggest(name.get_ref(), bundle.metrics.keys())));
            }
            bundle.metrics.retain(|metric, _| only.iter().any(|name| name.get_ref() == metric));
        }
        Ok(bundle)
    }

    fn defines(&self, name: &str) -> bool {
        self.sections.iter().any(|section| section.definitions.contains_key(name))
    }

    /// Whether an event would be counted: its section is counted whole, or a formula uses it.
    fn has_use_for(&self, key: &str) -> bool {
        let uses = |definition: &_| matches!(definition, Definition::Formula(f, _) if f.names().any(|n| n == key));
        self.sections.iter().any(|section| {
            section.is_kept_whole && section.definitions.contains_key(key) || section.definitions.values().any(uses)
        })
    }
}

impl BundleParser<'_> {
    fn place(&self, span: &Range<usize>) -> String {
        format!("{}:{}", self.path, self.lines.partition_point(|start| *start <= span.start) + 1)
    }

    fn at(&self, span: &Range<usize>, problem: Problem) -> Problem {
        problem.context(self.place(span))
    }

    fn section(&self, bundle: &Bundle, entry: &Spanned<SectionEntry>) -> Result<Section, Problem> {
        let (span, SectionEntry { cpu, smt, has, without, impossible, instead, lacks, events, formulas }) =
            (entry.span(), entry.get_ref());
        if cpu.is_empty() && smt.is_none() && has.is_none() && without.is_none() {
            let problem = Problem::new("[[on]] has no condition").fix("add `cpu`, `smt`, `has` or `without`");
            return Err(self.at(&span, problem));
        }
        let impossible = match (impossible, instead) {
            (Some(reason), Some(other)) => Some(Problem::new(reason).fix(format!("use -b {other}"))),
            (None, None) => None,
            _ => return Err(self.at(&span, Problem::new("`impossible`, the reason, goes with `instead`, a bundle"))),
        };
        if let Some(name) = cpu.iter().find(|name| Cpu::all_names().all(|known| known != name.get_ref())) {
            let known: indexmap::IndexSet<&str> = Cpu::all_names().collect();
            let problem = Problem::new(format!("no CPU is named `{name}`"))
                .fix(format!("use {}", Vec::from_iter(known.iter().copied()).join(", ")));
            return Err(self.at(&name.span(), problem.suggest(name.get_ref(), known)));
        }
        for event in has.iter().chain(without) {
            syntax::parse(event.get_ref()).map_err(|problem| self.at(&event.span(), problem))?;
        }
        let mut definitions = self.definitions(bundle, events, formulas)?;
        for name in lacks {
            if !bundle.defines(name.get_ref()) {
                return Err(self.at(&name.span(), Problem::new(format!("nothing before this defines `{name}`"))));
            }
            definitions.insert(name.to_string(), Definition::Lacking);
        }
        Ok(Section {
            cpus: cpu.iter().map(SpannedText::to_string).collect(),
            smt: *smt,
            has: has.as_ref().map(SpannedText::to_string),
            without: without.as_ref().map(SpannedText::to_string),
            impossible,
            is_kept_whole: bundle.metrics.is_empty(),
            definitions,
        })
    }

    fn definitions(
        &self,
        bundle: &Bundle,
        events: &SpannedTexts,
        formulas: &SpannedTexts,
    ) -> Result<IndexMap<String, Definition>, Problem> {
        let mut definitions = IndexMap::new();
        for (key, event) in events {
            let at = |problem| self.at(&event.span(), problem);
            check_name(key).map_err(at)?;
            syntax::parse(event.get_ref()).map_err(|problem| at(problem.context(format!("event `{key}`"))))?;
            if bundle.metrics.contains_key(key) || formulas.contains_key(key) {
                let other = if bundle.metrics.contains_key(key) { "metric" } else { "formula" };
                return Err(at(Problem::new(format!("`{key}` names both an event and a {other}"))));
            }
            definitions.insert(key.clone(), Definition::Event(event.to_string()));
        }
        for (name, text) in formulas {
            let place = self.place(&text.span());
            let formula = check_name(name).and_then(|()| Formula::try_from(text.to_string()));
            definitions.insert(name.clone(), Definition::Formula(formula.map_err(|p| p.context(&place))?, place));
        }
        Ok(definitions)
    }
}

impl MetricEntry {
    fn hint(&self) -> Result<Option<Hint>, Problem> {
        let (next, part_of) = (self.next.clone(), self.part_of.clone().map(Spanned::into_inner));
        match (self.high, self.hint.clone()) {
            (Some(high), Some(hint)) if high.is_finite() => {
                Ok(Some(Hint { high, hint, next, bottleneck: self.bottleneck, part_of }))
            }
            (None, None) if next.is_none() && part_of.is_none() && !self.bottleneck => Ok(None),
            _ => Err(Problem::new("a hint needs both `high`, a number, and `hint`, the text")),
        }
    }
}

/// Refuses a formula that uses a name which no section defines, as that is a mistake on any host.
fn check_uses(bundle: &Bundle) -> Result<(), Problem> {
    let definitions = || bundle.sections.iter().flat_map(|section| &section.definitions);
    let given = RowVariable::ALL.map(|(name, _)| name).into_iter().chain([CORE_WIDTH]);
    let known: indexmap::IndexSet<&str> = definitions().map(|(name, _)| name.as_str()).chain(given).collect();
    for (_, definition) in definitions() {
        if let Definition::Formula(formula, place) = definition
            && let Some(name) = formula.names().find(|name| !known.contains(name))
        {
            let problem = Problem::new(format!("the formula uses `{name}`, which is no event, formula or metric"));
            let problem = problem.fix("give each event a name under [events], as in `ticks = \"ticks\"`, and use that");
            return Err(if name == TICKS { problem } else { problem.suggest(name, &known) }.context(place));
        }
    }
    Ok(())
}

/// TOML's own message, with the line that it is about.
fn explain(text: &str, error: &toml::de::Error) -> Problem {
    let span = error.span().unwrap_or_default();
    let line = text.lines().nth(text.bytes().take(span.start).filter(|byte| *byte == b'\n').count());
    // The line is escaped, because the culprit is often a pasted character that looks like a plain one.
    let escaped = |c: char| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() };
    let line: String = line.unwrap_or_default().chars().take(80).map(escaped).collect();
    let place = if line.is_empty() { line } else { format!(", in `{line}`") };
    let problem = Problem::new(format!("{}{place}", error.message()));
    // TOML takes a bare word for a misspelt `true`, `false`, `inf` or `nan` if it starts like one.
    let is_bare = text.split_at_checked(span.start).is_some_and(|(before, rest)| {
        before.trim_end_matches(' ').ends_with('=') && rest.starts_with(char::is_alphabetic)
    });
    if is_bare { problem.fix("put the text in quotes") } else { problem }
}

/// Refuses a malformed or reserved name. Other variables give way to a bundle's names, so adding one breaks no file.
fn check_name(name: &str) -> Result<(), Problem> {
    if matches!(name, "calls" | "packets" | "ticks_per_second" | "min" | "max") {
        Err(Problem::new(format!("`{name}` already has a meaning in formulas")).fix("choose another name"))
    } else if !formula::is_name(name) {
        Err(Problem::new(format!("`{name}` cannot be a name")).fix("use letters, digits and `_`, with no digit first"))
    } else {
        Ok(())
    }
}
