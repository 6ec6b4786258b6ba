//! The flags of `perf stat` that `stat` does not have, each with the nearest thing that works.

use std::ffi::OsString;

use clap::error::{ContextKind, ErrorKind};
use pmuscope_events::Problem;

const NEAREST: [(&str, &str); 14] = [
    ("-n --null", "use -e duration_time"),
    ("--pre --post", "run that command in a loop of your own, and add each run with --append"),
    ("-T --transaction --smi-cost", "name its events with -e; `pmuscope list events` has them"),
    ("--control -1", "use -D with a time, or `pmuscope start` and `stop` on a session"),
    ("--per-cache --per-cluster", "use --per-core, --per-die, --per-socket or --per-node"),
    ("-i --no-inherit", "children are always counted; with -p or -t, --per-thread gives them a row of their own"),
    ("--td-level", "use -b topdown-level1 for one level, or --topdown for two"),
    ("--metric-only --metric-no-group --metric-no-merge", "use --csv, which has a column for each metric"),
    ("-v --verbose", "`pmuscope explain EVENT` shows how an event is encoded"),
    ("--log-fd", "redirect standard output, or use -o FILE"),
    ("--for-each-cgroup", "repeat the events, and name each one's cgroup with -G"),
    ("--bpf-prog --bpf-counters", "`pmuscope xdp` gives the cost of each XDP and tc program"),
    ("--iostat", "use -b iio-bandwidth-pci, or `pmuscope pcie`"),
    ("--no-merge --no-scale --summary -S --sync --table", "leave it out, and take --json for the details"),
];

/// What to say in place of clap's error, if that is about such a flag.
pub(crate) fn refusal(error: &clap::Error, command_line: &[OsString]) -> Option<Problem> {
    if error.kind() != ErrorKind::UnknownArgument || !command_line.iter().any(|word| word == "stat") {
        return None;
    }
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let (_, fix) = NEAREST.iter().find(|(flags, _)| flags.split(' ').any(|known| known == flag))?;
    Some(Problem::new(format!("`stat` does not have perf's {flag}")).fix(*fix))
}
