//! What the server offers, and how a client asks for it.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::office::{Managed, Office};
use crate::patience::wait_until;
use crate::workload::Service;
use crate::{Host, Process, WebServer};

/// The server echoes UDP on both.
pub(super) const OPEN_PORT: u16 = 7001;
pub(super) const CLOSED_PORT: u16 = 7002;
pub(super) const HTTPS_PORT: u16 = 443;
/// Two files of the HTTPS server.
pub(super) const HARMLESS: &str = "harmless.txt";
pub(super) const INFECTED: &str = "infected.txt";
pub(super) const MALWARE: &str = "WEIR-LAB-MALWARE";
const NAME: &str = "www.example.com";
const CERTIFICATE: &str = "server.pem";
/// For what is expected to come, and for what is not.
const PATIENCE: Duration = Duration::from_secs(5);
const SILENCE: Duration = Duration::from_millis(700);
const REPEAT: Duration = Duration::from_millis(100);

pub(super) struct Services {
    _web: WebServer,
    _echoes: [Service; 2],
    _https: Process,
    server: Host,
    https: SocketAddr,
}

impl Services {
    pub(super) fn start(office: &Office) -> Result<Self> {
        let (server, https) = (office.server.clone(), office.at_server(HTTPS_PORT));
        let made = rcgen::generate_simple_self_signed([NAME.to_owned()])?;
        server.write(CERTIFICATE, made.cert.pem().as_bytes())?;
        server.write("server.key", made.signing_key.serialize_pem().as_bytes())?;
        let filler = "Nothing to see here.\n".repeat(2000);
        server.write(HARMLESS, filler.as_bytes())?;
        server.write(INFECTED, [&filler, MALWARE, &filler].concat().as_bytes())?;
        let arguments = format!("s_server -quiet -WWW -accept {https} -cert {CERTIFICATE} -key server.key");
        let mut _https = Process::spawn("openssl", server.command("openssl").args(arguments.split(' ')))?;
        wait_until("the HTTPS server listens", || {
            _https.ensure_running()?;
            Ok(server.run("ss -Hltn")?.contains(&https.to_string()))
        })?;
        let echo = |port| Service::start(&server, port, <[u8]>::to_vec);
        Ok(Self {
            _web: WebServer::start_everywhere(&server)?,
            _echoes: [echo(OPEN_PORT)?, echo(CLOSED_PORT)?],
            _https,
            server,
            https,
        })
    }

    /// Unmodified `curl`, which checks the server's own certificate. Returns whether it succeeded, and what it got.
    pub(super) fn https(
        &self,
        client: &Managed,
        path: &str,
        (version, logs_keys): (&str, bool),
    ) -> Result<(bool, String)> {
        self.server.copy(CERTIFICATE, &client.host)?;
        let (mut curl, route) = (client.host.command("curl"), format!("::{}", self.https));
        curl.args(["--disable", "--cacert", CERTIFICATE, "--tls-max", version, "--connect-to", &route]);
        curl.envs(logs_keys.then(|| ("SSLKEYLOGFILE", client.host.path(Managed::KEY_LOG))));
        fetch(curl, &format!("https://{NAME}/{path}"))
    }
}

/// Whether a request for ten bytes with this user agent succeeds.
pub(super) fn http(host: &Host, server: SocketAddr, user_agent: &str) -> Result<bool> {
    let mut curl = host.command("curl");
    curl.args(["--disable", "--user-agent", user_agent]);
    Ok(fetch(curl, &format!("http://{server}/10"))?.0)
}

fn fetch(mut curl: std::process::Command, url: &str) -> Result<(bool, String)> {
    let patience = PATIENCE.as_secs().to_string();
    let output = curl
        .args(["--silent", "--globoff", "--max-time", &patience, url])
        .output()
        .context("cannot start `curl`")?;
    Ok((output.status.success(), String::from_utf8_lossy(&output.stdout).into()))
}

pub(super) fn call(host: &Host, to: SocketAddr) -> Result<UdpSocket> {
    host.enter(|| {
        let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect(to)?;
        crate::sys::grow_receive_buffer(&socket)?;
        socket.set_read_timeout(Some(REPEAT))?;
        Ok(socket)
    })
}

pub(super) fn bind(host: &Host, address: SocketAddr) -> Result<UdpSocket> {
    let socket = host.enter(|| Ok(UdpSocket::bind(address)?))?;
    crate::sys::grow_receive_buffer(&socket)?;
    socket.set_read_timeout(Some(SILENCE))?;
    Ok(socket)
}

/// Counts datagrams until none comes.
pub(super) fn drain(socket: &UdpSocket) -> usize {
    std::iter::from_fn(|| socket.recv(&mut [0; 1500]).ok()).count()
}

/// Whether an echo answers one of several questions.
pub(super) fn is_answered(host: &Host, to: SocketAddr) -> Result<bool> {
    let (socket, deadline) = (call(host, to)?, Instant::now() + SILENCE);
    while Instant::now() < deadline {
        if socket.send(b"anybody there?").and_then(|_| socket.recv(&mut [0; 64])).is_ok() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Opens connections to a service, and returns how many each of the listeners has got.
pub(super) fn spread(
    host: &Host,
    (to, count): (SocketAddr, usize),
    listeners: &[TcpListener],
) -> Result<Vec<usize>> {
    let open =
        |_| TcpStream::connect_timeout(&to, PATIENCE).and_then(|mut it| it.write_all(b"hello").map(|()| it));
    let _open: Vec<_> = host.enter(|| Ok((0..count).flat_map(open).collect()))?;
    thread::sleep(SILENCE);
    let accepted = |listener: &TcpListener| {
        listener.set_nonblocking(true)?;
        io::Result::Ok(listener.incoming().map_while(Result::ok).count())
    };
    Ok(listeners.iter().map(accepted).collect::<Result<_, _>>()?)
}
