//! The rules that can apply to each port, with their prefilters.

use std::collections::{BTreeMap, HashMap};

use super::rule::{Buffer, Protocol, Rule, Scope};
use crate::prefilter::Prefilter;

/// A rule with more ports than this counts as one for any port.
const MAX_PORTS: usize = 256;
/// Further ports share one group of all the protocol's rules.
const MAX_GROUPS: usize = 512;

pub(crate) struct Groups([Table; 4]);

pub(crate) struct Group {
    /// For the raw bytes and bodies.
    pub data: Prefilter,
    /// For the parts of an HTTP head.
    pub head: Prefilter,
    /// The stream rules that have no content.
    pub unfiltered: Vec<u32>,
    /// The rules for single packets and fragments.
    pub packet: Prefilter,
    pub packet_unfiltered: Vec<u32>,
}

struct Table {
    /// The first is for the ports that no rule names. Its rules are in all others too.
    groups: Vec<Group>,
    /// Indices of groups, by source port and by destination port.
    by_port: [Vec<u16>; 2],
}

impl Groups {
    pub(super) fn new(rules: &[Rule]) -> Self {
        Self([Protocol::Tcp, Protocol::Udp, Protocol::Icmp, Protocol::Ip].map(|of| Table::new(rules, of)))
    }

    /// One group for most packets, which holds every rule that can match. `alias` is a second pair of ports.
    pub(crate) fn find(
        &self,
        protocol: Protocol,
        ports: [u16; 2],
        alias: [u16; 2],
    ) -> impl Iterator<Item = &Group> + Clone {
        let table = &self.0[protocol as usize];
        let of = |side: usize, port: u16| table.by_port[side].get(usize::from(port)).copied().unwrap_or(0);
        let found = [of(0, ports[0]), of(1, ports[1]), of(0, alias[0]), of(1, alias[1])];
        let wanted = move |&at: &usize| match found[at] {
            0 => at == 0 && found == [0; 4],
            index => !found[..at].contains(&index),
        };
        (0..4).filter(wanted).map(move |at| &table.groups[usize::from(found[at])])
    }
}

impl Table {
    fn new(rules: &[Rule], protocol: Protocol) -> Self {
        let (mut all, mut any, mut named) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<u32>>::new());
        let has_ports = matches!(protocol, Protocol::Tcp | Protocol::Udp);
        for (index, rule) in (0..).zip(rules) {
            if rule.protocol != protocol && rule.protocol != Protocol::Ip {
                continue;
            }
            all.push(index);
            let counts = [0, 1].map(|side| rule.ports[side].ports().take(MAX_PORTS + 1).count());
            let side = usize::from(counts[1] <= counts[0]);
            if !has_ports || counts[side] > MAX_PORTS {
                any.push(index);
                continue;
            }
            for port in rule.ports[side].ports() {
                named.entry((port, side)).or_default().push(index);
                if rule.both_ways {
                    named.entry((port, 1 - side)).or_default().push(index);
                }
            }
        }

        let mut table = Self { groups: vec![Group::new(rules, any.iter())], by_port: Default::default() };
        let mut known = HashMap::new();
        for (&(port, side), members) in &named {
            let index = *known.entry(members).or_insert_with(|| {
                if table.groups.len() < MAX_GROUPS {
                    table.groups.push(Group::new(rules, members.iter().chain(&any)));
                } else if table.groups.len() == MAX_GROUPS {
                    table.groups.push(Group::new(rules, all.iter()));
                }
                table.groups.len() as u16 - 1
            });
            table.by_port[side].resize(port.into(), 0);
            table.by_port[side].push(index);
        }
        table
    }
}

impl Group {
    fn new<'a>(rules: &[Rule], members: impl Iterator<Item = &'a u32>) -> Self {
        let (mut data, mut head, mut packet) = (Vec::new(), Vec::new(), Vec::new());
        let (mut unfiltered, mut packet_unfiltered) = (Vec::new(), Vec::new());
        for &index in members {
            let rule = &rules[index as usize];
            match (rule.scope, rule.fast_pattern()) {
                (Scope::Stream, None) => unfiltered.push(index),
                (Scope::Stream, Some((buffer, bytes))) if Buffer::HEAD.contains(&buffer) => {
                    head.push((bytes, index))
                }
                (Scope::Stream, Some((_, bytes))) => data.push((bytes, index)),
                // A look at the packet's length is cheaper than a search of its bytes.
                (_, Some((_, bytes))) if rule.tests.is_empty() => packet.push((bytes, index)),
                _ => packet_unfiltered.push(index),
            }
        }
        let [data, head, packet] = [data, head, packet].map(|patterns| Prefilter::new(&patterns));
        Self { data, head, unfiltered, packet, packet_unfiltered }
    }
}
