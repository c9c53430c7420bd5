//! Reads ASN.1 with `yasna`, which adds a stated length to its place without a check and so could panic.

use yasna::{ASN1Error, ASN1ErrorKind, ASN1Result, BERMode, BERReader};

pub(crate) fn der<'a, T>(
    bytes: &'a [u8],
    read: impl for<'b> FnOnce(BERReader<'a, 'b>) -> ASN1Result<T>,
) -> ASN1Result<T> {
    yasna::parse_ber_general(checked(bytes)?, BERMode::Der, read)
}

pub(crate) fn ber<'a, T>(
    bytes: &'a [u8],
    read: impl for<'b> FnOnce(BERReader<'a, 'b>) -> ASN1Result<T>,
) -> ASN1Result<T> {
    yasna::parse_ber_general(checked(bytes)?, BERMode::Ber, read)
}

fn checked(bytes: &[u8]) -> ASN1Result<&[u8]> {
    lengths_fit(bytes, 0).map(|()| bytes).ok_or(ASN1Error::new(ASN1ErrorKind::Invalid))
}

/// Each value must have a definite length, and end within the one around it.
fn lengths_fit(mut rest: &[u8], depth: usize) -> Option<()> {
    const MAX_DEPTH: usize = 32;
    while let Some(&tag) = rest.split_off_first() {
        if tag & 0x1f == 0x1f {
            while rest.split_off_first()? & 0x80 != 0 {}
        }
        let length = match usize::from(*rest.split_off_first()?) {
            short @ ..=0x7f => short,
            long @ 0x81..=0x84 => {
                rest.split_off(..long - 0x80)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
            }
            _ => return None,
        };
        let content = rest.split_off(..length)?;
        if tag & 0x20 != 0 {
            lengths_fit(content, Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?)?;
        }
    }
    Some(())
}
