//! The key log's lines, and the table of their secrets.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use zeroize::Zeroizing;

use crate::Side;

/// The secrets of the most recently logged connections.
pub struct KeyStore {
    // Boxed, so that a growing table leaves no copies of secrets behind.
    connections: HashMap<Random, Box<[Option<Secret>; LABELS.len()]>>,
    oldest_first: VecDeque<Random>,
    limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyLogError {
    #[error("expected a label, a client random and a secret")]
    Fields,
    #[error("the client random is not 64 hexadecimal digits")]
    Random,
    #[error("the secret is not hexadecimal")]
    SecretDigits,
    #[error("the secret has {0} digits, which is the wrong length for its label")]
    SecretLength(usize),
}

impl KeyStore {
    /// The connections that a default store remembers.
    pub const CONNECTIONS: usize = 16_384;

    /// A store that forgets the oldest connection when it would have more than `connections`.
    pub fn with_limit(connections: usize) -> Self {
        Self { connections: HashMap::new(), oldest_first: VecDeque::new(), limit: connections.max(1) }
    }

    /// Reads one whole line. Comments, blank lines and unknown labels are ignored.
    pub fn add_line(&mut self, line: &[u8]) -> Result<(), KeyLogError> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        let mut fields = line.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        let name = fields.next().unwrap_or_default();
        let Some(&(_, label)) = LABELS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()))
        else {
            return Ok(());
        };
        let (Some(random_digits), Some(digits), None) = (fields.next(), fields.next(), fields.next()) else {
            return Err(KeyLogError::Fields);
        };
        let mut random = Random::default();
        unhex(random_digits, &mut random).ok_or(KeyLogError::Random)?;
        if digits.len() != 96 && (digits.len() != 64 || label == Label::Master) {
            return Err(KeyLogError::SecretLength(digits.len()));
        }
        let mut secret = Secret::zeroed(digits.len() / 2);
        unhex(digits, secret.bytes_mut()).ok_or(KeyLogError::SecretDigits)?;
        self.insert(random, label, secret);
        Ok(())
    }

    /// Reads whole lines. A bad one does not stop those after it, and the first error is returned.
    pub fn add_text(&mut self, text: impl AsRef<[u8]>) -> Result<(), KeyLogError> {
        let mut outcome = Ok(());
        for line in text.as_ref().split(|byte| matches!(byte, b'\n' | b'\r')) {
            outcome = outcome.and(self.add_line(line));
        }
        outcome
    }

    /// The number of connections that have a secret here.
    pub fn len(&self) -> usize {
        self.connections.len()
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    pub(crate) fn get(&self, random: &Random, label: Label) -> Option<&Secret> {
        self.connections.get(random)?[label.slot()].as_ref()
    }

    fn insert(&mut self, random: Random, label: Label, secret: Secret) {
        if !self.connections.contains_key(&random) {
            if self.len() == self.limit
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.connections.remove(&oldest);
            }
            self.oldest_first.push_back(random);
        }
        self.connections.entry(random).or_default()[label.slot()] = Some(secret);
    }
}

impl Default for KeyStore {
    fn default() -> Self {
        Self::with_limit(Self::CONNECTIONS)
    }
}

impl fmt::Debug for KeyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyStore").field("connections", &self.len()).finish_non_exhaustive()
    }
}

pub(crate) type Random = [u8; 32];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Label {
    Master,
    Early,
    Handshake(Side),
    Traffic(Side),
}

const LABELS: [(&str, Label); 6] = [
    ("CLIENT_RANDOM", Label::Master),
    ("CLIENT_EARLY_TRAFFIC_SECRET", Label::Early),
    ("CLIENT_HANDSHAKE_TRAFFIC_SECRET", Label::Handshake(Side::Client)),
    ("SERVER_HANDSHAKE_TRAFFIC_SECRET", Label::Handshake(Side::Server)),
    ("CLIENT_TRAFFIC_SECRET_0", Label::Traffic(Side::Client)),
    ("SERVER_TRAFFIC_SECRET_0", Label::Traffic(Side::Server)),
];

impl Label {
    fn slot(self) -> usize {
        match self {
            Self::Master => 0,
            Self::Early => 1,
            Self::Handshake(side) => 2 + side as usize,
            Self::Traffic(side) => 4 + side as usize,
        }
    }
}

/// Up to 48 bytes that are wiped when dropped.
#[derive(Clone)]
pub(crate) struct Secret {
    bytes: Zeroizing<[u8; 48]>,
    len: u8,
}

impl Secret {
    pub(crate) fn zeroed(len: usize) -> Self {
        Self { bytes: Zeroizing::new([0; 48]), len: len.min(48) as u8 }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len.into()]
    }
}

fn unhex(digits: &[u8], out: &mut [u8]) -> Option<()> {
    let value = |digit: u8| char::from(digit).to_digit(16);
    for (byte, &[high, low]) in out.iter_mut().zip(digits.as_chunks().0) {
        *byte = (value(high)? << 4 | value(low)?) as u8;
    }
    (digits.len() == 2 * out.len()).then_some(())
}
