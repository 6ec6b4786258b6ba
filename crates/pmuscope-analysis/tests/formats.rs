//! The segment and the snapshot, against checked-in samples. The samples are synthetic: `sample_segment` made them,
//! from numbers for which the results were worked out separately.

#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_analysis::*;
use pmuscope_events::{Bundle, Host, HostDescription, Plan, Problem};
use pmuscope_segment::*;
use pmuscope_snapshot::*;

use serde_json::{Value as Json, json};

const SEGMENT: &[u8] = include_bytes!("samples/segment-6.bin");
const SNAPSHOT: &str = include_str!("samples/snapshot-1-capacity.json");
const WITHOUT_SIZES: &str = include_str!("samples/snapshot-1-off-cpu.json");
const TABLE: &str = include_str!("samples/table.txt");
/// The snapshots that have no `off_cpu`, and must still open.
const STORED: [&str; 2] = [include_str!("samples/snapshot-1.json"), include_str!("samples/snapshot-1-threads.json")];

fn keys(keys: &[&str]) -> Vec<Arc<str>> {
    keys.iter().map(|key| (*key).into()).collect()
}

fn sample_segment(dir: &Path) -> (Arc<Segment>, Block) {
    let host = HostDescription {
        name: "example".into(),
        kernel: "6.12.0".into(),
        cpu: "synthetic".into(),
        core_pmus: vec!["cpu".into()],
        ticks_per_second: 2e9,
    };
    let session = SessionDescription {
        session: "0123456789abcdef".into(),
        clock: Some("ticks".into()),
        control: Some(ControlAddress { cpus: "0-1".into(), socket: "/run/dpdk/pmuscope-fwd/dpdk_telemetry.v2".into() }),
        app: "fwd".into(),
        pid: 4242,
        labels: [("zone".into(), "a".into())].into(),
        host,
        epoch: 1,
        counting: true,
        bundle: Some("inst-and-clock".into()),
        events: keys(&["ticks", "cycles", "instructions"]),
        metrics: Plan::resolve(&Host::at("/nowhere"), &Bundle::built_in("inst-and-clock").unwrap()).unwrap().metrics,
        ..Default::default()
    };
    let group = |role, events| GroupDescription { role, events: keys(events) };
    let thread = ThreadDescription {
        name: "worker-0".into(),
        read: "rdpmc".into(),
        sample: 10,
        absent: [("cycles".into(), Problem::new("too few counters").fix("free one").into())].into(),
        always_count: keys(&["instructions"]),
        hardware: keys(&["instructions"]),
        off_cpu: Some(Ok(())),
        groups: vec![
            group(Role::Unsampled, &[]),
            group(Role::Counted, &["instructions", "ticks"]),
            group(Role::OffPmu(Problem::new("evicted").fix("stop the rival").into()), &["ticks"]),
        ],
        ..Default::default()
    };
    let segment =
        Arc::new(Segment::create(Some(&Place { dir: dir.into(), group: None, is_in_file: true }), &session).unwrap());
    segment.reveal();
    let [rx, route, tx] = ["rx", "route", "tx"].map(|name| segment.add_node(name).unwrap());
    let block = segment.add_block(1, 1, 4243, &thread).unwrap();
    block.update_holder(|holder| Holder { usage: Some(Usage { counts: [7, 3, 20, 1], ..Usage::default() }), ..holder });
    let [unsampled, counted, off_pmu] = block.groups[..] else { panic!() };
    for (cells, row, calls, packets, totals) in [
        (counted, RowId::LAP_COST, 64, 0, &[60 * 64, 1952][..]),
        (counted, RowId::BEGIN_COST, 64, 0, &[70 * 64, 40 * 64]),
        (off_pmu, RowId::LAP_COST, 64, 0, &[20 * 64]),
        (off_pmu, RowId::BEGIN_COST, 64, 0, &[25 * 64]),
        (unsampled, RowId::LAP_COST, 1, 0, &[]),
        (counted, rx, 10, 100, &[1600, 2305]),
        (counted, rx.idle(), 5, 0, &[350, 10]),
        (counted, route, 100, 3200, &[70_000, 35_050]),
        (unsampled, route, 900, 28_800, &[]),
        (counted, tx, 6, 60, &[960, 1183]),
        (off_pmu, tx, 2, 40, &[3040]),
        (counted, RowId::UNATTRIBUTED, 9, 0, &[720, 450]),
    ] {
        add(cells, row, calls, packets, totals);
    }
    let sizes = block.sizes().unwrap();
    sizes.set_lead(route);
    (0..100).for_each(|_| sizes.add_time(32, 400, false));
    sizes.add_slot(route);
    sizes.slots().for_each(|slot| slot.add_since_copy(&[1, 1, 32, 700, 350].map(AtomicU64::new), 32));
    sizes.add_studied(32);
    // SAFETY: the block is alive and measures its time off the CPU, and this is its only writer.
    unsafe {
        block.times.add_to_row(route, 900_000);
        block.times.add_to_row(rx.idle(), 78_270);
        block.times.add_to_thread(978_270, 978_270);
        block.times.set_last_seen(3_000_000_000);
    }
    (segment, block)
}

fn add(cells: Cells, row: RowId, calls: u64, packets: u64, totals: &[u64]) {
    // SAFETY: the block is alive, this is its only writer, and each group is given its own number of totals.
    unsafe { cells.add(row, calls, packets, totals.len(), |event| totals[event]) };
}

fn snapshot(segment: &Segment) -> Snapshot {
    segment.read(&Process::own(), |contents| contents.snapshot()).unwrap()
}

fn words(bytes: &[u8]) -> Vec<AtomicU64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word).into()).collect()
}

/// As JSON, without what differs from one run to the next.
fn timeless(mut snapshot: Snapshot) -> Json {
    (snapshot.seconds, snapshot.time) = (2.0, snapshot.time.and(Some(1_800_000_000.5)));
    snapshot.notes.retain(|note| !note.problem.reason.contains("not on tmpfs"));
    for index in 0..snapshot.rows.len() {
        snapshot.rows[index].headroom = headroom_between(None, &snapshot.rows[index], &snapshot, 2.0).map(Box::new);
    }
    serde_json::from_str(&snapshot.to_json()).unwrap()
}

#[test]
fn values_are_scaled_have_the_cost_taken_out_and_say_how_sure_they_are() {
    let snapshot = timeless(read_segment(&words(SEGMENT)).unwrap());
    for (path, expected) in [
        // 1600 - 10 * 60, and 2305 - 10 * 30.5.
        ("/rows/0/events/instructions", json!({"status": "exact", "value": 1000, "coverage": 1.0})),
        ("/rows/0/metrics/ns_per_packet", json!({"status": "exact", "value": 10.0, "coverage": 1.0, "unit": "ns"})),
        (
            "/rows/0/metrics/ipc",
            json!({"status": "absent", "value": null, "unit": "", "reason": "too few counters", "fix": "free one"}),
        ),
        ("/rows/0/idle/events/instructions/value", json!(50)),
        ("/rows/0/idle/events/ticks/value", json!(0)),
        // (70000 - 100 * 60) * 32000 / 3200.
        ("/rows/1/events/instructions", json!({"status": "estimated", "value": 640_000, "coverage": 0.1})),
        ("/rows/1/metrics/instructions_per_packet/value", json!(20.0)),
        ("/rows/1/groups/0/cost_per_call", json!({"instructions": 60, "ticks": 30.5})),
        // 600 in 60 of 100 packets. The counters saw 1000 of the node's 4000 ticks.
        (
            "/rows/2/events/instructions",
            json!({"status": "estimated", "value": 1000, "coverage": 0.75, "time_coverage": 0.25}),
        ),
        ("/rows/2/events/ticks", json!({"status": "exact", "value": 4000, "coverage": 1.0})),
        // 720 - 9 * 70.
        ("/rows/3/events/instructions/value", json!(90)),
        ("/rows/3/metrics/ticks_per_packet/reason", json!("the node has handled no packets")),
        // 1000 + 50 + 640000 + 1000 + 90, measured in 10 + 5 + 100 + 6 + 9 of 1032 calls.
        ("/rows/4/events/instructions", json!({"status": "estimated", "value": 642_140, "coverage": 130.0 / 1032.0})),
        ("/rows/4/events/cycles/reason", json!("too few counters")),
        ("/rows/4/events/involuntary_context_switches", json!({"status": "exact", "value": 3, "coverage": 1.0})),
        ("/rows/0/off_cpu", json!({"status": "exact", "value": 0, "coverage": 1.0})),
        ("/rows/0/idle/off_cpu/value", json!(78_270)),
        ("/rows/1/off_cpu", json!({"status": "estimated", "value": 900_000, "coverage": 0.1})),
        // 2000 + 320000 + 4000 + 90 ticks of work, and three times as many off the CPU.
        ("/rows/4/busy/value", json!(0.25)),
        // 32 packets in 400 ticks at 2 GHz, and 32,000 packets in 2 seconds.
        ("/rows/4/capacity/packets_per_second", json!(160e6)),
        ("/rows/4/load/value", json!(1e-4)),
        ("/rows/1/by_size/0/events/instructions", json!(640)),
    ] {
        assert_eq!(snapshot.pointer(path), Some(&expected), "{path}");
    }
    assert_eq!(read_segment(&words(SEGMENT)).unwrap().seconds, 1.5, "the last sign of life, at 2 GHz");
    assert_eq!(timeless(Snapshot::from_json(SNAPSHOT).unwrap()), snapshot);
}

#[test]
fn the_sample_segment_and_a_new_one_both_read_as_the_sample_snapshot() {
    let dir = tempfile::tempdir().unwrap();
    let ((segment, _block), expected) = (sample_segment(dir.path()), serde_json::from_str::<Json>(SNAPSHOT).unwrap());
    assert_eq!(timeless(snapshot(&segment)), expected);
    for bytes in [SEGMENT, &std::fs::read(segment.path().unwrap()).unwrap()] {
        assert_eq!(timeless(read_segment(&words(bytes)).unwrap()), expected);
    }
}

#[test]
fn a_stored_profile_opens_whole() {
    let stored = include_str!("samples/snapshot-1-profile.json");
    let opened: Json = serde_json::from_str(&Snapshot::from_json(stored).unwrap().to_json()).unwrap();
    assert_eq!(opened, serde_json::from_str::<Json>(stored).unwrap());
}

#[test]
fn the_sample_snapshots_open_whole_and_unknown_fields_are_ignored() {
    let without_sizes = Snapshot::from_json(WITHOUT_SIZES).unwrap();
    assert_eq!(timeless(without_sizes), serde_json::from_str::<Json>(WITHOUT_SIZES).unwrap());
    for stored in STORED {
        let snapshot = Snapshot::from_json(stored).unwrap();
        assert_eq!(timeless(snapshot.clone()), serde_json::from_str::<Json>(stored).unwrap());
        let extended =
            stored.replace("\"calls\"", "\"new\": [], \"calls\"").replace("\"status\"", "\"new\": 1, \"status\"");
        assert_eq!(Snapshot::from_json(&extended).unwrap(), snapshot);
        let own_row = |line: &&str| snapshot.thread_rows().count() == 0 && line.starts_with("thread:");
        assert_eq!(
            snapshot.to_string().lines().collect::<Vec<_>>(),
            TABLE.lines().filter(|l| !own_row(l)).collect::<Vec<_>>()
        );
    }
}

#[test]
fn the_sample_of_a_stat_run_opens_whole() {
    // Some of the rows of a run on simulated instances.
    let stored = include_str!("samples/snapshot-1-stat.json");
    let snapshot = Snapshot::from_json(stored).unwrap();
    assert_eq!(
        serde_json::from_str::<Json>(&snapshot.to_json()).unwrap(),
        serde_json::from_str::<Json>(stored).unwrap()
    );
    assert!(snapshot.to_string().contains("0 packets on lo, by rx_packets"));
}

#[test]
fn the_sample_of_an_xdp_run_opens_whole() {
    let stored = include_str!("samples/snapshot-1-xdp.json");
    let written = Snapshot::from_json(stored).unwrap().to_json();
    assert_eq!(serde_json::from_str::<Json>(&written).unwrap(), serde_json::from_str::<Json>(stored).unwrap());
}

#[test]
fn a_row_of_an_unknown_level_is_skipped_whatever_its_fields_are() {
    let mut stored: Json = serde_json::from_str(SNAPSHOT).unwrap();
    let expected = Snapshot::from_json(&stored.to_string()).unwrap();
    let unknown = json!({"events": [1, 2], "level": "queue", "cpu": "0-3", "node": null});
    stored["rows"].as_array_mut().unwrap().insert(1, unknown);
    assert_eq!(Snapshot::from_json(&stored.to_string()).unwrap(), expected);

    stored["rows"][0].as_object_mut().unwrap().remove("calls");
    assert!(Snapshot::from_json(&stored.to_string()).unwrap_err().reason.contains("missing field `calls`"));
}

#[test]
fn a_count_that_a_float_would_round_is_kept_whole() {
    let mut stored: Json = serde_json::from_str(SNAPSHOT).unwrap();
    stored["rows"][0]["events"]["instructions"]["value"] = json!(9_007_199_254_740_993_u64);
    assert!(Snapshot::from_json(&stored.to_string()).unwrap().to_json().contains("9007199254740993"));
}

#[test]
fn a_thread_that_is_named_total_is_not_the_sum() {
    let mut stored: Json = serde_json::from_str(include_str!("samples/snapshot-1-stat.json")).unwrap();
    let busy = json!({"status": "absent", "value": null, "reason": "none", "fix": ""});
    let row = |name: &str, tid: u32| json!({"level": "thread", "thread": name, "tid": tid, "probe": 0, "events": {}, "metrics": {}, "busy": busy});
    stored["rows"] = json!([row("total", 77), row("started later", 0), row("total", 0)]);
    let snapshot = Snapshot::from_json(&stored.to_string()).unwrap();
    let found = Vec::from_iter(snapshot.rows.iter().map(|row| (row.subject.label(), row.subject.is_total())));
    assert_eq!(found, [("total-77".into(), false), ("started later".into(), false), ("total".into(), true)]);
    assert_eq!(serde_json::from_str::<Json>(&snapshot.to_json()).unwrap(), stored);
}

#[test]
fn a_node_whose_name_looks_like_one_of_the_tables_own_lines_is_quoted() {
    for name in ["total", "Total ", "(thread)", "rx (idle)"] {
        let table = Snapshot::from_json(&SNAPSHOT.replace("\"route\"", &format!("\"{name}\""))).unwrap().to_string();
        assert!(table.lines().any(|line| line.starts_with(&format!("\"{name}\" "))), "{table}");
    }
}

#[test]
fn an_interval_is_derived_from_what_was_measured_in_it() {
    let dir = tempfile::tempdir().unwrap();
    let (segment, block) = sample_segment(dir.path());
    let ([rx, route, tx], before) = ([0, 1, 2].map(RowId::of_node), snapshot(&segment));
    let [unsampled, counted, off_pmu] = block.groups[..] else { panic!() };
    add(counted, route, 10, 100, &[5600, 1305]);
    add(unsampled, route, 30, 300, &[]);
    add(off_pmu, tx, 1, 10, &[1020]);
    add(counted, rx.idle(), 2, 0, &[120, 5061]);
    // SAFETY: the block is alive and measures its time off the CPU, and this is its only writer.
    unsafe {
        block.times.add_to_row(tx, 15_000);
        block.times.add_to_thread(15_000, 15_000);
    }
    block.update_holder(|holder| Holder { usage: Some(Usage { counts: [9, 3, 20, 1], ..Usage::default() }), ..holder });

    let between = timeless(interval(&before, &snapshot(&segment)));
    for (path, expected) in [
        ("/rows/0/calls", json!(0)),
        ("/rows/0/idle/events/ticks/value", json!(5000)),
        // (5600 - 10 * 60) * 400 / 100, where the two estimates differ by 12,000 and a little.
        ("/rows/1/events/instructions", json!({"status": "estimated", "value": 20_000, "coverage": 0.25})),
        ("/rows/1/metrics/ticks_per_packet/value", json!(10.0)),
        ("/rows/1/events/cycles/reason", json!("too few counters")),
        ("/rows/2/events/instructions/status", json!("absent")),
        ("/rows/2/events/ticks", json!({"status": "exact", "value": 1000, "coverage": 1.0})),
        ("/rows/1/off_cpu/value", json!(0)),
        ("/rows/2/off_cpu/value", json!(15_000)),
        // 4000 + 1000 busy, 5000 idle, and 15000 off the CPU.
        ("/rows/4/events/ticks/value", json!(10_000)),
        ("/rows/4/busy/value", json!(0.2)),
        ("/rows/4/events/context_switches/value", json!(2)),
    ] {
        assert_eq!(between.pointer(path), Some(&expected), "{path}");
    }
    let after_a_reset = Snapshot { epoch: 2, ..before.clone() };
    assert_eq!(interval(&before, &after_a_reset), after_a_reset);
}

#[test]
fn a_node_that_is_renamed_during_an_interval_has_only_that_intervals_calls() {
    let dir = tempfile::tempdir().unwrap();
    let (segment, block) = sample_segment(dir.path());
    let before = snapshot(&segment);
    segment.rename_node(1, "lookup");
    add(block.groups[0], RowId::of_node(1), 30, 300, &[]);

    let between = interval(&before, &snapshot(&segment));
    let lookup = between.nodes().find(|row| row.node() == "lookup").unwrap();
    assert_eq!((lookup.counts.calls, lookup.counts.packets), (30, 300));
}

#[test]
fn threads_are_scaled_each_by_itself_before_they_are_summed() {
    let dir = tempfile::tempdir().unwrap();
    let (segment, _first) = sample_segment(dir.path());
    let groups = vec![GroupDescription { role: Role::Counted, events: keys(&["instructions", "cycles", "ticks"]) }];
    let second = segment.add_block(1, 2, 4244, &ThreadDescription { groups, ..Default::default() }).unwrap();
    [RowId::LAP_COST, RowId::BEGIN_COST].into_iter().for_each(|row| add(second.groups[0], row, 1, 0, &[0; 3]));
    add(second.groups[0], RowId::of_node(1), 1000, 32_000, &[3_200_000, 1, 1]);

    let route = &node_sums(&snapshot(&segment))[1];
    // 20 a packet in one thread and 100 in the other. Pooling the samples would give 92.7.
    assert_eq!(
        (route.counts.packets, route.metrics.get("instructions_per_packet").unwrap().get()),
        (64_000, Some(60.0))
    );
    assert_eq!(route.counts.events.get("instructions").unwrap().coverage(), Some(0.55));
    assert_eq!(route.counts.events.get("cycles").unwrap().status(), "absent", "one thread's cycles are not the node's");
}

#[test]
fn estimates_that_add_up_to_more_time_than_has_passed_get_a_note() {
    let dir = tempfile::tempdir().unwrap();
    let (segment, block) = sample_segment(dir.path());
    let has_note = || snapshot(&segment).to_string().contains("the estimates are too high");
    assert!(!has_note());
    // The sample's epoch began at boot, and this is a century.
    add(block.groups[1], RowId::of_node(1), 1, 32, &[0, 1 << 59]);
    assert!(has_note());
}

#[test]
fn a_newer_or_foreign_file_is_named_as_such() {
    assert!(Snapshot::from_json(r#"{"schema": 2}"#).unwrap_err().reason.contains("schema 2"));
    assert!(Snapshot::from_json("[]").unwrap_err().reason.contains("not a pmuscope snapshot"));
    let newer = words(SEGMENT);
    newer[1].store(99, Relaxed);
    assert!(read_segment(&newer).unwrap_err().reason.contains("version 99"));
    assert!(read_segment(&words(SNAPSHOT.as_bytes())).unwrap_err().reason.contains("not a pmuscope segment"));
}

#[test]
fn a_truncated_segment_is_an_error() {
    let whole = words(SEGMENT);
    for length in (2..whole.len()).step_by(509) {
        assert!(read_segment(&whole[..length]).unwrap_err().reason.contains("truncated"), "{length} words");
    }
}

#[test]
fn a_writer_that_stopped_in_mid_update_leaves_an_estimate() {
    let segment = words(SEGMENT);
    let rx =
        segment.windows(4).position(|cell| cell.iter().map(|word| word.load(Relaxed)).eq([10, 10, 100, 1600])).unwrap();
    segment[rx + 1].store(11, Relaxed);
    let snapshot = read_segment(&segment).unwrap();
    let row = snapshot.nodes().next().unwrap();
    assert_eq!((row.counts.calls, row.counts.events.get("instructions").unwrap().status()), (11, "estimated"));
}

proptest::proptest! {
    #![proptest_config(pmuscope_lab::needs::seeded())]

    #[test]
    fn any_damage_gives_a_snapshot_or_an_error(damage in proptest::collection::vec((0..usize::MAX, 0..u64::MAX, 0..64), 1..4)) {
        thread_local!(static WORDS: Vec<AtomicU64> = words(SEGMENT));
        WORDS.with(|words| {
            let used: Vec<&AtomicU64> = words.iter().filter(|word| word.load(Relaxed) != 0).collect();
            let damaged = damage.iter().map(|(at, bits, shift)| (used[at % used.len()], bits >> shift));
            let before: Vec<_> = damaged.map(|(word, value)| (word, word.swap(value, Relaxed))).collect();
            if let Ok(snapshot) = read_segment(words) {
                assert!(!interval(&snapshot, &snapshot).to_string().is_empty() && node_sums(&snapshot).len() <= 1026);
            }
            before.into_iter().rev().for_each(|(word, value)| word.store(value, Relaxed));
        });
    }
}
