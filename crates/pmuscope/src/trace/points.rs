//! Which tracepoints are on. A pattern also holds for the nodes and marks that are added after it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use pmuscope_events::Problem;
use pmuscope_record::{MAX_MARKS, MAX_NODES, RowId};

use super::Rule;

/// For each id, in how many sessions that mark is on. So a mark that is off costs one load, from a fixed address.
static MARKS_ON: [AtomicU32; MAX_MARKS] = [const { AtomicU32::new(0) }; MAX_MARKS];

#[inline(always)]
pub(crate) fn may_be_on(mark: usize) -> bool {
    MARKS_ON[mark % MAX_MARKS].load(Relaxed) != 0
}

/// The switches, which workers read.
#[derive(Debug)]
pub(crate) struct Points {
    pub(crate) marks: [AtomicBool; MAX_MARKS],
    nodes: [AtomicBool; MAX_NODES],
    /// Whether laps have to be timed, for a node or for the trigger. Before there is any node, the first may be on.
    pub(crate) has_nodes: AtomicBool,
    /// When that last became so, in ticks. A burst that began before has no start.
    pub(crate) has_nodes_since: AtomicU64,
    pub(crate) has_reads: AtomicBool,
}

/// One epoch's rules, and what they have been applied to.
#[derive(Debug)]
pub(crate) struct Selection {
    pub(crate) points: Arc<Points>,
    /// With how many tracepoints each has matched.
    rules: Vec<(Rule, usize)>,
    has_trigger: bool,
    nodes: usize,
    marks: usize,
    /// The marks that it has added to [`MARKS_ON`].
    marks_on: Vec<usize>,
}

impl Points {
    #[inline(always)]
    pub(crate) fn has_node(&self, row: RowId) -> bool {
        let node = row.0.wrapping_sub(RowId::of_node(0).0) / 2;
        self.nodes.get(node as usize).is_some_and(|is_on| is_on.load(Relaxed))
    }
}

impl Selection {
    pub(crate) fn new(rules: Vec<Rule>, has_trigger: bool) -> Self {
        let points = Points {
            marks: [const { AtomicBool::new(false) }; MAX_MARKS],
            nodes: [const { AtomicBool::new(false) }; MAX_NODES],
            has_nodes: true.into(),
            has_nodes_since: 0.into(),
            has_reads: false.into(),
        };
        let mut selection =
            Self { points: points.into(), rules: Vec::new(), has_trigger, nodes: 0, marks: 0, marks_on: Vec::new() };
        selection.replace_rules(rules);
        selection
    }

    /// They take effect at the next [`Selection::update`].
    pub(crate) fn replace_rules(&mut self, rules: Vec<Rule>) {
        (self.rules, self.nodes, self.marks) = (rules.into_iter().map(|rule| (rule, 0)).collect(), 0, 0);
        apply(&mut self.rules, [("lib.pmu.read".into(), &self.points.has_reads)]);
    }

    /// Applies the rules to the names that are new.
    pub(crate) fn update(&mut self, nodes: impl ExactSizeIterator<Item = String>, marks: &[Arc<str>]) {
        let (points, counts) = (&self.points, (nodes.len(), marks.len()));
        let nodes = nodes.zip(&points.nodes).skip(self.nodes).map(|(name, is_on)| (format!("node.{name}"), is_on));
        let marks =
            marks.iter().zip(&points.marks).skip(self.marks).map(|(name, is_on)| (format!("mark.{name}"), is_on));
        apply(&mut self.rules, nodes.chain(marks));
        let has_nodes = self.has_trigger || counts.0 == 0 || points.nodes.iter().any(|is_on| is_on.load(Relaxed));
        if has_nodes && !points.has_nodes.load(Relaxed) {
            points.has_nodes_since.store(pmuscope_counter::ticks(), Relaxed);
        }
        points.has_nodes.store(has_nodes, Release);
        (self.nodes, self.marks) = counts;
        self.announce((0..counts.1).filter(|mark| self.points.marks[*mark].load(Relaxed)).collect());
    }

    /// It adds before it takes away, so that a mark which stays on is never seen as off.
    fn announce(&mut self, marks_on: Vec<usize>) {
        marks_on.iter().for_each(|mark| _ = MARKS_ON[*mark].fetch_add(1, Relaxed));
        std::mem::replace(&mut self.marks_on, marks_on)
            .iter()
            .for_each(|mark| _ = MARKS_ON[*mark].fetch_sub(1, Relaxed));
    }

    /// How many tracepoints the last rule matches.
    pub(crate) fn matches_of_last(&self) -> usize {
        self.rules.last().map_or(0, |(_, matches)| *matches)
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = Problem> {
        let unmatched = self.rules.iter().filter(|(rule, matches)| *matches == 0 && !rule.only_names_events());
        unmatched.map(|(rule, _)| {
            let syntax = if rule.is_glob { "a glob matches the whole name" } else { "alternatives take `\\|`" };
            Problem::new(format!("{} matches no tracepoint", rule.flag()))
                .fix(format!("they are lib.pmu.read, node.NAME and mark.NAME; {syntax}"))
        })
    }
}

impl Drop for Selection {
    fn drop(&mut self) {
        self.announce(Vec::new());
    }
}

fn apply<'a>(rules: &mut [(Rule, usize)], points: impl IntoIterator<Item = (String, &'a AtomicBool)>) {
    let mut matchers: Vec<_> =
        rules.iter_mut().map(|(rule, matches)| (rule.matcher(), rule.enables, matches)).collect();
    for (name, is_on) in points {
        let matching = matchers.iter_mut().filter(|(is_match, ..)| is_match(&name));
        let verdict = matching.fold(false, |_, (_, enables, matches)| {
            **matches += 1;
            *enables
        });
        is_on.store(verdict, Relaxed);
    }
}
