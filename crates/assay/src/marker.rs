//! A client's side: its token, and the key that seals packets.

use ring::signature::Ed25519KeyPair;
use weir_wire::Headers;

use crate::authority::signing_key;
use crate::mark::{Cover, Stamp, data_of};
use crate::token::field;
use crate::{Scheme, Token};

/// A token with what vouches for it, as every mark shows it. It is no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Badge {
    scheme: Scheme,
    pass: Vec<u8>,
}

pub struct Marker {
    key: Key,
    scratch: Vec<u8>,
}

enum Key {
    Symmetric([u8; 16]),
    Asymmetric(Ed25519KeyPair),
}

impl Badge {
    pub(crate) fn of(scheme: Scheme, parts: &[&[u8]]) -> Self {
        Self { scheme, pass: parts.concat() }
    }

    /// The length tells the scheme.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let scheme =
            [Scheme::Symmetric, Scheme::Asymmetric].into_iter().find(|it| it.pass_len() == bytes.len());
        Some(Self::of(scheme?, &[bytes]))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.pass
    }

    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    pub fn token(&self) -> Token {
        Token::decode(&field(&self.pass, 0))
    }

    /// `None` if the seal is not of this scheme.
    pub fn stamp<'a>(&'a self, (second, number): (u32, u32), seal: &'a [u8]) -> Option<Stamp<'a>> {
        let Self { scheme, ref pass } = *self;
        (seal.len() == scheme.seal_len()).then_some(Stamp {
            scheme,
            is_probe: false,
            pass,
            second,
            number,
            seal,
        })
    }
}

impl Marker {
    pub fn new(scheme: Scheme, key: &[u8; 32]) -> Self {
        let key = match scheme {
            Scheme::Symmetric => Key::Symmetric(field(key, 0)),
            Scheme::Asymmetric => Key::Asymmetric(signing_key(key)),
        };
        Self { key, scratch: Vec::new() }
    }

    /// Seals a packet for a second and a number. `None` if it cannot carry a mark.
    pub fn seal(&mut self, (headers, packet): (&Headers, &[u8]), serial: (u32, u32)) -> Option<Vec<u8>> {
        let data = data_of(headers, headers.payload(packet)).filter(|_| !headers.is_fragment())?;
        let cover = Cover::new(headers, data, serial);
        Some(match &self.key {
            Key::Symmetric(key) => cover.mac(key, data).into(),
            Key::Asymmetric(pair) => pair.sign(cover.message(data, &mut self.scratch)).as_ref().into(),
        })
    }
}
