//! `show`: an application's totals.

use anyhow::Result;
use pmuscope_analysis::with_queues_grouped;
use pmuscope_snapshot::{Count, Row, Snapshot};

use crate::find::AppName;
use crate::print::Format;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    app: AppName,
    /// Put each thread's nodes in this order, with the greatest first.
    #[arg(long, value_name = "KEY")]
    sort: Option<SortKey>,
    /// Give each queue of a device a line of its own in the table, as JSON and CSV always do.
    #[arg(long)]
    per_queue: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortKey {
    /// The time of the node's work, or without the clock, the first event that is counted.
    Cost,
    Packets,
    Calls,
    Dropped,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let mut snapshot = args.app.find()?.snapshot()?;
    let mut rows = std::mem::take(&mut snapshot.rows);
    if args.format.is_table() && !args.per_queue {
        rows = with_queues_grouped(&snapshot, &rows);
    }
    if let Some(key) = args.sort {
        // A thread's own row follows its nodes, and stays there.
        for nodes in rows.split_mut(|row| row.subject.node().is_none()) {
            nodes.sort_by_key(|row| std::cmp::Reverse(key.of(row, &snapshot)));
        }
    }
    Ok(args.format.print(&Snapshot { rows, ..snapshot })?)
}

impl SortKey {
    fn of(self, row: &Row, snapshot: &Snapshot) -> Option<u64> {
        let first_event = || row.counts.events.values().iter().find_map(|value| value.get().map(Count::whole));
        match self {
            Self::Cost if snapshot.clock.is_some() => snapshot.ticks(&row.counts),
            Self::Cost => first_event(),
            Self::Packets => Some(row.counts.packets),
            Self::Calls => Some(row.counts.calls),
            Self::Dropped => row.dropped,
        }
    }
}
