//! TLS 1.3 with raw public keys (RFC 7250) at both ends, and without resumption.
//!
//! The handshake shows only that the peer has some key. What that key is worth is settled afterwards.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, DistinguishedName, ServerConfig,
    ServerConnection, SignatureScheme, Stream,
};

use crate::{Base64, Error, Key, Nonce};

const PROTOCOL: &[u8] = b"weir-attested/1";
const EXPORTER_LABEL: &[u8] = b"EXPORTER-weir-attestation-nonce";

pub(super) struct Tls {
    connection: Connection,
    socket: Socket,
}

impl Tls {
    pub(super) fn open(
        socket: TcpStream,
        key: &Key,
        is_server: bool,
        deadline: Instant,
    ) -> Result<Self, Error> {
        socket.set_nodelay(true).map_err(Error::Channel)?;
        let connection = connection(key, is_server, socket.peer_addr().map_err(Error::Channel)?.ip().into());
        let (mut connection, mut socket) = (connection.map_err(failed)?, Socket(socket, Some(deadline)));
        while connection.is_handshaking() {
            connection.complete_io(&mut socket).map_err(Error::Channel)?;
        }
        match connection.alpn_protocol() {
            Some(PROTOCOL) => Ok(Self { connection, socket }),
            _ => Err(failed(rustls::Error::NoApplicationProtocol)),
        }
    }

    pub(super) fn peer_key(&self) -> Result<Base64, Error> {
        match self.connection.peer_certificates() {
            Some([key]) => Ok(Base64(key.to_vec())),
            _ => Err(failed(rustls::Error::NoCertificatesPresented)),
        }
    }

    /// It depends on this session, so evidence is of no use in another even if the key has leaked.
    pub(super) fn nonce(&self, secret: &[u8]) -> Result<Nonce, Error> {
        let exported = self.connection.export_keying_material([0; 32], EXPORTER_LABEL, Some(secret));
        exported.map(Nonce::from).map_err(failed)
    }

    pub(super) fn end_deadline(&mut self) -> io::Result<()> {
        self.socket.1 = None;
        self.socket.0.set_read_timeout(None).and(self.socket.0.set_write_timeout(None))
    }

    pub(super) fn set_deadline(&mut self, deadline: Instant) {
        self.socket.1 = Some(deadline);
    }

    pub(super) fn close(&mut self) -> io::Result<()> {
        self.connection.send_close_notify();
        self.flush()
    }
}

/// rustls has a stream type for each end, and none for both.
macro_rules! on_stream {
    ($tls:ident.$($call:tt)+) => {
        match &mut $tls.connection {
            Connection::Client(client) => Stream::new(client, &mut $tls.socket).$($call)+,
            Connection::Server(server) => Stream::new(server, &mut $tls.socket).$($call)+,
        }
    };
}

impl Read for Tls {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        on_stream!(self.read(buffer))
    }
}

impl Write for Tls {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        on_stream!(self.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        on_stream!(self.flush())
    }
}

fn connection(key: &Key, is_server: bool, name: ServerName<'static>) -> Result<Connection, rustls::Error> {
    let provider = provider();
    let signer =
        provider.key_provider.load_private_key(PrivatePkcs8KeyDer::from(key.to_der().to_vec()).into())?;
    let own = Arc::new(CertifiedKey::new(vec![key.public().0.into()], signer));
    let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));
    let versions = [&rustls::version::TLS13];
    if is_server {
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own)));
        (config.alpn_protocols, config.send_tls13_tickets) = (vec![PROTOCOL.into()], 0);
        return ServerConnection::new(config.into()).map(Into::into);
    }
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
    (config.alpn_protocols, config.resumption) = (vec![PROTOCOL.into()], Resumption::disabled());
    ClientConnection::new(config.into(), name).map(Into::into)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds far faster than aws-lc")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn failed(error: rustls::Error) -> Error {
    Error::Channel(io::Error::other(error))
}

/// A socket, and the time by which all must be done.
struct Socket(TcpStream, Option<Instant>);

impl Socket {
    fn in_time<T>(
        &mut self,
        limit: fn(&TcpStream, Option<Duration>) -> io::Result<()>,
        work: impl FnOnce(&mut TcpStream) -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(deadline) = self.1 else { return work(&mut self.0) };
        let late = || io::Error::new(io::ErrorKind::TimedOut, "the peer took too long");
        let left = Some(deadline.saturating_duration_since(Instant::now())).filter(|left| !left.is_zero());
        limit(&self.0, Some(left.ok_or_else(late)?))?;
        work(&mut self.0)
            .map_err(|error| if error.kind() == io::ErrorKind::WouldBlock { late() } else { error })
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.in_time(TcpStream::set_read_timeout, |socket| socket.read(buffer))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice]) -> io::Result<usize> {
        self.in_time(TcpStream::set_write_timeout, |socket| socket.write_vectored(parts))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

type Verified<T> = Result<T, rustls::Error>;

/// What the two verifiers' traits have in common.
macro_rules! check_possession {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Verified<HandshakeSignatureValid> {
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.0.supported_schemes()
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for AnyKey {
    check_possession!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for AnyKey {
    check_possession!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Verified<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }
}
