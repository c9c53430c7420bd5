//! `weir top`.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use weir_control::Client;
use weir_control::api::{self, Counter, Owner, Talker, TopChoice};

use super::text::{or_dash, rounded, table};
use super::{Connection, NOTHING, print};

const PERIOD: Duration = Duration::from_secs(1);
const HOME_AND_CLEAR: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this tenant's traffic
    #[arg(long)]
    tenant: Option<String>,
    /// Group the talkers by src, net (a source's /24 or /48), dst, sport, dport or tenant
    #[arg(long, default_value = "src")]
    by: String,
    /// The rows of each table
    #[arg(long, default_value_t = 10)]
    limit: usize,
    /// Print once and end, as it does when the output is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Serialize)]
struct Screen {
    /// The busiest first.
    tenants: Vec<Row>,
    talkers: Vec<Talker>,
}

/// A tenant's rates, from its counters.
#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    rates: Talker,
    state: &'static str,
}

/// Packets and bytes by tenant, outcome and reason, and when they were read.
struct Reading(BTreeMap<(String, String, Option<String>), (u64, u64)>, Instant);

pub(crate) fn run(Args { tenant, by, limit, once, connection }: Args, json: bool) -> Result<ExitCode> {
    let (client, owner) = (connection.client()?, Owner { tenant: tenant.clone() });
    let choice = TopChoice { tenant, by: Some(by.clone()), limit: Some(limit) };
    client.call(&api::TOP, "", &choice, NOTHING)?;
    let mut before = Reading::take(&client, &owner)?;
    loop {
        std::thread::sleep(PERIOD);
        let (now, listed) =
            (Reading::take(&client, &owner)?, client.call(&api::LIST_TENANTS, "", NOTHING, NOTHING)?);
        let shown = listed
            .tenants
            .iter()
            .filter(|one| owner.tenant.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(&one.name)));
        let mut tenants: Vec<_> = shown.map(|tenant| now.row(&before, tenant)).collect();
        tenants.sort_by_key(|row| std::cmp::Reverse(row.rates.bps));
        tenants.truncate(limit);
        let screen = Screen { tenants, talkers: client.call(&api::TOP, "", &choice, NOTHING)?.talkers };
        if once || json || !io::stdout().is_terminal() {
            return print(&screen, |screen| screen.show(&by), json);
        }
        write!(io::stdout(), "{HOME_AND_CLEAR}{}", screen.show(&by))?;
        before = now;
    }
}

impl Reading {
    fn take(client: &Client, owner: &Owner) -> Result<Self> {
        let counters = client.call(&api::COUNTERS, "", owner, NOTHING)?.counters.into_iter();
        let pairs = counters.map(|Counter { tenant, outcome, reason, packets, bytes }| {
            ((tenant, outcome, reason), (packets, bytes))
        });
        Ok(Self(pairs.collect(), Instant::now()))
    }

    fn row(&self, before: &Self, tenant: &api::Tenant) -> Row {
        let (name, mut most) = (tenant.name.clone(), 0);
        let mut rates =
            Talker { name: name.clone(), bps: 0, pps: 0, dropped_bps: 0, would_drop_bps: 0, reason: None };
        let own = self.0.range((name, String::new(), None)..).take_while(|(key, _)| key.0 == tenant.name);
        for (key @ (_, outcome, reason), &(packets, bytes)) in own {
            let earlier = before.0.get(key).copied().unwrap_or_default();
            let rate = |count: u64| (count as f64 / (self.1 - before.1).as_secs_f64()).round() as u64;
            let (pps, bps) =
                (rate(packets.saturating_sub(earlier.0)), rate(bytes.saturating_sub(earlier.1) * 8));
            match outcome.as_str() {
                "would_drop" => rates.would_drop_bps += bps,
                _ => (rates.pps, rates.bps) = (rates.pps + pps, rates.bps + bps),
            }
            rates.dropped_bps += if outcome == "dropped" { bps } else { 0 };
            if reason.is_some() && bps > most {
                (rates.reason, most) = (reason.clone(), bps);
            }
        }
        let state = match tenant {
            api::Tenant { monitor: true, .. } => "monitor",
            api::Tenant { engaged: true, .. } => "engaged",
            _ => "calm",
        };
        Row { rates, state }
    }
}

impl Screen {
    fn show(&self, by: &str) -> String {
        let head = |first: &str, last: &str| {
            [first, "BIT/S", "PACKETS/S", "DROPPED", "MOSTLY FOR", last].map(String::from)
        };
        let tenants = self.tenants.iter().map(|row| cells(&row.rates, row.state));
        let talkers = self.talkers.iter().map(|talker| cells(talker, ""));
        let between = [Default::default(), head(&by.to_uppercase(), "")];
        table(None, [head("TENANT", "STATE")].into_iter().chain(tenants).chain(between).chain(talkers))
    }
}

/// What monitor mode would have dropped is in brackets.
fn cells(rates: &Talker, state: &str) -> [String; 6] {
    let percent = |bps: u64| format!("{:.0}%", (100.0 * bps as f64 / rates.bps.max(1) as f64).min(100.0));
    let dropped = match rates.would_drop_bps {
        0 => percent(rates.dropped_bps),
        bps => format!("({})", percent(bps + rates.dropped_bps)),
    };
    let reason = or_dash(rates.reason.clone().unwrap_or_default());
    [rates.name.clone(), rounded(rates.bps), rounded(rates.pps), dropped, reason, state.into()]
}
