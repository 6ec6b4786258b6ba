//! `pmuscope diff`: which node has become slower, and why.

mod caveats;
mod change;
mod compare;
mod gate;
mod noise;
mod print;
mod table;

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pmuscope_events::{Problem, printable};

use self::gate::Limit;
use crate::options::BadUsage;
use crate::print::Format;
use crate::stored::{self, Run, Stored};

#[derive(clap::Args)]
#[command(override_usage = "pmuscope diff [OPTIONS] <A> <B>\n       pmuscope diff [OPTIONS] <A>... --vs <B>...")]
pub(crate) struct Args {
    /// Before and after. Each is a snapshot, a recording, or a file or directory of several runs.
    #[arg(required = true, value_name = "A B")]
    files: Vec<PathBuf>,
    /// The files of B, where all those before are of A.
    #[arg(long, num_args = 1.., value_name = "B")]
    vs: Vec<PathBuf>,
    /// The event that is the cost [default: cycles, else ns, else the first that both have].
    #[arg(long, value_name = "EVENT")]
    by: Option<String>,
    /// Exit with 1 if this metric rises by more, in a node or in all, unless that is well within the noise. A negative
    /// percentage limits a fall. Repeatable.
    #[arg(long, value_name = "METRIC=PERCENT")]
    fail_above: Vec<Limit>,
    #[command(flatten)]
    format: Format,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let (a, b) = match (&args.files[..], &args.vs[..]) {
        ([_, _], []) => args.files.split_at(1),
        (_, []) => {
            let problem = Problem::new(format!("it takes two sides, and was given {}", args.files.len()));
            return Err(BadUsage(problem.fix("give A and B, or several of each with --vs between them")).into());
        }
        sides => sides,
    };
    let mut notes = Vec::new();
    let sides = [side(a, &mut notes)?, side(b, &mut notes)?];
    let mut diff = compare::compare(&sides, args.by.as_deref(), notes)?;
    gate::apply(&args.fail_above, &mut diff).map_err(BadUsage)?;
    // A reader that has gone must not open the gate.
    let printed = print::print(&diff, &args.format);
    if diff.failures.is_empty() {
        return Ok(printed.map(|()| ExitCode::SUCCESS)?);
    }
    diff.failures.iter().for_each(|failure| _ = writeln!(io::stderr(), "failed: {}", printable(failure)));
    Ok(ExitCode::FAILURE)
}

/// The runs that have anything to compare, in order of time. There is at least one.
fn side(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<Run>, Problem> {
    let mut runs: Vec<Run> = Vec::new();
    for file in stored::files(paths)? {
        let (mut stored, name) = (Stored::read(&file)?, file.display());
        if !stored.pcie.is_empty() {
            return Err(
                Problem::new(format!("{name} is a PCIe result, and not a snapshot")).fix("`pmuscope report` draws it")
            );
        }
        stored.runs.retain(|run| !run.whole.is_empty());
        if stored.runs.is_empty() {
            return Err(
                Problem::new(format!("{name} has no packets to compare")).fix("take it under load, with counting on")
            );
        }
        notes.extend(stored.notes.iter().map(|note| format!("{name}: {note}")));
        runs.extend(stored.runs);
    }
    runs.sort_by(|a, b| a.snapshot.time.unwrap_or(0.0).total_cmp(&b.snapshot.time.unwrap_or(0.0)));

    // Snapshots and epochs of one process do not show what differs from one process to the next.
    let mut kept: Vec<Run> = Vec::new();
    let mut positions: HashMap<String, usize> = HashMap::new();
    for run in runs {
        match positions.get(&run.snapshot.session).filter(|at| kept[**at].is_of_process(&run)) {
            Some(&at) => {
                let note = "of several snapshots or epochs of one process, only the one with the most packets is used";
                notes.extend((!notes.iter().any(|known| known == note)).then(|| note.to_owned()));
                if run.whole.count() > kept[at].whole.count() {
                    kept[at] = run;
                }
            }
            None => {
                positions.insert(run.snapshot.session.clone(), kept.len());
                kept.push(run);
            }
        }
    }
    Ok(kept)
}
