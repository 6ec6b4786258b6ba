//! Random traffic on random links, under each kind of driver. No verdict may contradict what was generated.

use std::collections::BTreeMap;

use fastrand::Rng;
use pmuscope_nic::Driver;
use pmuscope_pcie::{
    Case, Confidence, Device, GivenLink, IdleTime, Link, LinkModel, NicReport, PastedPort, Profile, Verdict, judge,
};

const CASES: u64 = 3000;

/// What each driver prints, written down apart from its description. In a value, `r` is the packets received, `t` those
/// sent, `p` and `q` the drops at the port and at the rings, and `s` and `x` the pause frames sent and received. A
/// capital is the bytes of those packets, and with `f` they include the FCS.
const DRIVERS: [(&str, &str, &str); 14] = [
    (
        "mlx5_core",
        "mlx5",
        "rx_packets=r,rx_vport_unicast_packets=rq,rx_vport_unicast_bytes=RQ,rx_packets_phy=rqp,tx_vport_unicast_packets=t,\
         tx_vport_unicast_bytes=T,rx_discards_phy=p,rx_prio0_discards=p,rx_out_of_buffer=q,tx_pause_ctrl_phy=s,\
         tx_global_pause=s,rx_pause_ctrl_phy=x",
    ),
    (
        "mlx5_pci",
        "mlx5-compressed",
        "rx_good_packets=r,rx_good_bytes=R,tx_good_packets=t,tx_good_bytes=T,rx_missed_errors=q,rx_out_of_buffer=q,\
         rx_phy_discard_packets=p",
    ),
    (
        "mlx4_en",
        "mlx4",
        "rx_packets=r,rx_bytes=R,tx_packets=t,tx_bytes=T,rx_fifo_errors=p,rx_over_errors=p,rx_dropped=q,tx_pause=s,rx_pause=x",
    ),
    (
        "i40e",
        "wide",
        "rx_packets=r,rx_bytes=R,tx_packets=t,tx_bytes=T,rx_missed_errors=q,port.rx_discards=p,port.rx_unicast=rqp,\
         port.link_xoff_tx=s,port.link_xoff_rx=x",
    ),
    (
        "net_ice",
        "batched",
        "rx_good_packets=r,rx_good_bytes=RQ,tx_good_packets=t,tx_good_bytes=T,rx_missed_errors=pq,rx_dropped_packets=p,\
         tx_xoff_packets=s,rx_xoff_packets=x",
    ),
    (
        "ixgbe",
        "kernel",
        "rx_packets=r,rx_bytes=R,rx_pkts_nic=rq,tx_pkts_nic=t,tx_bytes_nic=Tf,rx_missed_errors=p,rx_no_dma_resources=q,\
         rx_no_buffer_count=q,tx_flow_control_xoff=s,rx_flow_control_xoff=x",
    ),
    (
        "igb",
        "kernel",
        "rx_packets=rq,rx_bytes=RQf,tx_packets=t,tx_bytes=Tf,rx_missed_errors=p,rx_fifo_errors=pq,rx_queue_0_drops=q,\
         rx_no_buffer_count=q,tx_flow_control_xoff=s,rx_flow_control_xoff=x",
    ),
    (
        "bnxt_en",
        "wide",
        "[0]: rx_ucast_packets=r,[0]: rx_ucast_bytes=R,[0]: tx_ucast_packets=t,[0]: tx_ucast_bytes=T,[0]: rx_discards=q,\
         rx_total_ring_discards=q,rx_stat_discard=p,rx_good_frames=rqp,tx_pause_frames=s,rx_pause_frames=x",
    ),
    (
        "bnx2x",
        "kernel",
        "[0]: rx_ucast_packets=r,rx_ucast_packets=r,rx_bytes=R,tx_ucast_packets=t,tx_bytes=T,[0]: rx_discards=q,\
         rx_discards=q,rx_brb_discard=p,tx_pause_frames=s,rx_pause_frames=x",
    ),
    (
        "tg3",
        "kernel",
        "rx_ucast_packets=r,rx_octets=R,tx_ucast_packets=t,tx_octets=T,rx_discards=pq,mbuf_lwm_thresh_hit=pq,\
         rxbds_empty=q,tx_xoff_sent=s,rx_xoff_pause_rcvd=x",
    ),
    (
        "nfp",
        "batched",
        "dev_rx_pkts=r,dev_rx_bytes=R,dev_tx_pkts=t,dev_tx_bytes=T,dev_rx_discards=pq,mac.rx_mac_head_drop=p,\
         mac.tx_pause_mac_ctrl_frames=s,mac.rx_pause_mac_ctrl_frames=x",
    ),
    (
        "gve",
        "kernel",
        "rx_packets=r,rx_bytes=R,tx_packets=t,tx_bytes=T,rx_queue_drop_cnt[0]=pq,rx_no_buffers_posted[0]=q",
    ),
    ("vmxnet3", "kernel", "ucast pkts rx=r,ucast bytes rx=R,ucast pkts tx=t,ucast bytes tx=T,pkts rx OOB=pq"),
    (
        "acme",
        "kernel",
        "rx_packets=r,rx_bytes=R,tx_packets=t,tx_bytes=T,rx_missed_errors=pq,rx_fifo_errors=pq,tx_pause=s",
    ),
];

/// The Gb/s of the drivers' fastest ports, by their vendors' datasheets, where they are below 100.
const PORT_GBPS: [(&str, f64); 6] =
    [("mlx4_en", 56.0), ("i40e", 40.0), ("ixgbe", 10.0), ("igb", 1.0), ("bnx2x", 20.0), ("tg3", 1.0)];

/// What really happened in a second.
#[derive(Clone, Debug)]
struct Truth {
    driver: &'static str,
    link: Link,
    mps: u16,
    /// The share of the link that the busier direction's packets take by themselves.
    load: f64,
    /// By the letters of [`DRIVERS`].
    packets: BTreeMap<char, u64>,
    sizes: [u64; 2],
    idle: Option<f64>,
    counters: Vec<(&'static str, &'static str)>,
    /// Whether some counters were left out of the paste.
    is_trimmed: bool,
}

impl Truth {
    fn random(random: &mut Rng) -> Self {
        let (driver, profile, counters) = DRIVERS[random.usize(..DRIVERS.len())];
        let (link, mps) =
            (Link { generation: random.u8(1..=5), lanes: 1 << random.u8(0..=4) }, 128 << random.u8(0..=2));
        let size = [60, 124, 500, 1514, 9000][random.usize(..5)];
        let ceiling = LinkModel::new(link, mps, 512).unwrap().mpps(&Profile::load(profile).unwrap(), size as f64);
        let load = match random.u8(..10) {
            0..=2 => 0.02 + 0.06 * random.f64(),
            3 => 3.0 + 5.0 * random.f64(),
            _ => 0.1 + 0.9 * random.f64(),
        };
        // The port receives, forwards, receives TCP, or sends.
        let (rx, tx, sizes) = match random.u8(..4) {
            0 => (ceiling.rx, 0.0, [size, size]),
            1 => (ceiling.both, ceiling.both, [size, size]),
            2 if size > 1000 => (ceiling.rx, ceiling.rx / 16.0, [size, 66]),
            _ => (0.0, ceiling.tx, [size, size]),
        };
        let [rx, tx] = [rx, tx].map(|mpps| (mpps * load * 1e6) as u64);
        let mut sometimes = |least: f64, most: f64| {
            if random.u8(..3) == 0 { (least + (most - least) * random.f64()) as u64 } else { 0 }
        };
        let [port, ring] = [0; 2].map(|_| sometimes(0.01 * rx as f64, rx as f64));
        let [sent, received] = [0; 2].map(|_| sometimes(500.0, 50_000.0));
        let packets = BTreeMap::from([('r', rx), ('t', tx), ('p', port), ('q', ring), ('s', sent), ('x', received)]);
        let mut counters: Vec<_> = counters.split(',').map(|pair| pair.split_once('=').unwrap()).collect();
        let is_trimmed = random.u8(..4) == 0;
        if is_trimmed {
            counters.retain(|(_, value)| value.contains(['r', 'R', 't', 'T']) || random.bool());
        }
        let idle = [None, Some(0.0), Some(0.5)][random.usize(..3)];
        Self { driver, link, mps, load, packets, sizes, idle, counters, is_trimmed }
    }

    /// Whether a card with four of the driver's fastest ports has room for the packets, each with its framing.
    fn fits_the_card(&self) -> bool {
        let bytes = (self.rate("rpq") * (self.sizes[0] + 24)).max(self.rate("t") * (self.sizes[1] + 24));
        PORT_GBPS.iter().all(|(driver, gbps)| *driver != self.driver || bytes as f64 * 8e-9 <= 4.0 * gbps)
    }

    fn rate(&self, value: &str) -> u64 {
        let fcs = if value.contains('f') { 4 } else { 0 };
        let of_letter = |letter: char| match letter {
            'f' => 0,
            'R' | 'Q' => self.packets[&letter.to_ascii_lowercase()] * (self.sizes[0] + fcs),
            'T' => self.packets[&'t'] * (self.sizes[1] + fcs),
            _ => self.packets[&letter],
        };
        value.chars().map(of_letter).sum()
    }

    fn judge(&self) -> NicReport {
        let [before, after] = [3, 4].map(|seconds| {
            let lines = self.counters.iter().map(|(name, value)| format!(" {name}: {}\n", seconds * self.rate(value)));
            format!("NIC statistics:\n{}", lines.collect::<String>())
        });
        let mut reading =
            PastedPort::parse(&[&before, &after]).unwrap()[0].reading(Some(1.0), Some(self.driver)).unwrap();
        reading.idle = self.idle.map(|share| IdleTime { share, ..IdleTime::default() });
        let given = GivenLink {
            generation: Some(self.link.generation),
            lanes: Some(self.link.lanes),
            mps: Some(self.mps),
            mrrs: None,
        };
        let device = &Device::default();
        judge(&Case {
            host: None,
            device,
            reading: &reading,
            neighbours: &[],
            possible_neighbours: &[],
            given,
            profile: None,
        })
        .unwrap()
    }
}

#[test]
fn no_verdict_contradicts_its_evidence() {
    let mut seen: BTreeMap<String, u64> = BTreeMap::new();
    for seed in 0..CASES {
        let truth = Truth::random(&mut Rng::with_seed(seed));
        let report = truth.judge();
        let (verdict, traffic) = (report.verdict, report.traffic.as_ref().unwrap());
        let check =
            |holds: bool, rule: &str| assert!(holds, "seed {seed}: {rule}\n{truth:?}\n{traffic:?}\n{}", report.summary);
        let (drops, has_link) = (truth.rate("pq") as f64, !["gve", "vmxnet3"].contains(&truth.driver));
        let shows_sent_pauses = truth.counters.iter().any(|(_, value)| *value == "s");

        check(traffic.drops() <= drops, "no drop is counted twice");
        check(truth.is_trimmed || traffic.drops() == drops, "every drop is counted");
        check(
            truth.is_trimmed || traffic.rx_pps == Some(truth.rate("r") as f64),
            "no dropped packet counts as received",
        );
        if verdict == Verdict::Pcie {
            check(has_link, "a device without a link is not limited by one");
            check(truth.load > 0.1, "an empty link is no limit");
        }
        if verdict == Verdict::NotLimited {
            check(traffic.drops() == 0.0, "a NIC that loses packets is limited");
            check(drops == 0.0 || report.confidence == Confidence::Low, "a missing drop counter is not taken for 0");
            check(!shows_sent_pauses || truth.rate("s") == 0, "a NIC that sends pause frames is limited");
            check(
                report.confidence < Confidence::High || shows_sent_pauses || !has_link,
                "high confidence needs a pause counter",
            );
        }
        if verdict == Verdict::Cpu && traffic.is_dpdk {
            let is_guess = traffic.ring_drops.is_none() && report.confidence == Confidence::Low;
            check(truth.rate("q") > 0 || is_guess, "rings that are seen to have room do not blame the CPU");
        }
        if traffic.is_dpdk && truth.idle == Some(0.0) {
            let without = Truth { idle: None, ..truth.clone() }.judge();
            check(
                (without.verdict, without.confidence) == (verdict, report.confidence),
                "a busy polling core is no evidence",
            );
        }
        if has_link && truth.load >= 3.0 {
            check(verdict == Verdict::Unknown && report.is_impossible, "an impossible rate gets no verdict");
        }
        if truth.load <= 1.0 && !truth.is_trimmed && truth.fits_the_card() {
            check(!report.is_impossible, "a rate that the model allows is possible");
        }
        *seen.entry(format!("{verdict} {}", report.confidence)).or_default() += 1;
    }
    for ruling in ["pcie medium", "pcie low", "cpu high", "not-limited high", "unknown low"] {
        assert!(seen.get(ruling) >= Some(&5), "too few cases come out as {ruling:?}: {seen:?}");
    }
}

#[test]
fn every_layout_that_a_driver_names_is_a_profile() {
    let layouts: Vec<_> = Driver::all().filter_map(|driver| driver.layouts.as_ref()).collect();
    assert!(layouts.len() >= 10);
    for layouts in layouts {
        assert!(!layouts.kernel.is_empty() && !layouts.dpdk.is_empty());
        for name in layouts.kernel.iter().chain(&layouts.dpdk).chain(&layouts.compressed) {
            Profile::load(name).unwrap();
        }
    }
}
