use weir_decrypt::Side::{Client, Server};
use weir_decrypt::Status::{Handshake, NotTls, Opaque};
use weir_decrypt::{KeyStore, Session, Side, Status, Why};

use crate::link::{Peers, TLS12, TLS13};

fn status_after(side: Side, bytes: &[u8]) -> Status {
    let (mut session, keys) = (Session::new(), KeyStore::default());
    for byte in bytes.chunks(1) {
        session.feed(side, byte, &keys, &mut |_, _| panic!("there is no plaintext"));
    }
    session.status()
}

#[test]
fn the_first_bytes_tell_tls_from_the_rest() {
    for (side, bytes, status) in [
        (Client, &b"G"[..], NotTls),
        (Client, b"\x16\0", NotTls),
        (Client, b"\x80\x01\x02", NotTls),
        (Server, b"220 mail", NotTls),
        (Client, b"\x16\x03\x01\x02", Handshake),
        (Client, b"\x80\x2e\x01\x03\x03", Opaque(Why::UnsupportedVersion)),
        (Client, b"\x17\x03\x03\0\x01x", Opaque(Why::Malformed)),
        (Client, b"\x16\x03\x01\xff\xff", Opaque(Why::Malformed)),
        (Client, b"\x16\x03\x01\0\x04\x01\xff\0\0", Opaque(Why::TooMuchHeld)),
    ] {
        assert_eq!(status_after(side, bytes), status, "{bytes:x?}");
    }
}

#[test]
fn old_versions_cbc_and_compression_are_named() {
    for (minor, choice, why) in [
        (2, [0xc0, 0x2b, 0], Why::UnsupportedVersion),
        (3, [0xc0, 0x13, 0], Why::UnsupportedSuite),
        (3, [0xc0, 0x2b, 1], Why::UnsupportedSuite),
    ] {
        let mut link = Peers::new(TLS12).link(Client, 0);
        link.pass(Client);
        let hello = [&[22, 3, minor, 0, 42, 2, 0, 0, 38, 3, minor][..], &[0; 33], &choice].concat();
        assert_eq!(link.show(Server, &hello), Opaque(why));
    }
}

#[test]
fn altered_connections_release_only_what_was_sent() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (suite, early) in [(TLS12, false), (TLS13, false), (TLS13, true)] {
        let mut link =
            if early { Peers::acquainted(suite, b"http/1.1") } else { Peers::new(suite) }.link(Client, 0);
        if early {
            link.write_early(b"sent");
        }
        link.settle();
        link.send(Client, b"sent");
        link.send(Server, b"sent");
        link.wire.retain(|(_, bytes)| !bytes.is_empty());
        for _ in 0..5000 {
            let mut wire = link.wire.clone();
            let (flight, other) = (rng.usize(..wire.len()), rng.usize(..wire.len()));
            let bytes = &mut wire[flight].1;
            let at = rng.usize(..bytes.len());
            match rng.u8(..6) {
                0 => bytes.truncate(at),
                1 => bytes.insert(at, rng.u8(..)),
                2 => bytes.extend_from_within(..),
                3 => wire.swap(flight, other),
                _ => bytes[at] = rng.u8(..),
            }
            let mut session = Session::logged_by(if rng.bool() { Client } else { Server });
            let keys = if rng.u8(..4) == 0 { &KeyStore::default() } else { &link.keys };
            for (side, bytes) in wire {
                session.feed(side, &bytes, keys, &mut |_, text| assert_eq!(text, b"sent"));
            }
        }
    }
}
