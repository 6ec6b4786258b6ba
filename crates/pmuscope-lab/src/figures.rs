//! Checks a cost in instructions against its limit, and against the figure that the manual gives for it.

const MANUAL: &str = include_str!("../../../docs/performance.md");

/// The most instructions that an operation may take with 64-bit counters, under the name of its row in the manual.
const LIMITS: &[(&str, u64)] = &[
    ("read one counter", 20),
    ("read four", 50),
    ("read four, `cycles` not listed first", 50),
    ("`lap`", 64),
    ("`lap`, counting off", 4),
    ("`lap`, `inst-and-clock` with `--histogram`", 85),
    ("`lap`, `inst-and-clock`, sampled under `--budget`", 80),
    ("a scope, both ends", 135),
    ("a scope, unsampled burst", 40),
    ("`lap`, traced", 200),
    ("`begin`", 83),
    ("`begin`, unsampled burst", 51),
    ("`begin` and three laps, full bursts", 260),
    ("the same, with sizes of 1 to 32", 260),
    ("the same, unsampled", 123),
    ("the `begin` that switches plans", 10_000),
    ("C: `pmuscope_lap`", 68),
    ("C: `pmuscope_lap`, while a profile runs", 67),
    ("C: `pmuscope_lap`, counting off", 4),
    ("C: `pmuscope_enter` and `pmuscope_leave`", 145),
    ("C: `rte_pmu_read`", 32),
    ("An ambient scope inside another", 150),
    ("An ambient scope, no session", 6),
];

/// What is wrong with a cost, if it is over its limit or more than 10% from the manual's figure for this guest.
pub fn mismatch(name: &str, instructions: u64) -> Option<String> {
    let has_64_bits = std::env::var("PMUSCOPE_LAB").is_ok_and(|guest| guest.contains("64bit"));
    for &(limited, limit) in LIMITS {
        // Without this check, an operation that was renamed would lose its limit in silence.
        assert!(row_of(limited).is_some(), "{limited} has a limit, and no row in the manual");
        if has_64_bits && limited == name && instructions > limit {
            return Some(format!("{name}: {instructions} instructions, and the limit is {limit}"));
        }
    }

    let Some(row) = row_of(name) else { return Some(format!("the manual has no row for {name}: {instructions}")) };
    let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().replace(',', "").parse::<u64>().ok()));
    let figure = cells[usize::from(has_64_bits)].expect("a figure for each guest");
    // A later compiler may save one instruction, which is more than 10% of the smallest figures.
    if 10 * instructions.abs_diff(figure) > figure && instructions + 1 != figure {
        return Some(format!("{name}: {instructions} instructions, and the manual has{row}"));
    }
    None
}

/// An operation's row in the manual, after the name. The cells start with the figures for 32-bit and 64-bit counters.
fn row_of(name: &str) -> Option<&'static str> {
    let start = format!("| {name} |");
    MANUAL.lines().find_map(|line| line.strip_prefix(start.as_str()))
}
