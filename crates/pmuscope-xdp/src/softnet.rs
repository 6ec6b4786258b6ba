//! The kernel's own counts of its receive path, which take in every network namespace, as the samples do.

use pmuscope_events::Host;

const HANDLED_COLUMN: usize = 0;
const STEERED_COLUMN: usize = 9;

/// Sums over all CPUs. They wrap, as each CPU's counts do.
#[derive(Clone, Copy, Default)]
pub struct Softnet {
    /// The packets that have entered the stack. One that passes a bridge, a bond or a VLAN enters it again there.
    pub handled: u32,
    /// How often RPS has woken another CPU.
    pub(crate) steered: u32,
}

impl Softnet {
    pub fn read(host: &Host) -> Self {
        let mut sum = Self::default();
        for line in host.file("proc/net/softnet_stat").unwrap_or_default().lines() {
            let column = |position| u32::from_str_radix(line.split(' ').nth(position)?, 16).ok();
            sum.handled = sum.handled.wrapping_add(column(HANDLED_COLUMN).unwrap_or(0));
            sum.steered = sum.steered.wrapping_add(column(STEERED_COLUMN).unwrap_or(0));
        }
        sum
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            handled: self.handled.wrapping_sub(earlier.handled),
            steered: self.steered.wrapping_sub(earlier.steered),
        }
    }
}
