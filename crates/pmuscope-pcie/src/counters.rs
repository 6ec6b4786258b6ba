//! A NIC's statistics at two moments, and reading them from pasted text.

use std::path::Path;

use indexmap::IndexMap;
use pmuscope_events::Problem;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::paste;

/// What `ethtool -S` prints, or DPDK's xstats.
pub type Statistics = IndexMap<String, u64>;

/// Two readings of a NIC's statistics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// Where they are from, in words.
    pub source: String,
    /// The driver, if something other than their names says so.
    pub driver: Option<String>,
    /// The time between them.
    pub seconds: f64,
    /// The first.
    pub before: Statistics,
    /// The second.
    pub after: Statistics,
}

/// From a file with the output of `ethtool -S`, of testpmd's `show port xstats` or of `/ethdev/xstats`.
pub fn read_statistics(path: &Path) -> Result<Statistics, Problem> {
    paste::read(path, Counters::parse)
}

impl Counters {
    /// The same from its text. A line that is not `NAME: NUMBER` is a heading, a prompt or prose.
    pub fn parse(text: &str) -> Result<Statistics, Problem> {
        let (mut statistics, mut repeats) = (Statistics::new(), 0);
        for (number, line) in paste::lines(text) {
            for (name, value) in in_line(line).map_err(|problem| problem.context(format!("line {number}")))? {
                repeats += usize::from(statistics.contains_key(&name));
                statistics.entry(name).or_insert(value);
            }
        }
        // Some drivers have a name or two twice.
        if repeats * 2 > statistics.len() {
            return Err(Problem::new("it has its counters twice: two readings, or two ports").fix("keep one to a file"));
        }
        if statistics.is_empty() {
            let why = if text.contains("Ethtool(") { ", and these are ethtool_stats.pl's rates" } else { "" };
            return Err(Problem::new(format!("it has no line such as `rx_packets: 1234`{why}"))
                .fix("give the output of `ethtool -S IF`, or DPDK's xstats"));
        }
        Ok(statistics)
    }
}

fn in_line(line: &str) -> Result<Vec<(String, u64)>, Problem> {
    if let Some(json) = line.find("{\"/ethdev/xstats\"").and_then(|at| serde_json::from_str::<Value>(&line[at..]).ok())
    {
        let all = json["/ethdev/xstats"].as_object().into_iter().flatten();
        return Ok(all.filter_map(|(name, value)| Some((name.clone(), value.as_u64()?))).collect());
    }
    let Some((name, value)) = line.rsplit_once(':') else { return Ok(Vec::new()) };
    // dpdk-telemetry.py indents its JSON on a terminal.
    let (name, value) = (name.trim().trim_matches('"'), value.trim().trim_end_matches(','));
    let is_name = name.contains(['_', '.']) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if !is_name || !value.starts_with(|c: char| c.is_ascii_digit()) {
        return Ok(Vec::new());
    }
    // People add thousands separators, and remarks such as `<--- this one`.
    let (digits, remark) = value.split_once(char::is_whitespace).unwrap_or((value, ""));
    let is_whole =
        digits.split(',').skip(1).all(|group| group.len() == 3) && !remark.starts_with(|c: char| c.is_ascii_digit());
    match digits.replace(',', "").parse() {
        Ok(count) if is_whole => Ok(vec![(name.to_owned(), count)]),
        // A host and a port, or a file and a line.
        _ if !name.contains('_') => Ok(Vec::new()),
        _ => Err(Problem::new(format!("`{value:.40}` is not a count of {name:.64}")).fix("paste it as it was printed")),
    }
}
