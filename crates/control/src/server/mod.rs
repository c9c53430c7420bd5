//! Accepts connections, and bounds their number and their time. One thread serves them all; a handler may block,
//! so each call has a thread while it runs.

mod attested;
mod dashboard;
mod openapi;
mod routes;
mod socket;

use std::collections::HashMap;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv6Addr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::{Identity, Shown, Tokens};
pub use dashboard::Dashboard;
pub use routes::{Call, Routes};
pub use socket::Socket;

/// Each listener has this many, so that remote callers cannot shut the operator out.
const MAX_CONNECTIONS: usize = 64;
/// From one IPv4 address or IPv6 /64.
const MAX_FROM_ONE_HOST: usize = 16;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// For a TLS handshake, for a request's head, and for each piece of its body.
const PATIENCE: Duration = Duration::from_secs(3);
/// A connection then takes no new request, and has as long again to finish the one that it has.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(60);
/// A restart waits for this.
const POLL: Duration = Duration::from_millis(10);

/// The listeners, which are bound before anything is served.
#[derive(Default)]
pub struct Server {
    pub socket: Option<Socket>,
    pub tcp: Option<(TcpListener, Identity)>,
    pub attested: Option<(TcpListener, Shown)>,
    pub dashboard: Option<Dashboard>,
}

/// The other end of a connection. It keeps its seat until its last call has ended, even if it has hung up.
struct Peer {
    name: String,
    remote: bool,
    /// Unless it sends a token.
    is_operator: bool,
    _seat: Seat,
}

/// The open connections of one listener, by host.
#[derive(Clone, Default)]
struct Seats(Arc<Mutex<HashMap<Option<IpAddr>, usize>>>);

struct Seat {
    seats: Seats,
    host: Option<IpAddr>,
}

impl Server {
    /// Serves until `stopping` says so, and then waits for the calls that are running.
    pub fn run<S: Send + Sync + 'static>(
        self,
        mut routes: Routes<S>,
        tokens: Arc<Tokens>,
        stopping: impl Fn() -> bool,
    ) -> io::Result<()> {
        let (parties, router) = (routes.parties.take(), routes.into_router(tokens));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().thread_name("control-call").build()?;
        runtime.block_on(async {
            if let Some(socket) = &self.socket {
                tokio::spawn(accept_local(
                    UnixListener::from_std(socket.listener.try_clone()?)?,
                    router.clone(),
                    true,
                ));
            }
            if let Some(listener) = &self.dashboard {
                listener.spawn(dashboard::with_files(router.clone()))?;
            }
            if let Some((listener, shown)) = self.attested {
                listener.set_nonblocking(true)?;
                tokio::spawn(attested::accept(
                    tokio::net::TcpListener::from_std(listener)?,
                    shown,
                    router.clone(),
                    parties,
                ));
            }
            if let Some((listener, Identity(tls))) = self.tcp {
                listener.set_nonblocking(true)?;
                let router = dashboard::with_files(router);
                tokio::spawn(accept_remote(tokio::net::TcpListener::from_std(listener)?, tls.into(), router));
            }
            while !stopping() {
                sleep(POLL).await;
            }
            Ok(())
        })
    }
}

async fn accept_local(listener: UnixListener, router: Router, is_operator: bool) {
    let seats = Seats::default();
    loop {
        // Without free descriptors the error would repeat at once.
        let Ok((stream, _)) = listener.accept().await else {
            sleep(POLL).await;
            continue;
        };
        let Ok(credentials) = stream.peer_cred() else { continue };
        let Some(seat) = seats.take(None) else {
            stream.into_std().and_then(|mut stream| stream.write(busy().as_bytes())).ok();
            continue;
        };
        let name = format!("uid {} pid {}", credentials.uid(), credentials.pid().unwrap_or(0));
        tokio::spawn(converse(
            stream,
            Peer { name, remote: !is_operator, is_operator, _seat: seat },
            router.clone(),
        ));
    }
}

async fn accept_remote(listener: tokio::net::TcpListener, tls: TlsAcceptor, router: Router) {
    let seats = Seats::default();
    loop {
        let (stream, address, seat) = seats.next_remote(&listener).await;
        stream.set_nodelay(true).ok();
        let (handshake, router) = (timeout(PATIENCE, tls.accept(stream)), router.clone());
        tokio::spawn(async move {
            match handshake.await {
                Ok(Ok(stream)) => {
                    converse(
                        stream,
                        Peer { name: address.to_string(), remote: true, is_operator: false, _seat: seat },
                        router,
                    )
                    .await;
                }
                Ok(Err(error)) => tracing::debug!("TLS with {address} failed: {error}"),
                Err(_) => tracing::debug!("TLS with {address} took too long"),
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, peer: Peer, router: Router) {
    let (peer, router) = (Arc::new(peer), TowerToHyperService::new(router));
    let service = service_fn(move |mut request: Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(true);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        timeout(CONNECTION_LIFETIME, connection).await.ok();
    }
}

fn busy() -> String {
    let body = format!(r#"{{"error":"the daemon has {MAX_CONNECTIONS} connections already: try again"}}"#);
    let head = "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/json";
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

impl Seats {
    /// Closes connections for which there is no seat.
    async fn next_remote(&self, listener: &tokio::net::TcpListener) -> (tokio::net::TcpStream, IpAddr, Seat) {
        loop {
            let Ok((stream, from)) = listener.accept().await else {
                sleep(POLL).await;
                continue;
            };
            let address = from.ip().to_canonical();
            let host = match address {
                IpAddr::V4(_) => address,
                IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
            };
            if let Some(seat) = self.take(Some(host)) {
                return (stream, address, seat);
            }
        }
    }

    fn take(&self, host: Option<IpAddr>) -> Option<Seat> {
        let mut taken = self.0.lock();
        let host_is_full = host.is_some() && taken.get(&host) >= Some(&MAX_FROM_ONE_HOST);
        if host_is_full || taken.values().sum::<usize>() >= MAX_CONNECTIONS {
            return None;
        }
        *taken.entry(host).or_default() += 1;
        Some(Seat { seats: self.clone(), host })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.seats.0.lock();
        match taken.get_mut(&self.host) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.remove(&self.host)),
        }
    }
}
