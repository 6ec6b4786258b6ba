//! The kernel's tracepoints, by their numbers in tracefs.

use std::io;
use std::path::PathBuf;

use crate::event::Encoding;
use crate::host::Host;
use crate::problem::Problem;
use crate::source::{SourceKind, file_names, matches_glob, read_trimmed};

const TYPE_TRACEPOINT: u32 = 2;
const MOUNTS: [&str; 2] = ["sys/kernel/tracing/events", "sys/kernel/debug/tracing/events"];

/// The tracepoint `SYSTEM:EVENT`, if the kernel has it.
pub(crate) fn encode(host: &Host, name: &str) -> Result<Option<Encoding>, Problem> {
    let file = directory(host)?.join(name.replace(':', "/")).join("id");
    let id = read_trimmed(&file).and_then(|id| id.parse().ok());
    Ok(id.map(|id| Encoding::new("tracepoint", SourceKind::Other, TYPE_TRACEPOINT, [id, 0, 0, 0])))
}

/// The names of the tracepoints that a pattern such as `xdp:*` matches.
pub(crate) fn matching(host: &Host, pattern: &str) -> Result<Vec<String>, Problem> {
    let (dir, (systems, events)) = (directory(host)?, pattern.split_once(':').unwrap_or_default());
    let mut names = Vec::new();
    for system in file_names(&dir).unwrap_or_default().iter().filter(|system| matches_glob(systems, system)) {
        for event in file_names(&dir.join(system)).unwrap_or_default() {
            if matches_glob(events, &event) && dir.join(system).join(&event).join("id").exists() {
                names.push(format!("{system}:{event}"));
            }
        }
    }
    Ok(names)
}

fn directory(host: &Host) -> Result<PathBuf, Problem> {
    for dir in MOUNTS.map(|mount| host.root().join(mount)) {
        match dir.metadata() {
            Ok(_) => return Ok(dir),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                return Err(Problem::new(format!("cannot read {}: {error}", dir.display())).fix("run as root"));
            }
            Err(_) => {}
        }
    }
    Err(Problem::new("tracefs is not mounted").fix("sudo mount -t tracefs tracefs /sys/kernel/tracing"))
}
