//! A target for each parser that pmuscope has of its own. libFuzzer runs them, and so does a seeded test.
//!
//! No input may make one panic or hang, or put a control character into a message. Whatever is accepted is then used as
//! the commands would use it.

mod captures;
mod command;
mod files;
mod harness;
mod hosts;
mod outputs;
mod pcie;
mod programs;
mod records;
mod stored;
mod text;
mod traces;

use harness::lines;

#[derive(Debug)]
pub struct FuzzTarget {
    /// What `cargo xtask fuzz` calls the target.
    pub name: &'static str,
    /// Runs the parser, and says whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that the parser accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [FuzzTarget; 27] = [
    FuzzTarget { name: "events", run: text::events, seeds: || lines(text::EVENT_SEEDS) },
    FuzzTarget { name: "event-lists", run: text::event_list, seeds: || lines(text::EVENT_LIST_SEEDS) },
    FuzzTarget { name: "event-tables", run: text::event_table, seeds: || lines(text::EVENT_TABLE_SEEDS) },
    FuzzTarget { name: "formulas", run: text::formula, seeds: || lines(text::FORMULA_SEEDS) },
    FuzzTarget { name: "bundles", run: text::bundle, seeds: text::bundle_seeds },
    FuzzTarget { name: "options", run: text::options, seeds: || lines(text::OPTION_SEEDS) },
    FuzzTarget { name: "telemetry", run: text::request, seeds: || lines(text::REQUEST_SEEDS) },
    FuzzTarget { name: "segments", run: files::segment, seeds: files::segment_seeds },
    FuzzTarget { name: "snapshots", run: files::snapshot, seeds: files::snapshot_seeds },
    FuzzTarget { name: "stored", run: stored::file, seeds: stored::seeds },
    FuzzTarget { name: "outputs", run: outputs::outputs, seeds: outputs::seeds },
    FuzzTarget { name: "earlier-outputs", run: files::earlier_output, seeds: files::earlier_output_seeds },
    FuzzTarget { name: "traces", run: traces::trace, seeds: traces::trace_seeds },
    FuzzTarget { name: "trace-reports", run: traces::report, seeds: traces::report_seeds },
    FuzzTarget { name: "dpdk-traces", run: traces::align, seeds: traces::align_seeds },
    FuzzTarget { name: "elf", run: programs::elf, seeds: programs::elf_seeds },
    FuzzTarget { name: "mappings", run: programs::mappings, seeds: programs::mapping_seeds },
    FuzzTarget { name: "kallsyms", run: programs::kallsyms, seeds: programs::kallsyms_seeds },
    FuzzTarget { name: "samples", run: records::sample, seeds: records::sample_seeds },
    FuzzTarget { name: "logs", run: records::logs, seeds: records::log_seeds },
    FuzzTarget { name: "netlink", run: records::netlink, seeds: records::netlink_seeds },
    FuzzTarget { name: "hosts", run: hosts::files, seeds: hosts::seeds },
    FuzzTarget { name: "captures", run: captures::capture, seeds: captures::seeds },
    FuzzTarget { name: "pasted", run: pcie::pasted, seeds: pcie::pasted_seeds },
    FuzzTarget { name: "ethtool", run: pcie::ethtool, seeds: pcie::ethtool_seeds },
    FuzzTarget { name: "lspci", run: pcie::lspci, seeds: pcie::lspci_seeds },
    FuzzTarget { name: "readings", run: pcie::readings, seeds: pcie::reading_seeds },
];
