//! A session's options, as the flags have set them.

use std::path::PathBuf;

use indexmap::IndexMap;

use crate::trace::Tracing;

/// What a [`Session`](crate::Session) counts. Parse it from a string of flags, which splits as shell words, such as
/// `--name fwd --bundle topdown --budget 1`. `pmuscope run --help` and the manual's reference list the flags.
///
/// Flags in the `PMUSCOPE` environment variable override these when the session opens.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub(crate) name: Option<String>,
    pub(crate) labels: IndexMap<String, String>,
    pub(crate) counting: Counting,
    pub(crate) off: Option<bool>,
    pub(crate) output: Option<PathBuf>,
    pub(crate) control_cpus: Option<Vec<usize>>,
    pub(crate) read_group: Option<String>,
    pub(crate) is_from_c: bool,
}

/// The options that can change while a session runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counting {
    pub(crate) what: Option<What>,
    pub(crate) events_dir: Option<PathBuf>,
    pub(crate) sampling: Option<Sampling>,
    pub(crate) histogram: Option<bool>,
    pub(crate) tracing: Tracing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sampling {
    Every(u32),
    /// In percent, and never NaN.
    Budget(f64),
}

impl Eq for Sampling {}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum What {
    Bundle(String),
    Events(Vec<String>),
}

impl Counting {
    pub(crate) fn overridden_by(self, other: Self) -> Self {
        Self {
            what: other.what.or(self.what),
            events_dir: other.events_dir.or(self.events_dir),
            sampling: other.sampling.or(self.sampling),
            histogram: other.histogram.or(self.histogram),
            tracing: self.tracing.overridden_by(other.tracing),
        }
    }
}
