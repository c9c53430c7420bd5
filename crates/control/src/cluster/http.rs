//! HTTP to one member of etcd, over connections that stay open.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hyper::StatusCode;
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::http::{Origin, Timed, dial, explain_tls, read_body, read_head};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_IDLE: usize = 4;

pub(super) struct Endpoint {
    pub url: String,
    origin: Origin,
    tls: Arc<ClientConfig>,
    has_left: Arc<AtomicBool>,
    idle: Mutex<Vec<Connection>>,
}

pub(super) type Connection = BufReader<StreamOwned<ClientConnection, Timed>>;

impl Endpoint {
    pub(super) fn new(url: &str, tls: Arc<ClientConfig>, has_left: Arc<AtomicBool>) -> Result<Self> {
        Ok(Self { url: url.into(), origin: Origin::parse(url)?, tls, has_left, idle: Mutex::default() })
    }

    pub(super) fn connect(&self, deadline: Instant) -> Result<Connection> {
        if let Some(mut kept) = self.idle.lock().pop() {
            kept.get_mut().sock.deadline = deadline;
            return Ok(kept);
        }
        let Origin { host, port, .. } = &self.origin;
        let tcp = dial(host, *port, CONNECT_TIMEOUT)?;
        let mut timed = Timed::new(tcp, deadline, self.has_left.clone())?;
        let mut tls = ClientConnection::new(self.tls.clone(), ServerName::try_from(host.clone())?)?;
        tls.complete_io(&mut timed).map_err(explain_tls)?;
        Ok(BufReader::new(StreamOwned::new(tls, timed)))
    }

    pub(super) fn post(
        &self,
        mut stream: Connection,
        path: &str,
        body: &[u8],
    ) -> Result<(StatusCode, Vec<u8>)> {
        let (host, length) = (&self.origin.authority, body.len());
        let head = format!("POST /v3/{path} HTTP/1.1\r\nhost: {host}\r\ncontent-length: {length}\r\n\r\n");
        let answer = exchange(&mut stream, &[head.as_bytes(), body].concat());
        let mut idle = self.idle.lock();
        match answer {
            // What broke this connection has most likely broken the others.
            Err(_) => idle.clear(),
            Ok(_) if idle.len() < MAX_IDLE => idle.push(stream),
            Ok(_) => {}
        }
        answer
    }
}

fn exchange(stream: &mut Connection, request: &[u8]) -> Result<(StatusCode, Vec<u8>)> {
    stream.get_mut().write_all(request)?;
    stream.get_mut().flush()?;
    read_answer(stream)
}

fn read_answer(stream: &mut impl BufRead) -> Result<(StatusCode, Vec<u8>)> {
    let (status, length) = read_head(stream)?;
    let body = read_body(stream, length)?;
    // The gateway's own 404, as for a lease that has ended, comes with JSON.
    ensure!(
        status != StatusCode::NOT_FOUND || body.starts_with(b"{"),
        "its JSON gateway is off: add `enable-grpc-gateway: true` to etcd's configuration file"
    );
    Ok((status, body))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_that_is_off_is_told_from_a_missing_lease() {
        let read = |body: &str| {
            let wire = format!("HTTP/1.1 404 Not Found\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            read_answer(&mut wire.as_bytes())
        };
        assert!(read("404 page not found\n").unwrap_err().to_string().contains("enable-grpc-gateway"));
        assert!(read(r#"{"code":5}"#).is_ok());
    }
}
