//! Running and profiling `tests/c/profiled.c`.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use pmuscope_lab::needs::eventually;
use serde_json::Value;

use super::{Host, row, succeed};

/// Dropping this kills the program.
pub(crate) struct Profiled(Child);

impl Profiled {
    /// `kind` and `options` are the program's two arguments.
    pub(crate) fn start(host: &Host, kind: &str, options: &str) -> Self {
        Self::by(host.command(host.prefix.join("tests/profiled")).args([kind, options]))
    }

    pub(crate) fn by(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        Self(child)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Whether the program has a profiler's log of claims mapped.
    pub(crate) fn is_profiled(&self) -> bool {
        std::fs::read_to_string(format!("/proc/{}/maps", self.pid())).unwrap().contains("pmuscope-claims")
    }

    /// Has the program exit by itself.
    pub(crate) fn end(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Profiled {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Takes a short profile, again if need be, until one has a few hundred samples.
#[track_caller]
pub(crate) fn profile(host: &Host, args: &str) -> Value {
    eventually("enough samples", || {
        let json = succeed(&mut host.pmuscope(&format!("profile {args} --seconds 0.4 -F 4999 --json")));
        let snapshot: Value = serde_json::from_str(&json).unwrap();
        if snapshot["profiling"]["samples"].as_u64() > Some(700) { Some(snapshot) } else { None }
    })
}

pub(crate) fn functions(profile: &Value) -> &[Value] {
    profile["functions"].as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub(crate) fn function<'a>(profile: &'a Value, name: &str) -> &'a Value {
    let found = functions(profile).iter().find(|function| function["name"] == name);
    found.unwrap_or_else(|| panic!("no function {name} in {profile}"))
}

#[track_caller]
pub(crate) fn of_node<'a>(snapshot: &'a Value, node: &str) -> &'a Value {
    &row(snapshot, "worker", node)["profile"]
}

/// Takes profiles until each node has so many samples in the program's own functions, and expects the shares in its comment.
pub(crate) fn assert_known_shares(take_profile: impl Fn() -> Value, least_samples: f64) {
    let known = [
        ("parse", "/profile", &[("parse_only", 75.0), ("shared", 25.0)][..]),
        ("route", "/profile", &[("route_only", 25.0), ("shared", 75.0)]),
        ("parse", "/idle/profile", &[("poll_only", 100.0)]),
    ];
    let mut sums = known.map(|_| BTreeMap::<String, f64>::new());
    eventually("enough samples", || {
        let snapshot = take_profile();
        for ((node, part, _), sum) in known.iter().zip(&mut sums) {
            for function in functions(row(&snapshot, "worker", node).pointer(part).unwrap()) {
                let name = function["name"].as_str().unwrap();
                if name.ends_with("_only") || name == "shared" {
                    *sum.entry(name.to_owned()).or_default() += function["samples"].as_f64().unwrap();
                }
            }
        }
        sums[..2].iter().all(|sum| sum.values().sum::<f64>() >= least_samples).then_some(())
    });
    for ((node, part, shares), sum) in known.iter().zip(&sums) {
        assert_eq!(sum.len(), shares.len(), "a sample is in a node that it did not run in: {node}{part} has {sum:?}");
        for (name, expected) in *shares {
            let share = 100.0 * sum[*name] / sum.values().sum::<f64>();
            assert!((share - expected).abs() <= 3.0, "{name} is {share:.1}% of {node}{part}: {sum:?}");
        }
    }
}
