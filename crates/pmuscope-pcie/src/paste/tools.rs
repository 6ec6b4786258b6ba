//! Telling which tool has printed a text, and handing the text to that tool's parser.

use itertools::Itertools;
use pmuscope_events::Problem;

use super::listing::{Listing, count};
use super::{ethtool, ethtool_stats, telemetry, testpmd, text, vpp};

const MAX_PORTS: usize = 256;

/// Every listing in a file's text, in order. There is at least one.
pub(super) fn listings_in(file: &str, raw: &str) -> Result<Vec<Listing>, Problem> {
    let plain = text::plain(raw);
    let mut listings = if ethtool_stats::is_in(&plain) {
        ethtool_stats::parse(&plain)?
    } else if vpp::is_in(&plain) {
        vpp::parse(&plain)
    } else if telemetry::is_in(&plain) {
        telemetry::parse(&plain)?
    } else {
        // The xstats have all that `show port stats` has, and more.
        let listings = ethtool::parse(&plain)?;
        let has_xstats = listings.iter().any(|listing| listing.statistics.contains_key("rx_good_packets"));
        if testpmd::is_in(&plain) && !has_xstats { testpmd::parse(&plain) } else { listings }
    };
    listings.retain(|listing| !listing.statistics.is_empty());
    if listings.iter().map(|listing| &listing.port).unique().count() > MAX_PORTS {
        let problem = Problem::new(format!("it has more than the limit of {MAX_PORTS} ports"));
        return Err(problem.fix("keep those of one card"));
    }
    let Some(last) = listings.last_mut() else {
        return Err(Problem::new("it has no line such as `rx_packets: 1234`")
            .fix("give the output of `ethtool -S IF`, or of testpmd's `show port xstats N`"));
    };
    let digits = &raw[raw.trim_end_matches(|c: char| c.is_ascii_digit() || c == ',').len()..];
    last.ends_in_number = last.statistics.last().is_some_and(|(_, value)| count(digits) == Some(*value));
    Ok(listings.into_iter().map(|listing| Listing { file: file.to_owned(), ..listing }).collect())
}
