//! How much of a bundle a host can count, as far as that can be told without opening an event.

use crate::{Event, Host, Plan, Problem, SourceKind};

/// Why an event cannot be counted.
pub fn obstacle(host: &Host, event: &Result<Event, Problem>) -> Option<Problem> {
    let encodings = match event {
        Ok(event) => event.encodings(),
        Err(problem) => return Some(problem.clone()),
    };
    encodings.iter().find_map(|encoding| {
        let lacks_pmu =
            encoding.kind == SourceKind::Core && encoding.instance.is_empty() && host.unreadable().is_none();
        encoding.obstacle().or(if lacks_pmu { Some(Host::no_pmu()) } else { None })
    })
}

impl Plan {
    /// How many of the plan's metrics can be worked out, and how many it has. A plan that has none goes by its events.
    pub fn available(&self, host: &Host) -> (usize, usize) {
        let is_countable = |key: &str| self.events.get(key).is_none_or(|event| obstacle(host, event).is_none());
        let formulas = self.metrics.values().filter_map(|metric| metric.formula.as_ref());
        match self.metrics.len() {
            0 => (self.events.keys().filter(|key| is_countable(key)).count(), self.events.len()),
            all => (formulas.filter(|formula| formula.names().all(is_countable)).count(), all),
        }
    }
}
