//! Sites for one network, with their loads and bills.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use weir_plot::{Bar, Bars};

use crate::cost::money;
use crate::search::{Room, SLACK, search};
use crate::{Bill, Counts, Crossings, Exchanges, Prices, Region};

/// A second or two.
const EFFORT: usize = 500_000_000;
const NAME_WIDTH: usize = 38;

pub struct Wishes {
    /// The most exchanges to add.
    pub count: usize,
    /// The most to pay in a year for those that are added.
    pub budget: Option<f64>,
    /// Where there are gates already. No two are the same.
    pub held: Vec<usize>,
    pub excluded: Vec<usize>,
    /// The attack that the sites are sized for. Without one, each has the rate that its price is for.
    pub attack_bps: Option<u64>,
    pub prices: Prices,
    /// In place of `prices.site_month`.
    pub own_prices: BTreeMap<usize, f64>,
}

#[derive(Serialize)]
pub struct Plan {
    pub coverage: f64,
    pub sites: Vec<Site>,
    /// Of the sites that are added.
    #[serde(flatten)]
    pub bill: Bill,
    /// No choice within the limits covers more.
    pub optimal: bool,
    /// VIF's choice.
    pub largest_in_each_region: Alternative,
    /// An exchange that would cover more than the whole plan, and is beyond the budget.
    pub too_dear: Option<TooDear>,
    pub shared_by: u32,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize)]
pub struct Site {
    pub ix_id: u32,
    pub name: String,
    pub region: Option<Region>,
    pub existing: bool,
    pub gain: f64,
    pub load: f64,
    #[serde(flatten)]
    pub bill: Bill,
}

#[derive(Serialize)]
pub struct Alternative {
    pub coverage: f64,
    pub yearly_cost: f64,
}

#[derive(Serialize)]
pub struct TooDear {
    pub ix_id: u32,
    pub name: String,
    pub coverage: f64,
    pub yearly_cost: f64,
}

impl Wishes {
    fn bill(&self, exchange: usize, load: f64) -> Bill {
        let site_month = *self.own_prices.get(&exchange).unwrap_or(&self.prices.site_month);
        let prices = Prices { site_month, ..self.prices };
        self.attack_bps.map_or(prices.whole_sites(1), |attack| prices.bill(attack as f64 * load))
    }

    fn yearly_cost(&self, crossings: &Crossings, chosen: &[usize]) -> f64 {
        let added = chosen.iter().zip(crossings.loads(chosen)).filter(|(it, _)| !self.held.contains(it));
        added.fold(0.0, |sum, (&it, load)| sum + self.bill(it, load).yearly_cost)
    }

    fn allowed(&self, crossings: &Crossings) -> Vec<usize> {
        (0..crossings.exchanges).filter(|it| !self.excluded.contains(it)).collect()
    }

    fn too_dear(&self, crossings: &Crossings, exchanges: &Exchanges, chosen: &[usize]) -> Option<TooDear> {
        let best = *by_gain(crossings, &self.held, &self.allowed(crossings)).first()?;
        let (with, exchange) = ([&self.held[..], &[best]].concat(), &exchanges.all[best]);
        let (coverage, yearly_cost) = (crossings.coverage(&with), self.yearly_cost(crossings, &with));
        let is_missed = yearly_cost > self.budget? && coverage > crossings.coverage(chosen);
        is_missed.then(|| TooDear { ix_id: exchange.id, name: exchange.name.clone(), coverage, yearly_cost })
    }

    /// Those that are held come first. Also says whether the choice is proven to be the best.
    fn choose(&self, crossings: &Crossings) -> (Vec<usize>, bool) {
        // The search needs costs that do not depend on the choice, so it sizes each site as if it stood alone.
        let alone = crossings.prospects(&[]);
        let allowed = self.allowed(crossings);
        let costs = allowed.iter().map(|&it| (it, self.bill(it, alone[it]).yearly_cost));
        let room = Room { count: self.count, budget: self.budget.unwrap_or(f64::INFINITY) };
        let found = search(crossings, &self.held, costs, room, EFFORT);
        let is_exact = self.budget.is_none() || self.attack_bps.is_none();
        let fits = |all: &[usize]| self.yearly_cost(crossings, all) <= room.budget + SLACK;
        let mut chosen = [&self.held[..], &found.chosen].concat();
        // Sites that share their load cost less than the search took them to, and the rest buys more.
        while !is_exact && chosen.len() < self.held.len() + self.count {
            let mut larger =
                by_gain(crossings, &chosen, &allowed).into_iter().map(|it| [&chosen[..], &[it]].concat());
            let Some(larger) = larger.find(|all| fits(all)) else { break };
            chosen = larger;
        }
        let (mut added, coverage) = (chosen[self.held.len()..].to_vec(), crossings.coverage(&chosen));
        // Later sites can make an earlier one useless. The dearest go first.
        let price = |it: usize| self.bill(it, alone[it]).yearly_cost;
        added.sort_by(|&a, &b| price(b).total_cmp(&price(a)));
        for site in added {
            let others = Vec::from_iter(chosen.iter().copied().filter(|&it| it != site));
            if crossings.coverage(&others) >= coverage && fits(&others) {
                chosen = others;
            }
        }
        for place in self.held.len()..chosen.len() {
            let gains = crossings.prospects(&chosen[..place]);
            chosen[place..].sort_by(|&a, &b| gains[b].total_cmp(&gains[a]).then(a.cmp(&b)));
        }
        (chosen, found.is_best && is_exact)
    }
}

/// Those of `among` that add something, the best first.
fn by_gain(crossings: &Crossings, chosen: &[usize], among: &[usize]) -> Vec<usize> {
    let gains = crossings.prospects(chosen);
    let mut ranked = Vec::from_iter(among.iter().copied().filter(|&it| gains[it] > 0.0));
    ranked.sort_by(|&a, &b| gains[b].total_cmp(&gains[a]).then(a.cmp(&b)));
    ranked
}

impl Plan {
    pub fn new(crossings: &Crossings, exchanges: &Exchanges, wishes: &Wishes) -> Self {
        let (chosen, optimal) = wishes.choose(crossings);
        let shares = crossings.gains(&chosen).into_iter().zip(crossings.loads(&chosen));
        let sites = Vec::from_iter(chosen.iter().zip(shares).map(|(&index, (gain, load))| {
            let (exchange, existing) = (&exchanges.all[index], wishes.held.contains(&index));
            let (ix_id, name, region) = (exchange.id, exchange.name.clone(), exchange.region);
            Site { ix_id, name, region, existing, gain, load, bill: wishes.bill(index, load) }
        }));
        let largest = exchanges.largest(1);
        Self {
            coverage: crossings.coverage(&chosen),
            bill: sites.iter().filter(|site| !site.existing).map(|site| site.bill).sum(),
            sites,
            optimal,
            largest_in_each_region: Alternative {
                coverage: crossings.coverage(&largest),
                yearly_cost: wishes.yearly_cost(crossings, &largest),
            },
            too_dear: wishes.too_dear(crossings, exchanges, &chosen),
            shared_by: wishes.prices.shared_by,
            counts: crossings.counts,
        }
    }

    pub fn to_svg(&self, victim: u32) -> anyhow::Result<String> {
        let bar = |share: f64| Bar { value: 100.0 * share, is_lower_bound: false };
        let rows = self.sites.iter().map(|site| (site.short_name(), vec![bar(site.gain), bar(site.load)]));
        let (percent, yearly) = (100.0 * self.coverage, money(self.bill.yearly_cost));
        let title = format!("Gates for AS{victim}: {percent:.1}% of the attack for {yearly} a year");
        Bars { title, legend: vec!["Gain, %".into(), "Load, %".into()], rows: rows.collect(), target: None }
            .to_svg()
    }
}

impl Site {
    fn short_name(&self) -> String {
        self.name.chars().take(NAME_WIDTH).collect()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "   id  {:NAME_WIDTH$}  region           gain    load  Gbit/s  gates     a year",
            "exchange"
        )?;
        for site in &self.sites {
            let Bill { gbps, gates, yearly_cost, .. } = site.bill;
            let (name, region) = (site.short_name(), site.region.map_or("", Into::into));
            let (gain, load) = (100.0 * site.gain, 100.0 * site.load);
            let yearly = if site.existing { "existing".into() } else { money(yearly_cost) };
            write!(f, "{:5}  {name:NAME_WIDTH$}  {region:13}", site.ix_id)?;
            writeln!(f, " {gain:6.2}% {load:6.2}% {gbps:7} {gates:6} {yearly:>10}")?;
        }
        let Alternative { coverage, yearly_cost } = self.largest_in_each_region;
        let (ours, theirs, yearly) = (100.0 * self.coverage, 100.0 * coverage, money(yearly_cost));
        writeln!(
            f,
            "Coverage: {ours:.1}%. The largest exchange of each region gives {theirs:.1}% for {yearly} a year."
        )?;
        match self.sites.iter().all(|site| site.existing) {
            true => writeln!(f, "No exchange within the limits adds any coverage.")?,
            false => writeln!(f, "{}.", self.bill)?,
        }
        if let Some(TooDear { ix_id, name, coverage, yearly_cost }) = &self.too_dear {
            let (percent, yearly) = (100.0 * coverage, money(*yearly_cost));
            writeln!(
                f,
                "Beyond the budget, {name} ({ix_id}) alone gives {percent:.1}% for {yearly} a year."
            )?;
        }
        if self.shared_by > 1 {
            writeln!(f, "Costs are those of each of {} networks.", self.shared_by)?;
        }
        if self.optimal { Ok(()) } else { writeln!(f, "A choice that covers more may exist.") }
    }
}
