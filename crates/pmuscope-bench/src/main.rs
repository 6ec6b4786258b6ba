//! What pmuscope's reads and laps cost, beside its peers: in instructions in the lab, and in time on the host.

mod instructions;
mod scale;
mod time;

use anyhow::Result;

fn main() -> Result<()> {
    if pmuscope_lab::needs::in_lab() { instructions::print() } else { scale::print().and_then(|()| time::print()) }
}
