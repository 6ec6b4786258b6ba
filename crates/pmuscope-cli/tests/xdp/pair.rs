//! The pair, its traffic, and the command that watches it.

use std::io::{BufRead, BufReader, Lines};
use std::net::UdpSocket;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use pmuscope_lab::kernel::on_thread;
use pmuscope_lab::needs::{in_lab, root};
use pmuscope_lab::network::{FAR_ADDRESS, enter_veth_pair, mount_own_sysfs};
use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

/// A run of `xdp -I`, whose intervals are read as it prints them.
pub(crate) struct Watching {
    process: Running,
    lines: Lines<BufReader<ChildStdout>>,
    intervals: Vec<Value>,
}

/// All the intervals of a run.
pub(crate) struct Watched(pub(crate) Vec<Value>);

/// Runs a test beside a pair of its own. The samples are of whole CPUs, so the tests take turns. A test that lacks something
/// has said so, and returns `None`.
pub(crate) fn on_pair(body: impl FnOnce(&Host) -> Option<()> + Send) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    on_thread(|| {
        if root() && enter_veth_pair() && mount_own_sysfs() {
            body(&Host::new());
        }
    });
}

/// Enough packets for a few hundred samples in a node that takes a tenth of the time.
pub(crate) fn many() -> u64 {
    if in_lab() { 20_000 } else { 100_000 }
}

/// Sends packets to `far`, which takes each before the next is sent unless its poll has a thread.
pub(crate) fn send(packets: u64) {
    let socket = UdpSocket::bind("192.0.2.1:0").unwrap();
    socket.connect(FAR_ADDRESS).unwrap();
    for _ in 0..packets {
        // A packet that tc drops on its way out may be an error.
        let _ = socket.send(&[0; 18]);
    }
}

#[track_caller]
pub(crate) fn shell(script: &str) -> String {
    Outcome::of(Command::new("sh").args(["-c", script])).success()
}

/// The packets that `far` has received, by the kernel's own file.
pub(crate) fn received() -> u64 {
    std::fs::read_to_string("/sys/class/net/far/statistics/rx_packets").unwrap().trim().parse().unwrap()
}

impl Watching {
    /// Returns once the command is measuring.
    pub(crate) fn start(host: &Host, args: &str) -> Self {
        let interval = if args.contains("-I") { "" } else { "-I 50" };
        let mut process =
            Running(host.command(&format!("xdp --json {interval} {args}")).stdout(Stdio::piped()).spawn().unwrap());
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let mut watching = Self { process, lines, intervals: Vec::new() };
        watching.next_interval();
        watching
    }

    fn next_interval(&mut self) -> &Value {
        self.intervals.push(serde_json::from_str(&self.lines.next().expect("an interval").unwrap()).unwrap());
        self.intervals.last().unwrap()
    }

    /// Waits for a whole interval that has begun after this call.
    pub(crate) fn catch_up(&mut self) {
        let now = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        while self.next_interval()["time"].as_f64().unwrap() < now {}
        self.next_interval();
    }

    /// Runs `traffic`, while the intervals are read so that the command never waits for its pipe.
    pub(crate) fn during(&mut self, traffic: impl FnOnce() + Send) {
        std::thread::scope(|scope| {
            let sender = scope.spawn(traffic);
            while !sender.is_finished() {
                self.next_interval();
            }
        });
        self.catch_up();
    }

    pub(crate) fn finish(mut self) -> Watched {
        self.process.signal(Signal::INT);
        self.intervals.extend(self.lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()));
        assert!(self.process.0.wait().unwrap().success());
        Watched(self.intervals)
    }
}

impl Watched {
    /// Watches while so many packets are sent.
    pub(crate) fn of(host: &Host, args: &str, packets: u64) -> Self {
        let mut watching = Watching::start(host, &format!("-F 4999 {args}"));
        watching.during(|| send(packets));
        watching.finish()
    }

    fn rows<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().flat_map(move |interval| nodes(interval, node))
    }

    /// The sum of a number of a node's, over all intervals.
    pub(crate) fn total(&self, node: &str, pointer: &str) -> u64 {
        self.rows(node).map(|row| row.pointer(pointer).and_then(Value::as_u64).unwrap()).sum()
    }

    pub(crate) fn packets(&self, node: &str) -> u64 {
        self.total(node, "/packets")
    }

    pub(crate) fn samples(&self, node: &str) -> u64 {
        self.total(node, "/profile/samples")
    }

    /// The samples of a node's functions whose names have this in them.
    pub(crate) fn samples_in(&self, node: &str, part: &str) -> u64 {
        let functions = self.rows(node).flat_map(|row| row["profile"]["functions"].as_array().unwrap());
        let named = functions.filter(|function| function["name"].as_str().unwrap().contains(part));
        named.map(|function| function["samples"].as_u64().unwrap()).sum()
    }

    /// The nodes that any interval has, each once.
    pub(crate) fn nodes(&self) -> Vec<&str> {
        let rows = self.0.iter().flat_map(|interval| interval["rows"].as_array().unwrap());
        let mut names = Vec::from_iter(rows.map(|row| row["node"].as_str().unwrap()));
        names.sort_unstable();
        names.dedup();
        names
    }

    pub(crate) fn programs(&self) -> Vec<&str> {
        self.nodes().into_iter().filter(|node| node.contains('.')).collect()
    }

    /// The sum of one verdict over all programs, unless it is absent.
    pub(crate) fn verdicts(&self, verdict: &str) -> Option<u64> {
        let programs = self.0.iter().flat_map(|interval| interval["xdp"]["verdicts"].as_array().unwrap());
        programs.map(|program| program[verdict]["value"].as_u64()).sum()
    }

    pub(crate) fn notes(&self) -> String {
        self.0.iter().map(|interval| interval["notes"].to_string()).collect()
    }

    /// Expects each of these nodes to have had samples and so many packets.
    #[track_caller]
    pub(crate) fn assert_has(&self, nodes: &[&str], packets: u64) {
        for node in nodes {
            assert!(self.samples(node) > 0, "{node} has no samples, among {:?}", self.nodes());
            assert_eq!(self.packets(node), packets, "{node}");
        }
    }
}
