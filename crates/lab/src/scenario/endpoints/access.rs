//! Who gets through the hub.

use anyhow::{Context, Result};

use super::functions::BAD_AGENT;
use super::{Stage, services};
use crate::office::{Managed, WireGuard};
use crate::patience::{holds_soon, wait_until};
use crate::{Machine, WebServer};

/// Credentials are renewed several times during the scenario.
pub(super) const HUB_KEYS: &str = "revoked = 'revoked.txt'\nlifetime = '20s'";

impl Stage<'_> {
    pub(super) fn intruders(&mut self, tampered: &Machine, honest: &Managed) -> Result<()> {
        self.progress.say("A tampered agent, and a stock WireGuard client with a copied configuration");
        tampered.tamper()?;
        let mut agent = self.office.manage(tampered)?;
        let is_refused = agent.process.wait_for(&["refused", "unknown_measurement"]).is_ok();
        self.check("a tampered agent is refused", is_refused && !self.reaches(&tampered.host)?);

        // It has the hub's key and address, and a client's address. No file holds that client's private key.
        let copy = WireGuard::start(&self.office.add_host("copy")?, honest.address(self.office.family)?)?;
        self.office.configure(&copy)?;
        let gets_through = self.reaches(&copy.host)? || copy.has_shaken_hands()?;
        let has_tried = self.office.status()?["dropped"]["unknown_peer"].is_u64();
        self.check(
            "a stock WireGuard client with a copied configuration gets nowhere",
            has_tried && !gets_through,
        );
        Ok(())
    }

    pub(super) fn unattested(&mut self, printer: &WireGuard) -> Result<()> {
        self.progress.say("A stock client that is listed as unable to attest");
        self.office.configure(printer)?;
        let get =
            |user_agent| services::http(&printer.host, self.office.at_server(WebServer::PORT), user_agent);
        let is_guarded = get("curl")? && !get(BAD_AGENT)?;
        let is_logged =
            holds_soon(|| Ok(self.office.alerts()?.iter().any(|alert| alert["client"] == "printer")))?;
        self.check("for a listed one, the same chain runs at the hub", is_guarded && is_logged);
        Ok(())
    }

    pub(super) fn integrity_only(&mut self, client: &Managed) -> Result<()> {
        self.progress.say("The hub restarts in integrity-only mode");
        let address = client.address(self.office.family)?;
        self.office.start(&format!("{HUB_KEYS}\nprotection = 'integrity'"))?;
        wait_until("the agent is back", || self.reaches(&client.host))?;
        let is_same = client.address(self.office.family)? == address;
        self.check(
            "an agent finds its way back, and marks in place of encrypting",
            is_same && client.status()?["integrity_only"] == true,
        );
        Ok(())
    }

    pub(super) fn revoke(&mut self, client: &Managed) -> Result<()> {
        let (status, address) = (self.office.status()?, client.address(self.office.family)?.to_string());
        let is_its = |it: &&serde_json::Value| it["addresses"][self.office.family as usize] == address;
        let entry = status["clients"].as_array().and_then(|clients| clients.iter().find(is_its));
        let tpm = entry.and_then(|it| it["name"].as_str()).context("the hub does not list the client")?;
        self.office.hub.write("revoked.txt", format!("{tpm}  # lost\n").as_bytes())?;
        self.office.daemon()?.wait_for(&[tpm, "is revoked"])?;
        self.check("a revoked TPM is cut off at once", !self.reaches(&client.host)?);
        Ok(())
    }
}
