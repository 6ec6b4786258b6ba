//! pmuscope's C library. The headers in `include/` document each function, and what its caller must promise.
//!
//! `session`, `probe`, `trace` and `counters` implement `pmuscope.h`, `plugin` implements `pmuscope/plugin.h`, and `pmu`
//! implements `rte_pmu.h`. `boundary` turns strings, errors and panics into what C can take, and `locks` keeps a forked
//! child from finding a lock taken.
//!
//! Cargo builds a static library, from which `cargo xtask dist` makes ones that export only `pmuscope_*`.

mod allocator;
mod boundary;
mod counters;
mod hooks;
mod listing;
mod locks;
mod plugin;
mod pmu;
mod probe;
mod session;
mod trace;
