//! A veth pair in a network namespace of the calling thread's own.

use std::process::Command;

use rustix::mount::MountFlags;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::kernel::mount_privately;
use crate::needs::or_skip;

/// What is sent here leaves by `near` and arrives at `far`. Nothing else does.
pub const FAR_ADDRESS: &str = "192.0.2.2:9";

/// Moves the calling thread, and what it starts, beside the pair. Returns false, and says so, if that is not permitted.
pub fn enter_veth_pair() -> bool {
    // SAFETY: this flag leaves the descriptor table shared.
    let is_alone = or_skip(unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.is_ok(), "a network namespace (root)");
    let ip = |args: &str| Command::new("ip").args(args.split(' ')).status().is_ok_and(|status| status.success());
    // Without IPv6 addresses and ARP, the kernel sends nothing of its own.
    let steps = [
        "link add name near type veth peer name far",
        "link set dev near addrgenmode none arp off multicast off",
        "link set dev far addrgenmode none arp off multicast off",
        "address add 192.0.2.1/24 dev near",
        "link set dev far up",
        "link set dev near up",
    ];
    is_alone && or_skip(steps.into_iter().all(ip), "iproute2, and a kernel with veth")
}

/// Gives the calling thread and its children a sysfs that shows their network namespace, and a BPF file system and a /run of their own.
pub fn mount_own_sysfs() -> bool {
    let mount = |kind: &str, dir: &str| rustix::mount::mount(kind, dir, kind, MountFlags::empty(), None);
    mount_privately(|| mount("sysfs", "/sys").and(mount("bpf", "/sys/fs/bpf")).and(mount("tmpfs", "/run")))
}

/// An interface's index in the calling thread's namespace.
pub fn index_of(interface: &str) -> u32 {
    let socket = std::net::UdpSocket::bind("192.0.2.1:0").expect("a socket beside the pair");
    rustix::net::netdevice::name_to_index(socket, interface).expect("an interface")
}
