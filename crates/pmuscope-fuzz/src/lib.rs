//! A target for each parser that pmuscope has of its own. libFuzzer runs them, and so does a seeded test.
//!
//! No input may make one panic or hang, or put a control character into a message. Whatever is accepted is then used as
//! the commands would use it.

mod files;
mod pcie;
mod text;

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// One parser.
#[derive(Debug)]
pub struct Target {
    /// What `cargo xtask fuzz` calls it.
    pub name: &'static str,
    /// Says whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that are.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// All of them.
pub const TARGETS: [Target; 12] = [
    Target { name: "events", run: text::events, seeds: text::event_seeds },
    Target { name: "event-tables", run: text::event_table, seeds: text::event_table_seeds },
    Target { name: "formulas", run: text::formula, seeds: text::formula_seeds },
    Target { name: "bundles", run: text::bundle, seeds: text::bundle_seeds },
    Target { name: "options", run: text::options, seeds: text::option_seeds },
    Target { name: "telemetry", run: text::request, seeds: text::request_seeds },
    Target { name: "segments", run: files::segment, seeds: files::segment_seeds },
    Target { name: "snapshots", run: files::snapshot, seeds: files::snapshot_seeds },
    Target { name: "traces", run: files::trace, seeds: files::trace_seeds },
    Target { name: "ethtool", run: pcie::ethtool, seeds: pcie::ethtool_seeds },
    Target { name: "lspci", run: pcie::lspci, seeds: pcie::lspci_seeds },
    Target { name: "readings", run: pcie::readings, seeds: pcie::reading_seeds },
];

/// What was accepted, if the input was.
fn accepted<T>(result: Result<T, impl Display>) -> Option<T> {
    result.map_err(assert_printable).ok()
}

fn assert_printable(text: impl Display) {
    let text = text.to_string();
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
}

fn lines(text: &str) -> Vec<Vec<u8>> {
    text.lines().map(|line| line.trim().into()).collect()
}

/// A file of another crate's.
fn sample(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).expect("a sample")
}

/// A file in a directory that is the calling thread's own.
fn scratch(name: &str, bytes: &[u8]) -> PathBuf {
    thread_local!(static DIR: tempfile::TempDir = tempfile::tempdir_in("/dev/shm").expect("a directory"));
    let path = DIR.with(|dir| dir.path().join(name));
    std::fs::write(&path, bytes).expect("writing a file");
    path
}
