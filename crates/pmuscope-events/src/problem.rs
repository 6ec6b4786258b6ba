//! What went wrong and what to do about it: the one shape behind errors and absent values.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// A reason, and the fix if there is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Problem {
    /// What went wrong, with the value found and the value needed.
    pub reason: String,
    /// What to change. The fix is empty when the reason says it all.
    #[serde(default)]
    pub fix: String,
}

impl Problem {
    pub fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), fix: String::new() }
    }

    /// The problem that an error carries, or else one with the error's text.
    pub fn of_io(error: &io::Error) -> Self {
        let carried = error.get_ref().and_then(|cause| cause.downcast_ref::<Self>());
        carried.cloned().unwrap_or_else(|| Self::new(error.to_string()))
    }

    #[must_use]
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    /// Puts what failed in front of the reason.
    #[must_use]
    pub fn context(self, what: impl fmt::Display) -> Self {
        Self { reason: format!("{what}: {}", self.reason), ..self }
    }

    /// The reason, and then any fix in brackets.
    pub fn one_line(&self) -> String {
        let fix = if self.fix.is_empty() { String::new() } else { format!(" (fix: {})", self.fix) };
        printable(&format!("{}{fix}", self.reason))
    }

    /// Makes the fix the real names nearest to `name`, if any is near.
    #[must_use]
    pub fn suggest<S: AsRef<str>>(self, name: &str, real: impl IntoIterator<Item = S>) -> Self {
        match nearest(name, real).as_slice() {
            [] => self,
            names => self.fix(format!("did you mean `{}`?", names.join("` or `"))),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.reason))?;
        if !self.fix.is_empty() {
            write!(f, "\n  fix: {}", printable(&self.fix))?;
        }
        Ok(())
    }
}

impl std::error::Error for Problem {}

/// Up to three of `real` that `name` could be a misspelling of, nearest first.
fn nearest<S: AsRef<str>>(name: &str, real: impl IntoIterator<Item = S>) -> Vec<String> {
    let name = name.to_lowercase();
    let mut scored: Vec<(f64, String)> = real
        .into_iter()
        .map(|real| (strsim::jaro_winkler(&name, &real.as_ref().to_lowercase()), real.as_ref().to_owned()))
        .filter(|(score, _)| *score > 0.8)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    scored.dedup();
    scored.into_iter().take(3).map(|(_, real)| real).collect()
}

/// `text` with everything that a terminal would act on written as an escape.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || reorders(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}
