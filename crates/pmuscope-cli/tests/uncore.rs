//! System bundles, live on simulated instances. Every event of those is the kernel's CPU clock, so it counts one a
//! nanosecond through the real system calls.

mod support;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use pmuscope_lab::machines::MACHINES;
use pmuscope_lab::needs::{eventually, program};
use pmuscope_lab::require;
use pmuscope_lab::sysfs::Tree;
use serde_json::Value;
use support::*;

const SYSTEM_BUNDLES: [&str; 6] = ["memory-bandwidth", "llc", "upi", "iio-bandwidth-pci", "iio-bandwidth-cpu", "ddio"];

fn at(tree: &Tree, args: &str) -> String {
    format!("--root {} {args}", tree.root().display())
}

fn rows(snapshot: &Value) -> &[Value] {
    snapshot["rows"].as_array().unwrap()
}

fn total(snapshot: &Value) -> &Value {
    rows(snapshot).last().unwrap()
}

fn number(value: &Value) -> f64 {
    value["value"].as_f64().unwrap_or_else(|| panic!("{value}"))
}

/// A counter and the time between two readings are read at different moments, and a busy machine can come between
/// those. So one try in several has to agree.
#[track_caller]
fn assert_agrees(mut pairs: impl FnMut() -> Vec<(f64, f64)>) {
    let mut seen = Vec::new();
    let mut is_near = |_| {
        seen = pairs();
        !seen.is_empty() && seen.iter().all(|(found, expected)| (found - expected).abs() <= 0.01 * expected)
    };
    assert!((0..20).any(&mut is_near), "{seen:?}");
}

/// perf's count of an event per nanosecond, summed over the instances.
fn perfs_rate(perf: &Path, tree: &Tree, id: &str, event: &Value) -> f64 {
    let mut perf = Command::new(perf);
    perf.args(["stat", "-a", "--no-merge", "-x", ";", "-e", event["written"][0].as_str().unwrap(), "sleep", "0.02"]);
    let text = Outcome::of(perf.env("SYSFS_PATH", tree.root().join("sys")).env("PERF_CPUID", id)).stderr;
    // perf 6.12 starts each line with the CPU, and perf 6.1 does not.
    let lines = text.lines().map(|line| Vec::from_iter(line.split(';').skip_while(|field| field.starts_with("CPU"))));
    let lines = lines.filter(|fields| fields.len() > 3);
    lines.map(|fields| fields[0].parse::<f64>().expect(&text) / fields[3].parse::<f64>().unwrap()).sum()
}

#[test]
fn every_system_bundle_counts_on_every_instance_of_every_cpu_that_it_claims() {
    require!(root);
    let (host, mut counted) = (Host::new(), BTreeMap::<&str, usize>::new());
    for (machine, _) in MACHINES {
        let tree = Tree::simulated_machine(machine, "0");
        let listed = host.json(&at(&tree, "list bundles"));
        for bundle in listed["bundles"].as_array().unwrap().iter().filter(|bundle| bundle["level"] == "system") {
            let name = SYSTEM_BUNDLES.into_iter().find(|name| bundle["name"] == *name).unwrap();
            // The tables allow a caching agent four events at a time, so the six of `ddio` take turns.
            let (milliseconds, status) = if name == "ddio" { (150, "estimated") } else { (10, "exact") };
            let snapshot = host.json(&at(&tree, &format!("stat -b {name} --timeout {milliseconds}")));
            let instances: Vec<&Value> = rows(&snapshot).iter().filter(|row| row["cpu"] == 0).collect();
            for (key, sum) in total(&snapshot)["events"].as_object().unwrap() {
                let each = instances.iter().map(|row| number(&row["events"][key]));
                assert!(each.clone().all(|count| count > 0.0), "{key} of {name} on {machine}");
                assert_eq!((each.sum::<f64>(), &sum["status"]), (number(sum), &status.into()), "{name} on {machine}");
            }
            let metrics = total(&snapshot)["metrics"].as_object().unwrap().values();
            assert!(metrics.filter(|metric| metric["status"] == status).count() > 0, "{name} on {machine}");
            *counted.entry(name).or_default() += 1;
        }
    }
    // Eight Xeons and Atom servers, four Zens and ThunderX2.
    assert_eq!(SYSTEM_BUNDLES.map(|name| counted[name]), [13, 13, 7, 10, 8, 8]);
}

#[test]
fn bandwidths_are_the_counts_times_what_the_vendor_says_each_is_worth() {
    require!(root);
    let host = Host::new();
    // A billion counts a second on each instance, in MB/s.
    for (machine, bundle, metric, expected) in [
        ("icelakex", "memory-bandwidth", "read_bandwidth", 3.0 * 64e3),
        ("graniterapids", "memory-bandwidth", "total_bandwidth", 3.0 * 4.0 * 64e3),
        ("zen4", "memory-bandwidth", "write_bandwidth", 3.0 * 64e3),
        ("zen3", "memory-bandwidth", "total_bandwidth", 8.0 * 64e3),
        ("thunderx2", "memory-bandwidth", "read_bandwidth", 2.0 * 64e3),
        ("sapphirerapids", "upi", "transmit_bandwidth", 2.0 * 64e3 / 9.0),
        ("skylakex", "iio-bandwidth-pci", "write_bandwidth", 2.0 * 4e3),
        ("emeraldrapids", "ddio", "write_miss_rate", 50.0),
    ] {
        let tree = Tree::simulated_machine(machine, "0");
        assert_agrees(|| {
            let snapshot = host.json(&at(&tree, &format!("stat -b {bundle} --timeout 50")));
            vec![(total(&snapshot)["metrics"][metric]["value"].as_f64().unwrap_or(f64::NAN), expected)]
        });
    }
}

#[test]
fn each_event_of_a_system_bundle_counts_what_perf_counts() {
    require!(root);
    let (host, Some(perf)) = (Host::new(), program("perf")) else { return };
    let machines =
        if cfg!(target_arch = "aarch64") { ["thunderx2"].as_slice() } else { &["icelakex", "zen3", "thunderx2"] };
    for (machine, id) in MACHINES.into_iter().filter(|(machine, _)| machines.contains(machine)) {
        let tree = Tree::simulated_machine(machine, "0");
        for bundle in &SYSTEM_BUNDLES[..if machine == "icelakex" { 6 } else { 2 }] {
            let plan = host.json(&at(&tree, &format!("explain {bundle}")));
            assert_agrees(|| {
                let snapshot = host.json(&at(&tree, &format!("stat -b {bundle} --timeout 50")));
                let rates = |event: &Value| {
                    // On a busy machine, a group may have missed its turn in so short a time.
                    let count = &total(&snapshot)["events"][event["name"].as_str().unwrap()]["value"];
                    let count = count.as_f64().unwrap_or(f64::NAN);
                    (count / snapshot["seconds"].as_f64().unwrap() / 1e9, perfs_rate(&perf, &tree, id, event))
                };
                plan["events"].as_array().unwrap().iter().map(rates).collect()
            });
        }
    }
}

/// Two sockets of a PMU that no table has. On its last instance `bytes` is the dummy event, which counts 0.
fn unheard_of(cpus: &str) -> Tree {
    (0..3).fold(Tree::without_pmu().with_id("SomeVendor-1-1-0"), |tree, number| {
        let name = format!("acme_link_{number}");
        let alias = [("events/bytes", "flits=9"), ("events/bytes.scale", "0.5e-3"), ("events/bytes.unit", "kB")];
        let format = if number == 2 { "flits config:0-7" } else { "flits config1:0-7" };
        tree.source(&name, &[("type", "1"), ("cpumask", cpus)]).source(&name, &alias).formats(&name, format)
    })
}

const USERS_BUNDLE: &str = "summary = 'Links'\n[events]\nsent = 'acme_link/bytes/'\n\
    [metrics.rate]\nformula = 'sent / seconds'\nunit = 'kB/s'\nhigh = 1\nhint = 'the links are busy'\n";

#[test]
fn a_users_bundle_counts_an_unknown_pmu_per_instance_and_socket_with_its_scale_and_unit() {
    require!(root);
    let (host, sockets) = (Host::new(), pmuscope_lab::kernel::allowed_cpus().len().min(2));
    let tree = unheard_of(["0", "0-1"][sockets - 1]);
    std::fs::create_dir_all(host.path("config/pmuscope/bundles")).unwrap();
    std::fs::write(host.path("config/pmuscope/bundles/links.toml"), USERS_BUNDLE).unwrap();
    assert_agrees(|| {
        let snapshot = host.json(&at(&tree, "stat -b links --per-socket --timeout 50"));
        assert_eq!(total(&snapshot)["events"]["sent"]["unit"], "kB");
        let place = |row: &Value| format!("{} {}", row["instance"].as_str().unwrap(), row["socket"]);
        let rates: BTreeMap<String, f64> =
            rows(&snapshot).iter().map(|row| (place(row), number(&row["metrics"]["rate"]))).collect();
        assert_eq!(rates.len(), 4 * sockets + 1);
        let in_socket = [("acme_link_0", 5e5), ("acme_link_1", 5e5), ("acme_link_2", 0.0), ("total", 1e6)];
        let each =
            (0..sockets).flat_map(|socket| in_socket.map(|(name, rate)| (rates[&format!("{name} {socket}")], rate)));
        each.chain([(rates["total null"], 1e6 * sockets as f64)]).collect()
    });
    let table = host.run(&at(&tree, "stat -b links --timeout 10")).success();
    assert_mentions(table, &["acme_link_2", "kB/s", "hint: rate is above 1 in", "the links are busy"]);
}

#[test]
fn an_uncore_0_is_believed_unless_nothing_of_its_source_moves_on_any_instance() {
    require!(root);
    // `flits=9` is the dummy event on both instances, and `flits=0` is the CPU clock.
    let tree = ["acme_link_0", "acme_link_1"].into_iter().fold(Tree::without_pmu(), |tree, name| {
        tree.source(name, &[("type", "1"), ("cpumask", "0")]).formats(name, "flits config:0-7")
    });
    for (event, others, expected) in [
        ("acme_link/flits=9/", "", "absent"),
        ("acme_link/flits=9/", "-e acme_link_0/flits=0/", "exact"),
        ("acme_link_1/flits=9/", "", "exact"),
    ] {
        let snapshot = Host::new().json(&at(&tree, &format!("stat -e {event} {others} --timeout 5")));
        assert_eq!(total(&snapshot)["events"][event]["status"], expected, "{snapshot}");
    }
}

#[test]
fn export_serves_a_system_bundle() {
    require!(root);
    let (host, tree) = (Host::new(), unheard_of("0"));
    std::fs::write(host.path("links.toml"), USERS_BUNDLE).unwrap();
    let exporter = Exporter::start(&mut host.command(&at(&tree, "export --listen 127.0.0.1:0 -b links.toml")));
    let of =
        |page: &str, name: &str, pmu: &str| series(page, name, &[&format!("pmu=\"{pmu}\""), "bundle=\"links\""])[0];
    let page = eventually("a tenth of a second", || {
        Some(exporter.scrape()).filter(|page| of(page, "system_measured_seconds_total", "acme_link_0") > 0.1)
    });
    let [count, seconds] =
        ["events", "seconds"].map(|what| of(&page, &format!("system_measured_{what}_total"), "acme_link_1"));
    assert!((count / seconds / 5e5 - 1.0).abs() < 0.01, "{page}");
    assert_eq!(of(&page, "system_measured_events_total", "acme_link_2"), 0.0);
    let [first, second, all] = ["acme_link_0", "acme_link_1", "total"].map(|pmu| of(&page, "system_metric", pmu));
    assert!(first > 0.0 && ((first + second) / all - 1.0).abs() < 1e-9, "{page}");
    host.run("export --listen 127.0.0.1:0 -b links.toml").assert_fails(1, &["cannot serve `links`", "acme_link"]);
}

#[test]
fn a_scale_that_takes_a_count_past_the_largest_number_makes_it_absent() {
    require!(root);
    let (host, tree) = (Host::new(), unheard_of("0"));
    let scale = tree.root().join("sys/bus/event_source/devices/acme_link_0/events/bytes.scale");
    std::fs::write(scale, "1e308").unwrap();
    let table = host.run(&at(&tree, "stat -e acme_link/bytes/ --timeout 10")).success();
    assert_mentions(&table, &["too large"]);
    assert_finite(&table);
}
