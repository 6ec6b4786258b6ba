//! What `top` has on its screen.

use std::time::{Duration, Instant};

use pmuscope_snapshot::Snapshot;

use super::functions::NodeFunctions;
use super::sheet::Sheet;
use super::watch::FollowedApp;
use crate::xdp::PathTotals;

const MESSAGE_TIME: Duration = Duration::from_secs(8);

#[derive(Default)]
pub(super) struct Top {
    /// The application, once there is one.
    pub(super) watch: Option<FollowedApp>,
    /// What is shown in place of any application, under `--xdp`.
    pub(super) receive_path: Option<PathTotals>,
    pub(super) sheet: Sheet,
    pub(super) prompt: Option<Prompt>,
    /// Bundles that have been typed and taken, to offer again.
    pub(super) own_bundles: Vec<String>,
    /// What came of the last key or reading, and when.
    pub(super) message: Option<(String, Instant)>,
    pub(super) shows_notes: bool,
    /// What is shown in place of the nodes, after Enter on one.
    pub(super) functions: Option<NodeFunctions>,
    /// When to read next. `None` is at once.
    pub(super) due: Option<Instant>,
}

/// A line that is being typed, to say what to count.
pub(super) struct Prompt {
    pub(super) is_bundle: bool,
    pub(super) text: String,
    /// What the arrow keys go through.
    pub(super) choices: Vec<String>,
}

impl Top {
    /// The interval on the screen.
    pub(super) fn interval(&self) -> Option<&Snapshot> {
        match &self.receive_path {
            Some(path) => Some(&path.interval),
            None => self.watch.as_ref().map(|watch| &watch.interval),
        }
    }

    pub(super) fn update(&mut self) {
        match &mut self.receive_path {
            Some(path) => {
                path.update();
                self.sheet.advance(&path.interval);
            }
            None => self.update_app(),
        }
        if let Some(functions) = &mut self.functions {
            functions.update(self.receive_path.as_ref().map(|path| &path.total));
        }
    }

    fn update_app(&mut self) {
        match self.watch.as_mut().map(FollowedApp::update) {
            Some(Ok(None)) => {}
            Some(Ok(Some(message))) => self.say(message),
            Some(Err(problem)) => self.say(problem),
            None => match FollowedApp::after(None) {
                Ok(first) => self.watch = first,
                Err(problem) => self.say(problem),
            },
        }
        match &self.watch {
            Some(watch) if watch.is_moving() => self.sheet.advance(&watch.interval),
            Some(watch) => self.sheet.show(&watch.interval),
            None => {}
        }
    }

    /// Starts a profile of the selected node.
    pub(super) fn show_functions(&mut self) {
        let Some((probe, node)) = self.sheet.selected_node() else { return };
        match NodeFunctions::start(self.watch.as_ref().map(|watch| &watch.app), probe, node) {
            Ok(functions) => (self.functions, self.due) = (Some(functions), None),
            Err(problem) => self.say(problem),
        }
    }

    /// Reads the samples' rings, which may fill in less than an interval.
    pub(super) fn poll_samples(&mut self) {
        if let Some(path) = &mut self.receive_path {
            path.poll();
        }
        if let (Some(functions), Some(watch)) = (&mut self.functions, &self.watch)
            && let Err(problem) = functions.poll(&watch.app)
        {
            self.functions = None;
            self.say(problem);
        }
    }

    pub(super) fn say(&mut self, message: impl ToString) {
        self.message = Some((message.to_string(), Instant::now()));
    }

    pub(super) fn message(&self) -> Option<&str> {
        self.message.as_ref().filter(|(_, said)| said.elapsed() < MESSAGE_TIME).map(|(message, _)| message.as_str())
    }
}
