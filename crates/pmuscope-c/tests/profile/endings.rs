//! Profiles that cannot start, or that end early.

use std::process::{Child, Stdio};

use pmuscope_lab::needs::eventually;
use pmuscope_lab::require;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::profiled::*;
use crate::support::*;
use crate::{as_nobody, host, kernel_is_closed_to_users, nobodys_program, nobodys_scratch, refusal};

/// Starts a long profile, and waits until the program has run for some time under it.
fn start_profile(host: &Host, program: &Profiled, options: &str) -> Child {
    let mut command = host.pmuscope(&format!("profile {} --seconds 600 --json {options}", program.pid()));
    let command = command.stdout(Stdio::piped()).spawn().unwrap();
    eventually("the profile's start", || program.is_profiled().then_some(()));
    await_bursts(host, program, 10_000);
    command
}

fn await_bursts(host: &Host, program: &Profiled, bursts: u64) {
    let calls = |snapshot: &Value| row(snapshot, "worker", "route")["calls"].as_u64().unwrap();
    let before = calls(&host.show(program.pid()));
    host.show_when(program.pid(), |snapshot| calls(snapshot) > before + bursts);
}

fn result(command: Child) -> Value {
    let output = command.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_second_profile_is_refused_and_a_killed_command_leaves_nothing_behind() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "laps", "");
    let (pid, held) = (program.pid(), || {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", program.pid())).unwrap();
        let files = std::fs::read_dir(format!("/proc/{}/fd", program.pid())).unwrap().flatten();
        let is_event = |file: &std::fs::DirEntry| {
            file.path().read_link().is_ok_and(|link| link.ends_with("anon_inode:[perf_event]"))
        };
        (maps.matches("perf_event").count(), files.filter(is_event).count())
    });
    let before = held();
    let mut first = start_profile(&host, &program, "");
    assert_eq!(held(), (before.0 + 1, before.1 + 1));
    assert_mentions(refusal(&mut host.pmuscope(&format!("profile {pid}"))), &["another profile of it is running"]);

    first.kill().and_then(|()| first.wait()).unwrap();
    eventually("the rings to be freed", || (!program.is_profiled() && held() == before).then_some(()));
    function(of_node(&profile(&host, &pid.to_string()), "route"), "shared");
}

#[test]
fn a_profile_keeps_what_it_has_when_it_is_interrupted_or_the_session_is_reset_or_ends() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "laps", "");
    let await_end = || eventually("the profile's end", || (!program.is_profiled()).then_some(()));
    let command = start_profile(&host, &program, "");
    kill_process(Pid::from_child(&command), Signal::INT).unwrap();
    function(of_node(&result(command), "route"), "shared");
    await_end();

    let command = start_profile(&host, &program, "");
    succeed(&mut host.pmuscope(&format!("reset {}", program.pid())));
    let reset = result(command);
    await_end();
    let command = start_profile(&host, &program, "");
    program.end();
    for (snapshot, why) in [(reset, "started again or reset"), (result(command), "the application ended")] {
        function(of_node(&snapshot, "route"), "shared");
        assert_mentions(&snapshot["notes"], &["the profile has only", why]);
    }
}

#[test]
fn the_samples_that_a_reset_leaves_unread_are_not_taken_for_the_kernels() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    if !kernel_is_closed_to_users() {
        return;
    }
    let dir = nobodys_scratch(&host);
    let program = Profiled::by(nobodys_program(&host, dir.path()).args(["laps", ""]));
    // The program makes no system call, but interrupts may give one profile some time in the kernel.
    eventually("a profile that has no time in the kernel", || {
        let command = start_profile(&host, &program, "-e cpu-clock");
        succeed(&mut host.pmuscope(&format!("reset {}", program.pid())));
        let snapshot = result(command);
        eventually("the profile's end", || (!program.is_profiled()).then_some(()));
        assert_mentions(&snapshot["notes"], &["started again or reset", "its time is estimated"]);
        (!snapshot["rows"].to_string().contains("[kernel, not sampled]")).then_some(())
    });
}

#[test]
fn lost_samples_and_too_few_are_said_to_be_so() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "laps", "");
    let few = succeed(&mut host.pmuscope(&format!("profile {} -F 50 --seconds 0.5", program.pid())));
    assert_mentions(few, &["too few samples for these shares"]);

    // A ring has room for 5,461 samples, and 40,000 bursts take the time of twice as many.
    let command = start_profile(&host, &program, "-F 10000");
    let signal = |signal| kill_process(Pid::from_child(&command), signal).unwrap();
    signal(Signal::STOP);
    await_bursts(&host, &program, 40_000);
    // The ring is still full as the profile ends, so the kernel has had no room to report the loss in it.
    signal(Signal::INT);
    signal(Signal::CONT);
    let snapshot = result(command);
    assert!(snapshot["profiling"]["lost"].as_u64() > Some(0), "{}", snapshot["profiling"]);
    assert_mentions(&snapshot["notes"], &["samples were lost"]);
    assert!(!of_node(&snapshot, "route").to_string().contains("parse_only"), "{snapshot}");
}

#[test]
fn a_request_that_cannot_be_met_says_why() {
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "laps", "");
    let refused = |args: &str| refusal(&mut host.pmuscope(&format!("profile {args}")));
    let pid = program.pid();
    assert_mentions(refused(&format!("{pid} --node rout")), &["has not called a node `rout`", "`route`"]);
    assert_mentions(refused(&format!("{pid} -e no-such-event")), &["cannot sample `no-such-event`"]);
    assert_mentions(refused("-p 4194999"), &["there is no process 4194999"]);
    succeed(&mut host.pmuscope(&format!("stop {pid}")));
    assert_mentions(refused(&pid.to_string()), &["it is not counting", "pmuscope start"]);
}

#[test]
fn the_proc_of_another_pid_namespace_is_refused() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    let mut command = host.command("unshare");
    command.args(["--pid", "--fork"]).arg(host.prefix.join("bin/pmuscope")).args(["profile", "-p", "1"]);
    assert_mentions(refusal(&mut command), &["/proc is not that of this pid namespace"]);
}

#[test]
fn another_users_process_is_refused_with_the_permission_that_is_missing() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    let program = Profiled::start(&host, "alone", "");
    let mut command = as_nobody(&host, host.prefix.join("bin/pmuscope"));
    assert_mentions(
        refusal(command.args(["profile", "-p", &program.pid().to_string()])),
        &["Permission denied", "run as root"],
    );
}

/// A ring that is past its user's allowance is charged to the pinned memory of one process.
#[test]
fn a_profile_leaves_the_applications_pinned_memory_as_it_was() {
    require!(root);
    let Some((host, _turn)) = host() else { return };
    let kilobytes: u64 =
        std::fs::read_to_string("/proc/sys/kernel/perf_event_mlock_kb").unwrap().trim().parse().unwrap();
    let program = Profiled::start(&host, "laps", "");
    let pinned = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", program.pid())).unwrap();
        status.lines().find(|line| line.starts_with("VmPin:")).unwrap().to_owned()
    };
    let Some(perf) = pmuscope_lab::needs::program("perf") else { return };
    let before = pinned();
    // perf takes the user's whole allowance, with a ring on each CPU.
    let mut record = host.command(perf);
    record.args([
        "record",
        "-q",
        "-N",
        "-e",
        "dummy",
        "-o",
        "perf.data",
        &format!("-m{}K", kilobytes.next_power_of_two()),
        "--",
    ]);
    record.arg(host.prefix.join("bin/pmuscope")).args([
        "profile",
        &program.pid().to_string(),
        "-g",
        "--seconds",
        "0.1",
    ]);
    succeed(&mut record);
    eventually("the profile's end", || (!program.is_profiled()).then_some(()));
    assert_eq!(pinned(), before);
}
