//! Runs a rule's payload options, and backtracks over those that are relative.

use std::ops::Range;

use crate::base64::Base64;
use crate::rules::pcre::Pcre;
use crate::rules::rule::{
    Buffer, Content, JumpFrom, MAX_OPS, MAX_VARIABLES, Number, Op, Operator, Place, Rule, Value,
};
use crate::window::View;

/// The work that one try of one rule may take, roughly in bytes searched.
const BUDGET: usize = 4 << 20;
const STEP_COST: usize = 32;

pub(crate) struct TooComplex;

/// `view` gives `None` for a buffer that is absent, which no option matches.
pub(crate) fn matches<'a>(
    rule: &Rule,
    view: impl Fn(Buffer) -> Option<View<'a>>,
) -> Result<bool, TooComplex> {
    let mut search =
        Search { budget: BUDGET, extracts: rule.shape.extracts, variables: [0; _], failed: [(0, 0); _] };
    for chain in &rule.chains {
        let Some(view) = view(chain.buffer) else { return Ok(false) };
        search.failed[..chain.ops.len()].fill((0, 0));
        if search.run(&chain.ops, &view, view.origin)? != Outcome::Match {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) fn find(content: &Content, bytes: &[u8]) -> Option<usize> {
    let needle = content.finder.needle();
    if !content.nocase {
        return content.finder.find(bytes);
    }
    let rare = content.rare;
    let (lower, upper) = (needle[rare].to_ascii_lowercase(), needle[rare].to_ascii_uppercase());
    let places = bytes.get(rare..(bytes.len() + 1 + rare).checked_sub(needle.len())?)?;
    memchr::memchr2_iter(lower, upper, places)
        .find(|&at| bytes[at..][..needle.len()].eq_ignore_ascii_case(needle))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Match,
    /// Another match of an earlier option might help.
    Retry,
    Never,
}

type Searched = Result<Outcome, TooComplex>;

struct Search {
    budget: usize,
    extracts: bool,
    variables: [i64; MAX_VARIABLES],
    /// For each content, by the number of options after it, a range of places that led to no match.
    /// Without it, a chain of contents would take time exponential in its length.
    failed: [(u32, u32); MAX_OPS],
}

impl Search {
    fn run(&mut self, ops: &[Op], view: &View, mut cursor: i64) -> Searched {
        for (index, op) in ops.iter().enumerate() {
            self.spend(STEP_COST)?;
            let rest = &ops[index + 1..];
            let passed = match op {
                Op::Content(content) if content.negated => {
                    let bytes = view.bytes.get(self.span(content, view, cursor)).unwrap_or_default();
                    self.spend(bytes.len())?;
                    find(content, bytes).is_none()
                }
                Op::Pcre(pcre) if pcre.negated => self.pcre(pcre, &[], view, cursor)? != Outcome::Match,
                Op::Content(content) => match self.content(content, rest, view, cursor)? {
                    Outcome::Retry => false,
                    settled => return Ok(settled),
                },
                Op::Pcre(pcre) => match self.pcre(pcre, rest, view, cursor)? {
                    Outcome::Retry => false,
                    settled => return Ok(settled),
                },
                Op::Base64 { at, len, then } => {
                    self.base64(self.place(*at, view, cursor), *len, then, view)?
                }
                _ => self.step(op, view, &mut cursor).unwrap_or(false),
            };
            if !passed {
                let depends = self.extracts || ops[..=index].iter().any(Op::is_relative);
                return Ok(if depends { Outcome::Retry } else { Outcome::Never });
            }
        }
        Ok(Outcome::Match)
    }

    /// The options that have at most one way to match. `None` if they reach outside the bytes.
    fn step(&mut self, op: &Op, view: &View, cursor: &mut i64) -> Option<bool> {
        let len = view.bytes.len() as i64;
        match op {
            Op::IsDataAt { at, negated } => return Some((self.place(*at, view, *cursor) < len) != *negated),
            Op::Length(comparison) => return Some(comparison.holds(len)),
            Op::ByteTest { number, operator, negated, value } => {
                let (read, value) = (self.read(number, view, *cursor)?.0, self.value(*value));
                let holds = match operator {
                    Operator::Less => read < value,
                    Operator::AtMost => read <= value,
                    Operator::Equal => read == value,
                    Operator::AtLeast => read >= value,
                    Operator::Greater => read > value,
                    Operator::And => read & value != 0,
                    Operator::Xor => read ^ value != 0,
                };
                return Some(holds != *negated);
            }
            Op::ByteJump { number, from, post_offset } => {
                let (jump, after) = self.read(number, view, *cursor)?;
                let from = match from {
                    JumpFrom::Here => after,
                    JumpFrom::Beginning => view.origin,
                    JumpFrom::End => len,
                };
                *cursor = Some(from + jump + post_offset).filter(|to| (view.origin..=len).contains(to))?;
            }
            Op::ByteExtract { number, variable } => {
                (self.variables[*variable], *cursor) = self.read(number, view, *cursor)?;
            }
            Op::Content(_) | Op::Pcre(_) | Op::Base64 { .. } => return None,
        }
        Some(true)
    }

    fn content(&mut self, content: &Content, rest: &[Op], view: &View, cursor: i64) -> Searched {
        let Range { start, end } = self.span(content, view, cursor);
        let len = content.finder.needle().len();
        let (low, high) = self.failed[rest.len()];
        let known = !self.extracts && (low..=high).contains(&(start as u32));
        let (low, mut next) = if known { (low, high as usize) } else { (start as u32, start) };
        while let Some(found) = view.bytes.get(next..end).and_then(|bytes| find(content, bytes)) {
            self.spend(found + len + STEP_COST)?;
            next += found + 1;
            match self.run(rest, view, (next - 1 + len) as i64)? {
                Outcome::Retry => {}
                settled => return Ok(settled),
            }
        }
        self.spend(end.saturating_sub(next))?;
        self.failed[rest.len()] = (low, next.max((end + 1).saturating_sub(len)) as u32);
        Ok(Outcome::Retry)
    }

    fn pcre(&mut self, pcre: &Pcre, rest: &[Op], view: &View, cursor: i64) -> Searched {
        let start = if pcre.relative { cursor.max(0) as usize } else { 0 };
        let (subject, mut next) = (&view.bytes[start..], view.from.saturating_sub(start));
        while next <= subject.len() {
            // An anchored pattern usually ends after a few bytes.
            let scan_cost = (subject.len() - next) / if pcre.may_anchor { 16 } else { 1 };
            let found = pcre.regex.find_from_pos(subject, next).map_err(|_| TooComplex)?;
            self.spend(4 * STEP_COST + found.as_ref().map_or(scan_cost, |found| found.end() - next))?;
            let Some(found) = found else { break };
            match self.run(rest, view, (start + found.end()) as i64)? {
                Outcome::Retry => next = found.end().max(next + 1),
                settled => return Ok(settled),
            }
        }
        Ok(Outcome::Retry)
    }

    fn base64(&mut self, start: i64, len: usize, then: &[Op], view: &View) -> Result<bool, TooComplex> {
        let text = view.bytes.get(start.max(view.from as i64) as usize..).unwrap_or_default();
        let text = &text[..text.len().min(len)];
        // The text ends with its line, unless the next one is a folded header's.
        let ends = |&at: &usize| !matches!(text.get(at + 1), Some(b' ' | b'\t'));
        let text = &text[..memchr::memchr_iter(b'\n', text).find(ends).unwrap_or(text.len())];
        self.spend(text.len())?;
        let mut decoder = Base64::default();
        let decoded: Vec<_> = text.iter().filter_map(|&symbol| decoder.push(symbol)).collect();
        let outer = std::mem::replace(&mut self.failed, [(0, 0); _]);
        let matched = !decoded.is_empty() && self.run(then, &View::whole(&decoded), 0)? == Outcome::Match;
        self.failed = outer;
        Ok(matched)
    }

    /// The number, and the place after it.
    fn read(&self, number: &Number, view: &View, cursor: i64) -> Option<(i64, i64)> {
        let at = usize::try_from(self.place(number.at, view, cursor)).ok().filter(|&at| at >= view.from)?;
        let bytes = view.bytes.get(at..)?;
        let (mut value, len) = match number.radix {
            Some(radix) => parse(&bytes[..bytes.len().min(number.len)], radix)?,
            None => {
                let (bytes, add) = (bytes.get(..number.len)?.iter(), |sum, &byte| sum << 8 | u64::from(byte));
                (if number.little_endian { bytes.rfold(0, add) } else { bytes.fold(0, add) }, number.len)
            }
        };
        if let Some(mask) = number.bitmask {
            value = (value & u64::from(mask)) >> mask.trailing_zeros();
        }
        Some((
            (value * u64::from(number.multiplier)).next_multiple_of(number.align) as i64,
            (at + len) as i64,
        ))
    }

    fn span(&self, content: &Content, view: &View, cursor: i64) -> Range<usize> {
        let start = self.place(content.at, view, cursor);
        let end = content.span.map_or(i64::MAX, |span| start + self.value(span));
        let clamp = |at: i64| at.clamp(view.from as i64, view.bytes.len() as i64) as usize;
        clamp(start)..clamp(end)
    }

    fn place(&self, place: Place, view: &View, cursor: i64) -> i64 {
        self.value(place.offset) + if place.relative { cursor } else { view.origin }
    }

    fn value(&self, value: Value) -> i64 {
        match value {
            Value::Fixed(value) => value,
            Value::Variable(index) => self.variables[index],
        }
    }

    fn spend(&mut self, cost: usize) -> Result<(), TooComplex> {
        self.budget = self.budget.checked_sub(cost).ok_or(TooComplex)?;
        Ok(())
    }
}

/// The number that the text starts with, and how many bytes it takes.
fn parse(text: &[u8], radix: u32) -> Option<(u64, usize)> {
    let digits = match text.trim_ascii_start() {
        [b'0', b'x' | b'X', digits @ ..] if radix == 16 => digits,
        digits => digits,
    };
    let values = digits.iter().map_while(|&digit| char::from(digit).to_digit(radix));
    let (value, len) =
        values.fold((0, 0), |(sum, len), digit| (sum * u64::from(radix) + u64::from(digit), len + 1));
    (len > 0).then_some((value, text.len() - digits.len() + len))
}
