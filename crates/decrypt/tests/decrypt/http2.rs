use weir_decrypt::Side::{Client, Server};
use weir_decrypt::Status::{Clear, Opaque};
use weir_decrypt::Why;

use crate::link::{Link, Peers, TLS13};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// The first two requests of RFC 7541, C.4.
const FIRST: &[u8] = b"\x82\x86\x84\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
const SECOND: &[u8] = b"\x82\x86\x84\xbe\x58\x86\xa8\xeb\x10\x64\x9c\xbf";
const GET: &str = "GET / HTTP/1.1\r\nHost: www.example.com\r\n";
const CHUNKED: &str = "Transfer-Encoding: chunked\r\n\r\n";

fn frame(kind: u8, flags: u8, stream: u32, content: &[u8]) -> Vec<u8> {
    [&(content.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), content].concat()
}

fn block(fields: &[(&str, &str)]) -> Vec<u8> {
    let string = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    fields.iter().flat_map(|(name, value)| [vec![0], string(name), string(value)].concat()).collect()
}

fn open() -> Link {
    let mut peers = Peers::new(TLS13);
    peers.client.alpn_protocols = vec![b"h2".to_vec()];
    let mut link = peers.link(Client, 0);
    link.settle();
    link.send(Server, &frame(4, 0, 0, b""));
    link.send(Client, PREFACE);
    link
}

#[test]
fn requests_are_decoded_however_they_are_framed() {
    let padded = [&[2, 0, 0, 0, 0, 9], &SECOND[..7], b"\0\0"].concat();
    let bytes = [frame(1, 5, 1, FIRST), frame(1, 0x29, 3, &padded), frame(9, 4, 3, &SECOND[7..])].concat();
    for size in [1, 5, 1000] {
        let mut link = open();
        bytes.chunks(size).for_each(|piece| assert_eq!(link.send(Client, piece), Clear));
        assert_eq!(link.text(Client), format!("{GET}\r\n{GET}Cache-Control: no-cache\r\n\r\n"));
    }
}

#[test]
fn a_pattern_stays_whole_when_another_stream_cuts_in() {
    let mut link = open();
    let frames = [
        frame(1, 4, 1, b"\x88"),
        frame(0, 8, 1, b"\x01att\0"),
        frame(1, 5, 3, b"\x8d"),
        frame(0, 0, 1, b"ack"),
        frame(1, 5, 1, &block(&[("grpc-status", "0")])),
    ];
    link.send(Server, &frames.concat());
    let start = format!("HTTP/1.1 200 OK\r\n{CHUNKED}3\r\natt\r\n");
    let other = "HTTP/1.1 404 \r\nContent-Length: 0\r\n\r\n";
    assert_eq!(
        link.text(Server),
        format!("{start}0\r\n\r\n{other}{start}3\r\nack\r\n0\r\nGrpc-Status: 0\r\n\r\n")
    );
}

#[test]
fn data_is_released_before_its_frame_ends() {
    let mut link = open();
    link.send(Server, &[&frame(1, 4, 1, b"\x88"), &frame(0, 0, 1, b"attack and more")[..15]].concat());
    assert!(link.text(Server).ends_with("6\r\nattack\r\n"));
}

#[test]
fn fields_cannot_change_where_a_message_ends() {
    let mut link = open();
    let fields = [
        (":method", "GET"),
        (":path", "/a b\r\n"),
        ("cookie", "a=1"),
        ("x\r\n", "1\r\n\r\n2"),
        ("Content-Length", "99"),
        ("transfer-encoding", "chunked"),
        ("cookie", "b=2"),
    ];
    link.send(Client, &frame(1, 5, 1, &block(&fields)));
    assert_eq!(link.text(Client), "GET /a%20b%0D%0A HTTP/1.1\r\nX__: 1    2\r\nCookie: a=1; b=2\r\n\r\n");
}

#[test]
fn a_promise_changes_the_table() {
    let mut link = open();
    link.send(Server, &[frame(5, 4, 1, b"\0\0\0\x02\x40\x01a\x01b"), frame(1, 5, 1, b"\x88\xbe")].concat());
    assert_eq!(link.text(Server), "HTTP/1.1 200 OK\r\nA: b\r\nContent-Length: 0\r\n\r\n");
}

#[test]
fn text_that_only_starts_like_the_preface_is_kept() {
    let mut peers = Peers::new(TLS13);
    peers.client.alpn_protocols.clear();
    let mut link = peers.link(Client, 0);
    link.settle();
    link.send(Client, b"P");
    link.send(Client, b"OST /");
    assert_eq!(link.text(Client), "POST /");
}

#[test]
fn a_client_starts_again_after_refused_early_data() {
    let mut peers = Peers::acquainted(TLS13, b"h2");
    peers.server.max_early_data_size = 1000;
    peers.server.session_storage = Peers::new(TLS13).server.session_storage;
    let (mut link, request) = (peers.link(Client, 0), [PREFACE, &frame(1, 5, 1, FIRST)].concat());
    link.write_early(&request);
    link.settle();
    assert_eq!(link.send(Client, &request), Clear);
    assert_eq!(link.text(Client), format!("{GET}\r\n{GET}\r\n"));
}

#[test]
fn a_reset_frees_a_stream_in_both_directions() {
    let mut link = open();
    for stream in (1..1000).step_by(2) {
        link.send(Server, &frame(1, 4, stream, b"\x88"));
        assert_eq!(link.send(Client, &frame(3, 0, stream, &[0; 4])), Clear);
    }
    assert_eq!(link.session.held(), 0);
}

#[test]
fn every_limit_ends_in_opaque() {
    let long = frame(1, 5, 1, &[&b"\x40\x01a\x7f\x81\x1e"[..], &[b'v'; 3968]].concat());
    for bytes in [
        (0..257).flat_map(|stream| frame(1, 4, stream, b"\x83")).collect(),
        [frame(1, 0, 1, b""), frame(9, 0, 1, &[0x82; 16_000]).repeat(9)].concat(),
        frame(1, 5, 1, b"\x3f\xff\xff\x7f"),
        [long.clone(), frame(1, 5, 3, &[0xbe; 100])].concat(),
        [long, frame(1, 5, 3, &[0xbe; 50]).repeat(100)].concat(),
    ] {
        assert_eq!(open().send(Client, &bytes), Opaque(Why::TooMuchHeld));
    }
}

#[test]
fn any_bytes_survive_the_huffman_code() {
    let (mut link, mut rng) = (open(), fastrand::Rng::with_seed(1));
    for _ in 0..3000 {
        let top = if rng.bool() { b'z' } else { 255 };
        let value: Vec<u8> = (0..rng.usize(..12)).map(|_| rng.u8(14..=top)).collect();
        let mut coded = Vec::new();
        httlib_huffman::encode(&value, &mut coded).unwrap();
        link.seen[1].clear();
        link.send(Server, &frame(1, 5, 1, &[b"\0\x01a", &[0x80 | coded.len() as u8][..], &coded].concat()));
        assert_eq!(
            link.seen[1],
            [b"HTTP/1.1 200 OK\r\nA: ", &value[..], b"\r\nContent-Length: 0\r\n\r\n"].concat()
        );
    }
}

#[test]
fn altered_frames_never_panic() {
    let mut rng = fastrand::Rng::with_seed(2);
    let frames =
        [frame(1, 4, 1, FIRST), frame(0, 8, 1, b"\x01ab\0"), frame(1, 1, 3, b""), frame(9, 4, 3, SECOND)];
    for _ in 0..600 {
        let mut bytes = frames.concat();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.choice([0, 0xff, bytes[at] ^ 1, rng.clone().u8(..)]).unwrap();
        }
        open().send(Client, &bytes);
    }
}
