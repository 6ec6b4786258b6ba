//! What pmuscope's reads and laps cost, beside its peers: in instructions in the lab, and in time on the host.

mod ambient;
mod capacity;
mod compile;
mod devices;
mod instructions;
#[cfg(feature = "peers")]
mod peers;
mod plugin;
mod profile;
mod scale;
mod scope_cost;
mod start_up;
mod time;
mod trace;

use anyhow::{Context, Result};

fn main() -> Result<()> {
    if std::env::args().nth(1).as_deref() == Some("ambient") {
        return if pmuscope_lab::needs::in_lab() { ambient::print_instructions() } else { ambient::print_times() };
    }
    if std::env::args().nth(1).as_deref() == Some("pool") {
        return ambient::print_user_time_of_pool(std::env::args().nth(2).as_deref() == Some("scopes"));
    }
    if pmuscope_lab::needs::in_lab() {
        return instructions::print();
    }
    if std::env::args().nth(1).as_deref() == Some("capacity") {
        return capacity::print(&pmuscope_lab::needs::stage().context("run `cargo xtask bench --only capacity`")?);
    }
    if let (Some("profile"), Some(large)) = (std::env::args().nth(1).as_deref(), std::env::args().nth(2)) {
        return profile::print(
            &pmuscope_lab::needs::stage().context("run `cargo xtask bench --only profile`")?,
            large.as_ref(),
        );
    }
    start_up::print()?;
    if let Some(stage) = pmuscope_lab::needs::stage() {
        plugin::print(&stage)?;
        devices::print(&stage)?;
        trace::print(&stage)?;
    }
    scale::print()?;
    time::print()?;
    ambient::print_times()
}
