//! By how much a driver's counters grew between two readings, and whether the readings can be compared at all.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use pmuscope_events::Problem;
use pmuscope_nic::{CounterSum, Driver, Names, Pattern, SizeCounters, queue_of};

use crate::counters::NicCounters;

/// The next command, wherever the readings are of no use.
pub(crate) const TWO_READINGS: &str = "take two readings of one port under load, with \
    `ethtool -S IF > before; sleep 10; ethtool -S IF > after`, and give `--ethtool before after --seconds 10`";
const FCS_BYTES: f64 = 4.0;
/// An ARP packet without padding, as a virtual device carries it.
const MIN_PACKET_BYTES: f64 = 42.0;
/// The shortest Ethernet frame, without its FCS and with a VLAN tag stripped.
pub(crate) const MIN_FRAME_BYTES: f64 = 56.0;
const MAX_PACKET_BYTES: f64 = 262_144.0;
/// How many other counters must fall to show a reset. One or two can be gauges that a newer driver has added.
const MIN_OTHERS_FALLEN: usize = 3;

/// Looks counters up in two readings.
pub(crate) struct Growth<'a> {
    pub(crate) counters: &'a NicCounters,
    names: &'a Names<'a>,
    driver: &'a Driver,
    /// The counters that some rate depends on. Any other may misbehave without harm.
    looked_up: RefCell<BTreeSet<&'a str>>,
}

impl<'a> Growth<'a> {
    /// `names` are those of both readings.
    pub(crate) fn new(counters: &'a NicCounters, names: &'a Names<'a>, driver: &'a Driver) -> Self {
        Self { counters, names, driver, looked_up: RefCell::default() }
    }

    /// A sum's growth in a second, or `None` if the readings have none of the counters that the sum adds.
    pub(crate) fn rate(&self, sum: &CounterSum) -> Option<f64> {
        self.rate_with(sum, |_| false)
    }

    /// A sum's rate, which is also `None` if the readings lack a term that `is_needed`.
    pub(crate) fn rate_with(&self, sum: &CounterSum, is_needed: impl Fn(&Pattern) -> bool) -> Option<f64> {
        let of_repeat = |terms: &[Pattern]| {
            let (mut total, mut has_any) = (0.0, false);
            for term in terms {
                let counters = self.each(term);
                if counters.is_empty() && is_needed(term) && !self.counters.omits_zeros {
                    return None;
                }
                let grown: f64 = counters.iter().map(|(_, grown)| grown).sum();
                total += if term.is_subtracted { -grown } else { grown };
                has_any |= !term.is_subtracted && !counters.is_empty();
            }
            has_any.then_some(if total > 0.0 { total / self.counters.seconds } else { 0.0 })
        };
        sum.repeats().filter_map(of_repeat).reduce(f64::max)
    }

    /// The mean size of a packet, by the first of `sizes` that gives one that a frame can have, or else a packet.
    pub(crate) fn size<'s>(&self, sizes: impl Iterator<Item = &'s SizeCounters>) -> Option<f64> {
        let found: Vec<f64> = sizes.filter_map(|size| self.size_with(size, |term| term.is_subtracted)).collect();
        let first_from = |least: f64| found.iter().copied().find(|size| (least..=MAX_PACKET_BYTES).contains(size));
        first_from(MIN_FRAME_BYTES).or_else(|| first_from(MIN_PACKET_BYTES))
    }

    /// The ratio of bytes to packets, or `None` if the readings lack a term of the packets that `is_needed`.
    pub(crate) fn size_with(&self, size: &SizeCounters, is_needed: impl Fn(&Pattern) -> bool) -> Option<f64> {
        let fcs = if size.fcs { FCS_BYTES } else { 0.0 };
        // The size is rounded, so that skew does not put 256 bytes into two transactions.
        Some((self.rate(&size.bytes)? / self.rate_with(&size.packets, is_needed)? - fcs).round())
    }

    /// The share of a sum that its busiest queue has.
    pub(crate) fn busiest_queue(&self, sum: &CounterSum) -> Option<f64> {
        let mut queues: BTreeMap<Option<&str>, f64> = BTreeMap::new();
        for (name, grown) in sum.terms().flat_map(|term| self.each(term)) {
            *queues.entry(queue_of(name)).or_default() += grown;
        }
        let all: f64 = queues.values().sum();
        let most = queues.into_values().reduce(f64::max)?;
        (all > 0.0).then(|| most / all)
    }

    /// Each of a term's counters, and by how much it grew.
    pub(crate) fn each(&self, term: &Pattern) -> Vec<(&'a str, f64)> {
        self.looked_up.borrow_mut().extend(self.names.matching(term));
        self.names.matching(term).filter_map(|name| Some((name, self.of(name)? as f64))).collect()
    }

    /// Each of a sum's gauges, with the value and the sign that it has in the later reading.
    pub(crate) fn levels(&self, sum: &CounterSum) -> Vec<(&'a str, f64)> {
        let mut levels = Vec::new();
        for term in sum.terms() {
            let sign = if term.is_subtracted { -1.0 } else { 1.0 };
            let level = |name| Some((name, sign * *self.counters.after.get(name)? as f64));
            levels.extend(self.names.matching(term).filter_map(level));
        }
        levels
    }

    fn values(&self, name: &str) -> Option<(u64, u64)> {
        let NicCounters { before, after, omits_zeros, .. } = self.counters;
        let if_missing = omits_zeros.then_some(0);
        before.get(name).copied().or(if_missing).zip(after.get(name).copied().or(if_missing))
    }

    /// A counter's growth, or `None` if one reading lacks it or it fell, and not because it has 32 bits and wrapped.
    fn of(&self, name: &str) -> Option<u64> {
        let (then, now) = self.values(name)?;
        if now >= then {
            return Some(now - then);
        }
        let wrapped = (1 << 32) - u64::from(u32::try_from(then).ok()?) + now;
        (wrapped < 1 << 31 && self.driver.wraps.has(name)).then_some(wrapped)
    }

    /// Some of the counters that were looked up, and that only one reading has.
    pub(crate) fn unpaired(&self) -> Vec<&'a str> {
        self.looked_up.borrow().iter().copied().filter(|name| self.values(name).is_none()).take(4).collect()
    }

    /// Fails if a counter that was looked up has fallen, or if several others have that are not known to be gauges.
    pub(crate) fn check_for_reset(&self) -> Result<(), Problem> {
        let looked_up = self.looked_up.borrow();
        let has_fallen = |name: &&str| self.values(name).is_some() && self.of(name).is_none();
        let mut fallen: Vec<&str> = looked_up.iter().copied().filter(has_fallen).collect();
        if fallen.is_empty() && !self.driver.is_generic() {
            let all = self.counters.after.keys().map(String::as_str);
            let others: Vec<&str> = all.filter(|name| has_fallen(name) && !self.driver.gauges.has(name)).collect();
            if others.len() >= MIN_OTHERS_FALLEN {
                fallen = others;
            }
        }
        let Some((name, (then, now))) = fallen.first().and_then(|name| Some((name, self.values(name)?))) else {
            return Ok(());
        };
        let (cause, fix) = if !looked_up.iter().any(|name| self.of(name) > Some(0)) {
            let cause = "as did all the others: the readings are swapped, or the counters were reset";
            (cause, format!("give the earlier one first, or {TWO_READINGS}"))
        } else {
            let cause = "while others rose: it was reset, as when rings or queues are changed, or it is cut off";
            (cause, TWO_READINGS.to_owned())
        };
        let reason = format!(
            "{name} went down, from {then} to {now}, {cause}, or the readings are of different ports, or they are \
            rates and not totals"
        );
        Err(Problem::new(reason).fix(fix))
    }
}
