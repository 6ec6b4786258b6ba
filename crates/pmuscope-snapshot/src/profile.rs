//! The functions inside a node or a thread, from samples.

use std::sync::Arc;

use pmuscope_events::Problem;
use serde::{Deserialize, Serialize};

/// With fewer samples than these, a share may be off by ten points or more.
pub const ENOUGH_SAMPLES: u64 = 100;

/// How the profiles of a snapshot were taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profiling {
    pub event: Arc<str>,
    /// What the event counts in: `ns`, or else its own name.
    pub unit: Arc<str>,
    /// The samples a second that were asked of each thread.
    pub frequency: u64,
    pub samples: u64,
    /// The samples that the kernel had no room for, and how often it held the event back for its cost.
    pub lost: u64,
    pub throttled: u64,
    /// Whether samples were taken in the kernel too, and whether the hardware gave each its exact instruction.
    pub kernel: bool,
    pub precise: bool,
    /// The only node whose profile was kept, under `--node`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// What one sample costs a thread, and the share of the time that this took on the thread that had the most.
    pub sample_ns: Option<f64>,
    pub overhead_percent: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub event: Arc<str>,
    pub samples: u64,
    /// Whether there are fewer than [`ENOUGH_SAMPLES`].
    #[serde(default)]
    pub too_few: bool,
    /// Each function that was running, the costliest first.
    pub functions: Vec<ProfiledFunction>,
    /// The call chains, if those were taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<CallChain>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProfiledFunction {
    pub name: Arc<str>,
    /// The name of the file that has the function.
    pub object: Arc<str>,
    pub samples: u64,
    /// How much of the event those samples stand for.
    #[serde(default)]
    pub count: u64,
    /// That count as a share of the profile's, and for each of the row's packets.
    pub share: f64,
    pub per_packet: Option<f64>,
    /// The parts that were in functions which the compiler has inlined here, by the innermost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inlined: Vec<FunctionPart>,
    /// The parts by source line, each named `FILE:LINE`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lines: Vec<FunctionPart>,
}

/// Some of a function's samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FunctionPart {
    pub name: Arc<str>,
    pub samples: u64,
    pub count: u64,
    /// The count as a share of the whole profile's.
    pub share: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallChain {
    /// The outermost function comes first. Inlined functions are frames too.
    pub frames: Vec<Arc<str>>,
    pub samples: u64,
    pub count: u64,
}

impl Profiling {
    pub fn notes_on_losses(&self) -> Vec<Problem> {
        let (lost, throttled, mut notes) = (self.lost, self.throttled, Vec::new());
        if lost > 0 {
            let problem = Problem::new(format!("{lost} samples were lost, and the rest stand for them"));
            notes.push(problem.fix("lower -F, or give the command a CPU of its own"));
        }
        if throttled > 0 {
            let problem =
                Problem::new(format!("the kernel throttled the samples {throttled} times, so some time has none"));
            notes.push(problem.fix("lower -F"));
        }
        notes
    }
}
