//! `pmuscope capture`: saving what `--root` reads. A capture holds no host name, MAC address or serial number.

mod draft;
mod pci;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use pmuscope_events::{Host, printable};
use pmuscope_pcie::{Device, NicReadings, sysfs};
use pmuscope_snapshot::json;

use self::draft::EmptyDir;
use crate::options::seconds;
use crate::pcie::{DEFAULT_TIME, measure};
use crate::print;

/// The files that are copied. Each name in a path may be a pattern.
const FILES: [&str; 15] = [
    "sys/bus/event_source/devices/*/*",
    "sys/bus/event_source/devices/*/caps/*",
    "sys/bus/event_source/devices/*/events/*",
    "sys/bus/event_source/devices/*/format/*",
    "sys/devices/system/cpu/online",
    "sys/devices/system/cpu/possible",
    "sys/devices/system/cpu/present",
    "sys/devices/system/cpu/smt/active",
    "sys/devices/system/cpu/cpu*/regs/identification/midr_el1",
    "sys/devices/system/cpu/cpu*/topology/*_id",
    "sys/devices/system/cpu/cpu*/topology/thread_siblings_list",
    "proc/cpuinfo",
    "proc/sys/kernel/nmi_watchdog",
    "proc/sys/kernel/osrelease",
    "proc/sys/kernel/perf_*",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A directory that is new or empty. `pmuscope --root DIR` reads it.
    dir: PathBuf,
    /// How long to measure the NICs, for `pcie` [default: 2].
    #[arg(long, value_name = "S", value_parser = seconds)]
    seconds: Option<Duration>,
    /// Print what was saved, as JSON.
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(host: &Host, Args { dir, seconds, json: is_json }: &Args) -> Result<()> {
    let shown = print::shown(dir);
    let nics = sysfs::nics(host);
    if nics.is_empty()
        && let Some(problem) = host.unreadable()
    {
        return Err(problem.clone().into());
    }
    let empty_dir = EmptyDir::check(dir)?;
    let readings = match NicReadings::saved(host)? {
        Some(readings) => readings,
        None => measure(host, &nics, seconds.unwrap_or(DEFAULT_TIME), None, None)?,
    };
    let copied = empty_dir.fill(|draft| copy(host, &nics, &readings, draft));
    let (saved, unreadable) = copied.with_context(|| format!("cannot write in {shown}"))?;
    if *is_json {
        let saved = serde_json::json!({"dir": dir.to_string_lossy(), "files": saved, "unreadable": unreadable});
        return Ok(print::line(&json(&saved))?);
    }
    print::remarks(unreadable.iter().map(|file| format!("note: left out {}, which cannot be read", printable(file))))?;
    let usage = format!("use them with `pmuscope --root {shown}` and pcie, doctor, list or explain");
    Ok(print::line(&format!("saved {saved} files; {usage}"))?)
}

/// Copies the files, and returns how many were saved, and those that could not be read.
fn copy(host: &Host, nics: &[Device], readings: &NicReadings, to: &Path) -> io::Result<(usize, Vec<String>)> {
    let (mut saved, mut unreadable) = (0, Vec::new());
    let found = FILES.iter().flat_map(|pattern| sysfs::glob(host.root(), pattern));
    for path in found.filter(|path| path.is_file() && !path.ends_with("uevent")) {
        let file = path.strip_prefix(host.root()).map_err(io::Error::other)?;
        let Ok(text) = fs::read_to_string(&path) else {
            unreadable.push(file.to_string_lossy().into_owned());
            continue;
        };
        // Some Arm boards have their serial number in cpuinfo.
        let text: String = text.split_inclusive('\n').filter(|line| !line.starts_with("Serial")).collect();
        let copy = to.join(file);
        fs::create_dir_all(copy.parent().unwrap_or(to))?;
        fs::write(&copy, text)?;
        saved += 1;
    }
    saved += pci::save(host, nics, to)?;
    fs::write(to.join(NicReadings::FILE), json(readings))?;
    Ok((saved + 1, unreadable))
}
