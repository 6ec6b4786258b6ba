//! Everything at once, in rounds: workers that come and go, switches, tracing, profiles, scrapes, readers that are
//! killed, and clients that stall. `cargo xtask soak` runs it for longer.

mod support;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Stdio;
use std::sync::RwLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use pmuscope::{Node, Probe, Session};
use pmuscope_lab::kernel::{enter_ipc_namespace, keep_no_large_blocks, mount_tmpfs};
use pmuscope_lab::needs::{eventually, perf_events, say};
use pmuscope_lab::telemetry::Client;
use pmuscope_lab::workload::spin;
use support::*;

const PLANS: [&str; 4] = [
    "-e ticks --sample 1 --no-histogram --no-trace",
    "-e ticks,page-faults --sample 4 --histogram --trace node --trace-bufsz 64K",
    "-b inst-and-clock --budget 5 --trace-glob * --trace-mode discard --trace-bufsz 2M",
    "-e ticks --sample 16 --no-histogram --trace-trigger 1ms --trace-mode overwrite --trace-bufsz 128K",
];
/// In these, every plan has been through its blocks twice.
const WARM_UP: usize = 3 * PLANS.len();
const ROUNDS: usize = 3 * WARM_UP;
/// This is twice the rings of the largest plan, below which the limit would be raised.
const TRACE_LIMIT_KIB: u64 = 2 * 4 * 2048;
/// How many clients of each kind are stalled at a time.
const STALLED: usize = 8;

/// How the profile of each round ends, if it has one. The length has no factor in common with that of `PLANS`.
const PROFILES: [Option<Ending>; 7] =
    [Some(Ending::Finished), None, Some(Ending::Killed), None, Some(Ending::Steered), None, None];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    /// The profile runs for its time, while workers come and go.
    Finished,
    Killed,
    /// The session is stopped, reset or started again under the profile.
    Steered,
}

/// A `pmuscope profile` that has begun to sample.
struct ProfileRun {
    command: Running,
    output: File,
    ending: Ending,
    /// Whether the segment lacked threads. The command may then find none to sample, and refuse.
    may_refuse: bool,
}

/// What the workers share. They count what they lap, and the test stops them between two bursts by taking the gate.
struct Work<'a> {
    session: &'a Session,
    nodes: [Node; 2],
    packets: AtomicU64,
    gate: RwLock<()>,
    has_ended: AtomicBool,
    /// How many profiles have had each ending, and the samples of those that were not killed.
    profiles: [AtomicU64; 3],
    samples: AtomicU64,
}

impl Work<'_> {
    fn burst(&self, probe: &mut Probe, packets: u32) {
        let _open = self.gate.read().unwrap();
        probe.begin();
        spin(2000);
        probe.lap(self.nodes[0], packets);
        drop(probe.scope(self.nodes[1], packets));
        self.packets.fetch_add(packets.into(), Relaxed);
    }

    fn totals(&self, exporter: &Exporter) -> Totals {
        let _shut = self.gate.write().unwrap();
        let (page, snapshot) = (exporter.scrape(), self.session.snapshot());
        let scraped =
            |node| series(&page, "node_packets_total", &[&format!("node=\"{node}\"")]).iter().sum::<f64>() as u64;
        let own = |node| snapshot.nodes().filter(|row| row.node() == node).map(|row| row.packets()).sum();
        let own = [own("rx"), own("tx")];
        let is_whole = series(&page, "app_missing_threads", &[]).iter().sum::<f64>() == 0.0;
        let scraped = [scraped("rx"), scraped("tx")];
        assert!(if is_whole { scraped == own } else { scraped <= own }, "{scraped:?} of {own:?}");
        Totals { own, lapped: self.packets.load(Relaxed), is_whole }
    }
}

/// The packets at one moment. The exporter has them all too, or else says that it lacks threads.
#[derive(Debug)]
struct Totals {
    /// Each node's, by the session.
    own: [u64; 2],
    lapped: u64,
    /// Whether the exporter saw every thread.
    is_whole: bool,
}

impl ProfileRun {
    /// Starts a profile of the resident.
    fn start(work: &Work<'_>, exporter: &Exporter, ending: Ending) -> Self {
        let output = tempfile::tempfile().unwrap();
        let seconds = if ending == Ending::Finished { "0.05" } else { "600" };
        // Naming the functions of libc or of the kernel would take the command longer than the rest of the round.
        let mut command = in_own_host(&["profile", "soak", "--node", "rx", "-e", "cpu-clock:u", "-F", "999", "--json"]);
        command.args(["--seconds", seconds]);
        command.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
        // `--node` takes only a node that has been called.
        let lapped = work.packets.load(Relaxed);
        eventually("a burst", || (work.packets.load(Relaxed) > lapped + 64).then_some(()));
        let may_refuse = !work.totals(exporter).is_whole;
        let mut command = Running(command.spawn().unwrap());
        eventually("the profile to start", || {
            (command.0.try_wait().unwrap().is_some() || profiled_workers() > 0).then_some(())
        });
        Self { command, output, ending, may_refuse }
    }

    /// Kills the command or waits for it. Either way, the application then lets go of all that it was given.
    fn end(mut self, work: &Work<'_>) {
        if self.ending == Ending::Killed {
            self.command.0.kill().unwrap();
        }
        let status = eventually("the profile to end", || self.command.0.try_wait().unwrap());
        eventually("the rings to be unmapped", || (profiled_workers() == 0).then_some(()));
        let printed = self.printed();
        if self.may_refuse && printed.starts_with("error: ") {
            return;
        }
        assert_eq!(status.code(), if self.ending == Ending::Killed { None } else { Some(0) }, "{printed}");
        if status.success() {
            assert_eq!(printed.contains("the profile has only"), self.ending == Ending::Steered, "{printed}");
            let snapshot: serde_json::Value = serde_json::from_str(&printed).unwrap();
            work.samples.fetch_add(snapshot["profiling"]["samples"].as_u64().unwrap(), Relaxed);
        }
        work.profiles[self.ending as usize].fetch_add(1, Relaxed);
    }

    fn printed(&mut self) -> String {
        self.output.rewind().and_then(|()| io::read_to_string(&self.output)).unwrap()
    }
}

/// Each worker that is being profiled has a mapping for its claims.
fn profiled_workers() -> usize {
    fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:pmuscope-claims").count()
}

/// A client of the exporter and one of the session, which have asked for more than their sockets hold and read nothing.
fn stalled_clients(exporter: &Exporter, session: &Session) -> (TcpStream, Client) {
    let mut scraper = TcpStream::connect(&exporter.address).unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size(&scraper, 4096).unwrap();
    scraper.write_all(&b"GET /metrics HTTP/1.1\r\n\r\n".repeat(100)).unwrap();
    let client = Client::of(&session.snapshot().to_json());
    for _ in 0..200 {
        client.try_send(b"/pmu/stats");
    }
    (scraper, client)
}

/// How many files there are below a directory, and their KiB.
fn disk_usage(dir: &Path) -> [u64; 2] {
    let traces = fs::read_dir(dir).unwrap().flatten();
    let files = traces.flat_map(|trace| fs::read_dir(trace.path()).into_iter().flatten().flatten());
    let lengths = Vec::from_iter(files.filter_map(|file| Some(file.metadata().ok()?.len())));
    [lengths.len() as u64, lengths.iter().sum::<u64>() / 1024]
}

/// A process's descriptors, its threads, its mappings, and its resident KiB.
fn footprint(pid: &str) -> [u64; 4] {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = |name| {
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().count() as u64;
    [fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64, field("Threads:"), maps, field("VmRSS:")]
}

fn reader(args: &str) -> Running {
    Running(in_own_host(&Vec::from_iter(args.split(' '))).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

/// Returns whether the exporter saw every thread at the end.
fn round(work: &Work<'_>, exporter: &Exporter, number: usize, traces: &str, ending: Option<Ending>) -> bool {
    let recorded = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(number as u64);
    let steer = |args: &str| drop(Outcome::of(&mut in_own_host(&Vec::from_iter(args.split(' ')))).success());
    let early = reader("record soak -I 1");
    let steered =
        if ending == Some(Ending::Steered) { Some(ProfileRun::start(work, exporter, Ending::Steered)) } else { None };
    match random.u8(..4) {
        0 => steer("stop soak"),
        1 => steer("reset soak"),
        _ => {}
    }
    let lapped = || (work.gate.write().unwrap(), work.packets.load(Relaxed)).1;
    let at_request = lapped();
    let start =
        format!("start soak --trace-dir {traces} --trace-limit {TRACE_LIMIT_KIB}K {}", PLANS[number % PLANS.len()]);
    steer(&start);
    if let Some(profile) = steered {
        profile.end(work);
    }
    let at_reply = lapped();
    let readers =
        [early, reader(&format!("trace record soak --trace-dir {}", recorded.path().display())), reader("show soak")];

    // The epoch began at some moment between the two.
    let before = work.totals(exporter);
    assert!(
        before.own.iter().all(|total| (at_request..=at_reply).contains(&(before.lapped - total))),
        "round {number}: {before:?}"
    );
    let profile = match ending {
        Some(ending @ (Ending::Finished | Ending::Killed)) => Some(ProfileRun::start(work, exporter, ending)),
        _ => None,
    };
    std::thread::scope(|scope| {
        for visitor in 0..3 {
            let (bursts, packets) = (random.u32(1..2000), random.u32(1..=256));
            scope.spawn(move || {
                let mut probe = work.session.probe(&format!("visitor-{visitor}")).unwrap();
                (0..bursts).for_each(|_| work.burst(&mut probe, packets));
            });
        }
        for mut reader in readers {
            assert_mentions(exporter.scrape(), &["pmuscope_app_up"]);
            std::thread::sleep(Duration::from_millis(random.u64(..20)));
            // `trace record` refuses an application that does not trace.
            assert!(reader.0.try_wait().unwrap().is_none_or(|status| matches!(status.code(), Some(0 | 1))));
            drop(reader);
        }
        if let Some(profile) = profile {
            profile.end(work);
        }
    });
    let after = work.totals(exporter);
    assert_eq!(after.own, before.own.map(|total| total + after.lapped - before.lapped), "round {number}");
    if random.bool() {
        // It fails in a plan that does not trace.
        let _ = work.session.trace_save();
    }
    after.is_whole
}

/// Returns in how many rounds the exporter lacked threads.
fn soak() -> usize {
    let seconds = std::env::var("PMUSCOPE_SOAK_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
    // A free block that the allocator happened to keep would pass for a leak.
    keep_no_large_blocks();
    let traces = tempfile::tempdir().unwrap();
    let session = Session::open("--name soak".parse().unwrap()).unwrap();
    let nodes = ["rx", "tx"].map(|name| session.node(name).unwrap());
    let (packets, gate, has_ended, profiles, samples) = Default::default();
    let work = &Work { session: &session, nodes, packets, gate, has_ended, profiles, samples };
    let may_profile = perf_events();
    let exporter = Exporter::start(&mut in_own_host(&["export", "--listen", "127.0.0.1:0", "--write-timeout", "3600"]));
    let resident = || {
        let mut probe = work.session.probe("resident").unwrap();
        while !work.has_ended.load(Relaxed) {
            (1..=32).for_each(|packets| work.burst(&mut probe, packets));
            std::thread::sleep(Duration::from_micros(200));
        }
    };
    let (start, mut samples, mut incomplete, mut most_on_disk) = (Instant::now(), Vec::new(), 0, [0; 2]);
    std::thread::scope(|scope| {
        scope.spawn(resident);
        let rounds = scope.spawn(|| {
            eventually("the resident", || (work.packets.load(Relaxed) > 0).then_some(()));
            let mut stalled = VecDeque::new();
            for number in (0..).take_while(|number| *number < ROUNDS || start.elapsed().as_secs() < seconds) {
                stalled.truncate(STALLED - 1);
                stalled.push_front(stalled_clients(&exporter, &session));
                let ending = if may_profile { PROFILES[number % PROFILES.len()] } else { None };
                incomplete += usize::from(!round(work, &exporter, number, traces.path().to_str().unwrap(), ending));
                // No trigger saves in this plan, so the files stand still.
                if number % PLANS.len() == 1 {
                    let notes = session.snapshot().notes().count() as u64;
                    samples.push([&footprint("self")[..], &footprint(&exporter.process.pid()), &[notes]].concat());
                    let on_disk = disk_usage(traces.path());
                    most_on_disk = [0, 1].map(|at| most_on_disk[at].max(on_disk[at]));
                }
            }
        });
        let outcome = rounds.join();
        work.has_ended.store(true, Relaxed);
        outcome.unwrap();
    });

    // A connection or a thread may be on its way out, so each third is judged by its least.
    let least =
        |part: &[Vec<u64>]| Vec::from_iter((0..9).map(|at| part.iter().map(|sample| sample[at]).min().unwrap()));
    let third = samples.len() / 3;
    let (early, late) = (least(&samples[third..2 * third]), least(&samples[2 * third..]));
    let (rounds, packets) = (samples.len() * PLANS.len(), work.packets.load(Relaxed));
    say(&format!(
        "{rounds} rounds, {incomplete} with missing threads, {packets} packets. Descriptors, threads, mappings and KiB of \
         the application and the exporter, and notes: {early:?}, then {late:?}. Trace files and KiB: at most {most_on_disk:?}"
    ));
    let (profiles, sampled) = (work.profiles.each_ref().map(|count| count.load(Relaxed)), work.samples.load(Relaxed));
    say(&format!("Profiles that finished, were killed and were steered: {profiles:?}, with {sampled} samples"));
    assert!(!may_profile || (profiles.iter().all(|count| *count > 0) && sampled > 0));
    // Each of the four threads has a trace file open, or not yet. The note on dropped trace files may come late.
    let allowance = [4, 0, 8, 1024, 0, 0, 8, 1024, 1];
    assert!((0..9).all(|at| late[at] <= early[at] + allowance[at]), "{samples:?}");
    assert!(most_on_disk[0] <= 1000 && most_on_disk[1] <= TRACE_LIMIT_KIB);
    session.close().unwrap();
    let report = in_own_host(&["trace", "report", traces.path().to_str().unwrap()]).output().unwrap();
    assert_mentions(String::from_utf8_lossy(&report.stdout), &["rx", "tx"]);
    assert_eq!(fs::read_dir(std::env::var_os("PMUSCOPE_DIR").unwrap()).unwrap().count(), 0);
    incomplete
}

#[test]
fn nothing_grows_and_no_packet_is_lost() {
    isolated_in_host(|| {
        // Without root, the directory is an ordinary one.
        mount_tmpfs(&std::env::var("PMUSCOPE_DIR").unwrap(), "size=64k");
        assert_eq!(soak(), 0);
    });
}

#[test]
fn in_a_container_with_little_shared_memory_every_packet_is_counted_or_declared_missing() {
    isolated_in_host(|| {
        if enter_ipc_namespace() && mount_tmpfs(&std::env::var("PMUSCOPE_DIR").unwrap(), "size=8m") {
            assert!(soak() > 0);
        }
    });
}
