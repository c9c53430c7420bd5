//! `weir sites`.

mod data;
mod prices;

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Subcommand, value_parser};
use data::{Attack, Internet, named};
use indicatif::ProgressBar;
use prices::PriceList;
use serde::Serialize;
use weir_sites::{Counts, Input, Region, Wishes};

use crate::output;

const MAX_SITES: u16 = 1000;
const USUAL_SITES: u16 = 5;

#[derive(Subcommand)]
pub(crate) enum Args {
    /// Say how much of an attack on one network crosses some exchanges
    Coverage(Coverage),
    /// Find the coverage of each region's largest exchanges, over many stub networks
    Study(Study),
    /// Choose the exchanges that add the most coverage for one network, and price them
    Plan(Plan),
    /// Price a capacity, wherever its sites are
    Cost(prices::Cost),
}

#[derive(clap::Args)]
pub(crate) struct Coverage {
    /// The ids of the exchanges
    #[arg(long, value_name = "ID", value_delimiter = ',', required_unless_present = "top")]
    ix: Vec<u32>,

    /// The N largest exchanges in each of the five regions, besides any of --ix
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    top: Option<u16>,

    #[command(flatten)]
    attack: Attack,
}

#[derive(clap::Args)]
pub(crate) struct Study {
    /// A CSV of AS and weight, a list of addresses, or a capture. Each file gets a panel
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    sources: Vec<PathBuf>,

    /// How many stub networks to draw
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    victims: u32,

    /// The seed of the draw
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Write the box plot, in SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,

    #[command(flatten)]
    internet: Internet,
}

#[derive(clap::Args)]
pub(crate) struct Plan {
    /// The most exchanges to add [default: 5, or as many as the budget pays for]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(MAX_SITES)))]
    count: Option<u16>,

    /// The most to pay for them in a year, such as 300k
    #[arg(long, value_name = "AMOUNT", value_parser = prices::amount)]
    budget: Option<f64>,

    /// Size each site for its part of an attack of this rate [default: each has --site-rate]
    #[arg(long = "attack", value_name = "RATE", value_parser = prices::rate)]
    attack_bps: Option<u64>,

    /// Exchanges that have gates already
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    have: Vec<u32>,

    /// Exchanges not to choose
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    exclude: Vec<u32>,

    /// A CSV of exchange and monthly price, for those that differ from --site-price
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,

    /// Write a plot of gains and loads, in SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,

    #[command(flatten)]
    attack: Attack,

    #[command(flatten)]
    list: PriceList,
}

#[derive(Serialize)]
struct Covered<'a> {
    coverage: f64,
    exchanges: Vec<Crossed<'a>>,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
struct Crossed<'a> {
    ix_id: u32,
    name: &'a str,
    region: Option<Region>,
    members: usize,
    load: f64,
}

pub(crate) fn run(args: Args, json: bool) -> Result<ExitCode> {
    match args {
        Args::Coverage(args) => coverage(&args, json),
        Args::Study(args) => study(&args, json),
        Args::Plan(args) => plan(&args, json),
        Args::Cost(args) => prices::cost(&args, json),
    }
}

fn coverage(args: &Coverage, json: bool) -> Result<ExitCode> {
    let (crossings, all) = args.attack.follow()?;
    let largest = all.largest(args.top.unwrap_or(0).into()).into_iter().map(|index| all.all[index].id);
    let chosen = named(&all, "--ix", &Vec::from_iter(args.ix.iter().copied().chain(largest)))?;
    ensure!(!chosen.is_empty(), "--top: no exchange with members has a region");
    let exchanges = chosen.iter().zip(crossings.loads(&chosen)).map(|(&index, load)| {
        let it = &all.all[index];
        Crossed { ix_id: it.id, name: &it.name, region: it.region, members: it.members.len(), load }
    });
    let (coverage, counts) = (crossings.coverage(&chosen), crossings.counts);
    let covered = Covered { coverage, exchanges: exchanges.collect(), counts };
    output::print(&covered, &covered, json)
}

fn study(args: &Study, json: bool) -> Result<ExitCode> {
    spare(args.plot.as_deref(), args.internet.files().chain(&args.sources))?;
    let (graph, exchanges, sets) = args.internet.load(&args.sources)?;
    let victims = weir_sites::stubs(&graph, args.victims as usize, args.seed);
    let file = args.internet.as_rel.display();
    ensure!(!victims.is_empty(), "{file} has no stub networks");
    if victims.len() < args.victims as usize {
        output::warn(&format_args!("{file} has only {} stub networks", victims.len()));
    }
    let bar = ProgressBar::new((victims.len() * sets.len()) as u64);
    let study = weir_sites::Study::run((&graph, &exchanges), &sets, &victims, || bar.inc(1));
    bar.finish_and_clear();
    let study = study?;
    output::write(args.plot.as_deref(), || study.to_svg())?;
    output::print(&study, &study, json)
}

fn plan(args: &Plan, json: bool) -> Result<ExitCode> {
    spare(
        args.plot.as_deref(),
        args.attack.internet.files().chain([&args.attack.sources]).chain(&args.prices),
    )?;
    let (crossings, exchanges) = args.attack.follow()?;
    let own_prices = args.prices.as_ref().map(|file| weir_sites::own_prices(&Input::read(file)?, &exchanges));
    let wishes = Wishes {
        count: args.count.unwrap_or(if args.budget.is_some() { MAX_SITES } else { USUAL_SITES }).into(),
        budget: args.budget,
        held: named(&exchanges, "--have", &args.have)?,
        excluded: named(&exchanges, "--exclude", &args.exclude)?,
        attack_bps: args.attack_bps,
        prices: args.list.get(),
        own_prices: own_prices.transpose()?.unwrap_or_default(),
    };
    let plan = weir_sites::Plan::new(&crossings, &exchanges, &wishes);
    output::write(args.plot.as_deref(), || plan.to_svg(args.attack.victim))?;
    output::print(&plan, &plan, json)
}

fn spare<'a>(plot: Option<&Path>, inputs: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    ensure!(!output::would_overwrite(plot, inputs), "--plot would overwrite an input");
    Ok(())
}

impl fmt::Display for Covered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "   id  members    load  region         exchange")?;
        for Crossed { ix_id, name, region, members, load } in &self.exchanges {
            let (load, region) = (100.0 * load, region.map_or("", Into::into));
            writeln!(f, "{ix_id:5} {members:8} {load:6.1}%  {region:13}  {name}")?;
        }
        let (percent, routed) = (100.0 * self.coverage, self.counts.routed_sources);
        writeln!(f, "Coverage: {percent:.1}% of the weight of {routed} sources with a route.")
    }
}
