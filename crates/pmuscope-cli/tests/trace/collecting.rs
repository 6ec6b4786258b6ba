//! `trace record`, `trace recover` and the trigger.

use std::process::Stdio;
use std::time::{Duration, Instant};

use pmuscope_lab::babeltrace::Trace;
use pmuscope_lab::needs::eventually;
use rustix::process::Signal;

use crate::support::*;
use crate::{host, only_in, open};

/// The demo's records in one burst, with two counters.
const BURST: [&str; 9] = [
    "node.rx",
    "node.parse",
    "node.checksum",
    "node.route",
    "node.flow",
    "node.rewrite",
    "mark.burst",
    "lib.pmu.read",
    "lib.pmu.read",
];

#[test]
fn a_hundred_kills_lose_no_completed_record_and_leave_no_torn_one() {
    let Some(host) = host() else { return };
    let mut random = fastrand::Rng::with_seed(6);
    for kill in 0..100 {
        let options = r"--trace '.*\|e=ticks,context-switches:u' --trace-bufsz 32K --trace-dir own";
        let mut demo =
            Running(host.command(&format!("demo --seconds 600 {options}")).stdout(Stdio::null()).spawn().unwrap());
        host.await_rows(&demo.pid());
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        demo.0.kill().and_then(|()| demo.0.wait()).unwrap();
        let (pid, dir) = (demo.pid(), format!("t{kill}"));
        let (saved, totals) =
            (host.json(&format!("trace recover {pid} --trace-dir {dir}")), host.json(&format!("show {pid}")));

        let trace = Trace::read(host.path(&dir));
        assert_eq!(
            (saved["records"].as_u64(), saved["lost"].as_u64()),
            (Some(trace.events.len() as u64), Some(trace.lost))
        );
        let busy: Vec<_> = trace.events.iter().filter(|event| event.number("idle_polls").is_none()).collect();
        let start = busy.iter().position(|event| event.name == BURST[0]).unwrap();
        assert!(
            busy[start..]
                .iter()
                .map(|event| event.name.as_str())
                .eq(BURST.into_iter().cycle().take(busy.len() - start))
        );
        assert!(busy.iter().all(|event| event.number("packets").is_none_or(|packets| packets == 32)));
        assert!(trace.numbers("lib.pmu.read", "value").is_sorted_by(|a, b| a < b));
        // A burst takes 6 * 48 + 16 + 2 * 24 bytes.
        let marks = trace.numbers("mark.burst", "value");
        assert!(
            marks.windows(2).all(|two| two[1] == two[0] + 1) && (trace.lost == 0 || marks.len() >= 32 * 1024 / 352)
        );

        // The totals are a second witness of how far it got. A lap adds to them just before its record.
        let laps: u64 = BURST[..6].iter().map(|name| nodes(&totals, &name[5..])[0]["calls"].as_u64().unwrap()).sum();
        let last_mark = busy.iter().rposition(|event| event.name == "mark.burst").unwrap();
        let since = busy[last_mark..].iter().filter(|event| event.name.starts_with("node.")).count() as u64;
        assert!(
            laps.checked_sub(6 * (marks.last().unwrap() + 1) + since).is_some_and(|missing| missing <= 1),
            "{laps}"
        );
    }
}

#[test]
fn a_restart_leaves_the_crashed_runs_trace_to_be_recovered() {
    let Some(host) = host() else { return };
    let options = "--name fwd --trace mark --trace-dir own";
    let crashed = host.demo(options);
    let pid = crashed.pid();
    drop(crashed);
    let _successor = host.demo(options);
    let saved = host.json("trace recover fwd --trace-dir t");
    let metadata = std::fs::read_to_string(only_in(&host.path("t")).join("metadata")).unwrap();
    assert!(metadata.contains(&format!("vpid = {pid};")) && saved["records"] != 0);

    let _plain = host.demo("--name plain");
    host.run("trace record plain").assert_fails(1, &["plain has no trace", "--trace"]);
    host.run("trace record fwd --trace-dir /proc/t").assert_fails(2, &["cannot save traces"]);
}

#[test]
fn record_drains_a_run_that_is_longer_than_the_ring() {
    let Some(host) = host() else { return };
    isolated_in_host(|| {
        for mode in ["overwrite", "discard"] {
            let session = open(&host.path("own"), &format!("--trace mark --trace-bufsz 64K --trace-mode {mode}"));
            let (mark, mut probe, dir) = (session.mark("m").unwrap(), session.probe("w").unwrap(), host.path(mode));
            let mut recorder = in_own_host(&["trace", "record", "traced", "--trace-dir", dir.to_str().unwrap()]);
            let mut recorder = Running(recorder.stdout(Stdio::null()).spawn().unwrap());
            let length =
                || Some(std::fs::read_dir(&dir).ok()?.next()?.ok()?.path().join("channel0_0").metadata().ok()?.len());
            // Half a ring at a time, each once the file has the one before. A mark takes 20 bytes there.
            for part in 0..20 {
                let before = length().unwrap_or(0);
                (0..2000).for_each(|value| probe.mark(mark, 2000 * part + value));
                eventually("the recorder", || length().filter(|length| *length >= before + 40_000));
            }
            recorder.freeze();
            (40_000..60_000).for_each(|value| probe.mark(mark, value));
            session.close().unwrap();
            recorder.signal(Signal::CONT);
            assert!(recorder.0.wait().unwrap().success());

            let trace = Trace::read(&dir);
            let values = trace.numbers("mark.m", "value");
            assert!(values.iter().copied().take(40_000).eq(0..40_000) && values.is_sorted_by(|a, b| a < b), "{mode}");
            assert!(trace.lost > 15_000 && values.len() as u64 + trace.lost == 60_000, "{mode}: {}", trace.lost);
            assert_eq!(values.last() == Some(&59_999), mode == "overwrite");
        }
    });
}

#[test]
fn one_slow_burst_in_a_million_is_caught_and_named_whatever_the_sampling() {
    let Some(host) = host() else { return };
    const PLANTED: [u64; 2] = [400_003, 700_001];
    // The trigger is far above what a busy test machine adds to a burst.
    let session = open(&host.path("t"), "-e ticks --sample 256 --trace-trigger 100ms --trace-bufsz 64K");
    let [rx, route, tx] = ["rx", "route", "tx"].map(|name| session.node(name).unwrap());
    let mut probe = session.probe("w").unwrap();
    for burst in 0..1_000_000 {
        probe.begin();
        probe.lap(rx, 32);
        let start = PLANTED.contains(&burst).then(Instant::now);
        while start.is_some_and(|start| start.elapsed() < Duration::from_millis(150)) {}
        probe.lap(route, 32);
        probe.lap(tx, 32);
    }
    // The control thread has saved them by itself.
    let has_both = |report: &serde_json::Value| {
        let bursts = report["slowest_bursts"].as_array().into_iter().flatten();
        bursts
            .filter(|burst| {
                PLANTED.map(Some).contains(&burst["burst"].as_u64())
                    && burst["node"] == "route"
                    && burst["triggered"] == true
            })
            .count()
            == 2
    };
    eventually("the triggers", || {
        serde_json::from_str(&host.run("trace report t --json").stdout).ok().filter(has_both)
    });
    session.close().unwrap();

    let (trace, bursts) = (Trace::read(host.path("t")), |trace: &Trace| trace.numbers("node.tx", "burst"));
    for planted in PLANTED {
        let trigger = trace.named("trigger").find(|event| event.number("burst") == Some(planted)).unwrap();
        assert!(trigger.fields["node"] == "\"route\"" && trigger.number("node_ns") >= Some(149_000_000));
        // A burst takes 120 bytes.
        let kept = bursts(&trace);
        assert!((planted - 500..=planted).all(|burst| kept.binary_search(&burst).is_ok()));
    }
    assert_eq!(trace.events.len() as u64 + trace.lost, 3_000_000 + trace.named("trigger").count() as u64);
}
