/// Writes to the empty `out` what a server would make of a request's target.
pub(super) fn normalise(target: &[u8], out: &mut Vec<u8>) {
    let (path, query) = target.split_at(memchr::memchr(b'?', target).unwrap_or(target.len()));
    out.extend_from_slice(without_authority(path));
    decode(out, 0);
    resolve(out);
    let start = out.len();
    out.extend(query.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }));
    decode(out, start);
}

fn without_authority(path: &[u8]) -> &[u8] {
    let scheme = path.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let Some(rest) = path[scheme..].strip_prefix(b"://") else { return path };
    memchr::memchr(b'/', rest).map_or(b"/", |at| &rest[at..])
}

/// Decodes twice, as some servers do.
fn decode(text: &mut Vec<u8>, start: usize) {
    let hex = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)?))
    };
    for _ in 0..2 {
        let Some(first) = memchr::memchr(b'%', &text[start..]) else { return };
        let (mut from, mut to) = (start + first, start + first);
        while from < text.len() {
            let escaped = match text[from..] {
                [b'%', b'u' | b'U', b'0', b'0', high, low, ..] => hex(&[high, low]).zip(Some(6)),
                [b'%', high, low, ..] => hex(&[high, low]).zip(Some(3)),
                _ => None,
            };
            let (byte, len) = escaped.map_or((text[from], 1), |(value, len)| (value as u8, len));
            text[to] = byte;
            (from, to) = (from + len, to + 1);
        }
        text.truncate(to);
    }
}

/// Removes empty segments, `.` and `..`, and takes a backslash for a slash.
fn resolve(path: &mut Vec<u8>) {
    let mut len = 0;
    for at in 0..path.len() {
        path[len] = if path[at] == b'\\' { b'/' } else { path[at] };
        len += 1;
        len = match &path[..len] {
            [.., b'/', b'/'] => len - 1,
            [.., b'/', b'.', b'/'] => len - 2,
            [parent @ .., b'/', b'.', b'.', b'/'] => {
                memchr::memrchr(b'/', parent).unwrap_or(parent.len()) + 1
            }
            _ => len,
        };
    }
    path.truncate(len);
}

#[cfg(test)]
mod tests {
    #[test]
    fn spellings_of_a_target_become_one() {
        for (target, expected) in [
            ("/a//b/./c/../d", "/a/b/d"),
            ("/../../a", "/a"),
            ("/x%2f%2e%2e%5c%41%u0042%2543", "/ABC"),
            ("/a+b?c+d=%2B/../%", "/a+b?c d=+/../%"),
            ("http://host:80/a?u=http://b", "/a?u=http://b"),
            ("/%zz%4", "/%zz%4"),
        ] {
            let mut out = Vec::new();
            super::normalise(target.as_bytes(), &mut out);
            assert_eq!(String::from_utf8(out).unwrap(), expected);
        }
    }
}
