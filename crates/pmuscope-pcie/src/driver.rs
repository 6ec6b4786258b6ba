//! What each driver's counters mean: the files in `drivers/`.
//!
//! A sum is names joined by ` + ` and ` - `. In a name, `#` is a number, and `?` and `*` are as in a glob.

use std::sync::LazyLock;

use pmuscope_events::Problem;
use serde::Deserialize;
use wildmatch::WildMatch;

use crate::counters::Statistics;
use crate::data;

pub(crate) const GENERIC: &str = "generic";

static DRIVERS: LazyLock<Vec<(&str, Driver)>> = LazyLock::new(|| data::all(&data::DRIVERS));

/// One file.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Driver {
    /// What it goes by besides the file's name.
    #[serde(default)]
    names: Vec<String>,
    /// Counters that no other has.
    #[serde(default)]
    recognised_by: Vec<Sum>,
    /// Its profile, if that is not `kernel`.
    pub(crate) profile: Option<String>,
    /// The same under DPDK, if that is not `dpdk`.
    pub(crate) polling_profile: Option<String>,
    /// The same for the packets whose completions were compressed.
    pub(crate) compressed_profile: Option<String>,
    /// How to turn that on.
    pub(crate) compress: Option<String>,
    /// Counters of 32 bits.
    #[serde(default)]
    pub(crate) wraps: Vec<String>,
    pub(crate) ethtool: Meanings,
    pub(crate) xstats: Meanings,
}

/// Of a list, the first that the statistics have is used.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Meanings {
    /// Packets that crossed the link to the host.
    pub(crate) rx: Vec<Sum>,
    pub(crate) rx_size: Vec<Size>,
    pub(crate) tx: Vec<Sum>,
    pub(crate) tx_size: Vec<Size>,
    /// The port's buffer was full: the NIC or the link did not keep up.
    pub(crate) port_drops: Option<Sum>,
    /// A ring had no free descriptor: software did not keep up.
    pub(crate) ring_drops: Option<Sum>,
    /// Either.
    pub(crate) other_drops: Option<Sum>,
    /// Packets at the port. Where a paste has no drop counter, this can show that none was dropped.
    pub(crate) arrived: Option<Sum>,
    /// Packets that the kernel's own queues took, where `rx` has those of DPDK and RDMA too, and `ring_drops` has not.
    pub(crate) handled: Option<Sum>,
    /// Pause frames sent.
    pub(crate) pauses: Option<Sum>,
    /// Each receive queue's packets.
    pub(crate) queues: Option<Sum>,
    /// Packets whose completions were compressed.
    pub(crate) compressed: Option<Sum>,
    /// Times that the NIC found the link blocked.
    pub(crate) stalls: Option<Sum>,
    /// Gauges, of which the highest counts: the percent of the last second in which it was.
    pub(crate) stalled_percent: Option<Sum>,
    /// A level, which is above 0 while the link is congested.
    pub(crate) congested: Option<Sum>,
    /// Times that the link had to recover.
    pub(crate) link_errors: Option<Sum>,
    /// Packets that a cloud's allowance held back or dropped.
    pub(crate) policed: Option<Sum>,
}

/// Two sums whose ratio is a packet's size.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Size {
    pub(crate) bytes: Sum,
    pub(crate) packets: Sum,
    /// Whether the bytes include the frame check sequence, which does not cross the link.
    #[serde(default)]
    pub(crate) fcs: bool,
}

/// Patterns, each with its sign.
#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Sum(Vec<(f64, WildMatch)>);

impl Driver {
    /// The file for a driver that the kernel, DPDK or the user names.
    pub fn named(name: &str) -> Option<(&'static str, &'static Self)> {
        let is_it = |own: &str| own.eq_ignore_ascii_case(name);
        Self::all().find(|(own, driver)| is_it(own) || driver.names.iter().any(|own| is_it(own)))
    }

    /// Every file, by name.
    pub fn all() -> impl Iterator<Item = (&'static str, &'static Self)> {
        DRIVERS.iter().map(|(name, driver)| (*name, driver))
    }

    /// The file for some statistics, which are said to be those of the driver `name`.
    pub(crate) fn of(statistics: &Statistics, name: Option<&str>) -> Result<(&'static str, &'static Self), Problem> {
        let is_it = |(_, driver): &(&str, &Self)| {
            statistics.keys().any(|name| driver.recognised_by.iter().any(|sum| sum.sign_of(name).is_some()))
        };
        match (name.and_then(Self::named), Self::all().find(is_it)) {
            (Some(named), Some((found, _))) if !is_it(&named) && named.0 != GENERIC => {
                Err(Problem::new(format!("these counters are {found}'s, and the driver is said to be {}", named.0))
                    .fix("leave out --driver, or check which interface they are of"))
            }
            // Other drivers borrow names, and mean other things by them.
            (named, found) => named
                .or(found.filter(|_| name.is_none()))
                .or_else(|| Self::named(GENERIC))
                .ok_or_else(|| Problem::new("no driver is described")),
        }
    }
}

impl Sum {
    /// Whether a counter is added or taken away, if it is part of this.
    pub(crate) fn sign_of(&self, name: &str) -> Option<f64> {
        let numbered = queue_of(name).map(|number| name.replacen(number, "#", 1));
        let has =
            |pattern: &WildMatch| pattern.matches(name) || numbered.as_ref().is_some_and(|name| pattern.matches(name));
        self.0.iter().find(|(_, pattern)| has(pattern)).map(|(sign, _)| *sign)
    }
}

impl From<String> for Sum {
    fn from(text: String) -> Self {
        let words: Vec<&str> = ["+"].into_iter().chain(text.split(' ')).collect();
        Self(
            words
                .as_chunks()
                .0
                .iter()
                .map(|[sign, name]| (if *sign == "-" { -1.0 } else { 1.0 }, WildMatch::new(name)))
                .collect(),
        )
    }
}

/// The first number in a counter's name.
pub(crate) fn queue_of(name: &str) -> Option<&str> {
    name.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())
}
