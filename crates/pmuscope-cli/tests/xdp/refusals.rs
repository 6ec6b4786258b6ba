//! What cannot be measured, and the message for each.

use pmuscope_lab::bpf::{Code, Hook, XDP_DROP};
use pmuscope_lab::kernel::{Sysctl, on_thread, withhold};
use pmuscope_lab::require;
use rustix::thread::CapabilitySet;

use crate::pair::*;
use crate::support::*;

#[test]
fn no_interface_no_program_and_no_traffic_each_have_their_message() {
    on_pair(|host| {
        host.run("xdp fat").assert_fails(1, &["no interface named `fat`", "use one of", "far"]);
        host.run("xdp far").assert_fails(1, &["no XDP or tc program is attached to far", "load one"]);
        let _attached = Code::named("drop").load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        host.run("xdp -e page-faults:u").assert_fails(1, &["leaves the kernel out", "drop the modifier"]);
        let outcome = host.run("xdp --seconds 0.01 --verdicts --json");
        assert_mentions(&outcome.stderr, &["attaches a probe", "instructions to every packet"]);
        let idle: serde_json::Value = serde_json::from_str(&outcome.success()).unwrap();
        let metrics = nodes(&idle, "xdp.drop")[0]["metrics"].as_object().unwrap();
        assert!(metrics.len() == 1 && metrics.values().all(|cost| cost["status"] == "absent"), "{metrics:?}");
        assert_mentions(&idle["notes"], &["far received no packets", "send traffic"]);
        Some(())
    });
}

#[test]
fn each_missing_capability_is_named() {
    on_pair(|host| {
        let _attached = Code::named("drop").load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        let paranoid = pmuscope_lab::needs::in_lab().then(|| Sysctl::set("perf_event_paranoid", "2"));
        let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
        if !pmuscope_lab::needs::or_skip(level.trim() == "2", "kernel.perf_event_paranoid at 2") {
            return None;
        }
        for (missing, parts) in [
            (CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN, ["cannot sample the kernel", "CAP_PERFMON"]),
            (CapabilitySet::SYS_ADMIN, ["cannot list the BPF programs", "CAP_SYS_ADMIN"]),
            (CapabilitySet::SYSLOG, ["hides the kernel's addresses", "CAP_SYSLOG"]),
        ] {
            on_thread(|| {
                withhold(missing);
                host.run("xdp far").assert_fails(1, &parts);
            });
        }
        drop(paranoid);
        Some(())
    });
}

#[test]
fn hidden_symbols_name_their_sysctl_and_leave_it_alone() {
    require!(lab);
    // Only the first network namespace has this one.
    let _hardened = Sysctl::set("../net/core/bpf_jit_harden", "1");
    on_pair(|host| {
        let _attached = Code::named("drop").calling("parse", 3000).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        let found = Watched::of(host, "far", 1000);
        assert!(found.samples_in("xdp.drop", "drop.1") > 0);
        assert_mentions(found.notes(), &["drop has no symbols", "bpf_jit_harden=0"]);

        let _restricted = Sysctl::set("kptr_restrict", "2");
        host.run("xdp far").assert_fails(1, &["hides the kernel's addresses", "kptr_restrict"]);
        assert_eq!(shell("cat /proc/sys/kernel/kptr_restrict").trim(), "2");
        Some(())
    });
}
