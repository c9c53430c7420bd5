//! Real TLS, from a rustls client and server in memory.

use std::io::Write;
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, Connection, KeyLog, RootCertStore, ServerConfig, ServerConnection,
};
use weir_inspect::Verdict::{Drop, Pass};
use weir_inspect::{Alert, Mode, Reason, Settings, TlsPolicy, Verdict, WithoutKeys};

use crate::http::gzip;
use crate::net::{CLIENT, Net, SERVER, rules};

const RULES: &str = r#"
    drop tcp any any -> any $HTTP_PORTS (flow:to_server,established; content:"/evil"; http_uri; sid:1;)
    alert tcp any $HTTP_PORTS -> any any (flow:to_client; file_data; content:"secret"; sid:2;)"#;

#[derive(Debug, Default)]
struct Log(Mutex<Vec<String>>);

impl KeyLog for Log {
    fn log(&self, label: &str, random: &[u8], secret: &[u8]) {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        self.0.lock().unwrap().push(format!("{label} {} {}", hex(random), hex(secret)));
    }
}

struct Link {
    net: Net,
    ends: [Connection; 2],
    log: Option<Arc<Log>>,
    segment_len: usize,
}

fn settings(without_keys: Option<WithoutKeys>) -> Settings {
    let tls = without_keys.map(|without_keys| TlsPolicy { without_keys });
    Settings { mode: Mode::Prevent, tls, ..Settings::default() }
}

impl Link {
    fn new(
        version: &'static rustls::SupportedProtocolVersion,
        logs: bool,
        policy: Option<WithoutKeys>,
    ) -> Self {
        let made = rcgen::generate_simple_self_signed(["shop.example".to_owned()]).unwrap();
        let (mut roots, log) = (RootCertStore::empty(), Arc::new(Log::default()));
        roots.add(made.cert.der().clone()).unwrap();
        #[expect(deprecated, reason = "the provider that the rest of Weir builds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let client = ClientConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[version]);
        let client = client.unwrap().with_root_certificates(roots);
        let mut client = client.with_no_client_auth();
        client.key_log = log.clone();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let server = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[version]);
        let server = server.unwrap().with_no_client_auth();
        let server = server.with_single_cert(vec![made.cert.der().clone()], key.into()).unwrap();
        let client = ClientConnection::new(client.into(), "shop.example".try_into().unwrap()).unwrap();
        let ends = [client.into(), ServerConnection::new(server.into()).unwrap().into()];
        let mut net = Net::with(rules(RULES), settings(policy));
        net.ports[1] = 443;
        net.handshake();
        Self { net, ends, log: logs.then_some(log), segment_len: 33 }
    }

    /// Gives the first drop, if there is one before both ends are silent.
    fn say(&mut self, side: usize, text: impl AsRef<[u8]>) -> Verdict {
        self.ends[side].writer().write_all(text.as_ref()).unwrap();
        while let Some(side) = self.ends.iter().position(|end| end.wants_write()) {
            let mut bytes = Vec::new();
            self.ends[side].write_tls(&mut bytes).unwrap();
            for line in self.log.iter().flat_map(|log| std::mem::take(&mut *log.0.lock().unwrap())) {
                self.net.keys.add_line(line.as_bytes()).unwrap();
            }
            for mut piece in bytes.chunks(self.segment_len) {
                if let dropped @ Drop(_) = self.net.send(side, piece) {
                    return dropped;
                }
                self.ends[1 - side].read_tls(&mut piece).unwrap();
                self.ends[1 - side].process_new_packets().unwrap();
            }
        }
        Pass
    }
}

#[test]
fn rules_for_http_apply_inside_tls_also_after_a_swap() {
    for version in [&TLS12, &TLS13] {
        let mut link = Link::new(version, true, Some(WithoutKeys::Block));
        assert_eq!(link.say(CLIENT, "GET /fine HTTP/1.1\r\n\r\n"), Pass);
        assert_eq!(link.say(SERVER, "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nsecret"), Pass);
        assert_eq!(link.say(CLIENT, "GET /ev"), Pass);
        link.net.inspector.swap(rules(RULES), settings(Some(WithoutKeys::Block)));
        assert_eq!(link.say(CLIENT, "il HTTP/1.1\r\n\r\n"), Drop(Reason::Rule));
        let alerts: Vec<_> =
            link.net.alerts.iter().map(|alert| (alert.sid, alert.sport, alert.tls)).collect();
        assert_eq!(alerts, [(2, 443, true), (1, 40_000, true)]);
    }
}

#[test]
fn tls_is_read_after_a_proxys_answer() {
    let mut link = Link::new(&TLS13, true, Some(WithoutKeys::Allow));
    link.net.send(CLIENT, "CONNECT shop.example:443 HTTP/1.1\r\n\r\n");
    link.net.send(SERVER, "HTTP/1.1 200 OK\r\n\r\n");
    assert_eq!(link.say(CLIENT, "GET /evil HTTP/1.1\r\n\r\n"), Drop(Reason::Rule));
}

#[test]
fn the_policy_decides_about_tls_without_keys_and_quic() {
    for (policy, expected, alerts) in [
        (None, Pass, 0),
        (Some(WithoutKeys::Allow), Pass, 0),
        (Some(WithoutKeys::Alert), Pass, 1),
        (Some(WithoutKeys::Block), Drop(Reason::WithoutKeys), 1),
    ] {
        let mut link = Link::new(&TLS13, policy.is_none(), policy);
        assert_eq!(link.say(CLIENT, "GET /evil HTTP/1.1\r\n\r\n"), expected);
        assert_eq!(link.net.sids(), vec![Alert::TLS_WITHOUT_KEYS_SID; alerts]);
        let quic = link.net.udp(CLIENT, b"\xc3\0\0\0\x01\x08abcdefgh");
        assert_eq!([link.net.inspect(&quic), link.net.inspect(&quic)], [expected; 2]);
        assert_eq!(link.net.sids(), vec![Alert::QUIC_SID; alerts]);

        link.net.ports[0] += 1;
        link.net.handshake();
        assert_eq!(link.net.send(CLIENT, "not TLS"), Pass);
    }
}

#[test]
fn tls_that_began_unseen_has_no_keys() {
    let mut net = Net::with(rules(RULES), settings(Some(WithoutKeys::Block)));
    assert_eq!(net.send(CLIENT, b"\x17\x03\x03\x00\x20 some ciphertext"), Drop(Reason::WithoutKeys));
}

#[test]
fn a_hello_after_a_proxys_answer_may_be_cut_anywhere() {
    for (logs, reason) in [(true, Reason::Rule), (false, Reason::WithoutKeys)] {
        for segment_len in 1..=7 {
            let mut link = Link { segment_len, ..Link::new(&TLS13, logs, Some(WithoutKeys::Block)) };
            link.net.send(CLIENT, "CONNECT shop.example:443 HTTP/1.1\r\n\r\n");
            link.net.send(SERVER, "HTTP/1.1 200 OK\r\n\r\n");
            assert_eq!(link.say(CLIENT, "GET /evil HTTP/1.1\r\n\r\n"), Drop(reason));
        }
    }
}

fn frame(kind: u8, flags: u8, stream: u32, content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), content].concat()
}

fn http2() -> Link {
    let mut link = Link::new(&TLS13, true, Some(WithoutKeys::Allow));
    assert_eq!(link.say(CLIENT, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), Pass);
    link
}

/// Status 200 and `content-encoding: gzip`.
const GZIP_HEAD: &[u8] = b"\x88\x0f\x0b\x04gzip";

#[test]
fn compressed_http2_streams_are_read_however_they_interleave() {
    let mut rng = fastrand::Rng::with_seed(1);
    let text: Vec<_> = (0..9000).map(|_| rng.u8(b'a'..b'i')).collect();
    let (mut link, body) = (http2(), gzip(&[&text[..], b"secret"].concat()));
    link.say(SERVER, [1, 3].map(|stream| frame(1, 4, stream, GZIP_HEAD)).concat());
    for piece in body.chunks(1500) {
        assert_eq!(link.say(SERVER, [1, 3].map(|stream| frame(0, 0, stream, piece)).concat()), Pass);
    }
    assert_eq!(link.net.sids(), [2, 2]);
}

#[test]
fn http2_that_is_not_inflated_is_given_up_and_the_connection_is_still_read() {
    let bomb = gzip(&[0; 1 << 20]).repeat(24);
    let crowd = (1..=65).flat_map(|id| [frame(1, 4, id, GZIP_HEAD), frame(0, 0, id, b"\x1f")].concat());
    for bytes in [[frame(1, 4, 1, GZIP_HEAD), frame(0, 0, 1, &bomb)].concat(), crowd.collect()] {
        assert_eq!(http2().say(SERVER, &bytes), Drop(Reason::TooComplex));
    }
    let mut link = http2();
    link.net.inspector.swap(rules(&RULES.replace("drop", "alert")), settings(Some(WithoutKeys::Block)));
    for id in 1..=65 {
        link.say(SERVER, [frame(1, 4, id, GZIP_HEAD), frame(0, 0, id, b"\x1f")].concat());
    }
    assert_eq!(link.say(SERVER, [frame(1, 4, 99, b"\x88"), frame(0, 1, 99, b"secret")].concat()), Pass);
    assert_eq!(link.net.sids(), [2]);
}
