//! The module's end of the line.

use std::io::{self, BufReader, Read, Write};

use serde::{Deserialize, Serialize};
use weir_attest::tpm::{Pcrs, Sealed, Tpm};
use weir_attest::{Base64, Error, Reader, Reason, Refusal, random, sha256};

use crate::frames::{self, Holding, Request};
use crate::grant::Mailbox;
use crate::monitor::Monitor;
use crate::{Grant, Kind, Platform, Spent};

/// Where a module runs.
#[derive(Clone, Copy)]
pub enum Home {
    /// Beside the agent, whose TPM it uses once. It then calls this, which takes its privileges away.
    Process(fn() -> io::Result<()>),
    /// In a measured VM with a TPM of its own. It stores nothing, since its host could hand it a key of its own choice.
    Machine,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Start {
    pub platform: Platform,
    /// Since 1970.
    pub second: u32,
    pub saved: Option<Saved>,
    pub spent: Option<Spent>,
}

/// A grant that outlasts the process, under a key that only the same measured state can unseal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    sealed: Sealed,
    /// The storage key hides many grants, each under a hash with a salt of its own.
    salt: Base64,
    grant: Option<Base64>,
}

struct Module {
    monitor: Monitor,
    /// Only in a machine.
    platform: Option<Platform>,
    /// Only in a process.
    storage: Option<([u8; 32], Sealed)>,
    mailbox: Option<Mailbox>,
}

/// Returns when the agent has gone, or has sent what is no request.
pub fn serve(stream: impl Read + Write, home: Home) -> io::Result<()> {
    let (mut stream, mut body, mut module) =
        (BufReader::with_capacity(1 << 17, stream), Vec::new(), None::<Module>);
    loop {
        let kind = match frames::read(&mut stream, &mut body) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            read => read?,
        };
        let answer = match (kind, &mut module) {
            (frames::PACKETS, Some(module)) => module.mark(&body).map_err(io::Error::other)?,
            (_, Some(module)) => module.answer(read_request(&body)?)?,
            (_, None) => {
                let request = read_request(&body);
                if let Err(cause) = &request {
                    frames::write(stream.get_mut(), kind, &encode(Err::<(), _>(cause))?)?;
                }
                let Request::Start { start, .. } = request? else {
                    return Err(io::Error::other("the module has not been started"));
                };
                let started = Module::start(*start, home);
                if let Home::Process(confine) = home {
                    confine()?;
                }
                encode(started.map(|(started, holding)| {
                    module = Some(started);
                    holding
                }))?
            }
        };
        frames::write(stream.get_mut(), kind, &answer)?;
    }
}

impl Module {
    fn start(Start { platform, second, saved, spent }: Start, home: Home) -> Result<(Self, Holding), Error> {
        let monitor = Monitor::new(platform.kind, second, spent);
        let mut module = Self { monitor, platform: None, storage: None, mailbox: None };
        if let Home::Machine = home {
            if platform.kind == Kind::Attributor {
                return Err(Reason::Unsupported
                    .because("a VM cannot see which program sent a packet")
                    .into());
            }
            module.platform = Some(Platform { tpm: Tpm::DEVICE.into(), pcrs: Pcrs::USUAL, ..platform });
            return Ok((module, Holding::default()));
        }
        // Anyone can seal a key to any state, so the old one only reads, and never hides a new grant.
        let (mut tpm, key) = (platform.open()?, random());
        module.storage = Some((key, tpm.seal(platform.pcrs, &key)?));
        let mut restore = |Saved { sealed, salt, grant }: Saved| -> Result<Option<Holding>, Error> {
            let old = sha256(&[&tpm.unseal(&sealed)?, &salt]);
            Ok(grant.map(|hidden| module.hold(&Grant::reveal(&old, &hidden)?)).transpose()?)
        };
        let holding = match saved.map_or(Ok(None), &mut restore) {
            Ok(Some(holding)) => holding,
            other => {
                Holding { badge: None, saved: module.save(None), lost: other.err().map(|it| it.to_string()) }
            }
        };
        Ok((module, holding))
    }

    fn answer(&mut self, request: Request) -> io::Result<Vec<u8>> {
        match (request, self.platform.clone()) {
            (Request::Key, _) => encode(self.new_key()),
            (Request::Install(envelope), _) => {
                let mailbox =
                    self.mailbox.take().ok_or_else(|| Reason::WrongKey.because("no key was asked for"));
                encode(mailbox.and_then(|mailbox| self.hold(&mailbox.open(&envelope)?)))
            }
            (Request::Identity, Some(platform)) => encode(platform.identity()),
            (Request::Activate(credential), Some(platform)) => encode(platform.activate(&credential)),
            (Request::Prove(cookie), Some(platform)) => {
                encode(self.new_key().map_err(Error::from).and_then(|key| platform.prove(&cookie, key)))
            }
            _ => encode(Err::<(), _>("this module does not take that request")),
        }
    }

    /// Each seal follows its number. A packet that gets none has neither.
    fn mark(&mut self, batch: &[u8]) -> Result<Vec<u8>, Refusal> {
        let (mut reader, mut seals) = (Reader::new("the batch", batch), Vec::new());
        let second = reader.be32()?;
        while !reader.rest().is_empty() {
            let (origin, packet) = frames::take_packet(&mut reader)?;
            match self.monitor.mark(second, origin.as_ref(), packet) {
                Some(seal) => frames::put_sized(&mut seals, &[&seal.number.to_be_bytes(), &seal.bytes]),
                None => frames::put_sized(&mut seals, &[]),
            }
        }
        Ok(seals)
    }

    fn new_key(&mut self) -> Result<[u8; 32], Refusal> {
        Ok(self.mailbox.insert(Mailbox::new()?).public)
    }

    fn hold(&mut self, grant: &Grant) -> Result<Holding, Refusal> {
        self.monitor.install(grant)?;
        Ok(Holding { badge: Some(grant.badge.clone()), saved: self.save(Some(grant)), lost: None })
    }

    fn save(&self, grant: Option<&Grant>) -> Option<Saved> {
        let (key, sealed) = self.storage.as_ref()?;
        let salt = Base64(random().into());
        let grant = grant.map(|grant| grant.hide(&sha256(&[key, &salt])));
        Some(Saved { sealed: sealed.clone(), salt, grant })
    }
}

fn read_request(body: &[u8]) -> io::Result<Request> {
    serde_json::from_slice(body).map_err(|error| io::Error::other(weir_text::printable(error)))
}

fn encode(outcome: Result<impl Serialize, impl ToString>) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&outcome.map_err(|error| error.to_string()))?)
}
