//! The built-in event tables, from the JSON in Debian's Linux source. Only names and numbers are taken, and no prose.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use pmuscope_events::{ARM_COMMON, ARM_RECOMMENDED, Bundle, CpuModel, TableEntry, read_json, read_json_dir};
use xshell::{Shell, cmd};

use crate::apt::{self, Source};

/// Each release of Linux that tables are from, and the suite of Debian that has it. The first is the usual one.
const RELEASES: [(&str, &str); 2] = [("6.12", "trixie"), ("7.2", "testing")];
const DIR: &str = "crates/pmuscope-events/tables";
const EVENTS: &str = "tools/perf/pmu-events/arch";
const ARM_HEADER: &str = "include/linux/perf/arm_pmuv3.h";

pub(crate) fn run(shell: &Shell) -> Result<()> {
    let (scratch, usual) = (shell.create_temp_dir()?, RELEASES[0].0);
    for (release, suite) in RELEASES {
        unpack(shell, release, suite, scratch.path())?;
    }
    let source_of = |release: &str| scratch.path().join(format!("linux-source-{release}"));

    // Of the thousands of uncore events, only those that a bundle names are kept.
    let bundles: Vec<Bundle> = Bundle::built_in_names().map(Bundle::built_in).collect::<Result<_, _>>()?;
    let named: BTreeSet<&str> =
        bundles.iter().flat_map(Bundle::all_events).flat_map(|text| text.split(['/', ','])).collect();
    shell.read_dir(DIR)?.iter().try_for_each(|stale| shell.remove_path(stale))?;
    for (_, model) in CpuModel::all() {
        let release = model.linux.as_deref().unwrap_or(usual);
        let (arch, tree) = (source_of(release).join(EVENTS), Path::new(&model.table).iter().next().unwrap_or_default());
        let mut entries = read_json_dir(&arch.join(&model.table), &arch.join(tree))?;
        entries.retain(|entry| entry.is_core() || named.contains(&*entry.name));
        write(shell, model.table_name(), release, entries)?;
    }
    let arms = |file: &str| read_json(&source_of(usual).join(EVENTS).join("arm64").join(file), &|_| None);
    write(shell, ARM_RECOMMENDED, usual, arms("recommended.json")?)?;
    // perf's list has only the common events that one of its CPUs has, and the driver's header has the rest.
    let (mut common, header) =
        (arms("common-and-microarch.json")?, shell.read_file(source_of(usual).join(ARM_HEADER))?);
    for entry in header.lines().filter_map(common_event) {
        if common.iter().all(|known| known.name != entry.name) {
            common.push(entry);
        }
    }
    write(shell, ARM_COMMON, usual, common)
}

/// Downloads a release's source, and leaves the parts that describe events in `dir`.
fn unpack(shell: &Shell, release: &str, suite: &str, dir: &Path) -> Result<()> {
    let (package, architecture) = (format!("linux-source-{release}"), apt::own_architecture(shell)?);
    let source = Source { suite: Some(suite), architecture: &architecture };
    apt::update(shell, source, &package)?;
    apt::unpack(shell, source, &["download", &package], dir)?;
    Ok(cmd!(shell, "tar -C {dir} -xf {dir}/usr/src/{package}.tar.xz {package}/{EVENTS} {package}/{ARM_HEADER}")
        .run()?)
}

fn common_event(line: &str) -> Option<TableEntry> {
    let (name, number) = line.strip_prefix("#define ARMV8_PMUV3_PERFCTR_")?.split_once("0x")?;
    let terms = format!("event={:#x}", u16::from_str_radix(number.trim(), 16).ok()?);
    let name = name.trim().to_lowercase();
    Some(TableEntry { name, source: "cpu".into(), terms, counters: "".into() })
}

fn write(shell: &Shell, table: &str, release: &str, mut entries: Vec<TableEntry>) -> Result<()> {
    entries.sort();
    entries.dedup();
    for (first, second) in entries.iter().zip(entries.iter().skip(1)) {
        ensure!((&first.name, &first.source) != (&second.name, &second.source), "{table} has {first} and {second}");
    }
    let lines: String = entries.iter().map(|entry| format!("{entry}\n")).collect();
    let header =
        format!("# name, source, terms, counters. `cargo xtask tables` writes this from Linux {release}'s source.\n");
    Ok(shell.write_file(format!("{DIR}/{table}.txt"), header + &lines)?)
}
