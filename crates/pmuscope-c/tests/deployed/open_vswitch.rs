//! Open vSwitch with one PMD thread, which forwards from one port to another.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use pmuscope_lab::kernel::allowed_cpus;
use pmuscope_lab::needs::eventually;
use rustix::process::Signal;
use serde_json::Value;

use crate::process::{Process, confined, counted};
use crate::support::*;
use crate::{PACKETS, assert_entered, assert_lcores, assert_settles, host, last_number, lcores, times};

const DAEMON: &str = "/usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk";

/// Keeps a program's database, sockets and logs in the host's directory.
fn in_own_directory(host: &Host, mut command: Command) -> Command {
    command.envs(["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"].map(|name| (name, host.path(""))));
    command
}

fn tool(host: &Host, name: &str) -> Command {
    in_own_directory(host, host.command(name))
}

#[track_caller]
fn vsctl(host: &Host, args: &str) {
    succeed(tool(host, "ovs-vsctl").arg("--timeout=60").args(args.split_whitespace()));
}

#[track_caller]
fn appctl(host: &Host, command: &str) -> String {
    succeed(tool(host, "ovs-appctl").arg("-t").arg(host.path("switch.ctl")).arg(command))
}

/// The PMD thread's own statistics.
fn statistics(host: &Host) -> String {
    let all = appctl(host, "dpif-netdev/pmd-perf-show");
    all.split("main thread").next().unwrap().to_owned()
}

/// Starts the database and the switch, and returns them in that order. `input` is the device that receives.
fn start(host: &Host, input: &str) -> (Process, Process) {
    succeed(tool(host, "ovsdb-tool").args(["create", "conf.db", "/usr/share/openvswitch/vswitch.ovsschema"]));
    let mut command = in_own_directory(host, confined(host));
    let mut database = Process::start(host, "database", command.args(["ovsdb-server", "--remote=punix:db.sock"]));
    database.wait_for("its socket", |_| host.path("db.sock").exists());
    vsctl(host, "--retry --no-wait init");
    let settings = [
        "other_config:dpdk-init=true".to_owned(),
        format!("other_config:dpdk-extra=--no-huge --no-pci --no-shconf -m 1024 {}", lcores(1)),
        format!("other_config:pmd-cpu-mask={}", cpu_mask(allowed_cpus()[1])),
    ];
    succeed(tool(host, "ovs-vsctl").args(["--no-wait", "set", "Open_vSwitch", "."]).args(settings));

    // Without --disable-system, the switch would look for the kernel's datapath.
    let mut command = in_own_directory(host, counted(host));
    command.args([DAEMON, "--disable-system", "--unixctl=switch.ctl"]);
    let mut switch = Process::start(host, "switch", &mut command);
    switch.wait_for("its socket", |_| host.path("switch.ctl").exists());
    vsctl(host, "add-br br0 -- set bridge br0 datapath_type=netdev fail_mode=secure");
    succeed(tool(host, "ovs-ofctl").args(["add-flow", "br0", "in_port=1,actions=output:2"]));
    for (name, number, device) in [("out", 2, "net_null1,no-rx=1"), ("in", 1, input)] {
        let settings = format!("type=dpdk ofport_request={number} options:dpdk-devargs={device}");
        vsctl(host, &format!("add-port br0 {name} -- set interface {name} {settings}"));
    }
    (database, switch)
}

/// One CPU as a hexadecimal mask of any length.
fn cpu_mask(cpu: usize) -> String {
    format!("{}{}", 1 << (cpu % 4), "0".repeat(cpu / 4))
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn open_vswitch_has_the_packets_of_its_pmd_thread_and_is_ended_by_sigterm() {
    let Some(host) = host() else { return };
    let (_database, mut switch) = start(&host, "net_pcap0,rx_pcap=in.pcap,tx_pcap=/dev/null");
    let theirs = || ["Rx packets:", "Tx packets:"].map(|label| last_number(&statistics(&host), label).unwrap());
    // The switch drops packets that come before it knows their port. A new ring size restarts the port, and the capture.
    switch.wait_for("the capture's end", |_| theirs()[0] == PACKETS);
    vsctl(&host, "set interface in options:n_rxq_desc=1024");
    switch.wait_for("the second capture's end", |_| theirs()[0] == 2 * PACKETS && theirs()[1] > 0);
    let ours = |snapshot: &Value| ["rx.", "tx."].map(|start| packets(snapshot, "lcore-1", start));
    let pid = switch.pid();
    assert_settles(|| (ours(&host.show(pid)), theirs()));
    assert_lcores(&host.show(pid), 2);
    let totals = theirs();

    let (status, log) = switch.end(Signal::TERM);
    assert_eq!(status.signal(), Some(Signal::TERM.as_raw()), "{log}");
    // Another process writes the output of one that a signal has ended, so the file may not be whole yet.
    let snapshot: Value =
        eventually("the output", || serde_json::from_slice(&std::fs::read(host.path("run.json")).ok()?).ok());
    assert_eq!((snapshot["state"].as_str(), ours(&snapshot)), (Some("ended"), totals));
    assert_entered(&host, &snapshot, 2 * PACKETS);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn open_vswitch_has_the_time_per_packet_of_its_pmd_thread() {
    let Some(host) = host() else { return };
    let (_database, mut switch) = start(&host, "net_pcap0,rx_pcap=in.pcap,infinite_rx=1");
    switch.wait_for("packets", |_| last_number(&statistics(&host), "Tx packets:") > Some(1_000_000));
    let clear = || drop(appctl(&host, "dpif-netdev/pmd-stats-clear"));
    // The switch rounds its cycles per packet to a whole number. No iteration is idle, so these give it in full.
    let theirs = || {
        let statistics = statistics(&host);
        let [cycles, packets] =
            ["Used TSC cycles:", "Rx packets:"].map(|label| last_number(&statistics, label).unwrap());
        cycles as f64 / packets as f64
    };
    times::assert_agree(&host, "Open vSwitch", switch.pid(), clear, theirs);
}

#[test]
#[ignore = "needs cargo xtask dpdk"]
fn open_vswitch_has_the_profile_that_perf_has() {
    let Some(host) = host() else { return };
    let (_database, mut switch) = start(&host, "net_pcap0,rx_pcap=in.pcap,infinite_rx=1");
    switch.wait_for("packets", |_| last_number(&statistics(&host), "Tx packets:") > Some(1_000_000));
    crate::profiles::assert_agree(&host, "Open vSwitch", switch.pid(), "lcore-1");
}
