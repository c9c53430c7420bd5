//! The elected gate's work: it attests the gates, plans each site, and posts the steering once that is installed.

use std::collections::{BTreeMap, HashMap};
use std::net::TcpStream;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use weir_attest::channel::Endpoint;
use weir_attest::{Collateral, Key, Policy, Role};
use weir_control::cluster::{Cluster, Member, Term};
use weir_place::{Declined, Input, Placement, Planner, TenantInput};

use super::laggards::Laggards;
use super::{Door, Holding, Part, Placeable, Post, Posted};
use crate::config;
use crate::control::Control;

/// Unless a gate comes or goes.
const PLAN_PERIOD: Duration = Duration::from_secs(1);
const ATTEST_AGAIN: Duration = Duration::from_secs(5);

pub(super) struct Placer {
    pub term: Term,
    sites: BTreeMap<String, Site>,
    /// By the key that a gate draws when it starts.
    verdicts: HashMap<Vec<u8>, Verdict>,
    placeable: Placeable,
}

#[derive(Default)]
struct Site {
    planner: Planner,
    posts: [Posted; 2],
    /// What this placer last posted, which its mirror may not show yet.
    current: Option<Arc<Placement>>,
    laggards: Laggards,
    steered: u64,
    /// The gates that it last planned with, what they declined, and when.
    planned: Option<(Vec<weir_place::Gate>, Declined, Instant)>,
}

enum Verdict {
    Pending(JoinHandle<Result<()>>),
    Accepted,
    Refused(String, Instant),
}

impl Placer {
    pub(super) fn new(term: Term) -> Self {
        tracing::info!("this gate is now the placer");
        Self { term, sites: BTreeMap::new(), verdicts: HashMap::new(), placeable: Placeable::default() }
    }

    /// Returns its problems.
    pub(super) fn tend(
        &mut self,
        control: &Control,
        cluster: &Cluster,
        settings: &config::Placement,
    ) -> Vec<String> {
        let (members, mut problems, mut sites) =
            (cluster.members(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (member, holding) in members.iter().filter_map(|member| Some((member, Holding::of(member)?))) {
            let is_trusted =
                settings.appraisal.as_ref().map_or(Ok(true), |policy| self.attest(member, policy));
            problems.extend(
                is_trusted
                    .as_ref()
                    .err()
                    .map(|cause| format!("gate `{}` gets no load: {cause}", member.name)),
            );
            sites.entry(member.site.clone()).or_default().push((holding, is_trusted.ok()));
        }
        let keys: Vec<_> = members.iter().filter_map(Door::of).map(|door| door.key.0).collect();
        self.verdicts.retain(|key, _| keys.contains(key));
        self.sites.retain(|name, _| sites.contains_key(name));
        for (name, gates) in sites {
            let site = self.sites.entry(name.clone()).or_default();
            let tenants = || {
                let all = control.node.tenants();
                let input = |tenant: &super::Tenant| TenantInput {
                    name: tenant.name.to_ascii_lowercase(),
                    prefixes: tenant.prefixes.clone(),
                    rules: self.placeable.of(control, tenant),
                };
                all.all.iter().map(input).collect()
            };
            if let Err(cause) = site.tend((cluster, &self.term), &name, &gates, tenants) {
                problems.push(format!("site `{name}` cannot be placed: {cause}"));
            }
        }
        problems
    }

    /// False while the answer is still to come.
    fn attest(&mut self, member: &Member, policy: &Policy) -> Result<bool, String> {
        let door = Door::of(member).ok_or("it has no [control.attested] that others can reach")?;
        let verdict = match self.verdicts.remove(&door.key.0) {
            Some(Verdict::Pending(thread)) if thread.is_finished() => match thread.join() {
                Ok(Ok(())) => Verdict::Accepted,
                Ok(Err(cause)) => Verdict::Refused(format!("{cause:#}"), Instant::now()),
                Err(_) => Verdict::Refused("its attestation has crashed".into(), Instant::now()),
            },
            Some(verdict) if !matches!(verdict, Verdict::Refused(_, at) if at.elapsed() > ATTEST_AGAIN) => {
                verdict
            }
            _ => {
                let (door, policy) = (door.clone(), policy.clone());
                let thread =
                    std::thread::Builder::new().name("attest".into()).spawn(move || attest(&door, &policy));
                Verdict::Pending(thread.map_err(|error| error.to_string())?)
            }
        };
        match self.verdicts.entry(door.key.0).or_insert(verdict) {
            Verdict::Pending(_) => Ok(false),
            Verdict::Accepted => Ok(true),
            Verdict::Refused(cause, _) => Err(cause.clone()),
        }
    }
}

impl Site {
    /// Each gate comes with whether it is attested yet, unless it has been refused.
    fn tend(
        &mut self,
        (cluster, term): (&Cluster, &Term),
        name: &str,
        members: &[(Holding, Option<bool>)],
        tenants: impl FnOnce() -> Vec<TenantInput>,
    ) -> Result<()> {
        let [placed, steered] = [(Post::Placement, 0), (Post::Steering, 1)]
            .map(|(post, at)| self.posts[at].get(cluster, post, name));
        self.steered = self.steered.max(steered.map_or(0, |steered| steered.serial));
        if let Some(placed) =
            placed.filter(|it| self.current.as_ref().is_none_or(|own| own.serial < it.serial))
        {
            self.current = Some(placed);
        }
        let current = self.current.clone();
        let has = |holding: &Holding| current.iter().any(|it| it.has_gate(&holding.gate.name));
        // A new placer attests every gate again, and takes no load from one meanwhile.
        let willing =
            members.iter().filter(|(it, trust)| trust.is_some_and(|is| is || has(it)) && !it.is_drained);
        let willing = willing.map(|(holding, _)| holding).collect();
        let usable = self.laggards.sift(willing, (current.as_deref(), self.steered), Instant::now());
        let (gates, mut declined) =
            (Vec::from_iter(usable.iter().map(|it| it.gate.clone())), Declined::new());
        for holding in usable {
            for tenant in &holding.declined {
                declined.entry(tenant.clone()).or_default().insert(holding.gate.name.clone());
            }
        }

        if self
            .planned
            .as_ref()
            .is_none_or(|it| (&it.0, &it.1) != (&gates, &declined) || it.2.elapsed() >= PLAN_PERIOD)
        {
            let measured: Vec<_> = members.iter().flat_map(|(holding, _)| holding.loads.clone()).collect();
            let input = Input {
                tenants: &tenants(),
                gates: &gates,
                declined: &declined,
                measured: &measured,
                current: current.as_deref(),
            };
            let next = self.planner.next(&input);
            self.planned = Some((gates, declined, Instant::now()));
            if let Some(next) = next {
                cluster.post(term, &Post::Placement.key(name), &serde_json::to_string(&next)?)?;
                tracing::info!(site = name, gates = next.gates.len(), "placement {} is posted", next.serial);
                self.current = Some(next.into());
                return Ok(());
            }
        }
        let Some(current) = current.filter(|current| current.serial > self.steered) else { return Ok(()) };
        let is_installed = |name: &String| {
            members.iter().any(|(it, _)| it.gate.name == *name && it.installed >= current.serial)
        };
        if current.gates.iter().all(|gate| is_installed(&gate.name)) {
            cluster.post(term, &Post::Steering.key(name), &serde_json::to_string(&*current)?)?;
            self.steered = current.serial;
        }
        Ok(())
    }
}

fn attest(door: &Door, policy: &Policy) -> Result<()> {
    let (key, collateral) = (Key::generate(), Collateral::default());
    let endpoint = Endpoint { demands: Some((policy, Role::Gate, &collateral)), ..Endpoint::new(&key) };
    let channel = endpoint.connect(TcpStream::connect_timeout(&door.address, ATTEST_AGAIN)?)?;
    ensure!(channel.peer().key == door.key, "another gate answers at {}", door.address);
    Ok(())
}
