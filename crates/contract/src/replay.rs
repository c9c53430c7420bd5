//! An audit after the fact, of bundles that hold the gates' logs.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use weir_audit::Seen;

use crate::audit::Audit;
use crate::bundle::{Reader, Trust};
use crate::{Finding, Party, Scope};

pub struct Replay<'a> {
    readers: Vec<Reader<'a>>,
    scope: Scope,
    audit: Audit,
}

impl<'a> Replay<'a> {
    pub fn open(party: &'a Arc<Party>, bundles: &[PathBuf]) -> Result<Self> {
        let (mut scope, mut readers, mut firsts) = (None, Vec::new(), Vec::new());
        for path in bundles {
            let (policy, collateral) = (&party.policy, &party.collateral);
            let mut reader =
                Reader::open(path, Trust { policy, collateral, at: None, holders: Some(&party.holders) })?;
            let first = reader.next(|contract| scope = Some(contract.terms.scope.clone()))?;
            let first = first.with_context(|| format!("{}: it holds no report", path.display()))?;
            ensure!(
                first.log.is_some(),
                "{}: it holds no logs: the party's file needs `keep_logs`",
                path.display()
            );
            let is_own = *first.report.party == weir_attest::sha256(&[&party.key.public()]);
            ensure!(
                is_own && first.report.tenant == party.tenant,
                "{}: it is another party's",
                path.display()
            );
            readers.push(reader);
            firsts.push(first);
        }
        let scope = scope.context("the bundles hold no contract")?;
        let mut audit = Audit::new(party.clone(), scope.clone());
        firsts.into_iter().enumerate().for_each(|(gate, first)| audit.take_report(gate, first));
        Ok(Self { readers, scope, audit })
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn take(&mut self, ended: Vec<Seen>, is_last: bool) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for seen in ended {
            for (gate, reader) in self.readers.iter_mut().enumerate() {
                while !self.audit.is_past(gate, seen.round)
                    && let Some(received) =
                        reader.next(|contract| self.audit.hold_to(&contract.terms.scope))?
                {
                    self.audit.take_report(gate, received);
                }
            }
            self.audit.take_seen(seen);
            findings.extend(self.audit.conclude(false));
        }
        findings.extend(self.audit.conclude(is_last));
        Ok(findings)
    }
}
