//! Choosing the CPUs that `doctor --qualify` runs its workloads on.

use pmuscope_counter::affinity_of;
use pmuscope_events::{Host, Problem, cpu_list};
use pmuscope_qualify::cache_bytes;

use crate::options::BadUsage;

/// A core type that is to be checked.
#[derive(Debug, PartialEq)]
pub(super) struct QualifiedCore {
    pub(super) core_type: String,
    /// The CPU to use, unless the type has none that is free.
    pub(super) cpu: Option<usize>,
}

/// The CPU that the user has `given`, or else one of each core type that is neither isolated nor one of the `workers`.
pub(super) fn choose(host: &Host, given: Option<usize>, workers: &[usize]) -> Result<Vec<QualifiedCore>, BadUsage> {
    let Some(cpu) = given else {
        return Ok(among(host, affinity_of(None), &[workers, &host.isolated_cpus()].concat()));
    };
    let online = host.cpus_that_are("online");
    if !online.contains(&cpu) {
        let problem = Problem::new(format!("CPU {cpu} is not online"));
        return Err(BadUsage(problem.fix(format!("use one of {}", cpu_list(&online)))));
    }
    Ok(among(host, vec![cpu], &[]).into_iter().filter(|place| place.cpu.is_some()).collect())
}

fn among(host: &Host, mut cpus: Vec<usize>, taken: &[usize]) -> Vec<QualifiedCore> {
    cpus.retain(|cpu| !taken.contains(cpu));
    // The best comes last. A worker's SMT sibling would slow it, a low-power core has no L3 whose events could move, and
    // the first CPU takes most interrupts.
    cpus.sort_by_cached_key(|cpu| {
        let is_alone = !host.siblings_of(*cpu).unwrap_or_default().iter().any(|sibling| taken.contains(sibling));
        (is_alone, cache_bytes(host, *cpu, 3).is_some(), *cpu)
    });
    if !host.is_hybrid() {
        return vec![QualifiedCore { core_type: "cpu".to_owned(), cpu: cpus.last().copied() }];
    }
    let mut places = Vec::new();
    for pmu in host.core_pmus() {
        places.push(QualifiedCore {
            core_type: pmu.name.clone(),
            cpu: cpus.iter().copied().rfind(|cpu| pmu.covers(*cpu)),
        });
    }
    places
}

#[test]
fn each_core_type_gets_a_cpu_that_has_an_l3_and_shares_no_core_with_a_worker() {
    let tree = pmuscope_lab::sysfs::Tree::hybrid().source("cpu_core", &[("cpus", "0-3")]);
    let tree = tree.source("cpu_atom", &[("cpus", "4-6")]);
    tree.write("sys/devices/system/cpu/cpu3/topology/thread_siblings_list", "2-3");
    for (file, text) in [("level", "3"), ("size", "24576K")] {
        tree.write(&format!("sys/devices/system/cpu/cpu5/cache/index3/{file}"), text);
    }
    let cpus = |taken: &[usize]| {
        Vec::from_iter(among(&Host::at(tree.root()), (0..7).collect(), taken).into_iter().map(|place| place.cpu))
    };
    assert_eq!([cpus(&[2]), cpus(&[4, 5, 6])], [[Some(5), Some(1)], [None, Some(3)]]);
}
