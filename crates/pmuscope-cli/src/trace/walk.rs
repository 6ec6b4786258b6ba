//! Going through every record of the traces in a directory, with a progress bar.

use std::io;
use std::path::Path;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use pmuscope_analysis::{StreamItem, TraceReader};
use pmuscope_trace::{Class, MAX_TRACE_FILES, RecordCounts};

use crate::print;

/// How many bytes are read between two looks at the bar.
const STEP: u64 = 1 << 20;

pub(super) trait Visitor {
    /// The entries that follow are one thread's, in order.
    fn stream(&mut self, thread: &str, tid: u32) -> io::Result<()>;
    fn entry(&mut self, classes: &[Class], entry: StreamItem<'_>) -> io::Result<()>;
}

/// Returns a note for each trace that lacks more than its streams say, and for each stream that ends too soon.
pub(super) fn walk(traces: &[TraceReader], visitor: &mut impl Visitor) -> Result<Vec<String>> {
    let bytes = traces.iter().flat_map(|trace| &trace.streams).fold(0, |sum, (_, length)| length.saturating_add(sum));
    let bar = ProgressBar::new(bytes)
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?);
    let (mut notes, mut done) = (Vec::new(), 0);
    for trace in traces {
        notes.extend(absences(trace));
        for (path, length) in &trace.streams {
            let (mut stream, mut first) = match (trace.stream(path), trace.stream(path)) {
                (Ok(stream), Ok(first)) => (stream, first),
                _ if !path.exists() => {
                    notes.push(format!("{} was dropped before it could be read", print::shown(path)));
                    continue;
                }
                (Err(problem), _) | (_, Err(problem)) => return Err(problem.into()),
            };
            let (mut last_time, mut shown) = (None, 0);
            // The first packet has the thread's name.
            let _ = first.next_entry();
            // Two traces may be of different runs, or have the same records.
            let name = match trace.dir.file_name() {
                Some(dir) if traces.len() > 1 => format!("{}/{}", dir.display(), first.thread),
                _ => first.thread.clone(),
            };
            visitor.stream(&name, first.tid)?;
            let mut failure = loop {
                match stream.next_entry() {
                    Ok(Some(entry)) => {
                        if let StreamItem::Record(record) = entry {
                            last_time = Some(record.time);
                        }
                        visitor.entry(&trace.classes, entry)?;
                    }
                    end => break end.err(),
                }
                if stream.position >= shown + STEP {
                    shown = stream.position;
                    bar.set_position(shown.saturating_add(done));
                }
            };
            if failure.is_none() && stream.position < *length {
                failure = Some(io::ErrorKind::UnexpectedEof.into());
            }
            notes.extend(failure.map(|error| cut(path, &error, stream.position, last_time)));
            done = length.saturating_add(done);
        }
    }
    bar.finish_and_clear();
    Ok(notes)
}

fn absences(trace: &TraceReader) -> Vec<String> {
    let (dir, RecordCounts { lost, dropped, dropped_files, .. }) = (print::shown(&trace.dir), trace.absent);
    let mut notes = Vec::new();
    if dropped_files > 0 {
        notes.push(format!(
            "{dir}: its session's oldest {dropped_files} files were dropped, with {dropped} records, as a session \
             keeps at most {MAX_TRACE_FILES} files and --trace-limit bytes"
        ));
    }
    if lost > 0 {
        notes.push(format!("{dir} has lost {lost} records while its disk could not be written, or in dropped files"));
    }
    notes
}

fn cut(path: &Path, error: &io::Error, position: u64, last_time: Option<u64>) -> String {
    let why = if error.kind() == io::ErrorKind::UnexpectedEof { "it is truncated".into() } else { error.to_string() };
    let last = last_time
        .map_or_else(|| "before its first record".into(), |time| format!("with the record at {}", seconds(time)));
    pmuscope_events::printable(&format!("{} ends at byte {position}, {last}: {why}", path.display()))
}

/// A time as `babeltrace2 --clock-seconds` prints it.
pub(super) fn seconds(time: u64) -> String {
    format!("{}.{:09}", time / 1_000_000_000, time % 1_000_000_000)
}
