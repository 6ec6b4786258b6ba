//! The built-in bundles, on a synthetic tree for each CPU.

use std::collections::{BTreeSet, HashMap};

use pmuscope_events::{Bundle, CpuModel, Encoding, EventSet, Host, Plan, SourceKind, members, split};
use pmuscope_lab::machines::MACHINES;
use pmuscope_lab::sysfs::Tree;

/// VPP has `inst-and-clock` and `topdown` twice each, which makes its 26.
const VPP: [(&str, &str); 3] = [
    ("any", "context-switches page-faults inst-and-clock"),
    (
        "icelakex",
        "cache-hierarchy branch-mispred load-blocks power-licensing td-frontend-lat td-frontend-bw-src td-frontend-bw-uops \
         td-backend-core td-backend-mem topdown topdown-level1 memory-bandwidth iio-bandwidth-pci iio-bandwidth-cpu",
    ),
    ("neoverse-n1", "cache-data cache-inst cache-data-tlb cache-inst-tlb memory-access branch-pred stall"),
];

fn plan(host: &Host, bundle: &str) -> Plan {
    Plan::resolve(host, &Bundle::built_in(bundle).unwrap()).unwrap()
}

fn has_four_counters_a_thread(machine: &str) -> bool {
    ["haswell", "broadwell", "skylake", "cascadelake"].iter().any(|family| machine.starts_with(family))
}

/// The general-purpose counters of a source, from the vendors' manuals.
fn counters(machine: &str, smt: bool, encoding: &Encoding) -> u32 {
    match (machine, encoding.instance.as_str(), encoding.kind) {
        (_, "amd_l3", _) => 6,
        ("zen4" | "zen5", "amd_df", _) => 16,
        (.., SourceKind::Uncore) => 4,
        _ if smt && has_four_counters_a_thread(machine) => 4,
        ("snowridgex" | "elkhartlake" | "goldmont", ..) => 4,
        ("alderlaken", ..) | (_, "cpu_atom", _) | (_, "armv8_pmuv3_0", _) => 6,
        _ if machine.starts_with("zen") => 6,
        _ => 8,
    }
}

/// The counters that an event may use, as a mask. Fixed counters start at bit 32.
fn allowed(machine: &str, smt: bool, encoding: &Encoding) -> u64 {
    let general = (1 << counters(machine, smt, encoding)) - 1;
    let is_generic = |number| encoding.type_id == 0 && encoding.config[0] as u32 == number;
    match encoding.counters.as_deref() {
        _ if machine.starts_with("zen") => general,
        _ if encoding.is_cycles() => general | 1 << 33,
        None if is_generic(1) && !encoding.instance.starts_with("arm") => general | 1 << 32,
        None => general,
        Some("fixed0") => general | 1 << 32,
        Some("fixed1") => general | 1 << 33,
        Some("fixed3") => 1 << 35,
        // These tables are for a core with two threads.
        Some("0,1,2,3") if has_four_counters_a_thread(machine) && encoding.config[0] & 0xf0 != 0xd0 => general,
        Some(list) => list.split(',').fold(0, |mask, counter| mask | 1 << counter.parse::<u32>().unwrap()),
    }
}

fn can_assign(masks: &[u64], taken: u64) -> bool {
    masks
        .split_first()
        .is_none_or(|(mask, rest)| members(mask & !taken).any(|counter| can_assign(rest, taken | 1 << counter)))
}

#[test]
fn every_bundle_resolves_and_fits_on_every_cpu_that_it_claims() {
    let (mut checked, mut not_whole) = (0, BTreeSet::new());
    for ((machine, _), smt) in MACHINES.into_iter().flat_map(|machine| [(machine, false), (machine, true)]) {
        let tree = Tree::machine(machine).with_smt(smt);
        let host = Host::at(tree.root());
        for name in Bundle::built_in_names() {
            let (bundle, plan) = (Bundle::built_in(name).unwrap(), plan(&host, name));
            let is_claimed = host.cpus().iter().all(|cpu| bundle.claims().iter().any(|claim| cpu.is(claim)));
            let has_no_stalls = machine == "cortex-a72" && ["stall", "topdown", "topdown-level1"].contains(&name);
            assert!(!is_claimed || plan.unsupported.is_some() == has_no_stalls, "{name} on {machine}");
            let mut sources: HashMap<&str, Vec<(usize, &Encoding)>> = HashMap::new();
            for (position, (key, event)) in plan.events.iter().enumerate() {
                for encoding in
                    event.as_ref().unwrap_or_else(|p| panic!("{key} of {name} on {machine}: {p}")).encodings()
                {
                    assert_eq!(encoding.obstacle(), None, "{key} of {name} on {machine}");
                    sources.entry(&encoding.instance).or_default().push((position, encoding));
                }
            }
            for (instance, events) in sources.into_iter().filter(|(instance, _)| *instance != "software") {
                // The NMI watchdog holds the cycle counter, or on AMD one of the six.
                let watchdog =
                    if events[0].1.kind == SourceKind::Core && machine.starts_with("zen") { 1 } else { 1 << 33 };
                let fits = |set: EventSet| {
                    let some =
                        || events.iter().filter(|(event, _)| set >> event & 1 == 1).map(|(_, encoding)| encoding);
                    let mut masks: Vec<u64> = some().map(|encoding| allowed(machine, smt, encoding)).collect();
                    masks.sort_by_key(|mask| mask.count_ones());
                    // A source has one filter register of a kind.
                    let filters: BTreeSet<u64> =
                        some().map(|encoding| encoding.config[1]).filter(|filter| *filter != 0).collect();
                    let has_room =
                        masks.len() as u32 <= (masks.iter().fold(0, |all, mask| all | mask) & !watchdog).count_ones();
                    filters.len() <= 1 && has_room && can_assign(&masks, watchdog)
                };
                let all: EventSet = events.iter().fold(0, |set, (event, _)| set | 1 << event);
                let uses = plan.uses(Some(instance), EventSet::MAX);
                let groups = split(all, &uses, fits);
                assert!(groups.iter().all(|group| fits(*group)), "{name} on {machine}");
                assert_eq!(groups.iter().fold(0, |set, group| set | group), all);
                assert!(groups.len() <= 10, "{name} takes {} groups on {machine}", groups.len());
                for needed in uses.iter().map(|place| place.scopes[0] & all) {
                    let is_whole = groups.iter().any(|group| needed & !group == 0);
                    assert_eq!(is_whole, fits(needed), "{name} on {machine}");
                    not_whole.extend((!is_whole).then(|| format!("{name} on {machine}")));
                }
            }
            checked += usize::from(plan.unsupported.is_none() && !smt);
        }
    }
    println!("{checked} pairs of a bundle and a CPU resolve and fit");
    // These have a metric that needs more counters or filters than there are. The bundle reference lists them.
    let mut expected = BTreeSet::new();
    for (bundles, machines) in [
        (
            "topdown topdown-level1",
            "haswell haswellx broadwell broadwellde broadwellx skylake-client skylakex cascadelakex",
        ),
        ("td-backend-core", "skylake-client skylakex cascadelakex"),
        ("ddio", "skylakex cascadelakex"),
        ("memory-bandwidth", "zen2 zen3"),
    ] {
        for name in bundles.split(' ') {
            expected.extend(machines.split(' ').map(|machine| format!("{name} on {machine}")));
        }
    }
    assert_eq!(not_whole, expected);
}

#[test]
fn every_cpu_with_a_table_has_a_machine() {
    let trees: Vec<Tree> = MACHINES.iter().map(|(machine, _)| Tree::machine(machine)).collect();
    let found: BTreeSet<&str> =
        trees.iter().flat_map(|tree| Host::at(tree.root()).cpus().to_vec()).flat_map(|cpu| cpu.model).collect();
    assert_eq!(found, CpuModel::all().map(|(name, _)| name).collect());
    assert!(found.len() > MACHINES.len());
}

#[test]
fn vpps_bundles_are_there_under_its_names_and_on_amd_too() {
    let supports =
        |machine: &str, bundle: &str| plan(&Host::at(Tree::machine(machine).root()), bundle).unsupported.is_none();
    for (machine, bundles) in VPP {
        for bundle in bundles.split_whitespace() {
            assert!(supports(if machine == "any" { "thunderx2" } else { machine }, bundle), "{bundle}");
            // AMD has no frequency licences, and no count of the cores' accesses to devices.
            assert_eq!(
                supports("zen4", bundle),
                !["power-licensing", "iio-bandwidth-cpu"].contains(&bundle),
                "{bundle}"
            );
        }
    }
}

#[test]
fn arms_common_bundles_serve_a_core_that_has_no_table() {
    let tree = Tree::arm("armv8_cavium_thunder", "8", "0-1")
        .source(
            "armv8_cavium_thunder",
            &[("events/l1d_cache", "event=0x0004"), ("events/l1d_cache_refill", "event=0x0003")],
        )
        .with_id("0x00000000430f0b20");
    let host = Host::at(tree.root());
    let plan = plan(&host, "cache-data");
    let state =
        |key: &str| plan.events[key].as_ref().unwrap().on_cpu(&host, 0).unwrap().map(|encoding| encoding.config[0]);
    assert_eq!([state("l1_access"), state("l1_miss")], [Ok(0x04), Ok(0x03)]);
    assert!(state("l2_access").unwrap_err().reason.contains("would count 0"));
}

#[test]
fn the_next_bundle_of_a_bottleneck_works_on_the_same_cpu() {
    for (machine, _) in MACHINES {
        let tree = Tree::machine(machine);
        let host = Host::at(tree.root());
        for (name, metric) in plan(&host, "topdown").metrics.iter().filter(|(_, metric)| metric.formula.is_some()) {
            let next = metric.hint.as_ref().unwrap().next.as_ref().unwrap();
            assert_eq!(plan(&host, next).unsupported, None, "after {name} on {machine}");
        }
    }
    let host = Host::at("/nowhere");
    for plan in Bundle::built_in_names().map(|name| plan(&host, name)) {
        plan.metrics
            .values()
            .filter_map(|metric| metric.hint.as_ref()?.next.as_ref())
            .for_each(|next| drop(Bundle::built_in(next).unwrap()));
    }
}
