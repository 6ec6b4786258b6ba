//! The clocks by which epochs and traces are timed.

use std::fs;

pub use pmuscope_counter::Moment;
use rustix::time::ClockId;

/// Nanoseconds by the clock that epochs are timed with.
pub fn now() -> u64 {
    pmuscope_counter::nanoseconds(ClockId::Monotonic)
}

/// How many nanoseconds the caller's [`now`] is ahead of the host's. That is 0 outside a time namespace.
pub fn monotonic_offset() -> i64 {
    let offset = || {
        // The file describes the namespace of the caller's children, which differs from its own after an unshare(2).
        let [own, childrens] = ["time", "time_for_children"].map(|name| fs::read_link(format!("/proc/self/ns/{name}")));
        if own.ok()? != childrens.ok()? {
            return None;
        }
        let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
        let mut fields = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
        let (seconds, nanoseconds) = (fields.next()?.parse::<i64>().ok()?, fields.next()?.parse().ok()?);
        seconds.checked_mul(1_000_000_000)?.checked_add(nanoseconds)
    };
    offset().unwrap_or(0)
}
