//! What the plug-in adds to a call of a node, in instructions that callgrind counts in the real VPP.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use pmuscope_lab::needs::say;

use crate::process::*;
use crate::support::*;

/// VPP's timers make a node's instructions in two runs differ by up to this much.
const NOISE: f64 = 4.0;

/// The instructions for each pass, from a dump of callgrind's. Most of the instructions that run often run once in a pass,
/// so the commonest count is the number of passes.
fn instructions_per_pass(dump: &str) -> f64 {
    let mut frequencies: HashMap<u64, usize> = HashMap::new();
    for line in dump.lines().filter(|line| line.starts_with("0x")) {
        let count = line.rsplit(' ').next().unwrap().parse().unwrap();
        if count > 10_000 {
            *frequencies.entry(count).or_default() += 1;
        }
    }
    let (passes, _) = frequencies.into_iter().max_by_key(|(_, frequency)| *frequency).unwrap();
    let all: f64 = dump.lines().find_map(|line| line.strip_prefix("summary: ")).unwrap().parse().unwrap();
    all / passes as f64
}

/// The instructions and the calls of nodes for each pass that has one packet, on a short path and on a long one.
fn per_pass(vpp: &mut Vpp) -> [[f64; 2]; 2] {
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
        std::thread::sleep(Duration::from_secs(3));
        vgdb("dump");
        let mut files = std::fs::read_dir(vpp.host.path("")).unwrap().flatten().map(|file| file.path());
        let file = files.find(|file| file.to_string_lossy().contains("counted.")).unwrap();
        let instructions = instructions_per_pass(&std::fs::read_to_string(&file).unwrap());
        std::fs::remove_file(file).unwrap();
        [instructions, vpp.runtime().values().filter(|runtime| runtime.vectors > 0).count() as f64]
    })
}

/// The instructions for each node, and for each pass besides.
fn line_through([short, long]: [[f64; 2]; 2], base: [[f64; 2]; 2]) -> [f64; 2] {
    let added = [short[0] - base[0][0], long[0] - base[1][0]];
    let per_node = (added[1] - added[0]) / (long[1] - short[1]);
    [per_node, added[0] - per_node * short[1]]
}

#[test]
#[ignore = "needs cargo xtask vpp"]
fn a_node_call_costs_no_more_than_its_limits() {
    let start = |plugins| {
        let callgrind = "valgrind --tool=callgrind --callgrind-out-file=counted --dump-instr=yes --compress-pos=no --fair-sched=yes --quiet";
        let under = callgrind.split(' ').map(String::from).collect();
        Vpp::start(
            Host::new().unwrap(),
            Setup { sections: "statseg { update-interval 1000 }", plugins, under, has_worker: false },
        )
    };
    let base = per_pass(&mut start(&[]));
    let mut vpp = start(&["pmuscope"]);
    for (command, most) in [("start -e ticks", 130.0), ("start --sample 1000000", 110.0), ("stop", NOISE)] {
        vpp.order(&format!("pmuscope {command}"));
        let [per_node, per_pass] = line_through(per_pass(&mut vpp), base);
        say(&format!(
            "after `pmuscope {command}`: {per_node:.1} instructions for each node, and {per_pass:.0} for each pass"
        ));
        assert!(per_node <= most);
    }
}
