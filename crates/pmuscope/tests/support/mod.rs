//! Shorthand for the tests.

#![allow(dead_code)]

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use pmuscope::{NodeRow, Session, Snapshot, Value};

/// The most that a node's instructions may be off by, per call and per context switch or wrap.
pub(crate) const PER_CALL: u64 = 4;
pub(crate) const PER_SWITCH: u64 = 300;

pub(crate) fn open(options: &str) -> Session {
    Session::open(options.parse().unwrap()).unwrap()
}

/// A list of so many different events.
pub(crate) fn raw_events(count: usize) -> String {
    (1..=count).map(|number| format!("r{number:x}")).collect::<Vec<_>>().join(",")
}

pub(crate) fn refusal(options: &str) -> pmuscope::Error {
    options.parse().and_then(Session::open).expect_err(options)
}

#[track_caller]
pub(crate) fn row<'a>(snapshot: &'a Snapshot, thread: &str, node: &str) -> NodeRow<'a> {
    let row = snapshot.nodes().find(|row| (row.thread(), row.node()) == (thread, node));
    row.unwrap_or_else(|| panic!("no row for {thread} and {node} in\n{snapshot}"))
}

#[track_caller]
pub(crate) fn exact(row: NodeRow<'_>, event: &str) -> u64 {
    match row.event(event) {
        Some(Value::Exact(count)) => count,
        other => panic!("{event} of {} is {other:?}", row.node()),
    }
}

/// The estimate and its coverage.
#[track_caller]
pub(crate) fn estimated(row: NodeRow<'_>, event: &str) -> (u64, f64) {
    match row.event(event) {
        Some(Value::Estimated { value, coverage, .. }) => (value, coverage),
        other => panic!("{event} of {} is {other:?}", row.node()),
    }
}

/// The reason and the fix.
#[track_caller]
pub(crate) fn absent(row: NodeRow<'_>, event: &str) -> String {
    match row.event(event) {
        Some(Value::Absent { reason, fix, .. }) if !fix.is_empty() => format!("{reason}; {fix}"),
        other => panic!("{event} of {} is {other:?}", row.node()),
    }
}

pub(crate) fn json(snapshot: &Snapshot) -> serde_json::Value {
    serde_json::from_str(&snapshot.to_json()).unwrap()
}

pub(crate) fn notes(snapshot: &Snapshot) -> String {
    snapshot.notes().collect::<Vec<_>>().join("\n")
}

/// Opens a session, and closes it after ten bursts through the node `n` of the thread `w`.
pub(crate) fn ten_laps(options: &str) -> Snapshot {
    let session = open(options);
    let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
    for _ in 0..10 {
        probe.begin();
        pmuscope_lab::workload::spin(500);
        probe.lap(node, 1);
    }
    session.close().unwrap()
}

#[track_caller]
pub(crate) fn assert_near(found: u64, expected: u64, tolerance: u64) {
    assert!(found.abs_diff(expected) <= tolerance, "{found} is not within {tolerance} of {expected}");
}

#[track_caller]
pub(crate) fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is missing from: {text}");
    }
}

/// A telemetry client of the session.
pub(crate) fn client(session: &Session) -> pmuscope_lab::telemetry::Client {
    pmuscope_lab::telemetry::Client::of(&session.snapshot().to_json())
}

/// The `level: thread` row of a thread.
#[track_caller]
pub(crate) fn thread_row(snapshot: &Snapshot, thread: &str) -> serde_json::Value {
    let is_it = |row: &&serde_json::Value| row["level"] == "thread" && row["thread"] == thread;
    json(snapshot)["rows"].as_array().unwrap().iter().find(is_it).expect(thread).clone()
}

/// Stops a worker even if the test fails, or its scope would wait for ever.
pub(crate) struct StopOnDrop<'a>(pub(crate) &'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// The process's descriptors, its mappings of segments and of perf pages, and the size of this session's segment.
pub(crate) fn held(session: &Session) -> [u64; 4] {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let name = json(&session.snapshot())["session"].as_str().unwrap().to_owned();
    let file = maps.split_whitespace().find(|word| word.ends_with(&name)).unwrap();
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
    let [segment, perf] = ["pmuscope.", "[perf_event]"].map(|kind| maps.matches(kind).count() as u64);
    [descriptors as u64, segment, perf, std::fs::metadata(file).unwrap().len()]
}
