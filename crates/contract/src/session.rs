//! A party's dealings with one gate.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use weir_attest::channel::{Channel, Endpoint};
use weir_attest::files::{MAX_BYTES, Version};
use weir_attest::{Evidence, Hex, Level, Role};

use crate::messages::{Answer, Ask, Opening, Reply, Request};
use crate::{Contract, Offer, Part, Party, Reason, Written};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// For an answer that needs neither a TPM nor a compiler.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_TO_SUBMIT: Duration = Duration::from_secs(120);

/// Each call has a connection of its own. The gate is attested again only when its key has changed, as it does at
/// each start, since a TPM could not serve every party in every round.
pub struct Session {
    pub address: SocketAddr,
    party: Arc<Party>,
    attested: Option<(Level, Evidence)>,
}

impl Session {
    pub fn new(party: Arc<Party>, address: SocketAddr) -> Self {
        Self { address, party, attested: None }
    }

    /// Of the last call's gate.
    pub fn attested(&self) -> Option<&(Level, Evidence)> {
        self.attested.as_ref()
    }

    /// If the gate says no, the error is a [`crate::Refusal`].
    pub fn submit(&mut self, contract: &Contract) -> Result<Answer> {
        let checklist = if let Part::Tenant { checklist, .. } = &self.party.part { checklist } else { &None };
        let proof = checklist.as_ref().map(|checklist| checklist.gather()).transpose()?;
        let offer = Offer { terms: contract.offer.terms.clone(), proof };
        let (rules_key, key) =
            (Party::rules_key(&self.party.key, &self.party.tenant), self.party.log_secret());
        self.call(PATIENCE_TO_SUBMIT, |level| Ask::Submit { offer, rules_key, log: Opening { key, level } })
    }

    pub fn abort(&mut self) -> Result<Answer> {
        self.call(PATIENCE_TO_SUBMIT, |_| Ask::Abort)
    }

    pub fn status(&mut self) -> Result<Answer> {
        self.call(PATIENCE, |_| Ask::Status)
    }

    pub fn contract(&mut self, digest: &Hex) -> Result<Contract> {
        let offer = self.call(PATIENCE, |_| Ask::Contract(digest.clone()))?.contract;
        let contract = offer.map(Offer::open).transpose()?.filter(|contract| contract.digest == *digest);
        Ok(contract.ok_or_else(|| Reason::UnknownContract.because("the gate shows other terms"))?)
    }

    pub(crate) fn join(&mut self) -> Result<Answer> {
        let key = self.party.log_secret();
        self.call(PATIENCE, |level| Ask::Join(Opening { key, level }))
    }

    /// `from_index` is given the gate's evidence.
    pub(crate) fn reports(
        &mut self,
        with_logs: bool,
        from_index: impl FnOnce(&Evidence) -> Option<u64>,
    ) -> Result<Answer> {
        let (channel, grantor) = (self.connect()?, self.party.grantor().map(Written));
        let from_index = self.attested.as_ref().and_then(|(_, evidence)| from_index(evidence));
        self.ask(channel, PATIENCE, Ask::Reports { grantor, from_index, with_logs })
    }

    fn call(&mut self, patience: Duration, ask: impl FnOnce(Level) -> Ask) -> Result<Answer> {
        let channel = self.connect()?;
        self.ask(channel, patience, ask(self.attested.as_ref().context("the gate was not attested")?.0))
    }

    fn ask(&self, mut channel: Channel, patience: Duration, asks: Ask) -> Result<Answer> {
        channel.finish_within(patience);
        weir_control::call_as_party(&mut channel)?;
        channel.send(&Request { version: Version, tenant: self.party.tenant.clone(), asks })?;
        let reply: Reply = channel.receive(MAX_BYTES)?;
        Ok(reply.map_err(|refusal| refusal.reason.because(refusal.detail))?)
    }

    fn connect(&mut self) -> Result<Channel> {
        let Party { key, policy, collateral, .. } = &*self.party;
        let socket = || TcpStream::connect_timeout(&self.address, CONNECT_WITHIN);
        if let Some((_, evidence)) = &self.attested {
            let channel = Endpoint { patience: PATIENCE, ..Endpoint::new(key) }.connect(socket()?)?;
            if channel.peer().key == evidence.claim.key {
                return Ok(channel);
            }
        }
        let endpoint = Endpoint { demands: Some((policy, Role::Gate, collateral)), ..Endpoint::new(key) };
        let channel = endpoint.connect(socket()?).map_err(|error| match error {
            weir_attest::Error::Refused(refusal) => anyhow::Error::from(Reason::Unattested.because(refusal)),
            other => other.into(),
        })?;
        let (appraisal, evidence) = channel.peer().attested.clone().context("the gate was not attested")?;
        self.attested = Some((appraisal.level, evidence));
        Ok(channel)
    }
}
