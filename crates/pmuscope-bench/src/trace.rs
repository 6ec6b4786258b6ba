//! What a mark costs beside DPDK's tracepoint, and what `trace record` keeps up with.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pmuscope::Session;
use pmuscope_lab::kernel::{allowed_cpus, on_thread, pin};

use crate::time::{TimedBatch, race, timed};

pub(crate) fn print(stage: &Path) -> Result<()> {
    let (dir, cpus) = (tempfile::tempdir()?, allowed_cpus());
    ensure!(cpus.len() >= 2, "the recorder needs a CPU of its own");
    on_thread(|| marks(stage, dir.path(), cpus[1]))?;
    println!("\ntrace record, for 2 s at each rate{:>22}{:>14}{:>14}", "marks a second", "saved", "lost");
    for (ring, rate) in [("1M", 5e6), ("16M", 5e6), ("16M", 2e7)] {
        on_thread(|| record(stage, dir.path(), &cpus, ring, rate))?;
    }
    Ok(())
}

fn marks(stage: &Path, dir: &Path, cpu: usize) -> Result<()> {
    let peer = &RefCell::new(start_peer(stage, dir, cpu)?);
    pin(cpu);
    let in_peer = |name: &'static str| -> TimedBatch {
        Box::new(move || {
            let (mut peer, mut line) = (peer.borrow_mut(), String::new());
            // A peer that has died shows as NaN, and fails the benchmark when it is waited for.
            let _ = writeln!(peer.stdin.as_mut().expect("a piped input"), "{name}");
            let _ = BufReader::new(peer.stdout.as_mut().expect("a piped output")).read_line(&mut line);
            line.trim().parse().unwrap_or(f64::NAN)
        })
    };
    let mark = |options: &str| -> Result<TimedBatch> {
        let session = Session::open(format!("--trace-dir {} {options}", dir.display()).parse()?)?;
        let (mark, mut probe) = (session.mark("m")?, session.probe("worker")?);
        Ok(Box::new(move || {
            let (_open, mark) = (&session, mark);
            timed(|value| probe.mark(mark, value))
        }))
    };
    race(vec![
        ("DPDK's one-u64 tracepoint", in_peer("dpdk")),
        ("mark", mark("--trace mark")?),
        ("mark, in C", in_peer("c")),
    ]);
    race(vec![
        ("an empty loop", Box::new(|| timed(|_| ()))),
        ("mark, with tracing off", mark("")?),
        ("mark, off while others are on", mark("--trace read")?),
        ("mark, off while others are on, in C", in_peer("c off")),
        ("DPDK's tracepoint, off", in_peer("dpdk off")),
    ]);
    let mut peer = peer.borrow_mut();
    drop(peer.stdin.take());
    ensure!(peer.wait()?.success(), "the DPDK program failed");
    Ok(())
}

fn start_peer(stage: &Path, dir: &Path, cpu: usize) -> Result<Child> {
    let build = "gcc -O2 -DALLOW_EXPERIMENTAL_API \"$0\" -o \"$1\" -I\"$2/include\" -L\"$2/lib\" -Wl,-rpath,\"$2/lib\" \
        -lpmuscope $(pkg-config --cflags --libs libdpdk)";
    let (source, program) = (concat!(env!("CARGO_MANIFEST_DIR"), "/dpdk/tracepoints.c"), dir.join("tracepoints"));
    let built = Command::new("sh").args(["-c", build, source]).args([&program, stage]).status()?;
    ensure!(built.success(), "cannot build {source}");
    let eal = format!("--lcores 0@{cpu} --no-huge --no-pci --no-shconf -m 64 --trace generic.u64 --trace-dir");
    let mut command = Command::new(program);
    command.args(eal.split(' ')).arg(dir);
    command.env("PMUSCOPE", format!("--trace-dir {}", dir.display())).env("RUNTIME_DIRECTORY", dir);
    Ok(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?)
}

fn record(stage: &Path, dir: &Path, cpus: &[usize], ring: &str, rate: f64) -> Result<()> {
    pin(cpus[0]);
    let session = Session::open(format!("--trace mark --trace-bufsz {ring} --trace-dir {}", dir.display()).parse()?)?;
    let (recorded, mut command) = (tempfile::tempdir_in(dir)?, Command::new(stage.join("bin/pmuscope")));
    command.args(["trace", "record", "--json", &std::process::id().to_string(), "--trace-dir"]).arg(recorded.path());
    let recorder = command.stdout(Stdio::piped()).spawn()?;
    pin(cpus[1]);
    let (mark, mut probe) = (session.mark("m")?, session.probe("worker")?);
    std::thread::sleep(Duration::from_millis(200));
    let (start, mut fired) = (Instant::now(), 0);
    while start.elapsed().as_secs() < 2 {
        let due = (start.elapsed().as_secs_f64() * rate) as u64;
        (std::mem::replace(&mut fired, due)..due).for_each(|value| probe.mark(mark, value));
    }
    let reached = fired as f64 / start.elapsed().as_secs_f64();
    session.close()?;
    let saved: serde_json::Value =
        serde_json::from_slice(&recorder.wait_with_output()?.stdout).context("the recorder failed")?;
    let [records, lost] = ["records", "lost"].map(|key| saved[key].to_string());
    println!("{:<34}{reached:>22.0}{records:>14}{lost:>14}", format!("--trace-bufsz {ring}"));
    Ok(())
}
