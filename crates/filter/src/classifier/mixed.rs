//! The search of a batch in which packets have classifiers of their own, as those of many tenants do.
//!
//! Each step is a short loop over the packets without a branch on what it loads, so that their cache misses overlap.

use weir_table::{prefetch, prefetch_whole, touch};
use weir_wire::Headers;

use super::batch::Packets;
use super::block::Tester;
use super::cell::{self, DST, Key, MAX_TREES, SRC, Tag};
use super::forest::{Forest, Node};
use super::{BATCH, Classifier, Search, ranks};

pub(super) struct Mixed<'a> {
    pub classifiers: &'a [&'a Classifier; BATCH],
    pub headers: &'a [Headers; BATCH],
    pub packets: Packets,
    pub rules: &'a mut [u32; BATCH],
}

struct Walk<'a> {
    classifiers: &'a [&'a Classifier; BATCH],
    headers: &'a [Headers; BATCH],
    forests: [&'a Forest; BATCH],
    keys: [Key; BATCH],
    nodes: [Node; BATCH],
    best: [Tag; BATCH],
}

impl Search for Mixed<'_> {
    #[inline(always)]
    fn run(self, tester: impl Tester) {
        let Self { classifiers, headers, mut packets, rules } = self;
        rules.fill(Tag::NONE.rule());
        packets.retain(|packet| !classifiers[packet].views_of(headers[packet].family).is_empty());
        for packet in packets.iter::<BATCH>() {
            prefetch_whole(&classifiers[packet].views_of(headers[packet].family)[0]);
        }
        let Some(any) = packets.iter::<BATCH>().next() else { return };
        let mut walk = Walk {
            classifiers,
            headers,
            forests: [&classifiers[any].views_of(headers[any].family)[0].forest; BATCH],
            keys: [Key::default(); BATCH],
            nodes: [Node::EMPTY; BATCH],
            best: [Tag::NONE; BATCH],
        };
        for packet in packets.iter::<BATCH>() {
            cell::write_key(&headers[packet], true, &mut walk.keys[packet]);
        }
        for view in 0.. {
            walk.enter(view, &mut packets);
            if packets.is_empty() {
                break;
            }
            walk.search(tester, packets);
        }
        *rules = walk.best.map(Tag::rule);
    }
}

impl Walk<'_> {
    /// Keeps the packets that have so many views.
    #[inline(always)]
    fn enter(&mut self, view: usize, packets: &mut Packets) {
        packets.retain(|packet| {
            let headers = &self.headers[packet];
            let Some(view) = self.classifiers[packet].views_of(headers.family).get(view) else {
                return false;
            };
            self.keys[packet][SRC] = ranks::number(&view.src, headers.source());
            self.keys[packet][DST] = ranks::number(&view.dst, headers.destination());
            view.forest.trees.first().into_iter().for_each(prefetch);
            (self.forests[packet], self.best[packet]) = (&view.forest, self.best[packet].with_all_rivals());
            true
        });
    }

    #[inline(always)]
    fn search(&mut self, tester: impl Tester, mut packets: Packets) {
        for tree in 0..MAX_TREES {
            packets.retain(|packet| tree < self.forests[packet].trees.len());
            let mut hopeful = match tree {
                _ if packets.is_empty() => break,
                0 => packets,
                _ => packets.with::<BATCH>(tester, |packet| self.best[packet].rivals_in(tree)),
            };
            let (mut under_way, mut is_long) = (hopeful, false);
            under_way.retain(|packet| {
                let tree = &self.forests[packet].trees[tree];
                (self.nodes[packet], is_long) = (tree.root, is_long | tree.is_long);
                tree.root.label.width() > 0
            });
            while !under_way.is_empty() {
                for packet in under_way.iter::<BATCH>() {
                    self.nodes[packet] =
                        self.forests[packet].nodes[self.nodes[packet].child(&self.keys[packet])];
                }
                let mut hopeless = 0;
                under_way.retain(|packet| {
                    let child = self.nodes[packet];
                    let has_hope =
                        child.label.earliest(self.forests[packet].scale).before(self.best[packet]) < 0;
                    hopeless |= u64::from(!has_hope) << packet;
                    has_hope & (child.label.width() > 0)
                });
                hopeful.0 &= !hopeless;
            }
            self.test_leaves(tester, is_long, hopeful);
        }
    }

    #[inline(always)]
    fn test_leaves(&mut self, tester: impl Tester, is_long: bool, packets: Packets) {
        let leaf = |packet: usize| &self.forests[packet].blocks[self.nodes[packet].target as usize];
        packets.iter::<BATCH>().for_each(|packet| leaf(packet).lines().into_iter().for_each(touch));
        for packet in packets.iter::<BATCH>() {
            let (block, key, best) = (leaf(packet), &self.keys[packet], self.best[packet]);
            let mut first = block.first(tester.hits(block, key, is_long));
            if !first.is_final() {
                let confirm = |rule| self.classifiers[packet].inexact[&rule].matches(&self.headers[packet]);
                first = self.forests[packet].settle(
                    tester,
                    is_long,
                    (key, best),
                    self.nodes[packet].target,
                    confirm,
                );
            }
            self.best[packet] = best.min(first);
        }
    }
}
