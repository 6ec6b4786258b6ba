//! Beside other plug-ins that hook the same calls.

use crate::counts::assert_counts_agree;
use crate::process::*;
use crate::support::*;

#[test]
#[ignore = "needs cargo xtask vpp"]
fn it_counts_beside_perfmon_bufmon_and_dispatch_tracing() {
    let plugins = &["pmuscope", "perfmon", "bufmon", "dispatch_trace"];
    let mut vpp = Vpp::start(Host::new().unwrap(), Setup { sections: "pmuscope { }", plugins, ..Setup::default() });
    let capture = format!("pmuscope-{}.pcap", std::process::id());
    let tracing = format!("pcap dispatch trace on max 100 buffer-trace pg-input 100 file {capture}");
    for (on, show, sign, off) in [
        ("set buffer traces on", "show buffer traces verbose", "pg-input", "set buffer traces off"),
        (&tracing, "pcap dispatch trace status", "100 of 100", "pcap dispatch trace off"),
        ("perfmon start bundle context-switches", "show perfmon active-bundle", "context-switches", "perfmon stop"),
    ] {
        vpp.cli(on);
        vpp.forward(100_000);
        assert_mentions(vpp.cli(show), &[sign]);
        vpp.cli(off);
        assert_counts_agree(&mut vpp, WORKER);
    }
    let _ = std::fs::remove_file(std::env::temp_dir().join(capture));
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn the_dpdk_plugins_queues_are_scopes_inside_vpps_nodes() {
    let host = Host::new().unwrap();
    let under = [&host.prefix.join("bin/pmuscope").display().to_string(), "run", "--"].map(String::from).into();
    let mut vpp = Vpp::start(host, Setup { plugins: &["pmuscope", "null_input"], under, ..Setup::default() });
    vpp.order("null-input toggle");
    vpp.forward(100_000);
    vpp.order("null-input toggle");
    assert_counts_agree(&mut vpp, WORKER);
    let snapshot = vpp.show();
    let [input, queue] = ["null-input", "rx.0.0"].map(|node| calls_packets_and_idle(row(&snapshot, WORKER, node)));
    assert!(input == queue && input[1] > 0, "{input:?} {queue:?}");
    assert_eq!(snapshot["threads"].as_array().unwrap().len(), 2, "{snapshot}");
}
