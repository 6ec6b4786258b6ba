//! What a host can count: its sources, its events and the bundles.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use pmuscope_events::{Bundle, Host, ListedEvent, Plan, Source, cpu_list, printable};
use pmuscope_snapshot::{aligned, json};
use serde_json::{Value, json as value};
use wildmatch::WildMatch;

use crate::csv;
use crate::options::EventsDirFlag;
use crate::print::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only those whose name has this in it, or matches it if it has `*` or `?`. Letter case does not matter.
    glob: Option<String>,
    #[command(flatten)]
    events_dir: EventsDirFlag,
    #[command(flatten)]
    format: Format,
}

pub(super) fn sources(host: Host, args: &Args) -> Result<()> {
    if let Some(problem) = host.unreadable() {
        return Err(problem.clone().into());
    }
    let item = |source: &Source| {
        let cpus = cpu_list(&source.cpus().collect::<Vec<_>>());
        let model = host.cpus().iter().find(|cpu| cpu.pmu.as_ref() == Some(&source.name)).map(|cpu| cpu.title());
        let (name, kind, events) = (&source.name, source.kind.name(), source.aliases().len());
        let (type_id, terms) = (source.type_id, source.terms());
        let item = value!({"name": name, "kind": kind, "type": type_id, "cpus": cpus, "aliases": events, "terms": terms, "model": model});
        let model = model.unwrap_or_default();
        (vec![name.clone(), kind.into(), cpus, type_id.to_string(), events.to_string(), model], item)
    };
    args.print("sources", "source,kind,cpus,type,aliases,model", host.sources().iter().map(item))
}

pub(super) fn events(host: Host, args: &Args) -> Result<()> {
    let host = args.events_dir.apply(host)?;
    let item = |ListedEvent { source, name, origin, terms }| {
        let item = value!({"name": name, "source": source, "origin": origin, "terms": terms});
        (vec![name, source, origin.to_owned(), terms], item)
    };
    args.print("events", "event,source,from,terms", host.event_names().into_iter().map(item))?;
    if host.core_pmus().next().is_none() {
        writeln!(io::stderr(), "note: the events of `cpu` cannot be counted: {}", Host::no_pmu().reason)?;
    }
    Ok(())
}

pub(super) fn bundles(host: Host, args: &Args) -> Result<()> {
    let (host, mut items) = (args.events_dir.apply(host)?, Vec::new());
    for name in Bundle::names().into_iter().filter(|name| args.is_wanted(name)) {
        let (plan, bundle) = match Bundle::load(&name).and_then(|bundle| Ok((Plan::resolve(&host, &bundle)?, bundle))) {
            Ok(loaded) => loaded,
            Err(problem) => {
                writeln!(io::stderr(), "warning: {problem}")?;
                continue;
            }
        };
        let (available, all) = plan.available(&host);
        let level = match available {
            0 => None,
            _ if plan.has_uncore_events() => Some("system"),
            _ => Some("any"),
        };
        let path = Bundle::path(&name).map(|path| path.to_string_lossy().into_owned());
        let summary = match &path {
            Some(path) => format!("{} ({path})", bundle.summary),
            None => bundle.summary.clone(),
        };
        let here = if available == 0 { "no".to_owned() } else { format!("{available} of {all}") };
        let metrics: Vec<&str> = plan.metrics.keys().map(AsRef::as_ref).collect();
        let item = value!({"name": name, "summary": bundle.summary, "path": path, "level": level, "metrics": metrics, "available": available});
        items.push((vec![name, here, level.unwrap_or_default().to_owned(), summary], item));
    }
    args.print("bundles", "bundle,here,level,summary", items.into_iter())
}

impl Args {
    fn is_wanted(&self, name: &str) -> bool {
        let (glob, name) = (self.glob.as_deref().unwrap_or_default().to_lowercase(), name.to_lowercase());
        if glob.contains(['*', '?']) { WildMatch::new(&glob).matches(&name) } else { name.contains(&glob) }
    }

    /// Prints the items that are wanted. Each item is its cells, with its name first, and its JSON.
    fn print(&self, what: &str, titles: &str, items: impl Iterator<Item = (Vec<String>, Value)>) -> Result<()> {
        let (lines, items): (Vec<Vec<String>>, Vec<_>) = items.filter(|(cells, _)| self.is_wanted(&cells[0])).unzip();
        let table = |text: fn(&str) -> String| {
            print::titled(titles, lines.iter().map(|cells| cells.iter().map(|cell| text(cell)).collect()))
        };
        match self.format {
            Format { json: true, .. } => print::line(&json(&BTreeMap::from([(what, items)]))),
            Format { csv: true, .. } => print::csv(table(csv::text)),
            _ if lines.is_empty() => writeln!(io::stderr(), "no {what} match"),
            _ => print::line(&aligned(&table(printable), usize::MAX)),
        }?;
        Ok(())
    }
}
