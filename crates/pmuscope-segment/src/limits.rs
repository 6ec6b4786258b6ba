//! The limits that the segment's format sets on a session.

/// The most nodes in a session.
pub const MAX_NODES: usize = 1024;
/// The most threads in a session.
pub const MAX_THREADS: usize = 512;
/// The most scopes that a thread can have open.
pub const MAX_DEPTH: usize = 32;
/// The longest name of an application, a node or a thread.
pub const MAX_NAME_BYTES: usize = 64;
/// The most marks in a session.
pub const MAX_MARKS: usize = 1024;
/// The most nodes of one thread that have a cost by burst size.
pub(crate) const MAX_STUDIED_NODES: usize = 128;
