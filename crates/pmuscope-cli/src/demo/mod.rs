//! `pmuscope demo`: a small router, instrumented with the library's public API and nothing else.
//!
//! This file is the example. `pipeline` holds the stages, which know nothing of pmuscope.

mod capture;
mod link_layer;
mod pipeline;
mod routes;
mod traffic;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{RwLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pmuscope::Session;
use pmuscope_events::{cpus_in, read_trimmed};

pub use self::capture::load_capture;
use self::pipeline::Pipeline;
use self::routes::Routes;
use self::traffic::Replay;
use crate::affinity;
use crate::interrupt;
use crate::options::{SessionFlags, seconds};
use crate::print::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How long to run [default: 1, or no limit with --packets].
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Stop each worker once it has received this many packets.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    packets: Option<u64>,
    /// How many worker threads to run.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=512))]
    workers: u16,
    /// Replay the packets of a pcap or pcapng file, instead of generated ones.
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Plant a regression, to try `diff` on: parse this share of the bursts twice.
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    slow_parse: u8,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    session: SessionFlags,
}

/// Runs one worker's loop, and returns how many packets it received and how many it forwarded.
fn work(
    session: &Session,
    name: &str,
    mut source: Replay<'_>,
    mut pipeline: Pipeline<'_>,
    ready: impl FnOnce(),
    stop: &AtomicBool,
) -> Result<(u64, u64), pmuscope::Error> {
    let (rx, parse, checksum) = (session.node("rx")?, session.node("parse")?, session.node("checksum")?);
    let (route, flow, rewrite) = (session.node("route")?, session.node("flow")?, session.node("rewrite")?);
    let mark = session.mark("burst")?;
    let mut probe = session.probe(name)?;
    ready();

    let (mut bursts, mut received, mut forwarded) = (0, 0, 0);
    loop {
        probe.begin();
        let packets = pipeline.receive(&mut source);
        if packets == 0 {
            probe.idle(rx);
        } else {
            probe.lap(rx, packets);
            // Each stage returns how many packets it was given, and may drop some of them.
            probe.lap(parse, pipeline.parse());
            probe.lap(checksum, pipeline.checksum());
            probe.lap(route, pipeline.route());
            probe.lap(flow, pipeline.flow());
            let sent = pipeline.rewrite();
            probe.lap(rewrite, sent);
            // Each of these calls costs a branch, unless --trace has turned it on.
            probe.mark(mark, bursts);
            let mut counter = 0;
            while probe.trace_read(counter) {
                counter += 1;
            }
            bursts += 1;
            (received, forwarded) = (received + u64::from(packets), forwarded + u64::from(sent));
        }
        if source.is_done() || stop.load(Relaxed) {
            return Ok((received, forwarded));
        }
    }
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let options = args.session.to_options("demo")?;
    let frames = args.pcap.as_deref().map_or_else(|| Ok(traffic::generate()), load_capture)?;
    let routes = Routes::generate();
    // Ctrl-C ends the run early, with its table.
    let stop = interrupt::flag()?;
    let session = Session::open(options)?;

    let gate = RwLock::new(());
    let totals = thread::scope(|scope| -> Result<Vec<(u64, u64)>> {
        // The workers wait at the gate until all have their probes, so that they run over the same time.
        let shut = gate.write();
        // Nothing is sent: each channel closes when the last worker lets go of it.
        let ((starting, all_started), (running, all_done)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
        let spawn = |worker: u16| {
            let (session, frames, routes, stop, gate) = (&session, &frames, &routes, &stop, &gate);
            let (name, starting, running) = (format!("worker-{worker}"), starting.clone(), running.clone());
            thread::Builder::new().name(name.clone()).spawn_scoped(scope, move || {
                let _running = running;
                let ready = || {
                    drop(starting);
                    drop(gate.read());
                };
                pin(worker.into());
                let pipeline = Pipeline::new(routes, args.slow_parse);
                work(session, &name, Replay::new(frames, args.packets), pipeline, ready, stop)
            })
        };
        let workers: io::Result<Vec<_>> = (0..args.workers).map(spawn).collect();
        drop((starting, running));
        let _ = all_started.recv();
        drop(shut);
        if workers.is_ok() {
            let no_limit = if args.packets.is_some() { Duration::MAX } else { Duration::from_secs(1) };
            let _ = all_done.recv_timeout(args.seconds.unwrap_or(no_limit));
        }
        stop.store(true, Relaxed);
        let join = |worker: thread::ScopedJoinHandle<'_, _>| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        Ok(workers?.into_iter().map(join).collect::<Result<_, _>>()?)
    })?;

    // Closing would save the trace too. Saving it here tells us where it is.
    if let Ok(dir) = session.trace_save() {
        writeln!(io::stderr(), "the trace is in {}", print::shown(&dir))?;
    }
    // The table is printed even if --output cannot be written.
    let closed = session.close();
    if args.format.is_table() {
        let (received, forwarded) = totals.iter().fold((0, 0), |sum, worker| (sum.0 + worker.0, sum.1 + worker.1));
        writeln!(io::stdout(), "forwarded {forwarded} of {received} packets\n")?;
    }
    args.format.print(&pmuscope_snapshot::Snapshot::from_json(&session.snapshot().to_json())?)?;
    Ok(closed.map(drop)?)
}

/// The CPUs for the workers, from the last one down. A hybrid Intel's last ones are its small cores, so those come after the others.
fn cpus_for_workers() -> Vec<usize> {
    let small = read_trimmed("/sys/bus/event_source/devices/cpu_atom/cpus".as_ref()).unwrap_or_default();
    let (mut cpus, small) = (affinity::usable_cpus().to_vec(), cpus_in(&small));
    cpus.sort_by_key(|cpu| (small.contains(cpu), std::cmp::Reverse(*cpu)));
    cpus
}

/// If pinning fails the worker floats, which pmuscope allows too.
fn pin(worker: usize) {
    if let Some(cpu) = cpus_for_workers().into_iter().cycle().nth(worker) {
        pmuscope_counter::set_affinity(None, [cpu]);
    }
}
