//! Answers that ask a source to show that it is real. Each is made in its trigger's place, and is never longer.

use crate::{Flow, Frame, Headers, checksum, icmp, ip, proto};

const TCP_LEN: usize = 20;
const UDP_LEN: usize = 8;
const DNS_HEADER_LEN: usize = 12;
const DNS_PORT: u16 = 53;
const MAX_NAME_LEN: usize = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Challenge {
    /// A SYN-ACK that acknowledges the wrong number. TCP answers with a reset that carries the number, and then
    /// sends its SYN again (RFC 9293, section 3.10.7.3).
    SynAck { cookie: u32 },
    /// A DNS answer with nothing but the question and the flag "truncated", so that the client asks over TCP.
    Truncated { message_len: u16 },
}

impl Challenge {
    /// `None` if the SYN's sender would take the cookie for a true acknowledgement.
    #[inline]
    pub fn for_syn(headers: &Headers, sequence: u32, cookie: u32) -> Option<Self> {
        (cookie.wrapping_sub(sequence) > headers.length).then_some(Self::SynAck { cookie })
    }

    /// `None` unless the packet is a standard query with one question.
    #[inline]
    pub fn for_query(headers: &Headers, frame: &[u8]) -> Option<Self> {
        if (headers.proto, headers.dport) != (proto::UDP, DNS_PORT) || !Self::is_allowed(headers) {
            return None;
        }
        let message = headers.payload(frame).get(UDP_LEN..)?;
        let &[_, _, 0..8, _, 0, 1, ..] = message else { return None };
        let mut end = DNS_HEADER_LEN;
        while let length @ 1.. = usize::from(*message.get(end)?) {
            end += 1 + length;
            if length > 63 || end >= DNS_HEADER_LEN + MAX_NAME_LEN {
                return None;
            }
        }
        // The root's label, the type and the class.
        Some(end + 5)
            .filter(|&end| end <= message.len())
            .map(|end| Self::Truncated { message_len: end as u16 })
    }

    /// Whether the packet is whole, and its source is one host that could hear an answer.
    #[inline]
    pub fn is_allowed(headers: &Headers) -> bool {
        !headers.is_fragment() && headers.sport != 0 && icmp::may_answer(headers)
    }

    /// Turns the Ethernet frame that this challenge was made for into the answer, addressed to where it came from.
    #[inline]
    pub fn write(self, frame: &mut Frame, headers: &Headers) -> Option<()> {
        let flow = Flow { family: headers.family, src: headers.dst, dst: headers.src };
        let (l3, start) = (usize::from(headers.l3), usize::from(headers.l3) + flow.family.header_len());
        let (len, checksum_at) = match self {
            Self::SynAck { .. } => (TCP_LEN, 16),
            Self::Truncated { message_len } => (UDP_LEN + usize::from(message_len), 6),
        };
        let (bytes, l4) = (frame.bytes_mut(), usize::from(headers.l4));
        if l4 + len > bytes.len() {
            return None;
        }
        if l4 != start {
            bytes.copy_within(l4..l4 + len, start);
        }
        let (to, from) = bytes[..12].split_at_mut(6);
        to.swap_with_slice(from);
        let segment = &mut bytes[start..start + len];
        match self {
            Self::SynAck { cookie } => {
                let ports = u32::from(headers.dport) << 16 | u32::from(headers.sport);
                let words = [ports, 0, cookie, 0x5012_ffff, 0];
                segment.copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
            }
            Self::Truncated { .. } => {
                ip::write_udp_header(segment, headers.dport, headers.sport);
                let header = &mut segment[UDP_LEN..][..DNS_HEADER_LEN];
                // "Response" and "truncated", beside the query's "recursion desired" and "checking disabled".
                (header[2], header[3]) = (0x82 | header[2] & 0x01, header[3] & 0x10);
                header[6..].fill(0);
            }
        }
        let sum =
            checksum::finish(checksum::pseudo_header(&flow, headers.proto, len) + checksum::sum(segment));
        // In UDP, zero means that there is no checksum.
        let sum = if sum == 0 && headers.proto == proto::UDP { u16::MAX } else { sum };
        segment[checksum_at..][..2].copy_from_slice(&sum.to_be_bytes());
        ip::write_header(&mut bytes[l3..start + len], &flow, headers.proto, 0);
        frame.reframe(0, start + len, 0)
    }
}
