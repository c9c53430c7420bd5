//! Readable packets through the parser.

use etherparse::PacketBuilder;
use proptest::prelude::*;
use weir_wire::{
    Family, Fragments, Headers, Link, Malformed, Transport, fragment, parse, parse_captured, parse_usual, tcp,
};

fn tcp_segment(family: Family) -> Vec<u8> {
    let builder = match family {
        Family::V4 => PacketBuilder::ipv4([192, 0, 2, 1], [192, 0, 2, 2], 9),
        Family::V6 => PacketBuilder::ipv6([0x20; 16], [0x21; 16], 9),
    };
    let mut packet = Vec::new();
    builder.tcp(1000, 80, 0, 0).syn().ece().write(&mut packet, &[0; 12]).unwrap();
    packet
}

fn ethernet(between: &[u8], packet: &[u8]) -> Vec<u8> {
    [&[2; 12], between, packet].concat()
}

/// An IPv6 segment behind extension headers, each given as its kind and the bytes after its next-header field.
fn extended(chain: &[(u8, &[u8])]) -> Vec<u8> {
    let plain = tcp_segment(Family::V6);
    let (mut packet, mut link) = (plain[..40].to_vec(), 6);
    for &(kind, rest) in chain {
        packet[link] = kind;
        link = packet.len();
        packet.extend([&[6], rest].concat());
    }
    packet.extend(&plain[40..]);
    packet[5] = (packet.len() - 40) as u8;
    packet
}

fn changed(mut packet: Vec<u8>, changes: &[(usize, u8)]) -> Vec<u8> {
    changes.iter().for_each(|&(at, value)| packet[at] = value);
    packet
}

fn raw(packet: &[u8]) -> Headers {
    parse(Link::Raw, packet).unwrap().unwrap()
}

const OPTIONS: (u8, &[u8]) = (60, &[0; 7]);
const HOP_BY_HOP: (u8, &[u8]) = (0, &[0; 7]);

#[test]
fn every_link_layer_leads_to_the_same_headers() {
    for (family, ppp, bsd) in [(Family::V4, 0x21, 2), (Family::V6, 0x57, 30)] {
        let (packet, [high, low]) = (tcp_segment(family), family.ethertype().to_be_bytes());
        let plain = raw(&packet);
        let fields = (plain.sport, plain.dport, plain.tcp_flags, plain.ttl, plain.length as usize);
        assert_eq!(fields, (1000, 80, tcp::SYN | tcp::ECE, 9, packet.len()));
        let links = [
            (Link::Ethernet, ethernet(&[high, low], &[])),
            (Link::Ethernet, ethernet(&[0x88, 0xa8, 0, 1, 0x81, 0, 0, 2, high, low], &[])),
            (Link::Ethernet, ethernet(&[0x88, 0x47, 0, 0, 0, 9, 0, 0, 1, 9], &[])),
            (Link::Ethernet, ethernet(&[0x81, 0, 0, 2, 0x88, 0x64, 0x11, 0, 0, 1, 0, 99, 0, ppp], &[])),
            (Link::Sll, [&[0; 14][..], &[high, low]].concat()),
            (Link::Sll2, [&[high, low][..], &[0; 18]].concat()),
            (Link::Null, vec![bsd, 0, 0, 0]),
            (Link::Null, vec![0, 0, 0, bsd]),
        ];
        for (link, header) in links {
            let (frame, l3) = ([&header[..], &packet, &[0xff; 7]].concat(), header.len() as u16);
            let expected = Headers { l3, l4: plain.l4 + l3, ..plain };
            assert_eq!(parse_captured(link, &frame, frame.len()), Ok(Some(expected)), "{link:?} {header:?}");
        }
    }
}

#[test]
fn a_live_gate_leaves_mpls_closed() {
    let frame = ethernet(&[0x88, 0x47, 0, 0, 1, 9], &tcp_segment(Family::V4));
    assert_eq!(parse(Link::Ethernet, &frame), Ok(None));
}

#[test]
fn options_and_extension_headers_do_not_hide_the_ports() {
    let mut with_options = changed(tcp_segment(Family::V4), &[(0, 0x47), (3, 60)]);
    with_options.splice(20..20, [1; 8]);
    let atomic_fragment: (u8, &[u8]) = (44, &[0, 0, 0, 0, 0, 0, 7]);
    let authentication: (u8, &[u8]) = (51, &[1; 11]);
    let chain = extended(&[HOP_BY_HOP, (43, &[1; 15]), atomic_fragment, authentication, OPTIONS]);
    for packet in [with_options, chain, extended(&[OPTIONS; 8])] {
        let headers = raw(&packet);
        assert_eq!((headers.proto, headers.dport, headers.is_fragment()), (6, 80, false));
    }
}

#[test]
fn only_a_first_fragment_has_ports() {
    let v4 = |high, low| changed(tcp_segment(Family::V4), &[(5, 7), (6, high), (7, low)]);
    let v6 = |low| extended(&[(44, &[0, 0, low, 0, 0, 0, 7])]);
    let pieces = [
        ([v4(0x20, 0), v6(1)], fragment::FIRST, Transport::Tcp),
        ([v4(0x20, 4), v6(33)], fragment::LATER, Transport::None),
        ([v4(0, 4), v6(32)], fragment::LATER | fragment::LAST, Transport::None),
    ];
    for (packets, bits, transport) in pieces {
        for headers in packets.map(|packet| raw(&packet)) {
            assert_eq!(
                (headers.fragment, headers.transport, headers.fragment_id, headers.proto),
                (bits, transport, 7, 6)
            );
        }
    }
}

#[test]
fn each_malformed_packet_names_its_cause() {
    let v4 = |changes| ethernet(&[8, 0], &changed(tcp_segment(Family::V4), changes));
    let v6 = |packet: Vec<u8>| ethernet(&[0x86, 0xdd], &packet);
    let table = [
        (vec![0; 13], Malformed::LinkCut),
        (ethernet(&[0x81, 0, 0, 1].repeat(9), &[8, 0]), Malformed::TooManyTags),
        (v4(&[])[..33].to_vec(), Malformed::IpCut),
        (v6(tcp_segment(Family::V4)), Malformed::Version),
        (v4(&[(0, 0x44)]), Malformed::Length),
        (v4(&[(3, 0)]), Malformed::Length),
        (v4(&[(3, 53)]), Malformed::Length),
        (v6(changed(tcp_segment(Family::V6), &[(5, 33)])), Malformed::Length),
        (v6(extended(&[OPTIONS; 9])), Malformed::Extensions),
        (v6(extended(&[OPTIONS, HOP_BY_HOP])), Malformed::Extensions),
        (v6(extended(&[(60, &[200; 7])])), Malformed::Extensions),
        (v4(&[(6, 0x20), (7, 1)]), Malformed::Fragment),
        (v4(&[(6, 0x1f), (7, 0xff)]), Malformed::Fragment),
        (v4(&[(3, 28), (6, 0x20)]), Malformed::TransportCut),
    ];
    for (frame, cause) in table {
        assert_eq!(parse(Link::Ethernet, &frame), Err(cause), "{frame:02x?}");
    }
}

#[test]
fn a_snap_length_hides_fields_and_makes_nothing_malformed() {
    let frame = ethernet(&[0x86, 0xdd], &extended(&[OPTIONS]));
    for kept in 0..=frame.len() {
        let seen = parse_captured(Link::Ethernet, &frame[..kept], frame.len()).unwrap();
        let expected = match kept {
            ..54 => None,
            54..66 => Some(Transport::None),
            66..76 => Some(Transport::Ports),
            _ => Some(Transport::Tcp),
        };
        assert_eq!(seen.map(|headers| headers.transport), expected, "{kept}");
    }
}

#[test]
fn later_fragments_keep_only_the_options_that_are_to_be_copied() {
    let mut packet = changed(tcp_segment(Family::V4), &[(0, 0x47), (3, 60), (6, 0), (10, 0), (11, 0)]);
    packet.splice(20..20, [7, 3, 4, 0x94, 4, 0, 0, 0]);
    let sum = weir_wire::checksum::finish(weir_wire::checksum::sum(&packet[..28]));
    packet[10..12].copy_from_slice(&sum.to_be_bytes());
    let fragments = Fragments::new(&packet, 55).unwrap();
    let pieces = [0, 1].map(|piece| {
        let mut out = vec![0; fragments.length(piece)];
        fragments.write(piece, &mut out);
        let header = etherparse::Ipv4Header::from_slice(&out).unwrap().0;
        assert_eq!(header.header_checksum, header.calc_header_checksum());
        (header.total_len, header.more_fragments, header.fragment_offset.value(), header.options.to_vec())
    });
    assert_eq!(
        pieces,
        [(52, true, 0, packet[20..28].to_vec()), (36, false, 3, vec![1, 1, 1, 0x94, 4, 0, 0, 0])]
    );
}

proptest! {
    #[test]
    fn the_short_cut_gives_what_the_parser_does_or_nothing(
        is_v6: bool,
        changes in prop::collection::vec((12..68usize, prop_oneof![any::<u8>(), 0..64u8]), 0..3),
        cut in prop_oneof![Just(0), 0..50usize],
    ) {
        let family = if is_v6 { Family::V6 } else { Family::V4 };
        let whole = ethernet(&family.ethertype().to_be_bytes(), &[tcp_segment(family), vec![0xff; 4]].concat());
        let mut headers = raw(&extended(&[(44, &[0, 0, 17, 1, 2, 3, 4])]));
        prop_assert!(parse_usual(&whole, &mut headers.clone()));
        for proto in 0..=u8::MAX {
            let frame = changed(changed(whole.clone(), &[(if is_v6 { 20 } else { 23 }, proto)]), &changes);
            let frame = &frame[..frame.len() - cut];
            if parse_usual(frame, &mut headers) {
                prop_assert_eq!(parse(Link::Ethernet, frame), Ok(Some(headers)));
            }
        }
    }

    #[test]
    fn what_parses_lies_within_the_frame(v6: bool, changes: Vec<(u8, u8)>, cut in 0..120usize) {
        let mut packet = if v6 { extended(&[HOP_BY_HOP, OPTIONS]) } else { tcp_segment(Family::V4) };
        let len = packet.len();
        changes.iter().take(4).for_each(|&(at, value)| packet[usize::from(at) % len] = value);
        packet.truncate(cut);
        if let Ok(Some(headers)) = parse(Link::Raw, &packet) {
            prop_assert!(usize::from(headers.l4) <= headers.length as usize && headers.length as usize <= packet.len());
            prop_assert_eq!(parse_captured(Link::Raw, &packet, packet.len()).map(|seen| seen.map(|h| h.flow())), Ok(Some(headers.flow())));
        }
    }
}

#[test]
fn a_shim_is_passed_over_and_can_hide_nothing() {
    use weir_wire::shim::{self, Kind, Shim, Tag};
    use weir_wire::{Family, Flow, ip};

    for family in [Family::V4, Family::V6] {
        let parse = |next, after: &[u8], cut: usize, magic| {
            let mut shim =
                Shim { next, kind: Kind::Request, stamped: false, tag: Tag::NONE, echo: Tag::NONE }.encode();
            shim[1] ^= magic;
            let mut packet = [&vec![0; family.header_len()], &shim[..], after].concat();
            packet.truncate(packet.len() - cut);
            ip::write_header(&mut packet, &Flow { family, ..Flow::default() }, shim::PROTO, 0);
            weir_wire::parse(Link::Raw, &packet).map(|found| found.map(|it| (it.proto, it.dport, it.shimmed)))
        };
        let udp = [0, 1, 0, 53, 0, 8, 0, 0];
        assert_eq!(parse(17, &udp, 0, 0), Ok(Some((17, 53, true))));
        assert_eq!(parse(17, &udp, 0, 1), Ok(Some((shim::PROTO, 0, false))));
        assert_eq!([1, 9, 30].map(|cut| parse(17, &udp, cut, 0)), [Err(Malformed::TransportCut); 3]);
        assert_eq!(parse(shim::PROTO, &udp, 0, 0), Err(Malformed::Extensions));
        assert_eq!(parse(60, &udp, 0, 0).is_err(), family == Family::V6);
    }
}
