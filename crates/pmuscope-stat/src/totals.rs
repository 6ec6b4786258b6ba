//! What each CPU and uncore instance has measured since the start, for an exporter whose counters must never dip.

use pmuscope_events::members;
use pmuscope_snapshot::Subject;

use crate::reading::Reading;
use crate::run::StatRun;

/// What one CPU or uncore instance has measured of one event.
#[derive(Clone, Debug)]
pub struct Total<'a> {
    pub subject: Subject,
    pub event: &'a str,
    /// The unit of `count`.
    pub unit: &'a str,
    /// The count, which is not scaled up to the time in which the event had no counter.
    pub count: f64,
    /// For how long the event had a counter.
    pub seconds: f64,
}

impl StatRun {
    /// The totals in a reading. Gauges are left out, and so are events that may not count.
    pub fn totals<'a>(&'a self, reading: &'a Reading) -> Vec<Total<'a>> {
        let (evidence, mut totals) = (self.evidence(&[reading]), Vec::new());
        for (unit, read) in self.attached.units.iter().zip(&reading.units) {
            let (Some(subject), Ok(tallies), false) = (unit.as_pmu(), &read.tallies, unit.was_offline) else {
                continue;
            };
            for event in members(unit.events & !self.silent_in(unit, &evidence)) {
                let Some((key, _)) = self.plan.events.get_index(event) else { continue };
                if unit.absent.contains_key(&event) || self.is_gauge(event) || self.is_ticks(event) {
                    continue;
                }
                let (mut count, mut running) = (0.0, 0.0);
                for tally in tallies.iter().filter(|tally| tally.counts.contains_key(&event)) {
                    count += tally.counts[&event] as f64;
                    running += tally.running as f64;
                }
                totals.push(Total {
                    subject: subject.clone(),
                    event: key,
                    unit: self.unit_of(event).unwrap_or_default(),
                    count: count * self.scale(event, unit),
                    seconds: running / 1e9,
                });
            }
        }
        totals
    }
}
