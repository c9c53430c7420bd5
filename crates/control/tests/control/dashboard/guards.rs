//! Who is served what, and what another site's page can do.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use serde_json::json;
use weir_control::api::{self, Scope};
use weir_control::{Client, Dashboard, Socket};

use super::browser::Browser;
use super::canned::Daemon;
use crate::rig::{NOTHING, Rig, refusal};

fn request(path: &str, header: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: weir\r\nConnection: close\r\n{header}\r\n\r\n")
}

pub(super) fn get(mut stream: impl Read + Write, path: &str, header: &str) -> String {
    let mut answer = String::new();
    stream.write_all(request(path, header).as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn the_page_needs_no_token_and_every_call_beside_it_does() {
    let mut daemon = Daemon::new();
    let page = get(TcpStream::connect(daemon.address).unwrap(), "/", "Accept: */*");
    for part in
        ["200 OK", "text/html", "default-src 'none'", "frame-ancestors 'none'", "nosniff", "no-referrer"]
    {
        assert!(page.contains(part), "{part}");
    }
    assert!(!page.contains("unsafe-") && !page.contains("access-control") && !page.contains("set-cookie"));
    for path in ["/v1/status", "/v1/caller", "/v1/openapi.json", "/lint/run.sh", "/../Cargo.toml"] {
        let answer = get(TcpStream::connect(daemon.address).unwrap(), path, "Accept: */*");
        assert!(answer.starts_with("HTTP/1.1 401"), "{path}");
    }

    let path = daemon.rig.path("dashboard");
    daemon.serve(Dashboard::Socket(Socket::bind(&path, None).unwrap()));
    assert!(get(UnixStream::connect(&path).unwrap(), "/main.js", "Accept: */*").contains("text/javascript"));
    assert_eq!(refusal(Client::local(&path).call(&api::STATUS, "", NOTHING, NOTHING)).0, 401);
}

#[test]
fn a_browser_is_no_operator_even_on_the_operators_socket() {
    let rig = Rig::new();
    assert_eq!(rig.local().call(&api::CALLER, "", NOTHING, NOTHING).unwrap(), Scope::default());
    let token = rig.token("own", Some("shop"), true);
    for sign in [
        "Origin: null",
        "Referer: x",
        "Sec-Fetch-Site: none",
        "Accept-Language: *",
        "User-Agent: Mozilla/5.0",
    ] {
        assert!(get(rig.connect(), "/v1/log-level", sign).starts_with("HTTP/1.1 401"), "{sign}");
        let answer = get(rig.connect(), "/v1/caller", &format!("{sign}\r\nAuthorization: Bearer {token}"));
        assert!(
            answer.contains(r#"{"tenant":"shop","read_only":true}"#) && answer.contains("no-store"),
            "{answer}"
        );
    }
}

#[test]
fn the_tls_listener_serves_the_page_too() {
    let rig = Rig::new();
    let mut curl = std::process::Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--cacert"]).arg(rig.path("server.crt"));
    let page = curl.arg(format!("https://{}/", rig.address)).output().unwrap().stdout;
    assert!(page.starts_with(b"<!doctype html>"));
}

#[test]
fn another_origins_page_can_neither_drive_nor_read_nor_frame() {
    let (daemon, browser) = (Daemon::new(), Browser::new());
    let token = daemon.rig.token("own", Some("shop"), false);
    browser.go(&daemon.url(&format!("token={token}")));
    browser.sees("#suggested-panel", &["Approve"]);

    let other = OtherSite::new();
    browser.go(&other.url);
    // It even knows the token, and still cannot send it.
    let attempts = r#"(async (base, token) => {
        const headers = { authorization: `Bearer ${token}` };
        const attempt = (path, options) => fetch(base + path, options).then((it) => it.status, () => 0);
        const load = (tag, fields) => new Promise((done) => {
            const element = Object.assign(document.createElement(tag), fields);
            element.onload = element.onerror = (event) => done(event.type);
            document.body.append(element);
        });
        const outcomes = [
            await attempt("v1/tenants", { credentials: "include" }),
            await attempt("v1/tenants", { headers }),
            await attempt("v1/rules/12", { method: "DELETE", headers }),
            await attempt("v1/incidents/7/approve", { method: "POST", mode: "no-cors", headers, body: "{}" }),
            await load("script", { src: `${base}api.js` }),
        ];
        await load("iframe", { src: base });
        return outcomes;
    })"#;
    let outcomes = browser.eval(&format!("{attempts}('http://{}/', '{token}')", daemon.address));
    assert_eq!(outcomes, json!([0, 0, 0, 0, "error"]));
    assert!(
        !browser.requests().iter().skip_while(|url| **url != other.url).any(|url| url.ends_with("main.js"))
    );
    assert!(daemon.state.changes.lock().is_empty());
}

/// Serves an empty page on a port of its own.
struct OtherSite {
    url: String,
    address: SocketAddr,
    stop: Arc<AtomicBool>,
}

impl OtherSite {
    fn new() -> Self {
        let (listener, stop) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<AtomicBool>::default());
        let (address, stopping) = (listener.local_addr().unwrap(), stop.clone());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten().take_while(|_| !stopping.load(Relaxed)) {
                // A browser opens connections that it never uses.
                thread::spawn(move || {
                    let page = b"HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n<body>";
                    stream.read(&mut [0; 8192]).and_then(|_| stream.write_all(page)).ok();
                });
            }
        });
        Self { url: format!("http://{address}/"), address, stop }
    }
}

impl Drop for OtherSite {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        TcpStream::connect(self.address).ok();
    }
}
