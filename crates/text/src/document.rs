//! What Weir's TOML files share. Each error is a cause with its place in the text.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::quote;
use crate::units::UnitError;

/// A parsed document takes many times the memory of its text.
const MAX_TOKENS: usize = 8_000_000;

pub type Text = Spanned<String>;
pub type Number = Spanned<i64>;

pub struct Fault {
    /// A byte offset. `None` when the cause is the text as a whole.
    pub at: Option<usize>,
    pub cause: String,
}

impl Fault {
    pub fn at<T>(place: &Spanned<T>, cause: impl ToString) -> Self {
        Self { at: Some(place.span().start), cause: cause.to_string() }
    }
}

/// Keys may be in any letter case, and have `-` for `_`.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    if text.len() >= MAX_TOKENS
        && let Some(token) = toml_parser::Source::new(text).lex().nth(MAX_TOKENS)
    {
        let cause = format!("here the file outgrows the limit of {MAX_TOKENS} words, signs and spaces");
        return Err(Fault { at: Some(token.span().start()), cause });
    }
    let explain = |error: toml::de::Error| {
        let cause = error.message().replace("field", "key").replace("a sequence", "a list in [ ]");
        let cause = cause.replace("a string", "text in quotes").replace("i64", "a whole number");
        // With backticks, a tenant's keys would not fit a message.
        let cause = match cause.split_once("expected one of `") {
            Some((start, keys)) => format!("{start}expected one of: {}", keys.replace('`', "")),
            None => cause,
        };
        Fault { at: error.span().map(|span| span.start), cause: crate::printable(cause) }
    };
    let mut root = DeTable::parse(text).map_err(explain)?;
    lower_keys(root.get_mut())?;
    // A later version has keys that this one does not know, and naming those would hide the cause.
    let later = root.get_ref().get("version").and_then(|value| {
        let version = value.get_ref().as_integer()?.as_str().parse::<u64>().ok().filter(|&it| it > 1)?;
        Some(Fault::at(value, format!("version {version}, and this program reads version 1")))
    });
    T::deserialize(toml::de::Deserializer::from(root))
        .map_err(|error| later.unwrap_or_else(|| explain(error)))
}

pub fn word<T: Copy>(text: &Text, choices: &[(&str, T)]) -> Result<T, Fault> {
    let written = text.get_ref().trim().replace('-', "_");
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&written));
    found.map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|choice| choice.0).collect();
        Fault::at(text, format!("{} is not one of: {}", quote(text.get_ref()), names.join(", ")))
    })
}

pub fn number<T: TryFrom<i64>>(number: &Number, range: RangeInclusive<i64>) -> Result<T, Fault> {
    let value = Some(*number.get_ref()).filter(|value| range.contains(value));
    value.and_then(|value| value.try_into().ok()).ok_or_else(|| {
        Fault::at(number, format!("{} is not from {} to {}", number.get_ref(), range.start(), range.end()))
    })
}

/// The bounds are written as a user would write them.
pub fn quantity<T: PartialOrd>(
    text: &Text,
    read: fn(&str) -> Result<T, UnitError>,
    least: &str,
    most: &str,
) -> Result<T, Fault> {
    let value = read(text.get_ref()).map_err(|cause| Fault::at(text, cause))?;
    if read(least).is_ok_and(|least| value >= least) && read(most).is_ok_and(|most| value <= most) {
        return Ok(value);
    }
    Err(Fault::at(text, format!("{} is not from {least} to {most}", quote(text.get_ref()))))
}

fn lower_keys(table: &mut DeTable<'_>) -> Result<(), Fault> {
    for (mut key, mut value) in std::mem::take(table) {
        lower_keys_within(value.get_mut())?;
        *key.get_mut() = key.get_ref().to_ascii_lowercase().replace('-', "_").into();
        if table.contains_key(&key) {
            let cause = format!("{} is given twice, spelled in two ways", quote(key.get_ref()));
            return Err(Fault::at(&key, cause));
        }
        table.insert(key, value);
    }
    Ok(())
}

fn lower_keys_within(value: &mut DeValue<'_>) -> Result<(), Fault> {
    match value {
        DeValue::Table(table) => lower_keys(table),
        DeValue::Array(items) => items.iter_mut().try_for_each(|item| lower_keys_within(item.get_mut())),
        _ => Ok(()),
    }
}
