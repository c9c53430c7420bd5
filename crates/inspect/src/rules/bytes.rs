//! The options that read numbers from the payload, or count its bytes.

use weir_text::quote;

use super::Parsed;
use super::rule::{JumpFrom, MAX_VARIABLES, Number, Op, Operator, Place, Value};
use super::syntax::{arguments, named, negation, number, unsupported};

/// The names that `byte_extract` has defined so far.
#[derive(Default)]
pub(super) struct Names(Vec<String>);

impl Names {
    pub(super) fn value(&self, text: &str) -> Parsed<Value> {
        match self.0.iter().rposition(|name| name == text) {
            Some(index) => Ok(Value::Variable(index)),
            None if text.starts_with('-') => Ok(Value::Fixed(number::<i32>(text)?.into())),
            None => Ok(Value::Fixed(number::<u32>(text)?.into())),
        }
    }

    fn define(&mut self, name: &str) -> Parsed<usize> {
        if !name.starts_with(char::is_alphabetic) {
            return Err(format!("{} is not a name", quote(name)));
        }
        if self.0.len() == MAX_VARIABLES {
            return Err(format!("a rule can extract {MAX_VARIABLES} numbers"));
        }
        self.0.push(name.into());
        Ok(self.0.len() - 1)
    }
}

const TOO_FEW: &str = "it has too few arguments";

pub(super) fn byte_test(value: &str, names: &Names) -> Parsed<Op> {
    let [len, operator, value, offset, ref modifiers @ ..] = arguments(value)[..] else {
        return Err(TOO_FEW.into());
    };
    let (negated, operator) = negation(operator);
    let operator = match operator {
        "<" => Operator::Less,
        "<=" => Operator::AtMost,
        "=" => Operator::Equal,
        "" if negated => Operator::Equal,
        ">=" => Operator::AtLeast,
        ">" => Operator::Greater,
        "&" => Operator::And,
        "^" => Operator::Xor,
        _ => return unsupported(operator),
    };
    let number = read_number(len, offset, modifiers, names, |name, _| unsupported(name))?;
    if number.len == 0 || number.multiplier != 1 || number.align != 1 {
        return Err("it must read at least a byte, and cannot scale it".into());
    }
    Ok(Op::ByteTest { number, operator, negated, value: names.value(value)? })
}

pub(super) fn byte_jump(value: &str, names: &Names) -> Parsed<Op> {
    let [len, offset, ref modifiers @ ..] = arguments(value)[..] else { return Err(TOO_FEW.into()) };
    let (mut from, mut post_offset) = (JumpFrom::Here, 0);
    let number = read_number(len, offset, modifiers, names, |name, value| {
        match (name, value) {
            ("from_beginning", "") => from = JumpFrom::Beginning,
            ("from_end", "") => from = JumpFrom::End,
            ("post_offset", _) => post_offset = number::<i32>(value)?.into(),
            _ => return unsupported(name),
        }
        Ok(())
    })?;
    Ok(Op::ByteJump { number, from, post_offset })
}

pub(super) fn byte_extract(value: &str, names: &mut Names) -> Parsed<Op> {
    let [len, offset, name, ref modifiers @ ..] = arguments(value)[..] else { return Err(TOO_FEW.into()) };
    let number = read_number(len, offset, modifiers, names, |name, _| unsupported(name))?;
    Ok(Op::ByteExtract { number, variable: names.define(name)? })
}

/// Also returns whether the option says `rawbytes`.
pub(super) fn isdataat(value: &str, names: &Names) -> Parsed<(Op, bool)> {
    let (negated, value) = negation(value);
    let [offset, ref modifiers @ ..] = arguments(value)[..] else { return Err(TOO_FEW.into()) };
    let (mut at, mut raw) = (Place { offset: names.value(offset)?, relative: false }, false);
    for modifier in modifiers {
        match modifier.to_ascii_lowercase().as_str() {
            "relative" => at.relative = true,
            "rawbytes" => raw = true,
            _ => return unsupported(modifier),
        }
    }
    Ok((Op::IsDataAt { at, negated }, raw))
}

pub(super) fn base64_decode(value: &str) -> Parsed<Op> {
    let (mut at, mut len) = (Place { offset: Value::Fixed(0), relative: false }, usize::MAX);
    for (name, value) in arguments(value).into_iter().filter(|_| !value.is_empty()).map(named) {
        match (name.as_str(), value) {
            ("bytes", _) => len = number(value)?,
            ("offset", _) => at.offset = Value::Fixed(number::<u32>(value)?.into()),
            ("relative", "") => at.relative = true,
            _ => return unsupported(&name),
        }
    }
    Ok(Op::Base64 { at, len, then: Vec::new() })
}

fn read_number(
    len: &str,
    offset: &str,
    modifiers: &[&str],
    names: &Names,
    mut other: impl FnMut(&str, &str) -> Parsed<()>,
) -> Parsed<Number> {
    let at = Place { offset: names.value(offset)?, relative: false };
    let len = number(len)?;
    let mut read =
        Number { at, len, little_endian: false, radix: None, bitmask: None, multiplier: 1, align: 1 };
    let mut string = false;
    for (name, value) in modifiers.iter().copied().map(named) {
        match (name.as_str(), value) {
            ("relative", "") => read.at.relative = true,
            ("big" | "little", "") => read.little_endian = name == "little",
            ("string", "") => string = true,
            ("dec", "") => read.radix = Some(10),
            ("hex", "") => read.radix = Some(16),
            ("oct", "") => read.radix = Some(8),
            ("align", "" | "4") => read.align = 4,
            ("align", "2") => read.align = 2,
            ("multiplier", _) => read.multiplier = number(value)?,
            ("bitmask", _) => read.bitmask = Some(number::<u32>(value)?),
            _ => other(&name, value)?,
        }
    }
    if read.radix.is_some() && !string {
        return Err("a base needs `string`".into());
    }
    if len > if string { 10 } else { 4 } {
        return Err("a number has at most 4 bytes, or 10 as a string".into());
    }
    if read.multiplier == 0 || read.bitmask == Some(0) {
        return Err("a multiplier or bitmask cannot be zero".into());
    }
    read.radix = read.radix.or(string.then_some(10));
    Ok(read)
}
