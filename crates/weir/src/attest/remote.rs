//! Both ends of an attested channel that carries nothing but the attestation.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use weir_attest::channel::Endpoint;
use weir_attest::{Attester, Claim, Error, Key, Nonce, Role};

use super::holder::Shown;
use super::verify::{Judge, Verdict};
use crate::output;

const SERVERS: usize = 8;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// An address and port, such as 192.0.2.1:7444
    listen: SocketAddr,
    #[command(flatten)]
    shown: Shown,
}

#[derive(clap::Args)]
pub(crate) struct Connect {
    /// An address and port
    address: SocketAddr,
    /// The role that the other machine must have
    #[arg(long, default_value = "gate")]
    role: Role,
    #[command(flatten)]
    judge: Judge,
    /// Write the evidence to a new file, if it is accepted
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

/// Shows this machine's evidence to all who connect.
pub(crate) struct Answerer {
    pub address: SocketAddr,
    listener: TcpListener,
    key: Key,
    attester: Attester,
    role: Role,
}

pub(super) fn serve(args: &Serve, json: bool) -> Result<ExitCode> {
    let answerer = Answerer::bind(args.listen, &args.shown)?;
    let address = answerer.address;
    output::print(&json!({ "listening": address }), &format_args!("listening on {address}\n"), json)?;
    answerer.answer();
    Ok(ExitCode::FAILURE)
}

impl Answerer {
    pub(crate) fn bind(listen: SocketAddr, shown: &Shown) -> Result<Self> {
        let (key, attester, role) = (Key::generate(), shown.attester()?, shown.role);
        // A source that does not work should fail now, and not at the first caller.
        attester.attest(Claim { role, nonce: Nonce::fresh(), key: key.public() })?;
        let listener = TcpListener::bind(listen).with_context(|| listen.to_string())?;
        Ok(Self { address: listener.local_addr()?, listener, key, attester, role })
    }

    /// Never returns.
    pub(crate) fn answer(&self) {
        let endpoint = Endpoint { shows: Some((&self.attester, self.role)), ..Endpoint::new(&self.key) };
        let answer_all = || {
            loop {
                let accepted =
                    self.listener.accept().inspect_err(|error| tracing::error!("{}: {error}", self.address));
                // Without free descriptors the error would repeat at once.
                let Ok((socket, peer)) = accepted else {
                    std::thread::sleep(Duration::from_secs(1));
                    continue;
                };
                match endpoint.accept(socket).map(|channel| channel.close()) {
                    Ok(_) => tracing::info!("{peer}: attested"),
                    Err(error) => tracing::warn!("{peer}: {error}"),
                }
            }
        };
        std::thread::scope(|scope| (0..SERVERS).for_each(|_| _ = scope.spawn(answer_all)));
    }
}

pub(super) fn connect(args: &Connect, json: bool) -> Result<ExitCode> {
    let (policy, context, key) = (args.judge.policy()?, args.judge.context()?, Key::generate());
    let endpoint = Endpoint { demands: Some((&policy, args.role, &context)), ..Endpoint::new(&key) };
    let (began, address) = (Instant::now(), args.address);
    let socket = TcpStream::connect_timeout(&address, CONNECT_WITHIN).context(address)?;
    let attested = match endpoint.connect(socket) {
        Err(Error::Refused(refusal)) => Err(refusal.of(address)),
        channel => {
            Ok(channel.context(address)?.peer().attested.clone().context("the peer was not attested")?)
        }
    };
    let milliseconds = began.elapsed().as_micros() as f64 / 1000.0;
    if let (Ok((_, evidence)), Some(path)) = (&attested, &args.save) {
        super::create(path, 0o644, &serde_json::to_vec(evidence)?)?;
    }
    let mut verdict = Verdict::new(attested.map(|attested| attested.0), true, None);
    verdict.milliseconds = Some(milliseconds);
    verdict.print(json)
}
