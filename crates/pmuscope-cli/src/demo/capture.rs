//! Loading frames from a pcap or pcapng file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pcap_parser::traits::{PcapNGPacketBlock, PcapReaderIterator};
use pcap_parser::{Block, LegacyPcapReader, Linktype, PcapBlockOwned, PcapError, PcapNGReader};

use super::pipeline::HEADER_BYTES;
use crate::print;

/// A longer capture is replayed up to here.
const MAX_FRAMES: usize = 1_000_000;
const MAX_BLOCK_MIB: usize = 16;
const OBSOLETE_PACKET_BLOCK: u32 = 2;

pub(super) fn load(path: &Path) -> Result<Vec<Vec<u8>>> {
    let name = print::shown(path);
    let mut frames = open(path).and_then(read).with_context(|| format!("cannot replay {name}"))?;
    if frames.len() > MAX_FRAMES {
        frames.truncate(MAX_FRAMES);
        writeln!(io::stderr(), "note: replaying only the first {MAX_FRAMES} packets of {name}")?;
    }
    Ok(frames)
}

fn open(path: &Path) -> Result<Box<dyn PcapReaderIterator>> {
    let (mut file, capacity) = (BufReader::with_capacity(1 << 20, File::open(path)?), MAX_BLOCK_MIB << 20);
    let reader: Result<Box<dyn PcapReaderIterator>, _> = match file.fill_buf()? {
        [] => bail!("the file is empty"),
        [0x0a, 0x0d, 0x0d, 0x0a, ..] => PcapNGReader::new(capacity, file).map(|reader| Box::new(reader) as _),
        [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1, ..] => {
            LegacyPcapReader::new(capacity, file).map(|reader| Box::new(reader) as _)
        }
        [0x1f, 0x8b, ..] => bail!("the file is compressed with gzip\n  fix: gunzip it"),
        _ => bail!("it is not a pcap or pcapng file"),
    };
    reader.map_err(|error| explain(&error, 0))
}

/// Reads to the end, or to one frame past the limit.
fn read(mut reader: Box<dyn PcapReaderIterator>) -> Result<Vec<Vec<u8>>> {
    let (mut frames, mut links) = (Vec::new(), Vec::new());
    while frames.len() <= MAX_FRAMES {
        match reader.next() {
            Ok((length, block)) => {
                frames.extend(frame(&block, &mut links)?.map(|frame| frame[..frame.len().min(HEADER_BYTES)].to_vec()));
                reader.consume(length);
            }
            Err(PcapError::Eof) => break,
            Err(PcapError::Incomplete(_)) => reader.refill().map_err(|error| explain(&error, frames.len()))?,
            Err(error) => return Err(explain(&error, frames.len())),
        }
    }
    ensure!(!frames.is_empty(), "the capture holds no packets");
    Ok(frames)
}

/// The frame in a block, if it holds one. `links` keeps the link type of each interface.
fn frame<'a>(block: &'a PcapBlockOwned<'_>, links: &mut Vec<Linktype>) -> Result<Option<&'a [u8]>> {
    let (interface, frame) = match block {
        PcapBlockOwned::Legacy(packet) => (0, packet.data),
        PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => (packet.if_id as usize, packet.packet_data()),
        PcapBlockOwned::NG(Block::SimplePacket(packet)) => (0, packet.packet_data()),
        PcapBlockOwned::NG(Block::Unknown(block)) if block.block_type == OBSOLETE_PACKET_BLOCK => {
            bail!("it has packet blocks of pcapng's obsolete kind\n  fix: rewrite it with `editcap IN OUT`")
        }
        other => {
            match other {
                // The upper half of the field describes the frame check sequence.
                PcapBlockOwned::LegacyHeader(header) => links.push(Linktype(header.network.0 & 0xffff)),
                PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => links.push(interface.linktype),
                PcapBlockOwned::NG(Block::SectionHeader(_)) => links.clear(),
                _ => {}
            }
            return Ok(None);
        }
    };
    let link = *links.get(interface).context("a packet comes before its interface is described")?;
    ensure!(
        link == Linktype::ETHERNET,
        "it is not an Ethernet capture: its link type is {} ({link})\n  fix: capture on one Ethernet interface, and not on `any`",
        link.0
    );
    Ok(Some(frame))
}

fn explain(error: &PcapError<&[u8]>, whole: usize) -> anyhow::Error {
    let cause = match error {
        PcapError::UnexpectedEof | PcapError::Incomplete(_) => "the file is truncated".to_owned(),
        PcapError::BufferTooSmall => {
            format!("the file is damaged, or has a block over the limit of {MAX_BLOCK_MIB} MiB")
        }
        PcapError::ReadError => "the file cannot be read".to_owned(),
        _ => "the file is damaged".to_owned(),
    };
    let fix =
        if whole > 0 { format!("keep those with `editcap -r IN OUT 1-{whole}`") } else { "copy it again".to_owned() };
    anyhow!("{cause}, after {whole} whole packets\n  fix: {fix}")
}
