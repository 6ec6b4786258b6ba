//! What the plug-in adds to a call of a node, in instructions that callgrind counts in the real VPP.
//!
//! VPP's own nodes differ from run to run by more than we add. So what counts as added is the code that runs with the plug-in and
//! not without it: our own, and VPP's for calling it.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use pmuscope_lab::needs::say;

use crate::process::*;
use crate::support::*;

/// One pass of the main loop that has one packet.
struct Pass {
    nodes: usize,
    /// How often the instruction at each address runs, if that is in most passes.
    runs: HashMap<String, f64>,
}

fn runs_in(dump: &str) -> HashMap<String, f64> {
    let (mut counts, mut is_call) = (HashMap::<&str, u64>::new(), false);
    for line in dump.lines() {
        // The line after a `calls=` has the callee's instructions again.
        if let ([address, _, count], false) = (&Vec::from_iter(line.split(' '))[..], is_call)
            && address.starts_with("0x")
        {
            *counts.entry(address).or_default() += count.parse::<u64>().unwrap();
        }
        is_call = line.starts_with("calls=");
    }
    // Most of the instructions that run often run once in a pass, so the commonest count is the number of passes.
    let mut frequencies: HashMap<u64, usize> = HashMap::new();
    for count in counts.values().filter(|count| **count > 5000) {
        *frequencies.entry(*count).or_default() += 1;
    }
    let (passes, _) = frequencies.into_iter().max_by_key(|(_, frequency)| *frequency).unwrap();
    let runs = counts.into_iter().map(|(address, count)| (address.to_owned(), (count as f64 / passes as f64).round()));
    runs.filter(|(_, times)| *times > 0.0).collect()
}

/// A pass on a short path, and one on a long path.
fn passes(vpp: &mut Vpp) -> [Pass; 2] {
    [false, true].map(|is_long| {
        // Each of these features is one more node on the way in.
        for feature in ["ip4-sv-reassembly-feature", "ip4-full-reassembly-feature", "ip4-qos-record"] {
            let change = if is_long { "" } else { "disable" };
            vpp.cli(&format!("set interface feature pg0 {feature} arc ip4-unicast {change}"));
        }
        vpp.stream("198.51.100.2", "maxframe 1");
        vpp.order("clear runtime");
        // A worker studies its bursts more often at first.
        std::thread::sleep(Duration::from_secs(1));
        let vgdb = |command: &str| succeed(Command::new("vgdb").arg(format!("--pid={}", vpp.pid())).arg(command));
        vgdb("zero");
        std::thread::sleep(Duration::from_secs(2));
        vgdb("dump");
        let mut files = std::fs::read_dir(vpp.host.path("")).unwrap().flatten().map(|file| file.path());
        let file = files.find(|file| file.to_string_lossy().contains("counted.")).unwrap();
        let runs = runs_in(&std::fs::read_to_string(&file).unwrap());
        std::fs::remove_file(file).unwrap();
        Pass { runs, nodes: vpp.runtime().values().filter(|node| node.vectors > 0).count() }
    })
}

/// The instructions that are added for each node, and for each pass besides.
fn added(ours: &[Pass; 2], alone: &[Pass; 2]) -> [f64; 2] {
    let is_new = |address: &String| !alone.iter().any(|pass| pass.runs.contains_key(address));
    // Code that is added for each node runs more often on the long path, and on the short one too.
    let (mut short, mut long) = (0.0, 0.0);
    for (address, times) in ours[0].runs.iter().filter(|(address, _)| is_new(address)) {
        short += times;
        long += ours[1].runs.get(address).unwrap_or(times);
    }
    let per_node = (long - short) / (ours[1].nodes - ours[0].nodes) as f64;
    [per_node, short - per_node * ours[0].nodes as f64]
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn a_node_call_costs_no_more_than_its_limits() {
    let start = |plugins| {
        let callgrind = "valgrind --tool=callgrind --callgrind-out-file=counted --dump-instr=yes --compress-pos=no --fair-sched=yes --quiet";
        let (under, sections) = (callgrind.split(' ').map(String::from).collect(), "statseg { update-interval 1000 }");
        Vpp::start(Host::new().unwrap(), Setup { sections, plugins, under, has_worker: false })
    };
    let alone = passes(&mut start(&[]));
    let mut vpp = start(&["pmuscope"]);
    for (command, limits) in
        [("start -e ticks", 1.0..=130.0), ("start --sample 1000000", 1.0..=110.0), ("stop", 0.0..=0.0)]
    {
        vpp.order(&format!("pmuscope {command}"));
        let [per_node, per_pass] = added(&passes(&mut vpp), &alone);
        say(&format!(
            "after `pmuscope {command}`: {per_node:.1} instructions for each node, and {per_pass:.0} for each pass"
        ));
        assert!(limits.contains(&per_node));
    }
}
