//! What sites cost: Gatekeeper's price of a site, and VIF's of a server.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use weir_text::{Diagnostic, quote};

use crate::columns::{self, Names};
use crate::search::SLACK;
use crate::{Exchanges, Input};

const COLUMNS: Names = Names {
    keys: &["ix", "ixid", "id", "exchange"],
    amounts: &["price", "month", "monthly", "cost", "monthlyprice", "monthlycost"],
};

/// Money is in any one currency. Rates are above zero.
#[derive(Clone, Copy)]
pub struct Prices {
    /// Of a site of `site_bps`. A smaller or larger one costs in proportion.
    pub site_month: f64,
    pub site_bps: u64,
    /// The step in which capacity is bought.
    pub port_bps: u64,
    pub gate: f64,
    pub gate_bps: u64,
    /// The networks that divide the bill.
    pub shared_by: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Bill {
    pub gbps: f64,
    pub gates: u64,
    /// For ports and transport.
    pub yearly_cost: f64,
    /// For the gates, once.
    pub hardware_cost: f64,
}

impl Prices {
    pub fn whole_sites(&self, count: u32) -> Bill {
        Self { port_bps: self.site_bps, ..*self }.bill(self.site_bps as f64 * f64::from(count))
    }

    /// One network's part of the bill for taking this rate.
    pub fn bill(&self, bps: f64) -> Bill {
        let steps = |step: u64| (bps / step as f64 - SLACK).ceil().max(1.0);
        let port_bps = self.port_bps.min(self.site_bps);
        let (bought, gates) = (steps(port_bps) * port_bps as f64, steps(self.gate_bps));
        let part = |cost: f64| cost / f64::from(self.shared_by);
        Bill {
            gbps: bought / 1e9,
            gates: gates as u64,
            yearly_cost: part(12.0 * self.site_month * bought / self.site_bps as f64),
            hardware_cost: part(gates * self.gate),
        }
    }
}

impl std::iter::Sum for Bill {
    fn sum<I: Iterator<Item = Self>>(bills: I) -> Self {
        bills.fold(Self::default(), |a, b| Self {
            gbps: a.gbps + b.gbps,
            gates: a.gates.saturating_add(b.gates),
            yearly_cost: a.yearly_cost + b.yearly_cost,
            hardware_cost: a.hardware_cost + b.hardware_cost,
        })
    }
}

impl fmt::Display for Bill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (yearly, once) = (money(self.yearly_cost), money(self.hardware_cost));
        let gates = if self.gates == 1 { "1 gate".into() } else { format!("{} gates", self.gates) };
        write!(f, "{} Gbit/s cost {yearly} a year, and {once} once for {gates}", self.gbps)
    }
}

/// Reads the monthly prices of single exchanges.
pub fn own_prices(input: &Input, exchanges: &Exchanges) -> Result<BTreeMap<usize, f64>, Diagnostic> {
    let mut prices = BTreeMap::new();
    let guess = columns::read(input, &COLUMNS, |key, price| {
        let id = key.parse().map_err(|_| format!("{} is not the id of an exchange", quote(key)))?;
        match prices.insert(exchanges.index(id)?, price.ok_or("the price is missing")?) {
            Some(_) => Err(format!("exchange {id} has a price already")),
            None => Ok(()),
        }
    })?;
    match guess {
        Some(name) => {
            Err(input.fault(format!("if {} is the price for a month, name it `price`", quote(&name))))
        }
        None => Ok(prices),
    }
}

pub(crate) fn money(amount: f64) -> String {
    let mut digits = format!("{amount:.0}");
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}
