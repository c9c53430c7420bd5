//! The gate's TPM, and a third party that certifies it and later checks the parties' evidence.

use std::path::Path;

use anyhow::Result;

use super::wait_until;
use crate::config::Attested;
use crate::shell::Shell;
use crate::{Host, Process};

/// The appraisal policy, on each host that has been given it.
pub(super) const POLICY: &str = "policy.toml";
const TPM: &str = "tpm/tpm.sock";
const EVENTS: &str = "events";
const CERTIFICATE: &str = "ak.pem";

pub(super) struct Trust {
    /// It has no link to any other host. Files are carried to it.
    pub notary: Host,
    _tpm: Process,
}

impl Trust {
    /// Starts a simulated TPM on the gate's host, measures the program into it, and enrols it.
    pub(super) fn establish(weir: &Path, gate: &Host) -> Result<Self> {
        let host = Host::new("notary")?;
        let (gate, notary) = (Shell { weir, host: gate }, Shell { weir, host: &host });
        let mut tpm = gate.spawn("attest simulate tpm")?;
        wait_until("the gate's TPM answers", || {
            tpm.ensure_running()?;
            Ok(gate.attempt(&format!("attest identity --tpm {TPM}"))?.status.success())
        })?;
        // The program's own path may hold a space.
        gate.host.enter(|| Ok(std::os::unix::fs::symlink(weir, gate.host.path("program"))?))?;
        gate.run(&format!("attest measure program --event-log {EVENTS} --tpm {TPM}"))?;
        gate.host.copy(EVENTS, notary.host)?;
        notary.host.write("roots.pem", &gate.host.read("tpm/roots.pem")?)?;
        notary.run("attest keygen authority.key")?;
        let policy =
            format!("policy --evidence {EVENTS} --tpm-authority authority.pem --lowest-level simulated");
        let steps = [
            (notary, "authority authority.key", notary, "authority.pem"),
            (notary, "policy --tpm-simulator roots.pem", notary, "vendors.toml"),
            (gate, &format!("identity --tpm {TPM}"), notary, "identity.json"),
            (
                notary,
                "certify identity.json --key authority.key --policy vendors.toml",
                gate,
                "enrolment.json",
            ),
            (gate, &format!("activate enrolment.json --tpm {TPM}"), gate, CERTIFICATE),
            (notary, &policy, notary, POLICY),
        ];
        for (runner, command, receiver, file) in steps {
            receiver.host.write(file, runner.run(&format!("attest {command}"))?.as_bytes())?;
        }
        Ok(Self { notary: host, _tpm: tpm })
    }

    /// The gate's `[control.attested]`.
    pub(super) fn attested(listen: std::net::SocketAddr) -> Attested {
        Attested {
            listen,
            tpm: TPM.into(),
            collateral: vec![CERTIFICATE.into()],
            event_logs: vec![EVENTS.into()],
        }
    }
}
