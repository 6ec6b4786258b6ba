//! The built-in tables against perf's. perf has only the tables of its own architecture, so Arm's are compared in the lab.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use pmuscope_events::{Encoding, Host, SourceKind, resolve};
use pmuscope_lab::machines::MACHINES;
use pmuscope_lab::needs::program;
use pmuscope_lab::sysfs::Tree;

const CORRECTIONS: &str = include_str!("corrections.txt");
/// Those that Debian 12's perf must know.
const KNOWN: &[&str] = if cfg!(target_arch = "aarch64") {
    &["neoverse-n1", "neoverse-n2", "neoverse-v1", "thunderx2"]
} else {
    &["skylakex", "cascadelakex", "icelakex", "sapphirerapids", "snowridgex", "alderlake", "zen2", "zen3"]
};

struct Perf {
    program: std::path::PathBuf,
    tree: Tree,
    id: String,
}

impl Perf {
    fn run(&self, args: &[&str]) -> String {
        let mut perf = Command::new(&self.program);
        let output =
            perf.args(args).env("SYSFS_PATH", self.tree.root().join("sys")).env("PERF_CPUID", &self.id).output();
        output.map(|output| String::from_utf8([output.stdout, output.stderr].concat()).unwrap()).unwrap()
    }

    fn names(&self, pmu: &str) -> BTreeSet<String> {
        let core_type = pmu.strip_prefix("cpu_").map(|core_type| format!("--cputype={core_type}"));
        let args = ["list", "--deprecated", "--raw-dump"].into_iter().chain(core_type.as_deref()).chain(["pmu"]);
        self.run(&args.collect::<Vec<_>>()).split_whitespace().map(str::to_lowercase).collect()
    }

    /// `type`, `config` and `config1` of each. No table uses `config2`, which tells them apart in perf's log. An event has
    /// `None` if perf refuses its own table's umask, as 6.12 does for some of IIO's.
    fn encode(&self, pmu: &str, names: &[&String]) -> Vec<Option<[u64; 3]>> {
        let events: Vec<String> = (1..).zip(names).map(|(tag, name)| format!("{pmu}/{name},config2={tag}/")).collect();
        let log = self.run(&["stat", "-vv", "-e", &events.join(","), "true"]);
        if log.contains("value too big for format (umask)") && pmu.starts_with("uncore_iio") {
            if names.len() == 1 {
                return vec![None];
            }
            return names.chunks(1).flat_map(|name| self.encode(pmu, name)).collect();
        }
        let parse = |attribute: &str| {
            let [tag, type_id, config, config1] = ["{ bp_len, config2 }", "type ", "config ", "{ bp_addr, config1 }"]
                .map(|field| {
                    // perf leaves out a field that is 0.
                    let mut lines = attribute.lines().take_while(|line| !line.starts_with("---"));
                    let value = lines.find_map(|line| line.trim().strip_prefix(field)?.split_whitespace().next());
                    let value = value.unwrap_or("0");
                    value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16)).unwrap()
                });
            (tag, [type_id, config, config1])
        };
        let attributes: BTreeMap<u64, [u64; 3]> = log.split("perf_event_attr:").skip(1).map(parse).collect();
        let of = |(tag, name)| *attributes.get(&tag).unwrap_or_else(|| panic!("perf left out {name}: {log:.3000}"));
        (1..).zip(names).map(of).map(Some).collect()
    }
}

/// Each table's events, under the first instance that has them.
fn ours(host: &Host) -> BTreeMap<String, BTreeMap<String, Encoding>> {
    let mut events: BTreeMap<String, BTreeMap<String, Encoding>> = BTreeMap::new();
    for listed in host.event_names().into_iter().filter(|listed| listed.origin == "table") {
        let event = resolve(host, &format!("{}/{}/", listed.source, listed.name)).expect(&listed.name);
        let encoding = event.encodings()[0].clone();
        events.entry(encoding.instance.clone()).or_default().insert(listed.name, encoding);
    }
    events
}

#[test]
fn every_event_that_perf_knows_has_its_encoding_or_a_later_correction() {
    let Some(program) = program("perf") else { return };
    let (mut unexplained, mut total) = (Vec::new(), [0, 0]);
    for (machine, id) in MACHINES.into_iter().filter(|(_, id)| id.starts_with("0x") == cfg!(target_arch = "aarch64")) {
        // perf knows an Arm core by its MIDR without the variant and the revision.
        let midr = id.strip_prefix("0x").map(|hex| u64::from_str_radix(hex, 16).unwrap() & !0xf0_000f);
        let id = midr.map_or_else(|| id.to_owned(), |midr| format!("{midr:#018x}"));
        let perf = Perf { program: program.clone(), tree: Tree::machine(machine), id };
        // An older perf takes a later Zen for the last one that it knows.
        let newest = [("zen4", "resyncs_or_nc_redirects"), ("zen5", "bp_redirects.resync")];
        if newest.iter().any(|(zen, event)| *zen == machine && !perf.names("cpu").contains(*event)) {
            continue;
        }
        let (mut compared, mut corrected, mut refused) = (0, 0, 0);
        for (pmu, events) in ours(&Host::at(perf.tree.root())) {
            // perf gives up at the first event that it is not allowed to open.
            if events.values().any(|event| event.kind == SourceKind::Uncore) && !pmuscope_lab::needs::root() {
                continue;
            }
            let known = perf.names(&pmu);
            // perf 6.12 puts top-down's events in one group, and gives up if it cannot open the leader.
            let (alone, together): (Vec<&String>, Vec<&String>) =
                events.keys().filter(|name| known.contains(*name)).partition(|name| name.contains("topdown"));
            let batches = together.chunks(400).chain(alone.chunks(1));
            for (name, encoded) in batches.flat_map(|names| names.iter().zip(perf.encode(&pmu, names))) {
                let Some([type_id, config, config1]) = encoded else {
                    refused += 1;
                    continue;
                };
                let Encoding { type_id: our_type, config: [ours, ours1, ..], .. } = events[*name];
                assert_eq!(type_id, u64::from(our_type), "{pmu}/{name}/ on {machine}");
                let line = format!("{machine} {pmu}/{name}/ {config:#x},{config1:#x} {ours:#x},{ours1:#x}");
                match (config, config1) == (ours, ours1) {
                    true => {}
                    false if CORRECTIONS.lines().any(|correction| correction == line) => corrected += 1,
                    false => unexplained.push(line),
                }
                compared += 1;
            }
        }
        assert!(compared >= 30 || !KNOWN.contains(&machine), "perf knows only {compared} events of {machine}");
        pmuscope_lab::needs::say(&format!(
            "{machine}: {compared} events compared with perf's, {corrected} corrected since, {refused} that perf cannot encode"
        ));
        total = [total[0] + compared, total[1] + corrected];
    }
    pmuscope_lab::needs::say(&format!("in all: {} compared, {} corrected since", total[0], total[1]));
    assert!(unexplained.is_empty(), "{} differ:\n{}", unexplained.len(), unexplained.join("\n"));
}
