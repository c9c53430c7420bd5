//! Reads the values that several calls take, and names them in the history.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use weir_control::Refusal;
use weir_control::store::now_ms;
use weir_text::{quote, units};
use weir_wire::Prefix;

const MAX_LIFETIME: Duration = Duration::from_secs(365 * 86_400);
const MAX_PREFIXES: usize = 1_000_000;
/// The history names this many of a change's items, and this much of each.
const NAMED_ITEMS: usize = 3;
const NAMED_CHARS: usize = 200;

pub(super) fn prefix(text: &str) -> Result<Prefix, Refusal> {
    text.trim().parse().map_err(|cause| Refusal::invalid(format!("{}: {cause}", quote(text))))
}

/// Each text is a line of a prefix list.
pub(super) fn prefixes(texts: &[String]) -> Result<BTreeSet<Prefix>, Refusal> {
    let mut all = BTreeSet::new();
    for (index, text) in texts.iter().enumerate() {
        let read = weir_filter::parse_list("", text, usize::MAX);
        all.extend(read.map_err(|fault| Refusal::invalid(fault.cause).at_item(index))?);
        if all.len() > MAX_PREFIXES {
            return Err(Refusal::invalid(format!("a change has at most {MAX_PREFIXES} prefixes")));
        }
    }
    Ok(all)
}

/// `most` is a whole number of days.
pub(super) fn duration(text: &str, most: Duration) -> Result<Duration, Refusal> {
    let duration = units::duration(text).map_err(Refusal::invalid)?;
    if text.len() > 32 || duration < Duration::from_millis(1) || duration > most {
        return Err(Refusal::invalid(format!(
            "{} is not from 1ms to {}d",
            quote(text),
            most.as_secs() / 86_400
        )));
    }
    Ok(duration)
}

/// The time since 1970 at which a lifetime ends, and its words for the history.
pub(super) fn expiry(lifetime: Option<&str>) -> Result<(Option<u64>, String), Refusal> {
    let Some(text) = lifetime else { return Ok(Default::default()) };
    Ok((Some(now_ms() + duration(text, MAX_LIFETIME)?.as_millis() as u64), format!(" for {}", compact(text))))
}

pub(super) fn compact(text: &str) -> String {
    text.split_whitespace().collect()
}

/// The name of a list or a program, in lower case.
pub(super) fn name(text: &str) -> Result<String, Refusal> {
    match (1..=63).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        true => Ok(text.to_ascii_lowercase()),
        false => {
            Err(Refusal::invalid(format!("{} is not 1 to 63 letters, digits, `-`, `_` and `.`", quote(text))))
        }
    }
}

pub(super) fn summary(items: impl ExactSizeIterator<Item = impl Display>) -> String {
    let more = items.len().saturating_sub(NAMED_ITEMS);
    let short = |item: String| match item.char_indices().nth(NAMED_CHARS) {
        Some((end, _)) => format!("{}...", &item[..end]),
        None => item,
    };
    let named = items.take(NAMED_ITEMS).map(|item| short(item.to_string())).collect::<Vec<_>>().join("; ");
    if more > 0 { format!("{named} and {more} more") } else { named }
}
