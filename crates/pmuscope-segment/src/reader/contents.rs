//! One epoch of a segment: its description, its nodes, and the blocks of its threads.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_events::Problem;
use pmuscope_snapshot::{Formulas, UNATTRIBUTED};

use crate::cells::{Patience, RowId};
use crate::clock::now;
use crate::description::SessionDescription;
use crate::layout::{Extent, Head, Part, Revision, damaged};
use crate::limits::{MAX_NODES, MAX_THREADS};
use crate::process::Process;
use crate::report::PluginReport;

const FOREIGN: &str = "(another session's)";

/// How many times a reading starts again because the session was steered under it.
const ATTEMPTS: usize = 1000;

/// The core type, on a hybrid CPU, and an event's key.
type EventOnCoreType = (Option<Arc<str>>, Arc<str>);

/// A segment's words, however they are mapped.
pub(crate) struct Mapped<'a> {
    pub(crate) head: Head<'a>,
    /// Gives the extent with an index, or `None` if that is private to another process.
    pub(crate) extent: &'a dyn Fn(usize) -> Result<Option<Extent<'a>>, Problem>,
    pub(crate) process: &'a Process,
    pub(crate) patience: Patience,
    pub(crate) note: Option<&'a Problem>,
    pub(crate) viewpoint: Viewpoint,
}

/// Who is reading, and whether the writer is alive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Viewpoint {
    /// The application itself, which sees its private memory too.
    Own,
    /// Another process, while the application lives. It has the [`crate::monotonic_offset`] of its own time namespace.
    Outside(i64),
    /// Another process, after the application has ended.
    Ended,
}

/// One epoch of a segment. Rows are made on demand, so that a page of them takes little memory.
pub struct Contents<'a> {
    pub description: SessionDescription,
    /// The epoch's length so far.
    pub seconds: f64,
    pub(crate) formulas: Formulas,
    pub(crate) process: &'a Process,
    pub(crate) patience: &'a Patience,
    head: Head<'a>,
    revision: Revision,
    pub(super) note: Option<&'a Problem>,
    /// What the plug-ins report, unless that is in memory which only the application can see.
    pub(super) report: Option<PluginReport>,
    /// Each thread's block, after the number of its probe and in that order.
    pub(super) blocks: Vec<(u32, Extent<'a>)>,
    /// How many more blocks are in memory that only the application can see.
    hidden_blocks: u32,
    nodes: usize,
    /// Each hardware event that has moved on some thread.
    pub(super) moved: OnceCell<HashSet<EventOnCoreType>>,
}

/// Where a row comes among a thread's: the application's nodes in order, and then our own two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub usize);

impl Position {
    pub const COUNT: usize = MAX_NODES + 2;

    pub(crate) fn row(self) -> RowId {
        match self.0.checked_sub(MAX_NODES) {
            None => RowId::of_node(self.0),
            Some(0) => RowId::UNATTRIBUTED,
            Some(_) => RowId::FOREIGN,
        }
    }
}

/// Runs `read` on one epoch of another process's segment, and again if that epoch was replaced meanwhile.
pub fn read_parts<T>(
    parts: &[Part<'_>],
    process: &Process,
    patience: Patience,
    viewpoint: Viewpoint,
    read: impl FnMut(&Contents<'_>) -> Result<T, Problem>,
) -> Result<T, Problem> {
    let head = Head::check(parts.first().ok_or_else(damaged)?.words)?;
    let extent = |index| match head.offset(index).ok_or_else(damaged)? {
        0 => Ok(None),
        offset => Extent::at(parts, offset).ok_or_else(damaged).map(Some),
    };
    Mapped { head, extent: &extent, process, patience, note: None, viewpoint }.read(read)
}

impl<'a> Mapped<'a> {
    pub(crate) fn read<T>(&'a self, mut read: impl FnMut(&Contents<'_>) -> Result<T, Problem>) -> Result<T, Problem> {
        for _ in 0..ATTEMPTS {
            let revision = self.head.revision();
            if revision.is_renaming() && self.patience.wait() {
                continue;
            }
            let result = self.contents(revision).and_then(|contents| read(&contents));
            if self.head.is_still(revision) {
                return result;
            }
            if !self.patience.wait() {
                break;
            }
        }
        Err(keeps_changing())
    }

    fn report(&self) -> Result<Option<PluginReport>, Problem> {
        for _ in 0..ATTEMPTS {
            let Some(revision) = self.head.report() else { return Ok(Some(PluginReport::default())) };
            let report = (self.extent)(revision.extent()).map(|extent| extent.map(Extent::description));
            if self.head.report() == Some(revision) {
                return report?.map(|report| report.ok_or_else(damaged)).transpose();
            }
        }
        Err(keeps_changing())
    }

    fn contents(&'a self, revision: Revision) -> Result<Contents<'a>, Problem> {
        let description = (self.extent)(revision.extent())?.ok_or_else(|| no_room("the session's plan is missing"))?;
        let description: SessionDescription = description.description().ok_or_else(damaged)?;
        let mut blocks = Vec::new();
        for index in 0..self.head.extent_count() {
            if let Some(extent) = (self.extent)(index)?
                && let Some(probe) = extent.probe(description.epoch)
            {
                blocks.push((probe, extent));
            }
        }
        if blocks.len() > MAX_THREADS || description.events.len() > pmuscope_events::MAX_PLAN_EVENTS + 1 {
            return Err(damaged());
        }
        blocks.sort_by_key(|(probe, _)| *probe);
        let mut report = self.report()?;
        if let Some(report) = &mut report
            && report.epoch != description.epoch
        {
            (report.threads, report.resources) = Default::default();
        }
        let Self { head, process, ref patience, note, viewpoint, .. } = *self;
        let since_start = |until: u64| until.saturating_sub(description.started) as f64 / 1e9;
        let seconds = match (description.stopped.or(head.closed()), viewpoint) {
            (Some(until), _) => since_start(until),
            (None, Viewpoint::Ended) => seconds_until_last_seen(&description, &blocks),
            (None, Viewpoint::Own) => since_start(now()),
            (None, Viewpoint::Outside(offset)) => {
                since_start(now().saturating_add_signed(description.monotonic_offset.saturating_sub(offset)))
            }
        };
        let formulas =
            Formulas::new(&description.events, &description.metrics, description.host.ticks_per_second, seconds);
        Ok(Contents {
            description,
            seconds,
            formulas,
            process,
            patience,
            head,
            revision,
            note,
            report,
            blocks,
            hidden_blocks: if viewpoint == Viewpoint::Own { 0 } else { head.hidden_blocks() },
            nodes: head.node_count(),
            moved: OnceCell::new(),
        })
    }
}

impl Contents<'_> {
    pub fn is_closed(&self) -> bool {
        self.head.closed().is_some()
    }

    /// How many nodes the application has named.
    pub fn node_count(&self) -> usize {
        self.nodes
    }

    /// How many threads have counted in this epoch.
    pub fn thread_count(&self) -> usize {
        self.blocks.len()
    }

    /// The positions at which a thread may have a row.
    pub fn positions(&self) -> impl Iterator<Item = Position> + use<> {
        (0..self.nodes).chain(MAX_NODES..Position::COUNT).map(Position)
    }

    /// The name of the node at one of the [`Contents::positions`].
    pub fn node_name(&self, position: Position) -> Arc<str> {
        match position.row() {
            RowId::UNATTRIBUTED => UNATTRIBUTED.into(),
            RowId::FOREIGN => FOREIGN.into(),
            _ => self.head.node_name(position.0).into(),
        }
    }

    /// The name of a row's node, which may have been added since the reading began.
    pub fn row_name(&self, row: RowId) -> String {
        match row.node() {
            Some(node) if node < MAX_NODES => self.head.node_name(node),
            _ => FOREIGN.into(),
        }
    }

    /// Whether the epoch that is being read is still the session's.
    pub fn is_current(&self) -> bool {
        self.head.is_still(self.revision)
    }

    /// How many of the application's threads this reader has no rows for.
    pub fn missing_threads(&self) -> u32 {
        self.description.missing_threads.saturating_add(self.hidden_blocks)
    }

    /// Why some threads cannot be seen from outside, if they cannot.
    pub fn hidden_threads(&self) -> Option<Problem> {
        if self.hidden_blocks > 0 { Some(no_room("threads are missing")) } else { None }
    }

    /// Records that the trace has been recovered, through a mapping that can be written.
    pub fn mark_recovered(&self) {
        self.head.set_traces(false);
    }
}

/// The length of an epoch whose application has died, up to the last sign of life of any of its workers.
fn seconds_until_last_seen(description: &SessionDescription, blocks: &[(u32, Extent<'_>)]) -> f64 {
    let last_seen = blocks.iter().map(|(_, block)| block.last_seen().load(Relaxed)).max().unwrap_or(0);
    last_seen.saturating_sub(description.started_ticks) as f64 / description.host.ticks_per_second.max(1.0)
}

fn keeps_changing() -> Problem {
    Problem::new("the session kept changing while it was read").fix("try again")
}

pub(super) fn no_room(what: &str) -> Problem {
    Problem::new(format!("{what}: the segment ran out of room"))
        .fix("make room in PMUSCOPE_DIR, or raise kernel.shmall and kernel.shmmni")
}
