//! `capacity`, `diff` and `report` on made-up runs of a loop whose cost for each size of burst is known.

use serde_json::{Value, json};

use crate::loops::{Loop, Stage, assert_ends, assert_near, gated, stage, stored};
use crate::support::{Host, assert_finite, assert_mentions};
use crate::write;

/// A node's name, and its nanoseconds for each burst and for each packet.
type Cost = (&'static str, u64, u64);

const BUILD: [Cost; 3] = [("rx", 200, 5), ("work", 0, 50), ("tx", 400, 5)];
const DEARER: [Cost; 3] = [("rx", 200, 5), ("work", 0, 65), ("tx", 400, 5)];
/// Sizes of burst, each with its number of bursts in a second.
const LIGHT: &[(u64, u64)] = &[(2, 1_000_000), (8, 2000), (32, 1000)];
const HEAVY: &[(u64, u64)] = &[(8, 700_000), (32, 10_000)];

fn exact(value: impl Into<Value>) -> Value {
    json!({"status": "exact", "value": value.into()})
}

/// The rows of one thread.
fn rows(probe: u64, costs: &[Cost], traffic: &[(u64, u64)]) -> Vec<Value> {
    let [bursts, packets] =
        [0, 1].map(|power| traffic.iter().map(|(size, bursts)| size.pow(power) * bursts).sum::<u64>());
    let id = |row: Value| {
        let mut id =
            json!({"thread": format!("w{probe}"), "tid": probe, "probe": probe, "metrics": {}, "off_cpu": exact(0)});
        id.as_object_mut().unwrap().extend(row.as_object().unwrap().clone());
        id
    };
    let mut rows = Vec::new();
    for (node, per_burst, per_packet) in costs {
        let studied = traffic.iter().map(|(size, _)| {
            let ticks = 50 * (per_burst + per_packet * size);
            json!({"size": size, "bursts": 50, "burst_packets": 50 * size, "calls": 50, "packets": 50 * size, "events": {"ticks": ticks}})
        });
        rows.push(id(json!({
            "level": "node", "node": node, "calls": bursts, "packets": packets, "groups": [],
            "events": {"ticks": exact(per_burst * bursts + per_packet * packets)},
            "idle": {"calls": 0, "groups": [], "events": {}}, "by_size": Value::from_iter(studied),
        })));
    }
    let time = |size: u64| costs.iter().map(|(_, per_burst, per_packet)| per_burst + per_packet * size).sum::<u64>();
    let timed = traffic.iter().map(|(size, bursts)| json!({"size": size, "bursts": bursts, "packets": size * bursts, "ticks": time(*size) * bursts}));
    let (largest, source) =
        (traffic.last().unwrap().0, json!({"node": costs[0].0, "calls": bursts, "idle_calls": 0, "packets": packets}));
    let capacity = 1e9 * largest as f64 / time(largest) as f64;
    rows.push(id(json!({
        "level": "thread", "events": {}, "busy": exact(1), "load": exact(packets as f64 / capacity),
        "capacity": {"packets_per_second": capacity, "burst": largest},
        "bursts": {"count": bursts, "by_size": Value::from_iter(timed), "sudden": [], "lead": source, "entry": [source], "probe_ticks": 0},
    })));
    rows
}

fn run(rows: Vec<Value>) -> Loop {
    Loop { seconds: 1.0, fields: json!({"rows": rows}), ..Loop::of(&[]) }
}

fn side(costs: &[Cost], traffic: &[(u64, u64)]) -> Vec<Loop> {
    vec![run(rows(1, costs, traffic)); 6]
}

#[test]
fn one_build_under_two_loads_is_unchanged() {
    let diff = gated(&side(&BUILD, LIGHT), &side(&BUILD, HEAVY));
    assert_ends(&diff, "unchanged", 0);
    assert_mentions(
        &diff["notes"],
        &["the load differed, with bursts of 2.0 packets in A and 8.3 in B", "in bursts of 8 to 32"],
    );
    // A burst of 8 takes 1,080 ns, and one of 32 takes 2,520.
    ["a", "b"].iter().for_each(|side| assert_near(&diff["total"][side], 3600.0 / 40.0));
    let gate = "diff a b --fail-above packets_per_call=-10";
    assert_eq!(stored(&side(&BUILD, HEAVY), &side(&BUILD, LIGHT)).run(gate).status, Some(1));
    assert_near(&diff["capacity"][0], 32e9 / 2520.0);
    assert_near(&diff["load"][1], 5_920_000.0 * 2520.0 / 32e9);
}

#[test]
fn a_dearer_build_is_slower_although_more_traffic_makes_its_packets_cheaper() {
    let diff = gated(&side(&BUILD, LIGHT), &side(&DEARER, HEAVY));
    assert_ends(&diff, "slower", 1);
    assert_eq!(diff["nodes"][0]["node"], "work");
    assert_near(&diff["nodes"][0]["change_percent"], 30.0);
    assert_eq!(diff["nodes"][0]["moved"], "ns_per_packet");
}

#[test]
fn a_cost_that_no_studied_burst_had_is_not_lost() {
    let mut rows = rows(1, &BUILD, HEAVY);
    rows[1]["events"]["ticks"] = exact(2 * 50 * 5_920_000);
    assert_ends(&gated(&side(&BUILD, LIGHT), &vec![run(rows); 6]), "slower", 1);
}

#[test]
fn sides_that_share_no_size_are_unclear() {
    for costs in [BUILD, DEARER] {
        let diff = gated(&side(&BUILD, &[(32, 100_000)]), &side(&costs, &[(2, 1_000_000)]));
        assert_ends(&diff, "unclear", 3);
        assert_mentions(&diff["reasons"], &["share no size"]);
    }
}

#[test]
fn runs_without_sizes_are_unclear_where_smaller_bursts_could_explain_the_change() {
    let with = |ns: f64, calls: u64| Loop::of(&[Stage { calls, ..stage("rx", 1.0, ns) }]).six();
    // Half the size can double a cost, and no more. It cannot lower one, so the first B may be faster and is no slower.
    for (ns, verdict, status) in [(100.0, "unclear", 0), (190.0, "unclear", 3), (300.0, "slower", 1)] {
        assert_ends(&gated(&with(100.0, 20_000), &with(ns, 40_000)), verdict, status);
    }
    let diff = gated(&with(190.0, 40_000), &with(100.0, 20_000));
    assert_eq!(diff["verdict"], "unclear");
    assert_mentions(&diff["reasons"], &["the load differed"]);
}

#[test]
fn the_rate_the_capacity_and_the_load_can_be_gated_on() {
    // The capacity falls by 16%, and so the load rises by 19%.
    let host = stored(&side(&BUILD, HEAVY), &side(&DEARER, HEAVY));
    for (limit, status) in
        [("capacity=-10", 1), ("capacity=-20", 0), ("load=15", 1), ("load=25", 0), ("packets_per_second=-1", 0)]
    {
        assert_eq!(host.run(&format!("diff a b --fail-above {limit}")).status, Some(status), "{limit}");
    }
    assert_mentions(host.run("diff a b").success(), &["capacity: at least 12.70M/s in A and 10.67M/s in B"]);
    let slower_traffic = stored(&side(&BUILD, HEAVY), &side(&BUILD, LIGHT));
    assert_eq!(slower_traffic.run("diff a b --fail-above packets_per_second=-10").status, Some(1));
}

#[test]
fn capacity_names_the_stage_that_gives_out_first_and_what_batching_saves() {
    // Two threads take a quarter and three quarters of the packets, and a third sends them all.
    let receiving =
        |probe, queue, bursts: u64| rows(probe, &[(queue, 200, 5), BUILD[1]], &[(2, 4 * bursts), (32, bursts / 4)]);
    let sending = rows(3, &[("ring", 0, 100), BUILD[2]], &[(2, 800_000), (32, 50_000)]);
    let host = Host::new();
    write(
        &host,
        "run.json",
        &[run([receiving(1, "rx.0.0", 50_000), receiving(2, "rx.0.1", 150_000), sending].concat()).snapshot()],
    );
    let limit = &host.json("capacity run.json")["capacity"];
    assert_eq!(limit["thread"], "w3");
    for (value, expected) in [
        (&limit["rate"], 3.2e6),
        (&limit["packets_per_second"], 32e9 / (400.0 + 32.0 * 105.0)),
        (&limit["imbalance"], 1.5),
        (&limit["nodes"][0]["per_burst"], 200.0),
        (&limit["nodes"][0]["per_packet"], 5.0),
        (&limit["nodes"][0]["in_largest"], 200.0 / 32.0 + 5.0),
    ] {
        assert_near(value, expected);
    }
    let table = host.run("capacity run.json").success();
    assert_mentions(
        &table,
        &["3.20M packets/s", "at least 8.51M, where w3 gives out first", "unevenly", "`pmuscope pcie`"],
    );
    assert_finite(&table);
    assert_eq!(host.run("capacity run.json --csv").success().lines().count(), 4);
}

#[test]
fn a_pipeline_whose_full_stage_takes_half_of_the_packets_is_not_said_to_take_all() {
    let receiving = rows(1, &[("rx", 200, 5)], &[(32, 312_500)]);
    let mut working = rows(2, &[("ring", 0, 200)], &[(32, 156_250)]);
    // The last line of a recording has the load of its own interval.
    working[1]["load"] = exact(0.02);
    let host = Host::new();
    write(&host, "run.json", &[run([receiving, working].concat()).snapshot()]);
    assert_near(&host.json("capacity run.json")["capacity"]["packets_per_second"], 5e6);
    assert_mentions(host.run("capacity run.json").success(), &["10.00M packets/s", "only 5.00M, where w2"]);
}

#[test]
fn a_polling_thread_that_shares_its_cpu_is_told_the_room_that_this_leaves() {
    let host = Host::new();
    // The thread has polled for the last 0.75 s of the second, and has been off its CPU for 60% of that.
    let judged = |switches: u64, preemptions: u64| {
        let mut rows = rows(1, &BUILD, &[(32, 100_000)]);
        rows[3]["bursts"]["idle_probe_ticks"] = json!(30_000_000);
        rows[3]["off_cpu"] = exact(450_000_000);
        rows[3]["events"] = json!({
            "ticks": exact(270_000_000),
            "context_switches": exact(switches),
            "involuntary_context_switches": exact(preemptions),
        });
        write(&host, "run.json", &[run(rows).snapshot()]);
        host.json("capacity run.json")["capacity"]["packets_per_second"].clone()
    };
    let alone = 32e9 / 2520.0;
    assert_near(&judged(3, 2), alone);
    assert!(!host.run("capacity run.json").success().contains("other tasks"));
    assert_near(&judged(150, 150), alone);
    let table = host.run("capacity run.json").success();
    assert_mentions(table, &["at most 25.2%", "leave w1 only 40.0%", "at least 5.08M, so its load is at most 63.0%"]);
}

#[test]
fn show_prints_a_stored_snapshot_and_does_not_take_a_program_for_one() {
    let host = Host::new();
    let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/../pmuscope-analysis/tests/samples/snapshot-1-capacity.json");
    std::fs::copy(sample, host.path("run.json")).unwrap();
    assert_mentions(host.run("show run.json").success(), &["route", "32000", "at least 160.0M packets/s"]);
    host.run("show missing.json").assert_fails(1, &["missing.json", "No such file"]);
    std::fs::copy("/bin/true", host.path("l2fwd")).unwrap();
    for command in ["show l2fwd", "capacity l2fwd"] {
        host.run(command).assert_fails(1, &["no application"]);
    }
}

#[test]
fn capacity_says_what_is_wrong_with_its_input() {
    let host = Host::new();
    write(&host, "old.json", &[Loop::forwarder().released().snapshot()]);
    assert_mentions(host.run("capacity old.json").success(), &["capacity is absent", "has no burst sizes"]);
    host.run("capacity missing.json").assert_fails(1, &["missing.json", "No such file"]);
    host.run("capacity nobody").assert_fails(1, &["no application"]);
    host.run("stat -e ticks --json -o stat.json -- true").success();
    host.run("capacity stat.json").assert_fails(1, &["no session's snapshot"]);
}

#[test]
fn a_report_draws_each_nodes_cost_against_the_size_of_the_bursts() {
    let page = stored(&side(&BUILD, LIGHT), &[]).run("report a -o -").success();
    let (_, chart) = page.split_once("ns per packet by packets in a burst").expect(&page);
    let heights = |node: &str| {
        let points = chart.split_once(&format!("\"><title>{node}<")).unwrap().0.rsplit_once("points=\"").unwrap().1;
        Vec::from_iter(points.split(' ').map(|point| point.split_once(',').unwrap().1.parse::<f64>().unwrap()))
    };
    // `tx` costs 205, 55 and 17.5 ns a packet, and `work` always 50.
    let (tx, work) = (heights("tx"), heights("work"));
    assert_near(&((tx[1] - tx[0]) / (tx[2] - tx[1])).into(), 150.0 / 37.5);
    assert_eq!(work, [work[0]; 3]);
}
