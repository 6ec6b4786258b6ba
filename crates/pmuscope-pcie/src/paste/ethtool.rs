//! Lines of `NAME: NUMBER`, which are totals from `ethtool -S`, `show port xstats` or sysfs, or rates from mlnx_perf.

use itertools::Itertools;
use pmuscope_events::Problem;
use pmuscope_nic::NETDEV;

use super::listing::{Listing, count, cut_off};
use super::{testpmd, text};
use crate::counters::name_by_queue;

/// What mlnx_perf writes after a rate of bytes. The tool's other rates have no unit.
const BYTE_RATES: [&str; 2] = ["Bps", "bps"];
const OTHER_RATES: [&str; 3] = ["pps", "/s", "/sec"];
const MAX_NAME_BYTES: usize = 64;

struct CounterLine<'a> {
    number: usize,
    name: String,
    /// All that follows the name.
    value: &'a str,
    digits: &'a str,
    /// The word after the digits, which is a unit or the start of a remark.
    next_word: &'a str,
}

/// The lines under one command or heading.
struct PortSection<'a> {
    port: Option<&'a str>,
    lines: Vec<CounterLine<'a>>,
}

/// Parses the counters' lines. Any other line is a heading, a prompt or prose.
pub(super) fn parse(plain: &str) -> Result<Vec<Listing>, Problem> {
    let mut sections = vec![PortSection { port: None, lines: Vec::new() }];
    for (number, line) in text::lines(plain) {
        if let Some(port) = port_named_in(line) {
            sections.push(PortSection { port: Some(port), lines: Vec::new() });
        } else if let Some(section) = sections.last_mut() {
            section.lines.extend(unjoined(line).into_iter().filter_map(|line| CounterLine::parse(number, line)));
        }
    }
    sections.retain(|section| !section.lines.is_empty());
    // A report often quotes a counter or two before it shows the command.
    if let [first, second, ..] = &sections[..]
        && first.port.is_none()
        && 2 * first.lines.len() < second.lines.len()
    {
        sections.remove(0);
    }

    let all: Vec<&CounterLine<'_>> = sections.iter().flat_map(|section| &section.lines).collect();
    let is_rates = are_rates(plain, &all)?;
    // mlnx_perf writes a unit after every rate of bytes.
    if is_rates
        && let Some(last) = all.last()
        && last.name.contains("_bytes")
        && last.next_word.is_empty()
    {
        return Err(cut_off(&format!("in the number of {}", last.name)));
    }
    let mut listings = Vec::new();
    for PortSection { port, lines } in sections {
        let mut values = Vec::new();
        for line in lines {
            values.extend(line.count(is_rates)?.map(|count| (line.name, count)));
        }
        let values = name_by_queue(values);
        listings.extend(if is_rates { Listing::of_rates(port, values) } else { split_totals(port, values) });
    }
    Ok(listings)
}

/// The counters on a line. A web page runs the lines together where they were not marked as code.
fn unjoined(line: &str) -> Vec<&str> {
    let (mut counters, mut rest) = (Vec::new(), line.trim_start_matches("NIC statistics:").trim_start());
    while let Some((name, value)) = rest.split_once(": ") {
        let after = value.trim_start().trim_start_matches(|c: char| c.is_ascii_digit());
        if name.contains(' ')
            || after.len() == value.trim_start().len()
            || !(after.is_empty() || after.starts_with(' '))
        {
            break;
        }
        counters.push(&rest[..rest.len() - after.len()]);
        rest = after.trim_start();
    }
    if rest.is_empty() { counters } else { vec![line] }
}

/// The port in a command line such as `ethtool -S eth0`, or in one of testpmd's headings.
fn port_named_in(line: &str) -> Option<&str> {
    let command = ["ethtool -S ", "ethtool --statistics ", "mlnx_perf -i "];
    let Some((prompt, rest)) = command.iter().find_map(|command| line.split_once(command)) else {
        return testpmd::port_in_heading(line);
    };
    // Prose has no prompt, and goes on with a word that has no digit, as in "ethtool -S shows".
    let word = rest.trim_start().split([' ', '|', ';', '>', ',', ':']).next()?.trim_end_matches('.');
    let is_interface = word.contains(|c: char| c.is_ascii_digit()) || prompt.contains("$ ") || prompt.contains("# ");
    if is_interface && !word.is_empty() && !word.contains(['$', '<']) { Some(word) } else { None }
}

/// Tells rates from totals. Taking one for the other gives a wrong verdict, so doubt is an error.
fn are_rates(plain: &str, lines: &[&CounterLine<'_>]) -> Result<bool, Problem> {
    let has_unit =
        |line: &&CounterLine<'_>| BYTE_RATES.contains(&line.next_word) || OTHER_RATES.contains(&line.next_word);
    let says_totals = plain.contains("NIC statistics")
        || plain.contains("NIC extended statistics")
        || lines.iter().any(|line| line.name == "rx_good_packets");
    let is_mlnx_perf = plain.contains("mlnx_perf")
        || plain.contains("Sampling started")
        || lines.iter().any(|line| BYTE_RATES.contains(&line.next_word));
    if lines.iter().all(has_unit) || (is_mlnx_perf && !says_totals) {
        return Ok(true);
    }
    // mlnx_perf separates the thousands of every number, and ethtool those of none.
    let mut large = lines.iter().filter(|line| line.digits.len() > 3).peekable();
    let is_all_separated = large.peek().is_some() && large.all(|line| line.digits.contains(','));
    let why = if lines.iter().any(has_unit) {
        "some of its numbers have a unit of time, and others have none"
    } else if is_all_separated && !says_totals && !plain.contains("ethtool -S") {
        "its thousands are separated as mlnx_perf's are, but it has none of mlnx_perf's units"
    } else {
        return Ok(false);
    };
    Err(Problem::new(format!("it is ambiguous whether these are totals or rates: {why}")).fix(
        "give the whole output of `ethtool -S IF`, with its heading, or the whole output of `mlnx_perf -i IF -c 1`",
    ))
}

/// Splits totals into readings. Some drivers have a name or two twice, and then the first counts.
fn split_totals(port: Option<&str>, values: Vec<(String, u64)>) -> Vec<Listing> {
    let distinct = values.iter().map(|(name, _)| name).unique().count();
    let has_several = 2 * (values.len() - distinct) > distinct;
    let (mut listings, mut current) = (Vec::new(), Listing::of(port));
    for (name, value) in values {
        // Each reading starts with the same name, unless the text starts in the middle of one.
        if has_several && current.statistics.get_index_of(&name).is_some_and(|at| 2 * at < current.statistics.len()) {
            listings.push(std::mem::replace(&mut current, Listing::of(port)));
        }
        current.statistics.entry(name).or_insert(value);
    }
    listings.push(current);
    listings
}

impl<'a> CounterLine<'a> {
    fn parse(number: usize, line: &'a str) -> Option<Self> {
        // A remark after the number may have colons of its own, and so may a name such as `[0]: rx_bytes`.
        let (name, value) = line.match_indices(':').take(2).find_map(|(at, _)| {
            let value = line[at + 1..].trim_start();
            if value.starts_with(|c: char| c.is_ascii_digit()) { Some((&line[..at], value)) } else { None }
        })?;
        // A part of dpdk-telemetry.py's indented JSON has quotes and commas. A comma after separated thousands is a cut.
        let name = name.trim().trim_matches('"');
        let value = if value.matches(',').count() == 1 { value.trim_end_matches(',') } else { value };
        let name = match name.rsplit_once("/statistics/") {
            Some((_, file)) => format!("{NETDEV}{file}"),
            None => name.split_whitespace().collect::<Vec<_>>().join(" "),
        };
        let (digits, rest) = value.split_at(value.find([' ', '/']).unwrap_or(value.len()));
        let next_word = rest.split_whitespace().next().unwrap_or_default();
        if is_name(&name) { Some(Self { number, name, value, digits, next_word }) } else { None }
    }

    /// People add thousands separators, and remarks such as `<--- this one`. Only a rate may have a fraction.
    fn count(&self, is_rate: bool) -> Result<Option<u64>, Problem> {
        let whole = match self.digits.split_once('.') {
            Some((whole, fraction)) if is_rate && fraction.bytes().all(|byte| byte.is_ascii_digit()) => whole,
            _ => self.digits,
        };
        match count(whole) {
            Some(count) if !self.next_word.starts_with(|c: char| c.is_ascii_digit()) => Ok(Some(count)),
            // Such a line is a host and a port, or a file and a line.
            _ if !self.name.contains('_') => Ok(None),
            _ => Err(Problem::new(format!(
                "line {}: `{:.40}` is not a count of {}: it was changed, or cut off",
                self.number, self.value, self.name
            ))
            .fix("paste it as it was printed: `ethtool -S IF > FILE` saves all of it")),
        }
    }
}

/// Tells a counter's name from the start of a sentence. Some drivers' names are words, such as `ucast pkts rx`.
fn is_name(name: &str) -> bool {
    let is_spelled = name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-[]#: ".contains(c));
    let own = name.rsplit(": ").next().unwrap_or(name);
    let is_direction = |word: &str| word.eq_ignore_ascii_case("rx") || word.eq_ignore_ascii_case("tx");
    let is_like_one = match (own.contains(' '), own.contains(['_', '.'])) {
        (false, has_separator) => has_separator,
        (true, false) => own.starts_with('[') || own.split(' ').any(is_direction),
        (true, true) => false,
    };
    is_spelled && is_like_one && name.len() <= MAX_NAME_BYTES
}
