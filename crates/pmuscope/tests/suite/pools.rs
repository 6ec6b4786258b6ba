//! The ambient probes of a pool's threads.

use std::process::Command;
use std::sync::Barrier;
use std::thread::Builder;

use pmuscope::scope;
use pmuscope_lab::kernel::with_limit;
use pmuscope_lab::needs::{isolated, stage};
use pmuscope_lab::require;
use rustix::process::Resource;

use crate::ambient::{install, totals};
use crate::support::*;

/// Runs a scope on a thread of each name. They are all alive at once, and have ended on return.
fn run_threads(names: &[String], packets: u32) {
    let all_started = Barrier::new(names.len());
    let work = || {
        scope!("work", packets);
        all_started.wait();
    };
    std::thread::scope(|threads| {
        let start = |name: &String| Builder::new().name(name.clone()).stack_size(256 << 10).spawn_scoped(threads, work);
        for thread in Vec::from_iter(names.iter().map(start)) {
            thread.unwrap().join().unwrap();
        }
    });
}

/// The calls and the packets of each of a table's lines for the node `work`.
fn lines_of_work(table: &str) -> Vec<String> {
    let lines = table.lines().filter(|line| line.starts_with("work "));
    let mut lines = Vec::from_iter(lines.map(|line| Vec::from_iter(line.split_whitespace())[1..3].join(" ")));
    lines.sort();
    lines
}

#[test]
fn a_pool_is_one_line_unless_each_thread_is_asked_for() {
    isolated(|| {
        let name = format!("pools-{}", std::process::id());
        let session = install(&format!("-e ticks --name {name}"));
        run_threads(&["rx-0", "rx-1", "rx-12", "same", "same", "alone-1"].map(String::from), 7);
        let snapshot = session.snapshot();
        let mut tables = vec![(format!("{snapshot}"), format!("{snapshot:#}"))];
        if let Some(stage) = stage() {
            let show = |flags: &[&str]| {
                let output = Command::new(stage.join("bin/pmuscope")).args(["show", &name]).args(flags).output();
                String::from_utf8(output.unwrap().stdout).unwrap()
            };
            tables.push((show(&[]), show(&["--per-thread"])));
        }
        for (pooled, each) in tables {
            assert_eq!(lines_of_work(&pooled), ["1 7", "2 14", "3 21"], "{pooled}");
            assert_mentions(pooled, &["rx-* (3 threads", "same (2 threads", "alone-1 (tid", "threads: busy"]);
            assert_eq!(lines_of_work(&each), ["1 7"; 6], "{each}");
            assert_mentions(each, &["rx-0 (tid", "rx-12 (tid"]);
        }
        assert_eq!(row(&snapshot, "rx-12", "work").packets(), 7);
    });
}

#[test]
fn threads_past_the_limit_are_missing_and_later_ones_take_over_their_pools_rows() {
    isolated(|| {
        let session = install("-e ticks");
        let names = |numbers: std::ops::Range<u32>| Vec::from_iter(numbers.map(|number| format!("w-{number}")));
        run_threads(&names(0..515), 1);
        run_threads(&names(515..520), 10);
        let snapshot = session.close().unwrap();
        assert_eq!((totals(&snapshot, "work"), snapshot.missing_threads()), ((512 + 5, 512 + 50), 3));
        assert_mentions(notes(&snapshot), &["limit of 512 threads"]);
    });
}

#[test]
fn a_pool_that_has_numbered_many_threads_leaves_room_for_another() {
    isolated(|| {
        let session = install("-e ticks");
        for number in 0..520 {
            run_threads(&[format!("conn-{number}")], 1);
        }
        run_threads(&["late".to_owned()], 1);
        let snapshot = session.close().unwrap();
        assert_eq!((totals(&snapshot, "work"), snapshot.missing_threads()), ((521, 521), 0));
    });
}

#[test]
fn a_sampled_pool_of_short_lived_threads_has_a_cost() {
    isolated(|| {
        let session = install("--sample 4");
        run_threads(&Vec::from_iter((0..80).map(|number| format!("w-{number}"))), 1);
        let table = session.close().unwrap().to_string();
        let line = Vec::from_iter(table.lines().find(|line| line.starts_with("work ")).unwrap().split_whitespace());
        assert!(line[1] == "80" && line[4].starts_with('~'), "{table}");
    });
}

#[test]
fn a_large_pool_leaves_the_application_half_of_its_descriptors() {
    require!(perf_events);
    isolated(|| {
        let session = install("-e page-faults,ticks");
        let names = Vec::from_iter((0..100).map(|number| format!("w-{number}")));
        with_limit(Resource::Nofile, 100, || run_threads(&names, 1));
        let snapshot = session.close().unwrap();
        let has = |event: &str| {
            let rows = snapshot.nodes().filter(|row| row.node() == "work");
            rows.filter(|row| row.event(event).unwrap().get().is_some()).count()
        };
        assert!((1..=50).contains(&has("page-faults")) && has("ticks") == 100, "{snapshot:#}");
        assert_mentions(notes(&snapshot), &["half of its descriptors"]);
    });
}

#[test]
fn a_filter_that_kills_for_getrusage_does_not_kill_a_probes_thread() {
    isolated(|| {
        let session = install("-e ticks");
        pmuscope_lab::guard::kill_on(libc::SYS_getrusage);
        run_threads(&["filtered".to_owned()], 3);
        assert_eq!(totals(&session.close().unwrap(), "work"), (1, 3));
    });
}

#[test]
fn a_further_thread_does_not_ask_again_for_an_event_that_the_kernel_lacks() {
    require!(perf_events);
    isolated(|| {
        let session = install("-e software/config=99,name=lacking/,ticks");
        run_threads(&["first".to_owned()], 1);
        // A thread that did ask would now be given another reason.
        pmuscope_lab::guard::deny(libc::SYS_perf_event_open, libc::EPERM);
        run_threads(&["further".to_owned()], 1);
        let snapshot = session.close().unwrap();
        for thread in ["first", "further"] {
            assert_mentions(absent(row(&snapshot, thread, "work"), "lacking"), &["does not have this event"]);
        }
    });
}
