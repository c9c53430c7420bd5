//! The services behind attested senders. `docs/attested.md` is the reference.
//!
//! A tenant's [`sponsor`] attests each [`verifier`] and gives it a mandate, and tells gates whose tokens to accept. The
//! privacy [`ca`] gives each TPM one identity for each tenant. A [`client`] takes that to a verifier for its token.
#![forbid(unsafe_code)]

pub mod bench;
pub mod ca;
pub mod client;
mod mandate;
mod messages;
pub mod sponsor;
mod tenant;
pub mod verifier;

use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result};
pub use tenant::TenantId;
use weir_attest::channel::{Channel, Endpoint};

/// The UDP port on which a verifier answers clients, unless it is told otherwise.
pub const PORT: u16 = 7446;
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
const CALL_PATIENCE: Duration = Duration::from_secs(30);

pub use weir_contract::now;

/// Since 1970.
pub fn now_seconds() -> u32 {
    weir_contract::now().as_secs() as u32
}

fn connect(endpoint: Endpoint, address: SocketAddr) -> Result<Channel> {
    let socket = TcpStream::connect_timeout(&address, CONNECT_PATIENCE).context("cannot connect")?;
    let mut channel = endpoint.connect(socket)?;
    channel.finish_within(CALL_PATIENCE);
    Ok(channel)
}
