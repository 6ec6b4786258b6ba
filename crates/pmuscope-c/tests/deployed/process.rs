//! An application that runs apart from this machine, with its output in a file.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use pmuscope_lab::needs::eventually;
use pmuscope_lab::telemetry::Client;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::Host;

/// A shell script that runs its arguments. grout writes sysctls, and distributor sets the CPUs' frequency governors.
const CONFINE: &str = r#"mount -t tmpfs tmpfs /run
    mount --rbind -o ro /proc/sys /proc/sys
    mount --rbind -o ro /sys /sys
    exec "$@""#;

/// A command that takes another, and runs it with a network and a /run of its own, unable to change the kernel's settings.
pub(crate) fn confined(host: &Host) -> Command {
    let mut command = host.command("unshare");
    command.args(["--net", "--mount", "sh", "-ec", CONFINE, "sh"]);
    command
}

/// The same under `pmuscope run`, which writes `run.json`.
pub(crate) fn counted(host: &Host) -> Command {
    let mut command = confined(host);
    command.arg(host.prefix.join("bin/pmuscope")).args(["run", "--output", "run.json", "--"]);
    command
}

/// Dropping this kills the process.
pub(crate) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn start(host: &Host, name: &str, command: &mut Command) -> Self {
        let log = host.path(&format!("{name}.log"));
        let file = File::create(&log).unwrap();
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    /// Starts one of DPDK's examples. `args` are the rest of the EAL's options, and the example's own.
    pub(crate) fn start_example(host: &Host, program: &Path, args: &str) -> Self {
        let mut command = counted(host);
        // Without stdbuf, a program holds its output back from a file.
        command.args(["stdbuf", "-oL"]).arg(program).args(["--no-huge", "--no-pci", "--no-shconf", "-m", "1024"]);
        Self::start(host, "example", command.args(args.split_whitespace()))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    /// Waits for something that is bound to happen while the process runs. `has_happened` is given the log.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, what: &str, mut has_happened: impl FnMut(&str) -> bool) {
        eventually(what, || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("the process has ended before {what}, with {status}:\n{}", self.log());
            }
            has_happened(&self.log()).then_some(())
        });
    }

    /// Sends a signal, and returns the status and the whole log.
    pub(crate) fn end(mut self, signal: Signal) -> (ExitStatus, String) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        let status = eventually("the end of the process", || self.child.try_wait().unwrap());
        (status, self.log())
    }

    /// Ends the process as Ctrl-C does, expects it to exit with 0, and returns the whole log.
    #[track_caller]
    pub(crate) fn interrupt(self) -> String {
        let (status, log) = self.end(Signal::INT);
        assert!(status.success(), "{status}:\n{log}");
        log
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// One of a port's counters, such as `ipackets`, from DPDK's own telemetry. It is 0 until the port is there.
pub(crate) fn port_counter(host: &Host, port: u16, name: &str) -> u64 {
    let Ok(client) = Client::connect(host.path("dpdk/rte/dpdk_telemetry.v2")) else { return 0 };
    client.receive();
    client.try_send(format!("/ethdev/stats,{port}").as_bytes());
    client.receive().unwrap_or(Value::Null)["/ethdev/stats"][name].as_u64().unwrap_or(0)
}
