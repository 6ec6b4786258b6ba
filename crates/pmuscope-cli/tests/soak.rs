//! Everything at once, in rounds: workers that come and go, switches, tracing, scrapes, and readers that are killed.
//! `cargo xtask soak` runs it for longer.

mod support;

use std::fs;
use std::process::Stdio;
use std::sync::RwLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use pmuscope::{Node, Probe, Session};
use pmuscope_lab::needs::{eventually, say};
use pmuscope_lab::workload::spin;
use support::*;

const PLANS: [&str; 4] = [
    "-e ticks --sample 1 --no-histogram --no-trace",
    "-e ticks,page-faults --sample 4 --histogram --trace node --trace-bufsz 64K",
    "-b inst-and-clock --budget 5 --trace-glob * --trace-mode discard",
    "-e ticks --sample 16 --no-histogram --trace-trigger 1ms --trace-mode overwrite",
];
/// In these, every plan has been through its blocks twice.
const WARM_UP: usize = 3 * PLANS.len();
const ROUNDS: usize = 3 * WARM_UP;

/// What the workers share. They count what they lap, and the test stops them between two bursts by taking the gate.
struct Work<'a> {
    session: &'a Session,
    nodes: [Node; 2],
    packets: AtomicU64,
    gate: RwLock<()>,
    has_ended: AtomicBool,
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

    /// The packets of each node by the exporter and by the session, and those that were lapped.
    fn totals(&self, exporter: &Exporter) -> [u64; 5] {
        let _shut = self.gate.write().unwrap();
        let (page, snapshot) = (exporter.scrape(), self.session.snapshot());
        let scraped =
            |node| series(&page, "node_packets_total", &[&format!("node=\"{node}\"")]).iter().sum::<f64>() as u64;
        let own = |node| snapshot.nodes().filter(|row| row.node() == node).map(|row| row.packets()).sum();
        [scraped("rx"), scraped("tx"), own("rx"), own("tx"), self.packets.load(Relaxed)]
    }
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

fn round(work: &Work<'_>, exporter: &Exporter, number: usize, traces: &str) {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let steer = |args: &str| drop(Outcome::of(&mut in_own_host(&Vec::from_iter(args.split(' ')))).success());
    let early = reader("record soak -I 1");
    match random.u8(..4) {
        0 => steer("stop soak"),
        1 => steer("reset soak"),
        _ => {}
    }
    let lapped = || (work.gate.write().unwrap(), work.packets.load(Relaxed)).1;
    let at_request = lapped();
    steer(&format!("start soak --trace-dir {traces} {}", PLANS[number % PLANS.len()]));
    let at_reply = lapped();
    let readers = [early, reader(&format!("trace record soak --trace-dir {traces}")), reader("show soak")];

    // The epoch began at some moment between the two.
    let before = work.totals(exporter);
    assert!(
        before[..4].iter().all(|total| (at_request..=at_reply).contains(&(before[4] - total))),
        "round {number}: {before:?}"
    );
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
    });
    let after = work.totals(exporter);
    let grown = [0, 1, 2, 3, 4].map(|at| after[at] - before[at]);
    assert_eq!(grown, [grown[4]; 5], "round {number}");
}

#[test]
fn nothing_grows_and_no_packet_is_lost() {
    isolated_in_host(|| {
        let seconds = std::env::var("PMUSCOPE_SOAK_SECONDS").map_or(0, |seconds| seconds.parse().unwrap());
        let traces = tempfile::tempdir().unwrap();
        let session = Session::open("--name soak".parse().unwrap()).unwrap();
        let nodes = ["rx", "tx"].map(|name| session.node(name).unwrap());
        let work = &Work { session: &session, nodes, packets: 0.into(), gate: ().into(), has_ended: false.into() };
        let exporter = Exporter::start(&mut in_own_host(&["export", "--listen", "127.0.0.1:0"]));
        let resident = || {
            let mut probe = work.session.probe("resident").unwrap();
            while !work.has_ended.load(Relaxed) {
                (1..=32).for_each(|packets| work.burst(&mut probe, packets));
                std::thread::sleep(Duration::from_micros(200));
            }
        };
        let (start, mut samples) = (Instant::now(), Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(resident);
            let rounds = scope.spawn(|| {
                eventually("the resident", || (work.packets.load(Relaxed) > 0).then_some(()));
                for number in (0..).take_while(|number| *number < ROUNDS || start.elapsed().as_secs() < seconds) {
                    let dir = |cycle: usize| traces.path().join(cycle.to_string());
                    let cycle = number / PLANS.len();
                    round(work, &exporter, number, dir(cycle).to_str().unwrap());
                    if number % PLANS.len() == 1 {
                        samples.push([footprint("self"), footprint(&exporter.process.pid())].concat());
                        cycle.checked_sub(1).into_iter().for_each(|last| fs::remove_dir_all(dir(last)).unwrap());
                    }
                }
            });
            let outcome = rounds.join();
            work.has_ended.store(true, Relaxed);
            outcome.unwrap();
        });

        // A connection or a thread may be on its way out, so each third is judged by its least.
        let least =
            |part: &[Vec<u64>]| Vec::from_iter((0..8).map(|at| part.iter().map(|sample| sample[at]).min().unwrap()));
        let third = samples.len() / 3;
        let (early, late) = (least(&samples[third..2 * third]), least(&samples[2 * third..]));
        let (rounds, packets) = (samples.len() * PLANS.len(), work.packets.load(Relaxed));
        say(&format!(
            "{rounds} rounds, {packets} packets. Descriptors, threads, mappings and KiB of the application and the exporter: {early:?}, then {late:?}"
        ));
        let allowance = [0, 0, 8, 1024].repeat(2);
        assert!((0..8).all(|at| late[at] <= early[at] + allowance[at]), "{samples:?}");
        session.close().unwrap();
        let report = in_own_host(&["trace", "report", traces.path().to_str().unwrap()]).output().unwrap();
        assert_mentions(String::from_utf8_lossy(&report.stdout), &["rx", "tx"]);
        assert_eq!(fs::read_dir(std::env::var_os("PMUSCOPE_DIR").unwrap()).unwrap().count(), 0);
    });
}
