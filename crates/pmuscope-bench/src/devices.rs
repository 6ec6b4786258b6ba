//! What the wrappers of event devices, crypto devices and vhost add to a call, in the tests' program for those.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use pmuscope_lab::kernel::allowed_cpus;

use crate::time::spread;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../pmuscope-c/tests/dpdk/devices.c");
const TURNS: usize = 21;
const ROUNDS: u32 = 50_000;
/// Each row, the program's order for it, and the calls that one round makes.
const LOOPS: [(&str, &str, u32); 3] =
    [("event_sw", "events", 3), ("crypto_null", "crypto", 3), ("vhost, with its virtio port", "vhost", 5)];
const STEPS: [&str; 3] = ["stop", "start --sample 1000", "start --sample 1"];

pub(crate) fn print(stage: &Path) -> Result<()> {
    let (cpus, build, dir) = (allowed_cpus(), tempfile::tempdir()?, tempfile::tempdir_in("/dev/shm")?);
    let program = crate::compile::dpdk_program(SOURCE, build.path())?;
    let pmuscope = |args: &str| {
        let mut command = Command::new(stage.join("bin/pmuscope"));
        command.args(args.split(' ')).env("PMUSCOPE_DIR", dir.path()).env("RUNTIME_DIRECTORY", dir.path());
        command
    };
    let eal = format!("--no-huge --no-pci --no-shconf -m 256 --lcores 0@{},1@{}", cpus[0], cpus[1]);
    let mut launcher = pmuscope("run --");
    launcher.arg(program).args(eal.split(' ')).current_dir(dir.path());
    let mut child = launcher.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut orders, answers) = child.stdin.take().zip(child.stdout.take()).context("pipes")?;
    let mut answers = BufReader::new(answers).lines().map_while(Result::ok).filter(|line| line.parse::<u64>().is_ok());
    let mut nanoseconds = |order: &str| {
        let start = Instant::now();
        writeln!(orders, "{order} {ROUNDS}")?;
        answers.next().context("the program has ended")?;
        anyhow::Ok(start.elapsed().as_secs_f64() * 1e9 / f64::from(ROUNDS))
    };

    println!("{:<32}{:>28}{:>28}{:>28}", "ns a call", "stopped", "added when unsampled", "added when measured");
    for (name, order, calls) in LOOPS {
        nanoseconds(order)?;
        let mut turns = Vec::new();
        for _ in 0..TURNS {
            let mut times = Vec::new();
            for step in STEPS {
                ensure!(pmuscope(step).arg(child.id().to_string()).output()?.status.success(), "{step} failed");
                times.push(nanoseconds(order)? / f64::from(calls));
            }
            turns.push([times[0], times[1] - times[0], times[2] - times[0]]);
        }
        let [stopped, unsampled, measured] =
            [0, 1, 2].map(|step| spread(turns.iter().map(|turn| turn[step]).collect()));
        println!("{name:<32}{stopped:>28}{unsampled:>28}{measured:>28}");
    }
    println!();
    drop(orders);
    ensure!(child.wait()?.success(), "the program has failed");
    Ok(())
}
