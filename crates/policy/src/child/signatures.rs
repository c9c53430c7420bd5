//! A set of signatures that changes an entry at a time.
//!
//! One classifier for all of them can take a second to build, and decisions would wait for it at each change. So
//! they are classified in small groups, and a group is never built again.

use std::collections::BTreeMap;

use weir_filter::{Classifier, Match};
use weir_wire::Headers;

const GROUP: usize = 32;
/// A group with fewer members left is not worth its classifier.
const LEAST_MEMBERS: usize = 8;

#[derive(Default)]
pub(super) struct Signatures {
    /// Fewer than a group. They are tried one by one.
    loose: Members,
    groups: Vec<Group>,
}

type Members = BTreeMap<String, Match>;

struct Group {
    /// It still matches for members that have left, so it only rules packets out.
    classifier: Classifier,
    members: Members,
}

impl Signatures {
    pub(super) fn insert(&mut self, text: String, signature: Match) {
        if !self.groups.iter().any(|group| group.members.contains_key(&text)) {
            self.add_loose(text, signature);
        }
    }

    pub(super) fn remove(&mut self, text: &str) {
        self.loose.remove(text);
        let holder = self.groups.iter_mut().position(|group| group.members.remove(text).is_some());
        if let Some(index) = holder.filter(|&index| self.groups[index].members.len() < LEAST_MEMBERS) {
            let members = self.groups.swap_remove(index).members;
            members.into_iter().for_each(|(text, signature)| self.add_loose(text, signature));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.loose.is_empty() && self.groups.is_empty()
    }

    pub(super) fn matches(&self, headers: &Headers) -> bool {
        let any = |members: &Members| members.values().any(|signature| signature.matches(headers));
        any(&self.loose)
            || self
                .groups
                .iter()
                .any(|group| group.classifier.first_match(headers).is_some() && any(&group.members))
    }

    fn add_loose(&mut self, text: String, signature: Match) {
        self.loose.insert(text, signature);
        if self.loose.len() == GROUP {
            let members = std::mem::take(&mut self.loose);
            self.groups.push(Group { classifier: Classifier::new(members.values()), members });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use weir_wire::{Transport, proto};

    use super::*;
    use crate::feed::signature;

    #[test]
    fn it_agrees_with_a_plain_set_as_it_fills_and_drains() {
        const PORTS: u16 = 150;
        let packet =
            |dport| Headers { proto: proto::UDP, transport: Transport::Ports, dport, ..Headers::default() };
        let (mut signatures, mut ports) = (Signatures::default(), BTreeSet::new());
        for step in 0..3000u32 {
            let port = (step.wrapping_mul(0x9e37_79b9) >> 16) as u16 % PORTS;
            let text = format!("dport {port}");
            if (step / 300).is_multiple_of(2) {
                ports.insert(port);
                signatures.insert(text.clone(), signature(&text).unwrap());
            } else {
                ports.remove(&port);
                signatures.remove(&text);
            }
            assert!((0..PORTS).all(|port| signatures.matches(&packet(port)) == ports.contains(&port)));
        }
        ports.iter().for_each(|port| signatures.remove(&format!("dport {port}")));
        assert!(signatures.is_empty());
    }
}
