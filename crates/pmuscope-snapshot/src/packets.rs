//! The packets of a network interface, which `stat --per-packet` and `xdp` divide by.

use serde::{Deserialize, Serialize};

use crate::value::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Packets {
    pub interface: String,
    /// Which of the interface's counters were added up.
    pub counter: String,
    /// By how much those counters grew.
    pub count: Value<u64>,
}
