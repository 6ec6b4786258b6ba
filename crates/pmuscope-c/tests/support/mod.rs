//! Running what `cargo xtask` has installed.

#![allow(dead_code)]

pub(crate) mod dpdk;
pub(crate) mod profiled;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use pmuscope_lab::needs::{eventually, program, stage};
use serde_json::Value;
use tempfile::TempDir;

/// An installation, and directories for segments and sockets as on a host of its own.
pub(crate) struct Host {
    pub(crate) prefix: PathBuf,
    dir: TempDir,
}

impl Host {
    pub(crate) fn new() -> Option<Self> {
        Some(Self { prefix: stage()?, dir: tempfile::tempdir_in("/dev/shm").unwrap() })
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(["PMUSCOPE_DIR", "RUNTIME_DIRECTORY"].map(|name| (name, self.dir.path()))).env_remove("PMUSCOPE");
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }

    pub(crate) fn pmuscope(&self, args: &str) -> Command {
        let mut command = self.command(self.prefix.join("bin/pmuscope"));
        command.args(args.split_whitespace());
        command
    }

    pub(crate) fn show(&self, pid: u32) -> Value {
        self.show_when(pid, |_| true)
    }

    #[track_caller]
    pub(crate) fn show_when(&self, pid: u32, is_ready: impl Fn(&Value) -> bool) -> Value {
        eventually("a snapshot", || {
            let shown = self.pmuscope(&format!("show {pid} --json")).output().unwrap();
            serde_json::from_slice(&shown.stdout).ok().filter(&is_ready)
        })
    }

    pub(crate) fn exporter(&self) -> Exporter {
        let mut child = self.pmuscope("export --listen 127.0.0.1:0").stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
        Exporter { child, address: line.split('/').nth(2).unwrap().to_owned() }
    }

    /// The first screen of `top` that has this text, if there is a tmux.
    pub(crate) fn top(&self, pid: u32, text: &str) -> Option<String> {
        let tmux = program("tmux")?;
        let tmux = |args: &[&str]| succeed(self.command(&tmux).args(["-f", "/dev/null", "-S", "tmux"]).args(args));
        let (ours, pid) = (self.prefix.join("bin/pmuscope"), pid.to_string());
        tmux(&["new-session", "-d", "-x", "150", "-y", "30", ours.to_str().unwrap(), "top", &pid]);
        // The keys are on the last line, so the screen is whole once they are there.
        let is_ready = |screen: &String| screen.contains(text) && screen.contains("quit");
        let screen = eventually(text, || Some(tmux(&["capture-pane", "-p"])).filter(is_ready));
        tmux(&["kill-server"]);
        Some(screen)
    }

    pub(crate) fn json(&self, file: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(file)).unwrap()).unwrap()
    }
}

/// An exporter on loopback, which ends when this is dropped.
pub(crate) struct Exporter {
    child: Child,
    address: String,
}

impl Exporter {
    pub(crate) fn scrape(&self) -> String {
        let (mut stream, mut page) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
        page
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Runs a case of one of the programs in `tests/c`, and returns the JSON values that it prints.
#[track_caller]
pub(crate) fn case(program: &str, name: &str) -> Option<Vec<Value>> {
    let host = Host::new()?;
    let printed = succeed(host.command(host.prefix.join("tests").join(program)).arg(name));
    Some(printed.lines().map(|line| serde_json::from_str(line).expect(line)).collect())
}

#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout
}

/// A thread's rows of nodes.
pub(crate) fn rows<'a>(snapshot: &'a Value, thread: &str) -> Vec<&'a Value> {
    let rows = snapshot["rows"].as_array().unwrap().iter();
    rows.filter(|row| row["thread"] == thread && row["level"] == "node").collect()
}

#[track_caller]
pub(crate) fn row<'a>(snapshot: &'a Value, thread: &str, node: &str) -> &'a Value {
    let found = rows(snapshot, thread).into_iter().find(|row| row["node"] == node);
    found.unwrap_or_else(|| panic!("no row for {thread} and {node} in {snapshot}"))
}

/// The number of each event of a port, a ring or a pool. It is null if there is no such resource.
pub(crate) fn resource(snapshot: &Value, level: &str, name: &str) -> Value {
    let mut all = snapshot["resources"].as_array().into_iter().flatten();
    let Some(row) = all.find(|row| row["level"] == level && row["name"] == name) else { return Value::Null };
    row["events"].as_object().unwrap().iter().map(|(key, event)| (key.clone(), event["value"].clone())).collect()
}

/// Over the nodes whose names start so.
pub(crate) fn packets(snapshot: &Value, thread: &str, start: &str) -> u64 {
    let rows = rows(snapshot, thread).into_iter().filter(|row| row["node"].as_str().unwrap().starts_with(start));
    rows.map(|row| row["packets"].as_u64().unwrap()).sum()
}

pub(crate) fn calls_packets_and_idle(row: &Value) -> [u64; 3] {
    [&row["calls"], &row["packets"], &row["idle"]["calls"]].map(|count| count.as_u64().unwrap())
}

#[track_caller]
pub(crate) fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is missing from: {text}"));
}
