//! Devices from lspci's output: the text of `-vv`, the hex dump of `-xxx`, or both.
//!
//! Mail loses indentation and folds long lines, so a function's text is read as words, each under the last label.

use std::collections::HashMap;
use std::iter::successors;
use std::path::Path;

use indexmap::IndexMap;
use pmuscope_events::Problem;

use super::listing::cut_off;
use super::{kernel_log, text};
use crate::address::Address;
use crate::config;
use crate::device::{Device, Function, parse_id};
use crate::link::Link;

const NETWORK_CLASSES: [&str; 4] =
    ["Ethernet controller", "Network controller", "Infiniband controller", "Fabric controller"];
const CONFIG_BYTES: usize = 4096;
/// The deepest path that is followed, in bridges.
const MAX_DEPTH: usize = 16;

/// The lines of one function.
#[derive(Default)]
struct Paragraph<'a> {
    /// The function's address or path, and its name.
    heading: Option<(&'a str, &'a str)>,
    words: Vec<&'a str>,
    bytes: Vec<u8>,
}

/// Every function in a file that is not a bridge. Where lspci shows no link, the kernel's log may.
pub fn read(path: &Path) -> Result<Vec<Device>, Problem> {
    text::read(path, parse)
}

/// Parses the text of a file that [`read`] would take.
pub fn parse(raw: &str) -> Result<Vec<Device>, Problem> {
    let plain = text::plain(raw).replace("LnkSta:", "LnkSta: ").replace("LnkCap:", "LnkCap: ");
    if !plain.contains("LnkSta:") {
        let mut logged = kernel_log::parse(&plain);
        if let [only] = &mut logged[..] {
            let words: Vec<&str> = text::lines(&plain).flat_map(|(_, line)| line.split_whitespace()).collect();
            read_sizes(&words, &mut only.function);
        }
        if !logged.is_empty() {
            return Ok(logged);
        }
    }
    let functions = functions(&paragraphs(&plain)?)?;
    let Some(last) = functions.last() else {
        if plain.contains("available PCIe bandwidth") {
            let problem = cut_off("in the kernel's line about the link");
            return Err(problem.fix("paste all of `dmesg | grep 'PCIe bandwidth'`"));
        }
        return Err(Problem::new("there is no PCI device in it")
            .fix("give the output of `sudo lspci -vv` or `-xxxx`, or of `dmesg | grep 'PCIe bandwidth'`"));
    };
    if raw.ends_with("Width x1") && last.capable.is_none_or(|capable| capable.lanes == 16) {
        let fix = "paste `sudo lspci -vv` again, or if the width is 1, end the file with a line break";
        return Err(cut_off("at `Width x1`, which may be the start of x16").fix(fix));
    }
    let mut bridge_to: HashMap<(u32, u8), &Function> = HashMap::new();
    for function in &functions {
        if let (Some(address), Some(bus)) = (function.address, function.secondary_bus)
            && bus > address.bus
        {
            bridge_to.insert((address.domain, bus), function);
        }
    }
    let above = |function: &&Function| bridge_to.get(&function.address.map(|at| (at.domain, at.bus))?).copied();
    let mut devices = Vec::new();
    for function in functions.iter().filter(|function| function.secondary_bus.is_none()) {
        let mut bridges: Vec<Function> = successors(above(&function), above).take(MAX_DEPTH).cloned().collect();
        bridges.reverse();
        devices.push(Device { function: function.clone(), bridges, ..Device::default() });
    }
    Ok(devices)
}

fn paragraphs(plain: &str) -> Result<Vec<Paragraph<'_>>, Problem> {
    let mut paragraphs = vec![Paragraph::default()];
    for (number, line) in text::lines(plain) {
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        if first.split('/').next().is_some_and(|top| top.parse::<Address>().is_ok()) {
            // A web page or a script may have put the link on the line of the address.
            let (name, link) = rest.split_at(rest.find("Lnk").unwrap_or(rest.len()));
            let words = link.split_whitespace().collect();
            paragraphs.push(Paragraph { heading: Some((first, name.trim())), words, ..Paragraph::default() });
        } else if let Some(paragraph) = paragraphs.last_mut() {
            paragraph.add(first, rest).map_err(|problem| problem.context(format!("line {number}")))?;
        }
    }
    paragraphs
        .retain(|paragraph| paragraph.heading.is_some() || paragraph.has("LnkSta:") || !paragraph.bytes.is_empty());
    Ok(paragraphs)
}

fn functions(paragraphs: &[Paragraph<'_>]) -> Result<Vec<Function>, Problem> {
    let mut functions: IndexMap<(Option<Address>, Option<String>), Function> = IndexMap::new();
    let mut by_heading: HashMap<&str, usize> = HashMap::new();
    for paragraph in paragraphs {
        let heading = paragraph.heading.map_or("", |(heading, _)| heading);
        let parent = heading.rsplit_once('/').and_then(|(parent, _)| by_heading.get(parent).copied());
        let address = address_in(heading, parent.and_then(|parent| functions[parent].secondary_bus));
        if let Some((parent, address)) = parent.zip(address) {
            functions[parent].secondary_bus = Some(address.bus);
        }
        let path = if address.is_none() && !heading.is_empty() { Some(heading.to_owned()) } else { None };
        // A function comes twice where a listing is followed by its details.
        let entry = functions.entry((address, path.clone()));
        by_heading.insert(heading, entry.index());
        paragraph.describe(entry.or_insert(Function { address, path, ..Function::default() }))?;
    }
    Ok(functions.into_values().collect())
}

/// The address in a heading. `lspci -PP` writes a path such as `0000:00:1c.0/01:00.0`, with the domain only at its
/// start. `-P` leaves out the buses too, as in `00:1c.0/00.0`, so those are known only from the bridge above.
fn address_in(heading: &str, bus_below_parent: Option<u8>) -> Option<Address> {
    let Some((top, below)) = heading.split_once('/') else { return heading.parse().ok() };
    let own = below.rsplit('/').next()?;
    let own: Address = own.parse().ok().or_else(|| format!("{:02x}:{own}", bus_below_parent?).parse().ok())?;
    Some(Address { domain: top.parse::<Address>().ok()?.domain, ..own })
}

impl<'a> Paragraph<'a> {
    fn add(&mut self, first: &'a str, rest: &'a str) -> Result<(), Problem> {
        let offset = first.strip_suffix(':').filter(|digits| matches!(digits.len(), 2 | 3));
        let byte = |digits: &str| if digits.len() == 2 { u8::from_str_radix(digits, 16).ok() } else { None };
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
        if let Some((_, name)) = self.heading {
            function.name = name.split_once(": ").map_or(name, |(_, product)| product).to_owned();
            function.is_network |= NETWORK_CLASSES.iter().any(|class| name.starts_with(class))
                || name.strip_prefix("Class ").unwrap_or(name).starts_with("02");
            function.id = name.split([' ', '[', ']']).find_map(parse_id).or(function.id);
        }
        let links = self.words.iter().filter(|word| **word == "LnkSta:").count();
        if links > 1 || (links == 1 && function.link.is_some_and(|link| Some(link) != self.link("LnkSta:"))) {
            return Err(Problem::new(format!("{} has more than one LnkSta line", function.title()))
                .fix("keep one listing, with the line that has each device's address"));
        }
        if links == 1 {
            (function.link, function.capable) = (self.link("LnkSta:"), self.link("LnkCap:"));
            function.is_downgraded = self.under("LnkSta:").contains(&"(downgraded)");
        }
        read_sizes(&self.words, function);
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

/// Finds MPS and MRRS. DevCap has a MaxPayload too, with no MaxReadReq after it. A grep may have dropped the labels.
fn read_sizes(words: &[&str], function: &mut Function) {
    let mut sizes = words.windows(5).filter(|words| words[0] == "MaxPayload" && words[3] == "MaxReadReq");
    if let Some(words) = sizes.next() {
        let size =
            |text: &str| text.parse().ok().filter(|size: &u16| size.is_power_of_two() && (128..=4096).contains(size));
        (function.mps, function.mrrs) = (size(words[1]), size(words[4]));
    }
}

fn after<'a>(words: &[&'a str], word: &str) -> Option<&'a str> {
    words.windows(2).find(|pair| pair[0] == word).map(|pair| pair[1])
}
