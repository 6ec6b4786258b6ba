//! Interfaces besides the one that has the traffic. The samples are of whole CPUs, so they have those interfaces' work too.

use std::net::UdpSocket;

use pmuscope_lab::bpf::{Code, Hook, TC_DROP, XDP_DROP, XDP_PASS};
use pmuscope_lab::kernel::on_thread;
use pmuscope_lab::network::enter_veth_pair;

use crate::pair::*;
use crate::support::*;

fn send_on_loopback(packets: u64) {
    shell("ip link set lo up");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    for _ in 0..packets {
        socket.send_to(&[0], socket.local_addr().unwrap()).unwrap();
    }
}

#[test]
fn the_work_of_another_driver_is_kept_apart_in_any_namespace() {
    on_pair(|host| {
        let _attached = Code::named("drop").working(3000).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        for (is_elsewhere, note) in [(false, "lo received packets too"), (true, "of other network namespaces")] {
            let mut watching = Watching::start(host, "far -F 4999");
            watching.during(|| send(many()));
            watching.during(|| {
                std::thread::scope(|scope| {
                    scope.spawn(|| send(many()));
                    on_thread(|| {
                        assert!(!is_elsewhere || enter_veth_pair());
                        send_on_loopback(many());
                    });
                });
            });
            let found = watching.finish();
            // No packet of `far` reaches the stack.
            assert!(found.samples("other") > 10 * found.samples("stack"), "{:?}", found.nodes());
            assert_mentions(found.notes(), &[note]);
        }
        Some(())
    });
}

#[test]
fn an_interface_that_shares_a_program_is_measured_too() {
    on_pair(|host| {
        let program = Code::named("drop").working(3000).load(Hook::NativeXdp, XDP_DROP)?;
        let _attached = (program.attach("near")?, program.attach("far")?);
        Watched::of(host, "near", many()).assert_has(&["driver", "xdp.drop"], many());
        Some(())
    });
}

#[test]
fn a_packet_that_passes_an_upper_interface_counts_once() {
    on_pair(|host| {
        // The frames are addressed to `near` itself, which has no neighbour.
        let address = shell("cat /sys/class/net/near/address");
        shell(&format!("ip link add upper address {} up type bridge && ip link set far master upper", address.trim()));
        let _xdp = Code::named("pass").working(3000).load(Hook::NativeXdp, XDP_PASS)?.attach("far")?;
        let _tc = Code::named("drop").working(3000).load(Hook::TcIngress, TC_DROP)?.attach("upper")?;
        let found = Watched::of(host, "", many());
        // The bridge sends a few packets of its own, but it receives only ours.
        found.assert_has(&["driver", "xdp.pass", "tc.drop", "stack"], many());
        Some(())
    });
}

#[test]
fn the_exporter_goes_on_when_an_interface_is_deleted() {
    on_pair(|host| {
        shell("ip link set lo up && ip link add pod type veth peer name peer");
        let program = Code::named("fw").working(3000).load(Hook::NativeXdp, XDP_DROP)?;
        let _attached = (program.attach("pod")?, program.attach("far")?);
        let exporter = host.export("--xdp");
        for round in 1..=3 {
            send(1000);
            let page = exporter.scrape();
            for node in [r#"node="xdp.fw""#, r#"node="stack""#] {
                assert_eq!(series(&page, "node_packets_total", &[node])[0], f64::from(1000 * round), "{page}");
            }
            if round == 1 {
                shell("ip link del pod");
            }
        }
        Some(())
    });
}
