//! Which CPUs a row sums, between one and all.

use pmuscope_events::Host;
use pmuscope_snapshot::Locality;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Core,
    Die,
    Socket,
    NumaNode,
}

impl Grouping {
    /// The place of this kind that a CPU is in, if sysfs says.
    pub(crate) fn place_of(self, host: &Host, cpu: usize) -> Option<Locality> {
        let mut place = Locality::default();
        if self == Self::NumaNode {
            // A kernel without NUMA has one node, and does not list it.
            return Some(Locality { numa_node: Some(host.numa_node_of(cpu).unwrap_or(0)), ..place });
        }
        place.socket = Some(host.socket_of(cpu)?);
        if self != Self::Socket {
            // Most Arm hosts have no dies.
            place.die = Some(host.topology_of(cpu, "die_id").unwrap_or(0));
        }
        if self == Self::Core {
            place.core = Some(host.topology_of(cpu, "core_id")?);
        }
        Some(place)
    }
}
