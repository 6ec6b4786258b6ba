//! Nine applications that others have written, each under `pmuscope run`. Their own statistics are the expected values.
//!
//! `cargo xtask dpdk` runs these on the latest DPDK. Two of them compare times, so a plain `cargo test` leaves all out.

#[path = "../support/mod.rs"]
mod support;

mod forwarders;
mod grout;
mod open_vswitch;
mod pipelines;
mod process;
mod profiles;
mod times;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use pmuscope_lab::kernel::allowed_cpus;
use pmuscope_lab::needs::two_cpus;
use serde_json::Value;

use self::support::dpdk::{compile_to, write_capture};
use self::support::{Host, succeed};

/// The packets in `in.pcap`. They make whole bursts, so that none is left in an application's transmit buffer.
const PACKETS: u64 = 2048;
/// Port 0 receives those packets, and port 1 receives none.
const PORTS: &str = "--vdev net_pcap0,rx_pcap=in.pcap,tx_pcap=/dev/null --vdev net_null1,no-rx=1";

/// A host whose directory has `in.pcap`.
fn host() -> Option<Host> {
    if !two_cpus() {
        return None;
    }
    let host = Host::new()?;
    write_capture(&host.path("in.pcap"), PACKETS as usize, &[[198, 18, 1, 1]]);
    Some(host)
}

/// The EAL's option for so many lcores, which share two CPUs.
fn lcores(count: usize) -> String {
    let cpus = allowed_cpus();
    let each = Vec::from_iter((0..count).map(|lcore| format!("{lcore}@{}", cpus[lcore % 2])));
    format!("--lcores {}", each.join(","))
}

/// Compiles one of the examples in Debian's dpdk-doc.
fn example(host: &Host, name: &str, flags: &[&str]) -> PathBuf {
    let files = std::fs::read_dir(Path::new("/usr/share/dpdk/examples").join(name)).unwrap();
    let mut sources = Vec::from_iter(files.map(|file| file.unwrap().path()));
    sources.retain(|file| file.extension().is_some_and(|extension| extension == "c"));
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    compile_to(host, &program, &sources, "--cflags --libs", flags);
    program
}

/// The number after the last `label` in a text, or `None` if there is no such label yet.
fn last_number(text: &str, label: &str) -> Option<u64> {
    let rest = text.rsplit_once(label)?.1.trim_start();
    rest[..rest.find(|c: char| !c.is_ascii_digit())?].parse().ok()
}

/// Expects two readings of a running application to be equal. Either may lag while the last packets are on their way.
#[track_caller]
fn assert_settles<T: PartialEq + Debug>(mut ours_and_theirs: impl FnMut() -> (T, T)) {
    let start = Instant::now();
    loop {
        let (ours, theirs) = ours_and_theirs();
        if ours == theirs {
            return;
        }
        assert!(start.elapsed().as_secs() < 10, "we have {ours:?}, and the application has {theirs:?}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Expects one thread row with a time for each of the lcores from 0 on.
#[track_caller]
fn assert_lcores(snapshot: &Value, count: usize) {
    let mut threads = Vec::from_iter(snapshot["rows"].as_array().unwrap());
    threads.retain(|row| row["level"] == "thread");
    let names = Vec::from_iter(threads.iter().map(|row| row["thread"].as_str().unwrap()));
    for lcore in 0..count {
        let name = format!("lcore-{lcore}");
        let found = Vec::from_iter(threads.iter().filter(|row| row["thread"] == name));
        assert_eq!(found.len(), 1, "the rows of {name}, among {names:?}");
        // A loop of empty polls is nearly all probe, so subtracting that may leave it no ticks. It then has bursts.
        let (ticks, bursts) = (found[0]["events"]["ticks"]["value"].as_u64(), found[0]["bursts"]["count"].as_u64());
        assert!(ticks > Some(0) || (ticks == Some(0) && bursts > Some(0)), "{}", found[0]);
    }
}

/// What `diff` makes of a snapshot on both of its sides.
fn diff_with_itself(host: &Host, snapshot: &Value) -> Value {
    std::fs::write(host.path("side.json"), snapshot.to_string()).unwrap();
    serde_json::from_str(&succeed(&mut host.pmuscope("diff side.json side.json --json"))).unwrap()
}

/// Expects `diff` to divide by so many packets, however many threads have handled each.
#[track_caller]
fn assert_entered(host: &Host, snapshot: &Value, expected: u64) {
    let diff = diff_with_itself(host, snapshot);
    let entered = diff["packets_per_second"][0].as_f64().unwrap() * snapshot["seconds"].as_f64().unwrap();
    assert_eq!(entered.round() as u64, expected, "the packets that enter by {}", diff["entry"]);
}
