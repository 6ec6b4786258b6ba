//! The functions of one node, from a profile that runs for as long as they are on the screen.

use pmuscope_analysis::{App, node_sums, with_queues_grouped};
use pmuscope_events::{Host, Problem, printable};
use pmuscope_profile::ProfileOptions;
use pmuscope_snapshot::{Row, Snapshot};

use crate::profile::{SessionProfile, function_table};

pub(super) struct NodeFunctions {
    /// The receive path needs no profile of its own, as its rows have theirs.
    profile: Option<SessionProfile>,
    /// The node's name, and the probe's number unless the node is summed over threads.
    node: String,
    probe: Option<u32>,
    pub(super) text: String,
}

impl NodeFunctions {
    /// Without an application, the node is one of the receive path, whose profile is of all CPUs.
    pub(super) fn start(app: Option<&App>, probe: Option<u32>, node: String) -> Result<Self, Problem> {
        let (profile, probe) = match app {
            Some(app) => (Some(SessionProfile::start(Host::live(), app, &ProfileOptions::default())?), probe),
            None => (None, None),
        };
        Ok(Self { profile, text: printable(&format!("{node}: sampling")), node, probe })
    }

    /// Takes the new samples, and fails with the reason if there can be no more.
    pub(super) fn poll(&mut self, app: &App) -> Result<(), Problem> {
        let Some(profile) = &mut self.profile else { return Ok(()) };
        profile.poll(app);
        match profile.ended.clone() {
            Some(why) => Err(why.context("the profile has ended")),
            None => Ok(()),
        }
    }

    /// Brings the text up to date with all the samples so far.
    pub(super) fn update(&mut self, receive_path: Option<&Snapshot>) {
        let Some(snapshot) = self.profile.as_mut().map(SessionProfile::so_far).or(receive_path.cloned()) else {
            return;
        };
        let rows = if self.probe.is_some() { snapshot.rows.clone() } else { node_sums(&snapshot) };
        let grouped = with_queues_grouped(&snapshot, &rows);
        let is_it = |row: &&Row| row.probe() == self.probe && row.node() == self.node;
        let profile = rows.iter().chain(&grouped).find(is_it).and_then(|row| row.counts.profile.as_ref());
        let profiling = snapshot.profiling.clone().unwrap_or_default();
        let samples = profile.map_or(0, |profile| profile.samples);
        let mut title = format!("{}: {samples} samples of {} in {:.1} s", self.node, profiling.event, snapshot.seconds);
        if let Some(overhead) = profiling.overhead_percent {
            title += &format!(", which cost a core ~{overhead:.2}%");
        }
        let mut lines = vec![printable(&(title + "; Esc goes back"))];
        lines.extend(profile.map(|profile| function_table(profile, &profiling.unit, usize::MAX)));
        lines.extend(snapshot.notes.iter().filter(|note| note.absent.is_empty()).map(ToString::to_string));
        self.text = lines.join("\n");
    }
}
