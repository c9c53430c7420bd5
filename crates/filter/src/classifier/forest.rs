//! The trees of one view, and the walk of a batch through them.

use bytemuck::Zeroable;

use super::batch::{Batch, Packets};
use super::block::{Block, LANES, Tester};
use super::cell::{Key, Tag};
use super::cut::Cut;
use super::table::Table;

/// Beyond this size, blocks are mostly far from the core, so those of a whole batch are fetched first.
const CACHED_BYTES: usize = 1 << 20;

pub(super) struct Forest {
    pub trees: Vec<Tree>,
    pub nodes: Table<Node>,
    pub blocks: Table<Block>,
    /// Of the [coarse](Tag::coarse) tags in the nodes.
    pub scale: u32,
}

pub(super) struct Tree {
    pub root: Node,
    pub earliest: Tag,
    /// Whether any box is [long](super::cell::Cell::is_long).
    pub is_long: bool,
}

/// Leads to the node at `target` plus some bits of the key. If it reads no bits it is a leaf, and names a block.
#[derive(Clone, Copy, Zeroable)]
#[repr(C, align(8))]
pub(super) struct Node {
    pub target: u32,
    pub label: Label,
}

/// From the lowest byte up: the first bit that a node reads, counted through all words; how many it reads; and in two
/// bytes the coarse tag of the earliest box that a key can hit from here. It is one number, to be a lane of a vector.
#[derive(Clone, Copy, Zeroable)]
pub(super) struct Label(u32);

/// The node that each packet has reached.
struct Reached<const N: usize> {
    targets: [u32; N],
    labels: [Label; N],
}

impl Forest {
    /// Improves the best match of each of the packets.
    #[inline(always)]
    pub(super) fn search<const N: usize>(&self, tester: impl Tester, batch: &mut Batch<N>, packets: Packets) {
        let mut reached = Reached { targets: [0; N], labels: [Node::EMPTY.label; N] };
        for (index, tree) in self.trees.iter().enumerate() {
            let packets = match index {
                0 => packets,
                _ => packets.with::<N>(tester, |packet| batch.best[packet].rivals_in(index)),
            };
            if packets.is_empty() {
                continue;
            }
            let hopeful = self.descend(tester, tree.root, batch, packets, &mut reached);
            // Two calls, so that each loop is compiled for its case.
            match tree.is_long {
                _ if hopeful.is_empty() => {}
                false => self.test_leaves(tester, false, batch, hopeful, &reached.targets),
                true => self.test_leaves(tester, true, batch, hopeful, &reached.targets),
            }
        }
    }

    /// Returns the packets that reach a leaf which may improve on their best match.
    #[inline(always)]
    fn descend<const N: usize>(
        &self,
        tester: impl Tester,
        root: Node,
        batch: &Batch<N>,
        mut packets: Packets,
        Reached { targets, labels }: &mut Reached<N>,
    ) -> Packets {
        if root.label.width() == 0 {
            targets.fill(root.target);
            return packets;
        }
        let nodes = &*self.nodes;
        for packet in packets.iter::<N>() {
            Node { target: targets[packet], label: labels[packet] } = nodes[root.child(&batch.keys[packet])];
        }
        packets = self.hopeful(tester, packets, labels, &batch.best);
        let mut under_way = packets.with::<N>(tester, |packet| -labels[packet].width().cast_signed());
        if under_way.is_empty() {
            return packets;
        }
        while !under_way.is_empty() {
            let mut deeper = 0;
            for packet in under_way.iter::<N>() {
                let node = Node { target: targets[packet], label: labels[packet] };
                let child = nodes[node.child(&batch.keys[packet])];
                (targets[packet], labels[packet]) = (child.target, child.label);
                deeper |= u64::from(child.label.width() > 0) << packet;
            }
            under_way = Packets(deeper);
        }
        self.hopeful(tester, packets, labels, &batch.best)
    }

    #[inline(always)]
    fn hopeful<const N: usize>(
        &self,
        tester: impl Tester,
        packets: Packets,
        labels: &[Label; N],
        best: &[Tag; N],
    ) -> Packets {
        packets.with::<N>(tester, |packet| labels[packet].earliest(self.scale).before(best[packet]))
    }

    #[inline(always)]
    fn test_leaves<const N: usize>(
        &self,
        tester: impl Tester,
        is_long: bool,
        batch: &mut Batch<N>,
        packets: Packets,
        leaves: &[u32; N],
    ) {
        let blocks = &*self.blocks;
        if size_of_val(blocks) > CACHED_BYTES {
            let lines = |packet: usize| blocks[leaves[packet] as usize].lines();
            packets.iter::<N>().for_each(|packet| lines(packet).into_iter().for_each(weir_table::touch));
        }
        let mut firsts = [Tag::NONE; N];
        for packet in packets.iter::<N>() {
            let block = &blocks[leaves[packet] as usize];
            firsts[packet] = block.first(tester.hits(block, &batch.keys[packet], is_long));
        }
        let doubtful = packets.with::<N>(tester, |packet| firsts[packet].doubt());
        for packet in doubtful.iter::<N>() {
            let confirm = |rule| batch.inexact[&rule].matches(&batch.headers[packet]);
            firsts[packet] = self.settle(
                tester,
                is_long,
                (&batch.keys[packet], batch.best[packet]),
                leaves[packet],
                confirm,
            );
        }
        batch.best = std::array::from_fn(|packet| batch.best[packet].min(firsts[packet]));
    }

    /// Follows hits on bounding boxes and inexact boxes, earliest rule first, and returns the best match. `confirm`
    /// says whether the packet matches an inexact box's rule.
    #[inline(always)]
    pub(super) fn settle(
        &self,
        tester: impl Tester,
        is_long: bool,
        (key, mut best): (&Key, Tag),
        leaf: u32,
        confirm: impl Fn(u32) -> bool,
    ) -> Tag {
        /// Enough for 2^32 boxes.
        const MAX_NESTING: usize = 32 / LANES.ilog2() as usize + 1;
        let mut path = [(0, 0); MAX_NESTING];
        path[0] = (leaf, tester.hits(&self.blocks[leaf as usize], key, is_long));
        let (mut depth, mut refuted) = (1, None);
        while depth > 0 {
            let (block, hits) = path[depth - 1];
            let (block, lane) = (&self.blocks[block as usize], hits.trailing_zeros() as usize);
            let tag = block.first(hits);
            if tag >= best {
                depth -= 1;
                continue;
            }
            path[depth - 1].1 &= hits - 1;
            if tag.is_final() {
                best = tag;
            } else if let child @ 1.. = block.children[lane] {
                path[depth] = (child, tester.hits(&self.blocks[child as usize], key, is_long));
                depth += 1;
            } else if refuted.replace(tag) != Some(tag) && confirm(tag.rule()) {
                best = tag.confirmed();
            }
        }
        best
    }
}

impl Node {
    /// A leaf that no key has a reason to test.
    pub(super) const EMPTY: Self = Self::leaf(0);

    pub(super) const fn leaf(block: u32) -> Self {
        Self::inner(block, Cut { word: 0, shift: 0, width: 0 })
    }

    /// It has no earliest box until it is [told](Self::note) of one.
    pub(super) const fn inner(target: u32, Cut { word, shift, width }: Cut) -> Self {
        Self { target, label: Label(u32::MAX << 16 | width << 8 | (word as u32 * u32::BITS + shift)) }
    }

    /// `None` in a leaf.
    pub(super) fn cut(self) -> Option<Cut> {
        let (bit, width) = (self.label.0 & 0xff, self.label.width());
        (width > 0).then_some(Cut { word: (bit / u32::BITS) as usize, shift: bit % u32::BITS, width })
    }

    /// Takes a box's coarse tag.
    pub(super) fn note(&mut self, coarse: u16) {
        self.label.0 = self.label.0.min(u32::from(coarse) << 16 | self.label.0 & 0xffff);
    }

    /// Leads where `other` does, and keeps its own earliest box.
    pub(super) fn follow(&mut self, other: Self) {
        *self = Self { target: other.target, label: Label(self.label.0 & !0xffff | other.label.0 & 0xffff) };
    }

    #[inline(always)]
    pub(super) fn child(self, key: &Key) -> usize {
        let bit = self.label.0 & 0xff;
        let bits =
            key[(bit / u32::BITS) as usize].wrapping_shr(bit) & !u32::MAX.wrapping_shl(self.label.width());
        (self.target + bits) as usize
    }
}

impl Label {
    #[inline(always)]
    pub(super) fn width(self) -> u32 {
        self.0 >> 8 & 0x1f
    }

    #[inline(always)]
    pub(super) fn earliest(self, scale: u32) -> Tag {
        Tag::from_coarse((self.0 >> 16) as u16, scale)
    }
}
