//! The letters after an event's name, such as the `uH` of `cycles:uH`.

use crate::event::{Encoding, Side};
use crate::problem::Problem;

/// The modifiers that change what is counted.
const FILTERS: &str = "ukhGHD";
/// The modifiers for precise samples, for reading in a sample and for a weak group. None of them changes a count.
const IGNORED: &str = "pPSW";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Modifiers<'a>(&'a str);

impl<'a> Modifiers<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Problem> {
        let unknown = text.chars().find(|letter| !FILTERS.contains(*letter) && !IGNORED.contains(*letter));
        let reason = match unknown {
            Some(letter) => format!("`{letter}` in `:{text}` is not a modifier that pmuscope has"),
            None if text.is_empty() => "no modifier follows the `:`".to_owned(),
            None => return Ok(Self(text)),
        };
        Err(Problem::new(reason).fix(
            "use u for user mode, k for the kernel, h for the hypervisor, G for guests, H for the host, or D to pin",
        ))
    }

    pub(crate) fn as_str(self) -> &'a str {
        self.0
    }

    /// Whether only one of user mode and kernel mode is counted.
    pub(crate) fn has_one_mode(self) -> bool {
        self.0.contains('u') != self.0.contains('k')
    }

    pub(crate) fn apply(self, encoding: &mut Encoding) {
        let has = |letter: char| self.0.contains(letter);
        if has('u') || has('k') || has('h') {
            (encoding.user, encoding.kernel, encoding.hypervisor) = (has('u'), has('k'), has('h'));
            encoding.has_modifier = true;
        }
        encoding.is_pinned = has('D');
        encoding.side = match (has('G'), has('H')) {
            (true, false) => Side::Guests,
            (false, true) => Side::Host,
            // perf keeps guests out of an event that has no modifier, and out of one that has either of these.
            (false, false) if has('u') || has('p') => Side::Host,
            _ => Side::Both,
        };
    }
}
