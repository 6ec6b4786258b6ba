//! `pmuscope record`: a snapshot per line. Totals only grow within an epoch, so an interval is the difference of two.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pmuscope_analysis::interval;
use pmuscope_events::printable;
use pmuscope_output::OutputKind;
use pmuscope_snapshot::{Snapshot, State};

use crate::find::AppName;
use crate::interrupt;
use crate::options::{milliseconds, seconds};
use crate::output::{self, Growing};

/// How soon Ctrl-C is noticed.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    app: AppName,
    /// The time from one snapshot to the next.
    #[arg(short = 'I', long, value_name = "MS", default_value = "1000", value_parser = milliseconds)]
    interval: Duration,
    /// How long to record [default: until Ctrl-C, or the application ends].
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Write to this file, and not to standard output. A name that ends in .zst is compressed.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Changes nothing: a recording is always JSON.
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let app = args.app.find()?;
    // The snapshot is taken before the file is made, so that a failure leaves an old recording as it was.
    let (mut snapshot, start) = (app.snapshot()?, Instant::now());
    let mut file = match &args.output {
        Some(path) => Some(Growing::create(&output::destination(path, OutputKind::Recording, Vec::new())?)?),
        None => None,
    };
    let (is_interrupted, length) = (interrupt::flag()?, args.seconds.unwrap_or(Duration::MAX));
    let (mut state, mut is_last) = (Some(State::Running), false);
    loop {
        let line = snapshot.to_json() + "\n";
        match &mut file {
            Some(file) => file.add(line.as_bytes())?,
            None => io::stdout().write_all(line.as_bytes()).context("cannot write the recording")?,
        }
        if snapshot.state != state
            && let Some(now) = snapshot.state
        {
            let verb = if now.has_ended() { "has" } else { "is" };
            writeln!(io::stderr(), "note: {} {verb} {}", printable(&snapshot.app), now.name())?;
            state = Some(now);
        }
        if is_last || state.is_some_and(State::has_ended) {
            return if let Some(file) = file { file.finish() } else { Ok(()) };
        }
        // Snapshots keep to the grid. One that is overdue is skipped, and not made up for in a rush.
        let elapsed = start.elapsed();
        let into_interval = Duration::from_nanos((elapsed.as_nanos() % args.interval.as_nanos()) as u64);
        let due = (elapsed - into_interval + args.interval).min(length);
        while !is_interrupted.load(Relaxed)
            && let Some(left) = due.checked_sub(start.elapsed())
        {
            std::thread::sleep(left.min(LONGEST_SLEEP));
        }
        is_last = due == length || is_interrupted.load(Relaxed);
        snapshot = with_recent_load(&snapshot, app.snapshot()?);
    }
}

/// Gives each thread the load and the capacity that it has had since the last line. Its totals stay the epoch's.
fn with_recent_load(earlier: &Snapshot, mut later: Snapshot) -> Snapshot {
    let recent = interval(earlier, &later);
    for (row, recent) in later.rows.iter_mut().zip(recent.rows) {
        if let (Some(own), Some(recent)) = (&mut row.headroom, recent.headroom) {
            (own.load, own.capacity) = (recent.load, recent.capacity);
        }
    }
    later
}
