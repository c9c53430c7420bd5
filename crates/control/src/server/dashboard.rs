//! The dashboard's listener and files, and the headers that keep other sites' pages away from it.

use std::io;
use std::net::TcpListener;

use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::HeaderMap;
use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use tokio::net::UnixListener;

use super::{Peer, Seats, Socket, accept_local, converse};

/// A listener for browsers, in plain HTTP. Every call on it needs a token.
pub enum Dashboard {
    /// On a loopback address, since tokens cross it in the clear.
    Tcp(TcpListener),
    Socket(Socket),
}

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/", $name), include_str!(concat!("../../dashboard/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "base.css",
    "dom.js",
    "format.js",
    "icon.svg",
    "index.html",
    "layout.css",
    "main.js",
    "parts.css",
    "session.js",
    "traffic.js",
    "views/assurance.js",
    "views/banner.js",
    "views/chart.js",
    "views/incidents.js",
    "views/node.js",
    "views/rules.js",
    "views/shell.js",
    "views/traffic.js",
    "views/widgets.js"
];

/// With Trusted Types and no policy, the browser itself refuses to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const GUARDS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

impl Dashboard {
    /// A socket's file lasts only as long as `self`.
    pub(super) fn spawn(&self, router: Router) -> io::Result<()> {
        match self {
            Self::Tcp(listener) => {
                if !listener.local_addr()?.ip().to_canonical().is_loopback() {
                    return Err(io::Error::other(
                        "the dashboard's plain HTTP is only for a loopback address",
                    ));
                }
                listener.set_nonblocking(true)?;
                tokio::spawn(accept(tokio::net::TcpListener::from_std(listener.try_clone()?)?, router));
            }
            Self::Socket(socket) => {
                let listener = UnixListener::from_std(socket.listener.try_clone()?)?;
                tokio::spawn(accept_local(listener, router, false));
            }
        }
        Ok(())
    }
}

/// The files hold no data, so they need no token.
pub(super) fn with_files(api: Router) -> Router {
    FILES.iter().fold(api, |router, &(path, content)| {
        let kind = match path.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let serve = move || async move { (guards(), [(CONTENT_TYPE, kind)], content).into_response() };
        router.route(path.trim_end_matches("index.html"), get(serve))
    })
}

pub(super) fn guards() -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in GUARDS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers
}

/// After DNS rebinding a page's `GET` has none of the first three. It can change the language but not remove it.
pub(super) fn is_from_browser(headers: &HeaderMap) -> bool {
    ["origin", "referer", "sec-fetch-site", "accept-language"].iter().any(|name| headers.contains_key(*name))
        || headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"))
}

/// All viewers come from one address, so there is no limit for a host.
async fn accept(listener: tokio::net::TcpListener, router: Router) {
    let seats = Seats::default();
    loop {
        let Ok((stream, from)) = listener.accept().await else {
            tokio::time::sleep(super::POLL).await;
            continue;
        };
        let Some(seat) = seats.take(None) else { continue };
        stream.set_nodelay(true).ok();
        let peer = Peer { name: from.ip().to_string(), remote: true, is_operator: false, _seat: seat };
        tokio::spawn(converse(stream, peer, router.clone()));
    }
}
