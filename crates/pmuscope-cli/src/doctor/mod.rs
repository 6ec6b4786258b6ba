//! `pmuscope doctor`: what can be counted here, at what cost, and what to change.
//!
//! `settings` goes by sysfs and /proc, and so works on a capture too. `trials` opens counters. `cores` looks at the CPUs
//! of running sessions. `qualify` runs workloads
//! whose answers are known.

mod cores;
mod places;
mod print;
mod qualify;
mod settings;
mod trials;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pmuscope_events::{Host, Problem};
use pmuscope_qualify::{Check, Outcome};

pub use self::cores::{WorkerId, check_cores};
use crate::affinity;
use crate::options::BadUsage;
use crate::print::Format;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run workloads whose answers are known, and say which events and bundles this host counts truly. Sessions then
    /// leave out the events that have failed. It takes under a minute, and fills the shared cache meanwhile.
    #[arg(long)]
    qualify: bool,
    /// Also write the result to this file, which has no host name or serial number in it.
    #[arg(short, long, value_name = "FILE", requires = "qualify")]
    output: Option<PathBuf>,
    /// Run the workloads on this CPU, even if it is isolated. [default: one of each core type that has no worker]
    #[arg(long, value_name = "N", requires = "qualify")]
    cpu: Option<usize>,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(host: &Host, is_live: bool, args: &Args) -> Result<ExitCode> {
    if args.qualify && !is_live {
        return Err(BadUsage(Problem::new("--qualify needs the host itself").fix("leave --root out")).into());
    }
    let processes = crate::find::running_pids();
    affinity::keep_off_workers(processes.iter().copied());
    if args.qualify {
        let places = places::choose(host, args.cpu, &affinity::workers_cpus(processes))?;
        return qualify::run(host, &places, args.output.as_deref(), &args.format);
    }
    let mut checks = settings::hardware(host);
    if is_live {
        checks.extend(trials::all(host));
        checks.extend(cores::of_running_sessions(host));
    } else {
        checks.extend(settings::permissions(host));
        let why = "free counters, the self-test and the cost need the host itself";
        checks.push(Check::new("trials", Outcome::Skipped, why));
    }
    checks.extend(settings::qualifications(host));
    print::checks(&checks, &serde_json::json!({"checks": checks}), &args.format)?;
    Ok(ExitCode::SUCCESS)
}
