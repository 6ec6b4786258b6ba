//! POSIX basic regular expressions with GNU's extensions, which is the dialect of DPDK's `--trace`.
//!
//! DPDK compiles a pattern with `regcomp`, which a few dozen bytes can cost gigabytes, minutes or the stack. It takes
//! no repeat to do that: 200 `\b` are enough. So a pattern is translated for `regex-lite`, whose memory and time grow
//! in step with the pattern's size.

use pmuscope_events::Problem;
use regex_lite::{Regex, RegexBuilder};

/// The most elements in a pattern, once its repeats are written out.
const MAX_SIZE: usize = 1023;
/// How many groups and repeats may lie inside each other.
const MAX_DEPTH: usize = 16;

const CLASSES: [&str; 12] =
    ["alnum", "alpha", "blank", "cntrl", "digit", "graph", "lower", "print", "punct", "space", "upper", "xdigit"];

/// A pattern, or a part of one, in the syntax of `regex-lite`.
#[derive(Default)]
pub(super) struct Translation {
    text: String,
    /// How many characters, anchors, members of sets and operators it has, once its repeats are written out.
    pub(super) size: usize,
    depth: usize,
}

struct Parser<'a> {
    rest: &'a str,
    open_groups: usize,
}

pub(super) fn translate(pattern: &str) -> Result<Translation, Problem> {
    let mut parser = Parser { rest: pattern, open_groups: 0 };
    let whole = parser.alternatives()?;
    if !parser.rest.is_empty() {
        return Err(invalid(r"Unmatched \)"));
    }
    whole.within_limits()
}

impl Translation {
    pub(super) fn compile(&self) -> Result<Regex, Problem> {
        // Each of our levels can be three of the crate's: a repeat of alternatives, each of which is a sequence.
        let mut builder = RegexBuilder::new(&self.text);
        builder.dot_matches_new_line(true).nest_limit(4 * MAX_DEPTH as u32);
        builder.build().map_err(|error| invalid(&error.to_string()))
    }

    fn element(text: impl Into<String>) -> Self {
        Self { text: text.into(), size: 1, depth: 0 }
    }

    fn push(&mut self, next: &Self) {
        self.text.push_str(&next.text);
        self.size += next.size;
        self.depth = self.depth.max(next.depth);
    }

    fn repeated(self, least: usize, most: Option<usize>) -> Result<Self, Problem> {
        let copies = most.unwrap_or(least.saturating_add(1)).max(1);
        let most = most.map(|most| most.to_string()).unwrap_or_default();
        let text = format!("(?:{}){{{least},{most}}}", self.text);
        Self { text, size: self.size.saturating_mul(copies).saturating_add(1), depth: self.depth + 1 }.within_limits()
    }

    fn within_limits(self) -> Result<Self, Problem> {
        if self.size > MAX_SIZE {
            let reason = format!("with its repeats written out, it is over the limit of {MAX_SIZE} characters");
            return Err(Problem::new(reason).fix("use `*`, or smaller counts: a tracepoint's name is under 70 bytes"));
        }
        if self.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        Ok(self)
    }
}

impl<'a> Parser<'a> {
    /// Parses up to the end of the pattern or of the open group.
    fn alternatives(&mut self) -> Result<Translation, Problem> {
        let mut all = self.sequence()?;
        while self.take(r"\|") {
            all.push(&Translation::element("|"));
            all.push(&self.sequence()?);
        }
        Ok(all)
    }

    /// Parses one alternative. `^` is an anchor only at its start, and `$` only at its end.
    fn sequence(&mut self) -> Result<Translation, Problem> {
        let mut sequence = if self.take("^") { Translation::element("^") } else { Translation::default() };
        while !ends_sequence(self.rest) {
            let next = match self.anchor() {
                Some(anchor) => Translation::element(anchor),
                None => self.atom().and_then(|atom| self.repeats(atom))?,
            };
            sequence.push(&next);
        }
        Ok(sequence)
    }

    fn anchor(&mut self) -> Option<&'static str> {
        if self.rest.strip_prefix('$').is_some_and(ends_sequence) && self.take("$") {
            return Some("$");
        }
        let anchors = [(r"\`", "^"), (r"\'", "$"), (r"\<", r"\<"), (r"\>", r"\>"), (r"\b", r"\b"), (r"\B", r"\B")];
        anchors.into_iter().find(|(written, _)| self.take(written)).map(|(_, translated)| translated)
    }

    /// A `*`, `\+` or `\?` that has nothing to repeat comes here, and stands for itself.
    fn atom(&mut self) -> Result<Translation, Problem> {
        if self.take(".") {
            return Ok(Translation::element("."));
        }
        if self.take("[") {
            return self.set();
        }
        let is_escaped = self.take(r"\");
        match self.character().ok_or_else(|| invalid("Trailing backslash"))? {
            '(' if is_escaped => self.group(),
            '{' if is_escaped => Err(invalid(r"\{ has nothing to repeat")),
            '1'..='9' if is_escaped => {
                let problem = Problem::new("it has a back-reference, which can take any time to match");
                Err(problem.fix(r"list the names, joined by `\|`"))
            }
            class @ ('w' | 'W' | 's' | 'S') if is_escaped => Ok(Translation::element(format!(r"\{class}"))),
            character => Ok(Translation::element(literal(character))),
        }
    }

    fn group(&mut self) -> Result<Translation, Problem> {
        self.open_groups += 1;
        if self.open_groups > MAX_DEPTH {
            return Err(too_deep());
        }
        let Translation { text, size, depth } = self.alternatives()?;
        if !self.take(r"\)") {
            return Err(invalid(r"Unmatched \("));
        }
        self.open_groups -= 1;
        Ok(Translation { text: format!("(?:{text})"), size: size + 1, depth: depth + 1 })
    }

    /// Applies the repeats that follow an atom. As in glibc, only `\+` and `\?` may follow another.
    fn repeats(&mut self, mut atom: Translation) -> Result<Translation, Problem> {
        let operators = [("*", (0, None)), (r"\+", (1, None)), (r"\?", (0, Some(1)))];
        loop {
            let (least, most) = match operators.into_iter().find(|(written, _)| self.take(written)) {
                Some((_, copies)) => copies,
                None if self.take(r"\{") => self.interval()?,
                None => return Ok(atom),
            };
            atom = atom.repeated(least, most)?;
            if self.rest.starts_with('*') || self.rest.starts_with(r"\{") {
                return Err(invalid(r"* or \{ follows another repeat"));
            }
        }
    }

    /// Parses what follows `\{`, and returns the least and the most copies.
    fn interval(&mut self) -> Result<(usize, Option<usize>), Problem> {
        let inside = self.until(r"\}").ok_or_else(|| invalid(r"Unmatched \{"))?;
        let (least, most) = inside.split_once(',').unwrap_or((inside, inside));
        let is_count = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        // A count that overflows is over the limit too.
        let count = |text: &str| (!text.is_empty()).then(|| text.parse().unwrap_or(usize::MAX));
        let is_backwards = count(most).is_some() && count(least) > count(most);
        if inside.is_empty() || !is_count(least) || !is_count(most) || is_backwards {
            return Err(invalid(r"Invalid content of \{\}"));
        }
        Ok((count(least).unwrap_or(0), count(most)))
    }

    /// Parses what follows `[`. A `]` stands for itself at the start, and a `-` at either end.
    fn set(&mut self) -> Result<Translation, Problem> {
        let (start, mut members) = (if self.take("^") { "[^" } else { "[" }, Vec::new());
        while members.is_empty() || !self.take("]") {
            if !members.is_empty() && self.starts_range() {
                return Err(invalid("Invalid range end"));
            }
            members.push(self.member()?);
        }
        Ok(Translation { text: format!("{start}{}]", members.concat()), size: members.len(), depth: 0 })
    }

    fn member(&mut self) -> Result<String, Problem> {
        if self.take("[:") {
            let name = self.until(":]").filter(|name| CLASSES.contains(name));
            return name.map(|name| format!("[:{name}:]")).ok_or_else(|| invalid("Invalid character class name"));
        }
        if self.take("[=") {
            return self.one_character_until("=]").map(literal);
        }
        let first = self.end_of_range()?;
        if !(self.starts_range() && self.take("-")) {
            return Ok(literal(first));
        }
        let is_class = self.rest.starts_with("[:") || self.rest.starts_with("[=");
        let last = self.end_of_range()?;
        if is_class || last < first {
            return Err(invalid("Invalid range end"));
        }
        Ok(format!("{}-{}", literal(first), literal(last)))
    }

    fn starts_range(&self) -> bool {
        self.rest.starts_with('-') && !self.rest.starts_with("-]")
    }

    fn end_of_range(&mut self) -> Result<char, Problem> {
        if self.take("[.") {
            return self.one_character_until(".]");
        }
        self.character().ok_or_else(|| invalid("Unmatched ["))
    }

    fn one_character_until(&mut self, end: &str) -> Result<char, Problem> {
        self.until(end).and_then(|text| text.parse().ok()).ok_or_else(|| invalid("Invalid collation character"))
    }

    /// Moves past this text if it comes next, and says whether it did.
    fn take(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text) else { return false };
        self.rest = rest;
        true
    }

    /// Moves past the next `end`, and returns what came before it.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(before)
    }

    fn character(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }
}

fn ends_sequence(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with(r"\|") || rest.starts_with(r"\)")
}

/// The form of a character that has no other meaning, inside a set or outside one.
fn literal(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

fn invalid(reason: &str) -> Problem {
    Problem::new(reason).fix("write a POSIX basic regular expression, as for grep")
}

fn too_deep() -> Problem {
    Problem::new(format!("its groups and repeats are nested deeper than the limit of {MAX_DEPTH}"))
}
