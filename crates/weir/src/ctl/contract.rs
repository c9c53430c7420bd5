//! The commands about contracts and audits.

use std::process::ExitCode;

use anyhow::Result;
use weir_contract::Finding;
use weir_control::Client;
use weir_control::api::{self, Contract, ContractList, FindingList, Owner};

use super::text::table;
use super::{NOTHING, print};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// See and end the contracts that tenants have with a gate
    #[command(subcommand)]
    Contract(Action),
    /// Show what a grantor's audits have found in the latest rounds
    Audit {
        /// Only this tenant's
        #[arg(long)]
        tenant: Option<String>,
    },
}

#[derive(clap::Subcommand)]
pub(super) enum Action {
    /// List the contracts
    List {
        /// Only this tenant's, with its rules
        #[arg(long)]
        tenant: Option<String>,
    },
    /// End a contract, and bring the configured rules back
    End { tenant: String },
}

pub(super) fn run(client: &Client, command: Command, json: bool) -> Result<ExitCode> {
    match command {
        Command::Contract(Action::List { tenant }) => {
            let list = client.call(&api::LIST_CONTRACTS, "", &Owner { tenant }, NOTHING)?;
            print(&list, |ContractList { contracts }| contracts_table(contracts), json)
        }
        Command::Contract(Action::End { tenant }) => {
            let ended = client.call(&api::END_CONTRACT, &tenant, NOTHING, NOTHING)?;
            print(&ended, |ended| contracts_table(std::slice::from_ref(ended)), json)
        }
        Command::Audit { tenant } => {
            print(&client.call(&api::LIST_FINDINGS, "", &Owner { tenant }, NOTHING)?, findings, json)
        }
    }
}

fn contracts_table(contracts: &[Contract]) -> String {
    let rows = contracts.iter().map(|it| {
        let stages = if it.stateless { "filter" } else { "all" };
        [
            it.tenant.clone(),
            it.state.clone(),
            it.rules_version.to_string(),
            stages.into(),
            it.neighbours.join(","),
        ]
    });
    let rules = contracts.iter().flat_map(|it| &it.rules).flat_map(|rules| rules.lines());
    let rules: String = rules.map(|line| weir_text::printable(line.replace('\t', " ")) + "\n").collect();
    table(Some(["TENANT", "STATE", "VERSION", "STAGES", "NEIGHBOURS"]), rows) + &rules
}

fn findings(list: &FindingList) -> String {
    let all = list.findings.iter().filter_map(|value| serde_json::from_value::<Finding>(value.clone()).ok());
    all.map(|finding| format!("{} {finding:#}\n", finding.tenant)).collect()
}
