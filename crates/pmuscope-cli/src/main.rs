//! The `pmuscope` command. It exits with 0 when done, 1 when it failed, and 2 on bad usage.

#![forbid(unsafe_code)]

mod client;
mod demo;
mod export;
mod find;
mod interrupt;
mod list;
mod options;
mod print;
mod record;
mod steer;
mod top;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use pmuscope::ErrorKind;

use self::find::AppName;
use self::options::BadUsage;
use self::print::Format;

/// Where a packet-processing loop spends its cycles: per stage and per packet.
#[derive(Parser)]
#[command(name = "pmuscope", version, after_help = "PMUSCOPE_DIR says where applications keep their totals.")]
enum Command {
    /// Run a built-in packet pipeline and print its table.
    Demo(demo::Args),
    /// List what there is.
    #[command(subcommand)]
    List(list::What),
    /// Print an application's totals.
    Show {
        #[command(flatten)]
        app: AppName,
        #[command(flatten)]
        format: Format,
    },
    /// Watch an application's rates, and steer it.
    Top(top::Args),
    /// Write a snapshot of an application at every interval, as JSON Lines.
    Record(record::Args),
    /// Make an application count from zero, with another bundle, other events or other sampling.
    Start(steer::StartArgs),
    /// Make an application stop counting, and give its hardware counters back. Its totals stay.
    Stop(steer::Args),
    /// Set an application's totals to zero.
    Reset(steer::Args),
    /// Serve every application on this host to Prometheus.
    Export(export::Args),
}

fn main() -> ExitCode {
    let Err(error) = run(Command::parse()) else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {error:#}");
    let is_invalid = error.downcast_ref::<pmuscope::Error>().is_some_and(|error| error.kind() == ErrorKind::Invalid);
    ExitCode::from(if is_invalid || error.is::<BadUsage>() { 2 } else { 1 })
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(args) => demo::run(&args),
        Command::List(what) => list::run(&what),
        Command::Show { app, format } => Ok(format.print(&app.find()?.snapshot()?)?),
        Command::Top(args) => top::run(&args),
        Command::Record(args) => record::run(&args),
        Command::Start(args) => steer::start(&args),
        Command::Stop(args) => steer::run(&args, "/pmu/stop"),
        Command::Reset(args) => steer::run(&args, "/pmu/reset"),
        Command::Export(args) => export::run(&args),
    }
}
