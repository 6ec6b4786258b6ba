//! `pmuscope profile`: the functions inside each node of a `session`, or in the threads of any `process`.

mod pprof;
mod print;
mod process;
mod session;
mod stacks;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use pmuscope_events::{Host, Problem, printable};
use pmuscope_output::OutputKind;
use pmuscope_profile::ProfileOptions;
use pmuscope_snapshot::Snapshot;

pub(crate) use self::print::{MAX_FUNCTIONS, function_table, sampling_title};
use self::process::ProcessProfile;
pub(crate) use self::session::SessionProfile;
pub(crate) use self::stacks::{Profiled, profiles};
use crate::find::find;
use crate::options::{BadUsage, EventsDirFlag, seconds};
use crate::print::Format;
use crate::{interrupt, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The application's name, pid or session, as `pmuscope list apps` shows them.
    #[arg(required_unless_present = "pid", conflicts_with = "pid")]
    app: Option<String>,
    /// Profile the threads of this process, which needs no session.
    #[arg(short, long)]
    pid: Option<u32>,
    /// Keep only this node's profile.
    #[arg(long, value_name = "NAME", conflicts_with = "pid")]
    node: Option<String>,
    /// How long to sample. Ctrl-C ends it early, with what has been measured.
    #[arg(long, value_name = "S", default_value = "5", value_parser = seconds)]
    seconds: Duration,
    /// The samples a second, on each thread.
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = ProfileOptions::default().frequency)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// The event to sample on [default: cycles where they count, and else cpu-clock].
    #[arg(short, long)]
    event: Option<String>,
    /// Take each sample's call chain, which needs frame pointers.
    #[arg(short = 'g', long)]
    call_graph: bool,
    /// Give each function's source lines.
    #[arg(long)]
    lines: bool,
    /// Look for debug files in this directory too, which is laid out as /usr/lib/debug. Repeatable.
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
    #[command(flatten)]
    events_dir: EventsDirFlag,
    /// Write the snapshot here too, for `diff` and `report`.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write folded stacks here, with the node as the root frame.
    #[arg(long, value_name = "FILE")]
    folded: Option<PathBuf>,
    /// Write a profile for pprof here, with the node as the root frame.
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    type Writer = fn(&Snapshot) -> Vec<u8>;
    let wanted: [(&Option<PathBuf>, OutputKind, Writer); 3] = [
        (&args.output, OutputKind::Profile, |snapshot| (snapshot.to_json() + "\n").into_bytes()),
        (&args.folded, OutputKind::Folded, |snapshot| stacks::folded(snapshot).into_bytes()),
        (&args.pprof, OutputKind::Pprof, pprof::encode),
    ];
    let mut files = Vec::new();
    for (path, kind, write) in wanted {
        if let Some(path) = path {
            files.push((output::destination(path, kind, Vec::new())?, write));
        }
    }

    let snapshot = measure(args, &*interrupt::flag()?)?;
    // One file that cannot be written loses neither the others nor the table.
    let written = Vec::from_iter(files.iter().map(|(file, write)| output::write_whole(file, &write(&snapshot))));
    print::print(&snapshot, &args.format, args.node.is_none())?;
    written.into_iter().collect()
}

fn measure(args: &Args, is_interrupted: &AtomicBool) -> Result<Snapshot> {
    let host = args.events_dir.apply(Host::live())?;
    let sampling = ProfileOptions {
        event: args.event.clone(),
        node: args.node.clone(),
        frequency: args.frequency,
        has_call_chains: args.call_graph,
        has_lines: args.lines,
        debug_dirs: args.debug_dir.clone(),
    };
    let pause = sampling.poll_interval();
    // This goes on for as long as `poll` says that there is something to sample.
    let sample = |poll: &mut dyn FnMut() -> bool| {
        let start = Instant::now();
        while let Some(left) = args.seconds.checked_sub(start.elapsed())
            && !is_interrupted.load(Relaxed)
            && poll()
        {
            std::thread::sleep(left.min(pause));
        }
    };
    if let Some(pid) = args.pid {
        let mut profile = ProcessProfile::start(host, pid, &sampling)?;
        sample(&mut || profile.poll());
        return Ok(profile.finish());
    }
    let app = find(args.app.as_deref().unwrap_or_default())?;
    if let Some(node) = &args.node {
        check_node(node, &app.snapshot()?).map_err(BadUsage)?;
    }
    let mut profile = SessionProfile::start(host, &app, &sampling)?;
    sample(&mut || profile.poll(&app));
    Ok(profile.finish(&app))
}

fn check_node(name: &str, snapshot: &Snapshot) -> Result<(), Problem> {
    if snapshot.nodes().any(|row| row.is_named(name)) {
        return Ok(());
    }
    let problem = Problem::new(format!("{} has not called a node `{:.64}`", printable(&snapshot.app), printable(name)));
    let nodes = snapshot.nodes().map(|row| row.node().to_owned());
    Err(problem.fix("`pmuscope show` lists its nodes").suggest(name, nodes))
}
