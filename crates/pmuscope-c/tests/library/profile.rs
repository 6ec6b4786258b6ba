//! A profile on a PMU's own overflow. `tests/profile` has the rest, on this machine.

use pmuscope_lab::require;

use crate::support::Host;
use crate::support::profiled::{Profiled, assert_known_shares};

#[test]
fn the_default_event_is_cycles_where_they_count_and_each_sample_is_its_nodes() {
    require!(lab);
    let host = Host::new().unwrap();
    let snapshot = assert_known_shares(&host, &Profiled::start(&host, "laps", "-e cycles,instructions"), 2000.0);
    assert_eq!(snapshot["profiling"]["event"], "cycles");
}
