//! From what a user calls an application to its segment.

use pmuscope_events::Problem;
use pmuscope_record::{App, segment_dir};

#[derive(clap::Args)]
pub(crate) struct AppName {
    /// The application's name, pid or session, as `pmuscope list apps` shows them.
    app: String,
}

impl AppName {
    pub(crate) fn find(&self) -> Result<App, Problem> {
        find(&self.app)
    }

    /// The same, but the last that has crashed is preferred to its successor.
    pub(crate) fn find_crashed(&self) -> Result<App, Problem> {
        find_preferring(&self.app, true)
    }
}

/// The one application that goes by `name`. One that is alive is preferred to those that have crashed.
pub(crate) fn find(name: &str) -> Result<App, Problem> {
    find_preferring(name, false)
}

fn find_preferring(name: &str, has_ended: bool) -> Result<App, Problem> {
    let dir = segment_dir();
    let (mut matches, mut others, mut unreadable) = (Vec::new(), Vec::new(), None);
    for app in App::all(&dir)? {
        match app {
            Ok(app) => match rank(&app, name) {
                Some(rank) => {
                    let is_preferred = app.state().has_ended() == has_ended;
                    let age = if has_ended && is_preferred { u64::MAX - app.description.started } else { 0 };
                    matches.push(((!is_preferred, rank, age), app));
                }
                None => others.push(app.description.app),
            },
            Err(file) if file.may_be(name) => unreadable = Some(file),
            Err(_) => {}
        }
    }
    let best = matches.iter().map(|(rank, _)| *rank).min();
    matches.retain(|(rank, _)| Some(*rank) == best);
    if matches.len() > 1 {
        let sessions: Vec<&str> = matches.iter().map(|(_, app)| app.description.session.as_str()).take(8).collect();
        let problem = Problem::new(format!("{} applications go by `{name}`", matches.len()));
        return Err(problem.fix(format!("give a pid or a session from `pmuscope list apps`: {}", sessions.join(", "))));
    }
    matches.pop().map(|(_, app)| app).ok_or_else(|| {
        unreadable.map_or_else(
            || {
                Problem::new(format!("no application in {} has the name, pid or session `{name:.64}`", dir.display()))
                    .fix("see `pmuscope list apps`, and set PMUSCOPE_DIR as the application does")
                    .suggest(name, others)
            },
            Problem::from,
        )
    })
}

/// How well `name` fits, the lower the better. A pid is first of all the caller's, and only then one inside a container.
fn rank(app: &App, name: &str) -> Option<usize> {
    let is_pid = |pid: Option<u32>| pid.is_some() && pid == name.parse().ok();
    let session = &app.description;
    [session.session == name, session.app == name, is_pid(app.pid_here()), is_pid(Some(session.pid))]
        .into_iter()
        .position(|fits| fits)
}
