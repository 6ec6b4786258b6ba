//! What a bundle says about metrics that are high, and which of its shares is the bottleneck.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_events::{Hint, printable};
use serde::{Deserialize, Serialize};

use crate::formulas::NOT_ON_THIS_CPU;
use crate::row::{NodeRow, Row};
use crate::segment::UNATTRIBUTED;
use crate::snapshot::Snapshot;
use crate::value::Values;

/// A line of hints names no more rows than this.
const MAX_ROWS_NAMED: usize = 4;

/// The share that holds a row back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bottleneck {
    /// Which row, in words.
    pub of: String,
    /// The share at the first level, and then its largest part at each level below.
    pub shares: IndexMap<Arc<str>, f64>,
    /// False if no share is high, and this one only comes nearest.
    pub is_high: bool,
    /// What the last of them means.
    pub hint: String,
    /// The bundle that says more.
    pub next: Option<String>,
}

impl Snapshot {
    /// Fills in what follows from the rows: the bottleneck of a session's costliest node, or of each total of a `stat`.
    #[must_use]
    pub fn with_bottlenecks(self) -> Self {
        if !self.has_shares() {
            return self;
        }
        let cost =
            |row: &&NodeRow| self.clock.as_ref().and_then(|clock| row.events.get(clock)?.get()).unwrap_or(row.calls);
        let costliest = self.nodes().filter(|row| &*row.node != UNATTRIBUTED && row.calls > 0).max_by_key(cost);
        let node = costliest.map(|row| (format!("{}, the costliest node, on {}", row.node, row.thread), &row.metrics));
        let totals = self.summaries().map(|row| (row.label(), row.metrics()));
        let rows = node.into_iter().chain(totals);
        Self { bottlenecks: rows.filter_map(|(of, metrics)| self.bottleneck(of, metrics)).collect(), ..self }
    }

    /// Whether its bundle has shares to choose a bottleneck among.
    pub(crate) fn has_shares(&self) -> bool {
        self.hints.values().any(|hint| hint.bottleneck)
    }

    /// The largest share that is high, or else the nearest to that. `None` while one of them is unknown.
    pub(crate) fn bottleneck(&self, of: String, metrics: &Values<f64>) -> Option<Bottleneck> {
        let candidates = |is_one: &dyn Fn(&Hint) -> bool| {
            let values = self.hints.iter().filter(|(_, hint)| is_one(hint));
            let values = values.filter_map(|(name, hint)| Some((name, hint, metrics.get(name)?)));
            let values = values.filter(|(.., value)| value.problem() != Some(&NOT_ON_THIS_CPU));
            values.map(|(name, hint, value)| Some((name, hint, value.get()?))).collect::<Option<Vec<_>>>()
        };
        let rank = |(_, hint, share): &(_, &Hint, f64)| {
            (*share > hint.high, share / if *share > hint.high { 1.0 } else { hint.high })
        };
        let first = candidates(&|hint| hint.bottleneck)?.into_iter();
        let (mut name, mut hint, share) =
            first.max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))?;
        let (is_high, mut shares) = (share > hint.high, IndexMap::from([(Arc::clone(name), share)]));
        while let Some((part, its_hint, share)) = candidates(&|hint| hint.part_of.as_deref() == Some(name))
            .and_then(|parts| parts.into_iter().max_by(|a, b| a.2.total_cmp(&b.2)))
            .filter(|(part, ..)| !shares.contains_key(*part))
        {
            shares.insert(Arc::clone(part), share);
            (name, hint) = (part, its_hint);
        }
        Some(Bottleneck { of, shares, is_high, hint: hint.hint.clone(), next: hint.next.clone() })
    }

    /// The last lines of a table: one for each metric that is high somewhere, and then the bottleneck.
    pub fn advice(&self) -> Vec<String> {
        let nodes =
            self.nodes().filter(|row| &*row.node != UNATTRIBUTED).map(|row| (row.node.to_string(), &row.metrics));
        let rows: Vec<(String, &Values<f64>)> = match self.hints.is_empty() {
            true => return Vec::new(),
            false => nodes.chain(self.summaries().map(|row| (row.label(), row.metrics()))).collect(),
        };
        let line = |(name, hint): (&Arc<str>, &Hint)| {
            let is_high = |metrics: &Values<f64>| metrics.get(name).and_then(|value| value.get()) > Some(hint.high);
            let high: indexmap::IndexSet<&str> = rows.iter().filter(|row| is_high(row.1)).map(|row| &*row.0).collect();
            let mut places = high.iter().take(MAX_ROWS_NAMED).copied().collect::<Vec<_>>().join(", ");
            if high.len() > MAX_ROWS_NAMED {
                places += &format!(" and {} more", high.len() - MAX_ROWS_NAMED);
            }
            let text = format!("hint: {name} is above {} in {places}: {}{}", hint.high, hint.hint, next(&hint.next));
            (!high.is_empty()).then(|| printable(&text))
        };
        let hints = self.hints.iter().filter(|(_, hint)| !hint.bottleneck && hint.part_of.is_none()).filter_map(line);
        let unknown = (self.has_shares() && self.bottlenecks.is_empty())
            .then(|| "bottleneck: unknown, as some of the shares are absent; try next: pmuscope doctor".to_owned());
        hints.chain(self.bottlenecks.iter().map(ToString::to_string)).chain(unknown).collect()
    }

    /// The rows of a `stat` that stand for the whole: its totals, or its only rows if it needed none.
    pub fn summaries(&self) -> impl Iterator<Item = &Row> {
        let rows = if self.stat.is_some() { self.rows.as_slice() } else { &[] };
        let has_totals = rows.iter().any(Row::is_total);
        rows.iter().filter(move |row| row.is_total() || !has_totals)
    }
}

impl Bottleneck {
    /// The share that it ends in.
    pub(crate) fn title(&self) -> String {
        let name = self.shares.keys().next_back().map_or("", |name| name);
        printable(&if self.is_high { name.to_owned() } else { format!("({name})") })
    }
}

impl Display for Bottleneck {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let shares: Vec<String> = self.shares.iter().map(|(name, share)| format!("{name} {share:.1}%")).collect();
        let (shares, is_low) = (shares.join(" > "), if self.is_high { "" } else { "no share is high; nearest is " });
        let hint = if self.is_high { format!(": {}", self.hint) } else { String::new() };
        f.write_str(&printable(&format!("bottleneck: {is_low}{shares} in {}{hint}{}", self.of, next(&self.next))))
    }
}

fn next(bundle: &Option<String>) -> String {
    bundle.as_ref().map(|bundle| format!("; try next: -b {bundle}")).unwrap_or_default()
}
