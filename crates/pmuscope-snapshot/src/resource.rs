//! The rows of ports, rings and pools, which say where packets are lost or wait. A plug-in reports them.

use std::sync::Arc;

use pmuscope_events::Problem;
use serde::{Deserialize, Serialize};

use crate::count::Count;
use crate::row::{Counts, Row};
use crate::subject::Subject;
use crate::value::{Key, Value, Values};

/// The metric of a ring or a pool: the share of it that is used.
pub const FULL: &str = "full";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResourceKind {
    Port,
    Ring,
    Pool,
}

/// One reading of a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub kind: ResourceKind,
    pub name: Arc<str>,
    pub device: Option<Arc<str>>,
    /// The values, in the order of [`ResourceKind::keys`].
    pub values: Result<[u64; 2], Arc<Problem>>,
}

impl ResourceKind {
    pub const ALL: [Self; 3] = [Self::Port, Self::Ring, Self::Pool];

    /// The kind's `level` in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Port => "port",
            Self::Ring => "ring",
            Self::Pool => "pool",
        }
    }

    /// The keys of the row's events.
    pub fn keys(self) -> [&'static str; 2] {
        if self.has_totals() { ["missed", "alloc_failures"] } else { ["used", "size"] }
    }

    /// Whether the values add up over time. Those of any other kind are of one moment.
    pub fn has_totals(self) -> bool {
        self == Self::Port
    }
}

impl Resource {
    pub fn row(&self) -> Row {
        let value = |position: usize| match &self.values {
            Ok(values) => Value::Exact(Count::Whole(values[position])),
            Err(problem) => Value::absent(problem),
        };
        let events = self.kind.keys().into_iter().enumerate().map(|(position, key)| (Key::event(key), value(position)));
        let mut metrics = Values::default();
        if !self.kind.has_totals() {
            let full = match &self.values {
                Ok([used, size]) => Value::Exact(*used as f64 / (*size).max(1) as f64),
                Err(problem) => Value::absent(problem),
            };
            metrics.add_if_new(Key { name: FULL.into(), unit: Some("".into()) }, full);
        }
        let counts = Counts { events: events.collect(), ..Counts::default() };
        let row = Row::new(Subject::Resource(self.kind, Arc::clone(&self.name)), counts, metrics);
        Row { device: self.device.clone(), ..row }
    }
}
