//! A peer that speaks the channel's TLS and framing, and says whatever a test wants.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, ServerConfig, ServerConnection,
    SignatureScheme, StreamOwned,
};
use serde_json::Value;
use weir_attest::Key;

pub(crate) trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub(crate) fn open(socket: TcpStream, key: &Key, is_server: bool) -> Box<dyn Stream> {
    impersonate(socket, key, key, is_server)
}

/// Shows one key, and signs with another.
#[expect(deprecated, reason = "the provider that the channel uses")]
pub(crate) fn impersonate(socket: TcpStream, shown: &Key, signer: &Key, is_server: bool) -> Box<dyn Stream> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let signer =
        provider.key_provider.load_private_key(PrivatePkcs8KeyDer::from(signer.to_der().to_vec()).into());
    let own = Arc::new(CertifiedKey::new(vec![shown.public().0.into()], signer.unwrap()));
    let protocols = vec![b"weir-attested/1".into()];
    if is_server {
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(Arc::new(Careless))
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own)));
        config.alpn_protocols = protocols;
        return Box::new(StreamOwned::new(ServerConnection::new(config.into()).unwrap(), socket));
    }
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Careless))
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
    config.alpn_protocols = protocols;
    Box::new(StreamOwned::new(
        ClientConnection::new(config.into(), "peer".try_into().unwrap()).unwrap(),
        socket,
    ))
}

pub(crate) fn send(stream: &mut dyn Stream, message: &Value) {
    let text = message.to_string();
    stream.write_all(&[&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()).unwrap();
    stream.flush().unwrap();
}

pub(crate) fn receive(stream: &mut dyn Stream) -> Value {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut text = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut text).unwrap();
    serde_json::from_slice(&text).unwrap()
}

#[derive(Debug)]
struct Careless;

type Verified<T> = Result<T, rustls::Error>;

macro_rules! believe {
    ($($method:ident),+) => {
        $(fn $method(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Verified<HandshakeSignatureValid> {
            Ok(HandshakeSignatureValid::assertion())
        })+

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ECDSA_NISTP256_SHA256]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for Careless {
    believe!(verify_tls12_signature, verify_tls13_signature);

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

impl ClientCertVerifier for Careless {
    believe!(verify_tls12_signature, verify_tls13_signature);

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
