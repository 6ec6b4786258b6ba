//! The series of one application: those that say what state it is in, and those of its rows.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use pmuscope_analysis::{App, thread_sum};
use pmuscope_events::Problem;
use pmuscope_segment::is_label_key;
use pmuscope_snapshot::{Row, Snapshot, State};

use super::loads::Loads;
use super::rows::add_row;
use super::text::{Family, Labels, Page, gauge};

const INFO: Family = gauge("app_info", "An application's pid, state and bundle.");
const UP: Family = gauge("app_up", "1 if the application runs, and 0 if it is frozen or has crashed.");
const COUNTING: Family = gauge("app_counting", "0 if counting is off.");
const CLOCK: Family = gauge("app_clock_hertz", "The rate of the ticks event.");
const MISSING: Family = gauge("app_missing_threads", "Threads whose work is in none of the application's series.");
const OMITTED_LABELS: Family = gauge("app_omitted_labels", "Labels that are too long to repeat in every series.");
const OVERSIZED: Family = gauge("app_oversized", "1 if the page has no room for the application's nodes and threads.");

/// A user's label of one of these names gets `exported_` in front, as it would from Prometheus.
const OWN_LABELS: [&str; 14] = [
    "app", "session", "epoch", "pid", "state", "bundle", "thread", "probe", "node", "event", "metric", "status", "le",
    "quantile",
];

/// The most that an application's `--label`s may add to each of its series.
pub(super) const MAX_LABEL_BYTES: usize = 2 << 10;

/// A row takes a few kilobytes, and a session can have half a million.
const MAX_ROWS_IN_MEMORY: usize = 10_000;

pub(super) struct AppSeries {
    /// The few series that say that the application is there, and in what state.
    pub(super) summary: Page,
    pub(super) detail: Page,
    /// How many of the application's labels no series has, for want of room.
    pub(super) omitted_labels: usize,
    /// Whether `detail` was given up for want of room.
    pub(super) is_oversized: bool,
    labels: Labels,
    /// The labels of the detail, which include the epoch so that a new epoch gets new series. Otherwise a reset could be
    /// seen in one counter of a ratio and missed in the other.
    epoch_labels: Labels,
}

impl AppSeries {
    /// Detail that comes to more than `room` bytes is given up.
    pub(super) fn read(app: &App, per_thread: bool, loads: &RefCell<Loads>, room: usize) -> Result<Self, Problem> {
        let start = |first: &Snapshot| {
            let (labels, omitted_labels) = app_labels(first);
            let epoch_labels = labels.and("epoch", &first.epoch.to_string());
            let (summary, detail) = (Page::unlimited(), Page::with_limit(room));
            let mut series = Self { summary, detail, omitted_labels, is_oversized: false, labels, epoch_labels };
            series.add_summary(first, first.state.unwrap_or(State::Running));
            if !first.has_ended() {
                let threads = loads.borrow_mut().recent(first);
                add_threads(&mut series.detail, &series.epoch_labels, first, threads, per_thread);
                for row in &first.resources {
                    add_row(&mut series.detail, &series.epoch_labels, row, None);
                }
            }
            series
        };
        let mut series = app.fold_parts(MAX_ROWS_IN_MEMORY, start, |series, part| {
            if !part.has_ended() {
                weigh(part);
                add_nodes(&mut series.detail, &series.epoch_labels, part, per_thread, &mut loads.borrow_mut());
            }
        })?;
        if series.detail.has_overflowed() {
            series.give_up_detail();
        }
        Ok(series)
    }

    pub(super) fn bytes(&self) -> usize {
        self.summary.bytes() + self.detail.bytes()
    }

    /// Drops all of the detail, as a part of it would give sums that are wrong.
    pub(super) fn give_up_detail(&mut self) {
        self.detail = Page::unlimited();
        self.is_oversized = true;
        self.summary.add(&OVERSIZED, &self.labels, 1);
    }

    fn add_summary(&mut self, snapshot: &Snapshot, state: State) {
        if matches!(state, State::Closed | State::Ended) {
            return;
        }
        let (page, app) = (&mut self.summary, &self.labels);
        let info = app.and("pid", &snapshot.pid.to_string()).and("state", state.name());
        page.add(&INFO, &info.and("bundle", snapshot.bundle.as_deref().unwrap_or("")), 1);
        page.add(&UP, app, u8::from(state == State::Running));
        if state == State::Crashed {
            return;
        }
        page.add(&COUNTING, app, u8::from(snapshot.counting));
        page.add(&CLOCK, app, snapshot.host.ticks_per_second);
        page.add(&MISSING, app, snapshot.missing_threads);
        if self.omitted_labels > 0 {
            page.add(&OMITTED_LABELS, app, self.omitted_labels);
        }
    }
}

/// Threads may sample at different rates, and their totals can be added only once each is weighted by its own.
fn weigh(snapshot: &mut Snapshot) {
    let steady = snapshot.threads.iter().filter(|thread| thread.sample > 1 && thread.budget.is_none());
    let samples: HashMap<u32, u32> = steady.map(|thread| (thread.probe, thread.sample)).collect();
    for row in &mut snapshot.rows {
        let Some(sample) = row.probe().and_then(|probe| samples.get(&probe)) else { continue };
        for group in row.all_counts_mut().flat_map(|counts| &mut counts.groups) {
            group.weigh(*sample);
        }
    }
}

/// A sum has the load and the capacity of the thread that gives out first, if every stage has those.
fn add_threads(page: &mut Page, labels: &Labels, snapshot: &Snapshot, threads: Vec<Row>, per_thread: bool) {
    if per_thread {
        for row in threads.iter().chain(snapshot.unhooked_rows()) {
            add_row(page, labels, row, None);
        }
    } else if let Some(mut sum) = thread_sum(snapshot) {
        let load = |row: &Row| row.load_on_own_share().unwrap_or(-1.0);
        if snapshot.stages_without_capacity().next().is_none() {
            sum.headroom = threads.into_iter().max_by(|a, b| load(a).total_cmp(&load(b))).and_then(|row| row.headroom);
        }
        add_row(page, labels, &sum, None);
    }
}

fn add_nodes(page: &mut Page, labels: &Labels, snapshot: &Snapshot, per_thread: bool, loads: &mut Loads) {
    let estimated: HashSet<_> = snapshot.thread_rows().filter(|row| row.has_estimated_time()).map(Row::probe).collect();
    let clock_if = |is_estimated: bool| if is_estimated { snapshot.clock.as_deref() } else { None };
    if per_thread {
        for row in snapshot.nodes() {
            add_row(page, labels, row, clock_if(estimated.contains(&row.probe())));
        }
    } else {
        for row in loads.node_sums(snapshot) {
            add_row(page, labels, &row, clock_if(!estimated.is_empty()));
        }
    }
}

/// The labels that all of an application's series have, and how many of its own are left out for want of room.
fn app_labels(snapshot: &Snapshot) -> (Labels, usize) {
    // The library checks the keys, but a single bad one in a segment would fail the scrape for every application.
    let own: Vec<(&String, &String)> = snapshot.labels.iter().filter(|(key, _)| is_label_key(key)).collect();

    // The shortest labels get their room first, so that a huge one costs no other its place.
    let mut by_size: Vec<(usize, &String)> =
        own.iter().map(|(key, value)| (",".len() + Labels::default().and(key, value).bytes(), *key)).collect();
    by_size.sort_unstable();
    let (mut kept, mut total) = (HashSet::new(), 0);
    for (bytes, key) in by_size {
        total += bytes;
        if total <= MAX_LABEL_BYTES {
            kept.insert(key);
        }
    }

    let mut labels = Labels::default().and("app", &snapshot.app).and("session", &snapshot.session);
    let mut taken: HashSet<String> = OWN_LABELS.map(String::from).into();
    for &(key, value) in own.iter().filter(|(key, _)| kept.contains(key)) {
        let mut key = key.clone();
        while !taken.insert(key.clone()) {
            key.insert_str(0, "exported_");
        }
        labels = labels.and(&key, value);
    }
    (labels, own.len() - kept.len())
}
