//! What pmuscope's tests and benchmarks share. None of it uses pmuscope, so it can judge pmuscope's answers.
//!
//! The crate panics on anything unexpected, and is the only one in which unsafe code is not confined.

#![allow(unsafe_code)]

pub mod babeltrace;
pub mod bpf;
#[cfg(target_arch = "x86_64")]
pub mod emulated_pmu;
pub mod figures;
pub mod guard;
pub mod interruptions;
pub mod kernel;
pub mod machines;
pub mod needs;
pub mod network;
pub mod oracle;
pub mod regcomp;
pub mod sysfs;
pub mod telemetry;
pub mod testpmd;
pub mod workload;
