//! The part of BIRD's configuration that goes with a gate's. It holds numbers and prefixes, and no text of the user's.

use std::fmt::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;
use weir_wire::{Family, Prefix};

use crate::config::Config;

const HEADER: &str = "\
# Written by `weir bird-config`, for BIRD 2. Include it in bird.conf, and make each session that attracts traffic
# from the template weir_upstream4 or weir_upstream6.
";

#[derive(Serialize)]
pub struct BirdConfig {
    pub config: String,
}

impl BirdConfig {
    pub fn new(gate: &Config) -> Result<Self> {
        let bgp = gate.network.bgp.context("nothing is announced: that takes a gate with a [bgp] table")?;
        let announced =
            gate.settings.tenants.iter().zip(&gate.announced).filter(|(_, announced)| **announced);
        let mut prefixes: Vec<_> = announced.flat_map(|(tenant, _)| &tenant.prefixes).copied().collect();
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, earlier| earlier.covers(later));
        let mut config = String::from(HEADER);
        for family in [Family::V4, Family::V6] {
            let own = prefixes.iter().filter(|prefix| prefix.family() == family);
            write_family(&mut config, family, bgp.table, own)?;
        }
        Ok(Self { config })
    }
}

impl fmt::Display for BirdConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.config)
    }
}

fn write_family<'a>(
    out: &mut String,
    family: Family,
    table: u32,
    prefixes: impl Iterator<Item = &'a Prefix>,
) -> fmt::Result {
    let v = if family == Family::V4 { 4 } else { 6 };
    let patterns: Vec<_> = prefixes.map(|prefix| format!("            {prefix}+")).collect();
    let echoes = match patterns.is_empty() {
        true => String::new(),
        false => format!("        if net ~ [\n{}\n        ] then reject;\n", patterns.join(",\n")),
    };
    write!(
        out,
        "
# The announcements have a table of their own, so that they never take the place of the routes to the tenants.
ipv{v} table weir{v};

# When Weir's lease runs out, the kernel removes these routes or their source address. It tells nobody: hence the scan.
protocol kernel weir_lease{v} {{
    kernel table {table};
    learn;
    scan time 1;
    ipv{v} {{ table weir{v}; preference 250; import where defined(krt_prefsrc); export none; }};
}}

# What upstream sends goes on to master{v}, except for routes to the tenants, which would lead back to a gate.
protocol pipe weir_learned{v} {{
    table weir{v};
    peer table master{v};
    import none;
    export filter {{
        if source != RTS_BGP then reject;
{echoes}        accept;
    }};
}}

template bgp weir_upstream{v} {{
    ipv{v} {{ table weir{v}; igp table master{v}; import all; export where source = RTS_INHERIT; next hop self; }};
}}
"
    )
}
