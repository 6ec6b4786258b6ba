//! From the evidence to a verdict. `signs` reduces a report to what the rules ask about, `rules` decides, `evidence`
//! says what speaks for and against, and `advice` what to try.

mod advice;
mod evidence;
mod rules;
mod signs;

use serde::{Deserialize, Serialize};

use self::signs::Signs;
use crate::report::Report;

/// What limits a NIC's rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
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
    /// It keeps up with what it is offered.
    NotLimited,
    /// The evidence does not tell.
    Unknown,
}

/// How far the evidence carries a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// It is the likeliest of several, or nothing is claimed.
    Low,
    /// One kind of evidence shows it, and none contradicts it.
    Medium,
    /// Independent kinds agree.
    High,
}

impl Verdict {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pcie => "pcie",
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Nic => "nic",
            Self::LineRate => "line-rate",
            Self::NotLimited => "not-limited",
            Self::Unknown => "unknown",
        }
    }
}

impl Confidence {
    /// As in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

/// Fills in the verdict, and all that follows from it.
pub(crate) fn decide(report: &mut Report) {
    let signs = Signs::of(report);
    let (verdict, confidence, summary) = rules::apply(&signs);
    (report.verdict, report.confidence, report.summary) = (verdict, confidence, summary.to_owned());
    report.evidence = evidence::weigh(report, &signs);
    report.next = advice::next(report, &signs);
}
