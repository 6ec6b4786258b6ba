//! The programs that an interface's packets can reach: those on its hooks, and all that those lead to.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::bpf::{self, TCX_EGRESS, TCX_INGRESS};
use crate::code::{EXTENSION, KernelCode};
use crate::netlink::{Link, TC_EGRESS, TC_INGRESS, filter_programs};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Hook {
    Xdp,
    TcIngress,
    TcEgress,
}

/// The programs on an interface's hooks.
pub(crate) fn attached(link: &Link) -> Vec<(Hook, u32)> {
    let mut programs = Vec::from_iter(link.xdp.iter().map(|id| (Hook::Xdp, *id)));
    for (hook, tcx, parent) in [(Hook::TcIngress, TCX_INGRESS, TC_INGRESS), (Hook::TcEgress, TCX_EGRESS, TC_EGRESS)] {
        let ids = [bpf::tcx_programs(link.index, tcx), filter_programs(link.index, parent)].concat();
        programs.extend(ids.into_iter().map(|id| (hook, id)));
    }
    programs
}

/// What programs lead to at one moment: their extensions, their tail calls, and the programs of their redirects.
pub(crate) struct Successors {
    on_programs: Vec<(u32, u32)>,
    /// The programs in each map that has been read. Many interfaces may share one that is large.
    in_maps: HashMap<u32, Vec<u32>>,
}

impl Successors {
    pub(crate) fn new() -> Self {
        Self { on_programs: bpf::programs_on_programs(), in_maps: HashMap::new() }
    }

    /// Some programs, followed by all that they lead to.
    pub(crate) fn reached_from(&mut self, roots: &[(Hook, u32)], code: &mut KernelCode) -> IndexSet<(Hook, u32)> {
        let (mut reached, mut position) = (IndexSet::from_iter(roots.iter().copied()), 0);
        while let Some(&(hook, id)) = reached.get_index(position) {
            position += 1;
            for map in code.program(id).map(|program| program.maps.clone()).unwrap_or_default() {
                let programs = self.in_maps.entry(map).or_insert_with(|| bpf::programs_in_map(map).unwrap_or_default());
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
