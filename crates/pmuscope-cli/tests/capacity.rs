//! A live loop's capacity and load, in the commands that follow it. In the lab an instruction takes a nanosecond.

mod support;

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use pmuscope::{Node, Probe, Session};
use pmuscope_lab::kernel::{allowed_cpus, cpu_nanoseconds, pin, usage};
use pmuscope_lab::require;
use pmuscope_lab::workload::spin;
use serde_json::Value;
use support::*;

struct Loop {
    session: Session,
    probe: Probe,
    nodes: [Node; 3],
    /// Half of the instructions for each packet.
    rounds: u64,
}

impl Loop {
    fn new(rounds: u64) -> Self {
        let session = Session::open("--name fwd".parse().unwrap()).unwrap();
        let nodes = ["rx", "work", "tx"].map(|name| session.node(name).unwrap());
        Self { probe: session.probe("w").unwrap(), session, nodes, rounds }
    }

    fn burst(&mut self, take: impl FnOnce() -> u32) {
        let [rx, work, tx] = self.nodes;
        self.probe.begin();
        let packets @ 1.. = take() else { return self.probe.idle(rx) };
        self.probe.lap(rx, packets);
        spin(self.rounds * u64::from(packets));
        self.probe.lap(work, packets);
        spin(500);
        self.probe.lap(tx, packets);
    }

    /// Takes bursts of one size for at least so long.
    fn bursts_of(&mut self, packets: u32, seconds: f64) {
        let start = Instant::now();
        while start.elapsed().as_secs_f64() < seconds {
            (0..1000).for_each(|_| self.burst(|| packets));
        }
    }

    /// Takes packets that arrive by the clock, and are held up for 50 µs in each millisecond. It returns their rate.
    fn paced(&mut self, rate: f64, length: Duration) -> f64 {
        let (start, mut taken) = (Instant::now(), 0);
        while start.elapsed() < length {
            self.burst(|| {
                let now = start.elapsed().as_nanos() as u64;
                let due = (now - now % 1_000_000 + (now % 1_000_000).min(950_000)) as f64 * rate / 1e9;
                let packets = (due as u64 - taken).min(32);
                taken += packets;
                packets as u32
            });
        }
        taken as f64 / start.elapsed().as_secs_f64()
    }
}

/// Runs a test in a host of its own, while no other runs. A loop that is kept off its CPU is judged in another way.
fn in_turn(body: impl FnOnce()) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    isolated_in_host(body);
}

fn thread(snapshot: &Value) -> &Value {
    snapshot["rows"].as_array().unwrap().iter().find(|row| row["level"] == "thread").unwrap()
}

#[test]
fn a_recording_its_report_and_the_capacity_command_follow_the_traffic() {
    in_turn(|| {
        let (mut looping, dir) = (Loop::new(50), tempfile::tempdir().unwrap());
        let recording = dir.path().join("run.jsonl").display().to_string();
        looping.bursts_of(32, 0.05);
        let commands = [
            &["record", "fwd", "-I", "100", "--seconds", "0.3", "-o", &recording][..],
            &["capacity", "fwd", "--seconds", "0.1", "--json"],
        ];
        let mut printed = Vec::new();
        for command in commands {
            let mut child = in_own_host(command).stdout(Stdio::piped()).spawn().unwrap();
            while child.try_wait().unwrap().is_none() {
                looping.bursts_of(4, 0.01);
            }
            printed = child.wait_with_output().unwrap().stdout;
        }
        let lines = std::fs::read_to_string(&recording).unwrap();
        let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let sizes = Vec::from_iter(lines.map(|line| thread(&line)["capacity"]["burst"].as_u64()));
        assert_eq!(sizes[..2], [Some(32), Some(4)]);
        let watched: Value = serde_json::from_slice(&printed).unwrap();
        assert!(thread(&watched)["capacity"]["burst"] == 4 && watched["capacity"]["thread"] == "w", "{watched}");
        let page = Outcome::of(&mut in_own_host(&["report", &recording, "-o", "-"])).success();
        assert_mentions(page, &["load over time (%) by seconds", "<title>w</title>"]);

        let idle = Outcome::of(&mut in_own_host(&["capacity", "fwd", "--seconds", "0.01"])).success();
        assert_mentions(idle, &["bursts of 32", "these figures are of the whole epoch"]);
    });
}

#[test]
fn the_exporters_load_is_that_since_an_earlier_scrape() {
    in_turn(|| {
        let mut looping = Loop::new(50);
        let exporters = [&[][..], &["--per-thread"]]
            .map(|flag| Exporter::start(&mut in_own_host(&[&["export", "--listen", "127.0.0.1:0"], flag].concat())));
        // Each scrape must be half a second from the last to start a new stretch.
        for (packets, series_count) in [(32, 1), (0, 0), (4, 1)] {
            looping.bursts_of(packets, 0.01);
            std::thread::sleep(Duration::from_millis(500));
            for page in exporters.each_ref().map(Exporter::scrape) {
                for name in ["thread_load", "thread_capacity_packets_per_second"] {
                    assert_eq!(series(&page, name, &[]).len(), series_count, "{page}");
                }
            }
        }
    });
}

/// Runs `body` while two other threads spin on the caller's CPU.
fn beside_two_rivals<T>(body: impl FnOnce() -> T) -> T {
    pin(allowed_cpus()[0]);
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    spin(1000);
                }
            });
        }
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        is_done.store(true, Ordering::Relaxed);
        result.unwrap()
    })
}

#[test]
fn the_exporter_gives_the_share_that_other_tasks_leave_of_a_cpu() {
    pmuscope_lab::require!(perf_events);
    in_turn(|| {
        let exporter = Exporter::start(&mut in_own_host(&["export", "--listen", "127.0.0.1:0"]));
        let mut looping = Loop::new(50);
        let by_kernel = beside_two_rivals(|| {
            let (start, cpu_before, switches_before) = (Instant::now(), cpu_nanoseconds(), usage().switches);
            while usage().switches < switches_before + 50 {
                looping.bursts_of(32, 0.001);
            }
            (cpu_nanoseconds() - cpu_before) / start.elapsed().as_nanos() as f64
        });
        let page = exporter.scrape();
        let [share] = series(&page, "thread_cpu_share", &[])[..] else { panic!("{page}") };
        assert!((share - by_kernel).abs() < 0.15, "{share} is not {by_kernel}");
    });
}

#[test]
fn diff_tells_a_dearer_build_from_another_load() {
    require!(lab);
    in_turn(|| {
        let dir = tempfile::tempdir().unwrap();
        let run = |name: &str, rounds: u64, load: f64| {
            let most = Loop::new(rounds).paced(1e10, Duration::from_millis(20));
            let (mut looping, path) = (Loop::new(rounds), dir.path().join(name).display().to_string());
            looping.paced(load * most, Duration::from_millis(60));
            let snapshot = looping.session.snapshot().to_json();
            let found = thread(&serde_json::from_str(&snapshot).unwrap())["capacity"]["packets_per_second"].as_f64();
            assert!((0.9..1.05).contains(&(found.unwrap() / most)), "{found:?} is not {most}");
            std::fs::write(&path, snapshot).unwrap();
            path
        };
        let (light, base, dearer) = (run("light", 100, 0.3), run("base", 100, 0.6), run("dearer", 130, 0.9));
        for (other, verdict) in [(light, "unchanged"), (dearer, "slower")] {
            let diff = Outcome::of(&mut in_own_host(&["diff", &base, &other, "--json"])).success();
            let diff: Value = serde_json::from_str(&diff).unwrap();
            assert_eq!(diff["verdict"], verdict, "{diff}");
            assert_mentions(&diff["notes"], &["the load differed"]);
        }
    });
}
