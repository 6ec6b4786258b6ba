//! The stages of a pipeline, so that a packet counts once in the sum of a node that runs in several.

use std::collections::HashMap;

use pmuscope_snapshot::names::{is_handing_over, is_port_input, is_receiving};
use pmuscope_snapshot::{Row, Snapshot, ThreadId};

/// The DPDK plug-in's node for all that has no other, whose packets are those that its thread has taken.
const APP: &str = "app";
/// Packets are in flight while a snapshot is taken, so a node that sees them all may seem to have only this share.
const NEARLY_ALL: f64 = 0.95;
/// Threads that only send make their packets themselves, if less than this share of those has been received.
const GENERATOR_RECEIVES: f64 = 0.25;

/// Where a thread's packets come from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Upstream {
    Outside,
    /// A ring or an event device, which an earlier stage fills.
    EarlierStage,
}

/// Which rows' packets earlier sums of one epoch have left out. With this, the packets of a sum only grow.
#[derive(Debug, Default)]
pub struct Repeats(HashMap<(Option<u32>, String), bool>);

pub(crate) struct PipelineStages<'a> {
    /// The source of each thread that is known to have one.
    sources: HashMap<&'a ThreadId, Upstream>,
    /// The packets that have come from outside.
    entered: f64,
}

impl<'a> PipelineStages<'a> {
    pub(crate) fn of(snapshot: &'a Snapshot) -> Self {
        let mut stages = Self { sources: HashMap::new(), entered: 0.0 };
        for row in snapshot.thread_rows() {
            let (Some(thread), Some(headroom)) = (row.subject.thread(), &row.headroom) else { continue };
            match headroom.bursts.entry.first() {
                Some(first) if is_receiving(&first.node) => stages.add_entry(thread, headroom.bursts.packets()),
                Some(first) if is_handing_over(&first.node) => {
                    stages.sources.insert(thread, Upstream::EarlierStage);
                }
                _ => {}
            }
        }
        // A stored snapshot may lack its threads' bursts.
        if snapshot.thread_rows().all(|row| row.headroom.is_none()) {
            for row in snapshot.nodes().filter(|row| row.counts.packets > 0 && is_port_input(row.node())) {
                if let Some(thread) = row.subject.thread() {
                    stages.add_entry(thread, row.counts.packets);
                }
            }
        }
        stages
    }

    fn add_entry(&mut self, thread: &'a ThreadId, packets: u64) {
        self.sources.insert(thread, Upstream::Outside);
        self.entered += packets as f64;
    }

    /// For each of one node's rows, whether its packets are in another of those rows too.
    ///
    /// Say that one thread receives 100 packets and hands them on, and that the node has 100 there and 100 in the next
    /// stage. Those are the same packets. If it has 50 in each, the two threads have shared the work.
    pub(crate) fn repeats(&self, rows: &[&Row], decided: &mut Repeats) -> Vec<bool> {
        let source = |row: &Row| self.sources.get(row.subject.thread()?).copied();
        let packets_from = |wanted: Option<Upstream>| -> f64 {
            rows.iter().filter(|row| source(row) == wanted).map(|row| row.counts.packets as f64).sum()
        };
        let (is_app, in_first_stage) = (rows[0].node() == APP, packets_from(Some(Upstream::Outside)));
        let is_in_first_stage = in_first_stage > 0.0 && (is_app || in_first_stage >= NEARLY_ALL * self.entered);
        // A thread of an older snapshot has no source if it only sends. It may be a later stage, or a generator.
        let senders_are_later = is_app && in_first_stage >= GENERATOR_RECEIVES * packets_from(None);

        let mut repeats = Vec::new();
        for row in rows {
            let is_repeat = match source(row) {
                Some(Upstream::Outside) => false,
                Some(Upstream::EarlierStage) => is_in_first_stage,
                None => is_in_first_stage && senders_are_later,
            };
            let may_repeat = is_app || source(row) == Some(Upstream::EarlierStage);
            repeats.push(if may_repeat && row.counts.packets > 0 { decided.update(row, is_repeat) } else { false });
        }
        repeats
    }
}

impl Repeats {
    /// Whether a row is to be left out now. A row that has been counted once is never left out.
    fn update(&mut self, row: &Row, is_repeat: bool) -> bool {
        let so_far = self.0.entry((row.probe(), row.node().to_owned())).or_insert(is_repeat);
        *so_far &= is_repeat;
        *so_far
    }
}

/// A row with its cost and without its packets.
pub(crate) fn without_packets(row: &Row) -> Row {
    let mut row = row.clone();
    row.counts.packets = 0;
    for group in &mut row.counts.groups {
        group.packets = 0;
        if let Some(weighted) = &mut group.weighted {
            weighted.packets = 0;
        }
    }
    row
}
