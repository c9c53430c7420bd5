//! The site with all its programs running.

use anyhow::{Result, ensure};

use super::tenants::{self, NEIGHBOUR, SHOP, TENANTS, WEB};
use crate::auditor::{Audit, Party};
use crate::balance::Balance;
use crate::config::Delivery;
use crate::patience::wait_until;
use crate::scenario::{DEADLINE, Settings};
use crate::trust::Trust;
use crate::watch::Verdict;
use crate::{Agent, Daemon, Family, Link, Machine, Progress, Site, Sponsorship, Upload, WebServer};

const TERMS: &str = "[[module]]\nkind = 'limiter'\nrate = '1000pps'";

/// All but the gate and the grantor.
pub(super) struct Stage {
    pub site: Site,
    pub trust: Trust,
    pub audits: Vec<Audit>,
    pub sponsorship: Sponsorship,
    pub agent: Agent,
    /// The gate's and the grantor's.
    pub balances: [Balance; 2],
    /// In each IP version, one client's to each tenant, and the attested client's.
    pub regulars: Vec<Upload>,
    /// The same again, from clients that the gate is yet to see.
    pub newcomers: Vec<Upload>,
    _client: Machine,
    _home: Link,
    _web: WebServer,
}

impl Stage {
    /// Also returns the gate and the grantor. The contracts are in force, and the agent has its token.
    pub(super) fn set(settings: &Settings, progress: &mut Progress) -> Result<(Self, [Daemon; 2])> {
        let Settings { weir, family, design, .. } = settings;
        ensure!(design.delivery == Delivery::Udp, "--delivery: the police needs the tunnel udp");
        let site = Site::build(*design)?;
        tenants::connect(&site)?;
        let (_web, _home) = (WebServer::start_everywhere(site.server())?, site.add_home(0)?);
        // The forged SYNs that pass before the gate engages stay half open for a minute.
        _web.deepen_backlog()?;
        let home = &_home.near;
        let clients = site.add_uploaders(2 * TENANTS.len() as u8, *family, DEADLINE)?;
        let attested = Upload { host: home.host.clone(), from: home.address, ..clients[0].clone() };
        let (early, late) = clients.split_at(TENANTS.len());
        let (mut regulars, newcomers) = (to_each_tenant(early), to_each_tenant(late));
        regulars.extend(in_both_versions(attested));

        progress.say("The gate attests itself, and two of its three tenants submit their rules");
        let trust = Trust::establish(weir, &[site.gate()])?;
        tenants::prepare(settings, &site, &trust.notary)?;
        let balances = [
            Balance::open(&site.front.far, &site.back.near, &TENANTS.map(|it| it.network))?,
            Balance::open(&site.narrow.far, &site.lan.near, &[])?,
        ];
        let [gate, grantor] = tenants::configs(settings, &site);
        // First, so that it is there for each of the gate's messages.
        let grantor = Daemon::start(weir, &site.narrow.far.host, &grantor)?;
        let mut gate = Daemon::start(weir, site.gate(), &gate)?;
        let mut audits = vec![
            Audit::of_grantor(WEB.name, &site.narrow.far.host),
            Audit::watch(weir, Party::Tenant, SHOP.name, &site.lan.far)?,
        ];
        for tenant in [WEB.name, SHOP.name] {
            gate.process.wait_for(&[tenant, "contract is in force"])?;
            audits.push(Audit::watch(weir, Party::Neighbour(NEIGHBOUR), tenant, &site.front.near)?);
        }
        for family in Family::BOTH {
            gate.process.wait_for(&[&format!("grantor {} answers", site.narrow.far.address.ip(family))])?;
        }

        progress.say("A client behind a NAT attests itself, and gets a token");
        let _client = Machine::boot(weir, &home.host)?;
        let sponsorship = Sponsorship::start(weir, (&site, *family), &[&_client], TERMS)?;
        let mut agent = sponsorship.agent(&_client, "")?;
        agent.token()?;
        for audit in &mut audits {
            wait_until("every audit has judged a round", || {
                Ok(audit.findings(weir)?.iter().any(|finding| finding.outcome != Verdict::Unaudited))
            })?;
        }
        let stage = Self {
            site,
            trust,
            audits,
            sponsorship,
            agent,
            balances,
            regulars,
            newcomers,
            _client,
            _home,
            _web,
        };
        Ok((stage, [gate, grantor]))
    }
}

fn to_each_tenant(clients: &[Upload]) -> Vec<Upload> {
    let uploads =
        clients.iter().zip(&TENANTS).map(|(client, to)| Upload { to: to.server(), ..client.clone() });
    uploads.flat_map(in_both_versions).collect()
}

fn in_both_versions(upload: Upload) -> [Upload; 2] {
    Family::BOTH.map(|family| Upload { family, ..upload.clone() })
}
