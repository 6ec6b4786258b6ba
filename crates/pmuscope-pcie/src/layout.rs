//! The layouts of descriptors and completions that a driver may be using, as profiles of the link model.

use pmuscope_events::Problem;
use pmuscope_nic::{Driver, Layouts};

use crate::model::{Flow, LinkModel, Profile};
use crate::traffic::Traffic;

/// One profile, or a NIC's plain and compressed ones in proportion.
pub(crate) struct DmaLayout {
    pub(crate) name: String,
    /// The share of completions that are compressed, where the NIC can do that.
    pub(crate) compressed: Option<f64>,
    parts: Vec<(Profile, f64)>,
}

impl DmaLayout {
    /// A built-in profile, or a file.
    pub(crate) fn named(name: &str) -> Result<Self, Problem> {
        Ok(Self { name: name.to_owned(), compressed: None, parts: vec![(Profile::load(name)?, 1.0)] })
    }

    /// Each layout that a driver may be using, with the likeliest first. There is at least one. `counted` is the share
    /// of completions that were compressed, if a counter gives it.
    pub(crate) fn all_of(driver: &'static Driver, counted: Option<f64>, is_dpdk: bool) -> Result<Vec<Self>, Problem> {
        let layouts = described(driver);
        let names = if is_dpdk { &layouts.dpdk } else { &layouts.kernel };
        let Some(compressed) = &layouts.compressed else {
            return names.iter().map(|name| Self::named(name)).collect();
        };
        let plain = &layouts.kernel[0];
        let mixed = |share: f64| {
            let parts = vec![(Profile::load(plain)?, 1.0 - share), (Profile::load(compressed)?, share)];
            let name = if share < 0.5 { plain } else { compressed };
            Ok(Self { name: name.clone(), compressed: Some(share), parts })
        };
        match counted {
            Some(counted) if !is_dpdk => Ok(vec![mixed(counted)?]),
            _ => names.iter().map(|name| mixed(if name == compressed { 1.0 } else { 0.0 })).collect(),
        }
    }

    /// What receiving one packet of `size` bytes puts on the link, and what sending one does.
    pub(crate) fn costs(&self, model: &LinkModel, size: f64) -> [Flow; 2] {
        [0, 1].map(|way| self.parts.iter().map(|(profile, share)| model.costs(profile, size)[way] * *share).sum())
    }

    /// The share of the link that some traffic takes.
    pub(crate) fn load(&self, model: &LinkModel, traffic: &Traffic) -> Flow {
        let way = |way: usize, size: Option<f64>, pps: f64| {
            size.map_or(Flow::default(), |size| self.costs(model, size)[way] * pps)
        };
        model.share(way(0, traffic.rx_size, traffic.rx()) + way(1, traffic.tx_size, traffic.tx()))
    }
}

/// A driver's own layouts, or else the range that most NICs are in.
pub(crate) fn described(driver: &'static Driver) -> &'static Layouts {
    driver.layouts.as_ref().or(Driver::generic().layouts.as_ref()).expect("generic.toml has layouts")
}
