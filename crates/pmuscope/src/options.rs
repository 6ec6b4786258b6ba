//! The option grammar, which code, the environment and the command line share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use indexmap::IndexMap;
use lexopt::Arg::{Long, Short, Value};
use pmuscope_events::Problem;

use crate::error::Error;
use crate::flags::{self, FLAGS, Flag, FlagUse, VARIABLES};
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

impl Options {
    /// Parses flags that are already split into words, without a program name in front.
    pub fn from_args(args: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, Error> {
        Self::default().with_flags(args, |_| true).map_err(Error::invalid)
    }

    pub(crate) fn overridden_by_environment(mut self) -> Result<Self, Problem> {
        // The application did not choose the options of `run`, and must not fail on an event that they name.
        self.counting.tracing.forgives_events |= flags::is_under_run();
        for (variable, known_as) in VARIABLES {
            if let Some(text) = std::env::var_os(variable) {
                // The flags for counting add up or conflict within one text, so they are parsed on their own.
                let earlier = std::mem::take(&mut self.counting);
                let parsed = flags::utf8(text).and_then(|text| self.with_flags(split(&text)?, |_| true));
                self = parsed.map_err(|problem| problem.context(known_as))?;
                self.counting = earlier.overridden_by(self.counting);
            }
        }
        Ok(self)
    }

    /// Parses words on top of these options, and refuses a flag that `is_allowed` does not hold for.
    fn with_flags(
        mut self,
        words: impl IntoIterator<Item = impl Into<OsString>>,
        is_allowed: fn(&Flag) -> bool,
    ) -> Result<Self, Problem> {
        let mut parser = lexopt::Parser::from_args(words);
        let allowed = || FLAGS.iter().filter(|flag| is_allowed(flag)).map(Flag::long).collect::<Vec<_>>().join(", ");
        while let Some(arg) = parser.next().map_err(usage)? {
            let (typed, flag) = match arg {
                Long(name) => (format!("--{name}"), FLAGS.iter().find(|flag| flag.name == name)),
                Short(letter) => (format!("-{letter}"), FLAGS.iter().find(|flag| flag.short == Some(letter))),
                Value(word) => {
                    return Err(Problem::new(format!("`{}` follows no flag", word.display()))
                        .fix("quote a value that has spaces in it, and join events with commas alone"));
                }
            };
            let Some(flag) = flag else {
                let problem = Problem::new(format!("`{typed:.64}` is not an option")).fix(format!("use {}", allowed()));
                return Err(problem.suggest(&typed, FLAGS.iter().map(Flag::long)));
            };
            if !is_allowed(flag) {
                let problem = Problem::new(format!("`{typed}` is fixed when the session opens"));
                return Err(problem.fix(format!("give only {}", allowed())));
            }
            flag.apply(&mut self, || value(&mut parser))?;
        }
        Ok(self)
    }
}

impl Counting {
    /// Parses the options of a start.
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        Ok(Options::default().with_flags(split(text)?, |flag| flag.used_in != FlagUse::Open)?.counting)
    }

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

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::from_args(split(text).map_err(Error::invalid)?)
    }
}

/// Splits a text into words, as a shell does.
fn split(text: &str) -> Result<Vec<String>, Problem> {
    // shlex would make the CR of a Windows line part of a word, and a line's closing backslash a word of its own.
    let words = shlex::split(text.replace("\r\n", "\n").replace("\\\n", "").trim_end_matches('\r'));
    words.ok_or_else(|| Problem::new("the options end inside a quote or after a backslash"))
}

/// A flag's value. Another flag in its place means that the value was forgotten.
fn value(parser: &mut lexopt::Parser) -> Result<OsString, Problem> {
    let value = parser.value().map_err(usage)?;
    if FLAGS.iter().any(|flag| value == *flag.long()) {
        return Err(Problem::new(format!("the flag before `{}` has no value", value.display())));
    }
    Ok(value)
}

fn usage(error: lexopt::Error) -> Problem {
    Problem::new(error.to_string())
}
