//! Tracing. A worker writes a `ring` in its block. A `drain` turns what is new there into a CTF trace: `metadata`
//! describes its classes of record, `stream` writes a thread's file, and `clock` turns ticks into the time of day.
//! `read` reads such a trace back.

mod clock;
mod directory;
mod drain;
mod metadata;
mod read;
mod record;
pub(crate) mod ring;
mod stream;

pub use clock::{CLOCK_FILE, Line, Moment};
pub use directory::prepare_trace_dir;
pub use drain::{Drain, Drained, Extent};
pub use metadata::{Class, Kind};
pub use read::{Entry, Event, StreamReader, TraceReader};
pub use record::{Call, MAX_MARKS};
pub use ring::{Ring, RingDescription};
