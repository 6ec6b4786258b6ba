//! The bundles and the sources of this host, as tables for a plug-in's own commands.

use pmuscope_events::{Bundle, Host, Plan, cpu_list, printable};
use pmuscope_snapshot::aligned;

pub(crate) fn bundles() -> String {
    let (host, mut lines) = (Host::live(), vec![["bundle", "metrics here", "summary"].map(String::from).into()]);
    for name in Bundle::names() {
        let (here, summary) = match Bundle::load(&name).and_then(|bundle| Ok((Plan::resolve(&host, &bundle)?, bundle)))
        {
            // Only `pmuscope stat` counts the uncore.
            Ok((plan, bundle)) if plan.has_uncore_events() => ("by stat".to_owned(), bundle.summary),
            Ok((plan, bundle)) => {
                let (available, all) = plan.available(&host);
                (format!("{available} of {all}"), bundle.summary)
            }
            Err(problem) => ("no".to_owned(), problem.reason),
        };
        lines.push(vec![printable(&name), here, printable(&summary)]);
    }
    aligned(&lines, usize::MAX)
}

pub(crate) fn sources() -> String {
    let mut lines = vec![["source", "kind", "cpus"].map(String::from).into()];
    for source in Host::live().sources() {
        lines.push(vec![
            printable(&source.name),
            source.kind.name().to_owned(),
            cpu_list(&Vec::from_iter(source.cpus())),
        ]);
    }
    aligned(&lines, usize::MAX)
}
