//! Following one application from snapshot to snapshot.

use pmuscope_analysis::{App, interval};
use pmuscope_events::Problem;
use pmuscope_segment::segment_dir;
use pmuscope_snapshot::{Note, Snapshot, Value};

pub(super) struct FollowedApp {
    pub(super) app: App,
    /// Between the last two snapshots. At first, in a new epoch, and once nothing moves, it is the whole epoch.
    pub(super) interval: Snapshot,
    last: Snapshot,
    /// The sessions of its name that ran beside it, and so cannot be its next run. `None` if it is not to be followed.
    siblings: Option<Vec<String>>,
}

impl FollowedApp {
    /// Starts to follow an application. One that was chosen by its name is followed into its next run.
    pub(super) fn new(is_by_name: bool, app: App) -> Result<Self, Problem> {
        crate::affinity::keep_off_workers(app.pid_here());
        let last = app.snapshot()?;
        let siblings =
            if is_by_name { Some(namesakes(&last).map(|app| app.description.session).collect()) } else { None };
        Ok(Self { app, interval: last.clone(), last, siblings })
    }

    /// The running application that comes after `current`, or else the first.
    pub(super) fn after(current: Option<&Self>) -> Result<Option<Self>, Problem> {
        let mut apps: Vec<App> = running()?.collect();
        let position = apps.iter().position(|app| current.is_some_and(|current| app.path > current.app.path));
        if apps.is_empty() { Ok(None) } else { Ok(Some(Self::new(true, apps.swap_remove(position.unwrap_or(0)))?)) }
    }

    /// Whether the application's totals can still grow.
    pub(super) fn is_moving(&self) -> bool {
        self.last.counting && !self.last.has_ended()
    }

    /// Reads the application again, and returns anything that the user must be told.
    pub(super) fn update(&mut self) -> Result<Option<String>, Problem> {
        if self.last.has_ended()
            && let Some(siblings) = &self.siblings
            && let Some(next) = namesakes(&self.last).find(|app| !siblings.contains(&app.description.session))
        {
            let message = format!("pid {} has ended, and this is its next run", self.last.pid);
            *self = Self::new(true, next)?;
            return Ok(Some(message));
        }
        // Listed first, so that a run which starts after this one's end is never among them.
        let beside: Vec<String> = namesakes(&self.last).map(|app| app.description.session).collect();
        let earlier = std::mem::replace(&mut self.last, self.app.snapshot()?);
        if self.siblings.is_some() && !self.last.has_ended() {
            self.siblings = Some(beside);
        }
        // Once nothing moves, what was counted in all is of more use than rates of zero.
        self.interval = if self.is_moving() { interval(&earlier, &self.last) } else { self.last.clone() };
        self.explain_gaps();
        Ok(None)
    }

    /// An interval can lack what the epoch has, as when it is too short to hold a sample.
    fn explain_gaps(&mut self) {
        let mut notes = std::mem::take(&mut self.interval.notes);
        for problem in self.interval.nodes().flat_map(|row| row.counts.events.values()).filter_map(Value::problem) {
            if notes.iter().all(|note| note.problem != **problem) {
                notes.insert(0, Note::from(Problem::clone(problem)));
            }
        }
        self.interval.notes = notes;
    }
}

fn running() -> Result<impl Iterator<Item = App>, Problem> {
    Ok(App::all(&segment_dir())?.flatten().filter(|app| !app.state().has_ended()))
}

fn namesakes(snapshot: &Snapshot) -> impl Iterator<Item = App> + use<> {
    let name = snapshot.app.clone();
    running().into_iter().flatten().filter(move |app| app.description.app == name)
}
