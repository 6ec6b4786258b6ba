//! perf's event syntax, before any host is consulted.

use crate::problem::Problem;

const MAX_EVENT_BYTES: usize = 255;

/// An event as written.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Spec<'a> {
    /// The `pmu` of `pmu/terms/`.
    pub(crate) source: Option<&'a str>,
    /// The terms between the slashes, or the bare name.
    pub(crate) body: &'a str,
    pub(crate) terms: Vec<Term<'a>>,
    /// The modifier without its colon: `u`, `k`, or both.
    pub(crate) modes: Option<&'a str>,
}

/// `name` or `name=value`.
pub(crate) type Term<'a> = (&'a str, Option<&'a str>);

/// Parses an event, and refuses what is wrong on any host.
pub(crate) fn parse(text: &str) -> Result<Spec<'_>, Problem> {
    if text.len() > MAX_EVENT_BYTES {
        return Err(Problem::new(format!("it is {} bytes long, and the limit is {MAX_EVENT_BYTES}", text.len())));
    }
    if text.contains(['{', '}']) {
        return Err(Problem::new("braces are not accepted").fix(
            "leave them out: events are grouped to fit the counters, and a bundle's metrics say which belong together",
        ));
    }
    let (source, body, modifiers) = match text.trim().split_once('/') {
        Some((source, rest)) => {
            let unclosed = || Problem::new("the closing `/` is missing").fix("write it as `pmu/term=value,.../`");
            let (body, modifiers) = rest.split_once('/').ok_or_else(unclosed)?;
            (Some(source), body, Some(modifiers).filter(|m| !m.is_empty()).map(|m| m.strip_prefix(':').unwrap_or(m)))
        }
        None => match text.trim().split_once(':') {
            Some((name, modifiers)) => (None, name, Some(modifiers)),
            None => (None, text.trim(), None),
        },
    };
    if body.trim().is_empty() {
        return Err(Problem::new("it names no event"));
    }
    let modes = modifiers.map(checked_modes).transpose()?;
    let terms = if source.is_some() { users_terms(body)? } else { Vec::new() };
    Ok(Spec { source, body, terms, modes })
}

fn checked_modes(modifiers: &str) -> Result<&str, Problem> {
    match modifiers {
        "u" | "k" | "uk" | "ku" => Ok(modifiers),
        _ => Err(Problem::new(format!("`:{modifiers}` is not a supported modifier"))
            .fix("use `:u` for user mode, `:k` for kernel mode, or `:uk` for both; tracepoints and breakpoints cannot be counted")),
    }
}

pub(crate) fn terms(body: &str) -> Result<Vec<Term<'_>>, Problem> {
    let mut terms: Vec<Term<'_>> = Vec::new();
    for term in body.split(',') {
        let (name, value) = term.split_once('=').map_or((term, None), |(name, value)| (name, Some(value.trim())));
        let name = name.trim();
        if name.is_empty() {
            return Err(Problem::new("a term has no name"));
        }
        if terms.iter().any(|(earlier, _)| *earlier == name) {
            return Err(Problem::new(format!("the term `{name}` is given twice")));
        }
        terms.push((name, value));
    }
    Ok(terms)
}

/// Terms as a user wrote them. A value that is wrong on any host is refused before a host is looked at.
fn users_terms(body: &str) -> Result<Vec<Term<'_>>, Problem> {
    let terms = terms(body)?;
    if terms.iter().any(|(name, _)| *name == "name") {
        let problem = Problem::new("perf's `name=` is not accepted");
        return Err(problem.fix("leave it out, or name the event in a bundle file"));
    }
    for value in terms.iter().filter_map(|(_, value)| *value) {
        number(value)?;
    }
    Ok(terms)
}

/// A term's value: decimal, or hexadecimal after `0x`.
pub(crate) fn number(text: &str) -> Result<u64, Problem> {
    let value = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(hex) => digits(hex, 16),
        None => digits(text, 10),
    };
    value.ok_or_else(|| {
        Problem::new(format!("`{text}` is not a number")).fix("write it in decimal, or in hex after `0x`")
    })?
}

/// The value of `rNNN`, or `None` if `name` is not of that form.
pub(crate) fn raw(name: &str) -> Option<Result<u64, Problem>> {
    let hex = name.strip_prefix('r')?;
    digits(hex.strip_prefix("0x").unwrap_or(hex), 16)
}

fn digits(text: &str, radix: u32) -> Option<Result<u64, Problem>> {
    let too_wide = |_| Problem::new(format!("`{text}` is too wide: a value holds at most 64 bits"));
    let is_number = !text.is_empty() && text.chars().all(|c| c.is_digit(radix));
    is_number.then(|| u64::from_str_radix(text, radix).map_err(too_wide))
}

/// Splits a list of events at the commas that are not between an event's slashes.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut in_terms = false;
    list.split(move |c| {
        in_terms ^= c == '/';
        c == ',' && !in_terms
    })
    .map(str::trim)
}
