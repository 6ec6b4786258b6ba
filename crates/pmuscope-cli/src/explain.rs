//! `pmuscope explain`: what a name resolves to.

use std::path::Path;

use anyhow::Result;
use pmuscope_events::{Bundle, Encoding, Event, Hint, Host, Metric, Plan, Problem, Unresolved, obstacle};
use pmuscope_events::{printable, resolve};
use pmuscope_snapshot::{aligned, json};
use serde::Serialize;

use crate::options::{BadUsage, EventsDirFlag};
use crate::print;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// An event in perf's syntax, or a bundle's name or file. A name that is both is explained as both.
    #[arg(value_name = "EVENT|BUNDLE")]
    name: String,
    #[command(flatten)]
    events_dir: EventsDirFlag,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    event: Option<ExplainedEvent<'a>>,
    #[serde(flatten)]
    bundle: Option<ExplainedBundle<'a>>,
}

#[derive(Serialize)]
struct ExplainedEvent<'a> {
    name: &'a str,
    /// What a bundle's key stands for.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    written: &'a [String],
    encodings: Vec<ExplainedEncoding<'a>>,
    #[serde(flatten)]
    problem: Option<Problem>,
}

#[derive(Serialize)]
struct ExplainedEncoding<'a> {
    instance: &'a str,
    r#type: u32,
    config: String,
    config1: String,
    config2: String,
    config3: String,
    scale: Option<f64>,
    unit: Option<&'a str>,
    counters: Option<&'a str>,
}

#[derive(Serialize)]
struct ExplainedBundle<'a> {
    bundle: Option<&'a str>,
    summary: &'a str,
    cpus: Vec<String>,
    events: Vec<ExplainedEvent<'a>>,
    metrics: Vec<ExplainedMetric<'a>>,
    unsupported: Option<&'a Problem>,
}

#[derive(Serialize)]
struct ExplainedMetric<'a> {
    name: &'a str,
    #[serde(flatten)]
    metric: &'a Metric,
}

pub(crate) fn run(host: Host, args: &Args) -> Result<()> {
    let (host, name) = (args.events_dir.apply(host)?, args.name.as_str());
    let is_file = name.ends_with(".toml") || Bundle::is_file(name) && Path::new(name).is_file();
    let is_bundle = is_file || Bundle::names().contains(name);
    let bundle = if is_bundle { Some(Bundle::load(name).map_err(BadUsage)?) } else { None };
    let event = match resolve(&host, name) {
        Ok(event) => Some(Ok(event)),
        Err(_) if bundle.is_some() => None,
        Err(Unresolved::Unavailable(problem)) => {
            return Err(problem.context(format!("cannot count `{name:.255}`")).into());
        }
        Err(unresolved) => {
            let problem = unresolved.into_problem().context(format!("cannot count `{name:.255}`"));
            let has_hint = problem.fix.starts_with("did you mean");
            return Err(BadUsage(if has_hint { problem } else { problem.suggest(name, Bundle::names()) }).into());
        }
    };
    let plan = bundle.as_ref().map(|bundle| Plan::resolve(&host, bundle)).transpose().map_err(BadUsage)?;
    let explained = Explained {
        event: event.as_ref().map(|event| ExplainedEvent::new(&host, name, &[], event)),
        bundle: bundle.as_ref().zip(plan.as_ref()).map(|(bundle, plan)| ExplainedBundle::new(&host, bundle, plan)),
    };
    let mut texts =
        Vec::from_iter(explained.event.as_ref().map(|event| table(std::slice::from_ref(event), usize::MAX)));
    texts.extend(explained.bundle.as_ref().map(ExplainedBundle::text));
    Ok(print::line(&if args.json { json(&explained) } else { texts.join("\n\n") })?)
}

impl<'a> ExplainedEvent<'a> {
    fn new(host: &Host, name: &'a str, written: &'a [String], event: &'a Result<Event, Problem>) -> Self {
        let encoding = |encoding: &'a Encoding| {
            let [config, config1, config2, config3] = encoding.config.map(|word| format!("{word:#x}"));
            let (unit, counters) = (encoding.unit.as_deref(), encoding.counters.as_deref());
            let (instance, r#type, scale) = (encoding.instance.as_str(), encoding.type_id, encoding.scale);
            ExplainedEncoding { instance, r#type, config, config1, config2, config3, scale, unit, counters }
        };
        let encodings = event.iter().flat_map(Event::encodings).map(encoding).collect();
        Self { name, written, encodings, problem: obstacle(host, event) }
    }
}

impl<'a> ExplainedBundle<'a> {
    fn new(host: &Host, bundle: &'a Bundle, plan: &'a Plan) -> Self {
        let events = plan.events.iter().zip(plan.written.values());
        Self {
            bundle: bundle.name.as_deref(),
            summary: &bundle.summary,
            cpus: host.cpus().iter().map(|cpu| cpu.title()).collect(),
            events: events.map(|((key, event), written)| ExplainedEvent::new(host, key, written, event)).collect(),
            metrics: plan.metrics.iter().map(|(name, metric)| ExplainedMetric { name, metric }).collect(),
            unsupported: plan.unsupported.as_ref(),
        }
    }

    fn text(&self) -> String {
        let head =
            format!("bundle {} on {}: {}", self.bundle.unwrap_or_default(), self.cpus.join(" and "), self.summary);
        let (mut lines, mut lacking) = (Vec::new(), Vec::new());
        for ExplainedMetric { name, metric } in &self.metrics {
            let Some(formula) = &metric.formula else {
                lacking.push(*name);
                continue;
            };
            let unit = if metric.unit.is_empty() { String::new() } else { format!(" ({})", metric.unit) };
            lines.push(format!("{name}{unit} = {}", formula.text()));
            for (instance, formula) in &metric.by_instance {
                lines.push(format!("    on {instance}: {}", formula.as_ref().map_or("none", |formula| formula.text())));
            }
            if let Some(Hint { high, hint, next, .. }) = &metric.hint {
                let next = next.as_ref().map(|next| format!("; next: {next}")).unwrap_or_default();
                lines.push(format!("    above {high}: {hint}{next}"));
            }
        }
        if !lacking.is_empty() {
            lines.push(format!("not on this CPU: {}", lacking.join(", ")));
        }
        let metrics = lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n");
        let unsupported = self.unsupported.map(|problem| format!("note: {problem}")).unwrap_or_default();
        let parts = [printable(&head), table(&self.events, 2), metrics, unsupported];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

/// A line for each encoding, up to `most` of an event.
fn table(events: &[ExplainedEvent<'_>], most: usize) -> String {
    let header =
        ["event", "written", "instance", "type", "config", "config1", "config2", "config3", "scale", "counters"];
    let (mut lines, mut problems) = (Vec::new(), Vec::new());
    for ExplainedEvent { name, written, encodings, problem } in events {
        let line = |rest: &[&str]| {
            [name, written.join(" or ").as_str()].iter().chain(rest).map(|cell| printable(cell)).collect::<Vec<_>>()
        };
        for e in encodings.iter().take(most) {
            let scale = e.scale.map(|scale| format!("{scale} {}", e.unit.unwrap_or_default())).unwrap_or_default();
            let [one, two, three] =
                [&e.config1, &e.config2, &e.config3].map(|word| if word == "0x0" { "" } else { word });
            let (type_id, counters) = (e.r#type.to_string(), e.counters.unwrap_or_default());
            lines.push(line(&[e.instance, &type_id, &e.config, one, two, three, &scale, counters]));
        }
        match encodings.len() {
            0 => lines.push(line(&[if problem.is_some() { "none" } else { "the clock" }])),
            count if count > most => lines.push(line(&[&format!("and {} more", count - most)])),
            _ => {}
        }
        if let Some(problem) = problem {
            pmuscope_snapshot::Note::add(&mut problems, problem, Some(&(*name).into()));
        }
    }
    let is_used = |column: &usize| lines.iter().any(|line| line.get(*column).is_some_and(|cell| !cell.is_empty()));
    let used: Vec<usize> = (0..header.len()).filter(is_used).collect();
    lines.insert(0, header.map(str::to_owned).into());
    let lines: Vec<Vec<String>> =
        lines.iter().map(|line| used.iter().filter_map(|column| line.get(*column).cloned()).collect()).collect();
    problems.iter().fold(aligned(&lines, used.len()), |text, note| format!("{text}\n{note}"))
}
