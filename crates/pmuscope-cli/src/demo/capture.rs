//! Loading frames from a pcap or pcapng file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use pcap_parser::traits::{PcapNGPacketBlock, PcapReaderIterator};
use pcap_parser::{Block, LegacyPcapReader, Linktype, PcapBlockOwned, PcapError, PcapNGReader};

use super::link_layer::ethernet_frame;
use crate::print;

/// A longer capture is replayed up to here.
const MAX_FRAMES: usize = 1_000_000;
const MAX_BLOCK_MIB: usize = 16;
const MAX_BLOCK_BYTES: usize = MAX_BLOCK_MIB << 20;
const OBSOLETE_PACKET_BLOCK: u32 = 2;
/// The length of the file's header in the "modified" pcap format, and of each packet's.
const MODIFIED_HEADER_BYTES: usize = 24;

#[derive(Default)]
struct Frames {
    frames: Vec<Vec<u8>>,
    /// The link type of each interface.
    links: Vec<Linktype>,
    is_big_endian: bool,
    /// How many packets were left out for their link type, and the last such type.
    left_out: Option<(usize, Linktype)>,
}

/// The start of each of a capture's packets, as an Ethernet frame.
pub fn load_capture(path: &Path) -> Result<Vec<Vec<u8>>> {
    let name = print::shown(path);
    let Frames { mut frames, left_out, .. } = read(path).with_context(|| format!("cannot replay {name}"))?;
    if let Some((count, link)) = left_out {
        let kind = format!("{} ({link})", link.0);
        writeln!(io::stderr(), "note: leaving out {count} packets of {name}, of link types such as {kind}")?;
    }
    if frames.len() > MAX_FRAMES {
        frames.truncate(MAX_FRAMES);
        writeln!(io::stderr(), "note: replaying only the first {MAX_FRAMES} packets of {name}")?;
    }
    Ok(frames)
}

/// Reads to the end, or to one frame past the limit.
fn read(path: &Path) -> Result<Frames> {
    let (mut file, mut frames) = (BufReader::with_capacity(1 << 20, File::open(path)?), Frames::default());
    match file.fill_buf()? {
        [] => bail!("the file is empty"),
        [0x0a, 0x0d, 0x0d, 0x0a, ..] => frames.read_blocks(PcapNGReader::new(MAX_BLOCK_BYTES, file))?,
        [0xa1, 0xb2, 0xcd, 0x34, ..] => frames.read_modified_big_endian(file)?,
        [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1, ..] => {
            frames.read_blocks(LegacyPcapReader::new(MAX_BLOCK_BYTES, file))?
        }
        [0x1f, 0x8b, ..] => bail!("the file is compressed with gzip\n  fix: gunzip it"),
        _ => bail!("it is not a pcap or pcapng file"),
    }
    if frames.frames.is_empty()
        && let Some((_, link)) = frames.left_out
    {
        bail!(
            "its link type is {} ({link}), and the demo replays Ethernet, Linux cooked, raw IP, loopback, NFLOG, PPP and HDLC\n  \
             fix: capture on an Ethernet interface, or on `any`",
            link.0
        );
    }
    ensure!(!frames.frames.is_empty(), "the capture holds no packets");
    Ok(frames)
}

impl Frames {
    /// How many packets have been read, whether or not they were kept.
    fn count(&self) -> usize {
        self.frames.len() + self.left_out.map_or(0, |(count, _)| count)
    }

    fn read_blocks(&mut self, reader: Result<impl PcapReaderIterator, PcapError<&[u8]>>) -> Result<()> {
        let mut reader = reader.map_err(|error| explain(&error, 0))?;
        while self.count() <= MAX_FRAMES {
            match reader.next() {
                Ok((length, block)) => {
                    self.add_block(&block)?;
                    reader.consume(length);
                }
                Err(PcapError::Eof) => break,
                Err(PcapError::Incomplete(_)) => reader.refill().map_err(|error| explain(&error, self.count()))?,
                Err(error) => return Err(explain(&error, self.count())),
            }
        }
        Ok(())
    }

    /// pcap-parser reads the "modified" format, which some old tcpdumps wrote, in little-endian order only.
    fn read_modified_big_endian(&mut self, mut file: impl BufRead) -> Result<()> {
        let truncated = |count| explain(&PcapError::UnexpectedEof, count);
        let mut header = [0; MODIFIED_HEADER_BYTES];
        file.read_exact(&mut header).map_err(|_| truncated(0))?;
        self.links.push(Linktype(u16::from_be_bytes([header[22], header[23]]).into()));
        while self.count() <= MAX_FRAMES && !file.fill_buf()?.is_empty() {
            file.read_exact(&mut header).map_err(|_| truncated(self.count()))?;
            let length = u32::from_be_bytes([header[8], header[9], header[10], header[11]]) as usize;
            ensure!(length <= MAX_BLOCK_BYTES, explain(&PcapError::BufferTooSmall, self.count()));
            let mut packet = vec![0; length];
            file.read_exact(&mut packet).map_err(|_| truncated(self.count()))?;
            self.add(0, &packet)?;
        }
        Ok(())
    }

    fn add_block(&mut self, block: &PcapBlockOwned<'_>) -> Result<()> {
        match block {
            PcapBlockOwned::Legacy(packet) => self.add(0, packet.data)?,
            PcapBlockOwned::NG(Block::EnhancedPacket(packet)) => {
                self.add(packet.if_id as usize, packet.packet_data())?
            }
            PcapBlockOwned::NG(Block::SimplePacket(packet)) => self.add(0, packet.packet_data())?,
            // pcap-parser leaves an unknown block's type in little-endian order.
            PcapBlockOwned::NG(Block::Unknown(block))
                if [block.block_type, block.block_type.swap_bytes()].contains(&OBSOLETE_PACKET_BLOCK) =>
            {
                let (interface, packet) = self.in_obsolete_block(block.data).context("a packet block is damaged")?;
                self.add(interface, packet)?;
            }
            // The upper half of the field describes the frame check sequence.
            PcapBlockOwned::LegacyHeader(header) => self.links.push(Linktype(header.network.0 & 0xffff)),
            PcapBlockOwned::NG(Block::InterfaceDescription(interface)) => self.links.push(interface.linktype),
            PcapBlockOwned::NG(Block::SectionHeader(section)) => {
                self.links.clear();
                self.is_big_endian = section.big_endian();
            }
            PcapBlockOwned::NG(_) => {}
        }
        Ok(())
    }

    /// The interface and the packet in a block of pcapng's first kind. The interface has two bytes, and the packet's
    /// length follows a count of drops and a time.
    fn in_obsolete_block<'a>(&self, body: &'a [u8]) -> Option<(usize, &'a [u8])> {
        let (interface, length) = (*body.first_chunk()?, *body.get(12..)?.first_chunk()?);
        let (interface, length) = if self.is_big_endian {
            (u16::from_be_bytes(interface), u32::from_be_bytes(length))
        } else {
            (u16::from_le_bytes(interface), u32::from_le_bytes(length))
        };
        Some((interface.into(), body.get(20..)?.get(..length as usize)?))
    }

    fn add(&mut self, interface: usize, packet: &[u8]) -> Result<()> {
        let link = *self.links.get(interface).context("a packet comes before its interface is described")?;
        match ethernet_frame(link, packet) {
            Some(frame) => self.frames.push(frame),
            None => self.left_out = Some((self.left_out.map_or(1, |(count, _)| count + 1), link)),
        }
        Ok(())
    }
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
