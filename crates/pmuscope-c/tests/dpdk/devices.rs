//! Event devices, crypto devices and vhost. `devices.c` is the program, and its rounds are the expected values.

use serde_json::Value;

use crate::application::Application;
use crate::support::*;
use crate::{as_driver, compile, eal, host, source};

const ROUNDS: u64 = 3000;
const SAMPLINGS: [&str; 3] = ["--sample 1", "--sample 7", "--budget 1"];

fn start(host: &Host, launcher: std::process::Command, devices: &str) -> Application {
    let program = compile(host, &source("devices.c"), "--cflags --libs", &["-lrte_bus_vdev"]);
    let mut application = Application::start(launcher, &program, &eal(&format!("--no-shconf {devices}")));
    application.order("events 0");
    host.show(application.pid());
    application
}

/// Runs an order in an epoch of its own.
fn epoch(host: &Host, application: &mut Application, sampling: &str, order: &str) -> Value {
    application.steer(host, &format!("start {sampling}"));
    application.order(&format!("{order} {ROUNDS}"));
    host.show(application.pid())
}

/// Expects each node's calls, packets and empty polls in one round.
#[track_caller]
fn assert_rounds(snapshot: &Value, nodes: &[(&str, [u64; 3])]) {
    for (node, in_round) in nodes {
        let found = calls_packets_and_idle(row(snapshot, "lcore-1", node));
        assert_eq!(found, in_round.map(|count| count * ROUNDS), "{node}: {snapshot}");
    }
    assert!(!snapshot["notes"].to_string().contains("missing"), "{snapshot}");
}

#[test]
fn an_application_with_no_port_has_nodes_for_its_event_and_crypto_devices() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --"), "");
    for sampling in SAMPLINGS {
        for (order, size, input, output, device) in [
            ("events", 8, "event.dequeue.0.1", "event.enqueue.0.0", "event_sw0"),
            ("single", 1, "event.dequeue.0.1", "event.enqueue.0.0", "event_sw0"),
            ("crypto", 8, "crypto.dequeue.0.1", "crypto.enqueue.0.1", "crypto_null0"),
        ] {
            let snapshot = epoch(&host, &mut application, sampling, order);
            assert_rounds(&snapshot, &[(input, [1, size, 1]), (output, [1, size, 0])]);
            assert_eq!(packets(&snapshot, "lcore-1", "app"), size * ROUNDS, "{snapshot}");
            assert_eq!(row(&snapshot, "lcore-1", input)["device"], device);
            assert!(row(&snapshot, "lcore-1", output)["events"]["ticks"]["value"].as_u64() > Some(0), "{snapshot}");
        }
        application.order("restart 1");
    }

    application.steer(&host, "stop");
    let stopped = host.show(application.pid());
    assert_eq!(application.order("events 10"), 80);
    assert_eq!(rows(&host.show(application.pid()), "lcore-1"), rows(&stopped, "lcore-1"));
    application.end();
}

#[test]
fn packets_that_come_back_from_a_crypto_device_count_once_in_their_thread() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --"), "--vdev net_null0");
    for sampling in SAMPLINGS {
        let snapshot = epoch(&host, &mut application, sampling, "ipsec");
        assert_rounds(&snapshot, &["rx.0.0", "app", "crypto.enqueue.0.1", "tx.0.0"].map(|node| (node, [1, 8, 0])));
        assert_rounds(&snapshot, &[("crypto.dequeue.0.1", [1, 8, 1])]);
    }
    application.end();
}

#[test]
fn a_packet_that_passes_from_one_thread_to_the_next_counts_once_in_their_sum() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --"), "--vdev net_null0");
    assert_eq!(application.order("relay 24"), 192);
    let snapshot = host.show(application.pid());
    assert_eq!(["lcore-0", "lcore-1"].map(|thread| packets(&snapshot, thread, "app")), [192; 2]);

    let page = host.exporter().scrape();
    for series in ["pmuscope_node_packets_total", "pmuscope_node_measured_packets_total"] {
        let line = page.lines().find(|line| line.starts_with(series) && line.contains(r#"node="app""#));
        assert!(line.is_some_and(|line| line.ends_with(" 192")), "{page}");
    }
    std::fs::write(host.path("run.json"), snapshot.to_string()).unwrap();
    let limit: Value = serde_json::from_str(&succeed(&mut host.pmuscope("capacity run.json --json"))).unwrap();
    assert_eq!((limit["capacity"]["rate"].as_f64().unwrap() * limit["seconds"].as_f64().unwrap()).round(), 192.0);
    application.end();
}

#[test]
fn a_pipeline_that_makes_its_events_is_divided_by_those_and_its_counters_never_fall() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --"), "--vdev net_null0");
    assert_eq!(application.order("consume 20"), 160);
    let snapshot = host.show(application.pid());
    assert_eq!(packets(&snapshot, "lcore-1", "event.dequeue"), 320);
    std::fs::write(host.path("run.json"), snapshot.to_string()).unwrap();
    let limit: Value = serde_json::from_str(&succeed(&mut host.pmuscope("capacity run.json --json"))).unwrap();
    assert_eq!((limit["capacity"]["rate"].as_f64().unwrap() * limit["seconds"].as_f64().unwrap()).round(), 160.0);

    // Lcore 1 becomes a later stage when the main lcore first receives.
    let exporter = host.exporter();
    let of_app = || {
        let page = exporter.scrape();
        let line =
            page.lines().find(|line| line.starts_with("pmuscope_node_packets_total") && line.contains(r#""app""#));
        line.and_then(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).expect(&page)
    };
    let before = of_app();
    application.order("relay 1");
    assert!(before == 320 && of_app() > before);
    application.end();
}

#[test]
fn vhost_has_nodes_with_its_drops_and_a_virtio_port_has_its_failed_allocations() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, host.pmuscope("run --"), "");
    for sampling in SAMPLINGS {
        let snapshot = epoch(&host, &mut application, sampling, "vhost");
        assert_rounds(&snapshot, &[("vhost.rx.0.1", [1, 8, 1]), ("vhost.tx.0.0", [1, 8, 0]), ("rx.0.0", [1, 8, 0])]);
        assert_eq!(row(&snapshot, "lcore-1", "vhost.tx.0.0")["dropped"], 0);
        assert_eq!(row(&snapshot, "lcore-1", "vhost.rx.0.1")["device"], "vhost.sock");
    }

    application.steer(&host, "reset");
    let refused = application.order("full 100");
    let snapshot = host.show(application.pid());
    let sending = row(&snapshot, "lcore-1", "vhost.tx.0.0");
    assert!(refused > 0 && sending["dropped"] == refused && sending["packets"] == 800 - refused, "{sending}");

    let failures = application.order("starve 10");
    assert!(failures > 0);
    host.show_when(application.pid(), |snapshot| resource(snapshot, "port", "0")["alloc_failures"] == failures);
    application.end();
}

#[test]
fn a_late_plugin_follows_devices_that_start_again() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let mut application = start(&host, host.command("env"), &driver);
    for _ in 0..2 {
        for (order, node) in [("events", "event.dequeue.0.1"), ("crypto", "crypto.dequeue.0.1")] {
            // A late plug-in is not told that a launch has ended, so the first epoch starts inside the last loop's burst.
            epoch(&host, &mut application, "", order);
            assert_eq!(packets(&epoch(&host, &mut application, "", order), "lcore-1", node), 8 * ROUNDS);
        }
        application.order("restart 1");
    }
    assert_mentions(application.notes(&host), &["cannot wrap vhost's functions"]);
    application.end();
}
