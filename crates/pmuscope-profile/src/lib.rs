//! Sampling another process's threads or the kernel, and naming their functions. Internal to pmuscope: any release may change it.
//!
//! A [`Profiler`] opens a sampling `event`, after a `trial`, on each of some [`LiveThread`]s. A `thread` takes the samples from its event's `ring`,
//! and gives each to the node that its worker has claimed it for. The `space` turns addresses into places in files while the
//! process lives, and `names` later finds the function at each place: in the `symbols` and `dwarf` of an `elf` file and its `debug_files`, or in the
//! `kernel`'s list. `rows` puts the result into a snapshot.
//!
//! A [`KernelSampler`] samples whole `cpus` in the kernel, and leaves what the call chains mean to its caller.

mod cpus;
mod debug_files;
mod dwarf;
mod elf;
mod event;
mod kernel;
mod names;
mod options;
mod profiler;
mod ring;
mod rows;
mod space;
mod symbols;
mod task;
mod thread;
mod trial;
mod unsampled_kernel;

pub use cpus::{KernelRecord, KernelSample, KernelSampler, SampledSpan, monotonic_time};
pub use kernel::KernelSymbols;
pub use names::{KERNEL, NamedPlace, Symboliser};
pub use options::ProfileOptions;
pub use profiler::Profiler;
pub use ring::{CodeAddress, ThreadRecord};
pub use space::{AddressSpace, CodePlace};
pub use task::LiveThread;
