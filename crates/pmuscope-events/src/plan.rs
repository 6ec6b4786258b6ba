//! A bundle resolved on a host.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::bundle::{Bundle, SelectedBundle};
use crate::cpu::Cpu;
use crate::event::{Encoding, Event, SLOTS_CONFIG, TICKS};
use crate::host::Host;
use crate::metric::Metric;
use crate::problem::Problem;
use crate::resolve::{Unresolved, resolve};
use crate::source::SourceKind;
use crate::split::{EventSet, Use, members};

/// The most events in a group, besides the clock.
pub const MAX_EVENTS: usize = 12;
/// The most events in a plan, besides the clock. They all fit an [`EventSet`].
pub const MAX_PLAN_EVENTS: usize = 48;

/// What is to be counted. Whoever opens it divides it into groups that fit the counters which are free there.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The bundle's name. A plain list of events has none.
    pub bundle: Option<String>,
    /// Each event by its key, or why this host cannot count it.
    pub events: IndexMap<String, Result<Event, Problem>>,
    /// How each event was written, which is more than one way if the core types differ.
    pub written: IndexMap<String, Vec<String>>,
    /// The metrics, in the bundle's order.
    pub metrics: IndexMap<Arc<str>, Metric>,
    /// Events that are counted together if they fit: those in each pair of a list's braces, and `slots` with its fractions.
    groups: Vec<EventSet>,
    /// Why the bundle has none of its metrics on this host, or on one of its core types.
    pub unsupported: Option<Problem>,
}

impl Plan {
    /// Resolves a bundle. A mistake of the user's is an error, and what the host lacks is recorded in the plan.
    pub fn resolve(host: &Host, bundle: &Bundle) -> Result<Self, Problem> {
        let in_bundle = |problem: Problem| match &bundle.name {
            Some(name) => problem.context(format!("bundle `{name}`")),
            None => problem,
        };
        let pmus: Vec<&str> = host.core_pmus().map(|pmu| pmu.name.as_str()).collect();
        let selections: Vec<SelectedBundle<'_>> =
            (0..pmus.len().max(1)).map(|core_type| bundle.select(host, core_type)).collect::<Result<_, _>>()?;

        let mut texts: IndexMap<&str, Vec<Option<&str>>> = IndexMap::new();
        for key in selections.iter().flat_map(|selection| selection.events.keys()) {
            texts.insert(key, selections.iter().map(|selection| selection.events.get(key).copied()).collect());
        }
        if !texts.is_empty() || bundle.name.is_none() {
            let firsts = texts.values().filter_map(|texts| texts.iter().flatten().next());
            check_event_count(firsts, MAX_PLAN_EVENTS).map_err(in_bundle)?;
        }
        let (mut events, mut written) = (IndexMap::new(), IndexMap::new());
        for (key, texts) in texts {
            events.insert(key.to_owned(), resolve_each(host, bundle, &pmus, &texts).map_err(in_bundle)?);
            let mut texts: Vec<String> = texts.into_iter().flatten().map(str::to_owned).collect();
            texts.dedup();
            written.insert(key.to_owned(), texts);
        }

        let mut metrics = IndexMap::new();
        for (position, (name, metric)) in bundle.metrics.iter().enumerate() {
            let formulas = || selections.iter().map(|selection| &selection.formulas[position]);
            let formula = formulas().flatten().next().cloned();
            let others = pmus.iter().zip(formulas()).filter(|(_, own)| **own != formula);
            let by_instance = others.map(|(pmu, own)| (Arc::from(*pmu), own.clone())).collect();
            metrics.insert(name.as_str().into(), Metric { formula, by_instance, ..metric.clone() });
        }
        let has_nothing = |selection: &SelectedBundle<'_>| {
            selection.formulas.iter().all(Option::is_none)
                && (!bundle.metrics.is_empty() || selection.events.is_empty())
        };
        let unsupported = selections
            .iter()
            .position(has_nothing)
            .map(|core_type| unsupported(host, bundle, &host.cpus()[core_type], selections[core_type].impossible));
        let set_of = |keys: &Vec<String>| {
            keys.iter().filter_map(|key| events.get_index_of(key)).fold(0, |set, event| set | 1 << event)
        };
        let groups = bundle.groups.iter().map(set_of).collect();
        let mut plan = Self { bundle: bundle.name.clone(), events, written, metrics, groups, unsupported };
        plan.lead_fractions_with_slots(host);
        plan.move_scales_into_formulas().map_err(in_bundle)?;
        Ok(plan)
    }

    /// Keeps Intel's top-down fractions together with `slots`, and like perf adds that event where it is missing.
    fn lead_fractions_with_slots(&mut self, host: &Host) {
        // AMD has plain events with the same numbers, and no `slots`.
        let has_slots =
            |e: &Encoding| host.core_pmus().any(|pmu| pmu.name == e.instance && pmu.alias("slots").is_some());
        let Some((_, fraction)) = self.encodings().find(|(_, e)| e.is_fraction_of_slots() && has_slots(e)) else {
            return;
        };
        if !self.encodings().any(|(_, encoding)| encoding.is_slots()) {
            // The leader's modes are those of the whole register of fractions.
            let slots = Encoding { config: [SLOTS_CONFIG, 0, 0, 0], ..fraction.clone() };
            let mut key = "slots".to_owned();
            while self.events.contains_key(&key) {
                key.push('_');
            }
            self.events.insert(key.clone(), Ok(Event::Perf(vec![slots])));
            self.written.insert(key, vec!["slots".to_owned()]);
        }
        let together = self.encodings().filter(|(_, e)| e.is_slots() || e.is_fraction_of_slots());
        self.groups.push(together.fold(0, |set, (event, _)| set | 1 << event));
    }

    /// A worker keeps plain counts. So where formulas use a core's alias that has a scale, they do the multiplying.
    fn move_scales_into_formulas(&mut self) -> Result<(), Problem> {
        for (key, event) in &mut self.events {
            let Ok(Event::Perf(encodings)) = event else { continue };
            let [encoding @ Encoding { kind: SourceKind::Core, .. }] = &mut encodings[..] else { continue };
            let Some(scale) = encoding.scale else { continue };
            let formulas = self.metrics.values_mut().filter_map(|metric| metric.formula.as_mut());
            for formula in formulas.filter(|formula| formula.names().any(|name| name == key)) {
                let scaled = |name: &str| if name == key { format!("({scale} * {name})") } else { name.to_owned() };
                *formula = formula.with_names(&Vec::from_iter(formula.names().map(scaled)))?;
                (encoding.scale, encoding.unit) = (None, None);
            }
        }
        Ok(())
    }

    /// Every encoding, with the position of its event.
    fn encodings(&self) -> impl Iterator<Item = (usize, &Encoding)> {
        let events = self.events.values().enumerate();
        events.flat_map(|(position, event)| event.iter().flat_map(Event::encodings).map(move |e| (position, e)))
    }

    /// Where a core type's formulas and a list's groups read events, leaving out the formulas that need more than `countable`.
    pub fn uses(&self, instance: Option<&str>, countable: EventSet) -> Vec<Use> {
        let formulas = self.metrics.values().filter_map(|metric| metric.formula_on(instance));
        let uses = formulas.flat_map(|formula| Use::all_in(formula, |name| self.events.get_index_of(name)));
        let mut uses = Vec::from_iter(uses.filter(|place| place.scopes[0] & !countable == 0));
        for group in self.groups.iter().map(|group| group & countable) {
            uses.extend(members(group).map(|event| Use { event, scopes: vec![group, 1 << event] }));
        }
        uses
    }

    /// What a reader should know of the plan as a whole.
    pub fn notes(&self) -> Vec<Problem> {
        let mut notes = Vec::from_iter(self.unsupported.clone());
        for (key, event) in &self.events {
            let mut encodings = event.iter().flat_map(Event::encodings);
            if encodings.any(|clock| clock.is_kernels_clock() && clock.has_modifier && clock.user != clock.kernel) {
                notes.push(Problem::new(format!(
                    "`{key}` has both modes, as the kernel ignores the modifier on this clock"
                )));
            }
        }
        notes
    }

    /// Whether the plan has an event that only `stat` and `export` can count.
    pub fn has_uncore_events(&self) -> bool {
        self.encodings().any(|(_, encoding)| encoding.kind == SourceKind::Uncore)
    }
}

/// One key's event, from its text on each core type. The outer error is the user's, and the inner the host's.
fn resolve_each(
    host: &Host,
    bundle: &Bundle,
    pmus: &[&str],
    texts: &[Option<&str>],
) -> Result<Result<Event, Problem>, Problem> {
    let one = |text: &str| match resolve(host, text) {
        Ok(event) => Ok(Ok(event)),
        Err(Unresolved::Unavailable(problem)) => Ok(Err(problem)),
        // A bundle is written for many hosts, so it may well name an event that this one lacks.
        Err(Unresolved::Unknown(problem)) if bundle.name.is_some() => Ok(Err(problem)),
        Err(unresolved) => Err(unresolved.into_problem().context(format!("cannot count `{text:.255}`"))),
    };
    if let [Some(first), others @ ..] = texts
        && others.iter().all(|other| *other == Some(first))
    {
        return one(first);
    }
    let (mut encodings, mut otherwise) = (Vec::new(), None);
    for (pmu, text) in pmus.iter().zip(texts) {
        let Some(event) = text.map(one).transpose()? else { continue };
        let own = event.iter().flat_map(Event::encodings).filter(|encoding| encoding.instance == *pmu);
        encodings.extend(own.cloned());
        let is_of_cores = event.iter().flat_map(Event::encodings).any(|encoding| encoding.kind == SourceKind::Core);
        if otherwise.is_none() && !is_of_cores {
            otherwise = Some(event);
        }
    }
    let elsewhere = || Err(Problem::new("the core type that the bundle names it for does not have it"));
    Ok(if encodings.is_empty() { otherwise.unwrap_or_else(elsewhere) } else { Ok(Event::Perf(encodings)) })
}

fn unsupported(host: &Host, bundle: &Bundle, cpu: &Cpu, impossible: Option<&Problem>) -> Problem {
    let (name, claims) = (bundle.name.as_deref().unwrap_or_default(), bundle.claims().join(", "));
    let problem = match impossible {
        // The other bundle that the fix names would count nothing either.
        Some(_) if host.core_pmus().next().is_none() && host.unreadable().is_none() => Host::no_pmu(),
        Some(problem) => problem.clone(),
        None => Problem::new(format!("it is for {claims}")).fix("see `pmuscope list bundles` for those that work here"),
    };
    problem.context(format!("the bundle `{name}` has nothing for {}", cpu.title()))
}

/// Refuses a list that is empty, or has more than `limit` events besides the clock.
pub fn check_event_count<S: AsRef<str>>(events: impl IntoIterator<Item = S>, limit: usize) -> Result<(), Problem> {
    let (clocks, others): (Vec<S>, Vec<S>) =
        events.into_iter().partition(|e| e.as_ref().trim().eq_ignore_ascii_case(TICKS));
    match others.len() {
        _ if clocks.len() > 1 => Err(Problem::new("`ticks` is listed twice")),
        0 if clocks.is_empty() => Err(Problem::new("no events were asked for")),
        count if count <= limit => Ok(()),
        count => Err(Problem::new(format!("{count} events were asked for, and the limit is {limit} besides `ticks`"))
            .fix("count fewer events at a time")),
    }
}
