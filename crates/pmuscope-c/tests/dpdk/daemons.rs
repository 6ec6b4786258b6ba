//! An application that is stopped by a signal, and one that was started without the plug-in.

use pmuscope_lab::needs::eventually;
use pmuscope_lab::testpmd::Testpmd;
use rustix::process::{Pid, Signal, kill_process};

use crate::application::Application;
use crate::support::*;
use crate::{as_driver, compile, eal, host, source};

#[test]
fn an_application_with_no_handler_is_ended_by_sigterm_and_keeps_its_output() {
    let Some((host, _turn)) = host() else { return };
    let Some(driver) = as_driver(&host) else { return };
    let program = compile(&host, &source("forward.c"), "--cflags --libs", &[]);
    for (mut launcher, option) in [(host.pmuscope("run --"), ""), (host.command("env"), driver.as_str())] {
        launcher.env("PMUSCOPE", "--output last.json");
        let mut application =
            Application::start(launcher, &program, &eal(&format!("--no-shconf --vdev net_null0 {option}")));
        let pid = application.pid();
        // A late plug-in misses the first packets. After a reset it has them all.
        eventually("the plug-in to find the port", || {
            application.order("");
            if packets(&host.show(pid), "lcore-0", "rx.0.0") > 0 { Some(()) } else { None }
        });
        let before = application.order("");
        application.steer(&host, "reset");
        let total = application.order("");

        kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::TERM).unwrap();
        let shown = host.show_when(pid, |snapshot| snapshot["state"] != "running");
        for snapshot in [shown, host.json("last.json")] {
            assert_eq!(snapshot["state"], "ended", "{option}");
            assert_eq!(packets(&snapshot, "lcore-0", "tx.0.0"), total - before, "{option}");
        }
        application.kill();
        succeed(&mut host.pmuscope("list apps --clean"));
    }
}

#[test]
fn a_dpdk_process_with_no_session_is_told_how_to_get_one() {
    let Some((host, _turn)) = host() else { return };
    let error_of = |args: &str| {
        let output = host.pmuscope(args).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{args}");
        String::from_utf8(output.stderr).unwrap()
    };
    let testpmd = Testpmd::start(host.command("env"), &eal("--vdev net_null0"), "");
    let advice = ["(dpdk-testpmd) is a DPDK application that has no session", "`pmuscope run -- COMMAND`", "`-d "];
    for command in ["show", "record", "capacity", "start", "stop", "reset", "trace record"] {
        assert_mentions(error_of(&format!("{command} {}", testpmd.pid())), &advice);
    }
    // Another testpmd may be running on this host, and be found first.
    assert_mentions(error_of("show dpdk-testpmd"), &advice[..1]);
    assert_mentions(error_of(&format!("show {}", std::process::id())), &["no application in"]);
    testpmd.quit();

    let mut launcher = host.pmuscope("run --");
    launcher.env("PMUSCOPE_DIR", host.path("elsewhere"));
    let testpmd = Testpmd::start(launcher, &eal("--vdev net_null0"), "");
    assert_mentions(error_of(&format!("show {}", testpmd.pid())), &["it has loaded pmuscope", "PMUSCOPE_DIR"]);
    testpmd.quit();
}
