//! `trace align`: giving DPDK's own trace the right time of day.
//!
//! DPDK stamps its records with the low 48 bits of the same clock as ours. Its metadata has a rounded rate, and an
//! offset that is out by a second or so. Only those numbers are rewritten.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pmuscope_events::Problem;
use pmuscope_record::{CLOCK_FILE, Line, TraceReader};

use crate::print;

const ORIGINAL: &str = ".metadata.dpdk";
const DPDK_TICK_BITS: u32 = 48;
/// How far from ours DPDK's offset may be, in seconds, beyond what its rounded rate explains.
const MAX_ERROR: f64 = 5.0;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Directories that have pmuscope's trace and DPDK's in them.
    #[arg(required = true)]
    dirs: Vec<PathBuf>,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let dirs = args.dirs.iter().map(|dir| TraceReader::directories(dir)).collect::<Result<Vec<_>, _>>()?.concat();
    let line = |dir: &PathBuf| serde_json::from_slice(&fs::read(dir.join(CLOCK_FILE)).ok()?).ok();
    let (lines, mut has_aligned): (Vec<Line>, _) = (dirs.iter().filter_map(line).collect(), false);
    for dir in &dirs {
        let text = fs::read_to_string(dir.join(ORIGINAL)).or_else(|_| fs::read_to_string(dir.join("metadata")));
        let Some(text) = text.ok().filter(|text| text.contains("tracer_name = \"dpdk\"")) else { continue };
        let (shown, aligned) = (print::shown(dir), align(dir, &text, &lines)?);
        has_aligned |= aligned.is_some();
        print::line(&match aligned {
            Some(seconds) => format!("{shown}: its clock was out by {seconds:.3} s, and has been corrected"),
            None => format!("{shown}: left alone, as no trace of pmuscope's here is of the same time"),
        })?;
    }
    let problem = Problem::new("there is no trace of DPDK's here with one of pmuscope's from the same run");
    Ok(has_aligned.then_some(()).ok_or_else(|| problem.fix("give the --trace-dir of each"))?)
}

/// Returns by how much it was out.
fn align(dir: &Path, text: &str, lines: &[Line]) -> Result<Option<f64>> {
    let place = |key: &str| {
        let start = text.find(&format!(" {key} ="))? + key.len() + 3;
        Some(start..start + text[start..].find(';')?)
    };
    let places = ["freq", "offset_s", "offset"].map(place).into_iter().collect::<Option<Vec<_>>>();
    let numbers = |places: &Vec<_>| {
        places.iter().cloned().map(|at| text.get::<std::ops::Range<usize>>(at)?.trim().parse().ok()).collect()
    };
    let (Some(places), Some::<Vec<f64>>(numbers)) = (&places, places.as_ref().and_then(numbers)) else {
        return Err(Problem::new(format!("{} has no clock in its metadata", dir.display())).into());
    };
    // When DPDK wrote its trace, which is about when we did.
    let written = dir.join(ORIGINAL).metadata().or_else(|_| dir.join("metadata").metadata())?.modified()?;
    let written = written.duration_since(std::time::UNIX_EPOCH)?.as_nanos() as u64;
    let Some(line) = lines.iter().min_by_key(|line| line.through.nanoseconds.abs_diff(written)) else {
        return Ok(None);
    };
    let ticks = line.through.ticks & ((1 << DPDK_TICK_BITS) - 1);
    let error = numbers[1] + (numbers[2] + ticks as f64) / numbers[0] - line.through.nanoseconds as f64 / 1e9;
    let run = line.through.nanoseconds.saturating_sub(line.started) as f64 / 1e9;
    if !(0.0..=MAX_ERROR + run / 100.0).contains(&error.abs()) {
        return Ok(None);
    }

    // In ticks since 1970, at which its clock was 0.
    let rate = ((1e9 / line.nanoseconds_per_tick).round() as u128).max(1);
    let offset = (u128::from(line.through.nanoseconds) * rate / 1_000_000_000).saturating_sub(ticks.into());
    let mut corrected = text.to_owned();
    for (at, number) in places.iter().zip([rate, offset / rate, offset % rate]).rev() {
        corrected.replace_range(at.clone(), &format!(" {number}"));
    }
    let (metadata, partial) = (dir.join("metadata"), dir.join(".metadata.partial"));
    let replace = || {
        fs::write(&partial, corrected)?;
        if !dir.join(ORIGINAL).exists() {
            fs::rename(&metadata, dir.join(ORIGINAL))?;
        }
        fs::rename(&partial, &metadata)
    };
    replace().with_context(|| format!("cannot write {}", print::shown(&metadata)))?;
    Ok(Some(error))
}
