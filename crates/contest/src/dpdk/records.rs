//! Rules and packets as the records of `benches/dpdk/peer.h`.

use anyhow::{Context, Result, ensure};
use weir_filter::{Field, Match, Side};
use weir_wire::{Family, Headers};

/// Refuses what is not an IPv4 five-tuple with one prefix or range in each place.
pub(super) fn rule(rule: &Match) -> Result<Vec<u8>> {
    use Field::{Dscp, Fragment, IcmpCode, IcmpType, Length, Port, Ttl};
    let others = [Port, IcmpType, IcmpCode, Length, Dscp, Ttl, Fragment];
    ensure!(
        rule.tcp_flags().is_none() && others.iter().all(|&field| rule.ranges(field).is_none()),
        "it matches on more than the five-tuple"
    );
    let prefix = |side| match rule.prefixes(side) {
        None => Ok((0, 0)),
        Some(all) => only(all)
            .filter(|prefix| prefix.family() == Family::V4)
            .map(|prefix| (v4(prefix.first()), prefix.length()))
            .context("an address is not one IPv4 prefix"),
    };
    let ports = |field| match rule.ranges(field) {
        None => Ok([0, u16::MAX]),
        Some(all) => only(all)
            .map(|range| [*range.start() as u16, *range.end() as u16])
            .context("it has several ranges of ports"),
    };
    let proto = match rule.ranges(Field::Proto) {
        None => [0, 0],
        Some(all) => [only(all.flatten()).context("it has several protocols")? as u8, u8::MAX],
    };
    let ((src, src_length), (dst, dst_length)) = (prefix(Side::Source)?, prefix(Side::Destination)?);
    let mut record = [src, dst].map(u32::to_ne_bytes).concat();
    record.extend(
        [ports(Field::Sport)?, ports(Field::Dport)?]
            .as_flattened()
            .iter()
            .flat_map(|port| port.to_ne_bytes()),
    );
    record.extend([[src_length, dst_length], proto].as_flattened());
    Ok(record)
}

pub(super) fn packet(headers: &Headers) -> Result<[u8; 16]> {
    ensure!(headers.family == Family::V4, "the peer takes only IPv4 packets");
    let mut record = [0; 16];
    record[0] = headers.proto;
    record[4..12]
        .copy_from_slice([headers.src, headers.dst].map(|bits| v4(bits).to_be_bytes()).as_flattened());
    record[12..].copy_from_slice([headers.sport, headers.dport].map(u16::to_be_bytes).as_flattened());
    Ok(record)
}

fn v4(bits: u128) -> u32 {
    (bits >> 96) as u32
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(text: &str) -> Result<Vec<u8>> {
        rule(&Match::parse(text, &mut |_| Err("no lists".into())).unwrap())
    }

    #[test]
    fn a_five_tuple_becomes_a_record() {
        let record = record("src 192.0.2.0/24 proto 6 dport 80-90").unwrap();
        assert_eq!(record[..8], [0xc000_0200, 0].map(u32::to_ne_bytes).concat());
        assert_eq!(record[8..16], [0, 65_535, 80, 90].map(u16::to_ne_bytes).concat());
        assert_eq!(record[16..], [24, 0, 6, 255]);
    }

    #[test]
    fn a_rule_that_the_peer_would_read_differently_is_refused() {
        for text in [
            "ttl 5",
            "tcp-flags syn",
            "dport 1,3",
            "proto 6-7",
            "src 2001:db8::/32",
            "dst 192.0.2.1,192.0.2.9",
        ] {
            assert!(record(text).is_err(), "{text}");
        }
    }
}
