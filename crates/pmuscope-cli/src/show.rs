//! `show`: an application's totals, live or stored.

use anyhow::Result;
use pmuscope_analysis::with_queues_grouped;
use pmuscope_snapshot::{Count, Row};

use crate::print::{Format, line};
use crate::source::{AppOrFile, AppOrFileName};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    source: AppOrFileName,
    /// Put each thread's nodes in this order, with the greatest first.
    #[arg(long, value_name = "KEY")]
    sort: Option<SortKey>,
    /// Give each queue of a device a line of its own in the table, as JSON and CSV always do.
    #[arg(long)]
    per_queue: bool,
    /// Give each thread of a pool a table of its own. JSON and CSV always have each thread.
    #[arg(long)]
    per_thread: bool,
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
    let mut snapshot = match args.source.open()? {
        AppOrFile::Live(app) => app.snapshot()?,
        AppOrFile::Stored(run) => run.snapshot,
    };
    if args.format.is_table() && !args.per_queue {
        snapshot.rows = with_queues_grouped(&snapshot, &snapshot.rows);
    }
    if let Some(key) = args.sort {
        // A thread's own row follows its nodes, and stays there.
        for nodes in snapshot.rows.split_mut(|row| row.subject.node().is_none()) {
            nodes.sort_by_key(|row| std::cmp::Reverse(key.of(row, snapshot.clock.as_deref())));
        }
    }
    if args.format.is_table() && args.per_thread {
        return Ok(line(&format!("{snapshot:#}"))?);
    }
    Ok(args.format.print(&snapshot)?)
}

impl SortKey {
    fn of(self, row: &Row, clock: Option<&str>) -> Option<u64> {
        let first_event = || row.counts.events.values().iter().find_map(|value| value.get().map(Count::whole));
        match self {
            Self::Cost => clock.map_or_else(first_event, |clock| row.counts.event(clock)),
            Self::Packets => Some(row.counts.packets),
            Self::Calls => Some(row.counts.calls),
            Self::Dropped => row.dropped,
        }
    }
}
