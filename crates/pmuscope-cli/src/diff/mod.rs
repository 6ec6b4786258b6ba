//! `pmuscope diff`: which node has become slower, and why.

mod caveats;
mod compare;
mod gate;
mod noise;
mod print;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use pmuscope_events::{Problem, printable};

use self::gate::Limit;
use crate::options::BadUsage;
use crate::print::Format;
use crate::stored::{Run, Stored};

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
    /// Exit with 1 if this metric rises by more, in a node or in all, unless that is within the noise. A negative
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

/// The runs that have anything to compare. There is at least one.
fn side(paths: &[PathBuf], notes: &mut Vec<String>) -> Result<Vec<Run>, Problem> {
    let mut runs = Vec::new();
    for path in paths {
        let mut files = vec![path.clone()];
        if let Ok(entries) = fs::read_dir(path) {
            let is_json = |file: &PathBuf| file.extension().is_some_and(|kind| kind == "json" || kind == "jsonl");
            files = entries.flatten().map(|entry| entry.path()).filter(is_json).collect();
            files.sort();
        }
        if files.is_empty() {
            return Err(Problem::new(format!("{} has no .json or .jsonl file", path.display())));
        }
        for file in files {
            let (mut stored, name) = (Stored::read(&file)?, file.display());
            if !stored.pcie.is_empty() {
                return Err(Problem::new(format!("{name} is a PCIe result, and not a snapshot"))
                    .fix("`pmuscope report` draws it"));
            }
            stored.runs.retain(|run| !run.whole.is_empty());
            let last = stored.runs.last().map(|run| run.whole.events()).ok_or_else(|| {
                Problem::new(format!("{name} has no packets to compare")).fix("take it under load, with counting on")
            })?;
            let all = stored.runs.len();
            stored.runs.retain(|run| run.whole.events() == last);
            notes.extend(
                (stored.runs.len() < all).then(|| format!("{name}: runs with other events than its last are left out")),
            );
            notes.extend(stored.notes.iter().map(|note| format!("{name}: {note}")));
            runs.extend(stored.runs);
        }
    }
    Ok(runs)
}
