//! The listener for the attested channel. A TPM and the channel both block, so each connection has a thread.

use std::io::Write;
use std::net::{IpAddr, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, Bytes};
use http_body_util::BodyExt;
use hyper::header::AUTHORIZATION;
use hyper::service::Service;
use hyper::{Request, StatusCode};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::runtime::Handle;

use weir_attest::channel::Endpoint;

use super::routes::Parties;
use super::{Peer, Seat, Seats};
use crate::attested::{AS_PARTY, MAX_QUESTION_BYTES, PATIENCE, Question, Reply, Shown};

struct Answerer {
    shown: Shown,
    router: Router,
    parties: Option<Parties>,
    runtime: Handle,
}

pub(super) async fn accept(listener: TcpListener, shown: Shown, router: Router, parties: Option<Parties>) {
    let answerer = Arc::new(Answerer { shown, router, parties, runtime: Handle::current() });
    let seats = Seats::default();
    loop {
        let (stream, address, seat) = seats.next_remote(&listener).await;
        let answerer = answerer.clone();
        let work = move || {
            let answered = stream
                .into_std()
                .map_err(Into::into)
                .and_then(|stream| answerer.answer(stream, address, seat));
            answered.unwrap_or_else(|error| {
                tracing::debug!("the attested channel with {address} failed: {error}")
            });
        };
        std::thread::Builder::new().name("control-attest".into()).spawn(work).ok();
    }
}

impl Answerer {
    fn answer(&self, stream: TcpStream, address: IpAddr, seat: Seat) -> Result<()> {
        stream.set_nonblocking(false)?;
        let shows = Some((&self.shown.attester, self.shown.role));
        let mut channel = Endpoint {
            shows,
            patience: PATIENCE,
            favours: self.shown.operator.as_ref(),
            ..Endpoint::new(&self.shown.key)
        }
        .accept(stream)?;
        channel.finish_within(PATIENCE);
        let Question { method, target, token, body } = channel.receive(MAX_QUESTION_BYTES)?;

        if let Some(parties) = self.parties.as_ref().filter(|_| (&*method, &*target) == AS_PARTY) {
            channel.send(&Reply { status: StatusCode::OK.as_u16(), length: 0 })?;
            parties(&mut channel, address)?;
            return Ok(channel.close()?);
        }

        let is_operator = self.shown.operator.as_ref() == Some(&channel.peer().key);
        let name = if is_operator { format!("the operator's key at {address}") } else { address.to_string() };
        let peer = Arc::new(Peer { name, remote: true, is_operator, _seat: seat });
        let mut request = Request::builder().method(&*method).uri(target).extension(peer.clone());
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let (status, body) = self.call(request.body(body.0.into())?)?;

        channel.finish_within(PATIENCE);
        channel.send(&Reply { status, length: body.len() as u64 })?;
        channel.write_all(&body)?;
        Ok(channel.close()?)
    }

    /// As a task of the server's, so that it ends when the server does.
    fn call(&self, request: Request<Body>) -> Result<(u16, Bytes)> {
        let called = TowerToHyperService::new(self.router.clone()).call(request);
        self.runtime.block_on(self.runtime.spawn(async move {
            let (head, body) = called.await?.into_parts();
            Ok((head.status.as_u16(), body.collect().await?.to_bytes()))
        }))?
    }
}
