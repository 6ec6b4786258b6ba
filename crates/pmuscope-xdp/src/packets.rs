//! An interface's packets, from one reading to the next.

use pmuscope_events::Problem;
use pmuscope_snapshot::Value;
use pmuscope_stat::Interface;

pub(crate) struct PacketCounter {
    pub(crate) interface: Interface,
    /// The last reading, unless the interface had gone by then.
    last: Option<Vec<u64>>,
}

impl PacketCounter {
    /// `counters` are as `--packet-counter` takes them.
    pub(crate) fn open(name: &str, counters: Option<&str>) -> Result<Self, Problem> {
        let interface = Interface::open(name, counters)?;
        Ok(Self { last: Some(interface.read()?), interface })
    }

    pub(crate) fn is_gone(&self) -> bool {
        self.last.is_none()
    }

    /// The packets since the last call, which was so many seconds ago. An interface has none while it is gone, and one that
    /// is made anew counts from 0.
    pub(crate) fn take(&mut self, seconds: f64) -> Value<u64> {
        let now = self.interface.read();
        let packets = match (&self.last, &now) {
            (Some(then), Ok(now)) => self.interface.between(then, now, seconds),
            (None, Ok(now)) => self.interface.between(&vec![0; now.len()], now, seconds),
            (_, Err(_)) => Value::Exact(0),
        };
        self.last = now.ok();
        packets
    }
}
