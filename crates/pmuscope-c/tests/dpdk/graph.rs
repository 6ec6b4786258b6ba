//! DPDK's l3fwd-graph example, against the statistics that it prints.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use pmuscope_lab::needs::or_skip;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;
use crate::{compile, eal, host, write_capture};

const SOURCE: &str = "/usr/share/dpdk/examples/l3fwd-graph/main.c";

#[test]
fn each_graph_node_has_the_packets_of_the_graphs_own_statistics() {
    let Some((host, _turn)) = host().filter(|_| or_skip(Path::new(SOURCE).exists(), "dpdk-doc")) else { return };
    let program = compile(&host, Path::new(SOURCE), "--cflags --libs", &[]);
    // Its routes lead to port 0, to port 1 and nowhere.
    write_capture(&host.path("in.pcap"), 3000, &[[198, 18, 0, 1], [198, 18, 1, 1], [198, 18, 1, 2], [10, 0, 0, 1]]);
    write_capture(&host.path("none.pcap"), 0, &[]);
    // It wants a transmit queue for each lcore.
    let devices = "--vdev net_pcap0,rx_pcap=in.pcap,tx_pcap=a.pcap,tx_pcap=b.pcap \
        --vdev net_pcap1,rx_pcap=none.pcap,tx_pcap=c.pcap,tx_pcap=d.pcap";
    let args = format!("--no-huge --no-pci --no-shconf {} -- -p 3 --config (0,0,1),(1,0,1)", eal(devices));
    for sampling in ["--sample 1", "--sample 5"] {
        let mut launcher = host.pmuscope(&format!("run {sampling} --output run.json -- stdbuf -oL"));
        let mut child =
            launcher.arg(&program).args(args.split(' ')).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        // It prints a table each second. The traffic is over once one has the same packets as the one before.
        let (mut table, mut last, mut printed) =
            (BTreeMap::new(), BTreeMap::new(), BufReader::new(child.stdout.take().unwrap()).lines());
        for line in printed.by_ref().map(Result::unwrap) {
            let cells: Vec<&str> = line.split('|').map(str::trim).collect();
            if let [_, node, calls, objects, ..] = cells[..]
                && let (Ok(1..), Ok(objects)) = (calls.parse::<u64>(), objects.parse::<u64>())
            {
                table.insert(node.to_owned(), objects);
            } else if line.starts_with('+') && !table.is_empty() {
                if table == last && table.values().any(|objects| *objects > 0) {
                    break;
                }
                last = std::mem::take(&mut table);
            }
        }
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        printed.for_each(drop);
        assert!(child.wait().unwrap().success());

        let snapshot = host.json("run.json");
        assert_eq!((table["ethdev_rx-0-0"], table["ethdev_tx-1"], table.len()), (3000, 1500, 7), "{table:?}");
        // It leaves out a node that has had no packet.
        table.extend(
            [("rx.0.0", 3000), ("rx.1.0", 0), ("ethdev_rx-1-0", 0), ("app", 3000)]
                .map(|(node, packets)| (node.to_owned(), packets)),
        );
        table.extend([0, 1].map(|port| (format!("tx.{port}.0"), table[&format!("ethdev_tx-{port}")])));
        let ours = rows(&snapshot, "lcore-1")
            .into_iter()
            .map(|row| (row["node"].as_str().unwrap().to_owned(), row["packets"].as_u64().unwrap()));
        assert_eq!(ours.collect::<BTreeMap<_, _>>(), table);
        assert!(calls_packets_and_idle(row(&snapshot, "lcore-1", "ethdev_rx-1-0"))[2] > 0);
        // A walk polls both ports, and is one burst. The last may have been cut short.
        let polls = |node| {
            let [calls, _, idle] = calls_packets_and_idle(row(&snapshot, "lcore-1", node));
            calls + idle
        };
        assert!(polls("app").abs_diff(polls("ethdev_rx-1-0")) <= 2, "{snapshot}");
        assert!(!snapshot["notes"].to_string().contains("scopes"), "{snapshot}");
    }
}
