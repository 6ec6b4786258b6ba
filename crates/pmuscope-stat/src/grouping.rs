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
            place.core = Some(core_of(host, cpu)?);
        }
        Some(place)
    }
}

/// A device tree numbers the cores of each cluster from 0, so there a core goes by the number of its first CPU.
fn core_of(host: &Host, cpu: usize) -> Option<u32> {
    if !host.root().join("sys/firmware/devicetree/base/cpus").exists() {
        return host.topology_of(cpu, "core_id");
    }
    host.siblings_of(cpu)?.first().map(|first| *first as u32)
}
