//! What a node's name says about its role. A snapshot has no other record of it.

/// The words by which a number that follows without a separator, as in `rx0`, is known for a queue's.
const NUMBERED: [&str; 12] =
    ["rx", "tx", "rxq", "txq", "q", "queue", "port", "ring", "worker", "lcore", "core", "thread"];
const RECEIVING: [&str; 12] =
    ["rx", "rxq", "recv", "recvfrom", "recvmsg", "recvmmsg", "receive", "in", "input", "ingress", "source", "capture"];
const LEAVING: [&str; 13] = [
    "tx", "txq", "send", "sendto", "sendmsg", "sendmmsg", "transmit", "out", "output", "egress", "sink", "drop",
    "discard",
];
const HANDING_OVER: [&str; 3] = ["ring", "deq", "dequeue"];
/// What the names of the DPDK plug-in's nodes start with, before the numbers of the device and of the queue.
const DEVICE_NODES: [&str; 8] =
    ["rx", "tx", "event.dequeue", "event.enqueue", "crypto.dequeue", "crypto.enqueue", "vhost.rx", "vhost.tx"];

/// The name that a node shares with the nodes of the other queues: its own, with `*` for each queue's number. The digit
/// of a name such as `ip4` is no queue's.
pub fn family(name: &str) -> String {
    if let Some((direction, _)) = device_queue(name) {
        return format!("{direction}.*");
    }
    let (mut family, mut rest) = (String::new(), name);
    while let Some(start) = rest.find(|letter: char| letter.is_ascii_digit()) {
        let (before, from_number) = rest.split_at(start);
        let after = from_number.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let word = before.rsplit(|letter: char| !letter.is_alphabetic()).next().unwrap_or_default();
        family.push_str(before);
        if word.is_empty() || NUMBERED.contains(&word.to_lowercase().as_str()) {
            family.push('*');
        } else {
            family.push_str(&from_number[..from_number.len() - after.len()]);
        }
        rest = after;
    }
    family + rest
}

/// The direction and the port of a node of the DPDK plug-in, such as `rx.0.1` or `tx.other`.
pub fn device_queue(name: &str) -> Option<(&str, &str)> {
    let (direction, rest) = name.split_once('.')?;
    if direction != "rx" && direction != "tx" {
        return None;
    }
    if rest == "other" {
        return Some((direction, rest));
    }
    let (port, queue) = rest.split_once('.')?;
    if port.parse::<u16>().is_ok() && queue.parse::<u16>().is_ok() { Some((direction, port)) } else { None }
}

/// Whether this is a node by which the DPDK plug-in sees packets come in: the receive of a port or of a vhost device.
pub fn is_port_input(name: &str) -> bool {
    matches!(device_queue(name.strip_prefix("vhost.").unwrap_or(name)), Some(("rx", _)))
}

/// The name that a node of the DPDK plug-in shares with the other queues of its device, such as `rx.0.*`.
pub fn queues_of_device(name: &str) -> Option<String> {
    let (device, queue) = name.rsplit_once('.')?;
    let (kind, number) = device.rsplit_once('.')?;
    let is_queue = DEVICE_NODES.contains(&kind) && number.parse::<u16>().is_ok() && queue.parse::<u16>().is_ok();
    if is_queue { Some(format!("{device}.*")) } else { None }
}

/// Whether the name says that the node takes packets from outside, and not from another thread.
pub fn is_receiving(name: &str) -> bool {
    has_word(name, &RECEIVING) && !is_handing_over(name)
}

/// Whether the name says that the node is where packets end up.
pub fn is_exit(name: &str) -> bool {
    has_word(name, &LEAVING) && !has_word(name, &RECEIVING)
}

pub fn is_handing_over(name: &str) -> bool {
    has_word(name, &HANDING_OVER)
}

fn has_word(name: &str, words: &[&str]) -> bool {
    let mut own_words = name.split(|letter: char| !letter.is_alphabetic()).filter(|own| !own.is_empty());
    own_words.any(|own| words.iter().any(|word| own.eq_ignore_ascii_case(word)))
}

#[test]
fn the_numbers_of_queues_make_a_family_and_those_of_protocols_do_not() {
    for (name, expected) in [
        ("rx.0.12", "rx.*"),
        ("tx.other", "tx.*"),
        ("ethdev_rx-0-1", "ethdev_rx-*-*"),
        ("rx3", "rx*"),
        ("q2.parse", "q*.parse"),
        ("ip4_lookup", "ip4_lookup"),
        ("stage2", "stage2"),
    ] {
        assert_eq!(family(name), expected);
    }
}
