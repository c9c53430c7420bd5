//! `weir audit verify`.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use weir_attest::{Hex, Level, files, read_public_key, sha256};
use weir_contract::bundle::{Reader, Trust};
use weir_contract::{Contract, Counts, Ending, Holders, Reason, Received, Refusal, Terms};
use weir_rpki::TrustAnchor;

use crate::attest::Judge;
use crate::output;

/// The latest contracts.
const MAX_LISTED: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file from a party's `bundles` folder
    bundle: PathBuf,
    #[command(flatten)]
    judge: Judge,
    /// The tenant's public key
    #[arg(long, value_name = "FILE")]
    tenant_key: Option<PathBuf>,
    /// An RPKI trust anchor, to which the tenant's checklist must lead; can be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "tenant_key")]
    trust_anchor: Vec<PathBuf>,
}

#[derive(Default, Serialize)]
struct Verdict {
    accepted: bool,
    reason: Option<Reason>,
    detail: Option<String>,
    /// The rest is of the reports before any fault.
    level: Option<Level>,
    /// Whether the contracts' key is known to be the tenant's.
    tenant_proven: bool,
    tenant: Option<String>,
    neighbour: Option<String>,
    reports: u64,
    first_round: Option<u64>,
    last_round: Option<u64>,
    restarts: u64,
    /// Between the first report and the last: those with no report, or with one that is not whole.
    rounds_not_whole: u64,
    ended: Option<Ending>,
    counts: Counts,
    contracts: Vec<Shown>,
}

#[derive(Serialize)]
struct Shown {
    digest: Hex,
    key_sha256: Hex,
    terms: Terms,
}

pub(super) fn run(args: &Args, json: bool) -> Result<ExitCode> {
    let (policy, context, holders) = (args.judge.policy()?, args.judge.context()?, args.holders()?);
    let trust = Trust {
        policy: &policy,
        collateral: &context.collateral,
        at: args.judge.at,
        holders: holders.as_ref(),
    };
    let mut reader = Reader::open(&args.bundle, trust)?;
    let mut verdict = Verdict { tenant_proven: holders.is_some(), ..Verdict::default() };
    let outcome = loop {
        match reader.next(|contract| verdict.show(contract)) {
            Ok(Some(received)) => verdict.add(received),
            Ok(None) => {
                break Reason::MissingReport.unless(verdict.reports > 0, "the bundle holds no report");
            }
            Err(refusal) => break Err(refusal),
        }
    };
    (verdict.accepted, verdict.level) = (outcome.is_ok(), reader.level);
    (verdict.reason, verdict.detail) =
        outcome.err().map(|Refusal { reason, detail }| (reason, detail)).unzip();
    if verdict.accepted && holders.is_none() {
        output::warn(
            &"without --tenant-key or --trust-anchor, nothing shows that the rules are the tenant's",
        );
    }
    output::print(&verdict, &verdict, json)?;
    Ok(ExitCode::from(match verdict.reason {
        None => 0,
        Some(Reason::Malformed | Reason::Oversized) => 2,
        Some(_) => 1,
    }))
}

impl Args {
    fn holders(&self) -> Result<Option<Holders>> {
        if let Some(key) = &self.tenant_key {
            return Ok(Some(Holders::Pinned(files::read_as(key, read_public_key)?)));
        }
        let read = |path: &PathBuf| {
            TrustAnchor::parse(&files::read(path)?).with_context(|| path.display().to_string())
        };
        let anchors: Vec<_> = self.trust_anchor.iter().map(read).collect::<Result<_>>()?;
        Ok((!anchors.is_empty()).then(|| Holders::Rpki { anchors: anchors.into(), cache: None }))
    }
}

impl Verdict {
    fn show(&mut self, Contract { terms, digest, .. }: &Contract) {
        self.contracts.drain(..self.contracts.len().saturating_sub(MAX_LISTED - 1));
        let key_sha256 = Hex(sha256(&[&terms.scope.key]).into());
        self.contracts.push(Shown { digest: digest.clone(), key_sha256, terms: terms.clone() });
    }

    fn add(&mut self, Received { report, follows_restart, .. }: Received) {
        let skipped = self.last_round.map_or(0, |last| report.round.saturating_sub(last).saturating_sub(1));
        let is_new = self.last_round != Some(report.round);
        self.rounds_not_whole =
            self.rounds_not_whole.saturating_add(skipped + u64::from(is_new && !report.whole));
        self.restarts += u64::from(follows_restart);
        self.reports += 1;
        self.counts += &report.counts;
        self.first_round.get_or_insert(report.round);
        (self.last_round, self.ended) = (Some(report.round), report.ended);
        (self.tenant, self.neighbour) = (Some(report.tenant), report.neighbour);
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((reason, detail)) = self.reason.zip(self.detail.as_ref()) {
            return writeln!(f, "refused: {reason}: {detail}");
        }
        let Self { reports, restarts, rounds_not_whole, counts, .. } = self;
        let name = |name: &Option<String>| name.as_deref().map(weir_text::quote);
        let party = name(&self.neighbour).map(|name| format!(", for neighbour {name}")).unwrap_or_default();
        let level = self.level.map_or("", Level::name);
        writeln!(
            f,
            "accepted at level {level}: {reports} reports on {}{party}",
            name(&self.tenant).unwrap_or_default()
        )?;
        let (first, last) = (self.first_round.unwrap_or(0), self.last_round.unwrap_or(0));
        writeln!(
            f,
            "rounds {first} to {last}, of which {rounds_not_whole} are not whole; {restarts} restarts"
        )?;
        self.ended.iter().try_for_each(|ending| writeln!(f, "the contract is {ending}"))?;
        let [stateful, other] = [&counts.stateful_drops, &counts.other_drops]
            .map(|drops| drops.values().fold(0u64, |sum, &more| sum.saturating_add(more)));
        writeln!(f, "{} packets arrived and {} were forwarded", counts.arrived, counts.forwarded)?;
        writeln!(
            f,
            "the rules dropped {}, stateful stages {stateful}, and {other} could not be delivered",
            counts.filter_drops
        )?;
        self.contracts.iter().try_for_each(|Shown { digest, key_sha256, terms }| {
            let prefixes: Vec<_> = terms.scope.prefixes.iter().map(|prefix| prefix.0.to_string()).collect();
            let (version, prefixes) = (terms.rules_version, prefixes.join(" "));
            writeln!(f, "version {version} for {prefixes} has terms {digest}, signed by key {key_sha256}")
        })
    }
}
