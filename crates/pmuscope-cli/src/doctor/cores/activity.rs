//! Which threads ran where, and how busy each CPU was, between two looks at /proc.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use pmuscope_events::{Host, cpus_in};
use pmuscope_segment::stat_field;
use pmuscope_snapshot::saturating_sum;

/// The kernel's PF_KTHREAD.
const KERNEL_THREAD: u64 = 0x0020_0000;

/// A worker, by its process's id here, and by the id that it has in its own pid namespace.
#[derive(Clone, Copy)]
pub struct WorkerId {
    pub pid: u32,
    pub own_tid: u32,
}

pub(super) struct Activity {
    /// The CPUs on which the workers last ran, in ascending order.
    pub(super) cpus: Vec<usize>,
    /// Each worker's tid, and the CPUs that it may use.
    pub(super) workers: BTreeMap<u32, Vec<usize>>,
    /// Every thread but the command's own, by its tid.
    pub(super) tasks: BTreeMap<u32, SeenTask>,
    /// The share of the time for which each CPU was not idle.
    pub(super) busy: BTreeMap<usize, f64>,
}

pub(super) struct SeenTask {
    pub(super) name: String,
    /// The CPU on which the thread last ran.
    pub(super) cpu: usize,
    pub(super) is_kernel_thread: bool,
    /// Whether the thread was runnable at the second look, or had run since the first.
    pub(super) is_active: bool,
    /// The thread's CPU time, in whichever unit the kernel has that.
    run_time: u64,
}

impl Activity {
    /// `None` if /proc shows none of the workers.
    pub(super) fn watch(host: &Host, workers: &[WorkerId], wait: impl FnOnce()) -> Option<Self> {
        let workers: BTreeMap<u32, Vec<usize>> = workers.iter().filter_map(|worker| find(host, *worker)).collect();
        if workers.is_empty() {
            return None;
        }
        // The CPUs' times are taken inside the two scans, so that those keep no CPU busy meanwhile.
        let (earlier_tasks, earlier_times) = (all_tasks(host), cpu_times(host));
        wait();
        let (times, mut tasks) = (cpu_times(host), all_tasks(host));
        for (tid, task) in &mut tasks {
            task.is_active |= earlier_tasks.get(tid).is_none_or(|earlier| earlier.run_time != task.run_time);
        }
        let mut busy = BTreeMap::new();
        for (cpu, (idle, total)) in times {
            if let Some((was_idle, was_total)) = earlier_times.get(&cpu)
                && total > *was_total
            {
                busy.insert(cpu, 1.0 - idle.saturating_sub(*was_idle) as f64 / (total - was_total) as f64);
            }
        }
        let mut cpus: Vec<usize> = workers.keys().filter_map(|tid| Some(tasks.get(tid)?.cpu)).collect();
        cpus.sort_unstable();
        cpus.dedup();
        if cpus.is_empty() { None } else { Some(Self { cpus, workers, tasks, busy }) }
    }
}

/// The entries of a directory that are named by a number, in that order.
pub(super) fn numbered(dir: &Path) -> Vec<u32> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut numbers: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// A worker's tid in the caller's pid namespace, and the CPUs that it may use.
fn find(host: &Host, WorkerId { pid, own_tid }: WorkerId) -> Option<(u32, Vec<usize>)> {
    for tid in numbered(&host.root().join(format!("proc/{pid}/task"))) {
        let status = text(&host.root().join(format!("proc/{pid}/task/{tid}/status"))).unwrap_or_default();
        let field = |key: &str| status.lines().find_map(|line| line.strip_prefix(key));
        let innermost = field("NSpid:").and_then(|ids| ids.split_whitespace().last()?.parse().ok());
        if innermost.unwrap_or(tid) == own_tid {
            return Some((tid, cpus_in(field("Cpus_allowed_list:")?)));
        }
    }
    None
}

fn all_tasks(host: &Host) -> BTreeMap<u32, SeenTask> {
    let mut tasks = BTreeMap::new();
    for pid in numbered(&host.root().join("proc")) {
        if host.is_live() && pid == std::process::id() {
            continue;
        }
        let dir = host.root().join(format!("proc/{pid}/task"));
        for tid in numbered(&dir) {
            if let Some(task) = read_task(&dir.join(tid.to_string())) {
                tasks.insert(tid, task);
            }
        }
    }
    tasks
}

fn read_task(dir: &Path) -> Option<SeenTask> {
    let stat = text(&dir.join("stat"))?;
    let field = |number| stat_field(&stat, number)?.parse::<u64>().ok();
    // The times in `stat` are in hundredths of a second, and miss a thread that wakes only briefly.
    let exact = text(&dir.join("schedstat")).and_then(|numbers| numbers.split_whitespace().next()?.parse().ok());
    Some(SeenTask {
        name: stat.split_once('(')?.1.rsplit_once(')')?.0.to_owned(),
        cpu: field(39)? as usize,
        is_kernel_thread: field(9)? & KERNEL_THREAD != 0,
        is_active: stat_field(&stat, 3) == Some("R"),
        run_time: exact.unwrap_or(field(14)?.saturating_add(field(15)?)),
    })
}

/// Each CPU's idle time and its total.
fn cpu_times(host: &Host) -> BTreeMap<usize, (u64, u64)> {
    let times = |line: &str| {
        let (cpu, numbers) = line.strip_prefix("cpu")?.split_once(' ')?;
        // The fourth and fifth are idle time. Those after the eighth are a guest's, which the first two include.
        let numbers: Vec<u64> = numbers.split_whitespace().take(8).map_while(|number| number.parse().ok()).collect();
        let [idle, total] = [numbers.get(3..5)?, &numbers].map(|times| saturating_sum(times.iter().copied()));
        Some((cpu.parse().ok()?, (idle, total)))
    };
    host.file("proc/stat").unwrap_or_default().lines().filter_map(times).collect()
}

/// A file that has a thread's name in it, which need not be UTF-8.
fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
