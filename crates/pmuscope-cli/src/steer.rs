//! `pmuscope start`, `stop` and `reset`.

use anyhow::Result;
use pmuscope::Options;
use pmuscope::flags::Takes;
use pmuscope_analysis::App;
use pmuscope_events::{Bundle, printable};
use pmuscope_snapshot::json;

use crate::find::AppName;
use crate::options::{BadUsage, CountingFlags};
use crate::{client, print};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    app: AppName,
    /// Print the application's reply, as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct StartArgs {
    #[command(flatten)]
    pub(crate) args: Args,
    #[command(flatten)]
    pub(crate) counting: CountingFlags,
}

pub(crate) fn run(args: &Args, request: &str) -> Result<()> {
    let app = args.app.find()?;
    let reply = client::ask(&app, request)?;
    print::line(&if args.json { json(&reply) } else { outcome(&app, &reply) })?;
    // The notes say which of the new events cannot be counted.
    if let Ok(snapshot) = app.snapshot()
        && snapshot.counting
    {
        print::remarks(snapshot.notes)?;
    }
    Ok(())
}

/// The telemetry request that starts counting with these flags.
pub(crate) fn start_request(flags: &CountingFlags) -> Result<String> {
    let mut flags = flags.clone();
    // The application opens the files, and has a working directory and a config directory of its own.
    for (flag, value) in &mut flags.0 {
        let Some(value) = value else { continue };
        if let Takes::Path(..) = flag.takes {
            *value = std::path::absolute(&value)?.into();
        } else if flag.name == "bundle"
            && let Some(path) = Bundle::path(&value.to_string_lossy())
        {
            *value = std::path::absolute(path)?.into();
        }
    }
    Options::from_args(flags.words())?;
    Ok(format!("/pmu/start,{}", flags.joined().map_err(BadUsage)?.display()))
}

pub(crate) fn outcome(app: &App, reply: &serde_json::Value) -> String {
    let [epoch, counting, threads, pending] =
        ["epoch", "counting", "threads", "pending"].map(|key| reply[key].as_u64().unwrap_or(0));
    let (name, state) = (printable(&app.description.app), if counting == 0 { "stopped" } else { "counting" });
    let rest = if pending == 0 { "" } else { "; the others will at their next `begin`" };
    format!(
        "{name}: {state} in epoch {epoch}; {} of {threads} threads have switched{rest}",
        threads.saturating_sub(pending)
    )
}
