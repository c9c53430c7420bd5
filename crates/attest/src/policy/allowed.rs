//! Allowed measurements, and the search for the entry that a report matches.

use std::collections::BTreeMap;
use std::fmt;

use crate::tpm::{self, appliance};
use crate::{Appraisal, Facts, Hex, Kind, Policy, Reason, Refusal, Report, Role, intel, snp};

/// One thing that may run. It is displayed as a policy's entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowed {
    pub name: String,
    pub kind: Kind,
    /// Any role, if there is none.
    pub role: Option<Role>,
    /// All must match. Those that are not named are free.
    pub measurements: BTreeMap<String, Hex>,
    /// For an appliance: the digests of all programs that the firmware starts, the image's first.
    pub boot: Vec<Hex>,
    /// The TPMs that may sign, or any. An appliance needs them, since any TPM on another board can be fed its digests.
    pub tpm_ids: Vec<Hex>,
}

impl Allowed {
    /// Pins all that a report says.
    pub fn exactly(name: &str, role: Option<Role>, facts: &Facts) -> Self {
        let mut measurements = facts.measurements.clone();
        measurements.retain(|name, _| Self::length_of(facts.kind, name).is_some());
        Self {
            name: name.into(),
            kind: facts.kind,
            role,
            measurements,
            boot: Vec::new(),
            tpm_ids: Vec::new(),
        }
    }

    /// Pins a machine's firmware as a report gives it, and what may boot on it.
    pub fn appliance(name: &str, role: Option<Role>, facts: &Facts, boot: Vec<Hex>) -> Self {
        let mut entry = Self { boot, ..Self::exactly(name, role, facts) };
        entry.measurements.retain(|name, _| appliance::FIRMWARE.contains(&name.as_str()));
        entry
    }

    pub fn is_appliance(&self) -> bool {
        !self.boot.is_empty()
    }

    /// A privacy CA names no TPM, so an agent's appliance may run on any that it certifies.
    pub(super) fn needs_tpm_ids(&self) -> bool {
        self.is_appliance() && self.role != Some(Role::Agent)
    }

    /// The names and lengths of what an entry can pin. The first names the code, except on a TPM.
    pub(super) fn fields(kind: Kind) -> Vec<(String, usize)> {
        let fields = match kind {
            Kind::Tpm => return tpm::Pcrs::LASTING.iter().map(|index| (format!("pcr{index}"), 32)).collect(),
            Kind::Sgx => intel::SGX_FIELDS,
            Kind::Tdx => intel::TDX_FIELDS,
            Kind::Snp => snp::FIELDS,
        };
        fields.iter().map(|&(name, _, length)| (name.into(), length)).collect()
    }

    pub(super) fn length_of(kind: Kind, name: &str) -> Option<usize> {
        Self::fields(kind).into_iter().find(|field| field.0 == name).map(|field| field.1)
    }

    fn check(&self, Appraisal { facts, tpm_id, .. }: &Appraisal, report: &Report) -> Result<(), Refusal> {
        if self.needs_tpm_ids() || !self.tpm_ids.is_empty() {
            let id = tpm_id.as_ref().ok_or_else(|| Reason::UnknownTpm.because("nothing names the TPM"))?;
            Reason::UnknownTpm
                .unless(self.tpm_ids.contains(id), format_args!("the TPM {id} is not listed"))?;
        }
        for (name, pinned) in &self.measurements {
            let is_firmware = self.is_appliance() && appliance::FIRMWARE.contains(&name.as_str());
            let reason = if is_firmware { Reason::UnknownFirmware } else { Reason::UnknownMeasurement };
            let found = facts.measurements.get(name);
            let found = found.ok_or_else(|| reason.because(format_args!("{name} is not in the report")))?;
            reason.unless(found == pinned, format_args!("{name} is {found}, not {pinned}"))?;
        }
        match report {
            Report::Tpm(quote) if self.is_appliance() => appliance::check(quote, &self.boot),
            _ => Ok(()),
        }
    }
}

impl Policy {
    /// Appliances are tried first, since they give the higher level. A refusal speaks of the nearest entry.
    pub(crate) fn find_allowed(
        &self,
        genuine: &Appraisal,
        report: &Report,
        role: Option<Role>,
    ) -> Result<Option<&Allowed>, Refusal> {
        let facts = &genuine.facts;
        let applies =
            |entry: &&Allowed| entry.kind == facts.kind && entry.role.is_none_or(|own| Some(own) == role);
        let mut entries: Vec<_> = self.allowed.iter().filter(applies).collect();
        entries.sort_by_cached_key(|entry| {
            let differing =
                entry.measurements.iter().filter(|pin| facts.measurements.get(pin.0) != Some(pin.1));
            (differing.count(), !entry.is_appliance())
        });
        let mut nearest = None;
        for entry in entries {
            match entry.check(genuine, report) {
                Ok(()) => return Ok(Some(entry)),
                Err(refusal) => nearest.get_or_insert_with(|| refusal.of(weir_text::quote(&entry.name))),
            };
        }
        if self.any_measurement {
            return Ok(None);
        }
        Err(nearest.unwrap_or_else(|| {
            let role = role.map_or("no role".into(), |role| format!("the role {role}"));
            Reason::UnknownMeasurement
                .because(format_args!("the policy has no {} entry for {role}", facts.kind))
        }))
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "[[{}]]", if self.is_appliance() { "appliance" } else { self.kind.name() })?;
        // JSON's escapes are TOML's too.
        writeln!(f, "name = {}", serde_json::Value::from(self.name.replace(char::is_control, " ")))?;
        self.role.iter().try_for_each(|role| writeln!(f, "role = \"{role}\""))?;
        for (key, list) in [("tpm_id", &self.tpm_ids), ("boot", &self.boot)] {
            if !list.is_empty() {
                let digests: String = list.iter().map(|digest| format!("    \"{digest}\",\n")).collect();
                writeln!(f, "{key} = [\n{digests}]")?;
            }
        }
        let names = Self::fields(self.kind);
        let mut pins = names.iter().filter_map(|(name, _)| self.measurements.get_key_value(name));
        pins.try_for_each(|(name, value)| writeln!(f, "{name} = \"{value}\""))
    }
}
