//! Talking to an application's control thread, through its telemetry socket.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use pmuscope_analysis::App;
use pmuscope_events::Problem;
use pmuscope_snapshot::State;
use serde_json::Value;

use crate::options::BadUsage;
use crate::socket::Socket;

/// The value of the reply to a request. One that has `error` is the user's mistake.
pub(crate) fn ask(app: &App, request: &str) -> Result<Value> {
    let socket = connect(app).map_err(|problem| problem.context(format!("cannot steer {}", app.description.app)))?;
    let reply = socket.exchange(request).map_err(|error| Problem::new(format!("{request:.64}: {error}")))?;
    Ok(unless_refused(reply).map_err(BadUsage)?)
}

/// A reply's value, or else the problem that it reports.
pub(crate) fn unless_refused(reply: Value) -> Result<Value, Problem> {
    let text = |key: &str| {
        let parts = (2..).map_while(|part| reply[format!("{key}_{part}")].as_str());
        Some(reply[key].as_str()?.to_owned() + &parts.collect::<String>())
    };
    match text("error") {
        Some(reason) => Err(Problem::new(reason).fix(text("fix").unwrap_or_default())),
        None => Ok(reply),
    }
}

/// Connects to this very session: in another container the same path may lead to another.
pub(crate) fn connect(app: &App) -> Result<Socket, Problem> {
    match app.state() {
        State::Running => {}
        State::Frozen => return Err(Problem::new("it is frozen").fix("resume it first")),
        ended => return Err(Problem::new(format!("it has {}", ended.name()))),
    }
    let Some(control) = &app.description.control else {
        return Err(Problem::new("it has no control thread").fix("the notes in `pmuscope show` say why"));
    };

    let path = Path::new(&control.socket);
    let in_its_root = app.pid_here().map(|pid| PathBuf::from(format!("/proc/{pid}/root{}", control.socket)));
    let beside_segment = path.file_name().map(|name| app.path.with_file_name(name));
    let mut first_error = None;
    for path in in_its_root.into_iter().chain([path.to_owned()]).chain(beside_segment) {
        match connect_at(&path, app) {
            Ok(socket) => return Ok(socket),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Err(Problem::new(error.to_string())),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    let error = first_error.unwrap_or_else(|| io::ErrorKind::NotFound.into());
    let fix = match error.kind() {
        io::ErrorKind::PermissionDenied => format!("run as its user ({}) or as root", app.uid),
        _ => "run in its container or on the host; if its socket was removed, restart it".to_owned(),
    };
    Err(Problem::new(format!("{}: {error}", control.socket)).fix(fix))
}

fn connect_at(path: &Path, app: &App) -> io::Result<Socket> {
    // The segment's owner wrote the path, so it is followed only to a socket of that user's.
    let socket = Socket::connect(path, Some(app.uid))?;
    let is_it = socket.exchange("/pmu/info")?["session"] == *app.description.session;
    if is_it { Ok(socket) } else { Err(io::Error::other("another session listens there")) }
}
