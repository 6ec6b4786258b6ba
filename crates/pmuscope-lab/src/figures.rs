//! The manual's table of costs in instructions, to which the lab holds the code.

const MANUAL: &str = include_str!("../../../docs/performance.md");

/// What is wrong with a cost, if it is over its row's "must" or more than 10% from the row's figure for this guest.
pub fn mismatch(name: &str, instructions: u64) -> Option<String> {
    let row = MANUAL.lines().find_map(|line| line.strip_prefix(&format!("| {name} |")));
    let Some(row) = row else { return Some(format!("the manual has no row for {name}: {instructions}")) };
    let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim().replace(',', "").parse::<u64>().ok()));
    let has_64_bits = std::env::var("PMUSCOPE_LAB").is_ok_and(|guest| guest.contains("64bit"));
    let figure = cells[usize::from(has_64_bits)].expect("a figure for each guest");
    // A "must" is for 64-bit counters.
    let must = if has_64_bits { cells[2].unwrap_or(u64::MAX) } else { u64::MAX };
    // A later compiler may save one instruction, which is more than 10% of the smallest figures.
    let is_near = 10 * instructions.abs_diff(figure) <= figure || instructions + 1 == figure;
    let is_off = instructions > must || !is_near;
    is_off.then(|| format!("{name}: {instructions} instructions, and the manual has{row}"))
}
