//! `pmuscope stat`: counting from outside. Its flags are some of perf stat's.

mod file;
mod output;
mod wait;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use pmuscope_events::{Bundle, DEFAULT_BUNDLE, Host, MAX_CPUS, Plan, Problem, ranges, split_list};
use pmuscope_stat::{Breakdown, Interface, Modes, StatRun, Target};

use self::output::StatOutput;
use self::wait::{Ended, Waiter};
use crate::options::{BadUsage, EventsDirFlag, milliseconds};
use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to count [default: inst-and-clock].
    #[arg(short, long, value_name = "NAME|FILE", conflicts_with = "events")]
    bundle: Option<String>,
    /// The same as `-b topdown`.
    #[arg(long, conflicts_with_all = ["events", "bundle"])]
    topdown: bool,
    /// Count these events instead, in perf's syntax. Repeatable.
    #[arg(short, long, alias = "event", value_name = "LIST")]
    events: Vec<String>,
    #[command(flatten)]
    events_dir: EventsDirFlag,
    /// Count user mode only [default: kernel mode too, where that is permitted].
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,
    /// Count kernel mode only.
    #[arg(long)]
    all_kernel: bool,
    /// Divide by the packets that this interface receives, XDP's drops and redirects included.
    #[arg(long, value_name = "IF")]
    per_packet: Option<String>,
    /// Take the packets from these counters: rx_packets, tx_packets or ethtool:NAME, joined by `+`.
    #[arg(long, value_name = "NAMES", requires = "per_packet")]
    packet_counter: Option<String>,

    /// These processes, with every thread.
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', group = "tasks", help_heading = TARGET)]
    pid: Vec<u32>,
    /// These threads.
    #[arg(short, long, value_name = "TID,...", value_delimiter = ',', group = "tasks", help_heading = TARGET)]
    tid: Vec<u32>,
    /// These CPUs, such as 2-5,8.
    #[arg(short = 'C', long, value_name = "LIST", value_parser = cpus, conflicts_with = "tasks", help_heading = TARGET)]
    cpu: Option<Box<[usize]>>,
    /// Every CPU.
    #[arg(short, long, conflicts_with = "tasks", help_heading = TARGET)]
    all_cpus: bool,

    /// Print what was counted in every interval of this length.
    #[arg(short = 'I', long, value_name = "MS", value_parser = milliseconds, help_heading = TIME)]
    interval_print: Option<Duration>,
    /// End after so many intervals.
    #[arg(long, value_name = "N", requires = "interval_print", value_parser = clap::value_parser!(u64).range(1..), help_heading = TIME)]
    interval_count: Option<u64>,
    /// End after this long.
    #[arg(long, value_name = "MS", value_parser = milliseconds, help_heading = TIME)]
    timeout: Option<Duration>,

    /// Give each CPU a row.
    #[arg(short = 'A', long, help_heading = output::HEADING)]
    no_aggr: bool,
    /// Give each thread of -p or -t a row.
    #[arg(long, requires = "tasks", help_heading = output::HEADING)]
    per_thread: bool,
    /// Give each socket a row.
    #[arg(long, conflicts_with = "tasks", help_heading = output::HEADING)]
    per_socket: bool,
    #[command(flatten)]
    output: output::OutputFlags,

    /// The command to count. With -p, -t, -C or -a, it only says for how long. Its exit status becomes ours.
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

const TARGET: &str = "Whose events (default: the command's, or else every CPU's)";
const TIME: &str = "For how long (default: until the command or the processes end, or Ctrl-C)";

pub(crate) fn run(host: Host, args: &Args) -> Result<ExitCode> {
    let host = args.events_dir.apply(host)?;
    let plan = Plan::resolve(&host, &args.bundle()?).map_err(BadUsage)?;
    let interface = args.per_packet.as_ref().map(|name| Interface::open(name, args.packet_counter.as_deref()));
    let target = args.target()?;
    let mut run = StatRun::open(host, plan, target.clone(), args.modes(), interface.transpose()?)?;
    run.doubt_silent_uncore();
    // A command is run whatever can be counted, as a script may depend on it.
    if args.command.is_empty()
        && let Some(problem) = run.why_nothing()
    {
        return Err(problem.into());
    }
    let mut waiter = Waiter::new(target)?;
    let mut output = StatOutput::open(&args.output, args.inputs(), args.interval_print.is_some())?;

    let mut earlier = run.start();
    let start = earlier.time;
    if let Some((program, rest)) = args.command.split_first() {
        match waiter.spawn(program, rest) {
            Ok(pid) => run.set_pid(pid),
            Err(error) => {
                if let Some(file) = output.file {
                    file.abandon();
                }
                return Err(error).context(format!("cannot run {}", print::shown(program)));
            }
        }
    }
    let rows = Breakdown { each: args.has_row_each(), per_socket: args.per_socket };
    let mut number = 0;
    let ended = loop {
        number += 1;
        // Intervals keep to the grid. One that is overdue is made longer, and not made up for in a rush.
        let next =
            args.interval_print.map(|length| length * ((start.elapsed().as_nanos() / length.as_nanos()) as u32 + 1));
        let due = next.into_iter().chain(args.timeout).min();
        let ended = waiter.wait(&run, due.map(|due| start + due))?;
        let later = run.read();
        let mut snapshot = run.snapshot(&earlier, &later, rows);
        snapshot.epoch = number;
        if let (Some(stat), Some(_)) = (&mut snapshot.stat, args.interval_print) {
            stat.elapsed = Some((later.time - start).as_secs_f64());
        }
        output.print(&snapshot)?;
        if ended.is_some() || due == args.timeout || Some(number) == args.interval_count {
            break ended;
        }
        earlier = later;
    };
    if let Some(file) = output.file {
        file.finish()?;
    }
    match ended {
        Some(Ended::Interrupted) => Ok(waiter.finish()?),
        Some(Ended::ByItself(status)) => Ok(status),
        None => Ok(ExitCode::SUCCESS),
    }
}

impl Args {
    fn bundle(&self) -> Result<Bundle, BadUsage> {
        let events: Vec<&str> = self.events.iter().flat_map(|list| split_list(list)).collect();
        match &self.bundle {
            Some(name) => Bundle::load(name),
            None if self.topdown => Bundle::load("topdown"),
            None if events.is_empty() => Bundle::built_in(DEFAULT_BUNDLE),
            None => Ok(Bundle::of_events(&events)),
        }
        .map_err(BadUsage)
    }

    /// The files that this run may read: the bundle, and the command's arguments.
    fn inputs(&self) -> Vec<PathBuf> {
        let mut inputs = Vec::from_iter(self.command.iter().skip(1).map(PathBuf::from));
        inputs.extend(self.bundle.as_ref().map(PathBuf::from));
        inputs
    }

    fn target(&self) -> Result<Target, Problem> {
        let are_processes = !self.pid.is_empty();
        let ids = if are_processes { &self.pid } else { &self.tid };
        Ok(match (&self.cpu, self.command.first()) {
            _ if !ids.is_empty() => Target::tasks(ids, are_processes, self.has_row_each())?,
            (Some(cpus), _) => Target::Cpus(cpus.to_vec()),
            (None, Some(program)) if !self.all_cpus => Target::Command(program.to_string_lossy().into_owned()),
            (None, _) => Target::System,
        })
    }

    fn has_row_each(&self) -> bool {
        self.no_aggr || self.per_thread
    }

    fn modes(&self) -> Modes {
        match (self.all_user, self.all_kernel, &self.per_packet) {
            (true, ..) => Modes::User,
            (_, true, _) => Modes::Kernel,
            // XDP runs in the kernel, so user mode alone would be a small number that looks like an answer.
            (.., Some(_)) => Modes::Both,
            (.., None) => Modes::Permitted,
        }
    }
}

fn cpus(text: &str) -> Result<Box<[usize]>, String> {
    let ranges = ranges(text).filter(|ranges| !ranges.is_empty() && ranges.iter().all(|range| *range.end() < MAX_CPUS));
    let ranges = ranges.ok_or_else(|| format!("it must list CPUs below {MAX_CPUS}, such as 0-3,8"))?;
    Ok((0..MAX_CPUS).filter(|cpu| ranges.iter().any(|range| range.contains(cpu))).collect())
}
