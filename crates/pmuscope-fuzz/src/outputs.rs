//! `diff`, `report` and `capacity`, from stored runs to what they print.
//!
//! Damage to JSON's bytes seldom gets past the loader, which the target `stored` is for. So an input here chooses a
//! sample, how it is stored and a command, and goes on with edits to the sample's values.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::command::pmuscope;
use crate::files::snapshot_seeds;
use crate::harness::scratch;

/// `a` is the sample as it is, and `b` has the edits.
const COMMANDS: [&str; 11] = [
    "report @b -o -",
    "report @a @b -o -",
    "diff @a @b",
    "diff @b @a --html",
    "diff @a @b --html",
    "diff @a @b --json",
    "diff @b @b --csv",
    "diff @b @a --markdown --fail-above ns_per_packet=-5",
    "diff @a @b --fail-above ns_per_packet=5 --fail-above p99=10",
    "capacity @b",
    "capacity @b --json",
];
/// A sample is stored as a snapshot, as a recording, or as several runs.
const FORMS: u8 = 3;
const LINES: u64 = 5;

static SAMPLES: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let mut samples = Vec::from_iter(snapshot_seeds().iter().map(|text| serde_json::from_slice(text).expect("JSON")));
    samples.push(with_histograms(&samples[1]));
    samples
});

pub(crate) fn outputs(bytes: &[u8]) -> bool {
    let &[sample, form, command, ref edits @ ..] = bytes else { return false };
    let sample = &SAMPLES[usize::from(sample) % SAMPLES.len()];
    let [a, mut b] = [0, 1].map(|side| stored_as(form % FORMS, sample, side));
    for &[line, low, high, edit] in edits.as_chunks().0.iter().take(16) {
        // Half of the edits are made to every line, as a change in the program would be.
        let chosen = usize::from(line) % b.len();
        let lines = if line < 128 { &mut b[chosen..=chosen] } else { &mut b[..] };
        for line in lines {
            let mut pointers = Vec::new();
            add_pointers(line, "", &mut pointers);
            let pointer = &pointers[usize::from(u16::from_le_bytes([low, high])) % pointers.len()];
            apply(edit, line.pointer_mut(pointer).expect("a value"));
        }
    }
    for (name, lines) in [("a", a), ("b", b)] {
        scratch(name, String::from_iter(lines.iter().map(|line| format!("{line}\n"))).as_bytes());
    }
    let Some(output) = pmuscope(COMMANDS[usize::from(command) % COMMANDS.len()]) else { return false };
    assert!(!output.starts_with("<!DOCTYPE html>") || !output.contains("<script"), "{output}");
    for word in output.split(|c: char| !c.is_alphabetic()) {
        assert!(!word.starts_with("NaN") && !["inf", "infG"].contains(&word), "`{word}` is in: {output}");
    }
    true
}

/// Each sample in each form and each command, with edits that change nothing.
pub(crate) fn seeds() -> Vec<Vec<u8>> {
    const STAT: u8 = 2;
    let seed = |head: [u8; 3]| [&head[..], &[0, 90, 0, 0, 128, 200, 0, 0].repeat(2)].concat();
    // A limit needs its metric, and `capacity` a session.
    let mut seeds = [[7, 2, 7], [7, 2, 8], [4, 0, 9], [4, 1, 10]].map(seed).to_vec();
    for sample in 0..SAMPLES.len() as u8 {
        let commands = if sample == STAT { 2 } else { 7 };
        seeds.extend((0..FORMS).map(|form| seed([sample, form, (sample + 3 * form) % commands])));
    }
    seeds
}

fn with_histograms(sample: &Value) -> Value {
    let mut sample = sample.clone();
    for row in sample["rows"].as_array_mut().expect("rows").iter_mut().filter(|row| row["level"] == "node") {
        let buckets = [[512, 9800], [4096, 200]];
        row["histogram"] =
            json!({"event": "ticks", "calls": 10_000, "p50": 544, "p99": 4352, "max": 4607, "buckets": buckets});
    }
    sample
}

/// The lines of one side's file. The runs of the two sides take turns in time.
fn stored_as(form: u8, sample: &Value, side: u64) -> Vec<Value> {
    let line = |number: u64| {
        let (mut line, run) = (sample.clone(), if form == 1 { side } else { 2 * number + side });
        line["time"] = (1_800_000_000 + 10 * run + number).into();
        if line["session"].is_string() {
            line["session"] = format!("{run:016x}").into();
        }
        if form == 1 {
            line["seconds"] = (line["seconds"].as_f64().expect("seconds") * number as f64).into();
            multiply_totals(&mut line["rows"], number);
            for kind in ["stat", "xdp"] {
                if line[kind].is_object() {
                    line[kind]["elapsed"] = number.into();
                }
            }
        }
        line
    };
    (1..=if form == 0 { 1 } else { LINES }).map(line).collect()
}

fn multiply_totals(value: &mut Value, factor: u64) {
    match value {
        Value::Number(number) if number.is_u64() => *value = (number.as_u64().expect("a count") * factor).into(),
        Value::Array(items) => items.iter_mut().for_each(|item| multiply_totals(item, factor)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if !["tid", "probe", "cpu", "burst"].contains(&key.as_str()) {
                    multiply_totals(field, factor);
                }
            }
        }
        _ => {}
    }
}

/// Adds the JSON pointer of a value, and of each value inside it.
fn add_pointers(value: &Value, pointer: &str, pointers: &mut Vec<String>) {
    pointers.push(pointer.to_owned());
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        add_pointers(item, &format!("{pointer}/{index}"), pointers);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        add_pointers(field, &format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), pointers);
    }
}

/// Changes a value in one of the ways that suit its type. The edit 0 leaves it as it is.
fn apply(edit: u8, value: &mut Value) {
    const TEXTS: [&str; 8] =
        ["", "rx", "ticks", "thread", "sum", "1 / (calls - 10)", "<script>\x1b[2J|`\n", "\u{9b}é\"=,"];
    let edit = usize::from(edit);
    match value {
        _ if edit == 0 => {}
        _ if edit >= 240 => *value = Value::Null,
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(number) if number.is_u64() => {
            let own = number.as_u64().expect("a count");
            let counts =
                [0, 1, own / 2, own.saturating_mul(2), own.saturating_mul(1000), u32::MAX.into(), 1 << 63, u64::MAX];
            *value = counts[edit % counts.len()].into();
        }
        Value::Number(number) => {
            let own = number.as_f64().expect("a number");
            let numbers = [0.0, -own, own / 2.0, own * 2.0, 1e-300, 5e-324, 1e300, f64::MAX];
            *value = numbers[edit % numbers.len()].into();
        }
        Value::String(text) => *text = TEXTS[edit % TEXTS.len()].to_owned(),
        Value::Array(items) if !items.is_empty() => {
            let at = edit / 4 % items.len();
            match edit % 4 {
                0 => items.clear(),
                1 => items.reverse(),
                2 => _ = items.remove(at),
                _ => items.push(items[at].clone()),
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let key = fields.keys().nth(edit / 2 % fields.len()).expect("a key").clone();
            let field = fields.remove(&key).expect("a field");
            if edit % 2 == 1 {
                fields.insert(TEXTS[edit / 16 % TEXTS.len()].to_owned(), field);
            }
        }
        _ => {}
    }
}
