//! How full the link is: by the model from the NICs' packets, and by the IIO stack's counters.

use pmuscope_events::Problem;
use pmuscope_record::percent;
use serde::{Deserialize, Serialize};

use crate::driver::{Driver, GENERIC};
use crate::mapping::Counter;
use crate::model::{Flow, Model, Profile, Rates};
use crate::traffic::Traffic;

/// The model is no strict ceiling: it allows for more ACKs and flow control than a link may send, which is up to 11%.
const BEYOND_MODEL: f64 = 1.12;
const CACHE_LINE_BYTES: f64 = 64.0;

/// The share of the narrowest link that is taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// The profile that the model used.
    pub profile: String,
    /// The share of completions that it took to be compressed, where the NIC can do that.
    pub compressed: Option<f64>,
    /// The size in bytes that `mpps` is for.
    pub size: Option<f64>,
    /// What the link can carry of such packets.
    pub mpps: Option<Rates>,
    /// By the model, of every NIC on the link.
    pub modelled: Option<Flow>,
    /// How many others those are.
    pub neighbours: usize,
    /// By the stack's bytes and transactions.
    pub measured: Option<Flow>,
    /// Whether that is only the least that it can be.
    pub is_lower_bound: bool,
    /// What the link can carry at other sizes.
    pub curve: Vec<(u32, Rates)>,
}

/// A NIC's traffic, and whether DPDK polls it.
pub(crate) type Sender<'a> = (&'a Traffic, bool);

/// One profile, or a NIC's two in proportion.
struct Mix {
    name: String,
    parts: Vec<(Profile, f64)>,
    compressed: Option<f64>,
}

impl Mix {
    fn only(name: &str) -> Result<Self, Problem> {
        Ok(Self { name: name.to_owned(), parts: vec![(Profile::load(name)?, 1.0)], compressed: None })
    }

    fn of(model: &Model, driver: Option<&Driver>, traffic: Option<&Traffic>, is_polled: bool) -> Result<Self, Problem> {
        let plain = driver.and_then(|driver| driver.profile.as_deref()).unwrap_or("kernel");
        let polling = driver.and_then(|driver| driver.polling_profile.as_deref()).unwrap_or("dpdk");
        let Some(compressed) = driver.and_then(|driver| driver.compressed_profile.as_deref()) else {
            return Self::only(if is_polled { polling } else { plain });
        };
        let blend = |share: f64| {
            let parts = vec![(Profile::load(plain)?, 1.0 - share), (Profile::load(compressed)?, share)];
            Ok(Self { name: (if share < 0.5 { plain } else { compressed }).to_owned(), parts, compressed: Some(share) })
        };
        let counted = blend(if is_polled && polling == compressed {
            1.0
        } else {
            traffic.and_then(|t| t.compressed).unwrap_or(0.0)
        })?;
        // The kernel does not count the completions of a DPDK application's queues, so the rate has to give them away.
        let is_impossible = traffic.is_some_and(|traffic| counted.load(model, traffic).to_host > BEYOND_MODEL);
        if is_impossible { blend(1.0) } else { Ok(counted) }
    }

    fn costs(&self, model: &Model, size: f64) -> [Flow; 2] {
        [0, 1].map(|way| self.parts.iter().map(|(profile, share)| model.costs(profile, size)[way] * *share).sum())
    }

    fn load(&self, model: &Model, traffic: &Traffic) -> Flow {
        let way = |way: usize, size: Option<f64>, pps| {
            size.map_or(Flow::default(), |size| self.costs(model, size)[way] * pps)
        };
        model.share(way(0, traffic.rx_size, traffic.rx_pps) + way(1, traffic.tx_size, traffic.tx_pps))
    }
}

impl Load {
    /// `profile` is the user's choice, and `driver` says which to take otherwise.
    pub(crate) fn of(
        model: &Model,
        (profile, driver): (Option<&str>, Option<&str>),
        (traffic, is_polled): (Option<&Traffic>, bool),
        neighbours: &[Sender<'_>],
        gaps: &mut Vec<Problem>,
    ) -> Result<Self, Problem> {
        let mix = |driver: Option<&str>, traffic, is_polled| match profile {
            Some(name) => Mix::only(name),
            None => Mix::of(model, driver.and_then(Driver::named).map(|(_, driver)| driver), traffic, is_polled),
        };
        let own = mix(
            traffic.map(|traffic| &*traffic.driver).filter(|name| *name != GENERIC).or(driver),
            traffic,
            is_polled,
        )?;
        let size = traffic.and_then(|t| if t.rx_pps >= t.tx_pps { t.rx_size } else { t.tx_size });
        let sizes = (60..128).step_by(4).chain((128..=1536).step_by(64).flat_map(|size| [size, size + 1]));
        let mut load = Self {
            profile: own.name.clone(),
            compressed: own.compressed,
            size,
            mpps: size.map(|size| model.mpps_at(own.costs(model, size))),
            neighbours: neighbours.iter().filter(|(traffic, _)| traffic.rx_pps + traffic.tx_pps > 0.0).count(),
            curve: sizes.map(|size| (size, model.mpps_at(own.costs(model, size.into())))).collect(),
            ..Self::default()
        };
        let Some(traffic) = traffic.filter(|traffic| traffic.rx_pps + traffic.tx_pps > 0.0) else { return Ok(load) };
        if own.compressed == Some(1.0) && traffic.compressed < Some(0.5) {
            let why = if is_polled { "DPDK does by default" } else { "this rate could not be reached otherwise" };
            let reason = format!("whether completions are compressed: the model takes it that all are, as {why}");
            gaps.push(Problem::new(reason).fix("if not, choose another --profile"));
        }
        let is_sized = |pps: f64, size: Option<f64>| size.is_some() || pps < 0.01 * (traffic.rx_pps + traffic.tx_pps);
        if !is_sized(traffic.rx_pps, traffic.rx_size) || !is_sized(traffic.tx_pps, traffic.tx_size) {
            gaps.push(Problem::new("the packets' size, so the model has no load").fix("include the byte counters"));
            return Ok(load);
        }
        let bare = Mix::only("raw")?.load(model, traffic).busier();
        if bare > BEYOND_MODEL {
            let reason =
                format!("the link's load: these packets alone would take {} of it, which cannot be", percent(bare));
            gaps.push(Problem::new(reason).fix("check --seconds, --gen and --lanes; the device's link may be nominal"));
            return Ok(load);
        }
        let others =
            neighbours.iter().map(|(t, is_polled)| Ok(mix(Some(&t.driver), Some(t), *is_polled)?.load(model, t)));
        load.modelled = Some(own.load(model, traffic) + others.sum::<Result<Flow, Problem>>()?);
        Ok(load)
    }

    /// Adds what the stack has counted.
    pub(crate) fn measure(&mut self, model: &Model, counter: &Counter, gaps: &mut Vec<Problem>) {
        let Some(written) = counter.bytes_written.filter(|_| counter.is_confirmed()) else { return };
        let bytes = [written, counter.bytes_read.unwrap_or(0.0)];
        // The stack counts a request for each cache line, which is one for each TLP only where a packet fits a line.
        let is_small = self.size.is_some_and(|size| size <= CACHE_LINE_BYTES);
        let counts = [counter.writes, counter.reads].map(|count| count.filter(|_| is_small));
        let share = model.share(model.on_the_wire(bytes, counts.map(|count| count.unwrap_or(0.0))));
        if share.busier() > BEYOND_MODEL {
            let reason =
                format!("the link's load by the stack: its counts add up to {} of the link", percent(share.busier()));
            gaps.push(Problem::new(reason).fix("other devices may share the stack's port"));
        } else {
            (self.measured, self.is_lower_bound) = (Some(share), counts[usize::from(bytes[1] > bytes[0])].is_none());
        }
    }

    /// The best figure for the busier direction.
    pub fn share(&self) -> Option<f64> {
        match (self.measured.map(Flow::busier), self.modelled.map(Flow::busier)) {
            (Some(least), Some(modelled)) if self.is_lower_bound => Some(least.max(modelled)),
            (measured, modelled) => measured.or(modelled),
        }
    }

    /// Whether that figure is the stack's.
    pub(crate) fn is_measured(&self) -> bool {
        self.measured.is_some() && self.measured.map(Flow::busier) == self.share()
    }
}
