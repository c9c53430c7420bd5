//! One tenant's contracts since the gate started, with their rounds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_attest::files::Version;
use weir_attest::{Base64, Hex, Key, Level};
use weir_audit::{Log, Sketch};
use weir_contract::messages::{Opening, Standing};
use weir_contract::{Contract, Counts, Ending, InForce, Reason, Refusal, Report};
use weir_control::api;
use weir_engine::{Outcomes, RoundLogs};
use weir_table::PrefixMap;
use weir_wire::Address;

use super::chain::{Chain, counts};
use crate::control::Node;

const MAX_VERSIONS_IN_A_ROUND: usize = 8;
/// Of the terms that are kept for parties whose reports name them.
const KEPT_BYTES: usize = 16 << 20;
const KEPT_VERSIONS: usize = 256;

#[derive(Default)]
pub(super) struct Book {
    /// The engine's index.
    pub tenant: usize,
    /// Since the last report.
    pub missteered: u64,
    versions: VecDeque<(InForce, Arc<Contract>)>,
    /// The serial number of the first of those.
    forgotten: u64,
    ended: Option<Ending>,
    round: Option<Round>,
    unlogged: Option<Arc<PrefixMap>>,
    /// One for each grantor, or a single one.
    outlets: Vec<Chain>,
    /// In the places that workers know them by.
    inlets: Vec<Chain>,
}

struct Round {
    number: u64,
    is_whole: bool,
    /// The serial number of the contract that was in force at its start.
    first_version: u64,
    /// The name of each inlet that has a log in it.
    neighbours: Vec<Option<String>>,
}

impl Book {
    pub(super) fn in_force(&self) -> Option<&Arc<Contract>> {
        self.latest().filter(|_| self.ended.is_none())
    }

    pub(super) fn latest(&self) -> Option<&Arc<Contract>> {
        self.versions.back().map(|(_, contract)| contract)
    }

    pub(super) fn standing(&self) -> Option<Standing> {
        self.versions.back().map(|(contract, _)| Standing { contract: contract.clone(), ended: self.ended })
    }

    pub(super) fn version(&self, digest: &Hex) -> Option<&Arc<Contract>> {
        self.versions.iter().map(|(_, contract)| contract).find(|contract| contract.digest == *digest)
    }

    pub(super) fn chain(&self, party: &Base64, grantor: Option<Address>) -> Option<&Chain> {
        self.outlets
            .iter()
            .chain(&self.inlets)
            .find(|chain| (&chain.party, chain.grantor) == (party, grantor))
    }

    pub(super) fn logs(&self) -> usize {
        self.in_force()
            .map_or(0, |_| self.outlets.iter().chain(&self.inlets).filter(|chain| chain.is_kept).count())
    }

    pub(super) fn ensure_room_for_version(&self) -> Result<(), Refusal> {
        let versions = self.round.as_ref().map_or(0, |round| self.next_serial() - round.first_version);
        let detail = format_args!("a round takes at most {MAX_VERSIONS_IN_A_ROUND} versions");
        Reason::Busy.unless(versions < MAX_VERSIONS_IN_A_ROUND as u64, detail)
    }

    /// Workers have the contract's rules by now.
    pub(super) fn accept(
        &mut self,
        node: &Node,
        key: &Key,
        contract: Arc<Contract>,
        (opening, now): (Opening, Duration),
    ) {
        let (terms, digest) = (&contract.terms, contract.digest.clone());
        if self.round.is_none() {
            let mut grantors: Vec<_> = terms.scope.grantors().into_iter().map(Some).collect();
            grantors.extend(grantors.is_empty().then_some(None));
            let unlogged = Some(terms.scope.unlogged()).filter(|sources| !sources.is_empty());
            self.unlogged = unlogged.map(|sources| PrefixMap::new(sources.into_iter().zip(0..)).into());
            let mut earlier = std::mem::take(&mut self.outlets);
            for grantor in grantors {
                let same =
                    earlier.extract_if(.., |it| it.party == terms.scope.key && it.grantor == grantor).next();
                let mut chain = same.unwrap_or_else(|| Chain::new(terms.scope.key.clone(), grantor, opening));
                chain.opening = opening;
                self.outlets.push(chain);
            }
        }
        let in_force =
            InForce { rules_version: terms.rules_version, digest, since_ms: now.as_millis() as u64 };
        self.versions.push_back((in_force, contract));
        self.ended = None;
        self.tend(node, key);
    }

    /// The log begins with the next round.
    pub(super) fn join(&mut self, party: &Base64, opening: Opening) {
        if self.inlets.iter().all(|chain| chain.party != *party) {
            self.inlets.push(Chain::new(party.clone(), None, opening));
        }
    }

    pub(super) fn end(&mut self, node: &Node, key: &Key, ending: Ending) {
        self.ended = Some(ending);
        self.turn(node, key, None);
        self.outlets.iter_mut().chain(&mut self.inlets).for_each(|chain| chain.opens = true);
    }

    /// Ends the round if it is over, and returns the time until that is so again.
    pub(super) fn tend(&mut self, node: &Node, key: &Key) -> Duration {
        let Some(rounds) = self.in_force().map(|it| it.terms.scope.rounds()) else { return Duration::MAX };
        let due = rounds.at(weir_contract::now());
        if self.round.as_ref().is_none_or(|round| round.number < due) {
            self.turn(node, key, Some(due));
        }
        rounds.start(due + 1).saturating_sub(weir_contract::now())
    }

    pub(super) fn describe(&self, with_rules: bool) -> Option<api::Contract> {
        let (InForce { rules_version, digest, since_ms }, contract) = self.versions.back()?;
        Some(api::Contract {
            tenant: contract.terms.tenant.clone(),
            state: self.ended.map_or("in_force", Ending::name).into(),
            rules_version: *rules_version,
            digest: digest.to_string(),
            since_ms: Some(*since_ms),
            stateless: contract.terms.stateless,
            neighbours: self.round.iter().flat_map(|round| &round.neighbours).flatten().cloned().collect(),
            rules: with_rules.then(|| contract.terms.rules.clone()),
        })
    }

    fn next_serial(&self) -> u64 {
        self.forgotten + self.versions.len() as u64
    }

    /// Gives each worker the logs of the next round, if there is one, and reports on those that it had.
    fn turn(&mut self, node: &Node, key: &Key, next: Option<u64>) {
        let Some(contract) = self.latest().cloned() else { return };
        let tenants = node.tenants();
        let listed =
            |chain: &Chain| tenants.contracts.neighbours.iter().find(|known| known.key == chain.party);
        let neighbours: Vec<_> = self.inlets.iter().map(listed).collect();
        let macs = neighbours.iter().zip(0..u16::MAX).flat_map(|(known, place)| {
            known.iter().flat_map(|known| &known.macs).map(move |mac| (mac.0, place))
        });
        let senders = Arc::new(macs.collect());
        let log =
            |chain: &Chain| Log::new(weir_audit::Key::new(&chain.opening.key, contract.terms.scope.cover()));
        let own = tenants.find(&contract.terms.tenant).map_or(&[][..], |tenant| &tenant.tunnels);
        let tunnel =
            |chain: &Chain| own.iter().find(|(_, to)| Some(*to) == chain.grantor).map_or(0, |it| it.0);
        let inlet = |(chain, known): (_, &Option<_>)| known.map(|_| (log(chain), Outcomes::default()));
        let logs = |round| RoundLogs {
            round,
            outcomes: Outcomes::default(),
            outlets: self.outlets.iter().map(|chain| (tunnel(chain), log(chain))).collect(),
            inlets: self.inlets.iter().zip(&neighbours).map(inlet).collect(),
            senders: Arc::clone(&senders),
            unlogged: self.unlogged.clone(),
        };
        let workers = node.shared.wakers.len();
        let fresh = Mutex::new(Vec::from_iter((0..workers).filter_map(|_| next).map(logs).map(Box::new)));
        let tenant = self.tenant;
        let had = node.shared.on_workers(move |worker, _| worker.logs().swap(tenant, fresh.lock().pop()));

        for (chain, known) in self.inlets.iter_mut().zip(&neighbours) {
            chain.is_kept = known.is_some();
            chain.kept.forget_before(if chain.is_kept { 0 } else { u64::MAX });
        }
        let opened = next.map(|number| Round {
            number,
            is_whole: had.is_ok() && self.round.as_ref().is_some_and(|last| last.number + 1 == number),
            first_version: self.next_serial() - 1,
            neighbours: neighbours.iter().map(|known| known.map(|known| known.name.clone())).collect(),
        });
        if let Some(mut closed) = std::mem::replace(&mut self.round, opened) {
            let had = had.into_iter().flatten().flatten().filter(|logs| logs.round == closed.number);
            let had: Vec<_> = had.map(|logs| *logs).collect();
            closed.is_whole &= had.len() == workers && next == Some(closed.number + 1);
            self.report(key, &contract, closed, had);
        }
        self.forget_old_versions();
    }

    fn report(&mut self, key: &Key, contract: &Contract, round: Round, workers: Vec<RoundLogs>) {
        let (mut tenants, mut outlets) = (Counts::default(), vec![Sketch::default(); self.outlets.len()]);
        let mut inlets: Vec<_> =
            round.neighbours.iter().map(|_| (Sketch::default(), Counts::default())).collect();
        for logs in workers {
            tenants += &counts(&logs.outcomes);
            outlets.iter_mut().zip(logs.outlets).for_each(|(sum, (_, log))| sum.merge(&log.finish()));
            for (sum, (log, outcomes)) in
                inlets.iter_mut().zip(logs.inlets).filter_map(|(sum, it)| Some((sum, it?)))
            {
                sum.0.merge(&log.finish());
                sum.1 += &counts(&outcomes);
            }
        }
        let versions = self.versions.range((round.first_version - self.forgotten) as usize..);
        let report = Report {
            version: Version,
            tenant: contract.terms.tenant.clone(),
            neighbour: None,
            round: round.number,
            round_ms: contract.terms.scope.round_ms,
            whole: round.is_whole,
            ended: self.ended,
            unwatched: !self.outlets.iter().all(|chain| chain.is_collected(contract.terms.scope.round_ms)),
            contracts: versions.map(|(in_force, _)| in_force.clone()).collect(),
            counts: Counts { missteered: std::mem::take(&mut self.missteered), ..tenants },
            // Each chain has its own of the rest.
            grantor: None,
            party: Hex::default(),
            level: Level::Simulated,
            index: 0,
            previous: None,
            opens: false,
            logged: 0,
            log: Hex::default(),
        };
        for (chain, sketch) in self.outlets.iter_mut().zip(&outlets) {
            chain.append(key, report.clone(), sketch, round.first_version);
        }
        for ((chain, neighbour), (sketch, counts)) in self.inlets.iter_mut().zip(round.neighbours).zip(inlets)
        {
            match neighbour {
                Some(_) => chain.append(
                    key,
                    Report { neighbour, counts, ..report.clone() },
                    &sketch,
                    round.first_version,
                ),
                None => chain.opens = true,
            }
        }
    }

    /// The latest round's are always kept.
    fn forget_old_versions(&mut self) {
        let bytes = |(_, contract): &(_, Arc<Contract>)| contract.offer.terms.text.len();
        while self.versions.len() > MAX_VERSIONS_IN_A_ROUND
            && (self.versions.len() > KEPT_VERSIONS
                || self.versions.iter().map(bytes).sum::<usize>() > KEPT_BYTES)
        {
            self.versions.pop_front();
            self.forgotten += 1;
        }
        self.outlets
            .iter_mut()
            .chain(&mut self.inlets)
            .for_each(|chain| chain.kept.forget_before(self.forgotten));
    }
}
