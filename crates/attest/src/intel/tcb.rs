//! How sound a platform's microcode, firmware and quoting enclave are, by Intel's documents.

use serde::Serialize;
use yasna::models::TaggedDerValue;

use super::documents::{Component, Identity, PlatformInfo, PlatformVersions, QuoterInfo, Rated};
use super::quote::{Body, Domain, Enclave, Quote};
use crate::named;
use crate::x509::Certificate;
use crate::{Reason, Refusal};

named! {
    /// In Intel's words.
    TcbStatus {
        UpToDate = "UpToDate",
        SwHardeningNeeded = "SWHardeningNeeded",
        ConfigurationNeeded = "ConfigurationNeeded",
        ConfigurationAndSwHardeningNeeded = "ConfigurationAndSWHardeningNeeded",
        OutOfDate = "OutOfDate",
        OutOfDateConfigurationNeeded = "OutOfDateConfigurationNeeded",
        Revoked = "Revoked",
    }
}

/// The state of all parts together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Tcb {
    pub status: TcbStatus,
    pub advisories: Vec<String>,
}

impl Tcb {
    pub(super) fn judge(&self, also_accepted: &[TcbStatus]) -> Result<(), Refusal> {
        let reason = match self.status {
            TcbStatus::Revoked => Reason::Revoked,
            status if status == TcbStatus::UpToDate || also_accepted.contains(&status) => return Ok(()),
            TcbStatus::OutOfDate | TcbStatus::OutOfDateConfigurationNeeded => Reason::OutdatedPlatform,
            _ => Reason::NeedsHardening,
        };
        let words: Vec<_> =
            [self.status.name()].into_iter().chain(self.advisories.iter().map(|id| &**id)).collect();
        Err(reason.because(format_args!("Intel rates the platform {}", words.join(", "))))
    }

    /// What any part needs, the whole needs.
    fn include<T>(&mut self, part: &str, level: Option<&Rated<T>>) -> Result<(), Refusal> {
        use TcbStatus::*;
        let level = level.ok_or_else(|| {
            Reason::OutdatedPlatform
                .because(format_args!("the {part} is older than every level that Intel lists"))
        })?;
        let any = |among: &[TcbStatus]| among.contains(&self.status) || among.contains(&level.tcb_status);
        let outdated = any(&[OutOfDate, OutOfDateConfigurationNeeded]);
        let configure =
            any(&[ConfigurationNeeded, ConfigurationAndSwHardeningNeeded, OutOfDateConfigurationNeeded]);
        let harden = any(&[SwHardeningNeeded, ConfigurationAndSwHardeningNeeded]);
        self.status = match (outdated, configure, harden) {
            _ if any(&[Revoked]) => Revoked,
            (true, true, _) => OutOfDateConfigurationNeeded,
            (true, false, _) => OutOfDate,
            (false, true, true) => ConfigurationAndSwHardeningNeeded,
            (false, true, false) => ConfigurationNeeded,
            (false, false, true) => SwHardeningNeeded,
            (false, false, false) => UpToDate,
        };
        self.advisories.extend_from_slice(&level.advisories);
        self.advisories.sort();
        self.advisories.dedup();
        Ok(())
    }

    fn include_version(&mut self, part: &str, identity: &Identity, version: u16) -> Result<(), Refusal> {
        let reached = identity.tcb_levels.iter().filter(|level| level.tcb.isvsvn <= version);
        self.include(part, reached.max_by_key(|level| level.tcb.isvsvn))
    }
}

pub(super) fn evaluate(
    quote: &Quote,
    pck: &Certificate,
    info: &PlatformInfo,
    quoter: &QuoterInfo,
) -> Result<Tcb, Refusal> {
    let platform = Platform::of(pck).ok_or_else(|| {
        Reason::BadCertificate.because("the PCK certificate does not describe its platform")
    })?;
    let ids = if matches!(quote.body, Body::Sgx(_)) { ("SGX", "QE") } else { ("TDX", "TD_QE") };
    Reason::WrongCollateral.unless(
        (&*info.id, &*quoter.identity.id) == ids
            && *info.fmspc == platform.family
            && *info.pce_id == platform.pce,
        format_args!("the collateral is for another platform: {} with FMSPC {}", info.id, info.fmspc),
    )?;
    Reason::WrongCollateral.unless(is_quoter(&quote.quoter, quoter), "the quoting enclave is not Intel's")?;

    let mut tcb = Tcb { status: TcbStatus::UpToDate, advisories: Vec::new() };
    tcb.include_version("quoting enclave", &quoter.identity, quote.quoter.version())?;
    match &quote.body {
        Body::Sgx(_) => tcb.include("platform", platform.level(info, |_| true))?,
        Body::Tdx(domain) => {
            for versions in domain.versions() {
                include_domain(&mut tcb, &platform, info, domain, versions)?;
            }
        }
    }
    Ok(tcb)
}

/// The first two versions are the TDX module's minor and major. From major 1 on, it is rated apart.
fn include_domain(
    tcb: &mut Tcb,
    platform: &Platform,
    info: &PlatformInfo,
    domain: &Domain,
    versions: &[u8],
) -> Result<(), Refusal> {
    let (minor, major) = (versions[0], versions[1]);
    let from = if major == 0 { 0 } else { 2 };
    let reaches = |level: &PlatformVersions| {
        level.tdxtcbcomponents.as_ref().is_some_and(|least| at_least(&versions[from..], &least[from..]))
    };
    tcb.include("platform", platform.level(info, reaches))?;
    let id = format!("TDX_{major:02X}");
    let module = match major {
        0 => info.tdx_module.as_ref(),
        _ => info.tdx_module_identities.iter().find(|module| module.id.eq_ignore_ascii_case(&id)),
    };
    let module = module.filter(|module| is(module, domain.module_signer(), domain.module_attributes()));
    let module = module
        .ok_or_else(|| Reason::WrongCollateral.because("the TDX module is not one that Intel lists"))?;
    if major == 0 { Ok(()) } else { tcb.include_version("TDX module", module, minor.into()) }
}

/// What the PCK certificate says.
struct Platform {
    family: Vec<u8>,
    pce: Vec<u8>,
    components: Vec<u8>,
    pce_version: u16,
}

impl Platform {
    fn of(pck: &Certificate) -> Option<Self> {
        let all = by_last_arc(pck.extension(&[1, 2, 840, 113741, 1, 13, 1])?)?;
        let versions = by_last_arc(&der(find(&all, 2)?))?;
        let number = |arc| crate::asn1::der(&der(find(&versions, arc)?), |number| number.read_u16()).ok();
        Some(Self {
            family: find(&all, 4)?.value().into(),
            pce: find(&all, 3)?.value().into(),
            components: (1..=16).map(|arc| number(arc)?.try_into().ok()).collect::<Option<_>>()?,
            pce_version: number(17)?,
        })
    }

    /// The highest level that it reaches.
    fn level<'a>(
        &self,
        info: &'a PlatformInfo,
        also: impl Fn(&PlatformVersions) -> bool,
    ) -> Option<&'a Rated<PlatformVersions>> {
        let reached = info.tcb_levels.iter().filter(|Rated { tcb, .. }| {
            at_least(&self.components, &tcb.sgxtcbcomponents) && self.pce_version >= tcb.pcesvn && also(tcb)
        });
        reached.max_by_key(|Rated { tcb, .. }| (&tcb.sgxtcbcomponents, tcb.pcesvn, &tcb.tdxtcbcomponents))
    }
}

fn is_quoter(enclave: &Enclave, info: &QuoterInfo) -> bool {
    is(&info.identity, enclave.signer(), enclave.attributes())
        && enclave.product() == info.isvprodid
        && masked_is(&enclave.misc_select(), &info.miscselect_mask, &info.miscselect)
}

fn is(identity: &Identity, signer: &[u8], attributes: &[u8]) -> bool {
    *identity.mrsigner == *signer && masked_is(attributes, &identity.attributes_mask, &identity.attributes)
}

fn masked_is(value: &[u8], mask: &[u8], expected: &[u8]) -> bool {
    value.len() == mask.len()
        && value.iter().zip(mask).map(|(value, mask)| value & mask).eq(expected.iter().copied())
}

fn at_least(versions: &[u8], least: &[Component]) -> bool {
    versions.iter().zip(least).all(|(version, least)| *version >= least.svn)
}

/// Intel's extension is a list of identifiers and values, and so is its part with the versions.
fn by_last_arc(list: &[u8]) -> Option<Vec<(u64, TaggedDerValue)>> {
    let read = crate::asn1::der(list, |list| {
        list.collect_sequence_of(|pair| {
            pair.read_sequence(|pair| {
                let arc = pair.next().read_oid()?.components().last().copied().unwrap_or_default();
                Ok((arc, pair.next().read_tagged_der()?))
            })
        })
    });
    read.ok()
}

fn find(list: &[(u64, TaggedDerValue)], arc: u64) -> Option<&TaggedDerValue> {
    list.iter().find(|pair| pair.0 == arc).map(|pair| &pair.1)
}

fn der(value: &TaggedDerValue) -> Vec<u8> {
    yasna::construct_der(|writer| writer.write_tagged_der(value))
}
