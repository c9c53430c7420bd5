//! Writing a policy from evidence that is known to be good.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use weir_attest::tpm::Image;
use weir_attest::{Allowed, Kind, Level, Policy, Roots, files};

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
    let entry = args.evidence.as_deref().map(|evidence| args.entry(evidence)).transpose()?;
    let highest = match entry.as_ref().map(|entry| (entry.kind, entry.is_appliance())) {
        None | Some((Kind::Tpm, false)) => Level::TpmHost,
        Some((Kind::Tpm, true)) => Level::TpmAppliance,
        Some((Kind::Sgx, _)) => Level::Sgx,
        Some((Kind::Tdx | Kind::Snp, _)) => Level::Cvm,
    };
    let mut text = format!("version = 1\nlowest_level = \"{}\"\n", args.lowest_level.unwrap_or(highest));
    text += &entry.map_or("any_measurement = true\n".into(), |entry| format!("\n{entry}"));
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
    fn entry(&self, path: &Path) -> Result<Allowed> {
        let (role, facts) = files::read_as(path, |bytes| {
            Submitted::parse(bytes).and_then(|it| Ok((it.role(), it.facts()?)))
        })?;
        let Some(image) = &self.image else { return Ok(Allowed::exactly(&self.name, role, &facts)) };
        ensure!(facts.kind == Kind::Tpm, "{}: --image needs a TPM's evidence or event log", path.display());
        Ok(Allowed::appliance(&self.name, role, &facts, measure(image)?.boot()))
    }
}

fn measure(path: &Path) -> Result<Image> {
    Ok(Image::measure(&files::read_within(path, Image::MAX_BYTES)?)
        .map_err(|refusal| refusal.of(path.display()))?)
}
