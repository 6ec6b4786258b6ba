//! What a worker's row says about the room that it has left. `capacity` works it out.

use pmuscope_events::Problem;
use serde::{Deserialize, Serialize};

use crate::bursts::Bursts;
use crate::percent;
use crate::value::Value;

/// A lower bound on the packets a second that a thread could take.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capacity {
    /// `None` if there is no bound, and `problem` then says why.
    pub packets_per_second: Option<f64>,
    /// The mean size of the bursts that the bound is from.
    pub burst: Option<u64>,
    /// How many of those there were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bursts: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Basis>,
    /// The share of its CPU that other tasks have left to the thread, if they have taken any. The bound is for a whole CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_share: Option<f64>,
    #[serde(flatten)]
    pub problem: Option<Problem>,
}

/// What a capacity is worked out from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The time of the largest bursts of which there were enough.
    LargestBursts,
    /// The time of all the thread's work, where its bursts do not show how the packets come.
    BusyTime,
    /// The time on the CPU, of a thread that blocks.
    CpuTime,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Headroom {
    pub bursts: Bursts,
    pub capacity: Capacity,
    /// The thread's rate over its capacity, which is an upper bound.
    pub load: Value<f64>,
}

impl Capacity {
    pub fn absent(why: Problem) -> Self {
        Self { packets_per_second: None, burst: None, bursts: None, from: None, cpu_share: None, problem: Some(why) }
    }

    /// What the bound is from, in words, or why there is none.
    pub fn origin(&self) -> String {
        let basis = match (self.from, self.bursts.zip(self.burst), &self.problem) {
            (Some(Basis::LargestBursts), Some((bursts, size)), _) => format!("{bursts} bursts of {size}"),
            (Some(Basis::CpuTime), ..) => "its time on the CPU".to_owned(),
            (_, _, Some(problem)) => problem.one_line(),
            _ => "its busy time".to_owned(),
        };
        match self.cpu_share {
            Some(share) => format!("{basis}, but other tasks leave it only {} of its CPU", percent(share)),
            None => basis,
        }
    }
}
