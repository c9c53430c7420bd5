//! What a verifier says of a client.

use std::fmt;
use std::str::FromStr;

/// The start of the SHA-256 of a client's attestation key. It differs from tenant to tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub verifier: u16,
    /// Tells the verifier's authorities apart.
    pub serial: u8,
    /// From 0. Higher goes first.
    pub priority: u8,
    pub client: ClientId,
    /// In seconds since 1970.
    pub expires: u32,
    pub limit: Limit,
}

/// So many packets in each window. Windows are counted from 1970, so that all tokens of a client agree on them.
///
/// A module numbers a window's marks from zero. A gate thus needs no counter: a number is either too high, used
/// twice, or within the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub packets: u32,
    pub seconds: u16,
}

impl Token {
    pub const LEN: usize = 22;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..2].copy_from_slice(&self.verifier.to_be_bytes());
        (bytes[2], bytes[3]) = (self.serial, self.priority);
        bytes[4..12].copy_from_slice(&self.client.0.to_be_bytes());
        bytes[12..16].copy_from_slice(&self.expires.to_be_bytes());
        bytes[16..20].copy_from_slice(&self.limit.packets.to_be_bytes());
        bytes[20..].copy_from_slice(&self.limit.seconds.to_be_bytes());
        bytes
    }

    #[inline]
    pub fn decode(bytes: &[u8; Self::LEN]) -> Self {
        Self {
            verifier: u16::from_be_bytes(field(bytes, 0)),
            serial: bytes[2],
            priority: bytes[3],
            client: ClientId(u64::from_be_bytes(field(bytes, 4))),
            expires: u32::from_be_bytes(field(bytes, 12)),
            limit: Limit {
                packets: u32::from_be_bytes(field(bytes, 16)),
                seconds: u16::from_be_bytes(field(bytes, 20)),
            },
        }
    }
}

impl Limit {
    /// The second at which the window began.
    #[inline]
    pub fn window_at(self, second: u32) -> u32 {
        if self.seconds > 1 { second - second % u32::from(self.seconds) } else { second }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} packets in {} s", self.packets, self.seconds)
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ClientId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = Some(text.trim()).filter(|it| it.len() == 16 && !it.starts_with('+'));
        let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        number.map(Self).ok_or("a client's id has 16 hexadecimal digits")
    }
}

/// The field must lie within the bytes.
#[inline(always)]
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..].first_chunk().copied().unwrap_or([0; N])
}
