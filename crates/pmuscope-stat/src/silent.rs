//! Hardware events that open and never count, as some do under a hypervisor or an emulator. Their 0 is no measurement.

use std::collections::HashMap;

use pmuscope_counter::{PerfTarget, Watch, known_loop};
use pmuscope_events::{Encoding, EventSet, Problem, Source, SourceKind, members};
use rustix::thread::gettid;

use crate::cpus::on_core_type;
use crate::reading::Reading;
use crate::run::StatRun;
use crate::unit::Unit;

/// The length of the loop on which an event is tried, in instructions.
const TRIAL: u64 = 10_000;

/// The events that have moved on each [`Unit::family`]. One core type's count says nothing of another's.
type Evidence<'a> = HashMap<&'a str, EventSet>;

impl StatRun {
    /// A reading has the totals since the start, so it speaks for the intervals before it too.
    pub(crate) fn evidence(&self, readings: &[&Reading]) -> Evidence<'_> {
        let mut evidence = Evidence::new();
        for reading in readings {
            for (unit, read) in self.attached.units.iter().zip(&reading.units) {
                let counts = read.tallies.iter().flatten().flat_map(|tally| &tally.counts);
                for (event, _) in counts.filter(|(_, count)| **count != 0) {
                    *evidence.entry(&unit.family).or_default() |= 1 << event;
                }
            }
        }
        evidence
    }

    /// The events of a unit whose 0 cannot be believed.
    pub(crate) fn silent_in(&self, unit: &Unit, evidence: &Evidence<'_>) -> EventSet {
        let moved = evidence.get(unit.family.as_str()).copied().unwrap_or(0);
        if unit.uncore.is_some() {
            // HiSilicon's instances are a family each, so only an event that they share relates them.
            let is_alive = moved != 0 || evidence.values().any(|elsewhere| elsewhere & unit.events != 0);
            return if is_alive { 0 } else { unit.events & self.doubted_uncore };
        }
        let mut silent = 0;
        for event in members(unit.events & !moved) {
            if let Some(encoding) = self.core_encoding(event, unit)
                && !self.passes_trial(event, encoding, unit)
            {
                silent |= 1 << event;
            }
        }
        silent
    }

    /// Makes an uncore event absent while no event of its source has moved on any instance.
    ///
    /// Without this call every uncore 0 is believed, which suits a caller that filters for one device's traffic. An event
    /// that names some of a source's instances is believed in any case, as those may well be idle.
    pub fn doubt_silent_uncore(&mut self) {
        for (event, encodings) in self.encodings.iter().enumerate() {
            let is_counted = |source: &Source| encodings.iter().any(|encoding| encoding.instance == source.name);
            let uncore = || self.host.sources().iter().filter(|source| source.kind == SourceKind::Uncore);
            let Some(first) = uncore().find(|source| is_counted(source)) else { continue };
            let mut instances = uncore().filter(|source| source.family() == first.family());
            if !self.is_gauge(event) && instances.all(is_counted) {
                self.doubted_uncore |= 1 << event;
            }
        }
    }

    fn core_encoding(&self, event: usize, unit: &Unit) -> Option<&Encoding> {
        let is_own = |encoding: &&Encoding| unit.core_type.as_deref().is_none_or(|name| name == encoding.instance);
        self.encodings[event].iter().filter(|encoding| encoding.kind == SourceKind::Core).find(is_own)
    }

    /// A thread's times show whether it ran, but a CPU's do not: an idle one truly counts 0 in user mode. So for a CPU
    /// the event is tried once on the caller.
    fn passes_trial(&self, event: usize, encoding: &Encoding, unit: &Unit) -> bool {
        if !matches!(unit.subject, PerfTarget::Cpu(_)) {
            return false;
        }
        let mut trials = self.trials.borrow_mut();
        let trial = || on_core_type(&self.host, &encoding.instance, || moves_on_caller(encoding));
        *trials.entry((event, unit.core_type.clone())).or_insert_with(trial)
    }
}

/// Why a silent event of a unit is absent.
pub(crate) fn why_silent(unit: &Unit) -> Problem {
    if unit.uncore.is_some() {
        Problem::new("no event of this uncore source has moved on any instance, so it is idle or does not count here")
            .fix("measure under load, or add an event of the same source that always moves, such as its clockticks")
    } else {
        let reason =
            "the event opened and has never moved, so it may not count on this CPU, as happens in virtual machines";
        Problem::new(reason)
            .fix("if the event is only rare, measure for longer; otherwise choose another, or use bare metal")
    }
}

fn moves_on_caller(encoding: &Encoding) -> bool {
    let caller = PerfTarget::ThreadAlone(gettid().as_raw_nonzero().get().cast_unsigned());
    let Ok(watch) = Watch::open(caller, vec![(0, encoding)]) else { return false };
    if watch.start().is_err() {
        return false;
    }
    known_loop(TRIAL);
    watch.read().is_ok_and(|tally| tally.counts[&0] != 0)
}
