//! Lines, words, quotes and numbers.

use weir_text::quote;

use super::Parsed;

/// The lines that say something, with continuations joined, and the number of the line where each starts.
pub(super) fn lines(text: &str) -> Vec<(u32, String)> {
    let text = weir_text::decode(text.into());
    let (mut lines, mut continued) = (Vec::<(u32, String)>::new(), false);
    for (number, line) in (1..).zip(text.lines().map(str::trim_end)) {
        if line.is_empty() {
            continued = false;
        } else if !line.trim_start().starts_with('#') {
            let piece = line.strip_suffix('\\').unwrap_or(line);
            match lines.last_mut().filter(|_| continued) {
                Some((_, whole)) => whole.push_str(piece),
                None => lines.push((number, piece.trim_start().into())),
            }
            continued = piece.len() < line.len();
        }
    }
    lines
}

/// The name and value in a `var`, `ipvar` or `portvar` line.
pub(super) fn definition(line: &str) -> Option<(&str, &str)> {
    let (keyword, rest) = line.split_once(char::is_whitespace)?;
    ["var", "ipvar", "portvar"].iter().find(|known| keyword.eq_ignore_ascii_case(known))?;
    let (name, value) = rest.split('#').next()?.trim().split_once(char::is_whitespace)?;
    Some((name, value.trim()))
}

/// Finds the sid even of a rule that is malformed.
pub(super) fn sid(line: &str) -> Option<u32> {
    line.rsplit([';', '(', ')']).find_map(|option| {
        let (name, value) = option.split_once(':')?;
        name.trim().eq_ignore_ascii_case("sid").then(|| value.trim().parse().ok())?
    })
}

/// Splits at the separators that are outside square brackets, and leaves out empty parts.
pub(super) fn split_outside_lists(text: &str, separates: fn(char) -> bool) -> Vec<&str> {
    let mut depth = 0_isize;
    let parts = text.split(|c| {
        depth += isize::from(c == '[') - isize::from(c == ']');
        depth == 0 && separates(c)
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

/// Splits what follows a rule's opening parenthesis into names and values.
pub(super) fn options(text: &str) -> Parsed<Vec<(String, &str)>> {
    let (mut options, mut start, mut quoted, mut escaped) = (Vec::new(), 0, false, false);
    for (at, c) in text.char_indices() {
        let ends = || matches!(text[at + 1..].trim_start().chars().next(), None | Some('#'));
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            '"' if !quoted => quoted = true,
            // Patterns often hold a bare quote, so only one at the end of an option closes.
            '"' => quoted = is_inner(text, at),
            ';' | ')' if !quoted && (c == ';' || ends()) => {
                let (name, value) = text[start..at].split_once(':').unwrap_or((&text[start..at], ""));
                if !text[start..at].trim().is_empty() {
                    options.push((name.trim().to_ascii_lowercase(), value.trim()));
                }
                if c == ')' {
                    return Ok(options);
                }
                start = at + 1;
            }
            _ => {}
        }
    }
    Err(if quoted { "a quote is not closed" } else { "the rule does not end with `)`" }.into())
}

/// Whether the quote at `at` is followed by more than a semicolon or the rule's end.
fn is_inner(text: &str, at: usize) -> bool {
    let rest = text[at + 1..].trim_start();
    !rest.starts_with(';') && rest != ")"
}

pub(super) fn negation(text: &str) -> (bool, &str) {
    text.strip_prefix('!').map_or((false, text), |rest| (true, rest.trim_start()))
}

pub(super) fn unquote(text: &str) -> Parsed<&str> {
    let inner = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    inner.ok_or_else(|| format!("{} is not one quoted string", quote(text)))
}

pub(super) fn arguments(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).collect()
}

/// Splits `name value` into the name in lower case and the value.
pub(super) fn named(argument: &str) -> (String, &str) {
    let (name, value) = argument.split_once(char::is_whitespace).unwrap_or((argument, ""));
    (name.to_ascii_lowercase(), value.trim())
}

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number<T: TryFrom<i64>>(text: &str) -> Parsed<T> {
    let text = text.trim();
    let value = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(hex) => i64::from_str_radix(hex, 16),
        None => text.parse(),
    };
    let value = value.ok().and_then(|value| value.try_into().ok());
    value.ok_or_else(|| format!("{} is not a number in range", quote(text)))
}

pub(super) fn unsupported<T>(text: &str) -> Parsed<T> {
    Err(format!("{} is not supported", quote(text)))
}
