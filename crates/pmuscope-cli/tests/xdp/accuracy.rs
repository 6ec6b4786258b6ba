//! The estimates against the instructions that are known to run.

use std::time::Duration;

use pmuscope_lab::bpf::{Code, Hook, TC_DROP, XDP_PASS};
use pmuscope_lab::kernel::{on_thread, preempt_others};
use pmuscope_lab::needs::say;
use pmuscope_lab::oracle::Oracle;
use pmuscope_lab::require;

use crate::pair::*;

const LENGTH: usize = 2500;
/// Fewer than veth's ring holds.
const BATCH: u64 = 192;
const SAMPLES: u64 = 30_000;
/// At a higher frequency, the way into each sample's interrupt would be over 1% of what it stands for.
const FREQUENCY: u64 = 12_007;

/// Sends batches, each of which the poll's thread then takes in one go.
fn send_batches(count: u64) {
    on_thread(|| {
        preempt_others();
        for _ in 0..count {
            send(BATCH);
            std::thread::sleep(Duration::from_millis(3));
        }
    });
}

#[test]
fn each_node_is_within_three_percent_of_its_instructions() {
    require!(lab);
    on_pair(|host| {
        let _xdp = Code::named("known").working(LENGTH).load(Hook::NativeXdp, XDP_PASS)?.attach("far")?;
        let _tc = Code::named("known").working(LENGTH).load(Hook::TcIngress, TC_DROP)?.attach("far")?;
        // With a thread of its own, the whole path can be counted.
        let thread = shell("echo 1 >/sys/class/net/far/threaded; grep -l '^napi/far' /proc/[0-9]*/comm | cut -d/ -f3");
        let mut counter = Oracle::instructions_in_kernel_of(thread.trim().parse().unwrap())?;
        send_batches(100);
        let whole = counter.read() as f64 / received() as f64;
        drop(counter);

        let mut watching = Watching::start(host, &format!("far -F {FREQUENCY} -I 500"));
        watching.during(|| send_batches((SAMPLES as f64 * 1.01e9 / FREQUENCY as f64 / whole) as u64 / BATCH));
        let found = watching.finish();
        let samples: u64 = found.nodes().into_iter().map(|node| found.samples(node)).sum();
        assert!(samples >= SAMPLES && 100 * found.samples("unattributed") <= samples, "{samples}");
        say(&format!("{} of {samples} samples are unattributed", found.samples("unattributed")));
        // Nothing but the samples tells the driver's instructions from the stack's.
        let known = LENGTH as f64;
        for (nodes, truth) in
            [(&["xdp.known"][..], known), (&["tc.known"], known), (&["driver", "stack"], whole - 2.0 * known)]
        {
            let cycles: u64 = nodes.iter().map(|node| found.total(node, "/events/cycles/value")).sum();
            let estimate = cycles as f64 / found.packets("driver") as f64;
            say(&format!("{nodes:?}: {estimate:.0} cycles a packet, against {truth:.0} instructions"));
            assert!((estimate / truth - 1.0).abs() <= 0.03);
        }
        Some(())
    });
}
