//! What the kernel counts for every thread, with or without perf.

use serde::{Deserialize, Serialize};

/// A thread's totals, as /proc gives them. The arithmetic wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The counts, in the order of [`Usage::KEYS`].
    pub counts: [u64; 4],
    /// The clock, in ticks.
    pub ticks: u64,
    pub cpu_nanoseconds: u64,
    /// How long the thread has waited for a CPU while it could have run, or 0 where the kernel does not say.
    pub waited_nanoseconds: u64,
}

impl Usage {
    /// The keys of the counts among the events of a thread's row.
    pub const KEYS: [&str; 4] =
        ["context_switches", "involuntary_context_switches", "page_faults", "major_page_faults"];

    /// How many words the totals take in a segment.
    pub const WORDS: usize = 7;

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combined(other, u64::wrapping_add)
    }

    #[must_use]
    pub fn minus(self, other: Self) -> Self {
        self.combined(other, u64::wrapping_sub)
    }

    /// The totals as a segment holds them.
    pub fn to_words(self) -> [u64; Self::WORDS] {
        let [a, b, c, d] = self.counts;
        [a, b, c, d, self.ticks, self.cpu_nanoseconds, self.waited_nanoseconds]
    }

    pub fn from_words([counts @ .., ticks, cpu_nanoseconds, waited_nanoseconds]: [u64; Self::WORDS]) -> Self {
        Self { counts, ticks, cpu_nanoseconds, waited_nanoseconds }
    }

    fn combined(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        let (left, right) = (self.to_words(), other.to_words());
        Self::from_words(std::array::from_fn(|word| operation(left[word], right[word])))
    }
}
