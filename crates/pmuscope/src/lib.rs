//! Where a packet-processing loop spends its cycles: per stage and per packet, counted by the worker itself.
//!
//! A [`Session`] is one application's counting. Once it is [installed](Session::install), one line measures a block
//! ([`scope!`]), a function (`#[pmuscope::node]`) or a future ([`Measurable::measured`]), on any thread. Any thread can
//! take a [`Snapshot`] of the totals without disturbing the others. In it every [`Value`] is exact, estimated or absent.
//!
//! ```
//! fn parse(burst: &[&[u8]]) {
//!     pmuscope::scope!("parse", burst.len());
//!     // ...
//! }
//!
//! let session = pmuscope::Session::open(Default::default())?.install()?;
//! parse(&[b"one", b"two"]);
//! println!("{}", session.close()?);
//! # Ok::<(), pmuscope::Error>(())
//! ```
//!
//! The hottest loops name their stages as [`Node`]s and give each worker thread a [`Probe`], which reads the counters
//! once per stage boundary, with no system call:
//!
//! ```
//! # fn receive() -> u32 { 32 }
//! # fn forward() {}
//! let session = pmuscope::Session::open("--name fwd --bundle inst-and-clock".parse()?)?;
//! let (rx, route) = (session.node("rx")?, session.node("route")?);
//!
//! let mut probe = session.probe("worker-0")?; // on the worker thread
//! for _ in 0..1000 {
//!     probe.begin();
//!     let packets = receive();
//!     if packets == 0 {
//!         probe.idle(rx); // an empty poll, kept apart from the work
//!         continue;
//!     }
//!     probe.lap(rx, packets);
//!     forward();
//!     probe.lap(route, packets);
//! }
//!
//! let snapshot = session.close()?;
//! println!("{snapshot}");
//! assert_eq!(snapshot.nodes().find(|row| row.node() == "route").map(|row| row.packets()), Some(32_000));
//! # Ok::<(), pmuscope::Error>(())
//! ```
//!
//! Code that is not a flat loop can nest its nodes, with [`Probe::scope`].
//! [`Counters`] gives raw counts on the calling thread, without a session.
//!
//! The library does not panic, print, install signal handlers, or change a sysctl or a limit.

#![warn(missing_docs)]

mod ambient;
mod build_id;
mod control;
mod counters;
mod ending;
mod error;
#[doc(hidden)]
pub mod flags;
mod grammar;
mod imports;
mod name;
mod options;
mod output;
mod placement;
mod plain_frame;
#[doc(hidden)]
pub mod plugin;
mod posix;
mod probe;
mod session;
mod snapshot;
mod steering;
mod telemetry;
mod trace;
#[doc(hidden)]
pub mod trial;
mod waker;
mod watcher;
mod worker;

pub use ambient::{AmbientScope, Measurable, MeasuredFuture};
#[doc(hidden)]
pub use ambient::{Site, TooBigForFuture, call_once, never_called};
pub use counters::{Counters, Status};
pub use error::{Error, ErrorKind};
pub use options::Options;
#[cfg(feature = "attribute")]
pub use pmuscope_macros::node;
pub use probe::{Mark, Node, Probe, Scope};
pub use session::Session;
pub use snapshot::{NodeRow, Snapshot, Value};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct ManualsExamples;
