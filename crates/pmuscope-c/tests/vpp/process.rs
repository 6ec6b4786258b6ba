//! A VPP with no device and no huge page, and its CLI on a socket pair.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};

use pmuscope_lab::kernel::allowed_cpus;
use pmuscope_lab::needs::eventually;
use serde_json::Value;

use crate::support::*;

pub(crate) const WORKER: &str = "vpp_wk_0";
/// VPP has no prompt where it has no terminal, so its refusal of this command marks the end of a reply.
const END: &str = "end-of-reply";
const ROUTES: [&str; 7] = [
    "create packet-generator interface pg0",
    "create packet-generator interface pg1",
    "set interface ip address pg0 192.0.2.1/24",
    "set interface ip address pg1 198.51.100.1/24",
    "set interface state pg0 up",
    "set interface state pg1 up",
    "set ip neighbor pg1 198.51.100.2 02:00:00:00:00:02 static",
];

pub(crate) struct Vpp {
    pub(crate) host: Host,
    child: Child,
    console: BufReader<UnixStream>,
}

/// How to start one.
pub(crate) struct Setup<'a> {
    /// More sections of startup.conf.
    pub(crate) sections: &'a str,
    /// The plug-ins to load. No other is, so none can take a device.
    pub(crate) plugins: &'a [&'a str],
    pub(crate) has_worker: bool,
    /// A program that runs VPP, with its arguments.
    pub(crate) under: Vec<String>,
}

/// A line of `show runtime`.
#[derive(Debug, PartialEq)]
pub(crate) struct Runtime {
    pub(crate) calls: u64,
    pub(crate) vectors: u64,
    pub(crate) suspends: u64,
    pub(crate) clocks: f64,
}

pub(crate) fn prefix() -> PathBuf {
    std::env::var_os("PMUSCOPE_VPP").expect("cargo xtask vpp PREFIX").into()
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self { sections: "", plugins: &["pmuscope"], has_worker: true, under: Vec::new() }
    }
}

impl Vpp {
    pub(crate) fn with_section(section: &str) -> Self {
        Self::start(Host::new().unwrap(), Setup { sections: section, ..Setup::default() })
    }

    /// A plug-in in the host's own directory is found first.
    pub(crate) fn start(host: Host, setup: Setup<'_>) -> Self {
        let (dir, cpus) = (host.path("").display().to_string(), allowed_cpus());
        let ours =
            if host.path("pmuscope_plugin.so").exists() { host.path("") } else { host.prefix.join("lib/vpp_plugins") };
        let plugins =
            String::from_iter(setup.plugins.iter().map(|name| format!("plugin {name}_plugin.so {{ enable }} ")));
        let workers = if setup.has_worker { format!("corelist-workers {}", cpus[1]) } else { String::new() };
        let configuration = format!(
            "unix {{ interactive cli-no-banner cli-no-pager runtime-dir {dir} }} \
             api-segment {{ prefix pmuscope-{} }} socksvr {{ socket-name {dir}/api.sock }} \
             statseg {{ socket-name {dir}/stats.sock page-size 4k size 128M update-interval 0.2 }} \
             memory {{ main-heap-size 512M main-heap-page-size 4k }} buffers {{ page-size 4k buffers-per-numa 8192 }} \
             cpu {{ main-core {} {workers} }} \
             plugins {{ add-path {} plugin default {{ disable }} {plugins} }} {}",
            std::process::id(),
            cpus[0],
            ours.display(),
            setup.sections
        );
        std::fs::write(host.path("startup.conf"), configuration).unwrap();
        let mut words = setup.under;
        words.extend([prefix().join("bin/vpp").display().to_string(), "-c".to_owned(), "startup.conf".to_owned()]);
        let mut command = host.command(&words[0]);
        // VPP writes its replies to its standard input.
        let ((console, its_end), log) = (UnixStream::pair().unwrap(), std::fs::File::create(host.path("log")).unwrap());
        console.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
        command.args(&words[1..]).stdin(OwnedFd::from(its_end)).stdout(log.try_clone().unwrap()).stderr(log);
        let mut vpp = Self { host, console: BufReader::new(console), child: command.spawn().unwrap() };
        drop(command);
        for command in ROUTES {
            vpp.cli(command);
        }
        vpp
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.host.path("log")).unwrap()
    }

    #[track_caller]
    pub(crate) fn cli(&mut self, command: &str) -> String {
        // VPP drops what arrives while a command runs. It sends a NUL when one is done, but some replies have others.
        let reply = self.exchange(command, "\0") + &self.exchange(END, END);
        reply[..reply.rfind("unknown input").unwrap()].replace('\0', "")
    }

    /// Runs a command that says nothing unless it fails.
    #[track_caller]
    pub(crate) fn order(&mut self, command: &str) {
        let reply = self.cli(command);
        assert!(reply.trim().is_empty(), "{command}: {reply}");
    }

    /// Sends a line, and reads up to the first NUL that comes with `sign`.
    #[track_caller]
    fn exchange(&mut self, line: &str, sign: &str) -> String {
        self.console.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
        let mut text = Vec::new();
        while !String::from_utf8_lossy(&text).contains(sign) {
            let length = self.console.read_until(0, &mut text).unwrap_or(0);
            assert!(length > 0, "VPP does not answer {line}: {}", self.log());
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    /// Starts a stream from pg0 to an address. `options` are for the generator, such as its `limit`.
    pub(crate) fn stream(&mut self, address: &str, options: &str) {
        self.stream_to("ip4-input", "", address, options);
    }

    /// Starts a stream into any node, with `header` in front of each packet's IP header.
    pub(crate) fn stream_to(&mut self, node: &str, header: &str, address: &str, options: &str) {
        self.cli("packet-generator delete test");
        let data = format!("{header} UDP: 192.0.2.2 -> {address} UDP: 1234 -> 9 incrementing 18");
        self.order(&format!(
            "packet-generator new {{ name test {options} size 60-60 interface pg0 node {node} data {{ {data} }} }}"
        ));
        self.order("packet-generator enable-stream test");
    }

    /// Sends so many packets to pg1, and waits until they have gone.
    pub(crate) fn forward(&mut self, packets: u64) {
        self.stream("198.51.100.2", &format!("limit {packets}"));
        self.await_stream();
    }

    pub(crate) fn await_stream(&mut self) {
        eventually("the stream to end", || {
            std::thread::sleep(std::time::Duration::from_millis(200));
            self.cli("show packet-generator").contains(" No ").then_some(())
        });
    }

    /// The lines of `show runtime` for the last thread, which is the worker if there is one.
    pub(crate) fn runtime(&mut self) -> BTreeMap<String, Runtime> {
        let text = self.cli("show runtime");
        let mut nodes = BTreeMap::new();
        for line in text.rsplit("Vectors/Call").next().unwrap().lines() {
            if let [name, .., calls, vectors, suspends, clocks, _] = Vec::from_iter(line.split_whitespace())[..] {
                let [calls, vectors, suspends] = [calls, vectors, suspends].map(|count| count.parse().expect(line));
                nodes
                    .insert(name.to_owned(), Runtime { calls, vectors, suspends, clocks: clocks.parse().expect(line) });
            }
        }
        nodes
    }

    pub(crate) fn show(&self) -> Value {
        self.host.show(self.pid())
    }

    /// Ends VPP as its service would.
    pub(crate) fn terminate(&mut self) {
        succeed(Command::new("kill").arg(self.pid().to_string()));
        self.child.wait().unwrap();
    }
}

impl Drop for Vpp {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        for segment in ["global_vm", "vpe-api"] {
            let _ = std::fs::remove_file(format!("/dev/shm/pmuscope-{}-{segment}", std::process::id()));
        }
    }
}

/// A worker's own row.
pub(crate) fn thread_row<'a>(snapshot: &'a Value, thread: &str) -> &'a Value {
    snapshot["rows"].as_array().unwrap().iter().find(|row| row["level"] == "thread" && row["thread"] == thread).unwrap()
}
