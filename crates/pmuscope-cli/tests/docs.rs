//! The manual's commands and links.

mod support;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pmuscope_lab::needs::{program, stage, two_cpus};
use support::*;

/// What a reader does by hand: waiting for an application to start, and leaving a command that has no end.
const READER: &str = r#"
set -eo pipefail
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
has_started() {
    until "$PMUSCOPE_STAGE/bin/pmuscope" show $! --json 2>/dev/null | grep '"calls"' >/dev/null; do kill -0 $!; sleep 0.05; done
}
cargo() {
    [ "$1 $2 $3" = "xtask dist --prefix" ] && mkdir -p "$4" && cp -a "$PMUSCOPE_STAGE"/{bin,lib,include} "$4"
}
"#;
const COMMAND: &str = r#"#!/bin/bash
real=$PMUSCOPE_STAGE/bin/pmuscope
case $1 in
top) (sleep 0.5; echo q) | script -qec "stty rows 40 cols 150; $real $*" /dev/null >/dev/null ;;
export) timeout 0.5 "$real" "$@"; [ $? = 124 ] ;;
*) exec "$real" "$@" ;;
esac
"#;

/// The README, the changelog and each page, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = fs::read_dir(root.join("docs"))
        .unwrap()
        .map(|page| page.unwrap().path())
        .chain(["README.md", "CHANGELOG.md"].map(|page| root.join(page)));
    pages.map(|page| (page.clone(), fs::read_to_string(page).unwrap())).collect()
}

/// Each fenced block's first line and the rest.
fn blocks(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

#[test]
fn each_pages_commands_run_in_order() {
    let Some(stage) = stage().filter(|_| two_cpus() && program("dpdk-testpmd").and(program("script")).is_some()) else {
        return;
    };
    let Some(telemetry_client) = program("dpdk-telemetry.py") else { return };
    let mut ran = 0;
    for (page, text) in pages() {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (host, mut script) = (Host::new(), String::new());
        for (kind, block) in blocks(&text) {
            match kind.split_once(' ') {
                None if kind == "sh" => script += &block.replace("& sleep 1\n", "&\nhas_started\n"),
                Some(("c" | "toml", file)) => fs::write(home.path().join(file), block).unwrap(),
                _ => {}
            }
        }
        // Written by a child: a descriptor of ours that another test's fork inherited would make the file busy.
        let install = r#"mkdir bin && printf %s "$0" >bin/pmuscope && chmod +x bin/pmuscope"#;
        assert!(Command::new("sh").args(["-c", install, COMMAND]).current_dir(&home).status().unwrap().success());
        // The client may be one that `cargo xtask` has unpacked, and so not on the PATH.
        std::os::unix::fs::symlink(&telemetry_client, home.path().join("bin/dpdk-telemetry.py")).unwrap();
        let path = format!("{}/bin:{}", home.path().display(), std::env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.arg("-c").arg(format!("{READER}set -x\n{script}")).envs(host.variables()).env("PMUSCOPE_STAGE", &stage);
        let outcome =
            Outcome::of(bash.env("PATH", path).env("HOME", home.path()).current_dir(&home).stdin(Stdio::null()));
        assert_eq!(outcome.status, Some(0), "{}\n{}", page.display(), outcome.stderr);
        ran += outcome.stderr.lines().filter(|line| line.starts_with("+ pmuscope ")).count();
    }
    assert!(ran >= 50, "only {ran} commands ran");
}

#[test]
fn the_commands_that_cannot_run_here_are_spelled_right() {
    let (host, pages) = (Host::new(), pages());
    let in_blocks = pages
        .iter()
        .flat_map(|(_, text)| blocks(text))
        .filter(|(kind, _)| *kind == "sh no-run")
        .flat_map(|(_, block)| block.lines());
    let in_prose = pages
        .iter()
        .flat_map(|(_, text)| text.split("```").step_by(2))
        .flat_map(|prose| prose.split('`').skip(1).step_by(2));
    let commands =
        in_blocks.chain(in_prose).filter_map(|line| line.trim_start_matches("sudo ").strip_prefix("pmuscope "));
    // A synopsis has placeholders where numbers go, and VPP's startup.conf has a section of the same name.
    let commands: Vec<&str> = commands.filter(|command| !command.contains('[') && !command.starts_with('{')).collect();
    for command in &commands {
        let own = command.split(" -- ").next().unwrap().split(" #").next().unwrap().trim_end_matches("...");
        assert_mentions(host.run(&format!("{own} --help")).success(), &["Usage: pmuscope"]);
    }
    assert!(commands.len() >= 50);
    assert_eq!(host.run("stat --per-paket eth0 --help").status, Some(2));
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let mut links = 0;
    for (page, text) in pages() {
        for link in text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", page.display());
            links += 1;
        }
    }
    assert!(links > 100);
}
