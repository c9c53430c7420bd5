//! Traffic that the XDP program leaves to the kernel, so that nothing can lock an operator out.

use std::fmt;
use std::str::FromStr;

use aya::maps::lpm_trie::Key;
use weir_text::quote;
use weir_wire::{Family, Prefix, proto};

pub const MAX_MANAGEMENT: usize = 1024;

/// A management connection needs these to learn its path's MTU.
pub(super) const TOO_BIG: [Management; 2] = [
    Management::port(libc::IPPROTO_ICMP as u8, 0x0304),
    Management::port(libc::IPPROTO_ICMPV6 as u8, 0x0200),
];

const BITS_BEFORE_SOURCE: u32 = 32;

/// `struct caller` and `struct ration` of `bpf/local.h`.
pub(in crate::ports) type Entry = (Key<[u8; 20]>, [u32; 3]);

/// Written as `tcp/22`, `198.51.100.0/24` or `tcp/22 from 198.51.100.0/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Management {
    /// The protocol and the port.
    service: Option<(u8, u16)>,
    source: Option<Prefix>,
}

impl Management {
    pub const fn tcp(port: u16) -> Self {
        Self::port(proto::TCP, port)
    }

    pub const fn udp(port: u16) -> Self {
        Self::port(proto::UDP, port)
    }

    pub fn only_from(self, source: Prefix) -> Self {
        Self { source: Some(source), ..self }
    }

    pub fn names_source(&self) -> bool {
        self.source.is_some()
    }

    /// A port that is open to all sources has a ration in each IP version.
    pub(super) fn entries(&self) -> Vec<Entry> {
        let (protocol, port) = self.service.unwrap_or_default();
        let entry = |source: Prefix| {
            let mut caller = [0; 20];
            caller[..2].copy_from_slice(&[(source.family() == Family::V6).into(), protocol]);
            caller[2..4].copy_from_slice(&port.to_be_bytes());
            caller[4..].copy_from_slice(&source.address().bits.to_be_bytes());
            let bits = BITS_BEFORE_SOURCE + u32::from(source.length());
            (Key::new(bits, caller), [self.source.is_none().into(), 0, 0])
        };
        self.source.map_or([Family::V4, Family::V6].map(Prefix::all).map(entry).into(), |it| vec![entry(it)])
    }

    const fn port(protocol: u8, port: u16) -> Self {
        Self { service: Some((protocol, port)), source: None }
    }
}

impl FromStr for Management {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let read = match lower.split_whitespace().collect::<Vec<_>>()[..] {
            [only] => {
                service(only).or_else(|| Some(Self { service: None, source: Some(only.parse().ok()?) }))
            }
            [port, "from", source] => service(port).zip(source.parse().ok()).map(|it| it.0.only_from(it.1)),
            _ => None,
        };
        match read {
            Some(Self { source: Some(all), .. }) if all.length() == 0 => {
                Err(format!("{} would let any flood pass: name a port alone, or fewer sources", quote(text)))
            }
            Some(management) => Ok(management),
            None => Err(format!(
                "{} is not a port or a source, such as tcp/22, udp/1194, 198.51.100.0/24 or \
                 `tcp/22 from 2001:db8::1`",
                quote(text)
            )),
        }
    }
}

impl fmt::Display for Management {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((protocol, port)) = self.service {
            let from = if self.names_source() { " from " } else { "" };
            write!(f, "{}/{port}{from}", if protocol == proto::TCP { "tcp" } else { "udp" })?;
        }
        self.source.map_or(Ok(()), |source| source.fmt(f))
    }
}

/// Also takes a bare TCP port, and Docker's order.
fn service(word: &str) -> Option<Management> {
    let (protocol, port) = match word.split_once('/').unwrap_or(("tcp", word)) {
        ("tcp", port) | (port, "tcp") => (proto::TCP, port),
        ("udp", port) | (port, "udp") => (proto::UDP, port),
        _ => return None,
    };
    port.parse().ok().filter(|&port| port != 0).map(|port| Management::port(protocol, port))
}
