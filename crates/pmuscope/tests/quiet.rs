//! A worker makes no system call, allocation or page fault on our account.

mod support;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use pmuscope::Counters;
use pmuscope_lab::guard::{self, CountingAllocator, Disturbances, disturbances};
use pmuscope_lab::needs::{eventually, has_pmu, isolated};
use pmuscope_lab::require;
use pmuscope_lab::workload::{FreshPages, keep};
use support::*;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// Runs `bursts` bursts of four laps through every node that a session can have, all added after the probe.
fn laps(options: &str, bursts: usize, prepare: fn()) -> Disturbances {
    let session = &*Box::leak(Box::new(open(options)));
    let found = disturbances(move || {
        prepare();
        let mut probe = session.probe("w").unwrap();
        let mark = session.mark("m").unwrap();
        let nodes: Vec<_> = (0..1024).map(|n| session.node(&n.to_string()).unwrap()).collect();
        move || {
            for node in nodes.iter().cycle().take(bursts) {
                probe.begin();
                (0..3).for_each(|_| probe.lap(*node, 32));
                probe.idle(*node);
                probe.mark(mark, 1);
                probe.trace_read(0);
            }
        }
    });
    let counted: u64 = session.close().unwrap().nodes().map(|row| row.packets()).sum();
    assert_eq!(counted, 96 * bursts as u64);
    found
}

#[test]
fn a_million_laps_of_the_clock_disturb_nothing() {
    isolated(|| {
        assert_eq!(laps("-e ticks", 250_000, || ()), Disturbances::default());
        assert_eq!(laps("-e ticks --sample 5", 250_000, || ()), Disturbances::default());
        assert_eq!(laps("-e ticks --histogram", 25_000, || ()), Disturbances::default());
        assert_eq!(laps("-e ticks --histogram --budget 50", 25_000, || ()), Disturbances::default());
    });
}

#[test]
fn tracing_makes_no_system_call_and_no_allocation_and_touches_no_new_data() {
    isolated(|| {
        let dir = tempfile::tempdir().unwrap();
        for mode in ["--trace-mode overwrite", "--trace-mode discard --sample 3", "--trace-trigger 1us"] {
            let options = format!("-e ticks --trace . --trace-bufsz 256K --trace-dir {} {mode}", dir.path().display());
            assert_eq!(laps(&options, 3000, || ()), Disturbances::default(), "{mode}");
        }
    });
}

#[test]
fn a_million_laps_of_hardware_events_disturb_nothing() {
    require!(pmu);
    isolated(|| {
        // The test's other thread wakes every 20 ms, so these laps include the slow path after a context switch.
        assert_eq!(laps("", 250_000, || ()), Disturbances::default());
        assert_eq!(laps("--sample 5", 50_000, || ()), Disturbances::default());
    });
}

#[test]
fn a_worker_that_is_steered_makes_no_system_call_and_no_allocation() {
    isolated(|| {
        static IS_READY: AtomicBool = AtomicBool::new(false);
        static IS_DONE: AtomicBool = AtomicBool::new(false);
        let session = &*Box::leak(Box::new(open("--off")));
        let steering = std::thread::spawn(move || {
            let (client, _done) = (client(session), StopOnDrop(&IS_DONE));
            eventually("the worker", || IS_READY.load(SeqCst).then_some(()));
            let events = if has_pmu() { "ticks,cycles,instructions" } else { "ticks" };
            for options in ["--histogram", "--budget 2", "--sample 3 --no-histogram", "--sample 1"].repeat(3) {
                client.order(&format!("/pmu/start,-e {events} {options}"));
                eventually("a lap", || session.snapshot().nodes().next().map(drop));
                client.order("/pmu/stop");
            }
        });
        let found = disturbances(move || {
            let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
            move || {
                IS_READY.store(true, SeqCst);
                while !IS_DONE.load(SeqCst) {
                    probe.begin();
                    probe.lap(node, 1);
                }
            }
        });
        steering.join().unwrap();
        // The first switch may touch a page of code or of stack that is new to the thread.
        assert!(found.syscalls == 0 && found.allocations == 0 && found.page_faults <= 8, "{found:?}");
        session.close().unwrap();
    });
}

#[test]
fn raw_reads_of_hardware_events_disturb_nothing() {
    require!(pmu);
    isolated(|| {
        let found = disturbances(|| {
            let mut counters = Counters::open(&["cycles", "instructions", "ticks"]).unwrap();
            #[inline(never)]
            fn read(counters: &mut Counters, times: usize) {
                (0..times).for_each(|_| keep(counters.read(1).unwrap() + counters.read_all().unwrap()[0]));
            }
            read(&mut counters, std::hint::black_box(1));
            move || read(&mut counters, 100_000)
        });
        assert_eq!(found, Disturbances::default());
    });
}

#[test]
fn a_failed_open_is_not_retried_in_a_lap() {
    isolated(|| {
        assert_eq!(laps("", 10_000, || guard::deny(libc::SYS_perf_event_open, libc::EPERM)), Disturbances::default())
    });
}

#[test]
fn the_guard_sees_each_kind_of_disturbance() {
    require!(perf_events);
    isolated(|| {
        // Each lap and begin makes an fcntl(2) and a read(2). So does the start, and each burst that is studied.
        let reads = laps("-e page-faults", 100, || ()).syscalls / 2;
        assert!((501..510).contains(&reads), "{reads}");
        let found = disturbances(|| {
            let mut pages = FreshPages::new(3);
            move || keep((pages.touch(3), Box::leak(Box::new(1_u8))).1 as *mut u8 as u64)
        });
        assert!(found.allocations == 1 && found.page_faults >= 3, "{found:?}");
    });
}
