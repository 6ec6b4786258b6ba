//! The rates that ethtool_stats.pl prints, such as `Ethtool(eth0    ) stat:  1000 (  1,000) <= rx_packets /sec`.

use std::sync::LazyLock;

use indexmap::IndexMap;
use pmuscope_events::Problem;
use pmuscope_nic::Driver;
use regex_lite::Regex;

use super::listing::{Listing, cut_off};
use super::text;

const HEADING: &str = "Show adapter(s)";
const AGAIN: &str = "run `ethtool_stats.pl --dev IF` again";
const START: &str = "Ethtool(";

/// What follows [`START`]: the interface, the rate and the counter's name.
static LINE: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(r"^ ?([^ )]+) ?\) stat: ?(-?\d+) ?(?:\([-\d,. ]*\))? ?(?:<=|≤|⇐) ?(.{1,64}?) ?/sec")
});

pub(super) fn is_in(plain: &str) -> bool {
    plain.contains(START)
}

/// Parses each interval's rates. The tool can watch several interfaces at once.
pub(super) fn parse(plain: &str) -> Result<Vec<Listing>, Problem> {
    let mut listings = Vec::new();
    for interval in text::unfolded(plain).split(HEADING) {
        let mut ports: IndexMap<&str, Vec<(String, u64)>> = IndexMap::new();
        for line in interval.split(START).skip(1) {
            let broken = || cut_off(&format!("or changed at `{START}{line:.48}`")).fix(AGAIN);
            let (_, [port, rate, name]) = LINE.captures(line).ok_or_else(broken)?.extract();
            if !rate.starts_with('-') {
                ports.entry(port).or_default().push((name.to_owned(), rate.parse().map_err(|_| broken())?));
            } else if !Driver::all().any(|driver| driver.gauges.has(name)) {
                return Err(Problem::new(format!("{name} went down, so it was reset during the listing")).fix(AGAIN));
            }
        }
        listings.extend(ports.into_iter().flat_map(|(port, rates)| Listing::of_rates(Some(port), rates)));
    }
    Ok(listings)
}
