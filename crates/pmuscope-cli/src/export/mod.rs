//! `pmuscope export`: one Prometheus endpoint for every application on the host. Each scrape reads the segments anew.

mod access;
mod application;
mod exporter;
mod loads;
mod log;
mod pages;
mod peer;
mod receive_path;
mod reply;
mod rows;
mod server;
mod sessions;
mod system;
mod text;

use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use pmuscope_events::{Host, Problem};
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::net::TcpListener;
use tokio::task::LocalSet;

use self::access::Policy;
use self::exporter::Exporter;
use self::log::Log;
use self::pages::Pages;
pub use self::peer::PeerSocket;
use self::system::System;
use crate::options::{BadUsage, EventsDirFlag, seconds};
use crate::xdp::XdpFlags;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to serve /metrics and /healthz. A client on another host is served everything, with no authentication.
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9773", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    policy: Policy,
    /// Hang up on a client that has taken nothing of a reply for this long.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    write_timeout: Duration,
    /// Give each thread series of its own, instead of their sum.
    #[arg(long)]
    per_thread: bool,
    /// Also count this bundle for the whole system, such as memory-bandwidth. Repeatable.
    #[arg(short, long, value_name = "NAME|FILE")]
    bundle: Vec<String>,
    #[command(flatten)]
    xdp: XdpFlags,
    #[command(flatten)]
    events_dir: EventsDirFlag,
}

pub(crate) fn run(host: Host, args: &Args) -> Result<()> {
    // The kernel spares a container's first process every signal that it has no handler for.
    if std::process::id() == 1 {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_shutdown(signal, 0, Arc::new(true.into()))?;
        }
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (host, mut systems) = (args.events_dir.apply(host)?, Vec::<System>::new());
    for bundle in &args.bundle {
        let system = System::start(&host, bundle)?;
        if systems.iter().any(|other| other.name == system.name) {
            return Err(BadUsage(Problem::new(format!("two of the bundles are named `{}`", system.name))).into());
        }
        systems.push(system);
    }
    let receive_path = args.xdp.start(&host)?;
    let listener = runtime.block_on(TcpListener::bind(args.listen));
    let listener = listener.with_context(|| format!("cannot listen on {}", args.listen))?;
    let _ = writeln!(io::stderr(), "serving http://{}/metrics", listener.local_addr()?);
    for system in &systems {
        system.warn_of_interrupts();
    }
    let exporter = Rc::new(Exporter {
        policy: args.policy.clone(),
        write_timeout: args.write_timeout,
        per_thread: args.per_thread,
        systems: systems.into(),
        loads: Default::default(),
        pages: Pages::default(),
        log: Log::new().into(),
        receive_path: receive_path.map(Into::into),
    });
    let tasks = LocalSet::new();
    tasks.spawn_local(Rc::clone(&exporter).read_samples());
    tasks.block_on(&runtime, server::accept(listener, exporter))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| error.to_string()).map(|mut found| found.next());
    let hint = "give one such as 127.0.0.1:9773, or 0.0.0.0:9773 for every interface";
    found.and_then(|found| found.ok_or_else(|| "it has no address".to_owned())).map_err(|why| format!("{why}; {hint}"))
}
