//! `rte_pmu.h`: a test for each defect of DPDK's library.

use pmuscope_lab::kernel::Sysctl;
use pmuscope_lab::require;

use crate::support::case;

macro_rules! cases {
    ($($test:ident: $case:literal needs $($need:ident),+;)*) => {$(
        #[test]
        fn $test() {
            require!($($need),+);
            case("rte_pmu", $case);
        }
    )*};
}

cases! {
    a_failed_open_closes_no_descriptor: "failed_open_closes_nothing" needs perf_events;
    a_failure_is_reported_and_not_retried: "failure_is_told_and_not_retried" needs perf_events;
    an_event_added_after_the_first_read_counts: "event_added_after_a_read" needs perf_events;
    init_after_fini_works_on_every_thread: "init_after_fini" needs perf_events;
    it_holds_eight_events: "eight_events" needs perf_events;
    a_split_format_keeps_its_upper_range: "split_format" needs root;
    a_term_keeps_all_64_bits: "wide_value" needs root;
    an_alias_may_end_in_a_term_with_no_value: "alias_ends_in_a_flag" needs root;
}

#[test]
fn a_known_loop_is_counted_with_user_space_reads_on_or_off() {
    require!(lab);
    for (user_access, overhead) in [("1", 600), ("0", 2000)] {
        let _setting = Sysctl::set("perf_user_access", user_access);
        let count = case("rte_pmu", "known_loop").unwrap()[0].as_u64().unwrap();
        assert!((1_000_000..1_000_000 + overhead).contains(&count), "{count} with perf_user_access={user_access}");
    }
}
