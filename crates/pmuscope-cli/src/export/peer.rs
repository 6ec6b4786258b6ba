//! Who is at the other end of a TCP connection. TCP has no `SO_PEERCRED`, but /proc lists a local client's socket with
//! its owner.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::Path;

/// The kernel's table can skip a socket if others come and go while it is read.
const ATTEMPTS: usize = 3;
/// The search for a socket's process looks at no more descriptors than this, as a client chooses how many it has.
const MAX_DESCRIPTORS: usize = 10_000;

pub struct PeerSocket {
    pub(super) uid: u32,
    inode: u64,
}

/// Whether the address is known not to belong to this network namespace. A client that is merely missing from the
/// table of sockets may be a local one behind address translation.
pub(super) fn is_remote(client: SocketAddr) -> bool {
    let ip = client.ip().to_canonical();
    if ip.is_loopback() {
        return false;
    }
    let mut source = client;
    source.set_ip(ip);
    let target = source;
    source.set_port(0);
    // Neither call sends a packet. Under net.ipv4.ip_nonlocal_bind any address can be bound, but has no route.
    let outcome = UdpSocket::bind(source).and_then(|socket| socket.connect(target));
    outcome.is_err_and(|error| matches!(error.kind(), ErrorKind::AddrNotAvailable | ErrorKind::NetworkUnreachable))
}

pub(super) fn find_socket(client: SocketAddr, server: SocketAddr) -> io::Result<PeerSocket> {
    let ends = [client, server].map(|end| SocketAddr::new(end.ip().to_canonical(), end.port()));
    for _ in 0..ATTEMPTS {
        // An IPv6 socket can make an IPv4 connection, so either table may have the client.
        for table in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
            let file = match File::open(table) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            for line in BufReader::new(file).lines() {
                if let Some(socket) = PeerSocket::in_line(&line?, ends) {
                    if is_unmapped(socket.uid) {
                        return Err(io::Error::other("the user is outside the exporter's user namespace"));
                    }
                    return Ok(socket);
                }
            }
        }
    }
    Err(io::Error::other("/proc/net does not list the client's socket"))
}

impl PeerSocket {
    /// The socket in a line of /proc/net/tcp, if it has these ends and a process still holds it.
    pub fn in_line(line: &str, ends: [SocketAddr; 2]) -> Option<Self> {
        let fields: Vec<&str> = line.split_ascii_whitespace().collect();
        let [_, local, remote, _, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
        let socket = Self { uid: uid.parse().ok()?, inode: inode.parse().ok()? };
        // A socket that has been closed has no inode, and is listed as root's.
        if socket.inode != 0 && [address(local)?, address(remote)?] == ends { Some(socket) } else { None }
    }

    /// The groups of the process that holds the socket. An exporter that may not look at a user's descriptors cannot
    /// tell which process that is, and takes the groups that all of the user's processes have.
    pub(super) fn groups(&self) -> Vec<u32> {
        let mut common: Option<Vec<u32>> = None;
        let mut descriptors_left = MAX_DESCRIPTORS;
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let process = entry.path();
            if entry.file_name().to_string_lossy().parse::<u32>().is_ok()
                && let Some(groups) = groups_if_owned(&process, self.uid)
                && self.may_be_held_by(&process, &mut descriptors_left)
            {
                common.get_or_insert_with(|| groups.clone()).retain(|group| groups.binary_search(group).is_ok());
            }
        }
        common.unwrap_or_default()
    }

    fn may_be_held_by(&self, process: &Path, descriptors_left: &mut usize) -> bool {
        let Ok(descriptors) = fs::read_dir(process.join("fd")) else { return true };
        let name = format!("socket:[{}]", self.inode);
        for descriptor in descriptors.flatten() {
            if *descriptors_left == 0 {
                return true;
            }
            *descriptors_left -= 1;
            match fs::read_link(descriptor.path()) {
                Ok(target) if target == Path::new(&name) => return true,
                Err(error) if error.kind() != ErrorKind::NotFound => return true,
                _ => {}
            }
        }
        false
    }
}

/// The sorted groups of a process that accesses files as `uid`. The group of a set-group-ID program is not its user's,
/// so the real group stands in for the effective one.
fn groups_if_owned(process: &Path, uid: u32) -> Option<Vec<u32>> {
    let status = fs::read(process.join("status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = |key: &str| -> Option<Vec<u32>> {
        let line = status.lines().find_map(|line| line.strip_prefix(key))?;
        line.split_ascii_whitespace().map(|id| id.parse().ok()).collect()
    };
    if ids("Uid:")?.last() != Some(&uid) {
        return None;
    }
    let mut groups = ids("Groups:")?;
    groups.extend(ids("Gid:")?.first());
    groups.sort_unstable();
    Some(groups)
}

/// Whether `uid` may stand for any user at all. A user namespace shows everyone whom it does not map as one uid.
fn is_unmapped(uid: u32) -> bool {
    let Ok(map) = fs::read_to_string("/proc/self/uid_map") else { return false };
    let maps_everyone = map.split_ascii_whitespace().eq(["0", "0", "4294967295"]);
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").ok().and_then(|text| text.trim().parse().ok());
    !maps_everyone && uid == overflow.unwrap_or(65_534)
}

/// Reads an address such as `0100007F:262D`. The kernel prints each 32 bits of it as a number in the host's order.
fn address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..words.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(words.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}
