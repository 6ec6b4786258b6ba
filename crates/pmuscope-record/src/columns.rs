//! The columns that follow from a plan, and how a value is written in one. The table and `top` share them.

use std::sync::Arc;

use pmuscope_events::{Formula, printable};

use crate::formulas::NOT_ON_THIS_CPU;
use crate::row::NodeRow;
use crate::snapshot::Snapshot;
use crate::text::{ABSENT, decimal, short};
use crate::value::{Key, Value, Values};

/// Each metric, then the total and the count per packet of each event that none uses, and then the histogram.
#[derive(Clone, Debug, Default)]
pub struct Columns(Vec<Column>);

#[derive(Clone, Debug)]
enum Column {
    Metric(Key),
    Total(Arc<str>),
    /// Over so many seconds, if that is known.
    Rate(Arc<str>, Option<f64>),
    /// With whether it follows that event's total, whose heading then names it.
    PerPacket(Arc<str>, bool),
    Percentile {
        title: &'static str,
        event: Arc<str>,
    },
}

/// One row's entry in a column.
#[derive(Clone, Debug, PartialEq)]
pub struct Cell {
    /// To sort by. `None` if it is absent.
    pub value: Option<f64>,
    /// To show.
    pub text: String,
}

impl Columns {
    /// The columns for a snapshot's nodes.
    pub fn of(snapshot: &Snapshot) -> Self {
        let Some(row) = snapshot.nodes().next() else { return Self::default() };
        let own = snapshot.formulas_by_instance.values().flat_map(|formulas| formulas.values().flatten());
        let texts = snapshot.formulas.iter().map(|(_, text)| text).chain(own);
        let formulas: Vec<Formula> = texts.filter_map(|text| text.clone().try_into().ok()).collect();
        let is_unused = |key: &&Arc<str>| formulas.iter().flat_map(Formula::names).all(|name| *name != ***key);
        let is_measurable = |key: &&Key| {
            snapshot.nodes().any(|row| row.metrics.get(&key.name).and_then(Value::problem) != Some(&NOT_ON_THIS_CPU))
        };
        let metrics = row.metrics.keys().iter().filter(is_measurable).cloned().map(Column::Metric);
        let events = row.events.keys().iter().map(|key| &key.name).filter(is_unused);
        let events = events.flat_map(|key| {
            // A bundle has the clock for each node's share of the time, and not for its total.
            let has_total = formulas.is_empty() || snapshot.clock.as_ref() != Some(key);
            has_total
                .then(|| Column::Total(Arc::clone(key)))
                .into_iter()
                .chain([Column::PerPacket(Arc::clone(key), has_total)])
        });
        let histogram = snapshot.nodes().find_map(|row| row.histogram.as_ref()).into_iter().flat_map(|histogram| {
            ["p50", "p99", "max"].map(|title| Column::Percentile { title, event: Arc::clone(&histogram.event) })
        });
        Self(metrics.chain(events).chain(histogram).collect())
    }

    /// The same, with rates in place of totals.
    #[must_use]
    pub fn per_second(self, seconds: Option<f64>) -> Self {
        let rate = |column| if let Column::Total(key) = column { Column::Rate(key, seconds) } else { column };
        Self(self.0.into_iter().map(rate).collect())
    }

    /// Their headings.
    pub fn titles(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|column| {
            printable(&match column {
                Column::Metric(key) => title(key),
                Column::Total(key) => key.to_string(),
                Column::Rate(key, _) => format!("{key}/s"),
                Column::PerPacket(_, true) => "/pkt".to_owned(),
                Column::PerPacket(key, false) => format!("{key}/pkt"),
                Column::Percentile { title: "p50", event } => format!("{event}/call p50"),
                Column::Percentile { title, .. } => (*title).to_owned(),
            })
        })
    }

    /// The entry in each for a whole thread, which has only some of the metrics.
    pub(crate) fn of_thread(&self, metrics: &Values<f64>) -> impl Iterator<Item = String> {
        self.0.iter().map(|column| match column {
            Column::Metric(key) => metrics.get(&key.name).map(|value| value.show(decimal)).unwrap_or_default(),
            _ => String::new(),
        })
    }

    /// A row's entry in each.
    pub fn cells(&self, row: &NodeRow) -> impl Iterator<Item = Cell> {
        let cell = move |column: &Column| match column {
            Column::Metric(key) => Some(Cell::new(row.metrics.get(&key.name)?, decimal)),
            Column::Total(key) => {
                let value = row.events.get(key)?;
                Some(Cell { value: value.get().map(|count| count as f64), text: value.show(|count| count.to_string()) })
            }
            Column::Rate(key, seconds) => seconds
                .zip(row.events.get(key))
                .map(|(seconds, value)| Cell::new(&value.map(|n| n as f64 / seconds), short)),
            Column::PerPacket(key, _) => {
                let value = row.events.get(key).filter(|_| row.packets > 0)?;
                Some(Cell::new(&value.map(|count| count as f64 / row.packets as f64), decimal))
            }
            Column::Percentile { title, event } => {
                let histogram = row.histogram.as_ref().filter(|histogram| histogram.event == *event)?;
                let (mark, cost) = match *title {
                    "p50" => ("~", histogram.p50),
                    "p99" => ("~", histogram.p99),
                    _ => (if row.events.get(event)?.is_exact() { "" } else { "~" }, histogram.max),
                };
                Some(Cell { value: Some(cost as f64), text: format!("{mark}{cost}") })
            }
        };
        self.0.iter().map(move |column| cell(column).unwrap_or_else(Cell::absent))
    }
}

impl Cell {
    /// A value, as `format` writes it.
    pub fn new(value: &Value<f64>, format: impl Fn(f64) -> String) -> Self {
        Self { value: value.get(), text: value.show(format) }
    }

    /// No value.
    pub fn absent() -> Self {
        Self { value: None, text: ABSENT.to_owned() }
    }
}

impl<T: Copy> Value<T> {
    /// The value as `format` writes it, after a `~` if it is an estimate.
    pub fn show(&self, format: impl Fn(T) -> String) -> String {
        let mark = if self.is_exact() { "" } else { "~" };
        self.get().map_or_else(|| ABSENT.to_owned(), |value| format!("{mark}{}", format(value)))
    }
}

/// A column's heading, with its unit unless the name says that.
pub(crate) fn title(key: &Key) -> String {
    printable(&match (key.name.replace("_per_packet", "/pkt"), key.unit.as_deref().unwrap_or("")) {
        (title, unit) if unit.is_empty() || title.split(['_', '/']).any(|word| word == unit) => title,
        (title, unit) => format!("{title} ({unit})"),
    })
}
