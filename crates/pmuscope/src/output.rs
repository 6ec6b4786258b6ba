//! `--output`: the file that gets the last snapshot.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pmuscope_events::Problem;
use pmuscope_output::{Destination, EARLIER_SUFFIX, Earlier, OutputKind, Reserved};

use crate::{imports, plain_frame};

#[derive(Debug)]
pub(crate) struct Output {
    destination: Destination,
    earlier: Option<Earlier>,
    reserved: Option<Reserved>,
    /// Whether the writer is a watcher, for which the application's parent does not wait.
    is_urgent: bool,
}

impl Output {
    /// Finds out now, rather than after the run, whether the file can be written. An earlier run's snapshot is set
    /// aside, so that it cannot pass for this run's if the application is killed.
    pub(crate) fn check(path: &Path, is_from_c: bool) -> Result<Self, Problem> {
        let mut output = Self::set_aside(path)?;
        let reserved =
            output.destination.reserve(|| imports::may_give_up_root(is_from_c)).inspect_err(|_| output.abandon());
        output.reserved = reserved.map_err(|error| problem(path, &error))?;
        Ok(output)
    }

    /// Sets an earlier run's snapshot aside, or finds the one that has been.
    fn set_aside(path: &Path) -> Result<Self, Problem> {
        // The application may change its directory in the meantime.
        let absolute = std::path::absolute(path).map_err(|error| problem(path, &error))?;
        let mut destination = Destination::new(absolute, OutputKind::Snapshot);
        destination.decoder = plain_frame::decode;
        let earlier = destination.set_aside().map_err(|error| problem(path, &error))?;
        Ok(Self { destination, earlier, reserved: None, is_urgent: false })
    }

    /// The absolute path, unless it leads to a stream, which a watcher must not hold open.
    pub(crate) fn path_for_watcher(&self) -> Option<PathBuf> {
        if self.destination.is_file() { Some(self.destination.path.clone()) } else { None }
    }

    /// Puts the earlier run's snapshot back, as this session could not be opened.
    pub(crate) fn abandon(&self) {
        if let Some(reserved) = &self.reserved {
            reserved.abandon(&self.destination);
        }
        if let Some(earlier) = &self.earlier {
            earlier.restore();
        }
    }

    pub(crate) fn write(&self, json: &str) -> Result<(), Problem> {
        if let Err(error) = self.replace(json) {
            if let Some(reserved) = &self.reserved {
                reserved.abandon(&self.destination);
            }
            let mut problem = problem(&self.destination.path, &error);
            if self.earlier.as_ref().is_some_and(Earlier::is_renamed) {
                problem.reason += &format!("; the earlier run's is kept, with {EARLIER_SUFFIX} after its name");
            }
            return Err(problem);
        }
        if let Some(earlier) = &self.earlier {
            earlier.discard();
        }
        Ok(())
    }

    fn replace(&self, json: &str) -> io::Result<()> {
        let mut bytes = format!("{json}\n").into_bytes();
        if self.destination.is_compressed() {
            bytes = plain_frame::encode(&bytes);
        }
        let Some(reserved) = self.reserved.as_ref().filter(|reserved| reserved.exists()) else {
            return self.write_whole(&bytes);
        };
        if reserved.has_root_changed() {
            return reserved.write(&bytes);
        }
        match self.write_whole(&bytes) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => reserved.write(&bytes),
            written => written,
        }
    }

    fn write_whole(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.destination.create_whole()?;
        file.write_all(bytes)?;
        if self.is_urgent { file.finish_before_syncing() } else { file.finish() }
    }
}

/// Writes the output of an application that has died, as its session would have.
pub fn write_output(path: &Path, json: &str) -> Result<(), Problem> {
    Output { is_urgent: true, ..Output::set_aside(path)? }.write(json)
}

fn problem(path: &Path, error: &io::Error) -> Problem {
    Problem::of_io(error).context(format!("cannot write --output {}", path.display()))
}
