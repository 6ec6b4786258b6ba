//! Profiles in tables, in files, in `diff`, in `report` and in `top`.

use std::collections::BTreeMap;

use pmuscope_lab::needs::{eventually, program};
use serde_json::Value;

use crate::support::profiled::*;
use crate::support::*;
use crate::{compile, host, scratch};

fn text(host: &Host, file: &str) -> String {
    std::fs::read_to_string(host.path(file)).unwrap()
}

#[test]
fn folded_stacks_have_the_node_as_their_root_and_node_keeps_one() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "laps", "");
    let snapshot = profile(&host, &format!("{} -e cpu-clock --folded all.folded", program.pid()));
    let folded = text(&host, "all.folded");
    let lines = BTreeMap::from_iter(folded.lines().map(|line| line.rsplit_once(' ').unwrap()));
    let inlined = &function(of_node(&snapshot, "route"), "shared")["inlined"][0];
    assert_eq!(lines["route;shared;spin"], inlined["samples"].to_string());
    assert!(lines.contains_key("parse (idle);poll_only;spin"), "{folded}");

    let table = succeed(&mut host.pmuscope(&format!("profile {} --node route --seconds 0.1", program.pid())));
    assert!(table.contains("route: worker, ") && !table.contains("parse"), "{table}");
    let one = profile(&host, &format!("{} --node route --folded all.folded", program.pid()));
    assert!(
        of_node(&one, "parse").is_null() && text(&host, "all.folded").lines().all(|line| line.starts_with("route;"))
    );
}

#[test]
fn pprof_opens_the_file_and_finds_each_functions_samples() {
    let Some(((host, _turn), go)) = host().zip(program("go")) else { return };
    let program = Profiled::start(&host, "laps", "");
    let snapshot = profile(&host, &format!("{} -e cpu-clock --pprof run.pb", program.pid()));
    let args = ["tool", "pprof", "-top", "-sample_index=samples", "-focus=^route$", "-symbolize=none", "run.pb"];
    let table = succeed(host.command(go).args(args).env("HOME", host.path("")));
    let line = |name: &str| {
        table.lines().map(|line| Vec::from_iter(line.split_whitespace())).find(|cells| cells.last() == Some(&name))
    };
    let route = of_node(&snapshot, "route");
    // The fourth column has the samples in a function and in all that it calls.
    for (name, ours) in [("route", route), ("shared", function(route, "shared"))] {
        assert_eq!(line(name).unwrap()[3], ours["samples"].to_string(), "{table}");
    }
}

#[test]
fn diff_names_the_function_that_has_grown_and_none_when_nothing_has_changed() {
    let Some((host, _turn)) = host() else { return };
    for (file, variable) in [("before.json", "SAME"), ("after.json", "SLOW")] {
        let mut command = host.command(host.prefix.join("tests/profiled"));
        let program = Profiled::by(command.args(["laps", ""]).env(variable, "1"));
        profile(&host, &format!("{} -o {file}", program.pid()));
    }
    let diff = |args: &str| String::from_utf8(host.pmuscope(&format!("diff {args}")).output().unwrap().stdout).unwrap();
    assert_mentions(diff("before.json after.json"), &["route_only in route grew", "with a noise of"]);
    let program = Profiled::start(&host, "laps", "");
    profile(&host, &format!("{} --node parse -o one.json", program.pid()));
    assert_mentions(diff("one.json before.json"), &["functions are not compared"]);
    assert_mentions(diff("before.json before.json"), &["no function has changed"]);
    let json: Value = serde_json::from_str(&diff("before.json after.json --json")).unwrap();
    assert_eq!((&json["functions"][0]["name"], &json["functions"][0]["node"]), (&"route_only".into(), &"route".into()));
}

#[test]
fn a_symbols_name_stays_text_in_every_output() {
    let Some((host, _turn)) = host() else { return };
    let dir = scratch();
    let path = compile(&host, dir.path(), "-O2");
    succeed(host.command("objcopy").arg("--redefine-sym=shared==1+2;<script>\x1b[31m\n").arg(&path));
    let program = Profiled::by(host.command(path).args(["laps", ""]));
    profile(&host, &format!("{} -o run.json --folded run.folded", program.pid()));
    let print =
        |format: &str| succeed(&mut host.pmuscope(&format!("profile {} --seconds 0.2 {format}", program.pid())));
    succeed(&mut host.pmuscope("report run.json -o run.html"));
    let diff = succeed(&mut host.pmuscope("diff run.json run.json"));

    let (page, folded, csv) = (text(&host, "run.html"), text(&host, "run.folded"), print("--csv"));
    for output in [&print(""), &csv, &page, &folded, &diff] {
        assert!(output.contains("1+2") && !output.contains('\x1b'), "{output}");
    }
    assert!(!page.contains("<script") && page.contains("class=\"flame\""), "{page}");
    assert!(!csv.contains(",=") && !csv.contains(",\"="), "{csv}");
    assert!(folded.lines().filter(|line| line.contains("1+2")).all(|line| line.matches(';').count() == 1), "{folded}");
}

#[test]
fn enter_in_top_shows_a_nodes_functions_until_escape() {
    let Some(((host, _turn), tmux)) = host().zip(program("tmux")) else { return };
    let program = Profiled::start(&host, "laps", "");
    let tmux = |args: &[&str]| succeed(host.command(&tmux).args(["-f", "/dev/null", "-S", "tmux"]).args(args));
    let await_text = |text: &str| eventually(text, || tmux(&["capture-pane", "-p"]).contains(text).then_some(()));
    let (ours, pid) = (host.prefix.join("bin/pmuscope"), program.pid().to_string());
    tmux(&["new-session", "-d", "-x", "100", "-y", "30", ours.to_str().unwrap(), "top", &pid]);
    await_text("route");
    tmux(&["send-keys", "Enter"]);
    await_text("shared  (profiled)");
    assert!(program.is_profiled());
    tmux(&["send-keys", "Escape"]);
    eventually("the profile's end", || (!program.is_profiled()).then_some(()));
    tmux(&["kill-server"]);
}
