//! VPP's CLI, startup.conf, and our own commands from outside.

use crate::process::*;
use crate::support::*;

#[test]
#[ignore = "needs cargo xtask vpp"]
fn the_commands_steer_the_session_and_never_stop_the_workers() {
    let mut vpp = Vpp::with_section("");
    assert_mentions(vpp.cli("show pmuscope"), &["Counting is off", "pmuscope start"]);
    vpp.stream("198.51.100.2", "rate 1e6");
    vpp.order("pmuscope start -e ticks,page-faults --sample 8");
    let epoch = vpp.show()["epoch"].clone();
    assert_mentions(vpp.cli("pmuscope start --sample 0"), &["--sample is `0`"]);
    assert_mentions(vpp.cli("pmuscope start -b no-such-bundle"), &["no-such-bundle"]);
    assert_mentions(vpp.cli("pmuscope reset now"), &["takes no parameters"]);
    assert_mentions(vpp.cli("show pmuscope nothing"), &["unknown input"]);
    assert_mentions(vpp.cli("show pmuscope bundles"), &["inst-and-clock", "topdown"]);
    assert_mentions(vpp.cli("show pmuscope sources"), &["software"]);
    assert_mentions(vpp.cli("show pmuscope"), &["vpp_wk_0", "one burst in 8", "page-faults", "ip4-lookup"]);
    // A script's next line is no option of the command before it.
    assert_mentions(vpp.cli("pmuscope stop\nshow pmuscope\nshow pmuscope sources"), &["Counting is off", "software"]);
    // VPP would have taken the barrier before it ran any of those commands, and so within this epoch.
    let snapshot = vpp.show();
    assert_eq!((&snapshot["epoch"], &snapshot["counting"]), (&epoch, &false.into()));
    assert!(rows(&snapshot, WORKER).iter().all(|row| row["node"] != "barrier"), "{snapshot}");
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn it_is_an_ordinary_session_from_outside() {
    let mut vpp = Vpp::with_section("pmuscope { --off --output last.json }");
    vpp.stream("198.51.100.2", "rate 2e6");
    let ours = |args: &str| succeed(&mut vpp.host.pmuscope(args));
    ours("start vpp --histogram --budget 5");
    assert_mentions(ours("record vpp -I 100 --seconds 1"), &["ip4-lookup"]);
    assert_mentions(ours("show vpp"), &["p99", "against a budget of 5%"]);
    let snapshot = vpp.show();
    let worker = thread_row(&snapshot, WORKER);
    assert!(worker["capacity"]["packets_per_second"].as_f64() > Some(1.9e6), "{worker}");
    assert_mentions(ours("capacity vpp"), &[WORKER, "ip4-lookup"]);
    assert_mentions(vpp.host.exporter().scrape(), &[r#"app="vpp""#, r#"node="ip4-rewrite""#]);
    assert_mentions(vpp.host.top(vpp.pid(), "ip4-lookup").unwrap(), &[WORKER]);

    let profile: serde_json::Value = serde_json::from_str(&ours("profile vpp --seconds 1 -F 4999 --json")).unwrap();
    assert_mentions(&row(&profile, WORKER, "ip4-lookup")["profile"]["functions"][0]["name"], &["ip4_lookup"]);
    ours("start vpp --sample 1 --trace node --trace-trigger 5us --trace-dir traces");
    std::thread::sleep(std::time::Duration::from_millis(300));
    vpp.terminate();
    assert_mentions(succeed(&mut vpp.host.pmuscope("trace report traces")), &["slow", "ip4-rewrite"]);
    assert_eq!(vpp.host.json("last.json")["state"], "closed");
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn vpp_forwards_on_whatever_cannot_be_counted() {
    let mut vpp = Vpp::with_section("pmuscope { --sampel 4 }");
    assert_mentions(vpp.cli("show pmuscope"), &["section of startup.conf is ignored", "--sampel"]);
    assert_mentions(vpp.cli("show log"), &["section of startup.conf is ignored"]);
    vpp.order("pmuscope start bundle page-faults");
    assert_eq!(vpp.show()["bundle"], "page-faults");
    drop(vpp);

    let mut vpp = pmuscope_lab::kernel::on_thread(|| {
        pmuscope_lab::guard::deny(libc::SYS_perf_event_open, libc::EPERM);
        Vpp::with_section("pmuscope { -e ticks,page-faults }")
    });
    vpp.forward(1000);
    assert_mentions(vpp.cli("show pmuscope"), &["page-faults absent", "refused perf_event_open", "ip4-rewrite"]);
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn a_plugin_for_another_release_is_refused_with_the_command_that_builds_the_right_one() {
    let host = Host::new().unwrap();
    let header = std::fs::read_to_string(prefix().join("include/vpp/app/version.h")).unwrap();
    let version = header.lines().find(|line| line.contains("VPP_BUILD_VER")).unwrap().split('"').nth(1).unwrap();
    let mut plugin = std::fs::read(host.prefix.join("lib/vpp_plugins/pmuscope_plugin.so")).unwrap();
    for start in 0..plugin.len() {
        if plugin[start..].starts_with(version.as_bytes()) {
            plugin[start..][..5].copy_from_slice(b"19.08");
        }
    }
    std::fs::write(host.path("pmuscope_plugin.so"), plugin).unwrap();
    let mut vpp = Vpp::start(host, Setup::default());
    assert_mentions(vpp.log(), &["pmuscope_plugin.so was built for VPP 19.08", version, "cargo xtask dist --vpp"]);
    assert_mentions(vpp.cli("show pmuscope"), &["unknown input"]);
    vpp.forward(1000);
    assert_eq!(vpp.runtime()["ip4-rewrite"].vectors, 1000);
}
