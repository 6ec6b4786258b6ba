//! The option grammar, which code, the environment and the command line share.

use std::ffi::OsString;
use std::str::FromStr;

use lexopt::Arg::{Long, Short, Value};
use lexopt::ValueExt;
use pmuscope_events::Problem;

use crate::error::Error;
use crate::flags::{self, FLAGS, Flag, FlagUse, Takes, VARIABLES};
use crate::options::{Counting, Options};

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
                let parsed = text.string().map_err(usage).and_then(|text| self.with_flags(split(&text)?, |_| true));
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
            match flag.takes {
                Takes::Nothing(set) => set(&mut self),
                Takes::Path(_, set) => set(&mut self, value(&mut parser)?.into()),
                Takes::Text(_, set) | Takes::Texts(_, set) => {
                    set(&mut self, &value(&mut parser)?.string().map_err(usage)?)?
                }
            }
        }
        Ok(self)
    }
}

impl Counting {
    /// Parses the options of a start.
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        Ok(Options::default().with_flags(split(text)?, |flag| flag.used_in != FlagUse::Open)?.counting)
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::from_args(split(text).map_err(Error::invalid)?)
    }
}

/// Splits a text into words, as a shell does.
pub(crate) fn split(text: &str) -> Result<Vec<String>, Problem> {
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
