//! Watching a worker takes nothing from its CPU. It is alone in its file, so that no other test runs beside it.

mod support;

use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;

use pmuscope::Session;
use pmuscope_lab::kernel::{Interruptions, allowed_cpus, pin, tid};
use pmuscope_lab::oracle::Oracle;
use pmuscope_lab::require;
use pmuscope_lab::telemetry::Client;
use support::*;

const ROUNDS: usize = 100;
const READS_PER_ROUND: usize = 100;

/// What a round of reads adds to the worker's interrupts and to its switches, beyond an idle spell of the same length.
///
/// The rest of the machine comes in bursts, so this is the median of the rounds.
fn added(worker: i32, cpu: usize, mut read: impl FnMut()) -> [i64; 2] {
    let (mut reading, mut idle) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let start = std::time::Instant::now();
        reading.push(Interruptions::during(worker, cpu, || (0..READS_PER_ROUND).for_each(|_| read())));
        if round % 10 == 0 {
            let length = start.elapsed();
            idle.push(Interruptions::during(worker, cpu, || std::thread::sleep(length)));
        }
    }
    let median = |rounds: &[Interruptions], count: fn(&Interruptions) -> u64| {
        let mut counts: Vec<u64> = rounds.iter().map(count).collect();
        *counts.select_nth_unstable(rounds.len() / 2).1 as i64
    };
    let counts: [fn(&Interruptions) -> u64; 2] = [|round| round.interrupts, |round| round.switches];
    counts.map(|count| median(&reading, count) - median(&idle, count))
}

#[test]
fn ten_thousand_reads_of_a_thousand_rows_by_each_route_interrupt_nobody() {
    require!(two_cpus, perf_events);
    isolated_in_host(|| {
        static STOP: AtomicBool = AtomicBool::new(false);
        let (cpus, (ready, is_ready)) = (allowed_cpus(), mpsc::channel());
        let (cpu, session) = (cpus[1], Session::open("--name fwd".parse().unwrap()).unwrap());
        let session = &*Box::leak(Box::new(session));
        pin(cpus[0]);
        let worker = std::thread::spawn(move || {
            pin(cpu);
            let nodes: Vec<_> = (0..1000).map(|n| session.node(&format!("node-{n}")).unwrap()).collect();
            let (mut probe, mut ready) = (session.probe("w").unwrap(), Some(ready));
            while !STOP.load(Relaxed) {
                probe.begin();
                nodes.iter().for_each(|node| probe.lap(*node, 32));
                ready.take().into_iter().for_each(|ready| ready.send((tid(), Oracle::page_faults().unwrap())).unwrap());
            }
        });
        let (tid, mut its_event) = is_ready.recv().unwrap();
        let (client, exporter) = (
            Client::of(&session.snapshot().to_json()),
            Exporter::start(&mut in_own_host(&["export", "--listen", "127.0.0.1:0"])),
        );
        assert!(client.list("/pmu/stats", "rows").0.len() >= 1000);
        assert!(series(&exporter.scrape(), "node_packets_total", &[]).len() >= 1000);

        // The clients share the worker's process, so they must not free memory either.
        let (mut buffer, mut next) = ([0; 16_384], String::new());
        let telemetry = added(tid, cpu, || {
            for command in ["/pmu/stats,", "/pmu/threads,", "/pmu/info,"]
                .into_iter()
                .take(if next.is_empty() { 3 } else { 1 })
                .rev()
            {
                assert!(client.try_send(format!("{command}{next}").as_bytes()));
                let reply = str::from_utf8(client.receive_into(&mut buffer)).unwrap();
                assert!(!reply.contains("\"error\""));
                next = reply.rsplit_once("\"next\":").map_or("", |(_, next)| next.trim_end_matches('}')).to_owned();
            }
        });
        let export = added(tid, cpu, || {
            let mut stream = std::net::TcpStream::connect(&exporter.address).unwrap();
            std::io::Write::write_all(&mut stream, b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
            assert!(std::io::copy(&mut stream, &mut std::io::sink()).unwrap() > 100_000);
        });
        // From a shell: starting a process from this one would unmap a stack.
        let script = format!(
            "while read -r _; do '{}' show fwd >/dev/null && echo || exit; done",
            env!("CARGO_BIN_EXE_pmuscope")
        );
        let shell =
            std::process::Command::new("sh").args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut shell = Running(shell.unwrap());
        let show = added(tid, cpu, || {
            std::io::Write::write_all(shell.0.stdin.as_mut().unwrap(), b"\n").unwrap();
            std::io::Read::read_exact(shell.0.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        });
        let by_syscall = added(tid, cpu, || _ = its_event.read());
        STOP.store(true, Relaxed);
        worker.join().unwrap();

        // That is how perf reads, and it shows that an interrupt would be seen here.
        assert!(by_syscall[0] >= READS_PER_ROUND as i64 / 2, "{by_syscall:?}");
        let added = [telemetry, export, show];
        eprintln!("added per {READS_PER_ROUND} reads by telemetry, export and show: {added:?}");
        assert!(added.as_flattened().iter().all(|added| *added <= 2), "{added:?}");
    });
}
