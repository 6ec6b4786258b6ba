//! The one reader, from a segment's words to rows.
//!
//! `contents` finds the blocks of one epoch, `thread` makes the rows of one block, and `whole` puts them together.

mod accounts;
mod contents;
mod dead_events;
mod group;
mod notes;
mod reported;
mod sizes;
mod thread;
mod whole;

pub(crate) use contents::Mapped;
pub use contents::{Contents, Position, Viewpoint, read_parts};
pub use thread::ThreadReader;
pub use whole::read_segment;
