//! Turns a tenant's routes into rules, in the order of their precedence.

use weir_filter::PrefixSet;

use super::{Shown, parse, words};
use crate::region::{self, Budget, Region};
use crate::route::Flow;
use crate::{IMPORTED, Report};

/// The gate's limit.
const MAX_RULE_BYTES: usize = 4096;
/// One request over TCP holds them all.
const MAX_BYTES: usize = 768 << 10;
const SPAN_BYTES: usize = size_of::<[u128; 2]>();

#[derive(Clone, Debug, Default)]
pub struct Converted {
    pub rules: Vec<String>,
    pub reports: Vec<Report>,
}

struct Route<'a> {
    shown: &'a Shown,
    flow: Flow,
    /// Why a part of the flow is unknown.
    missing: Option<String>,
}

/// A refused route still keeps its packets from the routes after it, or those would grow wider.
struct Refused<'a> {
    flow: &'a str,
    drops: bool,
    regions: Vec<Region>,
}

struct Converter<'a> {
    converted: Converted,
    refused: Vec<Refused<'a>>,
    budget: Budget,
    max_rules: usize,
    bytes: usize,
}

/// Of routes with the same flow, the first counts.
pub fn convert(shown: &[Shown], own: &PrefixSet, max_rules: usize) -> Converted {
    let mut converter = Converter {
        converted: Converted::default(),
        refused: Vec::new(),
        budget: Budget::new(),
        max_rules,
        bytes: 0,
    };
    let mut routes = Vec::new();
    for shown in shown {
        // Wherever such a route overlaps one that is accepted, it comes after it.
        match parse::flow(&shown.flow) {
            Ok((flow, missing)) if own.covers(&flow.dst) => routes.push(Route { shown, flow, missing }),
            Ok(_) => {
                converter.report(shown, "refused: its destination is not within the tenant's prefixes".into())
            }
            Err(cause) => converter.report(shown, format!("refused: {cause}")),
        }
    }
    // The part that is missing could put a route before any other for its destination.
    let destination = |route: &Route| Flow { dst: route.flow.dst, src: None, components: [].into() };
    routes.sort_by_cached_key(|route| (destination(route), route.missing.is_none(), route.flow.clone()));
    routes.dedup_by(|next, kept| next.missing.is_none() && next.shown.flow == kept.shown.flow);
    routes.iter().for_each(|route| converter.take(route));
    converter.converted
}

impl<'a> Converter<'a> {
    fn take(&mut self, route: &Route<'a>) {
        let actions = parse::actions(&route.shown.attributes);
        let is = |verb| actions.verb.as_deref() == Ok(verb);
        if is("allow") && actions.goes_on {
            return;
        }
        // From here on no route is taken, so none needs to keep its packets from the later ones.
        let has_room = self.converted.rules.len() < self.max_rules;
        if let Err(cause) = if has_room { self.budget.spend(1) } else { Err(self.too_many()) } {
            return self.report(route.shown, format!("refused: {cause}"));
        }
        let (regions, doubt) = words::regions(&route.flow);
        let added = match (route.missing.as_deref().or(doubt), actions.verb.as_deref()) {
            (Some(cause), _) => Err(cause.into()),
            (_, Err(cause)) => Err(cause.clone()),
            (None, Ok(verb)) => self.add(route.shown, verb, regions.clone()),
        };
        if let Err(cause) = added {
            self.report(route.shown, format!("refused: {cause}"));
            if is("drop") || !actions.goes_on {
                // A step for each byte that is kept.
                self.budget.spend(SPAN_BYTES * regions.iter().map(Region::spans).sum::<usize>()).ok();
                self.refused.push(Refused { flow: &route.shown.flow, drops: is("drop"), regions });
            }
        }
    }

    fn add(&mut self, shown: &Shown, verb: &str, mut pieces: Vec<Region>) -> Result<(), String> {
        if pieces.is_empty() {
            return Err("no packet can match it".into());
        }
        self.budget.spend(pieces.iter().map(Region::spans).sum())?;
        let mut first_cut = None;
        for refused in self.refused.iter().filter(|refused| !(refused.drops && verb == "drop")) {
            for hole in &refused.regions {
                if region::subtract(&mut pieces, hole, &mut self.budget)? {
                    first_cut.get_or_insert(refused.flow);
                }
            }
        }
        self.budget.spend(pieces.len() * pieces.len())?;
        let matches = region::join_ports(pieces).into_iter().flat_map(|piece| words::matches(&piece));
        let rules = Vec::from_iter(matches.map(|matches| format!("{verb}{matches} # {IMPORTED}")));
        let bytes = rules.iter().map(String::len).sum();
        self.budget.spend(bytes)?;
        if verb.starts_with("limit") && rules.len() > 1 {
            return Err(format!("its one rate would be spread over {} rules", rules.len()));
        }
        if rules.iter().any(|rule| rule.len() > MAX_RULE_BYTES) {
            return Err(format!("its rule would be over {MAX_RULE_BYTES} bytes long"));
        }
        if self.converted.rules.len() + rules.len() > self.max_rules || self.bytes + bytes > MAX_BYTES {
            return Err(self.too_many());
        }
        self.bytes += bytes;
        self.converted.rules.extend(rules);
        first_cut.inspect(|flow| self.report(shown, format!("narrowed: it gives way to the refused {flow}")));
        Ok(())
    }

    fn too_many(&self) -> String {
        format!("the tenant would have more than {} rules, or {} KiB", self.max_rules, MAX_BYTES >> 10)
    }

    fn report(&mut self, shown: &Shown, cause: String) {
        self.converted.reports.push(Report { place: shown.flow.clone(), cause });
    }
}
