//! VPP's `show hardware-interfaces`, for the interfaces that DPDK drives. VPP leaves out each counter that is 0.

use super::listing::{BASIC, Listing, count};
use super::text;
use crate::device::parse_id;

const EXTENDED: &str = "extended stats:";

pub(super) fn is_in(plain: &str) -> bool {
    let is_own = |line: &str| line == EXTENDED || line.starts_with("rx frames ok") || line.starts_with("tx frames ok");
    text::lines(plain).any(|(_, line)| is_own(line))
}

pub(super) fn parse(plain: &str) -> Vec<Listing> {
    let (mut listings, mut current) = (Vec::new(), Listing::default());
    for (_, line) in text::lines(plain) {
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            [name, index, "up" | "down", _] if count(index).is_some() => {
                listings.push(std::mem::replace(&mut current, Listing::of(Some(name))));
            }
            ["Link", "speed:", speed, unit, ..] => current.port_mbps = megabits(speed, unit),
            ["pci:", "device", id, ref rest @ ..] => {
                current.id = parse_id(id);
                // VPP writes the function with two digits.
                current.address =
                    rest.iter().find_map(|word| word.replace(".0", ".").parse().ok().or(word.parse().ok()));
            }
            // Without the extended counters, those that are missing are not known to be 0.
            ["extended", "stats:"] => current.omits_zeros = true,
            [ref name @ .., value] => {
                // Older releases write the xstats' names with spaces.
                let name = name.join("_");
                let name = BASIC.iter().find(|[.., vpp]| *vpp == name).map_or(name.as_str(), |[xstat, ..]| xstat);
                let is_basic = BASIC.iter().any(|[xstat, ..]| *xstat == name);
                let is_extended = current.omits_zeros && name.contains('_') && !name.contains([':', ',']);
                if (is_basic || is_extended)
                    && let Some(value) = count(value)
                {
                    current.statistics.entry(name.to_owned()).or_insert(value);
                }
            }
            [] => {}
        }
    }
    listings.push(current);
    for listing in listings.iter_mut().filter(|listing| !listing.statistics.is_empty()) {
        // The basic counters that are 0 go first, so that the last counter stays the one with which the text ends.
        for [xstat, ..] in BASIC {
            if !listing.statistics.contains_key(xstat) {
                listing.statistics.shift_insert(0, xstat.to_owned(), 0);
            }
        }
    }
    listings
}

fn megabits(speed: &str, unit: &str) -> Option<u32> {
    let factor = match unit {
        "Gbps" => 1e3,
        "Mbps" => 1.0,
        _ => return None,
    };
    let mbps = speed.parse::<f64>().ok()? * factor;
    // A port that does not know its speed reports the largest number.
    if (1.0..4e6).contains(&mbps) { Some(mbps.round() as u32) } else { None }
}
