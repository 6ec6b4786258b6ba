//! What was measured. A capture keeps it, so its JSON is a stored format.

use indexmap::IndexMap;
use pmuscope_events::{Host, Problem, read_text};
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::counters::Counters;
use crate::idle::Idle;
use crate::uncore::Uncore;

const SCHEMA: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;

/// Of some NICs, over the same seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    schema: u64,
    /// By address.
    pub nics: IndexMap<Address, Reading>,
}

/// Of one NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// Its own counters.
    pub counters: Option<Counters>,
    /// Its port's speed.
    pub port_mbps: Option<u32>,
    /// Whether a DPDK application has it.
    pub is_polled: bool,
    /// Its CPUs' spare time.
    pub idle: Option<Idle>,
    /// How many errors the kernel counted on the way to it meanwhile.
    pub errors: Option<u64>,
    /// The host's side of the link.
    pub uncore: Uncore,
    /// Why `counters` is missing.
    pub no_counters: Option<Problem>,
    /// Why `idle` is.
    pub no_idle: Option<Problem>,
}

impl Reading {
    fn is_possible(&self) -> bool {
        let mut rates =
            self.uncore.stacks.iter().flat_map(|s| [s.written, s.read, s.writes, s.reads, s.iotlb_misses]).flatten();
        self.counters.as_ref().is_none_or(|counters| (1e-9..1e19).contains(&counters.seconds))
            && self.idle.as_ref().is_none_or(|idle| (0.0..=1.0).contains(&idle.share))
            && rates.all(|rate| (0.0..1e30).contains(&rate))
    }
}

impl Readings {
    /// Its name in a capture.
    pub const FILE: &str = "pcie.json";

    /// Of the current version.
    pub fn new(nics: IndexMap<Address, Reading>) -> Self {
        Self { schema: SCHEMA, nics }
    }

    /// Those that were saved with a host's tree, if any were.
    pub fn saved(host: &Host) -> Result<Option<Self>, Problem> {
        let path = host.root().join(Self::FILE);
        if host.is_live() || !path.exists() {
            return Ok(None);
        }
        let readings = read_text(&path, MAX_BYTES).and_then(|text| Self::from_json(&text));
        readings.map(Some).map_err(|problem| problem.context(path.display()))
    }

    /// Reads what a capture has, from this release or an earlier one.
    pub fn from_json(text: &str) -> Result<Self, Problem> {
        let readings: Self = pmuscope_record::from_json(text, "set of readings", SCHEMA)?;
        match readings.nics.iter().find(|(_, reading)| !reading.is_possible()) {
            Some((address, _)) => {
                Err(Problem::new(format!("the readings of {address} are damaged")).fix("capture again"))
            }
            None => Ok(readings),
        }
    }
}
