//! An argument that names a running application or a stored file.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use pmuscope_analysis::App;
use pmuscope_events::Problem;
use pmuscope_snapshot::Snapshot;
use pmuscope_stored::{Run, StoredFile, is_stored_name};

use crate::find::find;

#[derive(clap::Args)]
pub(crate) struct AppOrFileName {
    /// An application's name, pid or session, or a snapshot or a recording.
    #[arg(value_name = "APP|FILE")]
    source: String,
}

pub(crate) enum AppOrFile {
    Live(Box<App>),
    Stored(Box<Run>),
}

impl AppOrFileName {
    pub(crate) fn open(&self) -> Result<AppOrFile, Problem> {
        let path = Path::new(&self.source);
        match find(&self.source) {
            Ok(app) => Ok(AppOrFile::Live(Box::new(app))),
            Err(_) if self.source.contains('/') || is_stored_name(path) || is_data(path) => {
                Ok(AppOrFile::Stored(Box::new(read(path)?)))
            }
            Err(problem) => Err(problem),
        }
    }
}

/// An application's own program or directory may well lie in the working directory, under the same name.
fn is_data(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.permissions().mode() & 0o111 == 0)
}

/// A file's last run that has packets, or else its last.
fn read(path: &Path) -> Result<Run, Problem> {
    let StoredFile { mut runs, notes, .. } = StoredFile::read(path, 1)?;
    runs.retain(|run| !run.whole.is_stat());
    let several = runs.len() > 1;
    let Some(mut run) = runs.into_iter().max_by_key(|run| has_packets(&run.snapshot)) else {
        let problem = Problem::new(format!("{} has no session's snapshot", path.display()));
        return Err(problem.fix("give what --output, `show --json` or `record` has written"));
    };
    run.snapshot.notes.extend(notes.into_iter().map(|note| Problem::new(note).into()));
    if several {
        let reason =
            format!("the file has several runs, and this is epoch {} of pid {}", run.snapshot.epoch, run.snapshot.pid);
        run.snapshot.notes.push(Problem::new(reason).into());
    }
    Ok(run)
}

pub(crate) fn has_packets(snapshot: &Snapshot) -> bool {
    snapshot.nodes().any(|row| row.counts.packets > 0)
}
