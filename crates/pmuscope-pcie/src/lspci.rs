//! Devices from lspci's output: the text of `-vv`, the hex dump of `-xxx`, or both.
//!
//! Mail loses indentation and folds long lines, so a function's text is read as words, each under the last label.

use std::collections::HashMap;
use std::path::Path;

use pmuscope_events::Problem;

use crate::address::Address;
use crate::device::{Device, Function};
use crate::link::Link;
use crate::{config, paste};

const NETWORK_CLASSES: [&str; 4] =
    ["Ethernet controller", "Network controller", "Infiniband controller", "Fabric controller"];
const CONFIG_BYTES: usize = 4096;

/// The lines of one function.
#[derive(Default)]
struct Paragraph<'a> {
    heading: Option<(Address, &'a str)>,
    words: Vec<&'a str>,
    bytes: Vec<u8>,
}

/// Every function in a file that is not a bridge.
pub fn read(path: &Path) -> Result<Vec<Device>, Problem> {
    paste::read(path, parse)
}

/// The same from its text.
pub fn parse(text: &str) -> Result<Vec<Device>, Problem> {
    let mut paragraphs = vec![Paragraph::default()];
    for (number, line) in paste::lines(text) {
        let (first, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        // `lspci -PP` writes the whole path.
        if let Ok(address) = first.rsplit('/').next().unwrap_or(first).parse() {
            paragraphs.push(Paragraph { heading: Some((address, rest.trim())), ..Paragraph::default() });
        } else if let Some(paragraph) = paragraphs.last_mut() {
            paragraph.add(first, rest).map_err(|problem| problem.context(format!("line {number}")))?;
        }
    }
    let mut functions: Vec<Function> = Vec::new();
    let mut positions = HashMap::new();
    for paragraph in paragraphs.iter().filter(|p| p.heading.is_some() || p.has("LnkSta:") || !p.bytes.is_empty()) {
        // A function comes twice where a listing is followed by its details.
        let position = *positions.entry(paragraph.heading.map(|(address, _)| address)).or_insert(functions.len());
        functions.resize_with(functions.len().max(position + 1), Function::default);
        paragraph.describe(&mut functions[position])?;
    }
    if functions.is_empty() {
        return Err(Problem::new("there is no PCI device in it").fix("give the output of `sudo lspci -vv` or `-xxxx`"));
    }
    let bridge_to =
        |f: &Function| Some((f.address?.domain, f.secondary_bus.filter(|bus| Some(*bus) > f.address.map(|a| a.bus))?));
    let bridges: HashMap<(u32, u8), &Function> = functions.iter().filter_map(|f| Some((bridge_to(f)?, f))).collect();
    let above = |function: &&Function| bridges.get(&function.address.map(|at| (at.domain, at.bus))?).copied();
    let device = |function: &Function| {
        let mut bridges: Vec<Function> = std::iter::successors(above(&function), above).take(16).cloned().collect();
        bridges.reverse();
        Device { function: function.clone(), bridges, ..Device::default() }
    };
    Ok(functions.iter().filter(|function| function.secondary_bus.is_none()).map(device).collect())
}

impl<'a> Paragraph<'a> {
    fn add(&mut self, first: &'a str, rest: &'a str) -> Result<(), Problem> {
        let offset = first.strip_suffix(':').filter(|digits| matches!(digits.len(), 2 | 3));
        let byte = |digits: &str| u8::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 2);
        let bytes: Option<Vec<u8>> = rest.split_whitespace().map(byte).collect();
        match (offset.and_then(|digits| usize::from_str_radix(digits, 16).ok()), bytes) {
            (Some(offset), Some(bytes)) if offset == self.bytes.len() && offset + bytes.len() <= CONFIG_BYTES => {
                self.bytes.extend(bytes);
            }
            (Some(offset), Some(bytes)) if !bytes.is_empty() => {
                let reason = format!("the dump goes on at {offset:#x}, and it had reached {:#x}", self.bytes.len());
                return Err(Problem::new(reason).fix("paste it again, with each device's heading and no line left out"));
            }
            _ => self.words.extend([first].into_iter().chain(rest.split_whitespace())),
        }
        Ok(())
    }

    fn has(&self, label: &str) -> bool {
        self.words.contains(&label)
    }

    /// The words between a label and the next.
    fn under(&self, label: &str) -> Vec<&'a str> {
        let rest = self.words.iter().skip_while(|word| **word != label).skip(1);
        rest.take_while(|word| !word.ends_with(':')).map(|word| word.trim_end_matches(',')).collect()
    }

    fn link(&self, label: &str) -> Option<Link> {
        let words = self.under(label);
        Link::parse(after(&words, "Speed")?, after(&words, "Width")?)
    }

    fn describe(&self, function: &mut Function) -> Result<(), Problem> {
        if let Some((address, name)) = self.heading {
            function.address = Some(address);
            function.name = name.split_once(": ").map_or(name, |(_, product)| product).to_owned();
            function.is_network |= NETWORK_CLASSES.iter().any(|class| name.starts_with(class))
                || name.strip_prefix("Class ").unwrap_or(name).starts_with("02");
            function.id = name.split([' ', '[', ']']).find_map(id).or(function.id);
        }
        let links = self.words.iter().filter(|word| **word == "LnkSta:").count();
        if links > 1 || (links == 1 && function.link.is_some_and(|link| Some(link) != self.link("LnkSta:"))) {
            return Err(Problem::new(format!("{} has more than one LnkSta line", function.title()))
                .fix("keep one listing, with the line that has each device's address"));
        }
        if links == 1 {
            (function.link, function.capable) = (self.link("LnkSta:"), self.link("LnkCap:"));
        }
        // DevCap has a MaxPayload too, with no MaxReadReq after it. A grep may have dropped the labels.
        let mut sizes = self.words.windows(5).filter(|words| words[0] == "MaxPayload" && words[3] == "MaxReadReq");
        if let Some(words) = sizes.next() {
            let size = |text: &str| {
                text.parse().ok().filter(|size: &u16| size.is_power_of_two() && (128..=4096).contains(size))
            };
            (function.mps, function.mrrs) = (size(words[1]), size(words[4]));
        }
        function.is_express |= links == 1 || self.has("DevCtl:");
        function.is_in_root_complex |= self.words.windows(2).any(|words| words == ["Complex", "Integrated"]);
        function.is_hidden = !function.is_express && self.words.windows(2).any(|words| words == ["<access", "denied>"]);
        let secondary = self.under("Bus:").into_iter().find_map(|word| word.strip_prefix("secondary="));
        function.secondary_bus = secondary.and_then(|bus| u8::from_str_radix(bus, 16).ok()).or(function.secondary_bus);
        function.numa_node = after(&self.words, "node:").and_then(|node| node.parse().ok()).or(function.numa_node);
        function.driver = after(&self.words, "use:").map(str::to_owned).or(function.driver.take());
        if self.has("UESta:") {
            let flags = [self.under("UESta:"), self.under("CESta:")].concat();
            let set = flags.iter().filter_map(|flag| flag.strip_suffix('+'));
            function.aer.get_or_insert_default().status = set.map(str::to_owned).collect();
        }
        if !self.bytes.is_empty() {
            config::decode(&self.bytes, function);
        }
        Ok(())
    }
}

fn after<'a>(words: &[&'a str], word: &str) -> Option<&'a str> {
    words.windows(2).find(|pair| pair[0] == word).map(|pair| pair[1])
}

/// From `8086:37d2`.
fn id(text: &str) -> Option<(u16, u16)> {
    let (vendor, device) = text.split_once(':').filter(|_| text.len() == 9)?;
    u16::from_str_radix(vendor, 16).ok().zip(u16::from_str_radix(device, 16).ok())
}
