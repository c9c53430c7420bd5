use std::ops::{Index, IndexMut};

/// The sender of some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Client,
    Server,
}

/// What is known of a connection. `NotTls` and `Opaque` are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Too early to tell. No plaintext has been released.
    Handshake,
    /// The connection is being decrypted.
    Clear,
    NotTls,
    Opaque(Why),
}

/// Why a TLS connection cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Why {
    #[error("no keys were logged")]
    NoKeys,
    #[error("the logged keys do not fit")]
    WrongKeys,
    #[error("the version is neither TLS 1.2 nor TLS 1.3")]
    UnsupportedVersion,
    #[error("the cipher suite uses neither AES-GCM nor ChaCha20-Poly1305")]
    UnsupportedSuite,
    #[error("the connection renegotiated")]
    Renegotiation,
    #[error("more would have to be held than the limit allows")]
    TooMuchHeld,
    #[error("a record or a message is malformed")]
    Malformed,
}

/// One value for each side.
#[derive(Default)]
pub(crate) struct Both<T> {
    pub client: T,
    pub server: T,
}

impl<T> Index<Side> for Both<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Client => &self.client,
            Side::Server => &self.server,
        }
    }
}

impl<T> IndexMut<Side> for Both<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Client => &mut self.client,
            Side::Server => &mut self.server,
        }
    }
}
