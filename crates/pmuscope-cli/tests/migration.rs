//! `stat` on CPUs that differ. Only one of them is busy at a time.

mod support;

use pmuscope_lab::kernel::pin;
use pmuscope_lab::oracle::Oracle;
use pmuscope_lab::require;
use support::*;

#[test]
fn a_cpu_with_fewer_counters_free_gets_smaller_groups_and_one_with_none_makes_the_total_absent() {
    require!(lab);
    pin(0);
    let (host, events) = (Host::new(), (0..6).map(|n| format!("e{n} = 'instructions'\n")));
    std::fs::write(host.path("b.toml"), format!("[events]\n{}", events.collect::<String>())).unwrap();
    for (rivals, expected) in [(2, ["exact", "estimated", "estimated"]), (6, ["exact", "absent", "absent"])] {
        let (_rivals, snapshot) = (Oracle::rivals(1, rivals), host.json("stat -a -A -b b.toml --timeout 200"));
        for event in (0..6).map(|n| format!("e{n}")) {
            assert_eq!([0, 1, 2].map(|row| &snapshot["rows"][row]["events"][&event]["status"]), expected, "{snapshot}");
        }
    }
}
