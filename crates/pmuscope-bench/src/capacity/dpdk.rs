//! DPDK's testpmd and l3fwd-graph under `pmuscope run`, fed through memif by `dpdk/generator.c`.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, ensure};
use pmuscope_lab::needs::eventually;

use super::ratios::{Offered, SAMPLINGS, print_line, traffic};
use crate::compile::dpdk_program;

const GRAPH: &str = "/usr/share/dpdk/examples/l3fwd-graph/main.c";
const GENERATOR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dpdk/generator.c");
/// Writing a capture makes a program slower than the generator, which can then saturate it. There is a queue for each lcore.
const OUTPUT: &str = "net_pcap0,tx_pcap=/dev/null,tx_pcap=/dev/null";

/// A program that is killed when this is dropped.
struct Started(Child);

pub(super) fn print(stage: &Path, [other_cpu, cpu]: [usize; 2]) -> Result<Vec<String>> {
    let (build, dir) = (tempfile::tempdir()?, tempfile::tempdir_in("/dev/shm")?);
    let command = |program: &Path, args: &str| {
        let mut command = Command::new(program);
        command.args(args.split_whitespace()).env("PMUSCOPE_DIR", dir.path()).env("RUNTIME_DIRECTORY", dir.path());
        command
    };
    let (ours, generator) = (stage.join("bin/pmuscope"), dpdk_program(GENERATOR, build.path())?);
    // Each sends what it receives to a port that has no packets of its own, and polls that port too.
    let programs = [
        ("testpmd", PathBuf::from("dpdk-testpmd"), "--no-mlockall --total-num-mbufs 8192 --forward-mode csum"),
        ("l3fwd-graph", dpdk_program(GRAPH, build.path())?, "-p 3 --config (0,0,1),(1,0,1)"),
    ];
    let mut misses = Vec::new();
    for (name, program, options) in programs {
        let socket = dir.path().join(name);
        let eal = format!(
            "--no-huge --no-pci --no-shconf -m 512 --vdev net_memif0,socket-abstract=no,socket={}",
            socket.display()
        );
        let mut forwarder = command(&ours, "run --");
        forwarder
            .arg(program)
            .args(format!("{eal},role=server --vdev {OUTPUT} --lcores 0@{other_cpu},1@{cpu} -- {options}").split(' '));
        let forwarder = Started::start(forwarder.stdout(Stdio::null()))?;
        eventually("its socket", || socket.exists().then_some(()));
        let mut generator =
            Started::start(command(&generator, &format!("{eal} --lcores 0@{other_cpu}")).stdout(Stdio::piped()))?;
        while generator.send(None).0 == 0.0 {}
        // The main thread of l3fwd-graph spins, on the generator's CPU.
        ensure!(Command::new("chrt").args(["--idle", "--pid", "0", &forwarder.0.id().to_string()]).status()?.success());
        for sampling in SAMPLINGS {
            let pmuscope =
                |args: &str| command(&ours, args).arg(forwarder.0.id().to_string()).output().expect("pmuscope").stdout;
            let mut refusals = Vec::new();
            misses.extend(print_line(&format!("{name}, {sampling}"), |rate| {
                pmuscope(&format!("start {sampling}"));
                let (packets_per_second, refused) = generator.send(rate);
                if rate.is_none() {
                    refusals.push(refused);
                }
                Offered {
                    packets_per_second,
                    snapshot: serde_json::from_slice(&pmuscope("show --json")).expect("a snapshot"),
                }
            }));
            refusals.sort_by(f64::total_cmp);
            let refused = refusals[refusals.len() / 2];
            ensure!(refused > 0.1, "the generator is too slow for {name}: {refused} of its tries found the ring full");
        }
    }
    Ok(misses)
}

impl Started {
    fn start(command: &mut Command) -> Result<Self> {
        Ok(Self(command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn()?))
    }

    /// Has the generator send for a while. It returns the rate that was taken, and the share of tries that found the ring full.
    fn send(&mut self, rate: Option<f64>) -> (f64, f64) {
        let (rate, seconds) = traffic(rate);
        writeln!(self.0.stdin.as_mut().expect("a piped input"), "{rate} {seconds}").expect("the generator");
        let mut lines = BufReader::new(self.0.stdout.as_mut().expect("a piped output")).lines().map_while(Result::ok);
        let answer = lines.find_map(|line| {
            let (rate, refused) = line.split_once(' ')?;
            rate.parse().ok().zip(refused.parse().ok())
        });
        answer.expect("the generator's answer")
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
