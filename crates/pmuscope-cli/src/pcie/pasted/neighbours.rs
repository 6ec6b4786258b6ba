//! Working out which of the other ports in a paste share the NIC's link.

use pmuscope_pcie::{Device, NicReading};

use super::ports::{PortTraffic, device_of};

/// The other NICs that lspci or the readings show.
pub(super) struct Neighbours<'a> {
    nic: &'a Device,
    /// The NICs whose place is known. A reading has no counters until a port's are put there.
    pub(super) known: Vec<(Device, NicReading)>,
    /// Ports that may or may not be on the link, by name.
    pub(super) possible: Vec<(String, NicReading)>,
    /// Whether lspci shows this card's functions and no other NIC.
    is_only_card: bool,
}

impl<'a> Neighbours<'a> {
    /// Starts from `devices`, which are all that lspci or sysfs shows.
    pub(super) fn of(nic: &'a Device, mut devices: Vec<Device>) -> Self {
        let own = &nic.function;
        devices.retain(|other| {
            other.function.is_network && (other.function.address, &other.function.path) != (own.address, &own.path)
        });
        let is_only_card = !devices.is_empty() && devices.iter().all(|other| nic.is_on_card_of(other));
        let known = devices.into_iter().map(|device| (device, NicReading::default())).collect();
        Self { nic, known, possible: Vec::new(), is_only_card }
    }

    /// Adds a port that is known to share the link. The port is taken for the next function without counters on the
    /// card, or else below the same root port.
    pub(super) fn add_on_link(&mut self, other: PortTraffic) {
        let is_near = |device: &Device| self.nic.is_on_card_of(device) || self.nic.shares_root_port_with(device);
        let free = self.known.iter_mut().filter(|(device, reading)| reading.counters.is_none() && is_near(device));
        match free.min_by_key(|(device, _)| !self.nic.is_on_card_of(device)) {
            Some((_, reading)) => *reading = other.reading,
            None => self.known.push((self.nic.clone(), other.reading)),
        }
    }

    /// Adds a port from the same file as `own`, which may be anywhere.
    pub(super) fn place(&mut self, other: PortTraffic, own: &PortTraffic) {
        if let Some(address) = other.port.address {
            match self.known.iter_mut().find(|(device, _)| device.function.address == Some(address)) {
                Some((_, reading)) => *reading = other.reading,
                None if own.port.address.is_some_and(|own| own.is_beside(address)) => self.add_on_link(other),
                None => self.known.push((device_of(&other.port), other.reading)),
            }
            return;
        }
        if other.traffic.driver != own.traffic.driver {
            return;
        }
        let [own_card, card] = [own, &other].map(|shown| shown.port.name.as_deref().and_then(card_in));
        let has_free_function = self.is_only_card && self.known.iter().any(|(_, reading)| reading.counters.is_none());
        match own_card.zip(card) {
            Some((own, theirs)) if own != theirs => {}
            Some(_) => self.add_on_link(other),
            None if has_free_function => self.add_on_link(other),
            None => self.possible.push((other.port.name.unwrap_or_default(), other.reading)),
        }
    }
}

/// The part of an interface's name that stands for its card: `enp1s0` of `enp1s0f1np1`, and `TenGigabitEthernet9/0` of
/// VPP's `TenGigabitEthernet9/0/1`.
fn card_in(name: &str) -> Option<&str> {
    if let Some((card, _)) = name.rsplit_once('/') {
        return Some(card);
    }
    let slot = name.find('s')?;
    let digits = name[slot + 1..].bytes().take_while(u8::is_ascii_digit).count();
    if name.starts_with("en") && digits > 0 { Some(&name[..=slot + digits]) } else { None }
}
