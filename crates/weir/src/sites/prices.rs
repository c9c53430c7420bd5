//! The options that set prices, and `weir sites cost`.

use std::process::ExitCode;

use anyhow::Result;
use clap::value_parser;
use serde::Serialize;
use weir_sites::{Bill, Prices};

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Prices (in any one currency)")]
pub(super) struct PriceList {
    /// What a site of --site-rate costs a month. Other sizes cost in proportion
    #[arg(long, value_name = "AMOUNT", default_value = "5000", value_parser = amount)]
    site_price: f64,

    /// The capacity that --site-price buys
    #[arg(long, value_name = "RATE", default_value = "100gbit", value_parser = rate)]
    site_rate: u64,

    /// The step in which capacity is bought
    #[arg(long, value_name = "RATE", default_value = "10gbit", value_parser = rate)]
    port_rate: u64,

    /// What a gate costs, once
    #[arg(long, value_name = "AMOUNT", default_value = "2000", value_parser = amount)]
    gate_price: f64,

    /// What one gate can filter
    #[arg(long, value_name = "RATE", default_value = "10gbit", value_parser = rate)]
    gate_rate: u64,

    /// The networks that divide the bill. Costs and the budget are then those of one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
    shared_by: u32,
}

#[derive(clap::Args)]
pub(crate) struct Cost {
    /// The attack to withstand, such as 2.3tbit
    #[arg(long, value_name = "RATE", value_parser = rate, required_unless_present = "sites")]
    attack: Option<u64>,

    /// A number of whole sites, in place of an attack
    #[arg(long, value_name = "N", conflicts_with = "attack", value_parser = value_parser!(u32).range(1..=100_000))]
    sites: Option<u32>,

    #[command(flatten)]
    prices: PriceList,
}

#[derive(Serialize)]
struct Estimate {
    sites: u64,
    #[serde(flatten)]
    bill: Bill,
}

impl PriceList {
    pub(super) fn get(&self) -> Prices {
        Prices {
            site_month: self.site_price,
            site_bps: self.site_rate,
            port_bps: self.port_rate,
            gate: self.gate_price,
            gate_bps: self.gate_rate,
            shared_by: self.shared_by,
        }
    }
}

pub(super) fn cost(args: &Cost, json: bool) -> Result<ExitCode> {
    let prices = args.prices.get();
    let (sites, bill) = match (args.attack, args.sites.unwrap_or(1)) {
        (Some(bps), _) => (bps.div_ceil(prices.site_bps), prices.bill(bps as f64)),
        (None, sites) => (sites.into(), prices.whole_sites(sites)),
    };
    let plural = if sites == 1 { "" } else { "s" };
    let each = if prices.shared_by > 1 {
        format!(", for each of {} networks", prices.shared_by)
    } else {
        String::new()
    };
    output::print(&Estimate { sites, bill }, &format_args!("{sites} site{plural}{each}: {bill}.\n"), json)
}

pub(super) fn amount(text: &str) -> Result<f64, &'static str> {
    let bare = text.trim_start_matches(['$', '€', '£']).to_ascii_lowercase();
    if bare
        .split_once('.')
        .is_some_and(|(_, decimals)| decimals.len() == 3 && decimals.parse::<u16>().is_ok())
    {
        return Err("write thousands without a point, and at most two decimals");
    }
    let number = bare.replace('k', "e3").replace('m', "e6").parse().ok();
    let number = number.filter(|number| (0.0..=1e15).contains(number));
    number.map(f64::abs).ok_or("expected an amount such as 5000, 300k or 1.38m")
}

pub(super) fn rate(text: &str) -> Result<u64, String> {
    match weir_text::units::bits_per_second(text) {
        Ok(0) => Err("expected a rate above zero".into()),
        other => other.map_err(|cause| cause.to_string()),
    }
}
