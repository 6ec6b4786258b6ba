//! Steering: everything that a session does to its workers. A worker knows none of it.
//!
//! An `epoch` opens each thread's counters, and `workers` gives the thread a block of the segment. Together they are an
//! assignment, which goes to the worker's mailbox with any of the `calibrations` that suit it. `steer` replaces the
//! assignments of workers that are running, and `rotate` does that for each turn of a group, by the `schedule`.
//! `tracing` switches their tracepoints, and saves their rings. A `command` also tells each plug-in's `follower`, and `nodes`
//! keeps the names. `report` keeps what plug-ins say of their host, and `profiling` has the workers claim samples.

mod calibrations;
mod command;
mod epoch;
mod follower;
mod missing;
mod nodes;
mod notes;
mod opening;
mod profiling;
mod report;
mod reporting;
mod rotate;
mod schedule;
mod settings;
mod steer;
mod tracing;
mod workers;

pub use command::SteeringCommand;
pub(crate) use epoch::Epoch;
pub use follower::Follower;
pub use notes::Lasts;
pub(crate) use profiling::RunningProfile;
pub(crate) use steer::Steered;
pub(crate) use workers::WorkerThread;
pub use workers::Workers;
