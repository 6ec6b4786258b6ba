//! What a profile costs testpmd, and how long a large program takes to symbolise.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pmuscope_lab::kernel::{allowed_cpus, pin};
use pmuscope_lab::needs::eventually;
use pmuscope_lab::testpmd::Testpmd;

use crate::time::spread;

const TURNS: usize = 61;
const TURN: Duration = Duration::from_millis(100);
const SAMPLED_SECONDS: f64 = 0.5;

/// `large` is a build of the command with debug information.
pub(crate) fn print(stage: &Path, large: &Path) -> Result<()> {
    let (cpus, dir, ours) = (allowed_cpus(), tempfile::tempdir_in("/dev/shm")?, stage.join("bin/pmuscope"));
    ensure!(cpus.len() >= 2, "testpmd needs two CPUs");
    let command = |program: &Path, args: &str| {
        let mut command = Command::new(program);
        command.args(args.split_whitespace()).env("PMUSCOPE_DIR", dir.path()).env("RUNTIME_DIRECTORY", dir.path());
        command.stdout(Stdio::null());
        command
    };

    let demo = command(large, "demo --seconds 600").spawn()?;
    let (args, mut seconds) = (format!("profile -p {} -g --lines --seconds {SAMPLED_SECONDS}", demo.id()), Vec::new());
    for _ in 0..11 {
        let start = Instant::now();
        ensure!(command(&ours, &args).status()?.success(), "the profile failed");
        seconds.push(start.elapsed().as_secs_f64() - SAMPLED_SECONDS);
    }
    end(demo)?;
    println!("seconds to symbolise {} MB, with lines: {}\n", large.metadata()?.len() / 1_000_000, spread(seconds));

    println!("{:<40}{:>28}", "testpmd on net_null, while profiled", "percent of its rate before");
    let eal = format!("--lcores 0@{},1@{} -m 256 --vdev net_null0", cpus[0], cpus[1]);
    for (name, options) in [("every burst measured", "--sample 1"), ("--budget 2", "--budget 2")] {
        let mut testpmd = Testpmd::start(command(&ours, &format!("run {options} --")), &eal, "");
        let (pid, mut ratios) = (testpmd.pid(), Vec::new());
        let mut rate = || {
            let start = Instant::now();
            testpmd.forward_for(TURN)[1] as f64 / start.elapsed().as_secs_f64()
        };
        let await_profile = |is_wanted: bool| {
            let is_running =
                || std::fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("-claims"));
            eventually("the profile to start or end", || (is_running() == is_wanted).then_some(()));
        };
        pin(cpus[0]);
        for _ in 0..TURNS {
            let before = rate();
            let profiler = command(&ours, &format!("profile {pid} --seconds 600")).spawn()?;
            await_profile(true);
            // The command waits this long for a worker that is asleep, as testpmd's is between two turns.
            std::thread::sleep(Duration::from_millis(60));
            ratios.push(100.0 * rate() / before);
            end(profiler)?;
            // A worker lets go of the ring at its next burst.
            rate();
            await_profile(false);
        }
        println!("{name:<40}{:>28}", spread(ratios));
    }
    Ok(())
}

fn end(mut child: Child) -> Result<()> {
    child.kill()?;
    child.wait()?;
    Ok(())
}
