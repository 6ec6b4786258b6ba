//! A snapshot's profiles as tables, JSON or CSV.

use std::io;

use pmuscope_analysis::with_queues_grouped;
use pmuscope_events::printable;
use pmuscope_snapshot::{ABSENT, FunctionPart, Profile, Profiling, Snapshot, aligned, decimal, percent};

use super::stacks::{Profiled, profiles};
use crate::csv::{number, text};
use crate::print::{self, Format, titled};

/// A table has at most so many functions, and under each so many inlined functions and so many lines.
pub(crate) const MAX_FUNCTIONS: usize = 12;
const MAX_PARTS: usize = 3;
/// Anything with less than this share is left out of a table.
const LEAST_SHARE: f64 = 0.01;
const MAX_NAME_WIDTH: usize = 100;

/// A node has a share of its thread only if the snapshot `has_every_node`.
pub(super) fn print(snapshot: &Snapshot, format: &Format, has_every_node: bool) -> io::Result<()> {
    if format.json {
        return print::line(&snapshot.to_json());
    }
    // The other notes are on counted events, of which a profile needs none.
    let notes = Vec::from_iter(snapshot.notes.iter().filter(|note| note.absent.is_empty()).map(ToString::to_string));
    if format.csv {
        print::csv(titled("thread,node,idle,function,object,samples,share,per_packet", records(snapshot)))?;
        return print::remarks(notes);
    }
    let Some(profiling) = &snapshot.profiling else { return Ok(()) };
    let mut paragraphs = vec![sampling_title(snapshot, profiling, "thread")];
    let rows = with_queues_grouped(snapshot, &snapshot.rows);
    for mut of_thread in
        profiles(&rows).chunk_by(|a, b| a.row.subject.thread() == b.row.subject.thread()).map(Vec::from_iter)
    {
        of_thread.sort_by(|a, b| a.is_idle.cmp(&b.is_idle).then(b.count().total_cmp(&a.count())));
        let total = has_every_node.then(|| of_thread.iter().map(|own| own.count()).sum());
        paragraphs.extend(of_thread.iter().map(|own| paragraph(own, total, &profiling.unit)));
    }
    if !notes.is_empty() {
        paragraphs.push(notes.join("\n"));
    }
    print::line(&paragraphs.join("\n\n"))
}

fn records(snapshot: &Snapshot) -> Vec<Vec<String>> {
    let mut records = Vec::new();
    for Profiled { row, is_idle, profile } in profiles(&snapshot.rows) {
        let place = [text(row.subject.thread_name().unwrap_or_default()), text(row.node()), is_idle.to_string()];
        for function in &profile.functions {
            let numbers = [function.samples.to_string(), function.share.to_string(), number(function.per_packet)];
            records.push([&place[..], &[text(&function.name), text(&function.object)], &numbers].concat());
        }
    }
    records
}

/// How the samples were taken. Each came from one `source`, which is a thread or a CPU.
pub(crate) fn sampling_title(snapshot: &Snapshot, profiling: &Profiling, source: &str) -> String {
    let Profiling { event, samples, frequency, lost, throttled, .. } = profiling;
    let mut title =
        format!("{}: {samples} samples of {event} in {:.2} s, at {frequency} Hz", snapshot.app, snapshot.seconds);
    title += &format!(", {lost} lost and {throttled} throttled.");
    if let (Some(nanoseconds), Some(overhead)) = (profiling.sample_ns, profiling.overhead_percent) {
        title += &format!(" A sample cost ~{:.1} us, or ~{overhead:.2}% of a {source}'s time.", nanoseconds / 1e3);
    }
    printable(&title)
}

/// One profile under its heading. `total` is the count of all its thread's profiles.
fn paragraph(own: &Profiled<'_>, total: Option<f64>, unit: &str) -> String {
    let mut heading = own.label();
    if let (Some(_), Some(thread)) = (own.row.subject.node(), own.row.subject.thread_name()) {
        let share = total.map(|total| format!("{} of ", percent(own.count() / total)));
        heading += &format!(": {}{thread}", share.unwrap_or_default());
    } else if let Some(thread) = own.row.subject.thread() {
        heading += &format!(": tid {}", thread.tid);
    }
    if !own.is_idle && own.row.counts.packets > 0 {
        heading += &format!(", {} {unit}/pkt", decimal(own.count() / own.row.counts.packets as f64));
    }
    format!(
        "{}, {} samples\n{}",
        printable(&heading),
        own.profile.samples,
        function_table(own.profile, unit, MAX_FUNCTIONS)
    )
}

/// The table of a profile's leading functions. A share's error is at 95% confidence.
pub(crate) fn function_table(profile: &Profile, unit: &str, most: usize) -> String {
    let has_packets = profile.functions.iter().any(|function| function.per_packet.is_some());
    let mut lines = vec![vec!["share".to_owned(), "error".to_owned(), printable(&format!("{unit}/pkt"))]];
    let mut names = vec!["function".to_owned()];
    let shown =
        Vec::from_iter(profile.functions.iter().take(most).take_while(|function| function.share >= LEAST_SHARE));
    for function in &shown {
        let error = 196.0 * (function.share * (1.0 - function.share) / profile.samples as f64).sqrt();
        let error = if profile.too_few || function.samples == 0 { ABSENT.to_owned() } else { format!("±{error:.1}") };
        lines.push(vec![percent(function.share), error, function.per_packet.map(decimal).unwrap_or_default()]);
        let object = if function.name.starts_with(&*function.object) {
            String::new()
        } else {
            format!("  ({})", function.object)
        };
        names.push(format!("{:.MAX_NAME_WIDTH$}{object}", function.name));
        for (parts, kind) in [(&function.inlined, "inlined "), (&function.lines, "at ")] {
            for FunctionPart { name, share, .. } in
                parts.iter().take(MAX_PARTS).filter(|part| part.share >= LEAST_SHARE)
            {
                let per_packet = function.per_packet.map(|all| decimal(all * share / function.share));
                lines.push(vec![percent(*share), String::new(), per_packet.unwrap_or_default()]);
                names.push(format!("  {kind}{name:.MAX_NAME_WIDTH$}"));
            }
        }
    }
    if let rest @ [_, ..] = &profile.functions[shown.len()..] {
        lines.push(vec![percent(rest.iter().map(|function| function.share).sum()), String::new(), String::new()]);
        names.push(format!("{} more", rest.len()));
    }
    for line in &mut lines {
        line.truncate(if has_packets { 3 } else { 2 });
    }
    let table = aligned(&lines, 0);
    let width = table.lines().map(|line| line.chars().count()).max().unwrap_or(0);
    let rows = table.lines().zip(names).map(|(line, name)| format!("{line:width$}  {}", printable(&name)));
    let too_few = if profile.too_few { Some("too few samples for these shares to mean much".to_owned()) } else { None };
    Vec::from_iter(rows.chain(too_few)).join("\n")
}
