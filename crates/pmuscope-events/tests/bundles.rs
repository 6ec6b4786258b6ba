//! Bundle files and their formulas.

use pmuscope_events::{Bundle, Formula};
use proptest::prelude::*;

const SAMPLE: &str = include_str!("samples/bundle-1.toml");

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

#[test]
fn the_sample_loads_whole_and_in_order() {
    let bundle = load(SAMPLE.as_bytes()).unwrap();
    assert_eq!((bundle.name.as_deref(), bundle.summary.as_str()), (Some("mine"), "Branches and their misses"));
    let events: Vec<_> = bundle.events.iter().map(|(key, event)| (key.as_str(), event.as_str())).collect();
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
    let metrics: Vec<_> =
        bundle.metrics.iter().map(|(name, m)| (name.as_str(), m.formula.evaluate(input).unwrap(), &*m.unit)).collect();
    assert_eq!(metrics, [("miss_rate", 25.0, "%"), ("hits_per_call", 30.0, ""), ("us_per_packet", 4.0, "us")]);
}

#[test]
fn a_file_saved_on_windows_is_the_same_bundle() {
    assert_eq!(load(format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")).as_bytes()), load(SAMPLE.as_bytes()));
    let utf16: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(load(&utf16).unwrap_err().contains("save it as UTF-8"));
}

#[test]
fn the_default_bundle_keeps_its_names() {
    let bundle = Bundle::load("inst-and-clock").unwrap();
    assert_eq!(bundle.events.keys().collect::<Vec<_>>(), ["ticks", "cycles", "instructions"]);
    let metrics = ["ticks_per_packet", "ns_per_packet", "cycles_per_packet", "instructions_per_packet", "ipc"];
    assert_eq!(bundle.metrics.keys().collect::<Vec<_>>(), metrics);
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
    fn any_text_is_refused_or_gives_a_finite_value(text in r"(a|min|max|1e9|[-+*/(), .0-9]|\PC){0,16}") {
        if let Ok(formula) = Formula::try_from(text) {
            prop_assert!(formula.evaluate(|_| Some(2.0)).is_none_or(f64::is_finite));
        }
    }
}
