//! Bundle files and their formulas.

use pmuscope_events::{Bundle, Formula, Host, Plan, Use, split};
use pmuscope_lab::sysfs::Tree;
use proptest::prelude::*;

const SAMPLE: &str = include_str!("samples/bundle-1.toml");
const VARYING: &str = include_str!("samples/bundle-2.toml");

fn value(formula: &str) -> Option<f64> {
    Formula::try_from(formula.to_owned())
        .unwrap()
        .evaluate(|name| [("a", 6.0), ("b_2", 3.0)].iter().find(|v| v.0 == name).map(|v| v.1))
}

fn load(bytes: &[u8]) -> Result<Bundle, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("mine.toml");
    std::fs::write(&path, bytes).unwrap();
    Bundle::load(path.to_str().unwrap()).map_err(|problem| problem.to_string())
}

fn plan(bundle: &Bundle) -> Plan {
    Plan::resolve(&Host::at("/nowhere"), bundle).unwrap()
}

#[test]
fn the_sample_loads_whole_and_in_order() {
    let bundle = load(SAMPLE.as_bytes()).unwrap();
    assert_eq!((bundle.name.as_deref(), bundle.summary.as_str()), (Some("mine"), "Branches and their misses"));
    let plan = plan(&bundle);
    let events: Vec<_> = plan.written.iter().map(|(key, event)| (key.as_str(), event[0].as_str())).collect();
    assert_eq!(events, [("ticks", "ticks"), ("branches", "branch-instructions:u"), ("misses", "branch-misses")]);

    let inputs = [
        ("ticks", 8e3),
        ("branches", 400.0),
        ("misses", 100.0),
        ("calls", 10.0),
        ("packets", 2.0),
        ("ticks_per_second", 1e9),
    ];
    let input = |name: &str| inputs.iter().find(|input| input.0 == name).map(|input| input.1);
    let metrics: Vec<_> = plan
        .metrics
        .iter()
        .map(|(name, m)| (&**name, m.formula.as_ref().unwrap().evaluate(input).unwrap(), &*m.unit))
        .collect();
    assert_eq!(metrics, [("miss_rate", 25.0, "%"), ("hits_per_call", 30.0, ""), ("us_per_packet", 4.0, "us")]);
}

#[test]
fn a_file_saved_on_windows_is_the_same_bundle() {
    let [saved, clean] = [&format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")), SAMPLE]
        .map(|text| plan(&load(text.as_bytes()).unwrap()));
    assert_eq!((saved.events, saved.metrics), (clean.events, clean.metrics));
    let utf16: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(&utf16).unwrap_err().contains("save it as UTF-8"));
}

#[test]
fn the_default_bundle_keeps_its_names() {
    let bundle = plan(&Bundle::load("inst-and-clock").unwrap());
    assert_eq!(bundle.events.keys().collect::<Vec<_>>(), ["ticks", "cycles", "instructions"]);
    let metrics = ["ticks_per_packet", "ns_per_packet", "cycles_per_packet", "instructions_per_packet", "ipc"];
    assert_eq!(bundle.metrics.keys().map(AsRef::as_ref).collect::<Vec<&str>>(), metrics);
}

#[test]
fn a_clock_has_a_note_on_its_modifier_only_if_it_was_given_one() {
    let notes = |event: &str| plan(&load(format!("[events]\ntime = '{event}'").as_bytes()).unwrap()).notes();
    assert_eq!(notes("task-clock"), []);
    assert_eq!(notes("task-clock:uk"), []);
    assert!(notes("task-clock:u")[0].reason.contains("ignores the modifier"));
}

#[test]
fn an_error_gives_the_file_the_line_and_the_cause() {
    for (from, to, parts) in [
        ("misses / branches", "mises / branches", &["mine.toml:10:", "`mises`", "did you mean `misses`"][..]),
        ("/ calls", "/ ", &["mine.toml:14:", "ends where it needs a number"]),
        ("[metrics.hits", "[metric.hits", &["mine.toml:13:", "`metric`"]),
        ("unit = \"us\"", "units = \"us\"", &["mine.toml:18:", "`units`"]),
        ("instructions:u", "instructions:x", &["mine.toml:6:", "`:x`"]),
        ("misses = ", "calls = ", &["mine.toml:7:", "`calls` already has a meaning"]),
        ("misses = ", "branch-misses = ", &["mine.toml:7:", "cannot be a name"]),
        ("misses = ", "branches = ", &["mine.toml:7:", "duplicate"]),
        ("\"ticks\"", "ticks", &["mine.toml:5:", "in quotes"]),
        ("summary =", "summary\u{a0}=", &["mine.toml:2:", r"summary\u{a0}="]),
        (SAMPLE, "[events]", &["mine.toml:1:", "no events"]),
        (SAMPLE, "", &["mine.toml:1:", "`events`"]),
    ] {
        let error = load(SAMPLE.replace(from, to).as_bytes()).unwrap_err();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn sections_apply_by_cpu_smt_and_source_and_later_ones_win() {
    let bundle = load(VARYING.as_bytes()).unwrap();
    let on = |machine, smt| {
        let tree = Tree::machine(machine);
        tree.write("sys/devices/system/cpu/smt/active", smt);
        let plan = Plan::resolve(&Host::at(tree.root()), &bundle).unwrap();
        let count = |name: &str| Some(if name == "cycles" { 1000.0 } else { 3.0 });
        let values: Vec<_> = plan.metrics.values().map(|metric| metric.formula.as_ref()?.evaluate(count)).collect();
        (values, plan.written["mispredicts"][0].clone())
    };
    assert_eq!(on("skylakex", "0"), (vec![Some(100.0), Some(1.5), Some(0.5)], "branch-misses".into()));
    assert_eq!(on("skylakex", "1").0[1], Some(3.0));
    assert_eq!(on("zen4", "1"), (vec![None, Some(1.0), Some(1.0 / 3.0)], "ex_ret_brn_misp".into()));
    assert_eq!(on("neoverse-n1", "0"), (vec![Some(100.0), None, None], "br_mis_pred_retired".into()));
}

#[test]
fn an_error_in_a_section_or_a_hint_gives_its_line() {
    let tree = Tree::machine("icelakex");
    let doubling: String = (0..20).map(|n| format!("f{n} = \"f{0} + f{0}\"\n", n + 1)).collect();
    let doubling = format!("slots = \"f0\"\n{doubling}f20 = \"cycles\"");
    for (from, to, parts) in [
        ("\"zen4\"", "\"zne4\"", &["mine.toml:26:", "did you mean `zen4`"][..]),
        ("has = \"amd_l3/event=4/\"", "", &["mine.toml:34:", "no condition"]),
        ("event=4/", "event=four/", &["mine.toml:35:", "not a number"]),
        ("[\"branches\"]", "[\"twigs\"]", &["mine.toml:37:", "`twigs`"]),
        ("high = 15\n", "", &["mine.toml:12:", "`high`"]),
        ("part_of = \"lost\"", "part_of = \"found\"", &["mine.toml:23:", "`found`"]),
        ("formulas.lost =", "formulas.loss =", &["mine.toml:20:", "`lost`"]),
        ("\"branch-mispred\"", "\"branch-mispre\"", &["mine.toml:3:", "did you mean"]),
        ("[\"mispredict_rate\"", "[\"rate\"", &["mine.toml:4:", "`rate`"]),
        ("\"core_width * cycles\"", "\"lost\"", &["mine.toml:27:", "lost -> slots -> lost"]),
        ("slots = \"core_width * cycles\"", &doubling, &["mine.toml:", "written out", "limit is 1024"]),
    ] {
        let bundle = load(VARYING.replace(from, to).as_bytes());
        let error =
            bundle.and_then(|b| Plan::resolve(&Host::at(tree.root()), &b).map_err(|p| p.to_string())).unwrap_err();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn a_bundles_own_name_wins_over_a_variable_that_came_later() {
    let plan = plan(&load(b"[events]\ncore_width = 'cs'\n[metrics.m]\nformula = 'core_width'").unwrap());
    assert_eq!(plan.metrics["m"].formula.as_ref().unwrap().text(), "core_width");
}

#[test]
fn a_formula_that_no_group_can_hold_is_divided_at_its_largest_parts() {
    let formula = Formula::try_from("(a - b) / c * ((d + e) / f)".to_owned()).unwrap();
    let uses = Use::all_in(&formula, |name| "abcdef".find(name));
    assert_eq!(uses[1].scopes, [0b111_111, 0b111, 0b11, 0b10]);
    assert_eq!(split(0b111_111, &uses, |set| set.count_ones() <= 4), [0b000_111, 0b111_000]);
}

#[test]
fn input_past_a_limit_is_refused() {
    assert!(Bundle::load("/dev/zero").unwrap_err().reason.contains("limit of 64 KiB"));
    let nested = |depth| Formula::try_from(format!("{}1{}", "(".repeat(depth), ")".repeat(depth)));
    assert!(nested(32).is_ok() && nested(33).unwrap_err().reason.contains("limit of 32"));
    assert!(Formula::try_from("-".repeat(1000) + "1").unwrap_err().reason.contains("limit of 32"));
    assert!(Formula::try_from("1+".repeat(512) + "1").unwrap_err().reason.contains("limit is 1024"));
}

#[test]
fn arithmetic_follows_the_usual_rules() {
    for (formula, expected) in [
        ("1 + 2 * 3", 7.0),
        ("a - b_2 - 1", 2.0),
        ("a / b_2 / 2", 1.0),
        ("(a+b_2)*-2", -18.0),
        ("2-1", 1.0),
        (" 1.5e1\n", 15.0),
    ] {
        assert_eq!(value(formula), Some(expected), "{formula}");
    }
    for formula in ["a b_2", "1 +", "(1", "min(1)", "a ^ 2", "1e999", ""] {
        assert!(Formula::try_from(formula.to_owned()).is_err(), "{formula}");
    }
}

#[test]
fn division_by_zero_has_no_value_wherever_it_happens() {
    for formula in ["a / 0", "0 / 0", "min(a / 0, 1)", "1 / (1 / 0)", "unknown"] {
        assert_eq!(value(formula), None, "{formula}");
    }
}

proptest! {
    #![proptest_config(pmuscope_lab::needs::seeded())]

    #[test]
    fn a_formula_agrees_with_the_same_expression_in_rust(x in 1_u32..1000, y in 1_u32..1000, z in 1_u32..1000) {
        let [p, q, r] = [x, y, z].map(f64::from);
        prop_assert_eq!(value(&format!("{x} - {y} / {z} * a + max({y}, -{x}) - {z}")), Some(p - q / r * 6.0 + q - r));
    }

    #[test]
    fn groups_fit_hold_every_event_and_keep_each_metric_that_can_be_kept(
        metrics in prop::collection::vec(prop::collection::vec(0..20_usize, 1..6), 0..12),
        counters in 1..8_u32,
    ) {
        let formula = |events: &Vec<usize>| events.iter().map(|event| format!("e{event}")).collect::<Vec<_>>().join("+");
        let uses = metrics.iter().flat_map(|events| Use::all_in(&formula(events).try_into().unwrap(), |name| name[1..].parse().ok()));
        let groups = split((1 << 20) - 1, &uses.collect::<Vec<_>>(), |set| set.count_ones() <= counters);
        prop_assert!(groups.iter().all(|group| group.count_ones() <= counters));
        prop_assert_eq!(groups.iter().fold(0, |all, group| all | group), (1 << 20) - 1);
        for needed in metrics.iter().map(|events| events.iter().fold(0_u64, |set, event| set | 1 << event)) {
            prop_assert_eq!(groups.iter().any(|group| needed & !group == 0), needed.count_ones() <= counters);
        }
    }

    #[test]
    fn any_text_is_refused_or_gives_a_finite_value(text in r"(a|min|max|1e9|[-+*/(), .0-9]|\PC){0,16}") {
        if let Ok(formula) = Formula::try_from(text) {
            prop_assert!(formula.evaluate(|_| Some(2.0)).is_none_or(f64::is_finite));
        }
    }
}
