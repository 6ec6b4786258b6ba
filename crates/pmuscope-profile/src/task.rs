//! The threads of a process, as /proc lists them.

use std::{fs, io};

use pmuscope_events::Host;
use pmuscope_segment::stat_field;

/// CAP_SYS_ADMIN and CAP_PERFMON.
const SAMPLING_CAPABILITIES: u64 = 1 << 21 | 1 << 38;

#[derive(Clone, Debug)]
pub struct LiveThread {
    pid: u32,
    /// The thread's id here, and in its own pid namespace.
    pub tid: u32,
    pub own_tid: u32,
    pub name: String,
}

/// What the kernel has accounted to a thread, in ticks of its clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CpuTime {
    pub(crate) user: u64,
    pub(crate) kernel: u64,
}

impl LiveThread {
    /// The threads that a process has now. There are none once it has ended.
    pub fn all(pid: u32) -> io::Result<Vec<Self>> {
        let entries = match fs::read_dir(format!("/proc/{pid}/task")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.flatten(),
        };
        // The directory is closed first, as it may have taken the last descriptor.
        let tids = Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()));
        Ok(tids.into_iter().filter_map(|tid| Self::read(pid, tid)).collect())
    }

    /// Whether the thread could sample the kernel itself. Capabilities in another user namespace do not let it.
    pub(crate) fn may_sample_kernel(&self, host: &Host) -> bool {
        let status = read(self.pid, self.tid, "status").unwrap_or_default();
        let held = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapPrm:")?.trim(), 16).ok());
        let [own, its] =
            ["self".to_owned(), self.tid.to_string()].map(|id| fs::read_link(format!("/proc/{id}/ns/user")).ok());
        host.paranoid().is_some_and(|level| level <= 1)
            || (held.unwrap_or(0) & SAMPLING_CAPABILITIES != 0 && own == its)
    }

    fn read(pid: u32, tid: u32) -> Option<Self> {
        let status = read(pid, tid, "status")?;
        let field = |key: &str| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        if field("State:")?.starts_with(['Z', 'X']) {
            return None;
        }
        let own_tid = field("NSpid:").and_then(|ids| ids.split_whitespace().last()?.parse().ok()).unwrap_or(tid);
        Some(Self { pid, tid, own_tid, name: field("Name:")?.to_owned() })
    }

    /// The CPU on which the thread last ran.
    pub(crate) fn cpu(&self) -> Option<usize> {
        stat_field(&read(self.pid, self.tid, "stat")?, 39)?.parse().ok()
    }

    pub(crate) fn cpu_time(&self) -> Option<CpuTime> {
        let stat = read(self.pid, self.tid, "stat")?;
        let [user, kernel] = [14, 15].map(|number| stat_field(&stat, number)?.parse().ok());
        Some(CpuTime { user: user?, kernel: kernel? })
    }
}

fn read(pid: u32, tid: u32, file: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/task/{tid}/{file}")).ok()?).into_owned())
}
