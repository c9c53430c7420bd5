use fastrand::Rng;
use weir_filter::synthetic::Workload;
use weir_filter::{Filter, Outcome, Rules, Verdict};
use weir_place::{Cell, CellMap, covers, within};
use weir_wire::{Address, Headers, Prefix};

use crate::{cell, rules};

pub(crate) fn verdict(filter: &Filter, packet: &Headers) -> (Option<u32>, Outcome) {
    let mut verdict = [Verdict::default()];
    filter.judge(std::slice::from_ref(packet), &mut verdict);
    (verdict[0].rule.map(|rule| filter.line(rule)), verdict[0].outcome)
}

fn lines(rules: &Rules) -> Vec<u32> {
    rules.rules().iter().map(|rule| rule.line).collect()
}

/// Cells that differ only in the first three bits of each address, so that they often nest and cross.
fn coarse_cells(rng: &mut Rng) -> Vec<Cell> {
    let prefix = |rng: &mut Rng| Prefix::new(Address::v4(rng.u32(..)), rng.u8(0..=3)).unwrap();
    (0..rng.usize(..24)).map(|_| Cell { dst: prefix(rng), src: prefix(rng) }).collect()
}

fn coarse_packets() -> impl Iterator<Item = (Address, Address)> {
    (0..64).map(|n| (Address::v4((n / 8) << 29), Address::v4((n % 8) << 29)))
}

#[test]
fn the_rules_of_a_packets_cell_judge_it_as_all_rules_do() {
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let workload = Workload::new(500, "198.18.0.0/16".parse().unwrap(), seed);
        let all = rules(workload.text());
        let packets: Vec<Headers> = (0..2000).map(|_| workload.sample(rng)).collect();
        let around = |packet: &Headers| Cell {
            dst: Prefix::new(packet.destination(), rng.u8(19..=32)).unwrap(),
            src: Prefix::new(packet.source(), rng.u8(0..=12)).unwrap(),
        };
        let cells: Vec<Cell> = packets[..40].iter().map(around).collect();
        let (own, map) = (within(&all, &cells), CellMap::new(&cells));
        assert!(own.rules().len() < all.rules().len());
        let [all, own] = [&all, &own].map(|rules| Filter::new(rules, [7; 16]));
        let inside = packets.iter().filter(|packet| map.get(packet.source(), packet.destination()).is_some());
        assert!(inside.clone().count() >= 40);
        inside.for_each(|packet| assert_eq!(verdict(&own, packet), verdict(&all, packet), "seed {seed}"));
    }
}

#[test]
fn only_rules_that_overlap_one_cell_on_both_sides_are_kept() {
    let all = rules(
        "drop proto udp\n\ndrop dst 203.0.113.0/25 src @list\ndrop dst 203.0.113.200 src 198.18.1.1\n\
         allow dst 2001:db8::/32\ndrop dst 203.0.113.1,203.0.113.201 src 192.0.2.0/24\n",
    );
    let crossed = [cell("203.0.113.0/25 from 198.18.0.0/16"), cell("203.0.113.128/25 from 192.0.2.0/25")];
    assert_eq!(lines(&within(&all, &crossed)), [1, 3, 6]);
    assert_eq!(lines(&within(&all, &[cell("2001:db8:1::/48")])), [1, 5]);
    assert!(within(&all, &[]).rules().is_empty());
}

#[test]
fn the_map_finds_the_earliest_cell_as_a_scan_does() {
    for seed in 0..300 {
        let cells = coarse_cells(&mut Rng::with_seed(seed));
        let map = CellMap::new(&cells);
        for (src, dst) in coarse_packets() {
            let earliest = cells.iter().position(|cell| cell.contains(src, dst));
            assert_eq!(map.get(src, dst), earliest.map(|at| at as u32), "seed {seed}");
        }
        assert_eq!(map.get(Address::v6(0), Address::v6(0)), None);
    }
}

#[test]
fn cells_cover_a_prefix_exactly_if_they_hold_its_every_packet() {
    let prefix: Prefix = "128.0.0.0/1".parse().unwrap();
    let mut outcomes = [0; 2];
    for seed in 0..500 {
        let cells = coarse_cells(&mut Rng::with_seed(seed));
        let mut packets = coarse_packets().filter(|&(_, dst)| prefix.contains(dst));
        let expected = packets.all(|(src, dst)| cells.iter().any(|cell| cell.contains(src, dst)));
        assert_eq!(covers(&[prefix], &cells), expected, "seed {seed}");
        outcomes[usize::from(expected)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
    assert!(!covers(&["::/0".parse().unwrap()], &[cell("0.0.0.0/0")]));
}

#[test]
fn a_cell_reads_back_from_its_text() {
    for text in ["203.0.113.0/24", "2001:db8::/32 from 2001:db8:1::/48"] {
        assert_eq!(serde_json::to_value(cell(text)).unwrap(), text);
        assert_eq!(serde_json::from_value::<Cell>(text.into()).unwrap(), cell(text));
    }
    assert!("203.0.113.0/24 from ::/0".parse::<Cell>().is_err());
}
