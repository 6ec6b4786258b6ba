//! `pmuscope list apps`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexMap;
use pmuscope_analysis::App;
use pmuscope_events::{Problem, printable};
use pmuscope_segment::{CrashedRun, Foreign, remove_memory_without_file, segment_dir};
use pmuscope_snapshot::{ABSENT, aligned, json};
use serde_json::{Value, json as value};
use wildmatch::WildMatch;

use crate::csv;
use crate::print::{self, Format};

pub(super) fn clean(glob: Option<&str>, force: bool) -> Result<()> {
    let (dir, pattern) = (segment_dir(), glob.map(WildMatch::new));
    let names: BTreeMap<PathBuf, String> =
        App::all(&dir)?.flatten().map(|app| (app.path, app.description.app)).collect();
    for run in CrashedRun::all(&dir) {
        let is_wanted = |pattern: &WildMatch| names.get(&run.path).is_some_and(|name| pattern.matches(name));
        if !pattern.as_ref().is_none_or(is_wanted) {
            continue;
        }
        let path = print::shown(&run.path);
        if let Some(problem) = reason_to_keep(&run, names.contains_key(&run.path))
            && !force
        {
            writeln!(io::stderr(), "{}", problem.context(format!("kept {path}")))?;
        } else if run.remove() {
            writeln!(io::stderr(), "removed {path}")?;
        }
    }
    remove_memory_without_file(if glob.is_none() && force { 0 } else { usize::MAX });
    Ok(())
}

fn reason_to_keep(run: &CrashedRun, is_readable: bool) -> Option<Problem> {
    let (reason, step) = match run.foreign {
        Some(Foreign::Namespace) => ("its totals are in another IPC namespace", "run this in that namespace"),
        Some(Foreign::Release) => ("another release wrote it", "read it and clean it with that release"),
        // The trace of a run that is damaged cannot be recovered.
        None if run.has_trace() && is_readable => {
            ("nobody has recovered its trace", "run `pmuscope trace recover` first")
        }
        None => return None,
    };
    Some(Problem::new(reason).fix(format!("{step}, or add --force")))
}

pub(super) fn run(glob: Option<&str>, format: &Format) -> Result<()> {
    let dir = segment_dir();
    let pattern = WildMatch::new(glob.unwrap_or("*"));
    let (mut objects, mut lines, mut has_others) = (Vec::new(), Vec::new(), false);
    for app in App::all(&dir)? {
        has_others = true;
        match app {
            Ok(app) if !pattern.matches(&app.description.app) => {}
            Ok(app) if format.json => objects.push(object(&app)),
            Ok(app) if format.csv => lines.push(cells(&app, csv::text, "")),
            Ok(app) => lines.push(cells(&app, printable, ABSENT)),
            Err(unreadable) => writeln!(io::stderr(), "warning: {}", Problem::from(unreadable))?,
        }
    }

    let titles = "app,state,session,counting,labels,pid,own pid,uid,threads";
    if format.json {
        print::line(&json(&BTreeMap::from([("apps", objects)])))?;
    } else if format.csv {
        print::csv(print::titled(titles, lines))?;
    } else if lines.is_empty() {
        let what = if has_others { "none to list" } else { "no applications" };
        let dir_is = if dir.exists() { "" } else { ", which does not exist" };
        writeln!(io::stderr(), "{what} in {}{dir_is}", print::shown(&dir))?;
    } else {
        print::line(&aligned(&print::titled(titles, lines), 5))?;
    }
    Ok(())
}

/// An application in JSON, with its keys in this order. `pid` is in its own namespace, and `pid_here` in the caller's.
fn object(app: &App) -> IndexMap<&'static str, Value> {
    let session = &app.description;
    IndexMap::from([
        ("app", value!(session.app)),
        ("pid", value!(session.pid)),
        ("pid_here", value!(app.pid_here())),
        ("session", value!(session.session)),
        ("state", value!(app.state())),
        ("uid", value!(app.uid)),
        ("counting", value!(session.counting)),
        ("bundle", value!(session.bundle)),
        ("epoch", value!(session.epoch)),
        ("threads", value!(app.threads)),
        ("missing_threads", value!(app.missing_threads)),
        ("labels", value!(BTreeMap::from_iter(&session.labels))),
        ("path", value!(app.path.to_string_lossy())),
    ])
}

fn cells(app: &App, text: fn(&str) -> String, absent: &str) -> Vec<String> {
    let session = &app.description;
    let counting = if session.counting { session.bundle.as_deref().unwrap_or("events") } else { "off" };
    let labels = BTreeMap::from_iter(&session.labels);
    let labels: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let mut cells =
        [&session.app, app.state().name(), &session.session, counting, &labels.join(",")].map(text).to_vec();
    cells.push(app.pid_here().map_or_else(|| absent.to_owned(), |pid| pid.to_string()));
    let threads = match app.missing_threads {
        0 => app.threads.to_string(),
        missing => format!("{} and {missing} missing", app.threads),
    };
    cells.extend([session.pid.to_string(), app.uid.to_string(), threads]);
    cells
}
