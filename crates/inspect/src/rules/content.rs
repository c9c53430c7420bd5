//! Collects a rule's payload options, `content` and its modifiers above all, into chains.

use memchr::memmem::Finder;
use weir_text::quote;

use super::Parsed;
use super::bytes::{self, Names};
use super::field::{Comparison, Field};
use super::pcre::Pcre;
use super::rule::{Buffer, Chain, Content, MAX_OPS, Op, Place, Value};
use super::syntax::{arguments, negation, number, unquote, unsupported};

const MAX_CONTENT_LEN: usize = 2048;

#[derive(Default)]
pub(super) struct Payload {
    ops: Vec<(Target, Op)>,
    /// Where options look unless they name a buffer.
    sticky: Target,
    names: Names,
    /// The modifiers of the last content.
    modifiers: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Target {
    #[default]
    Packet,
    Buffer(Buffer),
    /// The output of the `base64_decode` with this index.
    Decoded(usize),
}

impl Payload {
    pub(super) fn add(&mut self, name: &str, value: &str) -> Parsed<()> {
        let mut buffer = None;
        let op = match name {
            "content" | "uricontent" => {
                self.modifiers.clear();
                buffer = (name == "uricontent").then_some(Buffer::Uri);
                Op::Content(Box::new(content(value)?))
            }
            "pcre" => {
                let pcre;
                (pcre, buffer) = Pcre::parse(value)?;
                Op::Pcre(Box::new(pcre))
            }
            "isdataat" => {
                let (op, raw) = bytes::isdataat(value, &self.names)?;
                buffer = raw.then_some(Buffer::Raw);
                op
            }
            "urilen" => {
                let (range, kind) = value.split_once(',').unwrap_or((value, "raw"));
                buffer = Some(match kind.trim().to_ascii_lowercase().as_str() {
                    "raw" => Buffer::RawUri,
                    "norm" => Buffer::Uri,
                    _ => return unsupported(kind),
                });
                Op::Length(Comparison::parse(range, Field::PayloadLen, u32::MAX)?)
            }
            "byte_test" => bytes::byte_test(value, &self.names)?,
            "byte_jump" => bytes::byte_jump(value, &self.names)?,
            "byte_extract" => bytes::byte_extract(value, &mut self.names)?,
            "base64_decode" if !matches!(self.sticky, Target::Decoded(_)) => bytes::base64_decode(value)?,
            "pkt_data" | "file_data" | "base64_data" if value.is_empty() => return self.stick(name),
            _ => return self.modify(name, value),
        };
        if self.ops.len() == MAX_OPS {
            return Err(format!("a rule can have {MAX_OPS} payload options"));
        }
        self.ops.push((buffer.map_or(self.sticky, Target::Buffer), op));
        Ok(())
    }

    pub(super) fn finish(self) -> Parsed<Vec<Chain>> {
        let (mut chains, mut places) = (Vec::<Chain>::new(), Vec::<(usize, usize)>::new());
        let (mut extracted, mut last) = (None, Buffer::Raw);
        for (target, op) in self.ops {
            let buffer = match target {
                // Such an option has no modifier with which to name the buffer of the match that it follows.
                Target::Packet if op.is_relative() && !matches!(op, Op::Content(_) | Op::Pcre(_)) => last,
                Target::Packet => Buffer::Raw,
                Target::Buffer(buffer) => buffer,
                Target::Decoded(index) => {
                    let (chain, at) = places[index];
                    if let Op::Base64 { then, .. } = &mut chains[chain].ops[at] {
                        then.push(op);
                    }
                    places.push((chain, at));
                    continue;
                }
            };
            let index = chains.iter().position(|chain| chain.buffer == buffer).unwrap_or_else(|| {
                chains.push(Chain { buffer, ops: Vec::new() });
                chains.len() - 1
            });
            if extracted.is_some_and(|chain| index < chain) {
                return Err("after `byte_extract`, a rule cannot return to an earlier buffer".into());
            }
            match op {
                Op::ByteExtract { .. } => extracted = Some(index),
                Op::Content(_) | Op::Pcre(_) => last = buffer,
                _ => {}
            }
            places.push((index, chains[index].ops.len()));
            chains[index].ops.push(op);
        }
        Ok(chains)
    }

    fn stick(&mut self, name: &str) -> Parsed<()> {
        self.sticky = match name {
            "pkt_data" => Target::Packet,
            "file_data" => Target::Buffer(Buffer::File),
            _ => {
                let decoder = self.ops.iter().rposition(|(_, op)| matches!(op, Op::Base64 { .. }));
                Target::Decoded(decoder.ok_or("no `base64_decode` comes before it")?)
            }
        };
        Ok(())
    }

    fn modify(&mut self, name: &str, value: &str) -> Parsed<()> {
        let buffer = buffer_of(name);
        let placing = ["offset", "depth", "distance", "within"].contains(&name);
        if !(placing
            || name == "fast_pattern"
            || (value.is_empty() && (buffer.is_some() || name == "nocase")))
        {
            return Err("the option is not supported".into());
        }
        let last = self.ops.iter_mut().rev().find(|(_, op)| matches!(op, Op::Content(_)));
        let Some((target, Op::Content(content))) = last else {
            return Err("no `content` comes before it".into());
        };
        let relative = matches!(name, "distance" | "within");
        let clashes = |earlier: &&String| match earlier.as_str() {
            "offset" | "depth" if relative => true,
            "distance" | "within" if placing && !relative => true,
            earlier => earlier == name || (buffer.is_some() && buffer_of(earlier).is_some()),
        };
        if let Some(earlier) = self.modifiers.iter().find(clashes) {
            return Err(format!("the content already has {}", quote(earlier)));
        }
        self.modifiers.push(name.into());
        content.at.relative |= relative;
        let len = content.finder.needle().len();
        match name {
            "nocase" => content.nocase = true,
            "offset" | "distance" => content.at.offset = self.names.value(value)?,
            "depth" | "within" => match self.names.value(value)? {
                Value::Fixed(span) if span < len as i64 => {
                    return Err("it is less than the content's length".into());
                }
                span => content.span = Some(span),
            },
            "fast_pattern" => fast_pattern(content, value)?,
            _ => *target = buffer.map_or(*target, Target::Buffer),
        }
        Ok(())
    }
}

fn buffer_of(modifier: &str) -> Option<Buffer> {
    Some(match modifier {
        "rawbytes" => Buffer::Raw,
        "http_method" => Buffer::Method,
        "http_uri" => Buffer::Uri,
        "http_raw_uri" => Buffer::RawUri,
        "http_header" => Buffer::Header,
        "http_raw_header" => Buffer::RawHeader,
        "http_cookie" | "http_raw_cookie" => Buffer::Cookie,
        "http_client_body" => Buffer::ClientBody,
        "http_stat_code" => Buffer::StatCode,
        "http_stat_msg" => Buffer::StatMsg,
        _ => return None,
    })
}

fn fast_pattern(content: &mut Content, value: &str) -> Parsed<()> {
    let len = content.finder.needle().len();
    let part = match arguments(value)[..] {
        [""] => 0..len,
        // Snort leaves such a content to its prefilter, which ignores case.
        [only] if only.eq_ignore_ascii_case("only") => {
            content.nocase = true;
            0..len
        }
        [offset, count] => {
            let offset = usize::from(number::<u16>(offset)?);
            offset..offset + usize::from(number::<u16>(count)?)
        }
        _ => return unsupported(value),
    };
    if part.is_empty() || part.end > len {
        return Err("the part is not within the content".into());
    }
    content.fast = Some(part);
    Ok(())
}

fn content(value: &str) -> Parsed<Content> {
    let (negated, value) = negation(value);
    let (mut text, mut bytes) = (unquote(value)?.bytes(), Vec::new());
    let (mut in_hex, mut high) = (false, None);
    while let Some(byte) = text.next() {
        match byte {
            b'|' if high.is_none() => in_hex = !in_hex,
            b' ' | b'\t' if in_hex => {}
            _ if in_hex => {
                let digit =
                    char::from(byte).to_digit(16).ok_or("bytes between bars take two hex digits each")?;
                match high.take() {
                    Some(high) => bytes.push((high << 4 | digit) as u8),
                    None => high = Some(digit),
                }
            }
            b'\\' => match text.next() {
                Some(escaped) if escaped.is_ascii_punctuation() => bytes.push(escaped),
                _ => return Err("a backslash can only escape punctuation".into()),
            },
            b'"' => return Err("a quote inside needs a backslash".into()),
            _ => bytes.push(byte),
        }
    }
    if in_hex {
        return Err("a bar is not closed".into());
    }
    if !(1..=MAX_CONTENT_LEN).contains(&bytes.len()) {
        return Err(format!("it must have 1 to {MAX_CONTENT_LEN} bytes"));
    }
    let commonness =
        |byte: u8| b"bygfmupcdlhrsnioate/\r\n \0".iter().position(|&c| c == byte.to_ascii_lowercase());
    let rare = (0..bytes.len()).min_by_key(|&at| commonness(bytes[at])).unwrap_or(0);
    let at = Place { offset: Value::Fixed(0), relative: false };
    Ok(Content {
        finder: Finder::new(&bytes).into_owned(),
        negated,
        nocase: false,
        rare,
        at,
        span: None,
        fast: None,
    })
}
