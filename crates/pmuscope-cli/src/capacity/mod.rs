//! `pmuscope capacity`: how much more traffic each thread can take, and which gives out first.

mod limit;
mod print;

use std::time::Duration;

use anyhow::Result;
use pmuscope_analysis::{App, interval};
use pmuscope_events::Problem;
use pmuscope_snapshot::{Snapshot, State};
use pmuscope_stored::{EntryNodes, Run};

use self::limit::AppLimit;
use crate::options::{BadUsage, EntryArgs, seconds};
use crate::print::Format;
use crate::source::{AppOrFile, AppOrFileName, has_packets};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    source: AppOrFileName,
    /// How long to watch a running application.
    #[arg(long, value_name = "S", default_value = "1", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    entry: EntryArgs,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let run = match args.source.open()? {
        AppOrFile::Live(app) => Run::of(watch(&app, args.seconds)?),
        AppOrFile::Stored(run) => *run,
    };
    let entry = EntryNodes::of(&[vec![&run]], &args.entry.nodes).map_err(BadUsage)?;
    Ok(print::print(&run.snapshot, &AppLimit::of(&run, &entry), &args.format)?)
}

/// What happens in an application from now on, or its whole epoch if nothing does.
fn watch(app: &App, time: Duration) -> Result<Snapshot, Problem> {
    let first = app.snapshot()?;
    if !first.counting || first.state != Some(State::Running) {
        return Ok(first);
    }
    std::thread::sleep(time);
    let mut last = app.snapshot()?;
    let watched = interval(&first, &last);
    if has_packets(&watched) || !has_packets(&last) {
        return Ok(watched);
    }
    let reason = format!("no packet came in {:.1} s, so these figures are of the whole epoch", watched.seconds);
    last.notes.push(Problem::new(reason).into());
    Ok(last)
}
