//! What `diff` says of one loop at different loads.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use pmuscope_lab::kernel::{on_thread, pin};
use serde_json::Value;

use super::loops::{Work, offer};

const TRIES: usize = 3;
const RUNS: usize = 12;
const BUILD: Work<'_> = Work { per_burst: 100, per_packet: 40, table: &[] };
const DEARER: Work<'_> = Work { per_packet: 52, ..BUILD };

/// Prints the verdicts of each case, and returns the cases in which one was wrong or most were `unclear`.
pub(super) fn print(stage: &Path, cpu: usize) -> Result<Vec<String>> {
    let cases = [
        ("one build, at 30% and at 60% load", [(BUILD, 0.3), (BUILD, 0.6)], "unchanged"),
        ("packets that cost 30% more, both at 60%", [(BUILD, 0.6), (DEARER, 0.6)], "slower"),
        ("the same, at 90% against 60%", [(BUILD, 0.6), (DEARER, 0.9)], "slower"),
    ];
    println!("\ndiff, {TRIES} times with {RUNS} runs a side");
    let mut misses = Vec::new();
    for (name, sides, wanted) in cases {
        let mut verdicts: BTreeMap<String, usize> = BTreeMap::new();
        for _ in 0..TRIES {
            *verdicts.entry(on_thread(|| verdict(stage, cpu, sides))?).or_default() += 1;
        }
        println!("{name:<44}{verdicts:?}");
        let is_wrong = verdicts.keys().any(|verdict| verdict != wanted && verdict != "unclear");
        if is_wrong || verdicts.get(wanted) <= Some(&(TRIES / 2)) {
            misses.push(format!("{name} must be {wanted}"));
        }
    }
    Ok(misses)
}

fn verdict(stage: &Path, cpu: usize, sides: [(Work<'_>, f64); 2]) -> Result<String> {
    pin(cpu);
    let dirs = [tempfile::tempdir()?, tempfile::tempdir()?];
    let rates = sides.map(|(work, load)| load * offer(work, "", None).packets_per_second);
    for run in 0..RUNS {
        for ((dir, (work, _)), rate) in dirs.iter().zip(sides).zip(rates) {
            fs::write(dir.path().join(format!("{run}.json")), offer(work, "", Some(rate)).snapshot.to_string())?;
        }
    }
    let output = Command::new(stage.join("bin/pmuscope"))
        .args(["diff", "--json"])
        .args(dirs.each_ref().map(|dir| dir.path()))
        .output()?;
    let diff: Value = serde_json::from_slice(&output.stdout)?;
    Ok(diff["verdict"].as_str().unwrap_or_default().to_owned())
}
