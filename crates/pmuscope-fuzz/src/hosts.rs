//! The text files of /proc and sysfs, as `doctor`, `xdp`, `stat`, `pcie` and the exporter read them.

use std::net::SocketAddr;

use pmuscope_cli::{PeerSocket, WorkerId, check_cores};
use pmuscope_events::Host;
use pmuscope_pcie::CpuTimes;
use pmuscope_stat::{idle_times_in, softirqs_in};
use pmuscope_xdp::{CpuChoice, Softnet};

use crate::command::pmuscope;
use crate::harness::{joined, scratch_tree, split};

/// Each file's path, and its text. `CPUS` stands for the CPUs' directory.
const FILES: [(&str, &str); 22] = [
    ("proc/stat", "cpu  9 0 0 9 0 0 0 0\ncpu0 1 0 1 7 0 0 0 0\ncpu1 8 0 1 2 0 0 0 0\nintr 5"),
    ("proc/softirqs", "  CPU0 CPU1\n HI: 1 0\n NET_RX: 9 5"),
    ("proc/net/softnet_stat", "0000001f 0 0 0 0 0 0 0 0 00000002 0"),
    ("proc/net/tcp", "0: 0100007F:262D 0100007F:0050 01 0:0 0:0 0 1000 0 4321 1"),
    ("proc/cmdline", "quiet rcu_nocbs=1-N -- init"),
    ("proc/cpuinfo", "processor: 0\nvendor_id: GenuineIntel\ncpu family: 6\nmodel: 85\nstepping: 4"),
    ("proc/sys/kernel/perf_event_paranoid", "2"),
    ("proc/5/task/6/status", "NSpid:\t6\t2\nCpus_allowed_list:\t0-1"),
    ("proc/5/task/6/stat", "6 (a) b) R 1 1 1 0 -1 0 0 0 0 0 3 4 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1"),
    ("proc/5/task/6/schedstat", "5000 0 1"),
    (
        "proc/9/task/9/stat",
        "9 (rcuog/1) R 1 1 1 0 -1 2097216 0 0 0 0 3 4 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1",
    ),
    ("proc/irq/40/smp_affinity_list", "0-1"),
    ("proc/irq/40/effective_affinity_list", "1"),
    ("proc/irq/40/eth0/file", ""),
    ("CPUS/online", "0-1"),
    ("CPUS/isolated", "1"),
    ("CPUS/nohz_full", ""),
    ("CPUS/cpu1/topology/thread_siblings_list", "0,1"),
    ("CPUS/cpu1/cpufreq/scaling_governor", "powersave"),
    ("CPUS/cpu1/power/pm_qos_resume_latency_us", "0"),
    ("CPUS/cpu1/cpuidle/state0/latency", "170"),
    (
        "var/lib/pmuscope/qualification.json",
        r#"{"qualification":1,"cpus":["GenuineIntel-6-55-4"],"kernel":"","failed":[{"check":"c","instance":"cpu","event":null,"reason":"r"}]}"#,
    ),
];
/// The first two files, a moment later. They come first in an input.
const LATER: [&str; 2] = ["cpu0 9 0 1 8 0 0 0 0\ncpu1 9 0 9 2 0 0 0 0", "  CPU0 CPU1\n HI: 1 0\n NET_RX: 9 6"];

/// An input counts as accepted if the worker, its CPU's work and the client's socket are all found.
pub(crate) fn files(bytes: &[u8]) -> bool {
    let [later_stat, later_softirqs, files @ ..] = split::<{ LATER.len() + FILES.len() }>(bytes);
    let paths = FILES.map(|(path, _)| path.replace("CPUS", "sys/devices/system/cpu"));
    let host = Host::at(scratch_tree("host", paths.each_ref().map(String::as_str), &joined(&files)));
    let text = |path: &str| host.file(path).unwrap_or_default();
    pmuscope("--root @host doctor");
    CpuTimes::read(&host);
    Softnet::read(&host);
    idle_times_in(&text("proc/stat"));
    softirqs_in(&text("proc/softirqs"));
    let ends = [0x262d, 80].map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let has_client = PeerSocket::in_line(&text("proc/net/tcp"), ends).is_some();

    let mut sampled = CpuChoice::new(&host);
    let checks = check_cores(&host, &[WorkerId { pid: 5, own_tid: 2 }], || {
        scratch_tree("host", [FILES[0].0, FILES[1].0], &joined(&[later_stat, later_softirqs]));
    });
    sampled.newly_chosen(&host).contains(&1) && checks.len() > 1 && has_client
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    vec![joined(&[&LATER[..], &FILES.map(|(_, text)| text)].concat())]
}
