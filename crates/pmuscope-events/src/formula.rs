//! A metric's arithmetic: numbers, names, `+ - * /`, parentheses, `min` and `max`.

use std::ops::{Add, Div, Mul, Range, Sub};

use serde::{Deserialize, Serialize};
use winnow::ascii::{float, multispace0};
use winnow::combinator::{delimited, opt};
use winnow::error::EmptyError;
use winnow::stream::Offset;
use winnow::token::{one_of, take_while};
use winnow::{Parser, Result};

use crate::problem::Problem;

const MAX_BYTES: usize = 1024;
const MAX_NESTING: usize = 32;

/// The name of a core's slots per cycle. A plan has the number in its place.
pub(crate) const CORE_WIDTH: &str = "core_width";

/// What a formula can read besides events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowVariable {
    Calls,
    Packets,
    /// The time that the snapshot covers.
    Seconds,
    TicksPerSecond,
}

impl RowVariable {
    pub(crate) const ALL: [(&str, Self); 4] = [
        ("calls", Self::Calls),
        ("packets", Self::Packets),
        ("seconds", Self::Seconds),
        ("ticks_per_second", Self::TicksPerSecond),
    ];

    /// The variable that formulas call `name`, unless an event has that key.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(known, _)| *known == name).map(|(_, variable)| *variable)
    }
}

/// A parsed formula, which is stored as its text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Formula {
    text: String,
    /// The steps, in postfix order so that neither evaluating nor dropping a formula recurses.
    steps: Vec<Postfix>,
}

#[derive(Clone, Debug)]
enum Postfix {
    Number(f64),
    /// A name, by its place in the text.
    Name(Range<usize>),
    Apply(Operator),
}

type Operator = fn(f64, f64) -> f64;

impl Formula {
    /// The names that the formula reads, with repeats.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.spans().map(|span| &self.text[span.clone()])
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each subexpression, as a range of [`Formula::names`]. A subexpression comes after those that it is made of.
    pub(crate) fn parts(&self) -> Vec<Range<usize>> {
        let (mut parts, mut starts, mut names) = (Vec::new(), Vec::new(), 0);
        for step in &self.steps {
            match step {
                Postfix::Apply(_) => drop(starts.pop()),
                _ => starts.push(names),
            }
            names += usize::from(matches!(step, Postfix::Name(_)));
            parts.extend(starts.last().map(|start| *start..names));
        }
        parts
    }

    /// The formula with other text in place of each of its names.
    pub(crate) fn with_names(&self, texts: &[String]) -> Result<Self, Problem> {
        let mut text = self.text.clone();
        for (span, new) in Vec::from_iter(self.spans().zip(texts)).into_iter().rev() {
            text.replace_range(span.clone(), new);
        }
        text.try_into()
    }

    /// The formula's text, in parentheses if it needs them to stand in another formula.
    pub(crate) fn as_operand(&self) -> String {
        if self.steps.len() == 1 { self.text.trim().to_owned() } else { format!("({})", self.text.trim()) }
    }

    fn spans(&self) -> impl Iterator<Item = &Range<usize>> {
        self.steps.iter().filter_map(|step| if let Postfix::Name(span) = step { Some(span) } else { None })
    }

    /// The formula's value, or `None` if it divides by zero, overflows, or reads a name that has no value. `value_of`
    /// is asked for the names in the order of [`Formula::names`].
    #[inline]
    pub fn evaluate(&self, mut value_of: impl FnMut(&str) -> Option<f64>) -> Option<f64> {
        // There are never more values waiting than steps, and most formulas have few.
        let (mut few, mut many) = ([0_f64; 16], Vec::new());
        let stack = few.get_mut(..self.steps.len()).unwrap_or_else(|| {
            many.resize(self.steps.len(), 0.0);
            &mut many
        });
        let mut depth = 0_usize;
        for step in &self.steps {
            let value = match step {
                Postfix::Number(number) => *number,
                Postfix::Name(span) => value_of(&self.text[span.clone()])?,
                Postfix::Apply(operator) => {
                    depth = depth.checked_sub(2)?;
                    operator(stack[depth], stack[depth + 1])
                }
            };
            // Every step is checked, or `min` and a second division would turn an infinity back into a number.
            if !value.is_finite() {
                return None;
            }
            stack[depth] = value;
            depth += 1;
        }
        stack.first().copied()
    }
}

impl TryFrom<String> for Formula {
    type Error = Problem;

    fn try_from(text: String) -> Result<Self, Problem> {
        if text.len() > MAX_BYTES {
            let reason = format!("the formula is {} bytes long, and the limit is {MAX_BYTES}", text.len());
            return Err(Problem::new(reason));
        }
        let mut parser = FormulaParser { text: &text, rest: &text, steps: Vec::new() };
        parser.sum(0)?;
        if !parser.rest.trim().is_empty() {
            let fix = if parser.rest.starts_with('(') { "the only functions are min and max" } else { "" };
            return Err(parser.expected("an operator").fix(fix));
        }
        Ok(Self { steps: parser.steps, text })
    }
}

impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl From<Formula> for String {
    fn from(formula: Formula) -> Self {
        formula.text
    }
}

/// Whether a formula can refer to `text`.
pub(crate) fn is_name(text: &str) -> bool {
    name.parse(text).is_ok()
}

fn name<'a>(input: &mut &'a str) -> Result<&'a str, EmptyError> {
    let first = one_of(('a'..='z', 'A'..='Z', '_'));
    (first, take_while(0.., ('a'..='z', 'A'..='Z', '0'..='9', '_'))).take().parse_next(input)
}

struct FormulaParser<'a> {
    text: &'a str,
    rest: &'a str,
    steps: Vec<Postfix>,
}

impl<'a> FormulaParser<'a> {
    fn sum(&mut self, depth: usize) -> Result<(), Problem> {
        self.product(depth)?;
        while let Some(sign) = self.token(one_of(['+', '-'])) {
            self.product(depth)?;
            self.steps.push(Postfix::Apply(if sign == '+' { f64::add } else { f64::sub }));
        }
        Ok(())
    }

    fn product(&mut self, depth: usize) -> Result<(), Problem> {
        self.operand(depth)?;
        while let Some(sign) = self.token(one_of(['*', '/'])) {
            self.operand(depth)?;
            self.steps.push(Postfix::Apply(if sign == '*' { f64::mul } else { f64::div }));
        }
        Ok(())
    }

    fn operand(&mut self, depth: usize) -> Result<(), Problem> {
        if depth > MAX_NESTING {
            return Err(Problem::new(format!("the formula nests deeper than the limit of {MAX_NESTING}")));
        }
        if self.token('-').is_some() {
            self.steps.push(Postfix::Number(0.0));
            self.operand(depth + 1)?;
            self.steps.push(Postfix::Apply(f64::sub));
        } else if self.token('(').is_some() {
            self.sum(depth + 1)?;
            self.expect(')')?;
        } else if let Some(name) = self.token(name) {
            match name {
                "min" => self.call(f64::min, depth)?,
                "max" => self.call(f64::max, depth)?,
                _ => {
                    let start = name.offset_from(&self.text);
                    self.steps.push(Postfix::Name(start..start + name.len()));
                }
            }
        } else {
            let number = self.token(float.verify(|number: &f64| number.is_finite()));
            self.steps.push(Postfix::Number(number.ok_or_else(|| self.expected("a number, a name or `(`"))?));
        }
        Ok(())
    }

    fn call(&mut self, function: Operator, depth: usize) -> Result<(), Problem> {
        self.expect('(')?;
        self.sum(depth + 1)?;
        self.expect(',')?;
        self.sum(depth + 1)?;
        self.steps.push(Postfix::Apply(function));
        self.expect(')')
    }

    fn token<T>(&mut self, token: impl Parser<&'a str, T, EmptyError>) -> Option<T> {
        opt(delimited(multispace0, token, multispace0)).parse_next(&mut self.rest).ok().flatten()
    }

    fn expect(&mut self, punctuation: char) -> Result<(), Problem> {
        self.token(punctuation).map(drop).ok_or_else(|| self.expected(&format!("`{punctuation}`")))
    }

    fn expected(&self, what: &str) -> Problem {
        match self.rest.trim() {
            "" => Problem::new(format!("the formula ends where it needs {what}")),
            rest => Problem::new(format!("the formula needs {what} at `{rest}`")),
        }
    }
}
