//! Recognising a DPDK process that has no session, so that the user learns how to give it one.

use std::fs;
use std::path::Path;

use pmuscope_events::{Problem, printable};

/// The EAL's interrupt thread, before DPDK 23.11 and since. Unlike a process's libraries, the names of its threads can be
/// read by any user, and a static application has them too.
const EAL_THREADS: [&str; 2] = ["eal-intr-thread", "dpdk-intr"];
/// The kernel keeps this much of a program's name.
const COMM_BYTES: usize = 15;

/// What to tell the user, if a DPDK process has this pid or name. The caller has found no session for it in `segments`.
pub(crate) fn explain(name: &str, segments: &Path) -> Option<Problem> {
    let pid = find_process(name)?;
    let process = Path::new("/proc").join(pid.to_string());
    let program = printable(&comm(&process)?);
    let reason =
        format!("process {pid} ({program}) is a DPDK application that has no session in {}", segments.display());
    let maps = fs::read(process.join("maps")).unwrap_or_default();
    if String::from_utf8_lossy(&maps).contains("/libpmuscope") {
        let fix = "set PMUSCOPE_DIR as it does, or see the line on its standard error that starts with `pmuscope:`";
        return Some(Problem::new(format!("{reason}, though it has loaded pmuscope")).fix(fix));
    }
    let fix = "restart it as `pmuscope run -- COMMAND`, or with the EAL option `-d PREFIX/lib/libpmuscope-dpdk.so`";
    Some(Problem::new(reason).fix(fix))
}

fn find_process(name: &str) -> Option<u32> {
    if let Ok(pid) = name.parse::<u32>() {
        return if has_eal(&Path::new("/proc").join(pid.to_string())) { Some(pid) } else { None };
    }
    let wanted = &name[..name.floor_char_boundary(COMM_BYTES)];
    for entry in fs::read_dir("/proc").ok()?.flatten() {
        if let Ok(pid) = entry.file_name().to_string_lossy().parse()
            && comm(&entry.path()).is_some_and(|comm| comm == wanted)
            && has_eal(&entry.path())
        {
            return Some(pid);
        }
    }
    None
}

fn has_eal(process: &Path) -> bool {
    let Ok(threads) = fs::read_dir(process.join("task")) else { return false };
    threads.flatten().filter_map(|thread| comm(&thread.path())).any(|name| EAL_THREADS.contains(&name.as_str()))
}

fn comm(task: &Path) -> Option<String> {
    Some(fs::read_to_string(task.join("comm")).ok()?.trim_end_matches('\n').to_owned())
}
