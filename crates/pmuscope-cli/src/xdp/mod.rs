//! `pmuscope xdp`: nodes for the kernel's receive path.

mod print;
mod totals;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;
use pmuscope_events::Host;
use pmuscope_output::OutputKind;
use pmuscope_profile::ProfileOptions;
use pmuscope_xdp::{PathMonitor, PathOptions};

use self::print::Printer;
pub(crate) use self::totals::{PathTotals, XdpFlags};
use crate::interrupt;
use crate::options::{EventsDirFlag, milliseconds, seconds};
use crate::output::{self, Growing};
use crate::print::Format;

const DEFAULT_LENGTH: Duration = Duration::from_secs(5);
const COST_OF_VERDICTS: &str = "note: --verdicts attaches a probe to each XDP program. That adds over 200 instructions to \
    every packet, and keeps the program's main function from being replaced by an extension meanwhile.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The interfaces [default: all that have an XDP or tc program].
    #[arg(value_name = "IFACE")]
    interfaces: Vec<String>,
    /// How long to sample. Ctrl-C ends it early, with what has been measured [default: 5, or with -I until Ctrl-C].
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Print each interval of this length by itself.
    #[arg(short = 'I', long, value_name = "MS", value_parser = milliseconds)]
    interval: Option<Duration>,
    /// The event to sample on [default: cycles where they count, and else cpu-clock].
    #[arg(short, long)]
    event: Option<String>,
    /// The samples a second, on each CPU.
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = ProfileOptions::default().frequency)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=100_000))]
    frequency: u64,
    /// Count each XDP program's verdicts exactly. This attaches a probe, which every packet pays for.
    #[arg(long)]
    verdicts: bool,
    /// Print this node's functions, in place of the programs'. Repeatable.
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// The counters that are an interface's packets, as for `stat` [default: those of its driver].
    #[arg(long, value_name = "NAME[+NAME]")]
    packet_counter: Option<String>,
    #[command(flatten)]
    events_dir: EventsDirFlag,
    /// Write the snapshots here too, for `diff` and `report`.
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let host = args.events_dir.apply(Host::live())?;
    let destination = args.output.as_ref().map(|path| output::destination(path, OutputKind::ReceivePath, Vec::new()));
    let (destination, is_interrupted) = (destination.transpose()?, interrupt::flag()?);
    if args.verdicts {
        writeln!(io::stderr(), "{COST_OF_VERDICTS}")?;
    }
    let options = PathOptions {
        interfaces: args.interfaces.clone(),
        packet_counter: args.packet_counter.clone(),
        sampling: ProfileOptions { event: args.event.clone(), frequency: args.frequency, ..ProfileOptions::default() },
        counts_verdicts: args.verdicts,
    };
    let mut monitor = PathMonitor::start(host, options)?;
    let length = args.seconds.unwrap_or(if args.interval.is_some() { Duration::MAX } else { DEFAULT_LENGTH });
    let (mut printer, mut file, mut due) = (Printer::new(&args.format, &args.node), None, Duration::ZERO);
    let mut is_last = false;
    while !is_last {
        // An interval that is overdue is joined to the next, and not made up for in a rush.
        while due <= monitor.elapsed() && due < length {
            due = due.saturating_add(args.interval.unwrap_or(length)).min(length);
        }
        while !is_interrupted.load(Relaxed)
            && let Some(left) = due.checked_sub(monitor.elapsed())
        {
            std::thread::sleep(left.min(monitor.poll_interval()));
            monitor.poll();
        }
        is_last = due == length || is_interrupted.load(Relaxed);
        let mut snapshot = monitor.take_interval();
        if let (Some(path), Some(_)) = (&mut snapshot.xdp, args.interval) {
            path.elapsed = Some(monitor.elapsed().as_secs_f64());
        }
        // Neither output loses the snapshot if the other fails. An earlier file stays until there is one to replace it.
        let printed = printer.print(&snapshot);
        if let Some(destination) = &destination {
            let file = match &mut file {
                Some(file) => file,
                None => file.insert(Growing::create(destination)?),
            };
            file.add((snapshot.to_json() + "\n").as_bytes())?;
        }
        printed?;
    }
    if let Some(file) = file { file.finish() } else { Ok(()) }
}
