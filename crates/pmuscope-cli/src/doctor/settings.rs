//! The checks that only read.

use indexmap::IndexMap;
use pmuscope_counter::user_access;
use pmuscope_events::{Host, SourceKind};

use super::{Check, Status};

/// What each check of access is of, and the highest `perf_event_paranoid` that allows it without privilege.
pub(super) const ACCESS: [(&str, &str, i32); 3] = [
    ("user mode", "sessions, and stat on your own processes", 2),
    ("kernel mode", "`:k` events, and context switches", 1),
    ("whole CPUs", "stat -a and -C, --per-packet, and the uncore bundles", 0),
];

pub(super) fn hardware(host: &Host) -> Vec<Check> {
    let mut checks = Vec::new();
    for cpu in host.cpus() {
        checks.push(match cpu.model {
            Some(model) => Check::new("cpu", Status::Ok, format!("{model} ({}), whose events are built in", cpu.id)),
            None => Check::new(
                "cpu",
                Status::Limited,
                format!("{} has no table: only generic and sysfs events have names", cpu.title()),
            )
            .fix("give --events-dir a directory of perf's or Intel's JSON files"),
        });
    }
    let pmus: Vec<&str> = host.core_pmus().map(|pmu| pmu.name.as_str()).collect();
    checks.push(match host.unreadable().cloned().or_else(|| pmus.is_empty().then(Host::no_pmu)) {
        Some(problem) => Check::new("core PMU", Status::Failed, problem.reason).fix(problem.fix),
        None => Check::new("core PMU", Status::Ok, pmus.join(", ")),
    });

    let mut families: IndexMap<&str, usize> = IndexMap::new();
    let uncore = host.sources().iter().filter(|source| source.kind == SourceKind::Uncore);
    uncore.for_each(|source| *families.entry(source.family()).or_default() += 1);
    let driver = [
        ("intel", "intel_uncore", "uncore_"),
        ("amd", "amd_uncore", "amd_l3"),
        ("thunderx2", "thunderx2_pmu", "uncore_"),
    ];
    let driver = driver.into_iter().find(|(cpu, ..)| host.cpus()[0].is(cpu) && !pmus.is_empty());
    let found: Vec<String> = families.iter().map(|(family, count)| format!("{count} {family}")).collect();
    checks.push(match driver.filter(|(.., prefix)| !families.keys().any(|family| family.starts_with(prefix))) {
        Some((_, module, _)) => Check::new(
            "uncore",
            Status::Limited,
            format!("{module} has no PMU here: it is not loaded, or this is a VM"),
        )
        .command(format!("sudo modprobe {module}")),
        None if found.is_empty() => {
            Check::new("uncore", Status::Limited, "there is no uncore PMU, so no memory or PCIe bandwidth")
        }
        None => Check::new("uncore", Status::Ok, found.join(", ")),
    });
    checks
}

/// What a user with no privilege may do.
pub(super) fn permissions(host: &Host) -> Vec<Check> {
    let access = ACCESS.into_iter().map(|(name, what, highest)| match host.paranoid() {
        None => Check::new(name, Status::Skipped, "kernel.perf_event_paranoid is not there"),
        Some(level) if level <= highest => Check::new(name, Status::Ok, format!("anyone may count: {what}")),
        Some(level) => Check::new(
            name,
            Status::Limited,
            format!("kernel.perf_event_paranoid is {level}, so privilege is needed for {what}"),
        )
        .command(lower_paranoid(highest)),
    });
    let reads =
        user_access(host).map(|problem| Check::new("reads", Status::Limited, problem.reason).command(problem.fix));
    let watchdog = host
        .has_watchdog()
        .then(|| Check::new("counters", Status::Limited, "the NMI watchdog holds one").command(STOP_WATCHDOG));
    access.chain(reads).chain(watchdog).collect()
}

pub(super) const STOP_WATCHDOG: &str = "sudo sysctl kernel.nmi_watchdog=0";

pub(super) fn lower_paranoid(level: i32) -> String {
    format!("sudo sysctl kernel.perf_event_paranoid={level}")
}
