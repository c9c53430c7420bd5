//! Writing a policy from evidence that is known to be good.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use weir_attest::tpm::{Image, Pcrs};
use weir_attest::{Allowed, Facts, Hex, Kind, Level, Policy, Role, Roots, files, read_public_key};

use super::submitted::Submitted;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Evidence, a report or an event log of a machine in a good state. Without it, any measurement is allowed
    #[arg(long, value_name = "FILE")]
    evidence: Option<PathBuf>,
    /// Allow only this unified kernel image, on the firmware that the evidence shows
    #[arg(long, value_name = "FILE", requires = "evidence")]
    image: Option<PathBuf>,
    /// Allow only an appliance whose owner has this key
    #[arg(long, value_name = "FILE", requires = "image")]
    owner: Option<PathBuf>,
    /// Allow only this TPM, as `connect` and `certify` name it; can be repeated
    #[arg(long, value_name = "HEX", requires = "evidence")]
    tpm_id: Vec<Hex>,
    /// The entry's role, in place of the evidence's. An image needs --tpm-id unless this is agent
    #[arg(long, requires = "evidence")]
    role: Option<Role>,
    /// What results call the entry
    #[arg(long, default_value = "first")]
    name: String,
    /// By default the highest that such evidence can have on hardware
    #[arg(long, value_name = "LEVEL")]
    lowest_level: Option<Level>,
    /// Trust this TPM vendor's certificates; can be repeated
    #[arg(long, value_name = "FILE")]
    tpm_vendor: Vec<PathBuf>,
    /// The same for software TPMs
    #[arg(long, value_name = "FILE")]
    tpm_simulator: Vec<PathBuf>,
    /// The same for authorities that certify attestation keys
    #[arg(long, value_name = "FILE")]
    tpm_authority: Vec<PathBuf>,
}

pub(super) fn run(args: &Args, json: bool) -> Result<ExitCode> {
    let (entry, facts) = args.evidence.as_deref().map(|evidence| args.entry(evidence)).transpose()?.unzip();
    let highest = match entry.as_ref().map(|entry| (entry.kind, entry.is_appliance())) {
        None | Some((Kind::Tpm, false)) => Level::TpmHost,
        Some((Kind::Tpm, true)) => Level::TpmAppliance,
        Some((Kind::Sgx, _)) => Level::Sgx,
        Some((Kind::Tdx | Kind::Snp, _)) => Level::Cvm,
    };
    let mut text = format!("version = 1\nlowest_level = \"{}\"\n", args.lowest_level.unwrap_or(highest));
    text += &entry.map_or("any_measurement = true\n".into(), |entry| format!("\n{entry}"));
    if let Some(facts) = facts.filter(|facts| !facts.versions.is_empty()) {
        text += "\n[platform]\n";
        facts.versions.iter().try_for_each(|(name, version)| writeln!(text, "{name} = {version}"))?;
    }
    text += "\n[roots]\n";
    let roots = [
        ("vendors", &args.tpm_vendor),
        ("simulators", &args.tpm_simulator),
        ("authorities", &args.tpm_authority),
    ];
    for (key, paths) in roots.into_iter().filter(|(_, paths)| !paths.is_empty()) {
        let pem = paths.iter().map(|path| files::read_as(path, Roots::parse).map(|roots| roots.to_pem()));
        writeln!(text, "tpm_{key} = \"\"\"\n{}\"\"\"", pem.collect::<Result<String, _>>()?)?;
    }
    Policy::parse("the new policy", &text)?;
    super::print_text("policy", &text, json)
}

pub(super) fn predict(path: &Path, json: bool) -> Result<ExitCode> {
    let image = measure(path)?;
    let text = format!(
        "boot = [\n    \"{}\", # the image\n    \"{}\", # its kernel\n]\n",
        image.image, image.kernel
    );
    output::print(&image, &text, json)
}

impl Args {
    fn entry(&self, path: &Path) -> Result<(Allowed, Facts)> {
        let (mut facts, submitted) =
            files::read_as(path, |bytes| Submitted::parse(bytes).and_then(|it| Ok((it.facts()?, it))))?;
        ensure!(
            facts.kind == Kind::Tpm || self.tpm_id.is_empty(),
            "{}: this is not from a TPM",
            path.display()
        );
        if let Submitted::Log(_) = submitted {
            // An entry that pins what is not quoted matches nothing.
            facts.measurements.retain(|name, _| Pcrs::USUAL.iter().any(|pcr| *name == format!("pcr{pcr}")));
        }
        let role = self.role.or(submitted.role());
        let is_placed = self.image.is_none() || !self.tpm_id.is_empty() || role == Some(Role::Agent);
        ensure!(is_placed, "--image needs --tpm-id, unless the role is agent");
        let entry = match &self.image {
            Some(image) => Allowed::appliance(&self.name, role, &facts, measure(image)?.boot()),
            None => Allowed::exactly(&self.name, role, &facts),
        };
        let owner = self.owner.as_ref().map(|file| files::read_as(file, read_public_key)).transpose()?;
        let entry = owner.iter().fold(entry, Allowed::owned_by);
        Ok((Allowed { tpm_ids: self.tpm_id.clone(), ..entry }, facts))
    }
}

fn measure(path: &Path) -> Result<Image> {
    Ok(Image::measure(&files::read_within(path, Image::MAX_BYTES)?)
        .map_err(|refusal| refusal.of(path.display()))?)
}
