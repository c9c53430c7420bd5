//! Shell scripts for a Linux router. `ip` takes one IP version at a time, so one batch file would not do.
//!
//! `ip` has no transactions, and a script cannot know what the last one left. So the new steering is first
//! built as a standby behind the old. It serves while the old is replaced by a copy of it, and then goes.

use std::collections::BTreeMap;

use weir_wire::{Family, Prefix};

use super::{FAMILIES, Hops, Options, Route, SteerError, Text, digit, numbered, of_family};

/// The `proto` of the serving routes. The standby's is the next.
const PROTOCOL: u32 = 222;

/// What one IP version needs: routes with the index of their table, and the selectors that lead to each.
#[derive(Default)]
struct Policy {
    routes: Vec<(u32, Prefix, Hops)>,
    rules: Vec<(u32, String)>,
}

pub(super) fn check(options: &Options) -> Result<(), SteerError> {
    let is_plain = |name: &str| {
        (1..16).contains(&name.len())
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"._-".contains(&c))
    };
    if let Some(name) = options.interfaces.iter().find(|name| !is_plain(name)) {
        return Err(SteerError::Interface(name.clone()));
    }
    let fits = (256..1 << 31).contains(&options.table) && (1..32765).contains(&options.priority);
    fits.then_some(()).ok_or(SteerError::Numbers)
}

pub(super) fn ip(text: &mut Text, routes: &[Route], options: &Options) {
    text.line("# A flow stays on one gate with fib_multipath_hash_policy=3 and fib_multipath_hash_fields=3,");
    text.line("# in both net.ipv4 and net.ipv6.");
    let mut arrivals: Vec<String> = options.interfaces.iter().map(|name| format!("iif {name} ")).collect();
    arrivals.resize(arrivals.len().max(1), String::new());
    let policies = FAMILIES.map(|family| {
        let mut policy = Policy::default();
        let mut tables = BTreeMap::new();
        for Route { cell, hops, .. } in of_family(routes, family) {
            if !cell.has_source() {
                policy.routes.push((0, cell.dst, hops.clone()));
                continue;
            }
            let next = tables.len() as u32 + 1;
            let table = *tables.entry(hops).or_insert(next);
            policy.routes.extend((table == next).then(|| (table, Prefix::all(family), hops.clone())));
            policy.rules.extend(
                arrivals.iter().map(|iif| (table, format!("{iif}from {} to {} ", cell.src, cell.dst))),
            );
        }
        if policy.routes.iter().any(|route| route.0 == 0) {
            policy.rules.splice(..0, arrivals.iter().map(|iif| (0, iif.clone())));
        }
        policy
    });
    replace(text, &policies, options, |_| {});
}

/// The ruleset picks a next hop by a hash of the two addresses, and a mark leads there.
pub(super) fn nft(text: &mut Text, routes: &[Route], options: &Options) {
    let hops = routes.iter().flat_map(|route| &route.hops).map(|&(hop, _)| vec![(hop, 1)]);
    let marks = numbered(hops, 1 << 30);
    let policies = FAMILIES.map(|family| {
        let mut policy = Policy::default();
        for ((hop, mark), table) in marks.iter().filter(|(hop, _)| hop[0].0.family == family).zip(0..) {
            policy.routes.push((table, Prefix::all(family), hop.clone()));
            policy.rules.push((table, format!("fwmark {mark:#x} ")));
        }
        policy
    });
    replace(text, &policies, options, |text| {
        text.line(
            "nft -f - <<'END'\ntable inet weir_steer\ndelete table inet weir_steer\ntable inet weir_steer {",
        );
        ruleset(text, routes, &marks, options);
        text.line("}\nEND");
    });
}

fn ruleset(text: &mut Text, routes: &[Route], marks: &BTreeMap<Hops, u32>, options: &Options) {
    let header = |family| if family == Family::V4 { "ip" } else { "ip6" };
    let chains = numbered(routes.iter().map(|route| route.hops.clone()), 1 << 30);
    for (hops, chain) in &chains {
        let mut sum = 0;
        let mut range = |&(hop, weight): &(_, u16)| {
            sum += u32::from(weight);
            format!("{}-{} : {:#x}", sum - u32::from(weight), sum - 1, marks[&vec![(hop, 1)]])
        };
        let ranges = hops.iter().map(&mut range).collect::<Vec<_>>().join(", ");
        let mark = match hops[..] {
            [(hop, _)] => format!("{:#x}", marks[&vec![(hop, 1)]]),
            _ => format!(
                "jhash {0} saddr . {0} daddr mod {sum} seed 0x1 map {{ {ranges} }}",
                header(hops[0].0.family)
            ),
        };
        text.line(format_args!("  chain hops_{chain} {{\n    meta mark set {mark}\n  }}"));
    }
    text.line("  chain steer {\n    type filter hook prerouting priority mangle;");
    if !options.interfaces.is_empty() {
        text.line(format_args!("    iifname != {{ \"{}\" }} accept", options.interfaces.join("\", \"")));
    }
    for family in FAMILIES.into_iter().filter(|&family| of_family(routes, family).next().is_some()) {
        text.line(format_args!("    {0} daddr . {0} saddr vmap {{", header(family)));
        for Route { cell, hops, about } in of_family(routes, family) {
            text.line(format_args!(
                "      {} . {} : goto hops_{}, # {about}",
                cell.dst, cell.src, chains[hops]
            ));
        }
        text.line("    }");
    }
    text.line("  }");
}

/// `switch` runs while both the old steering and the new can be used.
fn replace(text: &mut Text, policies: &[Policy; 2], options: &Options, switch: impl FnOnce(&mut Text)) {
    const SERVING: u32 = 0;
    const STANDBY: u32 = 1;
    let load = |text: &mut Text, copy: u32, policies: [&Policy; 2]| {
        let (protocol, priority) = (PROTOCOL + copy, u32::from(options.priority) + copy);
        let table = |index: u32| options.table + 2 * index + copy;
        for (family, policy) in FAMILIES.into_iter().zip(policies) {
            let ip = format!("ip -{}", digit(family));
            text.line(format_args!(
                "{ip} rule flush priority {priority}\n{ip} route flush table all proto {protocol}"
            ));
            if policy.routes.is_empty() {
                continue;
            }
            text.line(format_args!("{ip} -batch - <<'END'"));
            for (index, dst, hops) in &policy.routes {
                let via: String =
                    hops.iter().map(|(hop, weight)| format!(" nexthop via {hop} weight {weight}")).collect();
                text.line(format_args!("route add {dst} table {} proto {protocol}{via}", table(*index)));
            }
            for (index, selector) in &policy.rules {
                text.line(format_args!("rule add priority {priority} {selector}lookup {}", table(*index)));
            }
            text.line("END");
        }
    };
    text.line("set -e\n# The new steering, behind the old.");
    load(text, STANDBY, policies.each_ref());
    switch(text);
    text.line("# It serves while a copy takes the place of the old.");
    load(text, SERVING, policies.each_ref());
    load(text, STANDBY, [&Policy::default(); 2]);
}
