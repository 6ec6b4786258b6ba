//! The telemetry socket, through a client that refuses what DPDK could not carry.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;

use pmuscope::Session;
use pmuscope_lab::kernel::{Resource, unprivileged, with_limit};
use pmuscope_lab::needs::{isolated, isolated_with};
use pmuscope_lab::require;
use pmuscope_lab::telemetry::{Client, items, text};
use serde_json::json;

use crate::support::*;

fn socket(session: &Session) -> String {
    json(&session.snapshot())["control"]["socket"].as_str().unwrap().to_owned()
}

/// Runs `body` with a fresh RUNTIME_DIRECTORY.
macro_rules! with_runtime_dir {
    (|$dir:ident| $body:expr) => {{
        let scratch = tempfile::tempdir().unwrap();
        isolated_with(&[("RUNTIME_DIRECTORY", scratch.path().to_str().unwrap())], || {
            let $dir = &Path::new(&std::env::var("RUNTIME_DIRECTORY").unwrap()).canonicalize().unwrap();
            $body
        })
    }};
}

#[test]
fn it_answers_the_commands_that_every_dpdk_application_has() {
    let session = open("-e ticks");
    let client = Client::connect(socket(&session)).unwrap();
    let greeting = client.receive().unwrap();
    assert_eq!((&greeting["pid"], &greeting), (&std::process::id().into(), &client.ask("/info")));

    let pmu = ["bundles", "info", "nodes", "reset", "start", "stats", "stop", "threads", "trace_save"];
    let names: Vec<String> =
        ["/", "/help", "/info"].map(String::from).into_iter().chain(pmu.map(|c| format!("/pmu/{c}"))).collect();
    assert_eq!(client.ask("/"), json!(names));
    for name in names {
        assert!(client.ask(&format!("/help,{name}"))[&name].is_string());
    }
    assert!(client.ask("/help").is_string() && client.ask("/help,/none").is_null() && client.ask("/none,x").is_null());
    let bundles = client.list("/pmu/bundles", "bundles").0;
    assert!(["inst-and-clock", "topdown"].iter().all(|name| bundles.iter().any(|bundle| bundle["name"] == *name)));
    assert_mentions(text(&client.ask("/pmu/trace_save"), "error"), &["traces nothing"]);
}

#[test]
fn long_lists_are_paged_and_lose_nothing() {
    let session = open("--sample 1");
    let names: Vec<String> = (0..1024).map(|n| format!("{n:04} \"\\\n\x1b[2J\u{9b}é{:\u{1}<40}", "")).collect();
    for thread in ["a", "b"] {
        let mut probe = session.probe(thread).unwrap();
        (1..).zip(&names).for_each(|(packets, name)| probe.lap(session.node(name).unwrap(), packets));
    }
    let client = client(&session);
    let (nodes, pages) = client.list("/pmu/nodes", "nodes");
    assert!(pages > 4 && nodes.iter().map(|node| &node["name"]).eq(&names));

    let (rows, _) = client.list("/pmu/stats", "rows");
    let snapshot = session.snapshot();
    assert_eq!(rows.len(), 2048);
    for (index, (sent, row)) in rows.iter().zip(snapshot.nodes()).enumerate() {
        assert_eq!([&sent["thread"], &sent["node"]], [["a", "b"][index / 1024], &names[index % 1024]]);
        assert_eq!([&sent["packets"], &sent["events"]["0"]["value"]], [index as u64 % 1024 + 1, exact(row, "ticks")]);
        assert_eq!(text(&sent["metrics"]["0"], "value").parse().ok(), row.metric("ticks_per_packet").unwrap().get());
    }

    let session = open("-e ticks");
    (0..100).for_each(|n| drop(session.probe(&n.to_string()).unwrap()));
    let (threads, pages) = crate::support::client(&session).list("/pmu/threads", "threads");
    assert_mentions(&threads[0]["load"]["reason"], &["no packets"]);
    assert!(pages > 1 && threads.iter().map(|thread| text(thread, "thread")).eq((0..100).map(|n| n.to_string())));
}

#[test]
fn a_row_or_a_text_that_is_too_long_for_one_piece_goes_on_in_the_next() {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    let metrics: String = (0..600).map(|n| format!("m{n:040} = {{ formula = '{n} * packets' }}\n")).collect();
    fs::write(&file, format!("[events]\nt = 'ticks'\n[metrics]\n{metrics}")).unwrap();
    let label = "é".repeat(300);
    let session = open(&format!("-b {} --label long={label}", file.path().display()));
    session.probe("w").unwrap().lap(session.node("n").unwrap(), 2);

    let client = client(&session);
    let (parts, pages) = client.list("/pmu/stats", "rows");
    assert!(pages > 2 && parts[0]["node"] == "n" && parts[1..].iter().all(|part| part["continued"] == 1));
    let values = parts.iter().flat_map(|part| items(&part["metrics"])).map(|metric| text(&metric, "value"));
    assert!(values.eq((0..600).map(|n| (2 * n).to_string())));
    assert_eq!(text(&client.list("/pmu/info", "details").0[0], "value"), label);
}

#[test]
fn a_cursor_does_not_outlive_its_epoch() {
    let session = open("-e ticks");
    (0..1024).for_each(|n| _ = session.node(&n.to_string()).unwrap());
    let client = client(&session);
    let request = format!("/pmu/nodes,{}", client.order("/pmu/nodes")["next"]);
    assert_eq!(client.order(&request)["nodes"]["0"]["name"], "256");
    client.order("/pmu/reset");
    assert_mentions(text(&client.ask(&request), "error"), &["not of this epoch"]);
    assert_mentions(text(&client.ask("/pmu/stats,-1"), "error"), &["`-1` is not a cursor"]);
}

#[test]
fn garbage_and_oversized_requests_get_one_reply_each_and_change_nothing() {
    let session = open("-e ticks");
    let client = client(&session);
    let oversized = format!("/pmu/start,--sample 1{}", "0".repeat(100_000));
    assert_mentions(text(&client.ask(&oversized), "error"), &["limit of 1023 bytes"]);
    let mut random = fastrand::Rng::with_seed(1);
    for prefix in ["", "/pmu/stats,", "/pmu/start,-e ", "/help,", "/pmu/stop,x"].into_iter().cycle().take(500) {
        let garbage: Vec<u8> = (0..random.usize(1..1500)).map(|_| random.u8(..) >> random.u8(..2)).collect();
        assert!(client.try_send(&[prefix.as_bytes(), &garbage].concat()));
        assert_eq!(client.receive().unwrap().as_object().unwrap().len(), 1);
    }
    let info = client.order("/pmu/info\n");
    assert_eq!([&info["epoch"], &info["counting"]], [1, 1]);
}

#[test]
fn silent_deaf_and_surplus_clients_hold_up_no_other() {
    let session = open("-e ticks");
    (0..1024).for_each(|n| _ = session.node(&format!("{n:064}")).unwrap());
    let (regular, deaf) = (client(&session), client(&session));
    regular.order("/pmu/info");
    // It asks until the socket is full both ways, and reads nothing.
    let mut asked = 0;
    for _ in 0..100 {
        asked += std::iter::from_fn(|| deaf.try_send(b"/pmu/nodes").then_some(())).take(1000).count();
        regular.order("/pmu/info");
    }
    assert!(!deaf.try_send(b"/pmu/nodes"));

    let silent: Vec<Client> = (0..200).map(|_| client(&session)).collect();
    for client in [&regular, &client(&session)] {
        assert_eq!(client.order("/pmu/info")["nodes"], 1024);
    }
    assert!(silent[0].receive().is_none(), "the oldest silent client is displaced");
    assert!((0..asked).all(|_| deaf.receive().unwrap()["/pmu/nodes"]["next"].is_u64()), "a slow client loses no reply");
    session.close().unwrap();
    assert!(regular.receive().is_none());
}

#[test]
fn with_no_descriptor_left_it_serves_its_clients_and_takes_new_ones_later() {
    isolated(|| {
        let session = open("-e ticks");
        let (early, path) = (client(&session), socket(&session));
        let late = with_limit(Resource::Nofile, 64, || {
            let mut hoard: Vec<_> = std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect();
            hoard.pop();
            let late = Client::connect(&path).unwrap();
            (0..3).for_each(|_| drop(early.order("/pmu/info")));
            late
        });
        assert!(late.receive().is_some());
    });
}

#[test]
fn a_live_socket_is_left_alone_and_a_dead_one_replaced() {
    with_runtime_dir!(|dir| {
        let path = dir.join("dpdk/pmuscope-a_b/dpdk_telemetry.v2");
        let (first, second) = (open("--name a/b"), open("--name a/b"));
        assert_eq!([socket(&first), socket(&second)], ["", ":1"].map(|suffix| format!("{}{suffix}", path.display())));
        let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(path.ancestors().take(3).map(mode).collect::<Vec<_>>(), [0o600, 0o700, 0o700]);

        drop(first);
        drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
        let third = open("--name a/b");
        assert_eq!(Path::new(&socket(&third)), path);
        drop((second, third));
        assert_eq!(fs::read_dir(dir.join("dpdk")).unwrap().count(), 0);
    });
}

#[test]
fn another_user_can_neither_connect_nor_plant_a_directory_or_link() {
    require!(root);
    with_runtime_dir!(|dir| {
        let (dpdk, bait) = (dir.join("dpdk"), dir.join("bait"));
        fs::create_dir(&bait).unwrap();
        let assert_avoided = || {
            let session = open("--name fwd");
            assert_mentions(notes(&session.snapshot()), &["dpdk-telemetry.py will not find", "another user"]);
            assert!(!socket(&session).starts_with(dir.to_str().unwrap()) && fs::read_dir(&bait).unwrap().count() == 0);
            assert_eq!(client(&session).order("/pmu/stop")["counting"], 0, "it can still be steered");
            let error = unprivileged(false, || Client::connect(socket(&session)).unwrap_err());
            assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied);
        };
        symlink(&bait, &dpdk).unwrap();
        std::os::unix::fs::lchown(&dpdk, Some(65534), None).unwrap();
        assert_avoided();

        fs::remove_file(&dpdk).unwrap();
        fs::rename(&bait, &dpdk).and_then(|()| symlink(&dpdk, &bait)).unwrap();
        fs::set_permissions(&dpdk, Permissions::from_mode(0o777)).unwrap();
        assert_avoided();
        fs::set_permissions(&dpdk, Permissions::from_mode(0o755))
            .and_then(|()| chown(&dpdk, Some(65534), None))
            .unwrap();
        assert_avoided();
    });
}
