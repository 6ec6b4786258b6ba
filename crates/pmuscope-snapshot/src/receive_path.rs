//! What `pmuscope xdp` adds to a snapshot. Its nodes are parts of the kernel's receive path, whose costs come from samples.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::packets::Packets;
use crate::value::Values;

/// The node by which packets enter the receive path.
pub const DRIVER: &str = "driver";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReceivePath {
    /// The packets that each interface has received.
    pub interfaces: Vec<Packets>,
    /// For an interval, the seconds from the start of the run to its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub verdicts: Vec<Verdicts>,
}

/// What an XDP program that is attached to an interface has returned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdicts {
    pub program: Arc<str>,
    #[serde(flatten)]
    pub counts: Values<u64>,
}

/// What the samples of one node show, besides its event's count.
#[derive(Clone, Debug, PartialEq)]
pub struct SampledCost {
    /// How far the count may be off by chance, at 95% confidence. `None` if no sample at all shows what one stands for.
    pub error: Option<f64>,
    /// The CPUs that have had samples in the node, in order.
    pub by_cpu: Vec<CpuCost>,
}

/// A node's samples on one CPU, and how much of the event they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuCost {
    pub cpu: usize,
    pub samples: u64,
    pub count: u64,
    pub error: f64,
}
