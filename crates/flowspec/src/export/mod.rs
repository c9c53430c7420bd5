//! Rules as routes.
//!
//! Routers order routes by their contents. So each rule first loses what earlier rules treat otherwise. Routes
//! then overlap only where both discard: their order is of no account, and any part of them is safe alone.

mod flows;
mod follow;
mod gate;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use weir_filter::{Action, LimitRate, Match, PrefixSet, Rules, Share, Side};
use weir_wire::Prefix;

use crate::Report;
use crate::region::{self, Budget, FAMILIES, Region};
use crate::route::{Flow, Treatment, version};
use crate::set::Set;
pub use follow::Follower;
pub use gate::{Choice, from_gate};

/// The work of trying one pattern on every value of the TCP flags.
const FLAG_STEPS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub routes: usize,
    pub routes_of_a_rule: usize,
}

/// Displays as BIRD's configuration.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Export {
    pub routes: BTreeMap<Flow, Treatment>,
    pub reports: Vec<Report>,
}

/// A rule that a packet meets on its way through the gate.
struct Step<'a> {
    place: String,
    action: Action,
    matches: &'a Match,
    /// Otherwise it only keeps packets from later rules.
    is_chosen: bool,
    /// Why `matches` may hold for more packets than the gate's rule does.
    doubt: Option<&'static str>,
}

/// Takes the rules in the gate's order.
struct Exporter {
    limits: Limits,
    budget: Budget,
    earlier: Vec<Earlier>,
    export: Export,
}

struct Earlier {
    place: String,
    drops: bool,
    doubt: Option<&'static str>,
    regions: Vec<Region>,
}

/// The destinations that a rule is confined to, in each of [`FAMILIES`].
type Scope = [Set; 2];

impl Limits {
    pub const DEFAULT: Self = Self { routes: 1000, routes_of_a_rule: 256 };
    const MOST: usize = 100_000;

    pub fn check(self) -> Result<()> {
        for (name, limit) in [("--max-routes", self.routes), ("--max-rule-routes", self.routes_of_a_rule)] {
            ensure!((1..=Self::MOST).contains(&limit), "{name} is from 1 to {}", Self::MOST);
        }
        Ok(())
    }
}

/// With `prefixes`, every rule is confined to them. Without, a rule must name its destination.
pub fn from_rules(file: &str, rules: &Rules, prefixes: &[Prefix], limits: Limits) -> Result<Export> {
    let mut exporter = Exporter::new(limits)?;
    let everywhere = FAMILIES.map(Prefix::all);
    let scope = scope(&PrefixSet::new(if prefixes.is_empty() { &everywhere } else { prefixes }.to_vec()));
    for rule in rules.rules() {
        let place = format!("{file}:{}", rule.line);
        exporter.take(
            Step { place, action: rule.action, matches: &rule.matches, is_chosen: true, doubt: None },
            &scope,
        );
    }
    Ok(exporter.export)
}

fn scope(prefixes: &PrefixSet) -> Scope {
    FAMILIES.map(|family| Set::of_prefixes(family, prefixes.all().iter().copied()))
}

impl Exporter {
    fn new(limits: Limits) -> Result<Self> {
        limits.check()?;
        Ok(Self { limits, budget: Budget::new(), earlier: Vec::new(), export: Export::default() })
    }

    fn take(&mut self, mut step: Step, scope: &Scope) {
        step.action = match step.action {
            Action::DropShare(share) if Some(share) == Share::new(1.0) => Action::Drop,
            Action::DropShare(share) if share.billionths() == 0 => Action::Allow,
            action => action,
        };
        // Once the budget is spent nothing more is exported, so a rule that is missing here harms none.
        let mut regions = Vec::new();
        if self.budget.spend(1).is_ok() {
            let of_family = |(family, scope)| Region::of_match(step.matches, family, scope);
            regions.extend(FAMILIES.into_iter().zip(scope).flat_map(of_family));
        }
        let sides = [Side::Source, Side::Destination];
        let named = || sides.iter().filter_map(|&side| step.matches.prefixes(side)).flatten().count();
        let flags = step.matches.tcp_flags().map_or(0, |patterns| FLAG_STEPS * patterns.count());
        let spans = flags + regions.iter().map(Region::spans).sum::<usize>();
        let spent = self.budget.spend(spans).and_then(|()| self.budget.spend(named()));
        if step.is_chosen && step.action != Action::Allow {
            let causes = match spent.and_then(|()| self.add(&step, regions.clone())) {
                Ok(gaps) => gaps,
                Err(cause) => vec![format!("not exported: {cause}")],
            };
            self.export
                .reports
                .extend(causes.into_iter().map(|cause| Report { place: step.place.clone(), cause }));
        }
        if !regions.is_empty() {
            let drops = step.action == Action::Drop;
            self.earlier.push(Earlier { place: step.place, drops, doubt: step.doubt, regions });
        }
    }

    /// Returns how the rule's routes fall short of it.
    fn add(&mut self, step: &Step, mut pieces: Vec<Region>) -> Result<Vec<String>, String> {
        if pieces.is_empty() {
            return Ok(Vec::new());
        }
        step.doubt.map_or(Ok(()), Err)?;
        let treatment = treatment(step.action)?;
        let (mut gaps, mut first_cut) = (Vec::new(), None);
        // A limit loses earlier drops too: upstream, their packets could take its route and empty its bucket.
        for earlier in self.earlier.iter().filter(|it| !(it.drops && treatment == Treatment::Discard)) {
            for hole in &earlier.regions {
                if region::subtract(&mut pieces, hole, &mut self.budget)? {
                    first_cut.get_or_insert(&earlier.place);
                    let doubt = earlier.doubt.filter(|_| gaps.is_empty());
                    gaps.extend(doubt.map(|doubt| format!("{} comes before it, and {doubt}", earlier.place)));
                }
            }
        }
        let explained = |cause: &str| match first_cut {
            Some(place) => format!("{cause} (it gives way to {place})"),
            None => cause.into(),
        };
        let spelled = flows::spell(pieces, self.limits.routes_of_a_rule, &mut self.budget);
        let (mut flows, unsaid) = spelled.map_err(|cause| explained(&cause))?;
        gaps.extend(unsaid.into_iter().map(explained));
        let extent = if flows.is_empty() { "not exported" } else { "exported in part" };
        gaps.iter_mut().for_each(|gap| *gap = format!("{extent}: {gap}"));
        if let Action::Limit(limit) = step.action {
            gaps.extend(flows::shared_bucket(&flows, limit.per_destination)?);
        }
        let routes = &mut self.export.routes;
        flows.retain(|flow| !routes.contains_key(flow));
        if routes.len() + flows.len() > self.limits.routes {
            return Err(format!("with it there would be more than {} routes", self.limits.routes));
        }
        routes.extend(flows.into_iter().map(|flow| (flow, treatment)));
        Ok(gaps)
    }
}

fn treatment(action: Action) -> Result<Treatment, &'static str> {
    let rounded_up = |rate: f64| match rate as f32 {
        near if f64::from(near) < rate => near.next_up(),
        near => near,
    };
    match action {
        Action::Drop => Ok(Treatment::Discard),
        Action::Limit(limit) => Ok(match limit.rate {
            // A router that counts in whole bytes would take less than one for a discard.
            LimitRate::BitsPerSecond(bits) => Treatment::BytesPerSecond(rounded_up(bits.div_ceil(8) as f64)),
            LimitRate::PacketsPerSecond(packets) => Treatment::PacketsPerSecond(rounded_up(packets as f64)),
        }),
        Action::Allow | Action::DropShare(_) => Err("FlowSpec cannot drop a share of the connections"),
    }
}

impl fmt::Display for Export {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "# Written by `weir flowspec export`.")?;
        for family in FAMILIES {
            let v = version(family);
            writeln!(f, "\nflow{v} table weir_export{v};")?;
            writeln!(f, "protocol static weir_rules{v} {{\n  flow{v} {{ table weir_export{v}; }};")?;
            for (flow, treatment) in self.routes.iter().filter(|(flow, _)| flow.dst.family() == family) {
                writeln!(f, "  route {flow} {{ bgp_ext_community.add({treatment}); }};")?;
            }
            writeln!(f, "}}")?;
        }
        Ok(())
    }
}
