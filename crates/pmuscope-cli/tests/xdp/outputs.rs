//! The rows in the tables, in `diff` and `report`, in the exporter and in `top`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use pmuscope_lab::bpf::{Code, Hook, XDP_DROP};
use pmuscope_lab::kernel::{allowed_cpus, pin};
use pmuscope_lab::needs::{eventually, two_cpus};

use crate::pair::*;
use crate::support::terminal::Terminal;
use crate::support::*;

/// Runs `body` while packets are sent from two CPUs in turn.
fn under_traffic(body: impl FnOnce() + Send) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for cpu in allowed_cpus().into_iter().take(2).cycle().take_while(|_| !is_done.load(Relaxed)) {
                pin(cpu);
                send(1000);
            }
        });
        let outcome = scope.spawn(body).join();
        is_done.store(true, Relaxed);
        outcome.unwrap();
    });
}

#[test]
fn the_table_has_each_cpu_the_errors_and_the_programs_functions() {
    on_pair(|host| {
        if !two_cpus() {
            return None;
        }
        let _attached = Code::named("fw").calling("lookup", 3000).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        under_traffic(|| {
            let table = host.run("xdp --seconds 0.5 -F 4999 -e cpu-clock -o run.json").success();
            let parts = ["packets on far, by rx_packets", "all CPUs", "cpu-clock/pkt (ns)", "±", "lookup  ([bpf])"];
            assert_mentions(&table, &parts);
            assert_eq!(table.matches("as its part of the above").count(), 2, "{table}");
            let csv = host.run("xdp --seconds 0.2 -I 100 -e cpu-clock --csv").success();
            assert!(csv.starts_with("elapsed,seconds,node,packets,cpu-clock,cpu-clock_per_packet,error\n"), "{csv}");
        });
        let snapshot: serde_json::Value =
            serde_json::from_str(&std::fs::read_to_string(host.path("run.json")).unwrap()).unwrap();
        let row = nodes(&snapshot, "xdp.fw")[0];
        let [count, samples, error] = [&row["events"]["cpu-clock"]["value"], &row["profile"]["samples"], &row["error"]]
            .map(|number| number.as_f64().unwrap());
        let by_cpu: f64 = row["by_cpu"].as_array().unwrap().iter().map(|cpu| cpu["count"].as_f64().unwrap()).sum();
        // A count of N samples has a standard deviation of the root of N.
        assert!(by_cpu == count && (error / count * samples.sqrt() - 1.96).abs() < 0.1, "{row}");
        Some(())
    });
}

#[test]
fn diff_names_the_program_that_has_grown_and_report_draws_its_intervals() {
    on_pair(|host| {
        for (file, length) in [("a.json", 1000), ("b.json", 20_000)] {
            let _attached =
                Code::named("fw").calling("lookup", length).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
            under_traffic(|| _ = host.run(&format!("xdp -I 100 --seconds 1 -F 4999 -o {file}")).success());
        }
        let diff = host.json("diff a.json b.json");
        assert_eq!((&diff["entry"][0], &diff["runs"][0]), (&"driver".into(), &1.into()), "{diff}");
        assert_eq!((&diff["nodes"][0]["node"], &diff["functions"][0]["name"]), (&"xdp.fw".into(), &"lookup".into()));
        // A run is the sum of its intervals.
        let lines = std::fs::read_to_string(host.path("a.json")).unwrap();
        let intervals = Watched(lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect());
        let event = intervals.0[0]["profiling"]["event"].as_str().unwrap();
        let cost =
            intervals.total("xdp.fw", &format!("/events/{event}/value")) as f64 / intervals.packets("driver") as f64;
        assert!((diff["nodes"][0]["a"].as_f64().unwrap() / cost - 1.0).abs() < 1e-9, "{cost}: {diff}");

        host.run("report a.json -o page.html").success();
        assert_mentions(std::fs::read_to_string(host.path("page.html")).unwrap(), &["xdp.fw", "lookup", "Over time"]);
        Some(())
    });
}

#[test]
fn the_exporter_has_the_packets_and_the_cost_of_each_node() {
    on_pair(|host| {
        let _attached = Code::named("fw").working(3000).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        shell("ip link set lo up");
        for (flags, label) in [("", r#"app="xdp""#), ("far --per-thread", r#"thread="CPU"#)] {
            let (exporter, labels) = (host.export(&format!("--xdp {flags}")), [r#"node="xdp.fw""#, label]);
            for round in 1..=2 {
                send(many());
                let page = exporter.scrape();
                assert_eq!(series(&page, "node_packets_total", &labels)[0], (round * many()) as f64, "{page}");
                assert!(series(&page, "node_measured_events_total", &labels)[0] > 0.0);
                assert!(series(&page, "node_samples_total", &labels[..1])[0] > 0.0);
            }
        }
        Some(())
    });
}

#[test]
fn top_shows_the_nodes_each_cpu_and_a_programs_functions() {
    on_pair(|host| {
        let _attached = Code::named("fw").calling("lookup", 20_000).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        let terminal = Terminal::open(host.variables(), "--xdp far")?;
        under_traffic(|| {
            let is_first = |screen: String| screen.lines().nth(3).is_some_and(|line| line.starts_with("xdp.fw"));
            eventually("the program to lead", || {
                is_first(terminal.showing(&["xdp on far", "driver", "±"])).then_some(())
            });
            terminal.press(&["t"]);
            terminal.showing(&["each CPU's part", &format!("CPU{}", allowed_cpus()[0])]);
            terminal.press(&["t", "Enter"]);
            terminal.showing(&["samples of", "function"]);
        });
        Some(())
    });
}
