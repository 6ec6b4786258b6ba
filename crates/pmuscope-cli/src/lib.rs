//! The `pmuscope` command. It exits with 0 when done, 1 when it failed, and 2 on bad usage. `stat` and `run`
//! pass on their command's status, and `diff` has statuses of its own.

mod affinity;
mod capacity;
mod capture;
mod client;
mod compressor;
mod csv;
mod demo;
mod diff;
mod doctor;
mod explain;
mod export;
mod find;
mod generate;
mod interrupt;
mod list;
mod options;
mod output;
mod pcie;
mod print;
mod profile;
mod protobuf;
mod record;
mod report;
mod run;
mod sessionless;
mod show;
mod sigpipe;
mod socket;
mod source;
mod stat;
mod steer;
mod top;
mod trace;
mod watcher;
mod xdp;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use pmuscope::ErrorKind;
use pmuscope_events::{Host, Problem};

pub use self::demo::load_capture;
pub use self::doctor::{WorkerId, check_cores};
pub use self::export::PeerSocket;
use self::options::BadUsage;

/// Where a packet-processing loop spends its cycles: per stage and per packet.
#[derive(Parser)]
#[command(name = "pmuscope", version, after_help = "PMUSCOPE_DIR says where applications keep their totals.")]
struct Cli {
    /// Read sys/ and proc/ under this directory, such as one from `capture`, in place of this host's.
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run a built-in packet pipeline and print its table.
    Demo(demo::Args),
    /// Start an unmodified DPDK application, with nodes for its queues and its graph.
    Run(run::Args),
    /// Say what can be counted here, at what cost, and what to change.
    Doctor(doctor::Args),
    /// Say what an event or a bundle resolves to on this host.
    Explain(explain::Args),
    /// Count a command, processes, CPUs or the system, from outside.
    Stat(stat::Args),
    /// Say whether a NIC is limited by PCIe, with the evidence.
    Pcie(pcie::Args),
    /// Save this host's description and its NICs' readings, for --root.
    Capture(capture::Args),
    /// List what there is.
    #[command(subcommand)]
    List(list::ListCommand),
    /// Print an application's totals, or those in a file.
    Show(show::Args),
    /// Watch an application's rates, and steer it.
    Top(top::Args),
    /// Say how much more traffic each thread can take, and which gives out first.
    Capacity(capacity::Args),
    /// Say which functions spend the time inside each node, or in the threads of any process.
    Profile(profile::Args),
    /// Say what each XDP and tc program, and the rest of the kernel's receive path, costs for a packet.
    Xdp(xdp::Args),
    /// Write a snapshot of an application at every interval, as JSON Lines.
    Record(record::Args),
    /// Make an application count from zero, with another bundle, other events or other sampling.
    Start(steer::StartArgs),
    /// Make an application stop counting, and give its hardware counters back. Its totals stay.
    Stop(steer::Args),
    /// Set an application's totals to zero.
    Reset(steer::Args),
    /// Record, recover and read traces.
    #[command(subcommand)]
    Trace(trace::TraceCommand),
    /// Serve every application on this host, and system bundles, to Prometheus.
    Export(export::Args),
    /// Compare runs: which node has become slower, and why.
    Diff(diff::Args),
    /// Draw snapshots, recordings and PCIe results on one HTML page.
    Report(report::Args),
    /// Write the man pages, and completions for bash, zsh and fish.
    Generate(generate::Args),
    #[command(hide = true)]
    AwaitExit(watcher::Args),
}

/// Runs a command line, whose first word is the program's name. Like every item here, this is internal to pmuscope.
pub fn run_command_line(words: impl IntoIterator<Item = OsString>) -> ExitCode {
    let words = Vec::from_iter(words);
    let cli = Cli::try_parse_from(&words)
        .map_err(|error| stat::refusal(&error, &words).unwrap_or_else(|| run::despite(&error, &words)));
    // Status 1 of `diff` means that a limit is exceeded, so no error may have it.
    let is_diff = matches!(cli, Ok(Cli { command: Command::Diff(_), .. }));
    let error = match cli.map_err(|problem| BadUsage(problem).into()).and_then(run) {
        Ok(status) => return status,
        Err(error) => error,
    };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = writeln!(io::stderr(), "error: {error:#}");
    let is_invalid = error.downcast_ref::<pmuscope::Error>().is_some_and(|error| error.kind() == ErrorKind::Invalid);
    ExitCode::from(if is_diff || is_invalid || error.is::<BadUsage>() { 2 } else { 1 })
}

fn run(Cli { root, command }: Cli) -> anyhow::Result<ExitCode> {
    use Command::{Capture, Doctor, Explain, Export, List, Pcie, Stat};
    let reads_host = matches!(command, Capture(_) | Doctor(_) | Explain(_) | Export(_) | List(_) | Pcie(_) | Stat(_));
    if root.is_some() && (!reads_host || matches!(command, List(list::ListCommand::Apps { .. }))) {
        let problem =
            Problem::new("this command is about running applications or stored files, to which --root does not apply");
        return Err(BadUsage(problem.fix("leave it out; PMUSCOPE_DIR says where applications are")).into());
    }
    // What these three start would inherit their CPUs, so `stat` and the demo place themselves, and `run` stays as it is.
    if !matches!(command, Stat(_) | Command::Run(_) | Command::Demo(_)) {
        affinity::keep_off_workers([]);
    }
    let host = || match &root {
        Some(root) if ["sys", "proc"].iter().any(|dir| root.join(dir).is_dir()) => Ok(Host::at(root)),
        Some(root) => {
            let problem = Problem::new(format!("--root {} has neither sys/ nor proc/ in it", root.display()));
            Err(BadUsage(problem.fix("give a directory that `pmuscope capture` has written")).into())
        }
        None => anyhow::Ok(Host::live()),
    };
    match command {
        Command::Stat(args) => {
            pmuscope_stat::check_descriptors()?;
            return stat::run(host()?, &args);
        }
        Command::Diff(args) => return diff::run(&args),
        Command::Run(args) => return Ok(run::run(&args)),
        Command::Doctor(args) => return doctor::run(&host()?, root.is_none(), &args),
        Command::Explain(args) => explain::run(host()?, &args),
        Command::Capture(args) => capture::run(&host()?, &args),
        Command::Pcie(args) => pcie::run(&host()?, &args),
        Command::Demo(args) => demo::run(&args),
        Command::List(what) => list::run(host, &what),
        Command::Show(args) => show::run(&args),
        Command::Top(args) => top::run(&args),
        Command::Capacity(args) => capacity::run(&args),
        Command::Profile(args) => profile::run(&args),
        Command::Xdp(args) => xdp::run(&args),
        Command::Record(args) => record::run(&args),
        Command::Start(start) => steer::run(&start.args, &steer::start_request(&start.counting)?),
        Command::Stop(args) => steer::run(&args, "/pmu/stop"),
        Command::Reset(args) => steer::run(&args, "/pmu/reset"),
        Command::Trace(command) => trace::run(&command),
        Command::Report(args) => report::run(&args),
        Command::Generate(args) => generate::run(Cli::command(), &args),
        Command::AwaitExit(args) => watcher::run(&args),
        Command::Export(args) => export::run(host()?, &args),
    }?;
    Ok(ExitCode::SUCCESS)
}
