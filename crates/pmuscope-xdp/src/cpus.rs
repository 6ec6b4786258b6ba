//! Which CPUs to sample. A sample is an interrupt, so an isolated CPU is left alone until it works in the kernel.

use std::collections::HashMap;

use pmuscope_events::Host;

/// An isolated CPU works in the kernel if it has spent so many hundredths of a second there between two looks.
const LEAST_TICKS: u64 = 2;

pub struct CpuChoice {
    isolated: Vec<usize>,
    /// The online CPUs that have been chosen.
    chosen: Vec<usize>,
    /// Each isolated CPU's work at the last look.
    work: HashMap<usize, KernelWork>,
}

#[derive(Clone, Copy, Default)]
struct KernelWork {
    receive_softirqs: u64,
    /// The time in system calls and kernel threads, which is where threaded NAPI, a cpumap and busy polling run.
    system_ticks: u64,
}

impl CpuChoice {
    pub fn new(host: &Host) -> Self {
        let isolated = host.isolated_cpus();
        Self { work: kernel_work(host, &isolated), isolated, chosen: Vec::new() }
    }

    pub(crate) fn has_isolated(&self) -> bool {
        !self.isolated.is_empty()
    }

    /// The CPUs that are to be sampled from now on. One that has been offline is among them again.
    pub fn newly_chosen(&mut self, host: &Host) -> Vec<usize> {
        let (mut cpus, now) = (host.cpus_that_are("online"), kernel_work(host, &self.isolated));
        self.chosen.retain(|cpu| cpus.contains(cpu));
        let has_worked = |cpu: &usize| match (self.work.get(cpu), now.get(cpu)) {
            (Some(then), Some(now)) => {
                now.receive_softirqs != then.receive_softirqs
                    || now.system_ticks.saturating_sub(then.system_ticks) >= LEAST_TICKS
            }
            _ => false,
        };
        cpus.retain(|cpu| !self.chosen.contains(cpu) && (!self.isolated.contains(cpu) || has_worked(cpu)));
        self.chosen.extend(&cpus);
        self.work = now;
        cpus
    }
}

fn kernel_work(host: &Host, cpus: &[usize]) -> HashMap<usize, KernelWork> {
    if cpus.is_empty() {
        return HashMap::new();
    }
    let [softirqs, stat] = ["proc/softirqs", "proc/stat"].map(|file| host.file(file).unwrap_or_default());
    let field = |text: &str, label: &str, position: usize| -> Option<u64> {
        let line = text.lines().find(|line| line.split_whitespace().next() == Some(label))?;
        line.split_whitespace().nth(1 + position)?.parse().ok()
    };
    let mut work = HashMap::new();
    for &cpu in cpus {
        let column = softirqs.split_whitespace().position(|title| title == format!("CPU{cpu}"));
        let receive_softirqs = column.and_then(|column| field(&softirqs, "NET_RX:", column)).unwrap_or(0);
        let system_ticks = field(&stat, &format!("cpu{cpu}"), 2).unwrap_or(0);
        work.insert(cpu, KernelWork { receive_softirqs, system_ticks });
    }
    work
}

#[test]
fn an_isolated_cpu_is_sampled_only_once_it_works_in_the_kernel() {
    let root = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    let show = |softirqs: u64, user: u64, system: u64| {
        write("proc/softirqs", &format!("  CPU0 CPU1 CPU2 CPU3\n HI: 0 0 0 0\n NET_RX: 9 {softirqs} 0 0\n"));
        write("proc/stat", &format!("cpu  9 9 9 9\ncpu1 0 0 0 9\ncpu2 {user} 0 0 9\ncpu3 0 0 {system} 9\n"));
    };
    write("sys/devices/system/cpu/online", "0-3\n");
    write("sys/devices/system/cpu/isolated", "1-2\n");
    write("sys/devices/system/cpu/nohz_full", "2-3\n");
    show(5, 100, 100);
    let host = Host::at(root.path());
    let mut choice = CpuChoice::new(&host);
    assert_eq!(choice.newly_chosen(&host), [0]);
    show(6, 110, 101);
    assert_eq!(choice.newly_chosen(&host), [1]);
    show(7, 120, 111);
    assert_eq!(choice.newly_chosen(&host), [3]);
}
