//! Putting together the listings that are of one port, from one file or two.

use std::path::PathBuf;

use indexmap::IndexMap;
use itertools::Itertools;
use pmuscope_events::Problem;
use pmuscope_nic::{Driver, Names};

use super::listing::Listing;
use super::tools::listings_in;
use super::{cut, text};
use crate::address::Address;
use crate::counters::{NicCounters, Statistics};
use crate::growth::TWO_READINGS;
use crate::reading::NicReading;

/// A rate that differs from testpmd's own by more than this factor is not that of the same seconds.
const MAX_RATE_MISMATCH: f64 = 1.5;

/// What a paste shows of one port.
#[derive(Clone, Debug)]
pub struct PastedPort {
    /// The port's interface or number, if the text gives it.
    pub name: Option<String>,
    pub address: Option<Address>,
    /// The port's PCI vendor and device, if the text gives them.
    pub id: Option<(u16, u16)>,
    /// Why the text may be cut off, where that is not certain enough to refuse it.
    pub warnings: Vec<Problem>,
    /// The only listing, or the later of two readings.
    latest: Listing,
    earlier: Option<Statistics>,
    /// How many listings of rates there were to choose from.
    intervals: usize,
}

impl PastedPort {
    /// The ports in one file, or those that two files have in common. There is at least one.
    pub fn read(paths: &[PathBuf]) -> Result<Vec<Self>, Problem> {
        let file = |path: &PathBuf| text::read(path, |text| listings_in(&path.to_string_lossy(), text));
        Self::in_files(paths.iter().map(file).try_collect()?)
    }

    /// Parses the text of files that [`PastedPort::read`] would take.
    pub fn parse(texts: &[&str]) -> Result<Vec<Self>, Problem> {
        Self::in_files(
            (1..).zip(texts).map(|(number, text)| listings_in(&format!("text {number}"), text)).try_collect()?,
        )
    }

    fn in_files(files: Vec<Vec<Listing>>) -> Result<Vec<Self>, Problem> {
        match &files[..] {
            [file] => by_port(file).values().map(|listings| Self::of(listings)).collect(),
            [first, second] => Self::in_both([first, second]),
            _ => Err(Problem::new("it takes one file of counters, or two")),
        }
    }

    fn in_both(files: [&[Listing]; 2]) -> Result<Vec<Self>, Problem> {
        let [first, second] = files.map(by_port);
        let is_one_each = first.len() == 1 && second.len() == 1;
        let mut ports = Vec::new();
        for (name, earlier) in &first {
            let is_unnamed = is_one_each && (name.is_none() || second.contains_key(&None));
            let later = if is_unnamed { second.values().next() } else { second.get(name) };
            let Some(later) = later else { continue };
            for listings in [earlier, later] {
                if listings.len() > 1 && !listings[0].is_rates {
                    let problem = Problem::new("it has its counters twice: two readings, or two ports");
                    return Err(problem.fix("keep one to a file").context(&listings[0].file));
                }
            }
            ports.push(Self::of(&[&earlier[..], later].concat())?);
        }
        if ports.is_empty() {
            return Err(different_ports(files.map(|listings| &listings[0]), files.map(port_names)));
        }
        Ok(ports)
    }

    /// Joins one port's listings.
    fn of(listings: &[&Listing]) -> Result<Self, Problem> {
        let (rates, totals): (Vec<&Listing>, Vec<&Listing>) = listings.iter().partition(|listing| listing.is_rates);
        let (latest, earlier, warnings) = match (typical_interval(&rates), &totals[..]) {
            (Some(only), &[]) | (None, &[only]) => (only, None, cut::check(&[only])?),
            (None, &[before, after]) => {
                let warnings = cut::check(&[before, after])?;
                check_same_port([before, after])?;
                (after, Some(before.statistics.clone()), warnings)
            }
            (Some(Listing { file: rates, .. }), [Listing { file: totals, .. }, ..]) => {
                let reason =
                    format!("{rates} has rates, as from ethtool_stats.pl or mlnx_perf, and {totals} has totals");
                return Err(Problem::new(reason).fix(format!("give the rates alone, with `--ethtool {rates}`")));
            }
            (None, _) => {
                let problem = Problem::new(format!("{} has its counters {} times", listings[0].file, listings.len()));
                return Err(problem.fix("keep two readings, and give the time between them with --seconds"));
            }
        };
        let name = listings.iter().find_map(|listing| listing.port.clone());
        let Listing { address, id, .. } = *latest;
        Ok(Self { name, address, id, warnings, latest: latest.clone(), earlier, intervals: rates.len() })
    }

    /// Whether both are readings of totals, and no counter differs between them.
    pub fn stands_still(&self) -> bool {
        self.earlier.as_ref() == Some(&self.latest.statistics)
    }

    /// Whether any value is lower in the second reading than in the first.
    pub fn has_fallen_counters(&self) -> bool {
        let mut earlier = self.earlier.iter().flatten();
        earlier.any(|(name, then)| self.latest.statistics.get(name).is_some_and(|now| now < then))
    }

    /// The port's counters. `seconds` is the time between two readings, and rates need none.
    pub fn reading(&self, seconds: Option<f64>, driver: Option<&str>) -> Result<NicReading, Problem> {
        let Listing { statistics, is_rates, omits_zeros, port_mbps, .. } = &self.latest;
        let counters = |before: Statistics, after: &Statistics, seconds, omits_zeros| NicCounters {
            source: "--ethtool".to_owned(),
            driver: driver.map(str::to_owned),
            seconds,
            before,
            after: after.clone(),
            omits_zeros,
        };
        let from_zero = |values: &Statistics, omits_zeros| {
            counters(values.keys().map(|name| (name.clone(), 0)).collect(), values, 1.0, omits_zeros)
        };
        let mut reading = NicReading { port_mbps: *port_mbps, ..NicReading::default() };
        match (&self.earlier, seconds) {
            _ if *is_rates => reading.counters = Some(from_zero(statistics, true)),
            (Some(before), Some(seconds)) => {
                reading.counters = Some(counters(before.clone(), statistics, seconds, *omits_zeros));
                reading.notes.extend(self.doubt_about_seconds(before, seconds));
            }
            (Some(_), None) => {
                let problem = Problem::new("two readings of totals give a rate only with the time between them");
                return Err(problem.fix("add --seconds S"));
            }
            (None, Some(_)) => {
                let reason = "it is ambiguous whether one reading with --seconds has totals since boot, or what was \
                    counted in that time, or rates";
                return Err(Problem::new(reason).fix(format!("leave out --seconds for totals, or {TWO_READINGS}")));
            }
            (None, None) => {
                reading.totals = Some(from_zero(statistics, *omits_zeros));
                reading.counters = self.throughput().map(|rates| from_zero(&rates, false));
            }
        }
        if self.intervals > 1 {
            let count = self.intervals;
            reading.notes.push(format!("of {count} listings of rates, the last whole one under load is judged"));
        }
        Ok(reading)
    }

    /// Says so if testpmd's own rate shows that the readings were not `seconds` apart.
    fn doubt_about_seconds(&self, before: &Statistics, seconds: f64) -> Option<String> {
        let (name, &rate) = self.latest.throughput.iter().max_by_key(|(_, rate)| **rate)?;
        let grown = self.latest.statistics.get(name)?.checked_sub(*before.get(name)?)?;
        let implied = grown as f64 / rate as f64;
        if rate == 0 || (implied / seconds).max(seconds / implied) <= MAX_RATE_MISMATCH {
            return None;
        }
        Some(format!("by testpmd's own throughput the readings are {implied:.1} seconds apart, so check --seconds"))
    }

    /// The rates that testpmd printed with a single reading. A drop counter that is still 0 has a rate too.
    fn throughput(&self) -> Option<Statistics> {
        let Listing { statistics, throughput, .. } = &self.latest;
        if throughput.values().all(|rate| *rate == 0) {
            return None;
        }
        let mut rates: Statistics =
            statistics.iter().filter(|(_, total)| **total == 0).map(|(n, _)| (n.clone(), 0)).collect();
        rates.extend(throughput.clone());
        Some(rates)
    }
}

fn by_port(listings: &[Listing]) -> IndexMap<Option<&str>, Vec<&Listing>> {
    let mut ports: IndexMap<_, Vec<&Listing>> = IndexMap::new();
    for listing in listings {
        ports.entry(listing.port.as_deref()).or_default().push(listing);
    }
    ports
}

fn port_names(listings: &[Listing]) -> String {
    let name = |port: Option<&str>| port.map_or("an unnamed port".to_owned(), |name| format!("port {name:.32}"));
    by_port(listings).into_keys().take(8).map(name).join(" and ")
}

/// The last of the longest listings of rates, among those with at least half the traffic of the busiest. The load
/// often starts or stops in the first interval and the last.
fn typical_interval<'a>(listings: &[&'a Listing]) -> Option<&'a Listing> {
    let traffic = |listing: &Listing| listing.statistics.values().copied().max().unwrap_or(0);
    let busiest = listings.iter().map(|listing| traffic(listing)).max()?;
    let busy = listings.iter().copied().filter(|listing| traffic(listing) >= busiest / 2);
    busy.max_by_key(|listing| listing.statistics.len())
}

fn check_same_port(readings: [&Listing; 2]) -> Result<(), Problem> {
    if let [Some(first), Some(second)] = readings.map(|listing| listing.address)
        && first != second
    {
        return Err(different_ports(readings, [first, second].map(String::from)));
    }
    let names = readings.map(|listing| Names::new(listing.statistics.keys().map(String::as_str)));
    if let [Some(first), Some(second)] = names.each_ref().map(Driver::recognise)
        && first.contradicted_by(&names[1]).is_some()
    {
        return Err(different_ports(readings, [first, second].map(|driver| format!("a port of {}", driver.name))));
    }
    Ok(())
}

fn different_ports([first, second]: [&Listing; 2], [earlier, later]: [String; 2]) -> Problem {
    let reason =
        format!("the readings are of different ports: {} has {earlier}, and {} has {later}", first.file, second.file);
    Problem::new(reason).fix(TWO_READINGS)
}
