//! What rtnetlink says about the interfaces of the caller's namespace, and about their tc filters.

use std::io;

use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socket_with};

const HEADER_BYTES: usize = 16;
/// The kernel puts at most this much of a dump into one datagram.
const DATAGRAM_BYTES: usize = 32 << 10;
/// The size of `struct ifinfomsg`, and of `struct tcmsg`.
const LINK_BYTES: usize = 16;
const FILTER_BYTES: usize = 20;

const IFLA_XDP_DRV_PROG_ID: u16 = 5;
const IFLA_XDP_SKB_PROG_ID: u16 = 6;
const IFLA_XDP_HW_PROG_ID: u16 = 7;
const TCA_BPF_ID: u16 = 11;
/// The parents of a clsact qdisc's filters. An ingress qdisc gives its filters under either.
pub(crate) const TC_INGRESS: u32 = 0xffff_fff2;
pub(crate) const TC_EGRESS: u32 = 0xffff_fff3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub(crate) index: u32,
    pub name: String,
    pub(crate) received: u64,
    /// The index of the bridge or the bond that has this interface as a port.
    pub(crate) master: Option<u32>,
    /// The index of the interface under a VLAN or a macvlan, or of a veth's peer, if that is in this namespace.
    pub(crate) parent: Option<u32>,
    /// The XDP programs that run on a CPU: in the driver, or as generic XDP.
    pub(crate) xdp: Vec<u32>,
    pub(crate) has_offloaded_program: bool,
}

/// The payloads of the replies to a request for a dump.
#[derive(Default)]
pub struct NetlinkDump(Vec<Vec<u8>>);

pub(crate) fn links() -> io::Result<Vec<Link>> {
    Ok(dump(libc::RTM_GETLINK, &[0; LINK_BYTES / 4])?.links())
}

/// The programs of the bpf filters under one of an interface's parents.
pub(crate) fn filter_programs(interface: u32, parent: u32) -> Vec<u32> {
    dump(libc::RTM_GETTFILTER, &[0, interface, 0, parent, 0]).unwrap_or_default().filter_programs()
}

pub(crate) fn has_clsact(interface: u32) -> bool {
    dump(libc::RTM_GETQDISC, &[0; FILTER_BYTES / 4]).unwrap_or_default().has_clsact(interface)
}

impl NetlinkDump {
    /// Adds the replies in a datagram, and says whether they were the last.
    pub fn add(&mut self, mut datagram: &[u8]) -> io::Result<bool> {
        while !datagram.is_empty() {
            let message = NetlinkBuffer::new(datagram).map_err(io::Error::other)?;
            match i32::from(message.message_type()) {
                libc::NLMSG_DONE => return Ok(true),
                libc::NLMSG_ERROR => {
                    let errno = word(message.payload()).unwrap_or(0).wrapping_neg();
                    return Err(io::Error::from_raw_os_error(errno.cast_signed()));
                }
                _ => self.0.push(message.payload().to_vec()),
            }
            datagram = datagram.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
        Ok(false)
    }

    pub fn links(&self) -> Vec<Link> {
        self.0.iter().filter_map(|reply| Link::parse(reply)).collect()
    }

    pub fn filter_programs(&self) -> Vec<u32> {
        let program = |reply: &Vec<u8>| {
            let attributes = reply.get(FILTER_BYTES..)?;
            if attribute(attributes, libc::TCA_KIND)? != b"bpf\0" {
                return None;
            }
            word(attribute(attribute(attributes, libc::TCA_OPTIONS)?, TCA_BPF_ID)?)
        };
        self.0.iter().filter_map(program).collect()
    }

    pub fn has_clsact(&self, interface: u32) -> bool {
        self.0.iter().any(|reply| {
            let kind = reply.get(FILTER_BYTES..).and_then(|attributes| attribute(attributes, libc::TCA_KIND));
            kind == Some(b"clsact\0") && word(&reply[4..]) == Some(interface)
        })
    }
}

impl Link {
    /// The interfaces whose packets this one receives again, as a bridge, a bond or a VLAN does.
    pub fn lowers<'a>(&'a self, all: &'a [Self]) -> Vec<&'a Self> {
        let (mut below, mut position) = (vec![self], 0);
        while let Some(&upper) = below.get(position) {
            position += 1;
            for other in all {
                // The two ends of a veth are each other's parents, and neither is above.
                let is_parent = upper.parent == Some(other.index) && other.parent != Some(upper.index);
                if (is_parent || other.master == Some(upper.index)) && !below.contains(&other) {
                    below.push(other);
                }
            }
        }
        below.split_off(1)
    }

    fn parse(reply: &[u8]) -> Option<Self> {
        let (index, attributes) = (word(reply.get(4..)?)?, reply.get(LINK_BYTES..)?);
        let name = String::from_utf8_lossy(attribute(attributes, libc::IFLA_IFNAME)?).trim_end_matches('\0').to_owned();
        let received = attribute(attributes, libc::IFLA_STATS64).and_then(<[u8]>::first_chunk);
        let program = |mode: u16| word(attribute(attribute(attributes, libc::IFLA_XDP)?, mode)?);
        let has_parent_here = attribute(attributes, libc::IFLA_LINK_NETNSID).is_none();
        Some(Self {
            index,
            name,
            master: attribute(attributes, libc::IFLA_MASTER).and_then(word),
            parent: if has_parent_here { attribute(attributes, libc::IFLA_LINK).and_then(word) } else { None },
            received: received.map_or(0, |packets| u64::from_ne_bytes(*packets)),
            xdp: [IFLA_XDP_DRV_PROG_ID, IFLA_XDP_SKB_PROG_ID].into_iter().filter_map(program).collect(),
            has_offloaded_program: program(IFLA_XDP_HW_PROG_ID).is_some(),
        })
    }
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    NlasIterator::new(attributes).ok()?.find(|attribute| attribute.kind_bare() == kind).map(|found| found.value())
}

fn word(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().map(|word| u32::from_ne_bytes(*word))
}

fn dump(command: u16, words: &[u32]) -> io::Result<NetlinkDump> {
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let mut request = Vec::from(((HEADER_BYTES + size_of_val(words)) as u32).to_ne_bytes());
    request.extend([command, NLM_F_REQUEST | NLM_F_DUMP].into_iter().flat_map(u16::to_ne_bytes));
    request.resize(HEADER_BYTES, 0);
    request.extend(words.iter().flat_map(|word| word.to_ne_bytes()));
    send(&socket, &request, SendFlags::empty())?;

    let (mut replies, mut datagram) = (NetlinkDump::default(), vec![0; DATAGRAM_BYTES]);
    loop {
        let (length, _) = recv(&socket, &mut datagram[..], RecvFlags::empty())?;
        if replies.add(&datagram[..length])? {
            return Ok(replies);
        }
    }
}

#[test]
fn a_link_whose_program_is_in_the_nic_has_none_that_runs_here() {
    // An `ifinfomsg` of interface 3, its name, and an IFLA_XDP with the mode 3 and the program 7 in both of its places.
    let attribute = |kind: u32, length: u32| length | kind << 16;
    let name = [attribute(3, 8), u32::from_le_bytes(*b"nf0\0")];
    let xdp = [attribute(43, 28), attribute(2, 5), 3, attribute(7, 8), 7, attribute(4, 8), 7];
    let reply = Vec::from_iter([&[0, 3, 0, 0][..], &name, &xdp].concat().into_iter().flat_map(u32::to_le_bytes));
    let expected = Link { index: 3, name: "nf0".to_owned(), has_offloaded_program: true, ..Link::default() };
    assert_eq!(Link::parse(&reply), Some(expected));
}

#[test]
fn an_error_ends_a_dump_whatever_its_number() {
    for (code, errno) in [(-libc::EPERM, libc::EPERM), (i32::MIN, i32::MIN)] {
        let datagram = [20, libc::NLMSG_ERROR, 0, 0, code].map(i32::to_le_bytes);
        assert_eq!(NetlinkDump::default().add(datagram.as_flattened()).unwrap_err().raw_os_error(), Some(errno));
    }
}
