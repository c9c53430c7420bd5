use std::io::Read;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use weir_control::{MAX_LOCAL_BODY_BYTES, MAX_REMOTE_BODY_BYTES};

use crate::rig::{PATIENCE, Rig, add, refusal};

const PUT: &str = "PUT /v1/log-level HTTP/1.1\r\nhost: x\r\n";

#[test]
fn a_malformed_request_is_refused_with_its_cause() {
    let rig = Rig::new();
    let (long, deep) = (format!(r#"{{"{}": 1}}"#, "x".repeat(100_000)), "[".repeat(100_000));
    for (method, target, body, status, cause) in [
        ("PUT", "/v1/log-level", "{", 400, "line 1 column 1"),
        ("PUT", "/v1/log-level", "", 400, "missing field `level`"),
        ("PUT", "/v1/log-level", r#"{"level": 7}"#, 400, "expected a string"),
        ("PUT", "/v1/log-level", &long, 400, "unknown field"),
        ("PUT", "/v1/log-level", &deep, 400, "the body is wrong"),
        ("POST", "/v1/feeds/x/add?tennant=a", r#"{"items": []}"#, 400, "unknown field `tennant`"),
        ("POST", "/v1/feeds/x/add?tenant=a&tenant=b", r#"{"items": []}"#, 400, "duplicate field"),
        ("POST", "/v1/feeds/%ff/add", r#"{"items": []}"#, 400, "UTF-8"),
        ("GET", "/v2/status", "", 404, "/v1/openapi.json"),
        ("DELETE", "/v1/log-level", "", 405, "GET, PUT"),
    ] {
        let refused = refusal(rig.local().send(method, target, body.as_bytes()));
        assert!(refused.0 == status && refused.1.contains(cause) && refused.1.len() < 400, "{refused:?}");
    }
    assert!(rig.raw(b"\x16\x03\x01 not HTTP\r\n\r\n").starts_with("HTTP/1.1 400"));
    rig.local().send("PUT", "/v1/log-level", "\u{feff}{\"level\": \"info\"}\r\n".as_bytes()).unwrap();
}

#[test]
fn an_oversized_request_is_refused_before_it_has_come() {
    let (rig, over) = (Rig::new(), MAX_LOCAL_BODY_BYTES + 1);
    for (request, status) in [
        (format!("{PUT}content-length: {over}\r\n\r\n"), "413"),
        (format!("{PUT}transfer-encoding: chunked\r\n\r\n{:x}\r\n{}", 2 * over, " ".repeat(over)), "413"),
        (format!("{PUT}padding: {}", "x".repeat(100_000)), "431"),
    ] {
        let answer = rig.raw(request.as_bytes());
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
    let items = MAX_REMOTE_BODY_BYTES / 10;
    let remote = rig.remote().with_token(&rig.token("shop", Some("shop"), false)).unwrap();
    assert_eq!(refusal(add(&remote, None, items)).0, 413);
    assert_eq!(add(&rig.local(), None, items).unwrap().added, items);
}

#[test]
fn a_request_that_stalls_is_cut_off_and_holds_up_no_other() {
    let rig = Rig::new();
    let mut no_handshake = TcpStream::connect(rig.address).unwrap();
    no_handshake.set_read_timeout(Some(PATIENCE)).unwrap();
    let half_a_body = format!("{PUT}content-length: 20\r\n\r\n{{");
    let then_idle = "GET /v1/log-level HTTP/1.1\r\nhost: x\r\n\r\n";
    thread::scope(|scope| {
        for (request, answer) in
            [("", ""), (PUT, ""), (&half_a_body, "HTTP/1.1 408"), (then_idle, "HTTP/1.1 200")]
        {
            let rig = &rig;
            scope.spawn(move || assert!(rig.raw(request.as_bytes()).starts_with(answer), "{request}"));
        }
        add(&rig.local(), None, 1).unwrap();
    });
    assert_eq!(no_handshake.read(&mut [0]).unwrap(), 0);
}

#[test]
fn connections_beyond_the_limit_are_refused_until_others_end() {
    let rig = Rig::new();
    let held: Vec<_> = (0..64).map(|_| rig.connect()).collect();
    assert_eq!(refusal(add(&rig.local(), None, 1)).0, 503);
    drop(held);
    let deadline = Instant::now() + PATIENCE;
    while add(&rig.local(), None, 1).is_err() {
        assert!(Instant::now() < deadline);
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn one_remote_host_gets_a_part_of_the_connections_and_none_of_the_operators() {
    let rig = Rig::new();
    let remote = rig.remote().with_token(&rig.token("shop", Some("shop"), false)).unwrap();
    let _held: Vec<_> = (0..64).map(|_| TcpStream::connect(rig.address).unwrap()).collect();
    assert!(add(&remote, None, 1).unwrap_err().to_string().contains("cannot reach"));
    add(&rig.local(), None, 1).unwrap();
}
