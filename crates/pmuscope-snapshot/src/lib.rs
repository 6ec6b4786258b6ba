//! The rows behind every output, and the table that shows them. Internal to pmuscope: any release may change it.
//!
//! A [`Snapshot`] is a list of [`Row`]s. A row has a [`Subject`], such as a node, a thread, a CPU or a sum, and a
//! [`Value`] for each event and metric. A session's rows start as [`Measured`] totals, from which
//! [`Counts::derive_events`] takes the probe's cost and scales what was sampled. The plan's [`Formulas`] then give the
//! metrics. A table is a list of [`Column`]s, each of which picks one value out of any row.
//!
//! A worker's row also has its [`Bursts`] by size, from which its [`Capacity`] follows.

mod advice;
mod bottleneck;
mod bursts;
mod capacity;
mod columns;
mod count;
mod deferred;
mod derive;
mod formulas;
mod headroom;
mod histogram;
mod json;
mod measured;
pub mod names;
mod off_cpu;
mod packets;
mod pools;
mod profile;
mod receive_path;
mod resource;
mod row;
mod row_json;
mod row_sums;
mod snapshot;
mod subject;
mod sum;
mod table;
mod text;
mod unhooked;
mod usage;
mod value;

pub use bottleneck::Bottleneck;
pub use bursts::{Bursts, NodeClass, PacketSource, SizeClass, interpolate, least_in_class, size_class};
pub use columns::{Cell, Column, Tally};
pub use count::Count;
pub use derive::{Gaps, NO_TURN};
pub use formulas::{Bound, Formulas, NOT_ON_THIS_CPU};
pub use headroom::{Basis, Capacity, Headroom};
pub use histogram::{BUCKETS, Histogram, bucket_of, least_in_bucket};
pub use json::{from_json, json};
pub use measured::{Measured, Named, Weighted};
pub use off_cpu::{KernelTime, OffCpuEstimate, UNMEASURED};
pub use packets::Packets;
pub use profile::{CallChain, ENOUGH_SAMPLES, FunctionPart, Profile, ProfiledFunction, Profiling};
pub use receive_path::{CpuCost, DRIVER, ReceivePath, SampledCost, Verdicts};
pub use resource::{FULL, Resource};
pub use row::{Counts, Row};
pub use row_sums::{formulas_of, sum_of_rows, sum_of_threads};
pub use snapshot::{BudgetUse, ControlAddress, NO_INTERFACE, NO_NODES, Note, Snapshot, Stat, State, Thread};
pub use subject::{
    Locality, ResourceKind, STARTED_LATER, Subject, Sum, TOTAL, ThreadId, UNATTRIBUTED, WAIT_OR_WORK, node_label,
};
pub use sum::{EventSum, MAY_WAIT, MetricSums, NO_CLOCK, ThreadSum};
pub use text::{ABSENT, aligned, at_most, decimal, percent, short};
pub use usage::Usage;
pub use value::{Key, Value, Values, saturating_sum};
