//! A network interface's packets.

use pmuscope_events::Problem;
use pmuscope_nic::{Driver, NETDEV};
use pmuscope_snapshot::Value;

use crate::ethtool;

/// sysfs shows the network namespace that it was mounted in, and this shows the caller's.
const DEVICES: &str = "/proc/thread-self/net/dev";
const COLUMNS: [(&str, usize); 2] = [("rx_packets", 1), ("tx_packets", 9)];
const ETHTOOL: &str = "ethtool:";
/// Some drivers bring their counters up to date only this often.
const SLOWEST_UPDATE_SECONDS: f64 = 2.0;

/// The counters that add up to an interface's packets.
#[derive(Debug)]
pub struct Interface {
    pub(crate) name: String,
    pub counters: Vec<String>,
    /// Why the counters may miss some packets, if they may.
    pub doubt: Option<Problem>,
}

impl Interface {
    /// `counters` are names joined by `+`. Without them, it takes those that the driver's description has.
    pub fn open(name: &str, counters: Option<&str>) -> Result<Self, Problem> {
        let mut interface = Self { name: name.to_owned(), counters: vec![COLUMNS[0].0.to_owned()], doubt: None };
        interface.read()?;
        let driver = ethtool::driver(name).unwrap_or_default();
        match (counters, packets_of(&driver)) {
            (Some(counters), _) => interface.counters = counters.split('+').map(|c| c.trim().to_owned()).collect(),
            (None, Some(counters)) => interface.counters = counters,
            // Without a driver, as on the loopback, XDP runs after the packet has been counted.
            (None, None) if driver.is_empty() => {}
            (None, None) => {
                let problem = Problem::new(format!(
                    "{driver}'s rx_packets is not known to be up to date, or to include XDP's drops and redirects"
                ));
                interface.doubt =
                    Some(problem.fix(format!("check `ethtool -S {name}`, and choose with --packet-counter")));
            }
        }
        let named = |counter: &&String| interface.counters.iter().filter(|other| other == counter).count();
        if let Some(counter) = interface.counters.iter().find(|counter| named(counter) > 1) {
            return Err(Problem::new(format!("--packet-counter has `{counter}` twice")));
        }
        interface.read()?;
        Ok(interface)
    }

    pub fn read(&self) -> Result<Vec<u64>, Problem> {
        let cannot_read = |what: &str, error| Problem::new(format!("cannot read {what}: {error}"));
        let devices = std::fs::read(DEVICES).map_err(|error| cannot_read(DEVICES, error))?;
        let devices = String::from_utf8_lossy(&devices);
        let lines = || devices.lines().filter_map(|line| line.trim().split_once(':'));
        let (_, columns) = lines().find(|(name, _)| *name == self.name).ok_or_else(|| {
            let names: Vec<&str> = lines().map(|(name, _)| name).take(16).collect();
            Problem::new(format!("there is no interface named `{}` in this network namespace", self.name))
                .fix(format!("use one of {}; a port that DPDK has taken from the kernel has none", names.join(", ")))
        })?;
        let column =
            |(name, at): (&str, usize)| Some((name.to_owned(), columns.split_whitespace().nth(at)?.parse().ok()?));
        let mut values: Vec<(String, u64)> = COLUMNS.into_iter().filter_map(column).collect();
        if self.counters.iter().any(|counter| counter.starts_with(ETHTOOL)) {
            let statistics =
                ethtool::statistics(&self.name).map_err(|e| cannot_read(&format!("{}'s statistics", self.name), e))?;
            values.extend(statistics.into_iter().map(|(name, value)| (format!("{ETHTOOL}{name}"), value)));
        }
        let value = |counter: &String| {
            values.iter().find(|(name, _)| name == counter).map(|(_, value)| *value).ok_or_else(|| {
                Problem::new(format!("{} has no counter named `{counter}`", self.name))
                    .fix("give --packet-counter some of rx_packets, tx_packets and ethtool:NAME, joined by `+`")
                    .suggest(counter, values.iter().map(|(name, _)| name))
            })
        };
        self.counters.iter().map(value).collect()
    }

    /// The packets between two readings. They are an estimate if the driver is not known to count all of them at once.
    pub fn between(&self, earlier: &[u64], later: &[u64], seconds: f64) -> Value<u64> {
        let sum: Option<u64> = later.iter().zip(earlier).map(|(now, then)| now.checked_sub(*then)).sum();
        let Some(value) = sum else {
            let problem = Problem::new(format!("{}'s counters were reset meanwhile", self.name));
            return Value::Absent(problem.fix("measure again").into());
        };
        if self.doubt.is_none() {
            return Value::Exact(value);
        }
        Value::Estimated { value, coverage: seconds / (seconds + SLOWEST_UPDATE_SECONDS), time_coverage: None }
    }
}

/// The counters that add up to every packet that a driver has handled, as `--packet-counter` names them.
fn packets_of(driver: &str) -> Option<Vec<String>> {
    let mut counters = Vec::new();
    for term in Driver::named(driver)?.ethtool.handled.repeats().next()? {
        counters.push(match term.text.strip_prefix(NETDEV) {
            Some(column) => column.to_owned(),
            None => format!("{ETHTOOL}{}", term.text),
        });
    }
    Some(counters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_come_from_the_drivers_description() {
        for driver in ["ena", "i40e", "ice", "ixgbe", "veth", "virtio_net"] {
            assert_eq!(packets_of(driver).unwrap(), ["rx_packets"], "{driver}");
        }
        let mlx5 = packets_of("mlx5_core").unwrap();
        assert_eq!(mlx5[..3], ["ethtool:rx_packets", "ethtool:rx_xsk_packets", "ethtool:rx_xdp_drop"]);
        assert_eq!([packets_of("tg3"), packets_of("bridge")], [None, None]);
    }
}
