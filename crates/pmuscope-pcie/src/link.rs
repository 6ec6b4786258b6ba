//! A link's speed and width.

use derive_more::Display;
use serde::{Deserialize, Serialize};

/// Each generation's GT/s, and the share of those bits that its encoding leaves.
const GENERATIONS: [(f64, f64); 6] =
    [(2.5, 0.8), (5.0, 0.8), (8.0, 128.0 / 130.0), (16.0, 128.0 / 130.0), (32.0, 128.0 / 130.0), (64.0, 1.0)];

/// A link whose speed and width are known.
#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Serialize, Deserialize)]
#[display("Gen{generation} x{lanes}")]
pub struct Link {
    /// The generation, counted from 1.
    #[serde(rename = "gen")]
    pub generation: u8,
    /// The width, which is never 0.
    pub lanes: u8,
}

impl Link {
    /// A link, or `None` for an unknown speed or a width of 0.
    pub(crate) fn new(generation: u8, lanes: u8) -> Option<Self> {
        let is_known = (1..=GENERATIONS.len()).contains(&generation.into()) && (1..=32).contains(&lanes);
        is_known.then_some(Self { generation, lanes })
    }

    /// Parses a speed such as `8GT/s` or `16.0 GT/s PCIe`, and a width such as `x16` or `16`.
    pub(crate) fn parse(speed: &str, width: &str) -> Option<Self> {
        let rate: f64 = speed.split_once("GT/s")?.0.trim().parse().ok()?;
        let generation = (1..).zip(GENERATIONS).find(|(_, (known, _))| *known == rate)?.0;
        Self::new(generation, width.trim_start_matches('x').parse().ok()?)
    }

    /// Gb/s each way, before any packet's overhead.
    pub fn gbps(self) -> f64 {
        let known = GENERATIONS.get(usize::from(self.generation).wrapping_sub(1));
        known.map_or(0.0, |(rate, coding)| rate * coding * f64::from(self.lanes))
    }

    pub(crate) fn is_below(self, other: Self) -> bool {
        self.generation < other.generation || self.lanes < other.lanes
    }
}
