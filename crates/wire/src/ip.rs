//! Writing and editing IP headers. Each function takes bytes that start with a whole fixed header.

use crate::{Family, Flow, checksum};

const TTL: u8 = 64;

/// Writes a header without options, for a packet that fills `packet`. IPv4 packets may not be fragmented.
#[inline(always)]
pub fn write_header(packet: &mut [u8], flow: &Flow, proto: u8, tos: u8) {
    match flow.family {
        Family::V4 => {
            let words = [
                0x4500_0000 | u32::from(tos) << 16 | u32::from(packet.len() as u16),
                0x4000,
                u32::from_be_bytes([TTL, proto, 0, 0]),
                (flow.src >> 96) as u32,
                (flow.dst >> 96) as u32,
            ];
            let sum = checksum::finish(words.iter().copied().map(u64::from).sum());
            let header = &mut packet[..20];
            for (bytes, word) in header.as_chunks_mut().0.iter_mut().zip(words) {
                *bytes = word.to_be_bytes();
            }
            header[10..12].copy_from_slice(&sum.to_be_bytes());
        }
        Family::V6 => {
            let [high, low] = ((packet.len() - 40) as u16).to_be_bytes();
            let header = &mut packet[..40];
            header[..8].copy_from_slice(&[0x60 | tos >> 4, tos << 4, 0, 0, high, low, proto, TTL]);
            header[8..24].copy_from_slice(&flow.src.to_be_bytes());
            header[24..].copy_from_slice(&flow.dst.to_be_bytes());
        }
    }
}

/// Fits a copy of a header that [`write_header`] wrote for an empty UDP datagram, with no DSCP, to a packet of this
/// length.
#[inline(always)]
pub fn fit_header(header: &mut [u8], family: Family, (proto, tos): (u8, u8), length: usize) {
    match family {
        Family::V4 => {
            let before = u16::from_be_bytes([header[10], header[11]]);
            let (old, new) =
                (28 + u16::from(crate::proto::UDP), length as u64 + u64::from(tos) + u64::from(proto));
            let sum = checksum::finish(u64::from(!before) + u64::from(!old) + new);
            (header[1], header[9]) = (tos, proto);
            header[2..4].copy_from_slice(&(length as u16).to_be_bytes());
            header[10..12].copy_from_slice(&sum.to_be_bytes());
        }
        Family::V6 => {
            header[6] = proto;
            set_tos(header, family, tos);
            set_length(header, family, length);
        }
    }
}

/// Writes a UDP header without a checksum, for a datagram that fills `datagram`.
#[inline]
pub fn write_udp_header(datagram: &mut [u8], sport: u16, dport: u16) {
    let header = u64::from(sport) << 48 | u64::from(dport) << 32 | u64::from(datagram.len() as u16) << 16;
    datagram[..8].copy_from_slice(&header.to_be_bytes());
}

#[inline]
pub fn set_tos(packet: &mut [u8], family: Family, tos: u8) {
    match family {
        Family::V4 => set_v4_word(packet, 0, [packet[0], tos]),
        Family::V6 => {
            packet[0] = 0x60 | tos >> 4;
            packet[1] = tos << 4 | packet[1] & 15;
        }
    }
}

/// `length` is the whole IP packet's.
#[inline]
pub fn set_length(packet: &mut [u8], family: Family, length: usize) {
    match family {
        Family::V4 => set_v4_word(packet, 2, (length as u16).to_be_bytes()),
        Family::V6 => packet[4..6].copy_from_slice(&((length - 40) as u16).to_be_bytes()),
    }
}

/// No router fragments IPv6 in any case.
pub fn forbid_fragments(packet: &mut [u8], family: Family) {
    if family == Family::V4 {
        set_v4_word(packet, 6, [packet[6] | 0x40, packet[7]]);
    }
}

/// The TTL must not be zero.
#[inline(always)]
pub fn lower_ttl(packet: &mut [u8], family: Family) {
    match family {
        Family::V4 => {
            let (sum, carry) = u16::from_be_bytes([packet[10], packet[11]]).overflowing_add(0x0100);
            // Ones' complement arithmetic, which must not yield 0xffff (RFC 1624).
            let sum = if carry || sum == u16::MAX { sum.wrapping_add(1) } else { sum };
            packet[10..12].copy_from_slice(&sum.to_be_bytes());
            packet[8] -= 1;
        }
        Family::V6 => packet[7] -= 1,
    }
}

#[inline]
pub(crate) fn set_v4_word(packet: &mut [u8], at: usize, new: [u8; 2]) {
    let word = |at: usize| u16::from_be_bytes([packet[at], packet[at + 1]]);
    let sum = checksum::replace(word(10), word(at), u16::from_be_bytes(new));
    packet[at..at + 2].copy_from_slice(&new);
    packet[10..12].copy_from_slice(&sum.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fitted_header_is_the_one_that_starting_again_would_give() {
        let mut packet = vec![0; u16::MAX.into()];
        for family in [Family::V4, Family::V6] {
            for length in 48..=packet.len() {
                let flow = Flow { family, src: (length as u128 * 0x9e37) << 96, dst: 7 << 96 };
                let (proto, tos, mut copy) = ((length / 7) as u8, length as u8, [0; 48]);
                write_header(&mut copy[..family.header_len() + 8], &flow, crate::proto::UDP, 0);
                fit_header(&mut copy, family, (proto, tos), length);
                write_header(&mut packet[..length], &flow, proto, tos);
                assert_eq!(copy[..family.header_len()], packet[..family.header_len()]);
            }
        }
    }

    #[test]
    fn lowering_the_ttl_gives_the_checksum_that_starting_again_would() {
        for id in 0..=u16::MAX {
            let mut header = [0; 20];
            write_header(&mut header, &Flow::default(), 6, 0);
            set_v4_word(&mut header, 4, id.to_be_bytes());
            lower_ttl(&mut header, Family::V4);
            let stated = u16::from_be_bytes([header[10], header[11]]);
            header[10..12].fill(0);
            assert_eq!((header[8], stated), (TTL - 1, checksum::finish(checksum::sum(&header))));
        }
    }
}
