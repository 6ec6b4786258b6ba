//! Finding a paste that stops in the middle of a number.
//!
//! Each sign of a cut can have an innocent cause. So one sign earns a warning, and it takes two to refuse the paste.

use pmuscope_events::Problem;

use super::listing::{Listing, cut_off};

/// A total that lacks a digit seems to grow tenfold. One that grows this many times faster than most is suspect.
const SUSPECT_GROWTH: f64 = 4.0;
/// No packet is shorter than an Ethernet header.
const MIN_PACKET_BYTES: u64 = 14;
const CHECK_IT: &str = "check that number, or save the whole output: `ethtool -S IF > FILE`";

/// Examines the last counter of one listing, or of each of two readings, and returns the warnings.
pub(super) fn check(listings: &[&Listing]) -> Result<Vec<Problem>, Problem> {
    let mut warnings = Vec::new();
    for (side, listing) in listings.iter().enumerate() {
        let Some((counter, &value)) = listing.statistics.last() else { continue };
        let mut signs = Vec::new();
        if listing.ends_in_number {
            signs.push("no line break follows it");
        }
        if has_too_few_bytes(listing, counter, value) {
            signs.push("it is too small for the packets");
        }
        if let [before, after] = *listings {
            if other_goes_on([before, after], side, counter) {
                signs.push("the other reading goes on");
            }
            if is_too_short([before, after], side, counter) {
                signs.push("it is much shorter than in the other reading");
            }
        }
        let file = &listing.file;
        let place = format!("in the number of {counter:.64}");
        match signs[..] {
            [] => {}
            [sign] => warnings.push(Problem::new(format!("{file} may be cut off {place}: {sign}")).fix(CHECK_IT)),
            _ => return Err(cut_off(&format!("{place}, or right after it")).context(file)),
        }
    }
    Ok(warnings)
}

fn has_too_few_bytes(listing: &Listing, counter: &str, bytes: u64) -> bool {
    let packets = listing.statistics.get(&counter.replace("bytes", "packets"));
    counter.contains("bytes") && bytes > 0 && packets.is_some_and(|packets| bytes / MIN_PACKET_BYTES < *packets)
}

fn other_goes_on(readings: [&Listing; 2], side: usize, counter: &str) -> bool {
    let (own, other) = (readings[side], &readings[1 - side].statistics);
    // Where zeros are left out, the later reading can have counters that the earlier one rightly lacks.
    if side == 0 && own.omits_zeros {
        return false;
    }
    let Some(position) = other.get_index_of(counter) else { return false };
    other.keys().skip(position + 1).any(|name| !own.statistics.contains_key(name))
}

fn is_too_short(readings: [&Listing; 2], side: usize, counter: &str) -> bool {
    let [Some(&value), Some(&other)] = [side, 1 - side].map(|side| readings[side].statistics.get(counter)) else {
        return false;
    };
    if value == 0 || value.checked_ilog10() >= other.checked_ilog10() {
        return false;
    }
    side == 1 || other as f64 / value as f64 > SUSPECT_GROWTH * usual_growth(readings, counter)
}

/// The median factor by which the other counters grew.
fn usual_growth([before, after]: [&Listing; 2], except: &str) -> f64 {
    let mut factors = Vec::new();
    for (name, &then) in &before.statistics {
        if let Some(&now) = after.statistics.get(name)
            && name != except
            && now > then
            && then > 0
        {
            factors.push(now as f64 / then as f64);
        }
    }
    factors.sort_by(f64::total_cmp);
    factors.get(factors.len() / 2).copied().unwrap_or(1.0)
}
