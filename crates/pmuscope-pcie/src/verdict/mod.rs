//! The verdicts, and how to reach one. `signs` reduces a report to what the rules ask about, `rules` decides, `evidence`
//! says what speaks for and against, and `advice` what to try.

pub(crate) mod advice;
pub(crate) mod evidence;
pub(crate) mod rules;
pub(crate) mod signs;

use serde::{Deserialize, Serialize};

/// What limits a NIC's rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    /// The link is full, or blocked.
    Pcie,
    /// Software does not empty the rings in time.
    Cpu,
    /// The host is slow to take what the NIC writes: DDIO, the IOMMU or a remote node.
    Memory,
    /// The NIC itself, or a cloud's allowance.
    Nic,
    /// The Ethernet is full.
    LineRate,
    /// The NIC keeps up with what it is offered.
    NotLimited,
    #[default]
    Unknown,
}

/// How far the evidence carries a verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Confidence {
    /// The verdict is the likeliest of several, or nothing is claimed.
    #[default]
    Low,
    /// One kind of evidence shows the verdict, and none contradicts it.
    Medium,
    /// Independent kinds of evidence agree.
    High,
}

impl Verdict {
    /// The verdict that evidence is listed for and against: this one, or `pcie` in place of `unknown`.
    #[must_use]
    pub fn or_pcie(self) -> Self {
        if self == Self::Unknown { Self::Pcie } else { self }
    }
}
