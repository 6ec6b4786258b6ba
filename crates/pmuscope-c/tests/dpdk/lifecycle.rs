//! Graphs and ports that come and go, and that two processes share. `lifecycle.c` is the program.

use std::path::{Path, PathBuf};

use pmuscope_lab::needs::eventually;

use crate::application::Application;
use crate::support::*;
use crate::{as_driver, compile, compile_static, eal, host, source};

/// The packets of one `walk`: 1,000 bursts of 32.
const WALK: u64 = 32_000;
const ALL_NODES: &[&str] = &["input", "output", "rx.0.0", "tx.0.0"];
const PORT_NODES: &[&str] = &["rx.0.0", "tx.0.0"];
const LATE: &str = "attached late";
const SHARED: &str = "another process may share the graphs";
const PRIMARY: &str = "--vdev net_null0";
const SECONDARY: &str = "--proc-type secondary";

/// How a process gets the plug-in.
#[derive(Clone, Copy)]
enum Plugin<'a> {
    Absent,
    Preloaded,
    /// With these options for the EAL.
    Late(&'a str),
}

fn start(host: &Host, program: &Path, plugin: Plugin, options: &str) -> Application {
    let (launcher, driver) = match plugin {
        Plugin::Absent => (host.command("env"), ""),
        Plugin::Preloaded => (host.pmuscope("run --"), ""),
        Plugin::Late(driver) => (host.command("env"), driver),
    };
    Application::start(launcher, program, &eal(&format!("{options} {driver}")))
}

fn lifecycle(host: &Host) -> PathBuf {
    compile(host, &source("lifecycle.c"), "--cflags --libs", &[])
}

fn with_races(host: &Host) -> PathBuf {
    compile(host, &source("lifecycle.c"), "--cflags --libs", &["-rdynamic", source("races.c").to_str().unwrap()])
}

/// Creates a graph, and walks it until the plug-in has wrapped both nodes.
fn create_wrapped(application: &mut Application) {
    application.order("create");
    eventually("the wrappers", || {
        application.order("walk");
        (application.order("wrapped") == 2).then_some(())
    });
}

/// Starts an epoch, walks the graph, and expects exactly those packets in each of these nodes.
#[track_caller]
fn assert_counts(host: &Host, application: &mut Application, nodes: &[&str]) {
    application.steer(host, "reset");
    assert_eq!(application.order("walk"), WALK);
    let snapshot = host.show(application.pid());
    for node in nodes {
        assert_eq!(packets(&snapshot, "lcore-0", node), WALK, "{node}: {snapshot}");
    }
}

#[test]
fn a_late_plugin_survives_200_graph_rebuilds_under_traffic() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let mut application = start(&host, &with_races(&host), Plugin::Late(&driver), PRIMARY);
    assert!(application.order("rebuild") >= 20);
    assert!(packets(&host.show(application.pid()), "lcore-1", "output") > 0);
    create_wrapped(&mut application);
    assert_counts(&host, &mut application, ALL_NODES);
    assert!(!application.notes(&host).contains("graph"));
    application.end();
}

#[test]
fn a_late_plugin_survives_200_ports_that_are_closed_under_it() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let mut application = start(&host, &with_races(&host), Plugin::Late(&driver), PRIMARY);
    assert!(application.order("replug") >= 20);
    create_wrapped(&mut application);
    assert_counts(&host, &mut application, ALL_NODES);
    application.end();
}

#[test]
fn a_late_plugin_lets_go_of_the_graphs_at_rte_eal_cleanup() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let check = |program: &Path, plugin| {
        let mut application = start(&host, program, plugin, PRIMARY);
        create_wrapped(&mut application);
        assert_counts(&host, &mut application, ALL_NODES);
        application.order("cleanup");
        application.steer(&host, "stop");
        application.steer(&host, "start");
        assert_mentions(application.end(), &[LATE]);
    };
    check(&lifecycle(&host), Plugin::Late(&driver));
    check(&compile_static(&host, &source("lifecycle.c"), &["graph"], "-Wl,--export-dynamic"), Plugin::Preloaded);
}

#[test]
fn a_primary_keeps_its_wrappers_out_of_a_graph_that_a_secondary_walks() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let program = lifecycle(&host);
    for plugin in [Plugin::Late(&driver), Plugin::Preloaded] {
        let mut primary = start(&host, &program, plugin, PRIMARY);
        create_wrapped(&mut primary);
        primary.order("share");
        let mut secondary = start(&host, &program, Plugin::Absent, SECONDARY);
        secondary.order("lookup");
        for command in ["reset", "stop", "start"] {
            primary.steer(&host, command);
            assert_eq!([secondary.order("walk"), secondary.order("wrapped")], [WALK, 0], "after {command}");
        }
        assert_mentions(primary.notes(&host), &[SHARED]);

        // A new graph could be the secondary's next.
        primary.order("create");
        assert_counts(&host, &mut primary, PORT_NODES);
        primary.steer(&host, "start");
        assert_eq!(primary.order("wrapped"), 0);

        // A secondary that is killed leaves its socket behind.
        secondary.kill();
        create_wrapped(&mut primary);
        assert_counts(&host, &mut primary, ALL_NODES);
        assert!(!primary.notes(&host).contains(SHARED));
        primary.end();
    }
}

#[test]
fn a_secondary_counts_its_ports_leaves_graphs_alone_and_outlives_its_primary() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let program = lifecycle(&host);
    for (in_primary, in_secondary) in
        [(Plugin::Absent, Plugin::Late(&driver)), (Plugin::Late(&driver), Plugin::Preloaded)]
    {
        let mut primary = start(&host, &program, in_primary, PRIMARY);
        primary.order("share");
        let mut secondary = start(&host, &program, in_secondary, SECONDARY);
        secondary.order("create");
        secondary.order("walk");
        host.show(secondary.pid());
        secondary.steer(&host, "stop");
        secondary.steer(&host, "start");
        assert_counts(&host, &mut secondary, PORT_NODES);
        assert_eq!(secondary.order("wrapped"), 0);
        assert_mentions(secondary.notes(&host), &[SHARED]);

        // The secondary's own table still has the port as started.
        primary.order("close");
        primary.end();
        secondary.steer(&host, "stop");
        secondary.steer(&host, "start");
        secondary.end();
    }
}

#[test]
fn the_note_on_lateness_ends_with_a_reset_and_comes_back_with_a_new_graph() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let mut application = start(&host, &lifecycle(&host), Plugin::Late(&driver), PRIMARY);
    for _ in 0..2 {
        create_wrapped(&mut application);
        host.show_when(application.pid(), |snapshot| snapshot["notes"].to_string().contains(LATE));
        application.steer(&host, "reset");
        assert!(!application.notes(&host).contains(LATE));
    }
    application.steer(&host, "stop");
    assert_eq!(application.order("wrapped"), 0);
    application.steer(&host, "start");
    assert_eq!(application.order("wrapped"), 2);
    assert!(!application.notes(&host).contains(LATE));
    application.end();
}

#[test]
fn a_function_that_is_put_around_a_nodes_wrapper_is_wrapped_too_and_counts_once() {
    const MISSED: &str = "found without their wrappers";
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, &lifecycle(&host), Plugin::Preloaded, PRIMARY);
    create_wrapped(&mut application);
    application.order("chain");
    eventually("a note", || application.notes(&host).contains(MISSED).then_some(()));
    assert_eq!(application.order("wrapped"), 2);
    assert_counts(&host, &mut application, ALL_NODES);
    application.steer(&host, "stop");
    application.steer(&host, "start");
    assert_counts(&host, &mut application, ALL_NODES);

    // The wrapper that the application has kept still stands for the first function.
    assert!(application.order("unchain") > 0);
    assert_counts(&host, &mut application, ALL_NODES);
    assert_eq!(application.order("unchain"), 0);
    assert!(!application.notes(&host).contains(MISSED));
    application.end();
}

#[test]
fn a_function_that_is_set_after_the_graph_is_created_misses_no_packet() {
    let Some((host, _turn)) = host() else { return };
    let mut application = start(&host, &lifecycle(&host), Plugin::Preloaded, PRIMARY);
    for (order, thread) in [("launch", "lcore-1"), ("measure", "lcore-0")] {
        assert_eq!(application.order(order), WALK);
        let snapshot = host.show(application.pid());
        assert_eq!(["input", "output"].map(|node| packets(&snapshot, thread, node)), [WALK; 2], "{snapshot}");
        assert!(!snapshot["notes"].to_string().contains("graph"), "{snapshot}");
    }
    application.end();
}
