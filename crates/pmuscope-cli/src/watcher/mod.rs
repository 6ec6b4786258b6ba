//! `await-exit`: the watcher, which a plug-in's session starts and no user does. The library's `watcher.rs` says how.
//!
//! It sleeps until the session is closed, and then has nothing to do. If the application dies first, the watcher
//! records the exit status in the segment's file, and writes `--output`.

mod status;

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pmuscope::plugin::{OUTPUT_VARIABLE, SEGMENT_VARIABLE, write_output};
use pmuscope_analysis::App;
use pmuscope_counter::let_go_of_application;
use pmuscope_segment::{Exit, Lifeline, directory, file};

use self::status::WatchedProcess;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The application.
    pid: i32,
}

pub(crate) fn run(Args { pid }: &Args) -> Result<()> {
    let segment = PathBuf::from(std::env::var_os(SEGMENT_VARIABLE).context("only a session runs this command")?);
    let prepared = prepare(*pid, &segment);
    let answer = match &prepared {
        Ok(_) => "\n".to_owned(),
        Err(error) => format!("{error}\n"),
    };
    io::stdout().write_all(answer.as_bytes())?;
    let (watched, _first_file) = prepared?;

    let lifeline = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if !Lifeline::wait(&lifeline)? {
        return Ok(());
    }
    // The application may have made its file again in the meantime. The lock then has to be on the new one.
    let file = open_and_lock(&segment)?;
    // Whatever is mapped now is safe from a kernel that frees shared memory with its creator.
    let app = App::open(&segment);
    let exit = watched.status(|| file::is_alive(&file).unwrap_or(false)).map(Exit);
    if file::is_closed(&file) {
        return Ok(());
    }
    if let Some(exit) = exit {
        // A full tmpfs need not cost the output too.
        let _ = exit.record_in(&file);
    }
    if let Some(output) = std::env::var_os(OUTPUT_VARIABLE) {
        write_output(Path::new(&output), &app?.last_snapshot(exit)?.to_json())?;
    }
    Ok(())
}

/// The segment is not mapped yet, as a session that closes copies its totals to the file for each such reader.
fn prepare(pid: i32, segment: &Path) -> io::Result<(WatchedProcess, File)> {
    let_go_of_application()?;
    Ok((WatchedProcess::open(pid)?, open_and_lock(segment)?))
}

fn open_and_lock(segment: &Path) -> io::Result<File> {
    let file = directory::reopen_for_writing(&directory::open(segment)?)?;
    file::lock_as_watcher(&file);
    Ok(file)
}
