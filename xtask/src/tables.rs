//! The built-in event tables, from the JSON in Debian's Linux source. Only names and numbers are taken, and no prose.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use pmuscope_events::{ARM_COMMON, ARM_RECOMMENDED, Bundle, CpuModel, TableEntry, read_json, read_json_dir};
use xshell::{Shell, cmd};

use crate::prerequisites;

const PACKAGE: &str = "linux-source-6.12";
const DIR: &str = "crates/pmuscope-events/tables";
const HEADER: &str = "# name, source, terms, counters. `cargo xtask tables` writes this from Linux 6.12's source.\n";

pub(crate) fn run(shell: &Shell) -> Result<()> {
    let (archive, scratch) = (format!("/usr/src/{PACKAGE}.tar.xz"), shell.create_temp_dir()?);
    prerequisites::packages(shell, &[(&archive, PACKAGE), ("/usr/bin/xz", "xz-utils")])?;
    let (inside, to) = (format!("{PACKAGE}/tools/perf/pmu-events/arch"), scratch.path());
    let header = format!("{PACKAGE}/include/linux/perf/arm_pmuv3.h");
    cmd!(shell, "tar -C {to} -xf {archive} {inside} {header}").run()?;
    let arch = to.join(inside);

    // Of the thousands of uncore events, only those that a bundle names are kept.
    let bundles: Vec<Bundle> = Bundle::built_in_names().map(Bundle::built_in).collect::<Result<_, _>>()?;
    let named: BTreeSet<&str> =
        bundles.iter().flat_map(Bundle::all_events).flat_map(|text| text.split(['/', ','])).collect();
    shell.read_dir(DIR)?.iter().try_for_each(|stale| shell.remove_path(stale))?;
    for (_, model) in CpuModel::all() {
        let tree = Path::new(&model.table).iter().next().unwrap_or_default();
        let mut entries = read_json_dir(&arch.join(&model.table), &arch.join(tree))?;
        entries.retain(|entry| entry.is_core() || named.contains(&*entry.name));
        write(shell, model.table_name(), entries)?;
    }
    let arms = |file: &str| read_json(&arch.join("arm64").join(file), &|_| None);
    write(shell, ARM_RECOMMENDED, arms("recommended.json")?)?;
    // perf's list has only the common events that one of its CPUs has, and the driver's header has the rest.
    let (mut common, header) = (arms("common-and-microarch.json")?, shell.read_file(to.join(header))?);
    for entry in header.lines().filter_map(common_event) {
        if common.iter().all(|known| known.name != entry.name) {
            common.push(entry);
        }
    }
    write(shell, ARM_COMMON, common)
}

fn common_event(line: &str) -> Option<TableEntry> {
    let (name, number) = line.strip_prefix("#define ARMV8_PMUV3_PERFCTR_")?.split_once("0x")?;
    let terms = format!("event={:#x}", u16::from_str_radix(number.trim(), 16).ok()?);
    let name = name.trim().to_lowercase();
    Some(TableEntry { name, source: "cpu".into(), terms, counters: "".into() })
}

fn write(shell: &Shell, table: &str, mut entries: Vec<TableEntry>) -> Result<()> {
    entries.sort();
    entries.dedup();
    for (first, second) in entries.iter().zip(entries.iter().skip(1)) {
        ensure!((&first.name, &first.source) != (&second.name, &second.source), "{table} has {first} and {second}");
    }
    let lines: String = entries.iter().map(|entry| format!("{entry}\n")).collect();
    Ok(shell.write_file(format!("{DIR}/{table}.txt"), HEADER.to_owned() + &lines)?)
}
