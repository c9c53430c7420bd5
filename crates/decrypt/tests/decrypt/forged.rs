//! What rustls never sends, sealed here with keys that are derived apart from the crate's.

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;
use weir_decrypt::Side::{Client, Server};
use weir_decrypt::Status::{Clear, Opaque};
use weir_decrypt::Why;

use crate::link::{Link, Peers, TLS12, TLS13};

fn secret(link: &Link, label: &str) -> hmac::Key {
    let lines = link.log.0.lock().unwrap();
    let digits = lines.iter().find(|line| line.starts_with(label)).unwrap().rsplit(' ').next().unwrap();
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    hmac::Key::new(hmac::HMAC_SHA256, &(0..digits.len()).step_by(2).map(byte).collect::<Vec<_>>())
}

fn seal(key: &[u8], nonce: &[u8], aad: &[u8], content: &[u8]) -> Vec<u8> {
    let (key, mut sealed) = (LessSafeKey::new(UnboundKey::new(&AES_128_GCM, key).unwrap()), content.to_vec());
    let nonce = Nonce::try_assume_unique_for_key(nonce).unwrap();
    key.seal_in_place_append_tag(nonce, Aad::from(aad), &mut sealed).unwrap();
    sealed
}

/// The client's first record under its traffic key.
fn first_of_tls13(link: &Link, inner: &[u8]) -> Vec<u8> {
    let secret = secret(link, "CLIENT_TRAFFIC");
    let key = hmac::sign(&secret, b"\0\x10\x09tls13 key\0\x01");
    let iv = hmac::sign(&secret, b"\0\x0c\x08tls13 iv\0\x01");
    let header = [23, 3, 3, 0, inner.len() as u8 + 16];
    [&header[..], &seal(&key.as_ref()[..16], &iv.as_ref()[..12], &header, inner)].concat()
}

/// The client's record after its Finished.
fn second_of_tls12(link: &Link, kind: u8, content: &[u8]) -> Vec<u8> {
    let master = secret(link, "CLIENT_RANDOM");
    let seed = [b"key expansion", &link.wire[1].1[11..43], &link.wire[0].1[11..43]].concat();
    let first = hmac::sign(&master, &seed);
    let [keys, ivs] = [first, hmac::sign(&master, first.as_ref())]
        .map(|chain| hmac::sign(&master, &[chain.as_ref(), &seed].concat()));
    let (explicit, len) = (b"anything", content.len() as u8);
    let aad = [0, 0, 0, 0, 0, 0, 0, 1, kind, 3, 3, 0, len];
    let sealed = seal(&keys.as_ref()[..16], &[&ivs.as_ref()[..4], explicit].concat(), &aad, content);
    [&[kind, 3, 3, 0, len + 24][..], explicit, &sealed].concat()
}

#[test]
fn padding_is_taken_off_and_a_record_of_only_padding_is_refused() {
    for (inner, text) in [(&b"a\0\x17\0\0\0\0"[..], Some("a\0")), (b"\x17\0", Some("")), (b"\0\0", None)] {
        let mut link = Peers::new(TLS13).link(Client, 0);
        link.settle();
        let record = first_of_tls13(&link, inner);
        assert_eq!(link.show(Client, &record) == Clear, text.is_some());
        assert_eq!(link.text(Client), text.unwrap_or_default());
    }
}

#[test]
fn a_false_start_is_read_or_opaque_before_the_server_finishes() {
    for logs in [true, false] {
        let mut link = Peers::new(TLS12).link(Client, 0);
        link.edit_line = if logs { Some } else { |_| None };
        link.pass(Client);
        link.pass(Server);
        let flight = [link.take(Client), second_of_tls12(&link, 23, b"request")].concat();
        assert_eq!(link.show(Client, &flight), if logs { Clear } else { Opaque(Why::NoKeys) });
        assert_eq!(link.text(Client), if logs { "request" } else { "" });
    }
}

#[test]
fn renegotiation_is_opaque() {
    let mut link = Peers::new(TLS12).link(Client, 0);
    link.settle();
    let record = second_of_tls12(&link, 22, &[1, 0, 0, 2, 3, 3]);
    assert_eq!(link.show(Client, &record), Opaque(Why::Renegotiation));
}
