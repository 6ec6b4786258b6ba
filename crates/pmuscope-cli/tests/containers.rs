//! Applications in other pid and mount namespaces, run by other users.

mod support;

use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use pmuscope_lab::kernel::spawn_contained;
use pmuscope_lab::require;
use serde_json::{Value, json};
use support::*;

const READERS: u32 = 61_000;
const EXPORTER: u32 = 61_001;

/// Starts the demo as pid 1 of a pod that has only the directory of segments in common with the host.
fn pod(host: &Host, uid: u32, options: &str) -> Option<Running> {
    let mut command = host.command(&format!("demo --seconds 600 --name fwd {options}"));
    command.env("PMUSCOPE_DIR", "/var/run/shared").env("RUNTIME_DIRECTORY", "/var/run").current_dir("/");
    let pod = Running(spawn_contained(command.stdout(Stdio::null()), &host.segments(), uid, uid, READERS)?);
    host.await_rows(&pod.pid());
    Some(pod)
}

#[test]
fn an_unprivileged_exporter_reads_the_pods_that_let_it_in_though_their_names_and_pids_collide() {
    require!(root);
    let bin = tempfile::tempdir().unwrap();
    let host = Host::shared(&bin);
    let open = |zone| format!("--read-group {READERS} --label zone={zone}");
    let (Some(a), Some(b), Some(_private)) =
        (pod(&host, 61_002, &open("a")), pod(&host, 61_003, &open("b")), pod(&host, 61_004, "--off"))
    else {
        return;
    };
    let exporter = Exporter::start(host.command("export --listen 127.0.0.1:0").uid(EXPORTER).gid(READERS));
    b.freeze();
    let page = exporter.scrape();
    assert_eq!(series(&page, "app_info", &[r#"app="fwd""#, r#"pid="1""#]), [1.0, 1.0]);
    assert_eq!(series(&page, "unreadable_segments", &[]), [1.0]);
    assert_eq!([r#"zone="a""#, r#"zone="b""#].map(|zone| series(&page, "app_up", &[zone])), [[1.0], [0.0]]);

    // The frozen pod stands still, so /proc and root's own reading can be compared with the exporter's.
    let snapshot = host.json(&format!("show {}", b.pid()));
    let routed = nodes(&snapshot, "route")[0]["packets"].as_f64().unwrap();
    assert_eq!(series(&page, "node_packets_total", &[r#"zone="b""#, r#"node="route""#]), [routed]);
    let [switches] = series(&page, "thread_context_switches_total", &[r#"zone="b""#])[..] else { panic!("{page}") };
    let tasks = std::fs::read_dir(format!("/proc/{}/task", b.pid())).unwrap().flatten();
    let status =
        tasks.map(|task| std::fs::read_to_string(task.path().join("status")).unwrap()).find(|s| s.contains("worker-0"));
    let lines = status.iter().flat_map(|status| status.lines()).filter(|line| line.contains("ctxt_switches"));
    assert!(
        (1.0..=lines.map(|line| line.rsplit('\t').next().unwrap().parse::<f64>().unwrap()).sum()).contains(&switches)
    );

    host.run("show 1").assert_fails(1, &["3 applications go by `1`"]);
    assert_eq!(host.json(&format!("reset {}", a.pid()))["epoch"], 2, "root steers a pod from the host");
    assert_eq!(host.json(&format!("show {}", b.pid()))["epoch"], 1);
    drop(b);
    assert_eq!(series(&exporter.scrape(), "app_info", &[r#"state="crashed""#, r#"zone="b""#]), [1.0]);
}

#[test]
fn a_reader_cannot_steer_or_write_and_an_outsider_cannot_even_read() {
    require!(root);
    let bin = tempfile::tempdir().unwrap();
    let host = Host::shared(&bin);
    let _demo = host.demo(&format!("--name fwd --read-group {READERS}"));
    let run_in = |group: u32, args: &str| Outcome::of(host.command(args).uid(EXPORTER).gid(group));

    assert_eq!(
        serde_json::from_str::<Value>(&run_in(READERS, "show fwd --json").success()).unwrap()["state"],
        "running"
    );
    run_in(READERS, "stop fwd").assert_fails(1, &["cannot steer fwd", "Permission denied"]);
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&host.files()[0].metadata().unwrap()) & 0o7777, 0o640);
    for args in ["show fwd", "record fwd", "stop fwd", "top fwd"] {
        run_in(EXPORTER, args).assert_fails(1, &["Permission denied", "--read-group"]);
    }
    assert!(!run_in(EXPORTER, "list apps --clean").success().contains("fwd"));
    assert_eq!(host.json("show fwd")["counting"], json!(true));
}

#[test]
fn a_group_that_cannot_be_let_in_gets_a_note() {
    require!(root);
    let bin = tempfile::tempdir().unwrap();
    let host = Host::shared(&bin);
    let table = Outcome::of(host.command("demo --packets 32 --read-group root").uid(EXPORTER).gid(EXPORTER)).success();
    assert_mentions(table, &["group 0 cannot read the segment", "a member of that group"]);
    let mut hidden = host.command(&format!("demo --packets 32 --read-group {READERS}"));
    std::fs::DirBuilder::new().mode(0o700).create(host.path("shut")).unwrap();
    assert_mentions(
        Outcome::of(hidden.env("PMUSCOPE_DIR", host.path("shut/in"))).success(),
        &["shut keeps group 61000"],
    );
}
