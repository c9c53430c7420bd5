//! Takes a daemon's webhook messages, on its own host's loopback.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nix::sys::socket::{Shutdown, shutdown};
use serde_json::Value;

use crate::Host;

const MAX_MESSAGES: usize = 1000;
const MAX_BYTES: u64 = 1 << 20;

pub struct Webhook {
    listener: Arc<TcpListener>,
    address: SocketAddr,
    messages: Arc<Mutex<Vec<Value>>>,
}

impl Webhook {
    pub fn start(host: &Host) -> Result<Self> {
        host.run("ip link set dev lo up")?;
        let listener = Arc::new(host.enter(|| Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?))?);
        let webhook =
            Self { address: listener.local_addr()?, listener: listener.clone(), messages: Arc::default() };
        let messages = webhook.messages.clone();
        thread::spawn(move || {
            for message in listener.incoming().map_while(Result::ok).flat_map(take).take(MAX_MESSAGES) {
                messages.lock().unwrap_or_else(PoisonError::into_inner).push(message);
            }
        });
        Ok(webhook)
    }

    pub fn url(&self) -> String {
        format!("http://{}/alerts", self.address)
    }

    pub fn messages(&self) -> Vec<Value> {
        self.messages.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        shutdown(self.listener.as_raw_fd(), Shutdown::Both).ok();
    }
}

fn take(mut stream: TcpStream) -> io::Result<Value> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let mut request = BufReader::new(&stream).take(MAX_BYTES);
    (&mut request).lines().find(|line| line.as_ref().map_or(true, String::is_empty)).transpose()?;
    let message = serde_json::Deserializer::from_reader(request).into_iter().next();
    stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
    Ok(message.ok_or(io::ErrorKind::UnexpectedEof)??)
}
