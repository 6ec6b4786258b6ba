//! The programs that an interface's packets can reach: those on its hooks, and all that those lead to.

use std::collections::HashMap;
use std::time::Instant;

use indexmap::IndexSet;
use pmuscope_events::{Problem, printable};

use crate::bpf::{self, TCX_EGRESS, TCX_INGRESS};
use crate::code::{EXTENSION, KernelCode};
use crate::netlink::{Link, TC_EGRESS, TC_INGRESS, filter_programs, has_clsact};

/// A map is not read again until so many times as long as its last reading took. One may have 65,536 slots.
const REST_FACTOR: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Hook {
    Xdp,
    TcIngress,
    TcEgress,
}

/// The programs on an interface's hooks.
pub(crate) fn attached(link: &Link) -> Vec<(Hook, u32)> {
    let mut programs = Vec::from_iter(link.xdp.iter().map(|id| (Hook::Xdp, *id)));
    let ingress = [bpf::tcx_programs(link.index, TCX_INGRESS), filter_programs(link.index, TC_INGRESS)].concat();
    let (mut egress, filters) = (bpf::tcx_programs(link.index, TCX_EGRESS), filter_programs(link.index, TC_EGRESS));
    if !filters.is_empty() && has_clsact(link.index) {
        egress.extend(filters);
    }
    programs.extend(ingress.into_iter().map(|id| (Hook::TcIngress, id)));
    programs.extend(egress.into_iter().map(|id| (Hook::TcEgress, id)));
    programs
}

/// Fails unless one of the `named` interfaces, or of all if none is named, has a program that runs on a CPU.
pub(crate) fn check_programs(links: &[Link], named: &[String]) -> Result<(), Problem> {
    let wanted = || links.iter().filter(|link| named.is_empty() || named.contains(&link.name));
    if wanted().any(|link| !attached(link).is_empty()) {
        return Ok(());
    }
    if let Some(link) = wanted().find(|link| link.has_offloaded_program) {
        return Err(offloaded(link));
    }
    let which = if named.is_empty() {
        "any interface of this network namespace".to_owned()
    } else {
        printable(&named.join(" or "))
    };
    Err(Problem::new(format!("no XDP or tc program is attached to {which}, and tc actions and netkit are not covered"))
        .fix(
            "load one, or see `bpftool net`; `pmuscope stat -a --per-packet IFACE` measures an interface that has none",
        ))
}

pub(crate) fn offloaded(link: &Link) -> Problem {
    Problem::new(format!(
        "the XDP program of {} is offloaded, so it runs on the NIC and on no CPU",
        printable(&link.name)
    ))
    .fix("load it in native mode to measure it")
}

/// What programs lead to: their extensions, their tail calls, and the programs of their redirects.
#[derive(Default)]
pub(crate) struct Successors {
    on_programs: Vec<(u32, u32)>,
    /// The programs in each map that has been read, and when it may be read again. Many interfaces may share one.
    in_maps: HashMap<u32, (Vec<u32>, Instant)>,
}

impl Successors {
    /// Forgets what may have changed. A large map is kept for a while, unless there is a new program that it may have.
    pub(crate) fn refresh(&mut self, has_new_program: bool) {
        self.on_programs = bpf::programs_on_programs();
        self.in_maps.retain(|_, (_, due)| !has_new_program && Instant::now() < *due);
    }

    /// Some programs, followed by all that they lead to.
    pub(crate) fn reached_from(&mut self, roots: &[(Hook, u32)], code: &mut KernelCode) -> IndexSet<(Hook, u32)> {
        let (mut reached, mut position) = (IndexSet::from_iter(roots.iter().copied()), 0);
        while let Some(&(hook, id)) = reached.get_index(position) {
            position += 1;
            for map in code.program(id).map(|program| program.maps.clone()).unwrap_or_default() {
                let (programs, _) = self.in_maps.entry(map).or_insert_with(|| {
                    let start = Instant::now();
                    (bpf::programs_in_map(map).unwrap_or_default(), start + REST_FACTOR * start.elapsed())
                });
                reached.extend(programs.iter().map(|id| (hook, *id)));
            }
            for &(target, other) in &self.on_programs {
                if target == id && code.program(other).is_some_and(|program| program.kind == EXTENSION) {
                    reached.insert((hook, other));
                }
            }
        }
        reached
    }
}

#[test]
fn an_interface_whose_only_program_is_offloaded_is_refused() {
    let link = Link { index: u32::MAX, name: "nf0".to_owned(), has_offloaded_program: true, ..Link::default() };
    let problem = check_programs(&[link], &[]).unwrap_err().to_string();
    assert!(problem.contains("nf0 is offloaded") && problem.contains("native mode"), "{problem}");
}
