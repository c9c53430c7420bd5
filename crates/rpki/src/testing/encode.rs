//! Writes the DER of a private RPKI.

use std::net::IpAddr;
use std::time::Duration;

use der::asn1::{GeneralizedTime, UtcTime};
use der::{Encode, Length};
use weir_wire::{Address, Family, Prefix};

use crate::asn1::{BITS, BOOLEAN, NULL, OCTETS, OID, SEQUENCE, SET, URI, tagged};
use crate::oid;

const PRINTABLE_STRING: u8 = 0x13;

pub(super) fn field(tag: u8, value: &[u8]) -> Vec<u8> {
    let length = Length::try_from(value.len()).and_then(|length| length.to_der()).expect("a short field");
    [&[tag], &length[..], value].concat()
}

pub(super) fn sequence(fields: &[Vec<u8>]) -> Vec<u8> {
    field(SEQUENCE, &fields.concat())
}

pub(super) fn integer(number: u64) -> Vec<u8> {
    number.to_der().expect("an integer")
}

pub(super) fn bit_string(bytes: &[u8]) -> Vec<u8> {
    field(BITS, &[&[0], bytes].concat())
}

pub(super) fn time(unix_time: u64) -> Vec<u8> {
    let time = Duration::from_secs(unix_time);
    let short = UtcTime::from_unix_duration(time).and_then(|time| time.to_der());
    short.or_else(|_| GeneralizedTime::from_unix_duration(time)?.to_der()).expect("a time before 10000")
}

pub(super) fn algorithm(id: &[u8]) -> Vec<u8> {
    sequence(&[field(OID, id), if id == oid::SHA256 { vec![] } else { vec![NULL, 0] }])
}

pub(super) fn name(common: &str) -> Vec<u8> {
    let attribute = sequence(&[field(OID, oid::COMMON_NAME), field(PRINTABLE_STRING, common.as_bytes())]);
    sequence(&[field(SET, &attribute)])
}

pub(super) fn extension(id: &[u8], critical: bool, value: &[u8]) -> Vec<u8> {
    sequence(&[field(OID, id), if critical { vec![BOOLEAN, 1, 0xff] } else { vec![] }, field(OCTETS, value)])
}

pub(super) fn access(method: &[u8], uri: &str) -> Vec<u8> {
    sequence(&[field(OID, method), field(URI, uri.as_bytes())])
}

/// An IPAddrBlocks, if the text has addresses.
pub(super) fn addresses(resources: &str) -> Option<Vec<u8>> {
    let family = |(number, family): (u8, Family)| {
        let words =
            resources.split_whitespace().filter(|word| word.contains([['.'], [':']][family as usize]));
        let choice = choice(resources, words.map(address_block).collect())?;
        Some(sequence(&[field(OCTETS, &[0, number]), choice]))
    };
    let families: Vec<_> = [(1, Family::V4), (2, Family::V6)].into_iter().filter_map(family).collect();
    (!families.is_empty()).then(|| sequence(&families))
}

/// An ASIdentifiers, if the text has AS numbers.
pub(super) fn as_numbers(resources: &str) -> Option<Vec<u8>> {
    let number = |text: &str| integer(text.trim_start_matches("AS").parse().expect("an AS number"));
    let block = |word: &str| match word.split_once('-') {
        Some((first, last)) => sequence(&[number(first), number(last)]),
        None => number(word),
    };
    let blocks = resources.split_whitespace().filter(|word| word.starts_with("AS")).map(block).collect();
    choice(resources, blocks).map(|choice| sequence(&[field(tagged(0), &choice)]))
}

fn choice(resources: &str, blocks: Vec<Vec<u8>>) -> Option<Vec<u8>> {
    if blocks.is_empty() {
        resources.contains("inherit").then(|| vec![NULL, 0])
    } else {
        Some(sequence(&blocks))
    }
}

fn address_block(word: &str) -> Vec<u8> {
    let Some((first, last)) = word.split_once('-') else {
        let prefix: Prefix = word.parse().expect("a prefix");
        return leading_bits(prefix.first(), prefix.length().into());
    };
    let host = |text: &str| Prefix::host(Address::from(text.parse::<IpAddr>().expect("an address")));
    let (first, last) = (host(first).first(), host(last).last());
    sequence(&[
        leading_bits(first, 128 - first.trailing_zeros()),
        leading_bits(last, 128 - last.trailing_ones()),
    ])
}

fn leading_bits(bits: u128, length: u32) -> Vec<u8> {
    let bytes = (bits & !u128::MAX.checked_shr(length).unwrap_or(0)).to_be_bytes();
    field(BITS, &[&[(length.wrapping_neg() % 8) as u8], &bytes[..length.div_ceil(8) as usize]].concat())
}
