//! What the holder's TPM does with its endorsement key and its attestation keys.
//!
//! An attestation key is derived from the TPM's seed and a label, so it needs no storage. A holder that uses
//! one label for each tenant shows each a different key.

use std::ops::Range;

use super::device::{Command, PASSWORD, blame_parameter, reader};
use super::public::{self, ENDORSEMENT, Public};
use super::quote::Attested;
use super::{Credential, Identity, NULL, Pcrs, Quote, Tpm, pcrs, write};
use crate::files::Version;
use crate::x509::{self, Certificate};
use crate::{Base64, Error, Reason};

/// Where the TCG puts an endorsement certificate and, if it is kept, its key. P-256 is the faster to derive.
const ENDORSEMENTS: [(u32, u32); 2] = [(0x01c0_000a, 0x8101_0002), (0x01c0_0002, 0x8101_0001)];
const INTERMEDIATES: Range<u32> = 0x01c0_0100..0x01c0_0108;
const NV_CHUNK: u16 = 512;
const NO_SUCH_HANDLE: u32 = 0x18b;
const QUOTE_ATTEMPTS: usize = 5;

impl Tpm {
    pub fn identity(&mut self, label: &str) -> Result<Identity, Error> {
        let mut certificates = vec![Base64(self.endorsement_certificate()?.0.der)];
        let mut joined = Vec::new();
        for index in INTERMEDIATES {
            let Some(part) = self.read_index(index)? else { break };
            joined.extend(part);
        }
        let mut rest = &joined[..];
        while let Ok(certificate) = x509::first_der(rest) {
            certificates.push(Base64(certificate.into()));
            rest = &rest[certificate.len()..];
        }
        let (_, key) = self.tidily(|tpm| tpm.attestation_key(label))?;
        Ok(Identity { version: Version, certificates, attestation_key: Base64(key) })
    }

    /// Returns the credential's secret.
    pub fn activate(&mut self, label: &str, credential: &Credential) -> Result<Vec<u8>, Error> {
        self.tidily(|tpm| {
            let keys = [tpm.attestation_key(label)?.0, tpm.endorsement_key()?];
            let session = tpm.policy_session()?;
            let unlimited = write().sized(&[]).sized(&[]).sized(&[]).u32(0);
            tpm.run(Command("PolicySecret", 0x151), &[ENDORSEMENT, session], &[PASSWORD], unlimited)?;
            let parameters = write().sized(&credential.blob).sized(&credential.seed);
            let answer = tpm
                .run(Command("ActivateCredential", 0x147), &keys, &[PASSWORD, session], parameters)
                .map_err(blame_parameter(Reason::OtherTpm, "the credential is for another TPM or label"))?;
            Ok(reader(&answer).sized()?.into())
        })
    }

    /// The quote has no event log yet.
    pub fn quote(&mut self, label: &str, pcrs: Pcrs, data: &[u8; 32]) -> Result<Quote, Error> {
        self.tidily(|tpm| {
            let (handle, public) = tpm.attestation_key(label)?;
            let attestation_key = Base64(Public::parse(&public)?.key.info());
            // A PCR can change between reading and quoting.
            for _ in 0..QUOTE_ATTEMPTS {
                let values = tpm.read_pcrs(pcrs)?;
                let parameters = write().sized(data).u16(NULL).raw(&pcrs.selection());
                let answer = tpm.run(Command("Quote", 0x158), &[handle], &[PASSWORD], parameters)?;
                let mut answer = reader(&answer);
                let message = answer.sized()?;
                let signature = answer.rest();
                let (_scheme, _r, _s) = (answer.be32()?, answer.sized()?, answer.sized()?);
                let signature = Base64(signature[..signature.len() - answer.rest().len()].into());
                if Attested::parse(message)?.digest == pcrs::digest(&values) {
                    let message = Base64(message.into());
                    return Ok(Quote {
                        message,
                        signature,
                        attestation_key,
                        pcrs: values,
                        event_logs: Vec::new(),
                    });
                }
            }
            Err(Reason::StateChanged.because("the PCRs keep changing").into())
        })
    }

    fn attestation_key(&mut self, label: &str) -> Result<(u32, Vec<u8>), Error> {
        self.primary(ENDORSEMENT, &public::attestation_key(label))
    }

    fn endorsement_key(&mut self) -> Result<u32, Error> {
        let (certificate, kept) = self.endorsement_certificate()?;
        let certified = certificate.public_key()?;
        let is_certified = |public: &[u8]| Public::parse(public).is_ok_and(|public| public.key == certified);
        if let Some(public) = self.describe(Command("ReadPublic", 0x173), kept)?
            && is_certified(&public)
        {
            return Ok(kept);
        }
        let (handle, public) = self.primary(ENDORSEMENT, &public::endorsement_key(&certified))?;
        Reason::Unsupported
            .unless(is_certified(&public), "the endorsement key is not of a standard template")?;
        Ok(handle)
    }

    fn endorsement_certificate(&mut self) -> Result<(Certificate, u32), Error> {
        for (index, kept) in ENDORSEMENTS {
            if let Some(padded) = self.read_index(index)? {
                return Ok((Certificate::parse(x509::first_der(&padded)?)?, kept));
            }
        }
        Err(Reason::Unsupported
            .because("the TPM has no endorsement certificate for RSA 2048 or P-256")
            .into())
    }

    fn read_index(&mut self, index: u32) -> Result<Option<Vec<u8>>, Error> {
        let Some(public) = self.describe(Command("NV_ReadPublic", 0x169), index)? else { return Ok(None) };
        let mut public = reader(&public);
        let (_head, _policy, size) = (public.take(10)?, public.sized()?, public.be16()?);
        let mut content = Vec::new();
        for offset in (0..size).step_by(NV_CHUNK.into()) {
            let part = write().u16(NV_CHUNK.min(size - offset)).u16(offset);
            let answer = self.run(Command("NV_Read", 0x14e), &[index; 2], &[PASSWORD], part)?;
            content.extend(reader(&answer).sized()?);
        }
        Ok(Some(content))
    }

    fn describe(&mut self, command: Command, handle: u32) -> Result<Option<Vec<u8>>, Error> {
        match self.run(command, &[handle], &[], write()) {
            Err(Error::Tpm { code: NO_SUCH_HANDLE, .. }) => Ok(None),
            answer => Ok(Some(reader(&answer?).sized()?.into())),
        }
    }
}
