//! What was measured of a NIC. A capture keeps these readings, so their JSON is a stored format.

use indexmap::IndexMap;
use pmuscope_events::{Host, Problem, read_text};
use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::counters::NicCounters;
use crate::device::Device;
use crate::idle::{BY_EMPTY_POLLS, IdleTime};
use crate::traffic::Traffic;
use crate::uncore::Uncore;

const SCHEMA: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;

/// The readings of some NICs, over the same seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NicReadings {
    schema: u64,
    pub nics: IndexMap<Address, NicReading>,
}

/// What was measured of one NIC.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NicReading {
    pub counters: Option<NicCounters>,
    /// A single reading, as what has grown since 0. Only a paste has one, so a capture does not keep it.
    #[serde(skip)]
    pub totals: Option<NicCounters>,
    pub port_mbps: Option<u32>,
    /// Whether a DPDK application has the NIC.
    pub is_polled: bool,
    pub idle: Option<IdleTime>,
    /// How many errors the kernel counted on the way to the NIC during the measurement.
    pub errors: Option<u64>,
    /// The host's side of the link.
    pub uncore: Uncore,
    pub no_counters: Option<Problem>,
    pub no_idle: Option<Problem>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl NicReading {
    /// The rates of the NIC `device`, if this has two readings of its counters. What they leave open is added to `gaps`.
    pub fn traffic(&self, device: &Device, gaps: &mut Vec<Problem>) -> Option<Result<Traffic, Problem>> {
        let traffic = Traffic::of(self.counters.as_ref()?, device.function.description(), gaps);
        Some(traffic.map(|traffic| Traffic {
            is_dpdk: traffic.is_dpdk || self.is_polled,
            // Only the physical function counts the port's drops.
            port_drops: if device.physical.is_some() { None } else { traffic.port_drops },
            ..traffic
        }))
    }

    fn is_possible(&self) -> bool {
        let mut rates =
            self.uncore.stacks.iter().flat_map(|s| [s.written, s.read, s.writes, s.reads, s.iotlb_misses]).flatten();
        self.counters.as_ref().is_none_or(|counters| (1e-9..1e19).contains(&counters.seconds))
            && self.idle.as_ref().is_none_or(|idle| {
                [idle.share, idle.load.unwrap_or(0.0)].iter().all(|share| (0.0..=1.0).contains(share))
            })
            && rates.all(|rate| (0.0..1e30).contains(&rate))
    }
}

impl NicReadings {
    pub const FILE: &str = "pcie.json";

    pub fn new(nics: IndexMap<Address, NicReading>) -> Self {
        Self { schema: SCHEMA, nics }
    }

    /// The readings that were saved with a host's tree, if any were.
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
        let mut readings: Self = pmuscope_snapshot::from_json(text, "set of readings", SCHEMA)?;
        // The first release said only in words that the idle time was a polling loop's.
        for idle in readings.nics.values_mut().filter_map(|reading| reading.idle.as_mut()) {
            idle.is_polling |= idle.of.ends_with(BY_EMPTY_POLLS);
        }
        if let Some((address, _)) = readings.nics.iter().find(|(_, reading)| !reading.is_possible()) {
            return Err(Problem::new(format!("the readings of {address} are damaged")).fix("capture again"));
        }
        Ok(readings)
    }
}
