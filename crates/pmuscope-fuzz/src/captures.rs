//! The packet captures that the demo replays.

use pmuscope_cli::load_capture;

use crate::command::printed_by;
use crate::harness::{accepted, scratch};

pub(crate) fn capture(bytes: &[u8]) -> bool {
    let path = scratch("capture", bytes);
    let (frames, _) = printed_by(|| load_capture(&path));
    accepted(frames.map_err(|error| format!("{error:#}"))).is_some()
}

/// A packet of each link type as pcap, and files of the modified format and of pcapng.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let packet = [&[0x45, 0, 0, 32][..], &[0; 28]].concat();
    let pcap = |link: u32| [words(&[0xa1b2_c3d4, 0x4_0002, 0, 0, 1500, link, 0, 0, 32, 32]), packet.clone()].concat();
    let mut seeds = [0, 1, 9, 101, 104, 113, 239, 276].map(pcap).to_vec();

    let modified = [0xa1b2_cd34_u32, 0x2_0004, 0, 0, 1500, 1, 0, 0, 32, 32, 0, 0].map(u32::to_be_bytes);
    seeds.push([modified.as_flattened(), &packet].concat());

    let block = |kind: u32, fields: &[u32], data: &[u8]| {
        let length = (12 + 4 * fields.len() + data.len()) as u32;
        [words(&[kind, length]), words(fields), data.to_vec(), words(&[length])].concat()
    };
    let head = [block(0x0a0d_0d0a, &[0x1a2b_3c4d, 1, u32::MAX, u32::MAX], &[]), block(1, &[1, 1500], &[])];
    let packets =
        [block(6, &[0, 0, 0, 32, 32], &packet), block(3, &[32], &packet), block(2, &[0, 0, 0, 32, 32], &packet)];
    seeds.push([head.concat(), packets.concat()].concat());
    seeds
}
