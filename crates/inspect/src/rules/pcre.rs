//! The `pcre` option, and the translation of its dialect into that of `fancy-regex`.

use std::fmt::Write;

use fancy_regex::{BytesMode, Regex, RegexBuilder};

use super::Parsed;
use super::rule::Buffer;
use super::syntax::{negation, unquote, unsupported};

const MAX_BACKTRACKS: usize = 100_000;
const MAX_COMPILED_BYTES: usize = 4 << 20;

pub(crate) struct Pcre {
    pub regex: Regex,
    pub negated: bool,
    pub relative: bool,
    /// Whether the pattern refers to the start of its subject.
    pub may_anchor: bool,
}

impl Pcre {
    /// Also returns the buffer that a flag names.
    pub(super) fn parse(value: &str) -> Parsed<(Self, Option<Buffer>)> {
        let (negated, value) = negation(value);
        let text = unquote(value)?;
        let mut delimited = text.strip_prefix('m').unwrap_or(text).chars();
        let delimiter = delimited.next().filter(|&c| c == '/' || text.starts_with('m'));
        let parts = delimiter.and_then(|delimiter| delimited.as_str().rsplit_once(delimiter));
        let (pattern, flags) = parts.ok_or("the pattern is not between slashes")?;

        let (mut modes, mut buffer) = (String::new(), None);
        for flag in flags.chars() {
            match flag {
                'i' | 's' | 'm' | 'x' => write!(modes, "(?{flag})").unwrap_or_default(),
                'G' => modes.push_str("(?U)"),
                'A' | 'E' | 'R' | 'O' => {}
                _ if buffer.is_some() => return Err("the flags name two buffers, or one is unknown".into()),
                _ => buffer = Some(buffer_of(flag)?),
            }
        }
        let strict_end = flags.contains(['m', 'E']) || pattern.contains("(?m");
        let (body, anchors) = translate(pattern.as_bytes(), strict_end);
        let anchor = if flags.contains('A') { r"\A" } else { "" };
        // The line feed ends a comment.
        let end = if flags.contains('x') { "\n" } else { "" };
        let regex = RegexBuilder::new(&format!("{modes}{anchor}(?:{body}{end})"))
            .bytes_mode(BytesMode::Ascii)
            .backtrack_limit(MAX_BACKTRACKS)
            .delegate_size_limit(MAX_COMPILED_BYTES)
            .build()
            .map_err(weir_text::printable)?;
        let may_anchor = anchors || flags.contains('A');
        Ok((Self { regex, negated, relative: flags.contains('R'), may_anchor }, buffer))
    }
}

fn buffer_of(flag: char) -> Parsed<Buffer> {
    Ok(match flag {
        'B' => Buffer::Raw,
        'U' => Buffer::Uri,
        'I' => Buffer::RawUri,
        'P' => Buffer::ClientBody,
        'H' => Buffer::Header,
        'D' => Buffer::RawHeader,
        'M' => Buffer::Method,
        'C' | 'K' => Buffer::Cookie,
        'S' => Buffer::StatCode,
        'Y' => Buffer::StatMsg,
        _ => return unsupported(&flag.to_string()),
    })
}

/// Returns the pattern, and whether it has `^` or `\A`.
fn translate(mut rest: &[u8], strict_end: bool) -> (String, bool) {
    let (mut out, mut anchors) = (String::new(), false);
    while let Some(&byte) = rest.split_off_first() {
        anchors |= byte == b'^' || (byte == b'\\' && rest.starts_with(b"A"));
        match byte {
            b'\\' => escape(&mut rest, false, &mut out),
            b'[' => class(&mut rest, &mut out),
            // A look-ahead would be exact, but would take the whole pattern off the linear-time engine.
            b'$' if !strict_end => out.push_str(r"(?:\n?\z)"),
            b'{' if !is_repetition(rest) => literal(byte, &mut out),
            0x80.. => literal(byte, &mut out),
            _ => out.push(byte.into()),
        }
    }
    (out, anchors)
}

fn literal(byte: u8, out: &mut String) {
    write!(out, r"\x{byte:02x}").unwrap_or_default();
}

fn is_repetition(rest: &[u8]) -> bool {
    let len = rest.iter().take_while(|&&byte| byte.is_ascii_digit() || byte == b',').count();
    rest.first().is_some_and(u8::is_ascii_digit) && rest.get(len) == Some(&b'}')
}

/// Takes up to `max` digits.
fn digits(rest: &mut &[u8], radix: u32, max: usize, mut value: u32) -> u8 {
    for _ in 0..max {
        let Some(digit) = rest.first().and_then(|&byte| char::from(byte).to_digit(radix)) else { break };
        (value, *rest) = (value * radix + digit, &rest[1..]);
    }
    value as u8
}

fn escape(rest: &mut &[u8], in_class: bool, out: &mut String) {
    let Some(&byte) = rest.split_off_first() else { return out.push('\\') };
    let octal =
        in_class || byte == b'0' || rest.iter().take(2).filter(|next| next.is_ascii_digit()).count() == 2;
    match byte {
        b'x' if !rest.starts_with(b"{") => literal(digits(rest, 16, 2, 0), out),
        b'0'..=b'7' if octal => literal(digits(rest, 8, 2, (byte - b'0').into()), out),
        b'b' if in_class => literal(8, out),
        b'e' => literal(0x1b, out),
        b'c' => literal(rest.split_off_first().map_or(0, |letter| letter.to_ascii_uppercase() ^ 0x40), out),
        b'h' => out.push_str(r"[\t\x20\xa0]"),
        b'H' => out.push_str(r"[^\t\x20\xa0]"),
        b'v' => out.push_str(r"[\n-\r\x85]"),
        b'Z' => out.push_str(r"(?:\n?\z)"),
        b'Q' => {
            let len = memchr::memmem::find(rest, br"\E").unwrap_or(rest.len());
            rest[..len].iter().for_each(|&byte| literal(byte, out));
            *rest = rest.get(len + 2..).unwrap_or_default();
        }
        _ if byte.is_ascii_alphanumeric() => out.extend(['\\', byte.into()]),
        _ => literal(byte, out),
    }
}

/// PCRE has no nested classes or set operations, so most punctuation in a class stands for itself.
fn class(rest: &mut &[u8], out: &mut String) {
    out.push('[');
    if let Some(after) = rest.strip_prefix(b"^") {
        out.push('^');
        *rest = after;
    }
    let is_set = |text: &[u8]| matches!(text, [b'\\', letter, ..] if b"dDsSwWhHv".contains(letter));
    let (start, mut may_begin_range, mut in_range) = (out.len(), false, false);
    while let Some((&byte, after)) = rest.split_first() {
        let mut single = !is_set(rest);
        *rest = after;
        match byte {
            b']' if out.len() > start => return out.push(']'),
            b'-' if may_begin_range && !rest.starts_with(b"]") && !is_set(rest) => {
                out.push('-');
                (may_begin_range, in_range) = (false, true);
                continue;
            }
            b'[' if rest.starts_with(b":")
                && let Some(len) = memchr::memmem::find(rest, b":]") =>
            {
                write!(out, "[{}", String::from_utf8_lossy(&rest[..len + 2])).unwrap_or_default();
                (*rest, single) = (&rest[len + 2..], false);
            }
            b'\\' => escape(rest, true, out),
            _ => literal(byte, out),
        }
        (may_begin_range, in_range) = (single && !in_range, false);
    }
}
