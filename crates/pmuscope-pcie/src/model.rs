//! What a link can carry, after the model of Neugebauer et al., "Understanding PCIe performance for end host
//! networking" (SIGCOMM 2018). The model knows bytes on the wire, and nothing of latency, tags or credits.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use derive_more::{Add, Mul, Sum};
use include_dir::{Dir, File, include_dir};
use itertools::Itertools;
use pmuscope_events::{Problem, read_text};
use serde::{Deserialize, Serialize};

use crate::link::Link;

/// Framing, sequence number, header and link CRC, with a 64-bit address and no ECRC.
const REQUEST_BYTES: f64 = 24.0;
const COMPLETION_BYTES: f64 = 20.0;
const DLLP_BYTES: f64 = 8.0;
/// Clock compensation takes 4 symbols in 1,538.
const SKIP_SHARE: f64 = 4.0 / 1538.0;
const LANES: [u8; 5] = [1, 2, 4, 8, 16];
/// Symbols between two ACKs, and between two flow-control updates: for Gen1, Gen2 and Gen3 to 5, by width, at an MPS of
/// 128, 256, and 512 or more.
const INTERVALS: [[[u16; 3]; 5]; 3] = [
    [[237, 416, 559], [128, 217, 289], [73, 118, 154], [67, 107, 86], [48, 72, 86]],
    [[288, 467, 610], [179, 268, 340], [124, 169, 205], [118, 158, 137], [99, 123, 137]],
    [[333, 512, 655], [224, 313, 385], [169, 214, 250], [163, 203, 182], [144, 168, 182]],
];
const MAX_FILE_BYTES: u64 = 64 << 10;

static BUILT_IN: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/profiles");

/// A link, with the sizes that its transactions are cut to.
#[derive(Clone, Copy, Debug)]
pub struct LinkModel {
    /// Gb/s each way that are left for TLPs.
    pub tlp_gbps: f64,
    mps: f64,
    mrrs: f64,
}

/// What a NIC and its driver send over the link for each packet.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    #[serde(default)]
    pub summary: String,
    rx: Vec<Transfer>,
    tx: Vec<Transfer>,
}

/// Transactions that happen once in `every` packets.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Transfer {
    /// The device writes memory.
    write: Option<TransferSize>,
    /// The device reads memory.
    read: Option<TransferSize>,
    /// The answer to a read, without its request.
    completion: Option<TransferSize>,
    /// The CPU writes the device.
    doorbell: Option<TransferSize>,
    /// The CPU reads the device.
    register: Option<TransferSize>,
    every: Option<std::num::NonZeroU32>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase", expecting = "a size is a number of bytes or \"packet\"")]
enum TransferSize {
    Packet,
    #[serde(untagged)]
    Bytes(u32),
}

/// Bytes on the wire, for a packet or in a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, Mul, Sum, Serialize, Deserialize)]
pub struct Flow {
    pub to_host: f64,
    pub to_device: f64,
}

/// A rate when only receiving, when only sending, and each way when doing both.
#[derive(Clone, Copy, Debug, PartialEq, Mul, Serialize, Deserialize)]
pub struct Rates {
    pub rx: f64,
    pub tx: f64,
    pub both: f64,
}

impl LinkModel {
    /// The model of a link. `mps` and `mrrs` are powers of two from 128 to 4,096.
    pub fn new(link: Link, mps: u16, mrrs: u16) -> Result<Self, Problem> {
        let generation = match link.generation {
            1 => 0,
            2 => 1,
            3..=5 => 2,
            other => return Err(Problem::new(format!("the model is of Gen1 to Gen5, and this link is Gen{other}"))),
        };
        let width = LANES.iter().position(|lanes| *lanes == link.lanes).ok_or_else(|| {
            Problem::new(format!("the model is of 1, 2, 4, 8 or 16 lanes, and this link has {}", link.lanes))
        })?;
        let interval = f64::from(INTERVALS[generation][width][usize::from(mps / 256).min(2)]);
        let tlp_gbps = link.gbps() * (1.0 - 2.0 * DLLP_BYTES / interval - SKIP_SHARE);
        Ok(Self { tlp_gbps, mps: mps.into(), mrrs: mrrs.into() })
    }

    /// What receiving one packet of `size` bytes puts on the wire, and what sending one does.
    pub(crate) fn costs(&self, profile: &Profile, size: f64) -> [Flow; 2] {
        [&profile.rx, &profile.tx].map(|transfers| transfers.iter().map(|transfer| self.cost(transfer, size)).sum())
    }

    /// The millions of packets a second that the link can carry.
    pub fn mpps(&self, profile: &Profile, size: f64) -> Rates {
        self.mpps_at(self.costs(profile, size))
    }

    pub(crate) fn mpps_at(&self, [rx, tx]: [Flow; 2]) -> Rates {
        let rate = |flow: Flow| 1e-6 / self.share(flow).busier();
        Rates { rx: rate(rx), tx: rate(tx), both: rate(rx + tx) }
    }

    /// The share of the link that so many bytes a second take.
    pub(crate) fn share(&self, per_second: Flow) -> Flow {
        per_second * (8e-9 / self.tlp_gbps)
    }

    /// The bytes on the wire for payloads that went in so many requests, and at least as many as their sizes call for.
    pub(crate) fn on_the_wire(&self, [written, read]: [f64; 2], [writes, reads]: [f64; 2]) -> Flow {
        let (writes, reads) = (writes.max(written / self.mps), reads.max(read / self.mrrs));
        let to_device = read + COMPLETION_BYTES * reads.max(read / self.mps);
        Flow { to_host: written + REQUEST_BYTES * (writes + reads), to_device }
    }

    fn cost(&self, transfer: &Transfer, packet: f64) -> Flow {
        let bytes = |size: Option<TransferSize>| match size {
            None => 0.0,
            Some(TransferSize::Packet) => packet,
            Some(TransferSize::Bytes(bytes)) => bytes.into(),
        };
        let write = |size| bytes(size) + REQUEST_BYTES * (bytes(size) / self.mps).ceil();
        let request = |size| REQUEST_BYTES * (bytes(size) / self.mrrs).ceil();
        let answer = |size| bytes(size) + COMPLETION_BYTES * (bytes(size) / self.mps).ceil();
        let to_host = write(transfer.write) + request(transfer.read) + answer(transfer.register);
        let to_device =
            write(transfer.doorbell) + request(transfer.register) + answer(transfer.read) + answer(transfer.completion);
        Flow { to_host, to_device } * (1.0 / f64::from(transfer.every.map_or(1, u32::from)))
    }
}

impl Profile {
    /// The profiles that need no file, in order of name.
    pub fn built_in() -> &'static BTreeMap<&'static str, Self> {
        static ALL: LazyLock<BTreeMap<&str, Profile>> = LazyLock::new(|| {
            let parsed = |file: &'static File<'_>| {
                Some((file.path().file_stem()?.to_str()?, Profile::parse(file.contents_utf8()?).ok()?))
            };
            BUILT_IN.files().map(|file| parsed(file).expect("the tests read every profile")).collect()
        });
        &ALL
    }

    pub fn load(name: &str) -> Result<Self, Problem> {
        if let Some(profile) = Self::built_in().get(name) {
            return Ok(profile.clone());
        }
        if !name.contains(['/', '.']) {
            let fix = format!("use {}, or a file", Self::built_in().keys().join(", "));
            return Err(Problem::new(format!("there is no profile named `{name}`")).fix(fix));
        }
        read_text(Path::new(name), MAX_FILE_BYTES)
            .and_then(|text| Self::parse(&text))
            .map_err(|problem| problem.context(format!("profile {name}")))
    }

    fn parse(text: &str) -> Result<Self, Problem> {
        let profile: Self = toml::from_str(text).map_err(|error| {
            let line = error.span().map_or(1, |span| 1 + text.bytes().take(span.start).filter(|b| *b == b'\n').count());
            Problem::new(format!("line {line}: {}", error.message()))
        })?;
        let has_packet = |transfers: &[Transfer]| {
            let mut sizes = transfers.iter().flat_map(|t| [t.write, t.read, t.completion, t.doorbell, t.register]);
            sizes.any(|size| matches!(size, Some(TransferSize::Packet)))
        };
        if !has_packet(&profile.rx) || !has_packet(&profile.tx) {
            return Err(Problem::new("`rx` and `tx` must each move the packet").fix("add `{ write = \"packet\" }`"));
        }
        Ok(profile)
    }
}

impl Flow {
    pub(crate) fn busier(self) -> f64 {
        self.to_host.max(self.to_device)
    }
}
