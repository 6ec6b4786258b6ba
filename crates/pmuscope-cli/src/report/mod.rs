//! `pmuscope report`: one HTML page, with no script and nothing to fetch. maud escapes every name.

mod chart;
mod pcie;
mod run;

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use pmuscope_events::{Problem, printable};

use crate::options::BadUsage;
use crate::print;
use crate::stored::{self, Stored};

/// A second defence, should a name ever get past the escaping.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Snapshots, recordings, and what `stat --json` or `pcie --json` has printed, or directories of those.
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the page, or - for standard output.
    #[arg(short, long, value_name = "PAGE", default_value = "report.html")]
    output: PathBuf,
}

pub(crate) fn run(Args { files, output }: &Args) -> Result<()> {
    let files = stored::files(files)?;
    let shown = print::shown(output);
    if output
        .canonicalize()
        .is_ok_and(|output| files.iter().any(|file| file.canonicalize().is_ok_and(|file| file == output)))
    {
        return Err(
            BadUsage(Problem::new(format!("{shown} is one of the files to read")).fix("give -o another name")).into()
        );
    }
    let read = |file: &PathBuf| Ok((print::shown(file), Stored::read(file)?));
    let page = page(&files.iter().map(read).collect::<Result<Vec<_>, Problem>>()?).into_string();
    if output.as_os_str() == "-" {
        return Ok(print::line(&page)?);
    }
    fs::write(output, page).with_context(|| format!("cannot write {shown}"))?;
    Ok(writeln!(io::stdout(), "wrote {shown}")?)
}

fn page(files: &[(String, Stored)]) -> Markup {
    let scale = run::Scale::of(files.iter().flat_map(|(_, stored)| &stored.runs));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { "pmuscope: " (files[0].0) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "pmuscope" }
                @if files.len() > 1 {
                    nav { @for (number, (name, _)) in files.iter().enumerate() { a href={ "#file-" (number) } { (name) } } }
                }
                @for (number, (name, stored)) in files.iter().enumerate() {
                    article id={ "file-" (number) } {
                        @for own in &stored.runs { (run::section(name, own, &scale)) }
                        @for own in &stored.pcie { (pcie::section(name, own)) }
                        (list("Of the file", &stored.notes))
                    }
                }
            }
        }
    }
}

/// Nothing, if there are no items.
fn list(title: &str, items: &[String]) -> Markup {
    html! { @if !items.is_empty() { h3 { (title) } ul { @for item in items { li { (printable(item)) } } } } }
}
