//! The options that test a packet's headers.

use weir_wire::tcp;

use super::Parsed;
use super::syntax::{arguments, negation, number, unsupported};

pub(crate) enum Test {
    Number(Field, Comparison),
    TcpFlags(Bits),
    /// The three flags of IPv4, in their order on the wire.
    FragmentBits(Bits),
    /// `None` stands for any option.
    IpOption(Option<u8>),
    SameIp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    PayloadLen,
    Ttl,
    Tos,
    Id,
    Protocol,
    FragmentOffset,
    IcmpType,
    IcmpCode,
    IcmpId,
    IcmpSeq,
    Seq,
    Ack,
    Window,
}

#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    min: i64,
    max: i64,
    negated: bool,
}

pub(crate) struct Bits {
    named: u16,
    ignored: u16,
    /// `+` for all of them, `*` for any, `!` for none, and nothing for exactly these.
    modifier: Option<char>,
}

impl Test {
    /// `None` if the option is of another kind.
    pub(super) fn parse(name: &str, value: &str) -> Parsed<Option<Self>> {
        let value = value.trim_matches('"').to_ascii_lowercase();
        let (field, max) = match name {
            "flags" => return Bits::parse(&value, tcp_flag).map(|bits| Some(Self::TcpFlags(bits))),
            "fragbits" => return Bits::parse(&value, ip_flag).map(|bits| Some(Self::FragmentBits(bits))),
            "ipopts" => return ip_option(&value).map(|kind| Some(Self::IpOption(kind))),
            "sameip" if value.is_empty() => return Ok(Some(Self::SameIp)),
            "dsize" => (Field::PayloadLen, 0xffff),
            "ttl" => (Field::Ttl, 0xff),
            "tos" => (Field::Tos, 0xff),
            "id" => (Field::Id, 0xffff),
            "ip_proto" => (Field::Protocol, 0xff),
            "fragoffset" => (Field::FragmentOffset, 0xffff),
            "itype" => (Field::IcmpType, 0xff),
            "icode" => (Field::IcmpCode, 0xff),
            "icmp_id" => (Field::IcmpId, 0xffff),
            "icmp_seq" => (Field::IcmpSeq, 0xffff),
            "seq" => (Field::Seq, u32::MAX),
            "ack" => (Field::Ack, u32::MAX),
            "window" => (Field::Window, 0xffff),
            _ => return Ok(None),
        };
        Ok(Some(Self::Number(field, Comparison::parse(&value, field, max)?)))
    }
}

impl Comparison {
    pub(super) fn parse(text: &str, field: Field, limit: u32) -> Parsed<Self> {
        let read = |text: &str| {
            let named = protocol(text.trim()).filter(|_| field == Field::Protocol);
            match named.map_or_else(|| number::<u32>(text), Ok)? {
                value if value <= limit => Ok(i64::from(value)),
                value => Err(format!("{value} is above {limit}")),
            }
        };
        let end = |text: &str, open| if text.trim().is_empty() { Ok(open) } else { read(text) };
        let (negated, text) = negation(text.trim());
        let (min, max) = if let Some((low, high)) = text.split_once("<>") {
            let strict = i64::from(matches!(field, Field::IcmpType | Field::IcmpCode));
            let low = if low.trim() == "-1" { -1 } else { read(low)? };
            (low + strict, read(high)? - strict)
        } else if let Some((low, high)) = text.split_once('-').filter(|_| field == Field::Ttl) {
            (end(low, 0)?, end(high, 255)?)
        } else {
            let value = text.trim_start_matches(['<', '>', '=']);
            match (&text[..text.len() - value.len()], read(value)?) {
                ("" | "=", value) => (value, value),
                ("<", value) => (0, value - 1),
                ("<=", value) => (0, value),
                (">", value) => (value + 1, i64::MAX),
                (">=", value) => (value, i64::MAX),
                (other, _) => return unsupported(other),
            }
        };
        if min > max { Err("the range is empty".into()) } else { Ok(Self { min, max, negated }) }
    }

    pub(crate) fn holds(self, value: i64) -> bool {
        (self.min..=self.max).contains(&value) != self.negated
    }
}

impl Bits {
    fn parse(text: &str, bit: fn(char) -> Option<u16>) -> Parsed<Self> {
        let (named, ignored) = match arguments(text)[..] {
            [named] => (named, ""),
            [named, ignored] => (named, ignored),
            _ => return unsupported(text),
        };
        let letters = named.trim_matches(['+', '*', '!', ' ']);
        let mut modifiers = named.chars().filter(|c| "+*!".contains(*c));
        let read = |letters: &str| letters.chars().try_fold(0, |bits, letter| Some(bits | bit(letter)?));
        match (read(letters), read(ignored), modifiers.next(), modifiers.next()) {
            (Some(named), Some(ignored), modifier, None) if !letters.is_empty() => {
                Ok(Self { named, ignored, modifier })
            }
            _ => unsupported(text),
        }
    }

    pub(crate) fn hold(&self, bits: u16) -> bool {
        let bits = bits & !self.ignored;
        match self.modifier {
            None => bits == self.named,
            Some('+') => bits & self.named == self.named,
            Some('*') => bits & self.named != 0,
            Some(_) => bits & self.named == 0,
        }
    }
}

fn tcp_flag(letter: char) -> Option<u16> {
    Some(match letter {
        'f' => tcp::FIN,
        's' => tcp::SYN,
        'r' => tcp::RST,
        'p' => tcp::PSH,
        'a' => tcp::ACK,
        'u' => tcp::URG,
        'e' | '2' => tcp::ECE,
        'c' | '1' => tcp::CWR,
        '0' => 0,
        _ => return None,
    })
}

fn ip_flag(letter: char) -> Option<u16> {
    "mdr".find(letter).map(|place| 1 << place)
}

fn ip_option(name: &str) -> Parsed<Option<u8>> {
    Ok(Some(match name {
        "any" => return Ok(None),
        "eol" => 0,
        "nop" => 1,
        "rr" => 7,
        "ts" => 68,
        "sec" => 130,
        "lsrr" => 131,
        "lsrre" => 132,
        "esec" => 133,
        "satid" => 136,
        "ssrr" => 137,
        _ => return unsupported(name),
    }))
}

fn protocol(name: &str) -> Option<u32> {
    Some(match name {
        "icmp" => 1,
        "igmp" => 2,
        "tcp" => 6,
        "udp" => 17,
        "ipv6" => 41,
        "gre" => 47,
        "esp" => 50,
        "ah" => 51,
        "ipv6-icmp" => 58,
        "ospf" => 89,
        "pim" => 103,
        "sctp" => 132,
        _ => return None,
    })
}
