//! A plug-in's host that dies without closing its session.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus, Stdio};

use pmuscope_lab::needs::eventually;
use pmuscope_lab::require;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::*;

/// A case of `watched.c`, whose session is named `d` and writes `last.json`.
struct Daemon<'a> {
    host: &'a Host,
    child: Child,
    /// The process that has the session, which may be a child of `child`.
    pid: u32,
}

impl<'a> Daemon<'a> {
    fn start(host: &'a Host, case: &str, options: &str) -> Self {
        let mut command = host.command(host.prefix.join("tests/watched"));
        command.arg(case).env("PMUSCOPE", format!("--name d -e ticks --output last.json {options}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { host, child, pid: line.trim().parse().expect(case) }
    }

    /// The watcher's pid, while it runs. A zombie has no command line.
    fn watcher(&self) -> Option<u32> {
        let command_line = format!("pmuscope\0await-exit\0{}\0", self.pid);
        for process in fs::read_dir("/proc").unwrap().flatten() {
            if fs::read(process.path().join("cmdline")).is_ok_and(|found| found == command_line.as_bytes()) {
                return process.file_name().to_str()?.parse().ok();
            }
        }
        None
    }

    fn wait_for_watcher(&self) {
        eventually("the watcher to exit", || self.watcher().is_none().then_some(()));
    }

    /// Sends a signal. The daemon is reaped only once its watcher is done, so that any kernel still has its status.
    fn end_by(&mut self, signal: Signal) -> ExitStatus {
        assert!(self.watcher().is_some(), "{}", self.host.show(self.pid)["notes"]);
        send(self.pid, signal);
        self.wait_for_watcher();
        self.child.wait().unwrap()
    }

    /// Checks that `show` and the output both have every packet, this state, and these words in their first note.
    #[track_caller]
    fn assert_left(&self, state: &str, words: &str) {
        for snapshot in [self.host.show(self.pid), self.host.json("last.json")] {
            assert_eq!([&snapshot["state"], &snapshot["pid"]], [&Value::from(state), &Value::from(self.pid)]);
            assert_eq!(packets(&snapshot, "w", "work"), 3200);
            assert_mentions(&snapshot["notes"][0], &[words]);
        }
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
}

fn states(host: &Host) -> Vec<String> {
    let listed: Value = serde_json::from_str(&succeed(&mut host.pmuscope("list apps --json"))).unwrap();
    listed["apps"].as_array().unwrap().iter().map(|app| app["state"].as_str().unwrap().to_owned()).collect()
}

fn clean(host: &Host) {
    succeed(&mut host.pmuscope("list apps --clean"));
    assert_eq!(states(host), [""; 0]);
}

#[test]
fn a_request_to_stop_is_an_end_and_a_fault_is_a_crash_and_neither_loses_the_output() {
    let Some(host) = Host::new() else { return };
    let (killed_by, exited_with) = (|signal: Signal| signal.as_raw(), |code: i32| code << 8);
    for (case, signal, status, state, words) in [
        ("has_no_handler", Signal::TERM, killed_by(Signal::TERM), "ended", "was ended by SIGTERM"),
        ("has_no_handler", Signal::INT, killed_by(Signal::INT), "ended", "was ended by SIGINT"),
        ("has_no_handler", Signal::HUP, killed_by(Signal::HUP), "ended", "was ended by SIGHUP"),
        ("has_no_handler", Signal::KILL, killed_by(Signal::KILL), "crashed", "was killed by SIGKILL"),
        ("has_no_handler", Signal::SEGV, killed_by(Signal::SEGV), "crashed", "was killed by SIGSEGV"),
        ("raises_again", Signal::TERM, killed_by(Signal::TERM), "ended", "was ended by SIGTERM"),
        ("raises_again", Signal::ABORT, killed_by(Signal::ABORT), "crashed", "was killed by SIGABRT"),
        ("exits_with_zero", Signal::TERM, exited_with(0), "ended", "_exit(0)"),
        ("exits_with_the_signal", Signal::TERM, exited_with(143), "ended", "_exit(143)"),
        ("exits_with_the_signal", Signal::ABORT, exited_with(134), "crashed", "_exit(134)"),
        ("execs", Signal::TERM, exited_with(0), "ended", "an exec"),
        ("closes_its_descriptors", Signal::TERM, killed_by(Signal::TERM), "ended", "was ended by SIGTERM"),
    ] {
        let mut daemon = Daemon::start(&host, case, "");
        assert_eq!(daemon.end_by(signal), ExitStatus::from_raw(status), "{case}");
        daemon.assert_left(state, words);
        assert!(!host.path("last.json.pmuscope-previous").exists());
        clean(&host);
    }
}

#[test]
fn a_monitor_sees_its_daemon_end_by_the_signal() {
    let Some(host) = Host::new() else { return };
    let mut daemon = Daemon::start(&host, "has_a_monitor", "");
    // A monitor that is stopped does not reap.
    send(daemon.child.id(), Signal::STOP);
    send(daemon.pid, Signal::TERM);
    daemon.wait_for_watcher();
    send(daemon.child.id(), Signal::CONT);
    assert_eq!(daemon.child.wait().unwrap().code(), Some(Signal::TERM.as_raw()));
    daemon.assert_left("ended", "SIGTERM");
    clean(&host);
}

#[test]
fn the_watcher_outlasts_a_sigterm_to_every_process_of_the_service() {
    let Some(host) = Host::new() else { return };
    let mut daemon = Daemon::start(&host, "has_no_handler", "");
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        send(daemon.watcher().unwrap(), signal);
    }
    daemon.end_by(Signal::TERM);
    daemon.assert_left("ended", "SIGTERM");
    clean(&host);
}

#[test]
fn the_output_is_written_for_a_daemon_that_has_dropped_root_or_lost_its_file() {
    require!(root);
    let Some(host) = Host::new() else { return };
    for case in ["drops_root", "has_no_handler"] {
        let mut daemon = Daemon::start(&host, case, "");
        if case == "has_no_handler" {
            succeed(host.command("sh").args(["-c", "rm pmuscope.d.*"]));
            host.show(daemon.pid);
        }
        daemon.end_by(Signal::TERM);
        daemon.assert_left("ended", "SIGTERM");
        clean(&host);
    }
}

#[test]
fn a_watcher_that_comes_after_the_reaping_still_writes_the_output_and_from_linux_6_15_knows_why() {
    let Some(host) = Host::new() else { return };
    let mut daemon = Daemon::start(&host, "has_no_handler", "");
    let watcher = daemon.watcher().unwrap();
    send(watcher, Signal::STOP);
    let is_stopped = || fs::read_to_string(format!("/proc/{watcher}/stat")).unwrap().contains(") T ");
    eventually("the watcher to stop", || is_stopped().then_some(()));
    send(daemon.pid, Signal::TERM);
    daemon.child.wait().unwrap();
    // A reader gives up on a watcher that is stuck.
    assert_eq!(states(&host), ["crashed"]);
    send(watcher, Signal::CONT);
    daemon.wait_for_watcher();

    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers = release.split(['.', '-']).take(2).map(|number| number.trim().parse::<u32>().unwrap());
    if numbers.ge([6, 15]) {
        daemon.assert_left("ended", "SIGTERM");
    } else {
        daemon.assert_left("crashed", "crashed, or was killed");
    }
    clean(&host);
}

#[test]
fn the_watcher_holds_nothing_of_the_applications_and_goes_at_a_close() {
    let Some(host) = Host::new() else { return };
    let mut daemon = Daemon::start(&host, "sees_no_other_process", "--control-cpus 0");
    let watcher = daemon.watcher().unwrap();
    let status = fs::read_to_string(format!("/proc/{watcher}/status")).unwrap();
    assert_mentions(status, &["Cpus_allowed_list:\t0\n", &format!("NSsid:\t{watcher}\n")]);
    assert_eq!(fs::read_link(format!("/proc/{watcher}/cwd")).unwrap().as_os_str(), "/");
    let files_of = |pid: u32| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        Vec::from_iter(descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok()))
    };
    let its_own = files_of(daemon.pid);
    for file in files_of(watcher) {
        let is_harmless = file.as_os_str() == "/dev/null" || file.to_string_lossy().contains("/pmuscope.d.");
        assert!(is_harmless || !its_own.contains(&file), "{}", file.display());
    }

    assert!(daemon.child.wait().unwrap().success());
    daemon.wait_for_watcher();
    assert_eq!(host.json("last.json")["state"], "closed");
    assert_eq!(states(&host), [""; 0]);
}

#[test]
fn a_host_that_can_have_no_watcher_runs_on_with_a_note() {
    let Some(host) = Host::new() else { return };
    for (case, cause) in [
        ("adopts_orphans", "would be its child"),
        ("may_not_exec", "it did not start"),
        ("may_not_create_a_memfd", "not permitted"),
    ] {
        let mut daemon = Daemon::start(&host, case, "");
        assert_eq!(daemon.watcher(), None);
        assert_mentions(&host.show(daemon.pid)["notes"], &["will count as a crash", cause]);
        assert!(daemon.child.wait().unwrap().success(), "{case}");
    }
}

#[test]
fn ordinary_restarts_never_push_a_crash_out() {
    let Some(host) = Host::new() else { return };
    Daemon::start(&host, "has_no_handler", "").end_by(Signal::KILL);
    for _ in 0..10 {
        let mut daemon = Daemon::start(&host, "has_no_handler", "");
        assert!(!host.show(daemon.pid)["notes"].to_string().contains("dropped"));
        daemon.end_by(Signal::TERM);
    }
    let mut left = states(&host);
    left.sort();
    assert_eq!(left, [vec!["crashed"], vec!["ended"; 8]].concat());
    clean(&host);
}
