//! Times a verifier in memory, on one core: both datagrams of each attestation, with all their cryptography.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde::Serialize;
use weir_assay::Scheme;
use weir_attest::files::Version;
use weir_attest::tpm::{Authority, PcrValues, Pcrs, Quote};
use weir_attest::{Allowed, Base64, Facts, Hex, Key, Level, Role, random, sha256};
use weir_contract::Signed;
use weir_module::{Kind, Proof, Rules, claim};
use weir_wire::Time;

use crate::TenantId;
use crate::mandate::{Mandate, Offer, Terms};
use crate::messages::{Cookie, Message, Request};
use crate::verifier::counter::{Counter, Outcome};

#[derive(Serialize)]
pub struct Report {
    pub scheme: &'static str,
    pub attestations_per_second: f64,
    /// For each of an attestation's two datagrams.
    pub ns_per_packet: f64,
    pub attestations: usize,
    pub granted: usize,
    pub refused: usize,
    pub request_bytes: usize,
}

/// A tenant, its CA and a verifier. Quotes are signed by keys in memory, and are laid out as a TPM's.
pub(crate) struct Rig {
    pub(crate) counter: Counter,
    pub(crate) tenant: TenantId,
    pub(crate) date: Duration,
    pub(crate) pcrs: PcrValues,
    pub(crate) key: Key,
    pub(crate) terms: Terms,
    ca: Authority,
}

pub fn run(scheme: Scheme, attestations: usize) -> Result<Report> {
    let rig = Rig::new(scheme)?;
    let prepare = |number: usize| -> Result<_> {
        let from = IpAddr::from(Ipv4Addr::from_bits(0xc612_0000 + number as u32 % (1 << 17)));
        let request = rig.request(&Key::generate(), rig.tenant, rig.cookie(from)?, random())?;
        Ok((from, rig.hello(0), Message::Request(request.into()).encode([0; 8])))
    };
    let clients = (0..attestations).map(prepare).collect::<Result<Vec<_>>>()?;
    let (start, mut granted) = (Instant::now(), 0);
    for (from, hello, request) in &clients {
        let time = (rig.date, Time(0) + start.elapsed());
        std::hint::black_box(rig.counter.answer(time, *from, hello));
        granted +=
            usize::from(matches!(rig.counter.answer(time, *from, request), (Outcome::Granted(_), Some(_))));
    }
    let seconds = start.elapsed().as_secs_f64();
    Ok(Report {
        scheme: scheme.name(),
        attestations_per_second: granted as f64 / seconds,
        ns_per_packet: 1e9 * seconds / (2 * attestations) as f64,
        attestations,
        granted,
        refused: attestations - granted,
        request_bytes: clients.iter().map(|client| client.2.len()).max().unwrap_or(0),
    })
}

impl Rig {
    pub(crate) fn new(scheme: Scheme) -> Result<Self> {
        let (key, ca) = (Key::generate(), Authority::new(Key::generate()));
        let pcrs: PcrValues =
            Pcrs::USUAL.iter().map(|index| (index, Hex(sha256(&[&[index]]).into()))).collect();
        let entry = Allowed::exactly("agent", Some(Role::Agent), &Facts::of_pcrs(&[], &pcrs));
        let appraisal =
            format!("lowest_level = 'simulated'\nroots.tpm_authorities = '''\n{}'''\n{entry}", ca.root()?);
        let rules = Rules {
            kind: Kind::Limiter,
            programs: Vec::new(),
            cgroups: Vec::new(),
            host_packets_per_second: None,
        };
        let offer = Offer {
            rules,
            lowest_level: Level::Simulated,
            entries: Vec::new(),
            priority: 0,
            packets: 1000,
            seconds: 1,
        };
        let is_asymmetric = scheme == Scheme::Asymmetric;
        let terms =
            Terms { version: Version, is_asymmetric, token_seconds: 3600, appraisal, offers: vec![offer] };
        let tenant = TenantId::of(&key.public());
        let rig = Self {
            counter: Counter::new(&[tenant]),
            tenant,
            date: weir_contract::now(),
            pcrs,
            key,
            terms,
            ca,
        };
        rig.counter.accept(&rig.key.public(), rig.mandate()?)?;
        Ok(rig)
    }

    pub(crate) fn mandate(&self) -> Result<Mandate> {
        Ok(Mandate {
            version: Version,
            terms: Signed::new(&self.terms, &self.key)?,
            verifier: 1,
            serial: 0,
            secret: Base64(random().into()),
            expires: self.date.as_secs() as u32 + 7200,
            revoked: Vec::new(),
        })
    }

    pub(crate) fn hello(&self, ahead_ms: u64) -> Vec<u8> {
        Message::Hello { tenant: self.tenant, clock_ms: self.date.as_millis() as u64 + ahead_ms }
            .encode([0; 8])
    }

    pub(crate) fn cookie(&self, from: IpAddr) -> Result<Cookie> {
        let answer =
            self.counter.answer((self.date, Time(0)), from, &self.hello(0)).1.context("no answer")?;
        let Some((_, Message::Challenge(cookie))) = Message::decode(&answer, |_| false) else {
            bail!("no challenge")
        };
        Ok(cookie)
    }

    /// `signer` is the attestation key, and its certificate names `certified_for`.
    pub(crate) fn request(
        &self,
        signer: &Key,
        certified_for: TenantId,
        cookie: Cookie,
        key: [u8; 32],
    ) -> Result<Request> {
        let (data, values) =
            (claim(&self.tenant.0, Kind::Limiter, &cookie, &key).digest(), self.pcrs.values());
        let selected = self.pcrs.keys().fold(0u32, |all, index| all | 1 << index).to_le_bytes();
        let digest = sha256(&values.map(|value| &value[..]).collect::<Vec<_>>());
        // A TPMS_ATTEST: the signer's name, the data, clock and firmware, the PCRs and their digest.
        let head = [&b"\xffTCG\x80\x18\0\x22"[..], &[0; 34], &[0, 32], &data, &[0; 25]].concat();
        let message = [&head[..], &[0, 0, 0, 1, 0, 0x0b, 3], &selected[..3], &[0, 32], &digest].concat();
        let pair =
            EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, signer.to_der(), &SystemRandom::new());
        let signed = pair.ok().and_then(|pair| pair.sign(&SystemRandom::new(), &message).ok());
        let signed = signed.ok_or_else(|| anyhow!("cannot sign"))?;
        let (r, s) = signed.as_ref().split_at(32);
        let signature = Base64([&[0, 0x18, 0, 0x0b, 0, 32], r, &[0, 32], s].concat());
        let (attestation_key, now) = (signer.public(), self.date.as_secs());
        let certificate =
            self.ca.certify_for(&certified_for.hex(), (&attestation_key, false), now..now + 86_400)?;
        let quote = Quote {
            message: Base64(message),
            signature,
            attestation_key,
            pcrs: self.pcrs.clone(),
            event_logs: Vec::new(),
        };
        Ok(Request {
            tenant: self.tenant,
            cookie,
            kind: Kind::Limiter,
            certificate,
            proof: Proof { key, quote },
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, attestations_per_second, granted, refused, request_bytes, .. } = self;
        writeln!(
            f,
            "{attestations_per_second:.0} attestations a second on one core, in the {scheme} scheme"
        )?;
        writeln!(f, "{granted} granted, {refused} refused; a request has {request_bytes} bytes")
    }
}
