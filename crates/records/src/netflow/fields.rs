//! The information elements that are read, by their numbers in IANA's registry.

/// The enterprise number under which a biflow's reverse direction is written (RFC 5103).
const REVERSE: u32 = 29_305;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Field {
    Bytes,
    Packets,
    TcpFlags,
    ReverseBytes,
    ReversePackets,
    ReverseTcpFlags,
    Protocol,
    Tos,
    Ttl,
    SourcePort,
    DestinationPort,
    SourceV4,
    DestinationV4,
    SourceV6,
    DestinationV6,
    IcmpTypeAndCode,
    IcmpType,
    IcmpCode,
    FragmentOffset,
    Input,
    Output,
    Direction,
    StartUptime,
    EndUptime,
    StartSeconds,
    EndSeconds,
    StartMilliseconds,
    EndMilliseconds,
    StartNtp,
    EndNtp,
    StartAgeMicroseconds,
    EndAgeMicroseconds,
    DurationMilliseconds,
    DurationMicroseconds,
    Sampler,
    Template,
    OneIn,
    PacketInterval,
    PacketSpace,
    SampleSize,
    Population,
    Probability,
    FrameLength,
    FrameStart,
    PacketStart,
}

/// One record's fields. Those that it lacks are empty.
#[derive(Clone, Copy)]
pub(super) struct Values<'a>([&'a [u8]; Field::PacketStart as usize + 1]);

impl Field {
    pub(super) fn of(enterprise: u32, id: u16) -> Option<Self> {
        Some(match (enterprise, id) {
            (REVERSE, 1) => Self::ReverseBytes,
            (REVERSE, 2) => Self::ReversePackets,
            (REVERSE, 6) => Self::ReverseTcpFlags,
            (1.., _) => return None,
            (_, 1) => Self::Bytes,
            (_, 2) => Self::Packets,
            (_, 4) => Self::Protocol,
            (_, 5) => Self::Tos,
            (_, 6) => Self::TcpFlags,
            (_, 7 | 180 | 182) => Self::SourcePort,
            (_, 8) => Self::SourceV4,
            (_, 10) => Self::Input,
            (_, 11 | 181 | 183) => Self::DestinationPort,
            (_, 12) => Self::DestinationV4,
            (_, 14) => Self::Output,
            (_, 21) => Self::EndUptime,
            (_, 22) => Self::StartUptime,
            (_, 27) => Self::SourceV6,
            (_, 28) => Self::DestinationV6,
            (_, 32 | 139) => Self::IcmpTypeAndCode,
            (_, 34 | 50) => Self::OneIn,
            (_, 48 | 302) => Self::Sampler,
            (_, 52 | 192) => Self::Ttl,
            (_, 61) => Self::Direction,
            (_, 88) => Self::FragmentOffset,
            (_, 145) => Self::Template,
            (_, 150) => Self::StartSeconds,
            (_, 151) => Self::EndSeconds,
            (_, 152) => Self::StartMilliseconds,
            (_, 153) => Self::EndMilliseconds,
            (_, 154 | 156) => Self::StartNtp,
            (_, 155 | 157) => Self::EndNtp,
            (_, 158) => Self::StartAgeMicroseconds,
            (_, 159) => Self::EndAgeMicroseconds,
            (_, 161) => Self::DurationMilliseconds,
            (_, 162) => Self::DurationMicroseconds,
            (_, 176 | 178) => Self::IcmpType,
            (_, 177 | 179) => Self::IcmpCode,
            (_, 305) => Self::PacketInterval,
            (_, 306) => Self::PacketSpace,
            (_, 309) => Self::SampleSize,
            (_, 310) => Self::Population,
            (_, 311) => Self::Probability,
            (_, 312) => Self::FrameLength,
            (_, 313) => Self::PacketStart,
            (_, 315) => Self::FrameStart,
            _ => return None,
        })
    }

    /// The scopes of v9's options have numbers of their own.
    pub(super) fn of_scope(id: u16) -> Option<Self> {
        match id {
            2 => Some(Self::Input),
            5 => Some(Self::Template),
            _ => None,
        }
    }
}

impl<'a> Values<'a> {
    pub(super) const NONE: Self = Self([&[]; _]);

    /// Of several elements for one field, the first that is not zero holds. In a tunnel that is the outer one.
    pub(super) fn set(&mut self, field: Field, bytes: &'a [u8]) {
        if !self.is_set(field) {
            self.0[field as usize] = bytes;
        }
    }

    pub(super) fn is_set(&self, field: Field) -> bool {
        self.bytes(field).iter().any(|&byte| byte != 0)
    }

    pub(super) fn bytes(&self, field: Field) -> &'a [u8] {
        self.0[field as usize]
    }

    /// Of any width up to eight bytes, as reduced-size encoding allows.
    pub(super) fn number(&self, field: Field) -> Option<u64> {
        let bytes = self.bytes(field);
        (1..=8).contains(&bytes.len()).then(|| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    pub(super) fn or_zero(&self, field: Field) -> u64 {
        self.number(field).unwrap_or_default()
    }
}
