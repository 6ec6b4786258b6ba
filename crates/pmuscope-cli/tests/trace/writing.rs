//! What a session writes.

use pmuscope::{ErrorKind, Session};
use pmuscope_lab::babeltrace::Trace;
use pmuscope_lab::kernel::{Resource, mount_tmpfs, on_thread, with_limit};
use pmuscope_lab::needs::isolated;
use pmuscope_lab::require;
use pmuscope_lab::telemetry::{Client, text};
use pmuscope_lab::workload::FreshPages;

use crate::support::*;
use crate::{host, notes, now, open};

#[test]
fn each_mode_keeps_a_full_buffer_in_order_and_counts_the_rest() {
    let Some(host) = host() else { return };
    for (mode, fired) in [("overwrite", 1000), ("o", 65_545), ("over", 200_001), ("discard", 1000), ("d", 200_001)] {
        let dir = host.path(&format!("{mode}{fired}"));
        let session = open(&dir, &format!("--trace mark --trace-mode {mode}"));
        let (mark, mut probe) = (session.mark("m").unwrap(), session.probe("w").unwrap());
        (0..fired).for_each(|value| probe.mark(mark, !value));
        session.close().unwrap();

        let trace = Trace::read(&dir);
        let (values, kept) = (trace.numbers("mark.m", "value"), trace.events.len() as u64);
        // A mark takes 16 bytes of the default mebibyte.
        assert!(
            kept >= fired.min(65_536) && kept < 70_000 && kept + trace.lost == fired,
            "{mode}: {kept} and {}",
            trace.lost
        );
        let first = if mode.starts_with('o') { fired - kept } else { 0 };
        assert!(values.iter().map(|value| !value).eq(first..first + kept), "{mode}");
    }
}

#[test]
fn a_time_lies_within_a_millisecond_of_the_system_clocks_readings_around_it() {
    let Some(host) = host() else { return };
    let session = open(&host.path("t"), "--trace-glob mark.*");
    let (mark, mut probe) = (session.mark("clock").unwrap(), session.probe("w").unwrap());
    for step in 0..50 {
        probe.mark(mark, now());
        std::thread::sleep(std::time::Duration::from_millis(2));
        if step % 20 == 0 {
            session.trace_save().unwrap();
        }
    }
    let end = now();
    session.close().unwrap();
    let trace = Trace::read(host.path("t"));
    let readings = [trace.numbers("mark.clock", "value"), vec![end]].concat();
    assert_eq!(trace.events.len(), 50);
    for (event, around) in trace.events.iter().zip(readings.windows(2)) {
        // The second reading comes after the sleep.
        assert!((around[0] - 1_000_000..around[1] - 1_000_000).contains(&event.time), "{event:?}: {around:?}");
    }
}

#[test]
fn a_lap_or_a_scope_has_its_packets_and_counts_and_idle_polls_are_one_record() {
    require!(perf_events);
    let Some(host) = host() else { return };
    let options = r"-e minor-faults --trace 'node\|pmu.read\|e=emulation-faults,page-faults'";
    let (session, mut pages) = (open(&host.path("t"), options), FreshPages::new(1000));
    let [rx, outer, inner] = ["rx", "outer", "inner"].map(|name| session.node(name).unwrap());
    let mut probe = session.probe("w").unwrap();
    for burst in 0..10 {
        probe.begin();
        assert!(probe.trace_read(1) && probe.trace_read(0) && !probe.trace_read(2));
        pages.touch(burst);
        probe.lap(rx, 32 - burst as u32);
        let mut scope = probe.scope(outer, 7);
        pages.touch(3);
        drop((scope.scope(inner, 1), pages.touch(5)));
        drop(scope);
        for _ in 0..1000 {
            probe.begin();
            probe.idle(rx);
            probe.idle(outer);
        }
    }
    session.close().unwrap();

    let trace = Trace::read(host.path("t"));
    let names: Vec<&str> = trace.events.iter().map(|event| event.name.as_str()).collect();
    assert_eq!(names[..5], ["lib.pmu.read", "lib.pmu.read", "node.rx", "node.inner", "node.outer"]);
    assert_eq!((names.len(), trace.lost), (70, 0));
    assert!(trace.numbers("node.rx", "packets").into_iter().eq((23..=32).rev()));
    assert!(trace.numbers("node.rx", "burst").into_iter().eq((0..10).map(|burst| 1001 * burst)));
    // The first burst takes faults of its own code.
    assert!(trace.numbers("node.rx", "page_faults").into_iter().skip(1).eq(1..10));
    assert_eq!(
        ["node.outer", "node.inner"].map(|node| trace.numbers(node, "minor_faults")[1..].to_vec()),
        [[3; 9], [5; 9]]
    );
    assert_eq!(["node.rx", "node.outer"].map(|node| trace.numbers(node, "idle_polls")), [[1000; 10]; 2]);
    let [elapsed, own] = ["elapsed_ns", "own_ns"].map(|field| trace.numbers("node.outer", field)[0]);
    assert!((own + trace.numbers("node.inner", "elapsed_ns")[0]).abs_diff(elapsed) <= 2);

    let reads = |index, counter: &str| {
        let reads = trace.named("lib.pmu.read").filter(|read| read.number("index") == Some(index));
        let values = reads.inspect(|read| assert_eq!(read.fields["counter"], format!("\"{counter}\"")));
        values.map(|read| read.number("value").unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(reads(0, "emulation-faults"), [0; 10]);
    assert!(reads(1, "page-faults").windows(2).skip(1).map(|two| two[1] - two[0]).eq((1..9).map(|burst| burst + 8)));
}

#[test]
fn a_count_that_was_not_taken_is_left_out_and_never_zero() {
    let Some(host) = host() else { return };
    let session = open(&host.path("t"), r"-e ticks --sample 10 --trace '.*\|e=context-switches:u'");
    let (node, mut probe) = (session.node("n").unwrap(), session.probe("w").unwrap());
    for _ in 0..1000 {
        probe.begin();
        probe.lap(node, 1);
    }
    probe.trace_read(0);
    let snapshot: serde_json::Value = serde_json::from_str(&session.close().unwrap().to_json()).unwrap();
    let trace = Trace::read(host.path("t"));
    assert_eq!(trace.numbers("node.n", "elapsed_ns").len(), 1000);
    assert_eq!(trace.numbers("node.n", "ticks").len(), nodes(&snapshot, "n")[0]["groups"][0]["calls"]);
    let read = trace.events.last().unwrap();
    assert_eq!((read.number("value"), read.fields["absent_counter"].as_str()), (None, "\"context-switches:u\""));
}

#[test]
fn patterns_mean_what_dpdks_do_and_one_that_matches_nothing_is_noted() {
    let Some(host) = host() else { return };
    let session = open(&host.path("t"), "-e ticks");
    session.node("untraced").unwrap();
    let names = ["rx", "rx2", "tx", "a|b"];
    let (marks, mut probe) = (names.map(|name| session.mark(name).unwrap()), session.probe("w").unwrap());
    let other = open(&host.path("other"), "--trace mark");
    let foreign = other.mark("rx").unwrap();
    let mut fire = |value| {
        probe.begin();
        probe.mark(foreign, 99);
        marks.into_iter().for_each(|mark| probe.mark(mark, value));
    };
    fire(0);
    assert_eq!(session.trace_regexp(r"k.rx\|a|b", true), Ok(3));
    fire(1);
    assert_eq!(session.trace_pattern("mark.rx", false), Ok(1));
    assert_eq!(session.trace_pattern("*.t?", true), Ok(1));
    fire(2);
    assert!(!notes(&session).contains("matches no"));
    assert_eq!((session.trace_regexp("rx|late", true), session.trace_pattern("node.l*", true)), (Ok(0), Ok(0)));
    assert_mentions(notes(&session), &["--trace `rx|late` matches no tracepoint", "--trace-glob `node.l*` matches no"]);
    let late = session.node("late").unwrap();
    assert!(!notes(&session).contains("node.l*"));
    // This burst began before any node was on.
    probe.lap(late, 8);
    probe.begin();
    probe.lap(late, 9);
    assert_mentions(session.trace_regexp(r"\(", true).unwrap_err(), &["Unmatched"]);
    session.close().unwrap();

    let trace = Trace::read(host.path("t"));
    let values = names.map(|name| trace.numbers(&format!("mark.{name}"), "value"));
    assert_eq!(values, [vec![1], vec![1, 2], vec![2], vec![1, 2]]);
    assert_eq!(trace.numbers("node.late", "packets"), [9]);
}

#[test]
fn a_live_application_is_switched_on_and_saves_on_demand_and_before_each_epoch() {
    let Some(host) = host() else { return };
    let demo = host.demo("--name fwd -e ticks");
    let client = Client::of(&host.json("show fwd").to_string());
    host.run("start fwd --trace-glob mark.* --trace nothing --trace-dir t --trace-bufsz 16k").success();
    let save = || client.order("/pmu/trace_save");
    let saved = pmuscope_lab::needs::eventually("records", || Some(save()).filter(|saved| saved["records"] != 0));
    let trace = Trace::read(text(&saved, "dir"));
    assert_eq!(
        (saved["records"].as_u64(), saved["lost"].as_u64()),
        (Some(trace.events.len() as u64), Some(trace.lost))
    );
    assert_mentions(host.run("reset fwd").stderr, &["`nothing` matches no tracepoint"]);
    host.await_rows("fwd");
    host.run("start fwd --no-trace").success();
    assert_mentions(text(&client.ask("/pmu/trace_save"), "error"), &["traces nothing"]);
    drop(demo);
    let later = Trace::read(host.path("t"));
    assert!(later.events.len() > trace.events.len() && later.numbers("mark.burst", "value").is_sorted_by(|a, b| a < b));
}

#[test]
fn the_default_directory_is_dpdks() {
    let Some(host) = host() else { return };
    Outcome::of(host.command("demo --packets 320 --trace mark").env("HOME", host.path("home"))).success();
    assert!(Trace::read(host.path("home/dpdk-traces")).numbers("mark.burst", "value").into_iter().eq(0..10));
}

#[test]
fn any_name_gives_valid_metadata() {
    let Some(host) = host() else { return };
    let names =
        ["a\"b", "back\\", "*/ /* pmuscope {", "line\nfeed\x1b[31m", "ünï 世界", "}; struct", "%s%n", &"x".repeat(64)];
    let session = open(&host.path("t"), "--name '../a\"p/p' -e ticks,faults:u,faults,software/config=2/ --trace .");
    let mut probe = session.probe("w\"\n世界").unwrap();
    for name in names {
        probe.begin();
        probe.lap(session.node(name).unwrap(), 1);
        probe.mark(session.mark(name).unwrap(), 2);
    }
    session.close().unwrap();
    let shown = names.map(|name| name.replace('\n', "\\n").replace('\x1b', "\\u{1b}"));
    let expected = shown.iter().flat_map(|name| [format!("node.{name}"), format!("mark.{name}")]);
    assert_eq!(
        Trace::read(host.path("t")).events.into_iter().map(|event| event.name).collect::<Vec<_>>(),
        expected.collect::<Vec<_>>()
    );
    let report = host.json("trace report t");
    assert!(report["nodes"].as_array().unwrap().iter().map(|line| line["node"].as_str().unwrap()).eq(names));
    assert!(!host.run("trace report t").success().contains('\x1b'));
}

#[test]
fn a_bad_pattern_size_time_or_directory_is_refused_at_the_start() {
    let host = Host::new();
    for (options, part) in [
        (r"--trace 'a\{2'", "Unmatched"),
        ("--trace ''", "empty"),
        (r"--trace 'e=cylces'", "cylces"),
        (r"-b inst-and-clock --trace 'e=page-faults'", "the bundle does not count"),
        ("--trace . --trace-bufsz 0", "--trace-bufsz"),
        ("--trace . --trace-bufsz 1.5M", "--trace-bufsz"),
        ("--trace . --trace-bufsz 2G", "to 1G"),
        ("--trace . --trace-bufsz 99999999999999999G", "to 1G"),
        ("--trace . --trace-limit 0", "--trace-limit"),
        ("--trace . --trace-mode drop", "overwrite or discard"),
        ("--trace-trigger 200", "such as 200us"),
        ("--trace-trigger 1ms --trace-mode discard", "keeps the newest"),
        ("--trace . --trace-dir /proc/traces", "cannot save traces in /proc/traces"),
        ("--trace . --trace-dir /dev/null", "cannot save traces"),
    ] {
        let error =
            format!("--trace-dir {} {options}", host.path("t").display()).parse().and_then(Session::open).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert_mentions(error, &[part]);
    }
}

#[test]
fn a_full_disk_is_counted_and_reported_and_what_was_written_stays_readable() {
    let Some(host) = host() else { return };
    let run = |dir: &std::path::Path, while_full: &dyn Fn(&dyn Fn()), cause: &str| {
        let session = open(dir, "--trace mark");
        let (mark, mut probe) = (session.mark("m").unwrap(), session.probe("w").unwrap());
        (0..50_000).for_each(|value| probe.mark(mark, value));
        while_full(&|| assert_mentions(session.trace_save().unwrap_err(), &[cause]));
        assert_mentions(notes(&session), &["cannot write the trace", cause]);
        let trace = Trace::read(dir);
        assert!((1..20_000).contains(&trace.events.len()) && trace.numbers("mark.m", "value").is_sorted());
        assert_eq!(trace.events.len() as u64 + trace.lost, 50_000);
        (50_000..50_010).for_each(|value| probe.mark(mark, value));
        session.close().unwrap();
        let trace = Trace::read(dir);
        assert_eq!(
            (trace.events.len() as u64 + trace.lost, trace.events.last().unwrap().number("value")),
            (50_010, Some(50_009))
        );
    };
    isolated(|| {
        run(&host.path("t"), &|save| with_limit(Resource::Fsize, 200_000, save), "too large");
        let (dir, filler) = (host.path("segments"), host.path("segments/filler"));
        let while_full = |save: &dyn Fn()| {
            std::fs::write(&filler, [0; 800_000]).unwrap();
            save();
            std::fs::remove_file(&filler).unwrap();
        };
        on_thread(|| {
            mount_tmpfs(dir.to_str().unwrap(), "size=1m").then(|| run(&dir.join("t"), &while_full, "No space left"))
        });
    });
}

#[test]
fn a_file_size_limit_below_what_is_already_saved_does_not_kill_the_application() {
    let Some(host) = host() else { return };
    isolated(|| {
        let session = open(&host.path("t"), "--trace mark");
        let (mark, mut probe) = (session.mark("m").unwrap(), session.probe("w").unwrap());
        (0..50_000).for_each(|value| probe.mark(mark, value));
        session.trace_save().unwrap();
        (50_000..50_010).for_each(|value| probe.mark(mark, value));
        with_limit(Resource::Fsize, 200_000, || assert_mentions(session.trace_save().unwrap_err(), &["too large"]));
        session.close().unwrap();
        let trace = Trace::read(host.path("t"));
        assert_eq!((trace.events.len(), trace.lost), (50_000, 10));
    });
}

#[test]
fn full_shared_memory_is_reported_and_the_trace_is_saved_all_the_same() {
    let Some(_) = host() else { return };
    isolated(|| {
        let dir = tempfile::tempdir().unwrap();
        on_thread(|| {
            if mount_tmpfs("/dev/shm", "size=1m") {
                // Without System V shared memory, the rings are in the file.
                pmuscope_lab::guard::deny(libc::SYS_shmget, libc::ENOSYS);
                let session = open(dir.path(), "--trace mark --trace-bufsz 4M");
                let (mark, mut probe) = (session.mark("m").unwrap(), session.probe("w").unwrap());
                (0..100).for_each(|value| probe.mark(mark, value));
                assert_mentions(notes(&session), &["private memory", "No space left"]);
                let mut recover = std::process::Command::new(env!("CARGO_BIN_EXE_pmuscope"));
                recover.args(["trace", "recover", "traced", "--trace-dir", "/dev/shm/t"]);
                Outcome::of(&mut recover).assert_fails(1, &["threads are missing"]);
                session.close().unwrap();
                assert_eq!(Trace::read(dir.path()).events.len(), 100);
            }
        });
    });
}
