//! The buffers of HTTP and mail, however the messages are cut up.

use std::io::Write;

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use weir_inspect::Mode;

use crate::net::{CLIENT, Net, SERVER, rule, rules};

const REQUEST: &str = "POST /a/../%65vil.php?q=x+y HTTP/1.1\r\nHost:   h.example\r\nCookie: id=7\r\n\
    Content-Length: 9\r\n\r\nuser=root";
const RESPONSE: &str =
    "HTTP/1.1 404 Not Found\r\nServer: s\r\nSet-Cookie: k=v\r\nContent-Length: 6\r\n\r\nMZbody";

fn check(options: &str, port: u16, messages: &[(usize, &[u8])], expected: usize) {
    let rules = rules(&rule(options));
    for size in [1, 2, 7, 50, 1460] {
        let mut net = Net::with(rules.clone(), Default::default());
        net.ports[1] = port;
        net.handshake();
        for &(side, bytes) in messages {
            bytes.chunks(size).for_each(|piece| _ = net.send(side, piece));
        }
        assert_eq!(net.alerts.len(), expected, "{options} in segments of {size}");
    }
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub(crate) fn chunked(headers: &str, body: &[u8], size: usize) -> Vec<u8> {
    let mut message = format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n{headers}\r\n").into_bytes();
    for chunk in body.chunks(size) {
        message.extend([format!("{:X};a=b\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    [message, b"0\r\nTrailer: t\r\n\r\n".into()].concat()
}

#[test]
fn each_buffer_holds_its_part_and_alerts_once_for_each_message() {
    let exchange = [(CLIENT, REQUEST.as_bytes()), (SERVER, RESPONSE.as_bytes())].repeat(2);
    for (hit, miss) in [
        (r#"content:"POST"; http_method;"#, r#"content:"php"; http_method;"#),
        (r#"content:"/evil.php?q=x y"; depth:15; http_uri;"#, r#"content:"%65"; http_uri;"#),
        (r#"uricontent:"EVIL"; nocase;"#, r#"uricontent:"root";"#),
        (r#"content:"../%65"; http_raw_uri;"#, r#"content:"evil"; http_raw_uri;"#),
        (r#"content:"Host: h.example|0d 0a|"; http_header;"#, r#"content:"id=7"; http_header;"#),
        (r#"content:"|0d 0a|Server"; http_header;"#, r#"content:"body"; http_header;"#),
        (r#"content:"Host:   h"; http_raw_header;"#, r#"content:"POST"; http_raw_header;"#),
        (r#"content:"id=7"; http_cookie;"#, r#"content:"Cookie"; http_cookie;"#),
        (r#"content:"k=v"; http_raw_cookie;"#, r#"content:"Server"; http_raw_cookie;"#),
        (r#"content:"user=root"; depth:9; http_client_body;"#, r#"content:"body"; http_client_body;"#),
        (r#"content:"404"; http_stat_code;"#, r#"content:"Not"; http_stat_code;"#),
        (r#"content:"Not Found"; http_stat_msg;"#, r#"content:"404"; http_stat_msg;"#),
        (r#"file_data; content:"MZ"; depth:2;"#, r#"file_data; content:"Found";"#),
        (r#"file_data; content:"MZ"; pkt_data; content:"Server";"#, r#"file_data; content:"ZM";"#),
        ("urilen:22;", "urilen:<22;"),
        ("urilen:15<>16,norm;", "urilen:>15,norm;"),
        (r#"pcre:"/^\/evil/U"; pcre:"/%65/I"; pcre:"/^POST$/M";"#, r#"pcre:"/^evil/U";"#),
        (r#"pcre:"/^Host: h/H"; pcre:"/:  /D"; pcre:"/7$/C"; pcre:"/root/P";"#, r#"pcre:"/root/H";"#),
        (r#"pcre:"/^4/S"; pcre:"/^N/Y";"#, r#"pcre:"/^2/S";"#),
        (
            r#"uricontent:"/evil"; content:".php"; within:4; http_uri;"#,
            r#"uricontent:"/evil"; content:"php"; within:3; http_uri;"#,
        ),
        (r#"uricontent:"x y"; isdataat:!0,relative;"#, r#"uricontent:"q="; isdataat:!0,relative;"#),
        (
            r#"uricontent:"evil"; content:!"Referer"; http_header;"#,
            r#"uricontent:"evil"; content:!"Length"; http_header;"#,
        ),
        (r#"uricontent:"evil.php"; content:"root";"#, r#"uricontent:"evil"; content:"404"; http_stat_code;"#),
        (r#"content:"POST /"; depth:6;"#, r#"content:"root"; content:"POST"; distance:0;"#),
    ] {
        check(hit, 80, &exchange, 2);
        check(miss, 80, &exchange, 0);
    }
}

#[test]
fn pipelined_requests_are_judged_apart() {
    let requests =
        b"GET /a HTTP/1.1\r\nX: one\r\n\r\n\r\nGET /b HTTP/1.1\nX: two\n\nGET /b HTTP/1.1\r\nX: two\r\n\r\n";
    check(r#"uricontent:"/b"; content:"two"; http_header;"#, 8123, &[(CLIENT, requests)], 2);
    check(r#"uricontent:"/a"; content:"two"; http_header;"#, 8123, &[(CLIENT, requests)], 0);
}

#[test]
fn only_the_answers_that_have_a_body_get_one() {
    let head = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n";
    let messages = [
        (CLIENT, &b"HEAD / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\n\r\n"[..]),
        (SERVER, head),
        (SERVER, RESPONSE.as_bytes()),
    ];
    check(r#"content:"404"; http_stat_code;"#, 80, &messages, 1);
    check(r#"file_data; content:"old"; depth:3;"#, 80, &[(SERVER, b"HTTP/1.0 200 OK\r\n\r\nold")], 1);
}

#[test]
fn chunks_and_compression_do_not_hide_a_pattern() {
    let long = [&b"MZ"[..], &[b'.'; 200_000], b"a hidden pattern"].concat();
    let (mut zlib, mut raw) = (
        ZlibEncoder::new(Vec::new(), Compression::fast()),
        DeflateEncoder::new(Vec::new(), Compression::fast()),
    );
    zlib.write_all(&long).and(raw.write_all(&long)).unwrap();
    for message in [
        chunked("", b"MZ a hidden pattern", 3),
        chunked("Content-Encoding: gzip\r\n", &gzip(&long), 100),
        chunked("Content-Encoding: gzip\r\n", &[gzip(b"MZ a hid"), gzip(b"den pattern")].concat(), 100),
        chunked("Content-Encoding:\r\n deflate\r\n", &zlib.finish().unwrap(), 5),
        chunked("Content-Encoding: deflate\r\n", &raw.finish().unwrap(), 5000),
    ] {
        let twice = [(SERVER, &message[..]); 2];
        check(r#"file_data; content:"hidden pattern";"#, 80, &twice, 2);
        check(r#"file_data; content:"MZ"; depth:2;"#, 80, &twice, 2);
        check(r#"file_data; content:"hidden"; depth:9;"#, 80, &twice, 0);
    }
}

#[test]
fn a_request_without_its_last_line_is_still_read() {
    let mut net = Net::open(&rule(r#"uricontent:"/evil";"#), Mode::Detect);
    net.send(CLIENT, "GET /evil HTTP/1.1\r\n");
    assert_eq!(net.sids(), [1]);
}

#[test]
fn other_protocols_have_no_http_buffers() {
    check(r#"uricontent:"evil";"#, 80, &[(CLIENT, b"RETR /evil\r\n\x00\x01 evil")], 0);
}

#[test]
fn attachments_are_decoded_for_file_data() {
    let mail = b"DATA\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\nContent-Type: text/plain\r\n\r\n\
        plain words\r\n--b\r\nContent-Transfer-Encoding: BASE64\r\nContent-Type: a/b\r\n\r\nTVogZX\r\nZpbA==\r\n--b--\r\n.\r\n";
    check(r#"file_data; content:"MZ evil"; depth:7;"#, 25, &[(CLIENT, mail)], 1);
    check(r#"file_data; content:"plain words"; depth:11;"#, 25, &[(CLIENT, mail)], 1);
    check(r#"file_data; content:"TVog";"#, 25, &[(CLIENT, mail)], 0);
}
