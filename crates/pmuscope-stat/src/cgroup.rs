//! Finding a cgroup's directory, for events that are limited to it.

use std::path::{Path, PathBuf};

use pmuscope_events::{Problem, printable};

/// `name` is a path from the root of the hierarchy, as in /proc/PID/cgroup.
pub fn find_cgroup(name: &str) -> Result<PathBuf, Problem> {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mut root = None;
    for mount in mounts.lines() {
        let [_, dir, kind, options, ..] = Vec::from_iter(mount.split(' '))[..] else { continue };
        // The controller is in the unified hierarchy unless it has been mounted by itself.
        if (kind == "cgroup" && options.split(',').any(|option| option == "perf_event"))
            || (kind == "cgroup2" && root.is_none())
        {
            root = Some(dir);
        }
    }
    let root =
        root.ok_or_else(|| Problem::new("no cgroup hierarchy is mounted").fix("mount cgroup2 at /sys/fs/cgroup"))?;
    let dir = Path::new(root).join(name.trim_start_matches('/'));
    if !dir.is_dir() {
        let problem = Problem::new(format!("there is no cgroup `{}` in {root}", printable(name)));
        return Err(problem.fix("give the path that /proc/PID/cgroup has for one of its processes"));
    }
    Ok(dir)
}
