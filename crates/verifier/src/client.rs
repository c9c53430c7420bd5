//! A client's exchange with a verifier.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use weir_attest::{Base64, random};
use weir_module::{Kind, Proof};
use weir_text::quote;

use crate::TenantId;
use crate::messages::{MAX_BYTES, Message, Request};

const TRIES: u32 = 4;
/// Doubles with each try.
const FIRST_PATIENCE: Duration = Duration::from_millis(250);

/// Reads one host's address, with or without a port.
pub fn address(text: &str, usual_port: u16) -> Result<SocketAddr, String> {
    let address = text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, usual_port))).ok();
    address.filter(|it| !it.ip().is_unspecified() && !it.ip().is_multicast()).ok_or_else(|| {
        format!("{} is not one host's address, such as 192.0.2.1 or [2001:db8::1]:{usual_port}", quote(text))
    })
}

/// Returns the envelope for the module. The socket is connected to the verifier, and `prove` takes its cookie.
pub fn fetch(
    socket: &UdpSocket,
    (tenant, kind): (TenantId, Kind),
    certificate: &Base64,
    prove: impl FnOnce(&[u8]) -> Result<Proof>,
) -> Result<Vec<u8>> {
    let hello = || Message::Hello { tenant, clock_ms: weir_contract::now().as_millis() as u64 };
    let Message::Challenge(cookie) = ask(socket, hello)? else { bail!("it answers out of turn") };
    let proof = prove(&cookie)?;
    let request = || {
        Message::Request(
            Request { tenant, cookie, kind, certificate: certificate.clone(), proof: proof.clone() }.into(),
        )
    };
    let Message::Granted(envelope) = ask(socket, request)? else { bail!("it answers out of turn") };
    Ok(envelope)
}

fn ask(socket: &UdpSocket, message: impl Fn() -> Message) -> Result<Message> {
    let (ticket, mut buffer) = (random().as_chunks().0[0], [0; MAX_BYTES]);
    for attempt in 0..TRIES {
        socket.send(&message().encode(ticket))?;
        let deadline = Instant::now() + FIRST_PATIENCE * (1 << attempt);
        while let Some(left) = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
        {
            socket.set_read_timeout(Some(left))?;
            let length = match socket.recv(&mut buffer) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    continue;
                }
                received => received?,
            };
            match Message::decode(&buffer[..length], |_| false).filter(|answer| answer.0 == ticket) {
                Some((_, Message::Refused { reason, clock_ms })) => return Err(explain(&reason, clock_ms)),
                Some((_, answer)) => return Ok(answer),
                None => {}
            }
        }
    }
    bail!("no answer")
}

fn explain(reason: &str, clock_ms: u64) -> anyhow::Error {
    let ahead = weir_contract::now().as_secs_f64() - clock_ms as f64 / 1e3;
    let side = if ahead > 0.0 { "ahead of" } else { "behind" };
    match reason {
        "clock" => anyhow!("this host's clock is wrong: it is {:.0} s {side} the verifier's", ahead.abs()),
        "no_mandate" => anyhow!("refused: no_mandate: the tenant's sponsor has not reached this verifier"),
        _ => anyhow!("refused: {reason}"),
    }
}
