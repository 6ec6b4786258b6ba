//! The checks on a synthetic host with eight CPUs, whose workers are on 2 and 3.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use pmuscope_lab::sysfs::Tree;
use serde_json::{Value, json};

use super::*;

const WORKERS: [WorkerId; 2] = [WorkerId { pid: 100, own_tid: 7 }, WorkerId { pid: 100, own_tid: 8 }];
const CPU: &str = "sys/devices/system/cpu";
const KTHREAD: u64 = 0x0020_0040;

fn task(tree: &Tree, (pid, tid): (u32, u32), name: &str, state: char, flags: u64, cpu: usize) {
    let stat = format!("{tid} ({name}) {state} 1 1 1 0 -1 {flags} {}{cpu} 0 0", "0 ".repeat(29));
    tree.write(&format!("proc/{pid}/task/{tid}/stat"), &stat);
    tree.write(&format!("proc/{pid}/task/{tid}/schedstat"), "5000 0 1");
}

fn worker(tree: &Tree, tid: u32, cpu: usize, allowed: &str) {
    task(tree, (100, tid), &format!("lcore-{cpu}"), 'R', 0, cpu);
    let status = format!("Name:\tlcore\nNSpid:\t{tid}\t{}\nCpus_allowed_list:\t{allowed}", tid - 94);
    tree.write(&format!("proc/100/task/{tid}/status"), &status);
}

/// Gives every CPU so many hundredths of a second, which only the `busy` ones have spent at work.
fn times(tree: &Tree, total: u64, busy: &[usize]) {
    let line = |cpu| {
        let (user, idle) = if busy.contains(&cpu) { (total, 0) } else { (0, total) };
        format!("cpu{cpu} {user} 0 0 {idle} 0 0 0 0 0 0\n")
    };
    tree.write("proc/stat", &format!("cpu  9 0 0 9 0 0 0 0 0 0\n{}intr 5", String::from_iter((0..8).map(line))));
}

fn tuned() -> Tree {
    let tree = Tree::without_pmu();
    for (file, text) in [("online", "0-7"), ("isolated", "2-3,6-7"), ("nohz_full", "2-3")] {
        tree.write(&format!("{CPU}/{file}"), text);
    }
    for cpu in [2, 3] {
        let write = |file: &str, text: &str| tree.write(&format!("{CPU}/cpu{cpu}/{file}"), text);
        write("topology/thread_siblings_list", &format!("{cpu},{}", cpu + 4));
        write("cpufreq/scaling_governor", "performance");
        write("power/pm_qos_resume_latency_us", "0");
        for (state, (name, latency, disable)) in
            [("POLL", "0", "0"), ("C1", "2", "0"), ("C6", "170", "1")].iter().enumerate()
        {
            for (file, text) in [("name", name), ("latency", latency), ("disable", disable)] {
                write(&format!("cpuidle/state{state}/{file}"), text);
            }
        }
        worker(&tree, 99 + cpu as u32, cpu, &cpu.to_string());
    }
    task(&tree, (20, 20), "ksoftirqd/2", 'S', KTHREAD, 2);
    task(&tree, (300, 300), "make", 'R', 0, 0);
    task(&tree, (400, 401), "a) R (b", 'S', 0, 3);
    tree.write("proc/irq/40/smp_affinity_list", "0-7");
    tree.write("proc/irq/40/effective_affinity_list", "0");
    tree.write("proc/irq/40/eth0-rx-0/.keep", "");
    // The kernel keeps this one on its CPU.
    tree.write("proc/irq/41/smp_affinity_list", "2");
    tree.write("proc/irq/41/nvme0q3/.keep", "");
    std::fs::set_permissions(tree.root().join("proc/irq/41/smp_affinity_list"), Permissions::from_mode(0o444)).unwrap();
    // No device uses this one.
    tree.write("proc/irq/5/smp_affinity_list", "0-7");
    tree
}

/// The checks that are not `ok`, by name. `meanwhile` changes the host between the two looks.
fn findings(tree: &Tree, meanwhile: impl FnOnce()) -> Value {
    times(tree, 0, &[]);
    let checks = check_cores(&Host::at(tree.root()), &WORKERS, || {
        times(tree, 25, &[0, 2, 3]);
        meanwhile();
    });
    assert_eq!(checks.len(), 9);
    let amiss = checks.iter().filter(|check| check.status != Outcome::Ok);
    Value::Object(amiss.map(|check| (check.name.to_owned(), json!(check))).collect())
}

/// The findings are one, which is on these CPUs and has these texts in its fields.
#[track_caller]
fn assert_only(findings: &Value, name: &str, cpus: &[usize], texts: &[(&str, &str)]) {
    assert_eq!(Vec::from_iter(findings.as_object().unwrap().keys()), [name], "{findings}");
    assert_eq!((&findings[name]["status"], &findings[name]["cpus"]), (&json!("limited"), &json!(cpus)));
    for (field, text) in texts {
        assert!(findings[name][field].as_str().unwrap().contains(text), "{text}: {findings}");
    }
}

fn with(files: &[(&str, &str)]) -> Value {
    let tree = tuned();
    for (file, text) in files {
        tree.write(&file.replace("CPU", CPU), text);
    }
    findings(&tree, || ())
}

#[test]
fn a_tuned_host_has_no_finding() {
    assert_eq!(with(&[]), json!({}));
    assert_eq!(with(&[("CPU/isolated", ""), ("sys/fs/cgroup/cpuset.cpus.isolated", "2-3")]), json!({}));
    for limit in ["20", "n/a"] {
        let files = [("CPU/cpu3/cpuidle/state2/disable", "0"), ("CPU/cpu3/power/pm_qos_resume_latency_us", limit)];
        assert_eq!(with(&files), json!({}));
    }
}

#[test]
fn each_setting_is_found_with_its_fix() {
    assert_only(&with(&[("CPU/isolated", "2")]), "isolation", &[3], &[("fix", "isolcpus=managed_irq,domain,2-3")]);
    let command = "echo performance | sudo tee /sys/devices/system/cpu/cpu2/cpufreq/scaling_governor";
    let found = with(&[("CPU/cpu2/cpufreq/scaling_governor", "powersave")]);
    assert_only(&found, "governor", &[2], &[("found", "powersave"), ("command", command)]);
    let command = "echo 1 | sudo tee /sys/devices/system/cpu/cpu3/cpuidle/state2/disable";
    let found = with(&[("CPU/cpu3/cpuidle/state2/disable", "0")]);
    assert_only(&found, "idle states", &[3], &[("found", "170 us to wake from C6"), ("command", command)]);
    let command = "echo 0-1,4-5 | sudo tee /proc/irq/40/smp_affinity_list";
    let found = with(&[("proc/irq/40/effective_affinity_list", "3")]);
    assert_only(&found, "IRQ affinity", &[3], &[("found", "40 (eth0-rx-0)"), ("command", command)]);
    assert_only(&with(&[("proc/irq/40/effective_affinity_list", "")]), "IRQ affinity", &[2, 3], &[]);
}

#[test]
fn rcu_callbacks_are_offloaded_by_nohz_full_or_at_boot() {
    let tree = tuned();
    tree.write(&format!("{CPU}/nohz_full"), "(null)");
    // The kernel's threads show that it has ignored this.
    tree.write("proc/cmdline", "quiet rcu_nocbs=3-N -- rcu_nocbs=2");
    let found = findings(&tree, || ());
    assert_eq!(found["nohz_full"]["fix"], "boot with nohz_full=2-3");
    assert_eq!(found["RCU callbacks"]["cpus"], json!([2, 3]));
    assert!(found["RCU callbacks"]["fix"].as_str().unwrap().ends_with("rcu_nocbs=2-3"));

    // CPU 2 has such a thread too, though only CPU 3 is offloaded.
    task(&tree, (20, 20), "rcuop/2", 'S', KTHREAD, 0);
    assert_eq!(findings(&tree, || ())["RCU callbacks"]["cpus"], json!([2]));

    // A container sees no thread of the kernel's.
    std::fs::remove_dir_all(tree.root().join("proc/20")).unwrap();
    let found = findings(&tree, || ());
    assert_eq!((&found["RCU callbacks"]["cpus"], &found["other threads"]["status"]), (&json!([2]), &json!("skipped")));
}

#[test]
fn what_shares_a_workers_cpu_or_core_is_named() {
    let tree = tuned();
    let found = findings(&tree, || tree.write("proc/400/task/401/schedstat", "6000 0 2"));
    let command = "for tid in 401; do sudo taskset -pc 0-1,4-5 $tid; done";
    assert_only(&found, "other threads", &[3], &[("found", "a) R (b (tid 401)"), ("command", command)]);

    let found = findings(&tree, || times(&tree, 25, &[2, 3, 7]));
    assert_only(&found, "SMT siblings", &[3], &[("found", "CPU 7 (100% busy)"), ("fix", "nosmt")]);

    worker(&tree, 102, 3, "3-5");
    assert_only(&findings(&tree, || ()), "pinning", &[3], &[("found", "lcore-3 (tid 102)")]);

    // Neither a worker nor a thread of the kernel's is for taskset to move.
    worker(&tree, 102, 2, "2");
    task(&tree, (20, 20), "ksoftirqd/2", 'R', KTHREAD, 2);
    let found = findings(&tree, || ());
    assert_only(&found, "other threads", &[2], &[("found", "ksoftirqd/2 (tid 20), lcore-2 (tid 102)")]);
    assert!(found["other threads"]["command"].is_null());
}

#[test]
fn what_the_host_does_not_show_is_skipped_and_never_ok() {
    let tree = tuned();
    for dir in [format!("{CPU}/cpu2"), format!("{CPU}/cpu3"), "proc/irq".to_owned()] {
        std::fs::remove_dir_all(tree.root().join(dir)).unwrap();
    }
    let found = findings(&tree, || ());
    for name in ["IRQ affinity", "SMT siblings", "governor", "idle states"] {
        assert_eq!(found[name]["status"], "skipped", "{name}");
    }
}
