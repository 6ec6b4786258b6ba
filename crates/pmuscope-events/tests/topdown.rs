//! The `topdown` bundle against each vendor's formulas, on a synthetic tree for each CPU.

use std::collections::HashMap;

use pmuscope_events::{Bundle, Host, Plan};
use pmuscope_lab::sysfs::Tree;

fn plan(host: &Host, bundle: &str) -> Plan {
    Plan::resolve(host, &Bundle::built_in(bundle).unwrap()).unwrap()
}

/// Gives `topdown` these counts, by each event's `config`, and compares every share that it has with those expected.
#[track_caller]
fn assert_shares(tree: &Tree, pmu: &str, counts: &[(u64, f64)], expected: &[(&str, f64)]) {
    let plan = plan(&Host::at(tree.root()), "topdown");
    let count = |key: &str| {
        let config =
            plan.events[key].as_ref().unwrap().encodings().iter().find(|e| e.instance == pmu).unwrap().config[0];
        Some(counts.iter().find(|(known, _)| *known == config).unwrap_or_else(|| panic!("{key} is {config:#x}")).1)
    };
    let shares = plan
        .metrics
        .iter()
        .filter_map(|(name, metric)| Some((&**name, metric.formula_on(Some(pmu))?.evaluate(count).unwrap())));
    let shares: HashMap<&str, f64> = shares.collect();
    assert_eq!(shares.len(), expected.len(), "{shares:?}");
    for (name, share) in expected {
        assert!(*share > 0.0, "the counts leave {name} untested");
        assert!((shares[name] - 100.0 * share).abs() < 1e-9, "{name} is {}, and not {}", shares[name], 100.0 * share);
    }
}

/// All twelve, from the first level and one part of each.
fn both_levels(
    [frontend, speculation, backend, retiring]: [f64; 4],
    [latency, mispredicts, memory, heavy]: [f64; 4],
) -> Vec<(&'static str, f64)> {
    let mut shares = first_level([frontend, speculation, backend, retiring]);
    shares.extend([("fetch_latency", latency), ("fetch_bandwidth", frontend - latency)]);
    shares.extend([("branch_mispredicts", mispredicts), ("machine_clears", speculation - mispredicts)]);
    shares.extend([("memory_bound", memory), ("core_bound", backend - memory)]);
    shares.extend([("heavy_operations", heavy), ("light_operations", retiring - heavy)]);
    shares
}

fn first_level(shares: [f64; 4]) -> Vec<(&'static str, f64)> {
    ["frontend_bound", "bad_speculation", "backend_bound", "retiring"].into_iter().zip(shares).collect()
}

/// What Skylake and Ice Lake divide bad speculation and the back end with, but for the stores.
const INTEL_STALLS: [(u64, f64); 6] =
    [(0xc5, 7.0), (0x104_01c3, 2.0), (0x1400_14a3, 210.0), (0x400_04a3, 330.0), (0x2a6, 90.0), (0x4a6, 130.0)];

fn intel_memory_share(retiring: f64) -> f64 {
    (210.0 + 17.0) / (330.0 + 90.0 + retiring * 130.0 + 17.0)
}

#[test]
fn topdown_on_skylake_is_intels() {
    let counts = [
        (0x3c, 1000.0),
        (0x19c, 410.0),
        (0x2c2, 1300.0),
        (0x10e, 1390.0),
        (0x10d, 11.0),
        (0x400_019c, 60.0),
        (0x40a6, 17.0),
    ];
    let more = [(0x4c2, 100.0), (0xc0, 1250.0), (0x23c, 12.0), (0x13c, 20.0), (0x20_010d, 30.0)];
    for (machine, smt) in [("skylakex", false), ("cascadelakex", false), ("skylakex", true)] {
        let (clocks, recovery) = if smt { (1000.0 / 2.0 * (1.0 + 12.0 / 20.0), 30.0 / 2.0) } else { (1000.0, 11.0) };
        let slots = 4.0 * clocks;
        let (frontend, retiring, speculation) =
            (410.0 / slots, 1300.0 / slots, (1390.0 - 1300.0 + 4.0 * recovery) / slots);
        let backend = 1.0 - frontend - retiring - speculation;
        let parts = [
            4.0 * 60.0 / slots,
            speculation * 7.0 / 9.0,
            backend * intel_memory_share(retiring),
            (1300.0 + 100.0 - 1250.0) / slots,
        ];
        let expected = both_levels([frontend, speculation, backend, retiring], parts);
        assert_shares(
            &Tree::machine(machine).with_smt(smt),
            "cpu",
            &[&counts[..], &more, &INTEL_STALLS].concat(),
            &expected,
        );
    }
}

#[test]
fn topdown_on_ice_lake_is_intels() {
    let counts = [
        (0x400, 5000.0),
        (0x19c, 600.0),
        (0x100d, 40.0),
        (0x2c2, 1700.0),
        (0x2a4, 2100.0),
        (0x104_010d, 9.0),
        (0x500_019c, 70.0),
    ];
    let more =
        [(0x200_40a6, 17.0), (0x10e, 1900.0), (0x3079, 57.0), (0x479, 400.0), (0x156, 150.0), (0x100_0156, 110.0)];
    let (frontend, retiring, backend) = ((600.0 - 40.0) / 5000.0, 1700.0 / 5000.0, (2100.0 + 5.0 * 9.0) / 5000.0);
    let speculation = 1.0 - (frontend + retiring + backend);
    let heavy = 1700.0 / 1900.0 * 57.0 / 5000.0 + retiring * (150.0 - 110.0) / 400.0;
    let parts = [(5.0 * 70.0 - 40.0) / 5000.0, speculation * 7.0 / 9.0, backend * intel_memory_share(retiring), heavy];
    let expected = both_levels([frontend, speculation, backend, retiring], parts);
    assert_shares(&Tree::machine("icelakex"), "cpu", &[&counts[..], &more, &INTEL_STALLS].concat(), &expected);
}

#[test]
fn topdown_on_sapphire_rapids_and_later_is_intels() {
    let counts =
        [(0x400, 6000.0), (0x19c, 900.0), (0x10ad, 60.0), (0x2c2, 2100.0), (0x2a4, 2400.0), (0x600_019c, 90.0)];
    let more = [(0x10a4, 1500.0), (0x1c2, 300.0), (0x8a4, 420.0)];
    let expected = both_levels([0.14, 0.11, 0.4, 0.35], [0.08, 0.07, 0.25, 0.05]);
    for (machine, pmu) in
        [("sapphirerapids", "cpu"), ("emeraldrapids", "cpu"), ("graniterapids", "cpu"), ("alderlake", "cpu_core")]
    {
        assert_shares(&Tree::machine(machine), pmu, &[&counts[..], &more].concat(), &expected);
    }
}

#[test]
fn topdown_on_intels_small_cores_is_intels() {
    let counts = [
        (0x3c, 1000.0),
        (0x71, 600.0),
        (0x74, 1900.0),
        (0x7271, 350.0),
        (0x8d71, 240.0),
        (0x473, 130.0),
        (0x373, 20.0),
        (0x174, 500.0),
    ];
    for (machine, pmu, slots, own) in [
        ("snowridgex", "cpu", 4000.0, [(0xc2, 1200.0), (0x673, 170.0)]),
        ("alderlake", "cpu_atom", 5000.0, [(0xc2, 1200.0), (0, 5000.0 - 600.0 - 1900.0 - 1200.0)]),
        ("alderlaken", "cpu", 5000.0, [(0xc2, 1200.0), (0, 5000.0 - 600.0 - 1900.0 - 1200.0)]),
        ("sierraforest", "cpu", 6000.0, [(0x72, 1200.0), (0x73, 170.0)]),
    ] {
        let mut expected = first_level([600.0, own[1].1, 1900.0, 1200.0].map(|count| count / slots));
        let parts = [
            ("fetch_latency", 350.0),
            ("fetch_bandwidth", 240.0),
            ("branch_mispredicts", 130.0),
            ("machine_clears", 20.0),
        ];
        let parts = parts.into_iter().chain([("core_bound", 500.0), ("resource_bound", 1400.0)]);
        expected.extend(parts.filter(|_| machine != "snowridgex").map(|(name, count)| (name, count / slots)));
        assert_shares(&Tree::machine(machine), pmu, &[&counts[..], &own].concat(), &expected);
    }
}

#[test]
fn topdown_on_zen_is_amds() {
    let counts = [
        (0x76, 1000.0),
        (0x1_0000_01a0, 900.0),
        (0x1_0000_1ea0, 2000.0),
        (0x1_0000_60a0, 500.0),
        (0xc1, 2200.0),
        (0x7aa, 2600.0),
    ];
    let more = [(0xa2d6, 300.0), (0x2d6, 400.0), (0xc3, 9.0), (0x1_0000_00c2, 110.0)];
    for (machine, width, own) in
        [("zen4", 6.0, [(0x1_0600_01a0, 80.0), (0x96, 3.0)]), ("zen5", 8.0, [(0x1_0800_01a0, 80.0), (0x19f, 3.0)])]
    {
        let level @ [_, speculation, backend, retiring] =
            [900.0, 2600.0 - 2200.0, 2000.0, 2200.0].map(|count| count / (width * 1000.0));
        let mut expected =
            both_levels(level, [0.08, speculation * 9.0 / 12.0, backend * 300.0 / 400.0, retiring * 110.0 / 2200.0]);
        expected.push(("smt_contention", 0.5 / width));
        assert_shares(&Tree::machine(machine), "cpu", &[&counts[..], &more, &own].concat(), &expected);
    }
}

#[test]
fn topdown_on_arm_is_arms_and_amperes() {
    let counts =
        [(0x11, 1000.0), (0x3f, 3300.0), (0x3e, 1400.0), (0x3d, 1900.0), (0x3a, 1500.0), (0x3b, 1700.0), (0x10, 6.0)];
    let counts = [&counts[..], &[(0x23, 120.0), (0x24, 340.0)]].concat();
    let assert = |tree: &Tree, expected: &[(&str, f64)]| assert_shares(tree, "armv8_pmuv3_0", &counts, expected);
    // The width, what the erratum adds, and the cycles of a mispredict that go to the front end and to the back end.
    let arms = |width: f64, extra: f64, [front, back]: [f64; 2]| {
        let (slots, kept, mispredicts) = (width * 1000.0, 1500.0 / 1700.0, 6.0 / 1000.0);
        let used = 1.0 - (3300.0 - extra) / slots;
        let (frontend, backend) = ((1400.0 - extra) / slots - front * mispredicts, 1900.0 / slots - back * mispredicts);
        first_level([frontend, used * (1.0 - kept) + (front + back) * mispredicts, backend, used * kept])
    };
    assert(&Tree::machine("neoverse-v1"), &arms(8.0, 0.0, [4.0, 0.0]));
    assert(&Tree::machine("neoverse-v2"), &arms(8.0, 0.0, [1.0, 3.0]));
    assert(&Tree::machine("neoverse-n2"), &arms(5.0, 0.0, [1.0, 3.0]));
    assert(&Tree::machine("neoverse-n2-r0p2"), &arms(5.0, 1000.0, [1.0, 3.0]));
    let cobalt_100 = Tree::machine("neoverse-n2").with_id("0x000000006d0fd490");
    assert(&cobalt_100, &arms(5.0, 1000.0, [1.0, 3.0]));
    let unknown = Tree::machine("neoverse-n1")
        .with_id("0x00000000410fdff0")
        .source("armv8_pmuv3_0", &[("caps/slots", "0x0000000a")]);
    assert(&unknown, &arms(10.0, 0.0, [0.0, 0.0]));
    for machine in ["neoverse-n1", "thunderx2"] {
        assert(&Tree::machine(machine), &[("frontend_bound", 0.12), ("backend_bound", 0.34)]);
    }
    for machine in ["ampereone", "ampereonex"] {
        assert(&Tree::machine(machine), &first_level([0.1, 0.05, 0.475, 0.375]));
    }
}

#[test]
fn topdown_on_broadwell_and_goldmont_has_the_kernels_first_level() {
    // The events are those of the aliases `topdown-fetch-bubbles`, `-slots-retired`, `-slots-issued` and `-recovery-bubbles`.
    let shares = |slots: f64, recovering: f64| {
        let [frontend, speculation, retiring] =
            [410.0, 1390.0 - 1300.0 + recovering, 1300.0].map(|count| count / slots);
        first_level([frontend, speculation, 1.0 - frontend - speculation - retiring, retiring])
    };
    let counts = [(0x3c, 1000.0), (0x19c, 410.0), (0x2c2, 1300.0), (0x10e, 1390.0), (0x100_030d, 11.0)];
    for machine in ["haswellx", "broadwellde"] {
        assert_shares(&Tree::machine(machine).with_smt(false), "cpu", &counts, &shares(4000.0, 44.0));
    }
    let counts = [(0x3c, 1000.0), (0x9c, 410.0), (0xc2, 1300.0), (0x0e, 1390.0), (0x2ca, 33.0)];
    assert_shares(&Tree::machine("goldmont"), "cpu", &counts, &shares(3000.0, 33.0));
}

#[test]
fn topdown_on_the_latest_cores_and_on_unknown_ones_has_the_architectural_events() {
    let (counts, expected) = ([(0x19c, 800.0), (0x2a4, 3200.0), (0x2c2, 2400.0)], first_level([0.1, 0.2, 0.4, 0.3]));
    let unknown = || Tree::machine("icelakex").with_id("GenuineIntel-19-1-0");
    for (tree, pmu, slots) in [
        (Tree::machine("lunarlake"), "cpu_core", (0x400, 8000.0)),
        (Tree::machine("lunarlake"), "cpu_atom", (0x3c, 1000.0)),
        (Tree::machine("clearwaterforest"), "cpu", (0x3c, 1000.0)),
        (unknown(), "cpu", (0x400, 8000.0)),
    ] {
        assert_shares(&tree, pmu, &[&counts[..], &[slots]].concat(), &expected);
    }
    let aliases = [("fe-bound", "0x71"), ("be-bound", "0x74"), ("retiring", "0x72"), ("bad-spec", "0x73")];
    let mut small = Tree::machine("snowridgex").with_id("GenuineIntel-19-1-0");
    for (alias, event) in aliases {
        small = small.source("cpu", &[(&format!("events/topdown-{alias}"), &format!("event={event}"))]);
    }
    let small_counts = [(0x71, 10.0), (0x73, 20.0), (0x74, 40.0), (0x72, 30.0)];
    assert_shares(&small, "cpu", &small_counts, &expected);

    // The large cores' `slots` says nothing of the small ones.
    let mut hybrid = Tree::machine("lunarlake").with_id("GenuineIntel-19-1-0");
    for (alias, event) in aliases {
        hybrid = hybrid.source("cpu_atom", &[(&format!("events/topdown-{alias}"), &format!("event={event}"))]);
    }
    assert_shares(&hybrid, "cpu_atom", &small_counts, &expected);
}

#[test]
fn topdown_in_a_guest_does_without_the_slots_counter_and_the_other_thread() {
    for (machine, key, event) in
        [("icelakex", "slots", "topdown.slots_p"), ("skylakex", "recovery", "int_misc.recovery_cycles")]
    {
        // Sysfs still lists `slots` and the `any` term there, and the user may count whole CPUs.
        let tree = Tree::machine(machine).with_smt(true);
        let cpuinfo = std::fs::read_to_string(tree.root().join("proc/cpuinfo")).unwrap();
        tree.write("proc/cpuinfo", &cpuinfo.replace("model name", "flags\t: fpu hypervisor sse\nmodel name"));
        tree.write("proc/sys/kernel/perf_event_paranoid", "0");
        let plan = plan(&Host::at(tree.root()), "topdown");
        assert!(plan.events.values().all(Result::is_ok) && plan.written[key] == [event], "{plan:?}");
    }
}

#[test]
fn topdown_on_neoverse_n3_and_v3_moves_the_flushes_to_bad_speculation() {
    let counts = [
        (0x11, 1000.0),
        (0x3f, 3300.0),
        (0x3e, 1400.0),
        (0x3d, 1900.0),
        (0x3a, 1500.0),
        (0x3b, 1700.0),
        (0x8162, 30.0),
    ];
    for (machine, slots) in [("neoverse-n3", 5000.0), ("neoverse-v3", 10_000.0)] {
        let (used, kept) = (1.0 - 3300.0 / slots, 1500.0 / 1700.0);
        let expected = first_level([1400.0 / slots - 0.03, used * (1.0 - kept) + 0.03, 1900.0 / slots, used * kept]);
        assert_shares(&Tree::machine(machine), "armv8_pmuv3_0", &counts, &expected);
    }
}

#[test]
fn topdown_on_skylake_asks_for_the_other_thread_only_where_that_is_permitted() {
    for (paranoid, capabilities, recovery) in [
        ("2", "0", "int_misc.recovery_cycles"),
        ("2", "4000000000", "int_misc.recovery_cycles_any"),
        ("0", "0", "int_misc.recovery_cycles_any"),
    ] {
        let tree = Tree::machine("skylakex").with_smt(true);
        tree.write("proc/sys/kernel/perf_event_paranoid", paranoid);
        tree.write("proc/thread-self/status", &format!("CapEff:\t{capabilities:0>16}"));
        let plan = plan(&Host::at(tree.root()), "topdown-level1");
        let used = Vec::from_iter(plan.written.values().flatten().filter(|event| event.contains("recovery")));
        assert_eq!(used, [recovery], "at level {paranoid} with {capabilities}");
    }
}

#[test]
fn topdown_in_a_neoverse_guest_does_without_the_slot_events() {
    // Sysfs lists the common events that a core has, and KVM leaves out 0x3d to 0x3f.
    let listing = |machine: &str, events: &[u64]| {
        events.iter().fold(Tree::machine(machine), |tree, event| {
            tree.source("armv8_pmuv3_0", &[(&format!("events/e{event}"), &format!("event={event:#06x}"))])
        })
    };
    let counts = [(0x11, 1000.0), (0x3a, 1600.0), (0x3b, 2000.0), (0x23, 100.0), (0x24, 200.0), (0x10, 0.0)];
    let guests = counts.map(|(event, _)| event);
    for (machine, slots) in [("neoverse-v1", 8000.0), ("neoverse-n2-r0p2", 5000.0), ("neoverse-v3", 10_000.0)] {
        let lost = 1.0 - 2000.0 / slots;
        let expected = first_level([lost / 3.0, 400.0 / slots, lost * 2.0 / 3.0, 1600.0 / slots]);
        assert_shares(&listing(machine, &guests), "armv8_pmuv3_0", &counts, &expected);
    }
    let (tree, halves) =
        (listing("neoverse-v2", &[&guests[..], &[0x3d, 0x3e]].concat()), [(0x3d, 4000.0), (0x3e, 2000.0)]);
    assert_shares(&tree, "armv8_pmuv3_0", &[&counts[..], &halves].concat(), &first_level([0.25, 0.05, 0.5, 0.2]));
}

#[test]
fn topdown_on_an_unknown_older_intel_core_has_the_kernels_aliases_at_their_scales() {
    // These are Ivy Bridge's, with two threads a core.
    let aliases = [
        ("events/topdown-total-slots", "event=0x3c,umask=0x0,any=1"),
        ("events/topdown-total-slots.scale", "2"),
        ("events/topdown-slots-issued", "event=0xe,umask=0x1"),
        ("events/topdown-slots-retired", "event=0xc2,umask=0x2"),
        ("events/topdown-fetch-bubbles", "event=0x9c,umask=0x1"),
        ("events/topdown-recovery-bubbles", "event=0xd,umask=0x3,cmask=1,any=1"),
        ("events/topdown-recovery-bubbles.scale", "2"),
    ];
    let tree = Tree::machine("haswell").with_id("GenuineIntel-6-3E-4").source("cpu", &aliases);
    let counts = [(0x20_003c, 1000.0), (0x10e, 700.0), (0x2c2, 600.0), (0x19c, 200.0), (0x120_030d, 150.0)];
    assert_shares(&tree, "cpu", &counts, &first_level([0.1, 0.2, 0.4, 0.3]));
    // Beside a sibling that is halted throughout, the thread has twice those slots.
    tree.write("sys/devices/system/cpu/smt/active", "1");
    tree.write("proc/sys/kernel/perf_event_paranoid", "0");
    let counts = [&counts[..], &[(0x23c, 40.0), (0x13c, 40.0)]].concat();
    assert_shares(&tree, "cpu", &counts, &first_level([0.05, 0.1, 0.7, 0.15]));
    // The formulas have the scales, so a worker can count these events. It cannot count one by itself.
    let host = Host::at(tree.root());
    assert!(
        plan(&host, "topdown").events.values().flatten().filter_map(|event| event.on_cpu(&host, 0)).all(|e| e.is_ok())
    );
    let alone = pmuscope_events::resolve(&host, "topdown-total-slots").unwrap();
    assert!(alone.on_cpu(&host, 0).unwrap().unwrap_err().reason.contains("multiplies its count by 2"));
}

#[test]
fn topdown_on_cortex_a53_has_its_two_kinds_of_stall() {
    let stalls = (0xe0..=0xe8).zip([1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0]);
    let counts = Vec::from_iter(stalls.chain([(0x11, 1000.0)]));
    assert_shares(
        &Tree::machine("cortex-a53"),
        "armv8_pmuv3_0",
        &counts,
        &[("frontend_bound", 0.015), ("backend_bound", 0.496)],
    );
}

#[test]
fn a_core_that_cannot_have_topdown_is_told_why_and_given_a_bundle_that_works() {
    for machine in ["zen1", "hygon", "zen2", "zen3", "cortex-a72"] {
        let tree = Tree::machine(machine);
        let host = Host::at(tree.root());
        for name in ["topdown", "topdown-level1"] {
            let problem = plan(&host, name).unsupported.unwrap();
            assert!(["do not count the slots", "no event for a stall"].iter().any(|why| problem.reason.contains(why)));
            let other = plan(&host, problem.fix.strip_prefix("use -b ").unwrap());
            assert!(other.unsupported.is_none() && other.available(&host).0 > 0, "{machine}");
        }
    }
}

#[test]
fn a_guest_that_has_no_pmu_is_not_sent_to_another_bundle() {
    let tree = Tree::machine("zen3");
    std::fs::remove_dir_all(tree.root().join("sys/bus/event_source/devices/cpu")).unwrap();
    let problem = plan(&Host::at(tree.root()), "topdown").unsupported.unwrap();
    assert!(problem.reason.contains("no core PMU") && problem.fix.contains("bare metal"), "{problem}");
}
