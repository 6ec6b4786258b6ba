//! Our functions' shares against those of `perf record`, on the same thread at the same time.

use std::collections::BTreeMap;

use pmuscope_lab::needs::say;
use serde_json::Value;

use crate::support::profiled::functions;
use crate::support::{Host, rows, succeed};

/// Expects each of perf's five leading functions to have a share within three points of ours, over all of a thread's nodes.
///
/// perf has only addresses where a file is stripped, so those count by their file, as does our own code.
#[track_caller]
pub(crate) fn assert_agree(host: &Host, name: &str, pid: u32, thread: &str) {
    let tid = rows(&host.show_when(pid, |now| !rows(now, thread).is_empty()), thread)[0]["tid"].to_string();
    let mut record = host.command("perf");
    record.args([
        "record",
        "-q",
        "-N",
        "-e",
        "cpu-clock",
        "-F",
        "1499",
        "-o",
        "perf.data",
        "-t",
        &tid,
        "--",
        "sleep",
        "5",
    ]);
    let mut record = record.spawn().unwrap();
    let json = succeed(&mut host.pmuscope(&format!("profile {pid} -e cpu-clock -F 997 --json")));
    assert!(record.wait().unwrap().success());

    let key = |function: &str, object: &str| match function {
        _ if object.contains("pmuscope") => "[pmuscope]".to_owned(),
        _ if function.starts_with("[unknown]") || function.starts_with(object) => object.to_owned(),
        _ => function.split('@').next().unwrap().to_owned(),
    };
    let (mut ours, mut theirs) = (BTreeMap::<String, f64>::new(), BTreeMap::<String, f64>::new());
    let snapshot: Value = serde_json::from_str(&json).unwrap();
    for row in rows(&snapshot, thread) {
        for function in [&row["profile"], &row["idle"]["profile"]].into_iter().flat_map(functions) {
            let [name, object] = ["name", "object"].map(|field| function[field].as_str().unwrap());
            *ours.entry(key(name, object)).or_default() += function["samples"].as_f64().unwrap();
        }
    }
    for line in succeed(host.command("perf").args(["script", "-i", "perf.data", "-F", "ip,sym,dso"])).lines() {
        let [_, function, path] = Vec::from_iter(line.split_whitespace())[..] else { continue };
        *theirs.entry(key(function, path.trim_matches(['(', ')']).rsplit('/').next().unwrap())).or_default() += 1.0;
    }

    let share = |samples: &BTreeMap<String, f64>, key: &str| {
        100.0 * samples.get(key).unwrap_or(&0.0) / samples.values().sum::<f64>()
    };
    let mut leading = Vec::from_iter(theirs.keys());
    leading.sort_by(|a, b| theirs[*b].total_cmp(&theirs[*a]));
    assert!(leading.len() >= 3, "{theirs:?}");
    for function in leading.into_iter().take(5) {
        let (own, perfs) = (share(&ours, function), share(&theirs, function));
        say(&format!("{name}: {function} has {own:.1}%, and {perfs:.1}% by perf"));
        assert!((own - perfs).abs() <= 3.0, "{ours:?}\n{theirs:?}");
    }
}
