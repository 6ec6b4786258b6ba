//! The JSON of DPDK's `/ethdev/xstats` and `/ethdev/stats`, with or without the object that names the command.

use indexmap::IndexMap;
use pmuscope_events::Problem;
use serde_json::Value;

use super::listing::{BASIC, Listing, cut_off};
use super::text;

pub(super) fn is_in(plain: &str) -> bool {
    let first = ["\"rx_", "\"tx_", "\"ipackets\""].iter().filter_map(|key| plain.find(key)).min();
    first.is_some_and(|at| plain[..at].contains('{'))
}

pub(super) fn parse(plain: &str) -> Result<Vec<Listing>, Problem> {
    // No name has a space in it, so this also mends one that a terminal has folded.
    let joined = text::unfolded(plain).replace(' ', "");
    let (mut listings, mut rest) = (Vec::new(), joined.as_str());
    // Only an innermost object can be a set of counters.
    while let Some(end) = rest.find('}') {
        if let Some(start) = rest[..end].rfind('{') {
            listings.extend(listing(&rest[start..=end], port_asked_for(&rest[..start]))?);
        }
        rest = &rest[end + 1..];
    }
    if is_in(rest) {
        return Err(cut_off("before the end of its JSON").fix("ask dpdk-telemetry.py for `/ethdev/xstats,PORT` again"));
    }
    Ok(listings)
}

/// The counters in a JSON object, or `None` for the reply to another command.
fn listing(object: &str, port: Option<&str>) -> Result<Option<Listing>, Problem> {
    if !["\"rx_good_", "\"tx_good_", "\"ipackets\"", "\"rx_packets"].iter().any(|key| object.contains(key)) {
        return Ok(None);
    }
    let values: IndexMap<String, Value> = serde_json::from_str(object)
        .map_err(|error| Problem::new(format!("its JSON is damaged: {error}")).fix("paste it as it was printed"))?;
    let mut listing = Listing::of(port);
    for (name, value) in values {
        let xstat = BASIC.iter().find(|[_, _, stat, _]| *stat == name).map_or(name.as_str(), |[xstat, ..]| xstat);
        // `/ethdev/stats` has a list for each counter of the queues.
        if !value.is_array() {
            let not_a_count = || {
                Problem::new(format!("`{:.40}` is not a count of {name:.64}", value.to_string()))
                    .fix("paste it as it was printed")
            };
            listing.statistics.insert(xstat.to_owned(), value.as_u64().ok_or_else(not_a_count)?);
        }
    }
    Ok(Some(listing))
}

/// The port in the last command of some text, such as `/ethdev/xstats,0`.
fn port_asked_for(text: &str) -> Option<&str> {
    let (_, parameters) = text.rsplit_once("stats,")?;
    parameters.split(|c: char| !c.is_ascii_digit()).next().filter(|digits| !digits.is_empty())
}
