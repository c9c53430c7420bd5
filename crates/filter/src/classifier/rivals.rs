//! Finds out which later trees can take a packet away from a box.
//!
//! A box's rivals are the boxes of earlier rules that overlap it. Most boxes have none in most trees, and a packet that
//! has hit such a box skips those trees.

use super::cell::{Cell, WORDS};
use super::forest::{Node, Tree};
use super::grow::Draft;
use crate::numbers::Pattern;

/// About how many nodes and boxes the searches in one tree may look at. One that has spent its share assumes a rival.
const EFFORT: usize = 1 << 23;

struct Search<'a> {
    draft: &'a Draft,
    cell: &'a Cell,
    bits: [Pattern; WORDS],
    effort: usize,
}

pub(super) fn may_exist(draft: &Draft, tree: &Tree, cell: &Cell) -> bool {
    let effort = (EFFORT / draft.cells.len()).clamp(32, 2048);
    tree.earliest < cell.tag && Search { draft, cell, bits: cell.shared_bits(), effort }.below(tree.root)
}

impl Search<'_> {
    fn below(&mut self, node: Node) -> bool {
        let Self { draft, cell, .. } = *self;
        let Some(cut) = node.cut() else {
            let members = &draft.leaves[node.target as usize];
            let mut others = members.iter().map(|&member| &draft.cells[member as usize]);
            return !self.spend(members.len())
                || others.any(|other| other.tag < cell.tag && other.overlaps(cell));
        };
        let bits = self.bits[cut.word];
        if !self.spend(1 << (cut.mask() & !bits.mask).count_ones()) {
            return true;
        }
        let children = cut.slots(bits).map(|slot| draft.nodes[node.target as usize + slot]);
        // Neighbouring slots often lead to the same place.
        let (mut last, place) = (None, |child: &Node| (child.target, child.label.width()));
        children
            .filter(|child| child.label.earliest(draft.scale) < cell.tag)
            .filter(|child| last.replace(place(child)) != Some(place(child)))
            .any(|child| self.below(child))
    }

    fn spend(&mut self, effort: usize) -> bool {
        self.effort.checked_sub(effort).map(|left| self.effort = left).is_some()
    }
}
