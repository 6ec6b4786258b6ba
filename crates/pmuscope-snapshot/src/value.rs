//! A count or a metric, with how far it can be trusted. A snapshot may hold millions of values, so they are small.

use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_events::Problem;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::ABSENT;

/// An event's count or a metric.
#[derive(Clone, Debug, PartialEq)]
pub enum Value<T> {
    /// Every call was measured.
    Exact(T),
    /// The value is scaled up from the calls that were measured.
    Estimated {
        value: T,
        /// The share of calls that were measured.
        coverage: f64,
        /// The share of time that was measured, if the counters were off the PMU for some and the clock was counted.
        time_coverage: Option<f64>,
    },
    Absent(Arc<Problem>),
}

/// A value for each event, or for each metric. The rows of a snapshot share the keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Values<T> {
    keys: Arc<[Key]>,
    values: Box<[Value<T>]>,
}

/// What a value is of.
#[derive(Clone, Debug, PartialEq)]
pub struct Key {
    /// The name, as the user or the bundle wrote it.
    pub name: Arc<str>,
    /// A metric's unit, which is empty for a plain ratio. An event has one only in a row of `stat`.
    pub unit: Option<Arc<str>>,
}

/// A value in JSON.
#[derive(Serialize, Deserialize)]
struct StoredValue<S, T, U, P> {
    status: S,
    value: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    coverage: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_coverage: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<U>,
    #[serde(flatten)]
    problem: Option<P>,
}

type OwnedValue<T> = StoredValue<StoredStatus, T, Arc<str>, Problem>;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredStatus {
    Exact,
    Estimated,
    Absent,
}

impl<T: Copy> Value<T> {
    /// The number, exact or estimated.
    pub fn get(&self) -> Option<T> {
        if let Self::Exact(value) | Self::Estimated { value, .. } = self { Some(*value) } else { None }
    }

    /// The value's `status` in JSON.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Exact(_) => "exact",
            Self::Estimated { .. } => "estimated",
            Self::Absent(_) => "absent",
        }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Exact(_))
    }

    /// The share of calls that were measured, unless the value is absent.
    pub fn coverage(&self) -> Option<f64> {
        if let Self::Estimated { coverage, .. } = self { Some(*coverage) } else { self.get().map(|_| 1.0) }
    }

    pub fn problem(&self) -> Option<&Arc<Problem>> {
        if let Self::Absent(problem) = self { Some(problem) } else { None }
    }

    /// The value as `format` writes it, after a `~` if it is an estimate.
    pub fn show(&self, format: impl Fn(T) -> String) -> String {
        match *self {
            Self::Exact(value) => format(value),
            Self::Estimated { value, .. } => format!("~{}", format(value)),
            Self::Absent(_) => ABSENT.to_owned(),
        }
    }

    /// Converts the number, and keeps how far it can be trusted.
    pub fn map<U>(&self, convert: impl FnOnce(T) -> U) -> Value<U> {
        match *self {
            Self::Exact(value) => Value::Exact(convert(value)),
            Self::Estimated { value, coverage, time_coverage } => {
                Value::Estimated { value: convert(value), coverage, time_coverage }
            }
            Self::Absent(ref problem) => Value::absent(problem),
        }
    }

    /// Makes an estimate of a sum that has only this share of its parts.
    #[must_use]
    pub fn of_part(&self, share: f64) -> Self {
        match self.get().zip(self.coverage()) {
            Some((value, coverage)) => Self::Estimated { value, coverage: coverage * share, time_coverage: None },
            None => self.clone(),
        }
    }

    fn stored<'a>(&'a self, unit: Option<&'a str>) -> StoredValue<&'a str, T, &'a str, &'a Problem> {
        let time_coverage = if let Self::Estimated { time_coverage, .. } = self { *time_coverage } else { None };
        let status = self.status();
        let problem = self.problem().map(AsRef::as_ref);
        StoredValue { status, value: self.get(), coverage: self.coverage(), time_coverage, unit, problem }
    }
}

impl Value<u64> {
    /// The sum of two counts, which is as sure as the less sure of them.
    #[must_use]
    pub fn plus(&self, other: &Self) -> Self {
        let least_sure = if !other.is_exact() && other.coverage() <= self.coverage() { other } else { self };
        least_sure.map(|_| saturating_sum([self.get(), other.get()].into_iter().flatten()))
    }
}

impl<T> Value<T> {
    pub fn absent(problem: &Arc<Problem>) -> Self {
        Self::Absent(Arc::clone(problem))
    }

    fn from_stored<E: Error>(stored: OwnedValue<T>) -> Result<Self, E> {
        match (stored.status, stored.value, stored.coverage, stored.problem) {
            (StoredStatus::Exact, Some(value), ..) => Ok(Self::Exact(value)),
            (StoredStatus::Estimated, Some(value), Some(coverage), _) => {
                Ok(Self::Estimated { value, coverage, time_coverage: stored.time_coverage })
            }
            (StoredStatus::Absent, _, _, Some(problem)) => Ok(Self::Absent(problem.into())),
            _ => Err(E::custom("a value lacks the number, coverage or reason that its status calls for")),
        }
    }
}

impl<T: Copy> Values<T> {
    pub(crate) fn new(keys: &Arc<[Key]>, values: impl IntoIterator<Item = Value<T>>) -> Self {
        Self { keys: Arc::clone(keys), values: values.into_iter().collect() }
    }

    pub fn get(&self, name: &str) -> Option<&Value<T>> {
        self.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Value<T>> {
        let position = self.keys.iter().position(|key| *key.name == *name)?;
        self.values.get_mut(position)
    }

    /// Adds a value at the end, unless there is one under that name already.
    pub fn add_if_new(&mut self, key: Key, value: Value<T>) {
        if self.get(&key.name).is_none() {
            self.keys = self.keys.iter().cloned().chain([key]).collect();
            self.values = std::mem::take(&mut self.values).into_iter().chain([value]).collect();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value<T>)> {
        self.keys.iter().map(|key| &*key.name).zip(&self.values)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&Key, &Value<T>)> {
        self.keys.iter().zip(&self.values)
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn values(&self) -> &[Value<T>] {
        &self.values
    }

    /// The number under a name, unless it is absent.
    pub fn number(&self, name: &str) -> Option<T> {
        self.get(name)?.get()
    }

    /// The least coverage of the values that are not absent.
    pub fn coverage(&self) -> Option<f64> {
        self.values.iter().filter_map(Value::coverage).min_by(f64::total_cmp)
    }

    pub fn of_part(&self, share: f64) -> Self {
        Self::new(&self.keys, self.values.iter().map(|value| value.of_part(share)))
    }

    pub fn map<U>(&self, convert: impl Fn(T) -> U) -> Values<U> {
        Values { keys: Arc::clone(&self.keys), values: self.values.iter().map(|value| value.map(&convert)).collect() }
    }
}

impl<T> Default for Values<T> {
    fn default() -> Self {
        Self { keys: Arc::default(), values: Box::default() }
    }
}

impl<T> FromIterator<(Key, Value<T>)> for Values<T> {
    fn from_iter<I: IntoIterator<Item = (Key, Value<T>)>>(entries: I) -> Self {
        let (keys, values): (Vec<Key>, Vec<Value<T>>) = entries.into_iter().unzip();
        Self { keys: keys.into(), values: values.into() }
    }
}

impl Key {
    pub fn event(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), unit: None }
    }
}

/// Adds numbers that may come from a damaged file or another process, and so may overflow.
pub fn saturating_sum(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

/// Tells serde which numbers to leave out.
pub(crate) fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl<T: Copy + Serialize> Serialize for Value<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.stored(None).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Value<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_stored(OwnedValue::deserialize(deserializer)?)
    }
}

impl<T: Copy + Serialize> Serialize for Values<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.entries().map(|(key, value)| (&key.name, value.stored(key.unit.as_deref()))))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Values<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = |(name, mut stored): (Arc<str>, OwnedValue<T>)| {
            Ok((Key { name, unit: stored.unit.take() }, Value::from_stored(stored)?))
        };
        IndexMap::<Arc<str>, OwnedValue<T>>::deserialize(deserializer)?.into_iter().map(entry).collect()
    }
}
