use std::sync::Arc;

use fastrand::Rng;
use weir_filter::Filter;
use weir_filter::synthetic::Workload;
use weir_place::{
    Cell, CellMap, Declined, Gate, Input, MAX_CELLS, Placed, Placement, Planner, TenantInput, covers, within,
};
use weir_wire::Address;

use crate::cells::verdict;
use crate::{cell, rules};

/// A site whose gates measure what its hosts receive.
#[derive(Default)]
struct Site {
    planner: Planner,
    tenants: Vec<TenantInput>,
    gates: Vec<Gate>,
    declined: Declined,
    /// The first tenant's hosts, and their Gbit/s.
    traffic: Vec<(Address, f64)>,
    current: Option<Placement>,
}

impl Site {
    fn new(text: &str, gates: usize, limit: u32) -> Self {
        let gates = (0..gates).map(|index| gate(index, limit)).collect();
        Self { tenants: vec![tenant("web", "198.18.0.0/16", text)], gates, ..Self::default() }
    }

    /// Whether there is a new placement.
    fn step(&mut self) -> bool {
        let measured = self.cells().map(|own| ("web".into(), own.cell, self.gbps(own))).collect::<Vec<_>>();
        let Self { planner, tenants, gates, declined, current, .. } = self;
        let Some(next) =
            planner.next(&Input { tenants, gates, declined, measured: &measured, current: current.as_ref() })
        else {
            return false;
        };
        assert_eq!(next.serial, current.as_ref().map_or(1, |current| current.serial + 1));
        for tenant in tenants {
            let cells: Vec<Cell> = next.tenants[&tenant.name].iter().map(|own| own.cell).collect();
            assert!(covers(&tenant.prefixes, &cells));
            assert!(
                cells
                    .iter()
                    .enumerate()
                    .all(|(at, cell)| !cells[..at].iter().any(|other| other.overlaps(cell)))
            );
        }
        self.current = Some(serde_json::from_str(&serde_json::to_string(&next).unwrap()).unwrap());
        true
    }

    fn settle(&mut self) -> Placement {
        assert!((0..8).any(|_| !self.step()), "it keeps changing: {:?}", self.current);
        self.current.clone().unwrap()
    }

    fn cells(&self) -> impl Iterator<Item = &Placed> {
        self.current.iter().filter_map(|current| current.tenants.get("web")).flatten()
    }

    fn gbps(&self, placed: &Placed) -> f64 {
        let hosts = self.traffic.iter().filter(|(host, _)| placed.cell.contains(Address::v4(0), *host));
        hosts.map(|host| host.1).sum()
    }

    fn bandwidths(&self) -> Vec<f64> {
        let of = |gate: &Gate| self.cells().map(|own| self.gbps(own) * own.share_of(&gate.name)).sum();
        self.gates.iter().map(of).collect()
    }

    fn most_rules(&self) -> usize {
        let placement = self.current.as_ref().unwrap();
        let held =
            |gate: &Gate, own: &TenantInput| within(&own.rules, &placement.cells_of(&gate.name, &own.name));
        let of = |gate| self.tenants.iter().map(|tenant| held(gate, tenant).rules().len()).sum();
        self.gates.iter().map(of).max().unwrap()
    }

    /// The Gbit/s that each gate has lost since then.
    fn lost_since(&self, before: &Placement) -> Vec<f64> {
        let share = |placement: &Placement, host: Address, gate: &str| {
            placement.tenants["web"].iter().find(|own| own.cell.dst.contains(host)).unwrap().share_of(gate)
        };
        let now = self.current.as_ref().unwrap();
        let lost =
            |gate: &Gate, host| (share(before, host, &gate.name) - share(now, host, &gate.name)).max(0.0);
        let of = |gate| self.traffic.iter().map(|&(host, gbps)| gbps * lost(gate, host)).sum();
        before.gates.iter().map(of).collect()
    }
}

fn gate(index: usize, rules: u32) -> Gate {
    Gate {
        name: format!("gate-{index}"),
        rules,
        gbps: 10.0,
        next_hops: vec![Address::v4(0xc613_0002 + index as u32)],
    }
}

fn tenant(name: &str, prefix: &str, text: &str) -> TenantInput {
    TenantInput { name: name.into(), prefixes: vec![prefix.parse().unwrap()], rules: Arc::new(rules(text)) }
}

fn host(index: u32) -> Address {
    Address::v4(0xc612_0000 + index * 61)
}

fn one_rule_each(side: &str, hosts: u32) -> String {
    (0..hosts).map(|index| format!("drop {side} {}\n", host(index))).collect()
}

/// A thousand rules on four gates that hold 500 each, with the traffic spread evenly over the rules.
fn busy_site(gbps: f64) -> Site {
    let mut site = Site::new(&one_rule_each("dst", 1000), 4, 500);
    site.traffic = (0..1000).map(|index| (host(index), gbps / 1000.0)).collect();
    site.settle();
    site
}

#[test]
fn a_gate_that_declines_a_tenant_has_none_of_its_cells_until_it_takes_them_back() {
    let mut site = busy_site(8.0);
    let before = site.settle();
    let mut decline = |gates: usize| {
        site.declined =
            [("web".into(), site.gates[..gates].iter().map(|it| it.name.clone()).collect())].into();
        site.settle()
    };
    let without = decline(1);
    let cells = |gate: &Gate| without.cells_of(&gate.name, "web");
    assert!(cells(&without.gates[0]).is_empty() && !before.cells_of("gate-0", "web").is_empty());
    assert!(covers(
        &["198.18.0.0/16".parse().unwrap()],
        &Vec::from_iter(without.gates.iter().flat_map(cells))
    ));
    assert_eq!(decline(4), Placement { serial: before.serial + 2, ..before });
}

#[test]
fn a_tenant_that_fits_every_gate_is_one_cell_on_all_of_them() {
    let placement = Site::new(&one_rule_each("dst", 100), 3, 500).settle();
    let shares = (0..3).map(|index| (format!("gate-{index}"), 1)).collect();
    assert_eq!(
        placement.tenants["web"],
        [Placed { cell: cell("198.18.0.0/16"), rules: 100, gbps: 0.0, shares }]
    );
    assert_eq!((placement.serial, placement.gates_needed, placement.problem), (1, 1, None));
}

#[test]
fn overlapping_rules_keep_their_verdicts_on_gates_that_hold_only_some() {
    for seed in 0..4 {
        let workload = Workload::new(3000, "198.18.0.0/16".parse().unwrap(), seed);
        let mut site = Site::new(workload.text(), 5, 1200);
        let placement = site.settle();
        assert!(placement.problem.is_none() && site.most_rules() <= 1200, "{:?}", placement.problem);
        let (all, rng) = (&site.tenants[0].rules, &mut Rng::with_seed(seed));
        let whole = Filter::new(all, [7; 16]);
        for cells in site.gates.iter().map(|gate| placement.cells_of(&gate.name, "web")) {
            let (map, own) = (CellMap::new(&cells), Filter::new(&within(all, &cells), [7; 16]));
            let packets = (0..3000).map(|_| workload.sample(rng));
            let inside: Vec<_> = packets.filter(|p| map.get(p.source(), p.destination()).is_some()).collect();
            assert!(!inside.is_empty() && inside.iter().all(|p| verdict(&own, p) == verdict(&whole, p)));
        }
    }
}

#[test]
fn cells_have_a_source_only_where_destinations_cannot_part_the_rules() {
    let mut site = Site::new(&(one_rule_each("src", 200) + &one_rule_each("dst", 800)), 4, 500);
    assert_eq!(site.settle().problem, None);
    assert!(site.most_rules() <= 450 && site.cells().count() <= 16);
    assert!(site.cells().all(|own| !own.cell.has_source()));

    let mut site = Site::new(&(one_rule_each("src", 1000) + &one_rule_each("dst", 5)), 4, 500);
    assert_eq!(site.settle().problem, None);
    assert!(site.most_rules() <= 450 && site.cells().all(|own| own.cell.dst.length() == 16));

    site.tenants[0].rules = Arc::new(rules(&one_rule_each("src", 10)));
    site.settle();
    assert_eq!(site.cells().map(|own| own.cell).collect::<Vec<_>>(), [cell("198.18.0.0/16")]);
}

#[test]
fn nothing_changes_below_the_threshold_even_under_a_new_planner() {
    let mut site = busy_site(20.0);
    site.traffic[0].1 += 2.0;
    assert!(!site.step());
    site.planner = Planner::default();
    site.gates.reverse();
    assert!(!site.step());
}

#[test]
fn a_new_rule_moves_nothing() {
    let mut site = busy_site(20.0);
    let before = site.settle();
    site.tenants[0].rules = Arc::new(rules(&(one_rule_each("dst", 1000) + "drop proto udp\n")));
    assert!(site.step());
    assert_eq!(site.lost_since(&before), [0.0; 4]);
}

#[test]
fn a_joining_gate_takes_its_share_and_little_else_moves() {
    let mut site = busy_site(20.0);
    let before = site.settle();
    site.gates.push(gate(4, 500));
    site.settle();
    let (taken, moved) = (site.bandwidths()[4], site.lost_since(&before).iter().sum::<f64>());
    assert!((3.5..4.2).contains(&taken) && moved < taken * 1.1, "{taken} taken, {moved} moved");
    assert!(site.most_rules() <= 450);
}

#[test]
fn only_the_load_of_a_gate_that_went_moves() {
    let mut site = busy_site(20.0);
    let before = site.settle();
    site.gates.pop();
    assert_eq!(site.settle().problem, None);
    assert!(site.lost_since(&before)[..3].iter().all(|&lost| lost < 0.05), "{:?}", site.lost_since(&before));
    assert!(site.most_rules() <= 450 && site.bandwidths().iter().all(|&gbps| gbps <= 9.0));
}

#[test]
fn a_shared_cell_stays_evenly_shared_when_a_gate_goes() {
    let mut site = Site::new("", 3, 500);
    let web = site.tenants.remove(0);
    site.settle();
    site.tenants.push(web);
    assert_eq!(site.settle().tenants["web"][0].shares.len(), 3);
    site.gates.remove(1);
    assert_eq!(site.settle().tenants["web"][0].shares, [("gate-0".into(), 1), ("gate-2".into(), 1)]);
}

#[test]
fn a_gate_over_the_threshold_gives_up_little_more_than_its_excess() {
    let mut site = busy_site(20.0);
    let before = site.settle();
    let cells = before.cells_of("gate-0", "web");
    let hosts = site.traffic.iter_mut().filter(|host| cells.iter().any(|cell| cell.dst.contains(host.0)));
    hosts.for_each(|host| host.1 *= 1.95);
    let excess: f64 = site.bandwidths().iter().map(|gbps| (gbps - 8.0).max(0.0)).sum();
    assert!(site.settle().serial > before.serial);
    let moved: f64 = site.lost_since(&before).iter().sum();
    assert!(moved < excess * 1.5, "{moved} moved for an excess of {excess}");
    assert!(site.bandwidths().iter().all(|&gbps| gbps <= 9.0), "{:?}", site.bandwidths());
}

#[test]
fn a_flood_on_one_host_is_spread_over_the_gates() {
    let mut site = busy_site(4.0);
    site.traffic[123].1 = 28.0;
    assert_eq!(site.settle().problem, None);
    assert!(
        site.most_rules() <= 500 && site.bandwidths().iter().all(|&gbps| gbps <= 9.0),
        "{:?}",
        site.bandwidths()
    );
}

#[test]
fn too_much_is_still_placed_and_the_gates_that_would_do_do() {
    let mut flooded = busy_site(20.0);
    flooded.traffic.iter_mut().for_each(|host| host.1 *= 3.2);
    let crowded = Site::new(&one_rule_each("dst", 1000), 2, 300);
    for (mut site, limit) in [(flooded, "the bandwidth limit"), (crowded, "the rule limit")] {
        let placement = site.settle();
        let problem = placement.problem.unwrap();
        assert!(problem.starts_with(limit) && site.cells().all(|own| !own.shares.is_empty()), "{problem}");
        let enough =
            problem.strip_suffix(" gates would do").unwrap().rsplit(' ').next().unwrap().parse().unwrap();
        assert!(enough <= 8 && placement.gates_needed as usize >= enough, "{problem}");
        site.gates = (0..enough).map(|index| gate(index, site.gates[0].rules)).collect();
        assert_eq!(site.settle().problem, None);
    }
}

#[test]
fn a_problem_ends_with_the_flood() {
    let mut site = busy_site(64.0);
    assert!(site.settle().problem.is_some());
    site.traffic.clear();
    assert_eq!(site.settle().problem, None);
}

#[test]
fn rules_that_no_cut_can_part_are_named_as_such() {
    for rule in ["drop sport", "drop src @list sport"] {
        let text: String = (0..300).map(|port| format!("{rule} {port}\n")).collect();
        let mut site = Site::new(&text, 2, 200);
        let problem = site.settle().problem.unwrap();
        assert!(problem.ends_with("holds 300 rules of 200; more gates like these would not do"), "{problem}");
        assert!(site.cells().count() < MAX_CELLS / 100);
    }
}

#[test]
fn tenants_and_gates_come_and_go() {
    let mut site = Site::new("drop proto udp\n", 0, 500);
    assert_eq!(site.settle().problem.as_deref(), Some("the site has no gate"));
    site.gates = vec![gate(0, 500), Gate { gbps: 30.0, ..gate(1, 500) }];
    site.tenants.push(tenant("mail", "2001:db8::/32", ""));
    let placement = site.settle();
    let large: f64 = placement.tenants.values().flatten().map(|own| own.share_of("gate-1")).sum();
    assert!(placement.problem.is_none() && (1.45..1.55).contains(&large), "{placement:?}");
    site.tenants.remove(0);
    site.tenants[0].prefixes = vec!["2001:db8::/48".parse().unwrap(), "203.0.113.0/24".parse().unwrap()];
    let cells: Vec<Cell> = site.settle().tenants.values().flatten().map(|own| own.cell).collect();
    assert_eq!(cells, [cell("203.0.113.0/24"), cell("2001:db8::/48")]);
    site.tenants.clear();
    assert!(site.settle().tenants.is_empty());
}

#[test]
fn any_history_settles_and_is_truthful_about_the_limits() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let mut site = busy_site(10.0);
        for event in 0..12 {
            match rng.u8(..4) {
                0 => site
                    .gates
                    .push(Gate { gbps: rng.u8(5..20).into(), ..gate(10 + event, rng.u32(200..800)) }),
                1 if site.gates.len() > 1 => drop(site.gates.remove(rng.usize(..site.gates.len()))),
                2 => site.tenants[0].rules = Arc::new(rules(&one_rule_each("dst", rng.u32(..1070)))),
                _ => site.traffic[rng.usize(..1000)].1 = rng.f64() * 15.0,
            }
            let placement = site.settle();
            let held = |gate: &Gate| within(&site.tenants[0].rules, &placement.cells_of(&gate.name, "web"));
            let fits = |(gate, gbps): (&Gate, f64)| {
                gbps <= gate.gbps && held(gate).rules().len() as u32 <= gate.rules
            };
            assert!(
                placement.problem.is_some() || site.gates.iter().zip(site.bandwidths()).all(fits),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_placement_of_another_version_is_refused() {
    let mut json = serde_json::to_value(Site::new("", 1, 1).settle()).unwrap();
    json["version"] = 2.into();
    assert!(serde_json::from_value::<Placement>(json).unwrap_err().to_string().contains("version 2"));
}
