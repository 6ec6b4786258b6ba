//! Each way through the kernel, with programs of our own.

use pmuscope_lab::bpf::{Code, Hook, TC_DROP, XDP_DROP, XDP_PASS};
use pmuscope_lab::require;

use crate::pair::*;
use crate::support::*;

#[test]
fn a_program_has_its_subprograms_and_helpers_and_a_tail_call_has_its_own_row() {
    on_pair(|host| {
        let next = Code::named("a_name_of_more_than_15_bytes").working(3000).load(Hook::NativeXdp, XDP_DROP)?;
        let first = Code::named("first").working(1000).calling("parse", 3000).drawing_numbers(100).jumping_to(&next);
        let first = first.load(Hook::NativeXdp, XDP_PASS)?;
        let _attached = first.attach("far")?;
        let found = Watched::of(host, "", many());
        assert_eq!(found.programs(), ["xdp.a_name_of_more_than_15_bytes", "xdp.first"]);
        found.assert_has(&["driver", "xdp.first", "xdp.a_name_of_more_than_15_bytes"], many());
        assert_eq!(found.0[0]["xdp"]["interfaces"][0]["counter"], "rx_packets");
        let [own, parse, helper] = ["first", "parse", "rnd_u32"].map(|name| found.samples_in("xdp.first", name));
        let helper = helper + found.samples_in("xdp.first", "random");
        assert!(own > 0 && parse > own && helper > 0, "{own} {parse} {helper}");
        // A function with no frame of its own is still its caller's.
        assert_eq!(found.samples_in("driver", "random") + found.samples_in("driver", "parse"), 0);
        Some(())
    });
}

#[test]
fn a_program_that_is_replaced_has_both_versions() {
    on_pair(|host| {
        let version = |length| Code::named("filter").working(length).load(Hook::NativeXdp, XDP_DROP);
        let attached = version(2000)?.attach("far")?;
        let mut watching = Watching::start(host, "far -F 4999");
        watching.during(|| send(many()));
        attached.replace(&version(2001)?);
        watching.catch_up();
        watching.during(|| send(many() / 2));
        // The third comes in the middle of the traffic, and may get the addresses of the first.
        let third = version(2002)?;
        watching.during(|| {
            send(many() / 2);
            attached.replace(&third);
            send(many());
        });
        let found = watching.finish();
        assert_eq!(found.programs(), ["xdp.filter", "xdp.filter#2", "xdp.filter#3"]);
        found.assert_has(&["xdp.filter"], many());
        for node in ["xdp.filter#2", "xdp.filter#3"] {
            let packets = found.packets(node);
            assert!(found.samples(node) > 0 && packets.abs_diff(many()) < many() / 2, "{node} has {packets}");
        }
        Some(())
    });
}

#[test]
fn generic_xdp_and_tc_in_both_directions_have_their_nodes() {
    on_pair(|host| {
        let attach =
            |name, hook, verdict, interface| Code::named(name).working(3000).load(hook, verdict)?.attach(interface);
        let _generic = attach("generic", Hook::GenericXdp, XDP_PASS, "far")?;
        let _ingress = attach("policy", Hook::TcIngress, TC_DROP, "far")?;
        let _egress = attach("shape", Hook::TcEgress, 0, "near")?;
        let found = Watched::of(host, "", many());
        found.assert_has(&["driver", "xdp.generic", "tc.policy", "tc.shape", "stack"], many());
        // The programs of an interface that is not asked for have no node.
        assert_eq!(Watched::of(host, "far", many() / 4).programs(), ["tc.policy", "xdp.generic"]);
        Some(())
    });
}

#[test]
fn a_filter_of_a_clsact_qdisc_has_its_node() {
    on_pair(|host| {
        Code::named("classic").working(3000).load(Hook::TcIngress, TC_DROP)?.pin(c"/sys/fs/bpf/classic");
        shell("tc qdisc add dev far clsact && tc filter add dev far ingress bpf da pinned /sys/fs/bpf/classic");
        Watched::of(host, "", many()).assert_has(&["tc.classic", "stack"], many());
        // An ingress qdisc has no filter for what is sent.
        shell("tc qdisc del dev far clsact && tc qdisc add dev near ingress");
        shell("tc filter add dev near parent ffff: bpf da pinned /sys/fs/bpf/classic");
        assert_eq!(Watched::of(host, "", 1000).packets("tc.classic"), 0);
        Some(())
    });
}

#[test]
fn a_poll_that_has_a_thread_is_the_drivers() {
    on_pair(|host| {
        let _attached = Code::named("drop").working(3000).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        shell("echo 1 >/sys/class/net/far/threaded");
        let found = Watched::of(host, "far", many());
        found.assert_has(&["driver", "xdp.drop"], received());
        assert_mentions(serde_json::to_string(&found.0).unwrap(), &["napi_threaded_poll"]);
        Some(())
    });
}

#[test]
fn another_event_has_its_count_for_each_packet() {
    require!(lab);
    on_pair(|host| {
        let _attached = Code::named("drop").working(20_000).load(Hook::NativeXdp, XDP_DROP)?.attach("far")?;
        // QEMU interrupts in time only for its cycles, which this is Arm's own name for.
        let found = Watched::of(host, "far -e cpu_cycles", many());
        let each = found.total("xdp.drop", "/events/cpu_cycles/value") / many();
        assert!(each.abs_diff(20_000) < 2000, "{each}");
        Some(())
    });
}
