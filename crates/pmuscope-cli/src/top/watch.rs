//! Following one application from snapshot to snapshot.

use pmuscope_events::Problem;
use pmuscope_record::{App, Snapshot, State, segment_dir};

pub(super) struct Watch {
    pub(super) app: App,
    /// Between the last two snapshots. At first, and in a new epoch, it is the whole epoch.
    pub(super) interval: Snapshot,
    last: Snapshot,
}

impl Watch {
    pub(super) fn new(app: App) -> Result<Self, Problem> {
        let last = app.snapshot()?;
        Ok(Self { app, interval: last.clone(), last })
    }

    /// The running application that comes after `current`, or else the first.
    pub(super) fn after(current: Option<&Self>) -> Result<Option<Self>, Problem> {
        let mut apps: Vec<App> = running()?.collect();
        let position = apps.iter().position(|app| current.is_some_and(|current| app.path > current.app.path));
        (!apps.is_empty()).then(|| Self::new(apps.swap_remove(position.unwrap_or(0)))).transpose()
    }

    /// Reads the application again. If it has ended and another of its name has started, that takes its place.
    pub(super) fn update(&mut self) -> Result<(), Problem> {
        if self.last.state.is_some_and(State::has_ended)
            && let Some(successor) = running()?.find(|app| app.description.app == self.last.app)
        {
            self.app = successor;
        }
        let now = self.app.snapshot()?;
        // Nothing more happens once it has stopped or ended, so what it counted is of more use than rates of zero.
        let is_moving = now.counting && !now.state.is_some_and(State::has_ended);
        self.interval = if is_moving { now.since(&self.last) } else { now.clone() };
        self.last = now;
        Ok(())
    }
}

fn running() -> Result<impl Iterator<Item = App>, Problem> {
    Ok(App::all(&segment_dir())?.flatten().filter(|app| !app.state().has_ended()))
}
